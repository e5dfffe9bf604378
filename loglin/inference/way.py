"""How variances change as a nonlinear fit runs off to its limit."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array, Sparse, has_entries, ratio
from loglin.engine.hold import Hold
from loglin.engine.maximum import maximise
from loglin.engine.problem import Problem, State
from loglin.engine.runaways import FADED, MOST_LEFT, MOST_SUSPECTS
from loglin.engine.scoring import REFIT_STEPS, Control, improve
from loglin.engine.solution import Solution
from loglin.engine.steps import dispersion_of
from loglin.engine.valleys import LEFT_OVER, Valley, back_in_valley
from loglin.errors import ConvergenceError

# What a variance is multiplied by: on each half of the way, and on the whole of it.
PINCHED, SLIPPING = 0.9, 1e3
MOST_WATCHED, MOST_STEPS = 500, 100
Variances = Callable[[Sparse], Array]


class Way:
    """`variances_at` gives the model's own variances of quantities, at any point on the way."""

    def __init__(self, solution: Solution, variances_at: Callable[[Solution], Variances]) -> None:
        self._solution, self._variances_at = solution, variances_at
        self._verdicts: dict[int, bool] = {}

    def is_pinched(self, gradients: Sparse) -> Array:
        """Whose variance vanishes, as that of a step's place does.

        The likelihood is then no parabola, and values far away may fit almost as well.
        """
        earlier, later = self._at_ends(gradients)
        is_held = (later == 0) & (abs(gradients) @ self._solution.runaways.held > 0)
        if not (has_shrunk := later < PINCHED**2 * earlier).any():
            return is_held
        return is_held | has_shrunk & (later < PINCHED * self._halfway(gradients))

    def soars(self, gradients: Sparse) -> Array:
        earlier, later = self._at_ends(gradients)
        return (earlier > 0) & (later > SLIPPING * earlier)

    def is_false(self, index: int, sign: float) -> bool:
        """Whether a coefficient that seems to diverge can't, or only keeps others company.

        Tangents can't tell: a place closes in on a row by ever smaller steps, and a peak on a
        single count can close at any height.
        """
        if index not in self._verdicts:
            unit = sign * self._before.units[index]
            self._verdicts[index] = self._is_blocked(index, unit) or self._is_needless(index, unit)
        return self._verdicts[index]

    def _is_blocked(self, index: int, unit: float) -> bool:
        """One that keeps pace with the logarithm of what was pushed has shown that it can go on."""
        solution, end, origin = (
            self._solution,
            self._solution.coefficients,
            self._solution.before_limit,
        )
        runaways, come = solution.runaways, (end - origin)[index]
        growth = ratio(np.abs(end - origin), np.abs(origin) + self._before.units) @ runaways.held
        if (
            abs(come)
            < 2 * np.log(np.e + growth) * (abs(runaways.directions) @ runaways.signs)[index]
        ):
            return False
        way = come or unit + np.sign(unit) * abs(end[index])
        along = solution.null_space @ solution.cone.interior[: solution.directions.count]
        starts = [end + along * ratio(way, along[index]), end]
        return not self._reaches(index, end[index] + way, starts, MOST_LEFT)

    def _is_needless(self, index: int, unit: float) -> bool:
        solution, origin = self._solution, self._solution.before_limit
        ways = solution.directions.count - solution.model_aliases.shape[1]
        if not (solution.runaways and ways > 1 and self._has_effect[index]):
            return False
        starts = [origin, solution.coefficients]
        return self._reaches(index, origin[index] + unit, starts, 10 * LEFT_OVER)

    def _reaches(self, index: int, value: float, starts: list[Array], slack: float) -> bool:
        """Whether the best fit is found again with a coefficient held."""
        solution, held = self._solution, np.arange(self._whole.size) == index
        problem, control = self._whole.holding(held), Control(max_iterations=MOST_STEPS)
        best = solution.state.deviance + slack * dispersion_of(problem, solution.state)
        for start in starts:
            with np.errstate(all="ignore"):
                start = back_in_valley(problem, problem.evaluate(start), held * (value - start))
            try:
                state = maximise(problem, start, control).state
            except ConvergenceError as error:
                state = error.state
            if state and state.is_valid and state.deviance < best:
                return True
        return False

    @cached_property
    def _whole(self) -> Problem:
        problem = self._solution.problem
        return problem.of_parts(replace(part, dropped=None) for part in problem.parts)

    @cached_property
    def _before(self) -> Hold:
        solution = self._solution
        return Hold.of(self._whole, self._whole.evaluate(solution.before_limit), solution.method)

    @cached_property
    def in_doubt(self) -> Array:
        """The coefficients that are in no alias. Of many, only those that still have an effect."""
        solution, size = self._solution, self._solution.problem.size
        if solution.problem.is_linear or size > MOST_WATCHED:
            return np.zeros(size, dtype=bool)
        is_own = solution.problem.free & ~has_entries(solution.model_aliases)
        return is_own & (self._has_effect | (size <= MOST_SUSPECTS))

    @cached_property
    @np.errstate(all="ignore")
    def _has_effect(self) -> Array:
        solution = self._solution
        now = Hold.of(solution.problem, solution.state, solution.method)
        way = np.abs(solution.coefficients - solution.before_limit) + self._before.units
        return now.own * way**2 > FADED * now.typical

    def _at_ends(self, gradients: Sparse) -> list[Array]:
        return [own(gradients) for own in self._ends] or [np.ones(gradients.shape[0])] * 2

    @cached_property
    def _ends(self) -> list[Variances]:
        """Before anything ran off, and at the limit."""
        solution, problem = self._solution, self._solution.problem
        if not solution.runaways or problem.is_linear or problem.size > MOST_WATCHED:
            return []
        state = problem.evaluate(solution.before_limit)
        ends = [replace(solution, state=state), solution] if state.is_valid else []
        return [*map(self._variances_at, ends)]

    @cached_property
    def _halfway(self) -> Variances:
        """With what runs off held halfway to its stand-in, and the rest fitted to that."""
        solution = self._solution

        def refit(problem: Problem, start: Array) -> State:
            return improve(problem, start, solution.method, REFIT_STEPS, 1e-3)[0]

        valley = Valley(
            solution.problem.holding(solution.runaways.held), solution.before_limit, refit
        )
        with np.errstate(all="ignore"):
            state = valley.part_way(solution.state, 1 / 2)
        harm = state.deviance - solution.state.deviance
        is_found = state.is_valid and harm < dispersion_of(solution.problem, solution.state)
        return self._variances_at(replace(solution, state=state)) if is_found else self._ends[0]
