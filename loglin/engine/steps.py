"""Moving from one iterate to a better one: halving, damping and extrapolation."""

import numpy as np

from loglin.engine.arrays import EPSILON, Array
from loglin.engine.directions import Centring
from loglin.engine.families import is_log_linear
from loglin.engine.graded_solver import GradedSolver
from loglin.engine.problem import Problem, State
from loglin.engine.solvers import Solver, factorise

LEAST_DAMPING, FIRST_DAMPING, MOST_DAMPING = 1e-11, 1e-2, 1e12
MEMORY = 6
# A step is trusted only while each coefficient keeps this share of its information.
KEPT = 1e-3


class Stepper:
    """Finds scoring steps and halves them until they lower the deviance.

    Attributes:
        decrement: The squared length of the last full step, in standard errors at dispersion 1.
        coasts: Whether the next iterate keeps this one's information.
    """

    def __init__(self, problem: Problem, method: str, solver: Solver | None = None) -> None:
        self.problem, self.method, self.solver = problem, method, solver
        self.decrement, self.coasts = np.inf, False
        self._is_canonical = problem.is_linear and all(
            is_log_linear(part.family) for part in problem.parts
        )
        self._recent: list[tuple[Array, Array, Array]] = []

    def is_newton(self, state: State) -> bool:
        """Whether scoring is Newton's method here, so that each step squares the error."""
        return self._is_canonical and state.merit is None

    def full_step(self, state: State, accuracy: float) -> Array:
        self.solver = factorise(self.problem, state, self.method, None, self.solver)
        step = self.solver.solve(state.score, accuracy)
        self.decrement = float(state.score @ step)
        return step

    def advance(self, state: State, step: Array, is_slow: bool) -> State | None:
        """The next iterate, or None if nothing lowers the deviance."""
        self._recent = [*self._recent[1 - MEMORY :], (state.coefficients, step, state.score)]
        if is_slow and not self.is_newton(state) and len(self._recent) > 2:
            if better := self._try(state, self._extrapolated_step()):
                return better
            self._recent = self._recent[-1:]
        return self._search(state, step)

    def settled(self, state: State) -> State:
        """The state to report, at convergence."""
        return state

    def _search(self, state: State, step: Array) -> State | None:
        for halvings in range(60):
            if better := self._try(state, step / 2**halvings):
                return better
        return None

    def _moved(self, state: State, step: Array) -> State:
        at = state.coefficients + step
        return self.problem.rescored(state, at) if self.coasts else self.problem.evaluate(at)

    def _try(self, state: State, step: Array) -> State | None:
        trial = self._moved(state, step)
        return trial if self._accepts(state, trial) else None

    def _accepts(self, state: State, trial: State) -> bool:
        if state.merit is not None and trial.merit is not None:
            # Asking for a real fall stops full steps from swinging to and fro.
            wanted = state.merit - 0.3 * abs(
                (trial.coefficients - state.coefficients) @ state.score
            )
            return trial.merit <= wanted + 1e-13 * abs(state.merit) + state.merit_noise
        return trial.is_valid and trial.deviance <= state.deviance + rounding(self.problem, state)

    def _extrapolated_step(self) -> Array:
        """Anderson's mix of recent iterates, for when scoring converges only linearly."""
        moves, steps, scores = (np.diff(past, axis=0) for past in zip(*self._recent, strict=True))
        _, step, score = self._recent[-1]
        with np.errstate(all="ignore"):
            products, target = np.nan_to_num(steps @ scores.T), np.nan_to_num(steps @ score)
            return step - np.linalg.lstsq(products, target, rcond=1e-12)[0] @ (moves + steps)


class GradedStepper(Stepper):
    """For a fit that rests on light cells. It has converged only when no cell would move."""

    def __init__(self, problem: Problem, method: str, centring: Centring | None) -> None:
        super().__init__(problem, method)
        self._centring = centring
        self._graded: GradedSolver | None = None
        self._is_on_tail = False

    def full_step(self, state: State, accuracy: float) -> Array:
        self._graded, earlier = self._solved(state), self.decrement
        in_cells = np.max(self._graded.moves**2, initial=0) * dispersion_of(self.problem, state)
        self.decrement = max(self._graded.decrement, in_cells)
        is_unseen = self._graded.decrement < rounding(self.problem, state)
        self._is_on_tail = is_unseen and self.decrement > earlier / 2
        return self._graded.step

    def _solved(self, state: State) -> GradedSolver:
        at = state.coefficients
        return GradedSolver(self.problem, at, self.method, self._centring, self._graded, True)

    def advance(self, state: State, step: Array, is_slow: bool) -> State | None:
        """A step down a tail shrinks its cells by only e, so go on for as long as they pull."""
        if not (self._graded and self._is_on_tail):
            return super().advance(state, step, is_slow)
        better = self._search(state, step)
        for doublings in range(1, 10):
            trial = self._try(state, step * 2**doublings)
            if not trial or self._solved(trial).moves @ self._graded.moves <= 0:
                break
            better = trial
        return better


