"""What one division of the data into independent units says about the errors.

A fit is drawn towards each unit, so its residuals understate its errors. Multiplying them by
(I - H)^(-1/2), with H the unit's block of the hat matrix, undoes that exactly where the model's
variances hold (Bell and McCaffrey 2002, Survey Methodology 28). Where H is 1 nothing is left to
correct: the fit there rests on the one unit, and such a row is called lone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, ratio, scale_rows, unit_rows
from loglin.engine.part import Part
from loglin.engine.solution import Solution
from loglin.engine.solvers import DENSE_INFERENCE_SIZE
from loglin.inference.units import Units

LONE = 1 - 1e-7
# Past this leverage along a quantity, corrections made column by column can't be trusted.
NEARLY_LONE = 0.9
BATCH_ENTRIES = 2_000_000
# What exact leverages may cost beyond a few passes over the design, and exact degrees of freedom
# for all the parameters together.
MOST_OPERATIONS = 5e9
MOST_BLOCK_ENTRIES, MOST_ENTRIES = 1e7, 3e6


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
        is_exact = size <= DENSE_INFERENCE_SIZE and _is_affordable(units)
        found = (cls._exactly if is_exact else cls._by_column)(units, solution, priors)
        return replace(
            found,
            lone=sparse.vstack([found.lone, strata], "csr"),
            directions=sparse.hstack([found.directions, strata.T], "csr"),
        )

    @classmethod
    def _exactly(cls, units: Units, solution: Solution, priors: list[Part]) -> "Clustering":
        inverse = _inverse(solution, [])
        units, leverage = _diagonalised(units, _inverse(solution, priors) if priors else inverse)
        is_lone = leverage >= LONE
        lone = units.rows[is_lone]
        if is_lone.any():
            units, leverage = units.take(~is_lone), leverage[~is_lone]
        if priors:
            units, leverage = _diagonalised(units, inverse)
        leverage = leverage.clip(0, LONE)
        units = replace(units, residuals=units.residuals / np.sqrt(1 - leverage))
        directions = sparse.csr_array(_times_inverse(lone, inverse).T)
        return cls(units, lone, directions, leverage, inverse)

    @classmethod
    def _by_column(cls, units: Units, solution: Solution, priors: list[Part]) -> "Clustering":
        problem, width = solution.problem, units.rows.shape[1]
        by_priors = problem.of_parts(priors)
        whole, estimated = np.ones(width), np.ones(width)
        whole[: problem.size] = problem.evaluate(solution.coefficients).information.diagonal
        estimated[: problem.size] = problem.free & ~solution.runaways.held
        own = whole.copy()
        own[: problem.size] -= by_priors.evaluate(solution.coefficients).information.diagonal
        shares = _column_shares(units, np.maximum(own, 0) * estimated)
        columns = np.unique(shares.indices[shares.data >= LONE])
        lengths = np.sqrt(own[columns])
        picks = unit_rows(columns, width).T
        lone = (units.rows @ (picks / lengths)).T @ units.rows
        directions = sparse.csr_array(picks * (lengths / whole[columns]))
        whole[columns] = 0
        corrected = _corrected_by_column(units, whole * estimated)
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


def _is_affordable(units: Units) -> bool:
    """Whether to hold each unit as a dense block."""
    heights, widths = (sizes.astype(float) for sizes in units.shapes)
    ranks, entries = np.minimum(heights, widths), units.rows.nnz
    return bool(
        heights @ widths <= MOST_BLOCK_ENTRIES + 4 * entries
        and (heights * widths) @ ranks <= MOST_OPERATIONS + 100 * entries
        and widths @ widths <= MOST_OPERATIONS / 10 + 100 * entries
    )


def _diagonalised(units: Units, inverse: Array) -> tuple[Units, Array]:
    """The same units, turned so that each block of the hat matrix is diagonal; and that diagonal.

    `inverse` is that of the parameters' information.
    """
    size, padded = len(inverse), np.pad(inverse, (0, 1))
    pieces = [(units.rows[:0], np.zeros(0), np.zeros(0, dtype=int), np.zeros(0))]
    for members, columns, block in _dense_blocks(units):
        if block.shape[1] > block.shape[2]:
            block = np.asarray(np.linalg.qr(block, mode="r"))[:, :-1]
        rows, at = block[..., :-1], np.minimum(columns, size)
        shared = at[:1] if (at == at[0]).all() else at
        solved = (
            rows @ padded[shared[:, :, None], shared[:, None, :]] + rows * (at == size)[:, None]
        )
        hat = solved @ rows.transpose(0, 2, 1) / units.divisors[members, None, None]
        leverage: Array = hat[:, 0]
        if hat.shape[1] > 1:
            leverage, axes = np.linalg.eigh(hat)
            block = axes.transpose(0, 2, 1) @ block
        unit, row = np.nonzero(block[..., :-1].any(axis=2))
        kept, width = block[unit, row], columns.shape[1]
        entries = kept[:, :-1].ravel(), columns[unit].ravel(), np.arange(len(unit) + 1) * width
        turned = sparse.csr_array(entries, shape=(len(unit), units.rows.shape[1]))
        turned.eliminate_zeros()
        pieces.append((turned, kept[:, -1].copy(), members[unit], leverage[unit, row]))
    matrices, *vectors = zip(*pieces, strict=True)
    residuals, owner, leverage = map(np.concatenate, vectors)
    return Units(sparse.vstack(matrices, "csr"), residuals, owner, units.copies), leverage


def _dense_blocks(units: Units) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of units of about one shape: their numbers, columns, and rows beside residuals."""
    (heights, widths), used = units.shapes, units.squares
    order, first_row = np.argsort(units.owner, kind="stable"), np.cumsum(heights) - heights
    classes = np.ceil(4 * np.log2(np.maximum([heights, widths], 1))).T @ [1000, 1]
    for kind in np.unique(classes[widths > 0]):
        alike = np.flatnonzero((classes == kind) & (widths > 0))
        height, width = heights[alike].max(), widths[alike].max()
        step = max(1, BATCH_ENTRIES // (width * max(height, width)))
        for members in np.split(alike, range(step, len(alike), step)):
            unit, row = np.nonzero(np.arange(height) < heights[members, None])
            chosen = order[first_row[members][unit] + row]
            filled = np.arange(width) < widths[members, None]
            columns = np.zeros(filled.shape, dtype=used.indices.dtype)
            columns[filled] = used[members].indices
            entries = units.rows[chosen].tocoo()
            # An entry's column among its own unit's, found for all the units in one search.
            stride, (holder, place) = np.int64(used.shape[1]), np.nonzero(filled)
            wanted = unit[entries.row] * stride + entries.col
            found = np.searchsorted(holder * stride + columns[filled], wanted)
            block = np.zeros((len(members), height, width + 1))
            block[unit[entries.row], row[entries.row], place[found]] = entries.data
            block[unit, row, -1] = units.residuals[chosen]
            yield members, columns, block


def _column_shares(units: Units, information: Array) -> Sparse:
    """Units by columns: the leverage that each would have if that column were the only one."""
    squares = scale_rows(units.squares, 1 / units.divisors)
    squares.data = ratio(squares.data, information[squares.indices])
    return squares


def _corrected_by_column(units: Units, information: Array) -> Units:
    """The correction for each column alone, summed. It is exact where they are orthogonal."""
    steps = _column_shares(units, information)
    gains = np.where(steps.data < LONE, 1 - steps.data, 1) ** -0.5
    steps.data = ratio(gains - 1, units.squares.data)
    moves = sparse.csr_array(steps.multiply(units.sums(units.residuals) @ units.rows))
    moves.sort_indices()
    entries = units.rows.tocoo()
    changes = entries.data * np.ravel(moves[units.owner[entries.row], entries.col])
    corrections = np.bincount(entries.row, changes, len(units.owner))
    return replace(units, residuals=units.residuals + corrections)
