"""The methods of `PairedFit` that say how sure it is and how well it fits."""

from typing import Any

import pandas as pd

from loglin.api.types import At
from loglin.evaluation import checks
from loglin.league import uncertainty
from loglin.league.mean_match import mean_match
from loglin.strengths.fitted import Maximised


class CheckingMethods:
    _fitted: Maximised

    def mean_match(self, at: At = None) -> pd.DataFrame:
        """The structural parameters as chances between two mean teams: `estimate` and `se`.

        Each attribute of the outcomes, such as `narrow` or `draw`, has its chance on neutral
        ground. `home_win` and `away_win` are at one side's home, and `kappa` is the factor by
        which home ground multiplies strength, exp(`advantage` / 2).
        """
        return mean_match(self._fitted, at)

    def projected_intervals(self, level: float = 0.95, *, at: At = None) -> pd.DataFrame:
        """By item, best first: `projected` points per match with `se`, `lower` and `upper`."""
        return uncertainty.projected_intervals(self._fitted, at, level)

    def rank_intervals(
        self, level: float = 0.95, simultaneous: bool = True, *, at: At = None
    ) -> pd.DataFrame:
        """By item, best first: the `lower` and `upper` bounds on its rank in its group.

        Args:
            simultaneous: Whether all the intervals hold together with probability `level`, or
                each by itself.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.rank_intervals().head(2)
                    lower  upper
            item
            Denver      1     45
            Miami       1     45
        """
        return uncertainty.rank_intervals(self._fitted, at, level, simultaneous)

    def outcome_counts(self) -> pd.DataFrame:
        """By outcome: the `observed` and `expected` counts, and the residual `z`."""
        return checks.outcome_counts(self._fitted)

    def match_residuals(self) -> pd.DataFrame:
        """By match: the first side's `lead` in points, the `expected` lead, the residual `z`."""
        return checks.match_residuals(self._fitted)

    def item_residuals(self) -> pd.DataFrame:
        """By item: its residual `z` in all matches and on each side, and its `volatility`.

        Volatility is its squared residuals over their variances, so 1 is as the model expects.
        """
        return checks.item_residuals(self._fitted)

    def goodness_of_fit(
        self, draws: int = 199, *, seed: int = 0, executor: Any = None
    ) -> pd.DataFrame:
        """Test the model by simulating from it and refitting, which holds on sparse schedules too.

        The statistics are Pearson's; `pairs`, for rivalries that strengths don't explain;
        `outcomes`, for their overall counts; and `blocks`, for dependence between blocks.

        Returns:
            By statistic: its `observed` value, the mean `simulated` one, and the `p_value`.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.goodness_of_fit(19)["observed"].round().to_dict()
            {'pearson': 1311.0, 'pairs': 430.0, 'outcomes': 0.0}
        """
        return checks.simulation_test(self._fitted, draws, seed, executor)
