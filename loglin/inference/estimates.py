"""Estimates with their limits and variances, for any quantity given by its gradient."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from loglin.engine.arrays import (
    Array,
    Sparse,
    clean_product,
    has_entries,
    quadratic_forms,
    unit_rows,
    without_noise,
)
from loglin.engine.dense_solver import DenseSolver
from loglin.engine.solution import Solution
from loglin.engine.solvers import Solver
from loglin.errors import LimitError
from loglin.inference.quasi import widest

# Many variances at once need a dense factorisation, of 800 MB at this size.
MOST_DENSE_PARAMETERS = 10_000
MOST_ITERATIVE_VARIANCES = 500
BATCH_ENTRIES = 4_000_000


class Chart(NamedTuple):
    """Reported parameters whose derivative in the fitted ones is `identity - moves @ gauges`."""

    values: Array
    moves: Sparse
    gauges: Sparse

    def after(self, earlier: "Chart | None") -> "Chart":
        """This chart applied to the values of an earlier one."""
        if earlier is None:
            return self
        gauges = self.gauges - (self.gauges @ earlier.moves) @ earlier.gauges
        moves = sparse.hstack([self.moves, earlier.moves], "csr")
        return Chart(self.values, moves, sparse.vstack([gauges, earlier.gauges], "csr"))


class RobustErrors(Protocol):
    """What takes the place of the model's variances, for estimable quantities."""

    @property
    def adjusts_df(self) -> bool: ...

    def variances(
        self, estimates: "Estimates", gradients: Sparse, levels: Sparse | None
    ) -> Array: ...

    def covariances(
        self, estimates: "Estimates", gradients: Sparse, check: bool
    ) -> list[Array]: ...

    def degrees_of_freedom(self, estimates: "Estimates", gradients: Sparse) -> Array: ...


