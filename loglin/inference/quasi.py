"""Quasi-variances (Firth and de Menezes 2004, Biometrika 91).

They are numbers q such that q[i] + q[j] is close to the variance of the contrast of i and j, for
every pair, by least squares on the log scale.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.sparse.linalg import cg

from loglin.engine.arrays import Array, row_blocks
from loglin.errors import ModelError
from loglin.inference.wald import intervals

MOST_FACTORISED = 500


def contrast_variances(covariance: Array) -> Array:
    own = covariance.diagonal()
    return own[:, None] + own - 2 * covariance


def widest(covariances: list[Array]) -> Array:
    """The matrix in which each variance, and each difference's, is the largest that any gives."""
    if len(covariances) == 1:
        return covariances[0]
    own = np.max([each.diagonal() for each in covariances], axis=0)
    return (own[:, None] + own - reduce(np.maximum, map(contrast_variances, covariances))) / 2


def semidefinite(covariance: Array) -> Array:
    """With the same variances, and correlations shrunk if no distribution could have them."""
    known = np.ix_(*[np.flatnonzero(covariance.diagonal() > 0)] * 2)
    scale = np.sqrt(covariance[known].diagonal())
    values, axes = linalg.eigh(covariance[known] / scale / scale[:, None])
    root, repaired = axes * np.sqrt(values.clip(0)), covariance.copy()
    root *= (scale / np.linalg.norm(root, axis=1))[:, None]
    repaired[known] = root @ root.T
    return repaired


def quasi_variances(covariance: Array) -> Array:
    """From the covariance of estimates that may share any common, even inestimable, shift."""
    count = len(covariance)
    quasi = np.hstack([own.min(axis=1) / 2 for _, own in _targets(covariance, np.inf)] or [[]])
    if count < 2 or not (quasi > 0).all():
        return np.full(count, np.nan)
    if count == 2:
        return quasi
    normal = np.empty((count, count), float if count <= MOST_FACTORISED else np.float32)
    loss, score, scale = _least_squares(quasi, covariance, normal)
    for _ in range(200):
        if count <= MOST_FACTORISED:
            step = scale * linalg.cho_solve(linalg.cho_factor(normal), scale * score)
        else:
            size = np.abs(scale * score).max() or 1
            step = (
                scale
                * size
                * cg(normal, (scale * score / size).astype(normal.dtype), maxiter=50)[0]
            )
        if step @ score < 1e-17 * count**2:
            return quasi + step
        while not (found := _least_squares(quasi + step, covariance, normal))[0] <= loss * (
            1 + 1e-12
        ):
            step /= 2
        quasi, (loss, score, scale) = quasi + step, found
    return quasi


def _targets(covariance: Array, diagonal: float) -> Iterator[tuple[slice, Array]]:
    """The variances of the differences, by blocks of rows."""
    own = covariance.diagonal().copy()
    for block in row_blocks(len(own)):
        found = own[block, None] + own - 2 * covariance[block]
        np.fill_diagonal(found[:, block], diagonal)
        yield block, found


def _least_squares(quasi: Array, covariance: Array, normal: Array) -> tuple[float, Array, Array]:
    """The sum of squared log errors, its score, and the scale of the `normal` that it fills."""
    loss, score, order = 0.0, np.empty(len(quasi)), np.argsort(quasi)
    # Scaled before it is squared, since a variance may be of any size.
    scale = quasi + np.where(np.arange(len(quasi)) == order[0], *quasi[order[1::-1]])
    with np.errstate(all="ignore"):
        for block, target in _targets(covariance, 1):
            sums = quasi[block, None] + quasi
            np.fill_diagonal(sums[:, block], 1)
            errors, inverse = np.log(sums / target), np.reciprocal(sums, out=sums)
            np.fill_diagonal(inverse[:, block], 0)
            loss, score[block] = (
                loss + np.vdot(errors, errors),
                -np.einsum("ij,ij->i", errors, inverse),
            )
            scaled = inverse * scale[block, None]
            normal[block] = scaled * (inverse * scale)
            np.fill_diagonal(
                normal[block, block], (1 + 1e-14) * np.einsum("ij,ij->i", scaled, scaled)
            )
    return loss, score, scale


def quasi_errors(quasi: Array) -> Array:
    """Square roots, NaN for the negative quasi-variances that a poor approximation can need."""
    return np.sqrt(np.where(quasi >= 0, quasi, np.nan))


@dataclass(frozen=True, eq=False, repr=False)
class QuasiVariances:
    """Quasi-variances, and how far the standard errors that they give can be from the true ones.

    Attributes:
        table: By level: `estimate` and `se` against the reference, `quasi_se` and `quasi_var`.
        simple_errors: The lowest and highest relative error among differences of two levels.
        worst_errors: The same among all contrasts. Scaling fixes one contrast, so the highest
            is then infinite.
        df: The degrees of freedom of each level's comparisons, or of all.
    """

    table: pd.DataFrame
    simple_errors: tuple[float, float]
    worst_errors: tuple[float, float]
    df: Array | float = np.inf

    @classmethod
    def of(cls, effects: pd.Series, covariance: Array, df: Array | float) -> "QuasiVariances":
        quasi = quasi_variances(covariance)
        table = effects.to_frame("estimate").assign(
            se=np.sqrt(covariance.diagonal()), quasi_se=quasi_errors(quasi), quasi_var=quasi
        )
        if np.isnan(quasi).any():
            raise ModelError(
                "Quasi-variances need two or more levels whose differences are all estimable and "
                "not fixed. List the parameters of those that are; for a product's scores, pass "
                "reference='mean' and scale='unit'."
            )
        worst = _worst_errors(quasi, covariance)
        return cls(table, simple_errors(quasi, covariance), worst, df)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Comparison intervals, `lower` and `upper`, from the quasi standard errors."""
        bounds = intervals(self.table["estimate"], self.table["quasi_se"], self.df, alpha)
        return pd.DataFrame(bounds)

    def __repr__(self) -> str:
        return (
            f"{self.table}\nErrors in the standard errors of differences: "
            f"{self.simple_errors[0]:+.1%} to {self.simple_errors[1]:+.1%}; "
            f"of all contrasts: {self.worst_errors[0]:+.1%} to {self.worst_errors[1]:+.1%}"
        )


def simple_errors(quasi: Array, covariance: Array) -> tuple[float, float]:
    """The lowest and highest relative error in the standard error of a difference of two."""
    ends = []
    with np.errstate(all="ignore"):
        for block, target in _targets(covariance, 1):
            ratios = (quasi[block, None] + quasi) / target
            np.fill_diagonal(ratios[:, block], ratios[0, block.start - 1])
            ends += [ratios.min(), ratios.max()]
        return float(np.sqrt(np.min(ends)) - 1), float(np.sqrt(np.max(ends)) - 1)


def _worst_errors(quasi: Array, covariance: Array) -> tuple[float, float]:
    """The same among all contrasts; infinite for one with no variance."""
    basis = linalg.helmert(len(quasi))
    true = semidefinite(basis @ covariance @ basis.T)
    ridge = 1e-14 * true.trace() * np.eye(len(true))
    ratios = linalg.eigvalsh(basis * quasi @ basis.T, true + ridge)
    errors = np.sqrt(np.where(ratios > 1e9, np.inf, ratios.clip(0))) - 1
    return float(errors.min()), float(errors.max())
