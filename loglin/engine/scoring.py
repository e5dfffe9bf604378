"""Fisher scoring: the one loop that fits every model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from loglin.engine.arrays import EPSILON, Array
from loglin.engine.directions import Centring, Directions, Runaways
from loglin.engine.edges import NEAR, AtEdge
from loglin.engine.graded_solver import rests_on_light_cells
from loglin.engine.kinks import KinkStepper
from loglin.engine.problem import Problem, State
from loglin.engine.recession import FAINT, drop_vanishing_cells, suspects
from loglin.engine.runaways import CLOSE, Chase, vetted
from loglin.engine.solution import Solution
from loglin.engine.solvers import METHODS, Solver
from loglin.engine.steps import DampedStepper, GradedStepper, Stepper, dispersion_of, rounding
from loglin.engine.valleys import LEFT_OVER, NEGLIGIBLE
from loglin.engine.walls import touches_wall
from loglin.errors import ConvergenceError, ModelError

REFIT_STEPS, FEWEST_COASTING = 12, 200_000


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


def improve(
    problem: Problem, start: Array, method: str, steps: int, tolerance: float
) -> tuple[State, int]:
    """Up to a few steps, with no search for limits and no promise of convergence; and how many."""
    with np.errstate(all="ignore"):
        state = problem.evaluate(start)
        stepper = _stepper(problem, method)
        progress = Progress()
        for taken in range(steps if state.is_valid else 0):
            # In typical cells, so that no search depends on the scale of the weights.
            typical = dispersion_of(problem, state)
            goal = tolerance**2 * typical + _thresholds(problem, state, 0)[0]
            step = stepper.full_step(state, np.sqrt(goal) / 30)
            progress.record(stepper.decrement, state.deviance)
            is_slow = tolerance < 1e-6 and progress.is_creeping(1e-2 * typical)
            if stepper.decrement <= goal or not (better := stepper.advance(state, step, is_slow)):
                return state, taken
            state = better
    return state, steps


class Ascent:
    """One run of the iterations, which changes course when it finds a limit or light cells.

    Args:
        way: Earlier iterates, if the start is not the first.
    """

    def __init__(
        self,
        problem: Problem,
        start: Array,
        control: Control,
        like: Solver | None = None,
        way: Sequence[Array] = (),
    ) -> None:
        self._whole = self._problem = problem
        self._start, self._control = start, control
        self._state = problem.evaluate(start)
        if not self._state.is_valid:
            raise ConvergenceError(
                "The starting values give means outside the family's range. Pass others in start=.",
                self._state,
            )
        self._centring = Centring.of(problem, start) if problem.may_diverge else None
        self._chase = Chase(problem, control.solver, self._refit) if problem.may_saturate else None
        if self._chase:
            for at in way:
                self._chase.record(problem.evaluate(at))
        self._runaways, self._further_steps = Runaways.none(problem.size), 0
        self._is_graded = self._centring is not None and not self._chase
        self._has_no_barrier = not problem.may_diverge and bool(problem.parts[0].family.walls)
        self._stepper, self._progress = self._new_stepper(like), Progress()

    def run(self) -> Solution:
        for iteration in range(self._control.max_iterations + 1):
            state, stepper, progress = self._state, self._stepper, self._progress
            if self._has_no_barrier and touches_wall(self._problem, state.coefficients):
                raise ModelError(
                    "Bias reduction leads to the edge of the range of the means, and has no "
                    "solution there. Use method='ml', with profile intervals."
                )
            goal, floor = _thresholds(self._problem, state, self._control.tolerance)
            step = stepper.full_step(state, accuracy=np.sqrt(goal) / 30)
            progress.record(stepper.decrement, state.deviance)
            converged = progress.has_reached(goal, floor)
            is_swift = progress.is_swift() if state.is_stale else stepper.is_newton(state)
            if is_swift and goal < stepper.decrement < min(100 * goal, 1e-16):
                # So short a step lands on the estimate, and changes nothing else that shows.
                self._state = replace(state, coefficients=state.coefficients + step)
                converged = True
            better = None
            if not converged and iteration < self._control.max_iterations:
                stepper.coasts = self._may_coast()
                better = stepper.advance(state, step, progress.is_creeping(floor * 1e9))
                has_stalled = self._is_exhausted() and progress.has_stalled()
                if self._chase and (better is None or has_stalled or self._revives_cells(better)):
                    # Far along a curve, rounding allows no more accuracy than the limit itself has.
                    share = LEFT_OVER if self._chase.held.any() else 1e-9
                    floor += share * dispersion_of(self._problem, state)
                    better, converged = None, min(progress.decrements[-4:]) <= floor
            if self._chase:
                self._chase.record(state)
            is_over = better is None or self._is_exhausted()
            if is_over or progress.is_time_to_check():
                if self._is_at_edge():
                    raise AtEdge(iteration + self._further_steps)
                if self._examine(step, converged, is_over):
                    continue
            if converged:
                return self._solution(iteration)
            if better is None or (self._chase and self._is_graded and progress.is_circling()):
                break
            self._state = better
        spent = f" after {iteration} iterations" * bool(iteration)
        message = f"No convergence{spent} (deviance {state.deviance:.8g})"
        moving = step * np.sqrt(state.information.magnitude / dispersion_of(self._problem, state))
        raise ConvergenceError(message, state, moving, iteration + self._further_steps)

    def _may_coast(self) -> bool:
        """New information no longer improves the steps by as much as it costs."""
        state, stepper, cells = self._state, self._stepper, self._problem.cells
        if stepper.is_newton(state) and cells > FEWEST_COASTING and not self._is_graded:
            is_near = stepper.decrement < 1e-6 * cells * dispersion_of(self._problem, state)
            return is_near and self._progress.is_swift() and not state.has_cells_below(1e-5)
        if state.information.is_dense or not self._chase or self._is_graded:
            return False
        is_near = stepper.decrement < dispersion_of(self._problem, state)
        return is_near and self._progress.is_swift() and not state.has_cells_below(NEAR)

    def _is_at_edge(self) -> bool:
        problem, state = self._whole, self._state
        may_be = state.has_cells_below(NEAR) or any(part.is_scored for part in problem.parts)
        return bool(
            may_be and problem.edges and problem.edges.are_near(state.coefficients, problem.free)
        )

    def _is_exhausted(self) -> bool:
        """Near a limit the steps stay long, and only the gains in deviance die away."""
        if not self._chase or self._is_graded:
            return False
        least = NEGLIGIBLE * dispersion_of(self._problem, self._state)
        return self._progress.recent_gain() <= least + rounding(self._problem, self._state)

    def _examine(self, step: Array, converged: bool, is_over: bool) -> bool:
        """Look for limits and for light cells, and say whether that changed the course."""
        problem, state, chase = self._problem, self._state, self._chase
        if not problem.may_diverge:
            return False
        if chase and problem is self._whole and not (converged and chase.is_at_rest(state, step)):
            better = chase.follow(state, is_over)
            if is_over:
                better = better or chase.recall(state) or chase.deepen(state)
            if better:
                return self._change_course(better)
            if not is_over:
                return False
            self._runaways = chase.runaways(state)
        if rest := self._without_vanishing_cells(step, converged):
            self._problem = rest
            return self._change_course(state)
        if self._is_graded or not (is_over or self._progress.is_worth_grading()):
            return False
        if isinstance(self._stepper, DampedStepper) and self._stepper.is_stale(state):
            return self._change_course(state)
        # A runaway's own weights are extreme, and say nothing of the data's.
        if not self._runaways and (
            self._centring or rests_on_light_cells(problem, state, self._control.solver, FAINT)
        ):
            self._is_graded = True
            # Steps that the deviance could not check may have gone anywhere.
            return self._change_course(state if chase else problem.evaluate(self._start))
        return False

    def _without_vanishing_cells(self, step: Array, converged: bool) -> Problem | None:
        problem, state, at = self._problem, self._state, self._state.coefficients
        if not self._chase:
            if converged and not state.has_cells_below(FAINT):
                return None
            return drop_vanishing_cells(problem, at, suspects(problem, state, step), self._flat)
        for faint in (FAINT, FAINT**1.5, FAINT**2):
            cells = suspects(problem, state, faint=faint) if state.has_cells_below(faint) else []
            if not (rest := drop_vanishing_cells(problem, at, cells, self._flat)):
                break
            # Along a curve, a faint cell can still be all that stops some coefficient.
            after = self._refit(rest.holding(self._chase.still), at)
            if not self._revives_cells(after, rest):
                return rest
        return None

    def _revives_cells(self, better: State, rest: Problem | None = None) -> bool:
        """In a nonlinear model, a step for the remaining cells may bring back those dropped."""
        if (rest or self._problem) is self._whole:
            return False
        whole, here = self._whole, self._state.coefficients
        before, after = (whole.evaluate(at) for at in (here, better.coefficients))
        slack = CLOSE * dispersion_of(whole, before) + rounding(whole, before)
        return not after.deviance <= min(before.deviance, better.deviance + 1e3 * slack) + slack

    def _flat(self, rest: Problem) -> Directions:
        at, method = self._state.coefficients, self._control.solver
        return Directions.of(rest, at, method, self._centring, self._runaways)

    def _change_course(self, state: State) -> bool:
        self._stepper, self._progress = self._new_stepper(), Progress()
        self._state = self._stepper.problem.evaluate(state.coefficients)
        return True

    def _new_stepper(self, like: Solver | None = None) -> Stepper:
        problem, method = self._problem, self._control.solver
        problem = problem.holding(self._chase.still) if self._chase else problem
        if self._is_graded:
            return GradedStepper(problem, method, self._centring)
        return _stepper(problem, method, like)

    def _refit(self, problem: Problem, start: Array) -> State:
        state, steps = improve(problem, start, self._control.solver, REFIT_STEPS, 1e-6)
        self._further_steps += steps
        return state

    def _solution(self, iterations: int) -> Solution:
        problem = self._problem
        state = self._state = self._stepper.settled(self._state)
        # What only faint cells hold back follows the runaways, as their pull on it dies away.
        cells = suspects(problem, state) if self._runaways else []
        if rest := drop_vanishing_cells(problem, state.coefficients, cells, self._flat):
            self._problem = rest
            self._state = rest.holding(self._runaways.held).evaluate(state.coefficients)
        solution = Solution(
            self._problem,
            self._state,
            iterations + self._further_steps,
            self._control.solver,
            vetted(self._runaways, self._problem, self._state.coefficients),
            self._centring,
            self._is_graded,
        )
        return solution.reusing(self._stepper.solver)


def _stepper(problem: Problem, method: str, like: Solver | None = None) -> Stepper:
    if not problem.may_saturate:
        return Stepper(problem, method, like)
    return (KinkStepper if problem.has_kinks else DampedStepper)(problem, method)


def _thresholds(problem: Problem, state: State, tolerance: float) -> tuple[float, float]:
    """The Newton decrement to aim for, and the one that will do if rounding allows no better."""
    dispersion = abs(state.deviance) / problem.cells
    if problem.parts[0].family.dispersion is not None:
        dispersion = min(dispersion_of(problem, state), 1.0)
    size = problem.magnitude + state.contributions.sum()
    noise = EPSILON**2 * size + 1e-300
    return tolerance**2 * dispersion + noise, 1e-9 * dispersion + 1e4 * noise


class Progress:
    """Reads the sequence of Newton decrements, which are squared step lengths."""

    def __init__(self) -> None:
        self.decrements: list[float] = []
        self._deviances: list[float] = []
        self._next_check = 5

    def record(self, decrement: float, deviance: float) -> None:
        self.decrements.append(decrement)
        self._deviances.append(deviance)

    def has_reached(self, goal: float, floor: float) -> bool:
        earlier, recent = self.decrements[:-4], self.decrements[-4:]
        stalled = min(earlier, default=np.inf) <= min(recent) and recent[-1] <= floor
        return recent[-1] <= goal or stalled

    def recent_gain(self) -> float:
        return self._deviances[-4] - self._deviances[-1] if len(self._deviances) > 3 else np.inf

    def has_stalled(self) -> bool:
        return min(self.decrements[:-20], default=np.inf) <= 2 * min(self.decrements[-20:])

    def is_circling(self) -> bool:
        """Long after the deviance has stopped, the steps are no shorter."""
        earlier, recent = min(self._deviances[:-40], default=np.inf), min(self._deviances[-40:])
        return earlier - recent < 1e-6 * abs(recent) and self.has_stalled()

    def is_worth_grading(self) -> bool:
        return len(self.decrements) > 20

    def _is_slow(self, rate: float) -> bool:
        return len(self.decrements) > 1 and self.decrements[-1] > rate * self.decrements[-2]

    def is_swift(self) -> bool:
        return len(self.decrements) > 1 and not self._is_slow(0.01)

    def is_creeping(self, near: float) -> bool:
        """Whether the end is near but approached only at a steady rate."""
        return self.decrements[-1] < near and self._is_slow(1e-3)

    def is_time_to_check(self) -> bool:
        """Divergence shrinks the decrement by about e a step; convergence, far faster."""
        if len(self.decrements) < self._next_check or not self._is_slow(0.1):
            return False
        self._next_check = len(self.decrements) + 2 + len(self.decrements) // 4
        return True
