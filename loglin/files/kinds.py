"""Whether each column holds names, numbers, truth values or dates."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from loglin.files.cells import Column, is_unknown
from loglin.files.dates import DAY_COUNT, has_open_order, is_date, parse_dates
from loglin.files.headers import COUNTS, SIDES, words
from loglin.files.numbers import IDENTIFIER, is_number, parse_numbers, shown_mark
from loglin.files.scores import SCORE, refuse_date_as_score

TRUTH = {"true": True, "false": False}
PLAIN_ID = re.compile(r"0|-?[1-9][0-9]{0,14}")
# Unless the header says "date", 20240201 is a number, 10-2-14 a record and 1.2.10 a version.
DOUBTFUL_DATE = re.compile(r"\d+(\.0)?|\d\d?-\d\d?-\d\d|(\d\.\d\d?|\d\d\.\d)\.\d\d")


@dataclass(frozen=True)
class Conventions:
    """How a file writes its values. The attributes are `read_matches`' arguments."""

    text: Collection[str]
    missing: Collection[str]
    decimal: str | None
    dayfirst: bool | None
    date_origin: str | None
    separator: str | None

    def typed(self, cells: pd.DataFrame) -> pd.DataFrame:
        """A table of text, with each column as what it holds."""
        columns = [self._column(column) for _, column in cells.items()]
        file_mark = shown_mark(filter(self._holds_numbers, columns))
        return pd.DataFrame({column.name: self._read(column, file_mark) for column in columns})

    def dated(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A table whose columns have types already, with its dates as datetimes."""
        frame = frame.copy()
        for name, cells in frame.items():
            if name in self.text or pd.api.types.infer_dtype(cells) in (
                "string",
                "date",
                "integer",
            ):
                column = self._column(cells)
                if name in self.text:
                    frame[name] = _as_text(column)
                elif self._holds_dates(column):
                    frame[name] = self._dates(column)
                else:
                    frame[name] = column.cells
        return frame

    def _column(self, cells: pd.Series) -> Column:
        blank = [""] if cells.name in SIDES else ["", *self.missing]
        return Column.of(cells.mask(cells.isin(blank)))

    def _read(self, column: Column, file_mark: str | None) -> pd.Series:
        if column.name in self.text:
            return _as_text(column)
        if self._holds_dates(column):
            return self._dates(column)
        if self._holds_numbers(column):
            return self._numbers(column, file_mark)
        if {str(v).lower() for v in column.known} <= TRUTH.keys():
            truths = column.spread(
                pd.array([TRUTH.get(v.lower()) for v in column.values], "boolean")
            )
            if truths.notna().any():
                return truths if truths.hasnans else truths.astype(bool)
        return _as_text(column)

    def _holds_dates(self, column: Column) -> bool:
        if column.name in (*SIDES, *COUNTS):
            return False
        known = column.known
        if "date" in words(column.name):
            counts_days = all(DAY_COUNT.fullmatch(str(value)) for value in known)
            return bool(known) and (
                counts_days or bool(self.date_origin) or any(map(is_date, known))
            )
        dates = [v for v in known if not DOUBTFUL_DATE.fullmatch(str(v)) and is_date(v)]
        return any(isinstance(value, pd.Timestamp) for value in dates) or column.mostly(dates)

    def _holds_numbers(self, column: Column) -> bool:
        if column.name in self.text:
            return False
        if column.name in SIDES:
            return all(PLAIN_ID.fullmatch(str(value)) for value in column.values)
        if column.name in COUNTS or not column.values:
            return True
        if any(IDENTIFIER.fullmatch(value) for value in column.values if isinstance(value, str)):
            return False
        return column.mostly([value for value in column.values if is_number(value)])

    def _numbers(self, column: Column, file_mark: str | None) -> pd.Series:
        # Left as text, a covariate with one slip in it would be fitted as a factor.
        for value in column.values:
            if not (is_number(value) or is_unknown(value)):
                cure = (
                    f"Correct it, or pass missing=[{str(value)!r}] to read it as unknown, or "
                    f"text=[{column.name!r}] if the column holds labels."
                )
                column.refuse(value, "which is not a number", cure)
        mark = self.decimal or shown_mark([column]) or file_mark
        return parse_numbers(column, mark, comma_separated=self.separator == ",")

    def _dates(self, column: Column) -> pd.Series:
        if "date" not in words(column.name):
            among_scores = any(SCORE.fullmatch(str(value)) for value in column.values)
            if among_scores or words(column.name) & {"score", "result"}:
                refuse_date_as_score(column, next(filter(is_date, column.values)))
        # A spreadsheet of the other convention converts 01/02, wrongly, and leaves 13/02 as text.
        converted = [value for value in column.values if isinstance(value, pd.Timestamp)]
        left = [value for value in column.values if has_open_order(value)]
        if left and converted and all(value.day <= 12 for value in converted):
            column.refuse(
                left[0],
                "as text, among dates whose day and month the spreadsheet may have swapped",
                f"Check them and retype it, or pass text=[{column.name!r}].",
            )
        return parse_dates(column.cells, self.dayfirst, self.date_origin)


def _as_text(column: Column) -> pd.Series:
    return column.spread(pd.Series(list(map(str, column.values)), dtype=str))
