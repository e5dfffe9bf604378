"""The fit unpooled again: what each match showed, what was expected of it, and its design."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import cast

import numpy as np
from scipy import sparse

from loglin.contests.cells import BATCH_CELLS, Cells
from loglin.contests.matches import Matches
from loglin.contests.measured import scored_parts
from loglin.contests.observed import Tallies
from loglin.engine.arrays import Array, Sparse, clean_difference, ratio, scale_rows
from loglin.engine.part import Local, Part
from loglin.errors import LimitError, ModelError
from loglin.fitting.freedom import observations
from loglin.inference.diagnostics import leverage
from loglin.inference.result import Result
from loglin.inference.sandwich import Sandwich
from loglin.inference.units import Units


def fitted_shares(cells: Cells, result: Result) -> Array:
    """Outcomes by matches: probabilities, 0 in a block that wasn't observed; or the mean."""
    cells.require_matches("A result for each match")
    return cells.matches.response.shares(result.means())[:, cells.pairing]


@dataclass(frozen=True, eq=False)
class Influenced(Result):
    """A numeric response whose weights count no matches, and so give it no degree of freedom.

    Attributes:
        surplus: By how much the matches outnumber the sum of their weights.
        spread: The dispersion of one match, which the scale of the influences doesn't change.
    """

    surplus: float = 0.0
    spread: float = 1.0

    @classmethod
    def of_matches(cls, result: Result, matches: Matches) -> "Influenced":
        weights, count = matches.per_row(matches.weights), matches.sizes().sum()
        spread = result.family.dispersion
        if spread is None:
            # The expected sum of weighted squares loses each match's influence times its leverage.
            lost = result.rank * weights.sum() / count
            with suppress(LimitError):
                if len(hat := leverage(result)[0]) == len(weights):
                    lost = hat @ matches.per_row(matches.influence)
            left = weights.sum() - lost
            spread = result.pearson_chi2 / left if left > 1e-9 * weights.sum() else np.nan
        own = {field.name: getattr(result, field.name) for field in fields(result)}
        return cls(**own, surplus=count - weights.sum(), spread=spread)

    @cached_property
    def df_resid(self) -> float:
        return round(super().df_resid + self.surplus, 6)

    @property
    def dispersion(self) -> float:
        return self.spread


@dataclass(frozen=True, eq=False)
class Measured(Result):
    """A fit to counts or numbers. Its cells are the outcomes', and the counts' result's."""

    @property
    def _cells(self) -> Cells:
        return cast(Cells, self.task.observations)

    def locals(self) -> Iterator[tuple[Part, Local]]:
        cells, values = self._cells, self.estimates().values
        parts = (cells.part(self.task.tree, "auto", batch) for batch in cells.batches)
        return ((part, part.at(values)) for part in parts)

    @property
    def deviance(self) -> float:
        return sum(part.at(self.solution.coefficients).deviance for part in self.parts)

    @cached_property
    def pearson_chi2(self) -> float:
        return float(sum(part.pearson(own).sum() for part, own in self.locals()))

    @cached_property
    def df_resid(self) -> float:
        matches, listed = self._cells.matches, [part for part in self.parts if not part.is_scored]
        values = cast(Tallies, matches.observed).measured.values()
        count = sum((~np.isnan(own) * matches.sizes()).sum() for own in values)
        return float(count + observations(listed, False) - self.rank)

    def require_cells(self, what: str) -> None:
        raise ModelError(
            f"{what} needs a likelihood made of cells, which that of counts and numbers is not. "
            "Use match_residuals() and key_results()."
        )


def match_sandwich(cells: Cells, result: Result, clusterings: list[Array]) -> Sandwich:
    """Robust errors, for which a match with all its blocks is the smallest unit."""
    blocks = cells.matches.layout.blocks
    split_counts = not clusterings and any(block.is_counted for block in blocks)
    if split_counts and len(blocks) > 1:
        raise ModelError(
            "Counts don't say which outcomes of two blocks came together, so single matches can't "
            "be told apart. Pass cluster=, or give a row for each match."
        )
    return Sandwich(result, partial(match_units, cells, result, split_counts), clusterings)


def match_units(cells: Cells, result: Result, split_counts: bool) -> Units:
    matches = cells.matches
    weights, copies = matches.per_row(matches.weights), matches.per_row(matches.copies)
    match = np.arange(len(weights))
    if not matches.response.pools:
        fits = [local for _, local in result.locals()]
        root = np.sqrt(np.hstack([local.weight[0] for local in fits]))
        rows = scale_rows(sparse.vstack([local.design.rows() for local in fits], "csr"), root)
        return Units(
            rows, ratio(np.hstack([local.score[0] for local in fits]), root), match, copies
        )
    counts, shares = matches.observed.values(), fitted_shares(cells, result)
    if split_counts:
        outcome, match = np.nonzero(counts)
        copies, shares = copies[match] * counts[outcome, match], shares[:, match]
        counts = (np.arange(len(counts))[:, None] == outcome) * counts[outcome, match]
    counts = counts * weights[match]
    means = matches.response.exposure(counts) * shares
    values, pieces, step = result.estimates().values, [], BATCH_CELLS // len(counts)
    blocks = [b for b in matches.layout.slices.values() if matches.response.is_listed[b.start]]
    for part, own in scored_parts(matches, "auto", match):
        local = part.at(values)
        root = np.sqrt(local.weight.ravel())
        rows = scale_rows(local.design.rows(), root)
        pieces.append((rows, ratio(local.score.ravel(), root), np.tile(own, len(part.y))))
    for start in range(0, len(match) * bool(blocks), step):
        batch = slice(start, start + step)
        design = matches.predictor(matches.inputs.take(match[batch])).at(values)[1].rows()
        own = np.arange(len(match))[batch]
        for block in blocks:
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
