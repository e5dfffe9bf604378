"""Profile likelihoods of linear functions of the parameters."""

from contextlib import suppress
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse
from loglin.engine.constraints import Constraints
from loglin.engine.problem import Problem
from loglin.engine.solution import Solution
from loglin.engine.walls import inside_range
from loglin.errors import ConvergenceError
from loglin.fitting.optima import is_hopeless
from loglin.formula.tree import Sum
from loglin.inference.estimates import Estimates
from loglin.inference.result import Result

# A bound is infinite if this many doublings of the step don't reach it, or one gains this share.
DOUBLINGS, LEVEL = 12, 1e-4
# Rival ridges are sought with the parameters of nonlinear terms multiplied by these.
RIVAL_SCALES = 0.1, 4
# In dispersions, the gap between the deviances of one maximum; and how many others are followed.
SAME, MOST_RIVALS = 1e-3, 8
# In dispersions, the rise at a start from a limit that has left its way there.
FAR = 100
# A pole is approached to within this share of the first step, in at most so many short steps.
NEAREST, MOST_SHORT_STEPS = 1e-3, 60


class Profile:
    """Refits with the quantity `row @ parameters + constant` held at chosen values."""

    def __init__(self, result: Result, estimates: Estimates, row: Sparse, constant: float) -> None:
        self._result, self._dispersion = result, estimates.dispersion
        solution, self._slack = result.solution, 1e-4 * self._dispersion
        self._row = sparse.csr_array(estimates.pull(row).T * result.task.problem.free)
        self.centre = float((row @ estimates.values)[0] + constant)
        self._shift = self.centre - (self._row @ solution.coefficients)[0]
        value, error = estimates.evaluate(row)
        self.estimate, self.se = value[0] + constant, error[0]
        self._visited = {self._value_at(solution.before_limit): solution.before_limit}
        self._rises: dict[float, float] = {}
        self._threshold = np.inf
        # What only this limit leaves open, as a step's place between two doses, still has ends.
        is_curved = solution.is_limit and not solution.problem.is_linear
        is_open = is_curved and not (abs(row) @ estimates.push(solution.model_aliases)).sum()
        self.has_ends = is_open or not np.isnan(self.estimate)
        self._rivals: dict[float, Array] = {}
        self._direction = self._row.toarray()[0]
        # With no standard error to go by, the first step moves the predictor by about one unit.
        part = solution.problem.parts[0]
        change = part.at(solution.before_limit).design.apply(self._direction)
        self._unit = part.unit * (self._direction @ self._direction) / (np.abs(change).max() or 1)
        if self.se > 0:
            self._direction = solution.solver.solve(self._direction)

    def excess(self, value: float, afresh: bool = False) -> float:
        """The scaled rise in deviance, which is chi-squared on one degree of freedom.

        Args:
            afresh: Whether to start as a fit does, and not go on from the nearest value so far.
        """
        if not afresh and value in self._visited and value in self._rises:
            return self._rises[value]
        # A value that was rejected may have been fitted on the wrong ridge.
        accepted = [v for v in self._visited if self._rises.get(v, 0) < self._threshold]
        nearest = min(accepted or self._visited, key=lambda visited: abs(visited - value))
        held, task = Constraints.of(self._row, np.array([value - self._shift])), self._result.task
        along = self._direction / (self._row @ self._direction)[0]
        start = self._visited[nearest] + (value - nearest) * along
        problem, best = held.restrict(task.problem), self._result.solution
        is_plain = problem.is_concave and not problem.parts[0].family.walls
        if self._row.nnz == 1 and self.se > 0 and is_plain and not afresh:
            # The start has the value, so holding it there spares a change of the whole design.
            problem = task.problem.holding(~problem.free)
        if problem.is_linear:
            start = start if self.se > 0 else task.start(problem)
            if problem.parts[0].family.walls and (start := inside_range(problem, start)) is None:
                return np.inf
        elif not afresh:
            # Far from the estimate, its direction may be worse than none.
            starts = start, held.impose(self._visited[nearest])
            deviance, start = min(
                ((problem.deviance(own), own) for own in starts), key=itemgetter(0)
            )
            # Across a jump, what suited the nearest value can be worse than no start at all.
            is_off_step = best.is_limit and deviance > best.state.deviance + FAR * self._dispersion
            afresh = is_off_step or is_hopeless(problem, deviance, best)
        try:
            solution = task.solve_nearby(problem, None if afresh else start)
        except ConvergenceError as error:
            if error.state.is_valid and error.state.deviance < best.state.deviance + self._slack:
                # A refit that matches the estimate has nothing left to find, converged or not.
                self._visited[value], self._rises[value] = held.impose(error.state.coefficients), 0
                return 0.0
            if afresh and not (error.state.is_valid or problem.edges or self._rises.get(value)):
                return np.inf  # No start has the value inside the range of the model.
            if afresh:
                raise
            return self.excess(value, afresh=True)
        if afresh:
            solution = self._best_rival(held, problem, solution)
        gap = solution.state.deviance - best.state.deviance
        rise = max(0.0, gap) / self._dispersion
        if rise < self._rises.get(value, np.inf) - 1e-4 or value not in self._visited:
            self._visited[value], self._rises[value] = held.impose(solution.before_limit), rise
        return rise

    def _best_rival(self, held: Constraints, problem: Problem, solution: Solution) -> Solution:
        """A better ridge if there is one, unless it leads to a mirror image of the estimate."""
        task, fitted = self._result.task, self._result.solution
        slack, linear = self._slack, Sum(tuple(task.tree.linear)).parameters()
        for start in self._rivals.values():
            with suppress(ConvergenceError):
                rival = task.solve_nearby(problem, start)
                solution = min(solution, rival, key=lambda own: own.state.deviance)
        is_tried = task.tree.nonlinear and not (fitted.is_limit or problem.parts[0].family.walls)
        for factor in RIVAL_SCALES if is_tried else ():
            start = fitted.coefficients * factor
            start[linear] = np.nan
            with suppress(ConvergenceError):
                rival = task.solve_nearby(problem, start)
                if rival.state.deviance < solution.state.deviance - slack:
                    top = task.solve_nearby(task.problem, held.impose(rival.before_limit))
                    is_as_good = abs(top.state.deviance - fitted.state.deviance) < slack
                    value = self._value_at(top.coefficients)
                    if not is_as_good or np.isclose(value, self.centre, 1e-3):
                        solution = rival
        return solution

    def _value_at(self, coefficients: Array) -> float:
        return float(self._shift + (self._row @ coefficients)[0])

    def _accepted_maxima(self) -> dict[float, Array]:
        """The others, by the quantity's value, where that is finite and in no mirror image."""
        best = self._result.solution
        found, mirrored = dict[float, Array](), list[Array]()

        def rise(rival: Solution) -> float:
            return (rival.state.deviance - best.state.deviance) / self._dispersion

        def distance(at: Array, other: Array = best.before_limit) -> float:
            return float(best.state.information.magnitude @ (at - other) ** 2)

        rivals = (
            own
            for own in self._result.maxima
            if rise(own) < self._threshold and not own.runaways.held[self._row.indices].any()
        )
        for _, equals in groupby((best, *rivals), lambda own: round(rise(own) / SAME)):
            # Of those that fit equally well, the nearest has the estimate's labelling.
            at, *others = sorted((own.before_limit for own in equals), key=distance)
            value = self._value_at(at)
            if all(distance(at) < distance(at, other) for other in mirrored):
                found[value] = at
            mirrored += [own for own in others if not np.isclose(self._value_at(own), value, 0.01)]
        return dict([*found.items()][1 : MOST_RIVALS + 1])

    def signed_roots(self, values: Array) -> Array:
        """NaN where the refit has no estimate."""
        roots = np.full(len(values), np.nan)
        for position in np.argsort(np.abs(values - self.centre)):
            try:
                roots[position] = np.sqrt(self.excess(values[position]))
            except ConvergenceError:
                continue
        return roots * np.sign(values - (self.centre if np.isnan(self.estimate) else self.estimate))

    def interval(self, critical: float) -> tuple[float, float]:
        """Where the root of the excess reaches `critical`. An infinite estimate has one end."""
        if self.se == 0 or not self.has_ends or np.isnan(self._dispersion):
            return (self.estimate,) * 2 if self.se == 0 else (np.nan, np.nan)
        self._threshold = critical**2
        self._rivals = self._accepted_maxima()
        if not np.isinf(self.estimate):
            step = self.se * critical if self.se > 0 else self._unit
            first, lower = dict(self._visited), self._outermost(self.centre, -step, critical)
            self._visited = first
            upper = self._outermost(self.centre, step, critical)
            return lower, upper
        # The finite stand-in may be anywhere, so search from before it ran off, or else from 0.
        start = next(iter(self._visited)) if self._result.solution.runaways else 0.0
        inside = self._is_inside(start, critical)
        bound = self._outermost(
            start, np.sign(self.estimate) * (-1 if inside else 1), critical, inside
        )
        return (bound, np.inf) if self.estimate > 0 else (-np.inf, bound)

    def _outermost(self, start: float, step: float, critical: float, inside: bool = True) -> float:
        """Rejected values may lie between two maxima that are both accepted."""
        bound, outwards = self._bound(start, step, critical, inside), step if inside else -step
        furthest = max([bound, *self._rivals], key=lambda value: value * outwards)
        if furthest == bound:
            return bound
        self._visited = {furthest: self._rivals[furthest]}
        return self._bound(furthest, outwards, critical, True)

    def _bound(self, start: float, step: float, critical: float, inside: bool) -> float:
        from scipy.optimize import brentq

        def distance(value: float) -> float:
            rise = 0.0 if value == self.centre else self.excess(value)
            found = min(np.sqrt(rise) - critical, 10 * critical)
            # A second refit at an end may find another ridge, but the bracket stands.
            return (
                abs(found) * (-1) ** ((value == start) == inside)
                if value in (start, end)
                else found
            )

        is_concave = self._result.task.problem.is_concave
        least = NEAREST * min(abs(step), abs(start) or np.inf)
        doublings, failures, short_steps, level, longest, jump = 0, 0, 0, np.nan, 0.0, np.nan
        while doublings < DOUBLINGS:
            # The fit may be bad only beside a pole, and good again on its far side.
            end, is_wary = start + step, not is_concave and short_steps < MOST_SHORT_STEPS
            while is_wary and abs(end - start) > least and self._may_pass_pole(start, end):
                end = (start + end) / 2
            try:
                if self._is_inside(end, critical) != inside:
                    root = brentq(distance, start, end, xtol=1e-9 * abs(end - start))
                    is_at_wall = np.inf in (self.excess(start), self.excess(end))
                    # A jump that the search meets again is the likelihood's own.
                    if is_concave or is_at_wall or abs(root - jump) < least:
                        return root
                    jump = root
                    if self.excess(root) > critical**2:
                        self._visited.pop(root, None)
                    if not self._is_inside(root, critical - 1e-3):
                        return root
                    # That was a jump off the ridge, so go on from here alone, in shorter steps.
                    self._visited = {root: self._visited[root]}
                    start, step, inside = root, (end - start) / (4 if inside else -4), True
                elif end != start + step:
                    start, short_steps = end, short_steps + 1
                    continue
                else:
                    start, step, earlier, level = end, 2 * step, level, self.excess(end)
                    is_level = abs(level - earlier) < LEVEL * (level - SAME) and abs(step) > longest
                    longest = max(longest, abs(step))
                    if start * step < 0:
                        continue  # A plateau may end anywhere on the way to 0.
                    if is_level and not np.isinf(self.estimate):
                        break
                # Steps that failures have shortened show nothing of what lies far out.
                doublings += not failures or abs(step) >= longest
            except ConvergenceError:
                if (edge := self._jump_between(start, end, least)) is not None:
                    return edge
                longest = max(longest, abs(end - start))
                step, failures = (end - start) / 4, failures + 1
                if failures > 20 and not self.se > 0 and self._result.solution.on_edge is not None:
                    return start
                if failures > 20:
                    raise
        return np.inf * step

    def _jump_between(self, start: float, end: float, width: float) -> float | None:
        """The last accepted value, if the next is rejected and as near as `width`."""
        values = sorted(v for v in self._rises if (v - start) * (end - v) >= 0)
        for pair in pairwise(values):
            accepted = [v for v in pair if self._rises[v] < self._threshold]
            if len(accepted) == 1 and pair[1] - pair[0] < width:
                return accepted[0]
        return None

    def _may_pass_pole(self, start: float, end: float) -> bool:
        """Across a pole a predictor moves against its slope at both ends. 0 is always suspect."""
        if start and start * end <= 0:
            return True
        nearest, row = min(self._visited, key=lambda v: abs(v - start)), self._row.toarray()[0]
        along = row / (row @ row)
        ends = [self._visited[nearest] + (value - nearest) * along for value in (start, end)]
        with np.errstate(all="ignore"):
            for part in self._result.task.problem.parts:
                (before, first), (after, last) = map(part.predictor.at, ends)
                change = (after - before) * ~np.isclose(after, before, 1e-9, 0) * (end - start)
                if ((first.apply(along) * change < 0) & (last.apply(along) * change < 0)).any():
                    return True
        return False

    def _is_inside(self, value: float, critical: float) -> bool:
        """A path from the estimate may stay on a ridge that another has since overtaken."""
        along = self.excess(value)
        if along >= critical**2 and not self._result.task.problem.is_concave:
            with suppress(ConvergenceError):
                if self.excess(value, afresh=True) < min(along - 1e-4, critical**2):
                    self._visited = {value: self._visited[value]}
                    return True
        return along < critical**2
