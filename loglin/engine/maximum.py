"""The maximum within a model's range, which may be on a wall, an edge or a cliff."""

from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.edges import EDGE_BARRIERS, AtEdge, steepness
from loglin.engine.information import DENSE_SIZE
from loglin.engine.poles import Poles
from loglin.engine.problem import Problem, State
from loglin.engine.runaways import FADED, MOST_LEFT, MOST_SUSPECTS, clear_rank
from loglin.engine.scoring import REFIT_STEPS, Ascent, Control, improve
from loglin.engine.solution import Solution
from loglin.engine.solvers import Solver
from loglin.engine.steps import dispersion_of
from loglin.engine.threads import one_thread
from loglin.engine.valleys import LEFT_OVER
from loglin.engine.walls import BARRIERS, has_room, last_in_range, walled_cells
from loglin.errors import ConvergenceError


def maximise(
    problem: Problem, start: Array, control: Control, like: Solver | None = None
) -> Solution:
    """The maximum likelihood estimate, extended to infinity where the supremum lies there.

    `like` is the solver of a similar problem, whose work may serve again.
    """
    is_large_and_dense = control.solver == "dense" and problem.size > DENSE_SIZE
    with nullcontext() if is_large_and_dense else one_thread(), np.errstate(all="ignore"):
        try:
            solution = _within_range(problem, start, control, like)
        except ConvergenceError as error:
            state = error.state or problem.evaluate(start)
            found = _at_poles(problem, start, state, control) or _on_cliffs(problem, state, control)
            if found is None:
                raise
            return found
        if not _may_be_at_pole(solution):
            return solution
        return _at_poles(problem, start, solution.state, control) or solution


def _may_be_at_pole(solution: Solution) -> bool:
    problem, state = solution.problem, solution.state
    if not problem.divisors or solution.is_limit or solution.walled:
        return bool(problem.divisors)
    free = problem.free
    return state.information.is_dense and clear_rank(state, free, FADED) < free.sum()


def _at_poles(problem: Problem, start: Array, end: State, control: Control) -> Solution | None:
    """The limit at which a width has closed, if that is as good as the `end` of a plain fit."""
    if end.is_valid and (poles := Poles.of(problem, end.coefficients)):
        start = start if (poles.signs * start >= 0).all() else poles.opened(end)
        with suppress(ConvergenceError):
            closed = poles.closed(_within_range(poles.logged, poles.to_logs(start), control, None))
            slack = MOST_LEFT * dispersion_of(problem, end)
            if closed and closed.state.deviance < end.deviance + slack:
                return closed
    return None


def _on_cliffs(problem: Problem, end: State, control: Control) -> Solution | None:
    if not (on_edge := _at_cliffs(problem, end.coefficients)).any():
        return None
    solution = _within_range(problem.holding(on_edge), end.coefficients, control, None)
    is_same = (_at_cliffs(problem, solution.coefficients) == on_edge).all()
    return replace(solution, on_edge=on_edge) if is_same else None


def _within_range(
    problem: Problem, start: Array, control: Control, like: Solver | None
) -> Solution:
    if problem.may_diverge and any(part.family.walls for part in problem.parts):
        return _between_walls(problem, start, control)
    try:
        return Ascent(problem, start, control, like).run()
    except AtEdge as found:
        return _within_edges(problem, start, control, found.iterations)


def _at_cliffs(problem: Problem, at: Array) -> Array:
    """The coefficients that pull towards 0, past which the likelihood drops, as powers do."""
    state = problem.evaluate(at)
    if problem.is_linear or not state.is_valid:
        return np.zeros(len(at), dtype=bool)
    typical = dispersion_of(problem, state)
    found = (at * state.score < 0) & (at**2 * state.information.magnitude < 1e-10 * typical)
    for index in np.flatnonzero(found):
        # One that is far out on a plateau has as little effect, but is not at 0.
        nearer, beyond = (
            problem.deviance(np.where(np.arange(len(at)) == index, share * at, at))
            for share in (1e-3, -1)
        )
        found[index] = beyond > state.deviance + 1e-3 * typical >= nearer
    return found


