"""A labelled covariance or precision matrix, as the root that makes its effects independent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from loglin.data.table import listing, plain, suggest
from loglin.engine.arrays import Array, Sparse, scale_rows
from loglin.errors import DataError, LimitError

MOST_DENSE = 3000


class KnownMatrix(NamedTuple):
    name: str
    labels: pd.Index
    matrix: Sparse
    is_precision: bool

    @classmethod
    def of(cls, name: str, given: Any, is_precision: bool) -> "KnownMatrix":
        if isinstance(given, pd.DataFrame) and set(map(str, given)) == set(map(str, given.index)):
            square = given.rename(columns=str)[list(map(str, given.index))]
            is_sparse = all(isinstance(kind, pd.SparseDtype) for kind in square.dtypes)
            given = square.sparse.to_coo() if is_sparse else square.to_numpy(), given.index
        try:
            matrix, labels = given if isinstance(given, tuple) else ()
            matrix = matrix if sparse.issparse(matrix) else np.asarray(matrix, dtype=float)
            matrix, labels = sparse.csr_array(matrix, dtype=float), pd.Index(list(labels))
        except (TypeError, ValueError):
            matrix = None
        if matrix is None or matrix.shape != (len(labels),) * 2 or labels.has_duplicates:
            raise DataError(
                f"{name} must be in context=, as a square data frame of numbers with the same "
                "distinct labels on both sides, or as a pair (matrix, labels)."
            )
        if not abs(matrix - matrix.T).max() <= 1e-8 * abs(matrix).max():
            raise DataError(f"{name} is not symmetric, or has a missing value. Correct it.")
        if not is_precision and len(labels) > MOST_DENSE:
            raise LimitError(
                f"{name} has {len(labels):,} rows; the limit for a covariance is {MOST_DENSE:,}. "
                "Pass its inverse as a sparse precision=."
            )
        return cls(name, labels, matrix, is_precision)

    def order_for(self, levels: Sequence[Any]) -> Array:
        """The rows of some levels, and then the others."""
        texts = self.labels.map(str)
        found = texts.get_indexer(pd.Index([str(level) for level in levels]))
        if len(lacking := [plain(levels[int(at)]) for at in np.flatnonzero(found < 0)]):
            raise DataError(
                f"{self.name} has no row for {listing(lacking, 5)}.{suggest(lacking[0], texts)} "
                "Give it a row and a column for each level."
            )
        return np.r_[found, np.setdiff1d(np.arange(len(texts)), found)]

    def root(self, order: Array, spare: int) -> tuple[Sparse, Array]:
        """With its pivots. The spare units are unrelated, and have a typical variance."""
        matrix = self.matrix[order][:, order]
        try:
            root, pivots, typical = (_of_precision if self.is_precision else _of_covariance)(matrix)
        except (linalg.LinAlgError, RuntimeError):
            pivots = np.array([np.nan])
        if not pivots.min() > 1e-7 * pivots.max():
            raise DataError(
                f"{self.name} is not positive definite. Correct it or, if it is only singular, add "
                "a little to its diagonal."
            )
        extra = np.full(spare, typical**-0.5)
        return sparse.block_diag([root, sparse.diags_array(extra)], "csr"), np.r_[pivots, extra]


def _of_covariance(matrix: Sparse) -> tuple[Sparse, Array, float]:
    factor = linalg.cholesky(matrix.toarray(), lower=True)
    root = linalg.solve_triangular(factor, np.eye(len(factor)), lower=True)
    return sparse.csr_array(root), root.diagonal(), matrix.diagonal().mean()


def _of_precision(matrix: Sparse) -> tuple[Sparse, Array, float]:
    options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    factor, size = splu(matrix.tocsc(), "MMD_AT_PLUS_A", **options), matrix.shape[0]
    if (factor.U.diagonal() <= 0).any() or (factor.perm_r != factor.perm_c).any():
        raise linalg.LinAlgError
    pivots, some = np.sqrt(factor.U.diagonal()), np.arange(0, size, 1 + size // 50)
    variances = factor.solve(1.0 * (np.arange(size)[:, None] == some))[some].diagonal()
    root = scale_rows(sparse.csr_array(factor.U), 1 / pivots)[:, factor.perm_c]
    return root, pivots, variances.mean()
