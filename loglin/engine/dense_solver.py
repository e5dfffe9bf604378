"""Solving with a small information matrix, and finding its null space, by pivoted Cholesky."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from loglin.engine.arrays import Array, Sparse, ratio, row_blocks
from loglin.engine.information import Information

# Below this, a pivot of the scaled information may be mostly rounding error.
DOUBTFUL_PIVOT = 1e-7

Curvature = Callable[[Array], Array]


class DenseSolver:
    """A generalised inverse whose rank does not depend on the units of any column.

    Forming the information squares the design's condition number, so a tiny pivot may be an alias
    or merely a covariate far from zero. Such directions are measured again on the design itself.

    Args:
        curvature: Gives D'ID accurately for directions D.
        flat: The scaled curvature below which a direction is an alias.
        known_aliases: If no more directions than this are in doubt, none is measured again.
    """

    def __init__(
        self,
        information: Information,
        free: Array,
        curvature: Curvature,
        flat: float,
        ridge: Array | None = None,
        known_aliases: int = 0,
    ) -> None:
        self._free = free
        matrix, magnitude = information.dense(), information.magnitude
        if ridge is not None:
            matrix[np.diag_indices_from(matrix)] += ridge
            magnitude = magnitude + ridge
        self._scale = ratio(free.astype(float), np.sqrt(magnitude))
        matrix *= self._scale
        matrix *= self._scale[:, None]
        factor, order, rank = _cholesky(matrix, is_definite=ridge is not None)
        self._sure, doubtful = order[:rank], order[rank:]
        self._factor = np.asfortranarray(factor[:rank, :rank])
        self._pivots, self._is_inverted = self._factor.diagonal().copy(), False
        in_use = self._scale[doubtful] > 0
        self._doubtful, self._coupling = doubtful[in_use], factor[rank:, :rank][in_use]
        self._weak = self._whitened = np.zeros((len(free), 0))
        self._weak_pivots = self._doubtful[:0]
        self._aliases: Array | None = None
        if ridge is None and len(self._doubtful) > known_aliases:
            self._measure_doubtful(curvature, flat)

    @property
    def aliases(self) -> int:
        return len(self._doubtful) - self._weak.shape[1]

    @property
    def nullity(self) -> int:
        """The size of `null_space`: the aliases, and the free columns that are all zero."""
        return self.aliases + int(np.count_nonzero(self._free & (self._scale == 0)))

    @cached_property
    def _doubtful_directions(self) -> Array:
        return _dependencies(
            len(self._free), self._sure, self._doubtful, self._factor, self._coupling
        )

    def _measure_doubtful(self, curvature: Curvature, flat: float) -> None:
        scaled = self._doubtful_directions / np.linalg.norm(self._doubtful_directions, axis=0)
        directions = self._scale[:, None] * scaled
        mixture = np.random.default_rng(0).uniform(0.5, 1, (directions.shape[1], 1))
        if curvature(directions @ mixture)[0, 0] < flat:
            return
        measured = curvature(directions)
        # Rounding error must not mix a weak direction into one that is an alias as it stands.
        curved = measured.diagonal() > flat
        factor, order, rank = _pivoted_cholesky(measured * curved * curved[:, None], flat)
        weak, triangle = order[:rank], np.asfortranarray(factor[:rank, :rank])
        mixtures = _dependencies(len(order), weak, order[rank:], triangle, factor[rank:, :rank])
        mixtures[np.abs(mixtures) < 1e-9] = 0
        self._aliases, self._weak = scaled @ mixtures, directions[:, weak]
        self._weak_pivots = self._doubtful[weak]
        if rank:
            self._whitened = lapack.dtrtrs(triangle, self._weak.T, lower=True)[0].T

    def weak_directions(self) -> tuple[Array, Sparse]:
        """Coefficients that others can all but make up for, and how they do it, by column."""
        scaled = ratio(self._weak, self._scale[:, None])
        return self._weak_pivots, sparse.csr_array(self._weak * (np.abs(scaled) > 1e-15))

    def solve(self, right: Array, accuracy: float = 0.0) -> Array:
        scale = self._scale[self._sure].reshape(-1, *[1] * (right.ndim - 1))
        solution = self._whitened @ (self._whitened.T @ right)
        if len(self._sure) and right.size:
            inner = scale * right[self._sure]
            inner = (
                self._inverse @ inner
                if self._is_inverted
                else lapack.dpotrs(self._factor, inner, lower=True)[0]
            )
            solution[self._sure] += scale * inner
        return solution

    @cached_property
    def _inverse(self) -> Array:
        """It takes the factor's place in memory, once all else that needs that is known."""
        _ = self._doubtful_directions
        inverse, self._is_inverted = (
            lapack.dpotri(self._factor, lower=True, overwrite_c=True)[0].T,
            True,
        )
        for block in row_blocks(len(inverse)):
            own = inverse[block, block]
            own[...] = np.triu(own) + np.triu(own, 1).T
            inverse[block.stop :, block] = inverse[block, block.stop :].T
        return inverse

    def between(self, rows: Sparse) -> Array:
        """R I^- R'. For many sparse rows, inverting takes a third of the work of solving."""
        inverse = self._inverse
        scaled = sparse.csr_array(rows[:, self._sure].multiply(self._scale[self._sure]))
        found, weak = np.empty((rows.shape[0],) * 2), rows @ self._whitened
        for block in row_blocks(len(found)):
            found[block] = (scaled @ (scaled[block] @ inverse).T).T + weak[block] @ weak.T
        return found

    def log_determinant(self) -> float:
        """Of the information of the free coefficients, which must have no aliases."""
        scale = self._scale[self._sure]
        if np.count_nonzero(scale) < self._free.sum():
            return -np.inf
        return 2 * float(np.log(self._pivots).sum() - np.log(scale[scale > 0]).sum())

    def null_space(self) -> Sparse:
        scaled = self._doubtful_directions if self._aliases is None else self._aliases
        return null_basis(sparse.csr_array(scaled), self._scale, self._free)


