"""Rating systems side by side, on the same matches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from loglin.contests.declaration import Declaration
from loglin.contests.steps import require_number
from loglin.contests.unplayed import refuse_faded_results, refuse_partial_results
from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.engine.factored import FactoredDesign
from loglin.engine.families import POISSON
from loglin.engine.maximum import maximise
from loglin.engine.part import LinearPredictor, Part
from loglin.engine.problem import Problem
from loglin.engine.scoring import Control
from loglin.engine.slots import Slot
from loglin.engine.strata import BlockStrata
from loglin.errors import DataError, ModelError
from loglin.evaluation.backtest import backtest, leads, refuse_hindsight
from loglin.evaluation.scores import brier, log_loss, mean_with_error, ranked_probability
from loglin.fitting.options import Options
from loglin.formula.conditions import Conditions, condition_columns
from loglin.league.table import whole_if_possible
from loglin.ratings.estimation import estimate, limit_refits
from loglin.ratings.opening import track
from loglin.ratings.timeline import Timeline
from loglin.ratings.tracked import Tracked
from loglin.reports.summary import Report, Summary
from loglin.strengths.fitted import Fitted, overall_strengths

MOST_ITEMS_SHOWN = 30
RESULTS = pd.Index(["H", "D", "A"], name="result")
RULES = {"log_loss": log_loss, "brier": brier, "rps": ranked_probability}


@dataclass(frozen=True, eq=False, repr=False)
class RatingComparison(Report):
    """What `compare_ratings` returns."""

    _ratings: pd.DataFrame
    _forecasts: pd.DataFrame
    _results: pd.Series
    _copies: Array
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
        copies = self._copies
        table = pd.DataFrame({name: copies @ own / copies.sum() for name, own in each.items()}).T
        table = table.sort_values("log_loss", kind="stable").rename_axis("system")
        best = each[table.index[0]]["log_loss"]
        gaps = ((each[name]["log_loss"] - best).to_numpy() for name in table.index)
        table.insert(1, "se", [mean_with_error(gap, copies, copies)[1] for gap in gaps])
        return table.assign(matches=copies.sum(), missing=self._left_out)

    def summary(self) -> Summary:
        """The scores, the rank correlations and the best items' ratings."""
        tables = {
            "Forecast scores": self.scores,
            "Rank correlations": self.correlations(),
            "Ratings": self._ratings.head(MOST_ITEMS_SHOWN),
        }
        facts = {
            "Scored on": f"{self._copies.sum():,.10g} matches",
            "Items": f"{len(self._ratings):,}",
        }
        return Summary("Rating systems compared", facts, tables)


class Quoted(NamedTuple):
    """Forecasts that stand as they are, with the table and the columns that they came from."""

    table: Table
    columns: tuple[str, ...]
    probabilities: pd.DataFrame


def compare(
    systems: Mapping[str, Declaration | Tracked | Quoted],
    source: Table,
    time: str | None,
    dayfirst: bool | None,
    test: Any,
    refits: int,
    window: int | None,
    margin: str,
) -> RatingComparison:
    require_number("refits", refits, 1)
    require_number("window", 1 if window is None else window, 1)
    table, results = _played(source, margin, time, dayfirst)
    tested, copies = _tested(table, test), _copies(systems, table)

    ratings, chances = {}, {}
    for name, system in systems.items():
        if isinstance(system, Quoted):
            _require_same_matches(system.table, table, [*system.columns, "home", "away"], name)
            chances[name] = _aligned(system.probabilities, table, name).to_numpy().T[:, tested]
            continue
        if isinstance(system, Declaration) and system.step is None:
            played = source.frame.index.isin(table.frame.index)
            refuse_faded_results(system, source, played, ~played)
            final, lead = _refitted(system, table, tested, int(refits), int(window or len(table)))
        else:
            final, lead = _tracked(system, table, name)
        refuse_hindsight(final.matches, name, final.values if isinstance(final, Tracked) else None)
        ratings[name] = overall_strengths(final).where(final.groups == 0)
        chances[name] = _chances(name, lead, results * copies, tested)

    missing = pd.DataFrame({name: np.isnan(chances[name][0]) for name in systems})
    scored = ~missing.any(axis=1).to_numpy() & (copies[tested] > 0)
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
        copies[tested][scored],
        copies[tested] @ missing,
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
    scores = condition_columns(margin)
    refuse_partial_results(table, conditions.missing, scores, [scores])
    rows = np.flatnonzero(~conditions.missing)
    rows = rows[Timeline.of(table.take(rows), time, dayfirst).rows(slice(None))]
    return table.take(rows), results[:, rows]


