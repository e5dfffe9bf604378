"""Checking by refits that what seems to diverge in a nonlinear model can do so, and must.

Tangents can't tell: a place closes in on a row by ever smaller steps, and a peak on a single count
can close at any height.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array, has_entries, ratio
from loglin.engine.hold import Hold
from loglin.engine.maximum import maximise
from loglin.engine.problem import Problem
from loglin.engine.runaways import FADED, MOST_LEFT, MOST_SUSPECTS
from loglin.engine.scoring import Control
from loglin.engine.solution import Solution
from loglin.engine.steps import dispersion_of
from loglin.engine.valleys import LEFT_OVER, back_in_valley
from loglin.errors import ConvergenceError
from loglin.inference.way import MOST_WATCHED

REFITS = Control(max_iterations=100)


class Divergence:
    def __init__(self, solution: Solution) -> None:
        self._solution, self._verdicts = solution, dict[int, bool]()
        self._origin, self._end = solution.before_limit, solution.coefficients

    @cached_property
    def in_doubt(self) -> Array:
        """The coefficients that are in no alias. Of many, only those that still have an effect."""
        solution, size = self._solution, len(self._end)
        if solution.problem.is_linear or size > MOST_WATCHED:
            return np.zeros(size, dtype=bool)
        is_own = solution.problem.free & ~has_entries(solution.model_aliases)
        return is_own & (self._has_effect | (size <= MOST_SUSPECTS))

    @np.errstate(all="ignore")
    def is_false(self, index: int, sign: float) -> bool:
        if index not in self._verdicts:
            unit = sign * self._units[index]
            self._verdicts[index] = self._is_blocked(index, unit) or self._is_needless(index, unit)
        return self._verdicts[index]

    @cached_property
    @np.errstate(all="ignore")
    def is_idle(self) -> Array:
        """Which of a few seem to stay at a value, though others fit as well."""
        solution, found = self._solution, np.zeros(len(self._end), dtype=bool)
        if len(found) <= MOST_SUSPECTS and (solution.runaways or solution.walled):
            for index in np.flatnonzero(self.in_doubt & ~has_entries(solution.null_space)).tolist():
                found[index] = self._slides(index) or self._is_made_up_for(index)
        return found

    def _slides(self, index: int) -> bool:
        """Means can be on their walls to the last digit while a curve is still sharpening."""

        def is_level(factor: float) -> bool:
            at = self._end * np.where(np.arange(len(self._end)) == index, factor, 1)
            return self._is_as_good(self._whole.deviance(at), LEFT_OVER)

        return bool(self._solution.walled) and max(map(is_level, (0.99, 1.01))) > is_level(0)

    def _is_made_up_for(self, index: int) -> bool:
        if not (self._solution.runaways.aliased[index] and (unit := self._units[index])):
            return False
        values = self._end[index] + unit, self._end[index] - unit
        return any(self._reaches(index, own, [self._origin], 10 * LEFT_OVER) for own in values)

    def _is_blocked(self, index: int, unit: float) -> bool:
        """One that keeps pace with the logarithm of what was pushed has shown that it can go on."""
        solution, end, come = self._solution, self._end, self._end - self._origin
        runaways = solution.runaways
        growth = ratio(np.abs(come), np.abs(self._origin) + self._units) @ runaways.held
        pace = abs(runaways.directions) @ runaways.signs
        ahead = come[index] * np.sign(unit)
        has_grown = growth > 2 or (runaways.held[index] and ahead > 2 * abs(self._origin[index]))
        if has_grown and 0 < ahead < 2 * np.log1p(2 + growth) * pace[index]:
            return False
        way = np.sign(unit) * max(ahead, abs(unit) + abs(end[index]))
        along = solution.recession
        starts = [end + along * ratio(way, along[index]), end]
        return not self._reaches(index, end[index] + way, starts, MOST_LEFT)

    def _is_needless(self, index: int, unit: float) -> bool:
        """Where there are several ways to the limit, it may only keep the others company."""
        solution, starts = self._solution, [self._origin, self._end]
        ways = solution.directions.count - solution.model_aliases.shape[1]
        if not (solution.runaways and ways > 1 and self._has_effect[index]):
            return False
        return self._reaches(index, self._origin[index] + unit, starts, 10 * LEFT_OVER)

    def _reaches(self, index: int, value: float, starts: list[Array], slack: float) -> bool:
        """Whether the best fit is found again with a coefficient held."""
        held = np.arange(len(self._end)) == index
        problem = self._whole.holding(held)
        for start in starts:
            start = back_in_valley(problem, problem.evaluate(start), held * (value - start))
            if self._is_as_good(problem.deviance(start), slack):
                return True
            try:
                state = maximise(problem, start, REFITS).state
            except ConvergenceError as error:
                state = error.state
            if state and state.is_valid and self._is_as_good(state.deviance, slack):
                return True
        return False

    def _is_as_good(self, deviance: float, slack: float) -> bool:
        best = self._solution.state
        return deviance < best.deviance + slack * dispersion_of(self._whole, best)

    @cached_property
    def _whole(self) -> Problem:
        problem = self._solution.problem
        return problem.of_parts(replace(part, dropped=None) for part in problem.parts)

    @cached_property
    def _units(self) -> Array:
        return Hold.of(self._whole, self._whole.evaluate(self._origin), "auto").units

    @cached_property
    @np.errstate(all="ignore")
    def _has_effect(self) -> Array:
        now = Hold.of(self._solution.problem, self._solution.state, "auto")
        return now.own * (np.abs(self._end - self._origin) + self._units) ** 2 > FADED * now.typical
