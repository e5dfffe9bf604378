"""Estimates of a model that was fitted with its covariates nearer to 0 than the user has them."""

from dataclasses import dataclass, replace
from functools import cached_property

from loglin.engine.arrays import ROUNDING, Array, Sparse, clean_product
from loglin.engine.directions import Directions
from loglin.engine.part import Part
from loglin.inference.chart import Chart
from loglin.inference.estimates import Estimates


@dataclass(frozen=True, eq=False, kw_only=True)
class Shifted(Estimates):
    """Estimates whose chart puts covariates back at a far origin, after any other `ties`.

    That is applied to each gradient first, where it cancels exactly, and never to a covariance.

    Attributes:
        written: The data's part, with its covariates as the user gave them.
    """

    origins: Sparse
    ties: Chart | None
    written: Part

    @cached_property
    def _near(self) -> Estimates:
        own = self.solution, self.names, self.dispersion, self.df
        return Estimates(*own, self.ties, self.sandwich, self.is_observed)

    def _pulled(self, gradients: Sparse) -> Sparse:
        return clean_product(gradients, self.origins, ROUNDING)

    @property
    def data_part(self) -> Part:
        return replace(self.written, dropped=super().data_part.dropped)

    def _flat_rates(self, directions: Directions, gradients: Sparse) -> Sparse:
        return self._near._flat_rates(directions, self._pulled(gradients))

    def limits(self, gradients: Sparse, unit: float | None = None) -> Array:
        return self._near.limits(self._pulled(gradients), unit)

    def variances(self, gradients: Sparse, levels: Sparse | None = None) -> Array:
        return self._near.variances(self._pulled(gradients), levels)

    def covariances(self, gradients: Sparse) -> list[Array]:
        return self._near.covariances(self._pulled(gradients))

    def degrees_of_freedom(self, gradients: Sparse) -> Array | float:
        return self._near.degrees_of_freedom(self._pulled(gradients))
