"""Proper scoring rules, on arrays. Lower is better.

Forecasts and observations have a row for each match and a column for each outcome. An observed
row holds 1 for what happened, or shares that add up to 1.
"""

import numpy as np
from scipy.special import xlogy

from loglin.engine.arrays import Array


def log_loss(forecast: Array, observed: Array) -> Array:
    """Minus the log of the probability given to what happened; infinite if that was 0."""
    return -xlogy(observed, forecast).sum(axis=1)


def brier(forecast: Array, observed: Array) -> Array:
    """The sum over outcomes of the squared errors of the probabilities, from 0 to 2."""
    return (forecast**2 - 2 * forecast * observed + observed).sum(axis=1)


def ranked_probability(forecast: Array, observed: Array) -> Array:
    """The mean squared error of the cumulative probabilities of ordered outcomes, from 0 to 1."""
    below = [values.cumsum(axis=1)[:, :-1] for values in (forecast, observed)]
    return brier(*below) / max(forecast.shape[1] - 1, 1)


def mean_with_error(scores: Array, sizes: Array, copies: Array) -> tuple[float, float]:
    """The mean over matches and its standard error. An infinite mean has no error.

    Args:
        sizes: How many matches each score is the mean of.
        copies: How many independent observations, each with that very score, they are.
    """
    shares, count = sizes / sizes.sum(), copies.sum()
    with np.errstate(invalid="ignore"):
        mean = float((shares * scores).sum())
    if count <= 1 or not np.isfinite(mean):
        return mean, np.nan
    variance = ((shares * (scores - mean)) ** 2 / copies).sum() * count / (count - 1)
    return mean, float(np.sqrt(variance))
