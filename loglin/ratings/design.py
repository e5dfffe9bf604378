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
from loglin.formula.tree import Linear


def owners(matches: Matches) -> Array:
    """The item whose rating each parameter is, or -1."""
    if not matches.sets:
        raise ModelError("The model has no ratings to estimate. Add strength(home, away).")
    owner = np.full(matches.compiled.size, -1)
    for each in matches.sets:
        owner[each.parameters] = np.arange(len(matches.items))
    return owner


def refuse_random_terms(matches: Matches, what: str) -> None:
    for term in matches.compiled.tree.walk():
        if isinstance(term, Linear) and term.components:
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
            return cls._linearised(tree.curve(inputs, offsets), inputs, coefficients, owner)
        bound = tree.line(inputs, offsets)
        offset = np.zeros((inputs.outcomes, 1)) + (0 if bound.offset is None else bound.offset)
        for slot in bound.slots:
            if not is_rating(slot, owner):
                offset = offset + coefficients[slot.index] * slot.entries()
        return cls(inputs, [slot for slot in bound.slots if is_rating(slot, owner)], offset)

    @classmethod
    def _linearised(
        cls, bound: Curve, inputs: Inputs, coefficients: Array, owner: Array
    ) -> "RatingDesign":
        """A product such as Mult(Param(b), strength(...)) is linear once b is held."""
        probe = np.where(owner < 0, coefficients, np.random.default_rng(0).normal(size=len(owner)))
        with np.errstate(all="ignore"):
            origin = bound.at(np.where(owner < 0, coefficients, 0))
            offset, slots = origin.value(), origin.slots
            design = cls(inputs, [slot for slot in slots if is_rating(slot, owner)], offset)
            wanted = bound.at(probe).value()
            if not np.allclose(design.at(probe[design.index]), wanted, 1e-9, 1e-9):
                raise ModelError(
                    "track needs a model that is linear in its strengths once the other "
                    "parameters are held. Use fit, or a model such as davidson."
                )
        return design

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


def is_rating(slot: Slot, owner: Array) -> bool:
    return isinstance(slot.index, np.ndarray) and bool(owner[slot.index[0]] >= 0)


def side_of(slot: Slot, inputs: Inputs, owner: Array) -> int:
    return int(owner[np.ravel(slot.index)[0]] != Lineups.of(inputs).first[0])
