"""What the league tools return, where one table is not enough."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from loglin.api.summary import Report, Summary
from loglin.formula.table import listing
from loglin.league.simulation import Simulation

MOST_SHOWN = 30
TOP = 10


def _without_lone_group(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns="group") if table["group"].nunique() == 1 else table


@dataclass(frozen=True, eq=False, repr=False)
class Structure(Report):
    """Structural parameters estimated over several seasons.

    Attributes:
        table: By parameter: `estimate` and `se`.
        seasons: Each season's own estimates.
        model: The model with the parameters fixed at `table`'s finite estimates.
        method: "pooled" or "mean".
    """

    table: pd.DataFrame
    seasons: pd.DataFrame
    model: Any
    method: str

    def summary(self) -> Summary:
        """The estimates, and which of them could not be fixed."""
        facts = {"Method": self.method, "Seasons": str(len(self.seasons))}
        notes = []
        if len(free := self.table.index[self.table["se"].isna()]):
            cure = " Pooling needs fewer matches of each kind." * (self.method == "mean")
            notes.append(f"Left free, having no finite estimate: {listing(free)}.{cure}")
        return Summary("Structural parameters", facts, {"Estimates": self.table}, notes)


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
        tables = {f"The first {TOP} of either ranking": _without_lone_group(shown)}
        return Summary("A rule against projected points per match", facts, tables, notes)


@dataclass(frozen=True, eq=False, repr=False)
class Outlook(Report):
    """The rest of a season, simulated.

    Attributes:
        table: By item, best first: `points` so far, matches `remaining`, the mean `final` points
            with the `lower` and `upper` ends of their central 95%, the mean `position`, and the
            chances of being `first` and `last` of its `group`.
        positions: The chance of each position, with a row for each item.
        points: The final points, with a row for each draw.
        notes: What the simulation leaves out.
    """

    table: pd.DataFrame
    positions: pd.DataFrame
    points: pd.DataFrame
    notes: list[str]

    @classmethod
    def of(cls, simulation: Simulation, notes: list[str]) -> "Outlook":
        start, points, positions = simulation
        lower, upper = np.quantile(points, [0.025, 0.975], axis=0, method="inverted_cdf")
        sizes = start.groupby("group")["group"].transform("size").to_numpy()
        table = start[["points", "remaining"]].assign(
            final=points.mean(),
            lower=lower,
            upper=upper,
            position=positions.to_numpy() @ positions.columns.to_numpy(),
            first=positions[1],
            last=positions.to_numpy()[np.arange(len(start)), sizes - 1],
            group=start["group"],
        )
        table = table.sort_values(["group", "position"], kind="stable")
        return cls(table, positions.loc[table.index], points[table.index], notes)

    def summary(self) -> Summary:
        """The table, or its head if it is long."""
        facts = {"Fixtures": f"{self.table['remaining'].sum() // 2:,}"}
        facts["Draws"] = f"{len(self.points):,}"
        long = len(self.table) > MOST_SHOWN
        caption = "Final points" + f", the first {TOP} of {len(self.table):,}" * long
        shown = _without_lone_group(self.table).head(TOP if long else MOST_SHOWN)
        return Summary("The rest of the season, simulated", facts, {caption: shown}, self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Report):
    """Models scored on matches that they were not fitted to. Lower scores are better.

    Attributes:
        table: By score and model: the `mean` with its `se`, and its `difference` from the first
            model's with the paired `difference_se`.
        scores: Each score of each model, for each row scored: the mean over its matches.
        unscored: Why each of the other held-out rows was left out, for all models alike.
        matches: How many matches were scored.
    """

    table: pd.DataFrame
    scores: pd.DataFrame
    unscored: pd.Series
    matches: float

    def summary(self) -> Summary:
        """The table, and the matches that could not be scored."""
        counts = self.unscored.value_counts().items()
        notes = [f"Left out where {reason}: {count:,}." for reason, count in counts]
        if np.isinf(self.table["mean"]).any():
            notes.append(
                "A log loss is infinite where a model gave what happened no chance. Give it a "
                "prior, and fix its structural parameters."
            )
        facts = {"Scored": f"{self.matches:,.10g} matches"}
        facts["Baseline"] = str(self.table.index[0][1])
        # Models often differ only in the fourth decimal.
        tables = {"Lower is better": self.table.map("{: z.5f}".format)}
        return Summary("Out-of-sample scores", facts, tables, notes)


class Repairs(NamedTuple):
    """Repaired results.

    Attributes:
        data: A copy of the data, repaired.
        report: For each change, under the match's index: `column`, `before`, `after`, `reason`.
    """

    data: pd.DataFrame
    report: pd.DataFrame
