"""Where the table is among a file's rows. Below the header, no row is passed over on a guess."""

import re
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from loglin.errors import DataError
from loglin.files.cells import Row, is_unknown
from loglin.files.dates import is_date
from loglin.files.numbers import is_number
from loglin.formula.table import listing

SAMPLED_ROWS = 100
TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum|average|mean", re.IGNORECASE)


def table_of(
    rows: list[Row], header: int | Sequence[str] | None, separator: str | None
) -> pd.DataFrame:
    """The cells under their headers, indexed by line. A workbook has no `separator`."""
    rows = [row for row in rows if row.cells.count("") < len(row.cells)]
    if not rows:
        raise DataError("The file is empty. Save or export it again.")
    if header is None or isinstance(header, int):
        head = _find_header(rows) if header is None else _row_at(rows, header)
        # Files joined end to end repeat their header.
        body = [row for row in rows if row.line > head.line and row.cells != head.cells]
        names = [str(cell) for cell in head.cells]
    else:
        names, body = list(header), rows
    if separator is not None:
        while not names[-1]:
            names.pop()
        _refuse_ragged(body, len(names), separator)
    elif body and len(body[0].cells) != len(names):
        raise DataError(f"header= has {len(names)} names for {len(body[0].cells)} columns.")
    _refuse_remarks(body, set(names) - {""})
    lines = pd.Index([row.line for row in body], name="line")
    table = pd.DataFrame(
        [row.cells[: len(names)] for row in body], lines, range(len(names)), dtype=object
    )
    used = [at for at, name in enumerate(names) if name or (table[at] != "").any()]
    return table[used].set_axis([names[at] or f"column_{at + 1}" for at in used], axis=1)


def _row_at(rows: list[Row], line: int) -> Row:
    for row in rows:
        if row.line == line:
            return row
    raise DataError(f"header={line} names no line that holds anything. The first line is 1.")


def _find_header(rows: list[Row]) -> Row:
    """The first row that is over half full, which a title or a note is not."""
    sample = [row for row in rows[:SAMPLED_ROWS] if not str(row.cells[0]).startswith("# ")] or rows[
        :1
    ]
    fullest = max(len(row.filled) for row in sample)
    head = next(row for row in sample if 2 * len(row.filled) > fullest)
    below = [row for row in sample if row.line > head.line and row.cells != head.cells]
    seen = {entry for row in below for entry in enumerate(row.cells)}
    recurring = sum(cell != "" and (at, cell) in seen for at, cell in enumerate(head.cells))
    if 2 * recurring >= len(head.filled) or any(is_number(c) or is_date(c) for c in head.filled):
        raise DataError(
            f"Line {head.line} looks like data, not a header: {_shown(head)}. Pass the header's "
            f"line, as in header={head.line}, or the names if the file has none, as in "
            "header=['home', 'away', 'home_score', 'away_score']."
        )
    return head


def _refuse_ragged(body: list[Row], width: int, separator: str) -> None:
    """A row of another length may have its values under the wrong headers."""
    lengths = Counter(len(row.cells) for row in body)
    # Separators at the end of most rows are padding; at the end of a few, a sign of a shift.
    padded = max(width, max(lengths, key=lambda n: (lengths[n], -n), default=0))
    for row in body:
        if len(row.cells) not in (width, padded) or any(row.cells[width:]):
            raise DataError(
                f"Line {row.line} has {len(row.cells)} fields and the header has {width}: "
                f"{_shown(row)}. Give it one for each column, with quotes round any that holds "
                f"{separator!r}, or leave it out with skip=[{row.line}]. If the header or the "
                "separator is mistaken, pass header= or separator=."
            )


def _refuse_remarks(body: list[Row], names: set[str]) -> None:
    for row in body:
        known = [at for at, cell in enumerate(row.cells) if cell != "" and not is_unknown(cell)]
        first = str(row.cells[known[0]]) if known else ""
        is_total = TOTAL.fullmatch(first) and known[0] + 1 not in known
        # In a matrix of wins, a name alone is an item that has not played.
        is_note = len(row.filled) == 1 and first not in names
        if is_total or (len(names) > 2 and (is_note or not known)):
            raise DataError(
                f"Line {row.line} looks like a {'total' if is_total else 'note'}, not a match: "
                f"{_shown(row)}. Complete it, or leave it out with skip=[{row.line}]."
            )


def _shown(row: Row) -> str:
    return listing(map(str, row.filled), most=8)
