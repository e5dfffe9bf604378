"""Who took part in each match."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from loglin.engine.arrays import Array, numbered
from loglin.errors import ModelError
from loglin.formula.factors import Inputs

# Keys of `Inputs.by_row` that no column can clash with.
SEATS = "\0first", "\0second"


class Seats(str):
    """The name of a side that has several columns of members; or none, as in a ranking."""

    columns: tuple[str, ...]

    @classmethod
    def of(cls, columns: Iterable[str]) -> str:
        own = tuple(columns)
        side = cls("+".join(own))
        side.columns = own
        return own[0] if len(own) == 1 else side


def seat_columns(sides: Iterable[str]) -> dict[str, tuple[int, int | None]]:
    """For each column of items: its side, and its seat there if the side has others."""
    found: dict[str, tuple[int, int | None]] = {}
    for k, side in enumerate(sides):
        has_seats = isinstance(side, Seats)
        columns = side.columns if isinstance(side, Seats) else [side]
        found |= {name: (k, seat if has_seats else None) for seat, name in enumerate(columns)}
    return found


@dataclass(frozen=True, eq=False)
class Lineups:
    """For each row, the item on each side, by its position among the items.

    A side of several is rows by seats, with -1 for a blank. A ranking's rows are its entrants, and
    their second side has no seat.
    """

    first: Array
    second: Array

    @classmethod
    def of(cls, inputs: Inputs) -> "Lineups":
        return cls(*(inputs.by_row[key] for key in SEATS))

    @classmethod
    def none(cls, rows: int) -> "Lineups":
        return cls(*np.zeros((2, rows), dtype=np.int32))

    @property
    def is_single(self) -> bool:
        return self.first.ndim == self.second.ndim == 1

    def require_single(self) -> None:
        if not self.is_single:
            kind = "sides of several" if np.shape(self.second)[1:] != (0,) else "rankings"
            raise ModelError(
                f"This needs matches of one item against one, in which each earns points of its "
                f"own, and these are {kind}. Use strengths, contrast, rank_intervals or predict."
            )

    def __iter__(self) -> Iterator[Array]:
        self.require_single()
        return iter((self.first, self.second))

    def seats(self, side: int) -> Array:
        """Rows by seats."""
        own = self.second if side else self.first
        return own[:, None] if own.ndim == 1 else own

    def members(
        self, side: int, seat: int | None = None, averages: bool = False
    ) -> Iterator[tuple[Array, Array | None]]:
        """Each seat's item and share, or one seat's. A blank has a team-mate, with a share of 0."""
        seats = self.seats(side)
        if seats.shape[1] == 1:
            yield seats[:, 0], None
            return
        is_full = seats.min(initial=0) >= 0
        size = (seats >= 0).sum(axis=1) if averages else 1
        for own in seats.T if seat is None else seats.T[seat : seat + 1]:
            items = np.ascontiguousarray(own) if is_full else np.where(own < 0, seats.max(1), own)
            yield items, None if is_full and not averages else (own >= 0) / size

    def everyone(self) -> Array:
        """Rows by the seats of both sides, with a team-mate for a blank."""
        return np.column_stack([items for side in (0, 1) for items, _ in self.members(side)])

    def links(self) -> "Lineups":
        """Pairs of single items that join the same ones."""
        if self.is_single:
            return self
        everyone = self.everyone()
        return Lineups(everyone[:, 0].repeat(everyone.shape[1]), everyone.ravel())

    def sums(self, values: Array) -> list[Array]:
        """For each side, the total of a value for each item."""
        return [np.append(values, 0)[self.seats(side)].sum(axis=1) for side in (0, 1)]

    def seated(self, inputs: Inputs, covariates: Mapping[str, Array] | None = None) -> Inputs:
        """The inputs of matches between these sides, with other covariates if they are given."""
        by_row = dict(inputs.by_row if covariates is None else covariates)
        by_row |= dict(zip(SEATS, (self.first, self.second), strict=True))
        return replace(inputs, rows=len(self.first), by_row=by_row)

    def swapped(self) -> "Lineups":
        return Lineups(self.second, self.first)

    def take(self, rows: Array | slice) -> "Lineups":
        return Lineups(self.first[rows], self.second[rows])

    def stacked(self) -> Array:
        """Sides by rows."""
        return np.array([*self])

    def totals(self, values: Array, count: int) -> Array:
        """Sides by items: the sums of a value for each row, or for each side of each row."""
        found = np.zeros((2, count))
        for side, own in enumerate(np.broadcast_to(values, (2, len(self.first)))):
            for items, share in self.members(side):
                found[side] += np.bincount(items, own if share is None else own * share, count)
        return found

    def playing(self, count: int) -> Array:
        """Which of the items take part."""
        playing = np.zeros(count + 1, dtype=bool)
        playing[self.first] = playing[self.second] = True
        return playing[:-1]

    def groups(self, count: int) -> Array:
        """Each item's connected part of the schedule, numbered from 0 with the largest first."""
        first, second = self.links()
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
    lineups, key, size = Lineups.of(inputs), np.zeros(1, np.int64), 1
    radix = items + (not lineups.is_single)
    for column in (*lineups.seats(0).T, *lineups.seats(1).T):
        if size * radix > 2**62:
            key, size = numbered(key, size)[0].astype(np.int64), len(key)
        key, size = key * radix + (column if lineups.is_single else column + 1), size * radix
    for values in covariates_of(inputs).values():
        for column in np.atleast_2d(values.T):
            codes, distinct = pd.factorize(column)
            if size * len(distinct) > 2**62:
                key, size = numbered(key, size)[0].astype(np.int64), len(key)
            key, size = key * len(distinct) + codes, size * len(distinct)
    return numbered(key, size)
