"""Functions of the parameters, with standard errors by the delta method."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, unit_rows
from loglin.errors import LimitError, ModelError
from loglin.fitting.parameters import positions
from loglin.formula.calculus import difference
from loglin.formula.quantities import Quantity, Value
from loglin.inference.estimates import Estimates, with_limits

MOST_DIFFERENTIATED = 5000


def weighted_sum(estimates: Estimates, weights: Mapping[str, float]) -> Sparse:
    chosen = unit_rows(positions(estimates.names, weights, "The estimate"), estimates.size)
    return sparse.csr_array(np.array([list(weights.values())], dtype=float)) @ chosen


def of_quantity(estimates: Estimates, quantity: Quantity) -> tuple[Array, Array, Sparse]:
    """Its estimate, standard error and gradient. Infinite parts go to their limits."""

    parts = []

    def limit(linear: Value) -> Any:
        row = quantity.row(linear.gradient)
        parts.append(with_limits(linear.value, estimates.limits(row))[0])
        return parts[-1]

    local = quantity.at(estimates.values)
    # At a stand-in for infinity a slope may overflow, or underflow to 0.
    slopes = local.gradient.clip(-1e100, 1e100) if estimates.solution.is_limit else local.gradient
    gradient = quantity.row(_without_noise(slopes, estimates.values[quantity.used]))
    value, error = estimates.evaluate(gradient, np.array([local.value]))
    if not np.isfinite(value[0]) or (estimates.solution.is_limit and not error[0] > 1e-100):
        value = np.array([quantity.in_the_limit(estimates.values, limit)])
        error = error if np.isfinite(parts).all() else error * np.nan
    return value, error, gradient


def of_function(
    estimates: Estimates, function: Callable[[pd.Series], Any]
) -> tuple[Array, Array, Sparse, Any]:
    """As `of_quantity`, for a function of the labelled parameters; also what it returned."""
    if estimates.size > MOST_DIFFERENTIATED:
        raise LimitError(
            f"A function can be differentiated in up to {MOST_DIFFERENTIATED:,} parameters, and "
            f"there are {estimates.size:,}. Write the expression as text."
        )
    index, point = pd.Index(estimates.names), estimates.values

    def call(values: Array) -> Array:
        return np.ravel(function(pd.Series(values, index)))

    with np.errstate(all="ignore"):
        returned = function(pd.Series(point, index, copy=True))
        if np.ndim(returned) > 1:
            raise ModelError("The function must return a number, or one row of numbers.")
        value = np.ravel(returned).astype(float)
        steps = 2e-4 * np.maximum(np.abs(point), 0.01 * np.abs(point).mean() or 1.0)
        columns = [
            difference(lambda t, at=at: call(point + t * (np.arange(len(point)) == at)), step)  # type: ignore[misc]
            for at, step in enumerate(steps)
        ]
        gradient = sparse.csr_array(_without_noise(np.column_stack(columns), point, value))
        shown, error = estimates.evaluate(gradient, value)
        # A bounded function of an infinite estimate has a finite limit.
        diverges = np.isinf(shown)
        if diverges.any():
            # pandas would pass over a parameter that is NaN, and answer for the others alone.
            is_open = abs(gradient) @ np.isnan(estimates.parameters) > 0
            shown, error = (
                np.where(
                    diverges, np.where(is_open, np.nan, call(estimates.parameters.copy())), shown
                ),
                np.where(diverges, np.nan, error),
            )
    return shown, error, gradient, returned


def _without_noise(gradient: Array, point: Array, value: Array | None = None) -> Array:
    """Rounding error in a derivative that is really 0 would make a quantity look inestimable."""
    effect = np.abs(gradient) * np.maximum(
        np.abs(point), 1e-3 * np.abs(point).mean(where=point != 0) if point.any() else 1
    )
    size = effect.max(axis=-1, keepdims=True, initial=0) + (
        0 if value is None else np.abs(value)[:, None]
    )
    return np.where(effect < 1e-13 * size, 0, gradient)
