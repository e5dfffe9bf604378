"""Starting values for a linear predictor, from the responses."""

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.information import Information
from loglin.engine.part import Part
from loglin.engine.problem import Problem, State
from loglin.engine.solvers import factorise
from loglin.engine.walls import inside_range


def regression_start(
    problem: Problem, coefficients: Array, rng: np.random.Generator | None = None
) -> Array:
    """Regress the linked responses on the design, moving only the free coefficients.

    If that leaves the range of the mean, it retreats towards the fit of a constant mean. With
    `rng` the rows get random weights, so that the start doesn't depend on how terms are coded.
    """
    if problem.parts[0].is_multinomial or not problem.free.any():
        return coefficients
    means = [part.family.starting_mean(part.y) for part in problem.parts]
    start = regress(problem, coefficients, means, rng)
    if _is_in_range(problem, start):
        return start
    constant = regress(problem, coefficients, [np.full(m.shape, m.mean()) for m in means])
    if problem.is_linear and not _is_in_range(problem, constant):
        inside = inside_range(problem, coefficients)
        constant = constant if inside is None else inside
    for _ in range(30):
        start = (start + constant) / 2
        if _is_in_range(problem, start):
            return (start + constant) / 2
    return start


def _is_in_range(problem: Problem, coefficients: Array) -> bool:
    return problem.deviance(coefficients) < np.inf


def regress(
    problem: Problem,
    coefficients: Array,
    means: list[Array],
    rng: np.random.Generator | None = None,
) -> Array:
    """One weighted regression of some means, through the link, on the free coefficients."""
    information, score = Information(problem.size), np.zeros(problem.size)
    for part, mean in zip(problem.parts, means, strict=True):
        with np.errstate(all="ignore"):
            target, weight = _linked(part, mean)
        if rng:
            weight = weight ** rng.uniform() * (weight > 0) * rng.lognormal(0, 3, weight.shape)
        with np.errstate(all="ignore"):
            eta, design = part.predictor.at(coefficients)
            score += design.transpose_apply(weight * part.centre(target - eta, weight))
            design.inform(information, weight, part.strata)
    state = State(coefficients, np.zeros(1), score * problem.free, information)
    if not state.is_valid:
        return coefficients
    solver = factorise(problem, state, "auto", ridge=1e-11 * information.magnitude)
    return coefficients + solver.solve(state.score, accuracy=1e-300)


def _linked(part: Part, mean: Array) -> tuple[Array, Array]:
    link = part.family.link
    eta = link.link(mean := np.where(mean == 0, 1e-300, mean))
    return eta, part.prior_weights() * link.slope(eta) ** 2 / part.family.variance(mean)
