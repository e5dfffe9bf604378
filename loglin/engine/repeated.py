"""A design for strata that all have the same cells in turn, as a multinomial model's cases do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from loglin.engine.arrays import Array, Sparse, ratio
from loglin.engine.information import DENSE_SIZE, Information
from loglin.engine.long_form import long_rows
from loglin.engine.slots import Slot
from loglin.engine.strata import Strata

FEWEST_ROWS, CACHED_ENTRIES = 5000, 200_000


@dataclass(frozen=True, eq=False)
class RepeatedDesign:
    """For each cell of a stratum: the parameters that it has, and their columns over the strata."""

    slots: Sequence[Slot]
    size: int
    cells: list[tuple[Array, Array]]

    @classmethod
    def of(cls, slots: Sequence[Slot], strata: Array, size: int) -> "RepeatedDesign | None":
        """None unless the strata are runs of one length, with the same parameters in turn."""
        rows, width = len(strata), int(np.argmax(strata != strata[0]))
        if rows < FEWEST_ROWS or not 1 < width <= 100 or size > DENSE_SIZE or rows % width:
            return None
        if not np.array_equal(strata, np.arange(rows) // width):
            return None
        cells = [dict[int, Array]() for _ in range(width)]
        for slot in slots:
            index, values = (
                np.broadcast_to(own, (1, rows)).reshape(-1, width)
                for own in (slot.index, slot.entries())
            )
            if (index != index[0]).any():
                return None
            for cell, at, column in zip(cells, index[0].tolist(), values.T, strict=True):
                cell[at] = cell[at] + column if at in cell else column
        found = []
        for cell in cells:
            columns = np.array([*cell.values()], dtype=float).reshape(len(cell), rows // width)
            is_used = columns.any(axis=1)
            found.append((np.array([*cell], dtype=int)[is_used], columns[is_used]))
        return cls(slots, size, found)

    def apply(self, coefficients: Array) -> Array:
        return np.column_stack([coefficients[at] @ own for at, own in self.cells]).reshape(1, -1)

    def _by_cell(self, values: Array) -> Array:
        return np.ascontiguousarray(values.reshape(-1, len(self.cells)).T)

    def transpose_apply(self, cells: Array) -> Array:
        total = np.zeros(self.size)
        for (at, columns), values in zip(self.cells, self._by_cell(cells), strict=True):
            total[at] += columns @ values
        return total

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        weights, (gram, absorbed) = self._by_cell(weight), np.zeros((2, self.size, self.size))
        shares, step = np.sqrt(ratio(np.ones(1), weights.sum(axis=0))), CACHED_ENTRIES // self.size
        for block in (slice(start, start + step) for start in range(0, len(shares), step)):
            sums = np.zeros((self.size, len(shares[block])))
            for (at, columns), own in zip(self.cells, weights, strict=True):
                weighted = columns[:, block] * own[block]
                gram[np.ix_(at, at)] += weighted @ columns[:, block].T
                sums[at] += weighted
            sums *= shares[block]
            absorbed += sums @ sums.T
        information.magnitude += gram.diagonal()
        information.add_matrix(gram - absorbed if strata else gram)

    def rows(self, cells: Array | None = None) -> Sparse:
        shape = 1, len(self.cells) * self.cells[0][1].shape[1]
        return long_rows(self.slots, shape, self.size, cells)
