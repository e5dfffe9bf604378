"""A design with a sparse row for each cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, ratio, scale_rows
from loglin.engine.information import Information
from loglin.engine.slots import Shape, Slot
from loglin.engine.strata import Strata


@dataclass(frozen=True, eq=False)
class SparseDesign:
    """The long form: a sparse row for each cell."""

    matrix: Sparse
    shape: Shape

    @classmethod
    def of(cls, slots: Sequence[Slot], shape: Shape, size: int) -> "SparseDesign":
        return cls(long_rows(slots, shape, size, None), shape)

    def apply(self, coefficients: Array) -> Array:
        return (self.matrix @ coefficients).reshape(self.shape)

    def transpose_apply(self, cells: Array) -> Array:
        return self.matrix.T @ cells.ravel()

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        gram = self.matrix.T @ scale_rows(self.matrix, weight.ravel())
        information.magnitude += gram.diagonal()
        if strata:
            sums = strata.indicator(weight).tocsr() @ self.matrix
            shares = ratio(-np.ones(1), strata.sum(weight))
            if information.is_dense or sums.nnz < max(4 * strata.size, 50_000):
                gram = gram + sums.T @ scale_rows(sums, shares)
            else:
                # Wide strata have far more pairs than entries.
                information.add_product([sums], shares[None, None], shares @ sums.power(2))
        information.add_matrix(gram)

    def rows(self, cells: Array | None = None) -> Sparse:
        return self.matrix if cells is None else self.matrix[cells]


def long_rows(slots: Sequence[Slot], shape: Shape, size: int, cells: Array | None) -> Sparse:
    at = (slice(None), slice(None)) if cells is None else np.unravel_index(cells, shape)
    layout = shape if cells is None else cells.shape
    data = np.empty((*layout, len(slots)))
    indices = np.empty(data.shape, dtype=np.int32)
    for position, slot in enumerate(slots):
        data[..., position] = np.broadcast_to(slot.entries(), shape)[at]
        indices[..., position] = np.broadcast_to(slot.index, shape)[at]
    count = int(np.prod(layout))
    pointers = np.arange(count + 1) * len(slots)
    matrix = sparse.csr_array((data.ravel(), indices.ravel(), pointers), shape=(count, size))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
