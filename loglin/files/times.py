"""Reading a column for the order of its rows: dates, or numbers such as rounds."""

import numpy as np
import pandas as pd

from loglin.engine.arrays import Array
from loglin.errors import DataError
from loglin.files.dates import parse_dates
from loglin.formula.table import Table, clean_text


def read_times(table: Table, column: str, dayfirst: bool | None = None) -> Array:
    """A column as times that sort: datetimes, or floats if it holds numbers.

    Args:
        dayfirst: Whether 03/04/2024 is in April. By default the column must settle that itself,
            unless both readings put the rows in the same order; then it is read day first.
    """
    values = table[column]
    times = table.numbers(column) if _are_numbers(values) else _dates(values, dayfirst)
    what = f"Column {table.source(column)!r}"
    table.forbid(np.isinf(times), f"{what} is infinite", "Correct it.")
    table.forbid(np.isnan(times), f"{what} is blank", "Fill it in.")
    return times


def _are_numbers(values: pd.Series) -> bool:
    if values.dtype.kind in "iufM":
        return values.dtype.kind != "M"
    texts = (clean_text(str(value)) for value in values.dropna().unique())
    return bool(pd.notna(pd.to_numeric([text for text in texts if text], errors="coerce")).all())


def _dates(values: pd.Series, dayfirst: bool | None) -> Array:
    try:
        dates = parse_dates(values, dayfirst)
    except DataError:
        if dayfirst is not None or not _order_is_moot(values):
            raise
        dates = parse_dates(values, dayfirst=True)
    return (dates if dates.dt.tz is None else dates.dt.tz_convert(None)).to_numpy("M8[us]")


def _order_is_moot(values: pd.Series) -> bool:
    try:
        one, other = (parse_dates(values, dayfirst).rank() for dayfirst in (True, False))
    except DataError:
        return False
    return one.equals(other)