class DampedStepper(Stepper):
    """Bends each step towards the gradient until it can be trusted (Levenberg-Marquardt).

    The damping is against the most information that each coefficient has had of late, so that
    one whose effect is fading can't take over the step.
    """

    def __init__(self, problem: Problem, method: str) -> None:
        super().__init__(problem, method)
        self.peak, self._least_noise = np.zeros(problem.size), 1e-13 * problem.magnitude
        self._caution = np.ones(problem.size)
        self._damping, self._accuracy, self._is_bold = LEAST_DAMPING, 0.0, True

    def full_step(self, state: State, accuracy: float) -> Array:
        self._accuracy = accuracy
        self.peak = np.maximum(self.peak / 2, state.information.magnitude)
        step = self._solve(state, LEAST_DAMPING * self.peak)
        self.decrement = float(state.score @ step)
        return step

    def _solve(self, state: State, ridge: Array) -> Array:
        self.solver = factorise(self.problem, state, self.method, ridge, self.solver)
        return self.solver.solve(state.score, self._accuracy)

    def _accepts(self, state: State, trial: State) -> bool:
        # Far along a curve, rounding errors are large enough to climb by.
        is_level = trial.deviance <= state.deviance + 1e-9 * abs(state.deviance) + self._least_noise
        return (
            is_level and super()._accepts(state, trial) and not self._evaporated(state, trial).any()
        )

    def _evaporated(self, state: State, trial: State) -> Array:
        """A step that leaps onto a plateau may lower the deviance, but leaves no way back."""
        before, after = state.information.magnitude, trial.information.magnitude
        return self.problem.free & (after < KEPT * before) & (before > KEPT**3 * self.peak)

    def _crosses_zero(self, state: State, trial: State) -> bool:
        """A clear change of sign may jump a pole, or land on a mirror image of the estimate."""
        products = state.coefficients * trial.coefficients * state.information.magnitude
        return bool((products < -dispersion_of(self.problem, state)).any())

    def is_stale(self, state: State) -> bool:
        """Whether the damping may be holding still a coefficient that has become less potent."""
        magnitude = state.information.magnitude
        return bool((self.problem.free & (magnitude > 0) & (magnitude < KEPT**2 * self.peak)).any())

    def _search(self, state: State, step: Array) -> State | None:
        growth, noise = 2.0, 100 * rounding(self.problem, state)
        self._caution = caution = np.maximum(self._caution / 3, 1)
        while self._damping < MOST_DAMPING:
            ridge = self._damping * self.peak * caution
            if self._damping > LEAST_DAMPING or caution.max() > 1:
                step = self._solve(state, ridge)
            promised = step @ state.score + step**2 @ ridge
            trial = self._moved(state, step)
            gain = state.deviance - trial.deviance + noise
            if self._is_bold and not (gain > promised / 2 and self._accepts(state, trial)):
                # Full steps are taken only for as long as each keeps its promise.
                self._damping, self._is_bold = FIRST_DAMPING, False
                continue
            if trial.is_valid and (lost := self._evaporated(state, trial)).any():
                caution[lost] *= 100
            elif gain < 0.75 * promised and self._crosses_zero(state, trial):
                pass
            elif better := self._corrected(state, trial, promised):
                share = (state.deviance - better.deviance + noise) / (promised + noise)
                change = 0.1 if share > 0.75 else 0.5 if share > 0.25 else 2
                self._damping = max(self._damping * change, LEAST_DAMPING)
                return self._stretched(state, better) if share > 1.2 else better
            elif trial.is_valid:
                # One coefficient that overshoots must not slow all the others.
                blame = -step * trial.score
                caution[blame > max(promised, blame.max() / 3)] *= 10
            self._damping, growth = self._damping * growth, min(growth**2, 30)
        self._damping = LEAST_DAMPING
        return None

    def _corrected(self, state: State, trial: State, promised: float) -> State | None:
        """A long step along a curved valley lands on its side, and a stiff one slides back down."""
        for _ in range(2):
            if self._accepts(state, trial):
                return trial
            if not trial.is_valid or self._damping > 1e-3:
                return None
            stiff = 100 * self._damping * np.maximum(self.peak, trial.information.magnitude)
            step = self._solve(trial, stiff)
            if trial.deviance - step @ trial.score > state.deviance + promised + 0.01 * (
                trial.deviance - state.deviance
            ):
                return None
            trial = self.problem.evaluate(trial.coefficients + step)
        return trial if self._accepts(state, trial) else None

    def _stretched(self, state: State, better: State) -> State:
        """A step that gains more than it promised is on a tail, where scoring is too timid."""
        step = better.coefficients - state.coefficients
        for factor in (2, 4):
            trial = self.problem.evaluate(state.coefficients + factor * step)
            if not (trial.deviance < better.deviance and self._accepts(better, trial)):
                break
            better = trial
        return better


def rounding(problem: Problem, state: State) -> float:
    """A bound on the rounding error in the deviance."""
    size = problem.magnitude + state.contributions.sum()
    deviance = abs(state.deviance)
    if problem.parts[0].family.name == "gaussian":
        return EPSILON * (64 * deviance + 16 * np.sqrt(size * deviance) + 256 * EPSILON * size)
    return EPSILON * (64 * (deviance + problem.magnitude) + 2 * np.sqrt(size * deviance))


def nudge(problem: Problem, coefficients: Array) -> Array:
    """A change that matters only where the deviance is mostly rounding error."""
    return 1e-13 * coefficients * problem.free * np.cos(np.arange(problem.size))


def dispersion_of(problem: Problem, state: State) -> float:
    """The deviance of a typical cell, in which changes of the deviance are measured."""
    typical = abs(state.deviance)
    if problem.parts[0].family.dispersion is not None:
        typical = max(typical, 1e-3 * problem.magnitude)
    return max(typical, 1e-24 * problem.magnitude) / problem.cells
