"""Tests of a term whose absence leaves some parameters undetermined, where chi-squared fails.

A product takes the best of all shapes, so it gains the largest root of a random matrix.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.observed import quick
from loglin.engine.scoring import improve
from loglin.errors import ConvergenceError, ModelError
from loglin.formula.nonlinear import Product
from loglin.formula.tree import Nonlinear, Sum
from loglin.inference.hypotheses import Test, model_size
from loglin.inference.result import Result

MOST_DRAWS, MOST_ENTRIES = 200_000, 4_000_000
# What switches a term off: a factor of 0, or a log that is as good as minus infinity.
OFF, WITHIN_REACH = (0.0, -100.0), 10


def p_value(test: Test, small: Result, large: Result) -> float:
    """The test's own if it is regular, and NaN if its law is not known."""
    if not (test.df > 1 and test.statistic >= 0):
        return test.p_value
    slack, large = 1e-5 * (abs(small.marginal_deviance) + small.dispersion), _unidentified(large)
    for term, without in _switched_off(large, small):
        spare = model_size(without) - model_size(small)
        gain = small.marginal_deviance - without.marginal_deviance
        is_product = isinstance(term.function, Product)
        # Equations that merely fit better need not contain the smaller model.
        if spare >= 0 and gain >= -slack and (is_product or gain <= slack):
            is_plain = is_product and len(term.arguments) == 2
            is_plain &= not (spare or any(own.nonlinear for own in term.arguments))
            return _of_product(test, term, without, large) if is_plain else np.nan
    return test.p_value


def _unidentified(result: Result) -> Result:
    """Without the constraints on its nonlinear terms, if they only choose among equal fits."""
    task = result.task
    products = [own for own in task.tree.nonlinear if isinstance(own.function, Product)]
    within = np.isin(np.arange(len(task.fixed)), Sum(tuple(products)).parameters())
    if not (within & ~task.problem.free).any():
        return result
    fixed, start = np.where(within, np.nan, task.fixed), result.estimates().values
    task = replace(task, fixed=fixed, tied=None, penalties=()).starting_at(start)
    with suppress(ConvergenceError):
        free = Result.of(task, result.weights_are_counts)
        return free if model_size(free) == model_size(result) else result
    return result


def _switched_off(large: Result, small: Result) -> Iterator[tuple[Nonlinear, Result]]:
    """Fits in which one argument of a new term leaves other parameters without effect."""
    task, at = large.task, large.solution.before_limit
    # A term that both fits estimate in full is not the one in question.
    free, theirs = (
        {n for n, v in zip(own.task.names, own.task.fixed, strict=True) if np.isnan(v)}
        for own in (large, small)
    )
    is_new = np.isin(task.names, list(free - theirs))
    before = task.problem.evaluate(at).information.magnitude
    for term in (own for own in task.tree.nonlinear[::-1] if is_new[own.parameters()].any()):
        arguments = {tuple(own.parameters()) for own in term.arguments if not own.effects}
        for value, members in product(OFF, sorted(arguments)):
            held = np.isin(np.arange(len(at)), members) & task.problem.free
            off = np.where(held, value, at)
            with np.errstate(all="ignore"):
                state = task.problem.evaluate(off)
            idle = task.problem.free & (state.information.magnitude < 1e-30 * before)
            is_homogeneous = len(arguments) < len(term.arguments) == 2
            if not (state.is_valid and (idle & (~held | is_homogeneous)).any()):
                continue
            rough = improve(quick(task.problem).holding(held | idle), off, "auto", 20, 0.01)[0]
            if rough.deviance < small.solution.state.deviance + WITHIN_REACH * small.dispersion:
                with suppress(ConvergenceError, ModelError):
                    yield term, _holding(large, held | idle, off)


def _holding(result: Result, held: Array, values: Array) -> Result:
    task = replace(result.task, fixed=np.where(held, values, result.task.fixed), penalties=())
    return Result.of(task.starting_at(None), result.weights_are_counts)


def _of_product(test: Test, term: Nonlinear, without: Result, large: Result) -> float:
    left, right = (own.parameters() for own in term.arguments)
    if np.array_equal(left, right):
        return largest_root_test(test, test.df, None)
    # With one factor's scores given, the other adds as many parameters as it has dimensions.
    given = np.isin(np.arange(len(large.task.fixed)), right) & large.task.problem.free
    rows = model_size(_holding(large, given, large.solution.before_limit)) - model_size(without)
    return largest_root_test(test, *sorted([rows, test.df + 1 - rows]))


def largest_root_test(test: Test, rows: int, columns: int | None) -> float:
    """For the best product in a table of normal noise, symmetric if it has no `columns` of its own.

    The draws are tridiagonal matrices with the same roots, so each costs only its side.
    """
    if rows <= 1:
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
