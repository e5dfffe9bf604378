"""Estimates on the edge of the means' range, as when counts of 0 meet an identity link."""

import numpy as np
from scipy import sparse

from loglin.engine.arrays import EPSILON, Array, ratio
from loglin.engine.families import Family
from loglin.engine.part import Part
from loglin.engine.problem import Problem, State

# The weights of the barrier in turn, in typical cells.
BARRIERS = (1e-3, 1e-5, 1e-7, 1e-9, 1e-11)
HALVINGS = 60


def walled_cells(problem: Problem, earlier: State, state: State) -> tuple[Array, ...]:
    """The cells that moved in on a wall as the barrier fell, for each part; or nothing."""
    walled = tuple(
        part.live & (_gaps(part, state.coefficients) < _gaps(part, earlier.coefficients) / 3)
        for part in problem.parts
    )
    return walled if any(cells.any() for cells in walled) else ()


def has_room(problem: Problem, coefficients: Array) -> bool:
    """Whether every cell could come far nearer to its wall, and stay clear of rounding error."""
    for part in problem.parts:
        terms = abs(part.predictor.at(coefficients)[1].rows()) @ np.abs(coefficients)
        if (_gaps(part, coefficients).ravel() < 1e3 * EPSILON * terms).any():
            return False
    return True


def last_in_range(problem: Problem, inside: Array, outside: Array) -> Array:
    """The point between two at which a mean meets its wall."""
    for _ in range(HALVINGS):
        middle = (inside + outside) / 2
        inside, outside = (
            (middle, outside) if problem.deviance(middle) < np.inf else (inside, middle)
        )
    return inside


def touches_wall(problem: Problem, coefficients: Array) -> bool:
    return any((_gaps(p, coefficients)[p.live] < 1e-8 * p.unit).any() for p in problem.parts)


def onto_walls(family: Family, eta: Array, is_walled: Array) -> Array:
    """The barrier leaves a predictor a hair's breadth from where it belongs."""
    walls = np.array(family.walls)
    nearest = walls[np.abs(eta[..., None] - walls).argmin(axis=-1)]
    return np.where(is_walled, nearest, eta)


def _gaps(part: Part, coefficients: Array) -> Array:
    eta = part.predictor.at(coefficients)[0]
    return np.abs(eta - np.reshape(part.family.walls, (-1, 1, 1))).min(axis=0, initial=np.inf)


def inside_range(problem: Problem, coefficients: Array) -> Array | None:
    """Coefficients that put every linear predictor well inside its range, if there are any."""
    from scipy.optimize import linprog

    rows, room = [], []
    for part in (part for part in problem.parts if not part.strata):
        (eta, design), cells = part.predictor.at(coefficients), np.flatnonzero(part.live)
        for end, outward in zip(part.family.predictor_range, (-1, 1), strict=True):
            if np.isfinite(end):
                rows.append(design.rows(cells)[:, problem.free] * (outward / part.unit))
                room.append((end - eta.ravel()[cells]) * outward / part.unit)
    if not rows:
        return None
    matrix = sparse.vstack(rows, "csr")
    scale = ratio(np.ones(1), abs(matrix).max(axis=0).toarray().ravel()) if matrix.nnz else 0
    matrix = sparse.hstack([matrix * scale, np.ones((matrix.shape[0], 1))])
    cost, free = np.r_[np.zeros(matrix.shape[1] - 1), -1], [(None, None)] * (matrix.shape[1] - 1)
    best = linprog(cost, matrix, np.concatenate(room), bounds=[*free, (None, 0.5)])
    if not best.success or best.x[-1] <= 1e-12:
        return None
    inside = coefficients.copy()
    inside[problem.free] += scale * best.x[:-1]
    return inside
