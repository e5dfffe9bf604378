"""The methods of `PairedFit` that assess, explain and project a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from loglin.api.competition_reports import Assessment, Outlook
from loglin.comparison.fitted import Fitted
from loglin.league import fixtures as schedule
from loglin.league import rules, what_if
from loglin.league.mean_match import mean_match
from loglin.league.simulation import simulate_rest
from loglin.league.table import league_table

At = Mapping[str, Any] | None


class CompetitionMethods:
    _fitted: Fitted

    def mean_match(self, at: At = None) -> pd.DataFrame:
        """The structural parameters as chances between two mean teams: `estimate` and `se`.

        Each attribute of the outcomes, such as `narrow` or `draw`, has its chance on neutral
        ground. `home_win` and `away_win` are at one side's home, and `kappa` is the factor by
        which home ground multiplies strength, exp(`advantage` / 2).
        """
        return mean_match(self._fitted, at)

    def merit_points(
        self, previous: Any, bands: Mapping[int, float] = rules.MERIT_BANDS, *, at: At = None
    ) -> pd.Series:
        """Points per match, plus an award for each match against a team that ranked well before.

        Args:
            previous: Each item's rank the season before. One that has none earns no award.
            bands: The last rank of each band, and its award. The default is the Daily Mail
                Trophy's.
        """
        return rules.merit_points(self._fitted, previous, bands, at)

    def assess(
        self, rule: Any = "points_per_match", minimum: float = 0, *, at: At = None
    ) -> Assessment:
        """Hold a ranking rule against projected points per match.

        Args:
            rule: "points_per_match", "points", or a rating for each item, higher being better.
            minimum: The matches needed to be ranked. The other items still inform the fit.
        """
        name = rule if isinstance(rule, str) else getattr(rule, "name", None) or "rating"
        return Assessment(*rules.assessment(self._fitted, rule, minimum, at), str(name))

    def rank_by_prior(
        self, weights: Sequence[float] = (0.5, 1, 2, 4, 8, 16), minimum: float = 0, *, at: At = None
    ) -> pd.DataFrame:
        """Each item's rank, with a column for each weight of the prior.

        The prior keeps its centre. Of several priors, the first is varied.
        """
        return rules.rank_by_prior(self._fitted, weights, minimum, at)

    def explain(self, item: Any = None, fixtures: Any = None, *, at: At = None) -> pd.DataFrame:
        """An item's matches, played and to come, under the data's own index.

        `surprise` is `points` less `expected_points`. `difficulty` is the item's projected points
        per match less what it could expect from this fixture: positive for a hard one.

        Args:
            item: By default, every item, named in a further column.
            fixtures: The matches to come; by default, the data's rows that have no result.
        """
        fitted, items = self._fitted, self._fitted.matches.items
        name = None if item is None else items.names[items.find([item])[0]]
        rows = schedule.match_table(fitted, league_table(fitted, at), fixtures, at)
        return rows if item is None else rows[rows["item"] == name].drop(columns="item")

    def schedules(self, fixtures: Any = None, *, at: At = None) -> pd.DataFrame:
        """By item: the mean difficulty of its past and remaining fixtures, as in `explain`.

        `expected_final` is its points so far plus those expected from the remaining fixtures,
        with no grand slam still to be won.
        """
        return schedule.schedule_table(self._fitted, fixtures, at)

    def what_if(
        self, first: Any, second: Any, *, at: At = None, responses: Sequence[float] | None = None
    ) -> pd.DataFrame:
        """The table after each outcome of a coming match, indexed by outcome and item.

        Args:
            first: The home side.
            second: The away side.
            at: The match's covariates, unless the data list it as a fixture to come.
            responses: For a model of a numeric response, the values to try.
        """
        return what_if.what_if(self._fitted, (first, second), at, responses)

    def key_results(self, item: Any, *, others: bool = False, at: At = None) -> pd.DataFrame:
        """What an item's rank and projection owe to each result, the weightiest first.

        The model is fitted again without each row in turn. The answer is missing for a row
        without which the item would have no match, or its group would fall apart.

        Args:
            others: Whether to try the matches between the other items of its group too.
        """
        return what_if.key_results(self._fitted, item, others, at)

    def simulate_table(
        self,
        fixtures: Any = None,
        draws: int = 10_000,
        *,
        uncertainty: bool = True,
        per_match: bool = False,
        seed: int = 0,
        at: At = None,
        executor: Any = None,
    ) -> Outlook:
        """Play out the season, for final points and the chance of each position.

        Args:
            fixtures: The matches to come; by default, the data's rows that have no result.
            uncertainty: Whether each draw has its own parameters, from the normal approximation
                to the estimates.
            per_match: Whether positions go by points per match. Ties are broken by lot.
            executor: A `concurrent.futures` executor or a Dask client. It changes no result.
        """
        fitted, notes = self._fitted, []
        if fitted.result.solution.is_limit:
            notes.append(
                "Some estimates are infinite, and what they make impossible is never drawn. "
                "A prior keeps strengths finite."
            )
        simulation = simulate_rest(
            fitted, fixtures, draws, uncertainty, per_match, seed, at, executor
        )
        return Outlook.of(simulation, notes)
