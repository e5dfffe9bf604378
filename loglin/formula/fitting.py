"""Fitting a compiled formula: constraints, starts, and the best of several optima."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from loglin.engine.arrays import Array
from loglin.engine.constraints import Constraints
from loglin.engine.designs import FORMS
from loglin.engine.part import Part
from loglin.engine.problem import Problem
from loglin.engine.scoring import Control, maximise
from loglin.engine.solution import Solution
from loglin.errors import ConvergenceError, ModelError
from loglin.formula.compiler import Compiled
from loglin.formula.factors import Inputs
from loglin.formula.parameters import given_values, read_constraints
from loglin.formula.starts import Starter
from loglin.formula.tree import Sum

SPARE_STARTS = 4


@dataclass(frozen=True, eq=False)
class Search:
    """How to look for the estimate.

    Attributes:
        start: Starting values by name, or for all parameters in order.
        starts: How many starts a nonlinear model gets. All but the first are random.
        seed: The seed of the random ones.
        design: "auto", or "dense", "sparse" or "factored" to force one form.
    """

    start: Any = None
    starts: int = 1
    seed: int = 0
    design: str = "auto"
    control: Control = field(default_factory=Control)

    @classmethod
    def of(cls, **options: Any) -> "Search":
        controls = [option.name for option in fields(Control)]
        known = ["start", "starts", "seed", "design", *controls]
        if unknown := [name for name in options if name not in known]:
            raise ModelError(
                f"Unknown option {unknown[0]!r}. The iterations take {', '.join(known)}."
            )
        control = {name: options.pop(name) for name in controls if name in options}
        return cls(**options, control=Control(**control))

    def __post_init__(self) -> None:
        if self.design not in ("auto", *FORMS):
            raise ModelError(f"Unknown design {self.design!r}. Use auto, {', '.join(FORMS)}.")
        if not isinstance(self.starts, int) or self.starts < 1:
            raise ModelError("starts is a count, at least 1. Starting values go in start=.")


class Observations(Protocol):
    """Compiled data: a regression's rows, or a paired model's cells."""

    @property
    def compiled(self) -> Compiled: ...

    def batch_inputs(self) -> Sequence[Inputs]: ...

    def parts(self, tree: Sum, form: str) -> Sequence[Part]:
        """One for each batch, and then any pseudo-observations."""


@dataclass(frozen=True, eq=False)
class Task:
    """Observations, the terms to fit to them, and the constraints.

    Attributes:
        fixed: The value of each fixed parameter, and NaN for the others.
    """

    observations: Observations
    tree: Sum
    fixed: Array
    tied: Constraints | None
    search: Search

    @classmethod
    def of(cls, observations: Observations, constrain: Any, search: Search) -> "Task":
        compiled = observations.compiled
        return cls(
            observations, compiled.tree, *read_constraints(compiled.names, constrain), search
        )

    @property
    def names(self) -> list[str]:
        return self.observations.compiled.names

    @cached_property
    def problem(self) -> Problem:
        parts = self.observations.parts(self.tree, self.search.design)
        problem = Problem(tuple(parts), np.isnan(self.fixed))
        return self.tied.restrict(problem) if self.tied else problem

    def with_terms(self, tree: Sum) -> "Task":
        """The same task for some of the terms; the others' parameters are 0."""
        fixed = np.zeros(len(self.fixed))
        fixed[tree.parameters()] = self.fixed[tree.parameters()]
        if self.tied and not np.isnan(fixed[self.tied.rows.indices]).all():
            raise ModelError("A term that a constraint ties can't be dropped. Compare two fits.")
        return replace(self, tree=tree, fixed=fixed, search=replace(self.search, start=None))

    def _starter(self, problem: Problem) -> Starter:
        start = given_values(self.names, self.search.start, "start")
        given = np.where(np.isnan(self.fixed), np.where(np.isinf(start), np.nan, start), self.fixed)
        return Starter(self.tree, self.observations.batch_inputs, problem, given)

    def start(self, problem: Problem) -> Array:
        """The first start, for this task's problem or a restriction of it."""
        return self._starter(problem).start(np.random.default_rng(self.search.seed))

    def solve(self) -> tuple[Solution, list[float]]:
        """The best solution, and the deviance that each start reached (NaN if it reached none)."""
        problem, search = self.problem, self.search
        starter, rng = self._starter(problem), np.random.default_rng(search.seed)

        wanted, spare = (1, 0) if problem.is_linear else (search.starts, SPARE_STARTS)
        best: Solution | None = None
        failures: list[ConvergenceError] = []
        reached: list[float] = []
        while len(reached) < (wanted if best else wanted + spare):
            try:
                solution = maximise(problem, starter.start(rng, bool(reached)), search.control)
            except ConvergenceError as error:
                failures.append(error)
                reached.append(np.nan)
                continue
            reached.append(solution.state.deviance)
            if best is None or reached[-1] < best.state.deviance * (1 - 1e-9):
                best = solution
        if best is None:
            if failures[0].state is not None:
                failures[0].params = pd.Series(failures[0].state.coefficients, self.names)
            raise failures[0]
        return best, reached
