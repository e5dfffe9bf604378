"""Profile likelihoods of linear functions of the parameters."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse
from loglin.engine.constraints import Constraints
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

    def excess(self, value: float, afresh: bool = False) -> float:
        """The scaled rise in deviance, which is chi-squared on one degree of freedom.

        Args:
            afresh: Whether to search as a fit does, and not go on from the nearest value so far.
        """
        nearest = min(self._visited, key=lambda visited: abs(visited - value))
        held, task = Constraints.of(self._row, np.array([value - self._shift])), self._result.task
        problem = held.restrict(task.problem)
        along = self._direction / (self._row @ self._direction)[0]
        start = self._visited[nearest] + (value - nearest) * along
        if problem.is_linear:
            start = start if self.se > 0 else task.start(problem)
            if problem.parts[0].family.walls and (start := inside_range(problem, start)) is None:
                return np.inf
        search = replace(task.search, control=replace(task.search.control, tolerance=1e-6))
        try:
            warm = search if afresh else replace(search, start=start, starts=1)
            solution = replace(task, search=warm).solve(problem)[0]
        except ConvergenceError:
            if afresh:
                raise
            return self.excess(value, afresh=True)
        self._visited[value] = held.impose(solution.before_limit)
        rise = solution.state.deviance - self._result.solution.state.deviance
        return max(0.0, rise) / self._dispersion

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
            first, lower = dict(self._visited), self._bound(self.centre, -step, critical)
            self._visited = first
            upper = self._bound(self.centre, step, critical)
            return lower, upper
        # The finite stand-in may be anywhere, so search from 0, whichever side of the bound it is.
        inside = self._is_inside(0.0, critical)
        bound = self._bound(0.0, np.sign(self.estimate) * (-1 if inside else 1), critical, inside)
        return (bound, np.inf) if self.estimate > 0 else (-np.inf, bound)

    def _bound(self, start: float, step: float, critical: float, inside: bool = True) -> float:
        from scipy.optimize import brentq

        def distance(value: float) -> float:
            return min(np.sqrt(self.excess(value)) - critical, 10 * critical)

        doublings, failures, is_concave = 0, 0, self._result.task.problem.is_concave
        while doublings < DOUBLINGS:
            try:
                if self._is_inside(start + step, critical) != inside:
                    root = brentq(distance, start, start + step, xtol=1e-10 * abs(step))
                    is_stuck = doublings and abs(root - start) < 1e-6 * abs(step)
                    if is_concave or is_stuck or not self._is_inside(root, critical - 1e-3):
                        return root
                    start, step, inside = root, step / (4 if inside else -4), True
                else:
                    start, step = start + step, 2 * step
                doublings += 1
            except ConvergenceError:
                step, failures = step / 4, failures + 1
                if failures > 20:
                    raise
        return np.inf * step

    def _is_inside(self, value: float, critical: float) -> bool:
        """A path from the estimate may stay on a ridge that another has since overtaken."""
        along = self.excess(value)
        if along >= critical**2 and not self._result.task.problem.is_concave:
            visited = dict(self._visited)
            with suppress(ConvergenceError):
                if (afresh := self.excess(value, afresh=True)) < along - 1e-4:
                    self._visited = {value: self._visited[value]}
                    return afresh < critical**2
            self._visited = visited
        return along < critical**2
