"""How much each block of outcomes says about the difference between two strengths."""

import numpy as np
import pandas as pd

from loglin.contests.matches import Matches
from loglin.contests.terms import strength_terms
from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.engine.effects import Walk
from loglin.engine.slots import Slot
from loglin.formula.calculus import difference
from loglin.formula.factors import Inputs
from loglin.ratings.design import is_rating, owners, side_of
from loglin.ratings.tracking import Run, unit_rise


def lead_derivative(matches: Matches, inputs: Inputs, slots: list[Slot]) -> Array:
    """Of each cell's predictor, as the first side gains half a unit and the second loses half."""
    walks = (t.random.effects for t in strength_terms(matches.compiled.tree) if t.random)
    walk, derivative = next((w for w in walks if isinstance(w, Walk)), None), np.zeros(inputs.shape)
    if walk and not any(each.is_main for each in matches.sets):
        owner, rise = np.full(matches.compiled.size, -1), np.ones(matches.compiled.size)
        owner[walk.members[: len(walk.owners)]] = walk.owners
    else:
        owner, rise = owners(matches), unit_rise(matches)
    for slot in slots:
        if is_rating(slot, owner):
            derivative += (0.5 - side_of(slot, inputs, owner)) * rise[slot.index] * slot.entries()
    return derivative


def _of_run(run: Run) -> pd.DataFrame:
    matches, eta = run.matches, run.predictor()
    derivative = np.empty(eta.shape)
    rise = unit_rise(matches)
    for (rows, design), ratings in zip(run.designs(), run.before, strict=True):
        halves = (0.5 - np.array(design.sides(run.owner))) * rise[design.index[0]]
        derivative[:, rows] = difference(lambda h: design.at(ratings + h * halves), 1e-3)  # noqa: B023
    return _table(matches, derivative, eta, matches.response.means(eta), matches.table)


def _table(
    matches: Matches, derivative: Array, eta: Array, mean: Array, rows: Table
) -> pd.DataFrame:
    found = matches.response.information(derivative, eta, mean)
    return pd.DataFrame(found, rows.frame.index).rename_axis(columns="block")
