"""Priors and random effects: rows that are fitted beside the data, and the parameters they own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.factored import FactoredDesign
from loglin.engine.families import GAUSSIAN
from loglin.engine.part import LinearPredictor, Part
from loglin.engine.slots import Slot

# In units of a typical effect's standard error.
SMALLEST_SD, LARGEST_SD = 1e-4, 1e4


class Penalty(ABC):
    """A belief about some coefficients, as pseudo-observations with the data's dispersion."""

    @abstractmethod
    def part(self, size: int) -> Part:
        """Its rows among `size` coefficients, with itself as their `penalty`."""

    def _least_squares(self, slots: tuple[Slot, ...], y: Array, weight: float, size: int) -> Part:
        predictor = LinearPredictor(FactoredDesign.of(slots, (1, len(y)), size))
        return Part(predictor, GAUSSIAN, y[None], np.full((1, len(y)), weight), penalty=self)


class RandomEffects(Penalty):
    """A Gaussian distribution of coefficients, at some value of its own parameters.

    `Laplace` searches for those on a scale of the penalty's choosing, where 1 is a fair step.
    """

    label: str

    @property
    @abstractmethod
    def is_absolute(self) -> bool:
        """Whether an SD is given or bounded, so that its weight moves with the dispersion."""

    @property
    @abstractmethod
    def ranges(self) -> list[tuple[float, float, float]]:
        """The least, first and greatest value of each parameter that is to be estimated."""

    @property
    @abstractmethod
    def log_determinant(self) -> float:
        """Of its precision times the dispersion, up to a constant."""

    @abstractmethod
    def scaled_to(self, information: Array, dispersion: float) -> Self:
        """About as strong as data with this diagonal of information, which sets the scale."""

    @abstractmethod
    def at(self, point: Array, dispersion: float) -> Self:
        """With these values of the parameters that are to be estimated."""

    @abstractmethod
    def runs_off(self, point: Array) -> bool:
        """Whether a search that ends here has found no finite variance."""

    @abstractmethod
    def standard_deviations(self, information: Array, dispersion: float) -> dict[str, float]:
        """By label; 0 if it has shrunk to nothing, and NaN if the data say nothing of it."""


@dataclass(frozen=True, eq=False)
class Independent(RandomEffects):
    """Independent combinations of coefficients, which have mean 0 and one variance.

    Attributes:
        slots: A row for each combination.
        sd: Their standard deviation if it is given, or None if it is to be estimated.
        at_most: A bound on that estimate.
        weight: The dispersion over their variance.
        unit: The standard deviation that the search counts as 1.
    """

    label: str
    slots: tuple[Slot, ...]
    sd: float | None = None
    at_most: float = np.inf
    weight: float = 1.0
    unit: float = 1.0

    @classmethod
    def of(cls, label: str, members: Array, sd: float | None, at_most: float = np.inf) -> Self:
        return cls(label, (Slot(members.astype(np.int32)),), sd, at_most)

    @classmethod
    def steps(cls, label: str, grid: Array, times: Array, sd: float | None) -> Self:
        """The changes from each row of `grid` to the next, scaled to a unit of time."""
        scale = np.repeat(np.diff(times) ** -0.5, grid.shape[1])
        later, earlier = (rows.ravel().astype(np.int32) for rows in (grid[1:], grid[:-1]))
        return cls(label, (Slot(later, scale), Slot(earlier, -scale)), sd)

    @property
    def _members(self) -> Array:
        return np.asarray(self.slots[0].index)

    def part(self, size: int) -> Part:
        return self._least_squares(self.slots, np.zeros(len(self._members)), self.weight, size)

    @property
    def is_absolute(self) -> bool:
        return self.sd is not None or self.at_most < np.inf

    @property
    def ranges(self) -> list[tuple[float, float, float]]:
        # On this scale the criterion is smooth at 0, and like a log for large values.
        low, high = np.arcsinh([SMALLEST_SD, min(self.at_most / self.unit, LARGEST_SD)])
        return [] if self.sd else [(low, 0.9, high)]

    @property
    def log_determinant(self) -> float:
        return len(self._members) * float(np.log(self.weight))

    def scaled_to(self, information: Array, dispersion: float) -> Self:
        own = information[self._members]
        informed = own[own > 1e-12 * information.max()]
        typical = float(np.median(informed)) if len(informed) else 1.0
        weight = max(typical, 4 * dispersion / self.at_most**2)
        return replace(self, weight=weight, unit=np.sqrt(dispersion / weight))

    def at(self, point: Array, dispersion: float) -> Self:
        if not self.is_absolute:
            return replace(self, weight=self.weight / np.sinh(point[0]) ** 2)
        return replace(self, weight=dispersion / (self.sd or self.unit * np.sinh(point[0])) ** 2)

    def runs_off(self, point: Array) -> bool:
        return bool((np.sinh(point) > LARGEST_SD / 2).any())

    def standard_deviations(self, information: Array, dispersion: float) -> dict[str, float]:
        own = information[self._members]
        if self.sd:
            return {self.label: self.sd}
        if own.max() < 1e-20:
            return {self.label: np.nan}
        sd = min(float(np.sqrt(dispersion / self.weight)), self.at_most)
        return {self.label: 0.0 if self.weight > 1e6 * own.mean() else sd}
