"""What the result of any estimator can do: forecast, and rank, explain and project a table."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, cast

import numpy as np
import pandas as pd

from loglin.api.types import At, Estimator, Places, Tiebreaks
from loglin.contests.lineups import seat_columns
from loglin.contests.measured import (
    averaged_measure,
    draw_measures,
    find_likelihood,
    measure_forecast,
)
from loglin.data.table import Table, as_frame, listing
from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.formula.factors import Inputs
from loglin.formula.statements import updated_text
from loglin.inference.prediction import check_draws, draw_responses
from loglin.league import fixtures as schedule
from loglin.league import rules, what_if
from loglin.league.association import draw_endings
from loglin.league.rules import Assessment
from loglin.league.season import Season
from loglin.league.simulation import Outlook, simulate_rest
from loglin.league.standings import Standings
from loglin.league.table import league_table, with_record
from loglin.ratings.estimation import default_options
from loglin.strengths.fitted import Fitted

if TYPE_CHECKING:
    from loglin.api.model import Model

# A numeric response's forecasts are a Series, but a union would refuse ordinary uses of either.
Forecasts: TypeAlias = pd.DataFrame | Any


class LeagueMethods(Generic[Estimator]):
    _fitted: Fitted

    @property
    def model(self) -> "Model[Estimator]":
        """The `Model` that was fitted."""
        return cast("Model[Estimator]", self._fitted.matches.model)

    @property
    def _paired(self) -> Fitted:
        self._fitted.matches.lineups.require_single()
        return self._fitted

    def table(
        self,
        at: At = None,
        *,
        record: bool = False,
        tiebreak: Tiebreaks = None,
        deductions: Mapping[Any, float] | None = None,
    ) -> pd.DataFrame:
        """The league table, best first within each `group`.

        `projected` is the expected points per match over one home and one away match against every
        other item of the group, and `schedule` is what that adds to `points_per_match`. An item
        that the data set neither above, among nor below the main body has no rank and is no rival.
        Where `at` gives a season, or another factor's level, only those matches are tabled.

        Args:
            record: Whether to add the official `position`, `won`, `drawn`, `lost` and any `bonus`
                points; and, if some matches have a blank block, how many are `incomplete` and so
                earned nothing from it. The next two arguments imply it.
            tiebreak: What parts those level on points, in turn, the highest first: "wins";
                "head_to_head", the points in matches among them; "score" or "score_difference",
                from `home_score` and `away_score`, and likewise "tries" or any such columns; any
                of those among them alone, as in "head_to_head_score"; or a number for each item.
            deductions: Points taken from some items. They change `points` and `position` alone.

        Examples:
            >>> games = ll.datasets.ice_hockey()
            >>> fit = ll.models.league(win=2, draw=1, prior=1).fit(games[:1000])
            >>> fit.table(record=True).iloc[:2, :7]
                    rank  position  played  won  drawn  lost  points
            item
            Miami      1         1      36   24      7     5      55
            Denver     2         2      36   25      4     7      54
        """
        table = league_table(self._paired, at)
        if not record and tiebreak is None and deductions is None:
            return table
        return with_record(table, Standings.of(self._paired.matches, at, tiebreak, deductions))

    def predict(
        self,
        fixtures: Any = None,
        block: str | None = None,
        *,
        items: Any = None,
        se: bool = False,
        unknown: Literal["error", "nan"] = "error",
        uncertainty: bool = True,
        names: bool | Sequence[str] = False,
    ) -> Forecasts:
        """A row for each fixture, with the probability of each outcome of one block.

        It is NaN where the data don't determine it, as between groups. A number gives a
        Series of means, and a block of counts a column for each score. A ranking takes a row for
        each entrant, and gives a Series of their chances of winning outright.

        Args:
            fixtures: A data frame with the sides and any covariates; the matches fitted by default.
            block: The block's name; the first by default.
            items: Covariates of new items, where strengths come from traits and random effects.
            se: Whether to give `estimate` and `se`, by the delta method, as an outer level.
            unknown: What to do about an item that has no strength. With random strengths, a
                newcomer comes from their population.
            uncertainty: Whether to average over what is unknown of any random effects.
            names: True to label the rows by their sides; or the columns to label them by.

        Examples:
            >>> games = ll.datasets.ice_hockey()
            >>> fit = ll.models.league(win=2, draw=1, prior=1).fit(games[:1000])
            >>> fit.predict(games[-2:], names=True).round(2)
            result                H     D     A
            home    away
            Cornell Union      0.59  0.13  0.28
            Denver  Wisconsin  0.59  0.13  0.28
        """
        matches, table = self._fitted.matches, self._fixtures(fixtures)
        self.model.refuse_informing(block)
        if unknown not in ("error", "nan"):
            raise ModelError(f"unknown is {unknown!r}. Use 'error' or 'nan'.")
        if unknown == "nan" and fixtures is not None and not matches.knows_newcomers:
            own = table.frame.reset_index(drop=True)
            found = self._predicted(own[self._are_known(table)], block, items, se, uncertainty)
            found = found.reindex(own.index).set_axis(table.frame.index)
        else:
            found = self._predicted(fixtures, block, items, se, uncertainty)
        if names is True:
            names = self._naming
        if not names:
            return found
        labels = [table[name] for name in ([names] if isinstance(names, str) else names)]
        labels = [own.map(lambda x: tuple(x) if np.ndim(x) else x) for own in labels]
        return found.set_axis(
            pd.MultiIndex.from_arrays(labels) if labels[1:] else pd.Index(labels[0])
        )

    @property
    def _naming(self) -> list[str]:
        return [*seat_columns(self.model.sides)]

    def _are_known(self, fixtures: Table) -> Array:
        return self._fitted.matches.are_known(fixtures)

    def _predicted(
        self, fixtures: Any, block: str | None, items: Any, se: bool, averages: bool
    ) -> Forecasts:
        fitted, matches = self._fitted, self._fitted.matches
        index, values = self._forecast(fixtures, items, averages)
        if measure := find_likelihood(matches, block):
            if se:
                raise ModelError(f"se=True is for listed outcomes, which {block} is not.")
            inputs = self._inputs(fixtures, items)
            if averages and matches.compiled.tree.effects:
                return averaged_measure(*fitted.spread(inputs), str(block), index)
            return measure_forecast(matches, measure, inputs, fitted.values, values, index)
        found = matches.response.labelled(values, index, block)
        if not se:
            return found
        errors = fitted.forecast_errors(self._inputs(fixtures, items)) + 0 * values
        return pd.concat(
            {"estimate": found, "se": matches.response.labelled(errors, index, block)}, axis=1
        )

    def _fixtures(self, fixtures: Any) -> Table:
        matches = self._fitted.matches
        return (
            matches.table if fixtures is None else Table(as_frame(fixtures), matches.source.aliases)
        )

    def _inputs(self, fixtures: Any, items: Any = None) -> Inputs:
        matches = self._fitted.matches
        return matches.inputs if fixtures is None else matches.read(self._fixtures(fixtures), items)

    def _forecast(
        self, fixtures: Any, items: Any = None, averages: bool = True
    ) -> tuple[pd.Index, Array]:
        fitted, table = self._fitted, self._fixtures(fixtures)
        fitted.refuse_past(table)
        if fixtures is None:
            fitted.cells.require_matches("Predicting with no fixtures")
        if not averages and fitted.matches.compiled.tree.effects:
            return table.frame.index, fitted.forecast(self._inputs(fixtures, items))
        if fixtures is None:
            return table.frame.index, fitted.averaged(fitted.matches.inputs)
        return table.frame.index, fitted.predict(table, items)

    def simulate(self, draws: int = 1, *, seed: int = 0, fixtures: Any = None) -> pd.DataFrame:
        """Simulated outcomes: a column for each block, and a row for each draw of each fixture.

        Counts have a column each, and a block that only informs has none. An outcome is missing
        where its block doesn't arise or its forecast is undetermined.

        Examples:
            >>> games = ll.datasets.ice_hockey()
            >>> fit = ll.models.league(win=2, draw=1, prior=1).fit(games[:1000])
            >>> fit.simulate(500, fixtures=games[-2:]).shape
            (1000, 1)
        """
        layout, (index, values) = self.model.layout, self._forecast(fixtures)
        check_draws(draws, values.size)
        rng, values = np.random.default_rng(seed), np.tile(values, draws)
        rows = pd.MultiIndex.from_product([range(draws), index], names=["draw", index.name])
        if self._fitted.matches.compiled.tree.effects or self.model.response.measures:
            matches, inputs, at = self._fitted.drawn(self._inputs(fixtures), draws, rng)
            if matches.compiled.further and not self._fitted.is_limit:
                values = 0 * values + matches.response.means(matches.predictor(inputs).at(at)[0])
        if not layout.blocks:
            spread = np.full(len(rows), self._fitted.dispersion)
            responses = draw_responses(self.model.distribution, values[0], spread, 1, rng)
            return pd.DataFrame(responses, rows, ["response"])
        labels = np.array([*(label for _, label in layout.labels), None], dtype=object)
        drawn = draw_endings(self._fitted, values, rng)
        table = pd.DataFrame(labels[drawn].T, rows, list(layout.slices))
        if measures := self.model.response.measures:
            found = draw_measures(matches, inputs, at, drawn, rng)
            for measure in measures:
                table[list(measure.values)] = found[measure.name].T
        return table.drop(columns=[*self.model.informing])

    def merit_points(
        self, previous: Any, bands: Mapping[int, float] = rules.MERIT_BANDS, *, at: At = None
    ) -> pd.Series:
        """Points per match, plus an award for each match against a team that ranked well before.

        Args:
            previous: Each item's rank the season before. One that has none earns no award.
            bands: The last rank of each band, and its award. The default is the Daily Mail
                Trophy's.
        """
        return rules.merit_points(self._paired, previous, bands, at)

    def assess(
        self,
        rule: Literal["points_per_match", "points"]
        | Mapping[Any, float]
        | pd.Series = "points_per_match",
        minimum: float = 0,
        *,
        at: At = None,
    ) -> Assessment:
        """Hold a ranking rule against projected points per match.

        Args:
            rule: "points_per_match", "points", or a rating for each item, higher being better.
            minimum: The matches needed to be ranked. The other items still inform the fit.

        Examples:
            >>> games = ll.datasets.ice_hockey()
            >>> fit = ll.models.league(win=2, draw=1, prior=1).fit(games[:1000])
            >>> fit.assess("points").top(1)[["rank", "rule_rank"]]
                   rank  rule_rank
            item
            Miami     1          1
        """
        name = rule if isinstance(rule, str) else getattr(rule, "name", None) or "rating"
        return Assessment(*rules.assessment(self._paired, rule, minimum, at), str(name))

    def rank_by_prior(
        self, weights: Sequence[float] = (0.5, 1, 2, 4, 8, 16), minimum: float = 0, *, at: At = None
    ) -> pd.DataFrame:
        """Each item's rank, with a column for each weight of the prior.

        The prior keeps its centre. Of several priors, the first is varied.
        """
        return rules.rank_by_prior(self._paired, weights, minimum, at)

    def explain(self, item: Any = None, fixtures: Any = None, *, at: At = None) -> pd.DataFrame:
        """An item's matches, played and to come, under the data's own index.

        `surprise` is `points` less `expected_points`. `difficulty` is the item's projected points
        per match less what it could expect from this fixture: positive for a hard one.

        Args:
            item: By default, every item, named in a further column.
            fixtures: The matches to come; by default, the data's rows that have no result.

        Examples:
            >>> games = ll.datasets.ice_hockey()
            >>> fit = ll.models.league(win=2, draw=1, prior=1).fit(games[:1000])
            >>> fit.explain("Yale")[["opponent", "points", "expected_points"]].head(2).round(2)
                   opponent  points  expected_points
            171   Princeton     2.0             1.41
            202  Rensselaer     0.0             1.21
        """
        fitted, items = self._paired, self._paired.matches.items
        name = None if item is None else items.names[items.find([item])[0]]
        rows = schedule.match_table(fitted, league_table(fitted, at), fixtures, at)
        return rows if item is None else rows[rows["item"] == name].drop(columns="item")

    def schedules(self, fixtures: Any = None, *, at: At = None) -> pd.DataFrame:
        """By item: the mean difficulty of its past and remaining fixtures, as in `explain`.

        `expected_final` is its points so far plus those expected from the remaining fixtures,
        with no grand slam still to be won.
        """
        return schedule.schedule_table(self._paired, fixtures, at)

    def what_if(
        self,
        first: Any,
        second: Any,
        *,
        at: At = None,
        responses: Sequence[float] | None = None,
        top: Places = None,
        bottom: Places = None,
        fixtures: Any = None,
        draws: int = 4000,
        tiebreak: Tiebreaks = None,
        deductions: Mapping[Any, float] | None = None,
        assume: Mapping[tuple[Any, Any], Any] | None = None,
        per_match: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The table after each outcome of a coming match, indexed by outcome and item.

        With `top` or `bottom` it also plays out the season from each refit, for the chances of
        those places. They and the arguments after them are those of `simulate_table`. `rank` and
        `places_gained` are the model's. `top`, `bottom`, `tiebreak` or `deductions` adds the
        official `position`, for which the match has the scores of a played one that ended alike.

        Args:
            first: The home side.
            second: The away side.
            at: The match's covariates, unless the data list it as a fixture to come.
            responses: For a model of a numeric response, the values to try.

        Examples:
            >>> games = ll.datasets.ice_hockey()
            >>> fit = ll.models.league(win=2, draw=1, prior=1).fit(games[:1000])
            >>> fit.what_if("Yale", "Denver").xs("Yale", level="item")["rank"].to_dict()
            {'H': 8, 'D': 9, 'A': 15}
        """
        fitted, standings, prospects = self._paired, None, None
        if any(own is not None for own in (top, bottom, tiebreak, deductions)):
            standings = Standings.of(fitted.matches, at, tiebreak, deductions)
        if standings and (top is not None or bottom is not None):
            season = Season.of(fitted, standings, per_match, fixtures, assume)
            prospects = what_if.Prospects(season, top, bottom, draws, seed)
        elif per_match or fixtures is not None or assume is not None:
            raise ModelError("The season is played out only for top= or bottom=. Give one.")
        return what_if.what_if(fitted, (first, second), at, responses, standings, prospects)

    def key_results(self, item: Any, *, others: bool = False, at: At = None) -> pd.DataFrame:
        """What an item's rank and projection owe to each result, the weightiest first.

        The model is fitted again without each row in turn. The answer is missing for a row
        without which the item would have no match, or its group would fall apart.

        Args:
            others: Whether to try the matches between the other items of its group too.
        """
        return what_if.key_results(self._paired, item, others, at)

    def simulate_table(
        self,
        fixtures: Any = None,
        draws: int = 10_000,
        *,
        top: Places = None,
        bottom: Places = None,
        tiebreak: Tiebreaks = None,
        deductions: Mapping[Any, float] | None = None,
        assume: Mapping[tuple[Any, Any], Any] | None = None,
        uncertainty: bool = True,
        per_match: bool = False,
        seed: int = 0,
        at: At = None,
        executor: Any = None,
    ) -> Outlook:
        """Play out the season, for final points and the chance of each position.

        Args:
            fixtures: The matches to come; by default, the data's rows that have no result.
            top: A number of places, or several. `top=4` adds the chance `top_4`.
            bottom: The same for the last places.
            tiebreak: As for `table`; lots decide the rest. A simulated match takes its scores from
                a played one that ended in the same way.
            deductions: Points taken from some items.
            assume: Results of some fixtures, by their two sides: the winner, an outcome's label,
                or a list of those, as in `{("Bath", "Sale"): ["Bath", "both"]}`. They bring their
                points, and leave the estimates as they are.
            uncertainty: Whether each draw has its own parameters, from the normal approximation
                to the estimates.
            per_match: Whether positions go by points per match.
            executor: A `concurrent.futures` executor or a Dask client. It changes no result.

        Examples:
            >>> games = ll.datasets.ice_hockey()
            >>> fit = ll.models.league(win=2, draw=1, prior=1).fit(games[:1000])
            >>> outlook = fit.simulate_table(games[1000:], 1000, top=4, tiebreak="wins")
            >>> outlook.table["top_4"].head(2).round(1).to_dict()
            {'Miami': 1.0, 'Denver': 1.0}
        """
        fitted, notes = self._paired, []
        if fitted.is_limit:
            names = np.array(fitted.matches.compiled.names)[~np.isfinite(fitted.parameters)]
            notes.append(
                f"Some estimates are infinite ({listing(names, 4)}), and what they make impossible "
                'is never drawn. A prior keeps strengths finite, and method="firth" all of them.'
            )
        standings = Standings.of(fitted.matches, at, tiebreak, deductions)
        season = Season.of(fitted, standings, per_match, fixtures, assume)
        simulation = simulate_rest(season, fitted, draws, uncertainty, seed, executor)
        return Outlook.of(simulation, top, bottom, notes)

    def _updated(self, formula: str | None, data: Any, options: dict[str, Any]) -> Any:
        search, source = self._fitted.search, self._fitted.matches.source
        if data is None and self._fitted.matches.repeats is not None:
            raise ModelError("This fit keeps no copy of its Dask frame. Pass it again as data=.")
        declared = {o.name: options.pop(o.name) for o in fields(self.model) if o.name in options}
        model = self.model.replace(formula=updated_text(self.model.formula, formula), **declared)
        # A start is for the old parameters, which the new model may not have.
        kept: dict[str, Any] = search.options() | {"start": None, "columns": source.aliases}
        if kept["cov"] == default_options(self.model).get("cov"):
            del kept["cov"]
        return model.fit(source.frame if data is None else data, **kept | options)

    def _count_matches(self) -> str:
        matches = self._fitted.matches
        among = f" among {len(matches.items):,} items" * bool(matches.model.sides)
        counts = [f"{matches.sizes().sum():,.10g}{among}"]
        for name, values in getattr(matches.observed, "measured", {}).items():
            if unknown := matches.sizes() @ np.isnan(values[0]):
                counts.append(f"{unknown:,.10g} with {name} unknown, counted in the other blocks")
        for block, tally in zip(matches.layout.blocks[1:], matches.tallies[1:], strict=True):
            incomplete = matches.played.copy()
            incomplete[matches.played] = tally.incomplete
            if unknown := matches.count_rows(incomplete):
                counts.append(f"{unknown:,} with {block.name} unknown, counted in the other blocks")
        if to_come := matches.count_rows(matches.to_come):
            counts.append(f"{to_come:,} fixture{'s' * int(to_come > 1)} to come, with no result")
        if empty := matches.count_rows(~matches.played & ~matches.to_come):
            counts.append(f"{empty:,} left out with a weight or count of 0")
        return "; ".join(counts)