def _between_walls(problem: Problem, start: Array, control: Control) -> Solution:
    """Approach a maximum that may lie on the edge of the means' range from inside."""
    steps, state, way = 0, problem.evaluate(start), list[Array]()
    for share in BARRIERS:
        weight = share * dispersion_of(problem, state) / np.mean(problem.parts[0].prior_weights())
        behind = replace(problem, parts=tuple(p.with_barrier(weight) for p in problem.parts))
        try:
            solution = Ascent(behind, start, control).run()
        except ConvergenceError as error:
            if share < BARRIERS[2]:
                break  # Rounding hides so low a barrier, and the last was near enough.
            if way and (limit := _limit_at_walls(problem, way[0], error.state, control)):
                return limit
            raise
        bare = replace(behind, parts=tuple(p.with_barrier(0) for p in solution.problem.parts))
        earlier, state = state, bare.evaluate(solution.coefficients)
        walled, steps = walled_cells(bare, earlier, state), steps + solution.iterations
        # From a stand-in for infinity, the next run could not tell that anything had run off.
        problem, start = bare if problem.is_linear else problem, solution.before_limit
        way.append(solution.coefficients)
        if not walled and share < BARRIERS[0]:
            solution = Ascent(problem, start, control).run()
            return replace(solution, iterations=steps + solution.iterations)
        if share == BARRIERS[1] and (limit := _limit_at_walls(problem, way[0], state, control)):
            return replace(limit, iterations=steps + limit.iterations)
        if share < BARRIERS[1] and not has_room(bare, state.coefficients):
            break
    return replace(
        solution, problem=bare, state=state, iterations=steps, is_graded=True, walled=walled
    )


def _limit_at_walls(
    problem: Problem, start: Array, state: State, control: Control
) -> Solution | None:
    """A curve that stays in range, if it goes on as it came, reaches its walls only at infinity.

    Beside it, a coefficient such as a plateau's height may reach one alone, and is held there.
    """
    if problem.is_linear:
        return None
    at, beyond = state.coefficients, 2 * state.coefficients - start
    on_edge = np.zeros(len(at), dtype=bool)
    if len(at) <= MOST_SUSPECTS and not problem.deviance(beyond) < np.inf:
        each = at + np.diag(at - start) / 10
        on_edge = np.array([not problem.deviance(own) < np.inf for own in each])
    if problem.deviance(inside := np.where(on_edge, at, beyond)) < np.inf:
        for own in np.diag(on_edge)[on_edge]:
            inside = last_in_range(problem, inside, np.where(own, beyond, inside))
        with suppress(ConvergenceError):
            start = np.where(on_edge, inside, start)
            limit = Ascent(problem.holding(on_edge), start, control).run()
            slack = LEFT_OVER * dispersion_of(problem, state)
            if limit.runaways and limit.state.deviance < state.deviance + slack:
                return replace(limit, on_edge=on_edge if on_edge.any() else None)
    return None


def _within_edges(problem: Problem, start: Array, control: Control, steps: int) -> Solution:
    """Approach a maximum at which some probability that the user wrote is 0, from inside."""
    assert problem.edges
    parts = problem.steep().parts
    barriers = problem.edges.barriers(start)
    typical = dispersion_of(problem, problem.evaluate(start))
    way = [start]
    for share in EDGE_BARRIERS:
        lowered = (replace(each, barrier=share * typical) for each in barriers)
        behind = replace(problem, parts=(*parts, *lowered), edges=None)
        state, taken = improve(behind, way[-1], control.solver, 2 * REFIT_STEPS, np.sqrt(share) / 3)
        way, steps = [*way, state.coefficients], steps + taken
    earlier, last = (steepness(barriers, at) for at in way[-2:])
    on_edge = problem.free & (last > 30 * earlier)
    alone = replace(problem, edges=None).holding(on_edge)
    if on_edge.sum() == 1 and alone.evaluate(inside := np.where(on_edge, way[-1], way[1])).is_valid:
        # With that one held, what diverges beside the edge shows as it does anywhere.
        with suppress(ConvergenceError):
            solution = Ascent(alone, inside, control).run()
            is_clear = not problem.edges.are_near(solution.coefficients, alone.free)
            if is_clear and solution.state.deviance <= state.deviance:
                return replace(solution, iterations=steps + solution.iterations, on_edge=on_edge)
    solution = Ascent(behind, way[-1], control, way=way).run()
    bare = replace(solution.problem, parts=solution.problem.parts[: len(parts)])
    on_edge = problem.free & (steepness(barriers, solution.coefficients) > 30 * earlier)
    return replace(
        solution,
        problem=bare,
        state=bare.holding(solution.runaways.held).evaluate(solution.coefficients),
        iterations=steps + solution.iterations,
        on_edge=on_edge if on_edge.any() else None,
    )
