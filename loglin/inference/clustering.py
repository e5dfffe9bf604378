"""What one division of the data into independent units says about the errors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, ratio, unit_rows
from loglin.engine.part import Part
from loglin.engine.solution import Solution
from loglin.engine.solvers import DENSE_INFERENCE_SIZE
from loglin.inference.leverage import (
    BATCH_ENTRIES,
    LONE,
    Units,
    column_shares,
    corrected_by_column,
    diagonalised,
)

# What exact degrees of freedom may cost, for all the parameters together.
MOST_OPERATIONS = 5e9
MOST_ENTRIES = 3e6
# Past this leverage along a quantity, corrections made column by column can't be trusted.
NEARLY_LONE = 0.9


@dataclass(frozen=True, eq=False)
class Clustering:
    """Units with their residuals corrected for leverage, and what rests on one of them alone.

    Attributes:
        lone: Rows whose residuals say nothing, since no other unit could contradict them.
        directions: For each lone row, a column: how its error moves the parameters and strata.
        leverage: That of each row of `units`, if it was found exactly.
        inverse: That of the information, likewise.
    """

    units: Units
    lone: Sparse
    directions: Sparse
    leverage: Array | None = None
    inverse: Array | None = None

    @classmethod
    def of(cls, units: Units, solution: Solution, priors: list[Part]) -> "Clustering":
        """A prior is no witness against a lone row."""
        size = solution.problem.size
        nested = size + np.flatnonzero(_units_by_column(units, size) == 1)
        strata = unit_rows(nested, units.rows.shape[1])
        if len(nested):
            # Residuals sum to 0 there, so leaving these out changes nothing and costs far less.
            rows = units.rows.copy()
            rows.data[np.isin(rows.indices, nested)] = 0
            rows.eliminate_zeros()
            units = replace(units, rows=rows)
        is_exact = size <= DENSE_INFERENCE_SIZE and units.is_affordable
        found = (cls._exactly if is_exact else cls._by_column)(units, solution, priors)
        return replace(
            found,
            lone=sparse.vstack([found.lone, strata], "csr"),
            directions=sparse.hstack([found.directions, strata.T], "csr"),
        )

    @classmethod
    def _exactly(cls, units: Units, solution: Solution, priors: list[Part]) -> "Clustering":
        inverse = _inverse(solution, [])
        units, leverage = diagonalised(units, _inverse(solution, priors) if priors else inverse)
        is_lone = leverage >= LONE
        lone = units.rows[is_lone]
        if is_lone.any():
            units, leverage = units.take(~is_lone), leverage[~is_lone]
        if priors:
            units, leverage = diagonalised(units, inverse)
        leverage = leverage.clip(0, LONE)
        units = replace(units, residuals=units.residuals / np.sqrt(1 - leverage))
        directions = sparse.csr_array(_times_inverse(lone, inverse).T)
        return cls(units, lone, directions, leverage, inverse)

    @classmethod
    def _by_column(cls, units: Units, solution: Solution, priors: list[Part]) -> "Clustering":
        problem, width = solution.problem, units.rows.shape[1]
        by_priors = problem.of_parts(priors)
        whole, estimated = np.ones(width), np.ones(width)
        whole[: problem.size] = solution.state.information.diagonal
        estimated[: problem.size] = problem.free & ~solution.runaways.held
        own = whole.copy()
        own[: problem.size] -= by_priors.evaluate(solution.coefficients).information.diagonal
        shares = column_shares(units, np.maximum(own, 0) * estimated)
        columns = np.unique(shares.indices[shares.data >= LONE])
        lengths = np.sqrt(own[columns])
        picks = unit_rows(columns, width).T
        lone = (units.rows @ (picks / lengths)).T @ units.rows
        directions = sparse.csr_array(picks * (lengths / whole[columns]))
        whole[columns] = 0
        corrected = corrected_by_column(units, whole * estimated)
        return cls(corrected, sparse.csr_array(lone), directions)

    def degrees_of_freedom(self, solved: Array, variances: Array) -> Array:
        """Satterthwaite's, for the quantities whose gradients the information was solved with.

        They are the squared mean of the variance's estimate over half its variance, both where
        the model holds. `variances` are the model's, for a dispersion of 1.
        """
        units, step = self.units, max(1, 4 * BATCH_ENTRIES // max(len(self.units.owner), 1))
        solved = solved * ratio(np.ones(1), np.sqrt(variances))
        wobble = np.zeros(len(variances))
        for start in range(0, len(variances), step):
            influence = self._influence(solved[:, start : start + step])
            shares = self._totals @ influence**2
            between = (
                _between_by_shares(shares, units.divisors[:, None])
                if self._dense_rows is None
                else [self._between(column) for column in influence.T]
            )
            wobble[start : start + step] = (1 / units.divisors) @ shares**2 + between
        with np.errstate(divide="ignore"):
            return np.maximum(1 / wobble, 1)

    def hides_lone_rows(self, solution: Solution, solved: Array, share: float) -> bool:
        """Whether a quantity rests on one unit in a way that no single column shows."""
        size = len(solved)
        shown = self.directions[:size] @ (self.lone[:, :size] @ solved)
        influence = self._influence((solved - shown)[:, None])[:, 0]
        shares = self._totals @ influence**2 / self.units.divisors
        unit = shares.argmax()
        if shares[unit] <= share * (influence @ influence):
            return False
        pull = (influence * (self.units.owner == unit)) @ self.units.rows
        fitted = pull[:size] @ solution.solver.solve(pull[:size]) + pull[size:] @ pull[size:]
        return bool(fitted > NEARLY_LONE * shares[unit] * self.units.divisors[unit] ** 2)

    def _influence(self, solved: Array) -> Array:
        """Rows by quantities: the weight of each row's error in the estimate."""
        strata = self.units.rows.shape[1] - len(solved)
        return self.units.rows @ np.pad(solved, ((0, strata), (0, 0)))

    @cached_property
    def _totals(self) -> Sparse:
        return self.units.sums(np.ones(len(self.units.owner)))

    @cached_property
    def _dense_rows(self) -> tuple[Array, Array] | None:
        """The rows, and their product with the inverse, where those are small enough to use."""
        if self.inverse is None:
            return None
        rows, size, count = self.units.rows, len(self.inverse), len(self.units.copies)
        used = np.flatnonzero(np.bincount(rows.indices, minlength=rows.shape[1]))
        entries = float(rows.shape[0]) * len(used)
        operations = size * (20 * entries + float(count) * len(used) * min(count, len(used)))
        if entries > MOST_ENTRIES or operations > MOST_OPERATIONS:
            return None
        return rows[:, used].toarray(), _times_inverse(rows, self.inverse)[:, used].toarray()

    def _between(self, influence: Array) -> float:
        """The sum of the squared covariances between the terms of different units."""
        assert self._dense_rows and self.leverage is not None
        units, gained = self.units, influence / np.sqrt(1 - self.leverage)
        sums = units.sums(gained / np.sqrt(units.divisors)[units.owner])
        pulls, solved = (sums @ rows for rows in self._dense_rows)
        product = pulls @ solved.T if len(pulls) < pulls.shape[1] else pulls.T @ solved
        within = self._totals @ (self.leverage * gained**2)
        return max(float(np.vdot(product, product.T) - within**2 @ (1 / units.divisors)), 0)


def _between_by_shares(shares: Array, copies: Array) -> Array:
    """As `Clustering._between`, if the quantity were the only parameter."""
    terms = shares**2 / np.maximum(copies - shares, 1 - LONE)
    return np.maximum(terms.sum(axis=0) ** 2 - (terms**2 / copies).sum(axis=0), 0)


def _units_by_column(units: Units, size: int) -> Array:
    """How many units each stratum's column is in."""
    if units.rows.shape[1] == size:
        return np.zeros(0)
    return np.bincount(units.squares.indices, minlength=units.rows.shape[1])[size:]


def _inverse(solution: Solution, without: list[Part]) -> Array:
    parts = (part for part in solution.problem.parts if part not in without)
    solution = solution.of_parts(parts) if without else solution
    return replace(solution, method="dense").solver.solve(np.eye(solution.problem.size))


def _times_inverse(rows: Sparse, inverse: Array) -> Sparse:
    """The strata's own information is the identity."""
    size = len(inverse)
    return sparse.hstack([sparse.csr_array(rows[:, :size] @ inverse), rows[:, size:]], "csr")
