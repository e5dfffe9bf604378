"""Table points for beating every other team, which belong to no one match."""

import numpy as np

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.engine.arrays import Array
from loglin.formula.factors import Inputs


def always_won(matches: Matches, chosen: Array) -> Array:
    """Which items won all that they played of the chosen matches."""
    slips = (matches.observed.wins() < 1) & chosen
    return matches.lineups.totals(slips, len(matches.items)).sum(axis=0) == 0


def meets_everyone(count: int, *schedules: Inputs) -> Array:
    """Which items meet every other item of these schedules."""
    pairs = np.hstack([Lineups.of(each).stacked() for each in schedules])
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
