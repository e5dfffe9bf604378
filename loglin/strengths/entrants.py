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
from loglin.engine.arrays import Array, Sparse, clean_difference, unit_rows
from loglin.engine.long_form import SparseDesign
from loglin.errors import LimitError
from loglin.formula.channels import normal_root
from loglin.formula.factors import Inputs
from loglin.inference.prediction import block_probabilities
from loglin.strengths.fitted import Fitted, Maximised

POINTS, MOST_DRAWN, AT_ONCE = 1024, 5000, 2_000_000
# As far as the exponential of a long double, or else of a float, leaves room for.
FAR = float(np.log(np.finfo(np.longdouble).max)) / 5


@cache
def normal_points(axes: int) -> Array:
    """Sobol's points and their mirror images, which average to about three decimals."""
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(axes, seed=0).random(POINTS // 2).clip(1e-9, 1 - 1e-9))
    return np.r_[half, -half] / np.sqrt((half**2).mean(axis=0))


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
        with np.errstate(all="ignore"):
            eta, design = self.fitted.matches.predictor(self.inputs).at(self.fitted.values)
        return eta[0], design.rows()

    @cached_property
    def _ties(self) -> dict[int, int]:
        return tie_sizes(self.fitted.matches.compiled.tree)

    @cached_property
    def _way(self) -> Array | None:
        """A direction of the parameters that leads to the limit, if there is a straight one."""
        fitted = self.fitted
        if not isinstance(fitted, Maximised) or not fitted.is_limit:
            return None
        solution = fitted.result.solution
        if solution.runaways:
            return None
        way = fitted.result.estimates().undetermined @ solution.cone.interior
        return way / np.abs(way).max()

    @cached_property
    def _onwards(self) -> tuple[Array, Array]:
        """By row, changes in its predictor and its contest's ties that are as good as the limit."""
        ties, count = [*self._ties.values()], self.inputs.rows
        if self._way is None:
            return np.zeros(count), np.zeros((count, len(ties)))
        own, rates = (self._predictor[1] @ self._way).astype(np.longdouble), self._way[ties]
        more, rise = np.zeros((count, len(ties)), np.longdouble), rates.max(initial=0)
        for rows in by_size(self.contest):
            rows = np.take_along_axis(rows, own[rows].argsort(), 1)
            gaps = np.diff(own[rows], prepend=own[rows[:, :1]])
            gaps[gaps < 1e-11 * np.maximum(np.abs(own[rows]), 1)] = 0
            if rise > 1e-12:
                # A wider gap would outrun no more ties than this one does.
                gaps, slopes = gaps.clip(max=np.ptp([*rates, 0]) * max(self._ties) ** 2), rates
            else:
                gaps, slopes = np.sign(gaps), -1.0 * (rates < -1e-12)
            scale = FAR / np.maximum(
                gaps.sum(axis=1, keepdims=True), np.abs(slopes).max(initial=1e-9)
            )
            own[rows], more[rows] = scale * gaps.cumsum(axis=1), scale[..., None] * slopes
        return own, more

    def _pushed(self, eta: Array, rows: Array, share: float = 1) -> tuple[Array, Array]:
        """Some contests' predictors, and their ties' parameters."""
        (own, more), ties = self._onwards, self.fitted.values[[*self._ties.values()]]
        ties = np.broadcast_to(ties + share * more[rows[:, 0]], (*eta.shape[:-1], len(ties)))
        return eta + share * own[rows], ties

    def _may_tie(self, rows: Array) -> Array:
        """The contests in which the data leave open whether a tie outruns the best entrant."""
        design, is_open = self._predictor[1], np.zeros(len(rows), dtype=bool)
        best = np.take_along_axis(rows, np.argsort(-self._onwards[0][rows]), 1).T
        for size, parameter in self._ties.items():
            if self._way is not None and self._way[parameter] > 1e-12 and size <= len(best):
                tie = unit_rows(np.full(len(rows), parameter), design.shape[1])
                tie += sum(design[own] for own in best[:size]) / size
                odds = clean_difference(tie, design[best[0]], 1e-10)
                is_open |= np.isnan(
                    cast(Maximised, self.fitted).result.estimates().limits(odds, 1.0)
                )
        return is_open

    def _are_unknown(self, rows: Array) -> Array:
        """Which of these entrants' chances among each other the data leave open."""
        (eta, design), fitted = self._predictor, self.fitted
        is_unknown = np.zeros(rows.shape, dtype=bool)
        if isinstance(fitted, Maximised) and len(rows):
            own = SparseDesign(design[rows.T.ravel()], rows.T.shape)
            found = block_probabilities(fitted.estimates, eta[rows.T], own, [slice(0, len(rows.T))])
            is_unknown = found.undetermined.T | self._may_tie(rows)[:, None]
        if fitted.groups.any() and not fitted.matches.knows_newcomers:
            groups = fitted.groups[Lineups.of(self.inputs).first[rows]]
            is_unknown = is_unknown | (np.ptp(groups, axis=1, keepdims=True) > 0)
        return is_unknown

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
        found = np.empty(self.inputs.rows)
        for rows in by_size(self.contest):
            for own, points in self._points(rows, averages):
                found[rows[own]] = outright(*self._pushed(points, rows[own]), [*self._ties]).mean(0)
            found[rows[self._are_unknown(rows)]] = np.nan
        return found.round(14) if self.fitted.is_limit else found

    def log_likelihoods(self, places: Places) -> Array:
        """Of each contest's whole ranking; NaN if it has a size of tie that was not fitted."""
        found, is_limit = np.empty(self.contest.max() + 1), self.fitted.is_limit
        for orders in Orders.of(places, [*self._ties]):
            for own, points in self._points(orders.rows, True):
                logs = self._averaged_logs(orders.take(own), points, 1)
                if is_limit:
                    logs[logs < self._averaged_logs(orders.take(own), points, 0.9) - 1] = -np.inf
                found[self.contest[orders.rows[own, 0]]] = logs
            for first in range(orders.rows.shape[1] if is_limit or self.fitted.groups.any() else 0):
                rows = orders.rows[orders.is_stage[:, first], first:]
                found[self.contest[rows[self._are_unknown(rows)[:, 0], 0]]] = np.nan
        found[places.choices.contest[~np.isin(places.choices.size, [1, *self._ties])]] = np.nan
        return found

    def _averaged_logs(self, orders: Orders, points: Array, share: float) -> Array:
        eta, ties = self._pushed(points, orders.rows, share)
        at = np.concatenate([eta, ties], axis=2)
        return logsumexp(orders.likelihood(at)[0].astype(float), axis=0) - np.log(len(at))

    def drawn(self, draws: int, rng: np.random.Generator, values: Array | None = None) -> Array:
        """Draws by rows: places. With `values` they are at those, as the bootstrap needs."""
        found = np.empty((draws, self.inputs.rows))
        for rows in by_size(self.contest):
            if values is None:
                batches = (own for _, own in self._points(rows, True))
                eta = np.hstack([own[rng.integers(len(own), size=draws)] for own in batches])
            else:
                eta = self.fitted.matches.predictor(self.inputs).at(values)[0][0][rows][None]
            eta, ties = self._pushed(eta, rows)
            places = draw_places(np.concatenate(eta), np.concatenate(ties), [*self._ties], rng)
            is_unknown = values is None and self._are_unknown(rows).any(axis=1, keepdims=True)
            found[:, rows] = np.where(is_unknown, np.nan, places.reshape(eta.shape))
        return found
