"""An estimate with its standard error, and the intervals and tests that follow from the two."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from loglin.engine.arrays import Array
from loglin.engine.links import LINKS, Link
from loglin.errors import ModelError

UNMEASURED = "robust errors can't measure what rests on one cluster or row"


def critical_value(alpha: float, df: Array | float) -> Any:
    if not 0 < alpha < 1:
        raise ModelError(f"alpha is {alpha}, but must lie between 0 and 1: 0.05 gives 95%.")
    return -np.where(np.isinf(df), special.ndtri(alpha / 2), special.stdtrit(df, alpha / 2))[()]


def intervals(estimate: Any, se: Any, df: Array | float, alpha: float) -> dict[str, Any]:
    reach = critical_value(alpha, df) * se
    return {"lower": estimate - reach, "upper": estimate + reach}


def wald_table(
    estimate: Array, se: Array, df: Array | float, alpha: float, index: pd.Index
) -> pd.DataFrame:
    """Degrees of freedom are shown if each quantity has its own."""
    with np.errstate(all="ignore"):
        statistic = np.where(se > 0, estimate / se, np.nan)
    tail = np.where(np.isinf(df), special.ndtr(-abs(statistic)), special.stdtr(df, -abs(statistic)))
    columns = {"estimate": estimate, "se": se, "statistic": statistic, "p_value": 2 * tail}
    columns |= intervals(estimate, se, df, alpha)
    if np.ndim(df):
        columns["df"] = np.where(se > 0, df, np.nan)
    return pd.DataFrame(columns, index)


@dataclass(frozen=True)
class Estimate:
    """One quantity.

    Attributes:
        estimate: Its value: infinite if it diverges, NaN if the data don't determine it.
        se: Its standard error, or NaN if the estimate is not finite.
        df: The degrees of freedom of its t statistic.
        note: Why the estimate is not finite, or has no error.
    """

    name: str
    estimate: float
    se: float
    df: float = np.inf
    note: str = ""

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row: estimate, se, statistic, p_value, lower, upper."""
        estimate, se = np.array([self.estimate]), np.array([self.se])
        return wald_table(estimate, se, self.df, alpha, pd.Index([self.name]))

    def conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """The Wald interval."""
        bounds = intervals(self.estimate, self.se, self.df, alpha)
        return float(bounds["lower"]), float(bounds["upper"])

    @property
    def lower(self) -> float:
        """The lower end of the 95% interval."""
        return self.conf_int()[0]

    @property
    def upper(self) -> float:
        """The upper end of the 95% interval."""
        return self.conf_int()[1]

    @property
    def p_value(self) -> float:
        """For the two-sided test that the quantity is 0."""
        return float(self.tidy()["p_value"].iloc[0])

    def __repr__(self) -> str:
        # A year needs more than four digits beside an error of a few months.
        with np.errstate(all="ignore"):
            more = np.nan_to_num(np.log10(np.divide(abs(self.estimate), self.se)) - 1, posinf=0)
        form = f".{4 + int(np.clip(more, 0, 6))}g"
        head = f"{self.name} = {self.estimate:{form}}"
        if self.note:
            return f"{head} ({self.note})"
        return f"{head} (SE {self.se:.4g}; 95% interval {self.lower:{form}} to {self.upper:{form}})"


@dataclass(frozen=True, repr=False)
class Ratio(Estimate):
    """A positive number. Its interval, and its test against 1, are on the scale of logs."""

    link: ClassVar[Link] = LINKS["log"]

    def _linked(self) -> Estimate:
        with np.errstate(all="ignore"):
            inner = self.link.link(np.array([self.estimate]))
            return Estimate(self.name, inner[0], (self.se / self.link.slope(inner))[0], self.df)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        lower, upper = self.conf_int(alpha)
        table = self._linked().tidy(alpha)
        return table.assign(estimate=self.estimate, se=self.se, lower=lower, upper=upper)

    def conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        with np.errstate(all="ignore"):
            lower, upper = self.link.inverse(np.array(self._linked().conf_int(alpha))).tolist()
        return lower, upper


@dataclass(frozen=True, repr=False)
class Chance(Ratio):
    """A probability. Its interval, and its test against a half, are on the scale of log odds."""

    link: ClassVar[Link] = LINKS["logit"]


class ProbitChance(Chance):
    link: ClassVar[Link] = LINKS["probit"]


# By the outermost function of a quantity.
ON_A_SCALE: dict[str, type[Estimate]] = {"exp": Ratio, "expit": Chance, "Phi": ProbitChance}


def explained(
    name: str,
    estimate: float,
    se: float,
    df: Array | float,
    kind: type[Estimate] = Estimate,
    is_at_end: bool = False,
) -> Estimate:
    """An `Estimate` that says why, if it is not finite or has no error."""
    note = ""
    if np.isnan(estimate):
        note = "not estimable: the data fit equally well over a range of its values"
    elif np.isinf(estimate):
        note = "the likelihood keeps rising as it diverges"
    elif is_at_end:
        cure = "profile_intervals of its parameters"
        cure += ", on a fit with the model's own errors" * bool(np.ndim(df))
        note = f"no standard error at an edge or a limit: use {cure}"
    elif np.isnan(se) and np.ndim(df):
        note = f"no standard error: {UNMEASURED}"
    return kind(name, float(estimate), float(se), np.ravel(df)[0].item(), note)
