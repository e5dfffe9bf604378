"""The cells of a CSV or TSV file, which pandas splits, and the line on which each row starts."""

import io
import re
from collections import Counter
from itertools import islice, pairwise, repeat

import numpy as np
import pandas as pd

from loglin.engine.arrays import Array
from loglin.errors import DataError, LimitError
from loglin.files.cells import Column, Grid

SEPARATORS = ",;\t|"
EXCEL_HINT = re.compile(r'\A"?sep=(.)"?(?=\n)', re.IGNORECASE)
SAMPLE = re.compile(r"(.*\n?){100}")
MOST_CELLS = 10**8
MOST_COLUMNS = 20_000


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS or columns > MOST_COLUMNS:
        raise LimitError(
            f"The file has {rows:,} rows and up to {columns:,} columns; the limits are "
            f"{MOST_CELLS:,} cells and {MOST_COLUMNS:,} columns. Read it with pandas or Dask."
        )


def delimited_grid(text: str, separator: str | None) -> tuple[Grid, str]:
    """The cells, and the separator that was given or found."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\0", "")
    if hint := EXCEL_HINT.match(text):
        text, separator = text[hint.end() :], separator or hint[1]
    if separator == " ":
        text = re.sub(r"(?m)^ +| (?= |$)", "", text)
    sample = re.sub(r'"[^"]*"', "", next(SAMPLE.finditer(text))[0]).split("\n")
    separator = separator or max(SEPARATORS, key=lambda each: _merit(sample, each))
    width = _merit(sample, separator)[-1] + 1
    check_size(text.count("\n"), width)
    lines = text.removesuffix("\n").split("\n")
    separators = np.fromiter(map(str.count, lines, repeat(separator)), int, len(lines))
    table = _split(lines, separators, separator, width)
    starts, fields = np.arange(len(table) + 1), separators + 1
    if '"' in text:
        starts, fields = _allow_for_quotes(table, lines, separators, separator)
    return Grid(
        [Column.of(cells) for _, cells in table.items()], starts[:-1] + 1, fields
    ), separator


def _merit(sample: list[str], separator: str) -> tuple[int, int, int]:
    """How many lines it splits, how many of them alike, and how often it occurs in those."""
    counts = Counter(line.count(separator) for line in sample if separator in line)
    usual, agreeing = counts.most_common(1)[0] if counts else (0, 0)
    return counts.total(), agreeing, usual


class _Pieces(io.TextIOBase):
    """Text that pauses after each short line: pandas 2 overruns its buffer if it pads one midway."""

    def __init__(self, lines: list[str], short: Array, width: int, separator: str) -> None:
        # pandas takes one-byte separators only, and an empty first row fixes the width.
        self.separator = separator if separator.isascii() else "\x1f"
        spans = pairwise(np.unique([0, *(np.flatnonzero(short) + 1), len(lines)]).tolist())
        self.first = [self.separator.join(['""'] * width) + "\n"]
        self.rest = ("\n".join(lines[a:b]).replace(separator, self.separator) for a, b in spans)

    def read(self, size: int | None = -1) -> str:
        return self.first.pop() if self.first else "".join(f"{p}\n" for p in islice(self.rest, 1))


def _split(lines: list[str], separators: Array, separator: str, width: int) -> pd.DataFrame:
    while True:
        check_size(len(lines), width)
        source = _Pieces(lines, separators < width - 1, width, separator)
        try:
            table = pd.read_csv(
                source,
                sep=source.separator,
                names=range(width),
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,  # Read in parts, a long row at the start of one is cut unnoticed.
            )[1:]
        except ValueError as error:
            if wider := re.search(r"saw (\d+)", str(error)):
                width = max(int(wider[1]), width * 5 // 4)
                continue
            if opened := re.search(r"inside string starting at row (\d+)", str(error)):
                odd = (n for n, line in enumerate(lines, 1) if line.count('"') % 2)
                raise _open_quote(next((n for n in odd if n >= int(opened[1])), 1)) from None
            raise DataError(f"The file can't be read as a table: {error}") from None
        return table if separator.isascii() else table.replace("\x1f", separator, regex=True)


def _allow_for_quotes(
    table: pd.DataFrame, lines: list[str], separators: Array, separator: str
) -> tuple[Array, Array]:
    """Where rows start and how many fields they have, when cells hold line ends and separators."""
    breaks, quoted, doubtful = np.zeros(len(table), int), np.zeros(len(table), int), []
    for _, cells in table.items():
        codes, texts = pd.factorize(cells.to_numpy())
        ends, inner, quotes = (
            np.fromiter(map(str.count, texts, repeat(mark)), int)[codes]
            for mark in ("\n", separator, '"')
        )
        breaks, quoted = breaks + ends, quoted + inner
        doubtful += [(row, texts[codes[row]]) for row in np.flatnonzero(ends + quotes).tolist()]
    starts = np.append(0, np.cumsum(breaks + 1))
    fields = np.add.reduceat(separators, starts[:-1]) - quoted + 1
    # pandas lets any later quote close one that was left open, which swallows the rows between.
    for row, cell in sorted(doubtful):
        span = slice(starts[row], starts[row + 1])
        written = "\n".join(lines[span])
        is_whole = cell.rstrip(" ").replace('"', '""') in written or cell in written
        if not is_whole or ("\n" in cell and (separators[span] == fields[row] - 1).all()):
            raise _open_quote(starts[row] + 1)
    return starts, fields


def _open_quote(line: int) -> DataError:
    return DataError(
        f"The row that starts in line {line} has a stray quote. Close its quotes, and double any "
        "quote inside a value; or pass separator= if the fields are not split as they should be."
    )
