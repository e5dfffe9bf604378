"""Hamilton and Firth's repairs to self-reported rugby results."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from loglin.data.table import Table, clean_text, listing
from loglin.engine.arrays import Array

COLUMNS = ("home_score", "away_score", "home_tries", "away_tries")
REPORT = ["row", "column", "before", "after", "reason"]
TRY = 5
# The least score that can win a match.
WALKOVER = 3
# A declared result is the home side's.
DECLARED = {"H": 1, "W": 1, "win": 1, "won": 1, "D": 0, "draw": 0, "drawn": 0}
DECLARED |= {"A": -1, "L": -1, "loss": -1, "lost": -1}


def repair(table: Table, declared: str | None) -> "Repairs":
    sheet = _Sheet(table)
    scores, tries = sheet.values[:2], sheet.values[2:]
    if declared is not None:
        # These come first: a reversed score would otherwise look like swapped tries.
        claim = _claims(table, declared)
        walkover = (scores == 0).all(axis=0) & (np.abs(claim) == 1)
        awarded = WALKOVER * np.array([claim == 1, claim == -1])
        sheet.change(walkover, awarded, 0, "declared win at 0-0")
        contradicted = np.abs(np.sign(scores[0] - scores[1]) - claim) > 0
        reverse = contradicted & (scores[0] != scores[1]) & (claim != 0)
        reverse &= np.sign(tries[0] - tries[1]) == claim
        sheet.change(reverse, scores[::-1], tries, "score contradicts result and tries")
        sheet.flag(contradicted & ~reverse, declared, "result contradicts score; left as it is")
    impossible = (scores < TRY * tries).any(axis=0)
    swap = impossible & (scores >= TRY * tries[::-1]).all(axis=0)
    sheet.change(swap, scores, tries[::-1], "tries swapped")
    capped = np.where(scores < TRY * tries, scores // TRY, tries)
    sheet.change(impossible, scores, capped, "too many tries for the score")
    filled = np.where(np.isnan(tries), scores // TRY, tries)
    sheet.change(np.isnan(tries).sum(axis=0) == 1, scores, filled, "one try count blank")
    return Repairs(sheet.frame(), sheet.report())


class _Sheet:
    """The scores and tries, with a log of their changes."""

    def __init__(self, table: Table) -> None:
        self._table, self._log = table, list[tuple[Any, ...]]()
        self.values = np.array([table.numbers(name) for name in COLUMNS])
        for name, column in zip(COLUMNS, self.values, strict=True):
            problem = f"Column {table.source(name)!r} is negative or infinite"
            table.forbid((column < 0) | np.isinf(column), problem, "Correct it.")
        self._original = self.values.copy()

    def change(self, rows: Array, scores: Array, tries: Array | float, reason: str) -> None:
        new = np.vstack([scores, np.broadcast_to(tries, scores.shape)])
        differs = rows & (new != self.values) & ~np.isnan(new)
        for k, row in zip(*np.nonzero(differs), strict=True):
            column = self._table.source(COLUMNS[k])
            self._log.append((row, column, self.values[k, row], new[k, row], reason))
        self.values[differs] = new[differs]

    def flag(self, rows: Array, name: str, reason: str) -> None:
        column = self._table.source(name)
        self._log += [(row, column, np.nan, np.nan, reason) for row in np.flatnonzero(rows)]

    def frame(self) -> pd.DataFrame:
        frame = self._table.frame.copy()
        for name, new, old in zip(COLUMNS, self.values, self._original, strict=True):
            if not np.array_equal(new, old, equal_nan=True):
                column, kind = self._table.source(name), self._table[name].dtype
                frame[column] = pd.array(new, dtype=kind) if kind.kind in "iuf" else new
        return frame

    def report(self) -> pd.DataFrame:
        report = pd.DataFrame(self._log, columns=REPORT).sort_values("row", kind="stable")
        index = self._table.frame.index[report.pop("row").to_numpy(dtype=int)]
        return report.set_axis(index)


def _claims(table: Table, name: str) -> Array:
    codes, distinct = pd.factorize(table[name])
    known = {word.casefold(): sign for word, sign in DECLARED.items()} | {"": np.nan}
    claims = np.array([*(known.get(str(clean_text(w)).casefold(), 9) for w in distinct), np.nan])
    table.forbid(
        claims[codes] == 9,
        f"Column {table.source(name)!r} has an unknown result",
        f"Give the home side's as one of {listing(DECLARED)}.",
    )
    return claims[codes]


class Repairs(NamedTuple):
    """Repaired results.

    Attributes:
        data: A copy of the data, repaired.
        report: For each change, under the match's index: `column`, `before`, `after`, `reason`.
    """

    data: pd.DataFrame
    report: pd.DataFrame
