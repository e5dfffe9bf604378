"""Ratings that were updated match by match."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Unpack, cast

import numpy as np
import pandas as pd

from loglin.api.fit import random_params
from loglin.api.fit_report import text_fact
from loglin.api.league_methods import Forecasts
from loglin.api.rated import Rated, best_first
from loglin.api.types import At, Scale, TrackOptions
from loglin.contests.responses import OutcomeTable
from loglin.contests.steps import Constant
from loglin.contests.terms import strength_terms
from loglin.data.table import listing
from loglin.engine.arrays import Array
from loglin.inference.wald import Estimate
from loglin.ratings.filtered import Filtered, FilterRun
from loglin.ratings.tracked import Tracked
from loglin.ratings.tracking import Run
from loglin.reports.summary import Summary
from loglin.strengths.errors import contrast
from loglin.strengths.overall import strength_rows
from loglin.strengths.scales import ELO_PER_LOGIT, rescaled, to_scale


@dataclass(frozen=True, eq=False, repr=False)
class Track(Rated):
    """What `Model.track` returns. It is immutable and it pickles.

    `ratings` and `history` are on the scale that `track` was given. Matches keep the labels of the
    data's index.
    """

    _fitted: Tracked

    @property
    def _runs(self) -> tuple[Run, ...]:
        return self._fitted.runs

    @property
    def ratings(self) -> pd.Series:
        """Each item's rating after the last match, best first."""
        return best_first(self.strengths(scale=cast(Scale, self._runs[-1].plan.scale))["estimate"])

    @property
    def history(self) -> pd.DataFrame:
        """A row for each side of each match, in order of time.

        The columns are `match` (its label), `time` (its number, if there was no time column),
        `item`, `before` and `rating` (after the match). Where a model has several sets of
        strengths, each has a row, and `parameter` names it. A filter has overall strengths, with
        the `se` of each rating.
        """
        last, parts, done = self._runs[-1], [], 0
        for run in self._runs:
            parts.append(self._history_of(run, done))
            done += run.timeline.count
        history = pd.concat(parts, ignore_index=True)
        ratings = to_scale(history[["before", "rating"]] + last.level, last.plan.scale)
        if "se" in history:
            ratings["se"] = rescaled(history.assign(estimate=history["rating"]), last.plan.scale)[
                "se"
            ]
        return history.assign(**ratings)

    def _history_of(self, run: Any, done: int) -> pd.DataFrame:
        return _history(run, done)

    @property
    def forecasts(self) -> Forecasts:
        """For each match played, the first block's probabilities from the ratings before it.

        A numeric response gives a Series of means.
        """
        return self.block_forecasts(None)

    def block_forecasts(self, block: str | None) -> Forecasts:
        """The `forecasts` of another block."""
        self.model.refuse_informing(block)
        parts = [
            r.matches.response.labelled(
                r.matches.response.means(r.predictor()), r.matches.table.frame.index, block
            )
            for r in self._runs
        ]
        return pd.concat(parts)

    @property
    def log_loss(self) -> float:
        """The mean, over matches, of minus the log of the result's forecast probability.

        A match that is shared among outcomes counts its share towards each. A numeric response has
        NaN here, and an `rmse`.
        """
        if not isinstance(response := self.model.response, OutcomeTable):
            return np.nan
        result, total = next(iter(response.layout.slices.values())), 0.0
        for run in self._runs:
            cells = run.matches.observed.values() * response.log_probabilities(run.predictor())
            total -= float((cells[result] * _weights(run)).sum())
        return total / self._size

    @property
    def rmse(self) -> float:
        """The root mean squared error of a numeric response's forecasts; otherwise NaN."""
        if self.model.layout.blocks:
            return np.nan
        errors = [
            r.matches.observed.values() - r.matches.response.means(r.predictor())
            for r in self._runs
        ]
        squares = ((e**2 * _weights(r)).sum() for e, r in zip(errors, self._runs, strict=True))
        return float(np.sqrt(sum(squares) / self._size))

    @property
    def _size(self) -> float:
        return float(sum(run.matches.sizes().sum() for run in self._runs))

    def update(self, data: Any, **options: Unpack[TrackOptions]) -> "Track":
        """A new track that goes on through more matches, with the numbers of a single run.

        Its history and forecasts cover the earlier matches too. Those of
        `model.track(data, start=track)` cover only the new ones. The options are `track`'s.

        Examples:
            >>> games = ll.datasets.ice_hockey()
            >>> track = ll.models.elo().track(games[:1000]).update(games[1000:])
            >>> len(track.forecasts)
            1083
        """
        later = self.model.track(data, start=self, **options)
        return type(self)(replace(self._fitted, runs=self._runs + later._runs))

    def summary(self) -> Summary:
        """The settings, the forecasts' score and the best ratings."""
        facts = (
            text_fact(self.model.formula) | {"Matches": self._count_matches()} | self._settings()
        )
        if self.model.response.pools:
            facts["Log loss"] = f"{self.log_loss:.4f}"
        else:
            facts["RMSE"] = f"{self.rmse:.4f}"
        notes = ["The model's prior has no part in a track."] * bool(self.model.priors)
        notes += self._group_notes("no match links them")
        shown = {name: text for name, text in facts.items() if text}
        return Summary("Ratings, match by match", shown, self._best(), notes)

    def _settings(self) -> dict[str, str]:
        last, plan = self._runs[-1], self._runs[-1].plan
        arrivals = last.matches.items.names[(last.past_experience == 0) & (last.experience > 0)]
        return {
            "Step": _describe_step(last) + f", {plan.passes} passes" * (plan.passes > 1),
            "Held": _listed(self.params[last.owner < 0]),
            "Seasons": f"{len(last.timeline.labels)}, shrunk by {plan.shrink:g}"
            * bool(plan.season),
            "Newcomers": listing(arrivals, 6) if last.past_experience.any() else "",
        }


