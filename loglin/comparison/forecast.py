"""The probabilities of a fixture's outcomes, and the points that they are worth."""

import numpy as np

from loglin.comparison.matches import Matches
from loglin.engine.arrays import Array
from loglin.formula.factors import Inputs
from loglin.inference.estimates import Estimates, with_limits
from loglin.inference.prediction import (
    Forecast,
    at_walls,
    block_probabilities,
    draw_categories,
    drift,
    mean_of,
)


def forecast(
    matches: Matches, estimates: Estimates, inputs: Inputs, values: Array | None = None
) -> Forecast:
    """At the estimates, or at other finite `values` that have the same infinite part."""
    with np.errstate(all="ignore"):
        eta, design = matches.predictor(inputs).at(estimates.values if values is None else values)
    if matches.layout.blocks:
        return block_probabilities(estimates, eta, design, matches.layout.slices.values())
    if estimates.solution.walled:
        eta = at_walls(estimates, eta[0], design.rows())[None]
    limits, moving = np.zeros(eta.shape), np.flatnonzero(drift(estimates, design))
    limits[0, moving] = estimates.limits(design.rows(moving), estimates.solution.unit)
    mean = mean_of(matches.model.distribution, with_limits(eta, np.nan_to_num(limits)))
    return Forecast(mean, np.isnan(limits))


def points_of(matches: Matches, amounts: Array, sizes: Array | float = 1.0) -> Array:
    """The two sides' points, from amounts of each outcome or from a numeric response's total."""
    if matches.layout.blocks:
        return matches.layout.points.T @ amounts
    other = sizes - amounts if matches.model.distribution.symmetric else -amounts
    return np.vstack([amounts, other])


def expected_points(matches: Matches, probabilities: Array) -> Array:
    """The first side's and the second side's, for each fixture."""
    return points_of(matches, matches.layout.unconditional(probabilities))


def draw_outcomes(matches: Matches, probabilities: Array, rng: np.random.Generator) -> Array:
    """Blocks by fixtures: a simulated outcome, as its row of the layout; -1 where there is none."""
    layout = matches.layout
    drawn: dict[str, Array] = {}
    for block in layout.blocks:
        rows = layout.slices[block.name]
        reached = ~np.isnan(probabilities[rows]).any(axis=0)
        for name, labels in block.given.items():
            reached &= np.isin(drawn[name], layout.rows(name, labels))
        drawn[block.name] = np.where(
            reached, rows.start + draw_categories(probabilities[rows], rng), -1
        )
    return np.array(list(drawn.values()))
