"""Fisher scoring: the one loop that fits every model."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from loglin.engine.arrays import EPSILON, Array
from loglin.engine.fading import faded
from loglin.engine.information import DENSE_SIZE
from loglin.engine.problem import Problem, State
from loglin.engine.recession import FAINT, drop_vanishing_cells
from loglin.engine.solution import Solution
from loglin.engine.solvers import METHODS, Solver
from loglin.engine.steps import Stepper
from loglin.engine.threads import one_thread
from loglin.errors import ConvergenceError, ModelError


@dataclass(frozen=True)
class Control:
    """How to iterate.

    Attributes:
        tolerance: Stop when the next step is at most this many standard errors long.
        max_iterations: Raise `ConvergenceError` after this many steps.
        solver: "auto", or "dense", "cg" or "direct" to force one way of solving.
    """

    tolerance: float = 1e-9
    max_iterations: int = 500
    solver: str = "auto"

    def __post_init__(self) -> None:
        if self.solver not in METHODS:
            raise ModelError(f"Unknown solver {self.solver!r}. Use one of {', '.join(METHODS)}.")
        if not (self.tolerance > 0 and self.max_iterations >= 0):
            raise ModelError("tolerance must be positive, and max_iterations at least 0.")


def maximise(
    problem: Problem, start: Array, control: Control, like: Solver | None = None
) -> Solution:
    """The maximum likelihood estimate, extended to infinity where the supremum lies there.

    `like` is the solver of a similar problem, whose work may serve again.
    """
    is_large_and_dense = control.solver == "dense" and problem.size > DENSE_SIZE
    with nullcontext() if is_large_and_dense else one_thread():
        return _iterate(problem, start, control, like)


def _iterate(problem: Problem, start: Array, control: Control, like: Solver | None) -> Solution:
    state = problem.evaluate(start)
    if not state.is_valid:
        raise ConvergenceError(
            "The starting values give means outside the family's range. Pass others in start=.",
            state,
        )
    stepper, progress = Stepper(problem, control.solver, solver=like), Progress()
    for iteration in range(control.max_iterations + 1):
        goal, floor = _thresholds(problem, state, control.tolerance)
        step = stepper.full_step(state, accuracy=np.sqrt(goal) / 30)
        progress.decrements.append(float(state.score @ step))
        converged = progress.has_reached(goal, floor)
        if stepper.is_newton(state) and goal < progress.decrements[-1] < min(100 * goal, 1e-16):
            # So short a step lands on the estimate, and changes nothing else that shows.
            state, converged = replace(state, coefficients=state.coefficients + step), True

        suspicious = state.faintest < FAINT if converged else progress.is_time_to_check()
        if suspicious and (rest := drop_vanishing_cells(problem, state, step, stepper)):
            problem, state = rest, rest.evaluate(state.coefficients)
            stepper, progress = Stepper(problem, control.solver, stepper.peak), Progress()
        elif converged and (recalled := stepper.recall(state)):
            state, progress = recalled, Progress()
        elif converged:
            lost = faded(problem, state, stepper.peak)
            return Solution(problem, state, iteration, control.solver, lost).reusing(stepper.solver)
        elif iteration == control.max_iterations:
            break
        elif better := stepper.advance(state, step, progress.is_creeping(floor * 1e9)):
            state = better
        else:
            break
    raise ConvergenceError(
        f"No convergence after {iteration} iterations (deviance {state.deviance:.8g}). Try other "
        "values in start=, a larger max_iterations, or another link if a mean is leaving the "
        "family's range. This error's `params` holds the last iterate.",
        state,
    )


def _thresholds(problem: Problem, state: State, tolerance: float) -> tuple[float, float]:
    """The Newton decrement to aim for, and the one that will do if rounding allows no better."""
    dispersion = abs(state.deviance) / sum(part.size for part in problem.parts)
    if problem.parts[0].family.dispersion is not None:
        dispersion = min(dispersion, 1.0)
    size = problem.magnitude + state.information.magnitude @ state.coefficients**2
    rounding = EPSILON**2 * size + 1e-300
    return tolerance**2 * dispersion + rounding, 1e-9 * dispersion + 1e4 * rounding


class Progress:
    """Reads the sequence of Newton decrements, which are squared step lengths."""

    def __init__(self) -> None:
        self.decrements: list[float] = []
        self._next_check = 5

    def has_reached(self, goal: float, floor: float) -> bool:
        earlier, recent = self.decrements[:-4], self.decrements[-4:]
        stalled = min(earlier, default=np.inf) <= min(recent) and recent[-1] <= floor
        return recent[-1] <= goal or stalled

    def _is_slow(self, rate: float) -> bool:
        return len(self.decrements) > 1 and self.decrements[-1] > rate * self.decrements[-2]

    def is_creeping(self, near: float) -> bool:
        """Whether the end is near but approached only at a steady rate."""
        return self.decrements[-1] < near and self._is_slow(1e-3)

    def is_time_to_check(self) -> bool:
        """Divergence shrinks the decrement by about e a step; convergence, far faster."""
        if len(self.decrements) < self._next_check or not self._is_slow(0.1):
            return False
        self._next_check = len(self.decrements) + 2 + len(self.decrements) // 4
        return True
