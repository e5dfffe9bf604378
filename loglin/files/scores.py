"""Both sides' scores in one cell."""

import re
from datetime import date, time, timedelta
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from loglin.files.cells import Column, is_unknown, tidy

SCORE = re.compile(r"(\d+(?:\.\d+)?) ?[-:\u2010-\u2015\u2212] ?(\d+(?:\.\d+)?)")
# What a spreadsheet saves for 2-1 or 2:1: 02-Jan, Feb-01, 2024-02-01, 02:01:00.
CONVERTED = re.compile(r"\d+-[A-Za-z]{3}|[A-Za-z]{3}-\d+|\d+[-/:]\d+[-/:]\d+.*")


def parse_scores(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    column = Column.of(cells)
    pairs = np.array([_pair(column, value) for value in column.values], float).reshape(-1, 2)
    if (pairs == pairs.round()).all():
        pairs = pairs.astype(np.int64)
    return column.spread(pairs[:, 0]), column.spread(pairs[:, 1])


def refuse_date_as_score(column: Column, value: Any) -> NoReturn:
    column.refuse(
        value,
        "which looks like a score that a spreadsheet turned into a date or a time",
        "Format the column as text and enter the scores again.",
    )


def _pair(column: Column, value: Any) -> tuple[float, float]:
    text = tidy(str(value))
    if re.fullmatch(r"(1/2|½) ?[-:\u2010-\u2015] ?\1", text):
        return 0.5, 0.5
    if found := SCORE.fullmatch(text):
        return float(found[1]), float(found[2])
    if not text or is_unknown(text):
        return np.nan, np.nan
    if isinstance(value, date | time | timedelta) or CONVERTED.fullmatch(text):
        refuse_date_as_score(column, value)
    cure = f"Correct it, or blank it if there is no result: missing=[{text!r}] in read_matches."
    column.refuse(value, "which is not a score like '24-17'", cure)
