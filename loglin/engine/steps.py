"""Moving from one iterate to a better one: halving, damping and extrapolation."""

import numpy as np

from loglin.engine.arrays import EPSILON, Array
from loglin.engine.fading import FAR, NEAR, faded
from loglin.engine.families import is_log_linear
from loglin.engine.problem import Problem, State
from loglin.engine.solvers import Solver, factorise

LEAST_DAMPING = 1e-11
MEMORY = 6


class Stepper:
    """Finds scoring steps and takes as much of them as lowers the deviance.

    A linear predictor's step is halved. A nonlinear one's is bent towards the gradient
    (Levenberg-Marquardt), against the largest information that each coefficient has had, so that
    one whose effect is fading cannot take over the step.
    """

    def __init__(
        self, problem: Problem, method: str, peak: Array | None = None, solver: Solver | None = None
    ) -> None:
        self.problem, self.method = problem, method
        self.solver = solver
        self.peak = np.zeros(problem.size) if peak is None else peak
        self._damping = 1e-4
        self._accuracy = 0.0
        self._is_canonical = problem.is_linear and all(
            is_log_linear(part.family) for part in problem.parts
        )
        self._recalled = np.zeros(problem.size, dtype=bool)
        self._recent: list[tuple[Array, Array, Array]] = []

    def is_newton(self, state: State) -> bool:
        """Whether scoring is Newton's method here, so that each step squares the error."""
        return self._is_canonical and state.merit is None

    def full_step(self, state: State, accuracy: float) -> Array:
        self._accuracy = accuracy
        self.peak = np.maximum(self.peak, state.information.magnitude)
        return self._solve(state, None if self.problem.is_linear else LEAST_DAMPING)

    def _solve(self, state: State, damping: float | None) -> Array:
        ridge = None if damping is None else damping * self.peak
        self.solver = factorise(self.problem, state, self.method, ridge, self.solver)
        return self.solver.solve(state.score, self._accuracy)

    def advance(self, state: State, step: Array, is_slow: bool) -> State | None:
        """The next iterate, or None if nothing lowers the deviance."""
        self._recent = [*self._recent[1 - MEMORY :], (state.coefficients, step, state.score)]
        if not self.problem.is_linear and (leap := self._leap(state, step)):
            return leap
        if is_slow and not self.is_newton(state) and len(self._recent) > 2:
            if better := self._try(state, self._extrapolated_step()):
                return better
            self._recent = self._recent[-1:]
        if better := self._try(state, step):
            return better
        return self._halve(state, step) if self.problem.is_linear else self._damp(state)

    def _leap(self, state: State, step: Array) -> State | None:
        """Send coefficients that are running off, and have all but lost their effect, far away."""
        here, magnitude = state.coefficients, state.information.magnitude
        running = (np.abs(here) > NEAR) & (np.abs(here) < FAR) & (here * step > 0)
        running &= (magnitude < 1e-5 * self.peak) & ~self._recalled
        return (
            self._try(state, np.where(running, np.sign(here) * FAR - here, 0))
            if running.any()
            else None
        )

    def recall(self, state: State) -> State | None:
        """A better iterate with a faded coefficient brought back, which its score can't ask for."""
        here = state.coefficients
        for index in np.flatnonzero(faded(self.problem, state, self.peak) & ~self._recalled):
            step = np.where(np.arange(len(here)) == index, np.sign(here) * NEAR / 2 - here, 0)
            trial = self._try(state, step)
            if trial and trial.deviance < state.deviance - 1e-9 * abs(state.deviance):
                self._recalled[index], self._recent = True, []
                return trial
        return None

    def _try(self, state: State, step: Array) -> State | None:
        trial = self.problem.evaluate(state.coefficients + step)
        if state.merit is not None and trial.merit is not None:
            # Asking for a real fall stops full steps from swinging to and fro.
            wanted = state.merit - 0.3 * abs(step @ state.score)
            return trial if trial.merit <= wanted + 1e-13 * abs(state.merit) + 1e-20 else None
        rounding = 64 * EPSILON * abs(state.deviance) + self._rounding(state)
        return trial if trial.is_valid and trial.deviance <= state.deviance + rounding else None

    def _rounding(self, state: State) -> float:
        size = self.problem.magnitude + state.information.magnitude @ state.coefficients**2
        if self.problem.parts[0].family.name == "gaussian":
            return 16 * EPSILON * np.sqrt(size * abs(state.deviance)) + 256 * EPSILON**2 * size
        return 64 * EPSILON * (self.problem.magnitude + np.sqrt(size * abs(state.deviance)))

    def _halve(self, state: State, step: Array) -> State | None:
        for halvings in range(1, 60):
            if better := self._try(state, step / 2**halvings):
                return better
        return None

    def _damp(self, state: State) -> State | None:
        while self._damping < 1e12:
            if better := self._try(state, self._solve(state, self._damping)):
                self._damping = max(self._damping / 5, LEAST_DAMPING)
                return better
            self._damping *= 4
        return None

    def _extrapolated_step(self) -> Array:
        """Anderson's mix of recent iterates, for when scoring converges only linearly."""
        moves, steps, scores = (np.diff(past, axis=0) for past in zip(*self._recent, strict=True))
        _, step, score = self._recent[-1]
        mix = np.linalg.lstsq(steps @ scores.T, steps @ score, rcond=1e-12)[0]
        return step - mix @ (moves + steps)
