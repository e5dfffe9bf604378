"""Each partition condenses its matches to one row for each kind, and the rows merge in a tree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import dask
import numpy as np
import pandas as pd

from loglin.contests.declaration import Declaration
from loglin.contests.matches import Results
from loglin.data.table import Table
from loglin.engine.arrays import Array, ratio
from loglin.errors import LimitError
from loglin.formula.variables import Variable

REPEATS, MASS = "(repeats)", "(mass)"
FAN_IN = 8
MOST_ROWS = 7_000_000


@dataclass(frozen=True, eq=False)
class Pooling:
    """Rows are of one kind if they have the same outcomes and agree in the columns `exact`.

    Attributes:
        averaged: The columns with too many values to pool by, of which a kind keeps the mean.
        doubtful: The variables that might depend on other rows, which each partition checks.
    """

    model: Declaration
    aliases: Mapping[str, str]
    exact: Sequence[str]
    averaged: Sequence[str]
    doubtful: Sequence[Variable]

    def of(self, partitions: Sequence) -> Table:
        level = [dask.delayed(self._first)(partition) for partition in partitions]
        while len(level) > 1:
            batches = [level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN)]
            level = [dask.delayed(self._merge)(batch) for batch in batches]
        return Table(level[0].compute(), self.aliases)

    def _first(self, frame: pd.DataFrame) -> pd.DataFrame:
        table = Table(frame, self.aliases)
        if self.doubtful and len(table) and (played := Results.of(self.model, table).played).any():
            for variable in self.doubtful:
                variable.check(table.take(played))
        return self._condense(frame)

    def _merge(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        return self._condense(pd.concat(frames))

    def _condense(self, frame: pd.DataFrame) -> pd.DataFrame:
        if frame.empty:
            return frame.assign(**{REPEATS: 0.0, MASS: 0.0})
        table = Table(frame, self.aliases)
        results = Results.of(self.model, table)
        kind = self._kinds(table, results)
        if kind.max() >= MOST_ROWS:
            raise LimitError(
                f"The matches pool to over {MOST_ROWS:,} kinds, which one process must hold. "
                "Use fewer factors, or fit them in memory."
            )
        example = np.empty(kind.max() + 1, dtype=np.intp)
        example[kind[::-1]] = np.arange(len(kind))[::-1]
        repeats = table.numbers(REPEATS) if REPEATS in table else np.ones(len(kind))
        copies = 1.0 if results.copies is None else np.nan_to_num(results.copies)
        mass = table.numbers(MASS) if MASS in table else results.played * copies
        columns = {REPEATS: np.bincount(kind, repeats), MASS: np.bincount(kind, mass)}
        for name in self.averaged:
            values = table.numbers(name)
            table.forbid(
                (mass > 0) & ~np.isfinite(values), f"{name} is missing or infinite", "Correct it."
            )
            mean = ratio(np.bincount(kind, np.where(mass > 0, mass * values, 0)), columns[MASS])
            columns[table.source(name)] = np.where(columns[MASS] > 0, mean, values[example])
        return frame.iloc[example].assign(**columns)

    def _kinds(self, table: Table, results: Results) -> Array:
        keys = [results.played, results.reading.to_come, *(table[name] for name in self.exact)]
        for block, tally in zip(self.model.layout.blocks, results.reading.tallies, strict=True):
            counts = [table[o.count] for o in block.outcomes.values() if o.count]
            keys += counts or [tally.pattern, tally.incomplete]
        keys += [row for values in results.reading.measured.values() for row in values]
        kind, size = np.zeros(len(table), dtype=np.int64), 1
        for key in keys:
            codes, distinct = pd.factorize(key, use_na_sentinel=False)
            if size * len(distinct) > 2**62:
                kind, size = pd.factorize(kind)[0], len(kind)
            kind, size = kind * len(distinct) + codes, size * len(distinct)
        return pd.factorize(kind)[0]
