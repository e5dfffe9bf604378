"""Variances of random effects, by Laplace's approximation to the restricted likelihood.

Both the random and the fixed effects are integrated out, about their joint mode. For a Gaussian
response that is REML exactly.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from loglin.engine.arrays import Array, ratio
from loglin.engine.part import Part
from loglin.engine.penalties import Penalty, RandomEffects
from loglin.engine.problem import Problem, State
from loglin.engine.scoring import Control, maximise
from loglin.engine.solution import Solution
from loglin.engine.solvers import Solver, factorise, identified
from loglin.engine.sparse_solver import SparseSolver
from loglin.errors import ConvergenceError, ModelError

MOST_ROUNDS = 30
NO_DISPERSION = (
    "With its random effects the model fits every row exactly, so the dispersion's estimate is 0. "
    "Give a smaller sd, or drop a random term."
)
Effects = tuple[RandomEffects, ...]


class Laplace:
    """A problem as a function of its random effects' parameters, and perhaps of its dispersion.

    Args:
        penalised: Gives the problem with these random effects.
        first: Its solution for some of a middling strength.
        counted: Whether a row of weight 3 is three observations.
    """

    def __init__(
        self,
        penalised: Callable[[Effects], Problem],
        first: Solution,
        control: Control,
        counted: bool,
    ) -> None:
        self._penalised, self._first, self._latest = penalised, first, first
        self._control, self._counted = replace(control, tolerance=1e-6), counted
        self._identified = identified(
            first.problem.free, first.directions.basis if first.runaways else first.null_space
        )
        self._solver: Solver | None = None
        self._known = first.problem.without_priors().parts[0].family.dispersion
        self._freedom = observations(first.problem.parts, counted) - first.rank
        if not self._known and self._freedom <= 0:
            raise ModelError(
                "No degrees of freedom are left for the dispersion, against which the random "
                "effects are weighed. Add data, or drop a fixed term."
            )

    def best(self, effects: Effects, information: Array) -> Effects:
        """The random effects at their estimates. `information` is the diagonal of the data's."""
        guess = self._known or self._first.state.deviance / self._freedom or 1.0
        effects = tuple(each.scaled_to(information, guess) for each in effects)
        ranges = [own for each in effects for own in each.ranges]
        ends = np.cumsum([len(each.ranges) for each in effects])
        # Otherwise the dispersion is known, or has a closed form. Its log is the last coordinate.
        seeks_dispersion = not self._known and any(each.is_absolute for each in effects)
        if seeks_dispersion and self._first.state.deviance <= 1e-28 * self._first.problem.magnitude:
            raise ModelError(NO_DISPERSION)
        low, point, high = np.transpose(ranges + [(-50.0, 0.0, 50.0)] * seeks_dispersion)
        # The reported dispersion is Pearson's. Only for least squares is that the criterion's.
        to_pearson = 1.0

        def at(point: Array) -> tuple[Effects, float]:
            *own, rest = np.split(point, ends)
            dispersion = guess * np.exp(rest.sum())
            pairs = zip(effects, own, strict=True)
            return tuple(each.at(x, to_pearson * dispersion) for each, x in pairs), dispersion

        def criterion(point: Array) -> float:
            trial, dispersion = at(point)
            return self._criterion(trial, dispersion if seeks_dispersion else self._known)

        from scipy.optimize import minimize

        options = {"initial_tr_radius": 0.4, "final_tr_radius": 1e-6 if seeks_dispersion else 1e-4}
        for _ in range(MOST_ROUNDS):
            bounds = list(zip(low, high, strict=True))
            best = minimize(criterion, point, method="COBYQA", bounds=bounds, options=options)
            point = best.x
            pairs = zip(effects, np.split(point, ends), strict=False)
            if not best.success or any(each.runs_off(own) for each, own in pairs):
                break
            found, dispersion = at(point)
            if not seeks_dispersion:
                return found
            criterion(point)
            if not (pearson := self._pearson_dispersion()) > 0:
                break
            if abs(pearson / (to_pearson * dispersion) - 1) < 1e-4:
                return found
            to_pearson = pearson / dispersion
        if seeks_dispersion and point[-1] < np.log(1e-5):
            raise ModelError(NO_DISPERSION)
        raise ConvergenceError(
            "The variance of the random effects has no finite estimate. Give it, as in "
            "Random(..., sd=1).",
            self._latest.state,
        )

    @property
    def coefficients(self) -> Array:
        return self._latest.coefficients

    def _pearson_dispersion(self) -> float:
        solution, data = self._latest, self._latest.problem.without_priors().parts
        fitted = solution.rank - shrinkage(solution, solution.problem.penalties)
        freedom = observations(data, self._counted) - fitted
        return pearson_statistic(data, self.coefficients) / freedom if freedom > 0 else np.nan

    def _criterion(self, effects: Effects, dispersion: float | None) -> float:
        """Minus twice the approximate log-likelihood, up to a constant; None is the best one."""
        problem, start = self._penalised(effects), self.coefficients
        if problem.may_saturate:
            # What vanishes may depend on the weights, and a start near a limit can't leave it.
            start = (self._first if self._latest.runaways else self._latest).before_limit
        else:
            problem = _with_cells_dropped(problem, self._latest.problem.parts)
        self._latest = maximise(problem, start, self._control, self._solver)
        deviance = self._latest.state.deviance
        fit = deviance / dispersion if dispersion else 0.0
        if not self._known:
            fit += self._freedom * np.log(dispersion or deviance)
        solver = _invertible(
            self._latest.problem,
            self._latest.problem.evaluate(self.coefficients),
            self._identified,
            self._solver,
        )
        self._solver = solver if isinstance(solver, SparseSolver) else None
        return fit + solver.log_determinant() - sum(each.log_determinant for each in effects)


