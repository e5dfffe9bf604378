"""Confidence intervals for ranks, from tests of all the differences.

An item's rank is at least one more than the number that are significantly better, and likewise
below (Mogstad, Romano, Shaikh and Wilhelm 2024, Review of Economic Studies 91).
"""

import numpy as np
from scipy import linalg

from loglin.engine.arrays import Array, ratio
from loglin.inference.quasi import contrast_variances
from loglin.inference.wald import critical_value

DRAWS = 10_000
# Past this, simulating every pair is slow, and Bonferroni's bound is nearly as tight.
MOST_SIMULATED = 150


def rank_bounds(
    values: Array,
    covariance: Array,
    groups: Array,
    df: Array | float,
    level: float,
    simultaneous: bool,
) -> tuple[Array, Array]:
    """Within groups. An item with no standard error differs significantly from none.

    Where items have their own degrees of freedom, a pair has the fewer of its two.
    """
    critical_value(1 - level, df)
    rivals = groups[:, None] == groups
    with np.errstate(invalid="ignore"):
        spread = np.sqrt(contrast_variances(covariance))
        tested = rivals & (spread > 0)
        inverse = ratio(np.ones(1), np.where(tested, spread, 0))
        lead = np.where(tested, values[:, None] - values, 0) * inverse
    if not tested.any():
        critical = np.array(np.inf)
    elif len(values) <= MOST_SIMULATED and not isinstance(df, np.ndarray):
        largest = _largest_errors(np.nan_to_num(covariance), inverse, df)
        largest = largest.max(axis=1, keepdims=True) if simultaneous else largest
        critical = np.quantile(largest, level, 0)[:, None]
    else:
        tests = tested.sum() / 2 if simultaneous else tested.sum(axis=1).max()
        own = np.atleast_1d(critical_value((1 - level) / tests, df))
        critical = np.maximum(own[:, None], own)
    better, worse = (lead < -critical).sum(axis=1), (lead > critical).sum(axis=1)
    return 1 + better, rivals.sum(axis=1) - worse


def _largest_errors(covariance: Array, inverse_se: Array, df: float) -> Array:
    """Draws by items: the largest standardised error among each item's differences."""
    rng = np.random.default_rng(0)
    variances, axes = linalg.eigh(covariance)
    errors = rng.normal(size=(DRAWS, len(axes))) @ (axes * np.sqrt(variances.clip(0))).T
    if np.isfinite(df):
        errors /= np.sqrt(rng.chisquare(df, (DRAWS, 1)) / df)
    columns = [
        np.abs((errors - own[:, None]) * row).max(axis=1)
        for own, row in zip(errors.T, inverse_se, strict=True)
    ]
    return np.column_stack(columns)
