"""Estimates with their limits and variances, for any quantity given by its gradient."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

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


class Sandwich(NamedTuple):
    """The filling of a sandwich covariance.

    Attributes:
        scores: A row for each independent unit: its score in the fitted parameters.
        levels: Likewise, its pull on the mean predictor of each eliminated stratum.
        clusters: Their number, if the units are clusters.
    """

    scores: Sparse
    levels: Sparse | None
    clusters: int | None


@dataclass(frozen=True, eq=False)
class Estimates:
    """The fitted parameters, as they are reported.

    A quantity is given by its gradient, a sparse row with an entry for each parameter.

    Attributes:
        df: The degrees of freedom of t statistics; infinite where the dispersion is known.
    """

    solution: Solution
    names: list[str]
    dispersion: float = 1.0
    df: float = np.inf
    chart: Chart | None = None
    sandwich: Sandwich | None = None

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

    def variances(self, gradients: Sparse) -> Array:
        """Those of estimable quantities."""
        count, step = gradients.shape[0], max(1, BATCH_ENTRIES // max(self.size, 1))
        solver = self._solver_for(count)
        if count > self.size:
            return np.maximum(quadratic_forms(gradients, self.generalised_covariance()), 0)
        variances = np.zeros(count)
        for start in range(0, count, step):
            columns = self.pull(gradients[start : start + step])
            solved = solver.solve(columns)
            batch = self.dispersion * np.einsum("ij,ij->j", columns, solved)
            if self.sandwich:
                batch = _unless_degenerate(
                    np.einsum("ij,ij->j", solved, self._filling @ solved), batch
                )
            variances[start : start + step] = batch
        return np.maximum(variances, 0)

    @cached_property
    def _filling(self) -> Any:
        """The sum of the outer products of the scores; as an operator where it would be large."""
        assert self.sandwich
        scores = self.sandwich.scores
        if np.sum(np.diff(scores.indptr).astype(float) ** 2) < 1e8:
            return scores.T @ scores
        return aslinearoperator(scores.T) @ aslinearoperator(scores)

    def covariance(self, gradients: Sparse) -> Array:
        """NaN in the rows and columns of what is not estimable."""
        count = gradients.shape[0]
        _refuse_dense(count, f"A covariance matrix of {count:,} quantities")
        solver, estimable = self._solver_for(count), self.limits(gradients) == 0
        covariance = np.full((count, count), np.nan)
        covariance[np.ix_(estimable, estimable)] = self._covariance(gradients[estimable], solver)
        return covariance

    def generalised_covariance(self) -> Array:
        """Of all the parameters; only its estimable combinations mean anything."""
        identity = sparse.eye_array(self.size, format="csr")
        return self._covariance(identity, self._solver_for(self.size), check=False)

    def _covariance(self, gradients: Sparse, solver: Solver, check: bool = True) -> Array:
        columns = self.pull(gradients)
        solved = solver.solve(columns)
        product = self.dispersion * (columns.T @ solved)
        if self.sandwich and solved.size:
            by_model, product = product.diagonal(), solved.T @ (self._filling @ solved)
            product[check & np.isnan(_unless_degenerate(product.diagonal(), by_model))] = np.nan
        return (product + product.T) / 2

    def _solver_for(self, count: int) -> Solver:
        if count > MOST_ITERATIVE_VARIANCES:
            _refuse_dense(self.size, f"Finding {count:,} variances among {self.size:,} parameters")
        solver = self.solution.solver
        many = count > min(self.size, 50 + self.size**2 / 200_000, MOST_ITERATIVE_VARIANCES)
        return self._dense_solver if many and not isinstance(solver, DenseSolver) else solver

    @cached_property
    def _dense_solver(self) -> Solver:
        return replace(self.solution, method="dense").solver


def _unless_degenerate(robust: Array, by_model: Array) -> Array:
    """What rests on one cluster alone has a score of 0 there, which is no measure of its error."""
    return np.where(robust < 1e-12 * by_model, np.nan, robust)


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
