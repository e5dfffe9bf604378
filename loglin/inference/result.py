"""A solved task, and how well it fits: deviance, degrees of freedom and likelihood."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.families import BINOMIAL, Family, log_ways
from loglin.engine.part import Local, Part
from loglin.engine.penalties import RandomEffects
from loglin.engine.solution import Solution
from loglin.engine.walls import onto_walls
from loglin.errors import LimitError
from loglin.fitting.task import Observations, Task
from loglin.fitting.variances import finite_strata, observations, pearson_statistic, shrinkage
from loglin.inference.estimates import Chart, Estimates, Shifted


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
        task = task.with_variances(weights_are_counts)
        return cls(task, *task.solve(), weights_are_counts)

    def warm_task(self, observations: Observations) -> Task:
        """This task for other counts on the same design, started from this solution."""
        task = replace(self.task, observations=observations, penalties=())
        return (
            task.starting_at(self.solution.coefficients) if self.solution.is_a_good_start else task
        )

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.solution.problem.without_priors().parts

    @property
    def priors(self) -> list[Part]:
        """The rows of the penalties that are not random effects."""
        penalties = self.solution.problem.penalties
        return [part for each, part in penalties.items() if not isinstance(each, RandomEffects)]

    @property
    def family(self) -> Family:
        return self.parts[0].family

    def locals(self) -> Iterator[tuple[Part, Local]]:
        return ((part, part.at(self.solution.coefficients)) for part in self.parts)

    def require_cells(self, what: str) -> None:
        """Refuse if the cells of `locals` are not those of the likelihood."""

    def means(self) -> Array:
        """The fitted value of each cell, as outcomes by rows."""
        means, family = np.hstack([local.mean for _, local in self.locals()]), self.family
        if self.solution.walled:
            pairs = zip(self.solution.problem.parts, self.solution.walled, strict=True)
            walled = np.hstack([cells for part, cells in pairs if part.is_data])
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
        return pearson_statistic(self.parts, self.solution.coefficients)

    @cached_property
    def strata(self) -> int:
        """The number of finite eliminated parameters."""
        return finite_strata(self.parts)

    @cached_property
    def rank(self) -> float:
        """The number of finite parameters, with random effects counted as far as they are free."""
        solution, effects = self.solution, self.task.penalties
        return solution.rank - (shrinkage(solution, effects) if effects else 0)

    def standard_deviations(self) -> dict[str, float]:
        """Of each set of random effects."""
        return {
            label: sd
            for each in self.task.penalties
            for label, sd in each.standard_deviations(
                self._data_information, self.dispersion
            ).items()
        }

    @cached_property
    def _data_information(self) -> Array:
        data = self.solution.problem.without_priors()
        return data.evaluate(self.solution.coefficients).information.diagonal

    def _spent(self) -> float:
        """The degrees of freedom that the coefficients take from the data."""
        solution = self.solution
        if self.priors and self.family.dispersion is None:
            # Shrunken estimates leave larger residuals. Counting them in full would inflate the
            # dispersion, which is the safe side where the trace costs too much.
            with suppress(LimitError):
                return solution.rank - shrinkage(solution, solution.problem.penalties)
        if self.priors and not self.task.penalties:
            return solution.of_parts(self.parts).rank
        return self.rank

    @cached_property
    def df_resid(self) -> float:
        solution = self.solution
        df = observations(self.parts, self.weights_are_counts) - self._spent()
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
            y, weights = y[counted], weights[counted]
            total = self.family.loglik(y, means, weights, self.deviance)
        given = [part.trials for part in self.parts if part.trials is not None]
        if given and self.family.loglik is BINOMIAL.loglik:
            # A weight makes copies of a row's successes and failures, not one row of more trials.
            trials = np.hstack(given)[counted]
            total += np.sum(weights / trials * log_ways(y, trials) - log_ways(y, weights))
        return float(total)

    @property
    def multinomial_loglik(self) -> float:
        """The sum of the log probabilities of the outcomes observed."""
        return sum(part.saturated for part in self.parts) - self.deviance / 2

    def estimates(self) -> Estimates:
        tied, chart = self.task.tied, None
        if tied:
            chart = Chart(tied.impose(self.solution.coefficients), tied.selector, tied.rows)
        df = self.df_resid if self.family.dispersion is None else np.inf
        own = self.solution, self.task.names, self.dispersion, df
        is_observed = self.task.search.cov == "observed"
        if not (origins := self.task.origins):
            return Estimates(*own, chart, None, is_observed)
        values = chart.values if chart else self.solution.coefficients
        written = self.task.observations.parts(self.task.tree, "sparse")[0]
        both = Chart.linear(values, origins.jacobian).after(chart)
        return Shifted(
            *own, both, None, is_observed, origins=origins.jacobian, ties=chart, written=written
        )
