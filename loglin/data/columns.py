"""A column of cells, whose distinct values are each read once, and messages that point at one."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from loglin.data.table import clean_text, distinct_values, plain
from loglin.engine.arrays import Array
from loglin.errors import DataError

INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
# Autocorrect curls apostrophes, and East Asian keyboards type full-width letters and digits.
PLAIN_FORMS = {0x2018: "'", 0x2019: "'"} | {ord("\uff01") + n: chr(ord("!") + n) for n in range(94)}
# These mean "unknown" among numbers and dates only: among names, NA is Namibia.
UNKNOWN = "na|#?n/a|nan|null|none|[-\u2013\u2014?.]|#(div/0|value|ref|num|null|name)[!?]"


def tidy(text: str) -> str:
    """Text that looks the same is the same: one Unicode form, and no stray spaces."""
    return clean_text(unicodedata.normalize("NFC", INVISIBLE.sub("", text).translate(PLAIN_FORMS)))


@dataclass(frozen=True, eq=False)
class Column:
    """Cells as tidy text. Masks and readings have an entry for each value, not for each row."""

    name: Any
    index: pd.Index  # Named "line" if it holds a file's line numbers.
    codes: Array  # Each row's place among the values, or -1 if it is blank.
    values: pd.Series
    typed: Array  # Which values came as numbers or dates, so that their spelling is not in doubt.
    _matched: dict[str, Array] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, cells: pd.Series) -> Self:
        codes, distinct = distinct_values(cells)
        distinct, typed = distinct.astype(object), np.zeros(len(distinct), bool)
        if pd.api.types.infer_dtype(distinct) != "string":
            typed = np.array([not isinstance(value, str) for value in distinct], bool)
            distinct = [str(int(v) if isinstance(v, float) and v % 1 == 0 else v) for v in distinct]
        values = pd.Series(distinct, dtype=str, copy=True)
        untidy = ~values.str.fullmatch("[!-~]+( [!-~]+)*").to_numpy(bool)
        if untidy.any() or typed.any():
            values[untidy] = [tidy(text) or None for text in values[untidy].tolist()]
            merged, values = pd.factorize(values)
            codes, typed = np.append(merged, -1)[codes], np.isin(range(len(values)), merged[typed])
        return cls(cells.name, cells.index, codes, pd.Series(values, dtype=str), typed)

    def keep(self, kept: Array) -> Self:
        """The column with every other value blank."""
        if kept.all():
            return self
        codes = np.append(np.where(kept, kept.cumsum() - 1, -1), -1)[self.codes]
        values = self.values[kept].reset_index(drop=True)
        return replace(self, codes=codes, values=values, typed=self.typed[kept])

    def spelt(self, pattern: str) -> Array:
        """Which values the pattern matches whole, in either case."""
        if pattern not in self._matched:
            found = self.values.str.fullmatch(f"(?:{pattern})", case=False)
            self._matched[pattern] = found.to_numpy(bool)
        return self._matched[pattern]

    @property
    def known(self) -> Array:
        return ~self.spelt(UNKNOWN)

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def mostly(self, which: Array) -> bool:
        """Whether these values fill over half of the cells that are known."""
        return bool(2 * self.counts[which].sum() > self.counts[self.known].sum())

    def rows(self, which: Any) -> Array:
        """Whether each row holds one of these values."""
        return np.append(which, False)[self.codes] if which.any() else self.codes < -1

    def spread(self, readings: Any) -> pd.Series:
        """The column with a reading in place of each value."""
        cells = pd.api.extensions.take(readings, self.codes, allow_fill=True)
        return pd.Series(cells, self.index, name=self.name, copy=False)

    def first(self, which: Array) -> tuple[str, str]:
        """The first of these values, and where it is."""
        row, unit = self.rows(which).argmax(), "line" if self.index.name == "line" else "row"
        return self.values[self.codes[row]], f"{unit} {plain(self.index[row])!r}"

    def forbid(self, which: Array, problem: str, cure: str) -> None:
        """Refuse the first of these values. The cure may mention {value} and {name}."""
        if which.any():
            value, place = self.first(which)
            cure = cure.format(value=repr(value), name=repr(self.name))
            raise DataError(f"Column {self.name!r} holds {value!r} in {place}, {problem}. {cure}")
