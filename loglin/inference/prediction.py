"""A regression's predictor on new rows, with its limits and standard errors."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, clean_difference, ratio, scale_rows
from loglin.engine.families import Family
from loglin.engine.part import Predictor
from loglin.inference.estimates import Estimates, with_limits


class Prediction(NamedTuple):
    """On the scale of the predictor. `se` is empty unless it was asked for."""

    value: Array
    se: Array


def predict_rows(
    estimates: Estimates, predictor: Predictor, strata: Array | None, se: bool
) -> Prediction:
    """`strata` gives each row's stratum in the fitted data, if a factor was eliminated."""
    with np.errstate(all="ignore"):
        eta, design = predictor.at(estimates.values)
    value, rows = eta.ravel(), design.rows()
    extra, limits = np.zeros(len(value)), np.zeros(len(value))
    if strata is not None:
        level, centre, information, escape = _stratum_summaries(estimates)
        value, rows = value + level[strata], clean_difference(rows, centre[strata])
        extra = estimates.dispersion * ratio(np.ones(1), information[strata])
        limits = escape[strata]
    own = estimates.limits(rows)
    limits = np.where(limits == 0, own, np.where(own * limits >= 0, limits, np.nan))
    errors = np.full(len(value) * se, np.nan)
    if se:
        finite = limits == 0
        errors[finite] = np.sqrt(estimates.variances(rows[finite]) + extra[finite])
    return Prediction(with_limits(value, limits), errors)


def _stratum_summaries(estimates: Estimates) -> tuple[Array, Sparse, Array, Array]:
    """Each stratum's parameter, mean design row, information, and limit.

    The predictor at the mean row is uncorrelated with the other parameters.
    """
    part = estimates.solution.problem.parts[0]
    local, strata = part.at(estimates.values), part.strata
    assert strata and local.eliminated is not None
    information = strata.sum(local.weight)
    weight = np.where(strata.spread(information) > 0, local.weight, 1.0)
    sums = sparse.csr_array(strata.indicator(weight) @ local.design.rows())
    centre = scale_rows(sums, 1 / strata.sum(weight))
    escape = part.stratum_escape
    escape = np.where((information == 0) & (escape == 0), np.nan, escape)
    return local.eliminated, centre, information, escape


def mean_of(family: Family, eta: Array) -> Array:
    """NaN where the predictor is outside what the link can give."""
    low, high = family.predictor_range
    with np.errstate(all="ignore"):
        return np.where((low <= eta) & (eta <= high), family.link.inverse(eta), np.nan)
