"""Coefficients that a model divides by, as it does a width. On the log scale, 0 is a limit."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, scale_rows
from loglin.engine.constraints import MappedDesign
from loglin.engine.designs import Design
from loglin.engine.directions import STILL
from loglin.engine.part import Predictor
from loglin.engine.problem import Problem, State
from loglin.engine.runaways import DEEPER
from loglin.engine.solution import Solution
from loglin.engine.steps import dispersion_of, rounding

MOST_DOUBLINGS = 60


@dataclass(frozen=True, eq=False)
class Poles:
    """`signs` gives the side of 0 that each such coefficient is on, and is 0 for the others."""

    problem: Problem
    signs: Array

    @classmethod
    def of(cls, problem: Problem, at: Array) -> "Poles | None":
        signs = np.sign(at) * (np.isin(np.arange(len(at)), problem.divisors) & problem.free)
        return cls(problem, signs) if signs.any() else None

    def opened(self, end: State) -> Array:
        """With each width doubled until that does harm, so that a fit sees it close."""
        at, problem = end.coefficients.copy(), self.problem
        for index in np.flatnonzero(self.signs):
            worse = problem.deviance(at) + dispersion_of(problem, end)
            for _ in range(MOST_DOUBLINGS):
                at[index] *= 2
                if not problem.deviance(at) < worse:
                    break
        return at

    def to_logs(self, at: Array) -> Array:
        return np.where(self.signs, np.log(np.abs(at)), at)

    def from_logs(self, logs: Array) -> Array:
        return np.where(self.signs, self.signs * np.exp(logs), logs)

    def slopes(self, logs: Array) -> Array:
        return np.where(self.signs, self.from_logs(logs), 1)

    @property
    def logged(self) -> Problem:
        return self.problem.with_predictor(lambda predictor: Logged(predictor, self))

    def closed(self, logged: Solution) -> Solution | None:
        """On the model's own scale, if some such coefficient goes to 0."""
        runaways, logs = logged.runaways, logged.coefficients
        is_closing = (self.signs != 0) & (runaways.directions @ runaways.signs < -STILL)
        if not is_closing.any():
            return None
        slack = rounding(logged.problem, logged.state)
        # A step between two rows is at its limit while its width is still far from 0.
        if logged.problem.deviance(logs - DEEPER * is_closing) <= logged.state.deviance + slack:
            logs = logs - DEEPER * is_closing
        assert runaways.aliases is not None
        earlier = self.slopes(logged.before_limit)
        dropped = (part.dropped for part in logged.problem.parts)
        runaways = replace(
            runaways,
            directions=scale_rows(runaways.directions, self.slopes(logs)),
            units=np.where(self.signs, np.abs(earlier), runaways.units),
            origin=self.from_logs(logged.before_limit),
            aliases=scale_rows(runaways.aliases, earlier),
        )
        problem = self.problem.without([np.zeros(0) if own is None else own for own in dropped])
        state = problem.holding(runaways.held).evaluate(self.from_logs(logs))
        return replace(logged, problem=problem, state=state, runaways=runaways)


@dataclass(frozen=True, eq=False)
class Logged:
    predictor: Predictor
    poles: Poles
    is_linear = False

    @property
    def has_remote_covariate(self) -> bool:
        return self.predictor.has_remote_covariate

    def at(self, coefficients: Array) -> tuple[Array, Design]:
        value, design = self.predictor.at(self.poles.from_logs(coefficients))
        slopes = sparse.diags_array(self.poles.slopes(coefficients), format="csr")
        return value, MappedDesign(design, slopes)
