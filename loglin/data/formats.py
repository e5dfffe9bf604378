"""A file's bytes, and what the library of each format makes of them."""

import bz2
import gzip
import io
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd

from loglin.data.table import listing
from loglin.errors import DataError, LimitError, LoglinError

Source = str | os.PathLike[str] | IO[Any]
FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "excel"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
}
UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MOST = {"cells": 10**8, "columns": 20_000, "bytes when unpacked": 500 * 10**6}
NOT_BINARY = "If it is text, pass format='csv'."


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
