"""Predictions for new rows, in the limit where estimates are infinite."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from loglin.engine.arrays import Array, Sparse, clean_difference, ratio, scale_rows, unit_rows
from loglin.engine.designs import Design
from loglin.engine.families import Family
from loglin.engine.part import Predictor
from loglin.errors import LimitError, ModelError
from loglin.inference.estimates import Estimates, with_limits

MOST_SIMULATED = 50_000_000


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
    levels, limits = None, np.zeros(len(value))
    if strata is not None:
        level, centre, information, escape = _stratum_summaries(estimates)
        value, rows = value + level[strata], clean_difference(rows, centre[strata])
        spread = ratio(np.ones(1), np.sqrt(information[strata]))
        levels = scale_rows(unit_rows(strata, len(level)), spread)
        limits = escape[strata]
    own = estimates.limits(rows)
    limits = np.where(limits == 0, own, np.where(own * limits >= 0, limits, np.nan))
    errors = np.full(len(value) * se, np.nan)
    if se:
        finite = limits == 0
        levels = None if levels is None else levels[finite]
        errors[finite] = np.sqrt(estimates.variances(rows[finite], levels))
    return Prediction(with_limits(value, limits), errors)


def stratum_levels(estimates: Estimates) -> Array:
    """The eliminated parameters; one that diverges with the other estimates is not finite."""
    level, centre, _, escape = _stratum_summaries(estimates)
    if estimates.solution.has_dropped_cells:
        escape = np.where(escape == 0, -estimates.limits(centre), escape)
    return with_limits(level, escape)


def _stratum_summaries(estimates: Estimates) -> tuple[Array, Sparse, Array, Array]:
    """Each stratum's parameter, mean design row, information, and limit.

    The predictor at the mean row is uncorrelated with the other parameters.
    """
    part = estimates.solution.problem.parts[0]
    local, strata = part.at(estimates.values), part.strata
    assert strata
    information = strata.sum(local.weight)
    weight = np.where(strata.spread(information) > 0, local.weight, 1.0)
    sums = sparse.csr_array(strata.indicator(weight) @ local.design.rows())
    centre = scale_rows(sums, 1 / strata.sum(weight))
    escape = part.stratum_escape
    escape = np.where((information == 0) & (escape == 0), np.nan, escape)
    with np.errstate(divide="ignore"):
        return local.eliminated(), centre, information, escape


def mean_of(family: Family, eta: Array) -> Array:
    """NaN where the predictor is outside what the link can give."""
    low, high = family.predictor_range
    with np.errstate(all="ignore"):
        return np.where((low <= eta) & (eta <= high), family.link.inverse(eta), np.nan)


class Forecast(NamedTuple):
    """Outcomes by rows: probabilities within each block, or the mean of a numeric response.

    Attributes:
        possible: The values along one way of reaching the supremum of the likelihood.
        undetermined: Where other ways give other values.
    """

    possible: Array
    undetermined: Array

    @property
    def values(self) -> Array:
        return np.where(self.undetermined, np.nan, self.possible)


def drift(estimates: Estimates, design: Design) -> Array:
    """How each cell moves in one arbitrary free direction. What stays still there always does."""
    basis = estimates.undetermined
    return design.apply(basis @ np.random.default_rng(0).uniform(1, 2, basis.shape[1]))


def block_probabilities(
    estimates: Estimates, eta: Array, design: Design, blocks: Iterable[slice]
) -> Forecast:
    """The softmax of each block, in the limit where estimates are infinite. It overwrites `eta`."""
    moves, undetermined = drift(estimates, design), np.zeros(eta.shape, dtype=bool)
    for block in blocks:
        unequal = np.ptp(moves[block], axis=0) > 1e-9 * np.abs(moves[block]).max(axis=0)
        if len(moving := np.flatnonzero(unequal)):
            limits = _limits_against_leader(estimates, design, block, moving, eta.shape[1])
            eta[block, moving] = np.where(limits == 0, eta[block, moving], -np.inf)
            undetermined[block, moving] = np.isnan(limits).any(axis=0) & (limits != -1)
        eta[block] = softmax(eta[block], axis=0)
    return Forecast(eta, undetermined)


def _limits_against_leader(
    estimates: Estimates, design: Design, block: slice, rows: Array, count: int
) -> Array:
    """Each outcome's log odds in the limit, against the one that rises fastest."""
    trend = design.apply(estimates.undetermined @ estimates.solution.cone.interior)
    leader = block.start + trend[block, rows].argmax(axis=0)
    cells = np.arange(block.start, block.stop)[:, None] * count + rows
    leaders = np.broadcast_to(leader * count + rows, cells.shape)
    odds = clean_difference(design.rows(cells.ravel()), design.rows(leaders.ravel()))
    return estimates.limits(odds).reshape(cells.shape)


def check_draws(draws: int, cells: int) -> None:
    """Refuse a simulation that would not fit in memory; a draw has this many cells."""
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise ModelError(f"draws is {draws!r}, but must be a whole number, at least 1.")
    if draws > 1 and int(draws) * max(cells, 1) > MOST_SIMULATED:
        raise LimitError(
            f"{draws:,} draws of {cells:,} cells are past the limit of {MOST_SIMULATED:,} in all. "
            "Take fewer at a time, with another seed for each batch."
        )


def draw_categories(probabilities: Array, rng: np.random.Generator) -> Array:
    """One row number for each column."""
    cumulative = probabilities.cumsum(axis=0)
    return (cumulative[:-1] <= rng.random(cumulative.shape[1:]) * cumulative[-1]).sum(axis=0)


def draw_responses(
    family: Family, means: Array, spread: Array, draws: int, rng: np.random.Generator
) -> Array:
    """Rows by draws; NaN where a row has no mean or no weight."""
    if family.sample is None:
        raise ModelError(f"The {family.name} family has no distribution to simulate from.")
    known = np.isfinite(means) & np.isfinite(spread)
    values = np.full((len(means), draws), np.nan)
    values[known] = family.sample(rng, np.tile(means[known, None], draws), spread[known, None])
    return values
