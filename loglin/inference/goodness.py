"""How well a solution fits its data: deviance, degrees of freedom and likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from loglin.engine.arrays import ratio
from loglin.engine.part import Local, Part
from loglin.engine.solution import Solution
from loglin.inference.estimates import Estimates


@dataclass(frozen=True, eq=False)
class Goodness:
    """Priors never count here, and nor do the cells that infinite estimates fit exactly.

    Attributes:
        weights_are_counts: Whether a row of weight 3 is three observations, or one more precise.
    """

    solution: Solution
    weights_are_counts: bool = False

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.solution.problem.without_priors().parts

    def locals(self) -> Iterator[tuple[Part, Local]]:
        return ((part, part.at(self.solution.coefficients)) for part in self.parts)

    @property
    def deviance(self) -> float:
        is_data = [part.is_data for part in self.solution.problem.parts]
        return max(0.0, float(self.solution.state.deviances[is_data].sum()))

    @cached_property
    def pearson_chi2(self) -> float:
        return float(sum(ratio(local.score**2, local.weight).sum() for _, local in self.locals()))

    @cached_property
    def strata(self) -> int:
        """The number of finite eliminated parameters."""
        return sum(int(np.count_nonzero(p.strata.sum(p.live))) for p in self.parts if p.strata)

    @cached_property
    def df_resid(self) -> float:
        solution, counted = self.solution, self.weights_are_counts
        if len(self.parts) < len(solution.problem.parts):
            data = solution.problem.without_priors()
            solution = replace(solution, problem=data, state=data.evaluate(solution.coefficients))
        cells = sum((p.live * p.prior_weights() if counted else p.live).sum() for p in self.parts)
        df = float(cells) - self.strata - solution.rank
        return int(df) if df.is_integer() else df

    @cached_property
    def loglik(self) -> float:
        """By R's conventions; NaN for a quasi-likelihood."""
        loglik = self.parts[0].family.loglik
        if loglik is None:
            return np.nan
        columns = [(p.y, local.mean, p.prior_weights()) for p, local in self.locals()]
        y, mean, weights = (np.hstack(column).ravel() for column in zip(*columns, strict=True))
        counted = weights > 0
        with np.errstate(all="ignore"):
            if self.weights_are_counts and self.parts[0].family.name == "gaussian":
                size = weights.sum()
                return float(-size * (np.log(2 * np.pi * self.deviance / size) + 1) / 2)
            return float(loglik(y[counted], mean[counted], weights[counted], self.deviance))

    @property
    def multinomial_loglik(self) -> float:
        """The sum of the log probabilities of the outcomes observed."""
        return sum(part.saturated for part in self.parts) - self.deviance / 2

    def estimates(self, names: list[str]) -> Estimates:
        known = self.parts[0].family.dispersion
        if known is not None:
            return Estimates(self.solution, names, known)
        dispersion = self.pearson_chi2 / self.df_resid if self.df_resid > 0 else np.nan
        return Estimates(self.solution, names, dispersion, self.df_resid)
