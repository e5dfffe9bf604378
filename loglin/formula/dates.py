"""Reading when things happened, without guessing between day-first and month-first dates."""

import re
import warnings

import numpy as np
import pandas as pd

from loglin.engine.arrays import Array
from loglin.errors import DataError
from loglin.formula.table import Table, clean_text

YEAR_LAST = re.compile(r"^(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d{2})(?:[ T,]+(.*))?$")
# Without a year or a month's name, pandas would make up the rest of a date.
UNMISTAKABLE = re.compile(r"^\d{4}[/.-]\d{1,2}(?:\D|$)|[A-Za-z]{3}.*\d\d")
# As in strptime, 68 is 2068 and 69 is 1969.
LAST_SHORT_YEAR = 68


def read_dates(table: Table, column: str, dayfirst: bool | None = None) -> Array:
    """A column as times that sort: datetimes, or floats if it holds numbers such as rounds.

    Args:
        dayfirst: Whether 03/04/2024 is in April. By default the column must settle that itself,
            unless both readings put the rows in the same order; then it is read day first.
    """
    values, what = table[column], f"Column {table.source(column)!r}"
    if values.dtype.kind in "iuf":
        times = table.numbers(column)
    elif values.dtype.kind == "M":
        times = _without_zone(values)
    else:
        return _read_text(table, values, what, dayfirst)
    table.forbid(~np.isfinite(times), f"{what} is blank or infinite", "Fill it in.")
    return times


def _read_text(table: Table, values: pd.Series, what: str, dayfirst: bool | None) -> Array:
    codes, distinct = pd.factorize(values)
    text = pd.Series([clean_text(str(value)) for value in distinct], dtype=object)
    table.forbid(np.append(text == "", True)[codes], f"{what} is blank", "Fill it in.")
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float)
    if np.isfinite(numbers).all():
        return numbers[codes]

    orders = (True, False) if dayfirst is None else (dayfirst,)
    readings = [_parse(text, order) for order in orders]
    valid = [times for times in readings if not np.isnat(times).any()]
    if not valid:
        bad = min(map(np.isnat, readings), key=np.sum)[codes]
        table.refuse(
            bad,
            f"{what} holds {text[codes[bad.argmax()]]!r}, not a date that reads like the others,",
            "Write it as 2024-08-17, or check dayfirst=.",
        )
    ranks = [np.unique(times, return_inverse=True)[1] for times in valid]
    if not np.array_equal(ranks[0], ranks[-1]):
        raise DataError(
            f"{what} has dates such as {text[(valid[0] != valid[1]).argmax()]!r} that could be "
            "day first or month first, and the order of the rows depends on which. Pass "
            "dayfirst=True or dayfirst=False."
        )
    return valid[0][codes]


def _parse(text: pd.Series, dayfirst: bool) -> Array:
    """NaT for what can't be read in that order. pandas alone would swap the day and the month."""
    spelled = pd.Series([_year_first(value, dayfirst) for value in text], dtype=object)
    with warnings.catch_warnings(action="ignore"):
        return _without_zone(pd.to_datetime(spelled, format="mixed", errors="coerce", utc=True))


def _year_first(text: str, dayfirst: bool) -> str | None:
    if not (parts := YEAR_LAST.match(text)):
        return text if UNMISTAKABLE.search(text) else None
    one, other, year, clock = parts.groups("")
    day, month = map(int, (one, other) if dayfirst else (other, one))
    century = "" if len(year) == 4 else "20" if int(year) <= LAST_SHORT_YEAR else "19"
    return f"{century}{year}-{month:02}-{day:02} {clock}".rstrip() if month <= 12 else None


def _without_zone(times: pd.Series) -> Array:
    times = times if times.dt.tz is None else times.dt.tz_convert(None)
    return times.to_numpy(dtype="datetime64[us]")
