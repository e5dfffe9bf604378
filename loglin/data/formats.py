"""A file's bytes, and what the library of each format makes of them."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from loglin.data.table import listing
from loglin.engine.arrays import Array
from loglin.errors import DataError, LimitError, LoglinError

Source = str | os.PathLike[str] | IO[Any]
FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "excel"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
}
UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MOST = {"cells": 5 * 10**7, "columns": 20_000, "bytes when unpacked": 500 * 10**6}
NOT_BINARY = "If it is text, pass format='csv'."
EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=\n)', re.IGNORECASE)
PROBED_ROWS = 10_000
AS_TEXT = {"na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
# A last row that closes any quote still open, so that the row which opened it can be named.
LAST_ROW = b'x"x'


def check_size(rows: int = 0, columns: int = 0, unpacked: int = 0) -> None:
    for (unit, most), size in zip(MOST.items(), (rows * columns, columns, unpacked), strict=True):
        if size > most:
            raise LimitError(f"The file has over {most:,} {unit}, the limit. Use pandas or Dask.")


def load(source: Source) -> tuple[Any, str]:
    """The file's bytes or text, and the format that its name shows."""
    if isinstance(source, str) and "://" in source:
        raise DataError(f"{source!r} is a URL. Download the file and pass its path.")
    with _reading("given", "Pass a file's path, or the file opened with its encoding=."):
        if not isinstance(source, str | os.PathLike):
            if not hasattr(source, "read"):
                raise ValueError(f"{type(source).__name__} is neither a path nor an open file")
            name, content = Path(str(getattr(source, "name", ""))), source.read()
        elif unpack := UNPACKERS.get((name := Path(os.path.expanduser(source))).suffix.lower()):
            with unpack(name) as file:
                content = file.read(MOST["bytes when unpacked"] + 1)
            check_size(unpacked=len(content))
        else:
            content = name.read_bytes()
    inner = Path(name.stem) if name.suffix.lower() in UNPACKERS else name
    return content, FORMATS.get(inner.suffix.lower(), "csv")


def decode(content: bytes | str, encoding: str) -> str:
    cure = (
        "Name its encoding, such as encoding='cp1252' or encoding='utf-16' for Excel's text on "
        "Windows. If it is not text, pass format='excel' or format='parquet', or unpack it."
    )
    with _reading(f"{encoding} text", cure, LookupError):
        text = content if isinstance(content, str) else content.decode(encoding)
    text = text.replace("\ufeff", "").replace("\0", "")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def workbook_cells(content: bytes, sheet: str | None) -> pd.DataFrame:
    """The cells of the one visible sheet that has any, or of the named one, by line."""
    with _reading("a workbook", NOT_BINARY):
        import python_calamine as calamine
    with _reading("a workbook", NOT_BINARY, calamine.CalamineError, zipfile.BadZipFile):
        if zipfile.is_zipfile(file := io.BytesIO(content)):
            check_size(unpacked=sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        shown = [
            s.name for s in book.sheets_metadata if s.visible == calamine.SheetVisibleEnum.Visible
        ]
        names = shown if sheet is None else [name for name in book.sheet_names if name == sheet]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    if not sheets:
        raise DataError(f"There is no sheet {sheet!r}. Pass one of {listing(book.sheet_names)}.")
    longest, used = max(sheets, key=lambda s: s.height), [s.name for s in sheets if s.height]
    if len(used) > 1:
        raise DataError(f"There are sheets {listing(used)}. Choose one: sheet={longest.name!r}.")
    check_size(*(last + 1 for last in longest.end or (0, 0)))
    # The empty area keeps the spreadsheet's line numbers. As a value, TRUE would equal 1.
    rows = longest.to_python(skip_empty_area=False) or [[""]]
    cells = pd.DataFrame(rows, range(1, len(rows) + 1), dtype=object)
    return cells.mask(cells.map(lambda cell: isinstance(cell, bool)), cells.astype(str))


def parquet_frame(content: bytes) -> pd.DataFrame:
    with _reading("Parquet", NOT_BINARY, NotImplementedError):
        import pyarrow.parquet

        sizes = pyarrow.parquet.read_metadata(io.BytesIO(content))
        check_size(sizes.num_rows, sizes.num_columns)
        frame = pd.read_parquet(io.BytesIO(content), engine="pyarrow")
    stored = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(stored) if stored else frame).reset_index(drop=True)


def json_lines_frame(text: str) -> pd.DataFrame:
    check_size(text.count("\n") + text.count(","), 1)
    records, cure = {}, "Give each line one object, or read other JSON with pandas.read_json."
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            if line.strip():
                records[number] = {**json.loads(line)}
        except (ValueError, TypeError, RecursionError):
            raise DataError(f"Line {number} is not a JSON object. {cure}") from None
    check_size(len(records), len(set().union(*records.values())))
    return pd.DataFrame(list(records.values()), pd.Index(list(records), name="line"))


@contextmanager
def _reading(kind: str, cure: str, *errors: type[Exception]) -> Iterator[None]:
    errors += (OSError, ValueError, EOFError, zlib.error, lzma.LZMAError)
    try:
        yield
    except LoglinError:
        raise
    except ImportError as error:
        raise LoglinError(
            f"Reading {kind} needs {error.name}: install loglin's `files` extra."
        ) from error
    except errors as error:
        raise DataError(f"The file can't be read as {kind}: {error}. {cure}") from None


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
