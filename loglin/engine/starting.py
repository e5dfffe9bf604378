"""Starting values for a linear predictor, from the responses."""

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.information import Information
from loglin.engine.part import Part
from loglin.engine.problem import Problem, State
from loglin.engine.solvers import factorise


def regression_start(problem: Problem, coefficients: Array, method: str = "auto") -> Array:
    """Regress the linked responses on the design, moving only the free coefficients.

    If that leaves the range of the mean, it retreats towards the fit of a constant mean.
    """
    if problem.parts[0].is_multinomial or not problem.free.any():
        return coefficients
    means = [part.family.starting_mean(part.y) for part in problem.parts]
    start = _regress(problem, coefficients, means, method)
    if _is_in_range(problem, start):
        return start
    constant = _regress(problem, coefficients, [np.full(m.shape, m.mean()) for m in means], method)
    for _ in range(30):
        start = (start + constant) / 2
        if _is_in_range(problem, start):
            return (start + constant) / 2
    return start


def _is_in_range(problem: Problem, coefficients: Array) -> bool:
    return all(np.isfinite(part.at(coefficients).deviance) for part in problem.parts)


def _regress(problem: Problem, coefficients: Array, means: list[Array], method: str) -> Array:
    information, score = Information(problem.size), np.zeros(problem.size)
    for part, mean in zip(problem.parts, means, strict=True):
        target, weight = _linked(part, mean)
        with np.errstate(all="ignore"):
            eta, design = part.predictor.at(coefficients)
            score += design.transpose_apply(weight * part.centre(target - eta, weight))
            design.inform(information, weight, part.strata)
    state = State(coefficients, np.zeros(1), score * problem.free, information, np.inf)
    if not state.is_valid:
        return coefficients
    solver = factorise(problem, state, method, ridge=1e-11 * information.magnitude)
    return coefficients + solver.solve(state.score, accuracy=1e-300)


def _linked(part: Part, mean: Array) -> tuple[Array, Array]:
    link = part.family.link
    eta = link.link(mean)
    return eta, part.prior_weights() * link.slope(eta) ** 2 / part.family.variance(mean)
