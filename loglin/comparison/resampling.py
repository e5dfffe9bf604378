"""Other seasons that might have been: the same compiled pairings with other counts."""

from dataclasses import replace

import numpy as np

from loglin.comparison.by_match import observed
from loglin.comparison.fitted import Maximised
from loglin.comparison.matches import Matches
from loglin.comparison.tallies import Tally
from loglin.engine.arrays import Array, ratio
from loglin.errors import ModelError
from loglin.inference.bootstrap import cluster_multiplicities, redistributed
from loglin.inference.prediction import draw_responses


def resampled(
    fitted: Maximised, kind: str, clusters: Array | None, rng: np.random.Generator
) -> Matches:
    matches = fitted.matches
    copies = matches.per_row(matches.copies)
    if kind == "parametric":
        return _simulated(fitted, rng)
    if kind == "clusters":
        assert clusters is not None
        return replace(matches, copies=copies * cluster_multiplicities(clusters, rng))
    if not any(block.is_counted for block in matches.layout.blocks):
        return replace(matches, copies=redistributed(copies, rng))
    if len(matches.tallies) > 1:
        raise ModelError(
            "Counts of several blocks can't be split into matches. Use kind='parametric'."
        )
    counts = redistributed(observed(matches) * copies, rng)
    return replace(matches, tallies=[_tally(counts, matches.tallies[0])], copies=None)


def _tally(counts: Array, like: Tally) -> Tally:
    return Tally(np.arange(counts.shape[1]), counts.T, like.incomplete)


def _simulated(fitted: Maximised, rng: np.random.Generator) -> Matches:
    """Each row is played again as often as it was, and lacks the blocks that it lacked."""
    matches, layout, cells = fitted.matches, fitted.matches.layout, fitted.cells
    chances = fitted.outlook(cells.inputs).possible[:, cells.pairing]
    repeats = matches.per_row(matches.copies)
    if not layout.blocks:
        spread = fitted.estimates.dispersion / repeats
        response = draw_responses(fitted.result.family, chances[0], spread, 1, rng)[:, 0]
        return replace(matches, response=response)
    counts, tallies = np.zeros(chances.shape), []
    for block, tally in zip(layout.blocks, matches.tallies, strict=True):
        rows, trials = layout.slices[block.name], tally.share_of(slice(None)) * repeats
        for name, labels in block.given.items():
            trials = counts[layout.rows(name, labels)].sum(axis=0) * ~tally.incomplete
        counts[rows] = rng.multinomial(_rounded_by_lot(trials, rng), chances[rows].T).T
        tallies.append(_tally(ratio(counts[rows], repeats), tally))
    return replace(matches, tallies=tallies)


def _rounded_by_lot(trials: Array, rng: np.random.Generator) -> Array:
    """Half a match is played half of the time, which keeps its score's mean and variance."""
    whole, part = np.divmod(trials.round(9), 1)
    return (whole + (rng.random(len(part)) < part if part.any() else 0)).astype(np.int64)
