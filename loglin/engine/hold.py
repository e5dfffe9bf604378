"""How firmly a design determines its coefficients at one point, whatever the weights."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from loglin.engine.arrays import Array, Sparse, has_entries, pivots_of, ratio, unit_rows
from loglin.engine.problem import Problem, State
from loglin.engine.solvers import Solver, factorise_for_inference

MOST_GAUGES = 300


@dataclass(frozen=True, eq=False)
class Hold:
    """How firmly the cells that are not vanishing determine each coefficient, at one point."""

    problem: Problem
    state: State
    method: str
    typical: float

    @classmethod
    def of(cls, rest: Problem, state: State, method: str) -> "Hold":
        # Only where the link saturates do the weights say that a cell has stopped responding.
        if any(part.family.saturates for part in rest.parts):
            problem, typical = rest, rest.magnitude / sum(part.size for part in rest.parts)
        else:
            problem, typical = rest.pattern(), rest.parts[0].unit ** 2
        return cls(problem, problem.evaluate(state.coefficients), method, typical)

    def at(self, coefficients: Array) -> "Hold":
        return replace(self, state=self.problem.evaluate(coefficients))

    @cached_property
    def own(self) -> Array:
        """Each coefficient's information with the others fixed."""
        information = self.state.information
        return np.where(
            information.diagonal > 1e-13 * information.magnitude, information.diagonal, 0
        )

    @cached_property
    def units(self) -> Array:
        """The change in each coefficient that matters as much as a cell does; 0 if none does."""
        return np.sqrt(ratio(np.array(self.typical), self.own))

    def solver(self, held: Array) -> Solver:
        return factorise_for_inference(self.problem.holding(held), self.state, self.method)

    def variances(self, chosen: Array, held: Array) -> Array:
        solver, columns = self.solver(held), unit_rows(chosen, len(held)).T.toarray()
        variances = np.einsum("ij,ij->j", columns, solver.solve(columns))
        return np.where(has_entries(solver.null_space())[chosen], np.inf, variances)

    def bent(self, aliases: Sparse, moving: Array) -> Array:
        """The coefficients of another point's aliases that a curve involves, and are none here."""
        involved, information = abs(aliases).T @ moving > 0, self.state.information
        mixture = aliases @ (involved * np.random.default_rng(0).uniform(1, 2, len(involved)))
        effect, size = mixture @ (information @ mixture), information.magnitude @ mixture**2
        return (abs(aliases) @ involved > 0) & (not effect <= 1e-13 * size)

    def tangents(self, chosen: Array, held: Array) -> Array:
        """By column: a unit change in each chosen coefficient, with the free ones adjusted."""
        solver, columns = self.solver(held), unit_rows(chosen, len(held)).T.toarray()
        columns -= solver.solve(self.state.information @ columns)
        # The information has half the digits of the rows, so what it missed is measured on them.
        missed = np.zeros(columns.shape)
        for part in self.problem.parts:
            local = part.at(self.state.coefficients)
            for column, pull in zip(columns.T, missed.T, strict=True):
                change = part.centre(local.design.apply(column), local.weight)
                pull += local.design.transpose_apply(local.weight * change)
        return columns - solver.solve(missed)


def gauges_of(aliases: Sparse, distance: Array, units: Array) -> Array:
    """One coefficient for each alias, among those that have moved least."""
    gauges = np.zeros(len(distance), dtype=bool)
    if aliases.shape[1] > MOST_GAUGES:
        gauges[pivots_of(aliases)] = True
    elif aliases.shape[1]:
        involved = np.flatnonzero(has_entries(aliases))
        scale = np.where(units > 0, units, 1)[involved, None]
        basis = linalg.orth(aliases[involved].toarray() / scale, 0)
        order = linalg.qr(basis.T / (1 + distance[involved]), mode="r", pivoting=True)[1]
        gauges[involved[order[: aliases.shape[1]]]] = True
    return gauges
