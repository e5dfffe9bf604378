"""How sure a table is: intervals for projected points and for ranks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, logit

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.settings import settings
from loglin.engine.arrays import Array, Sparse, scale_rows, without_noise
from loglin.engine.factored import times
from loglin.engine.slots import Slot
from loglin.errors import LimitError
from loglin.inference.contrasts import comparable, comparison_df
from loglin.inference.ranks import rank_bounds
from loglin.inference.wald import critical_value
from loglin.league.projection import ordered_pairs, placed
from loglin.league.table import league_table
from loglin.strengths.fitted import Maximised
from loglin.strengths.overall import strength_rows

MOST_CELLS, BATCH_CELLS = 50_000_000, 130_000
MOST_RANKED = 5000


def projected_intervals(
    fitted: Maximised, at: Mapping[str, Any] | None, level: float
) -> pd.DataFrame:
    """By the delta method, on the logit of the share of the points that a match can give."""
    table, members = _table(fitted, at)
    points = table["projected"].to_numpy()
    gradients = _gradients(fitted, at, members)
    critical = critical_value(1 - level, fitted.estimates.degrees_of_freedom(gradients))
    se = fitted.estimates.evaluate(gradients, points)[1]
    se[~(se > 1e-12) | np.isnan(points)] = np.nan
    lower, upper = points - critical * se, points + critical * se
    if fitted.matches.layout.blocks:
        least, most = (_extreme_points(fitted.matches, pick) for pick in (np.min, np.max))
        with np.errstate(all="ignore"):
            share = (points - least) / (most - least)
            reach = critical * se / ((most - least) * share * (1 - share))
            lower, upper = (
                least + (most - least) * expit(logit(share) + s * reach) for s in (-1, 1)
            )
    return table[["projected"]].assign(se=se, lower=lower, upper=upper)


def rank_intervals(
    fitted: Maximised, at: Mapping[str, Any] | None, level: float, simultaneous: bool
) -> pd.DataFrame:
    matches, estimates = fitted.matches, fitted.estimates
    if len(matches.items) > MOST_RANKED:
        raise LimitError(
            f"Rank intervals compare every pair, of up to {MOST_RANKED:,} items and not "
            f"{len(matches.items):,}. Use contrast(a, b)."
        )
    is_single = matches.lineups.is_single
    table, members = _table(fitted, at) if is_single else _by_strength(fitted, at)
    # One strength an item orders the table as it does, and its estimate is nearer to normal.
    # A nonlinear term may reverse that order, or leave the strengths' scale open.
    is_plain = not (matches.traits or matches.compiled.tree.nonlinear)
    if not is_single or (is_plain and len(matches.sets) == 1 and matches.sets[0].is_main):
        gradients = strength_rows(matches, None if is_single else at)[members]
        values = gradients @ estimates.values
    else:
        gradients, values = _gradients(fitted, at, members), table["projected"].to_numpy()
    groups = table["group"].to_numpy()
    covariance = estimates.covariance(comparable(estimates, gradients, groups))
    is_flat = np.diff(gradients.indptr) == 0
    unsure = np.isnan(values) | is_flat & estimates.solution.has_dropped_cells
    covariance[unsure], covariance[:, unsure] = np.nan, np.nan
    df = comparison_df(estimates, gradients, groups)
    lower, upper = rank_bounds(values, covariance, groups, df, level, simultaneous)
    bounds = pd.DataFrame({"lower": lower, "upper": upper, "group": groups}, table.index)
    return bounds if groups.max() > 1 else bounds.drop(columns="group")


def _table(fitted: Maximised, at: Mapping[str, Any] | None) -> tuple[pd.DataFrame, Array]:
    fitted.matches.lineups.require_single()
    table = league_table(fitted, at)
    return table, fitted.matches.items.names.get_indexer(table.index)


def _by_strength(fitted: Maximised, at: Mapping[str, Any] | None) -> tuple[pd.DataFrame, Array]:
    order = np.lexsort((-fitted.evaluate(strength_rows(fitted.matches, at)), fitted.groups))
    return pd.DataFrame({"group": fitted.groups + 1}, fitted.matches.items.names).iloc[order], order


def _extreme_points(matches: Matches, pick: Any) -> float:
    layout = matches.layout
    return sum(
        pick([*layout.points[layout.slices[block.name]].ravel(), *[0] * bool(block.given)])
        for block in layout.blocks
    )


def _gradients(fitted: Maximised, at: Mapping[str, Any] | None, members: Array) -> Sparse:
    """The derivative of each member's projected points in the parameters."""
    matches, groups, chosen = fitted.matches, fitted.groups, settings(fitted.matches, at)
    rivals = members[placed(fitted, chosen, members)]
    sizes, outcomes = np.bincount(groups[rivals]), matches.layout.size
    if (cells := (sizes**2).sum() * outcomes * len(chosen.shares)) > MOST_CELLS:
        raise LimitError(
            f"These intervals need all pairs of items: {cells:,} cells, past the limit of "
            f"{MOST_CELLS:,}. Use strengths() or contrast(a, b)."
        )
    tree, shape = matches.compiled.tree, (len(groups), fitted.estimates.size)
    total, size = _Sums(shape), _Sums(shape)
    for first, second in ordered_pairs(rivals, rivals, groups, BATCH_CELLS // outcomes):
        first, second = first[first != second], second[first != second]
        for covariates, share in chosen.each(len(first)):
            inputs = Lineups(first, second).seated(matches.inputs, covariates)
            with np.errstate(all="ignore"):
                slots = tree.curve(inputs, matches.layout.offsets).at(fitted.values).slots
            chances = fitted.outlook(inputs).possible
            for side, items in enumerate((first, second)):
                slopes = share * matches.response.point_slopes(chances, side)
                for slot in slots:
                    total.add(items, slot.index, _through(slopes, slot))
                    if fitted.is_limit:
                        # What cancels must be exactly 0, lest it meet an infinite estimate.
                        size.add(items, slot.index, np.abs(_through(np.abs(slopes), slot, np.abs)))
    others = np.maximum(sizes[groups[members]] - 1, 1)
    return scale_rows(without_noise(total.matrix(), 1e-6 * size.matrix())[members], 0.5 / others)


def _through(slopes: Array, slot: Slot, change: Any = np.asarray) -> Array:
    """By row: the derivative in a slot's parameter, from those in the cells' predictors."""
    loading = change(np.broadcast_to(slot.loading, (len(slopes), slot.loading.shape[1])))
    by_row = loading[:, 0] @ slopes if loading.shape[1] == 1 else (loading * slopes).sum(axis=0)
    return times(by_row, slot.value)


class _Sums:
    """A matrix that is added to entry by entry: dense, which is quicker, unless it is large."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._total = np.zeros(shape) if np.prod(shape) < MOST_CELLS else sparse.csr_array(shape)

    def add(self, rows: Array, columns: Array | int, values: Array) -> None:
        total = self._total
        if not isinstance(total, np.ndarray):
            self._total += sparse.csr_array(
                (values, np.broadcast_arrays(rows, columns)), total.shape
            )
        elif isinstance(columns, int):
            total[:, columns] += np.bincount(rows, values, len(total))
        else:
            np.add.at(total.ravel(), rows * total.shape[1] + columns, values)

    def matrix(self) -> Sparse:
        return sparse.csr_array(self._total)
