"""The factors that only paired comparisons have, and the sets of strengths that they make."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from loglin.contests.lineups import Lineups
from loglin.engine.arrays import Array
from loglin.engine.part import LOG_OF_NOTHING
from loglin.engine.slots import Slot
from loglin.formula.factors import Categorical, Factor, Inputs, multiplied
from loglin.formula.tree import Linear, Sum


class ItemFactor(Factor):
    """A factor that says how good each item is.

    Attributes:
        name: That of the strength to which it adds.
        sides: 0 for the first side, 1 for the second.
        sign: -1 if an item is the worse for more of that strength, and 0 if neither.
        seat: The one member of a side that it is about, if not all.
        averages: Whether a side has the mean of its members, and not their sum.
    """

    is_shared = True
    name: str
    sides: tuple[int, ...]
    sign: float
    seat: int | None
    averages: bool
    score: str

    def _members(self, inputs: Inputs) -> Iterator[tuple[Array, Slot]]:
        """Each seat's items, and a slot with their share and their side's loading."""
        for side in self.sides:
            for items, share in Lineups.of(inputs).members(side, self.seat, self.averages):
                yield items, Slot(0, share, inputs.by_outcome[self.score][:, [side]])


@dataclass(frozen=True, eq=False)
class Strength(ItemFactor):
    """A parameter for each item, loaded by what the outcome gives the item's side.

    Attributes:
        score: The key of the two-sided values in `Inputs.by_outcome`.
    """

    name: str
    labels: list[str]
    score: str
    sides: tuple[int, ...] = (0, 1)
    sign: float = 1.0
    seat: int | None = None
    averages: bool = False

    @property
    def is_numeric(self) -> bool:  # type: ignore[override]
        return len(self.sides) > 1

    def names(self, reduced: bool) -> list[str]:
        return self.labels

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        return [slot._replace(index=items) for items, slot in self._members(inputs)]


@dataclass(frozen=True, eq=False)
class Trait(ItemFactor):
    """Strength that is linear in a covariate of the items.

    Attributes:
        own: If it is blank for some, such as `lacking`: each item's column of its own, or -1.
    """

    key: str
    labels: list[str]
    score: str
    sides: tuple[int, ...] = (0, 1)
    name: str = "strength"
    sign: float = 1.0
    own: Array | None = None
    lacking: Any = None
    seat: int | None = None
    averages: bool = False
    is_numeric = True

    def names(self, reduced: bool) -> list[str]:
        return self.labels

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        slots = []
        for items, member in self._members(inputs):
            found = [Slot(k, x[items]) for k, x in enumerate(inputs.by_item[self.key].T)]
            if self.own is not None and self.own.max() >= 0:
                own = self.own.take(items, mode="clip")
                found.append(Slot(np.where(own < 0, self.own.max(), own), 1.0 * (own >= 0)))
            slots += [multiplied(member, slot, 1) for slot in found]
        return slots


@dataclass(frozen=True, eq=False)
class Present(Factor):
    """1 where a seat is taken, and 0 where it is blank."""

    side: int
    seat: int | None

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        return [Slot(0, share) for _, share in Lineups.of(inputs).members(self.side, self.seat)]


@dataclass(frozen=True, eq=False)
class Attribute(Factor):
    """Columns that depend on the outcome alone."""

    key: str
    labels: list[str]
    is_shared: bool = False

    def names(self, reduced: bool) -> list[str]:
        return self.labels

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        columns = inputs.by_outcome[self.key].T
        return [Slot(index, None, column[:, None]) for index, column in enumerate(columns)]


@dataclass(frozen=True, eq=False)
class OutcomeLevels(Factor):
    """A factor of the outcome, such as a block's own name. Other blocks' cells have no level."""

    key: str
    levels: Categorical
    spans_intercept = True

    def names(self, reduced: bool) -> list[str]:
        return self.levels.names(reduced)

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        columns = (inputs.by_outcome[self.key] @ self.levels.coding(reduced)[1]).T
        return [Slot(index, None, column[:, None]) for index, column in enumerate(columns)]


@dataclass(frozen=True, eq=False)
class Advantage(Factor):
    """A shift in the difference in strength, perhaps times a covariate of the match."""

    labels: list[str]
    covariate: Factor | None
    is_shared = True

    def names(self, reduced: bool) -> list[str]:
        return self.labels

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        half_lead = inputs.by_outcome["advantage"]
        slots = self.covariate.slots(inputs, False) if self.covariate else [Slot(0)]
        return [slot._replace(loading=slot.loading * half_lead) for slot in slots]


@dataclass(frozen=True, eq=False)
class CellCovariate(Factor):
    """An expression of both the outcome and the match, held as a column for each outcome."""

    key: str

    def names(self, reduced: bool) -> list[str]:
        return [self.key]

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        columns, cells = inputs.by_row[self.key].T, inputs.by_outcome["cell"].T
        return [Slot(0, v, c[:, None]) for v, c in zip(columns, cells, strict=True) if np.any(v)]


@dataclass(frozen=True, eq=False)
class Barred(Factor):
    """What takes away all chance from some outcomes, in the matches that fail a condition."""

    key: str
    outcomes: Array

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        return [Slot(0, (1 - inputs.by_row[self.key][:, 0]) * LOG_OF_NOTHING, self.outcomes)]


@dataclass(frozen=True, eq=False)
class Seen(Factor):
    """A count, a number or an attribute, as each match turned out."""

    key: str

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        return [Slot(0, inputs.by_row[self.key])]


@dataclass(frozen=True, eq=False)
class StrengthSet:
    """Such as `strength[...]`, `defence[...]`, or `strength[...]:season[2024]`.

    Attributes:
        score: The key of the two-sided values that load it.
        sides: The sides on which it acts.
        is_main: Whether it interacts with nothing.
        is_level: Whether it holds strengths, as opposed to slopes or changes from a baseline.
    """

    name: str
    parameters: Array
    sides: frozenset[int]
    is_main: bool
    is_level: bool
    score: str
    sign: float

    @property
    def direction(self) -> float:
        return self.sign or 1.0


def level_terms(tree: Sum, name: str) -> list[Linear]:
    """The terms of an indexed name, as one of its columns has them, if those are not sides."""
    terms = {term.span: term for term in tree.every_linear if term.owner == name}.values()
    factors = (factor for term in terms for factor, _ in term.factors)
    return list(terms) if any(isinstance(f, Categorical) and f.is_shared for f in factors) else []


def strength_terms(tree: Sum) -> list[Linear]:
    """Those with parameters for each item."""
    return [t for t in tree.every_linear if any(isinstance(f, Strength) for f, _ in t.factors)]


def strength_sets(tree: Sum) -> list[StrengthSet]:
    sets: dict[int, StrengthSet] = {}
    for term in (t for t in tree.every_linear if not t.random or t.random.is_plain):
        for axis, (factor, _) in enumerate(term.factors):
            if not isinstance(factor, Strength):
                continue
            others = term.factors[:axis] + term.factors[axis + 1 :]
            is_level = all(isinstance(other, Categorical) and not cut for other, cut in others)
            shape = [len(other.names(reduced)) for other, reduced in term.factors]
            grid = np.moveaxis(term.parameters().reshape(shape, order="F"), axis, -1)
            for parameters in grid.reshape(-1, shape[axis]):
                earlier = sets.get(parameters[0])
                sides = frozenset(factor.sides) | (earlier.sides if earlier else frozenset())
                sets[parameters[0]] = StrengthSet(
                    factor.name, parameters, sides, not others, is_level, factor.score, factor.sign
                )
    return list(sets.values())
