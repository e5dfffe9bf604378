"""The fit unpooled again: what each match showed, what was expected of it, and its score."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from loglin.comparison.cells import BATCH_CELLS, Cells
from loglin.comparison.matches import Matches
from loglin.engine.arrays import Array, Sparse, ratio, scale_rows, unit_rows
from loglin.errors import ModelError
from loglin.inference.result import Result


def observed(matches: Matches) -> Array:
    """Outcomes by matches, before weights; or the numeric response."""
    if matches.response is not None:
        return matches.response[None]
    return np.array([t.share_of([k]) for t in matches.tallies for k in range(t.shares.shape[1])])


def block_totals(matches: Matches, counts: Array) -> Array:
    """Each cell's total over its own block."""
    slices = matches.layout.slices.values()
    return np.vstack([np.broadcast_to(counts[s].sum(axis=0), counts[s].shape) for s in slices])


def fitted_shares(cells: Cells, result: Result) -> Array:
    """Outcomes by matches: probabilities, 0 in a block that wasn't observed; or the mean."""
    cells.require_matches("A result for each match")
    means = result.means()
    if cells.matches.layout.blocks:
        means = ratio(means, block_totals(cells.matches, means))
    return means[:, cells.pairing]


def weights_are_frequencies(matches: Matches) -> bool:
    """Whole numbers stand for that many matches; others, such as time decay, weigh just one."""
    return matches.weights is None or bool((matches.weights % 1 == 0).all())


def match_scores(cells: Cells, result: Result, clusters: Array | None) -> Sparse:
    """A row for each independent unit, a cluster or a match, summed over its blocks."""
    matches = cells.matches
    weights = matches.row_weights()
    if clusters is not None:
        scores = scale_rows(_scores(cells, result, _residuals(cells, result)), weights)
        return sparse.csr_array(unit_rows(clusters, clusters.max() + 1).T @ scores)
    root = np.sqrt(weights) if weights_are_frequencies(matches) else weights
    pieces = [scale_rows(_scores(cells, result, r), root) for r in _single_matches(cells, result)]
    return sparse.vstack(pieces, "csr")


def _residuals(cells: Cells, result: Result) -> Array:
    matches = cells.matches
    if matches.response is not None:
        return np.hstack([local.score / part.prior_weights() for part, local in result.locals()])
    counts = observed(matches)
    return counts - block_totals(matches, counts) * fitted_shares(cells, result)


def _single_matches(cells: Cells, result: Result) -> Iterator[Array]:
    """Residuals whose squares add up as those of one match a row would."""
    blocks = cells.matches.layout.blocks
    if not any(block.is_counted for block in blocks):
        yield _residuals(cells, result)
        return
    if len(blocks) > 1:
        raise ModelError(
            "Counts don't say which outcomes of two blocks came together, so single matches can't "
            "be told apart. Pass cluster=, or give a row for each match."
        )
    shares = fitted_shares(cells, result)
    for unit, count in zip(np.eye(len(shares)), observed(cells.matches), strict=True):
        yield (unit[:, None] - shares) * np.sqrt(count)


def _scores(cells: Cells, result: Result, residuals: Array) -> Sparse:
    matches, values, pieces = cells.matches, result.estimates().values, []
    step = BATCH_CELLS // len(residuals)
    for start in range(0, matches.inputs.rows, step):
        inputs = matches.inputs.take(slice(start, start + step))
        rows = matches.predictor(inputs).at(values)[1].rows()
        match = unit_rows(np.tile(np.arange(inputs.rows), len(residuals)), inputs.rows)
        pieces.append(match.T @ scale_rows(rows, residuals[:, start : start + step].ravel()))
    scores = sparse.vstack(pieces, "csr")
    return scores @ result.task.tied.jacobian if result.task.tied else scores
