"""Estimates with their limits and variances, for any quantity given by its gradient."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from loglin.engine.arrays import (
    ROUNDING,
    Array,
    Sparse,
    clean_product,
    has_entries,
    less_product,
    quadratic_forms,
    ratio,
    row_blocks,
    scale_rows,
    symmetrised,
    unit_rows,
)
from loglin.engine.dense_solver import DenseSolver
from loglin.engine.directions import Directions
from loglin.engine.graded_solver import GradedSolver
from loglin.engine.part import Part
from loglin.engine.solution import Solution
from loglin.engine.solvers import Solver
from loglin.errors import LimitError
from loglin.inference.chart import Chart
from loglin.inference.divergence import Divergence
from loglin.inference.many_errors import many_variances
from loglin.inference.quasi import widest
from loglin.inference.way import Way

# Many variances at once need a dense factorisation, of 800 MB at this size.
MOST_DENSE_PARAMETERS = 10_000
MOST_ITERATIVE_VARIANCES = 500
BATCH_ENTRIES = 4_000_000


class RobustErrors(Protocol):
    """What takes the place of the model's variances, for estimable quantities."""

    @property
    def is_robust(self) -> bool: ...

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
        is_observed: Whether variances come from the observed information, not the expected.
    """

    solution: Solution
    names: list[str]
    dispersion: float = 1.0
    df: float = np.inf
    chart: Chart | None = None
    sandwich: RobustErrors | None = None
    is_observed: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def is_robust(self) -> bool:
        return bool(self.sandwich and self.sandwich.is_robust)

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def values(self) -> Array:
        """Finite coefficients that give the fitted values of every cell that was not dropped."""
        return self.chart.values if self.chart else self.solution.coefficients

    @property
    def data_part(self) -> Part:
        """A regression's rows, as a function of the reported parameters."""
        return self.solution.problem.parts[0]

    def push(self, directions: Sparse) -> Sparse:
        """Columns of changes in the fitted parameters, as changes in the reported ones."""
        if self.chart is None:
            return directions
        along = clean_product(self.chart.gauges, directions)
        return less_product(directions, self.chart.moves, along)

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
        basis.resize((self.size, self.solution.cone.width))
        return basis

    def rates(self, gradients: Sparse, unit: float | None = None) -> Sparse:
        """How fast each quantity moves in each coordinate of the solution's cone.

        `unit` is a change that matters in quantities that are predictors.
        """
        rates = self._flat_rates(self.solution.directions, gradients)
        if runaways := self.solution.runaways:
            if unit is not None:
                rates.data *= np.abs(rates.data) > self.solution.flat_noise[rates.indices]
            reported = replace(runaways, directions=self.push(runaways.directions))
            if self.chart and unit is None:
                gauged = abs(self.chart.moves) @ (abs(self.chart.gauges) @ runaways.units)
                reported = replace(reported, units=runaways.units + gauged * (runaways.units > 0))
            rates = sparse.hstack([rates, reported.rates(gradients, unit)], "csr")
        rates.resize((rates.shape[0], self.solution.cone.width))
        return rates

    def _flat_rates(self, directions: Directions, gradients: Sparse) -> Sparse:
        """A quantity that the chart leaves alone takes no rounding error from it."""
        rates = directions.flat_rates(gradients)
        if self.chart is None or not (along := clean_product(gradients, self.chart.moves)).nnz:
            return rates
        return less_product(rates, along, directions.flat_rates(self.chart.gauges))

    def limits(self, gradients: Sparse, unit: float | None = None) -> Array:
        """0 for an estimable quantity, 1 or -1 for an infinite one, NaN for an undetermined one."""
        limits = self.solution.cone.signs(self.rates(gradients, unit))
        if unit is None and self.solution.is_limit and self.solution.problem.may_saturate:
            # A tangent also moves what only converges to 0, and may miss what runs off slowly.
            # For a ratio, such as a scaled contrast, this product is 0 but for rounding.
            noise = ROUNDING * (abs(gradients) @ np.abs(self.values))
            is_returning = limits * (gradients @ self.values) < -noise
            is_loose = self._has_run_off(gradients) | self._is_slipping(gradients)
            limits[is_returning | (limits == 0) & is_loose] = np.nan
            limits[self._rest_on_false_limits(gradients, np.abs(limits) == 1)] = np.nan
        if unit is None and self._are_adrift.any():
            is_lone = np.diff(gradients.indptr) == 1
            limits[is_lone & (abs(gradients) @ self._are_adrift > 0)] = np.nan
        return limits

    @cached_property
    def _are_adrift(self) -> Array:
        """A stand-in need not show every way in which a parameter is free to move."""
        is_curved = self.solution.is_limit and self.solution.problem.may_saturate
        return self._divergence.is_idle | (is_curved and self.aliased)

    def _rest_on_false_limits(self, gradients: Sparse, is_infinite: Array) -> Array:
        used, is_false = np.unique(gradients[is_infinite].indices), np.zeros(self.size)
        if len(used) and len(used := used[self._divergence.in_doubt[used]]):
            signs = self.solution.cone.signs(self.rates(unit_rows(used, self.size)))
            for index, sign in zip(used, signs, strict=True):
                is_false[index] = abs(sign) == 1 and self._divergence.is_false(index, sign)
        return is_infinite & (abs(gradients) @ is_false > 0)

    @cached_property
    def _divergence(self) -> Divergence:
        return Divergence(self.solution)

    def _has_run_off(self, gradients: Sparse) -> Array:
        origin = self.solution.before_limit
        scale = abs(gradients) @ (self.solution.runaways.units + np.abs(origin))
        travel = np.abs(gradients @ (self.values - origin))
        return (travel > 1e3 * scale) & bool(self.solution.runaways)

    def _is_slipping(self, gradients: Sparse) -> Array:
        """What seems to stay while its variance soars may be diverging too slowly to see."""
        soars = self.way.soars(gradients)
        return soars & (abs(gradients) @ self._moving == 0) if soars.any() else soars

    @cached_property
    def _moving(self) -> Array:
        return has_entries(self.rates(sparse.eye_array(self.size, format="csr")))

    def rests_on_walls(self, gradients: Sparse) -> Array:
        """Which quantities only means at an end of their range determine. They have no error."""
        if not self.solution.walled:
            return np.zeros(gradients.shape[0], dtype=bool)
        free = Directions(
            unit_rows(np.flatnonzero(self.solution.problem.free), self.size).T.tocsr()
        )
        moved, estimated = (self._flat_rates(d, gradients) for d in (self.solution.room, free))
        return has_entries(estimated) & ~has_entries(moved)

    @cached_property
    def _off_walls(self) -> "Estimates | None":
        """The same without the cells on walls, if there are any.

        Their expected information is infinite, but their log-likelihood has no curvature to hold
        an estimate against a move off the wall.
        """
        solution = self.solution
        if not solution.walled:
            return None
        parts = solution.problem.without(list(solution.walled)).parts
        return replace(self, solution=replace(solution.of_parts(parts), is_graded=True))

    def lacks_error(self, gradients: Sparse) -> Array:
        """Which quantities the walls determine, or nothing else does.

        Robust errors would take means on a wall for known, so they are all lacking.
        """
        on_edge = self.solution.on_edge
        if (self.sandwich and self.solution.walled) or (
            on_edge is not None and (self.sandwich or self.is_observed)
        ):
            return np.ones(gradients.shape[0], dtype=bool)
        if on_edge is not None:
            return abs(gradients) @ on_edge > 0
        lacking = self.rests_on_walls(gradients)
        if inner := self._off_walls:
            lacking |= has_entries(inner._flat_rates(inner.solution.directions, gradients))
        return lacking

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
        shown = np.where(self.without_effect | self._divergence.is_idle, np.nan, self.values)
        if self.solution.plain is not None:
            # What only this fit leaves undetermined may be on its way to a limit.
            shown[self.aliased & ~has_entries(self.push(self.solution.model_aliases))] = np.nan
        if not self.solution.is_limit:
            return shown
        every, limits = sparse.eye_array(self.size, format="csr"), np.zeros(self.size)
        limits[~self.aliased] = self.limits(every[~self.aliased])
        if self.aliased.any():
            # No aliased parameter has to diverge, but those that the limit moves can't all stay.
            rates = self.rates(every[self.aliased])
            sizes = np.sqrt(self.solution.alias_information.magnitude[self.aliased])
            trend = self.solution.cone.gentlest(scale_rows(rates, ratio(sizes, sizes.max())))
            moved = has_entries(clean_product(rates, sparse.csr_array(trend[:, None]), 1e-6))
            moved |= self._has_run_off(every[self.aliased]) | self._cancel[self.aliased]
            limits[self.aliased] = np.where(moved, np.nan, 0)
        return with_limits(shown, limits)

    @property
    def _cancel(self) -> Array:
        """Which parameters are large only to make up for others, on a curve to a limit."""
        problem, state = self.solution.problem, self.solution.state
        has_grown = np.abs(state.coefficients) > 10 * (1 + np.abs(self.solution.before_limit))
        return has_grown & (state.contributions > 1e4 * problem.magnitude)

    def standard_errors(self, chosen: Array) -> Array:
        """Those of some parameters, by position."""
        return self.evaluate(unit_rows(chosen, self.size))[1]

    def evaluate(self, gradients: Sparse, values: Array | None = None) -> tuple[Array, Array]:
        """Estimates and standard errors of linear quantities, or of others given their values."""
        limits = self.limits(gradients)
        errors = np.full(len(limits), np.nan)
        errors[limits == 0] = np.sqrt(self.variances(gradients[limits == 0]))
        errors[self.way.is_pinched(gradients)] = np.nan
        return with_limits(gradients @ self.values if values is None else values, limits), errors

    @cached_property
    def way(self) -> Way:
        names, chart = self.names, self.chart
        return Way(self.solution, lambda at: Estimates(at, names, chart=chart).variances)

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
        variances = np.zeros(gradients.shape[0])
        if self.sandwich:
            variances = self.sandwich.variances(self, gradients, levels)
        elif self._off_walls:
            variances = self._off_walls.variances(gradients)
        elif self.are_many(len(variances)) and not self.is_observed:
            none = sparse.csr_array((0, self.size))
            _, moves, gauges = self.chart or (None, none.T, none)
            variances = many_variances(self.solution, gradients, gradients @ moves, gauges)
            variances *= self.dispersion
        elif len(variances) > self.size and not self.solution.is_graded:
            variances = quadratic_forms(gradients, self.generalised_covariance())
        else:
            for batch, columns, solved in self.solved_in_batches(gradients):
                variances[batch] = self.dispersion * np.einsum("ij,ij->j", columns, solved)
        if levels is not None and not self.sandwich:
            variances = np.maximum(variances, 0) + self.dispersion * levels.data**2
        return np.where(self.lacks_error(gradients), np.nan, np.maximum(variances, 0))

    def are_many(self, count: int) -> bool:
        """Whether that many quantities can have variances, but no covariance matrix."""
        return count > MOST_ITERATIVE_VARIANCES and self.size > MOST_DENSE_PARAMETERS

    def covariance(self, gradients: Sparse) -> Array:
        """NaN in the rows and columns of what is not estimable, or has no error."""
        return widest(self.covariances(gradients))

    def covariances(self, gradients: Sparse) -> list[Array]:
        """The rival estimates of `covariance`, of which only crossed clusters give several."""
        count = gradients.shape[0]
        _refuse_dense(count, f"A covariance matrix of {count:,} quantities")
        if self.is_robust or not self.sandwich:
            self._solver_for(count)
        estimable, found = (self.limits(gradients) == 0) & ~self.lacks_error(gradients), []
        if estimable.all():
            return self._covariances(gradients)
        for block in self._covariances(gradients[estimable]):
            found.append(np.full((count, count), np.nan))
            found[-1][np.ix_(estimable, estimable)] = block
        return found

    def generalised_covariance(self, chosen: Array | None = None) -> Array:
        """Of some parameters, or of all; only its estimable combinations mean anything."""
        rows = unit_rows(np.arange(self.size) if chosen is None else chosen, self.size)
        return self.generalised(rows)

    def generalised(self, gradients: Sparse) -> Array:
        """The same for any quantities."""
        _refuse_dense(count := gradients.shape[0], f"A covariance matrix of {count:,} quantities")
        return widest(self._covariances(gradients, check=False))

    def _covariances(self, gradients: Sparse, check: bool = True) -> list[Array]:
        if self.sandwich:
            products = self.sandwich.covariances(self, gradients, check)
        elif (found := self._by_inverting(gradients)) is not None:
            return [found]
        else:
            columns, solved = (self._off_walls or self).solved(gradients)
            products = [self.dispersion * (columns.T @ solved)]
        return [symmetrised(product, 0.5) for product in products]

    def _by_inverting(self, gradients: Sparse) -> Array | None:
        """The covariance of many quantities, where that is the quicker way."""
        count, chart = gradients.shape[0], self.chart
        is_worth = count > max(MOST_ITERATIVE_VARIANCES, self.size / 4) and not self._off_walls
        if not (is_worth and isinstance(solver := self._solver_for(count), DenseSolver)):
            return None
        found = solver.between(gradients)
        if chart:
            along, solved = (
                (gradients @ chart.moves).toarray(),
                solver.solve(chart.gauges.T.toarray()),
            )
            cross = gradients @ solved - along @ (chart.gauges @ solved) / 2
            for block in row_blocks(count):
                found[block] -= along[block] @ cross.T + cross[block] @ along.T
        found *= self.dispersion
        return found

    def solved(self, gradients: Sparse) -> tuple[Array, Array]:
        """Columns of gradients in the fitted parameters, and the information solved with them."""
        solver, columns = self._solver_for(gradients.shape[0]), self.pull(gradients)
        return columns, solver.solve(columns)

    def pulls(self, gradients: Sparse, scores: Array) -> Array:
        """Quantities by columns of scores: how far each score would move each."""
        moves = self._solver_for(gradients.shape[0]).solve(scores)
        if self.chart:
            moves -= self.chart.moves @ (self.chart.gauges @ moves)
        return gradients @ moves

    @property
    def by_model(self) -> "Estimates":
        """With the inverse of the expected information for its covariance."""
        return replace(self, sandwich=None, dispersion=1.0, is_observed=False)

    def covariance_with(self, gradient: Sparse) -> Array:
        """By the information: that of each parameter with one quantity."""
        solved = self.push(sparse.csr_array(self.solved(gradient)[1]))
        return self.dispersion * solved.toarray()[:, 0]

    def solved_in_batches(self, gradients: Sparse) -> Iterator[tuple[slice, Array, Array]]:
        count, step = gradients.shape[0], max(1, BATCH_ENTRIES // max(self.size, 1))
        solver = self._solver_for(count)
        for start in range(0, count, step):
            columns = self.pull(gradients[start : start + step])
            yield slice(start, start + step), columns, solver.solve(columns)

    def _solver_for(self, count: int) -> Solver | GradedSolver:
        if count > MOST_ITERATIVE_VARIANCES:
            _refuse_dense(self.size, f"Finding {count:,} variances among {self.size:,} parameters")
        solver = self.solution.observed_solver if self.is_observed else self.solution.solver
        many = count > min(self.size, 50 + self.size**2 / 200_000, MOST_ITERATIVE_VARIANCES)
        if many and not isinstance(solver, DenseSolver):
            return (
                self.solution.dense.observed_solver
                if self.is_observed
                else self.solution.dense.solver
            )
        return solver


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
