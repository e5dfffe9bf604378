"""Forecasts of contests: each entrant's chance of winning, and whole orders."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, cast

import numpy as np
from scipy.special import logsumexp, ndtri, softmax

from loglin.contests.lineups import Lineups
from loglin.contests.rankings import (
    Places,
    RankingResponse,
    by_size,
    refuse_double_entries,
    tie_sizes,
)
from loglin.contests.symmetric import Orders, draw_places, size_chances
from loglin.data.table import Table
from loglin.engine.arrays import Array, Sparse
from loglin.engine.long_form import SparseDesign
from loglin.errors import LimitError
from loglin.formula.factors import Inputs
from loglin.inference.prediction import block_probabilities
from loglin.strengths.fitted import Fitted, Maximised

POINTS, MOST_DRAWN, AT_ONCE = 1024, 5000, 2_000_000


@cache
def normal_points(axes: int) -> Array:
    """Sobol's points and their mirror images, which average to about three decimals."""
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(axes, seed=0).random(POINTS // 2).clip(1e-9, 1 - 1e-9))
    return np.r_[half, -half] / np.sqrt((half**2).mean(axis=0))


def normal_root(covariance: Array) -> Array:
    """With the largest axes first, where the points are the most even."""
    sizes, axes = np.linalg.eigh(covariance)
    return (axes * np.sqrt(sizes.clip(0))[..., None, :])[..., ::-1]


def outright(eta: Array, ties: Array, sizes: list[int]) -> Array:
    """Each entrant's chance of being first alone."""
    chances = softmax(eta, axis=-1)
    return chances * size_chances(chances, ties, sizes)[..., :1]


@dataclass(frozen=True, eq=False)
class Field:
    """Some contests' entrants, as a result sees them."""

    fitted: Fitted
    inputs: Inputs
    contest: Array

    @classmethod
    def of(cls, fitted: Fitted, table: Table | None, items: Any = None) -> "Field":
        matches = fitted.matches
        if table is None:
            return cls(fitted, matches.inputs, cast(Places, matches.observed).contest)
        inputs = matches.read(table, items)
        contest = cast(RankingResponse, matches.response).block.contests(table)
        refuse_double_entries(table, contest, Lineups.of(inputs).first, matches.items)
        return cls(fitted, inputs, contest)

    @cached_property
    def _predictor(self) -> tuple[Array, Sparse]:
        matches = self.fitted.matches
        with np.errstate(all="ignore"):
            eta, design = matches.predictor(self.inputs).at(self.fitted.values)
        return eta[0], design.rows()

    @cached_property
    def _ties(self) -> tuple[Array, list[int]]:
        ties = tie_sizes(self.fitted.matches.compiled.tree)
        own, stand_ins = (v[[*ties.values()]] for v in (self.fitted.parameters, self.fitted.values))
        return np.where(own == -np.inf, -700, stand_ins), [*ties]

    def _limits(self, rows: Array) -> tuple[Array, Array]:
        """Which of these entrants can't be first alone, and which chances are unknown."""
        (eta, design), fitted = self._predictor, self.fitted
        is_out, is_unknown = np.zeros((2, *rows.shape), dtype=bool)
        if isinstance(fitted, Maximised):
            own = SparseDesign(design[rows.T.ravel()], rows.T.shape)
            found = block_probabilities(fitted.estimates, eta[rows.T], own, [slice(0, len(rows.T))])
            is_out, is_unknown = found.possible.T == 0, found.undetermined.T
        if fitted.groups.any() and not fitted.matches.knows_newcomers:
            groups = fitted.groups[Lineups.of(self.inputs).first[rows]]
            is_unknown = is_unknown | (np.ptp(groups, axis=1, keepdims=True) > 0)
        return is_out, is_unknown

    @cached_property
    def _doubt(self) -> tuple[Sparse, Array, Array]:
        """The effects' rows, their covariance, and the variance of what each entrant has alone."""
        compiled, design = self.fitted.matches.compiled, self._predictor[1]
        used = np.unique(design.indices)
        used = used[compiled.is_random[used] & compiled.is_shown[used]]
        if len(used) > MOST_DRAWN:
            raise LimitError(
                f"These contests involve {len(used):,} random effects; the limit is "
                f"{MOST_DRAWN:,}. Forecast fewer at a time, or pass uncertainty=False."
            )
        spare = np.intersect1d(np.flatnonzero(~compiled.is_shown), design.indices)
        own = design[:, spare].power(2) @ self.fitted.random_covariance(spare).diagonal()
        return design[:, used], self.fitted.random_covariance(used), own

    def _points(self, rows: Array, averages: bool) -> Iterator[tuple[slice, Array]]:
        """Some of these contests, and points by contests by entrants over which to average."""
        eta, step = self._predictor[0], max(AT_ONCE // (POINTS * rows.shape[1]), 1)
        if not (averages and self.fitted.matches.compiled.tree.effects):
            yield slice(None), eta[rows][None]
            return
        design, covariance, alone = self._doubt
        for start in range(0, len(rows), step):
            own = rows[start : start + step]
            blocks = [design[r] @ (design[r] @ covariance).T + np.diag(alone[r]) for r in own]
            moves = np.einsum(
                "cik,pk->pci", normal_root(np.array(blocks)), normal_points(len(own.T))
            )
            yield slice(start, start + step), eta[own] + moves

    def chances(self, averages: bool = True) -> Array:
        """Of winning outright; NaN where the data don't determine it."""
        found, (ties, sizes) = np.empty(self.inputs.rows), self._ties
        for rows in by_size(self.contest):
            is_out, is_unknown = self._limits(rows)
            is_out &= ~is_unknown & (ties < 10).all()
            for own, points in self._points(rows, averages):
                points = np.where(is_out[own], -np.inf, points)
                found[rows[own]] = outright(points, ties, sizes).mean(axis=0)
            found[rows[is_unknown]] = np.nan
        return found

    def log_likelihoods(self, places: Places) -> Array:
        """Of each contest's whole ranking; NaN if it has a size of tie that was not fitted."""
        (ties, sizes), found = self._ties, np.empty(self.contest.max() + 1)
        for orders in Orders.of(places, sizes):
            for own, points in self._points(orders.rows, True):
                at = np.concatenate(
                    [points, np.broadcast_to(ties, (*points.shape[:2], len(ties)))], axis=2
                )
                logs = orders.take(own).likelihood(at)[0]
                found[self.contest[orders.rows[own, 0]]] = logsumexp(logs, axis=0) - np.log(len(at))
            for first in range(
                orders.rows.shape[1] - 1 if self.fitted.is_limit or self.fitted.groups.any() else 0
            ):
                rows = orders.rows[orders.is_stage[:, first], first:]
                is_out, is_unknown = self._limits(rows) if len(rows) else (rows > 0, rows > 0)
                found[self.contest[rows[is_out[:, 0], 0]]] -= np.inf
                found[self.contest[rows[is_unknown[:, 0], 0]]] = np.nan
        found[places.choices.contest[~np.isin(places.choices.size, [1, *sizes])]] = np.nan
        return found

    def drawn(self, draws: int, rng: np.random.Generator, values: Array | None = None) -> Array:
        """Draws by rows: places. With `values` they are at those, as the bootstrap needs."""
        found, (ties, sizes) = np.empty((draws, self.inputs.rows)), self._ties
        for rows in by_size(self.contest):
            if values is None:
                batches = (
                    own[rng.integers(len(own), size=draws)] for _, own in self._points(rows, True)
                )
                eta = np.concatenate(list(batches), axis=1)
            else:
                eta = self.fitted.matches.predictor(self.inputs).at(values)[0][0][rows][None]
            places = draw_places(eta.reshape(-1, rows.shape[1]), ties, sizes, rng).reshape(
                eta.shape
            )
            is_unknown = values is None and self._limits(rows)[1].any(axis=1, keepdims=True)
            found[:, rows] = np.where(is_unknown, np.nan, places)
        return found
