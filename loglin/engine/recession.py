"""Finding the cells that infinite estimates fit exactly.

See Geyer (2009), Electronic Journal of Statistics 3, and Fienberg and Rinaldo (2012), Annals of
Statistics 40. The iterations only name suspects. The verdict is a linear programme's, on those
cells and on the directions that leave every other cell alone, and no weight enters it.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, distinct_directions, ratio, scale_rows, unit_rows
from loglin.engine.cone import strict_rows
from loglin.engine.directions import Directions
from loglin.engine.part import Part
from loglin.engine.problem import Problem, State
from loglin.errors import ConvergenceError

# Beside the heaviest cell, one with this share of its weight is still fitted to six digits or more.
FAINT = 1e-8


def suspects(
    problem: Problem, state: State, step: Array | None = None, faint: float = FAINT
) -> list[Array]:
    """Cells at a bound that have almost no pull, or that the step is chasing.

    If no such cell's step covers its working residual, the estimate is finite: the residuals
    after the step then keep their signs and solve the score equations.
    """
    return [_suspects(part, state, step, faint) for part in problem.parts]


def _suspects(part: Part, state: State, step: Array | None, faint: float) -> Array:
    local = part.at(state.coefficients)
    suspect = local.weight * part.steepness(local.design) <= faint * state.heaviest
    if step is not None:
        change = part.centre(local.design.apply(step), local.weight)
        suspect |= ratio(change * local.weight, local.score) > 0.3
    return suspect & part.live & (part.escape != 0)


def drop_vanishing_cells(
    problem: Problem,
    coefficients: Array,
    cells: Sequence[Array],
    directions_of: Callable[[Problem], Directions],
) -> Problem | None:
    """The problem without those of `cells` that some direction of recession removes, if any."""
    if not any(own.any() for own in cells):
        return None
    rest = problem.without(cells)
    bounds = recession_bounds(rest, cells, coefficients, directions_of(rest))
    distinct, which = distinct_directions(bounds)
    ends = np.cumsum([own.sum() for own in cells])
    try:
        verdicts = np.split(strict_rows(distinct)[which], ends)[:-1]
    except ConvergenceError:
        if problem.is_linear:
            raise
        return None  # Far along a curve, tangents can be too ill-scaled to prove anything.
    if not any(verdict.any() for verdict in verdicts):
        return None
    vanishing = [own.copy() for own in cells]
    for own, verdict in zip(vanishing, verdicts, strict=True):
        own[own.copy()] = verdict
    return problem.without(vanishing)


def recession_bounds(
    rest: Problem, cells: Sequence[Array], coefficients: Array, directions: Directions
) -> Sparse:
    """B such that the mixture u of directions harms none of `cells` where `B u <= 0`.

    `rest` has dropped those cells. The bounds of any runaways come last. A stratum with no cell
    left has a free parameter of its own, in a further column.
    """
    shared, own = [], []
    for part, chosen in zip(rest.parts, cells, strict=True):
        if len(index := np.flatnonzero(chosen)):
            rows, anchored = part.anchored_rows(part.at(coefficients), index)
            orphans = sparse.csr_array((len(index), 0))
            if part.strata:
                stratum = part.strata.codes()[index]
                orphans = unit_rows(stratum, part.strata.size)[:, np.unique(stratum[~anchored])]
            harm = -part.escape.ravel()[index]
            shared.append(scale_rows(directions.rates(rows, part.unit), harm))
            own.append(scale_rows(orphans, harm))
    shared.append(directions.bounds)
    own.append(sparse.csr_array((shared[-1].shape[0], 0)))
    return sparse.hstack([sparse.vstack(shared), sparse.block_diag(own)], format="csr")
