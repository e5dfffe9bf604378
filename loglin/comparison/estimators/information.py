"""How much each block of outcomes says about the difference between two strengths."""

import numpy as np

from loglin.comparison.estimators.rating_design import is_rating, owners, side_of
from loglin.comparison.estimators.tracking import overall_sets
from loglin.comparison.matches import Matches
from loglin.engine.arrays import Array
from loglin.engine.slots import Slot
from loglin.formula.factors import Inputs


def lead_derivative(matches: Matches, inputs: Inputs, slots: list[Slot]) -> Array:
    """Of each cell's predictor, as the first side gains half a unit and the second loses half."""
    items, overall = owners(matches), np.concatenate(overall_sets(matches))
    owner = np.full(matches.compiled.size, -1)
    owner[overall] = items[overall]
    derivative = np.zeros(inputs.shape)
    for slot in slots:
        if is_rating(slot, owner):
            derivative += (0.5 - side_of(slot, inputs, owner)) * slot.entries()
    return derivative