@dataclass(frozen=True, eq=False, repr=False)
class FilterTrack(Track):
    """The `Track` of a model with random terms."""

    _fitted: Filtered

    def strengths(
        self, name: str | None = None, *, scale: Scale = "log", at: At = None
    ) -> pd.DataFrame:
        """By item: `estimate`, `se` and `group`, at the latest time unless `at` gives another."""
        self._fitted.refuse_past(at)
        table, rows = super().strengths(name, at=at), strength_rows(self._fitted.matches, at, name)
        table.insert(1, "se", np.sqrt(self._fitted.variances(rows)))
        return rescaled(table, scale)

    def contrast(
        self,
        first: Any,
        second: Any,
        *,
        at: At = None,
        name: str | None = None,
        scale: Literal["log", "probability"] = "log",
    ) -> Estimate:
        """As `PairedFit.contrast`. A chance is at the ratings, where `predict` is an average.

        Examples:
            >>> games = ll.datasets.ice_hockey().assign(t=range(1083))
            >>> model = ll.models.dynamic("t", draws=True, sd=0.01, start=0.5)
            >>> track = model.track(games, params={"draw": -1})
            >>> round(track.contrast("Denver", "Yale", scale="probability").estimate, 1)
            0.6
        """
        return contrast(self._fitted, first, second, at, name, scale)

    def _history_of(self, run: FilterRun, done: int) -> pd.DataFrame:
        matches, rows, times = run.matches, run.filter.order, run.timeline.times
        seats = matches.lineups.take(rows).everyone()
        turn, seat = np.nonzero(_is_first(seats))
        columns = {
            "match": matches.table.frame.index.to_flat_index()[rows[turn]],
            "time": done + 1 + turn if times is None else times[rows[turn]],
            "item": matches.items.names[seats[turn, seat]],
        }
        paths = zip(("before", "rating", "se"), run.paths(), strict=True)
        return pd.DataFrame(columns | {name: own[turn, seat] for name, own in paths})

    def _best(self) -> dict[str, pd.DataFrame]:
        if not strength_terms(self._fitted.matches.compiled.tree):
            return {}
        errors = self.strengths(scale=cast(Scale, self._runs[-1].plan.scale)).filter(["se"])
        return {caption: own.join(errors) for caption, own in super()._best().items()}

    def _settings(self) -> dict[str, str]:
        compiled = self._fitted.matches.compiled
        held = self.params[(self._runs[-1].owner < 0)[compiled.is_shown]]
        return {
            "Random SD": _listed(random_params(compiled.tree.effects)),
            "Held": _listed(held[:12]),
        }


def _listed(values: pd.Series) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in values.items())


def _describe_step(run: Run) -> str:
    if isinstance(run.step, Constant):
        size = run.step.size / run.plan.step_unit
        return f"K = {size * ELO_PER_LOGIT:.6g}" if run.plan.scale == "elo" else f"{size:.6g}"
    return repr(run.step)


def _weights(run: Run) -> Any:
    return run.matches.per_row(run.matches.copies)


def _is_first(index: Array) -> Array:
    """Two terms may act on one rating, and a blank seat repeats another."""
    return np.column_stack([(index[:, :k] != own[:, None]).all(1) for k, own in enumerate(index.T)])


def _history(run: Run, done: int) -> pd.DataFrame:
    matches, times = run.matches, run.timeline.times
    index = np.vstack([design.index for _, design in run.designs()])
    before, after = (np.vstack(batches) for batches in zip(*run.paths, strict=True))
    turn, slots = np.nonzero(_is_first(index))
    rows = np.arange(len(index))[run.timeline.rows(slice(None))][turn]
    numbers, parameters = done + 1 + turn, index[turn, slots]
    columns = {
        "match": matches.table.frame.index.to_flat_index()[rows],
        "time": numbers if times is None else times[rows],
        "item": matches.items.names[run.owner[parameters]],
    }
    if len(matches.sets) > 1:
        columns["parameter"] = pd.Index(matches.compiled.names)[parameters]
    held = run.held_strength[run.owner[parameters]] if len(matches.sets) == 1 else 0
    ratings = {"before": before[turn, slots] + held, "rating": after[turn, slots] + held}
    return pd.DataFrame(columns | ratings)
