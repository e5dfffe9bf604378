"""Tests of a term whose absence leaves some parameters undetermined, where chi-squared fails.

A product takes the best of all shapes, so it gains the largest root of a random matrix.
"""

import numpy as np

from loglin.engine.arrays import Array
from loglin.formula.nonlinear import Product
from loglin.formula.tree import Nonlinear
from loglin.inference.hypotheses import Test
from loglin.inference.result import Result

MOST_DRAWS, MOST_ENTRIES = 200_000, 4_000_000


def p_value(test: Test, small: Result, large: Result) -> float:
    """The test's own if it is regular, and NaN if its law is not known."""
    if not (test.df > 1 and test.statistic >= 0):
        return test.p_value
    before, after = ({t.label: t for t in own.task.tree.terms} for own in (small, large))
    added = [term for label, term in after.items() if label not in before]
    products = [term for term in added if isinstance(term, Nonlinear) and _is_open(term, large)]
    if not (products and before.keys() <= after.keys()):
        is_lost = small.solution.aliases.shape[1] > large.solution.aliases.shape[1]
        return np.nan if is_lost and _is_restriction(small, large) else test.p_value
    arguments = products[0].arguments
    if len(added) > 1 or len(arguments) > 2 or any(own.nonlinear for own in arguments):
        return np.nan
    left, right = (own.parameters() for own in arguments)
    if np.array_equal(left, right):
        return largest_root_test(test, test.df, None)
    rows = int(np.clip((test.df + 1 + len(left) - len(right)) // 2, 1, test.df))
    return largest_root_test(test, *sorted([rows, test.df + 1 - rows]))


def _is_open(term: Nonlinear, result: Result) -> bool:
    """Whether it is a product in which more than one factor is estimated."""
    free = [np.isnan(result.task.fixed[own.parameters()]).any() for own in term.arguments]
    return isinstance(term.function, Product) and bool(sum(free) > 1)


def _is_restriction(small: Result, large: Result) -> bool:
    return small.task.names == large.task.names and bool(small.task.tree.nonlinear)


def largest_root_test(test: Test, rows: int, columns: int | None) -> float:
    """For the best product in a table of normal noise, symmetric if it has no `columns` of its own.

    The draws are tridiagonal matrices with the same roots, so each costs only its side.
    """
    if rows == 1:
        return test.p_value
    rng, draws = np.random.default_rng(0), min(MOST_DRAWS, MOST_ENTRIES // rows + 1000)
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
