"""The way back from a plateau, onto which a fit can leap without seeing anything run off."""

import numpy as np

from loglin.engine.arrays import Array, has_entries, ratio
from loglin.engine.hold import Hold, gauges_of
from loglin.engine.problem import Problem
from loglin.engine.runaways import FADED, MOST_LEFT
from loglin.engine.scoring import improve
from loglin.engine.solution import Solution
from loglin.engine.steps import dispersion_of
from loglin.engine.valleys import back_in_valley

MOST_PLATEAUS, MOST_HALVINGS, LEAST_SHARE = 4, 60, 1 / 8


def off_plateau(solution: Solution, problem: Problem, plain: Array) -> Array | None:
    """A start that fits almost as well, if the design has lost some hold that it has at `plain`."""
    at, before = solution.before_limit, Hold.of(solution.problem, problem.evaluate(plain), "auto")
    now, distance = before.at(at), ratio(np.abs(at - plain), before.units)
    flat = before.solver(~problem.free).null_space()
    back, known = at, gauges_of(flat, distance, before.units)
    if solution.has_dropped_cells and not (solution.runaways or solution.aliases.shape[1]):
        # Cells that vanish along a curve were dropped on the word of its tangent.
        known &= ~now.bent(flat, problem.free)
    tried = ~problem.free
    for _ in range(MOST_PLATEAUS):
        is_lost = has_entries(now.solver(known).null_space()) | (now.own < FADED**2 * before.own)
        candidates = distance * (is_lost & ~known & ~tried)
        if not candidates.any():
            break
        pivot = np.arange(len(at)) == candidates.argmax()
        edge = _edge(
            problem.holding(known | pivot), before, back, pivot, plain, solution.state.deviance
        )
        back, known, tried = edge, known | pivot & (edge is not back), tried | pivot
    return None if back is at else back


def _edge(
    problem: Problem, before: Hold, at: Array, pivot: Array, plain: Array, least: float
) -> Array:
    """Halve one coefficient's way from `plain` until that does a little harm, if it ever does."""
    state = top = problem.evaluate(at)
    typical, index, share = dispersion_of(problem, top), np.flatnonzero(pivot), 1 / 2
    for _ in range(MOST_HALVINGS):
        way = (plain - state.coefficients)[index]
        if abs(way) < before.units[index]:
            return at
        tangent = before.at(state.coefficients).tangents(index, ~problem.free)[:, 0]
        start = back_in_valley(problem, state, tangent * way * share)
        nearer = improve(problem, start, "auto", 8, 1e-3)[0]
        if not nearer.deviance < top.deviance + typical:
            if (share := share / 2) < LEAST_SHARE:
                break
        elif (state := nearer).deviance > least + MOST_LEFT * typical:
            break
    return at if state is top else state.coefficients
