"""Other seasons that might have been: the same compiled pairings with other counts."""

from dataclasses import replace

import numpy as np

from loglin.comparison.by_match import observed, weights_are_frequencies
from loglin.comparison.fitted import Fitted
from loglin.comparison.forecast import forecast
from loglin.comparison.matches import Matches
from loglin.comparison.tallies import Tally
from loglin.engine.arrays import Array, ratio
from loglin.errors import ModelError
from loglin.inference.bootstrap import cluster_multiplicities, redistributed
from loglin.inference.prediction import draw_responses


def resampled(
    fitted: Fitted, kind: str, clusters: Array | None, rng: np.random.Generator
) -> Matches:
    matches = fitted.matches
    weights = matches.row_weights()
    if kind == "parametric":
        return _simulated(fitted, rng)
    if kind == "clusters" or not weights_are_frequencies(matches):
        units = np.arange(len(weights)) if clusters is None or kind != "clusters" else clusters
        return replace(matches, weights=weights * cluster_multiplicities(units, rng))
    if not any(block.is_counted for block in matches.layout.blocks):
        return replace(matches, weights=redistributed(weights, rng))
    if len(matches.tallies) > 1:
        raise ModelError(
            "Counts of several blocks can't be split into matches. Use kind='parametric'."
        )
    counts = redistributed(observed(matches) * weights, rng)
    return replace(matches, tallies=[_tally(counts, matches.tallies[0])], weights=None)


def _tally(counts: Array, like: Tally) -> Tally:
    return Tally(np.arange(counts.shape[1]), counts.T, like.incomplete)


def _simulated(fitted: Fitted, rng: np.random.Generator) -> Matches:
    """Each row is played again as often as it was, and lacks the blocks that it lacked."""
    matches, layout, cells = fitted.matches, fitted.matches.layout, fitted.cells
    chances = forecast(matches, fitted.estimates, cells.inputs).possible[:, cells.pairing]
    repeats = np.ones(matches.inputs.rows)
    if matches.weights is not None and weights_are_frequencies(matches):
        repeats = matches.weights
    if not layout.blocks:
        spread = fitted.estimates.dispersion / repeats
        response = draw_responses(fitted.result.family, chances[0], spread, 1, rng)[:, 0]
        return replace(matches, response=response)
    counts, tallies = np.zeros(chances.shape), []
    for block, tally in zip(layout.blocks, matches.tallies, strict=True):
        rows, trials = layout.slices[block.name], tally.share_of(slice(None)) * repeats
        for name, labels in block.given.items():
            trials = counts[layout.rows(name, labels)].sum(axis=0) * ~tally.incomplete
        counts[rows] = rng.multinomial(np.round(trials).astype(np.int64), chances[rows].T).T
        tallies.append(_tally(ratio(counts[rows], repeats), tally))
    return replace(matches, tallies=tallies)
