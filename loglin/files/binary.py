"""Workbooks and Parquet files, through the libraries of the `files` extra."""

import io
from datetime import date
from importlib import import_module
from types import ModuleType
from typing import Any

import pandas as pd

from loglin.errors import DataError, LoglinError
from loglin.files.cells import Row, tidy
from loglin.formula.table import listing


def workbook_rows(content: bytes, sheet: str | None) -> list[Row]:
    calamine = _library("python_calamine", "a workbook")
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [name for name in book.sheet_names if sheet in (None, name)]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
        # The empty area is kept so that lines are numbered as the spreadsheet shows them.
        grids = {found.name: found.to_python(skip_empty_area=False) for found in sheets}
    except calamine.CalamineError as error:
        raise DataError(
            f"The file can't be read as a workbook: {error}. If it is text, pass format='csv'."
        ) from None
    if not grids:
        raise DataError(f"There is no sheet {sheet!r}. Pass one of {listing(book.sheet_names)}.")
    used = [name for name, grid in grids.items() if grid]
    if len(used) > 1:
        longest = max(used, key=lambda name: len(grids[name]))
        raise DataError(
            f"The workbook has the sheets {listing(used)}. Choose one, as in sheet={longest!r}."
        )
    grid = grids[used[0]] if used else []
    return [Row(line, list(map(_cell, cells))) for line, cells in enumerate(grid, start=1)]


def parquet_frame(content: bytes) -> pd.DataFrame:
    arrow = _library("pyarrow", "a Parquet file")
    try:
        frame = pd.read_parquet(io.BytesIO(content), engine="pyarrow")
    except (arrow.ArrowException, OSError) as error:
        raise DataError(
            f"The file can't be read as Parquet: {error} If it is text, pass format='csv'."
        ) from None
    stored = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(stored) if stored else frame).reset_index(drop=True)


def _cell(value: Any) -> Any:
    """As a CSV file would hold it, but for fractions and dates, whose text could be ambiguous."""
    if isinstance(value, date):
        return pd.Timestamp(value)
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else value
    return tidy(str(value))


def _library(name: str, purpose: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise LoglinError(
            f"Reading {purpose} needs {name}: install loglin's `files` extra."
        ) from error
