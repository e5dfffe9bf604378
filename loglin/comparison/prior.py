"""Priors on strengths, as imaginary matches that the engine fits beside the real ones."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from loglin.comparison.items import Items
from loglin.comparison.strength_sets import StrengthSet
from loglin.engine.arrays import Array
from loglin.engine.factored import FactoredDesign
from loglin.engine.families import POISSON, Family
from loglin.engine.part import LinearPredictor, Part
from loglin.engine.slots import Slot
from loglin.engine.strata import BlockStrata
from loglin.errors import DataError, ModelError
from loglin.formula.table import listing

WIN, LOSS = np.array([[1.0], [0.0]]), np.array([[0.0], [1.0]])


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """For each item, `weight` one-point wins and as many losses against an imaginary opponent.

    Args:
        weight: The number of wins, and of losses. `prior=4` is short for `Prior(4)`.
        centre: The opponent's log strength for each item, such as last season's estimate.
            It is 0 for items that aren't listed.
        name: The one set of strengths to act on, where a model has several.
        against: Another set of strengths that supplies the opponent, so that an item's two
            strengths are drawn towards each other.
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
        if family.dispersion is None:
            raise ModelError(
                "A prior adds wins and losses, which a numeric response of unknown variance "
                "doesn't have. Leave it out."
            )

    def part(self, sets: Sequence[StrengthSet], items: Items, size: int) -> Part:
        own = _parameters(sets, self.name)
        slots = [Slot(own, None, WIN)]
        if self.against is not None:
            slots.append(Slot(_parameters(sets, self.against), None, LOSS))
        offset = None
        if self.centre is not None:
            offset = LOSS * np.resize(self.centres(items), len(own))
        design = FactoredDesign.of(slots, (2, len(own)), size)
        counts, strata = (
            np.full(design.shape, float(self.weight)),
            BlockStrata((slice(0, 2),), len(own)),
        )
        return Part(LinearPredictor(design, offset), POISSON, counts, strata=strata, is_data=False)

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
