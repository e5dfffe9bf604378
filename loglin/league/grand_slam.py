"""Table points for beating every other team, which belong to no one match."""

import numpy as np

from loglin.comparison.matches import Matches
from loglin.comparison.terms import SIDES
from loglin.engine.arrays import Array
from loglin.formula.factors import Inputs
from loglin.league.endings import winning_side


def wins(matches: Matches) -> Array:
    """Sides by rows: the share of the row's matches that the side won outright."""
    if matches.response is not None:
        level = 0.5 * matches.model.distribution.symmetric
        return np.array([sign * (matches.response - level) > 0 for sign in (1, -1)]) * 1.0
    tally, winner = matches.tallies[0], winning_side(matches.layout)
    won = np.array([tally.share_of(np.flatnonzero(winner == side)) for side in (1, -1)])
    # A draw that is split between the wins is neither side's.
    is_split = not matches.layout.blocks[0].is_counted and (won > 0).all(axis=0)
    return np.where(is_split, 0, won / tally.share_of(slice(None)))


def always_won(matches: Matches, chosen: Array) -> Array:
    """Which items won all that they played of the chosen matches."""
    perfect = np.ones(len(matches.items), dtype=bool)
    for key, slipped in zip(SIDES, wins(matches) < 1, strict=True):
        perfect[matches.inputs.by_row[key][slipped & chosen]] = False
    return perfect


def meets_everyone(count: int, *schedules: Inputs) -> Array:
    """Which items meet every other item of these schedules."""
    pairs = np.hstack([[each.by_row[key] for key in SIDES] for each in schedules])
    rivals = np.bincount(np.unique(np.sort(pairs, axis=0), axis=1).ravel(), minlength=count)
    return rivals == np.count_nonzero(rivals) - 1


def grand_slam_points(matches: Matches, chosen: Array, to_come: Array) -> Array:
    """By item, from the matches played. An item with a fixture to come has none yet."""
    slam = always_won(matches, chosen)
    slam &= meets_everyone(len(matches.items), matches.inputs.take(np.flatnonzero(chosen)))
    if to_come.any():
        fixtures = matches.source.take(to_come)
        for side in matches.model.sides:
            waiting = matches.items.positions(fixtures[side].unique())
            slam[waiting[waiting >= 0]] = False
    return matches.model.grand_slam * slam
