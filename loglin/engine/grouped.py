"""A design for rows with many entries but few loadings, as when each side has several members."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from loglin.engine.arrays import Array, Sparse, ratio
from loglin.engine.information import Information
from loglin.engine.long_form import SparseDesign, long_rows
from loglin.engine.slots import EVERY_OUTCOME, Shape, Slot
from loglin.engine.strata import BlockStrata, Strata


@dataclass(frozen=True, eq=False)
class GroupedDesign:
    """Its information stays a product, since all pairs of a row's entries would fill the memory.

    Attributes:
        groups: For each of the distinct `loadings`, the sum of its slots, as rows by parameters.
    """

    slots: Sequence[Slot]
    shape: Shape
    groups: list[Sparse]
    loadings: Array

    @classmethod
    def of(cls, slots: Sequence[Slot], shape: Shape, size: int) -> "GroupedDesign":
        every = np.array([np.broadcast_to(slot.loading[:, 0], shape[0]) for slot in slots])
        loadings, kinds = np.unique(every, axis=0, return_inverse=True)
        plain = [slot._replace(loading=EVERY_OUTCOME) for slot in slots]
        members = ([plain[k] for k in np.flatnonzero(kinds == own)] for own in range(len(loadings)))
        return cls(
            slots, shape, [long_rows(own, (1, shape[1]), size, None) for own in members], loadings
        )

    def apply(self, coefficients: Array) -> Array:
        return self.loadings.T @ [own @ coefficients for own in self.groups]

    def transpose_apply(self, cells: Array) -> Array:
        pairs = zip(self.loadings @ cells, self.groups, strict=True)
        return np.sum([by_row @ own for by_row, own in pairs], axis=0)

    @cached_property
    def _overlaps(self) -> dict[tuple[int, int], Sparse]:
        pairs = product(enumerate(self.groups), repeat=2)
        found = {(a, b): one.multiply(other) for (a, one), (b, other) in pairs}
        return {key: own for key, own in found.items() if own.nnz}

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        if strata and not isinstance(strata, BlockStrata):
            return SparseDesign(self.rows(), self.shape).inform(information, weight, strata)
        loadings = self.loadings
        moments = (loadings[:, None] * loadings) @ weight
        covariances = moments.copy()
        for block in strata.blocks if isinstance(strata, BlockStrata) else ():
            sums = loadings[:, block] @ weight[block]
            covariances -= sums[:, None] * ratio(sums, weight[block].sum(axis=0))
        diagonal = np.zeros(information.size)
        for key, overlap in self._overlaps.items():
            information.magnitude += moments[key] @ overlap
            diagonal += covariances[key] @ overlap
        information.add_product(self.groups, covariances, diagonal)

    def rows(self, cells: Array | None = None) -> Sparse:
        return long_rows(self.slots, self.shape, self.groups[0].shape[1], cells)
