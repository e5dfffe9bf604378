"""Plots, which need the `plot` extra. Each takes an optional Axes, and returns it."""

from loglin.plot.competition import (
    outcomes,
    positions,
    projected,
    rank_by_prior,
    rank_differences,
    rule,
    strengths,
)
from loglin.plot.ratings import forecast_calibration, rating_paths
from loglin.plot.regression import profile, residuals, scores

__all__ = [
    "forecast_calibration",
    "outcomes",
    "positions",
    "profile",
    "projected",
    "rank_by_prior",
    "rank_differences",
    "rating_paths",
    "residuals",
    "rule",
    "scores",
    "strengths",
]
