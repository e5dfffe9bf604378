"""The one reader of times. The order of day and month is shown or given, never guessed."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from loglin.data.columns import Column
from loglin.data.table import Table, read_numbers, without_arrow
from loglin.engine.arrays import Array
from loglin.errors import DataError

MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
MONTH = rf"(?P<month>{MONTHS})[a-z]*\.?"
YEAR = r"(?P<year>\d{4}|\d\d)"
EITHER_WAY = rf"(?P<first>\d\d?)(?:[-/]|\. ?)(?P<second>\d\d?)(?:[-/]|\. ?){YEAR}"
SPELLINGS = [
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<year>1[89]\d\d|20\d\d)(?P<month>[01]\d)(?P<day>[0-3]\d)(?:\.0)?",
    EITHER_WAY,
    rf"{DAY}[-/ ]?{MONTH},?[-/ ]?{YEAR}",
    rf"{MONTH}[-/ ]{DAY},?[-/ ]{YEAR}",
]
TIME = "(?:(?:T|,? (?:[-\u2013@] |at )?)" + r"(?P<time>\d\d?:\d\d.*))?"
READERS = [re.compile(WEEKDAY + spelling + TIME, re.IGNORECASE) for spelling in SPELLINGS]
DATE = re.sub(r"\?P<\w+>", "", f"{WEEKDAY}({'|'.join(SPELLINGS)}){TIME}")
OPEN_ORDER = WEEKDAY + EITHER_WAY + TIME
CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]\.?m\.?)?"
ZONE = r" ?(z|utc|gmt|[-+](0?\d|1[0-4])(:?\d\d)?)"
ISO = rf"\d{{4}}-(0[1-9]|1[0-2])-\d\d([T ]{CLOCK}({ZONE})?)?"
DAY_COUNT = r"\d{5}(\.\d+)?"
# A two-digit year is in the past, but for fixtures this many years ahead.
YEARS_AHEAD = 5


def read_times(table: Table, column: str, dayfirst: bool | None = None) -> Array:
    """A column with no blanks as times that sort: datetimes, or floats.

    Only the order is wanted, so dates that sort alike either way need no `dayfirst`.
    """
    cells = table[column]
    try:
        times = parse_times(cells, dayfirst)
    except DataError:
        if dayfirst is not None or not _order_is_moot(cells):
            raise
        times = parse_times(cells, dayfirst=True)
    what = f"Column {table.source(column)!r}"
    table.forbid(times.isna().to_numpy(), f"{what} is blank", "Fill it in.")
    return times.to_numpy("M8[us]" if times.dtype.kind == "M" else float)


def parse_times(cells: pd.Series, dayfirst: bool | None = None) -> pd.Series:
    """Datetimes, or floats for numbers such as rounds. What is blank is missing."""
    cells = without_arrow(cells)
    if cells.dtype.kind == "M":
        return cells
    if getattr(cells.dtype, "ordered", False):
        # Labels count as steps, unless they are times in the declared order.
        with suppress(DataError):
            labels = parse_times(pd.Series(cells.cat.categories), dayfirst)
            if labels.is_monotonic_increasing:
                return labels.reindex(cells.cat.codes).set_axis(cells.index)
        return cells.cat.codes.astype(float).where(cells.notna())
    if cells.dtype.kind not in "iuf":
        column = Column.of(cells)
        column = column.keep(column.known)
        if len(column.values) and column.spelt(r"\d{4}-(0[1-9]|1[0-2])").all():
            return column.spread(column.values.to_numpy("M8[M]").astype("M8[us]"))
        numbers = pd.to_numeric(column.values, errors="coerce").to_numpy(float)
        if np.isnan(numbers).any() or (len(numbers) and (column.spelt(DATE) & ~column.typed).all()):
            return read_dates(column, dayfirst)
        cells = column.spread(numbers)
    numbers, what = read_numbers(cells)[0], f"Column {cells.name!r}"
    Table(cells.to_frame()).forbid(np.isinf(numbers), f"{what} is infinite", "Correct it.")
    return pd.Series(numbers, cells.index)


def read_dates(column: Column, dayfirst: bool | None, origin: str | None = None) -> pd.Series:
    """Dates in one spelling or several, in UTC if they have zones. `origin` is day 0 of a count."""
    column = column.keep(column.known)
    texts, other = column.values.copy(), ~column.spelt(ISO)
    parts = list(map(_parts, texts[other].tolist()))
    if dayfirst is None:
        dayfirst = _shown_order(column.keep(other), parts)
    texts[other] = [_year_first(part, dayfirst) for part in parts]
    if origin is None:
        cure = "Pass date_origin='1899-12-30' for a spreadsheet's, or '1970-01-01' for R's."
        column.forbid(column.spelt(DAY_COUNT), "which looks like a count of days", cure)
    else:
        counted = column.spelt(r"-?\d{1,5}(\.\d+)?")
        seconds = (column.values[counted].to_numpy(float) * 86400).round().astype("m8[s]")
        texts[counted] = (_origin(origin) + seconds).astype(str)
    # Only now, year first and with a clock that is understood, may pandas read them.
    standard = replace(column, values=texts)
    readable = texts.where(standard.spelt(ISO))
    stamps = pd.to_datetime(readable, errors="coerce", utc=True, format="mixed")
    unread = stamps.isna().to_numpy()
    order = f" with dayfirst={dayfirst}" if column.spelt(OPEN_ORDER)[unread][:1].any() else ""
    cure = (
        "Write it like 2024-02-01 or 2024-02-01 15:00+01:00, or blank it; read_matches also "
        "takes missing=[{value}] and text=[{name}]."
    )
    column.forbid(unread, f"which is not a date{order}", cure)
    if (zoned := standard.spelt(f".*{CLOCK}{ZONE}")).any():
        column.forbid(~zoned, "which has no time zone, unlike others", "Give all one or none.")
    return column.spread(stamps.array.tz_convert("UTC" if zoned.any() else None).as_unit("us"))


def _order_is_moot(cells: pd.Series) -> bool:
    with suppress(DataError):
        return parse_times(cells, True).rank().equals(parse_times(cells, False).rank())
    return False


def _parts(text: str) -> dict[str, str]:
    return next((found.groupdict() for r in READERS if (found := r.fullmatch(text))), {})


def _shown_order(column: Column, parts: list[dict[str, str]]) -> bool:
    first, second = (np.array([int(p.get(key, 0)) for p in parts]) for key in ("first", "second"))
    day_first, month_first = (first > 12) & (second <= 12), (second > 12) & (first <= 12)
    if day_first.any():
        other = "{!r} in {}".format(*column.first(day_first))
        column.forbid(month_first, f"month first, but {other}, day first", "Use one order.")
    elif not month_first.any():
        column.forbid(
            (first != second) & (first <= 12),
            "and no date in it shows whether the day or the month comes first",
            "Pass dayfirst=True or dayfirst=False.",
        )
    return not month_first.any()


def _year_first(parts: dict[str, str], dayfirst: bool) -> str:
    if not parts:
        return ""
    if "first" in parts:
        day, month = (parts["first"], parts["second"])[:: 1 if dayfirst else -1]
    else:
        day, month = parts["day"], parts["month"].lower()
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        latest = date.today().year + YEARS_AHEAD
        year = latest - (latest - year) % 100
    number = int(month) if month.isdigit() else MONTHS.split("|").index(month) + 1
    # pandas follows POSIX, in which GMT+1 is behind UTC; people mean ahead.
    time = parts["time"] and re.sub(r"(?i)(gmt|utc) ?(?=[-+])| \([a-z ]+\)$", "", parts["time"])
    return f"{year:04}-{number:02}-{int(day):02} {time or ''}".strip().upper().replace(".M.", "M")


def _origin(origin: str) -> np.datetime64:
    try:
        return np.datetime64(date.fromisoformat(origin))
    except (TypeError, ValueError):
        raise DataError(f"date_origin={origin!r} is not text like '1899-12-30'.") from None
