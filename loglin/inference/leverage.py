"""Correcting the residuals of independent units for their leverage.

A fit is drawn towards each unit, so its residuals understate its errors. Multiplying them by
(I - H)^(-1/2), with H the unit's block of the hat matrix, undoes that exactly where the model's
variances hold (Bell and McCaffrey 2002, Survey Methodology 28). Where H is 1 nothing is left to
correct: the fit there rests on the one unit, and such a row is called lone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, ratio, scale_rows

LONE = 1 - 1e-7
BATCH_ENTRIES = 2_000_000
# What exact leverages may cost beyond a few passes over the design.
MOST_OPERATIONS = 5e9
MOST_ENTRIES = 1e7


@dataclass(frozen=True, eq=False)
class Units:
    """A fit as least squares: rows and residuals of variance 1, each row in an independent unit.

    Attributes:
        rows: A column for each parameter, and then perhaps for each eliminated stratum. Those
            have length 1 and are orthogonal to all the others.
        copies: How many like units each one sums.
    """

    rows: Sparse
    residuals: Array
    owner: Array
    copies: Array

    def take(self, chosen: Array) -> "Units":
        return Units(self.rows[chosen], self.residuals[chosen], self.owner[chosen], self.copies)

    def sums(self, factors: Array) -> Sparse:
        """The matrix that multiplies rows by factors and adds them up by unit."""
        entries = factors, self.owner, np.arange(len(factors) + 1)
        return sparse.csc_array(entries, shape=(len(self.copies), len(factors))).tocsr()

    def scores(self) -> Sparse:
        """A row for each unit, whose outer product is the sum of those of its copies' scores."""
        return self.sums(ratio(self.residuals, np.sqrt(self.copies)[self.owner])) @ self.rows

    @cached_property
    def divisors(self) -> Array:
        """What leverage is shared among. A fraction of a unit has it all."""
        return np.maximum(self.copies, 1)

    @cached_property
    def squares(self) -> Sparse:
        """Units by columns: sums of squares."""
        squares = self.sums(np.ones(len(self.owner))) @ self.rows.power(2)
        squares.sort_indices()
        return squares

    @cached_property
    def shapes(self) -> tuple[Array, Array]:
        """How many rows each unit has, and how many columns they use."""
        return np.bincount(self.owner, minlength=len(self.copies)), np.diff(self.squares.indptr)

    @property
    def is_affordable(self) -> bool:
        """Whether to hold each unit as a dense block."""
        heights, widths = (sizes.astype(float) for sizes in self.shapes)
        ranks, entries = np.minimum(heights, widths), self.rows.nnz
        return bool(
            heights @ widths <= MOST_ENTRIES + 4 * entries
            and (heights * widths) @ ranks <= MOST_OPERATIONS + 100 * entries
            and widths @ widths <= MOST_OPERATIONS / 10 + 100 * entries
        )


def diagonalised(units: Units, inverse: Array) -> tuple[Units, Array]:
    """The same units, turned so that each block of the hat matrix is diagonal; and that diagonal.

    `inverse` is that of the parameters' information.
    """
    size, padded = len(inverse), np.pad(inverse, (0, 1))
    pieces = [(units.rows[:0], np.zeros(0), np.zeros(0, dtype=int), np.zeros(0))]
    for members, columns, block in _dense_blocks(units):
        if block.shape[1] > block.shape[2]:
            block = np.asarray(np.linalg.qr(block, mode="r"))[:, :-1]
        rows, at = block[..., :-1], np.minimum(columns, size)
        shared = at[:1] if (at == at[0]).all() else at
        solved = (
            rows @ padded[shared[:, :, None], shared[:, None, :]] + rows * (at == size)[:, None]
        )
        hat = solved @ rows.transpose(0, 2, 1) / units.divisors[members, None, None]
        leverage: Array = hat[:, 0]
        if hat.shape[1] > 1:
            leverage, axes = np.linalg.eigh(hat)
            block = axes.transpose(0, 2, 1) @ block
        unit, row = np.nonzero(block[..., :-1].any(axis=2))
        kept, width = block[unit, row], columns.shape[1]
        entries = kept[:, :-1].ravel(), columns[unit].ravel(), np.arange(len(unit) + 1) * width
        turned = sparse.csr_array(entries, shape=(len(unit), units.rows.shape[1]))
        turned.eliminate_zeros()
        pieces.append((turned, kept[:, -1].copy(), members[unit], leverage[unit, row]))
    matrices, *vectors = zip(*pieces, strict=True)
    residuals, owner, leverage = map(np.concatenate, vectors)
    return Units(sparse.vstack(matrices, "csr"), residuals, owner, units.copies), leverage


def _dense_blocks(units: Units) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of units of about one shape: their numbers, columns, and rows beside residuals."""
    (heights, widths), used = units.shapes, units.squares
    order, first_row = np.argsort(units.owner, kind="stable"), np.cumsum(heights) - heights
    classes = np.ceil(4 * np.log2(np.maximum([heights, widths], 1))).T @ [1000, 1]
    for kind in np.unique(classes[widths > 0]):
        alike = np.flatnonzero((classes == kind) & (widths > 0))
        height, width = heights[alike].max(), widths[alike].max()
        step = max(1, BATCH_ENTRIES // (width * max(height, width)))
        for members in np.split(alike, range(step, len(alike), step)):
            unit, row = np.nonzero(np.arange(height) < heights[members, None])
            chosen = order[first_row[members][unit] + row]
            filled = np.arange(width) < widths[members, None]
            columns = np.zeros(filled.shape, dtype=used.indices.dtype)
            columns[filled] = used[members].indices
            entries = units.rows[chosen].tocoo()
            # An entry's column among its own unit's, found for all the units in one search.
            stride, (holder, place) = np.int64(used.shape[1]), np.nonzero(filled)
            wanted = unit[entries.row] * stride + entries.col
            found = np.searchsorted(holder * stride + columns[filled], wanted)
            block = np.zeros((len(members), height, width + 1))
            block[unit[entries.row], row[entries.row], place[found]] = entries.data
            block[unit, row, -1] = units.residuals[chosen]
            yield members, columns, block


def column_shares(units: Units, information: Array) -> Sparse:
    """Units by columns: the leverage that each would have if that column were the only one."""
    squares = scale_rows(units.squares, 1 / units.divisors)
    squares.data = ratio(squares.data, information[squares.indices])
    return squares


def corrected_by_column(units: Units, information: Array) -> Units:
    """The correction for each column alone, summed. It is exact where they are orthogonal."""
    steps = column_shares(units, information)
    gains = np.where(steps.data < LONE, 1 - steps.data, 1) ** -0.5
    steps.data = ratio(gains - 1, units.squares.data)
    moves = sparse.csr_array(steps.multiply(units.sums(units.residuals) @ units.rows))
    moves.sort_indices()
    entries = units.rows.tocoo()
    changes = entries.data * np.ravel(moves[units.owner[entries.row], entries.col])
    return replace(
        units, residuals=units.residuals + np.bincount(entries.row, changes, len(units.owner))
    )
