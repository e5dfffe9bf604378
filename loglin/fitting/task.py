"""Fitting a compiled formula: constraints, starts, and the best of several optima."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.bias_reduction import BiasReduced
from loglin.engine.constraints import Constraints
from loglin.engine.edges import Edges
from loglin.engine.part import Part
from loglin.engine.problem import Problem
from loglin.engine.solution import Solution
from loglin.errors import ModelError
from loglin.fitting.equation_starts import EquationStarter
from loglin.fitting.optima import Explorer
from loglin.fitting.options import Options
from loglin.fitting.origins import Origins
from loglin.fitting.parameters import given_values, read_constraints
from loglin.fitting.regression import Regression
from loglin.fitting.starts import Starter
from loglin.fitting.variances import Effects, Laplace, shrinkage
from loglin.formula.compiler import Compiled
from loglin.formula.factors import Inputs
from loglin.formula.tree import Sum
from loglin.formula.written import equations_of


class Observations(Protocol):
    """Compiled data: a regression's rows, or a paired model's cells."""

    @property
    def compiled(self) -> Compiled: ...

    @property
    def problem_type(self) -> type[Problem]: ...

    @property
    def inputs(self) -> Inputs: ...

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
        if not isinstance(self.observations, Regression):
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
            (*parts, *penalties), np.isnan(self.fixed), edges=self.observations.edges()
        )
        problem = self.tied.restrict(problem) if self.tied else problem
        return BiasReduced.of(problem) if self.search.method == "firth" else problem

    def with_variances(self, weights_are_counts: bool = False) -> "Task":
        """The task with its random effects' variances estimated, and a start at their mode."""
        effects = tuple(self.tree.components)
        if not effects:
            return self
        if self.search.method != "ml":
            raise ModelError("Random effects can't go with method='firth'. Drop one of the two.")

        def penalised(effects: Effects) -> "Task":
            return replace(self, penalties=effects)

        known = self.problem.without_priors().parts[0].family.dispersion
        if known and not any(each.ranges for each in effects):
            return penalised(tuple(each.at(np.zeros(0), known) for each in effects))
        rough = penalised(effects)
        held = self.problem.evaluate(rough.start(rough.problem)).information.diagonal
        # Until there is an estimate of the dispersion, no bound on an SD can limit a weight.
        middling = tuple(each.scaled_to(held, known or 0.0) for each in effects)
        first = penalised(middling).solve()[0]
        for each in middling:
            size = first.problem.penalties[each].size
            if not each.is_absolute and shrinkage(first, [each]) > size * (1 - 1e-7):
                raise ModelError(
                    f"The data say nothing of the variance of {each.label}: it changes no "
                    "probability, or fixed terms can do all that it does. Drop it or them, or give "
                    "its sd=. In a paired model, a judge's own taste is "
                    "Random(strength(a, b):C(judge))."
                )
        laplace = Laplace(
            lambda trial: penalised(trial).problem, first, self.search.control, weights_are_counts
        )
        return penalised(laplace.best(effects, held)).starting_at(laplace.coefficients)

    def starting_at(self, coefficients: Array) -> "Task":
        return replace(self, search=replace(self.search, start=coefficients))

    def with_terms(self, tree: Sum) -> "Task":
        """The same task for some of the terms; the others' parameters are 0."""
        fixed = np.zeros(len(self.fixed))
        fixed[tree.parameters()] = self.fixed[tree.parameters()]
        if self.tied and not np.isnan(fixed[self.tied.rows.indices]).all():
            raise ModelError("A term that a constraint ties can't be dropped. Compare two fits.")
        return replace(self, tree=tree, fixed=fixed, search=replace(self.search, start=None))

    def _given_start(self, start: Any) -> Array:
        hidden = self.observations.compiled.hidden
        if hidden and np.shape(start) == (len(self.names) - hidden,) and not hasattr(start, "keys"):
            start = [*start, *[np.nan] * hidden]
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
        if isinstance(starter, EquationStarter):
            self.observations.check(starter.nearby(), True)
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
