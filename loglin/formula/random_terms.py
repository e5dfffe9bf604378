"""The factors of `Random` and `RandomWalk`, which can read levels that the fit never saw."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.engine.slots import Slot
from loglin.errors import DataError
from loglin.formula.factors import Categorical, Inputs
from loglin.formula.syntax import Atom
from loglin.formula.transforms import Categories, factorise
from loglin.formula.variables import Variable


class RandomFactor(Variable):
    """A level that the fit never saw, or no column at all, has the population's effect: 0."""

    is_optional = True

    def __init__(self, atom: Atom, table: Table, context: Mapping[str, Any]) -> None:
        super().__init__(atom, table, context)
        self.key = f"Random({self.name})"

    def read(self, table: Table) -> Array:
        if self.levels is None:
            return self._codes(self._categories(table), table)
        if not all(name in table for name in self.columns):
            return np.full(len(table), -1)
        codes, seen = factorise(self._categories(table).values)
        return np.append(self.levels.get_indexer(seen), -1)[codes]

    def _categories(self, table: Table) -> Categories:
        value = self._evaluate(table)
        return Categories(value.values if isinstance(value, Categories) else value)


class Periods(Variable):
    """Numbered periods. One that the fit never saw takes the last before it, or the first."""

    def __init__(self, atom: Atom, table: Table, context: Mapping[str, Any]) -> None:
        super().__init__(atom, table, context)
        self.key = f"RandomWalk({self.name})"

    def read(self, table: Table) -> Array:
        value = self._evaluate(table)
        if getattr(value, "dtype", np.dtype(float)).kind == "M" or _spells_dates(value):
            raise DataError(f"Periods are numbers. Make a column such as the year of {self.name}.")
        times = self.as_numbers(value, table)[:, 0]
        if self.levels is None:
            seen = np.unique(times)
            self.levels = pd.Index(seen.astype(np.int64) if (seen % 1 == 0).all() else seen)
        return (np.searchsorted(self.levels, times, side="right") - 1).clip(0)


def _spells_dates(values: Any) -> bool:
    return isinstance(values, pd.Series) and bool(
        re.match(r"\d+[-/]\d+[-/]\d", str(values.head(1).squeeze()))
    )


class RandomLevels(Categorical):
    """Every level has its own effect, and code -1 has none."""

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        codes = inputs.by_row[self.variable.key]
        return [
            Slot(codes.clip(0).astype(np.int32), None if codes.min(initial=0) >= 0 else codes >= 0)
        ]
