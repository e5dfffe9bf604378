"""Moving along a curved valley of the deviance: some coefficients lead, and the rest follow."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from loglin.engine.arrays import Array, ratio
from loglin.engine.problem import Problem, State
from loglin.engine.starting import regress
from loglin.engine.steps import dispersion_of, nudge, rounding

# Gains in deviance, in typical cells: one too small to chase, and one that may be left at a limit.
NEGLIGIBLE, LEFT_OVER = 1e-11, 1e-5
SHORTEST_STRIDE, FURTHEST, MOST_FAILURES, MOST_STRIDES, MOST_CORRECTIONS = 0.01, 3e4, 8, 60, 6
# The growth of a runaway after which it has shown that it is one; and the rest have settled.
SHOWN, SETTLED = 30, 1e3
# Beyond this, squares and their products overflow.
LARGEST = 1e60

Refit = Callable[[Problem, Array], State]


@dataclass(frozen=True, eq=False)
class Valley:
    """The problem holds the coefficients that lead.

    Attributes:
        origin: Where they set out from.
        refit: Takes a few steps on a problem from some coefficients.
    """

    problem: Problem
    origin: Array
    refit: Refit

    def push(self, state: State, way: Array, led: Array, enough: float) -> tuple[State, float]:
        """The furthest state that can be reached, and about how much more there is to gain.

        Args:
            way: The direction, as long as the way that the coefficients `led` have come.
        """
        problem, scale = self.problem, dispersion_of(self.problem, state)
        stride, last, growth, successes, failures = way, None, 2, 0, 0
        settled = SETTLED * np.abs(state.coefficients - self.origin).max()
        # In ways: the stride, how far the coefficients have come, and each stride's middle.
        length, reach, middles, slopes, left = 1.0, 1.0, list[float](), list[float](), np.inf
        while len(slopes) < MOST_STRIDES:
            trial = self.refit(problem, back_in_valley(problem, state, stride))
            noise = min(rounding(problem, state), LEFT_OVER * scale)
            is_level = trial.deviance <= state.deviance + noise + NEGLIGIBLE * scale
            if not (is_level and _is_smooth(problem, trial)):
                stride, length, last, growth = stride / 4, length / 4, None, 1
                successes, failures = 0, failures + 1
                # A place that closes in on a row gains ever less too, but soon can't go on.
                is_blocked = (
                    enough
                    and reach < SHOWN
                    and not trial.deviance < state.deviance + LEFT_OVER * scale
                )
                if length < SHORTEST_STRIDE * reach or failures == MOST_FAILURES:
                    return state, np.inf if is_blocked or _is_past_maximum(
                        problem, state, trial
                    ) else left
                continue
            middles.append(reach + length / 2)
            slopes.append(max(state.deviance - trial.deviance, noise) / length)
            moved, gain = trial.coefficients - state.coefficients, state.deviance - trial.deviance
            state, successes, reach = trial, successes + 1, reach + length
            left = slopes[-1] * min(reach, _decay_length(middles[-2:], slopes[-2:]))
            left *= not (gain <= noise and length > reach / 5)
            # The gains can die away long before what converges along the curve has settled.
            is_far = not enough or np.abs(state.coefficients - self.origin).max() > settled
            is_far |= left == 0 and reach > SHOWN and _has_settled(state.coefficients, moved, last)
            if (is_far and left <= enough * (state.deviance + scale)) or (
                enough and reach > FURTHEST
            ):
                break
            # Along powers and exponentials alike, each coefficient's moves form a geometric series.
            ratios = growth if last is None else np.clip(ratio(moved, last), 0, 8)
            if growth == 1 and successes > 2:
                growth, ratios = 2, ratios + ratios**2
            stride, last, length = moved * np.where(led, growth, ratios), moved, length * growth
        return state, left

    def part_way(self, state: State, share: float) -> State:
        """With the leaders back at that share of their way."""
        problem, back = self.problem, (share - 1) * (state.coefficients - self.origin)
        starts = (back_in_valley(problem, state, own) for own in (back, back * ~problem.free))
        return self.refit(problem, min(starts, key=problem.deviance))


def back_in_valley(problem: Problem, state: State, stride: Array) -> Array:
    """A stride along a curved valley lands far up its side, where scoring sees no way down.

    Least squares does not saturate, so it can restore the predictors that the valley had.
    """
    best = at = state.coefficients + stride
    least, near = problem.deviance(at), state.deviance + dispersion_of(problem, state)
    if least < near or any(part.is_scored for part in problem.parts):
        return at
    means = [part.at(state.coefficients).mean for part in problem.parts]
    for _ in range(MOST_CORRECTIONS):
        if (deviance := problem.deviance(at := regress(problem, at, means))) < least:
            best, least = at, deviance
        if least < near:
            break
    return best


def _is_smooth(problem: Problem, state: State) -> bool:
    """Far enough out, a term magnifies its own rounding error until that seems to fit the data."""
    sizes = np.r_[state.coefficients**2, state.information.magnitude / problem.magnitude]
    if not state.is_valid or sizes.max() > LARGEST**2:
        return False
    move = nudge(problem, state.coefficients)
    change = problem.evaluate(state.coefficients + move).deviance - state.deviance
    return bool(abs(change + 2 * move @ state.score) <= LEFT_OVER * dispersion_of(problem, state))


def _is_past_maximum(problem: Problem, state: State, trial: State) -> bool:
    """Whether a short stride did a harm beyond rounding, yet too slight for a failed refit."""
    harm, scale = trial.deviance - state.deviance, dispersion_of(problem, state)
    is_slight = 10 * rounding(problem, trial) < harm < LEFT_OVER * scale
    return is_slight and _is_smooth(problem, trial)


def _has_settled(coefficients: Array, moved: Array, last: Array | None) -> bool:
    """Whether each coefficient has stopped or keeps up its pace. Further on is only overflow."""
    if last is None:
        return False
    return bool(((ratio(moved, last) > 0.9) | (np.abs(moved) <= 1e-9 * np.abs(coefficients))).all())


def _decay_length(places: list[float], slopes: list[float]) -> float:
    """Twice the distance over which the slope falls by e, which covers the tail of a power."""
    if len(slopes) < 2 or slopes[1] >= slopes[0]:
        return np.inf
    return float(2 * (places[1] - places[0]) / np.log(slopes[0] / slopes[1]))
