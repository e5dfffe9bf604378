"""Weights by which old matches count for less."""

from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from loglin.data.columns import Column
from loglin.data.times import parse_times, read_dates
from loglin.errors import DataError, ModelError

DAY = pd.Timedelta(days=1)


def decay_weights(
    times: Any, half_life: Any, *, now: Any = None, dayfirst: bool | None = None
) -> pd.Series:
    """Each match's `influence`: 1 at the time `now`, and halved for each `half_life` before it.

    A later match has weight 0, so that a fit knows only what was known then. A blank time has a
    blank weight, which a fit accepts for a fixture and refuses for a match with a result.

    Args:
        times: Dates, as text or not; or numbers, such as rounds or years.
        half_life: For dates, a number of days or a `timedelta`; for numbers, in their own unit.
        now: The latest of the times by default.
        dayfirst: Whether 03/04/2024 is in April, where the dates leave that open.

    Returns:
        The weights, with the index of `times` if it is a Series.

    Examples:
        >>> ll.decay_weights([2020, 2021, 2022], half_life=1).tolist()
        [0.25, 0.5, 1.0]
    """
    if np.ndim(np.array(times, dtype=object) if isinstance(times, list) else times) != 1:
        raise DataError("times is a column of dates or numbers, such as matches['date'].")
    column = pd.Series(times, name=getattr(times, "name", None) or "times")
    is_span = isinstance(half_life, timedelta | np.timedelta64)
    span = pd.Timedelta(half_life) / DAY if is_span else half_life
    if not (_is_number(span) and span > 0):
        raise ModelError(
            f"half_life is {half_life!r}, but must be a positive number or a timedelta. "
            "With dates, a number counts days."
        )
    column = parse_times(column, dayfirst)
    if column.isna().all():
        ages = pd.Series(np.nan, column.index)
    elif column.dtype.kind == "M":
        ages = _ages_in_days(column, now, dayfirst)
    elif is_span or not (now is None or (_is_number(now) and np.isfinite(now))):
        raise ModelError("The times are numbers, so half_life and now must be numbers too.")
    else:
        ages = (column.max() if now is None else now) - column
    return (0.5 ** (ages.clip(lower=0) / span)).mask(ages < 0, 0.0).rename("weight")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)


def _ages_in_days(dates: pd.Series, now: Any, dayfirst: bool | None) -> pd.Series:
    if now is None:
        return (dates.max() - dates) / DAY
    if pd.api.types.is_list_like(now):
        raise ModelError(f"now is {now!r}, but must be one date such as '2024-02-01'.")
    moment = read_dates(Column.of(pd.Series([now], name="now")), dayfirst).iloc[0]
    if pd.isna(moment):
        raise ModelError(f"now is {now!r}, but must be a date such as '2024-02-01'.")
    if (moment.tz is None) != (dates.dt.tz is None):
        raise DataError("Give a time zone to both now and the times, or to neither.")
    return (moment - dates) / DAY
