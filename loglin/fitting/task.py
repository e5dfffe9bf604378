"""Fitting a compiled formula: constraints, starts, and the best of several optima."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.bias_reduction import BiasReduced
from loglin.engine.constraints import Constraints
from loglin.engine.edges import Edges
from loglin.engine.effects import RandomEffects
from loglin.engine.observed import quick
from loglin.engine.part import Part
from loglin.engine.problem import Problem
from loglin.engine.solution import Solution
from loglin.errors import ConvergenceError, ModelError
from loglin.fitting.equation_starts import EquationStarter
from loglin.fitting.freedom import observations
from loglin.fitting.laplace import Effects, Laplace
from loglin.fitting.optima import Explorer
from loglin.fitting.options import Options
from loglin.fitting.origins import Origins
from loglin.fitting.parameters import given_values, read_constraints
from loglin.fitting.regression import Regression
from loglin.fitting.starts import Starter
from loglin.fitting.variances import NO_DISPERSION, Marginal
from loglin.formula.compiler import Compiled
from loglin.formula.factors import Inputs
from loglin.formula.tree import Sum, with_effects
from loglin.formula.written import equations_of

# With more, a smooth curve's rival places are left to the search's own starts.
FEW_CELLS = 2000


class Observations(Protocol):
    """Compiled data: a regression's rows, or a paired model's cells."""

    @property
    def compiled(self) -> Compiled: ...

    @property
    def problem_type(self) -> type[Problem]: ...

    @property
    def inputs(self) -> Inputs: ...

    def with_compiled(self, compiled: Compiled) -> Self: ...

    def check(self, coefficients: Array, is_start: bool) -> None:
        """Refuse probabilities that are none, at the estimate or at a start."""

    def edges(self) -> Edges | None: ...

    def batch_inputs(self) -> Sequence[Inputs]: ...

    def first_guess(self, tree: Sum) -> Array | None:
        """A start for a linear predictor with no constraints, if a quick one is known."""

    def parts(self, tree: Sum, form: str) -> Sequence[Part]:
        """One for each batch, and then any pseudo-observations."""


@dataclass(frozen=True, eq=False)
class Task:
    """Observations, the terms to fit to them, and the constraints.

    Attributes:
        fixed: The value of each fixed parameter, and NaN for the others.
        penalties: The random effects' distributions, once their parameters are known.
    """

    observations: Observations
    tree: Sum
    fixed: Array
    tied: Constraints | None
    search: Options
    penalties: Effects = ()

    @classmethod
    def of(cls, observations: Observations, constrain: Any, search: Options) -> "Task":
        compiled = observations.compiled
        fixed, tied = read_constraints(compiled.names, constrain)
        task = cls(observations, compiled.tree, fixed, tied, search)
        if search.start is None or task.origins is None:
            return task
        return task.starting_at(
            np.where(task.origins.moved, np.nan, task._given_start(search.start))
        )

    @property
    def names(self) -> list[str]:
        return self.observations.compiled.names

    @cached_property
    def origins(self) -> Origins | None:
        """Where there are any, the problem and its starts are in their coordinates."""
        if type(self.observations) is not Regression:
            return None
        free = np.isnan(self.fixed)
        free[self.tied.rows.indices if self.tied else []] = False
        return Origins.of(self.observations, self.tree, free)

    @cached_property
    def problem(self) -> Problem:
        parts = (self.origins.regression if self.origins else self.observations).parts(
            self.tree, self.search.design
        )
        penalties = [each.part(len(self.fixed)) for each in self.penalties]
        problem = self.observations.problem_type(
            (*parts, *penalties),
            np.isnan(self.fixed),
            edges=self.observations.edges(),
            has_kinks=self.tree.has_kinks,
            divisors=self.tree.divisors,
        )
        problem = self.tied.restrict(problem) if self.tied else problem
        return BiasReduced.of(problem) if self.search.method == "firth" else problem

    def marginal(self, weights_are_counts: bool) -> tuple["Task", Marginal, list[float]]:
        """The task with its random effects' distributions, their estimate, and the optima."""
        if self.search.method != "ml":
            raise ModelError("Random effects can't go with method='firth'. Drop one of the two.")
        effects, data = self.tree.effects, self.problem
        known, is_open = data.parts[0].family.dispersion, any(len(e.start) for e in effects)
        if is_open and not self._is_unconstrained(self.observations.compiled.is_random):
            raise ModelError("A random effect can't be constrained unless its sd= is given.")
        if is_open or not known:
            rough = replace(self, penalties=_at_start(effects, 1.0, True))
            held = data.evaluate(rough.start(rough.problem)).information.diagonal
            effects = tuple(each.scaled_to(held) for each in effects)
        first, optima = replace(self, penalties=_at_start(effects, known or 1.0, not known)).solve()
        count, guess = 0.0, known
        if not guess:
            parts = [p for p in first.problem.parts if not isinstance(p.penalty, RandomEffects)]
            count = observations(parts, weights_are_counts)
            left = count - first.rank + sum(len(each.members) for each in effects)
            if left <= 0:
                raise ModelError(
                    "No degrees of freedom are left for the dispersion, against which the random "
                    "effects are weighed. Add data, or drop a fixed term."
                )
            if first.state.deviance <= 1e-28 * first.problem.magnitude:
                raise ModelError(NO_DISPERSION)
            guess = first.state.deviance / left
        marginal = Marginal.of(Laplace(first, effects, self.tied, guess, count, self.search.reml))
        effects = marginal.laplace.at(marginal.point)[0]
        settled = self.observations.with_compiled(
            self.observations.compiled.mapped(change := with_effects(effects))
        )
        task = replace(self, observations=settled, tree=self.tree.mapped(change), penalties=effects)
        return task, marginal, optima

    def _is_unconstrained(self, chosen: Array) -> bool:
        is_tied = self.tied and chosen[self.tied.rows.indices].any()
        return bool(np.isnan(self.fixed[chosen]).all() and not is_tied)

    def starting_at(self, coefficients: Array | None) -> "Task":
        return replace(self, search=replace(self.search, start=coefficients))

    def with_terms(self, tree: Sum) -> "Task":
        """The same task for some of the terms; the others' parameters are 0."""
        fixed = np.zeros(len(self.fixed))
        kept = np.concatenate([tree.parameters(), *(each.members for each in tree.effects)])
        fixed[kept] = self.fixed[kept]
        if self.tied and not np.isnan(fixed[self.tied.rows.indices]).all():
            raise ModelError("A term that a constraint ties can't be dropped. Compare two fits.")
        return replace(
            self, tree=tree, fixed=fixed, search=replace(self.search, start=None), penalties=()
        )

    def _given_start(self, start: Any) -> Array:
        shown = self.observations.compiled.is_shown
        if np.shape(start) == (shown.sum(),) != shown.shape and not hasattr(start, "keys"):
            given, start = start, np.full(len(shown), np.nan, dtype=object)
            start[shown] = given
        return given_values(self.names, start, "start")

    def _starter(self, problem: Problem) -> Starter:
        start = self.search.start
        if start is None and not (self.tree.nonlinear or self.tied) and problem.free.all():
            start = self.observations.first_guess(self.tree)
        start = self._given_start(start)
        given = np.where(np.isnan(self.fixed), np.where(np.isinf(start), np.nan, start), self.fixed)
        if equations_of(self.tree):
            return EquationStarter(self.tree, self.observations.inputs, problem, given)
        return Starter(self.tree, self.observations.batch_inputs, problem, given)

    def start(self, problem: Problem) -> Array:
        """The first start, for this task's problem or a restriction of it."""
        return self._starter(problem).start(np.random.default_rng(self.search.seed))

    def solve(self) -> tuple[Solution, list[float]]:
        """The best solution, and the deviance that each start reached (NaN if it reached none)."""
        starter = self._starter(self.problem)
        if starter.nearby is not None:
            self.observations.check(starter.nearby, True)
        explorer = Explorer(starter, self.search.control, self.search.seed)
        best = explorer.best(self.search.starts, self.names)
        self.observations.check(
            self.tied.impose(best.coefficients) if self.tied else best.coefficients, False
        )
        return best, explorer.reached

    def solve_nearby(self, problem: Problem, start: Array | None) -> Solution:
        """A restriction of this task's problem, from a start or else the task's own first."""
        task = self if start is None else self.starting_at(start)
        control = replace(self.search.control, tolerance=1e-6)
        explorer = Explorer(task._starter(problem), control, self.search.seed)
        return explorer.nearest(self.names, start is None)

    def maxima_beside(self, best: Solution, within: float) -> list[Solution]:
        """Those `within` reach of its deviance, from its search and a closer look at each knee."""
        problem, starts, found = self.problem, list(best.rivals), []
        if not problem.is_linear and (problem.has_kinks or problem.cells < FEW_CELLS):
            for knee in self._starter(problem).knees():
                starts += knee.peaks(quick(problem), best.before_limit)
        for start in starts:
            with suppress(ConvergenceError), np.errstate(all="ignore"):
                if problem.deviance(start) < best.state.deviance + within:
                    found.append(self.solve_nearby(problem, start))
        return sorted(found, key=lambda own: own.state.deviance)


def _at_start(effects: Effects, dispersion: float, is_middling: bool) -> Effects:
    """Until the dispersion is known, an SD that is given says nothing of a weight."""
    if is_middling:
        effects = tuple(replace(e, given=e.given * np.nan, at_most=np.inf) for e in effects)
    return tuple(each.at(each.start, dispersion) for each in effects)
