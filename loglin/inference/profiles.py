"""Profile likelihoods of linear functions of the parameters."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse
from loglin.engine.constraints import Constraints
from loglin.engine.scoring import maximise
from loglin.engine.walls import inside_range
from loglin.errors import ConvergenceError
from loglin.inference.estimates import Estimates
from loglin.inference.result import Result

# A bound that this many doublings of the step don't reach is infinite.
DOUBLINGS = 12


class Profile:
    """Refits with the quantity `row @ parameters + constant` held at chosen values."""

    def __init__(self, result: Result, estimates: Estimates, row: Sparse, constant: float) -> None:
        self._result, self._dispersion = result, estimates.dispersion
        solution = result.solution
        self._row = sparse.csr_array(estimates.pull(row).T * solution.problem.free)
        self.centre = float((row @ estimates.values)[0] + constant)
        self._shift = self.centre - (self._row @ solution.coefficients)[0]
        value, error = estimates.evaluate(row)
        self.estimate, self.se = value[0] + constant, error[0]
        self._visited = {self.centre: solution.before_limit}
        self._direction = self._row.toarray()[0]
        # With no standard error to go by, the first step moves the predictor by about one unit.
        part = solution.problem.parts[0]
        change = part.at(solution.coefficients).design.apply(self._direction)
        self._unit = part.unit * (self._direction @ self._direction) / (np.abs(change).max() or 1)
        if self.se > 0:
            self._direction = solution.solver.solve(self._direction)

    def excess(self, value: float) -> float:
        """The scaled rise in deviance, which is chi-squared on one degree of freedom."""
        nearest = min(self._visited, key=lambda visited: abs(visited - value))
        held = Constraints.of(self._row, np.array([value - self._shift]))
        problem = held.restrict(self._result.task.problem)
        along = self._direction / (self._row @ self._direction)[0]
        start = self._visited[nearest] + (value - nearest) * along
        if not self.se > 0:
            start = self._result.task.start(problem)
        if problem.parts[0].family.walls and problem.is_linear:
            if (inside := inside_range(problem, start)) is None:
                return np.inf
            start = inside
        control = replace(self._result.task.search.control, tolerance=1e-6)
        try:
            solution = maximise(problem, start, control)
        except ConvergenceError:
            solution = maximise(problem, self._result.task.start(problem), control)
        self._visited[value] = held.impose(solution.before_limit)
        return (
            max(0.0, solution.state.deviance - self._result.solution.state.deviance)
            / self._dispersion
        )

    def signed_roots(self, values: Array) -> Array:
        """NaN where the refit has no estimate."""
        roots = np.full(len(values), np.nan)
        for position in np.argsort(np.abs(values - self.centre)):
            try:
                roots[position] = np.sqrt(self.excess(values[position]))
            except ConvergenceError:
                continue
        return roots * np.sign(values - self.estimate)

    def interval(self, critical: float) -> tuple[float, float]:
        """Where the root of the excess reaches `critical`. An infinite estimate has one end."""
        if self.se == 0 or np.isnan(self.estimate) or np.isnan(self._dispersion):
            return (self.estimate,) * 2 if self.se == 0 else (np.nan, np.nan)
        if np.isfinite(self.estimate):
            step = self.se * critical if self.se > 0 else self._unit
            lower, upper = (self._bound(self.centre, s * step, critical) for s in (-1, 1))
            return lower, upper
        # The finite stand-in may be anywhere, so search from 0, whichever side of the bound it is.
        inside = np.sqrt(self.excess(0.0)) < critical
        bound = self._bound(0.0, np.sign(self.estimate) * (-1 if inside else 1), critical, inside)
        return (bound, np.inf) if self.estimate > 0 else (-np.inf, bound)

    def _bound(self, start: float, step: float, critical: float, inside: bool = True) -> float:
        from scipy.optimize import brentq

        def distance(value: float) -> float:
            return min(np.sqrt(self.excess(value)) - critical, 10 * critical)

        doublings = failures = 0
        while doublings < DOUBLINGS:
            try:
                if (distance(start + step) < 0) != inside:
                    return brentq(distance, start, start + step, xtol=1e-10 * abs(step))
                start, step, doublings = start + step, 2 * step, doublings + 1
            except ConvergenceError:
                step, failures = step / 4, failures + 1
                if failures > 20:
                    raise
        return np.inf * step
