"""Whether each column holds names, numbers, truth values or dates, and reading it as such."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from loglin.data.columns import Column
from loglin.data.headers import COUNTS, SIDES, words
from loglin.data.times import DATE, DAY_COUNT, OPEN_ORDER, read_dates
from loglin.engine.arrays import Array


def _number_pattern(mark: str, grouping: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping} ']\d{{3}})+)"
    return "[-+\u2212]?" + rf"(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf(inity)?)"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
ANY_NUMBER = "|".join(NUMBER.values())
WHOLE = r"[-+]?\d{1,15}"
# As a number, 007 would lose its zeros, and a long id its last digits.
IDENTIFIER = r"0\d+|\d{16,}"
PLAIN_ID = r"0|-?[1-9][0-9]{0,14}"
# Unless the header says "date", 20240201 is a number, 10-2-14 a record and 1.2.10 a version.
DOUBTFUL_DATE = r"\d+(\.0)?|\d\d?-\d\d?-\d\d|(\d\.\d\d?|\d\d\.\d)\.\d\d"
SCORE = r"(\d+(?:\.\d+)?) ?" + "[-:\u2010-\u2015\u2212]" + r" ?(\d+(?:\.\d+)?)"
SCORE_AS_DATE = (
    "which looks like a score that a spreadsheet turned into a date or a time",
    "Format the column as text and enter the scores again.",
)


@dataclass(frozen=True)
class Conventions:
    """How a file writes its values. The attributes are `read_matches`' arguments."""

    text: Collection[str]
    missing: Collection[str]
    decimal: str | None
    dayfirst: bool | None
    date_origin: str | None
    separator: str | None

    def typed(self, table: Iterable[Column]) -> pd.DataFrame:
        """Columns of text, each as what it holds."""
        columns = [c.keep(~c.values.isin(self._blanks(c.name)).to_numpy()) for c in table]
        file_mark = _shown_mark(filter(self._holds_numbers, columns))
        read = {column.name: self._read(column, file_mark) for column in columns}
        return pd.DataFrame({n: c.reset_index(drop=True) for n, c in read.items()}, copy=False)

    def dated(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A table whose columns have types already, with its dates as datetimes."""
        frame = frame.copy()
        for name, cells in frame.items():
            holds = pd.api.types.infer_dtype(cells)
            if name in self.text or holds in ("string", "date", "integer"):
                cells = frame[name] = cells.mask(cells.isin(["", *self._blanks(name)]))
                if name in self.text or (name in SIDES and holds == "string"):
                    frame[name] = (column := Column.of(cells)).spread(column.values.values)
                elif holds != "integer" or "date" in words(name):
                    column = Column.of(cells)
                    frame[name] = self._dates(column) if self._holds_dates(column) else cells
        return frame.reset_index(drop=True)

    def _blanks(self, name: str) -> Collection[str]:
        return () if name in SIDES else self.missing

    def _read(self, column: Column, file_mark: str | None) -> pd.Series:
        if column.name not in self.text:
            if self._holds_dates(column):
                return self._dates(column)
            if self._holds_numbers(column):
                return self._numbers(column, file_mark)
            if column.known.any() and column.spelt("true|false")[column.known].all():
                truths = column.spread(pd.arrays.BooleanArray(column.spelt("true"), ~column.known))
                return truths if truths.hasnans else truths.astype(bool)
        return column.spread(column.values.values)

    def _holds_dates(self, column: Column) -> bool:
        if column.name in (*SIDES, *COUNTS) or not column.known.any():
            return False
        dates = column.spelt(DATE)
        if "date" in words(column.name):
            counts_days = column.spelt(DAY_COUNT)[column.known].all()
            return bool(self.date_origin or dates.any() or counts_days)
        if dates.any():
            dates = dates & ~column.spelt(DOUBTFUL_DATE)
        return bool((dates & column.typed).any()) or column.mostly(dates)

    def _holds_numbers(self, column: Column) -> bool:
        if column.name in self.text:
            return False
        if column.name in SIDES:
            return bool(column.spelt(PLAIN_ID).all())
        if column.name in COUNTS or column.values.empty:
            return True
        point, comma = _marks(column).values()
        return column.mostly(point | comma) and not column.spelt(IDENTIFIER).any()

    def _numbers(self, column: Column, file_mark: str | None) -> pd.Series:
        """Integers if every cell is written as one, otherwise floats."""
        column = column.keep(column.known)
        marks = _marks(column)
        # Left as text, a covariate with one slip in it would be fitted as a factor.
        cure = "Correct it, or pass missing=[{value}] if it is unknown or text=[{name}] if a label."
        column.forbid(~(marks["."] | marks[","]), "which is not a number", cure)
        mark = self.decimal or _shown_mark([column]) or file_mark
        if mark is None:
            # Where commas separate the fields, a point is a decimal point.
            marked = column.spelt(".*,.*" if self.separator == "," else ".*[.,].*")
            cure = "Pass decimal='.' or decimal=',' for the mark that comes before a fraction."
            in_doubt = marked & marks["."] & marks[","] & ~column.typed
            column.forbid(in_doubt, "which can be read in two ways", cure)
        mark = mark or "."
        cure = "Write every number in the column the same way, or pass the other mark."
        column.forbid(~marks[mark], f"which is not a number with decimal={mark!r}", cure)
        numbers = np.empty(len(column.values))
        for which, own in ((column.typed, "."), (~column.typed, mark)):
            numbers[which] = _floats(column.values[which], own)
        is_whole = (numbers == numbers.round()).all() and (abs(numbers) < 1e15).all()
        is_whole = is_whole and len(numbers) and not column.spelt(f".*[{mark}e].*").any()
        return column.spread(numbers.astype(np.int64) if is_whole else numbers)

    def _dates(self, column: Column) -> pd.Series:
        dates, named = column.spelt(DATE), words(column.name)
        if "date" not in named and (named & {"score", "result"} or column.spelt(SCORE).any()):
            column.forbid(dates, *SCORE_AS_DATE)
        # A spreadsheet of the other convention converts 01/02, wrongly, and leaves 13/02 as text.
        converted = column.values[column.typed & column.spelt(r"\d{4}-.*")]
        if len(converted) and (converted.str[8:10] <= "12").all():
            column.forbid(
                column.spelt(OPEN_ORDER),
                "as text, among dates whose day and month the spreadsheet may have swapped",
                "Check them and retype it, or pass text=[{name}].",
            )
        return read_dates(column, self.dayfirst, self.date_origin)


def _marks(column: Column) -> dict[str, Array]:
    """Which values are numbers with each decimal mark. A workbook's own are with either."""
    point = column.spelt(NUMBER["."])
    return {".": point, ",": np.where(column.typed, point, column.spelt(NUMBER[","]))}


def _shown_mark(columns: Iterable[Column]) -> str | None:
    """The decimal mark, if some numbers allow only it and none allows only the other."""
    marks = [_marks(column) for column in columns]
    shown = [one for one, other in (".,", ",.") if any((m[one] & ~m[other]).any() for m in marks)]
    return shown[0] if len(shown) == 1 else None


def _floats(texts: pd.Series, mark: str) -> Array:
    ungrouped = str.maketrans(f"{mark}\u2212", ".-", " '" + ".,".replace(mark, ""))
    return np.array("\n".join(texts.tolist()).translate(ungrouped).split(), float)
