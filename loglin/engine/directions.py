"""The directions in which the coefficients can move without changing any remaining cell.

They are found from the design and from which cells count, never from the size of their weights.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from loglin.engine.arrays import (
    ROUNDING,
    Array,
    Sparse,
    clean_product,
    has_entries,
    pivots_of,
    ratio,
    scale_rows,
    unit_rows,
    with_columns,
    without_noise,
)
from loglin.engine.dense_solver import DOUBTFUL_PIVOT, DenseSolver
from loglin.engine.families import GAUSSIAN
from loglin.engine.information import Information
from loglin.engine.long_form import SparseDesign
from loglin.engine.part import LinearPredictor, Part
from loglin.engine.problem import Problem
from loglin.engine.solvers import DENSE_INFERENCE_SIZE, factorise, factorise_for_inference

# A quantity that a runaway's whole way moves by less than this many units has converged.
STILL = 0.02
MOST_CARRIED = 10_000_000


@dataclass(frozen=True, eq=False)
class Centring:
    """Coordinates in which each covariate far from zero has lost what other columns explain.

    Attributes:
        matrix: The direction of each new coordinate, by column.
        centred: Which columns are such differences, where a small remainder is not rounding error.
    """

    matrix: Sparse
    centred: Array

    @classmethod
    def of(cls, problem: Problem, coefficients: Array) -> "Centring | None":
        """None if the design needs none."""
        if not any(part.has_remote_covariate for part in problem.parts):
            return None
        whole = problem.evenly_weighted()
        even = row_problem(live_rows(whole, coefficients), problem.free)
        state = even.evaluate(np.zeros(problem.size))
        if problem.size > DENSE_INFERENCE_SIZE:
            aliases = sparse.csr_array((problem.size, 0))
            pivots, weak = _nearly_parallel(state.information, problem.free)
        else:
            solver = factorise(even, state, "dense")
            assert isinstance(solver, DenseSolver)
            (pivots, weak), aliases = solver.weak_directions(), solver.null_space()
        positions, columns = np.r_[pivots, pivots_of(aliases)], sparse.hstack([weak, aliases])
        centred = np.isin(np.arange(problem.size), pivots)
        return cls(with_columns(problem.size, positions, columns), centred)

    def rows(self, rows: Sparse) -> Sparse:
        """Gradients in the new coordinates."""
        exact, rough = (self.matrix.multiply(c).tocsr() for c in (self.centred, ~self.centred))
        return clean_product(rows, exact, ROUNDING) + clean_product(rows, rough)


def _nearly_parallel(information: Information, free: Array) -> tuple[Array, Sparse]:
    """Where a dense factorisation would cost too much: columns that one other all but equals."""
    pairs, diagonal = sparse.tril(information.sparse(), -1, "coo"), information.diagonal
    later, earlier = pairs.row, pairs.col
    cosine = ratio(pairs.data**2, diagonal[later] * diagonal[earlier])
    near = np.flatnonzero((cosine > 1 - DOUBTFUL_PIVOT) & free[later] & free[earlier])
    near = near[~np.isin(earlier[near], later[near])]
    near = near[np.unique(later[near], return_index=True)[1]]
    slopes = sparse.diags_array(pairs.data[near] / diagonal[earlier[near]])
    changes = unit_rows(later[near], len(free)) - slopes @ unit_rows(earlier[near], len(free))
    return later[near], sparse.csr_array(changes.T)


@dataclass(frozen=True, eq=False)
class Runaways:
    """Coefficients that ran off along a curve until no remaining cell felt them.

    Attributes:
        held: One coefficient for each direction, which stays at its finite stand-in.
        directions: By column, the curves' tangents, each as long as the way that it has come.
        signs: 1 for a direction that the limit must follow, and 0 for one that it leaves free.
        is_true: Which tangents are accurate enough to say what becomes of a predictor.
        units: For each coefficient, a change that mattered before any ran off.
        aliased: The coefficients that were free to move even then, or have no effect now.
        origin: The coefficients at that time, and `aliases` the null space there.
    """

    held: Array
    directions: Sparse
    signs: Array
    is_true: Array
    units: Array
    aliased: Array
    origin: Array | None = None
    aliases: Sparse | None = None

    @classmethod
    def none(cls, size: int) -> "Runaways":
        nothing = np.zeros(size)
        return cls(
            nothing > 0, sparse.csr_array((size, 0)), nothing[:0], nothing[:0], nothing, nothing > 0
        )

    def __bool__(self) -> bool:
        return bool(len(self.signs))

    def carried(self, basis: Sparse, sizes: Array) -> Sparse:
        """An alias such as the strengths' level takes along those that have run off.

        Args:
            sizes: What effect each coefficient still has.
        """
        if self.aliases is None or not (0 < basis.shape[1] * len(self.held) < MOST_CARRIED):
            return basis
        gone = self.held | (sizes < 1e-6 * np.median(sizes))
        aliases = self.aliases[:, np.unique(self.aliases[gone].indices)[:50]].toarray()
        # To keep one where it is held, the alias moves it back along its curve.
        own, pivots = basis.toarray(), self.directions[self.held]
        back = pivots.T @ ratio(aliases[self.held], pivots.power(2).sum(axis=1)[:, None])
        kept = aliases - self.directions @ back
        kept, felt = kept * sizes[:, None], own * sizes[:, None]
        mixtures = np.linalg.lstsq(kept, felt)[0]
        is_same = np.abs(kept @ mixtures - felt).max(axis=0) < 1e-5 * np.abs(felt).max(axis=0)
        return sparse.csr_array(np.where(is_same, (aliases @ mixtures).round(9), own))

    def rates(self, gradients: Sparse, unit: float | None) -> Sparse:
        """What converges along a curve still moves a little at the stand-in, which counts as 0.

        Args:
            unit: A change that matters in the quantities, if they are predictors.
        """
        directions, aliased = (
            self.directions,
            sparse.csr_array((gradients.shape[0], len(self.signs))),
        )
        if unit is None:
            # Far out, an alias may hardly move a parameter that it leaves quite undetermined.
            free = scale_rows(sparse.csr_array(directions.multiply(self.signs == 0)), self.aliased)
            aliased = clean_product(gradients, free, 1e-3)
        directions = sparse.csr_array(
            directions.multiply(self.signs if unit is None else self.is_true)
        )
        rates = clean_product(gradients, directions, ROUNDING)
        least = abs(gradients) @ self.units if unit is None else np.full(rates.shape[0], unit)
        rates.data *= np.abs(rates.data) > STILL * np.repeat(least, np.diff(rates.indptr))
        return without_noise(rates + aliased, abs(rates))


@dataclass(frozen=True, eq=False)
class Directions:
    """Aliases and directions of recession, and then the tangents of any runaways.

    Attributes:
        basis: The former by column, in the coordinates of `centring` if there is one.
    """

    basis: Sparse
    centring: Centring | None = None
    runaways: Runaways | None = None

    @classmethod
    def of(
        cls,
        problem: Problem,
        coefficients: Array,
        method: str,
        centring: Centring | None,
        runaways: Runaways | None = None,
    ) -> "Directions":
        even = (problem.holding(runaways.held).steep() if runaways else problem).pattern()
        if centring:
            even = row_problem(centring.rows(live_rows(even, coefficients)), even.free)
        state = even.evaluate(coefficients)
        basis = factorise_for_inference(even, state, method).null_space()
        if runaways and not centring:
            basis = runaways.carried(basis, np.sqrt(state.information.magnitude))
        return cls(basis, centring, runaways)

    @property
    def count(self) -> int:
        return self.basis.shape[1] + (len(self.runaways.signs) if self.runaways else 0)

    @cached_property
    def matrix(self) -> Sparse:
        """By column, in the coefficients' own coordinates."""
        flat = self.basis
        if self.centring:
            flat = clean_product(self.centring.matrix, flat, ROUNDING)
        return sparse.hstack([flat, self.runaways.directions], "csr") if self.runaways else flat

    @property
    def bounds(self) -> Sparse:
        """Rows that are negative along every way to the limit, whichever cells vanish."""
        signs = self.runaways.signs if self.runaways else np.zeros(0)
        return -unit_rows(self.basis.shape[1] + np.flatnonzero(signs), self.count)

    def flat_rates(self, gradients: Sparse) -> Sparse:
        """How fast each quantity moves along each column of the basis, with exact zeros."""
        centred = self.centring.rows(gradients) if self.centring else gradients
        return clean_product(centred, self.basis)

    def rates(self, rows: Sparse, unit: float) -> Sparse:
        """How fast some predictors move in every direction."""
        rates = self.flat_rates(rows)
        return (
            sparse.hstack([rates, self.runaways.rates(rows, unit)], "csr")
            if self.runaways
            else rates
        )


def live_rows(problem: Problem, coefficients: Array) -> Sparse:
    """The design of the live cells in long form, with the strata taken out."""
    pieces = [
        part.anchored_rows(part.at(coefficients), np.flatnonzero(part.live))[0]
        for part in problem.parts
    ]
    rows = sparse.vstack(pieces, "csr")
    return rows[has_entries(rows)]


def row_problem(rows: Sparse, free: Array) -> Problem:
    """A problem whose information is that of some rows, each of weight 1."""
    shape = (1, rows.shape[0])
    part = Part(LinearPredictor(SparseDesign(rows, shape)), GAUSSIAN, np.zeros(shape))
    return Problem((part,), free).evenly_weighted()
