"""How variances change as a nonlinear fit runs off to its limit."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array, Sparse, ratio
from loglin.engine.problem import Problem, State
from loglin.engine.scoring import REFIT_STEPS, improve
from loglin.engine.solution import Solution
from loglin.engine.steps import dispersion_of
from loglin.engine.valleys import LEFT_OVER, Valley

# What a variance is multiplied by: on each half of the way, and on the whole of it.
PINCHED, SLIPPING = 0.9, 1e3
MOST_WATCHED = 500
Variances = Callable[[Sparse], Array]


class Way:
    """`variances_at` gives the model's own variances of quantities, at any point on the way."""

    def __init__(self, solution: Solution, variances_at: Callable[[Solution], Variances]) -> None:
        self._solution, self._variances_at = solution, variances_at

    def is_pinched(self, gradients: Sparse) -> Array:
        """Whose variance vanishes, as that of a step's place does.

        The likelihood is then no parabola, and values far away may fit almost as well.
        """
        if self._beyond:
            here, beyond = (own(gradients) for own in self._beyond)
            return beyond < PINCHED * here
        earlier, later = self._at_ends(gradients)
        is_held = (later == 0) & (abs(gradients) @ self._solution.runaways.held > 0)
        if not (has_shrunk := later < PINCHED**2 * earlier).any():
            return is_held
        halfway = self._halfway(gradients)
        return is_held | has_shrunk & ((later < PINCHED * halfway) | (halfway == 0))

    def soars(self, gradients: Sparse) -> Array:
        earlier, later = self._at_ends(gradients)
        return (earlier > 0) & (later > SLIPPING * earlier)

    @property
    def _is_watched(self) -> bool:
        problem = self._solution.problem
        return not problem.is_linear and problem.size <= MOST_WATCHED

    def _at_ends(self, gradients: Sparse) -> list[Array]:
        return [own(gradients) for own in self._ends] or [np.ones(gradients.shape[0])] * 2

    @cached_property
    def _ends(self) -> list[Variances]:
        """Before anything ran off, and at the limit."""
        solution, problem = self._solution, self._solution.problem
        if not (solution.runaways and self._is_watched):
            return []
        state = problem.evaluate(solution.before_limit)
        ends = [replace(solution, state=state), solution] if state.is_valid else []
        return [*map(self._variances_at, ends)]

    @cached_property
    @np.errstate(all="ignore")
    def _beyond(self) -> list[Variances]:
        """At the stand-in and further on, if the way is straight and so nothing was chased."""
        solution, problem = self._solution, self._solution.problem
        if solution.runaways or not (solution.is_limit and self._is_watched):
            return []
        way, end = solution.recession, solution.coefficients
        come = np.abs(end[way != 0]).max(initial=0)
        state = problem.evaluate(end + way * ratio(come / 4, np.abs(way).max()))
        harm = abs(state.deviance - solution.state.deviance)
        is_level = state.is_valid and harm < LEFT_OVER * dispersion_of(problem, solution.state)
        return [*map(self._variances_at, (solution, replace(solution, state=state)))] * is_level

    @cached_property
    def _halfway(self) -> Variances:
        """With what runs off held halfway to its stand-in, and the rest fitted to that."""
        solution = self._solution

        def refit(problem: Problem, start: Array) -> State:
            return improve(problem, start, solution.method, REFIT_STEPS, 1e-3)[0]

        problem = solution.problem.holding(solution.runaways.held)
        with np.errstate(all="ignore"):
            state = Valley(problem, solution.before_limit, refit).part_way(solution.state, 1 / 2)
        harm = state.deviance - solution.state.deviance
        is_found = state.is_valid and harm < dispersion_of(solution.problem, solution.state)
        return self._variances_at(replace(solution, state=state)) if is_found else self._ends[0]
