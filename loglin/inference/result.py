"""A solved task, and how well it fits: deviance, degrees of freedom and likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from loglin.engine.arrays import Array, Sparse
from loglin.engine.directions import Runaways
from loglin.engine.effects import RandomEffects, redrawn
from loglin.engine.families import BINOMIAL, Family, log_ways
from loglin.engine.part import Local, Part
from loglin.engine.solution import Solution
from loglin.engine.walls import onto_walls
from loglin.fitting.freedom import (
    finite_strata,
    observations,
    pearson_statistic,
    shrinkage,
    vanishing,
)
from loglin.fitting.task import Observations, Task
from loglin.fitting.variances import Marginal
from loglin.formula.nonlinear import Product
from loglin.inference.chart import Chart
from loglin.inference.estimates import Estimates
from loglin.inference.mixed import MixedErrors, Node
from loglin.inference.shifted import Shifted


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
    marginal: Marginal | None = None

    @classmethod
    def of(cls, task: Task, weights_are_counts: bool = False) -> "Result":
        if not task.tree.effects:
            return cls(task, *task.solve(), weights_are_counts)
        task, marginal, optima = replace(task, penalties=()).marginal(weights_are_counts)
        return cls(task, marginal.solution, optima, weights_are_counts, marginal)

    @classmethod
    def of_result(cls, result: "Result") -> Self:
        return cls(**result.__getstate__())

    def warm_task(self, observations: Observations) -> Task:
        """This task for other counts on the same design, started from this solution."""
        task = replace(self.task, observations=observations, penalties=())
        return task.starting_at(self.solution.coefficients) if self.solution.is_interior else task

    @property
    def is_finite_by_firth(self) -> bool:
        """Whether some estimate would be infinite without Firth's correction."""
        if self.task.search.method != "firth":
            return False
        plain = replace(self.task, search=replace(self.task.search, method="ml"))
        return plain.solve()[0].is_limit

    @cached_property
    def maxima(self) -> list[Solution]:
        """Those that a likelihood-ratio test might not reject."""
        return self.task.maxima_beside(self.solution, 25 * self.dispersion)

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
        return self._fixed_rank + (self.marginal.freedom if self.marginal else 0)

    @property
    def _fixed_rank(self) -> int:
        if self._left_by_scores:
            return self._left_by_scores.rank
        return int(self.marginal.laplace.outer.sum()) if self.marginal else self.solution.rank

    @cached_property
    def model_aliases(self) -> Sparse:
        """A product's limit has aliases of its own, which depend on the way there."""
        solution, left = self.solution, self._left_by_scores
        return (solution.beside(left.coefficients, ()) if left else solution).model_aliases

    @cached_property
    def _left_by_scores(self) -> Solution | None:
        """The cells that a product's limit leaves, at coefficients that are nowhere special.

        Many curves lead to that limit, and they differ in how many parameters stay finite.
        """
        solution, problem = self.solution, self.solution.problem
        is_product = any(isinstance(own.function, Product) for own in self.task.tree.nonlinear)
        if (
            not (is_product and solution.is_limit)
            or problem.penalties
            or problem.parts[0].is_scored
        ):
            return None
        problem = problem.without([vanishing(p, solution.coefficients) for p in problem.parts])
        if all(part.dropped is None for part in problem.parts):
            return None
        start = self.task.start(self.task.problem)
        start += 0.1 * problem.free * start * np.random.default_rng(0).normal(size=len(start))
        none = Runaways.none(problem.size)
        state = problem.evaluate(start)
        return Solution(problem, state, 0, solution.method, none, solution.centring, is_graded=True)

    @property
    def estimated(self) -> float:
        """The parameters of the likelihood. Random effects have only their distributions'."""
        if self.marginal:
            return self._fixed_rank + len(self.marginal.point)
        return self.rank + (self.family.dispersion is None)

    def _spent(self) -> float:
        """The degrees of freedom that the coefficients take from the data."""
        solution = self.solution
        if self.priors and self.family.dispersion is None:
            # Shrunken estimates leave larger residuals.
            return self.rank - shrinkage(solution, self.priors)
        if self.priors and not self.marginal:
            return solution.of_parts(self.parts).rank
        return self.rank

    @cached_property
    def df_resid(self) -> float:
        solution = self.solution
        if left := self._left_by_scores:
            df = observations(left.problem.parts, self.weights_are_counts) - left.rank
            return int(df) if df.is_integer() else df
        df = observations(self.parts, self.weights_are_counts) - self._spent()
        at, origin, parts = solution.coefficients, solution.runaways.origin, solution.problem.parts
        certain = [part.certain_at(at, origin) for part in parts]
        df -= (count := sum(map(np.count_nonzero, certain)))
        if origin is not None and count > sum(part.certain_at(origin).sum() for part in parts):
            df += solution.rank - replace(solution, problem=solution.problem.without(certain)).rank
        elif not solution.has_dropped_cells:
            # What diverges without taking any cell with it has still been estimated.
            df -= solution.runaways.signs.sum()
        return int(df) if df.is_integer() else df

    @property
    def dispersion(self) -> float:
        if self.family.dispersion is not None:
            return self.family.dispersion
        if self.marginal:
            return self.marginal.dispersion
        return self.pearson_chi2 / self.df_resid if self.df_resid > 0 else np.nan

    @cached_property
    def loglik(self) -> float:
        """By R's conventions; NaN for a quasi-likelihood."""
        if self.family.loglik is None:
            return np.nan
        at, dispersion, cost = self._maximum
        fits = [part.at(at) for part in self.parts]
        y = np.hstack([part.y for part in self.parts])
        weights = np.hstack([part.prior_weights() for part in self.parts])
        counted, deviance = weights > 0, max(sum(own.deviance for own in fits), 0.0)
        means, y, weights = (
            np.hstack([own.mean for own in fits])[counted],
            y[counted],
            weights[counted],
        )
        is_gaussian = self.family.name == "gaussian"
        size = len(y) if is_gaussian and not self.weights_are_counts else weights.sum()
        if self.marginal and self.family.dispersion is None:
            # A family's formula takes the dispersion to be the deviance's own.
            cost += (deviance / dispersion - size) * (self.family.name != "gamma")
            deviance = size * dispersion
        with np.errstate(all="ignore"):
            if self.weights_are_counts and is_gaussian:
                return float(-size * (np.log(2 * np.pi * deviance / size) + 1) - cost) / 2
            total = self.family.loglik(y, means, weights, deviance)
        given = [part.trials for part in self.parts if part.trials is not None]
        if given and self.family.loglik is BINOMIAL.loglik:
            # A weight makes copies of a row's successes and failures, not one row of more trials.
            trials = np.hstack(given)[counted]
            total += np.sum(weights / trials * log_ways(y, trials) - log_ways(y, weights))
        return float(total - cost / 2)

    @property
    def _maximum(self) -> tuple[Array, float, float]:
        return self.marginal.maximum if self.marginal else (self.solution.coefficients, 1.0, 0.0)

    @property
    def marginal_deviance(self) -> float:
        """What a likelihood-ratio test compares. Any prior counts, as it did in the fit."""
        if not self.marginal:
            return self.solution.state.deviance
        at, _, cost = self._maximum
        return self.marginal.laplace.base.deviance(at) + cost

    @property
    def multinomial_loglik(self) -> float:
        """The sum of the log probabilities of the outcomes observed."""
        at, _, cost = self._maximum
        deviance = sum(p.at(at).deviance for p in self.parts) if self.marginal else self.deviance
        return sum(part.saturated for part in self.parts) - (deviance + cost) / 2

    def spread_given_fixed(self, gradients: Sparse) -> Array:
        """The variances of combinations of the random effects, were the fixed ones known."""
        return self._given_fixed.variances(Estimates(self.solution, self.task.names), gradients)

    def covariance_given_fixed(self, gradients: Sparse) -> Array:
        return self._given_fixed.covariance(Estimates(self.solution, self.task.names), gradients)

    @cached_property
    def _given_fixed(self) -> Node:
        assert self.marginal
        return Node(self.marginal.laplace, self.solution, self.dispersion, given_fixed=True)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def redrawn(self, values: Array, rng: np.random.Generator) -> Array:
        """The parameters, with new random effects from their distributions."""
        return redrawn(values, self.task.penalties, rng)

    def estimates(self) -> Estimates:
        tied, chart = self.task.tied, None
        if tied:
            chart = Chart(tied.impose(self.solution.coefficients), tied.selector, tied.rows)
        df = np.inf
        if self.family.dispersion is None:
            df = (
                self.marginal.laplace.observations - self._fixed_rank
                if self.marginal
                else self.df_resid
            )
        own = self.solution, self.task.names, self.dispersion, df
        is_observed = self.task.search.cov == "observed"
        is_plain = not (is_observed or self.solution.walled or self.solution.on_edge is not None)
        errors = MixedErrors(self.marginal) if self.marginal and is_plain else None
        if not (origins := self.task.origins):
            return Estimates(*own, chart, errors, is_observed)
        values = chart.values if chart else self.solution.coefficients
        written = self.task.observations.parts(self.task.tree, "sparse")[0]
        both = Chart.linear(values, origins.jacobian).after(chart)
        return Shifted(
            *own, both, errors, is_observed, origins=origins.jacobian, ties=chart, written=written
        )
