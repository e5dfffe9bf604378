"""A sparse Cholesky factor by dense fronts, and the inverse where the matrix has entries.

The method is multifrontal (Duff and Reid 1983), and the inverse follows Takahashi's equations.
SciPy's own sparse factorisation has no such inverse, and is many times slower once it fills in.
"""

from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack
from scipy.sparse import csgraph
from scipy.sparse.linalg import spilu

from loglin.engine.arrays import Array, Sparse, entries_at
from loglin.engine.sparse_factor import split_hubs

# Up to this size a matrix is one front. Subtrees of up to `SMALL` columns are never split.
ONE_FRONT, SMALL = 200, 24
# In operations: the cost of visiting a front, and of moving one entry between fronts.
VISIT, MOVE = 1e6, 150


class Front(NamedTuple):
    """A run of columns, and the later rows in which the factor has entries for them."""

    start: int
    stop: int
    rows: Array

    @property
    def cost(self) -> float:
        width, height = self.stop - self.start, len(self.rows)
        return VISIT + MOVE * (width + height) ** 2 + ((width + height) ** 3 - height**3) / 3


class Elimination:
    """The order of work for all symmetric matrices whose entries lie within one pattern.

    Args:
        chosen: The rows and columns to factorise. Matrices and vectors keep their full size.
    """

    def __init__(self, pattern: Sparse, chosen: Array) -> None:
        self.size, order = pattern.shape[0], np.flatnonzero(chosen)
        pattern = sparse.csr_array(pattern + sparse.eye_array(self.size))
        starts = np.zeros(1, dtype=int)
        if len(order) > ONE_FRONT:
            order = order[_minimum_degree(pattern[order][:, order])]
            within, starts = _runs(_parents(pattern[order][:, order]))
            order = order[within]
        self.order, self._upper = order, sparse.triu(pattern[order][:, order], format="csr")
        self.fronts = _fronts(self._upper, [*starts.tolist(), len(order)]) if len(order) else []
        self.cost = sum(front.cost for front in self.fronts)

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """The row and the column of each entry in one half of the pattern."""
        entries = self._upper.tocoo()
        return self.order[entries.row], self.order[entries.col]

    @cached_property
    def plan(self) -> list[tuple[slice, Any, list[tuple[int, Any]]]]:
        """For each front: its run of `pairs` and their places; its children and their places."""
        upper, stops, plan = self._upper, np.array([front.stop for front in self.fronts]), []
        every = [np.r_[np.arange(start, stop), rows] for start, stop, rows in self.fronts]
        for (start, stop, _), own in zip(self.fronts, every, strict=True):
            run = slice(upper.indptr[start], upper.indptr[stop])
            columns = np.arange(stop - start).repeat(np.diff(upper.indptr[start : stop + 1]))
            plan.append((run, (own.searchsorted(upper.indices[run]), columns), list[Any]()))
        for at, (*_, rows) in enumerate(self.fronts):
            if len(rows):
                parent = stops.searchsorted(rows[0], "right")
                plan[parent][2].append((at, every[parent].searchsorted(rows)))
        return plan


class Cholesky:
    """Raises `LinAlgError` unless the matrix is positive definite. Fronts hold lower triangles."""

    def __init__(self, elimination: Elimination, matrix: Array | Sparse) -> None:
        self._elimination, values = elimination, entries_at(matrix, *elimination.pairs)
        self._panels: list[tuple[Array, Array]] = []
        updates: dict[int, Array] = {}
        for at, (start, stop, rows) in enumerate(elimination.fronts):
            (run, places, children), width = elimination.plan[at], stop - start
            front = np.zeros((width + len(rows),) * 2, order="F")
            front[places] = values[run]
            for child, own in children:
                np.add.at(front.T.ravel(), _flat(own, len(front)), updates.pop(child).T.ravel())
            top, failed = lapack.dpotrf(front[:width, :width], lower=1, overwrite_a=1)
            if failed:
                raise np.linalg.LinAlgError("The matrix is not positive definite.")
            below = front[width:, :width]
            if len(rows):
                below = blas.dtrsm(1.0, top, below, side=1, lower=1, trans_a=1)
                updates[at] = blas.dsyrk(-1.0, below, 1.0, front[width:, width:], lower=1)
            self._panels.append((top, below))

    @property
    def log_determinant(self) -> float:
        return 2 * sum(float(np.log(top.diagonal()).sum()) for top, _ in self._panels)

    def whitened(self, right: Array) -> Array:
        """Columns whose inner products are those of `right` in the inverse."""
        values = right[self._elimination.order].reshape(-1, right[:1].size)
        for (start, stop, rows), (top, below) in self._steps:
            if values[start:stop].any():
                values[start:stop] = own = blas.dtrsm(1.0, top, values[start:stop], lower=1)
                values[rows] -= below @ own
        return values

    def solve(self, right: Array) -> Array:
        """With 0 for what was not chosen."""
        values, solution = self.whitened(right), np.zeros(right.shape)
        for (start, stop, rows), (top, below) in reversed(self._steps):
            own = values[start:stop] - below.T @ values[rows]
            values[start:stop] = blas.dtrsm(1.0, top, own, lower=1, trans_a=1)
        solution[self._elimination.order] = values.reshape(-1, *right.shape[1:])
        return solution

    @property
    def _steps(self) -> list[tuple[Front, tuple[Array, Array]]]:
        return list(zip(self._elimination.fronts, self._panels, strict=True))

    @cached_property
    def inverse(self) -> Sparse:
        """Its entries within the pattern, and no others."""
        elimination, known = self._elimination, dict[int, Array]()
        values = np.empty(len(elimination.pairs[0]))
        for at, ((start, stop, rows), (top, below)) in reversed(list(enumerate(self._steps))):
            (run, places, children), width = elimination.plan[at], stop - start
            front = np.zeros((width + len(rows),) * 2, order="F")
            front[:width, :width] = lapack.dpotri(top, lower=1)[0]
            if len(rows):
                front[width:, width:] = corner = known.pop(at)
                slopes = blas.dtrsm(-1.0, top, below, side=1, lower=1)
                front[width:, :width] = across = blas.dsymm(1.0, corner, slopes, lower=1)
                front[:width, :width] += slopes.T @ across
            values[run] = front[places]
            for child, own in children:
                known[child] = front.T.take(_flat(own, len(front))).reshape(len(own), -1).T
        rows, columns = elimination.pairs
        values[rows == columns] /= 2
        half = sparse.csr_array((values, (rows, columns)), shape=(elimination.size,) * 2)
        return half + half.T


