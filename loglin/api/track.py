"""Ratings that were updated match by match."""

from dataclasses import dataclass
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd

from loglin.api.fit_report import text_fact
from loglin.api.league_methods import Forecasts
from loglin.api.rated import Rated, best_first
from loglin.api.types import Scale, TrackOptions
from loglin.contests.responses import OutcomeTable
from loglin.contests.steps import Constant
from loglin.data.table import listing
from loglin.ratings.tracked import Tracked
from loglin.ratings.tracking import Run
from loglin.strengths.scales import ELO_PER_LOGIT, to_scale
from loglin.summary import Summary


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
        strengths, each has a row, and `parameter` names it.
        """
        last, parts, done = self._runs[-1], [], 0
        for run in self._runs:
            parts.append(_history(run, done))
            done += run.timeline.count
        history = pd.concat(parts, ignore_index=True)
        ratings = to_scale(history[["before", "rating"]] + last.level, last.plan.scale)
        return history.assign(**ratings)

    @property
    def forecasts(self) -> Forecasts:
        """For each match played, the first block's probabilities from the ratings before it.

        A numeric response gives a Series of means.
        """
        return self.block_forecasts(None)

    def block_forecasts(self, block: str | None) -> Forecasts:
        """The `forecasts` of another block."""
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
        """
        later = self.model.track(data, start=self, **options)
        return Track(Tracked(self._runs + later._runs))

    def summary(self) -> Summary:
        """The settings, the forecasts' score and the best ratings."""
        last, plan = self._runs[-1], self._runs[-1].plan
        held = self.params[last.owner < 0]
        arrivals = last.matches.items.names[(last.past_experience == 0) & (last.experience > 0)]
        facts = {
            **text_fact(self.model.formula),
            "Matches": self._count_matches(),
            "Step": _describe_step(last) + f", {plan.passes} passes" * (plan.passes > 1),
            "Held": ", ".join(f"{name} = {value:.4g}" for name, value in held.items()),
            "Seasons": f"{len(last.timeline.labels)}, shrunk by {plan.shrink:g}"
            * bool(plan.season),
            "Newcomers": listing(arrivals, 6) if last.past_experience.any() else "",
        }
        if self.model.layout.blocks:
            facts["Log loss"] = f"{self.log_loss:.4f}"
        else:
            facts["RMSE"] = f"{self.rmse:.4f}"
        notes = ["The model's prior has no part in a track."] * bool(self.model.priors)
        notes += self._group_notes("no match links them")
        shown = {name: text for name, text in facts.items() if text}
        return Summary("Ratings, match by match", shown, self._best(), notes)


def _describe_step(run: Run) -> str:
    if isinstance(run.step, Constant):
        size = run.step.size / run.plan.step_unit
        return f"K = {size * ELO_PER_LOGIT:.6g}" if run.plan.scale == "elo" else f"{size:.6g}"
    return repr(run.step)


def _weights(run: Run) -> Any:
    return run.matches.per_row(run.matches.copies)


def _history(run: Run, done: int) -> pd.DataFrame:
    matches, times = run.matches, run.timeline.times
    index = np.vstack([design.index for _, design in run.designs()])
    before, after = (np.vstack(batches) for batches in zip(*run.paths, strict=True))
    # Two terms may act on one rating.
    slots = np.sort(np.unique(index[0], return_index=True)[1])
    rows = np.arange(len(index))[run.timeline.rows(slice(None))].repeat(len(slots))
    numbers = np.arange(done + 1, done + len(index) + 1).repeat(len(slots))
    parameters = index[:, slots].ravel()
    columns = {
        "match": matches.table.frame.index.to_flat_index()[rows],
        "time": numbers if times is None else times[rows],
        "item": matches.items.names[run.owner[parameters]],
    }
    if len(matches.sets) > 1:
        columns["parameter"] = pd.Index(matches.compiled.names)[parameters]
    held = run.held_strength[run.owner[parameters]] if len(matches.sets) == 1 else 0
    ratings = {"before": before[:, slots].ravel() + held, "rating": after[:, slots].ravel() + held}
    return pd.DataFrame(columns | ratings)
