"""What is left of a season: its rules, its fixtures, and any results that are assumed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.data.table import Table, listing
from loglin.engine.arrays import Array
from loglin.errors import DataError, ModelError
from loglin.formula.conditions import label_key
from loglin.formula.factors import Inputs
from loglin.league.coming import coming
from loglin.league.endings import Endings
from loglin.league.standings import Standings
from loglin.league.table import slam_in_reach, totals
from loglin.strengths.fitted import Fitted


@dataclass(frozen=True, eq=False)
class Season:
    """The table so far is that of `fitted`, though another result may forecast the rest.

    Attributes:
        assumed: By fixture: which outcomes it may have, or its number.
    """

    fitted: Fitted
    standings: Standings
    per_match: bool
    fixtures: Table
    inputs: Inputs
    assumed: Mapping[int, Array]

    @classmethod
    def of(
        cls, fitted: Fitted, standings: Standings, per_match: bool, fixtures: Any, assume: Any
    ) -> "Season":
        season = cls(
            fitted, standings, per_match, *coming(fitted.matches, fixtures, standings.at), {}
        )
        if not isinstance(assume, Mapping | None):
            raise ModelError("assume maps fixtures to results: {('Bath', 'Sale'): 'Bath'}.")
        assumed: dict[int, Array] = {}
        for pair, result in (assume or {}).items():
            if (row := season.row_of(pair)) is None:
                raise DataError(
                    f"{pair[0]!r} against {pair[1]!r} is not among the fixtures to come. Name the "
                    f"{fitted.matches.model.sides[0]} side first."
                )
            assumed[row] = _allowed(fitted.matches, season.sides[:, row], result)
        return replace(season, assumed=assumed)

    @cached_property
    def sides(self) -> Array:
        return Lineups.of(self.inputs).stacked()

    def row_of(self, pair: Any) -> int | None:
        """The first fixture between two sides."""
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise ModelError(f"{pair!r} is no fixture. Name its two sides: ('Bath', 'Sale').")
        is_it = (self.sides == self.fitted.matches.items.find(list(pair))[:, None]).all(axis=0)
        return int(is_it.argmax()) if is_it.any() else None

    @cached_property
    def so_far(self) -> tuple[Array, Array]:
        """By item: matches, and points less deductions."""
        played, points, _ = totals(self.fitted, self.standings.at) * self.standings.counts.any()
        return played, points - self.standings.deducted

    @cached_property
    def remaining(self) -> Array:
        return np.bincount(self.sides.ravel(), minlength=len(self.fitted.matches.items))

    @cached_property
    def slam(self) -> Array:
        """What each item would gain by winning all its fixtures."""
        matches = self.fitted.matches
        if not matches.model.grand_slam:
            return np.zeros(len(matches.items))
        return matches.model.grand_slam * slam_in_reach(matches, self.standings.counts, self.inputs)

    def forecasts(self, fitted: Fitted) -> Array:
        """Outcomes by fixtures, given the assumed results."""
        first, second = fitted.groups[self.sides]
        self.fixtures.forbid(
            first != second,
            "No chain of matches links the two sides",
            "Leave that fixture out, or add earlier matches that link them.",
        )
        found = self.given_assumed(fitted.forecast(self.inputs))
        self.fixtures.forbid(
            ~np.isfinite(fitted.matches.response.expected_points(found).sum(axis=0)),
            "Infinite or aliased estimates leave the forecast undetermined",
            "Fit with a prior, such as prior=2, and fix any infinite structural parameter.",
        )
        return found

    def given_assumed(self, forecasts: Array) -> Array:
        response = self.fitted.matches.response
        for row, allowed in self.assumed.items():
            # What the fit holds impossible can still be assumed.
            chances = np.where(np.isnan(forecasts[:, row]), 1, forecasts[:, row]) + 1e-200
            own = response.shares((allowed * chances)[:, None])[:, 0]
            forecasts[:, row] = own if response.pools else allowed
        return forecasts


def _allowed(matches: Matches, sides: Array, result: Any) -> Array:
    """From the winner's name, or from outcomes' labels. Two of one block mean either."""
    layout = matches.layout
    if not layout.blocks:
        if not (isinstance(result, Real) and np.isfinite(float(result))):
            raise ModelError(f"The response is a number, so assume one, and not {result!r}.")
        return np.array([float(result)])
    endings, keys = Endings.of(layout), [label_key(label) for _, label in layout.labels]
    given = list(result) if isinstance(result, list | tuple) else [result]
    if isinstance(result, str) and label_key(result) not in keys:
        given = result.split(", ") if result in endings.labels else given
    fits, named = np.ones(len(endings), dtype=bool), np.zeros(layout.size, dtype=bool)
    for own in given:
        is_winner = matches.items.positions([own])[0] == sides
        if label_key(own) in keys:
            named |= [key == label_key(own) for key in keys]
        elif is_winner.any():
            fits &= layout.winners[endings.rows[:, 0]] == is_winner @ [1, -1]
        else:
            raise ModelError(
                f"assume gives the result {own!r}. Name the winner, or an outcome: "
                f"{listing(label for _, label in layout.labels)}."
            )
    for rows in (rows for rows in layout.slices.values() if named[rows].any()):
        fits &= endings.includes[:, rows] @ named[rows] > 0
    if not fits.any():
        raise ModelError(f"No match can end as {result!r} says. Correct it.")
    return allowed_in(endings, fits)


def allowed_in(endings: Endings, chosen: Array) -> Array:
    """The outcomes of some endings. A block that none of them reaches is left as it is."""
    allowed: Array = endings.includes[chosen].max(axis=0)
    for rows in endings.layout.slices.values():
        allowed[rows] += not allowed[rows].any()
    return allowed
