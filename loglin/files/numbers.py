"""Numbers written with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from loglin.files.cells import Column, is_unknown


def _pattern(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping} ']\d{{3}})+)"
    unsigned = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf(inity)?"
    return re.compile(rf"[-+\u2212]?({unsigned})", re.IGNORECASE)


NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
WHOLE = re.compile(r"[-+]?\d{1,15}")
# As a number, 007 would lose its zeros, and a long id its last digits.
IDENTIFIER = re.compile(r"0\d+|\d{16,}")


def marks(value: Any) -> list[str]:
    """The decimal marks with which a value is a number."""
    if not isinstance(value, str):
        return list(NUMBER) if isinstance(value, float) else []
    return [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(value)]


def is_number(value: Any) -> bool:
    return bool(marks(value))


def shown_mark(columns: Iterable[Column]) -> str | None:
    """The decimal mark, if some numbers allow only it and none allows only the other."""
    shown = {found[0] for c in columns for value in c.values if len(found := marks(value)) == 1}
    return shown.pop() if len(shown) == 1 else None


def parse_numbers(column: Column, mark: str | None, comma_separated: bool) -> pd.Series:
    """Integers if every cell is written as one, otherwise floats."""
    if mark is None:
        _refuse_doubt(column, comma_separated)
    mark = mark or "."
    readings = []
    for value in column.values:
        if mark not in marks(value) and not is_unknown(value):
            column.refuse(
                value,
                f"which is not a number with decimal={mark!r}",
                "Write every number in the column the same way, or pass the other mark.",
            )
        readings.append(np.nan if is_unknown(value) else _number(value, mark))
    whole = bool(readings) and all(WHOLE.fullmatch(str(value)) for value in column.values)
    return column.spread(np.array(readings, dtype=np.int64 if whole else float))


def _refuse_doubt(column: Column, comma_separated: bool) -> None:
    for value in column.known:
        # Where commas separate the fields, a point is a decimal point.
        if len(marks(value)) < 2 or (comma_separated and "," not in value):
            continue
        if (point := _number(value, ".")) != (comma := _number(value, ",")):
            cure = f"Pass decimal='.' for {point:g} or decimal=',' for {comma:g}."
            column.refuse(value, "which can be read in two ways", cure)


def _number(value: str | float, mark: str) -> float:
    if isinstance(value, float):
        return value
    ungrouped = re.sub(f"[{',' if mark == '.' else '.'} ']", "", value)
    return float(ungrouped.replace(",", ".").replace("\u2212", "-"))
