"""Predictions for new rows, in the limit where estimates are infinite."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from loglin.engine.arrays import (
    ROUNDING,
    Array,
    Sparse,
    clean_difference,
    fingerprints,
    ratio,
    scale_rows,
    unit_rows,
)
from loglin.engine.cone import Cone
from loglin.engine.designs import Design
from loglin.engine.families import Family
from loglin.engine.part import LOG_OF_NOTHING, Predictor
from loglin.engine.recession import recession_bounds
from loglin.engine.walls import onto_walls
from loglin.errors import LimitError, ModelError
from loglin.inference.estimates import Estimates, with_limits
from loglin.inference.plateau import LEVEL, MOVED, Plateau

MOST_SIMULATED = 50_000_000


class Prediction(NamedTuple):
    """On the scale of the predictor. `se` is empty unless it was asked for."""

    value: Array
    se: Array


def predict_rows(
    estimates: Estimates, predictor: Predictor, strata: Array | None, se: bool
) -> Prediction:
    """`strata` gives each row's stratum in the fitted data, if a factor was eliminated."""
    value, limits, errors = _at(estimates, estimates.values, predictor, strata, se)
    solution = estimates.solution
    is_curved = not solution.problem.is_linear
    if solution.runaways or (is_curved and (solution.is_limit or estimates.without_effect.any())):
        as_fitted = _limits_as_fitted(estimates, predictor, strata)
        limits = np.where(np.isnan(limits), as_fitted, limits)
        if is_curved:
            far, is_settled, is_lost = _across_plateau(estimates, predictor, limits)
            limits[is_lost] = np.nan
            if (is_settled := is_settled & np.isnan(as_fitted) & ~np.isnan(limits)).any():
                there = _at(estimates, far, predictor, strata, se)
                value, limits, errors = np.where(is_settled, there, (value, limits, errors))
            errors[(limits != 0) | np.isinf(value)] = np.nan
    return Prediction(with_limits(value, limits), errors if se else errors[:0])


def _at(
    estimates: Estimates, point: Array, predictor: Predictor, strata: Array | None, se: bool
) -> tuple[Array, Array, Array]:
    """The values, and the limits and errors that the tangents there give them."""
    with np.errstate(all="ignore"):
        eta, design = predictor.at(point)
    value, rows, levels = eta.ravel(), design.rows(), None
    if strata is None:
        limits = estimates.limits(rows, estimates.solution.unit)
        value = at_walls(estimates, value, rows)
    else:
        level, centre, information = _stratum_summaries(estimates)
        value, rows = value + level[strata], clean_difference(rows, centre[strata], ROUNDING)
        spread = ratio(np.ones(1), np.sqrt(information[strata]))
        levels = scale_rows(unit_rows(strata, len(level)), spread)
        limits = _limits_in_strata(estimates, rows, strata)
    errors = np.full(len(value), np.nan)
    if se:
        finite = limits == 0
        levels = None if levels is None else levels[finite]
        errors[finite] = np.sqrt(estimates.variances(rows[finite], levels))
    return value, limits, errors


@np.errstate(all="ignore")
def _across_plateau(
    estimates: Estimates, predictor: Predictor, limits: Array
) -> tuple[Array, Array, Array]:
    """A point far out, the rows that settle only there, and those that equal fits disagree on."""
    part = estimates.data_part
    points = Plateau(part, estimates.values, estimates.parameters).points()
    path = [estimates.values, (estimates.values + points[0]) / 2, *points]
    here, *others = (predictor.at(own)[0].ravel() for own in path)
    changes = (np.array(others) - here) / part.unit
    halfway, changes = changes[0], changes[1:]
    is_steady = np.ptp(changes, axis=0) < MOVED
    goes_on = (limits != 0) & ~(changes * limits < -LEVEL).any(axis=0)
    has_stopped = np.abs(changes[0] - halfway) < LEVEL * np.abs(changes[0])
    return points[0], is_steady & has_stopped, ~is_steady & ~goes_on & np.isfinite(here)


@np.errstate(all="ignore")
def _limits_as_fitted(estimates: Estimates, predictor: Predictor, strata: Array | None) -> Array:
    """A twin of a fitted cell stays or vanishes with it, whatever rounding does to the tangents."""

    def keys(own: Predictor, codes: Array | None) -> list[int]:
        eta, design = own.at(estimates.values)
        places = sparse.csr_array(np.c_[eta.ravel(), 0 * eta.ravel() if codes is None else codes])
        return fingerprints(sparse.hstack([design.rows(), places], "csr")).tolist()

    part = estimates.data_part
    fitted = keys(part.predictor, part.strata.codes() if part.strata else None)
    known = {fitted[cell]: 0.0 for cell in np.flatnonzero(part.live)}
    if part.dropped is not None:
        ends = part.family.link.link(part.y).ravel()
        vanished = np.flatnonzero(part.dropped.ravel() & np.isinf(ends))
        known |= {fitted[cell]: np.sign(ends[cell]) for cell in vanished}
    return np.array([known.get(key, np.nan) for key in keys(predictor, strata)])


