"""Ranking rules held against projected points per match."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from loglin.contests.prior import Prior
from loglin.contests.settings import matching_rows
from loglin.data.table import listing, plain
from loglin.engine.arrays import Array
from loglin.errors import DataError, ModelError
from loglin.league.standings import by_item
from loglin.league.table import TOP, league_table, ranking, totals, with_gaps, without_lone_group
from loglin.progress import progress
from loglin.ratings.estimation import limit_refits
from loglin.reports.summary import Report, Summary
from loglin.strengths.fitted import Fitted

MERIT_BANDS = {25: 0.3, 50: 0.2, 75: 0.1}


def merit_points(
    fitted: Fitted, previous: Any, bands: Mapping[int, float], at: Mapping[str, Any] | None
) -> pd.Series:
    matches, chosen = fitted.matches, matching_rows(fitted.matches, at)
    pairs = bands.items() if isinstance(bands, Mapping) else ()
    if not pairs or not all(isinstance(x, Real) and x == x for pair in pairs for x in pair):
        raise ModelError(f"bands maps the last rank of each band to its points: {MERIT_BANDS}.")
    ranks = by_item(matches.items, previous, "previous")
    # Tied teams may share a half rank.
    if (wrong := (ranks < 1) | (ranks % 0.5 > 0)).any():
        name, rank = plain(matches.items.names[wrong.argmax()]), ranks[wrong.argmax()]
        raise DataError(f"previous ranks {name!r} at {rank:g}. Give ranks: table()['rank'].")
    ends, awards = zip(*sorted(bands.items()), strict=True)
    worth = np.append(awards, 0)[np.searchsorted(ends, ranks)]
    lineups, sizes = matches.lineups, matches.sizes() * chosen
    extra = lineups.totals(sizes * worth[lineups.swapped().stacked()], len(worth)).sum(axis=0)
    played, points, _ = totals(fitted, at)
    merit = pd.Series(points / np.where(played, played, 1) + extra, matches.items.names)
    return merit[played > 0].sort_values(ascending=False, kind="stable").rename("merit_points")


def assessment(
    fitted: Fitted, rule: Any, minimum: float, at: Mapping[str, Any] | None
) -> tuple[pd.DataFrame, pd.Index]:
    """The listed items under both rankings, and the items that played too few matches."""
    whole, items = league_table(fitted, at), fitted.matches.items
    table = _listed(whole, minimum)
    if isinstance(rule, str):
        if rule not in ("points", "points_per_match"):
            raise ModelError(
                f"rule is {rule!r}. Use 'points_per_match', 'points', or a rating for each item "
                "such as fit.merit_points(previous)."
            )
        rule = table[rule]
    if getattr(rule, "name", None) == "rank" and (rule > 0).all():
        raise ModelError(
            "A higher rating is better, so ranks would be read backwards. Negate them."
        )
    rating = by_item(items, rule, "rule")[items.positions(table.index)]
    if np.isnan(rating).any():
        absent = listing(table.index[np.isnan(rating)], 5)
        raise DataError(f"The rule has no rating for {absent}. Rate every listed item.")
    rank, rule_rank = _ranks_among(whole, table.index), _ranks(table, rating)
    columns = {
        "rank": rank,
        "rule_rank": rule_rank,
        "rank_difference": rank - rule_rank,
        "played": table["played"],
        "points_per_match": table["points_per_match"],
        "projected": table["projected"],
        "rule": rating,
        "schedule": table["schedule"],
        "rule_schedule": rating - table["points_per_match"],
        "group": table["group"],
    }
    return pd.DataFrame(columns, table.index), whole.index.difference(table.index)


def rank_by_prior(
    fitted: Fitted, weights: Sequence[float], minimum: float, at: Mapping[str, Any] | None
) -> pd.DataFrame:
    matches = fitted.matches
    fitted.cells.require_matches("rank_by_prior")
    if isinstance(weights, Sized):
        limit_refits(len(weights), matches.inputs.rows, "Try fewer weights.")
    if np.ndim(weights) != 1 or not len(weights):
        raise ModelError("weights lists the prior's weights to try: [1, 2, 4, 8].")
    first, *others = matches.model.priors or [Prior(0)]
    models = [replace(matches.model, prior=[replace(first, weight=w), *others]) for w in weights]
    listed, ranks = _listed(league_table(fitted, at), minimum), {}
    for weight, model in progress(zip(weights, models, strict=True), "Priors", len(models)):
        table = league_table(fitted.refit(replace(matches, model=model)), at)
        ranks[weight] = _ranks_among(table, listed.index)
    return pd.DataFrame(ranks, listed.index).rename_axis(columns="prior")


def _listed(table: pd.DataFrame, minimum: float) -> pd.DataFrame:
    most = table["played"].max()
    if not isinstance(minimum, Real) or not minimum <= most:
        raise ModelError(f"minimum is {minimum!r}, but must be a number of matches up to {most}.")
    return table[table["played"] >= minimum]


def _ranks(table: pd.DataFrame, scores: Array) -> Array:
    # Clipping makes equal infinite ratings tie.
    return ranking(scores.clip(-1e300, 1e300), table["group"].to_numpy())[1]


def _ranks_among(table: pd.DataFrame, listed: pd.Index) -> Any:
    """An item whose own rank is undetermined still stands above those that follow it."""
    place = table["rank"].fillna(table.groupby("group").cumcount() + 1)[listed]
    ranks = _ranks(table.loc[listed], -place.to_numpy(dtype=float))
    return with_gaps(ranks, table.loc[listed, "rank"].isna().to_numpy(copy=True))


@dataclass(frozen=True, eq=False, repr=False)
class Assessment(Report):
    """A ranking rule beside projected points per match.

    Attributes:
        table: By listed item, best projection first. `rank_difference` is the number of places by
            which the rule favours it. `schedule` and `rule_schedule` are what the projection and
            the rule add to points per match.
        unlisted: The items that inform the fit, but played too few matches to be ranked.
        name: The rule's name.
    """

    table: pd.DataFrame
    unlisted: pd.Index
    name: str

    @property
    def correlation(self) -> float:
        """Pearson's, of the two schedule adjustments; NaN if either is the same for all."""
        pairs = self.table[["schedule", "rule_schedule"]].dropna().to_numpy()
        if len(pairs) < 2 or not np.isfinite(pairs).all() or np.ptp(pairs, axis=0).min() < 1e-7:
            return np.nan
        return float(np.corrcoef(pairs.T)[0, 1])

    @property
    def mean_rank_difference(self) -> float:
        """The mean number of places between an item's two ranks."""
        return float(self._distances.mean())

    @property
    def largest_rank_difference(self) -> float:
        """The most places between an item's two ranks."""
        return float(self._distances.max())

    @property
    def _distances(self) -> pd.Series:
        return self.table["rank_difference"].astype(float).abs()

    def top(self, count: int = TOP) -> pd.DataFrame:
        """The rows of the items that either ranking puts in its first `count`."""
        return self.table[(self.table[["rank", "rule_rank"]].astype(float) <= count).any(axis=1)]

    def summary(self) -> Summary:
        """The agreement of the two rankings, and the top ten of each."""
        count, notes = f"{len(self.table):,} listed", []
        if len(self.unlisted):
            count += f"; {len(self.unlisted):,} with too few matches"
        facts = {"Rule": self.name, "Items": count}
        if self._distances.notna().any():
            facts["Rank differences"] = (
                f"mean {self.mean_rank_difference:.2f}, largest {self.largest_rank_difference:g} "
                f"({self._distances.idxmax()})"
            )
        if not np.isnan(self.correlation):
            facts["Schedule adjustments"] = f"correlation {self.correlation:.3f}"
        if len(unknown := self.table.index[self._distances.isna()]):
            notes.append(f"Not ranked, having no determined projection: {listing(unknown, 6)}.")
        shown = self.top()[["rank", "rule_rank", "played", "projected", "rule", "group"]]
        tables = {f"The first {TOP} of either ranking": without_lone_group(shown)}
        return Summary("A rule against projected points per match", facts, tables, notes)
