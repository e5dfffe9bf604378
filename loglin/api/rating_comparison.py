"""Rating systems side by side, on the same matches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from loglin.api.model import Model, aliased_table
from loglin.api.odds import RESULTS, Odds
from loglin.api.summary import Report, Summary
from loglin.api.track import Track
from loglin.comparison.conditions import Conditions
from loglin.comparison.estimators.estimation import estimate, limit_refits
from loglin.comparison.estimators.results import calibrated
from loglin.comparison.estimators.steps import require_number
from loglin.comparison.estimators.timeline import Timeline
from loglin.comparison.estimators.tracked import Tracked
from loglin.comparison.estimators.tracking import overall_sets
from loglin.comparison.fitted import Fitted
from loglin.comparison.strength_table import overall_strengths
from loglin.engine.arrays import Array
from loglin.errors import DataError, ModelError
from loglin.formula.search import Search
from loglin.formula.table import Table
from loglin.league.backtest import backtest, leads, refuse_hindsight
from loglin.league.scores import brier, log_loss, ranked_probability

MOST_ITEMS_SHOWN = 30
RULES = {"log_loss": log_loss, "brier": brier, "rps": ranked_probability}


@dataclass(frozen=True, eq=False, repr=False)
class RatingComparison(Report):
    """What `compare_ratings` returns."""

    _ratings: pd.DataFrame
    _forecasts: pd.DataFrame
    _results: pd.Series
    _left_out: pd.Series

    @property
    def ratings(self) -> pd.DataFrame:
        """A row for each item and a column for each system, on its own additive scale.

        An item that no chain of matches links to the largest group has none.
        """
        return self._ratings.copy()

    @property
    def ranks(self) -> pd.DataFrame:
        """The same as ranks, from 1 for the best."""
        return self._ratings.rank(ascending=False, method="min").astype("Int64")

    def correlations(self, method: str = "spearman") -> pd.DataFrame:
        """The "spearman" or "kendall" rank correlations, over the items that two systems rate."""
        if method not in ("spearman", "kendall"):
            raise ModelError(f"method is {method!r}. Use 'spearman' or 'kendall'.")
        return self._ratings.rank().corr(method)

    @property
    def forecasts(self) -> pd.DataFrame:
        """A row for each match scored, and a column for each system and result."""
        return self._forecasts.copy()

    @property
    def results(self) -> pd.Series:
        """What happened in those matches: H, D or A."""
        return self._results.copy()

    @property
    def scores(self) -> pd.DataFrame:
        """By system, best first: mean `log_loss`, `brier` and `rps`, over the same `matches`.

        `se` is the standard error of the difference in log loss from the best system. `missing`
        counts the test matches that the system could not forecast, which no system is scored on.
        """
        each = {}
        for name in self._left_out.index:
            chances = self._forecasts[name]
            happened = self._results.to_numpy()[:, None] == chances.columns.to_numpy()
            each[name] = pd.DataFrame(
                {label: rule(chances.to_numpy(), happened * 1.0) for label, rule in RULES.items()}
            )
        table = pd.DataFrame({name: own.mean() for name, own in each.items()}).T
        table = table.sort_values("log_loss", kind="stable").rename_axis("system")
        best = each[table.index[0]]["log_loss"]
        table.insert(1, "se", [(each[name]["log_loss"] - best).sem() for name in table.index])
        return table.assign(matches=len(self._results), missing=self._left_out)

    def summary(self) -> Summary:
        """The scores, the rank correlations and the best items' ratings."""
        tables = {
            "Forecast scores": self.scores,
            "Rank correlations": self.correlations(),
            "Ratings": self._ratings.head(MOST_ITEMS_SHOWN),
        }
        facts = {"Scored on": f"{len(self._results):,} matches", "Items": f"{len(self._ratings):,}"}
        return Summary("Rating systems compared", facts, tables)


