"""One Fisher scoring step from least squares (Pugh's Versus Sports Simulator)."""

from dataclasses import replace
from math import exp

import numpy as np

from loglin.contests.cells import Cells
from loglin.engine.arrays import Array, ratio
from loglin.engine.families import find_family
from loglin.engine.maximum import maximise
from loglin.engine.part import Part
from loglin.engine.problem import Problem
from loglin.engine.steps import Stepper
from loglin.errors import ModelError
from loglin.fitting.options import Options
from loglin.fitting.task import Task
from loglin.ratings.design import owners
from loglin.ratings.rules import PointEstimate, ScheduleError

# Pugh fixes the level with one more game, won by all teams together. It takes their sum from 1 to:
PUGH_TOTAL = 2 + exp(-1)


def one_step(cells: Cells, search: Options) -> PointEstimate:
    matches, is_rating = cells.matches, owners(cells.matches) >= 0
    if cells.groups.any() and not matches.model.priors:
        one, other = (matches.items.names.tolist()[(cells.groups == g).argmax()] for g in (0, 1))
        raise ScheduleError(
            f"The schedule is disconnected: no chain of matches links {one!r} and {other!r}, of "
            f"its {cells.groups.max() + 1} groups. Rate each group by itself, or pass prior=."
        )
    task = Task.of(cells, matches.model.constrain, search)
    problem = task.problem
    if not problem.is_linear or task.tied:
        raise ModelError("The one_step estimator needs a linear model with no tied parameters.")

    squares = replace(problem, parts=tuple(map(_as_least_squares, problem.parts)))
    first = maximise(squares, np.nan_to_num(task.fixed), search.control)
    level_is_free = _level_is_free(problem, is_rating)
    if first.null_space.shape[1] > len(matches.sets) or (
        level_is_free and first.null_space[~is_rating].count_nonzero()
    ):
        raise ScheduleError(
            "These matches can't tell the model's other parameters from its strengths. Drop a "
            "term, or fix its parameter with constrain=."
        )
    state = problem.evaluate(first.coefficients)
    step = Stepper(problem, search.control.solver).full_step(state, search.control.tolerance / 30)
    coefficients = first.coefficients + step
    if level_is_free:
        coefficients[is_rating] += (PUGH_TOTAL - coefficients[is_rating].sum()) / is_rating.sum()
    return PointEstimate(coefficients, "one scoring step from least squares", [])


def _as_least_squares(part: Part) -> Part:
    """Regress each outcome's indicator on its predictor. For two outcomes, a win is a lead of 1."""
    assert part.strata
    counts = part.y.astype(float)
    totals = np.broadcast_to(part.strata.spread(part.strata.sum(counts)), counts.shape)
    return replace(
        part, family=find_family("gaussian", None), y=ratio(counts, totals), weights=totals
    )


def _level_is_free(problem: Problem, is_rating: Array) -> bool:
    state = problem.evenly_weighted().evaluate(np.zeros(problem.size))
    shift = is_rating.astype(float)
    curvature = shift @ (state.information @ shift)
    return bool(
        problem.free[is_rating].all() and curvature <= 1e-11 * state.information.magnitude.sum()
    )
