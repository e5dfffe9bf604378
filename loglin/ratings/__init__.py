"""Estimators beside the likelihood: tracking, Markov's and Pugh's."""