def compare_ratings(
    systems: Mapping[str, Model | Track | Odds],
    data: Any,
    *,
    columns: Mapping[str, str] | None = None,
    time: str | None = None,
    dayfirst: bool | None = None,
    test: Any = 0.5,
    refits: int = 20,
    window: int | None = None,
    margin: str = "home_score - away_score",
) -> RatingComparison:
    """Final ratings, their rank correlations, and scores for forecasts that saw no later match.

    Systems forecast different things, so each is judged by its lead: the difference between the
    sides' ratings before a match. A multinomial logit, fitted to the matches before the test, turns
    that into chances of a home win, a draw and an away win; where winners are listed first, it is
    fitted to each match both ways round. Odds stand as they are.

    Args:
        systems: By name: a `Track` or `Odds` of these matches, or a `Model`. A model that declares
            a `step` is tracked, and any other is refitted as the matches go by.
        data: A data frame with a row for each match, in order unless `time` is given.
        columns: The data's own name for each column that the models name differently.
        time: A column of dates or numbers by which to order the matches.
        dayfirst: Whether 03/04/2024 is in April, where the dates leave that open.
        test: The last matches, on which to score: a share of them, a condition such as
            "year >= 2020", or a Series of true and false.
        refits: How many times a refitted model is fitted, at even intervals.
        window: How many of the latest matches each such fit uses, if not all.
        margin: What is positive when the first side wins, and 0 in a draw.
    """
    kinds = Model | Track | Odds
    if not (isinstance(systems, Mapping) and systems) or not all(
        isinstance(system, kinds) for system in systems.values()
    ):
        raise ModelError("systems maps names to models, tracks or odds: {'Elo': models.elo()}.")
    require_number("refits", refits, 1)
    require_number("window", 1 if window is None else window, 1)
    table, results = _played(aliased_table(data, columns), margin, time, dayfirst)
    tested = _tested(table, test)

    ratings, chances = {}, {}
    for name, system in systems.items():
        if isinstance(system, Odds):
            _require_same_matches(system._table, table, [*system._columns, "home", "away"], name)
            chances[name] = _aligned(system.probabilities, table, name).to_numpy().T[:, tested]
            continue
        if isinstance(system, Model) and system.step is None:
            final, lead = _refitted(system, table, tested, int(refits), int(window or len(table)))
        else:
            final, lead = _tracked(system, table, name)
        refuse_hindsight(final.matches, name, final.values if isinstance(final, Tracked) else None)
        ratings[name] = overall_strengths(final).where(final.groups == 0)
        chances[name] = _chances(name, lead, results, tested)

    missing = pd.DataFrame({name: np.isnan(chances[name][0]) for name in systems})
    scored = ~missing.any(axis=1).to_numpy()
    if not scored.any():
        raise DataError(
            f"No test match has a forecast from every system; {missing.sum().idxmax()!r} lacks "
            "most. Give it a prior, or leave it out."
        )
    # A sport without draws has no column for them.
    possible = np.any([own[:, scored].any(axis=1) for own in chances.values()], axis=0)
    index, labels = table.frame.index[tested][scored], RESULTS[possible]
    forecasts = {n: pd.DataFrame(chances[n][possible][:, scored].T, index, labels) for n in systems}
    happened = RESULTS[results[:, tested][:, scored].argmax(axis=0)]
    side_by_side = pd.DataFrame(ratings).rename_axis(index="item")
    order = side_by_side.rank(ascending=False).mean(axis=1).sort_values(kind="stable").index
    return RatingComparison(
        side_by_side.loc[order],
        pd.concat(forecasts, axis=1, names=["system"]),
        pd.Series(happened, index, name="result"),
        missing.sum(),
    )


def _played(
    table: Table, margin: str, time: str | None, dayfirst: bool | None
) -> tuple[Table, Array]:
    """The matches with a result in order of time, and the results by those matches."""
    if table.frame.index.has_duplicates:
        repeated = table.frame.index.duplicated()
        table.refuse(repeated, "The index repeats a label", "Call reset_index() on the data.")
    conditions = Conditions(table)
    results = np.array([conditions.holds(f"({margin}) {sign} 0") for sign in (">", "==", "<")])
    rows = np.flatnonzero(~conditions.missing)
    rows = rows[Timeline.of(table.take(rows), time, dayfirst).rows(slice(None))]
    return table.take(rows), results[:, rows]


