"""Feeding matches, batch by batch, to the loop that updates the ratings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.engine.arrays import Array
from loglin.errors import ConvergenceError, ModelError
from loglin.ratings import kernels
from loglin.ratings.design import CurvedRatings, RatingDesign
from loglin.ratings.waves import SingleMatches, waves

BATCH_CELLS = 130_000


def batches(matches: Matches, start: int, stop: int) -> Iterator[slice]:
    # Each batch also pays for a pass over the parameters, so it must not be much shorter.
    length = max(BATCH_CELLS // matches.layout.size, matches.compiled.size, 1)
    return (slice(at, min(at + length, stop)) for at in range(start, stop, length))


@dataclass(frozen=True, eq=False)
class Sweep:
    """Moves ratings through some matches.

    Attributes:
        free: Which parameters may move.
        compiled: Whether numba runs the loop.
    """

    matches: Matches
    owner: Array
    free: Array
    compiled: bool

    def advance(
        self, coefficients: Array, rows: Array | slice, steps: Array | float
    ) -> tuple[Array, Array]:
        """Update `coefficients`, and give each slot's rating before and after each match.

        Args:
            steps: One for all, or the two sides' in each match.
        """
        matches = self.matches
        design = RatingDesign.of(matches, matches.inputs.take(rows), coefficients, self.owner)
        if isinstance(design, CurvedRatings):
            before, after = self._in_waves(coefficients, design, rows, steps)
        elif isinstance(steps, float) and (slope := self._slope_of_difference(design)):
            before, after = self._two_outcomes(coefficients, design, rows, steps, slope)
        else:
            before, after = self._any_outcomes(coefficients, design, rows, steps)
        if not np.isfinite(coefficients).all():
            at = np.arange(matches.inputs.rows)[rows][np.isfinite(after).all(axis=1).argmin()]
            raise ConvergenceError(
                f"The ratings left their range in {matches.table.row_name(at)}. "
                "Take a smaller step."
            )
        return before, after

    @cached_property
    def _singles(self) -> SingleMatches:
        return SingleMatches(self.matches)

    def _in_waves(
        self, ratings: Array, design: RatingDesign, rows: Array | slice, steps: Array | float
    ) -> tuple[Array, Array]:
        index, own = design.index, np.arange(self.matches.inputs.rows)[rows]
        sizes = (
            np.broadcast_to(steps, (len(index), 2))[:, design.sides(self.owner)] * self.free[index]
        )
        before, after = np.zeros((2, *index.shape))
        with np.errstate(all="ignore"):
            for wave in waves(Lineups.of(design.inputs), len(self.matches.items)):
                before[wave], score = ratings[index[wave]], self._singles.score(own[wave], ratings)
                ratings[index[wave]] = after[wave] = before[wave] + sizes[wave] * score[index[wave]]
                if not np.isfinite(after[wave]).all():
                    break
        return before, after

    @property
    def _on_ratio_scale(self) -> bool:
        return self.matches.model.rates_by_mass

    def _slope_of_difference(self, design: RatingDesign) -> float:
        """Of the log odds, if two outcomes depend on just a difference of ratings; otherwise 0."""
        entries = [slot.entries() for slot in design.slots]
        if [each.shape for each in entries] != [(2, 1)] * 2 or self._on_ratio_scale:
            return 0
        own, other = (float(each[0, 0] - each[1, 0]) for each in entries)
        is_plain = design.sides(self.owner) == [0, 1] and self.free[self.owner >= 0].all()
        return own if is_plain and own == -other else 0

    def _two_outcomes(
        self, ratings: Array, design: RatingDesign, rows: Array | slice, step: float, slope: float
    ) -> tuple[Array, Array]:
        counts, weights = self.matches.observed.values(rows).T, self.matches.weights
        if weights is not None:
            counts *= weights[rows, None]
        offsets = np.full(len(counts), design.offset[0] - design.offset[1])
        first, second = (np.ascontiguousarray(slot.index) for slot in design.slots)
        before, changes = np.empty((2, len(counts))), np.empty(len(counts))
        wins, totals = counts[:, 0].copy(), counts[:, 0] + counts[:, 1]
        given = first, second, offsets, wins, totals, slope, step * slope
        kernels.call(kernels.two_outcomes, self.compiled, ratings, *given, *before, changes)
        return before.T, np.stack([before[0] + changes, before[1] - changes]).T

    def _any_outcomes(
        self, ratings: Array, design: RatingDesign, rows: Array | slice, steps: Array | float
    ) -> tuple[Array, Array]:
        matches, sides, index = self.matches, design.sides(self.owner), design.index
        if self._on_ratio_scale and sides != [0, 1]:
            raise ModelError("A Markov rating needs one strength a side: strength(home, away).")
        sizes = np.broadcast_to(steps, (len(index), 2))[:, sides] * self.free[index]
        if matches.weights is not None:
            sizes *= matches.weights[rows, None]
        eta = np.broadcast_to(design.offset, design.inputs.shape).T.copy()
        bounds = np.array([0, *(block.stop for block in matches.layout.slices.values())])
        arrays = index, design.entries(), eta, matches.observed.values(rows).T, bounds, sizes
        before, after = np.empty(index.shape), np.empty(index.shape)
        score_of = self._family_score if self._needs_family else None
        with np.errstate(all="ignore"):
            kernels.call(
                kernels.any_outcomes,
                self.compiled and score_of is None,
                ratings,
                *map(np.ascontiguousarray, arrays),
                self._on_ratio_scale,
                score_of,
                before,
                after,
            )
        return before, after

    @property
    def _needs_family(self) -> bool:
        return not (self.matches.layout.blocks or is_least_squares(self.matches))

    def _family_score(self, response: float, eta: float) -> Any:
        family = self.matches.model.distribution
        return family.at(np.array([response]), np.array([eta])).score.item()


def is_least_squares(matches: Matches) -> bool:
    family = matches.model.distribution
    return (family.name, family.link.name) == ("gaussian", "identity")
