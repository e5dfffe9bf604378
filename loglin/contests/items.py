"""The things compared: one number for each, however its name was typed."""

import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from loglin.contests.lineups import Seats
from loglin.data.table import Table, as_frame, plain, suggest
from loglin.engine.arrays import Array
from loglin.engine.threads import shared_out
from loglin.errors import DataError, ModelError


def canonical(name: Any) -> Any:
    """Spaces and the Unicode form of an accent don't make another item; nor does 7.0 for 7."""
    if isinstance(name, str):
        return " ".join((name if name.isascii() else unicodedata.normalize("NFC", name)).split())
    name = plain(name)
    return int(name) if isinstance(name, float) and name.is_integer() else name


@dataclass(frozen=True, eq=False)
class Items:
    """Items in sorted order."""

    names: pd.Index

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def read(
        cls, table: Table, sides: Sequence[str], case_sensitive: bool, known: Iterable[Any] = ()
    ) -> tuple["Items", list[Array]]:
        """The items that occur or are known, and each side's item in each row."""
        runs = shared_out(
            lambda own: [side_names(table, side) for side in own], sides, 2 * len(table)
        )
        coded = [*chain(*runs)]
        items = cls.of(chain(*(names for _, names in coded), map(canonical, known)), case_sensitive)
        return items, [items.seated(*own) for own in coded]

    @classmethod
    def of(cls, names: Iterable[Any], case_sensitive: bool) -> "Items":
        """From canonical names, which may repeat."""
        seen = set(names)
        if any(issubclass(kind, str) for kind in set(map(type, seen))):
            seen = set(map(str, seen))
            if not case_sensitive and len(set(map(str.casefold, seen))) < len(seen):
                _refuse_case_variants(sorted(seen))
        return cls(pd.Index(sorted(seen), name="item", tupleize_cols=False))

    def positions(self, names: Iterable[Any]) -> Array:
        """-1 for a name that is not an item's."""
        return self.look_up(map(canonical, names))

    def look_up(self, names: Iterable[Any]) -> Array:
        """The `positions` of names that are canonical already."""
        if self.names.inferred_type == "string":
            names = map(str, names)
        else:
            names = (name if isinstance(name, Hashable) else None for name in names)
        return np.fromiter(map(self._position_of.get, names, repeat(-1)), np.int32)

    def seated(self, codes: Array, names: list[Any]) -> Array:
        """The positions of a side's members, from its `side_names`."""
        return np.append(self.look_up(names), np.int32(-1)).take(codes)

    @cached_property
    def _position_of(self) -> dict[Any, int]:
        return dict(zip(self.names.tolist(), range(len(self)), strict=True))

    def find(self, names: Sequence[Any]) -> Array:
        positions = self.positions(names)
        if (positions < 0).any():
            name = plain(names[int(positions.argmin())])
            raise DataError(f"{name!r} played in none of the fitted matches.{self.nearest(name)}")
        return positions

    def nearest(self, name: Any) -> str:
        remote = suggest(name, self.names, cutoff=0).replace("Did you mean", "The nearest name is")
        return suggest(name, self.names) or remote.removesuffix("?") + "."

    def named_in(self, frame: pd.DataFrame) -> Array:
        """Each row's item, or -1, by the index or the column that names the most items."""
        labels = [] if isinstance(frame.index, pd.RangeIndex) else [frame.index]
        labels += [*(column for _, column in frame.items()), frame.index]
        return max(map(self.positions, labels), key=lambda at: len(np.unique(at[at >= 0])))

    def rows_of(self, covariates: Any) -> Table:
        """Each item's row of a table that names them in its index or in a column."""
        frame = as_frame(covariates)
        positions = self.named_in(frame)
        counts = np.bincount(positions[positions >= 0], minlength=len(self))
        if (counts != 1).any():
            item = int((counts != 1).argmax())
            raise DataError(
                f"The items table has {counts[item]} rows for {plain(self.names[item])!r}. Give it "
                "one for each item, named in its index or in a column."
            )
        rows = np.flatnonzero(positions >= 0)
        return Table(frame.iloc[rows[np.argsort(positions[rows])]].set_axis(self.names))


class NoItems(Items):
    """Those of a model with no sides, whose matches all have the same line-up."""

    def __init__(self) -> None:
        pass

    def __len__(self) -> int:
        return 1

    @property
    def names(self) -> NoReturn:
        raise ModelError(
            "This model has no sides, and so no items to rate. Index strength by two columns, as "
            "in strength[home] - strength[away], or name the columns in sides=."
        )


def side_names(table: Table, side: str) -> tuple[Array, list[Any]]:
    """A side's distinct names, and which each row has: by seat, if it may have several."""
    if not isinstance(side, Seats):
        codes, names = _column_names(table, side)
    else:
        codes, names = np.full((len(table), len(side.columns)), -1, np.int32), []
        for seat, column in enumerate(side.columns):
            own, more = _column_names(table, column)
            if own.ndim > 1:
                raise DataError(f"{column!r} holds lists. Name it alone, as that whole side.")
            codes[:, seat], names = np.where(own < 0, -1, own + len(names)), names + more
    if codes.min(initial=0) < 0 and (blank := codes.reshape(len(table), -1).max(axis=1) < 0).any():
        what = f"Column {table.source(side)!r} is blank"
        cure = "Name both sides. If a team is called NA, read the file with ll.read_matches."
        table.refuse(blank, what if codes.ndim == 1 else f"The side {side} is empty", cure)
    return codes, names


def _column_names(table: Table, name: str) -> tuple[Array, list[Any]]:
    """With -1 for a blank. A column of lists has a seat for each member of the longest."""
    if name not in table:
        absent = table.describe_absent(table.source(name))
        raise DataError(f"{absent} Rename yours, or when fitting pass columns={{{name!r}: ...}}.")
    column = table[name]
    try:
        return _names(column)
    except (TypeError, NotImplementedError):
        members = column.reset_index(drop=True).explode()
    rows = members.index.to_numpy()
    try:
        codes, names = _names(members)
    except TypeError:
        is_nested = np.bincount(rows, members.map(pd.api.types.is_list_like).astype(float)) > 0
        table.refuse(
            is_nested, f"Column {table.source(name)!r} has a list in a list", "Flatten it."
        )
    seat = np.arange(len(rows)) - rows.searchsorted(rows)
    seats = np.full((len(table), max(seat.max() + 1, 2)), -1, np.int32)
    seats[rows, seat] = codes
    return seats, names


def _names(values: pd.Series) -> tuple[Array, list[Any]]:
    column = values.array
    # pandas' own string arrays would first be scanned for missing values, which doubles the cost.
    in_python = isinstance(column, pd.arrays.NumpyExtensionArray)
    codes, distinct = pd.factorize(np.asarray(column) if in_python else column)
    names = np.asarray(distinct, dtype=object).tolist()
    names = names if _are_plain_text(names) else [canonical(name) for name in names]
    if "" in names:
        is_named = np.array([name != "" for name in names])
        codes = np.append(np.where(is_named, is_named.cumsum() - 1, -1), -1)[codes]
        names = [name for name in names if name != ""]
    return codes, names


def _are_plain_text(names: list[Any]) -> bool:
    """Whether all are canonical already, which one pass over their joined text shows."""
    if set(map(type, names)) != {str}:
        return False
    joined = " ".join(names)
    return joined.isascii() and " ".join(joined.split()) == joined


def _refuse_case_variants(names: list[str]) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise DataError(
                f"The items {other!r} and {name!r} differ only in case. Spell them alike, or pass "
                "case_sensitive=True if they are different."
            )
