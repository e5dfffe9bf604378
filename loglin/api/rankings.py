"""The fit and the track of a model of rankings."""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from loglin.api.league_methods import LeagueMethods
from loglin.api.paired_fit import PairedFit
from loglin.api.track import FilterTrack
from loglin.api.types import At, Scale
from loglin.contests.rankings import Places, Ranking, RankingResponse, firsts_of
from loglin.contests.stages import Stages
from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.inference.bootstrap import cluster_multiplicities, redistributed
from loglin.inference.diagnostics import contributions
from loglin.inference.prediction import check_draws
from loglin.ratings.contests import ContestRun
from loglin.strengths.entrants import Field
from loglin.strengths.fitted import Maximised


class RankingMethods(LeagueMethods[Any]):
    @property
    def _ranking(self) -> Ranking:
        return cast(RankingResponse, self.model.response).block

    @property
    def _naming(self) -> list[str]:
        return [self._ranking.contest, *super()._naming]

    def _field(self, fixtures: Any, items: Any = None) -> tuple[Field, pd.Index]:
        self._fitted.refuse_past(table := self._fixtures(fixtures))
        return Field.of(self._fitted, None if fixtures is None else table, items), table.frame.index

    def _are_known(self, fixtures: Table) -> Array:
        contest = self._ranking.contests(fixtures)
        return (np.bincount(contest, ~super()._are_known(fixtures)) == 0)[contest]

    def _predicted(
        self, fixtures: Any, block: str | None, items: Any, se: bool, averages: bool
    ) -> Any:
        if se:
            raise ModelError(
                "For errors, use bootstrap(statistic=lambda fit: fit.predict(fixtures))."
            )
        if block not in (None, self._ranking.name):
            raise ModelError(f"A ranking has one block, {self._ranking.name}. Leave out block=.")
        field, index = self._field(fixtures, items)
        return pd.Series(field.chances(averages), index, name="win")

    def simulate(self, draws: int = 1, *, seed: int = 0, fixtures: Any = None) -> pd.DataFrame:
        """Whole orders: by draw and row, the entrant's place. It is blank where `predict` is."""
        field, index = self._field(fixtures)
        check_draws(draws, len(index))
        rows = pd.MultiIndex.from_product([range(draws), index], names=["draw", index.name])
        places = field.drawn(draws, np.random.default_rng(seed))
        return pd.DataFrame({self._ranking.name: places.ravel()}, rows)

    def _count_matches(self) -> str:
        matches = self._fitted.matches
        counts = [f"{self._contests():,.10g} contests among {len(matches.items):,} items"]
        if to_come := matches.to_come.sum():
            counts.append(f"{to_come:,} rows in contests to come")
        if empty := (~matches.played & ~matches.to_come).sum():
            counts.append(f"{empty:,} rows left out with a weight of 0")
        return "; ".join(counts)

    def _contests(self) -> float:
        return round(float(self._fitted.matches.sizes().sum()), 8)


