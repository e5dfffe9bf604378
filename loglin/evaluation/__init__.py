"""Judging models: backtests, scoring rules, seasons and checks of fit."""
