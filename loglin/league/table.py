"""The league table: what each item earned, and what it would earn on a balanced schedule."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from loglin.contests.lineups import Lineups
from loglin.contests.settings import matching_rows
from loglin.engine.arrays import Array
from loglin.league.coming import to_come_at
from loglin.league.grand_slam import grand_slam_points
from loglin.league.projection import project
from loglin.strengths.fitted import Fitted

# Projections closer than this are the same but for the accuracy of the fit.
TIE = 1e-7
TOP = 10


def league_table(fitted: Fitted, at: Mapping[str, Any] | None) -> pd.DataFrame:
    played, points, expected = totals(fitted, at)
    members = np.flatnonzero(played > 0)
    projection, groups = project(fitted, at, members), fitted.groups[members]
    per_match = points[members] / played[members]
    adjustment = projection.points - per_match
    order, rank = ranking(projection.possible, groups)
    table = pd.DataFrame(
        {
            "rank": with_gaps(rank, np.isnan(projection.points)),
            "played": whole_if_possible(played[members]),
            "points": whole_if_possible(points[members]),
            "expected_points": expected[members],
            "points_per_match": per_match,
            "projected": projection.points,
            "schedule": np.where(np.abs(adjustment) < 1e-12, 0.0, adjustment),
            "group": groups + 1,
        },
        fitted.matches.items.names[members],
    )
    if fitted.matches.model.grand_slam:
        chosen = matching_rows(fitted.matches, at)
        slam = grand_slam_points(fitted.matches, chosen, to_come_at(fitted.matches, at))[members]
        table["points"] = whole_if_possible(points[members] + slam)
        table.insert(3, "grand_slam", whole_if_possible(slam))
    return table.iloc[order]


def with_gaps(ranks: Array, unknown: Array) -> Any:
    """Whole numbers, some of which may be missing."""
    return pd.arrays.IntegerArray(ranks, unknown) if unknown.any() else ranks


def ranking(scores: Array, groups: Array) -> tuple[Array, Array]:
    """The order, by group and then best first, and each one's rank; ties share the higher."""
    order = np.lexsort((-scores, groups))
    position, group = np.arange(len(order)), groups[order]
    with np.errstate(invalid="ignore"):
        tied = np.r_[False, (np.abs(np.diff(scores[order])) < TIE) & (np.diff(group) == 0)]
    rank = np.empty(len(order), dtype=np.int64)
    rank[order] = (
        np.maximum.accumulate(np.where(tied, 0, position)) - np.searchsorted(group, group) + 1
    )
    return np.lexsort((rank, groups)), rank


def totals(fitted: Fitted, at: Mapping[str, Any] | None) -> Array:
    """Matches, points and fitted points by item."""
    matches, response = fitted.matches, fitted.matches.response
    sums = np.zeros((3, len(matches.items)))
    for (inputs, size, amounts), shares in zip(
        fitted.cells.pieces(at), fitted.shares(), strict=True
    ):
        amounts = amounts * (size > 0)
        expected = shares * response.exposure(amounts, size)
        values = size, response.points(amounts, size), response.points(expected, size)
        sums += [Lineups.of(inputs).totals(each, len(matches.items)).sum(axis=0) for each in values]
    return sums


def whole_if_possible(values: Array) -> Array:
    return values.astype(np.int64) if (values == np.round(values)).all() else values


def without_lone_group(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns="group") if table["group"].nunique() == 1 else table
