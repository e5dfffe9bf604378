"""The one reader of times. The order of day and month is shown or given, never guessed."""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import pandas as pd

from loglin.engine.arrays import Array
from loglin.errors import DataError
from loglin.files.cells import Column
from loglin.formula.table import Table, read_numbers, without_arrow

MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
MONTH = rf"(?P<month>{MONTHS})[a-z]*\.?"
YEAR = r"(?P<year>\d{4}|\d\d)"
COMPACT = r"(?P<year>1[89]\d\d|20\d\d)(?P<month>[01]\d)(?P<day>[0-3]\d)(?:\.0)?"
EITHER_WAY = rf"(?P<first>\d\d?)(?:[-/]|\. ?)(?P<second>\d\d?)(?:[-/]|\. ?){YEAR}"
SPELLINGS = [
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    COMPACT,
    EITHER_WAY,
    rf"{DAY}[-/ ]?{MONTH},?[-/ ]?{YEAR}",
    rf"{MONTH}[-/ ]{DAY},?[-/ ]{YEAR}",
]
DAY_READERS = [re.compile(WEEKDAY + spelling, re.IGNORECASE) for spelling in SPELLINGS]
BEFORE_TIME = "(?:[Tt]|,? (?:[-\u2013\u2014@] |at )?)"
TIME = BEFORE_TIME + r"\d\d?:\d\d.*"
CLOCK = re.compile(
    BEFORE_TIME + r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:([ap])\.?m\.?)? ?"
    r"(z|utc|gmt)? ?(?:([-+])(1[0-4]|0?\d)(?::?([0-5]\d))?(?: \(.*\))?)?",
    re.IGNORECASE,
)
DATE, OPEN_ORDER = (
    re.sub(r"\?P<\w+>", "", f"{WEEKDAY}({days})({TIME})?")
    for days in ("|".join(SPELLINGS), EITHER_WAY)
)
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
        numbers, unreadable = read_numbers(column.values)
        if unreadable.any() or (len(numbers) and (column.spelt(DATE) & ~column.typed).all()):
            return read_dates(column, dayfirst)
        cells = column.spread(numbers)
    numbers, what = read_numbers(cells)[0], f"Column {cells.name!r}"
    Table(cells.to_frame()).forbid(np.isinf(numbers), f"{what} is infinite", "Correct it.")
    return pd.Series(numbers, cells.index)


def read_dates(column: Column, dayfirst: bool | None, origin: str | None = None) -> pd.Series:
    """Dates in one spelling or several, in UTC if they have zones. `origin` is day 0 of a count."""
    column = column.keep(column.known)
    # Timestamps may all differ, but their days and their times of day are few.
    texts, days = column.values.tolist(), column.values.str.replace(TIME, "", regex=True)
    clock_of, clocks = pd.factorize(
        np.array([text[len(day) :] for text, day in zip(texts, days.tolist(), strict=True)], object)
    )
    seconds, zoned = np.array([*map(_clock, clocks)], float).reshape(-1, 2)[clock_of].T
    day_of, days = pd.factorize(days)
    parts = [next((m.groupdict() for r in DAY_READERS if (m := r.fullmatch(d))), {}) for d in days]
    if dayfirst is None:
        pairs = np.array([(int(p.get("first", 0)), int(p.get("second", 0))) for p in parts], int)
        dayfirst = _shown_order(column, *pairs.reshape(-1, 2)[day_of].T)
    stamps = np.array([_day(part, dayfirst) for part in parts], "M8[us]")[day_of]
    if origin is None:
        cure = "Pass date_origin='1899-12-30' for a spreadsheet's, or '1970-01-01' for R's."
        column.forbid(column.spelt(DAY_COUNT), "which looks like a count of days", cure)
    else:
        counted = column.spelt(r"-?\d{1,5}(\.\d+)?")
        stamps[counted] = _origin(origin)
        seconds[counted] = (column.values[counted].astype(float) * 86400).round()
    if (unread := np.isnat(stamps) | np.isnan(seconds)).any():
        text = column.first(unread)[0]
        order = f" with dayfirst={dayfirst}" if re.fullmatch(f"(?i){OPEN_ORDER}", text) else ""
        cure = (
            "Write it like 2024-02-01 or 2024-02-01 15:00+01:00, or blank it; read_matches also "
            f"takes missing=[{text!r}] and text=[{column.name!r}]."
        )
        column.refuse(unread, f"which is not a date{order}", cure)
    dates = column.spread(stamps + (seconds * 1e6).round().astype("m8[us]"))
    if not zoned.any():
        return dates
    column.forbid(zoned == 0, "which has no time zone, unlike others", "Give all one or none.")
    return dates.dt.tz_localize("UTC")


def _order_is_moot(cells: pd.Series) -> bool:
    with suppress(DataError):
        return parse_times(cells, True).rank().equals(parse_times(cells, False).rank())
    return False


def _shown_order(column: Column, first: Array, second: Array) -> bool:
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


def _day(parts: dict[str, str], dayfirst: bool) -> str:
    """The day as NumPy writes it, which is "NaT" if there is no such day."""
    if not parts:
        return "NaT"
    if "first" in parts:
        day, month = (parts["first"], parts["second"])[:: 1 if dayfirst else -1]
    else:
        day, month = parts["day"], parts["month"].lower()
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        latest = date.today().year + YEARS_AHEAD
        year = latest - (latest - year) % 100
    with suppress(ValueError):
        number = int(month) if month.isdigit() else MONTHS.split("|").index(month) + 1
        return date(year, number, int(day)).isoformat()
    return "NaT"


def _clock(text: str) -> tuple[float, bool]:
    """Seconds from midnight in UTC, or NaN; and whether there is a zone. GMT+1 is ahead of UTC."""
    if not (found := CLOCK.fullmatch(text)):
        return np.nan if text else 0, False
    hour, minute, second, half, utc, sign, zone_hours, zone_minutes = found.groups("")
    if int(hour) > (12 if half else 23):
        return np.nan, False
    hours = int(hour) % 12 + 12 * (half in "pP") if half else int(hour)
    ahead = int(f"{sign}1") * (60 * int(zone_hours or 0) + int(zone_minutes or 0))
    return 60 * (60 * hours + int(minute) - ahead) + float(second or 0), bool(utc or sign)


def _origin(origin: str) -> date:
    try:
        return date.fromisoformat(origin)
    except (TypeError, ValueError):
        raise DataError(f"date_origin={origin!r} is not text like '1899-12-30'.") from None
