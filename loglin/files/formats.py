"""A file's bytes, and what the library of each format makes of them."""

import bz2
import gzip
import io
import json
import lzma
import os
import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np
import pandas as pd

from loglin.errors import DataError, LimitError, LoglinError
from loglin.files.cells import Column, Grid
from loglin.files.delimited import check_size
from loglin.formula.table import listing

Source = str | os.PathLike[str] | IO[Any]
FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "excel"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
}
UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MOST_UNPACKED_BYTES = 500 * 10**6


def format_of(source: Source) -> str:
    name = Path(
        source if isinstance(source, str | os.PathLike) else str(getattr(source, "name", ""))
    )
    return FORMATS.get((Path(name.stem) if _unpacker(name) else name).suffix.lower(), "csv")


def content_of(source: Source) -> bytes | str:
    if isinstance(source, str) and "://" in source:
        raise DataError(f"{source!r} is a URL. Download the file and pass its path.")
    if not (isinstance(source, str | os.PathLike) or hasattr(source, "read")):
        raise DataError(f"read_matches takes a path or an open file, not {type(source).__name__}.")
    try:
        if not isinstance(source, str | os.PathLike):
            return source.read()
        path = Path(os.path.expanduser(source))
        if not _unpacker(path):
            return path.read_bytes()
        with _unpacker(path)(path) as file:
            content = file.read(MOST_UNPACKED_BYTES + 1)
    except UnicodeError as error:
        raise DataError(f"The file can't be read: {error}. Open it with its encoding=.") from None
    except (OSError, ValueError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"The file can't be read: {error}.") from error
    _check_unpacked(len(content))
    return content


def decode(content: bytes | str, encoding: str) -> str:
    try:
        text = content if isinstance(content, str) else content.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"The file can't be read as {encoding} text: {error}. Name its encoding, such as "
            "encoding='cp1252' or encoding='utf-16' for Excel's text on Windows. If it is not "
            "text, pass format='excel' or format='parquet', or unpack it."
        ) from None
    return text.replace("\ufeff", "")


def workbook_grid(content: bytes, sheet: str | None) -> Grid:
    calamine = _library("python_calamine", "a workbook")
    try:
        if zipfile.is_zipfile(file := io.BytesIO(content)):
            _check_unpacked(sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        visible = calamine.SheetVisibleEnum.Visible
        shown = [each.name for each in book.sheets_metadata if each.visible == visible]
        names = shown if sheet is None else [name for name in book.sheet_names if name == sheet]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise DataError(
            f"The file can't be read as a workbook: {error}. If it is text, pass format='csv'."
        ) from None
    if not sheets:
        raise DataError(f"There is no sheet {sheet!r}. Pass one of {listing(book.sheet_names)}.")
    longest, used = max(sheets, key=lambda s: s.height), [s.name for s in sheets if s.height]
    if len(used) > 1:
        raise DataError(
            f"The workbook has the sheets {listing(used)}. Choose one: sheet={longest.name!r}."
        )
    check_size(*(last + 1 for last in longest.end or (0, 0)))
    # The empty area is kept so that lines are numbered as the spreadsheet shows them.
    table = pd.DataFrame(longest.to_python(skip_empty_area=False), dtype=object)
    # As Python's values, TRUE would be the same cell as 1.
    table = table.mask(table.map(lambda cell: isinstance(cell, bool)), table.astype(str))
    columns = [Column.of(cells) for _, cells in table.items()]
    return Grid(columns, np.arange(len(table)) + 1, np.full(len(table), len(columns)))


def parquet_frame(content: bytes) -> pd.DataFrame:
    arrow = _library("pyarrow", "a Parquet file")
    try:
        sizes = import_module("pyarrow.parquet").read_metadata(io.BytesIO(content))
        check_size(sizes.num_rows, sizes.num_columns)
        frame = pd.read_parquet(io.BytesIO(content), engine="pyarrow")
    except (arrow.ArrowException, OSError) as error:
        raise DataError(
            f"The file can't be read as Parquet: {error} If it is text, pass format='csv'."
        ) from None
    stored = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(stored) if stored else frame).reset_index(drop=True)


def json_lines_frame(text: str) -> pd.DataFrame:
    check_size(text.count("\n"), 1)
    records = {n: _record(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()}
    if not records:
        raise DataError("The file is empty. Save or export it again.")
    check_size(len(records), len(set().union(*records.values())))
    return pd.DataFrame(list(records.values()), pd.Index(records, name="line"))


def _record(number: int, line: str) -> dict[str, Any]:
    try:
        if isinstance(record := json.loads(line), dict):
            return record
        problem = f"it is a {type(record).__name__}"
    except (ValueError, RecursionError) as error:
        problem = getattr(error, "msg", str(error))
    raise DataError(
        f"Line {number} is not one JSON object: {problem}. JSON Lines has a match on each line; "
        "read other JSON with pandas.read_json."
    )


def _unpacker(path: Path) -> Any:
    return UNPACKERS.get(path.suffix.lower())


def _check_unpacked(size: int) -> None:
    if size > MOST_UNPACKED_BYTES:
        raise LimitError(
            f"The file unpacks to over {MOST_UNPACKED_BYTES:,} bytes, which is the limit. Unpack "
            "it or save it as CSV first, or read it with pandas or Dask."
        )


def _library(name: str, purpose: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise LoglinError(
            f"Reading {purpose} needs {name}: install loglin's `files` extra."
        ) from error
