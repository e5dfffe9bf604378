"""The Jacobian of a predictor, in dense, sparse and factored forms behind one interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, ratio
from loglin.engine.chained import ChainedDesign
from loglin.engine.factored import FactoredDesign
from loglin.engine.grouped import GroupedDesign
from loglin.engine.information import DENSE_SIZE, Information
from loglin.engine.long_form import SparseDesign
from loglin.engine.slots import Shape, Slot
from loglin.engine.strata import Strata

CACHED_ENTRIES = 80_000


class Design(Protocol):
    """What scoring asks of a Jacobian."""

    def apply(self, coefficients: Array) -> Array:
        """J b, as a new array of outcomes by rows."""

    def transpose_apply(self, cells: Array) -> Array:
        """J' r."""

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        """Add J'WJ, less what the strata absorb."""

    def rows(self, cells: Array | None = None) -> Sparse:
        """The rows of some cells, numbered in flat order, or of all."""


@dataclass(frozen=True, eq=False)
class DenseDesign:
    """For designs that are mostly covariates. It holds J', so each column is contiguous."""

    columns: Array
    shape: Shape

    @classmethod
    def of(cls, slots: Sequence[Slot], shape: Shape, size: int) -> "DenseDesign":
        columns = np.zeros((size, *shape))
        for slot in slots:
            if isinstance(slot.index, int):
                columns[slot.index] += slot.entries()
            else:
                columns[slot.index, :, np.arange(shape[1])] += slot.entries().T
        return cls(columns.reshape(size, shape[0] * shape[1]), shape)

    def apply(self, coefficients: Array) -> Array:
        return (coefficients @ self.columns).reshape(self.shape)

    def transpose_apply(self, cells: Array) -> Array:
        return self.columns @ cells.ravel()

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        size, flat = len(self.columns), weight.ravel()
        gram, step = np.zeros((size, size)), max(CACHED_ENTRIES // max(size, 1), 2000)
        for start in range(0, len(flat), step):
            columns = self.columns[:, start : start + step]
            gram += (columns * flat[start : start + step]) @ columns.T
        information.magnitude += gram.diagonal()
        if strata and size:
            sums = strata.weighted_sums(self.columns, weight)
            gram -= ratio(sums, strata.sum(weight)) @ sums.T
        information.add_matrix(gram)

    def rows(self, cells: Array | None = None) -> Sparse:
        return sparse.csr_array(self.columns.T if cells is None else self.columns.T[cells])


MANY_SLOTS = 6
FORMS: dict[str, type[DenseDesign | SparseDesign | FactoredDesign]] = {
    "dense": DenseDesign,
    "sparse": SparseDesign,
    "factored": FactoredDesign,
}


def build_design(slots: Sequence[Slot], shape: Shape, size: int, form: str = "auto") -> Design:
    """Hold slots in the form named, or in the one that scores them fastest."""
    is_wide = sum(not isinstance(slot.index, int) for slot in slots) >= MANY_SLOTS
    is_grouped = form == "auto" and is_wide and size > DENSE_SIZE and shape[1] > 1000
    if form == "auto":
        work = shape[0] * shape[1] * size**2
        if shape[0] > 1 and work > 1e6:
            form = "factored"
        else:
            form = "dense" if size <= 3 * len(slots) or work < 1e7 else "sparse"
    if form == "factored" and any(slot.loading.shape[1] > 1 for slot in slots):
        return ChainedDesign(slots, shape, size)
    if is_grouped and all(slot.loading.shape[1] == 1 for slot in slots):
        return GroupedDesign.of(slots, shape, size)
    return FORMS[form].of(slots, shape, size)


def bend(design: Design, information: Information, score: Array) -> None:
    """Turn the expected information into the observed one, as far as a design's own change goes."""
    if hasattr(design, "bend"):
        design.bend(information, score)
