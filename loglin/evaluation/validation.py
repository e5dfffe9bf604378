"""Scoring models on matches that they were not fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, cast

import numpy as np
import pandas as pd

from loglin.contests.declaration import Declaration
from loglin.contests.matches import Matches, compile_matches
from loglin.contests.rankings import Places, Ranking, by_contest, firsts_of
from loglin.data.table import Table, listing
from loglin.engine.arrays import Array
from loglin.errors import ConvergenceError, DataError, ModelError
from loglin.evaluation import scores
from loglin.evaluation.backtest import COPIES, Folding, Pieces, backtest, chances, refuse_hindsight
from loglin.fitting.options import Options
from loglin.league.endings import Endings
from loglin.progress import progress
from loglin.ratings.estimation import estimate, limit_refits
from loglin.reports.summary import Report, Summary
from loglin.strengths.entrants import Field

UNKNOWN_OUTCOME = "its outcome is not fully known"
NO_FORECAST = "a model has no forecast of it"


@dataclass(frozen=True, eq=False)
class Target:
    """What is forecast: the ending of a match in some of its blocks, its winner, or a number.

    Attributes:
        classes: Endings by the outcomes that are told apart.
        leads: The first side's points less the second's in each of those, which orders them.
    """

    matches: Matches
    endings: Endings | None
    classes: Array
    leads: Array

    @classmethod
    def of(cls, matches: Matches, on: str | Sequence[str] | None) -> "Target":
        layout = matches.layout
        if not layout.blocks:
            if on is not None:
                raise ModelError("A numeric response is scored by squared error. Leave on= out.")
            return cls(matches, None, np.ones((1, 1)), np.zeros(1))
        if on == "winner" and on not in layout.slices:
            endings, leads = Endings.of(layout, [layout.blocks[0].name]), np.array([1, 0, -1])
            return cls(matches, endings, (layout.winners[:, None] == leads) * 1.0, leads)
        names = list(layout.slices) if on is None else [on] if isinstance(on, str) else list(on)
        blocks = [block for block in layout.blocks if block.name in names]
        if not blocks:
            known = listing(layout.slices)
            raise ModelError(
                f"The model {matches.model.formula!r} has no block {listing(names)}. "
                f"Use 'winner', or {known}."
            )
        if len(blocks) > 1 and any(block.is_counted for block in blocks):
            raise ModelError("Counts don't say how blocks combined in a match. Name one in on=.")
        endings = Endings.of(layout, names)
        return cls(matches, endings, np.eye(len(endings)), endings.points @ [1, -1])

    def chances(self, by_block: Array) -> Array:
        """Matches by the target's outcomes, from the layout's outcomes by matches."""
        values = by_block if self.endings is None else self.endings.probabilities(by_block)
        return values.T @ self.classes

    def observed(self) -> Array:
        """As `chances`, of what happened; a row of NaN where that is not known."""
        response, values = self.matches.response, self.matches.observed.values()
        shares = self.chances(response.shares(values))
        if self.endings is None:
            return shares
        return np.where(np.isclose(shares.sum(axis=1, keepdims=True), 1), shares, np.nan)

    def score(self, forecast: Array, observed: Array) -> dict[str, Array]:
        if self.endings is None:
            return {"squared_error": ((forecast - observed) ** 2)[:, 0]}
        level = np.unique(self.leads.round(9), return_inverse=True)[1]
        ordered = np.eye(level.max() + 1)[level]
        return {
            "log_loss": scores.log_loss(forecast, observed),
            "brier": scores.brier(forecast, observed),
            "ranked_probability": scores.ranked_probability(forecast @ ordered, observed @ ordered),
        }


def validate(
    models: Mapping[Any, Declaration],
    source: Table,
    folding: Folding,
    on: str | Sequence[str] | None,
) -> "Validation":
    read = {name: compile_matches(model, source) for name, model in models.items()}
    table = _same_matches(read)
    if any(isinstance(model.outcomes, Ranking) for model in models.values()):
        return _of_rankings(read, table, folding, on)
    pieces, folds = folding.divide(Pieces.of(table, list(models.values())))
    largest = max((len(fitting) for fitting, _ in folds), default=0)
    limit_refits(len(folds) * len(models), largest, "Use fewer folds.")
    if pieces.table is not table:
        weights = COPIES if (pieces.copies != 1).any() else None
        read = {
            name: compile_matches(replace(model, weights=weights), pieces.table)
            for name, model in models.items()
        }
    blocks = {name for matches in read.values() for name in matches.layout.slices}
    if on is not None and not isinstance(on, str) and (unknown := set(on) - blocks):
        raise ModelError(
            f"No model has a block {unknown.pop()!r}. They have {listing(sorted(blocks))}."
        )
    targets = {name: Target.of(matches, on) for name, matches in read.items()}
    observed = {name: target.observed() for name, target in targets.items()}
    known = _all_known(observed)
    _require_same_outcomes(targets, observed, known)

    held_out, forecasts = np.zeros(len(known), dtype=bool), {}
    for _, testing in folds:
        held_out[testing] = True
    for name, matches in read.items():
        refuse_hindsight(matches, name)
        try:
            found = backtest(matches.model, pieces.table, folds, chances, matches.layout.size)
        except ConvergenceError as error:
            error.args = (f"Fitting {name!r} to a fold failed. {error}",)
            raise
        forecasts[name] = targets[name].chances(found)
    scored = known & _all_known(forecasts)
    if not scored.any():
        raise DataError(
            "No held-out match has a known outcome and a forecast from every model. Fit more "
            "matches in each fold, or give the models a prior."
        )
    columns = {
        (rule, name): values
        for name, target in targets.items()
        for rule, values in target.score(forecasts[name][scored], observed[name][scored]).items()
    }
    by_piece = pd.DataFrame(columns).rename_axis(columns=["score", "model"])
    sizes, row = next(iter(read.values())).sizes()[scored], pieces.row[scored]
    totals = np.bincount(row, sizes)
    by_row = by_piece.mul(sizes / totals[row], axis=0).groupby(row).sum()
    left, first = np.unique(pieces.row[held_out & ~scored], return_index=True)
    reasons = np.where(known, NO_FORECAST, UNKNOWN_OUTCOME)[held_out & ~scored][first]
    return Validation(
        _score_table(by_piece, sizes, pieces.copies[scored]),
        by_row.set_axis(table.frame.index[by_row.index]),
        pd.Series(reasons, table.frame.index[left], name="reason"),
        float(sizes.sum()),
    )


def _of_rankings(
    read: Mapping[Any, Matches], table: Table, folding: Folding, on: Any
) -> "Validation":
    """Whole contests are held out, and scored by the log loss of their ranking or their winner."""
    first = next(iter(read.values()))
    if on not in (None, "winner") or any(
        m.model.outcomes != first.model.outcomes for m in read.values()
    ):
        raise ModelError("Rankings compare only with the same Ranking, whole or on='winner'.")
    places = cast(Places, first.observed)
    heads, best = (
        firsts_of(places.contest),
        pd.Series(places.place).groupby(places.contest).transform("min"),
    )
    for name in (own for own in (folding.rolling, folding.by) if isinstance(own, str)):
        by_contest(table, places.contest, table[name].to_numpy(), f"Column {name!r}")
    place = np.where(places.place == best, 1.0, np.inf) if on else places.place
    pieces, folds = folding.divide(Pieces.of(table.take(heads), [first.model]))
    limit_refits(len(folds) * len(read), len(table), "Use fewer folds.")
    losses, is_tested = (
        {name: np.full(len(pieces.row), np.nan) for name in read},
        np.zeros(len(pieces.row), bool),
    )
    for (fitting, testing), (name, matches) in progress(
        [*product(folds, read.items())], "Refitting"
    ):
        copies = np.bincount(pieces.row[fitting], pieces.copies[fitting], len(heads))[
            places.contest
        ]
        past = replace(table, frame=table.frame.assign(**{COPIES: copies}))
        fitted = estimate(replace(matches.model, weights=COPIES), past, Options())
        is_known = np.bincount(places.contest, ~fitted.matches.are_known(table)) == 0
        is_tested[testing], testing = True, testing[is_known[pieces.row[testing]]]
        rows, logs = (
            np.flatnonzero(np.isin(places.contest, pieces.row[testing])),
            np.zeros(len(heads)),
        )
        if len(rows):
            field = Field.of(fitted, table.take(rows))
            logs[places.contest[rows]] = field.log_likelihoods(Places(field.contest, place[rows]))[
                field.contest
            ]
        losses[name][testing] = -logs[pieces.row[testing]]
    by_piece = pd.DataFrame({("log_loss", name): own for name, own in losses.items()})
    scored = by_piece.notna().all(axis=1).to_numpy()
    if not scored.any():
        raise DataError("No held-out contest has a forecast from every model. Give them a prior.")
    labels = pd.Index(table[first.model.outcomes.contest].iloc[heads])
    by_piece, sizes = (
        by_piece[scored].rename_axis(columns=["score", "model"]),
        pieces.copies[scored],
    )
    by_row = by_piece.groupby(pieces.row[scored]).mean()
    return Validation(
        _score_table(by_piece, sizes, sizes),
        by_row.set_axis(labels[by_row.index]),
        pd.Series(NO_FORECAST, labels[np.unique(pieces.row[is_tested & ~scored])], name="reason"),
        float(sizes.sum()),
    )


def _same_matches(read: Mapping[Any, Matches]) -> Table:
    (baseline, first), *others = read.items()
    for name, matches in others:
        first.source.forbid(
            np.not_equal(matches.played, first.played),
            f"Only one of {baseline!r} and {name!r} counts the match",
            "Compare them on the rows that both can use.",
        )
        first.table.forbid(
            ~np.isclose(matches.sizes(), first.sizes()),
            f"For {baseline!r} and {name!r} the row is not the same number of matches",
            "weights= counts matches, so give both the same. Decay weights go in influence=.",
        )
    return first.table


def _all_known(arrays: Mapping[Any, Array]) -> Array:
    return ~np.any([np.isnan(values).any(axis=1) for values in arrays.values()], axis=0)


def _require_same_outcomes(
    targets: Mapping[Any, Target], observed: Mapping[Any, Array], known: Array
) -> None:
    """Scores compare only if the models sort the matches into the same classes."""

    def classes(name: Any) -> tuple[bool, int, list[bytes]]:
        values = observed[name][known].round(9) + 0.0
        columns = sorted(column.tobytes() for column in values.T)
        return bool(targets[name].matches.tallies), values.shape[1], columns

    first, *others = observed
    for name in others:
        if classes(name) != classes(first):
            raise ModelError(
                f"{first!r} and {name!r} forecast different outcomes, so their scores don't "
                "compare. Pass on='winner', or blocks that cover the same outcomes."
            )


def _score_table(by_piece: pd.DataFrame, sizes: Array, copies: Array) -> pd.DataFrame:
    rows = {}
    for rule in by_piece.columns.unique("score"):
        own = {name: v.to_numpy() for (kind, name), v in by_piece.items() if kind == rule}
        baseline = next(iter(own.values()))
        for name, values in own.items():
            with np.errstate(invalid="ignore"):
                both = values, values - baseline
            rows[rule, name] = np.ravel([scores.mean_with_error(v, sizes, copies) for v in both])
    index = pd.MultiIndex.from_tuples(rows, names=["score", "model"])
    return pd.DataFrame(rows.values(), index, ["mean", "se", "difference", "difference_se"])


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
