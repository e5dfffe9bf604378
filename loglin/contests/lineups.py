"""Who took part in each match."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from loglin.engine.arrays import Array
from loglin.formula.factors import Inputs

# Keys of `Inputs.by_row` that no column can clash with.
SEATS = "\0first", "\0second"


@dataclass(frozen=True, eq=False)
class Lineups:
    """For each row, the item on each side, by its position among the items."""

    first: Array
    second: Array

    @classmethod
    def of(cls, inputs: Inputs) -> "Lineups":
        return cls(*(inputs.by_row[key] for key in SEATS))

    @classmethod
    def none(cls, rows: int) -> "Lineups":
        return cls(*np.zeros((2, rows), dtype=np.int32))

    def __iter__(self) -> Iterator[Array]:
        return iter((self.first, self.second))

    def __getitem__(self, side: int) -> Array:
        return self.second if side else self.first

    def seated(self, inputs: Inputs, covariates: Mapping[str, Array] | None = None) -> Inputs:
        """The inputs of matches between these sides, with other covariates if they are given."""
        by_row = dict(inputs.by_row if covariates is None else covariates)
        by_row |= dict(zip(SEATS, self, strict=True))
        return replace(inputs, rows=len(self.first), by_row=by_row)

    def swapped(self) -> "Lineups":
        return Lineups(self.second, self.first)

    def take(self, rows: Array | slice) -> "Lineups":
        return Lineups(self.first[rows], self.second[rows])

    def stacked(self) -> Array:
        """Sides by rows."""
        return np.array([self.first, self.second])

    def totals(self, values: Array, count: int) -> Array:
        """Sides by items: the sums of a value for each row, or for each side of each row."""
        pairs = zip(self, np.broadcast_to(values, (2, len(self.first))), strict=True)
        return np.array([np.bincount(side, own, count) for side, own in pairs])

    def playing(self, count: int) -> Array:
        """Which of the items take part."""
        playing = np.zeros(count, dtype=bool)
        playing[self.first] = playing[self.second] = True
        return playing

    def groups(self, count: int) -> Array:
        """Each item's connected part of the schedule, numbered from 0 with the largest first."""
        first, second = self
        # In most schedules a few steps through a sample of the pairings reach every item.
        step, reached = max(1, len(first) // (10 * count)), np.arange(count) == 0
        one, other = first[::step].astype(np.intp), second[::step].astype(np.intp)
        for _ in range(6):
            reached[one[reached[other]]] = True
            reached[other[reached[one]]] = True
            if reached.all():
                return np.zeros(count, dtype=int)
        graph = sparse.csr_array((np.ones(len(first)), (first, second)), shape=(count, count))
        return largest_first(csgraph.connected_components(graph, directed=False)[1])


def largest_first(part: Array) -> Array:
    return np.argsort(np.argsort(-np.bincount(part), kind="stable"))[part]


def covariates_of(inputs: Inputs) -> dict[str, Array]:
    """What a row has besides its line-up."""
    return {name: values for name, values in inputs.by_row.items() if name not in SEATS}


def pool(inputs: Inputs, items: int) -> tuple[Array, Array]:
    """Each match's pairing, numbered in order of the sides, and one match of each pairing."""
    first, second = Lineups.of(inputs)
    key, size = first * np.int64(items) + second, items**2
    for values in covariates_of(inputs).values():
        for column in np.atleast_2d(values.T):
            codes, distinct = pd.factorize(column)
            if size * len(distinct) > 2**62:
                key, size = _number(key, size)[0].astype(np.int64), len(key)
            key, size = key * len(distinct) + codes, size * len(distinct)
    return _number(key, size)


def _number(key: Array, size: int) -> tuple[Array, Array]:
    """The rank of each key among the distinct ones, and a row that has each."""
    rows = np.arange(len(key), dtype=np.int32)
    if size <= 4 * len(key):
        example = np.full(size, -1, dtype=np.int32)
        example[key] = rows
        return (np.cumsum(example >= 0, dtype=np.int32) - 1)[key], example[example >= 0]
    bits = len(key).bit_length()
    if size << bits < 2**63:
        # Sorting values that carry their row is several times faster than an argsort.
        packed = key << bits
        packed |= rows
        packed.sort()
        order = (packed & ((1 << bits) - 1)).astype(np.int32)
        ordered = np.right_shift(packed, bits, out=packed)
    else:
        order = np.argsort(key).astype(np.int32)
        ordered = key[order]
    is_new = np.r_[True, ordered[1:] != ordered[:-1]]
    rows[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return rows, order[is_new]
