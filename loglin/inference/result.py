"""A solved task, and how well it fits: deviance, degrees of freedom and likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array, ratio
from loglin.engine.families import Family
from loglin.engine.part import Local, Part
from loglin.engine.solution import Solution
from loglin.engine.variances import shrinkage
from loglin.engine.walls import onto_walls
from loglin.formula.fitting import Observations, Task
from loglin.inference.estimates import Chart, Estimates


@dataclass(frozen=True, eq=False)
class Result:
    """Priors never count here, and nor do the cells that infinite estimates fit exactly.

    Attributes:
        optima: The deviance that each start reached.
        weights_are_counts: Whether a row of weight 3 is three observations, or one more precise.
    """

    task: Task
    solution: Solution
    optima: list[float]
    weights_are_counts: bool = False

    @classmethod
    def of(cls, task: Task, weights_are_counts: bool = False) -> "Result":
        task = task.with_variances()
        return cls(task, *task.solve(), weights_are_counts)

    def warm_task(self, observations: Observations) -> Task:
        """This task for other counts on the same design, started from this solution."""
        task = replace(self.task, observations=observations, penalties=())
        return task.starting_at(self.estimates().values) if self.solution.is_a_good_start else task

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.solution.problem.without_priors().parts

    @property
    def family(self) -> Family:
        return self.parts[0].family

    def locals(self) -> Iterator[tuple[Part, Local]]:
        return ((part, part.at(self.solution.coefficients)) for part in self.parts)

    def means(self) -> Array:
        """The fitted value of each cell, as outcomes by rows."""
        means, family = np.hstack([local.mean for _, local in self.locals()]), self.family
        if self.solution.walled:
            walled = np.hstack(self.solution.walled[: len(self.parts)])
            with np.errstate(divide="ignore"):
                ends = family.link.inverse(onto_walls(family, family.link.link(means), walled))
            means = np.where(walled, ends, means)
        return means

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
    def rank(self) -> float:
        """The number of finite parameters, with random effects counted as far as they are free."""
        count, solution = len(self.task.penalties), self.solution
        return solution.rank - (
            shrinkage(solution, solution.problem.parts[-count:]) if count else 0
        )

    def standard_deviations(self) -> dict[str, float]:
        """Of each variance component; 0 for one that the penalty has shrunk to nothing."""
        found = {}
        for each, weight in zip(self.task.tree.components, self.task.penalties, strict=True):
            is_nil = each.sd is None and weight > 1e6 * self._data_information[each.members].mean()
            found[each.label] = 0.0 if is_nil else float(np.sqrt(self.dispersion / weight))
            if each.sd is None and self._data_information[each.members].max() < 1e-20:
                found[each.label] = np.nan
        return found

    @cached_property
    def _data_information(self) -> Array:
        data = self.solution.problem.without_priors()
        return data.evaluate(self.solution.coefficients).information.diagonal

    @cached_property
    def df_resid(self) -> float:
        solution, counted = self.solution, self.weights_are_counts
        if len(self.parts) < len(solution.problem.parts) and not self.task.penalties:
            solution = solution.of_parts(self.parts)
        cells = sum((p.live * p.prior_weights() if counted else p.live).sum() for p in self.parts)
        df = float(cells) - self.strata - (self.rank if self.task.penalties else solution.rank)
        if not solution.has_dropped_cells:
            # What diverges without taking any cell with it has still been estimated.
            df -= solution.runaways.signs.sum()
        return int(df) if df.is_integer() else df

    @property
    def dispersion(self) -> float:
        if self.family.dispersion is not None:
            return self.family.dispersion
        return self.pearson_chi2 / self.df_resid if self.df_resid > 0 else np.nan

    @cached_property
    def loglik(self) -> float:
        """By R's conventions; NaN for a quasi-likelihood."""
        if self.family.loglik is None:
            return np.nan
        y = np.hstack([part.y for part in self.parts])
        weights = np.hstack([part.prior_weights() for part in self.parts])
        counted = weights > 0
        with np.errstate(all="ignore"):
            if self.weights_are_counts and self.family.name == "gaussian":
                size = weights.sum()
                return float(-size * (np.log(2 * np.pi * self.deviance / size) + 1) / 2)
            means = np.hstack([local.mean for _, local in self.locals()])[counted]
            return float(self.family.loglik(y[counted], means, weights[counted], self.deviance))

    @property
    def multinomial_loglik(self) -> float:
        """The sum of the log probabilities of the outcomes observed."""
        return sum(part.saturated for part in self.parts) - self.deviance / 2

    def estimates(self) -> Estimates:
        tied, chart = self.task.tied, None
        if tied:
            chart = Chart(tied.impose(self.solution.coefficients), tied.selector, tied.rows)
        df = self.df_resid if self.family.dispersion is None else np.inf
        return Estimates(self.solution, self.task.names, self.dispersion, df, chart)