def at_walls(estimates: Estimates, eta: Array, rows: Sparse) -> Array:
    """Predictors, with those that the fit put on the edge of their range exactly there."""
    if not estimates.solution.walled:
        return eta
    part = estimates.solution.problem.parts[0]
    moved = onto_walls(part.family, eta, estimates.rests_on_walls(rows))
    return np.where(np.abs(moved - eta) < 1e-4 * part.unit, moved, eta)


def stratum_levels(estimates: Estimates) -> Array:
    """The eliminated parameters; one that diverges with the other estimates is not finite."""
    level, centre, _ = _stratum_summaries(estimates)
    return with_limits(level, _limits_in_strata(estimates, -centre, np.arange(len(level))))


def _stratum_summaries(estimates: Estimates) -> tuple[Array, Sparse, Array]:
    """Each stratum's parameter, mean design row (0 if it has no live cell), and information.

    The predictor at the mean row is uncorrelated with the other parameters.
    """
    part = estimates.data_part
    local, strata = part.at(estimates.values), part.strata
    assert strata
    information = strata.sum(local.weight)
    shares = ratio(local.weight, strata.spread(information))
    with np.errstate(divide="ignore"):
        level = np.nan_to_num(local.eliminated(), neginf=0)
    return level, sparse.csr_array(strata.indicator(shares) @ local.design.rows()), information


def _limits_in_strata(estimates: Estimates, rows: Sparse, strata: Array) -> Array:
    """A stratum with no live cell has its own way to infinity, which must outrun all its cells."""
    solution = estimates.solution
    part, rates = solution.problem.parts[0], estimates.rates(rows, solution.unit)
    assert part.strata
    lost = (part.prior_weights() > 0) & ~part.live
    is_orphan = part.strata.sum(part.live) == 0
    limits, orphaned = np.full(len(strata), np.nan), is_orphan[strata]
    limits[~orphaned] = solution.cone.signs(rates[~orphaned])
    if solution.nullity == 0:
        escape = np.where(part.stratum_escape == 0, np.nan, part.stratum_escape)
        limits[orphaned] = escape[strata[orphaned]]
    elif orphaned.any():
        cells = [lost, *(np.zeros(0) for _ in solution.problem.parts[1:])]
        directions, at = solution.directions, solution.coefficients
        cone = Cone(recession_bounds(solution.problem, cells, at, directions))
        owners = np.flatnonzero(is_orphan & (part.strata.sum(lost) > 0))
        known = np.isin(strata, owners)
        own = unit_rows(strata[known], len(is_orphan))[:, owners]
        limits[known] = cone.signs(sparse.hstack([rates[known][:, : directions.count], own], "csr"))
    return limits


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
            limits = _limits_against_leader(estimates, design, block, moving, eta)
            eta[block, moving] = np.where(limits == 0, eta[block, moving], -np.inf)
            undetermined[block, moving] = np.isnan(limits).any(axis=0) & (limits != -1)
        eta[block] = softmax(eta[block], axis=0)
    return Forecast(eta, undetermined)


def _limits_against_leader(
    estimates: Estimates, design: Design, block: slice, rows: Array, eta: Array
) -> Array:
    """Each outcome's log odds in the limit, against the one that rises fastest."""
    trend, count = eta, eta.shape[1]
    if not estimates.solution.runaways:
        trend = design.apply(estimates.undetermined @ estimates.solution.cone.interior)
    trend = np.where(eta < LOG_OF_NOTHING / 2, -np.inf, trend)
    leader = block.start + trend[block, rows].argmax(axis=0)
    cells = np.arange(block.start, block.stop)[:, None] * count + rows
    leaders = np.broadcast_to(leader * count + rows, cells.shape)
    odds = clean_difference(design.rows(cells.ravel()), design.rows(leaders.ravel()), 1e-10)
    limits = estimates.limits(odds, 1.0).reshape(cells.shape)
    # A stand-in can lag behind an outcome that will overtake it.
    limits = np.where(limits > 0, np.nan, limits)
    return np.where(eta[block, rows] < LOG_OF_NOTHING / 2, -1, limits)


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
