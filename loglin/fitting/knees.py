"""The place of a kink, whose likelihood can have a maximum between any two rows."""

from typing import NamedTuple

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.problem import Problem
from loglin.engine.scoring import improve

# Places across the whole range; and, in rows, to each side of the best so far.
ACROSS, BESIDE = 16, np.array([0, 1, 2, 3, 4, 6, 9, 14, 22, 35, 60, 100, 200, 500])
STEPS, KEPT = 4, 3


class Knee(NamedTuple):
    """Some coefficients that are `direction` times one of the sorted `places`."""

    direction: Array
    places: Array

    def starts(self, problem: Problem, best: Array) -> list[Array]:
        """The likeliest few, of fits with the knee held across its range and near its best."""
        own, count = self.direction != 0, len(self.places)
        held, fits = problem.holding(own), dict[int, tuple[float, Array]]()

        def scan(ranks: Array, start: Array) -> list[int]:
            for rank in set(ranks.clip(0, count - 1).tolist()) - fits.keys():
                at = np.where(own, self.direction * self.places[rank], start)
                state = improve(held, at, "auto", STEPS, 0.01)[0]
                fits[rank] = state.deviance if state.is_valid else np.inf, state.coefficients
            return sorted(fits, key=lambda rank: fits[rank][0])

        here = np.searchsorted(self.places, (best[own] / self.direction[own]).mean())
        first = scan(np.r_[np.linspace(0, count - 1, ACROSS).astype(int), here], best)[0]
        near = BESIDE[max(count / ACROSS, 2) >= BESIDE]
        for _ in range(2):
            first = (order := scan(first + np.r_[near, -near], fits[first][1]))[0]
        return [fits[rank][1] for rank in order[:KEPT] if fits[rank][0] < np.inf]
