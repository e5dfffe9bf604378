"""The place of a kink, whose likelihood can have a maximum between any two rows."""

from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.problem import Problem
from loglin.engine.scoring import improve

# Places across the whole range; and, in rows, to each side of the best so far.
ACROSS, BESIDE = 16, np.array([0, 1, 2, 3, 4, 6, 9, 14, 22, 35, 60, 100, 200, 500])
STEPS, KEPT, FINER, MOST_PEAKS = 4, 3, 64, 8


class Point(NamedTuple):
    deviance: float
    coefficients: Array


class Knee(NamedTuple):
    """Some coefficients that are `direction` times one of the sorted `places`."""

    direction: Array
    places: Array

    def starts(self, problem: Problem, best: Array) -> list[Array]:
        """The likeliest few, of fits with the knee held across its range and near its best."""
        return _likeliest(self._scan(problem, best, ACROSS), KEPT)

    def peaks(self, problem: Problem, best: Array) -> list[Array]:
        """Those of a finer scan that are as good as their neighbours."""
        fits = self._scan(problem, best, FINER)
        around = np.array([np.inf, *(own.deviance for own in fits), np.inf])
        is_peak = (around[1:-1] < around[:-2]) & (around[1:-1] <= around[2:])
        return _likeliest(compress(fits, is_peak), MOST_PEAKS)

    def _scan(self, problem: Problem, best: Array, across: int) -> list[Point]:
        own, count = self.direction != 0, len(self.places)
        held, fits = problem.holding(own), dict[int, Point]()

        def scan(ranks: Array, start: Array) -> int:
            for rank in set(ranks.clip(0, count - 1).tolist()) - fits.keys():
                at = np.where(own, self.direction * self.places[rank], start)
                state = improve(held, at, "auto", STEPS, 0.01)[0]
                fits[rank] = Point(state.deviance if state.is_valid else np.inf, state.coefficients)
            return min(fits, key=lambda rank: fits[rank].deviance)

        here = np.searchsorted(self.places, (best[own] / self.direction[own]).mean())
        first = scan(np.r_[np.linspace(0, count - 1, across).astype(int), here], best)
        near = BESIDE[max(count / ACROSS, 2) >= BESIDE]
        for _ in range(2):
            first = scan(first + np.r_[near, -near], fits[first].coefficients)
        return [fits[rank] for rank in sorted(fits)]


def _likeliest(fits: Iterable[Point], most: int) -> list[Array]:
    ranked = sorted(fits, key=lambda own: own.deviance)[:most]
    return [own.coefficients for own in ranked if own.deviance < np.inf]
