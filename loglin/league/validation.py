"""Scoring models on matches that they were not fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from loglin.comparison import by_match as unpooled
from loglin.comparison.fitted import Fitted
from loglin.comparison.matches import Matches
from loglin.engine.arrays import Array, ratio
from loglin.errors import DataError, ModelError
from loglin.formula.table import Table, listing
from loglin.league import scores
from loglin.league.endings import Endings, winning_side
from loglin.league.refitting import fit_table, limit_refits
from loglin.progress import progress

UNKNOWN_OUTCOME = "its outcome is not fully known"
NO_FORECAST = "a model has no forecast of it"


class Scored(NamedTuple):
    """Attributes:
    by_match: A column for each score of each model.
    weights: How many matches each of those rows stands for.
    unscored: Why each of the other held-out matches has no score.
    """

    by_match: pd.DataFrame
    weights: Array
    unscored: pd.Series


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
            return cls(matches, endings, (winning_side(layout)[:, None] == leads) * 1.0, leads)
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
        if self.matches.response is not None:
            return self.matches.response[:, None]
        amounts = unpooled.observed(self.matches)
        for block in self.matches.layout.slices.values():
            amounts[block] = ratio(amounts[block], amounts[block].sum(axis=0))
        shares = self.chances(amounts)
        return np.where(np.isclose(shares.sum(axis=1, keepdims=True), 1), shares, np.nan)

    def score(self, forecast: Array, observed: Array) -> dict[str, Array]:
        if self.matches.response is not None:
            return {"squared_error": ((forecast - observed) ** 2)[:, 0]}
        level = np.unique(self.leads.round(9), return_inverse=True)[1]
        ordered = np.eye(level.max() + 1)[level]
        return {
            "log_loss": scores.log_loss(forecast, observed),
            "brier": scores.brier(forecast, observed),
            "ranked_probability": scores.ranked_probability(forecast @ ordered, observed @ ordered),
        }


def validate(
    read: Mapping[Any, Matches],
    folds: Sequence[tuple[Array, Array]],
    on: str | Sequence[str] | None,
) -> Scored:
    """`read` holds the same matches as each model reads them."""
    first = next(iter(read.values()))
    limit_refits(
        len(folds) * len(read), max((len(f) for f, _ in folds), default=0), "Use fewer folds."
    )
    blocks = {name for matches in read.values() for name in matches.layout.slices}
    if on is not None and not isinstance(on, str) and (unknown := set(on) - blocks):
        raise ModelError(
            f"No model has a block {unknown.pop()!r}. They have {listing(sorted(blocks))}."
        )
    targets = {name: Target.of(matches, on) for name, matches in read.items()}
    observed = {name: target.observed() for name, target in targets.items()}
    known = _all_known(observed)
    _require_same_outcomes(targets, observed, known)

    held_out = np.zeros(first.inputs.rows, dtype=bool)
    forecasts = {name: np.full(values.shape, np.nan) for name, values in observed.items()}
    latest: dict[Any, Fitted] = {}
    for fitting, testing in progress(folds, "Folds"):
        held_out[testing] = True
        for name, matches in read.items():
            fitted = fit_table(matches.model, matches.table.take(fitting), latest.get(name))
            latest[name] = fitted
            values = _forecast(fitted, matches.table.take(testing))
            forecasts[name][testing] = targets[name].chances(values)
    scored = known & _all_known(forecasts)
    if not scored.any():
        raise DataError(
            "No held-out match has a known outcome and a forecast from every model. Fit more "
            "matches in each fold, or give the models a prior."
        )
    index, left = first.table.frame.index, held_out & ~scored
    columns = {
        (rule, name): values
        for name, target in targets.items()
        for rule, values in target.score(forecasts[name][scored], observed[name][scored]).items()
    }
    by_match = pd.DataFrame(columns, index[scored]).rename_axis(columns=["score", "model"])
    reasons = pd.Series(np.where(known, NO_FORECAST, UNKNOWN_OUTCOME)[left], index[left])
    return Scored(by_match, _sizes(list(read.values()))[scored], reasons.rename("reason"))


def _all_known(arrays: Mapping[Any, Array]) -> Array:
    return ~np.any([np.isnan(values).any(axis=1) for values in arrays.values()], axis=0)


def _sizes(read: list[Matches]) -> Array:
    """A weight that only some models use is their way of fitting, and not a count of matches."""
    first = read[0]
    if first.weights is None or all(np.array_equal(m.sizes(), first.sizes()) for m in read):
        return first.sizes()
    return first.sizes() / first.weights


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


def _forecast(fitted: Fitted, fixtures: Table) -> Array:
    """NaN for a match with an item or a level that the fit has not seen."""
    try:
        inputs = fitted.matches.read(fixtures)
    except DataError:
        if len(fixtures) == 1:
            return np.full((fitted.matches.layout.size, 1), np.nan)
        halves = np.array_split(np.arange(len(fixtures)), 2)
        return np.hstack([_forecast(fitted, fixtures.take(half)) for half in halves])
    return fitted.forecast(inputs)


def score_table(scored: Scored) -> pd.DataFrame:
    """Each mean score, and its difference from the first model's on the same matches."""
    by_match, rows = scored.by_match, {}
    for rule in by_match.columns.unique("score"):
        own = {name: v.to_numpy() for (kind, name), v in by_match.items() if kind == rule}
        baseline = next(iter(own.values()))
        for name, values in own.items():
            difference = scores.paired_difference(values, baseline, scored.weights)
            rows[rule, name] = (*scores.mean_with_error(values, scored.weights), *difference)
    index = pd.MultiIndex.from_tuples(rows, names=["score", "model"])
    return pd.DataFrame(rows.values(), index, ["mean", "se", "difference", "difference_se"])
