"""What a model can fit near some coefficients, as least squares on cells of variance 1."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, ratio, scale_rows
from loglin.engine.directions import row_problem
from loglin.engine.part import Local, Part
from loglin.engine.problem import Problem
from loglin.engine.solvers import Solver, factorise_for_inference


@dataclass(frozen=True, eq=False)
class Span:
    """The cells are weighted as they are at `weighed`, and the design is taken at `at`."""

    problem: Problem
    weighed: Array
    at: Array

    @cached_property
    def _fits(self) -> list[tuple[Part, Local]]:
        return [(part, part.at(self.weighed)) for part in self.problem.parts]

    @cached_property
    def live(self) -> Array:
        return np.concatenate([local.weight.ravel() > 0 for _, local in self._fits])

    def rows_at(self, point: Array) -> Sparse:
        fits = ((p, local._replace(design=p.predictor.at(point)[1])) for p, local in self._fits)
        return sparse.vstack([part.weighted_rows(local) for part, local in fits], "csr")

    @cached_property
    def rows(self) -> Sparse:
        return self.rows_at(self.at)

    @cached_property
    def solver(self) -> Solver:
        problem = row_problem(self.rows, self.problem.free)
        return factorise_for_inference(problem, problem.evaluate(self.at), "auto")

    @cached_property
    def _strata(self) -> Sparse:
        """Orthonormal rows."""
        blocks = (
            part.strata.indicator(local.weight) if part.strata else sparse.csr_array((0, part.size))
            for part, local in self._fits
        )
        sums = sparse.csr_array(sparse.block_diag([*blocks]))
        return scale_rows(sums, ratio(np.ones(1), sums.sum(axis=1))).sqrt()

    def fitted(self, columns: Array) -> Array:
        by_strata = self._strata.T @ (self._strata @ columns)
        return by_strata + self.rows @ self.solver.solve(self.rows.T @ columns)

    @property
    def gap(self) -> Array:
        """A column: how the predictor at `weighed` differs from that at `at`."""
        gaps = (
            (p.predictor.at(self.weighed)[0] - p.predictor.at(self.at)[0]) * np.sqrt(local.weight)
            for p, local in self._fits
        )
        return np.concatenate([own.ravel() for own in gaps])[:, None]