def _copies(systems: Mapping[str, Declaration | Tracked | Quoted], table: Table) -> Array:
    """How many matches each row stands for, on which the systems must agree."""
    found = pd.DataFrame(index=table.frame.index)
    for name, system in systems.items():
        if isinstance(system, Quoted):
            continue
        model = system if isinstance(system, Declaration) else system.last.matches.model
        found[name] = 1.0
        if model.weights is not None:
            own = system.matches.source if isinstance(system, Tracked) else table
            copies = pd.Series(own.weights(model.weights), own.frame.index)
            found[name] = _aligned(copies, table, name)
    most = found.max(axis=1)
    table.forbid(
        (found.min(axis=1) < most).to_numpy(),
        "The systems don't take the row for the same number of matches",
        "weights= counts matches, so give all the same. A match's importance goes in influence=.",
    )
    return whole_if_possible(most.fillna(1).to_numpy(dtype=float))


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


def _tracked(system: Declaration | Tracked, table: Table, name: str) -> tuple[Fitted, Array]:
    tracked = system if isinstance(system, Tracked) else track(system, table, None, None)
    parts = []
    for run in tracked.runs:
        _require_same_matches(run.matches.table, table, run.matches.model.sides, name)
        parts.append(pd.Series(run.leads(), run.matches.table.frame.index))
    return tracked, _aligned(pd.concat(parts), table, name).to_numpy()


def _refitted(
    model: Declaration, table: Table, tested: Array, refits: int, window: int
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
    final = estimate(model, table.take(np.arange(count)[-window:]), Options())
    return final, backtest(model, table, folds, leads, 1)[0]


def _chances(name: str, lead: Array, results: Array, tested: Array) -> Array:
    """Results by test matches; NaN where the lead is not finite."""
    known = np.isfinite(lead)
    past, chances = known & ~tested & results.any(axis=0), np.zeros((3, tested.sum()))
    earlier, happened = lead[past], results[:, past]
    if not results[[0, 2]].any(axis=1).all():
        # Winners are listed on one side, so the side must tell nothing.
        earlier, happened = np.r_[earlier, -earlier], np.hstack([happened, happened[::-1]])
        results = np.hstack([results, results[::-1]])
    occurs = results.any(axis=1)
    fitted = calibrated(earlier, happened[occurs], np.where(known, lead, 0)[tested])
    if fitted is None:
        unseen = " or ".join(RESULTS[occurs & ~happened.any(axis=1)])
        lack = f", and none of them ended in {unseen}" * bool(unseen and past.any())
        raise DataError(
            f"{name!r} has a finite lead in {past.sum()} matches before the test{lack}: too few to "
            "turn leads into chances. Make test smaller, raise refits, or give the model a prior."
        )
    chances[occurs] = fitted
    return np.where(known[tested], chances, np.nan)


def calibrated(leads: Array, results: Array, wanted: Array) -> Array | None:
    """Results by matches: the chances at the `wanted` leads, by a multinomial logit on `leads`.

    It is None if the earlier matches leave that model without a finite estimate.

    Args:
        results: Results by rows: how many times each happened.
    """
    if not results.any(axis=1).all():
        return None
    design = _design(leads, len(results))
    strata = BlockStrata((slice(0, len(results)),), len(leads))
    part = Part(LinearPredictor(design), POISSON, results.astype(float), strata=strata)
    solution = maximise(
        Problem((part,), np.ones(design.size, bool)), np.zeros(design.size), Control()
    )
    if solution.has_dropped_cells:
        return None
    return softmax(_design(wanted, len(results)).apply(solution.coefficients), axis=0)


def _design(leads: Array, outcomes: int) -> FactoredDesign:
    columns = [(value, own[:, None]) for own in np.eye(outcomes)[:-1] for value in (None, leads)]
    slots = [Slot(position, *column) for position, column in enumerate(columns)]
    return FactoredDesign.of(slots, (outcomes, len(leads)), len(slots))
