"""The directions of recession, and which way each of them moves a quantity."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from loglin.engine.arrays import (
    Array,
    Sparse,
    distinct_directions,
    fingerprints,
    has_entries,
    ratio,
)
from loglin.errors import ConvergenceError

TOLERANCE = 1e-8


class Cone:
    """The vectors u with `bounds @ u <= 0`, of which some make every bound strict.

    Args:
        is_rough: Whether the bounds are tangents to curves, which may contradict each other. Then
            only the bounds themselves have a sign.
    """

    def __init__(self, bounds: Sparse, is_rough: bool = False) -> None:
        self.bounds, self._is_rough = distinct_directions(bounds[has_entries(bounds)])[0], is_rough

    @property
    def width(self) -> int:
        return self.bounds.shape[1]

    @cached_property
    def interior(self) -> Array:
        """A direction that makes every bound strict."""
        return self.gentlest(sparse.csr_array((0, self.width)))

    def gentlest(self, rates: Sparse) -> Array:
        """Such a direction that moves some quantities, and then itself, as little as it can."""
        count, size = self.bounds.shape
        if count == 0:
            return np.zeros(size)
        units = sparse.diags_array(_column_units(sparse.vstack([self.bounds, rates], "csr")))
        bounds, moves = distinct_directions(self.bounds @ units)[0], rates @ units
        slack = -sparse.eye_array(rates.shape[0])
        rows = sparse.block_array(
            [[bounds, -bounds, None], [moves, -moves, slack], [-moves, moves, slack]]
        )
        cost = np.r_[np.full(2 * size, 1e-6 if rates.nnz else 1), np.ones(rates.shape[0])]
        limits = np.r_[-np.ones(bounds.shape[0]), np.zeros(2 * rates.shape[0])]
        try:
            parts = _minimise(cost, rows, limits, (0, None))
        except ConvergenceError:
            if self._is_rough:
                return np.zeros(size)
            raise
        return units @ (parts[:size] - parts[size : 2 * size])

    def signs(self, rates: Sparse) -> Array:
        """For each row r, the sign that all directions give r'u; NaN where they differ."""
        signs = np.zeros(rates.shape[0])
        # A slope that has all but underflowed has no direction.
        rates = sparse.csr_array(rates.multiply(abs(rates) > 1e-250))
        moving = has_entries(rates)
        if moving.any():
            distinct, which = distinct_directions(rates[moving])
            signs[moving] = self._distinct_signs(distinct)[which]
        return signs

    def _distinct_signs(self, rates: Sparse) -> Array:
        trend, known = rates @ self.interior, fingerprints(self.bounds)
        signs = np.sign(trend) * (np.abs(trend) > TOLERANCE * (abs(rates) @ np.abs(self.interior)))
        falls, rises = (np.isin(fingerprints(rows), known) for rows in (rates, -rates))
        signs, certain = np.where(falls, -1, np.where(rises, 1, signs)), falls | rises
        falling = sparse.csr_array(sparse.diags_array(-signs) @ rates)
        pending = np.flatnonzero((signs != 0) & ~certain)
        pending = self._settle_by_paths(falling, pending, certain)
        self._settle_by_projection(falling, pending, certain)
        return np.where(certain, signs, np.nan)

    @cached_property
    def _order(self) -> tuple[Sparse, Sparse] | None:
        """Units in which every bound orders two coordinates, if there are any; and that graph."""
        if np.diff(self.bounds.indptr).max(initial=0) > 2:
            return None
        units = sparse.diags_array(_level_units(self.bounds), format="csr")
        (owner, lower, upper), nodes = _as_orderings(self.bounds @ units), self.width + 1
        graph = sparse.csr_array((np.ones(len(lower)), (lower, upper)), shape=(nodes, nodes))
        return (
            (units, graph)
            if np.array_equal(np.sort(owner), np.arange(self.bounds.shape[0]))
            else None
        )

    def _settle_by_paths(self, rows: Sparse, pending: Array, certain: Array) -> Array:
        """Wins and losses order the items, and `u[i] <= u[j]` then holds only along a path."""
        if not len(pending) or self._order is None:
            return pending
        units, graph = self._order
        owner, lower, upper = _as_orderings(rows[pending] @ units)
        order, holds = np.argsort(lower), np.zeros(len(lower), dtype=bool)
        sources, first = np.unique(lower[order], return_index=True)
        for source, group in zip(sources, np.split(order, first[1:]), strict=False):
            reached = csgraph.breadth_first_order(graph, source, return_predecessors=False)
            holds[group] = np.isin(upper[group], reached)
        certain[pending[owner]] = np.bincount(owner, ~holds)[owner] == 0
        return np.delete(pending, owner)

    def _settle_by_projection(self, rows: Sparse, pending: Array, certain: Array) -> None:
        """By Farkas' lemma a row never rises just when it is a positive sum of bounds.

        Otherwise what is left of it is a direction in which it rises, which settles others too.
        """
        if not len(pending):
            return
        units = sparse.diags_array(_column_units(self.bounds))
        generators, rows = (self.bounds @ units).T.toarray(), rows @ units
        while len(pending):
            row = rows[pending[:1]].toarray()[0]
            row /= np.abs(row).max()
            rest = row - generators @ _positive_fit(generators, row)
            distance = np.abs(rest).max()
            certain[pending[0]] = distance < TOLERANCE
            pending = pending[1:]
            if distance > 1e-4:
                pending = pending[rows[pending] @ rest <= 1e-6 * abs(rows[pending]).sum(axis=1)]


