"""Fitting a compiled formula: constraints, starts, and the best of several optima."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from loglin.engine.designs import FORMS
from loglin.engine.part import Part
from loglin.engine.problem import Problem
from loglin.engine.scoring import Control, maximise
from loglin.engine.solution import Solution
from loglin.errors import ConvergenceError, ModelError
from loglin.formula.compiler import Compiled
from loglin.formula.factors import Inputs
from loglin.formula.parameters import given_values
from loglin.formula.starts import Starter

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
        known = [*cls.__dataclass_fields__][:-1] + [*Control.__dataclass_fields__]
        if unknown := [name for name in options if name not in known]:
            raise ModelError(
                f"Unknown option {unknown[0]!r}. The iterations take {', '.join(known)}."
            )
        control = {k: options.pop(k) for k in Control.__dataclass_fields__ if k in options}
        return cls(**options, control=Control(**control))

    def __post_init__(self) -> None:
        if self.design not in ("auto", *FORMS):
            raise ModelError(f"Unknown design {self.design!r}. Use auto, {', '.join(FORMS)}.")
        if not isinstance(self.starts, int) or self.starts < 1:
            raise ModelError("starts is a count, at least 1. Starting values go in start=.")


def fit_formula(
    compiled: Compiled,
    batches: Sequence[Inputs],
    parts: Sequence[Part],
    constrain: Mapping[str, float] | None,
    search: Search,
) -> tuple[Solution, list[float]]:
    """The best solution, and the deviance that each start reached (NaN if it reached none)."""
    fixed = given_values(compiled.names, constrain, "constrain")
    if constrain is not None and np.isfinite(fixed).sum() != len(constrain):
        raise ModelError("constrain must fix each parameter that it names at a finite number.")
    start = given_values(compiled.names, search.start, "start")
    given = np.where(np.isnan(fixed), np.where(np.isinf(start), np.nan, start), fixed)
    problem = Problem(tuple(parts), np.isnan(fixed))
    starter, rng = (
        Starter(compiled.tree, batches, problem, given),
        np.random.default_rng(search.seed),
    )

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
            failures[0].params = pd.Series(failures[0].state.coefficients, compiled.names)
        raise failures[0]
    return best, reached
