"""A product takes the best of all shapes, so it gains the largest root of a random matrix."""

import numpy as np
from scipy import special

from loglin.engine.arrays import Array
from loglin.inference.hypotheses import Test

MOST_DRAWS, MOST_ENTRIES = 200_000, 4_000_000


def largest_root_test(test: Test, rows: int, columns: int | None) -> float:
    """For the best product in a table of normal noise, symmetric if it has no `columns` of its own.

    The draws are tridiagonal matrices with the same roots, so each costs only its side.
    """
    if rows <= 1:
        return test.p_value
    rng, draws = np.random.default_rng(0), _draws(rows)
    falling = np.arange(rows)[:, None]
    below = rng.chisquare(rows - falling[1:], (rows - 1, draws))
    if columns is None:
        diagonal, beside, cells = rng.normal(size=(rows, draws)), below / 2, rows * (rows + 1) // 2
        total = (diagonal**2).sum(axis=0) + below.sum(axis=0)
    else:
        diagonal, cells = rng.chisquare(columns - falling, (rows, draws)), rows * columns
        beside = diagonal[:-1] * below
        diagonal[1:] += below
        total = diagonal.sum(axis=0)
    gain: Array | float = test.statistic
    whole = Test(test.statistic, cells)
    if np.isfinite(test.df_resid):
        # The dispersion is what the product leaves of the table, and of any replicates.
        spare, odds = (
            max(test.df_resid + test.df - cells, 0),
            test.statistic * test.df / test.df_resid,
        )
        gain = (total + rng.gamma(spare / 2, 2, draws)) * odds / (1 + odds)
        whole = Test(odds * spare / cells, cells, spare)
    count = _reaches(diagonal, beside, np.sqrt(gain) if columns is None else gain).sum()
    # Beyond the draws there is a bound: a product gains no more than the whole interaction.
    return float(np.fmin((count + 1) / (draws + 1), whole.p_value))


def _reaches(diagonal: Array, beside: Array, level: Array | float) -> Array:
    """Whether the largest root does, as a negative pivot shows. `beside` holds squares."""
    pivot = level - diagonal[0]
    reaches = pivot <= 0
    for own, square in zip(diagonal[1:], beside, strict=True):
        pivot = level - own - square / pivot
        reaches |= pivot <= 0
    return reaches


def conditional_root_test(test: Test, signal: float, size: int) -> float:
    """For freeing one factor, given the gain `signal` of the other's `size` scores without that.

    The law is Moreira's (2003, Econometrica 71), and nears chi-squared as the signal grows.
    """
    depth = min(size - 1, test.df)
    rng, draws = np.random.default_rng(0), _draws(depth)
    gain: Array | float = test.statistic
    if np.isfinite(test.df_resid):
        gain *= test.df * rng.chisquare(test.df_resid, draws) / test.df_resid
    level, pull = signal + gain, np.zeros(draws)
    # The pivots are taken from the far end, so that the first entry needs no draws.
    for step in range(depth, 0, -1):
        below = rng.gamma((test.df - step) / 2, 2, draws)
        pivot = (level - below - pull).clip(1e-100)
        pull = rng.chisquare(size - step, draws) * np.where(pull < level, 1 + below / pivot, 1e100)
    return float(np.mean(special.chdtrc(test.df, gain * (1 - pull / level).clip(0))))


def _draws(side: int) -> int:
    return min(MOST_DRAWS, MOST_ENTRIES // side + 1000)
