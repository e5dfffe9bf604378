"""The user's own NumPy code as an expression: traced where it can be, and else left opaque."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from scipy import special

from loglin.engine.arrays import Array
from loglin.formula.arithmetic import call
from loglin.formula.calculus import Differenced, log_of, opaque
from loglin.formula.expressions import Expr, apply, number
from loglin.formula.functions import FUNCTIONS

UFUNCS: dict[Any, str] = {function.evaluate: name for name, function in FUNCTIONS.items()}
UFUNCS |= {np.bitwise_and: "and", np.bitwise_or: "or", np.invert: "not", np.float_power: "^"}
UFUNCS |= {special.log_expit: "log_expit", np.log2: "log2", np.log10: "log10", np.exp2: "exp2"}


def traced(function: Callable[..., Any], args: Sequence[Expr]) -> Expr:
    try:
        return _expression(function(*map(Tracer, args)))
    except Exception:  # It needs plain arrays. If it fails on those too, that is reported then.
        return opaque(Cellwise(function), *args)


@dataclass(frozen=True, eq=False)
class Cellwise:
    """A function of arrays of one shape, perhaps with another that gives its derivatives."""

    function: Callable[..., Any]
    derivatives: Callable[..., Sequence[Any]] | None = None
    chosen: int | None = None

    def __call__(self, *args: Array) -> Array:
        value = self.function(*np.atleast_2d(*np.broadcast_arrays(*args, 0.0))[:-1])
        return np.asarray(value if self.chosen is None else value[self.chosen], dtype=float)

    def partial(self, node: Expr, at: int) -> Expr:
        if self.derivatives is None:
            return opaque(Differenced(self, at), *node.args)
        return opaque(Cellwise(self.derivatives, chosen=at), *node.args)


class Tracer(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array, and records what is done to it."""

    def __init__(self, expression: Expr) -> None:
        self.expression = expression

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1 or ufunc.signature:
            return NotImplemented
        args = list(map(_expression, inputs))
        if ufunc is np.square or ufunc is np.log:
            return Tracer(args[0] * args[0] if ufunc is np.square else log_of(args[0]))
        return Tracer(call(UFUNCS[ufunc], *args) if ufunc in UFUNCS else opaque(ufunc, *args))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where and len(arguments) == 3:
            return Tracer(apply("where", *map(_expression, arguments)))
        if function is np.clip and len(arguments) == 3 and not options:
            x, low, high = arguments
            x = x if low is None else np.maximum(x, low)
            return x if high is None else np.minimum(x, high)
        return NotImplemented

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("Only NumPy's elementwise functions can be traced.")

    __bool__ = __array__


def _expression(value: Any) -> Expr:
    if isinstance(value, Tracer):
        return value.expression
    if not isinstance(value, Real) or np.isnan(float(value)):
        raise TypeError("Only numbers can stand beside what is traced.")
    return number(float(value))
