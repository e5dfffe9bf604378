"""Each item's matches, played and to come: what it earned, and what was to be expected."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.settings import at_levels, matching_rows
from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.formula.factors import Inputs
from loglin.league.coming import coming, require_rows
from loglin.league.standings import earned_points
from loglin.league.table import league_table, whole_if_possible
from loglin.strengths.fitted import Fitted


def _fitted_points(matches: Matches, forecasts: Array) -> Array:
    """The two sides' points in each row as they were to be expected, in the blocks that it had."""
    amounts = forecasts * matches.per_row(matches.copies)
    for tally, block in zip(matches.tallies, matches.layout.slices.values(), strict=True):
        seen = tally.share_of(slice(None))
        amounts[block] = np.where(seen > 0, amounts[block] * seen, 0)
    return matches.response.points(amounts, matches.sizes())


def match_table(
    fitted: Fitted, table: pd.DataFrame, fixtures: Any, at: Mapping[str, Any] | None
) -> pd.DataFrame:
    """A row for each side of each match, by item in the order of the league `table`."""
    matches, chosen = fitted.matches, matching_rows(fitted.matches, at)
    require_rows(matches, "Explaining a table")
    forecasts, sizes = fitted.forecast(matches.inputs), matches.sizes()
    pieces = [
        _by_side(matches, matches.table, matches.inputs, forecasts).assign(
            played=np.tile(sizes, 2),
            points=earned_points(matches).ravel(),
            expected_points=_fitted_points(matches, forecasts).ravel(),
        )[np.tile(chosen, 2)]
    ]
    rows, inputs = coming(matches, fixtures, at)
    if len(rows):
        future = _by_side(matches, rows, inputs, fitted.forecast(inputs))
        future["order"] += len(sizes)
        pieces.append(future.assign(played=0.0, points=np.nan, expected_points=future["full"]))
    both = pd.concat(pieces)
    both["place"] = table.index.get_indexer(both["item"])
    both = both[both["place"] >= 0].sort_values(["place", "order"])
    both["surprise"] = both["points"] - both["expected_points"]
    both["difficulty"] = table["projected"].to_numpy()[both["place"]] - both["full"]
    both["played"] = whole_if_possible(both["played"].to_numpy())
    return both.drop(columns=["place", "order", "full"])


def _by_side(matches: Matches, rows: Table, inputs: Inputs, forecasts: Array) -> pd.DataFrame:
    first, second = Lineups.of(inputs)
    columns = {
        "item": matches.items.names[np.r_[first, second]],
        "opponent": matches.items.names[np.r_[second, first]],
        "side": np.repeat(matches.model.sides, inputs.rows),
        "order": np.tile(np.arange(inputs.rows), 2),
        "full": matches.response.expected_points(forecasts).ravel(),
    }
    return pd.DataFrame(columns).set_axis(rows.frame.index.append(rows.frame.index))


def schedule_table(fitted: Fitted, fixtures: Any, at: Mapping[str, Any] | None) -> pd.DataFrame:
    table = league_table(fitted, at)
    rows = match_table(fitted, table, fixtures, at)
    if not at_levels(fitted.matches, at).any():
        table, rows = table.assign(played=0, points=0), rows[rows["played"] == 0]
    place, future = table.index.get_indexer(rows["item"]), rows["played"].to_numpy() == 0

    def total(column: str, weights: Array) -> pd.Series:
        values = np.where(weights > 0, rows[column] * weights, 0)
        return pd.Series(np.bincount(place, values, len(table)), table.index)

    remaining = np.bincount(place[future], minlength=len(table))
    return table[["rank", "played", "points"]].assign(
        past_difficulty=total("difficulty", rows["played"].to_numpy()) / table["played"],
        remaining=remaining,
        remaining_difficulty=total("difficulty", future) / remaining,
        expected_final=table["points"] + total("expected_points", future),
        group=table["group"],
    )
