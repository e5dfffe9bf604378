"""Counting what the data supply, and what the parameters take."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.cholesky import Cholesky, Elimination
from loglin.engine.part import Part
from loglin.engine.solution import Solution
from loglin.engine.solvers import identified

MOST_OPERATIONS, DRAWS = 1e11, 16


def observations(parts: Sequence[Part], counted: bool) -> float:
    """The live cells, less one for each stratum. With `counted`, data count by their weights."""
    cells = (p.live * p.prior_weights() if counted and p.is_data else p.live for p in parts)
    return float(sum(own.sum() for own in cells)) - finite_strata(parts)


def vanishing(part: Part, coefficients: Array) -> Array:
    """The cells at an end of their range whose means are all but there too."""
    variance, is_inside = part.family.variance, part.escape == 0
    observed = variance(part.family.starting_mean(part.y))
    least = observed.min(where=is_inside, initial=observed.mean())
    return part.live & ~is_inside & (variance(part.at(coefficients).mean) < 1e-4 * least)


def finite_strata(parts: Sequence[Part]) -> int:
    return sum(int(np.count_nonzero(p.strata.sum(p.live))) for p in parts if p.strata)


def pearson_statistic(parts: Sequence[Part], coefficients: Array) -> float:
    return float(sum(part.pearson(part.at(coefficients)).sum() for part in parts))


def shrinkage(solution: Solution, penalties: Sequence[Part]) -> float:
    """How many parameters' worth some penalties take away.

    It is the trace of their information times the inverse of the whole, which seeded draws
    estimate where a factorisation would cost too much.
    """
    problem, at = solution.problem, solution.coefficients
    whole = problem.evaluate(at).information.sparse()
    own = problem.of_parts(penalties).evaluate(at).information.sparse()
    elimination = Elimination(abs(whole) + abs(own), identified(problem.free, solution.null_space))
    if elimination.cost <= MOST_OPERATIONS:
        with suppress(np.linalg.LinAlgError):
            return float(Cholesky(elimination, whole).inverse.multiply(own).sum())
    draws = problem.of_parts(penalties).drawn_scores(at, DRAWS, np.random.default_rng(0))
    return float(np.vdot(draws, solution.solver.solve(draws))) / DRAWS
