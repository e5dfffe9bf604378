"""Derivatives of the user's own NumPy code: by the chain rule where it can be followed."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from scipy import special

from loglin.engine.arrays import Array

# For each function: given its value and its arguments, the derivative in each of those.
RULES: dict[Any, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda v, x, y: 1, lambda v, x, y: 1),
    np.subtract: (lambda v, x, y: 1, lambda v, x, y: -1),
    np.multiply: (lambda v, x, y: y, lambda v, x, y: x),
    np.divide: (lambda v, x, y: 1 / y, lambda v, x, y: -v / y),
    np.power: (lambda v, x, y: y * x ** (y - 1.0), lambda v, x, y: special.xlogy(v, x)),
    np.maximum: (lambda v, x, y: x >= y, lambda v, x, y: x < y),
    np.minimum: (lambda v, x, y: x <= y, lambda v, x, y: x > y),
    np.logaddexp: (lambda v, x, y: np.exp(x - v), lambda v, x, y: np.exp(y - v)),
    np.negative: (lambda v, x: -1,),
    np.absolute: (lambda v, x: np.where(x < 0, -1, 1),),
    np.sign: (lambda v, x: 0,),
    np.square: (lambda v, x: 2 * x,),
    np.sqrt: (lambda v, x: 0.5 / v,),
    np.exp: (lambda v, x: v,),
    np.expm1: (lambda v, x: np.exp(x),),
    np.log: (lambda v, x: 1 / x,),
    np.log1p: (lambda v, x: 1 / (1 + x),),
    np.sin: (lambda v, x: np.cos(x),),
    np.cos: (lambda v, x: -np.sin(x),),
    np.arctan: (lambda v, x: 1 / (1 + x * x),),
    np.sinh: (lambda v, x: np.cosh(x),),
    np.cosh: (lambda v, x: np.sinh(x),),
    np.tanh: (lambda v, x: np.cosh(x) ** -2.0,),
    special.expit: (lambda v, x: v * special.expit(-x),),
    special.log_expit: (lambda v, x: special.expit(-x),),
    special.logit: (lambda v, x: 1 / (x * (1 - x)),),
    special.ndtr: (lambda v, x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi),),
    special.log_ndtr: (lambda v, x: np.exp(-x * x / 2 - v) / np.sqrt(2 * np.pi),),
    special.erf: (lambda v, x: np.exp(-x * x) * 2 / np.sqrt(np.pi),),
    special.gammaln: (lambda v, x: special.digamma(x),),
}


def partial_derivative(function: Callable[..., Any], arguments: Any, at: int) -> Array:
    """In one argument, cell by cell. Where the chain rule gives no number, differences do."""
    try:
        found = function(*arguments[:at], Dual(arguments[at], 1.0), *arguments[at + 1 :])
    except Exception:  # It has worked on plain arrays, so it only can't take these.
        return _by_differences(function, arguments, at)
    slope = np.broadcast_to(_slope(found), np.shape(_value(found)))
    if np.isfinite(slope).all():
        return slope
    return np.where(np.isfinite(slope), slope, _by_differences(function, arguments, at))


def _by_differences(function: Callable[..., Any], arguments: Any, at: int) -> Array:
    size = np.abs(arguments[at])
    return difference(
        lambda change: function(*arguments[:at], arguments[at] + change, *arguments[at + 1 :]),
        2e-4 * np.maximum(size, 0.1 * np.mean(size) or 1.0),
    )


def difference(moved: Callable[[Any], Array], step: Array) -> Array:
    """The derivative at 0, with an error of the fourth order in the step."""
    return (8 * (moved(step) - moved(-step)) - (moved(2 * step) - moved(-2 * step))) / (12 * step)


class Dual(np.lib.mixins.NDArrayOperatorsMixin):
    """Values with their derivatives, which refuse to become a plain array and lose those."""

    def __init__(self, value: Any, slope: Any) -> None:
        self.value, self.slope = value, slope
        self.shape, self.ndim = np.shape(value), np.ndim(value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1 or ufunc.signature:
            return NotImplemented
        values = list(map(_value, inputs))
        found = ufunc(*values)
        if np.result_type(found).kind != "f":
            return found

        def rate(at: int) -> Any:
            rules = RULES.get(ufunc)
            return rules[at](found, *values) if rules else _by_differences(ufunc, values, at)

        terms = (rate(at) * x.slope for at, x in enumerate(inputs) if isinstance(x, Dual))
        return Dual(found, sum(terms))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where and not isinstance(arguments[0], Dual):
            test, *choices = arguments
            return Dual(*(np.where(test, *map(part, choices)) for part in (_value, _slope)))
        if function is np.clip and len(arguments) == 3 and not options:
            x, low, high = arguments
            x = x if low is None else np.maximum(x, low)
            return x if high is None else np.minimum(x, high)
        return NotImplemented

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("Only NumPy's elementwise functions carry a derivative.")

    __bool__ = __array__


def _value(x: Any) -> Any:
    return x.value if isinstance(x, Dual) else x


def _slope(x: Any) -> Any:
    return x.slope if isinstance(x, Dual) else 0.0
