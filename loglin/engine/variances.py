"""Variances of random effects, by Laplace's approximation to the restricted likelihood.

Both the random and the fixed effects are integrated out, about their joint mode. For a Gaussian
response that is REML exactly.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.part import Part
from loglin.engine.problem import Problem, State
from loglin.engine.scoring import Control, maximise
from loglin.engine.solution import Solution
from loglin.engine.solvers import Solver, factorise, identified
from loglin.engine.sparse_solver import SparseSolver
from loglin.errors import ConvergenceError

# In units of a typical effect's standard error.
SMALLEST_SD, LARGEST_SD = 1e-4, 1e4


class Laplace:
    """A problem whose last parts are Gaussian penalties, as a function of their weights.

    Args:
        penalised: Gives the problem for some weights.
        given: Each component's standard deviation, or NaN if it is to be estimated.
    """

    def __init__(
        self, penalised: Callable[[Array], Problem], first: Solution, given: Array, control: Control
    ) -> None:
        self._penalised, self._given, self._latest = penalised, given, first
        self._control = replace(control, tolerance=1e-6)
        penalties = first.problem.parts[-len(given) :]
        self._counts = np.array([part.y.size for part in penalties])
        self._start = np.array([part.prior_weights().flat[0] for part in penalties])
        self._identified = identified(
            first.problem.free, first.directions.basis if first.runaways else first.null_space
        )
        data = first.problem.without_priors().parts
        strata = sum(np.count_nonzero(part.strata.sum(part.live)) for part in data if part.strata)
        fixed = first.rank - self._counts.sum()
        self._first = first
        self._freedom = sum(part.live.sum() for part in data) - strata - fixed
        self._solver: Solver | None = None
        self._known = data[0].family.dispersion

    def best_weights(self, at_most: Array) -> Array:
        """Each penalty's weight: the dispersion over that component's variance."""
        from scipy.optimize import minimize

        count = int(np.isnan(self._given).sum())
        if not count:
            return self._weights(np.zeros(0))
        # On this scale the criterion is smooth at 0, and like a log for large values.
        largest = np.minimum(at_most * np.sqrt(self._start / (self._known or 1)), LARGEST_SD)
        bounds = [tuple(np.arcsinh([SMALLEST_SD, top])) for top in largest[np.isnan(self._given)]]
        options = {"initial_tr_radius": 0.4, "final_tr_radius": 1e-4}
        best = minimize(
            self._criterion, np.full(count, 0.9), method="COBYQA", bounds=bounds, options=options
        )
        if not best.success or (np.sinh(best.x) > LARGEST_SD / 2).any():
            raise ConvergenceError(
                "The variance of the random effects has no finite estimate. Give it, as in "
                "Random(..., sd=1).",
                self._latest.state,
            )
        return self._weights(best.x)

    @property
    def coefficients(self) -> Array:
        return self._latest.coefficients

    def _weights(self, point: Array) -> Array:
        weights = (self._known or 1) / self._given**2
        unknown = np.isnan(self._given)
        weights[unknown] = self._start[unknown] / np.sinh(point) ** 2
        return weights

    def _criterion(self, point: Array) -> float:
        """Minus twice the approximate log-likelihood, up to a constant."""
        weights = self._weights(point)
        problem, start = self._penalised(weights), self.coefficients
        if problem.may_saturate:
            # What vanishes may depend on the weights, and a start near a limit can't leave it.
            start = (self._first if self._latest.runaways else self._latest).before_limit
        else:
            problem = _with_cells_dropped(problem, self._latest.problem.parts)
        self._latest = maximise(problem, start, self._control, self._solver)
        deviance = self._latest.state.deviance
        fit = deviance / self._known if self._known else self._freedom * np.log(deviance)
        solver = _invertible(
            self._latest.problem, self._latest.state, self._identified, self._solver
        )
        self._solver = solver if isinstance(solver, SparseSolver) else None
        return fit + solver.log_determinant() - self._counts @ np.log(weights)


def _with_cells_dropped(problem: Problem, earlier: Sequence[Part]) -> Problem:
    pairs = zip(problem.parts, earlier, strict=True)
    return replace(problem, parts=tuple(old if new.is_data else new for new, old in pairs))


def _invertible(problem: Problem, state: State, free: Array, like: Solver | None = None) -> Solver:
    method = "dense" if state.information.is_dense else "direct"
    return factorise(replace(problem, free=free), state, method, np.zeros(len(free)), like)


def shrinkage(solution: Solution, penalties: Sequence[Part]) -> float:
    """How many parameters' worth some penalties take away: the trace of their share of I^-1 I.

    That is the slope of the log determinant in the log of their weights.
    """
    problem, step, volumes = solution.problem, 1e-3, []
    free = identified(problem.free, solution.null_space)
    for factor in np.exp([-step, step]):
        changed = {p: replace(p, weights=p.prior_weights() * factor) for p in penalties}
        moved = replace(problem, parts=tuple(changed.get(p, p) for p in problem.parts))
        volumes.append(
            _invertible(moved, moved.evaluate(solution.coefficients), free).log_determinant()
        )
    return (volumes[1] - volumes[0]) / (2 * step)
