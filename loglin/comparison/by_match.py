"""The fit unpooled again: what each match showed, what was expected of it, and its design."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from loglin.comparison.cells import BATCH_CELLS, Cells
from loglin.comparison.matches import Matches
from loglin.engine.arrays import Array, Sparse, clean_difference, ratio, scale_rows
from loglin.errors import ModelError
from loglin.inference.leverage import Units
from loglin.inference.result import Result
from loglin.inference.sandwich import Sandwich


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


def match_sandwich(cells: Cells, result: Result, clusterings: list[Array]) -> Sandwich:
    """Robust errors, for which a match with all its blocks is the smallest unit."""
    blocks = cells.matches.layout.blocks
    split_counts = not clusterings and any(block.is_counted for block in blocks)
    if split_counts and len(blocks) > 1:
        raise ModelError(
            "Counts don't say which outcomes of two blocks came together, so single matches can't "
            "be told apart. Pass cluster=, or give a row for each match."
        )
    return Sandwich(result, partial(_match_units, cells, result, split_counts), clusterings)


def _match_units(cells: Cells, result: Result, split_counts: bool) -> Units:
    matches = cells.matches
    weights, copies = matches.per_row(matches.weights), matches.per_row(matches.copies)
    match = np.arange(len(weights))
    if matches.response is not None:
        fits = [local for _, local in result.locals()]
        root = np.sqrt(np.hstack([local.weight[0] for local in fits]))
        rows = scale_rows(sparse.vstack([local.design.rows() for local in fits], "csr"), root)
        return Units(
            rows, ratio(np.hstack([local.score[0] for local in fits]), root), match, copies
        )
    counts, shares = observed(matches), fitted_shares(cells, result)
    if split_counts:
        outcome, match = np.nonzero(counts)
        copies, shares = copies[match] * counts[outcome, match], shares[:, match]
        counts = (np.arange(len(counts))[:, None] == outcome) * counts[outcome, match]
    counts = counts * weights[match]
    means = block_totals(matches, counts) * shares
    values, pieces, step = result.estimates().values, [], BATCH_CELLS // len(counts)
    for start in range(0, len(match), step):
        batch = slice(start, start + step)
        design = matches.predictor(matches.inputs.take(match[batch])).at(values)[1].rows()
        own = np.arange(len(match))[batch]
        for block in matches.layout.slices.values():
            contrasts = _contrasts(design, block, counts[:, batch], means[:, batch])
            pieces += [(rows, residuals, own) for rows, residuals in contrasts]
    rows, residuals, owner = zip(*pieces, strict=True)
    units = Units(sparse.vstack(rows, "csr"), np.hstack(residuals), np.hstack(owner), copies)
    tied = result.task.tied
    return replace(units, rows=units.rows @ tied.jacobian) if tied else units


def _contrasts(
    design: Sparse, block: slice, counts: Array, means: Array
) -> Iterator[tuple[Sparse, Array]]:
    """Each outcome against those before it. These are uncorrelated, and one fewer than cells."""
    length, first = counts.shape[1], block.start
    centre, mass, seen = design[first * length : (first + 1) * length], means[first], counts[first]
    for k in range(first + 1, block.stop):
        gap = clean_difference(design[k * length : (k + 1) * length], centre)
        share = ratio(means[k], mass + means[k])
        root = np.sqrt(mass * share)
        surprise = ratio(mass, mass + means[k]) * counts[k] - share * seen
        yield scale_rows(gap, root), ratio(surprise, root)
        centre, mass, seen = centre + scale_rows(gap, share), mass + means[k], seen + counts[k]
