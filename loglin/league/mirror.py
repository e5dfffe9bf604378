"""What each ending becomes when the sides swap."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from loglin.comparison.fitted import Fitted
from loglin.comparison.lineups import Lineups, covariates_of
from loglin.engine.arrays import Array
from loglin.league.endings import Endings

PROBES = 200


def mirror_endings(fitted: Fitted, endings: Endings) -> Array:
    """Each ending's image, by position; or itself, if the model tells the sides apart."""
    unchanged, images = np.arange(len(endings)), _mirror_outcomes(fitted)
    if images is None:
        return unchanged
    positions = {row.tobytes(): k for k, row in enumerate(endings.includes)}
    mirror = np.array([positions.get(row.tobytes(), -1) for row in endings.includes[:, images]])
    return mirror if (mirror >= 0).all() and (mirror[mirror] == unchanged).all() else unchanged


def _mirror_outcomes(fitted: Fitted) -> Array | None:
    """Forecasts find the images, which may lie in another block, as one side's own bonus does."""
    layout, inputs = fitted.matches.layout, fitted.cells.inputs
    inputs = inputs.take(slice(None, None, inputs.rows // PROBES + 1))
    # Covariates may belong to a side, and would have to swap too. At 0 they favour neither.
    neutral = {key: np.zeros_like(values) for key, values in covariates_of(inputs).items()}
    listed, swapped = (
        layout.unconditional(fitted.forecast(lineups.seated(inputs, neutral)))
        for lineups in (Lineups.of(inputs), Lineups.of(inputs).swapped())
    )
    fits = cdist(np.nan_to_num(listed), np.nan_to_num(swapped), "chebyshev") < 1e-7
    for row, ((block, _), outcome) in enumerate(zip(layout.labels, layout.outcomes, strict=True)):
        if outcome.mirror is not None:
            declared = np.arange(layout.size) == layout.rows(block, [outcome.mirror])
            fits[row] &= declared
            fits[:, row] &= declared
    # Among outcomes that are equally likely, prefer reversed points, and then the outcome itself.
    cost = 4 * (cdist(layout.points, layout.points[:, ::-1]) > 0) - np.eye(layout.size)
    rows, images = linear_sum_assignment(np.where(fits, cost, 10 * layout.size))
    return images if fits[rows, images].all() else None