def _as_orderings(rows: Sparse) -> tuple[Array, Array, Array]:
    """Rows as positive sums of `u[lower] - u[upper]`, with a last node for 0; and whose each is.

    Only those are read that have one such form, since all their terms share one of the two ends.
    """
    rest = -rows.sum(axis=1)
    rest[np.abs(rest) < TOLERANCE * abs(rows).sum(axis=1)] = 0
    entries = sparse.hstack([rows, sparse.csr_array(rest[:, None])], "coo")
    row, node, count = entries.row, entries.col, rows.shape[0]
    is_lower = entries.data > 0
    lowers, uppers = (np.bincount(row, own, count) for own in (is_lower, ~is_lower))
    is_hub = np.where(uppers[row] == 1, ~is_lower, is_lower & (lowers[row] == 1))
    hub = np.full(count, -1)
    hub[row[is_hub]] = node[is_hub]
    row, node, is_lower = (own[~is_hub & (hub[row] >= 0)] for own in (row, node, is_lower))
    return row, np.where(is_lower, node, hub[row]), np.where(is_lower, hub[row], node)


def _level_units(bounds: Sparse) -> Array:
    """A factor for each column, spread along the rows of two entries so as to make them cancel."""
    pairs = bounds[np.diff(bounds.indptr) == 2]
    ends, values = pairs.indices.reshape(-1, 2), pairs.data.reshape(-1, 2)
    (near, far), factors = (
        np.r_[ends, ends[:, ::-1]].T,
        np.divide(*np.r_[values, values[:, ::-1]].T),
    )
    links = sparse.csr_array((np.ones(len(near)), (near, far)), (bounds.shape[1],) * 2)
    units = np.zeros(bounds.shape[1])
    units[np.unique(csgraph.connected_components(links)[1], return_index=True)[1]] = 1
    while (is_due := (units[near] != 0) & (units[far] == 0)).any():
        units[far[is_due]] = -factors[is_due] * units[near[is_due]]
    return units


def strict_rows(bounds: Sparse) -> Array:
    """The largest set of rows that some u with `bounds @ u <= 0` makes negative."""
    strict = np.zeros(bounds.shape[0], dtype=bool)
    rest = np.flatnonzero(has_entries(bounds))
    while len(rest):
        rows = bounds[rest] @ sparse.diags_array(_column_units(bounds[rest]))
        rows, which = distinct_directions(rows)
        limits = np.repeat([0.0, 1.0], rows.shape[0])
        direction = _minimise(rows.sum(axis=0), sparse.vstack([rows, -rows]), limits, (None, None))
        found = (rows @ direction < -1e-7)[which]
        if not found.any():
            break
        # Enough of this direction outweighs whatever the next one does to these rows.
        strict[rest[found]] = True
        rest = rest[~found]
    return strict


def _positive_fit(columns: Array, target: Array) -> Array:
    from scipy.optimize import lsq_linear, nnls

    try:
        return nnls(columns, target, maxiter=30 * sum(columns.shape))[0]
    except RuntimeError:
        # Its active set can cycle among dependent columns.
        return lsq_linear(columns, target, (0, np.inf), tol=1e-14).x


def _column_units(matrix: Sparse) -> Array:
    if not matrix.shape[0]:
        return np.ones(matrix.shape[1])
    largest = abs(matrix).max(axis=0).toarray().ravel()
    return np.where(largest > 0, ratio(np.ones(1), largest), 1)


def _minimise(cost: Array, rows: Sparse, limits: Array, box: tuple[Any, Any]) -> Array:
    # Imported late: it is slow to load, and fits with finite estimates never need it.
    from scipy.optimize import linprog

    options = {"primal_feasibility_tolerance": 1e-10}
    is_finite = np.isfinite(rows.tocoo().data).all()
    if not (
        is_finite and (result := linprog(cost, rows, limits, bounds=box, options=options)).success
    ):
        raise ConvergenceError(
            "Some estimates are infinite, but the direction in which they diverge could not be "
            "found. Centre and scale the covariates, drop rows of all but zero weight, or "
            "simplify the model."
        )
    return result.x
