"""A design with a sparse row for each cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, numbered, ratio, scale_rows
from loglin.engine.information import Information
from loglin.engine.slots import Shape, Slot
from loglin.engine.strata import Strata

FEWEST_REFILLED = 50_000


class Refill(NamedTuple):
    """A sparse matrix whose pattern stays, and whose entries are linear in the rows' weights."""

    pattern: Sparse
    by_weight: Sparse

    @classmethod
    def of(cls, rows: Array, columns: Array, values: Array, owner: Array, shape: Shape) -> "Refill":
        entry, example = numbered(rows * np.int64(shape[1]) + columns, shape[0] * shape[1])
        pattern = sparse.csr_array(
            (np.ones(len(example)), (rows[example], columns[example])), shape
        )
        return cls(pattern, sparse.coo_array((values, (entry, owner))))

    def at(self, weight: Array) -> Sparse:
        entries = self.by_weight @ weight[: self.by_weight.shape[1]]
        return sparse.csr_array(
            (entries, self.pattern.indices, self.pattern.indptr), self.pattern.shape
        )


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
        gram, sums = self._products(weight.ravel(), strata)
        information.magnitude += gram.diagonal()
        if strata:
            shares = ratio(-np.ones(1), strata.sum(weight))
            if information.is_dense or sums.nnz < max(4 * strata.size, 50_000):
                gram = gram + sums.T @ scale_rows(sums, shares)
            else:
                # Wide strata have far more pairs than entries.
                information.add_product([sums], shares[None, None], shares @ sums.power(2))
        information.add_matrix(gram)

    @cached_property
    def _refills(self) -> dict[Strata | None, list["Refill"]]:
        return {}

    def _products(self, weight: Array, strata: Strata | None) -> tuple[Sparse, Sparse]:
        """X'WX, and the weighted sum of each stratum's rows."""
        matrix, (rows, size) = self.matrix, self.matrix.shape
        # Wide rows have too many pairs to keep.
        is_worth = rows > FEWEST_REFILLED
        refills = self._refills.setdefault(strata, [])
        if is_worth and not refills and 1 < (counts := np.diff(matrix.indptr)).max() <= 4:
            owner = np.arange(rows, dtype=np.int32).repeat(counts)
            pairs = [
                np.flatnonzero(owner[k:] == owner[: len(owner) - k]) for k in range(counts.max())
            ]
            left, right = (
                np.concatenate(pairs),
                np.concatenate([p + k for k, p in enumerate(pairs)]),
            )
            halves = matrix.data[left] * matrix.data[right] / (1 + (left == right))
            refills.append(
                Refill.of(
                    matrix.indices[left], matrix.indices[right], halves, owner[left], (size, size)
                )
            )
            if strata:
                refills.append(
                    Refill.of(
                        strata.codes()[owner],
                        matrix.indices,
                        matrix.data,
                        owner,
                        (strata.size, size),
                    )
                )
        if refills:
            found = [own.at(weight) for own in refills]
            return found[0] + found[0].T, found[-1]
        sums = strata.indicator(weight).tocsr() @ matrix if strata else matrix
        return matrix.T @ scale_rows(matrix, weight), sums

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
