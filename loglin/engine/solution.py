"""A converged fit: finite coefficients, and what the data leave free or send to infinity."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, less_product, pivots_of, unit_rows
from loglin.engine.cone import Cone
from loglin.engine.dense_solver import DenseSolver
from loglin.engine.directions import Centring, Directions, Runaways, live_rows, row_problem
from loglin.engine.graded_solver import GradedSolver
from loglin.engine.information import Information
from loglin.engine.observed import observed
from loglin.engine.part import Part
from loglin.engine.problem import Problem, State
from loglin.engine.recession import recession_bounds
from loglin.engine.solvers import (
    DENSE_INFERENCE_SIZE,
    Solver,
    factorise,
    factorise_for_inference,
    identified,
)
from loglin.engine.sparse_solver import SparseSolver
from loglin.errors import ModelError

# With weights as even as this, the fit's own information shows the aliases as clearly as any.
EVEN_ENOUGH = 1e-5


@dataclass(frozen=True, eq=False)
class Solution:
    """The end of the iterations. Everything beyond the coefficients is computed when first asked.

    Attributes:
        problem: The problem without the cells that infinite estimates fit exactly.
        is_graded: Whether only a `GradedSolver` is accurate here.
        walled: For each part, the cells whose mean is at an end of its range, if there are any.
        on_edge: Which coefficients hold some probability at 0, if any do.
        plain: Coefficients at which each has what effect it can, if any are known.
        rivals: Where the other starts of the search for this one led.
    """

    problem: Problem
    state: State
    iterations: int
    method: str
    runaways: Runaways
    centring: Centring | None = None
    is_graded: bool = False
    walled: tuple[Array, ...] = ()
    on_edge: Array | None = None
    plain: Array | None = None
    rivals: tuple[Array, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        # Sparse factorisations don't pickle, and can be made again.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def reusing(self, last: Solver | None) -> "Solution":
        """A linear problem's last step was solved with the information that inference needs."""
        is_rough = self.problem.may_saturate or self.is_graded or self.state.is_stale
        if isinstance(last, DenseSolver) and not is_rough:
            self.__dict__["solver"] = last
        return self

    def beside(self, plain: Array | None, rivals: tuple[Array, ...]) -> "Solution":
        """With what a search has learnt, and what has been worked out so far."""
        found = replace(self)
        found.__dict__.update(self.__dict__, plain=plain, rivals=rivals)
        return found

    def after(self, like: "Solution") -> None:
        """Take over the aliases of a large fit to like data, if a quick check bears them out."""
        problem, information = self.problem, self.state.information
        is_alike = (
            self._is_plain and like._is_plain and np.array_equal(problem.free, like.problem.free)
        )
        if is_alike and self.method == "auto" and not (information.is_dense or self.is_limit):
            solver = SparseSolver(information, problem.free, "auto", links=problem.links)
            if solver.has_null_space(like.null_space):
                self.__dict__["directions"] = like.directions

    @property
    def coefficients(self) -> Array:
        return self.state.coefficients

    @property
    def unit(self) -> float:
        """A change in the predictor that matters, where that is needed."""
        return self.problem.parts[0].unit if self.runaways else 1.0

    @property
    def has_dropped_cells(self) -> bool:
        return any(part.dropped is not None for part in self.problem.parts)

    @property
    def is_limit(self) -> bool:
        """Whether the coefficients are only finite stand-ins, which make a poor start."""
        return self.has_dropped_cells or bool(self.runaways)

    @property
    def is_interior(self) -> bool:
        return not (self.is_limit or self.walled or self.on_edge is not None)

    @cached_property
    def solver(self) -> Solver | GradedSolver:
        """Solves with the information of the coefficients that are estimated."""
        problem = self.problem.holding(self.runaways.held)
        if not self.is_graded:
            state = problem.evaluate(self.coefficients) if self.state.is_stale else self.state
            return factorise_for_inference(problem, state, self.method)
        is_small = self.method == "auto" and problem.size <= DENSE_INFERENCE_SIZE
        method = "dense" if is_small else self.method
        return GradedSolver(problem, self.coefficients, method, self.centring)

    @cached_property
    def dense(self) -> "Solution":
        return replace(self, method="dense")

    @cached_property
    def observed_solver(self) -> Solver | GradedSolver:
        """Solves with minus the Hessian of the log-likelihood, for estimable quantities."""
        problem = self.problem.holding(self.runaways.held)
        if problem.is_linear and all(part.family.is_canonical for part in problem.parts):
            return self.solver
        is_lost = any(
            p.has_remote_covariate and p.strata and not p.is_multinomial for p in problem.parts
        )
        self.require_near_origins("The observed information", is_lost)
        free = identified(problem.free, self.directions.basis)
        problem = Problem(tuple(map(observed, problem.parts)), free)
        is_dense = self.method == "dense" or problem.size <= DENSE_INFERENCE_SIZE
        state, ridge = problem.evaluate(self.coefficients), np.zeros(problem.size)
        solver = factorise(problem, state, "dense" if is_dense else self.method, ridge)
        if (self.state.has_cells_below(1e-12) and self.is_graded) or (
            isinstance(solver, DenseSolver) and np.isinf(solver.log_determinant())
        ):
            raise ModelError(
                "The observed information can't be inverted here: the log-likelihood is all but "
                "flat in some direction, or still rising at an edge. Use the default errors, or "
                "profile intervals."
            )
        return solver

    @property
    def _is_plain(self) -> bool:
        is_uneven = self.on_edge is not None or self.state.has_cells_below(EVEN_ENOUGH)
        return not (self.is_graded or self.runaways or is_uneven)

    @cached_property
    def directions(self) -> Directions:
        """Those that change no remaining cell: aliases, directions of recession and runaways."""
        if self._is_plain and not isinstance(self.solver, GradedSolver):
            return Directions(self.solver.null_space())
        return Directions.of(
            self.problem, self.coefficients, self.method, self.centring, self.runaways
        )

    @cached_property
    def flat_noise(self) -> Array:
        """For each flat direction, a rate that is only rounding, since remaining cells show it."""
        rates = self.directions.flat_rates(live_rows(self.problem, self.coefficients)).tocoo()
        most = np.zeros(rates.shape[1])
        np.maximum.at(most, rates.col, np.abs(rates.data))
        return 2 * most

    @property
    def null_space(self) -> Sparse:
        return self.directions.matrix

    @property
    def rank(self) -> int:
        return int(self.problem.free.sum()) - self.nullity

    @property
    def nullity(self) -> int:
        if self._is_plain and isinstance(self.solver, DenseSolver):
            return self.solver.nullity
        return self.directions.count

    @cached_property
    def cone(self) -> Cone:
        """The ways to the limit, as mixtures of `directions` and perhaps of more."""
        if not self.is_limit:
            return Cone(sparse.csr_array((0, self.directions.count)))
        parts = self.problem.parts
        cells = [np.zeros(0) if part.dropped is None else part.dropped for part in parts]
        bounds = recession_bounds(self.problem, cells, self.coefficients, self.directions)
        return Cone(bounds, self.problem.may_saturate)

    @property
    def recession(self) -> Array:
        """A change in the coefficients that leads towards the limit."""
        return self.null_space @ self.cone.interior[: self.directions.count]

    @cached_property
    def aliases(self) -> Sparse:
        """The directions that change no cell at all, dropped or not."""
        if not self.is_limit:
            return self.null_space
        whole, points = self.problem.evenly_weighted(), [self.before_limit]
        if not (whole.is_linear or self.runaways):
            # At a stand-in for infinity, a curve may have lost its slope to rounding.
            nearer = np.where(whole.free, self.coefficients / 8, self.coefficients)
            points += [nearer] * self.problem.evaluate(nearer).is_valid
        return min(map(self._aliases_at, points), key=lambda basis: basis.shape[1])

    @cached_property
    def model_aliases(self) -> Sparse:
        """Without those that only this fit has, as where a group of strengths is on a plateau."""
        if self.plain is None or not self.aliases.shape[1]:
            return self.aliases
        with np.errstate(all="ignore"):
            return min(self._aliases_at(self.plain), self.aliases, key=lambda basis: basis.shape[1])

    def _aliases_at(self, point: Array) -> Sparse:
        whole = self.problem.evenly_weighted()
        return Directions.of(whole, point, self.method, self.centring).matrix

    @property
    def before_limit(self) -> Array:
        """Coefficients near these, at which those that ran off still have their effect."""
        return self.coefficients if self.runaways.origin is None else self.runaways.origin

    @cached_property
    def alias_information(self) -> Information:
        """A matrix whose null space is the aliases, and whose other directions are clear."""
        if self.centring:
            pivots = pivots_of(self.aliases)
            units = sparse.diags_array(1 / self.aliases[pivots].diagonal())
            rows = less_product(
                sparse.eye_array(self.problem.size, format="csr"),
                sparse.csr_array(self.aliases @ units),
                unit_rows(pivots, self.problem.size),
            )
            return row_problem(rows, self.problem.free).evaluate(self.coefficients).information
        if self.is_limit or not self._is_plain:
            return self.problem.evenly_weighted().evaluate(self.before_limit).information
        return self.state.information

    @cached_property
    def room(self) -> Directions:
        """The directions that move no cell off its wall. What they leave alone rests on walls."""
        pairs = zip(self.problem.parts, self.walled, strict=True)
        walls = self.problem.without([part.live & ~cells for part, cells in pairs])
        return Directions.of(walls, self.coefficients, self.method, self.centring)

    def require_near_origins(self, what: str, is_lost: bool = False) -> None:
        """Refuse what multiplies out the columns as they stand, where that would lose them."""
        if is_lost or (self.centring and self.centring.centred.any()):
            raise ModelError(
                f"{what} can't be accurate here: a covariate varies too little beside its size, as "
                "a timestamp does. Subtract a typical value from it, as center(x) does."
            )

    def of_parts(self, parts: Iterable[Part]) -> "Solution":
        """The same coefficients, with the information of only some of the parts."""
        problem = self.problem.of_parts(parts)
        state = problem.evaluate(self.coefficients)
        centring = Centring.of(problem, self.coefficients) if self.centring else None
        return replace(self, problem=problem, state=state, centring=centring, walled=())
