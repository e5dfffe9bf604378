"""A converged fit: finite coefficients, and what the data leave free or send to infinity."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse
from loglin.engine.cone import Cone
from loglin.engine.dense_solver import DenseSolver
from loglin.engine.problem import Problem, State
from loglin.engine.recession import recession_bounds
from loglin.engine.solvers import Solver, factorise_for_inference


@dataclass(frozen=True, eq=False)
class Solution:
    """The end of the iterations. Everything beyond the coefficients is computed when first asked.

    Attributes:
        problem: The problem without the cells that infinite estimates fit exactly.
        faded: The coefficients that ran off until a nonlinear term ignored them.
    """

    problem: Problem
    state: State
    iterations: int
    method: str
    faded: Array

    def __getstate__(self) -> dict[str, Any]:
        # Sparse factorisations don't pickle, and can be made again.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def reusing(self, last: Solver | None) -> "Solution":
        """A linear problem's last step was solved with the information that inference needs."""
        if isinstance(last, DenseSolver) and self.problem.is_linear:
            self.__dict__["solver"] = last
        return self

    @property
    def coefficients(self) -> Array:
        return self.state.coefficients

    @property
    def has_dropped_cells(self) -> bool:
        return any(part.dropped is not None for part in self.problem.parts)

    @property
    def is_a_good_start(self) -> bool:
        """A finite stand-in for an infinite estimate is a poor start for a refit."""
        return not (self.has_dropped_cells or self.faded.any())

    @cached_property
    def solver(self) -> Solver:
        """Solves with the information of the coefficients that are estimated."""
        problem = replace(self.problem, free=self.problem.free & ~self.faded)
        return factorise_for_inference(problem, self.state, self.method)

    @cached_property
    def null_space(self) -> Sparse:
        """The directions that change no remaining cell: aliases and directions of recession."""
        return self.solver.null_space()

    @property
    def rank(self) -> int:
        return int(self.problem.free.sum() - self.faded.sum()) - self.nullity

    @property
    def nullity(self) -> int:
        solver = self.solver
        return solver.nullity if isinstance(solver, DenseSolver) else self.null_space.shape[1]

    @cached_property
    def cone(self) -> Cone:
        """The directions of recession, in the coordinates of `null_space` and perhaps more."""
        if not self.has_dropped_cells:
            return Cone(sparse.csr_array((0, self.null_space.shape[1])))
        parts = self.problem.parts
        cells = [np.zeros(0) if part.dropped is None else part.dropped for part in parts]
        return Cone(recession_bounds(self.problem, cells, self.coefficients, self.null_space))

    @cached_property
    def aliases(self) -> Sparse:
        """The directions that change no cell at all, dropped or not."""
        if not self.has_dropped_cells:
            return self.null_space
        return factorise_for_inference(*self.evenly_weighted, self.method).null_space()

    @cached_property
    def evenly_weighted(self) -> tuple[Problem, State]:
        whole = self.problem.evenly_weighted()
        return whole, whole.evaluate(self.coefficients)
