"""Groups of cells that share one eliminated parameter.

Cells form an array of outcomes by rows; an ordinary regression has one outcome.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, ratio


class Strata:
    """Reductions over each stratum, and the way back to the cells."""

    @property
    def size(self) -> int:
        raise NotImplementedError

    def codes(self) -> Array:
        """The stratum of each cell, in flat order."""
        raise NotImplementedError

    def sum(self, cells: Array) -> Array:
        raise NotImplementedError

    def max(self, cells: Array) -> Array:
        raise NotImplementedError

    def spread(self, values: Array) -> Array:
        """Give each cell its stratum's value."""
        raise NotImplementedError

    def update(self, operation: np.ufunc, cells: Array, values: Array) -> None:
        """Combine each cell with its stratum's value, in place."""
        operation(cells, self.spread(values), out=cells)

    def indicator(self, weight: Array) -> Sparse:
        """The matrix that takes weighted sums over each stratum."""
        cells = weight.size
        by_cell = (weight.ravel(), self.codes(), np.arange(cells + 1))
        return sparse.csc_array(by_cell, shape=(self.size, cells))

    def weighted_sums(self, columns: Array, weight: Array) -> Array:
        """For each of some columns, given as rows in flat order, its sum over each stratum."""
        raise NotImplementedError

    def mean(self, cells: Array, weight: Array) -> Array:
        return ratio(self.sum(weight * cells), self.sum(weight))

    def centre(self, cells: Array, weight: Array) -> Array:
        return cells - self.spread(self.mean(cells, weight))


@dataclass(frozen=True, eq=False)
class FactorStrata(Strata):
    """The levels of a factor, numbered from 0, in any order."""

    level: Array

    @cached_property
    def size(self) -> int:
        return int(self.level.max()) + 1

    def codes(self) -> Array:
        return self.level.ravel()

    def sum(self, cells: Array) -> Array:
        return self._members @ cells.ravel()

    @cached_property
    def _members(self) -> Sparse:
        """A row for each stratum. Products with it sum twice as fast as `bincount` does."""
        cells = self.level.size
        width = np.int32 if cells < 2**31 else np.int64
        by_cell = np.ones(cells), self.codes().astype(width), np.arange(cells + 1, dtype=width)
        return sparse.csc_array(by_cell, shape=(self.size, cells)).tocsr()

    def weighted_sums(self, columns: Array, weight: Array) -> Array:
        members, sums = self._members, np.empty((len(columns), self.size))
        entries = weight.ravel().take(members.indices), members.indices, members.indptr
        weighted = sparse.csr_array(entries, shape=members.shape)
        for total, column in zip(sums, columns, strict=True):
            total[:] = weighted @ column
        return sums

    def max(self, cells: Array) -> Array:
        largest = np.full(self.size, -np.inf)
        np.maximum.at(largest, self.codes(), cells.ravel().astype(float, copy=False))
        return largest

    def spread(self, values: Array) -> Array:
        return values[self.level]


@dataclass(frozen=True, eq=False)
class BlockStrata(Strata):
    """One stratum for each block of consecutive outcomes in each row."""

    blocks: tuple[slice, ...]
    rows: int

    @property
    def size(self) -> int:
        return len(self.blocks) * self.rows

    def codes(self) -> Array:
        return self.spread(np.arange(self.size)).ravel()

    def sum(self, cells: Array) -> Array:
        return self._reduce(np.add, cells)

    def weighted_sums(self, columns: Array, weight: Array) -> Array:
        cells = columns.reshape(len(columns), *weight.shape)
        return np.hstack([np.einsum("ckr,kr->cr", cells[:, b], weight[b]) for b in self.blocks])

    def max(self, cells: Array) -> Array:
        return self._reduce(np.maximum, cells)

    def _reduce(self, operation: np.ufunc, cells: Array) -> Array:
        totals = np.empty((len(self.blocks), self.rows))
        for total, block in zip(totals, self.blocks, strict=True):
            if block.stop - block.start == 2:
                operation(*cells[block], out=total, dtype=float)
            else:
                operation.reduce(cells[block], axis=0, out=total, dtype=float)
        return totals.ravel()

    def spread(self, values: Array) -> Array:
        heights = [block.stop - block.start for block in self.blocks]
        return np.repeat(values.reshape(len(self.blocks), self.rows), heights, axis=0)

    def update(self, operation: np.ufunc, cells: Array, values: Array) -> None:
        by_block = values.reshape(len(self.blocks), self.rows)
        for block, value in zip(self.blocks, by_block, strict=True):
            operation(cells[block], value, out=cells[block])
