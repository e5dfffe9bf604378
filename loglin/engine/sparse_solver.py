"""Solving with a large information matrix: conjugate gradients, or sparse LU where they stall."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, cg

from loglin.engine.arrays import Array, Sparse, ratio
from loglin.engine.dense_solver import echelon, null_basis
from loglin.engine.information import Information
from loglin.engine.sparse_factor import SparseFactor, factorisation_cost
from loglin.errors import ConvergenceError

# Keeps a singular matrix invertible; refinement or the next scoring step removes its effect.
RIDGE = 1e-13
PATIENCE = 120
AFFORDABLE_FLOPS = 2e10


class SparseSolver:
    """Works on the information scaled to a unit diagonal, which is Jacobi's preconditioner.

    Well-mixed schedules need few iterations and would fill a factorisation in; ladders are the
    opposite. So it iterates first, and factorises if that stalls and the factor will be thin.

    Attributes:
        method: "cg", "direct", or "auto" until conjugate gradients have stalled.
    """

    def __init__(
        self,
        information: Information,
        free: Array,
        method: str,
        ridge: Array | None = None,
        previous: "SparseSolver | None" = None,
        links: Sparse | None = None,
    ) -> None:
        self.method: str = previous.method if previous else method
        self._guide: tuple[SparseFactor, Array] | None = previous._guide if previous else None
        self._information, self._free, self._links = information, free, links
        extra = np.zeros(len(free)) if ridge is None else ridge
        diagonal = information.diagonal + extra
        in_use = free & (diagonal > 1e-14 * information.magnitude)
        self._scale = ratio(in_use.astype(float), np.sqrt(np.abs(diagonal)))
        self._ridge = extra * self._scale**2 + ~in_use

    def solve(self, right: Array, accuracy: float = 0.0) -> Array:
        """Solve fully, or roughly for a scoring step, which need not get below `accuracy`."""
        if right.ndim == 2:
            return np.array([self.solve(column) for column in right.T]).reshape(right.shape[::-1]).T
        scaled = self._scale * right
        tolerance = max(accuracy, (1e-4 if accuracy else 1e-11) * float(np.linalg.norm(scaled)))
        guided = self._solve_guided(scaled, tolerance) if accuracy else None
        return self._scale * (self._solve_scaled(scaled, tolerance) if guided is None else guided)

    def _solve_guided(self, right: Array, tolerance: float) -> Array | None:
        """An earlier iterate's factor is close enough to precondition, which saves a new one."""
        if self._guide is None or not np.array_equal(self._guide[1] > 0, self._scale > 0):
            return None
        factor, change = self._guide[0], ratio(self._guide[1], self._scale)
        inverse = self._operator(lambda vector: change * factor.solve(change * vector))
        solution, failed = cg(
            self._operator(self._ridged), right, rtol=0, atol=tolerance, maxiter=12, M=inverse
        )
        return None if failed else solution

    def _operator(self, product: Callable[[Array], Array]) -> LinearOperator:
        return LinearOperator((len(self._free),) * 2, product, dtype=float)

    def _ridged(self, vector: Array) -> Array:
        return self._times(vector) + RIDGE * vector

    def _times(self, vector: Array) -> Array:
        return self._scale * (self._information @ (self._scale * vector)) + self._ridge * vector

    def _solve_scaled(self, right: Array, tolerance: float) -> Array:
        if self.method == "direct":
            solution = self._factor.solve(right)
            return solution + self._factor.solve(right - self._times(solution))
        operator = self._operator(self._ridged)
        limit = PATIENCE if self.method == "auto" else 20 * len(right)
        solution, failed = cg(
            operator, right, rtol=0, atol=tolerance or 1e-300, maxiter=limit, M=self._chains
        )
        if not failed:
            return solution
        if self.method == "cg":
            raise ConvergenceError(
                "Conjugate gradients did not converge. Centre covariates that lie far from zero, "
                "or pass solver='dense'."
            )
        self.method = "direct" if factorisation_cost(self._matrix) < AFFORDABLE_FLOPS else "cg"
        return self._solve_scaled(right, tolerance)

    @cached_property
    def _chains(self) -> LinearOperator | None:
        """A walk binds each effect to the next far more tightly than data do, so that is solved."""
        if self._links is None:
            return None
        scale = sparse.diags_array(self._scale)
        matrix = scale @ self._links @ scale + (1 + 1e-9) * sparse.eye_array(len(self._free))
        beside = matrix.diagonal(1)
        if matrix.count_nonzero() > len(self._free) + 2 * np.count_nonzero(beside):
            return self._operator(SparseFactor(sparse.csr_array(matrix)).solve)
        *factor, _ = lapack.dpttrf(matrix.diagonal(), beside)
        return self._operator(lambda vector: lapack.dpttrs(*factor, vector)[0])

    @cached_property
    def _matrix(self) -> Sparse:
        scale = sparse.diags_array(self._scale)
        scaled = scale @ self._information.sparse() @ scale
        return sparse.csr_array(scaled + sparse.diags_array(self._ridge))

    @cached_property
    def _factor(self) -> SparseFactor:
        factor = SparseFactor(self._matrix + RIDGE * sparse.eye_array(len(self._free)))
        self._guide = factor, self._scale
        return factor

    def null_space(self) -> Sparse:
        """Project random vectors onto the null space until they bring no new direction."""
        rng = np.random.default_rng(0)
        size = len(self._free)
        probes = np.column_stack([self._null_component(rng.normal(size=size)) for _ in range(2)])
        support = np.flatnonzero(np.abs(probes).max(axis=1) > 1e-9)
        pieces = self._unconnected_pieces(support, probes)
        while True:
            ranks = [np.linalg.matrix_rank(probes[piece], tol=1e-6) for piece in pieces]
            if max(ranks, default=0) < probes.shape[1]:
                break
            more = [self._null_component(rng.normal(size=size)) for _ in probes.T]
            probes = np.column_stack([probes, *more])
        bases = [echelon(probes[piece], rank) for piece, rank in zip(pieces, ranks, strict=True)]
        packed = sparse.block_diag([*map(sparse.coo_array, [np.zeros((0, 0)), *bases])], "coo")
        rows = np.concatenate([support[:0], *pieces])[packed.row]
        scaled = sparse.csr_array((packed.data, (rows, packed.col)), shape=(size, packed.shape[1]))
        return null_basis(scaled, self._scale, self._free)

    def has_null_space(self, basis: Sparse) -> bool:
        """Whether these directions are flat, and a random one shows no other."""
        if basis.shape[1] > 20 or (self._free & (self._scale == 0)).any():
            return False
        known = np.linalg.qr(ratio(basis.toarray(), self._scale[:, None]))[0]
        if any(np.abs(self._times(own)).max() > 1e-12 for own in known.T):
            return False
        probe = np.random.default_rng(0).normal(size=len(self._free))
        rest = probe - self._solve_scaled(self._times(probe), 1e-6)
        return bool(np.linalg.norm(rest - known @ (known.T @ rest)) < 1e-4)

    def _null_component(self, vector: Array) -> Array:
        for _ in range(2):
            vector = vector - self._solve_scaled(self._times(vector), 1e-12)
        return vector

    def _unconnected_pieces(self, support: Array, probes: Array) -> list[Array]:
        """Sets of coefficients whose aliases are independent, so that one probe serves them all."""
        if np.linalg.matrix_rank(probes, tol=1e-6) < probes.shape[1]:
            return [support] if len(support) else []
        linked = abs(self._matrix[support][:, support]) > 1e-13
        piece = csgraph.connected_components(linked, directed=False)[1]
        return np.split(support[np.argsort(piece)], np.cumsum(np.bincount(piece))[:-1])
