"""Tests at or near a fit that leaves some parameters undetermined, where chi-squared fails."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from loglin.engine.arrays import Array, has_entries
from loglin.engine.directions import Directions
from loglin.engine.observed import quick
from loglin.engine.problem import Problem
from loglin.engine.scoring import improve
from loglin.engine.solvers import factorise_for_inference
from loglin.engine.valleys import back_in_valley
from loglin.errors import ConvergenceError, ModelError
from loglin.formula.nonlinear import Product
from loglin.formula.products import is_plain_product, nonlinear_parts
from loglin.formula.tree import Nonlinear, Sum
from loglin.inference.best_product import BestProduct
from loglin.inference.hypotheses import Test, model_size
from loglin.inference.nesting import Nesting, parameters_of
from loglin.inference.result import Result
from loglin.inference.roots import conditional_root_test, largest_root_test
from loglin.inference.spans import Span

# What switches a term off: a factor of 0, or a log that is as good as minus infinity.
OFF = (0.0, -100.0)
# The F ratio, for one degree of freedom tested, from which a term can't bend far towards the noise.
FIRM = 20
# A bound may reject too, on one part in so many of the test's level.
SPARED = 10
# The unevenness of a table below which it changes a p-value less than simulation's own error does.
EVEN = 0.05


class Off(NamedTuple):
    """A term, the parameters that are held to switch it off, and the fit that is left."""

    term: Nonlinear
    held: Array
    without: Result


def p_value(test: Test, small: Result, large: Result, is_score: bool, is_nested: bool) -> float:
    """The test's own if it is regular, and NaN if its law is not known.

    Args:
        is_nested: Whether the smaller model is known to lie within the larger.
    """
    if not test.p_value < 1:
        return test.p_value
    pair = Nesting(small, large := _unidentified(large))
    if not is_nested and pair.is_refuted:
        return np.nan
    if not large.task.tree.nonlinear:
        return test.p_value
    slack, found = 1e-5 * (abs(small.marginal_deviance) + small.dispersion), [test.p_value]
    for off in _switched_off(pair, test.df):
        term, _, without = off
        spare = model_size(without) - model_size(small)
        gain = small.marginal_deviance - without.marginal_deviance
        is_product = isinstance(term.function, Product)
        # Equations that merely fit better need not contain the smaller model.
        if spare >= 0 and gain >= -slack and (is_product or gain <= slack) and test.df > 1:
            is_known = is_plain_product(term) and not spare
            return _of_product(test, off, large) if is_known else np.nan
        if spare >= 0 or -gain >= _firm(-spare, test.df, small) or is_score:
            continue
        if is_product and len(term.arguments) == 2 and spare < -1:
            at = pair.embedding if is_plain_product(term) else None
            simulated = None if at is None else _simulated(test, off, large, small, at)
            law = test, max(-gain, 0) / large.dispersion, -spare
            found.append(conditional_root_test(*law) if simulated is None else simulated)
        elif not large.marginal:
            # The score is blind to some changes, which a bound then shows.
            bound = SPARED * _bound(test, off, small, large)
            score = _score_test(test, pair).p_value
            found.append(np.fmin(score, bound) if bound < 1 else score)
    return np.nan if pair.has_idle_argument else float(np.max(found))


def _bound(test: Test, off: Off, small: Result, large: Result) -> float:
    """A change to a term gains no more than a whole product would, or than a perfect fit."""
    if is_plain_product(off.term):
        df = model_size(large) - model_size(off.without)
        statistic = test.statistic * (test.df / df if np.isfinite(test.df_resid) else 1)
        return _of_product(Test(statistic, df, test.df_resid), off, large)
    if np.isinf(test.df_resid):
        has_deviance = not any(own.is_scored for own in small.parts)
        return Test(test.statistic, int(small.df_resid)).p_value if has_deviance else 1.0
    # A perfect fit would leave no dispersion, so the term is granted half of what is left.
    df = test.df + int(test.df_resid) // 2
    left = test.df_resid + test.df - df
    return Test(test.statistic * test.df / test.df_resid * left / df, df, left).p_value


def _firm(size: int, df: int, small: Result) -> float:
    """What a term of some size must gain, for chi-squared to hold in tests of a change to it."""
    return FIRM * size * np.sqrt(df) * small.dispersion


def _score_test(test: Test, pair: Nesting) -> Test:
    """It keeps its level however weak a term is, since it leaves the term as it finds it."""
    small, large, statistic = pair.small, pair.large, np.nan
    if pair.embedding is not None:
        state = large.task.problem.evaluate(pair.embedding)
        solver = factorise_for_inference(large.task.problem, state, "auto")
        statistic = float(state.score @ solver.solve(state.score))
    if np.isinf(test.df_resid):
        return Test(statistic / large.dispersion, test.df)
    dispersion = (small.pearson_chi2 - statistic) / large.df_resid
    return Test(statistic / test.df / dispersion, test.df, large.df_resid)


def _unidentified(result: Result) -> Result:
    """Without the constraints on its nonlinear terms, if they only choose among equal fits."""
    task = result.task
    products = [own for own in nonlinear_parts(task.tree) if isinstance(own.function, Product)]
    within = parameters_of(result, Sum(tuple(products)))
    if not (within & ~task.problem.free).any():
        return result
    fixed, start = np.where(within, np.nan, task.fixed), result.estimates().values
    task = replace(task, fixed=fixed, tied=None, penalties=()).starting_at(start)
    with suppress(ConvergenceError):
        free = Result.of(task, result.weights_are_counts)
        return free if model_size(free) == model_size(result) else result
    return result


def _switched_off(pair: Nesting, df: int) -> Iterator[Off]:
    """Fits near the smaller one, in which one argument leaves new parameters undetermined."""
    small, large, is_new = pair.small, pair.large, pair.is_new
    task, at = large.task, large.solution.before_limit
    fitted = task.problem.evaluate(at)
    before = fitted.information.magnitude
    # A term that both fits estimate in full is not the one in question.
    terms = [own for own in nonlinear_parts(task.tree) if own.arguments][::-1]
    for term in (own for own in terms if is_new[own.parameters()].any()):
        arguments = {tuple(own.parameters()) for own in term.arguments if not own.effects}
        others = task.problem.holding(parameters_of(large, Sum((term,))))
        for value, members in product(OFF, sorted(arguments)):
            held = np.isin(np.arange(len(at)), members) & task.problem.free
            with np.errstate(all="ignore"):
                # The other terms may have been making up for much of this one.
                off = back_in_valley(others, fitted, held * (value - at))
                state = task.problem.evaluate(off := np.where(held, value, off))
            if not (state.is_valid and held.any()):
                continue
            idle = task.problem.free & (state.information.magnitude < 1e-30 * before)
            is_homogeneous = value == 0 and idle[held].all()
            rest, tested = task.problem.holding(held), is_new | (held & is_new).any()
            is_lost = (idle & (tested & ~held | is_homogeneous)).any()
            if not is_lost and _undetermined(rest, off, tested) <= _undetermined(rest, at, tested):
                continue
            start = task.starting_at(np.where(held | idle, off, np.nan)).start(task.problem)
            start = min(off, start, key=quick(rest).deviance)
            rough = improve(quick(rest).holding(idle), start, "auto", 20, 0.01)[0]
            reach = _firm(int(held.sum()), df, small)
            if rough.deviance < small.solution.state.deviance + reach:
                with suppress(ConvergenceError, ModelError):
                    yield Off(term, held, _holding(large, held | idle, off))


def _undetermined(problem: Problem, at: Array, chosen: Array) -> int:
    """How many combinations of the chosen parameters can move without changing the fit."""
    moves = Directions.of(problem, at, "auto", None).matrix[np.flatnonzero(chosen)]
    return int(np.linalg.matrix_rank(moves[has_entries(moves)].toarray())) if moves.nnz else 0


def _holding(result: Result, held: Array, values: Array) -> Result:
    task = replace(result.task, fixed=np.where(held, values, result.task.fixed), penalties=())
    return Result.of(task.starting_at(None), result.weights_are_counts)


def _left_on(off: Off, large: Result) -> Array:
    return parameters_of(large, Sum((off.term,))) & large.task.problem.free & ~off.held


def _simulated(test: Test, off: Off, large: Result, small: Result, at: Array) -> float | None:
    """On the design itself, near the smaller fit `at`; None if a full table's law will serve."""
    solution = off.without.solution
    span = Span(solution.problem, at, np.where(off.held, solution.coefficients, at))
    best = BestProduct.of(span, off.held, _left_on(off, large))
    # Covariates that are nearly collinear would hide the gaps.
    factors = (own for term in Sum((off.term,)).every_linear for own, _ in term.factors)
    is_full = best.unevenness < (1e-5 if any(own.is_numeric for own in factors) else EVEN)
    return None if is_full else best.p_value(test, small)


def _of_product(test: Test, off: Off, large: Result) -> float:
    simulated = _simulated(test, off, large, off.without, off.without.solution.coefficients)
    if simulated is not None:
        return simulated
    other = _left_on(off, large)
    if not other.any():
        return largest_root_test(test, test.df, None)
    # With one factor's scores given, the other adds as many parameters as it has dimensions.
    given = _holding(large, other, large.solution.before_limit)
    rows = model_size(given) - model_size(off.without)
    return largest_root_test(test, *sorted([rows, test.df + 1 - rows]))