@dataclass(frozen=True, eq=False, repr=False)
class RankingFit(RankingMethods, PairedFit):
    """A `PairedFit` to rankings. A contest is the unit of `nobs`, robust errors and the bootstrap.

    The tools that need two sides, such as `table`, refuse.
    """

    _fitted: Maximised

    @property
    def _stages(self) -> Stages:
        return cast(Stages, self._fitted.cells)

    @property
    def nobs(self) -> float:
        """The number of contests."""
        return int(total) if (total := self._contests()).is_integer() else total

    @property
    def llf(self) -> float:
        """The sum of the log probabilities of the rankings. A prior has no part in it."""
        return self._result.multinomial_loglik

    @property
    def cells(self) -> pd.DataFrame:
        """Refused: a ranking's cells are sets of entrants, pooled over contests."""
        raise ModelError("A ranking's cells are pooled sets of entrants. Use predict or simulate.")

    def residuals(self, *_: Any, **__: Any) -> pd.Series:
        """Refused, as `cells` is."""
        return self.cells["residual"]

    def _by_cell(self, values: Array, name: str) -> pd.Series:
        return self.cells[name]

    def term_contributions(self) -> pd.DataFrame:
        """A column for each term's share of each entrant's log weight."""
        matches = self._fitted.matches
        terms = contributions(self._estimates, self._compiled.tree, matches.inputs)
        return pd.DataFrame({k: v[0] for k, v in terms if k != "tie"}, matches.table.frame.index)

    def _clusters(self, cluster: Any) -> list[Array]:
        return self._stages.of_contests(super()._clusters(cluster))

    def _refitted(self, kind: str, clusters: Array | None, rng: np.random.Generator) -> Self:
        fitted, matches, places = self._fitted, self._fitted.matches, self._stages.places
        copies = matches.per_row(matches.copies)[firsts_of(places.contest)]
        if kind == "parametric":
            return self.of(cast(Maximised, fitted.refit(self._replayed(copies, rng))))
        copies = (
            redistributed(copies, rng)
            if clusters is None
            else copies * cluster_multiplicities(clusters, rng)
        )
        return self.of(
            cast(Maximised, fitted.refit(replace(matches, copies=copies[places.contest])))
        )

    def _replayed(self, copies: Array, rng: np.random.Generator) -> Any:
        """Each copy of each contest is run again, and as many are placed as were."""
        fitted, matches, places = self._fitted, self._fitted.matches, self._stages.places
        counts = np.ceil(copies).astype(int)
        rows = np.arange(matches.inputs.rows).repeat(counts[places.contest])
        own = places.contest[rows]
        contest = (counts.cumsum() - counts)[own] + np.arange(len(rows)) - rows.searchsorted(rows)
        inputs = matches.inputs.take(rows) if counts.max() > 1 else matches.inputs
        drawn = Field(fitted, inputs, contest).drawn(
            1, rng, fitted.result.redrawn(fitted.values, rng)
        )[0]
        depth = places.depths[own]
        return replace(
            matches,
            source=matches.table.take(rows),
            inputs=inputs,
            observed=Places(contest, np.where(drawn <= depth, drawn, np.inf)),
            copies=(copies / counts)[own],
            influence=None if matches.influence is None else matches.influence[rows],
            played=rows >= 0,
            to_come=rows < 0,
        )


@dataclass(frozen=True, eq=False, repr=False)
class RankingTrack(RankingMethods, FilterTrack):
    """A `Track` of rankings. Its `history` has a row for each entrant, labelled as `match`."""

    @property
    def _contest_runs(self) -> tuple[ContestRun, ...]:
        return cast(Any, self._runs)

    @property
    def _is_filter(self) -> bool:
        return bool(self._contest_runs[-1].effects)

    def strengths(
        self, name: str | None = None, *, scale: Scale = "log", at: At = None
    ) -> pd.DataFrame:
        """By item: `estimate`, `group`, and for a filter `se`."""
        table = super().strengths(name, scale=scale, at=at)
        return table if self._is_filter else table.drop(columns="se")

    def block_forecasts(self, block: str | None) -> Any:
        """Each entrant's chance of winning outright, from the contests before."""
        parts = []
        for run in self._contest_runs:
            chances = np.empty(run.matches.inputs.rows)
            for turn in run.turns:
                chances[turn.orders.rows[0]] = turn.chances()
            parts.append(pd.Series(chances, run.matches.table.frame.index, name="win"))
        return pd.concat(parts)

    @property
    def log_loss(self) -> float:
        """The mean, over contests, of minus the log of the whole ranking's forecast probability."""
        logs = (
            run.matches.per_row(run.matches.copies)[turn.orders.rows[0, 0]] * turn.log_likelihood()
            for run in self._contest_runs
            for turn in run.turns
        )
        return -float(sum(logs)) / self._size

    @property
    def rmse(self) -> float:
        """NaN."""
        return np.nan

    def _contests(self) -> float:
        return round(self._size, 8)

    def _history_of(self, run: Any, done: int) -> pd.DataFrame:
        each = [turn.orders.rows[0] for turn in run.turns]
        earlier = sum(len(own.turns) for own in self._contest_runs[: self._runs.index(run)])
        turns, rows = np.arange(len(each)).repeat([*map(len, each)]), np.concatenate(each)
        columns = {
            "match": run.matches.table.frame.index.to_flat_index()[rows],
            "time": earlier + 1 + turns if run.timeline.times is None else run.timeline.times[rows],
            "item": run.matches.items.names[run.matches.lineups.first[rows]],
        }
        names = ("before", "rating", "se")[: 2 + self._is_filter]
        return pd.DataFrame(columns | dict(zip(names, run.paths[:, rows], strict=False)))