@dataclass(frozen=True, eq=False)
class Estimates:
    """The fitted parameters, as they are reported.

    A quantity is given by its gradient, a sparse row with an entry for each parameter.

    Attributes:
        df: The degrees of freedom of t statistics; infinite where the dispersion is known.
            Robust errors may give each quantity its own, so ask `degrees_of_freedom`.
    """

    solution: Solution
    names: list[str]
    dispersion: float = 1.0
    df: float = np.inf
    chart: Chart | None = None
    sandwich: RobustErrors | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def values(self) -> Array:
        """Finite coefficients that give the fitted values of every cell that was not dropped."""
        return self.chart.values if self.chart else self.solution.coefficients

    def push(self, directions: Sparse) -> Sparse:
        """Columns of changes in the fitted parameters, as changes in the reported ones."""
        if self.chart is None:
            return directions
        moves, along = self.chart.moves, clean_product(self.chart.gauges, directions)
        return without_noise(directions - moves @ along, abs(directions) + abs(moves) @ abs(along))

    def pull(self, gradients: Sparse) -> Array:
        """Dense columns of gradients in the fitted parameters."""
        columns = gradients.T.toarray()
        return (
            columns - self.chart.gauges.T @ (self.chart.moves.T @ columns)
            if self.chart
            else columns
        )

    @cached_property
    def undetermined(self) -> Sparse:
        """The directions that the data leave free, in the coordinates of the solution's cone."""
        basis = self.push(self.solution.null_space).copy()
        basis.resize((self.size, self.solution.cone.bounds.shape[1]))
        return basis

    def limits(self, gradients: Sparse) -> Array:
        """0 for an estimable quantity, 1 or -1 for an infinite one, NaN for an undetermined one."""
        return self.solution.cone.signs(clean_product(gradients, self.undetermined))

    @cached_property
    def aliased(self) -> Array:
        """Which parameters no response, whatever it was, could have determined."""
        return has_entries(self.push(self.solution.aliases))

    @cached_property
    def without_effect(self) -> Array:
        """Which parameters change no fitted value, even alone."""
        information = self.solution.state.information
        flat = self.solution.problem.free & (information.diagonal <= 1e-13 * information.magnitude)
        return flat & self.aliased if flat.any() else flat

    @cached_property
    def parameters(self) -> Array:
        """The values to show. An aliased one shows one of the many that fit equally well."""
        shown = np.where(self.without_effect, np.nan, self.values)
        if self.solution.has_dropped_cells:
            cone = self.solution.cone
            trend = clean_product(self.undetermined, sparse.csr_array(cone.interior[:, None]))
            limits = np.sign(trend.toarray().ravel())
            limits[~self.aliased] = cone.signs(self.undetermined[~self.aliased])
            shown = with_limits(shown, limits)
        return np.where(self.solution.faded, np.copysign(np.inf, self.values), shown)

    def runaway(self, gradients: Sparse) -> Array:
        """What the faded coefficients add to each quantity in the limit; 0 if it has none."""
        return gradients @ np.where(self.solution.faded, self.parameters, 0)

    def standard_errors(self, chosen: Array) -> Array:
        """Those of some parameters, by position."""
        errors = self.evaluate(unit_rows(chosen, self.size))[1]
        return np.where(self.solution.faded[chosen], np.nan, errors)

    def evaluate(self, gradients: Sparse, values: Array | None = None) -> tuple[Array, Array]:
        """Estimates and standard errors of linear quantities, or of others given their values."""
        limits = self.limits(gradients)
        errors = np.full(len(limits), np.nan)
        errors[limits == 0] = np.sqrt(self.variances(gradients[limits == 0]))
        return with_limits(gradients @ self.values if values is None else values, limits), errors

    def degrees_of_freedom(self, gradients: Sparse) -> Array | float:
        """Those of t statistics: one number for all, or one for each quantity."""
        if not (self.sandwich and self.sandwich.adjusts_df):
            return self.df
        estimable, df = self.limits(gradients) == 0, np.full(gradients.shape[0], np.nan)
        df[estimable] = self.sandwich.degrees_of_freedom(self, gradients[estimable])
        return df

    def variances(self, gradients: Sparse, levels: Sparse | None = None) -> Array:
        """Those of estimable quantities.

        `levels` adds to each a multiple of one eliminated stratum's standardised mean predictor.
        """
        if self.sandwich:
            return np.maximum(self.sandwich.variances(self, gradients, levels), 0)
        variances = np.zeros(gradients.shape[0])
        if len(variances) > self.size:
            variances = quadratic_forms(gradients, self.generalised_covariance())
        else:
            for batch, columns, solved in self.solved_in_batches(gradients):
                variances[batch] = self.dispersion * np.einsum("ij,ij->j", columns, solved)
        return np.maximum(variances, 0) + (
            0 if levels is None else self.dispersion * levels.data**2
        )

    def covariance(self, gradients: Sparse) -> Array:
        """NaN in the rows and columns of what is not estimable, or has no error."""
        return widest(self.covariances(gradients))

    def covariances(self, gradients: Sparse) -> list[Array]:
        """The rival estimates of `covariance`, of which only crossed clusters give several."""
        count = gradients.shape[0]
        _refuse_dense(count, f"A covariance matrix of {count:,} quantities")
        self._solver_for(count)
        estimable, found = self.limits(gradients) == 0, []
        for block in self._covariances(gradients[estimable]):
            found.append(np.full((count, count), np.nan))
            found[-1][np.ix_(estimable, estimable)] = block
        return found

    def generalised_covariance(self) -> Array:
        """Of all the parameters; only its estimable combinations mean anything."""
        return widest(self._covariances(sparse.eye_array(self.size, format="csr"), check=False))

    def _covariances(self, gradients: Sparse, check: bool = True) -> list[Array]:
        if self.sandwich:
            products = self.sandwich.covariances(self, gradients, check)
        else:
            columns, solved = self.solved(gradients)
            products = [self.dispersion * (columns.T @ solved)]
        return [(product + product.T) / 2 for product in products]

    def solved(self, gradients: Sparse) -> tuple[Array, Array]:
        """Columns of gradients in the fitted parameters, and the information solved with them."""
        solver, columns = self._solver_for(gradients.shape[0]), self.pull(gradients)
        return columns, solver.solve(columns)

    def solved_in_batches(self, gradients: Sparse) -> Iterator[tuple[slice, Array, Array]]:
        count, step = gradients.shape[0], max(1, BATCH_ENTRIES // max(self.size, 1))
        solver = self._solver_for(count)
        for start in range(0, count, step):
            columns = self.pull(gradients[start : start + step])
            yield slice(start, start + step), columns, solver.solve(columns)

    def _solver_for(self, count: int) -> Solver:
        if count > MOST_ITERATIVE_VARIANCES:
            _refuse_dense(self.size, f"Finding {count:,} variances among {self.size:,} parameters")
        solver = self.solution.solver
        many = count > min(self.size, 50 + self.size**2 / 200_000, MOST_ITERATIVE_VARIANCES)
        return self._dense_solver if many and not isinstance(solver, DenseSolver) else solver

    @cached_property
    def _dense_solver(self) -> Solver:
        return replace(self.solution, method="dense").solver


def _refuse_dense(size: int, request: str) -> None:
    if size > MOST_DENSE_PARAMETERS:
        raise LimitError(
            f"{request} needs a dense matrix of {8 * size**2 / 1e9:,.1f} GB; the limit is "
            f"{MOST_DENSE_PARAMETERS:,} parameters. Ask for up to {MOST_ITERATIVE_VARIANCES} at a "
            "time, with contrast(a, b), estimate(...) or strengths(items=[...]), or for none, with "
            "params or strengths(se=False)."
        )


def with_limits(values: Array, limits: Array) -> Array:
    """Replace finite stand-ins by inf, -inf or NaN."""
    return np.where(limits == 0, values, np.where(limits == 0, 1, limits) * np.inf)
