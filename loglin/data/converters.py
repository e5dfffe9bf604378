"""Results as other tools hold them, in the columns that the catalogue reads."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd

from loglin.data.columns import Column, tidy
from loglin.data.headers import SCORES, find_header
from loglin.data.sheet_layout import TOTAL
from loglin.data.table import Table, as_frame, listing, plain
from loglin.data.values import SCORE, SCORE_AS_DATE
from loglin.engine.arrays import Array
from loglin.errors import DataError

MOST_ROWS = 10**7
CHESS_DRAW = "(1/2|½) ?[-:\u2010-\u2015] ?(1/2|½)"
# What a spreadsheet saves for 2-1 or 2:1: 02-Jan, Feb-01, 2024-02-01, 02:01:00, 1 day, 0:17:00.
CONVERTED = r"\d+-[a-z]{3}|[a-z]{3}-\d+|(\d+ days?,? )?\d+[-/:]\d+[-/:]\d+.*"


def from_winners(winners: Iterable[Any], losers: Iterable[Any], data: Any = None) -> pd.DataFrame:
    """Matches from a list of winners and a list of losers, paired by position.

    Args:
        winners: The list; or, with `data`, the name of its column.
        losers: The same.
        data: A data frame, whose other columns and index are kept.

    Returns:
        A row a match, which `home` won 1-0. The venue is unknown, so fit no advantage.

    Examples:
        >>> ll.from_winners("won", "lost", data={"won": ["a"], "lost": ["b"], "judge": [7]})
          home away  home_score  away_score  judge
        0    a    b           1           0      7
    """
    if data is not None and isinstance(winners, str) and isinstance(losers, str):
        table = Table(as_frame(data))
        matches = from_winners(table[winners], table[losers]).set_axis(table.frame.index)
        others = table.frame.drop(columns=[winners, losers])
        if taken := [name for name in matches if name in others]:
            raise DataError(f"The data have a column {taken[0]!r} already. Rename or drop it.")
        return pd.concat([matches, others], axis=1)
    for side in (winners, losers):
        is_list = isinstance(side, Iterable) and not isinstance(
            side, str | Set | Mapping | pd.DataFrame
        )
        if data is not None or not is_list:
            raise DataError(
                f"Winners and losers are lists of names, not {type(side).__name__}; or two "
                "columns, as in from_winners('chosen', 'rejected', data=frame)."
            )
    home, away = list(winners), list(losers)
    if len(home) != len(away):
        raise DataError(
            f"There are {len(home)} winners and {len(away)} losers. Give one of each for a match."
        )
    return pd.DataFrame({"home": home, "away": away, "home_score": 1, "away_score": 0})


def from_orderings(orderings: Any, among: Iterable[Any] = ()) -> pd.DataFrame:
    """A row for each entrant, with `contest`, `item` and `place`, from lists of the best first.

    Args:
        orderings: A list of lists, in which a further list or set is a tie; or a mapping of them
            by contest; or a frame with a row for each, and a column for each place in turn.
        among: Items that entered every contest, and are unplaced where a list leaves them out.

    Examples:
        >>> ll.from_orderings([["a", ["b", "c"]]])
           contest item  place
        0        0    a      1
        1        0    b      2
        2        0    c      2
    """
    lists: Iterable[tuple[Any, Any]]
    if isinstance(orderings, pd.DataFrame):
        lists = zip(orderings.index, orderings.to_numpy(dtype=object), strict=True)
    else:
        lists = (
            orderings.items()
            if isinstance(orderings, Mapping | pd.Series)
            else enumerate(orderings)
        )
    rows, seen, among = [], set(), list(among)
    for contest, ordering in lists:
        if isinstance(ordering, str | Set | Mapping) or not isinstance(ordering, Iterable):
            raise DataError(f"Contest {contest!r} is {ordering!r}. Give a list, the best first.")
        if contest in seen:
            raise DataError(f"Two orderings are labelled {contest!r}. Use reset_index(drop=True).")
        placed: list[tuple[Any, float]] = []
        for entry in ordering:
            tied = entry if pd.api.types.is_list_like(entry) else [entry]
            placed += [(item, len(placed) + 1) for item in tied if not pd.isna(item) and item != ""]
        names = {item for item, _ in placed}
        placed += [(item, np.nan) for item in among if item not in names]
        rows += [(contest, *own) for own in placed]
        seen.add(contest)
    return pd.DataFrame(rows, columns=["contest", "item", "place"])


def from_win_matrix(
    wins: Any, names: Sequence[Any] | None = None, *, pooled: bool = False
) -> pd.DataFrame:
    """Matches from a square table of how often each row beat each column.

    Args:
        wins: An array; or a data frame with the names as its headers and, in any order, in its
            index or first column. The diagonal is ignored. A pair blank both ways never met.
        names: The items of an array, in order. By default 0, 1, ...
        pooled: Give a row for each winner and loser, with a `count` to fit with
            `weights="count"`, in place of a row a win. Fractional counts need it.

    Returns:
        Matches that `home` won 1-0. The venue is unknown, so fit no advantage.

    Examples:
        >>> ll.from_win_matrix([[0, 2], [1, 0]], ["a", "b"], pooled=True)
          home away  home_score  away_score  count
        0    a    b           1           0    2.0
        1    b    a           1           0    1.0
    """
    table = _square(wins, names)
    counts = _counts(table)
    winner, loser = np.nonzero(counts)
    matches = from_winners(table.index[winner], table.index[loser])
    count = counts[winner, loser]
    if pooled:
        return matches.assign(count=count)
    if (count % 1).any() or count.sum() > MOST_ROWS:
        raise DataError(
            "The wins are fractional, or too many for a row each. Pass pooled=True, and fit with "
            "weights='count'."
        )
    return matches.loc[matches.index.repeat(count.astype(int))].reset_index(drop=True)


def split_score(data: Any, column: str = "score", into: tuple[str, str] = SCORES) -> pd.DataFrame:
    """A copy of the data with a column of scores such as "24-17" or "2:1" as two of numbers.

    Args:
        data: A data frame or a dict of columns.
        column: The column of scores. A blank one is a fixture to come.
        into: The names of the first and the second number.

    Examples:
        >>> ll.split_score({"score": ["24-17"]})
           score  home_score  away_score
        0  24-17          24          17
    """
    frame = as_frame(data)
    if isinstance(into, str) or len(into) != 2 or into[0] == into[1]:
        raise DataError(f"into= is two names, such as {SCORES}, not {into!r}.")
    if taken := [name for name in into if name in frame]:
        raise DataError(
            f"The data have a column {taken[0]!r}. Drop it, or pass other names: into=."
        )
    scores = _scores(Column.of(Table(frame)[find_header(column, frame.columns)]))
    return frame.assign(**dict(zip(into, scores, strict=True)))


def _scores(column: Column) -> list[pd.Series]:
    column = column.keep(column.known)
    drawn = column.spelt(CHESS_DRAW)
    column.forbid(column.spelt(CONVERTED) & ~drawn, *SCORE_AS_DATE)
    cure = "Correct it, or blank it if there is no result: missing=[{value}] in read_matches."
    column.forbid(~(drawn | column.spelt(SCORE)), "which is not a score like '24-17'", cure)
    pairs = column.values.mask(drawn, "0.5-0.5").str.extract(SCORE).to_numpy(float)
    return list(map(column.spread, pairs.T if (pairs % 1).any() else pairs.T.astype(np.int64)))


def _square(wins: Any, names: Sequence[Any] | None) -> pd.DataFrame:
    """The table with its columns in the order of its rows."""
    if not isinstance(wins, pd.DataFrame):
        cells = np.asarray(wins, dtype=object)
        if cells.ndim != 2 or len(cells) != cells.shape[1]:
            raise DataError(f"The wins have shape {cells.shape}. Pass a square array or frame.")
        labels = list(range(len(cells)) if names is None else names)
        if len(labels) != len(cells):
            raise DataError(f"There are {len(labels)} names for {len(cells)} rows. Give one each.")
        wins = pd.DataFrame(cells, labels, labels)
    elif names is not None:
        raise DataError("A data frame names its own items. Drop names=, or pass wins.to_numpy().")
    elif isinstance(wins.index, pd.RangeIndex) and wins.shape[1] == len(wins) + 1:
        wins = wins.set_index(wins.columns[0])
    rows, columns = (pd.Index([tidy(str(name)) for name in axis]) for axis in wins.axes)
    for axis in (rows, columns):
        if axis.has_duplicates:
            raise DataError(f"The wins name {axis[axis.duplicated()][0]!r} twice. Name each once.")
    if len(unmatched := rows.symmetric_difference(columns)):
        raise DataError(
            f"The wins have a row or a column, but not both, for {listing(unmatched)}. Give each "
            "item both, under one name."
        )
    wins = wins.iloc[:, columns.get_indexer(rows)]
    if len(rows) and (re.fullmatch(TOTAL, rows[-1].lower()) or rows[-1] == "All"):
        raise DataError(f"The row and the column {rows[-1]!r} look like totals. Drop them.")
    return wins


def _counts(wins: pd.DataFrame) -> Array:
    cells = wins.to_numpy(dtype=object, copy=True)
    np.fill_diagonal(cells, 0)
    table = Table(pd.DataFrame(cells, wins.index, wins.columns.map(str)))
    counts = np.array([table.numbers(name) for name in table.frame]).reshape(cells.shape).T
    blank = np.isnan(counts)
    bad = (counts < 0) | np.isinf(counts) | (blank & ~blank.T)
    for row, column in np.argwhere(bad)[:1]:
        raise DataError(
            f"The wins of {plain(wins.index[row])!r} over {plain(wins.index[column])!r} are "
            f"{'blank' if blank[row, column] else counts[row, column]}. Write a count, 0 for none."
        )
    return np.where(blank, 0, counts)
