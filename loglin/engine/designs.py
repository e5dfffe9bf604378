"""The Jacobian of a predictor, in dense, sparse and factored forms behind one interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, ratio, scale_rows
from loglin.engine.information import Information
from loglin.engine.strata import BlockStrata, Strata

Shape = tuple[int, int]
EVERY_OUTCOME = np.ones((1, 1))


class Slot(NamedTuple):
    """One entry in each row of a design: cell (k, r) has `loading[k] * value[r]` at `index[r]`.

    A factor is one slot however many levels it has, and a covariate is a slot whose index is the
    same in all rows. In a nonlinear term's Jacobian the loading varies by row as well.
    """

    index: int | Array  # type: ignore[assignment]
    value: Array | None = None
    loading: Array = EVERY_OUTCOME

    def entries(self) -> Array:
        return self.loading if self.value is None else self.loading * self.value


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
        weighted = self.columns * weight.ravel()
        gram = weighted @ self.columns.T
        information.magnitude += gram.diagonal()
        if strata and len(gram):
            sums = np.stack([strata.sum(column.reshape(self.shape)) for column in weighted])
            gram -= ratio(sums, strata.sum(weight)) @ sums.T
        information.add_matrix(gram)

    def rows(self, cells: Array | None = None) -> Sparse:
        return sparse.csr_array(self.columns.T if cells is None else self.columns.T[cells])


@dataclass(frozen=True, eq=False)
class SparseDesign:
    """The long form: a sparse row for each cell."""

    matrix: Sparse
    shape: Shape

    @classmethod
    def of(cls, slots: Sequence[Slot], shape: Shape, size: int) -> "SparseDesign":
        return cls(_long_rows(slots, shape, size, None), shape)

    def apply(self, coefficients: Array) -> Array:
        return (self.matrix @ coefficients).reshape(self.shape)

    def transpose_apply(self, cells: Array) -> Array:
        return self.matrix.T @ cells.ravel()

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        gram = self.matrix.T @ scale_rows(self.matrix, weight.ravel())
        information.magnitude += gram.diagonal()
        if strata:
            sums = strata.indicator(weight).tocsr() @ self.matrix
            gram = gram - sums.T @ scale_rows(sums, ratio(np.ones(1), strata.sum(weight)))
        information.add_matrix(gram)

    def rows(self, cells: Array | None = None) -> Sparse:
        return self.matrix if cells is None else self.matrix[cells]


@dataclass(frozen=True, eq=False)
class FactoredDesign:
    """Slots as they are, so that a row of many outcomes is stored, and visited, once.

    The information of two slots is the covariance of their loadings over a row's outcomes.
    """

    slots: Sequence[Slot]
    shape: Shape
    size: int

    @classmethod
    def of(cls, slots: Sequence[Slot], shape: Shape, size: int) -> "FactoredDesign":
        return cls(slots, shape, size)

    @cached_property
    def _loadings(self) -> Array:
        loadings = np.empty((len(self.slots), self.shape[0]))
        for row, slot in zip(loadings, self.slots, strict=True):
            row[:] = slot.loading[:, 0]
        return loadings

    def apply(self, coefficients: Array) -> Array:
        effects = np.empty((len(self.slots), self.shape[1]))
        for effect, slot in zip(effects, self.slots, strict=True):
            effect[:] = _times(coefficients.take(slot.index), slot.value)
        return self._loadings.T @ effects

    def transpose_apply(self, cells: Array) -> Array:
        total = np.zeros(self.size)
        for slot, by_row in zip(self.slots, self._loadings @ cells, strict=True):
            self._scatter(total, slot.index, _times(by_row, slot.value))
        return total

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        if strata and not isinstance(strata, BlockStrata):
            return SparseDesign(self.rows(), self.shape).inform(information, weight, strata)
        loadings = self._loadings
        blocks = strata.blocks if isinstance(strata, BlockStrata) else ()
        sums = [loadings[:, block] @ weight[block] for block in blocks]
        means = [ratio(s, weight[block].sum(axis=0)) for s, block in zip(sums, blocks, strict=True)]
        for position, slot in enumerate(self.slots):
            moments = (loadings[position] * loadings[position:]) @ weight
            square = _times(_times(moments[0], slot.value), slot.value)
            self._scatter(information.magnitude, slot.index, square)
            for total, mean in zip(sums, means, strict=True):
                moments -= mean[position] * total[position:]
            self._add_row(information, self.slots[position:], _times(moments, slot.value))

    def _add_row(self, information: Information, slots: Sequence[Slot], moments: Array) -> None:
        """Add the covariances of the first slot with itself and with each of the others."""
        own = slots[0].index
        for position, (other, moment) in enumerate(zip(slots, moments, strict=True)):
            values = _times(moment, other.value)
            if position == 0:
                information.add_diagonal(self._scatter(np.zeros(self.size), own, values))
            elif isinstance(other.index, int):
                information.add_border(other.index, self._scatter(np.zeros(self.size), own, values))
            elif isinstance(own, int):
                information.add_border(own, self._scatter(np.zeros(self.size), other.index, values))
            else:
                information.add_pairs(own, other.index, values.copy())

    def _scatter(self, total: Array, index: int | Array, values: Array) -> Array:
        if isinstance(index, int):
            total[index] += values.sum()
        else:
            np.add.at(total, index, values)
        return total

    def rows(self, cells: Array | None = None) -> Sparse:
        return _long_rows(self.slots, self.shape, self.size, cells)


def _times(values: Array, factor: Array | None) -> Array:
    return values if factor is None else values * factor


def _long_rows(slots: Sequence[Slot], shape: Shape, size: int, cells: Array | None) -> Sparse:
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


FORMS: dict[str, type[DenseDesign | SparseDesign | FactoredDesign]] = {
    "dense": DenseDesign,
    "sparse": SparseDesign,
    "factored": FactoredDesign,
}


def build_design(slots: Sequence[Slot], shape: Shape, size: int, form: str = "auto") -> Design:
    """Hold slots in the form named, or in the one that scores them fastest."""
    separable = all(slot.loading.shape[1] == 1 for slot in slots)
    if form == "auto" or (form == "factored" and not separable):
        if separable and shape[0] > 1:
            form = "factored"
        elif size <= 3 * len(slots) or shape[0] * shape[1] * size**2 < 1e7:
            form = "dense"
        else:
            form = "sparse"
    return FORMS[form].of(slots, shape, size)
