"""A file's cells, and messages that say where one is."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import pandas as pd

from loglin.errors import DataError
from loglin.formula.table import clean_text, distinct_values, plain

INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
# Autocorrect curls apostrophes, and East Asian keyboards type full-width letters and digits.
PLAIN_FORMS = {0x2018: "'", 0x2019: "'"} | {ord("\uff01") + n: chr(ord("!") + n) for n in range(94)}
# These mean "unknown" among numbers and dates only: among names, NA is Namibia.
UNKNOWN = frozenset(["na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2013", "\u2014", "?", "."])


@lru_cache(maxsize=2**14)
def tidy(text: str) -> str:
    """Text that looks the same is the same: one Unicode form, and no stray spaces."""
    return clean_text(unicodedata.normalize("NFC", INVISIBLE.sub("", text).translate(PLAIN_FORMS)))


def is_unknown(value: Any) -> bool:
    return isinstance(value, str) and value.casefold() in UNKNOWN


class Row(NamedTuple):
    """Cells are text, "" if empty, or a workbook's own fractions and dates."""

    line: int
    cells: list[Any]

    @property
    def filled(self) -> list[Any]:
        return [cell for cell in self.cells if cell != ""]


@dataclass(frozen=True, eq=False)
class Column:
    """A column whose distinct values are each read once.

    Attributes:
        cells: Missing where blank. The index is named "line" if it holds a file's line numbers.
        values: The distinct values, in order of appearance.
    """

    cells: pd.Series
    codes: np.ndarray
    values: list[Any]

    @classmethod
    def of(cls, cells: pd.Series) -> Self:
        codes, distinct = distinct_values(cells)
        return cls(cells, codes, distinct.tolist())

    @property
    def name(self) -> Any:
        return self.cells.name

    @property
    def known(self) -> list[Any]:
        return [value for value in self.values if not is_unknown(value)]

    def mostly(self, values: list[Any]) -> bool:
        """Whether these values fill over half of the cells that are known."""
        return 2 * self.cells.isin(values).sum() > self.cells.isin(self.known).sum()

    def spread(self, readings: Any) -> pd.Series:
        """The column with a reading in place of each distinct value."""
        return pd.Series(readings).reindex(self.codes).set_axis(self.cells.index).rename(self.name)

    def place(self, value: Any) -> str:
        label = self.cells.index[np.argmax(self.codes == self.values.index(value))]
        return f"{'line' if self.cells.index.name == 'line' else 'row'} {plain(label)!r}"

    def refuse(self, value: Any, problem: str, cure: str) -> NoReturn:
        where = f"Column {self.name!r} holds {str(value)!r} in {self.place(value)}"
        raise DataError(f"{where}, {problem}. {cure}")
