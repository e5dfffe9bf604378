"""The probabilities of a fixture's outcomes, in the limit where estimates are infinite."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from loglin.comparison.matches import Matches
from loglin.engine.arrays import Array, clean_difference
from loglin.engine.designs import Design
from loglin.formula.factors import Inputs
from loglin.inference.estimates import Estimates, with_limits
from loglin.inference.prediction import mean_of


class Forecast(NamedTuple):
    """Outcomes by fixtures: probabilities within each block, or the mean of a numeric response.

    Attributes:
        possible: The values along one way of reaching the supremum of the likelihood.
        undetermined: Where other ways give other values.
    """

    possible: Array
    undetermined: Array

    @property
    def values(self) -> Array:
        return np.where(self.undetermined, np.nan, self.possible)


def forecast(
    matches: Matches, estimates: Estimates, inputs: Inputs, values: Array | None = None
) -> Forecast:
    """At the estimates, or at other finite `values` that have the same infinite part."""
    with np.errstate(all="ignore"):
        eta, design = matches.predictor(inputs).at(estimates.values if values is None else values)
    basis = estimates.undetermined
    drift = design.apply(basis @ np.random.default_rng(0).uniform(1, 2, basis.shape[1]))
    undetermined = np.zeros(eta.shape, dtype=bool)
    if not matches.layout.blocks:
        limits = np.zeros(inputs.rows)
        moving = np.flatnonzero(drift[0])
        limits[moving] = estimates.limits(design.rows(moving))
        mean = mean_of(matches.model.distribution, with_limits(eta, np.nan_to_num(limits)))
        return Forecast(mean, undetermined | np.isnan(limits))
    for block in matches.layout.slices.values():
        moving = np.flatnonzero(
            np.ptp(drift[block], axis=0) > 1e-9 * np.abs(drift[block]).max(axis=0)
        )
        if len(moving):
            limits = _limits_against_leader(estimates, design, block, moving, inputs.rows)
            eta[block, moving] = np.where(limits == 0, eta[block, moving], -np.inf)
            undetermined[block, moving] = np.isnan(limits).any(axis=0) & (limits != -1)
        eta[block] = softmax(eta[block], axis=0)
    return Forecast(eta, undetermined)


def _limits_against_leader(
    estimates: Estimates, design: Design, block: slice, fixtures: Array, count: int
) -> Array:
    """Each outcome's log odds in the limit, against the one that rises fastest."""
    trend = design.apply(estimates.undetermined @ estimates.solution.cone.interior)
    leader = block.start + trend[block, fixtures].argmax(axis=0)
    cells = np.arange(block.start, block.stop)[:, None] * count + fixtures
    leaders = np.broadcast_to(leader * count + fixtures, cells.shape)
    odds = clean_difference(design.rows(cells.ravel()), design.rows(leaders.ravel()))
    return estimates.limits(odds).reshape(cells.shape)


def points_of(matches: Matches, amounts: Array, sizes: Array | float = 1.0) -> Array:
    """The two sides' points, from amounts of each outcome or from a numeric response's total."""
    if matches.layout.blocks:
        return matches.layout.points.T @ amounts
    return np.vstack(
        [amounts, sizes - amounts if matches.model.distribution.symmetric else -amounts]
    )


def expected_points(matches: Matches, probabilities: Array) -> Array:
    """The first side's and the second side's, for each fixture."""
    return points_of(matches, matches.layout.unconditional(probabilities))