def _with_cells_dropped(problem: Problem, earlier: Sequence[Part]) -> Problem:
    pairs = zip(problem.parts, earlier, strict=True)
    return replace(problem, parts=tuple(old if new.is_data else new for new, old in pairs))


def _invertible(problem: Problem, state: State, free: Array, like: Solver | None = None) -> Solver:
    method = "dense" if state.information.is_dense else "direct"
    return factorise(replace(problem, free=free), state, method, np.zeros(len(free)), like)


def observations(parts: Sequence[Part], counted: bool) -> float:
    """The live cells, less one for each stratum. With `counted`, data count by their weights."""
    cells = (p.live * p.prior_weights() if counted and p.is_data else p.live for p in parts)
    return float(sum(own.sum() for own in cells)) - finite_strata(parts)


def finite_strata(parts: Sequence[Part]) -> int:
    return sum(int(np.count_nonzero(p.strata.sum(p.live))) for p in parts if p.strata)


def pearson_statistic(parts: Sequence[Part], coefficients: Array) -> float:
    fits = (part.at(coefficients) for part in parts)
    return float(sum(ratio(local.score**2, local.weight).sum() for local in fits))


def shrinkage(solution: Solution, penalties: Collection[Penalty]) -> float:
    """How many parameters' worth some penalties take away: the trace of their share of I^-1 I.

    That is the slope of the log determinant in the log of their weights.
    """
    problem, step, volumes = solution.problem, 1e-3, []
    free = identified(problem.free, solution.null_space)
    parts = [problem.penalties[each] for each in penalties]
    for factor in np.exp([-step, step]):
        changed = {p: replace(p, weights=p.prior_weights() * factor) for p in parts}
        moved = replace(problem, parts=tuple(changed.get(p, p) for p in problem.parts))
        volumes.append(
            _invertible(moved, moved.evaluate(solution.coefficients), free).log_determinant()
        )
    return (volumes[1] - volumes[0]) / (2 * step)
