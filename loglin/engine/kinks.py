"""Steps along a kink, where the scores on its two sides each point across it."""

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.problem import Problem, State
from loglin.engine.steps import FIRST_DAMPING, DampedStepper, dispersion_of

# In standard errors: how near a kink counts as on it, and the least jump in the score that is one.
ON_KINK, JUMP = 1e-7, 1e-4
MOST_KINKS, MOST_NARROWINGS = 30, 12


class KinkStepper(DampedStepper):
    """Steps by the shortest mixture of the scores on all sides, which is 0 at a maximum."""

    def __init__(self, problem: Problem, method: str) -> None:
        super().__init__(problem, method)
        self._sides: list[State] = []

    def full_step(self, state: State, accuracy: float) -> Array:
        was_on_kink, self._sides = len(self._sides) > 1, [state]
        step = super().full_step(state, accuracy)
        # While full steps keep their promises, no kink is in the way.
        for _ in range(0 if self._is_bold else MOST_KINKS):
            if (side := self._across(state, step)) is None:
                break
            self._sides.append(side)
            self.decrement = float(abs(state.score @ (step := self._mixed())))
        if len(self._sides) > 1 and not was_on_kink:
            self._caution, self._damping = np.ones(len(step)), min(self._damping, FIRST_DAMPING)
        return step

    def settled(self, state: State) -> State:
        """The side with the least information, so that the errors ignore the way there."""
        free, sides = self.problem.free, [state, *self._sides[1:]]
        return min(sides, key=lambda side: np.log(side.information.magnitude[free] + 1e-300).sum())

    def _solve(self, state: State, ridge: Array) -> Array:
        step = super()._solve(state, ridge)
        return self._mixed() if len(self._sides) > 1 else step

    def _search(self, state: State, step: Array) -> State | None:
        """A full step that fails has often crossed a kink, which damping would only creep up to."""
        low, high = (0.0, state), (1.0, self._moved(state, step))
        if self._is_bold or not high[1].is_valid or high[1].deviance < state.deviance:
            return super()._search(state, step)
        shortest, slope = ON_KINK / self._length(state, step) / 2, state.score @ step
        for _ in range(MOST_NARROWINGS):
            (a, left), (b, right) = low, high
            falls, rises = 2 * left.score @ step, -2 * right.score @ step
            if b - a < shortest or not min(falls, rises) > 1e-3 * slope:
                break
            # Where the tangents at the two ends meet.
            meet = (left.deviance - right.deviance + falls * a + rises * b) / (falls + rises)
            middle = (
                np.clip(meet, a + shortest / 2, b - shortest / 2) if a < meet < b else (a + b) / 2
            )
            trial = self._moved(state, middle * step)
            low, high = (
                ((middle, trial), high) if trial.score @ step > 0 else (low, (middle, trial))
            )
        best = min(low[1], high[1], key=lambda own: own.deviance)
        is_useful = best.deviance < state.deviance and self._accepts(state, best)
        return best if is_useful else super()._search(state, step)

    def _length(self, state: State, step: Array) -> float:
        return np.sqrt(state.information.magnitude @ step**2 / dispersion_of(self.problem, state))

    def _across(self, state: State, step: Array) -> State | None:
        """The state a hair's breadth along the step, if it is on a side not yet seen."""
        magnitude, typical = state.information.magnitude, dispersion_of(self.problem, state)
        if not (length := self._length(state, step)):
            return None
        there = self.problem.evaluate(state.coefficients + step * ON_KINK / length)
        sizes = np.sqrt(np.maximum(magnitude, there.information.magnitude) * typical)
        is_new = all((np.abs(there.score - own.score) > JUMP * sizes).any() for own in self._sides)
        # Where the deviance jumps too, the far side says nothing of this one.
        is_joined = abs(there.deviance - state.deviance) < JUMP * typical
        return there if is_new and is_joined and there.is_valid else None

    def _mixed(self) -> Array:
        from scipy.optimize import nnls

        assert self.solver
        scores = np.array([side.score for side in self._sides])
        steps = np.array([self.solver.solve(own, self._accuracy) for own in scores])
        sizes, axes = np.linalg.eigh(scores @ steps.T)
        root = (axes * np.sqrt(sizes.clip(0) / (sizes.max() or 1))).T
        # Least squares against a row of ones gives the nearest point of the hull, up to scale.
        shares = nnls(np.r_[root, np.ones((1, len(root)))], np.eye(len(root) + 1)[-1])[0]
        return shares @ steps / shares.sum()
