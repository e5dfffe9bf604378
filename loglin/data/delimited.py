"""The cells of a CSV or TSV file, which pandas splits, and the line on which each row starts."""

import io
import re
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd

from loglin.data.formats import check_size
from loglin.engine.arrays import Array
from loglin.errors import DataError

EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=\n)', re.IGNORECASE)
PROBED_ROWS = 10_000
AS_TEXT = {"na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
# A last row that closes any quote still open, so that the row which opened it can be named.
LAST_ROW = b'x"x'


def delimited_cells(text: str, separator: str | None) -> tuple[pd.DataFrame, Array, str]:
    """The cells by line, how many fields each row has, and the separator given or found."""
    if hint := EXCEL_HINT.match(text):
        text, separator = text[hint.end() :], separator or hint[1]
    sample = re.sub(r'"[^"]*"', "", next(re.finditer(r"(.*\n?){100}", text))[0]).split("\n")
    separator = separator or max(",;\t|", key=lambda each: _merit(sample, each))
    if separator == " ":
        text = re.sub(r"(?m)^ +| (?= |$)", "", text)
    width = _merit(sample, separator)[-1] + 1
    # pandas takes one-byte separators only, and would make an index of a long first row.
    mark = separator if separator.isascii() else "\x1f"
    content = b"\n%b\n%b\n" % (text.replace(separator, mark).encode(errors="replace"), LAST_ROW)
    characters = np.frombuffer(content, np.uint8)
    is_end, is_mark = characters == ord("\n"), characters == ord(mark)
    check_size(int(np.count_nonzero(is_end | is_mark)), 1)
    ends = np.flatnonzero(is_end)
    marks = np.diff(np.searchsorted(np.flatnonzero(is_mark), ends))
    cells, fields = _split(characters, ends, marks, mark, width), marks + 1
    if '"' in text:
        cells.index, fields = _allow_for_quotes(cells, content, ends, marks, mark)
    if mark != separator:
        cells = cells.astype(object).replace(mark, separator, regex=True)
    return cells[:-1], fields[:-1], separator


def _merit(sample: list[str], separator: str) -> tuple[int, int, int]:
    """How many lines it splits, how many of them alike, and how often it occurs in those."""
    counts = Counter(line.count(separator) for line in sample if separator in line)
    usual, agreeing = counts.most_common(1)[0] if counts else (0, 0)
    return counts.total(), agreeing, usual


def _split(characters: Array, ends: Array, marks: Array, mark: str, width: int) -> pd.DataFrame:
    check_size(len(marks), width)
    # pandas 2 overruns its buffer when it fills short rows, unless spaces before them make room.
    places = np.repeat(ends[:-1] + 1, np.maximum(width - 1 - marks, 0))
    spaced = np.insert(characters, places, ord(" ")) if len(places) else characters
    content = b" " * width + spaced.data
    # Read in parts, a long row at the start of one would be cut short unnoticed.
    read = partial(pd.read_csv, sep=mark, names=range(width), low_memory=False, **AS_TEXT)
    try:
        # Categories are much the quickest for values that recur, and the slowest for others.
        variety = read(io.BytesIO(content), dtype=object, nrows=PROBED_ROWS).nunique()
        kinds = {at: "category" if n < 0.9 * PROBED_ROWS else object for at, n in variety.items()}
        return read(io.BytesIO(content), dtype=kinds)[1:]
    except ValueError as error:
        if not (longer := re.search(r"saw (\d+)", str(error))):
            raise DataError(f"The file can't be read as a table: {error}") from None
    return _split(characters, ends, marks, mark, max(int(longer[1]), width * 5 // 4))


def _allow_for_quotes(
    cells: pd.DataFrame, content: bytes, ends: Array, marks: Array, mark: str
) -> tuple[Array, Array]:
    """Each row's line and number of fields, when cells may hold line ends and separators."""
    inside, doubtful = np.zeros((2, len(cells)), int), []
    for _, column in cells.items():
        codes, texts = pd.factorize(column)
        texts = texts.tolist()
        counts = np.array([[t.count(each) for t in texts] for each in f'\n{mark}"'])[:, codes]
        inside += counts[:2]
        doubtful += [(row, texts[codes[row]]) for row in np.flatnonzero(counts[0] + counts[2])]
    starts = np.append(0, np.cumsum(inside[0] + 1))
    fields = np.add.reduceat(marks, starts[:-1]) - inside[1] + 1
    # pandas lets any later quote close one that was left open, which swallows the rows between.
    for row, cell in sorted(doubtful):
        start, stop = starts[row : row + 2]
        written = content[ends[start] : ends[stop]].decode().replace(" ", "")
        value = cell.replace(" ", "")
        is_closed = value in written or value.replace('"', '""') in written
        # Ditto marks pair up as quotes, round what looks like the rest of their rows.
        are_dittos = {cell[0], cell[-1]} <= {mark, "\n"} and (
            marks[start:stop] == fields[row] - 1
        ).all()
        if not is_closed or (stop > start + 1 and (are_dittos or stop == len(marks))):
            raise DataError(
                f"The row that starts in line {start + 1} has a stray quote. Close its quotes, and "
                "double any quote inside a value; or pass the right separator=."
            )
    return starts[:-1] + 1, fields