def _tested(table: Table, test: Any) -> Array:
    if isinstance(test, pd.Series):
        tested = table.vector(test, "test") == 1
    elif isinstance(test, str):
        tested = Conditions(table).holds(test)
    else:
        require_number("test", test, 0, 1)
        tested = np.arange(len(table)) >= round((1 - test) * len(table))
    if not tested.any() or tested[0] or not tested[tested.argmax() :].all():
        raise ModelError(
            "test must pick the last matches, and leave some before them to calibrate on."
        )
    return tested


def _require_same_matches(own: Table, table: Table, columns: Sequence[str], name: str) -> None:
    """Rows are paired by their labels, which sorting or cutting the data may have reassigned."""
    at = table.frame.index.get_indexer(own.frame.index)
    for column in columns:
        if column in own and (column in table or own.source(column) in table):
            theirs = table[column if column in table else own.source(column)].iloc[at[at >= 0]]
            pair = np.array([own[column][at >= 0].to_numpy(object), theirs.to_numpy(object)])
            codes = pd.factorize(pair.ravel())[0].reshape(pair.shape)
            own.take(at >= 0).forbid(
                codes[0] != codes[1],
                f"{name!r} is of other matches: its {own.source(column)!r} is not the data's",
                "Build it from the same data and index.",
            )


def _aligned(values: Any, table: Table, name: str) -> Any:
    if values.index.has_duplicates or not table.frame.index.isin(values.index).any():
        raise DataError(f"{name!r} is of other matches. Build it from the same data and index.")
    return values.reindex(table.frame.index)


def _tracked(system: Model | Track, table: Table, name: str) -> tuple[Fitted, Array]:
    track = (
        system if isinstance(system, Track) else system.track(table.frame, columns=table.aliases)
    )
    parts = []
    for run in track._runs:
        _require_same_matches(run.matches.table, table, track.model.sides, name)
        lead, overall = np.zeros(run.timeline.count), overall_sets(run.matches)
        for (rows, design), before in zip(run.designs(), run.before, strict=True):
            slots = np.unique(design.index[0], return_index=True)[1]
            signs = (1 - 2 * np.array(design.sides(run.owner))) * np.isin(design.index[0], overall)
            lead[rows] = before[:, slots] @ signs[slots]
        first, second = run.held_strength[run.matches.lineups.stacked()]
        parts.append(pd.Series(lead + first - second, run.matches.table.frame.index))
    return track._fitted, _aligned(pd.concat(parts), table, name).to_numpy()


def _refitted(
    model: Model, table: Table, tested: Array, refits: int, window: int
) -> tuple[Fitted, Array]:
    count, first_test = len(table), int(tested.argmax())
    limit_refits(min(refits, count), min(window, count // 2), "Lower refits.")
    stops = np.linspace(0, count, min(refits, count) + 1).round().astype(int)[1:]
    if stops[0] >= first_test:
        # Leads become chances by way of forecasts that were made before the test.
        stops = np.r_[(first_test + 1) // 2, first_test, stops]
    folds = [
        (np.arange(max(start - window, 0), start), np.arange(start, stop))
        for start, stop in pairwise(np.unique(stops))
    ]
    final = estimate(model, table.take(np.arange(count)[-window:]), Search())
    return final, backtest(model, table, folds, leads, 1)[0]


def _chances(name: str, lead: Array, results: Array, tested: Array) -> Array:
    """Results by test matches; NaN where the lead is not finite."""
    known = np.isfinite(lead)
    past, chances = known & ~tested, np.zeros((3, tested.sum()))
    earlier, happened = lead[past], results[:, past]
    if not results[[0, 2]].any(axis=1).all():
        # Winners are listed on one side, so the side must tell nothing.
        earlier, happened = np.r_[earlier, -earlier], np.hstack([happened, happened[::-1]])
        results = np.hstack([results, results[::-1]])
    occurs = results.any(axis=1)
    fitted = calibrated(earlier, happened[occurs], np.where(known, lead, 0)[tested])
    if fitted is None:
        raise DataError(
            f"{name!r} has a finite lead in {past.sum()} matches before the test: too few to turn "
            "leads into chances. Make test smaller, raise refits, or give the model a prior."
        )
    chances[occurs] = fitted
    return np.where(known[tested], chances, np.nan)
