"""Solving where some directions rest only on cells that rounding loses beside the others.

Weights that decay over decades do that, and so does a very light prior. The cells are sorted into
layers by weight, and each layer gets coordinates that move no heavier cell at all. The information
in those is well conditioned once it is scaled (Vavasis 1994, SIAM J. Matrix Anal. Appl. 15).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from loglin.engine.arrays import (
    CANCELLATION,
    ROUNDING,
    Array,
    Sparse,
    clean_product,
    pivots_of,
    ratio,
    scale_rows,
    unit_rows,
    with_columns,
)
from loglin.engine.directions import Centring, row_problem
from loglin.engine.information import Information
from loglin.engine.problem import Problem, State
from loglin.engine.solvers import Solver, factorise, factorise_for_inference

# The ratio of the lightest weight in a layer to the heaviest.
LAYER = 1e-5
# No step moves a coordinate's cells by more units than this, since the deviance can't check it.
LONGEST_STEP = 3.0


@dataclass(frozen=True, eq=False)
class Layers:
    """Coordinates that suit cells of some weights.

    Attributes:
        matrix: The direction of each coordinate, by column.
        depth: For each, how many layers it leaves alone; -1 if it is fixed or moves no cell.
    """

    matrix: Sparse
    depth: Array
    weights: Array

    @classmethod
    def of(cls, rows: Sparse, weights: Array, free: Array) -> "Layers":
        size, left = len(free), np.flatnonzero(free)
        matrix, depth = sparse.eye_array(size, format="csr"), np.full(size, -1)
        waiting, level = np.arange(len(weights)), 0
        while len(left):
            moving = np.diff(rows[:, left].indptr) > 0
            rows, waiting = rows[moving], waiting[moving]
            if not len(waiting):
                break
            is_lighter = weights[waiting] < LAYER * weights[waiting].max()
            layer = rows[~is_lighter]
            used = np.intersect1d(layer.indices, left)
            even = row_problem(layer[:, used], np.ones(len(used), dtype=bool))
            state = even.evaluate(np.zeros(len(used)))
            flat = factorise_for_inference(even, state, "auto").null_space()
            pivots = used[pivots_of(flat)]
            change = with_columns(size, pivots, unit_rows(used, size).T @ flat)
            rows, matrix = clean_product(rows[is_lighter], change), clean_product(matrix, change)
            waiting = waiting[is_lighter]
            settled = np.setdiff1d(used, pivots)
            depth[settled], left, level = level, np.setdiff1d(left, settled), level + 1
        return cls(matrix, depth, weights)

    def suit(self, weights: Array) -> bool:
        return bool((np.abs(np.log(weights / self.weights)) < -np.log(LAYER) / 3).all())


class GradedSolver:
    """It works on the long form of the design, so it is kept for the problems that need it.

    Attributes:
        step: The scoring step, if it was asked for.
        moves: How far the step moves each cell, in units of its predictor.
    """

    def __init__(
        self,
        problem: Problem,
        coefficients: Array,
        method: str,
        centring: Centring | None,
        previous: "GradedSolver | None" = None,
        for_step: bool = False,
    ) -> None:
        rows, weights, scores, units, strata = _long_form(problem, coefficients)
        rows, self._centring = centring.rows(rows) if centring else rows, centring
        reusable = previous and problem.is_linear and previous.layers.suit(weights)
        self.layers: Layers = (
            previous.layers if previous and reusable else Layers.of(rows, weights, problem.free)
        )
        rows = clean_product(rows, self.layers.matrix)
        sums = strata @ scale_rows(rows, weights)
        means = scale_rows(sums, ratio(np.ones(1), strata @ weights))
        centred = scale_rows(sparse.csr_array(rows - strata.T @ means), np.sqrt(weights))
        self._problem = row_problem(centred, self.layers.depth >= 0)
        self._state = self._problem.evaluate(np.zeros(problem.size))
        score, in_units = rows.T @ scores, scale_rows(rows, 1 / units)
        self._method, self._ridge = method, None
        if for_step:
            steepest = abs(in_units).max(axis=0).toarray().ravel() if rows.nnz else 0
            self._ridge = np.abs(score) * steepest / LONGEST_STEP
        self._solvers: dict[int, Solver] = {}
        if for_step:
            step = self._solve(score)
            self.step, self.decrement = self._natural(step), float(score @ step)
            self.moves = in_units @ step

    def solve(self, right: Array, accuracy: float = 0.0) -> Array:
        if self._centring:
            right = _pulled(self._centring.matrix, right, ROUNDING)
        return self._natural(self._solve(_pulled(self.layers.matrix, right, CANCELLATION)))

    def _natural(self, coordinates: Array) -> Array:
        values = self.layers.matrix @ coordinates
        return self._centring.matrix @ values if self._centring else values

    def _solve(self, right: Array) -> Array:
        solution = self._solver(0).solve(right)
        if not self._is_dense:
            # An iterative solver stops at the rounding error of the heaviest layer.
            information: Information = self._state.information
            for depth in range(1, self.layers.depth.max(initial=0) + 1):
                rest = right - information @ solution
                rest -= 0 if self._ridge is None else self._ridge * solution
                solution = solution + self._solver(depth).solve(rest)
        return solution

    @property
    def _is_dense(self) -> bool:
        dense = self._state.information.is_dense
        return self._method == "dense" or (self._method == "auto" and dense)

    def _solver(self, depth: int) -> Solver:
        if depth not in self._solvers:
            problem = replace(self._problem, free=self.layers.depth >= depth)
            self._solvers[depth] = factorise(problem, self._state, self._method, self._ridge)
        return self._solvers[depth]


def _pulled(matrix: Sparse, right: Array, noise: float) -> Array:
    """A light coordinate's variance is so large that rounding error in its gradient would show."""
    pulled = matrix.T @ right
    return pulled * (np.abs(pulled) > noise * (abs(matrix.T) @ np.abs(right)))


def _long_form(problem: Problem, coefficients: Array) -> tuple[Sparse, Array, Array, Array, Sparse]:
    """The live cells' rows, weights, scores and units; and a row of members for each stratum."""
    rows, columns, members = [], [], []
    for part in problem.parts:
        local, cells = part.at(coefficients), np.flatnonzero(part.live)
        rows.append(part.anchored_rows(local, cells)[0])
        weights = np.maximum(local.weight.ravel()[cells], 1e-300)
        columns.append([weights, local.score.ravel()[cells], np.full(len(cells), part.unit)])
        members.append(
            unit_rows(part.strata.codes()[cells], part.strata.size).T
            if part.strata
            else sparse.csr_array((0, len(cells)))
        )
    weights, scores, units = np.hstack(columns)
    return sparse.vstack(rows, "csr"), weights, scores, units, sparse.block_diag(members, "csr")


def rests_on_light_cells(problem: Problem, state: State, method: str, share: float) -> bool:
    """Whether some direction is determined only by cells below this share of the heaviest."""
    if not state.has_cells_below(share):
        return False
    least, at = share * state.heaviest, state.coefficients
    heavy = problem.without([part.live & (part.at(at).weight < least) for part in problem.parts])
    nullities = [
        factorise_for_inference(even, even.evaluate(at), method).null_space().shape[1]
        for even in (heavy.pattern(), problem.pattern())
    ]
    return nullities[0] > nullities[1]
