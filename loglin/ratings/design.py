"""A compiled design as the ratings see it, with every other parameter held at a value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.engine.arrays import Array
from loglin.engine.slots import Slot
from loglin.errors import ModelError
from loglin.formula.curves import Curve
from loglin.formula.factors import Inputs
from loglin.formula.tree import Sum


def owners(matches: Matches) -> Array:
    """The item whose rating each parameter is, or -1."""
    if not (len(matches.items.names) and matches.sets):
        raise ModelError("The model has no ratings to estimate. Add strength(home, away).")
    owner = np.full(matches.compiled.size, -1)
    for each in matches.sets:
        owner[each.parameters] = np.arange(len(matches.items))
    return owner


def refuse_random_terms(matches: Matches, what: str) -> None:
    for term in matches.compiled.tree.every_linear:
        if term.random:
            raise ModelError(f"{what} can't estimate the variance of {term.label}. Make it fixed.")


@dataclass(frozen=True, eq=False)
class RatingDesign:
    """The predictor of some matches: `offset`, plus each slot times its rating."""

    inputs: Inputs
    slots: list[Slot]
    offset: Array

    @classmethod
    def of(
        cls, matches: Matches, inputs: Inputs, coefficients: Array, owner: Array
    ) -> "RatingDesign":
        tree, offsets = matches.compiled.tree, matches.layout.offsets
        if tree.nonlinear:
            curve = tree.curve(inputs, offsets)
            rated = (
                k for k, line in curve.lines.items() if any(is_rating(s, owner) for s in line.slots)
            )
            if matches.response.measures or not curve.is_linear_in(rated):
                return CurvedRatings.of_curve(matches, inputs, coefficients, owner, curve)
            # A product such as Mult(Param(b), strength(...)) is linear once b is held.
            with np.errstate(all="ignore"):
                origin = curve.at(np.where(owner < 0, coefficients, 0))
                return cls(inputs, [s for s in origin.slots if is_rating(s, owner)], origin.value())
        bound = tree.line(inputs, offsets)
        offset = np.zeros((inputs.outcomes, 1)) + (0 if bound.offset is None else bound.offset)
        for slot in bound.slots:
            if not is_rating(slot, owner):
                offset = offset + coefficients[slot.index] * slot.entries()
        return cls(inputs, [slot for slot in bound.slots if is_rating(slot, owner)], offset)

    @cached_property
    def index(self) -> Array:
        """Matches by slots: the parameters involved."""
        return np.column_stack([slot.index for slot in self.slots]).astype(np.intp, copy=False)

    def entries(self) -> Array:
        """Matches by slots by outcomes."""
        entries = np.empty((self.inputs.rows, len(self.slots), self.inputs.outcomes))
        for position, slot in enumerate(self.slots):
            entries[:, position] = slot.entries().T
        return entries

    def sides(self, owner: Array) -> list[int]:
        return [side_of(slot, self.inputs, owner) for slot in self.slots]

    def at(self, ratings: Array) -> Array:
        """Outcomes by matches, where each match has its own row of ratings."""
        terms = (slot.entries() * own for slot, own in zip(self.slots, ratings.T, strict=True))
        return sum(terms, self.offset)


@dataclass(frozen=True, eq=False)
class CurvedRatings(RatingDesign):
    """One that is not linear in the ratings. Its slots only say which of them a match has."""

    matches: Matches
    curve: Curve

    @classmethod
    def of_curve(
        cls, matches: Matches, inputs: Inputs, coefficients: Array, owner: Array, curve: Curve
    ) -> "CurvedRatings":
        every = Sum(tuple(matches.compiled.tree.every_linear)).line(inputs).slots
        slots = {_first(slot): slot for slot in every if is_rating(slot, owner)}
        return cls(inputs, list(slots.values()), coefficients, matches, curve)

    def at(self, ratings: Array) -> Array:
        # Each match's ratings become parameters of their own, after the others.
        rows, size = self.inputs.rows, len(self.offset)
        own = {
            _first(slot): size + at * rows + np.arange(rows) for at, slot in enumerate(self.slots)
        }
        curve = self.curve.reindexed(lambda slot: own.get(_first(slot), slot.index))
        values = np.r_[self.offset, ratings.T.ravel()]
        with np.errstate(all="ignore"):
            return self.matches.checked(curve.predictor(len(values)), self.inputs).at(values)[0]


def _first(slot: Slot) -> int:
    return int(np.ravel(slot.index)[0])


def is_rating(slot: Slot, owner: Array) -> bool:
    return isinstance(slot.index, np.ndarray) and bool(owner[slot.index[0]] >= 0)


def side_of(slot: Slot, inputs: Inputs, owner: Array) -> int:
    return int(owner[_first(slot)] not in Lineups.of(inputs).seats(0)[0])
