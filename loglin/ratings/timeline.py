"""The order in which matches are taken, and where seasons begin."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from loglin.data.table import Table
from loglin.data.times import read_times
from loglin.engine.arrays import Array
from loglin.errors import LimitError
from loglin.formula.conditions import label_key

MOST_SEASONS = 10_000


@dataclass(frozen=True, eq=False)
class Timeline:
    """Matches at the same time keep the order of their rows.

    Attributes:
        order: The rows in order of time, or None if they are in order already.
        times: Each row's time.
        spellings: The distinct times so far as they were written, which tell how to read more.
        seasons: The positions, in order of time, at which a season begins and another has ended.
        labels: The seasons so far.
    """

    count: int
    order: Array | None
    times: Array | None
    spellings: pd.Series | None
    seasons: list[int]
    labels: list[Any]

    @classmethod
    def of(
        cls,
        table: Table,
        time: str | None,
        dayfirst: bool | None = None,
        season: str | None = None,
        earlier: "Timeline | None" = None,
    ) -> "Timeline":
        order = times = spellings = None
        if time is not None:
            times, spellings = _continued_times(
                table, time, dayfirst, earlier and earlier.spellings
            )
            order = np.argsort(times, kind="stable") if (times[1:] < times[:-1]).any() else None
        starts: list[int] = []
        labels = earlier.labels if earlier else []
        if season is not None:
            starts, labels = _read_seasons(
                table if order is None else table.take(order), season, labels
            )
        return cls(len(table), order, times, spellings, starts, labels)

    def rows(self, positions: slice) -> Array | slice:
        return positions if self.order is None else self.order[positions]

    def spans(self) -> list[tuple[int, int]]:
        """Each season's positions. The first is empty if the first match begins a new season."""
        return list(pairwise([0, *self.seasons, self.count]))


def _continued_times(
    table: Table, time: str, dayfirst: bool | None, past: pd.Series | None
) -> tuple[Array, pd.Series]:
    if past is None:
        return read_times(table, time, dayfirst), table[time].drop_duplicates()
    column, name = pd.concat([past, table[time]]), table.source(time)
    earlier, times = np.split(read_times(Table(column.to_frame(name)), name, dayfirst), [len(past)])
    table.forbid(
        times < earlier.max(),
        f"Column {name!r} is before the last match already tracked",
        "Give only the new matches, or track them all again from the start.",
    )
    return times, column.drop_duplicates()


def _read_seasons(table: Table, season: str, past: list[Any]) -> tuple[list[int], list[Any]]:
    what = f"Column {table.source(season)!r}"
    codes, distinct = pd.factorize(table[season])
    keys = [*map(label_key, distinct), ""]
    table.forbid(np.array([key == "" for key in keys])[codes], f"{what} is blank", "Fill it in.")
    starts, labels, known = [], list(past), set(past)
    for at in np.flatnonzero(np.diff(codes, prepend=-1)).tolist():
        key = keys[codes[at]]
        if key not in known:
            starts += [at] * bool(labels)
            labels.append(key)
            known.add(key)
        elif key != labels[-1]:
            table.refuse(
                np.arange(len(table)) == at,
                f"{what} goes back to {distinct[codes[at]]!r}",
                "Keep each season's matches together, or order them with time=.",
            )
    if len(labels) > MOST_SEASONS:
        raise LimitError(
            f"{what} has {len(labels):,} seasons; the limit is {MOST_SEASONS:,}. If it gives the "
            "order of the matches, pass it as time=."
        )
    return starts, labels
