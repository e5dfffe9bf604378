"""A random term on particular rows, which may have levels and times that the fit never saw."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from loglin.data.table import Table
from loglin.data.times import parse_times
from loglin.engine.arrays import Array
from loglin.engine.effects import RandomEffects, Timed
from loglin.engine.slots import Slot
from loglin.errors import DataError
from loglin.formula.factors import Categorical, Coded, Inputs, multiplied, product_slots
from loglin.formula.syntax import Atom
from loglin.formula.transforms import Categories, factorise
from loglin.formula.variables import Variable

UNSEEN, TYPICAL = -1, -2
# In `Inputs.by_item` if some items are new: their names, in order after the others.
NEWCOMERS = "\0newcomers"
DAYS_A_YEAR = 365.25


class RandomFactor(Variable):
    """A level that the fit never saw is drawn from the population. With no column, it is 0."""

    is_optional = True

    def __init__(self, atom: Atom, table: Table, context: Mapping[str, Any]) -> None:
        super().__init__(atom, table, context)
        self.key = f"Random({self.name})"

    def read(self, table: Table) -> Array:
        if self.levels is None:
            return self._codes(self._categories(table), table)
        if not all(name in table for name in self.columns):
            return np.full(len(table), TYPICAL)
        codes, seen = factorise(self._categories(table).values)
        return np.append(self.levels.get_indexer(seen), UNSEEN)[codes]

    def continued(self, table: Table) -> "RandomFactor":
        """With the further levels that these rows have."""
        other, seen = copy(self), factorise(self._categories(table).values)[1]
        assert self.levels is not None
        if len(new := seen[~seen.isin(self.levels)]):
            other.levels = self.levels.append(new)
        return other

    def _categories(self, table: Table) -> Categories:
        value = self._evaluate(table)
        return Categories(value.values if isinstance(value, Categories) else value)


class Times(Variable):
    """Numbers, or dates as days. With no column, it is the latest that was fitted."""

    is_optional = True

    def __init__(self, atom: Atom, table: Table, context: Mapping[str, Any]) -> None:
        super().__init__(atom, table, context)
        self.key = f"{self.name} as a time"
        self.are_dates: bool | None = None
        self.earliest = self.latest = np.nan

    def read(self, table: Table) -> Array:
        if self.are_dates is not None and not all(name in table for name in self.columns):
            return np.full(len(table), self.latest)
        cells = table[self.name] if self.name in self.columns else self._evaluate(table)
        try:
            times = parse_times(pd.Series(cells, name=self.name))
        except DataError as error:
            raise DataError(f"{error} In a term, convert it with pd.to_datetime first.") from None
        table.forbid(times.isna().to_numpy(), f"{self.name} is missing", "Fill it in.")
        are_dates = times.dtype.kind == "M"
        days = (
            times.to_numpy("M8[us]").astype(float) / 864e8 if are_dates else times.to_numpy(float)
        )
        table.forbid(np.isinf(days), f"{self.name} is infinite", "Correct it.")
        if self.are_dates is None:
            self.are_dates, self.earliest, self.latest = are_dates, days.min(), days.max()
        if are_dates != self.are_dates and len(days):
            kind = "dates" if self.are_dates else "numbers"
            raise DataError(f"{self.name} held {kind} when it was fitted. Give {kind} here too.")
        return days

    def continued(self, table: Table) -> "Times":
        other = copy(self)
        other.latest = self.read(table).max()
        return other

    def shown(self, times: Array) -> pd.Index:
        if self.are_dates:
            return pd.Index(np.round(times * 864e2).astype("M8[s]"))
        return pd.Index(times.astype(np.int64) if (times % 1 == 0).all() else times)


class RandomLevels(Categorical):
    """Every level has its own effect. An unseen one has the index after the last."""

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        codes = inputs.by_row[self.variable.key].astype(np.int32)
        if codes.min(initial=0) >= 0:
            return [Slot(codes)]
        index = np.where(codes == UNSEEN, len(self.names(False)), codes.clip(0))
        return [Slot(index, 1.0 * (codes != TYPICAL))]


def unit_slots(factors: Sequence[Coded], inputs: Inputs) -> Iterator[tuple[Slot, Any]]:
    """The columns of a product of factors, each with the rows in which some level is unseen."""
    found, stride = [(Slot(0), False)], 1
    for factor, _ in factors:
        count = len(factor.names(False))
        found = [
            (multiplied(earlier, own, stride), is_unseen | (own.index >= count))  # type: ignore[misc]
            for own in factor.slots(inputs, False)
            for earlier, is_unseen in found
        ]
        stride *= count
    return iter(found)


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Each column of a term is a *unit*, with one effect, or one at each level or time.

    Spare units follow, which no datum touches. Any that the fit never saw takes one of those, and
    so has the population's mean and variance.

    Attributes:
        spare: The spare units of this use of the term: one for each of its slots.
        by: The products of factors whose columns have correlated effects.
        others: The names of further units, after the term's own, that a known covariance has.
    """

    effects: RandomEffects
    spare: range
    by: tuple[tuple[Coded, ...], ...] = ()
    time: Times | None = None
    others: tuple[Any, ...] = ()

    @property
    def is_plain(self) -> bool:
        """Whether a unit has just one effect."""
        return not (self.by or self.time)

    @property
    def keys(self) -> set[str]:
        """Those of the variables that it reads beside the term's factors."""
        factors = (factor for own in self.by for factor, _ in own if hasattr(factor, "variable"))
        return {f.variable.key for f in factors} | ({self.time.key} if self.time else set())

    def loadings(self, factors: Sequence[Coded], inputs: Inputs) -> list[Array]:
        """Those of its columns, among which are those of all its slots."""
        inputs = inputs.take(slice(1))
        levels = list(self._levels(inputs)) or [Slot(0)]
        return [
            one.loading * own.loading for own, _ in unit_slots(factors, inputs) for one in levels
        ]

    def slots(self, factors: Sequence[Coded], inputs: Inputs) -> list[Slot]:
        effects, found = self.effects, []
        for at, (slot, is_unseen) in enumerate(unit_slots(factors, inputs)):
            if not slot.loading.any():
                continue
            if np.any(is_unseen):
                slot = slot._replace(index=self._placed(slot, is_unseen, at, factors, inputs))
            if isinstance(effects, Timed) and self.time:
                units = np.broadcast_to(slot.index, inputs.rows)
                pieces = effects.read(units, inputs.by_row[self.time.key])
                found += [multiplied(slot._replace(index=0), Slot(*own), 1) for own in pieces]
            elif self.by:
                levels = self._levels(inputs)
                found += [multiplied(own, slot, effects.sd_count) for own in levels]
            else:
                found.append(slot)
        first = int(effects.members[0])
        return [slot._replace(index=slot.index + first) for slot in found]

    def _placed(
        self, slot: Slot, is_unseen: Array, at: int, factors: Sequence[Coded], inputs: Inputs
    ) -> Array:
        units = np.where(is_unseen, self.spare[at % len(self.spare)], slot.index)
        if self.others:
            count, names = len(factors[0][0].names(False)), inputs.by_item[NEWCOMERS]
            known = pd.Index(map(str, self.others)).get_indexer(pd.Index(map(str, names)))[
                np.maximum(slot.index - count, 0)
            ]
            units = np.where(is_unseen & (known >= 0), count + known, units)
        return units

    def _levels(self, inputs: Inputs) -> Iterator[Slot]:
        start = 0
        for factors in self.by:
            yield from product_slots(factors, inputs, start)
            start += int(np.prod([len(factor.names(reduced)) for factor, reduced in factors]))
