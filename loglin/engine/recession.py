"""Finding the cells that infinite estimates fit exactly.

See Geyer (2009), Electronic Journal of Statistics 3, and Fienberg and Rinaldo (2012), Annals of
Statistics 40. The linear programme sees only the cells that the iterations make suspect, and only
the directions that leave every other cell alone.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from loglin.engine.arrays import (
    Array,
    Sparse,
    clean_difference,
    clean_product,
    distinct_directions,
    ratio,
    scale_rows,
    unit_rows,
)
from loglin.engine.cone import strict_rows
from loglin.engine.fading import faded
from loglin.engine.part import Part
from loglin.engine.problem import Problem, State
from loglin.engine.solvers import factorise_for_inference
from loglin.engine.steps import Stepper

FAINT = 1e-9


def drop_vanishing_cells(
    problem: Problem, state: State, step: Array, stepper: Stepper
) -> Problem | None:
    """The problem without the cells that some direction of recession removes, if there are any."""
    if not problem.may_diverge:
        return None
    suspects = [_suspects(part, state.coefficients, step) for part in problem.parts]
    if not any(cells.any() for cells in suspects):
        return None
    rest = _without(problem, suspects)
    without = rest.evaluate(state.coefficients)
    moving = replace(rest, free=rest.free & ~faded(rest, without, stepper.peak))
    basis = factorise_for_inference(moving, without, stepper.method).null_space()
    bounds, which = distinct_directions(recession_bounds(rest, suspects, state.coefficients, basis))
    vanishing = strict_rows(bounds)[which]
    if not vanishing.any():
        return None
    ends = np.cumsum([cells.sum() for cells in suspects])
    for cells, verdict in zip(suspects, np.split(vanishing, ends[:-1]), strict=True):
        cells[cells.copy()] = verdict
    return _without(problem, suspects)


def _without(problem: Problem, cells: Sequence[Array]) -> Problem:
    return replace(
        problem,
        parts=tuple(part.without(own) for part, own in zip(problem.parts, cells, strict=True)),
    )


def _suspects(part: Part, coefficients: Array, step: Array) -> Array:
    """Cells at a bound that are already fitted almost exactly, or that the step is chasing.

    If no such cell's step covers its working residual, the estimate is finite: the residuals
    after the step then keep their signs and solve the score equations.
    """
    local = part.at(coefficients)
    size = part.prior_weights()
    if part.is_multinomial and part.strata:
        size = size * part.strata.spread(part.strata.max(local.mean))
    suspect = np.abs(local.score) <= FAINT * size
    if part.predictor.is_linear:
        change = part.centre(local.design.apply(step), local.weight)
        suspect |= ratio(change * local.weight, local.score) > 0.3
    return suspect & part.live & (part.escape != 0)


def recession_bounds(
    rest: Problem, cells: Sequence[Array], coefficients: Array, basis: Sparse
) -> Sparse:
    """B such that `basis @ u` harms none of `cells`, which `rest` has dropped, where `B u <= 0`.

    A stratum with no cell left has a free parameter of its own, in a further column.
    """
    shared, own = [], []
    for part, chosen in zip(rest.parts, cells, strict=True):
        index = np.flatnonzero(chosen)
        if not len(index):
            continue
        design = part.predictor.at(coefficients)[1]
        rows, orphans = design.rows(index), sparse.csr_array((len(index), 0))
        if part.strata:
            codes = part.strata.codes()
            stratum, anchor = codes[index], np.full(part.strata.size, -1)
            is_wanted = np.bincount(stratum, minlength=part.strata.size) > 0
            candidates = np.flatnonzero(part.live & part.strata.spread(is_wanted))
            anchor[codes[candidates]] = candidates
            anchored = anchor[stratum] >= 0
            anchors = design.rows(np.where(anchored, anchor[stratum], index))
            rows = clean_difference(rows, scale_rows(anchors, anchored))
            orphans = unit_rows(stratum, part.strata.size)[:, np.unique(stratum[~anchored])]
        harm = -part.escape.ravel()[index]
        shared.append(scale_rows(clean_product(rows, basis), harm))
        own.append(scale_rows(orphans, harm))
    return sparse.hstack([sparse.vstack(shared), sparse.block_diag(own)], format="csr")
