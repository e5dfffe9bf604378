"""How variances change as a nonlinear fit runs off to its limit."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array, Sparse, has_entries
from loglin.engine.hold import Hold
from loglin.engine.maximum import maximise
from loglin.engine.problem import Problem, State
from loglin.engine.runaways import FADED
from loglin.engine.scoring import REFIT_STEPS, Control, improve
from loglin.engine.solution import Solution
from loglin.engine.steps import dispersion_of
from loglin.engine.valleys import LEFT_OVER, Valley
from loglin.errors import ConvergenceError

# What a variance is multiplied by: on each half of the way, and on the whole of it.
PINCHED, SLIPPING = 0.9, 1e3
MOST_WATCHED, MOST_STEPS = 500, 100
Variances = Callable[[Sparse], Array]


class Way:
    """`variances_at` gives the model's own variances of quantities, at any point on the way."""

    def __init__(self, solution: Solution, variances_at: Callable[[Solution], Variances]) -> None:
        self._solution, self._variances_at = solution, variances_at
        self._is_reached: dict[int, bool] = {}

    def is_pinched(self, gradients: Sparse) -> Array:
        """Whose variance vanishes, as that of a step's place does.

        The likelihood is then no parabola, and values far away may fit almost as well.
        """
        earlier, later = self._at_ends(gradients)
        if not (has_shrunk := later < PINCHED**2 * earlier).any():
            return has_shrunk
        return has_shrunk & (later < PINCHED * self._halfway(gradients))

    def soars(self, gradients: Sparse) -> Array:
        earlier, later = self._at_ends(gradients)
        return (earlier > 0) & (later > SLIPPING * earlier)

    @cached_property
    def dead_ends(self) -> Sparse:
        """Tangents along which a coefficient, such as a width, falls steadily to 0 just ahead."""
        solution, end = self._solution, self._solution.coefficients
        tangents = solution.runaways.directions.tocoo()
        left, come = end[tangents.row], (end - solution.before_limit)[tangents.row]
        is_near = (left * tangents.data < 0) & (np.abs(left) < np.abs(tangents.data) / 10)
        is_steady = np.abs(tangents.data - come) < np.abs(come) / 4
        return solution.runaways.directions[:, np.unique(tangents.col[is_near & is_steady])]

    def is_needless(self, index: int, sign: float) -> bool:
        """Whether a coefficient only keeps others company: the limit is reached with it finite.

        Tangents can't tell where several ways lead there, as to a peak on a single count.
        """
        if not self._may_be_needless[index]:
            return False
        if index not in self._is_reached:
            solution, whole = self._solution, self._whole
            origin, held = solution.before_limit, np.arange(whole.size) == index
            step = sign * Hold.of(whole, whole.evaluate(origin), solution.method).units
            starts = (np.where(held, origin + step, own) for own in (origin, solution.coefficients))
            self._is_reached[index] = any(self._reaches(held, start) for start in starts)
        return self._is_reached[index]

    def _reaches(self, held: Array, start: Array) -> bool:
        solution, whole = self._solution, self._whole
        control = Control(max_iterations=MOST_STEPS, solver=solution.method)
        try:
            state = maximise(whole.holding(held), start, control).state
        except ConvergenceError as error:
            state = error.state
        slack = 10 * LEFT_OVER * dispersion_of(whole, solution.state)
        return bool(state and state.is_valid and state.deviance < solution.state.deviance + slack)

    @cached_property
    def _whole(self) -> Problem:
        problem = self._solution.problem
        return problem.of_parts(replace(part, dropped=None) for part in problem.parts)

    @cached_property
    def _may_be_needless(self) -> Array:
        """Those that still have an effect and are in no alias, if there is more than one way."""
        solution, size = self._solution, self._solution.problem.size
        aliases = solution.model_aliases if solution.runaways and size <= MOST_WATCHED else None
        if aliases is None or solution.directions.count < 2 + aliases.shape[1]:
            return np.zeros(size, dtype=bool)
        now = Hold.of(solution.problem, solution.state, solution.method)
        return (now.own > FADED * now.at(solution.before_limit).own) & ~has_entries(aliases)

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
        return (
            self._variances_at(replace(solution, state=state)) if state.is_valid else self._ends[0]
        )
