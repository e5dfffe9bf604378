"""The league table: what each item earned, and what it would earn on a balanced schedule."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.settings import matching_rows
from loglin.engine.arrays import Array
from loglin.formula.factors import Inputs
from loglin.league.coming import to_come_at
from loglin.league.projection import project
from loglin.league.standings import Games, Standings, positions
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
        slam = _grand_slam_points(fitted.matches, at)[members]
        table["points"] = whole_if_possible(points[members] + slam)
        table.insert(3, "grand_slam", whole_if_possible(slam))
    return table.iloc[order]


def official_places(
    table: pd.DataFrame, standings: Standings, rest: Games | None = None
) -> tuple[Array, Array]:
    """For a league table's rows: the points less deductions, and the positions by the rules."""
    items = standings.matches.items
    members, (scores, groups) = items.positions(table.index), np.zeros((2, len(items)))
    groups[:] = np.inf
    scores[members], groups[members] = table["points"] - standings.deducted[members], table["group"]
    places = positions(standings.levels(scores[:, None], groups, rest), groups)[members, 0]
    return whole_if_possible(scores[members]), places.astype(np.int64)


def with_record(table: pd.DataFrame, standings: Standings) -> pd.DataFrame:
    """A league table with the official `position`, and the results that make up the points."""
    standings = replace(standings, counts=matching_rows(standings.matches, standings.at))
    points, places = official_places(table, standings)
    members = standings.matches.items.positions(table.index)
    record = standings.record() | (
        {"deducted": standings.deducted} if standings.deducted.any() else {}
    )
    columns = {
        "rank": table["rank"],
        "position": places,
        "played": table["played"],
    }
    columns |= {name: whole_if_possible(values[members]) for name, values in record.items()}
    rest = table.drop(columns=["rank", "played"]).assign(points=points)
    return pd.concat([pd.DataFrame(columns, table.index), rest], axis=1)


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
        amounts = np.multiply(amounts, size > 0, dtype=float)
        expected = shares * response.exposure(amounts, size)
        values = size, response.points(amounts, size), response.points(expected, size)
        sums += [Lineups.of(inputs).totals(each, len(matches.items)).sum(axis=0) for each in values]
    return sums


def whole_if_possible(values: Array) -> Array:
    return values.astype(np.int64) if (values == np.round(values)).all() else values


def without_lone_group(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns="group") if table["group"].nunique() == 1 else table


def slam_in_reach(matches: Matches, chosen: Array, *fixtures: Inputs) -> Array:
    """Which items won all their chosen matches, and in those or the fixtures meet every other."""
    count, played = len(matches.items), matches.inputs.take(np.flatnonzero(chosen))
    slips = matches.lineups.totals((matches.observed.wins() < 1) & chosen, count).sum(axis=0)
    pairs = np.hstack([Lineups.of(each).stacked() for each in (played, *fixtures)])
    rivals = np.bincount(np.unique(np.sort(pairs, axis=0), axis=1).ravel(), minlength=count)
    return (slips == 0) & (rivals == np.count_nonzero(rivals) - 1)


def _grand_slam_points(matches: Matches, at: Mapping[str, Any] | None) -> Array:
    """By item, from the matches played. An item with a fixture to come has none yet."""
    slam = slam_in_reach(matches, matching_rows(matches, at))
    fixtures = matches.source.take(to_come_at(matches, at))
    for side in matches.model.sides:
        waiting = matches.items.positions(fixtures[side].unique())
        slam[waiting[waiting >= 0]] = False
    return matches.model.grand_slam * slam
