"""Coefficients that run off until a nonlinear term ignores them, as `Exp` does at -inf."""

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.problem import Problem, State

# The exponential of -NEAR is small, and that of -FAR is lost in rounding.
NEAR, FAR = 12.0, 60.0


def faded(problem: Problem, state: State, peak: Array) -> Array:
    """`peak` is the most information that each coefficient has had.

    One that acts only on dropped cells has not faded: it is a direction of recession.
    """
    magnitude = state.information.magnitude
    lost = (magnitude < 1e-18 * peak) & (np.abs(state.coefficients) > NEAR)
    lost &= problem.free & (not problem.is_linear)
    if (lost & (magnitude == 0)).any():
        anywhere = problem.evenly_weighted().evaluate(state.coefficients).information.magnitude
        lost &= (magnitude > 0) | (anywhere == 0)
    return lost
