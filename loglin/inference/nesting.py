"""Whether and where a smaller model lies within a larger."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.part import Part
from loglin.engine.problem import Problem, State
from loglin.engine.scoring import improve
from loglin.errors import ConvergenceError
from loglin.formula.nonlinear import Product
from loglin.formula.products import nonlinear_parts
from loglin.formula.tree import Sum
from loglin.inference.result import Result

# The scaled deviance between two fits that are the same; and one that only a limit may yet close.
SAME, NEAR = 1e-4, 0.05
# Two values of no special meaning.
ANYWHERE = 0.37, 1.9


@dataclass(frozen=True, eq=False)
class Nesting:
    """It is judged by fitting the larger model to the smaller's means."""

    small: Result
    large: Result

    @cached_property
    def is_new(self) -> Array:
        """Which parameters of the larger the smaller does not estimate, by name."""
        names, theirs = self.large.task.names, _free_names(self.small)
        return np.isin(names, list(_free_names(self.large) - theirs))

    @property
    def is_refuted(self) -> bool:
        return self._nearest is not None and self._nearest.deviance > NEAR * self.large.dispersion

    @property
    def embedding(self) -> Array | None:
        """The larger model's coefficients for the smaller's fit, if it has any."""
        near = self._nearest
        return near.coefficients if near and near.deviance < SAME * self.small.dispersion else None

    @property
    def has_idle_argument(self) -> bool:
        """Whether a new one can be anything there, as the place of a flat step can."""
        terms = nonlinear_parts(self.large.task.tree)
        arguments = (a for t in terms if not isinstance(t.function, Product) for a in t.arguments)
        masks = [*filter(np.any, (self.is_new & parameters_of(self.large, a) for a in arguments))]
        # The place of a jump has no slope at all, so no degree of freedom counts its search.
        is_flat = self.large.solution.state.information.magnitude == 0
        if self.large.task.problem.has_kinks and any((own & is_flat).any() for own in masks):
            return True
        if not masks or (at := self.embedding) is None:
            return False
        assert self._exact
        with np.errstate(all="ignore"):
            gaps = [[self._exact.deviance(np.where(own, x, at)) for x in ANYWHERE] for own in masks]
        return bool((np.array(gaps) < SAME * self.small.dispersion).all(axis=1).any())

    @cached_property
    def _exact(self) -> Problem | None:
        """The larger model with the smaller's means as its data, if they have the same cells."""
        problem, solution = self.large.task.problem, self.small.solution
        own, theirs = problem.parts, solution.problem.parts
        has_means = all(isinstance(part, Part) and not part.is_scored for part in (*own, *theirs))
        if self.small.marginal or self.large.marginal or not has_means:
            return None
        if [part.y.shape for part in own] != [part.y.shape for part in theirs]:
            return None
        means = (part.at(solution.coefficients).mean for part in theirs)
        return replace(
            problem, parts=tuple(replace(p, y=y) for p, y in zip(own, means, strict=True))
        )

    @cached_property
    def _nearest(self) -> State | None:
        if (exact := self._exact) is None:
            return None
        task, found = self.large.task, list[State]()
        values = dict(zip(self.small.task.names, self.small.solution.before_limit, strict=True))
        shared = np.array([values.get(name, np.nan) for name in task.names])
        for start in (shared, None, self.large.solution.before_limit):
            with suppress(ConvergenceError), np.errstate(all="ignore"):
                state = improve(exact, task.starting_at(start).start(exact), "auto", 200, 1e-9)[0]
                found += [state] * state.is_valid
            if found and found[-1].deviance < SAME * self.small.dispersion:
                return found[-1]
        if not exact.is_concave:
            # It may lie at a limit, or at another knee.
            try:
                found.append(task.solve_nearby(exact, None).state)
            except ConvergenceError as error:
                found += [error.state] * bool(error.state and error.state.is_valid)
        return min(found, key=lambda own: own.deviance, default=None)


def parameters_of(result: Result, tree: Sum) -> Array:
    return np.isin(np.arange(len(result.task.fixed)), tree.parameters())


def _free_names(result: Result) -> set[str]:
    task = result.task
    return {name for name, value in zip(task.names, task.fixed, strict=True) if np.isnan(value)}
