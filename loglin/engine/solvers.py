"""Choosing how to solve with the information."""

from functools import partial

import numpy as np
from scipy import linalg

from loglin.engine.arrays import Array, Sparse, has_entries
from loglin.engine.dense_solver import DenseSolver
from loglin.engine.problem import Problem, State
from loglin.engine.sparse_solver import SparseSolver

METHODS = ("auto", "dense", "cg", "direct")
# Up to this size one dense factorisation is the quicker way to a null space and many variances.
DENSE_INFERENCE_SIZE = 2500

Solver = DenseSolver | SparseSolver


def factorise(
    problem: Problem,
    state: State,
    method: str,
    ridge: Array | None = None,
    previous: Solver | None = None,
) -> Solver:
    """A solver for one iterate, which takes over what the previous iterate's solver learned."""
    if isinstance(previous, SparseSolver):
        return SparseSolver(state.information, problem.free, method, ridge, previous, problem.links)
    if method == "dense" or (method == "auto" and state.information.is_dense):
        curvature = partial(problem.curvature, state.coefficients)
        # A user's term may have numerical derivatives, whose aliases are less exact.
        flat = 1e-21 if problem.is_linear else 1e-16
        known = previous.aliases if previous else 0
        return DenseSolver(state.information, problem.free, curvature, flat, ridge, known)
    return SparseSolver(state.information, problem.free, method, ridge, None, problem.links)


def factorise_for_inference(problem: Problem, state: State, method: str) -> Solver:
    if method == "auto" and problem.size <= DENSE_INFERENCE_SIZE:
        method = "dense"
    return factorise(problem, state, method)


def identified(free: Array, aliases: Sparse) -> Array:
    """The free coefficients, less one for each alias, so that their information is invertible."""
    free = free.copy()
    if aliases.shape[1]:
        involved = np.flatnonzero(has_entries(aliases))
        order = linalg.qr(aliases[involved].T.toarray(), mode="r", pivoting=True)[1]
        free[involved[order[: aliases.shape[1]]]] = False
    return free
