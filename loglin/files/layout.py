"""Where the table is among a file's rows. Below the header, no row is passed over on a guess."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from loglin.engine.arrays import Array
from loglin.errors import DataError
from loglin.files.cells import Column, Grid
from loglin.files.headers import COUNTS, SCORES, SIDES, catalogue_names
from loglin.files.times import DATE
from loglin.files.values import ANY_NUMBER, WHOLE
from loglin.formula.table import listing

SAMPLED_ROWS = 100
TOTAL = r"(grand |sub-?)?totals?:?|sum|average|mean"


def table_of(
    grid: Grid,
    header: int | Sequence[str] | None,
    skip: Collection[int],
    renames: Mapping[str, str],
    missing: Collection[str],
) -> dict[str, Column]:
    """The named columns of the rows below the header, by the header that each was written with."""
    is_body = np.any([column.codes >= 0 for column in grid.columns], axis=0)
    if len(skip) and is_body.any():
        is_body &= [line not in skip for line in grid.lines.tolist()]
    if not is_body.any():
        raise DataError("The file is empty. Save or export it again.")
    if header is None or isinstance(header, int):
        head = _header_row(grid, np.flatnonzero(is_body), header)
        written = grid.row(head)[: grid.fields[head]]
        # Files joined end to end repeat their header.
        is_body &= np.any([c.codes != c.codes[head] for c in grid.columns], axis=0)
        is_body[:head] = False
    else:
        written = list(header)
    rows = np.flatnonzero(is_body)
    if len(rows) and len(written) > grid.fields.max():
        raise DataError(f"header= has {len(written)} names for {grid.fields.max()} columns.")
    lines = pd.Index(grid.lines[rows], name="line")
    filled = [column.codes[rows] >= 0 for column in grid.columns]
    headers = {
        at: name or f"column_{at + 1}"
        for at, name in enumerate(written)
        if name or filled[at].any()
    }
    names = catalogue_names(headers.values(), renames)
    table = {
        at: grid.columns[at].take(rows, lines, name)
        for at, name in zip(headers, names.values(), strict=True)
    }
    _refuse_remarks(grid, rows, list(table.values()), set(written) - {""})
    _refuse_shifts(grid, rows, table, written, missing)
    sides = [column.codes < 0 for column in table.values() if column.name in SIDES]
    if len(sides) == 2 and (neither := lines[sides[0] & sides[1]].tolist()):
        raise DataError(
            f"Line {neither[0]} names neither side. Complete it, or leave out such lines with "
            f"skip={neither[:20]}."
        )
    return dict(zip(names, table.values(), strict=True))


def _header_row(grid: Grid, rows: Array, line: int | None) -> int:
    """By default the first row that is over half full, which a title or a note is not."""
    if line is not None:
        for row in rows[grid.lines[rows] == line]:
            return row
        raise DataError(f"header={line} names no line that holds anything. The first line is 1.")
    first = grid.columns[0]
    rows = rows[:SAMPLED_ROWS]
    rows = rows[:1] if (comment := first.rows(first.spelt("# .*"))[rows]).all() else rows[~comment]
    codes = np.array([column.codes[rows] for column in grid.columns]).T
    sizes = (codes >= 0).sum(axis=1)
    at = np.argmax(2 * sizes > sizes.max())
    below = codes[at:][(codes[at:] != codes[at]).any(axis=1)]
    recurring = ((below == codes[at]).any(axis=0) & (codes[at] >= 0)).sum()
    is_value = re.compile(f"{ANY_NUMBER}|{DATE}", re.IGNORECASE).fullmatch
    if 2 * recurring >= sizes[at] or any(map(is_value, grid.row(rows[at]))):
        cure = (
            "Pass the header's line, as in header={line}, or the names if the file has none, as "
            "in header=['home', 'away', 'home_score', 'away_score']."
        )
        _forbid(grid, rows[at:], "looks like data, not a header", cure)
    return rows[at]


def _refuse_remarks(grid: Grid, rows: Array, table: list[Column], headers: set[str]) -> None:
    known = np.array([*(column.rows(column.known) for column in table), np.zeros(len(rows), bool)])
    is_total, has_begun, is_item = np.zeros((3, len(rows)), bool)
    for at, column in enumerate(table):
        if not has_begun.all():
            is_total |= column.rows(column.spelt(TOTAL)) & ~has_begun & ~known[at + 1]
            # In a matrix of wins, a name alone is an item that has not played.
            is_item |= column.rows(column.among(headers))
            has_begun |= known[at]
    cure = "Complete it, or leave it out with skip=[{line}]."
    _forbid(grid, rows[is_total], "looks like a total, not a match", cure)
    if len(headers) > 2:
        is_note = (sum(column.codes >= 0 for column in table) == 1) & ~is_item
        _forbid(grid, rows[is_note | ~has_begun], "looks like a note, not a match", cure)


def _refuse_shifts(
    grid: Grid, rows: Array, table: dict[int, Column], written: list[str], missing: Collection[str]
) -> None:
    """A row may lack its last fields or have empty ones to spare, unless its values look moved."""
    width = max((at + 1 for at, name in enumerate(written) if name), default=len(written))
    fields, shifted = grid.fields[rows], np.zeros(len(rows), bool)
    for column in grid.columns[len(written) :]:
        shifted |= column.codes[rows] >= 0
    usual = max(width, np.bincount(fields, minlength=1).argmax())
    odd = (fields != width) & (fields != usual)
    for at, column in table.items():
        odd |= (at >= width) & (column.codes >= 0)
    if odd.any() and not odd.all():
        for column in table.values():
            known = column.known & ~column.among(missing)
            numeric = column.spelt(WHOLE if column.name in COUNTS else ANY_NUMBER)
            kinds = column.rows(known & numeric), column.rows(known & ~numeric)
            for kind, other in (kinds, kinds[::-1]):
                if other[~odd].any() and not kind[~odd].any():
                    shifted |= kind
        # An unquoted separator pushes a value into a last column that is usually empty.
        if (last := grid.columns[width - 1].codes[rows] >= 0)[~odd].mean() < 0.5:
            shifted |= last & np.isin(fields - usual, (1, 2))
    scores = [at for at, column in table.items() if column.name in SCORES]
    if len(scores) == 2:
        shifted |= (fields <= scores[1]) & (table[scores[0]].codes >= 0)
    cure = (
        "Give it one for each column, with quotes round any that holds the separator. If the "
        "header or the separator is mistaken, pass header= or separator=; if the line is not a "
        "match, skip=[{line}]."
    )
    problem = f"has {{fields}} fields for {width} headers, and its values don't line up with them"
    _forbid(grid, rows[shifted], problem, cure)


def _forbid(grid: Grid, rows: Array, problem: str, cure: str) -> None:
    for row in rows[:1]:
        line, shown = grid.lines[row], listing(filter(None, grid.row(row)), most=8)
        problem = problem.format(fields=grid.fields[row])
        raise DataError(f"Line {line} {problem}: {shown}. {cure.format(line=line)}")
