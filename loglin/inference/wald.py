"""An estimate with its standard error, and the intervals and tests that follow from the two."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from loglin.engine.arrays import Array
from loglin.errors import ModelError


def critical_value(alpha: float, df: float) -> float:
    if not 0 < alpha < 1:
        raise ModelError(f"alpha is {alpha}, but must lie between 0 and 1: 0.05 gives 95%.")
    return -(special.ndtri(alpha / 2) if np.isinf(df) else special.stdtrit(df, alpha / 2))


def wald_table(
    estimate: Array, se: Array, df: float, alpha: float, index: pd.Index
) -> pd.DataFrame:
    with np.errstate(all="ignore"):
        statistic = np.where(se > 0, estimate / se, np.nan)
    tail = special.ndtr(-abs(statistic)) if np.isinf(df) else special.stdtr(df, -abs(statistic))
    reach = critical_value(alpha, df) * se
    columns = {"estimate": estimate, "se": se, "statistic": statistic, "p_value": 2 * tail}
    return pd.DataFrame(columns | {"lower": estimate - reach, "upper": estimate + reach}, index)


@dataclass(frozen=True)
class Estimate:
    """One quantity.

    Attributes:
        estimate: Its value: infinite if it diverges, NaN if the data don't determine it.
        se: Its standard error, or NaN if the estimate is not finite.
        note: Why the estimate is not finite.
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
        reach = float(critical_value(alpha, self.df)) * self.se
        return self.estimate - reach, self.estimate + reach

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
        head = f"{self.name} = {self.estimate:.4g}"
        if self.note:
            return f"{head} ({self.note})"
        return f"{head} (SE {self.se:.4g}; 95% interval {self.lower:.4g} to {self.upper:.4g})"


def explained(name: str, estimate: float, se: float, df: float) -> Estimate:
    """An `Estimate` that says why, if it is not finite."""
    note = ""
    if np.isnan(estimate):
        note = "not estimable: the data fit equally well whatever its value"
    elif np.isinf(estimate):
        note = "the likelihood keeps rising as it diverges"
    return Estimate(name, float(estimate), float(se), df, note)
