"""A table's values as the text that every report shows."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Figure(str):
    """Formatted text that came from a number, and not from the user's data."""


class WithError(NamedTuple):
    """An estimate and its standard error, for one cell."""

    estimate: float
    se: float


def text_rows(table: pd.DataFrame, digits: int = 3) -> list[list[str]]:
    """The header and the rows, with the index first."""
    labels = [", ".join(map(str, k)) if isinstance(k, tuple) else str(k) for k in table.index]
    columns = [[str(table.index.name or ""), *labels]]
    for name, column in table.items():
        columns.append([str(name), *(shown(value, name, digits) for value in column)])
    return [list(row) for row in zip(*columns, strict=True)]


def shown(value: Any, column: Any, digits: int) -> str:
    if isinstance(value, WithError):
        estimate, se = (shown(own, "estimate", digits) for own in value)
        return Figure(f"{estimate} ({se})" if value.se > 0 else estimate)
    if value is None:
        return Figure()
    if value is pd.NA or (isinstance(value, float | np.floating) and np.isnan(value)):
        return Figure("NaN")
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float | np.number):
        return str(value)
    if not isinstance(value, float | np.floating):
        return Figure(value)
    value, smallest = float(value), 10.0**-digits
    if column == "p_value" and value < smallest:
        return Figure(f"<{smallest:.{digits}f}")
    # A coefficient can be tiny because of its units; anything else that small is 0.
    has_units = column in ("estimate", "se", "lower", "upper")
    if abs(value) >= 1e7 or (has_units and 1e-14 < abs(value) < smallest):
        return Figure(f"{value:.{max(digits - 1, 0)}e}")
    return Figure(f"{value:z.{digits}f}")
