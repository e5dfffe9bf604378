"""Priors on strengths, as imaginary matches that the engine fits beside the real ones."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from loglin.contests.items import Items
from loglin.contests.terms import StrengthSet, level_terms
from loglin.data.table import listing
from loglin.engine.arrays import Array
from loglin.engine.factored import FactoredDesign
from loglin.engine.families import BINOMIAL, POISSON, Family
from loglin.engine.part import LinearPredictor, Part
from loglin.engine.penalties import Penalty
from loglin.engine.slots import Slot
from loglin.engine.strata import BlockStrata
from loglin.errors import DataError, ModelError
from loglin.formula.tree import Sum

WIN, LOSS = np.array([[1.0], [0.0]]), np.array([[0.0], [1.0]])


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """For each item, `weight` one-point wins and as many losses against an imaginary opponent.

    With least squares they are `2 * weight` level matches, each with a margin of 0: a ridge, which
    adds `2 * weight * (strength - centre) ** 2` to the sum of squares for each item.

    Args:
        weight: The number of wins, and of losses. `prior=4` is short for `Prior(4)`.
        centre: The opponent's log strength for each item, such as last season's estimate;
            with least squares, its rating in the response's units. It is 0 for items that aren't
            listed.
        name: The one set of strengths to act on, where a model has several.
        against: Another set of strengths that supplies the opponent, so that an item's two
            strengths are drawn towards each other.

    Examples:
        >>> model = ll.models.bradley_terry(prior=ll.Prior(1, centre={"a": 0.5}))
        >>> model.fit(ll.from_winners(["a"], ["b"])).params.round(2).to_dict()
        {'strength[a]': 0.92, 'strength[b]': -0.42}
    """

    weight: float
    _: KW_ONLY
    centre: Mapping[Any, float] | pd.Series | None = None
    name: str | None = None
    against: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.weight, Real) or not 0 <= self.weight < np.inf:
            raise ModelError(
                f"A prior's weight is {self.weight!r}, but must be a number from 0 up."
            )
        if self.against is not None and self.name in (None, self.against):
            raise ModelError("Name both sets of strengths: Prior(w, name='home', against='away').")
        if self.centre is not None:
            if not isinstance(self.centre, Mapping | pd.Series):
                raise ModelError("centre maps items to log strengths: fit.strengths()['estimate'].")
            object.__setattr__(self, "centre", pd.Series(self.centre, dtype=float, copy=True))

    def __repr__(self) -> str:
        text = f"weight {self.weight:g}" + (f" on {self.name}" if self.name else "")
        text += f" against {self.against}" if self.against else ""
        return text + (", centred on given strengths" if self.centre is not None else "")

    def check(self, family: Family) -> None:
        if not (_takes_wins(family) or family.constant_weight):
            raise ModelError(
                f"A prior weighs as much as some matches, but with the {family.name} family and "
                f"the {family.link.name} link a match's weight depends on the response's size and "
                "units. Use family='gaussian' with its identity link, family='gamma' with "
                "link='log', or Random(strength(home, away), sd=...) in place of the prior."
            )

    def part(
        self, sets: Sequence[StrengthSet], tree: Sum, items: Items, size: int, family: Family
    ) -> Part:
        levels = [t.parameters() for t in level_terms(tree, self.name or "") if t.is_shared]
        if levels and (self.centre is not None or self.against):
            raise ModelError(f"centre and against are for items, which don't index {self.name}.")
        own = levels[0] if levels else _parameters(sets, self.name)
        opponents = None if self.against is None else _parameters(sets, self.against)
        centres = None if self.centre is None else np.resize(self.centres(items), len(own))
        if _takes_wins(family):
            return WinsAndLosses(own, opponents, centres, self.weight).part(size)
        assert family.constant_weight
        weight = 2 * self.weight * family.constant_weight
        return LevelMatches(own, opponents, centres, weight).part(size)

    def centres(self, items: Items) -> Array:
        given = pd.Series(self.centre)
        positions, centres = items.positions(given.index), np.zeros(len(items))
        if (positions < 0).all():
            raise DataError(
                f"The prior's centre names none of the items, {listing(items.names, 5)}."
            )
        centres[positions[positions >= 0]] = given.to_numpy()[positions >= 0]
        if not np.isfinite(centres).all():
            item = items.names[np.isfinite(centres).argmin()]
            raise DataError(f"The prior's centre for {item!r} is not finite. Fit it with a prior.")
        return centres


@dataclass(frozen=True, eq=False)
class ImaginaryMatches(Penalty):
    """Each of `own` meets an opponent: another parameter, a given strength, their sum, or 0."""

    own: Array
    opponents: Array | None
    centres: Array | None
    weight: float


class WinsAndLosses(ImaginaryMatches):
    def part(self, size: int) -> Part:
        slots = [Slot(self.own, None, WIN)]
        if self.opponents is not None:
            slots.append(Slot(self.opponents, None, LOSS))
        design = FactoredDesign.of(slots, (2, len(self.own)), size)
        predictor = LinearPredictor(design, None if self.centres is None else LOSS * self.centres)
        counts = np.full(design.shape, float(self.weight))
        strata = BlockStrata((slice(0, 2),), len(self.own))
        return Part(predictor, POISSON, counts, strata=strata, penalty=self)


class LevelMatches(ImaginaryMatches):
    def part(self, size: int) -> Part:
        slots = [Slot(self.own)]
        if self.opponents is not None:
            slots.append(Slot(self.opponents, None, -np.ones((1, 1))))
        centres = np.zeros(len(self.own)) if self.centres is None else self.centres
        return self._least_squares(tuple(slots), centres, self.weight, size)


def _takes_wins(family: Family) -> bool:
    """A quasi-likelihood has its parent's estimates, and so its parent's prior."""
    return family.dispersion is not None or family.deviance in (POISSON.deviance, BINOMIAL.deviance)


def _parameters(sets: Sequence[StrengthSet], name: str | None) -> Array:
    chosen = [s.parameters for s in sets if s.is_level and name in (None, s.name)]
    if not chosen:
        raise ModelError(
            f"The prior has no {name or 'strength'}[...] parameters to act on. Add "
            "strength(home, away) to the formula, or leave the prior out."
        )
    return np.concatenate(chosen).astype(np.int32)


def as_priors(given: Any) -> tuple[Prior, ...]:
    each = given if isinstance(given, list | tuple) else [0 if given is None else given]
    priors = (prior if isinstance(prior, Prior) else Prior(prior) for prior in each)
    return tuple(prior for prior in priors if prior.weight > 0)
