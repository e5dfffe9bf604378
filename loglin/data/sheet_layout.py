"""Where the table is among a file's rows. Below the header, no row is passed over on a guess."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from loglin.data.columns import Column
from loglin.data.headers import COUNTS, SCORES, SIDES, catalogue_names
from loglin.data.table import listing
from loglin.data.times import DATE
from loglin.data.values import ANY_NUMBER, WHOLE
from loglin.engine.arrays import Array
from loglin.errors import DataError

SAMPLED_ROWS = 100
TOTAL = r"(grand |sub-?)?totals?:?|sum|average|mean"
SKIP = "If it is not a match, leave it out with skip=[{0}]."


class Layout:
    """The rows of a text file or a sheet, by line, and how many fields each was written with."""

    def __init__(self, cells: pd.DataFrame, fields: Array) -> None:
        self.fields, self.lines = fields, cells.index.to_numpy()
        self.columns = [Column.of(column) for _, column in cells.items()]

    def table(
        self,
        header: int | Sequence[str] | None,
        skip: Collection[int],
        renames: Mapping[str, str],
        missing: Collection[str],
    ) -> dict[str, Column]:
        """The columns below the header, named, by the header that each was written with."""
        filled = np.array([column.codes >= 0 for column in self.columns])
        is_body = np.logical_or.reduce(filled)
        if len(skip):
            is_body &= [line not in skip for line in self.lines.tolist()]
        if not is_body.any():
            raise DataError("The file is empty. Save or export it again.")
        if header is None or isinstance(header, int):
            head = self._header_row(np.flatnonzero(is_body), header)
            written = self._texts(head)[: self.fields[head]]
            # Files joined end to end repeat their header.
            is_body &= np.any([c.codes != c.codes[head] for c in self.columns], axis=0)
            is_body[:head] = False
        elif len(written := list(header)) > self.fields.max():
            raise DataError(f"header= has {len(written)} names for {self.fields.max()} columns.")
        rows, filled = np.flatnonzero(is_body), filled.compress(is_body, axis=1)
        used = [at for at, name in enumerate(written) if name or filled[at].any()]
        names = catalogue_names([written[at] or f"column_{at + 1}" for at in used], renames)
        table, lines = {}, pd.Index(self.lines[rows], name="line")
        for at, name in zip(used, names.values(), strict=True):
            column = replace(
                self.columns[at], name=name, index=lines, codes=self.columns[at].codes[rows]
            )
            table[at] = column.keep(column.counts > 0)
        self._refuse_remarks(rows, list(table.values()), set(written) - {""})
        shifted = _shifted(table, written, self.fields[rows], filled, missing)
        cure = (
            "Give it one each, quoting any that holds the separator, or set header= or separator="
        )
        self._forbid(
            rows[shifted], "has {1} fields that don't line up with the headers", f"{cure}. {SKIP}"
        )
        return dict(zip(names, table.values(), strict=True))

    def _header_row(self, rows: Array, line: int | None) -> int:
        """By default the first row that is over half full, which a title or a note is not."""
        if line is not None:
            for row in rows[self.lines[rows] == line]:
                return row
            raise DataError(
                f"header={line} names no line that holds anything. The first line is 1."
            )
        rows, comments = rows[:SAMPLED_ROWS], self.columns[0].rows(self.columns[0].spelt("# .*"))
        rows = rows[:1] if comments[rows].all() else rows[~comments[rows]]
        codes = np.array([column.codes[rows] for column in self.columns]).T
        sizes = (codes >= 0).sum(axis=1)
        at = np.argmax(2 * sizes > sizes.max())
        below = codes[at:][(codes[at:] != codes[at]).any(axis=1)]
        recurring = ((below == codes[at]).any(axis=0) & (codes[at] >= 0)).sum()
        is_value = re.compile(f"{ANY_NUMBER}|{DATE}", re.IGNORECASE).fullmatch
        if 2 * recurring >= sizes[at] or any(map(is_value, self._texts(rows[at]))):
            cure = (
                "Pass the header's line, as in header={0}, or the names if the file has none, as "
                "in header=['home', 'away', 'home_score', 'away_score']."
            )
            self._forbid(rows[at:], "looks like data, not a header", cure)
        return rows[at]

    def _refuse_remarks(self, rows: Array, table: list[Column], headers: set[str]) -> None:
        known = [column.rows(column.known) for column in table] + [np.zeros(len(rows), bool)]
        is_total, has_begun, is_item = np.zeros((3, len(rows)), bool)
        for at, column in enumerate(table):
            is_total |= column.rows(column.spelt(TOTAL)) & ~has_begun & ~known[at + 1]
            # In a matrix of wins, a name alone is an item that has not played.
            is_item |= column.rows(column.values.isin(headers))
            has_begun |= known[at]
        self._forbid(rows[is_total], "looks like a total", SKIP)
        if len(headers) > 2:
            is_note = (sum(column.codes >= 0 for column in table) == 1) & ~is_item
            self._forbid(rows[is_note | ~has_begun], "looks like a note", SKIP)
        if len(sides := [column.codes < 0 for column in table if column.name in SIDES]) == 2:
            neither = rows[sides[0] & sides[1]]
            cure = (
                f"Complete it, or leave out such lines: skip={self.lines[neither[:20]].tolist()}."
            )
            self._forbid(neither, "names neither side", cure)

    def _texts(self, row: int) -> list[str]:
        return [c.values[c.codes[row]] if c.codes[row] >= 0 else "" for c in self.columns]

    def _forbid(self, rows: Array, problem: str, cure: str) -> None:
        for row in rows[:1]:
            place, shown = (
                (self.lines[row], self.fields[row]),
                listing(filter(None, self._texts(row)), most=8),
            )
            raise DataError(
                f"Line {place[0]} {problem.format(*place)}: {shown}. {cure.format(*place)}"
            )


def _shifted(
    table: dict[int, Column],
    written: list[str],
    fields: Array,
    filled: Array,
    missing: Collection[str],
) -> Array:
    """A row may lack its last fields or have empty ones to spare, unless its values look moved."""
    width = max((at + 1 for at, name in enumerate(written) if name), default=len(written))
    usual = max(width, np.bincount(fields, minlength=1).argmax())
    odd = ((fields != width) & (fields != usual)) | filled[width:].any(axis=0)
    shifted = filled[len(written) :].any(axis=0) | ((fields == 1) & (width > 1))
    shifted |= (fields < width).all()  # Then the header may be what has moved.
    if odd.any() and not odd.all():
        for column in table.values():
            known = column.known & ~column.values.isin(missing)
            numeric = column.spelt(WHOLE if column.name in COUNTS else ANY_NUMBER)
            numbers, words = column.rows(known & numeric), column.rows(known & ~numeric)
            if numbers[~odd].any() != words[~odd].any():
                shifted |= words if numbers[~odd].any() else numbers
        # An unquoted separator pushes a value into a last column that is usually empty.
        if filled[width - 1, ~odd].mean() < 0.5:
            shifted |= filled[width - 1] & np.isin(fields - usual, (1, 2))
    if len(scores := [at for at, column in table.items() if column.name in SCORES]) == 2:
        shifted |= filled[scores[0]] & (fields <= scores[1])
    return shifted
