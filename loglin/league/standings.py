"""The official order of a league: its points, less deductions, and then its tie-breakers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from loglin.contests.items import Items
from loglin.contests.matches import Matches
from loglin.contests.settings import at_levels, matching_rows
from loglin.data.table import listing, plain
from loglin.engine.arrays import Array, unit_rows
from loglin.errors import DataError, ModelError
from loglin.league.coming import require_rows

TIEBREAK = re.compile(r"(head_to_head_?)?(.*?)(_difference)?")


class Games(NamedTuple):
    """Some matches in each of several seasons.

    Attributes:
        sides: Sides by matches: the item.
        totals: For `points`, `wins` and any counted thing: sides by matches by seasons.
    """

    sides: Array
    totals: dict[str, Array]


class Tiebreak(NamedTuple):
    """The total of something, or its lead over the opponents'; perhaps among those still level."""

    counts: str
    is_difference: bool
    is_among_level: bool

    def totals(self, games: Games, level: Array) -> Array:
        """Items by seasons, as `level` is."""
        values = games.totals[self.counts]
        values = values - values[::-1] if self.is_difference else values
        if self.is_among_level:
            values = values * np.equal(*level[games.sides])
        return unit_rows(games.sides.ravel(), len(level)).T @ np.concatenate(values)


@dataclass(frozen=True, eq=False)
class Standings:
    """A league's rules, and the matches that count so far.

    Attributes:
        counts: Which of the played matches do.
        tiebreaks: Each a `Tiebreak`, or a number for each item.
    """

    matches: Matches
    at: Mapping[str, Any] | None
    counts: Array
    tiebreaks: Sequence[Tiebreak | Array]
    deducted: Array

    @classmethod
    def of(cls, matches: Matches, at: Any, tiebreak: Any, deductions: Any) -> "Standings":
        """A season that has not begun has no matches."""
        given = tiebreak if isinstance(tiebreak, list | tuple) else [tiebreak]
        tiebreaks = [_tiebreak(matches, own) for own in given if own is not None]
        return cls(
            matches, at, at_levels(matches, at), tiebreaks, _deducted(matches.items, deductions)
        )

    @cached_property
    def _chosen(self) -> Array:
        require_rows(self.matches, "A team's record")
        return np.flatnonzero(matching_rows(self.matches, self.at))

    @property
    def counted(self) -> list[str]:
        """What the tie-breakers read from the data's own columns, such as `score`."""
        names = (own.counts for own in self.tiebreaks if isinstance(own, Tiebreak))
        return [name for name in dict.fromkeys(names) if name not in ("points", "wins")]

    @cached_property
    def _columns(self) -> dict[str, Array]:
        """Sides by the chosen matches, for each counted thing."""
        table, found = self.matches.table.take(self._chosen), {}
        for name in self.counted:
            found[name] = np.array([table.numbers(own) for own in _columns_of(self.matches, name)])
            cure = "Fill it in, or break ties by something else."
            table.forbid(~np.isfinite(found[name]).all(axis=0), f"A side's {name} is missing", cure)
        return found

    @cached_property
    def _played(self) -> Games:
        matches, chosen = self.matches, self._chosen
        totals = {
            "points": earned_points(matches),
            "wins": matches.observed.wins() * matches.sizes(),
        }
        totals["wins"] = totals["points" if matches.are_proportions else "wins"]
        totals = {name: own[:, chosen] for name, own in totals.items()}
        copies = matches.per_row(matches.copies)[chosen]
        totals |= {name: own * copies for name, own in self._columns.items()}
        totals = {name: own * self.counts[chosen] for name, own in totals.items()}
        sides = matches.lineups.stacked()[:, chosen]
        pairs, pair = np.unique(sides, axis=1, return_inverse=True)
        pooled = unit_rows(pair.ravel(), pairs.shape[1])
        return Games(pairs, {name: (own @ pooled)[..., None] for name, own in totals.items()})

    def record(self) -> dict[str, Array]:
        """By item: matches won, drawn and lost; and any points beyond the least that those earn."""
        matches, layout, games = self.matches, self.matches.layout, self._played
        nobody = np.zeros((len(matches.items), 1))
        won, lead, points = (
            Tiebreak(name, is_difference, False).totals(games, nobody)[:, 0]
            for name, is_difference in (("wins", False), ("wins", True), ("points", False))
        )
        sizes = matches.sizes() * self.counts
        played = matches.lineups.totals(sizes, len(nobody)).sum(axis=0)
        found = {"won": won, "drawn": played - 2 * won + lead, "lost": won - lead}
        if layout.blocks and not layout.blocks[0].split:
            first = layout.points[: len(layout.winners)]
            fates = np.outer(layout.winners, [1, -1])
            least = [first[fates == k].min() if (fates == k).any() else 0 for k in (1, 0, -1)]
            if (layout.points[len(first) :] != 0).any() or len(np.unique(first)) > len({*least}):
                found["bonus"] = points - np.dot(least, [*found.values()])
        if (is_blank := np.any([own.incomplete for own in matches.tallies[1:]], axis=0)).any():
            found["incomplete"] = matches.lineups.totals(sizes * is_blank, len(nobody)).sum(axis=0)
        return {name: values.round(9) + 0.0 for name, values in found.items()}

    def levels(self, scores: Array, groups: Array, rest: Games | None = None) -> Array:
        """Items by seasons: how many stand above, counting all of the earlier groups."""
        level = _refined(np.broadcast_to(groups[:, None], scores.shape), scores)
        for own in self.tiebreaks:
            if isinstance(own, Tiebreak):
                games = (self._played, rest) if rest else (self._played,)
                level = _refined(level, sum((own.totals(each, level) for each in games), 0 * level))
            else:
                level = _refined(level, np.broadcast_to(own[:, None], level.shape))
        return level

    def with_margin(self, counted: dict[str, Array], margin: float) -> dict[str, Array]:
        """One match's counts, with that lead in those of which the response is the difference."""
        seen, lead = self.matches.observed.values(self._chosen)[0], np.array([[margin], [-margin]])
        return counted | {
            name: counted[name].min() + lead.clip(0)
            for name, values in self._columns.items()
            if np.array_equal(values[0] - values[1], seen)
        }

    def borrowed(
        self, outcomes: Array, winners: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        """For simulated matches, what is counted: that of a played match which ended likewise.

        Args:
            outcomes: Blocks by simulated matches, as `draw_outcomes` gives them.
        """
        if not self.counted:
            return {}
        matches, chosen = self.matches, self._chosen
        # Failing the same ending, the same result will do, or the same winner; from either side.
        keys = np.tile(endings_of(matches, chosen), 2)
        keys[0, len(chosen) :], keys[1:, len(chosen) :] = -keys[0, : len(chosen)], -2
        donor, lot, size = np.full(len(winners), -1), rng.random(len(winners)), matches.layout.size
        key, wanted = np.zeros(keys.shape[1], np.int64), np.zeros(len(winners), np.int64)
        for given, asked in zip(keys, [winners, *outcomes], strict=True):
            key, wanted = key * (size + 3) + given + 2, wanted * (size + 3) + asked + 2
            order = np.argsort(key, kind="stable")
            low, high = (np.searchsorted(key[order], wanted, side) for side in ("left", "right"))
            picks = order.take(low + (lot * (high - low)).astype(int), mode="clip")
            donor = np.where(high > low, picks, donor)
        return {
            name: np.where(donor < 0, _bare(values, winners), np.c_[values, values[::-1]][:, donor])
            for name, values in self._columns.items()
        }


def endings_of(matches: Matches, chosen: Array) -> list[Array]:
    """For some matches: the winner, as 1, 0 or -1; and then each block's outcome, or -1."""
    seen = matches.observed.values(chosen)
    found = [np.sign(np.subtract(*matches.observed.wins()))[chosen]]
    for rows in matches.layout.slices.values():
        found.append(np.where(seen[rows].any(axis=0), rows.start + seen[rows].argmax(axis=0), -1))
    return found


def _bare(values: Array, winners: Array) -> Array:
    """For a kind of result that has not happened yet: a typical count, and one more to a winner."""
    return np.round(values.mean()) + (winners == np.array([[1], [-1]]))


def _refined(level: Array, scores: Array) -> Array:
    """Part those that are level by their scores, the highest first."""
    scores = scores.round(9)
    order = np.lexsort((-scores, level), axis=0)
    level, scores = np.take_along_axis(level, order, 0), np.take_along_axis(scores, order, 0)
    is_new = (level[1:] != level[:-1]) | (scores[1:] != scores[:-1])
    places = np.pad(is_new * np.arange(1, len(level))[:, None], ((1, 0), (0, 0)))
    found = np.empty(level.shape, dtype=np.int32)
    np.put_along_axis(found, order, np.maximum.accumulate(places, axis=0), 0)
    return found


def positions(level: Array, groups: Array, rng: np.random.Generator | None = None) -> Array:
    """From 1 in each group. Those still level share the best of their places, or draw lots."""
    level = _refined(level, rng.random(level.shape)) if rng else level
    return level + 1 - np.searchsorted(np.sort(groups), groups)[:, None]


def earned_points(matches: Matches) -> Array:
    """The two sides' points in each row."""
    amounts = matches.observed.values() * matches.per_row(matches.copies)
    return matches.response.points(amounts, matches.sizes())


def _columns_of(matches: Matches, name: str) -> list[str]:
    return [f"{side}_{name}" for side in matches.model.sides]


def _tiebreak(matches: Matches, given: Any) -> Tiebreak | Array:
    if isinstance(given, Mapping | pd.Series):
        return np.nan_to_num(by_item(matches.items, given, "tiebreak"), nan=-1e200)
    among, name, lead = TIEBREAK.fullmatch(str(given).replace("\n", " ")).groups()  # type: ignore[union-attr]
    first, table = f"{matches.model.sides[0]}_", matches.table
    named = (str(own) for own in (*table.aliases, *table.frame.columns))
    things = [own.removeprefix(first) for own in named if own.startswith(first)]
    things = [own for own in things if all(c in table for c in _columns_of(matches, own))]
    if (among and not name) or name == "wins" or (name in things and name != "points"):
        return Tiebreak(name or "points", bool(lead), bool(among))
    known = ["wins", "head_to_head", *(own + end for own in things for end in ("_difference", ""))]
    raise ModelError(
        f"There is no tie-breaker {given!r}. Use {listing(known)}, any of them after "
        "'head_to_head_', or a number for each item. One such as 'score' reads the columns "
        f"{listing(_columns_of(matches, 'score'))}."
    )


def _deducted(items: Items, deductions: Any) -> Array:
    if deductions is None or (isinstance(deductions, Mapping) and not deductions):
        return np.zeros(len(items))
    named = items.find(list(deductions.keys()) if hasattr(deductions, "keys") else [])
    values = by_item(items, deductions, "deductions")
    if not ((values[named] >= 0) & np.isfinite(values[named])).all():
        raise ModelError("deductions are the points to take away, from 0 up: 5, and not -5.")
    return np.nan_to_num(values)


def by_item(items: Items, given: Any, what: str) -> Array:
    """A number for each item, from a mapping that may name others too; NaN where it has none."""
    if not isinstance(given, Mapping | pd.Series):
        raise ModelError(f"{what} must map items to numbers, as a Series or a dict does.")
    try:
        numbers = pd.Series(given).to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError):
        raise DataError(f"{what} holds something other than numbers. Correct it.") from None
    places, values = items.positions(list(given.keys())), np.full(len(items), np.nan)
    known = places >= 0
    if not known.any():
        raise DataError(f"{what} names none of the items, {listing(items.names, 5)}.")
    if (counts := np.bincount(places[known])).max() > 1:
        raise DataError(f"{what} names {plain(items.names[counts.argmax()])!r} twice. Keep one.")
    values[places[known]] = numbers[known]
    return values
