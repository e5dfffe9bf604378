"""Dates in the usual spellings. The order of day and month is shown or given, never guessed."""

import re
from contextlib import suppress
from datetime import date
from typing import Any

import pandas as pd

from loglin.errors import DataError
from loglin.files.cells import Column, is_unknown, tidy
from loglin.formula.table import without_arrow

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
MONTHS = {name: number for number, name in enumerate(_MONTHS.split(), start=1)}
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
MONTH = rf"(?P<month>{'|'.join(MONTHS)})[a-z]*\.?"
YEAR = r"(?P<year>\d{4}|\d\d)"
TIME = r"(?:(?:T|,? )(?P<time>\d\d?:\d\d.*))?"
SPELLINGS = [
    re.compile(WEEKDAY + spelling + TIME, re.IGNORECASE)
    for spelling in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>1[89]\d\d|20\d\d)(?P<month>[01]\d)(?P<day>[0-3]\d)",
        rf"(?P<first>\d\d?)(?:[-/]|\. ?)(?P<second>\d\d?)(?:[-/]|\. ?){YEAR}",
        rf"{DAY}[-/ ]?{MONTH},?[-/ ]?{YEAR}",
        rf"{MONTH}[-/ ]{DAY},?[-/ ]{YEAR}",
    )
]
DAY_COUNT = re.compile(r"\d{5}(\.\d+)?")
# A two-digit year is in the past, but for fixtures this many years ahead.
YEARS_AHEAD = 5


def is_date(value: Any) -> bool:
    """Whether a value is a date or is spelt like one."""
    return isinstance(value, date) or bool(_parts(value))


def has_open_order(value: Any) -> bool:
    """Whether a value is spelt in a way that some write day first and some month first."""
    return "first" in _parts(value)


def parse_dates(
    cells: pd.Series, dayfirst: bool | None = None, date_origin: str | None = None
) -> pd.Series:
    """Read a Series of dates, in one spelling or several.

    Args:
        cells: Text, dates, or numbers such as 20240201. What is blank gives `NaT`.
        dayfirst: Whether 01/02/2024 is in February. By default the other dates must show it.
        date_origin: Day 0, for dates written as a count of days.

    Returns:
        Datetimes with the same index; in UTC if the values have time zones.
    """
    if cells.dtype.kind == "M":
        return without_arrow(cells)
    column = Column.of(cells)
    if dayfirst is None:
        dayfirst = _shown_order(column)
    stamps = [_timestamp(column, value, dayfirst, date_origin) for value in column.values]
    zoned = {s.tz is not None: v for v, s in zip(column.values, stamps, strict=True) if pd.notna(s)}
    if len(zoned) > 1:
        column.refuse(
            zoned[False], "which has no time zone, unlike others", "Give all one or none."
        )
    return column.spread(pd.to_datetime(stamps, utc=True in zoned).as_unit("us"))


def _text(value: Any) -> str:
    return tidy(str(value)).removesuffix(".0")


def _parts(value: Any) -> dict[str, str]:
    text = _text(value)
    return next((found.groupdict() for s in SPELLINGS if (found := s.fullmatch(text))), {})


def _shown_order(column: Column) -> bool:
    pairs = {
        v: (int(p["first"]), int(p["second"])) for v in column.values if "first" in (p := _parts(v))
    }
    day_first = [value for value, (first, second) in pairs.items() if first > 12 >= second]
    month_first = [value for value, (first, second) in pairs.items() if second > 12 >= first]
    if day_first and month_first:
        other = f"{day_first[0]!r} in {column.place(day_first[0])}"
        column.refuse(month_first[0], f"month first, but {other}, day first", "Use one order.")
    if not (day_first or month_first):
        for value, (first, second) in pairs.items():
            if first != second and max(first, second) <= 12:
                column.refuse(
                    value,
                    "and no date in it shows whether the day or the month comes first",
                    "Pass dayfirst=True or dayfirst=False.",
                )
    return not month_first


def _timestamp(column: Column, value: Any, dayfirst: bool, origin: str | None) -> pd.Timestamp:
    if isinstance(value, date):
        return pd.Timestamp(value)
    text = _text(value)
    if not text or is_unknown(text):
        return pd.NaT
    if origin is not None and re.fullmatch(r"-?\d{1,5}(\.\d+)?", text):
        return (_origin(origin) + pd.Timedelta(days=float(text))).round("s")
    if DAY_COUNT.fullmatch(text):
        cure = "Pass date_origin='1899-12-30' for a spreadsheet's, or '1970-01-01' for R's."
        column.refuse(value, "which looks like a count of days", cure)
    parts = _parts(value)
    with suppress(ValueError):
        if parts:
            return _assemble(parts, dayfirst)
    order = f" with dayfirst={dayfirst}" if "first" in parts else ""
    cure = f"Write it like 2024-02-01, or blank it; read_matches also takes missing=[{text!r}]"
    column.refuse(value, f"which is not a date{order}", f"{cure} and text=[{column.name!r}].")


def _origin(origin: str) -> pd.Timestamp:
    try:
        return pd.Timestamp(date.fromisoformat(origin))
    except (TypeError, ValueError):
        raise DataError(f"date_origin={origin!r} is not text like '1899-12-30'.") from None


def _assemble(parts: dict[str, str], dayfirst: bool) -> pd.Timestamp:
    if "first" in parts:
        day, month = (parts["first"], parts["second"])[:: 1 if dayfirst else -1]
    else:
        day, month = parts["day"], parts["month"]
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        latest = date.today().year + YEARS_AHEAD
        year = latest - (latest - year) % 100
    when = date(year, MONTHS.get(month.lower()) or int(month), int(day))
    return pd.Timestamp(f"{when} {parts['time']}" if parts["time"] else when)