def _flat(places: Array, size: int) -> Array:
    return (places[:, None] * size + places).ravel()


def _minimum_degree(pattern: Sparse) -> Array:
    """SuperLU's order, from an incomplete factorisation that drops every entry."""
    rest, hubs = split_hubs(pattern)
    core = abs(pattern[rest][:, rest]).sign() * 1e-9 + sparse.eye_array(len(rest))
    options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    order = spilu(core.tocsc(), 0.5, 1, permc_spec="MMD_AT_PLUS_A", **options).perm_c
    return np.r_[rest[np.argsort(order)], hubs]


def _parents(pattern: Sparse) -> list[int]:
    """The elimination tree, under one more root. A spanning tree of earliest links has the same."""
    size, links = pattern.shape[0], sparse.tril(pattern, -1, "csr")
    links.data = np.arange(size, dtype=float).repeat(np.diff(links.indptr))
    links.indices, links.indptr = links.indices.astype(np.int32), links.indptr.astype(np.int32)
    tree = csgraph.minimum_spanning_tree(links).tocoo()
    earlier, later = np.sort([tree.row, tree.col], axis=0)[:, np.argsort(tree.data)].tolist()
    parents, tops = [size] * size, list(range(size))
    for node, parent in zip(earlier, later, strict=True):
        while tops[node] != node:
            tops[node], node = parent, tops[node]
        parents[node] = tops[node] = parent
    return parents


def _runs(parents: list[int]) -> tuple[Array, Array]:
    """An order with the same fill, in which runs of columns share most rows; and their starts.

    Each unbranched chain of the tree comes after the small subtrees that hang from it.
    """
    size = len(parents)
    weights = [1] * size + [SMALL]
    for node, parent in enumerate(parents):
        weights[parent] += weights[node]
    is_large = np.array(weights[:-1]) > SMALL
    branches = np.bincount(np.array(parents)[is_large], minlength=size + 1).tolist()
    chain, subtree = list(range(size + 1)), list(range(size))
    for node, parent in reversed(list(enumerate(parents))):
        if weights[node] <= SMALL or (branches[parent] == 1 and parent < size):
            chain[node] = chain[parent]
        if weights[parent] <= SMALL:
            subtree[node] = subtree[parent]
    keys = np.array([subtree, is_large, chain[:-1]])
    order = np.lexsort(keys)
    is_new = np.diff(keys[:, order], prepend=-1) != 0
    edges = np.flatnonzero(is_new.any(axis=0))
    is_due = np.diff(edges // SMALL, prepend=-1) > 0
    return order, edges[is_due | is_new[1:, edges].any(axis=0)]


def _fronts(upper: Sparse, edges: list[int]) -> list[Front]:
    """A front for each run, joined to the one before wherever that costs less."""
    fronts: list[Front] = []
    inherited: list[list[Array]] = [[] for _ in edges]
    run_of = np.arange(len(edges) - 1).repeat(np.diff(edges))
    for at, (start, stop) in enumerate(pairwise(edges)):
        rows = np.concatenate([upper.indices[slice(*upper.indptr[[start, stop]])], *inherited[at]])
        front, inherited[at] = Front(start, stop, np.unique(rows[rows >= stop])), []
        if len(front.rows):
            inherited[run_of[front.rows[0]]].append(front.rows)
        while fronts and len(fronts[-1].rows) and fronts[-1].rows[0] < stop:
            joined = front._replace(start=fronts[-1].start)
            if joined.cost > front.cost + fronts[-1].cost:
                break
            front = joined
            fronts.pop()
        fronts.append(front)
    return fronts
