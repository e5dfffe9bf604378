"""Priors and random effects, as rows that are fitted beside the data."""

from abc import ABC, abstractmethod

import numpy as np

from loglin.engine.arrays import Array, Sparse
from loglin.engine.factored import FactoredDesign
from loglin.engine.families import GAUSSIAN
from loglin.engine.part import LinearPredictor, Part
from loglin.engine.slots import Slot


class Penalty(ABC):
    """A belief about some coefficients, as pseudo-observations with the data's dispersion."""

    @abstractmethod
    def part(self, size: int) -> Part:
        """Its rows among `size` coefficients, with itself as their `penalty`."""

    def links(self, part: Part) -> Sparse | None:
        """What its rows give to the information, off the diagonal, if that is worth solving."""
        return None

    def _least_squares(self, slots: tuple[Slot, ...], y: Array, weight: float, size: int) -> Part:
        predictor = LinearPredictor(FactoredDesign.of(slots, (1, len(y)), size))
        return Part(predictor, GAUSSIAN, y[None], np.full((1, len(y)), weight), penalty=self)
