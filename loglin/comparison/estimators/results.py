"""Forecasts of home win, draw and away win from any system's lead."""

import numpy as np
from scipy.special import softmax

from loglin.engine.arrays import Array
from loglin.engine.factored import FactoredDesign
from loglin.engine.families import POISSON
from loglin.engine.part import LinearPredictor, Part
from loglin.engine.problem import Problem
from loglin.engine.scoring import Control, maximise
from loglin.engine.slots import Slot
from loglin.engine.strata import BlockStrata


def calibrated(leads: Array, results: Array, wanted: Array) -> Array | None:
    """Results by matches: the chances at the `wanted` leads, by a multinomial logit on `leads`.

    It is None if the earlier matches leave that model without a finite estimate.

    Args:
        results: Results by matches: 1 for the one that happened.
    """
    if not results.any(axis=1).all():
        return None
    design = _design(leads, len(results))
    strata = BlockStrata((slice(0, len(results)),), len(leads))
    part = Part(LinearPredictor(design), POISSON, results.astype(float), strata=strata)
    solution = maximise(
        Problem((part,), np.ones(design.size, bool)), np.zeros(design.size), Control()
    )
    if solution.has_dropped_cells:
        return None
    return softmax(_design(wanted, len(results)).apply(solution.coefficients), axis=0)


def _design(leads: Array, outcomes: int) -> FactoredDesign:
    columns = [(value, own[:, None]) for own in np.eye(outcomes)[:-1] for value in (None, leads)]
    slots = [Slot(position, *column) for position, column in enumerate(columns)]
    return FactoredDesign.of(slots, (outcomes, len(leads)), len(slots))
