"""Factorising a sparse positive definite matrix that has a few full rows, such as `advantage`'s."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from loglin.engine.arrays import Array, Sparse
from loglin.errors import ConvergenceError, LimitError

MOST_HUBS = 300


class SparseFactor:
    """The full rows are eliminated last and densely, since they make the ordering quadratic."""

    def __init__(self, matrix: Sparse) -> None:
        self._rest, self._hubs = split_hubs(matrix)
        rows = matrix[self._rest]
        core, self._border = rows[:, self._rest].tocsc(), rows[:, self._hubs].toarray()
        try:
            self._core = splu(
                core, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
            )
        except MemoryError:
            raise LimitError(
                f"Factorising the information of {len(self._rest):,} parameters needs more memory "
                "than there is. Pass solver='cg', and give any random effect's sd."
            ) from None
        except RuntimeError as error:
            raise ConvergenceError(
                f"The information could not be factorised ({error}). Pass solver='dense' or 'cg'."
            ) from None
        self._coupling = self._core.solve(self._border)
        corner = matrix[self._hubs][:, self._hubs].toarray() - self._border.T @ self._coupling
        self._corner = linalg.lu_factor(corner)

    def solve(self, right: Array) -> Array:
        solution, inner = np.empty(len(right)), self._core.solve(right[self._rest])
        hubs = linalg.lu_solve(self._corner, right[self._hubs] - inner @ self._border)
        solution[self._hubs], solution[self._rest] = hubs, inner - self._coupling @ hubs
        return solution


def factorisation_cost(matrix: Sparse) -> float:
    """The operations that a banded factorisation would take, which a sparse one seldom exceeds."""
    rest, hubs = split_hubs(matrix)
    rest = rest[csgraph.reverse_cuthill_mckee(matrix[rest][:, rest], symmetric_mode=True)]
    band, width = sparse.coo_array(matrix[rest][:, rest]), np.zeros(len(rest))
    np.maximum.at(width, band.row, (band.row - band.col).astype(float))
    return float(np.sum((width + len(hubs)) ** 2))


def split_hubs(matrix: Sparse) -> tuple[Array, Array]:
    degree = np.diff(matrix.indptr)
    most = np.sort(degree)[-MOST_HUBS:][0]
    is_hub = degree > max(50, 10 * np.median(degree), most)
    return np.flatnonzero(~is_hub), np.flatnonzero(is_hub)