def _cholesky(matrix: Array, is_definite: bool) -> tuple[Array, Array, int]:
    """The factor, the order of its rows, and how many of them are beyond doubt."""
    if is_definite:
        np.fill_diagonal(matrix, np.where(matrix.diagonal() == 0, 1, matrix.diagonal()))
        factor, failed = lapack.dpotrf(matrix.T, lower=1, clean=0)
        if not failed:
            return factor, np.arange(len(matrix)), len(matrix)
    return _pivoted_cholesky(matrix, DOUBTFUL_PIVOT)


def _pivoted_cholesky(matrix: Array, least: float) -> tuple[Array, Array, int]:
    # LAPACK takes its first pivot without comparing it with the tolerance.
    if matrix.diagonal().max(initial=0) <= least:
        return matrix, np.arange(len(matrix)), 0
    factor, order, rank, _ = lapack.dpstrf(matrix.T, tol=least, lower=1, overwrite_a=1)
    return factor, order - 1, rank


def _dependencies(size: int, kept: Array, rest: Array, factor: Array, coupling: Array) -> Array:
    """For each column that a pivoted factor left out: itself, less its fit on those kept."""
    directions = np.zeros((size, len(rest)))
    directions[rest, np.arange(len(rest))] = 1
    if coupling.size:
        directions[kept] = -lapack.dtrtrs(factor, coupling.T, lower=True, trans=1)[0]
    return directions


def echelon(vectors: Array, rank: int) -> Array:
    """A basis of the same span that is the identity in some rows, and so sparse if it can be."""
    if rank == 0:
        return vectors[:, :0]
    triangle, order = linalg.qr(vectors.T, mode="r", pivoting=True)
    basis = np.empty((len(vectors), rank))
    basis[order] = linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank]).T
    return basis


def null_basis(scaled: Sparse, scale: Array, free: Array) -> Sparse:
    """Null vectors in the coefficients' own units, with one for each free but unused column."""
    scaled = sparse.coo_array(scaled)
    kept = np.abs(scaled.data) > 1e-8
    rows, columns = scaled.row[kept], scaled.col[kept]
    values = scaled.data[kept] * scale[rows]
    largest = np.zeros(scaled.shape[1])
    np.maximum.at(largest, columns, np.abs(values))
    unused = np.flatnonzero(free & (scale == 0))
    values = np.concatenate([values / largest[columns], np.ones(len(unused))])
    at = np.r_[rows, unused], np.r_[columns, len(largest) + np.arange(len(unused))]
    return sparse.csr_array((values, at), shape=(len(free), len(largest) + len(unused)))
