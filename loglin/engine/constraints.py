"""Linear constraints, met by making some coefficients functions of the others."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import linalg, sparse

from loglin.engine.arrays import Array, Sparse, unit_rows
from loglin.engine.designs import Design, bend
from loglin.engine.information import Information
from loglin.engine.part import Predictor
from loglin.engine.problem import Problem
from loglin.engine.strata import Strata
from loglin.engine.swarm import at_each
from loglin.errors import ModelError


@dataclass(frozen=True, eq=False)
class Constraints:
    """`rows @ b = values`, where `rows` is the identity in the columns `pivots`."""

    pivots: Array
    rows: Sparse
    values: Array

    @classmethod
    def of(cls, rows: Sparse, values: Array) -> "Constraints":
        used = np.unique(rows.indices)
        matrix = rows[:, used].toarray()
        lengths = np.abs(matrix).max(axis=1)
        matrix, values = matrix / lengths[:, None], values / lengths
        turn, triangle, order = linalg.qr(matrix, pivoting=True)
        rank = int((np.abs(triangle.diagonal()) > 1e-12).sum())
        turned = turn.T @ values
        if (np.abs(turned[rank:]) > 1e-10 * np.abs(values).max()).any():
            raise ModelError("The constraints contradict each other. Remove one.")
        solved = linalg.solve_triangular(triangle[:rank, :rank], np.c_[triangle, turned][:rank])
        solved[np.abs(solved) < 1e-14 * np.abs(solved).max(axis=0).clip(max=1)] = 0
        reduced = sparse.csr_array(solved[:, :-1]) @ unit_rows(used[order], rows.shape[1])
        return cls(used[order[:rank]], reduced, solved[:, -1])

    @cached_property
    def selector(self) -> Sparse:
        """A column for each pivot."""
        return sparse.csr_array(unit_rows(self.pivots, self.rows.shape[1]).T)

    @cached_property
    def jacobian(self) -> Sparse:
        return sparse.csr_array(sparse.eye_array(self.rows.shape[1]) - self.selector @ self.rows)

    def impose(self, coefficients: Array) -> Array:
        return self.jacobian @ coefficients + self.selector @ self.values

    def restrict(self, problem: Problem) -> Problem:
        """The pivots are no longer free, and whatever values they hold are ignored."""
        free = problem.free.copy()
        free[self.pivots] = False
        return replace(problem.with_predictor(partial(Constrained, constraints=self)), free=free)


@dataclass(frozen=True, eq=False)
class Constrained:
    predictor: Predictor
    constraints: Constraints

    @property
    def is_linear(self) -> bool:
        return self.predictor.is_linear

    @property
    def has_remote_covariate(self) -> bool:
        return self.predictor.has_remote_covariate

    def at(self, coefficients: Array) -> tuple[Array, Design]:
        value, design = self.predictor.at(self.constraints.impose(coefficients))
        return value, ConstrainedDesign(design, self.constraints.jacobian, self.constraints)

    def at_each(self, points: Array) -> tuple[Array, Array]:
        jacobian = self.constraints.jacobian.toarray().T
        imposed = points @ jacobian + self.constraints.impose(0 * points[0])
        values, columns = at_each(self.predictor, imposed)
        return values, jacobian @ columns


@dataclass(frozen=True, eq=False)
class MappedDesign:
    """The product of a design and a sparse matrix, which is never formed."""

    design: Design
    matrix: Sparse

    def apply(self, coefficients: Array) -> Array:
        return self.design.apply(self.matrix @ coefficients)

    def transpose_apply(self, cells: Array) -> Array:
        return self.matrix.T @ self.design.transpose_apply(cells)

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        own = Information(information.size)
        self.design.inform(own, weight, strata)
        self._add(information, own)

    def bend(self, information: Information, score: Array) -> None:
        own = Information(information.size)
        bend(self.design, own, score)
        self._add(information, own)

    def _add(self, information: Information, own: Information) -> None:
        information.magnitude += self.matrix.power(2).T @ own.magnitude
        information.add_matrix(
            self.matrix.T @ (own.dense() if own.is_dense else own.sparse()) @ self.matrix
        )

    def rows(self, cells: Array | None = None) -> Sparse:
        return self.design.rows(cells) @ self.matrix


@dataclass(frozen=True, eq=False)
class ConstrainedDesign(MappedDesign):
    constraints: Constraints

    def _add(self, information: Information, own: Information) -> None:
        """A long constraint would fill a large matrix in, so what it changes stays a product."""
        rows = self.constraints.rows
        if own.is_dense or rows.shape[0] > 10 or rows.nnz < 100 * rows.shape[0]:
            return super()._add(information, own)
        information.take_over(own)
        information.magnitude += self.matrix.power(2).T @ own.magnitude - own.magnitude
        across = (own @ self.constraints.selector.toarray()).T
        across = sparse.csr_array(across - across[:, self.constraints.pivots] @ rows / 2)
        weights = np.multiply.outer(np.eye(2) - 1, np.ones(rows.shape[0]))
        return information.add_product(
            [across, rows], weights, -2 * across.multiply(rows).sum(axis=0)
        )
