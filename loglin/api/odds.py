"""Bookmakers' odds: as forecasts, as ratings, and as a calibration of Elo with goal difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from loglin.api.gnm import gnm
from loglin.api.model import Model, aliased_table
from loglin.api.rated import best_first
from loglin.api.regression_fit import RegressionFit
from loglin.api.types import Columns
from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.errors import DataError, ModelError
from loglin.evaluation.comparison import RESULTS


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """Two GLMs on the lead D that the odds imply.

    Attributes:
        draws: A draw against an away win, logistic on D.
        margins: The margin less one in decided matches, Poisson on the winner's lead.
    """

    draws: RegressionFit
    margins: RegressionFit

    def tidy(self) -> pd.DataFrame:
        """`u`, `v`, `a` and `b`, with their standard errors and intervals."""
        table = pd.concat([self.draws.tidy(), self.margins.tidy()])
        return table.set_axis(pd.Index(["u", "v", "a", "b"], name="parameter"))

    @property
    def params(self) -> pd.Series:
        """The estimates, for `elo_goal_difference(**calibration.params)`."""
        return self.tidy()["estimate"]

    def __repr__(self) -> str:
        values = ", ".join(f"{name} = {value:.4f}" for name, value in self.params.items())
        return f"<Calibration from {self.draws.nobs:,} and {self.margins.nobs:,} matches: {values}>"


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Odds:
    """Decimal odds on a home win, a draw and an away win. Matches without them take no part.

    Args:
        data: A data frame with a row for each match.
        prices: The three columns of odds, in that order.
        columns: The data's own names for `home`, `away`, `home_score` and `away_score`.
    """

    _table: Table
    _prices: Array
    _columns: tuple[str, ...]

    def __init__(self, data: Any, prices: Sequence[str], columns: Columns = None) -> None:
        if isinstance(prices, str) or len(prices) != 3:
            raise ModelError("prices names three columns: the odds on home, draw and away.")
        table = aliased_table(data, columns)
        values = np.column_stack([table.numbers(name) for name in prices])
        for name, own in zip(prices, values.T, strict=True):
            bad = (own <= 1) | np.isinf(own)
            table.forbid(bad, f"Column {name!r} is not a price above 1", "Give decimal odds.")
        values[np.isnan(values).any(axis=1)] = np.nan
        if np.isnan(values).all():
            raise DataError(f"None of the {len(table)} rows has odds in all of {list(prices)}.")
        self.__dict__.update(_table=table, _prices=values, _columns=tuple(prices))

    @property
    def probabilities(self) -> pd.DataFrame:
        """The inverse odds, scaled to add up to 1: columns H, D and A."""
        inverse = 1 / self._prices
        shares = inverse / inverse.sum(axis=1, keepdims=True)
        return pd.DataFrame(shares, self._table.frame.index, RESULTS)

    @property
    def lead(self) -> pd.Series:
        """D, the log of away odds over home odds: the home side's lead, with its advantage."""
        lead = np.log(self._prices[:, 2] / self._prices[:, 0])
        return pd.Series(lead, self._table.frame.index, name="lead")

    def ratings(self, advantage: bool = True) -> pd.Series:
        """The ratings that sum to 0 and best reproduce `lead`, for `track(start=...)`.

        No result is read, so odds on matches to come will do. They must link all of the items.

        Args:
            advantage: Whether to allow for a home advantage in the odds.
        """
        priced = ~np.isnan(self._prices[:, 0])
        sides = {side: self._table[side] for side in ("home", "away")}
        leads = pd.DataFrame(sides).assign(lead=self.lead.to_numpy())[priced]
        formula = "lead ~ strength(home, away)" + " + advantage()" * advantage
        fit = Model(formula, family="gaussian", normalise="geometric").fit(leads)
        strengths = fit.strengths(se=False)
        if strengths["group"].max() > 1 or strengths["estimate"].isna().any():
            raise DataError(
                "These odds don't determine every item's rating. Give those of more rounds, so "
                "that a chain of matches links all items."
            )
        return best_first(strengths["estimate"])

    def calibrate(self) -> Calibration:
        """Estimate the u, v, a and b of `elo_goal_difference` from the matches that were played."""
        margin = self._table.numbers("home_score") - self._table.numbers("away_score")
        lead = self.lead
        rows = lead.to_frame().assign(
            draw=(margin == 0) * 1,
            excess=abs(margin) - 1,
            winners_lead=np.sign(margin) * lead.array,
        )
        known = lead.notna().to_numpy() & ~np.isnan(margin)
        signs = (np.sign(margin) * np.sign(lead.to_numpy()))[known]
        if signs.sum() < -4 * np.sqrt(np.abs(signs).sum()):
            raise DataError(
                f"By {list(self._columns)}, the favourite usually loses. Name the odds in the "
                "order home, draw, away."
            )
        return Calibration(
            gnm("draw ~ lead", rows[known & (margin <= 0)], family="binomial"),
            gnm("excess ~ winners_lead", rows[known & (margin != 0)], family="poisson"),
        )

    def __repr__(self) -> str:
        return f"<Odds on {self.lead.count():,} of {len(self._table):,} matches>"
