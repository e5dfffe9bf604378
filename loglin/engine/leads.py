"""Scoring matches of two outcomes by the one lead between them, in place of two cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.factored import add_cross, scatter, times
from loglin.engine.information import Information
from loglin.engine.slots import Slot


class Contribution(NamedTuple):
    """What a part adds to a `State`, besides its score and information."""

    deviance: float
    lightest: float
    heaviest: float


@dataclass(frozen=True, eq=False)
class Leads:
    """A linear predictor's first outcome less its second, in rows that are each one stratum.

    Attributes:
        slots: Each with the difference of its loadings.
        counts: Outcomes by rows; none in a row whose result an infinite estimate makes certain.
        weights: The least and the most of any row's total.
    """

    slots: Sequence[tuple[Slot, float]]
    offset: Array | None
    counts: Array
    saturated: float
    weights: tuple[float, float]

    def add_to(
        self, coefficients: Array, score: Array, information: Information | None
    ) -> Contribution | None:
        """None, with nothing added, if some odds are too long for a float."""
        (first, second), lag = self.counts.astype(float), np.zeros(self.counts.shape[1])
        slots = [
            (
                own
                if isinstance(own.index, int)
                else own._replace(index=own.index.astype(np.intp)),
                size,
            )
            for own, size in self.slots
        ]
        for slot, size in slots:
            lag -= times((size * coefficients).take(slot.index, mode="clip"), slot.value)
        if self.offset is not None:
            lag -= self.offset
        if not (longest := max(lag.max(initial=0), -lag.min(initial=0))) < 700:
            return None
        against = np.exp(lag)
        totals, chance = first + second, 1 / (1 + against)
        against *= chance
        deviance = 2 * (self.saturated - totals @ np.log(chance) - second @ lag)
        residual = first * against - second * chance
        for slot, size in slots:
            scatter(own := np.zeros(len(score)), slot.index, times(residual, slot.value))
            score += size * own
        if information:
            totals *= chance
            totals *= against
            _inform(information, slots, totals)
        return Contribution(deviance, self.weights[0] * np.exp(-longest), self.weights[1])


def _inform(information: Information, slots: Sequence[tuple[Slot, float]], weight: Array) -> None:
    for position, (slot, size) in enumerate(slots):
        moment = times(weight, slot.value)
        scatter(own := np.zeros(information.size), slot.index, times(moment, slot.value))
        information.magnitude += size**2 * own
        information.own_diagonal += size**2 * own
        for other, more in slots[position + 1 :]:
            add_cross(information, slot, other, size * more * moment)
