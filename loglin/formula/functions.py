"""The functions of the arithmetic language, with their derivatives written in it.

In a derivative, `x`, `y` and `z` are the arguments and `v` is the function's value.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from loglin.engine.arrays import Array


class Function(NamedTuple):
    """With None for a slope, that derivative is found by differences."""

    evaluate: Callable[..., Any]
    slopes: tuple[str | None, ...]


def _log_expit(x: Array) -> Array:
    """SciPy's takes three times as long."""
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: Array) -> Array:
    """log(1 - exp(x)), where a difference that rounding has lost is as small as can be told."""
    x = np.where(x > 1e-12, np.nan, np.minimum(x, -1e-16))
    return np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _log_hyp0f1(order: Array, z: Array) -> Array:
    """By Bessel's function, and by the series where that underflows. SciPy's own overflows."""
    root = 2 * np.sqrt(z)
    scaled = np.log(special.ive(order - 1, root))
    value = scaled + root - (order - 1) * np.log(root / 2) + special.gammaln(order)
    if (is_small := (scaled < -600) | (z == 0)).any():
        term = total = np.ones(1)
        for k in range(100):
            term = term * z * is_small / ((order + k) * (k + 1))
            total = total + term
        value = np.where(is_small, np.log(total), value)
    return value


def _power1p(x: Array, y: Array) -> Array:
    """(1 + x)^y, with the digits of a small x."""
    return np.where(np.abs(x) < 0.01, np.exp(y * np.log1p(x)), np.power(1 + x, y))


def _trigamma(x: Array) -> Array:
    return special.zeta(2, x)


_STEP = ("0", "0")
COMPARISONS = {
    "==": Function(np.equal, _STEP),
    "!=": Function(np.not_equal, _STEP),
    "<": Function(np.less, _STEP),
    "<=": Function(np.less_equal, _STEP),
    ">": Function(np.greater, _STEP),
    ">=": Function(np.greater_equal, _STEP),
}
LOGIC = {
    "and": Function(np.logical_and, _STEP),
    "or": Function(np.logical_or, _STEP),
    "not": Function(np.logical_not, ("0",)),
}
OPERATORS = {
    "+": Function(np.add, ("1", "1")),
    "-": Function(np.subtract, ("1", "-1")),
    "*": Function(np.multiply, ("y", "x")),
    "/": Function(np.divide, ("1 / y", "-v / y")),
    "^": Function(np.power, ("y * x^(y - 1)", "xlogy(v, x)")),
    "//": Function(np.floor_divide, _STEP),
    "%": Function(np.mod, ("1", "-(x // y)")),
    "neg": Function(np.negative, ("-1",)),
}
NAMED = {
    "abs": Function(np.absolute, ("where(x < 0, -1, 1)",)),
    "sign": Function(np.sign, ("0",)),
    "floor": Function(np.floor, ("0",)),
    "ceil": Function(np.ceil, ("0",)),
    "min": Function(np.minimum, ("x <= y", "x > y")),
    "max": Function(np.maximum, ("x >= y", "x < y")),
    "where": Function(np.where, ("0", "x != 0", "x == 0")),
    "sqrt": Function(np.sqrt, ("0.5 / v",)),
    "exp": Function(np.exp, ("v",)),
    "expm1": Function(np.expm1, ("exp(x)",)),
    "log": Function(np.log, ("1 / x",)),
    "log1p": Function(np.log1p, ("1 / (1 + x)",)),
    "sin": Function(np.sin, ("cos(x)",)),
    "cos": Function(np.cos, ("-sin(x)",)),
    "tan": Function(np.tan, ("1 + v * v",)),
    "arcsin": Function(np.arcsin, ("1 / sqrt(1 - x * x)",)),
    "arccos": Function(np.arccos, ("-1 / sqrt(1 - x * x)",)),
    "arctan": Function(np.arctan, ("1 / (1 + x * x)",)),
    "arctan2": Function(np.arctan2, ("y / (x * x + y * y)", "-x / (x * x + y * y)")),
    "sinh": Function(np.sinh, ("cosh(x)",)),
    "cosh": Function(np.cosh, ("sinh(x)",)),
    "tanh": Function(np.tanh, ("cosh(x)^-2",)),
    "expit": Function(special.expit, ("v * expit(-x)",)),
    "logit": Function(special.logit, ("1 / (x * (1 - x))",)),
    "Phi": Function(special.ndtr, ("phi(x)",)),
    "probit": Function(special.ndtri, ("1 / phi(v)",)),
    "erf": Function(special.erf, ("2 / sqrt(pi) * exp(-x * x)",)),
    "lgamma": Function(special.gammaln, ("digamma(x)",)),
    "digamma": Function(special.digamma, ("trigamma(x)",)),
    "trigamma": Function(_trigamma, (None,)),
    "choose": Function(
        special.binom,
        ("v * (digamma(x + 1) - digamma(x - y + 1))", "v * (digamma(x - y + 1) - digamma(y + 1))"),
    ),
    "xlogy": Function(special.xlogy, ("log(y)", "x / y")),
    "log_expit": Function(_log_expit, ("exp(v - x)",)),
    "log_Phi": Function(special.log_ndtr, ("exp(-x * x / 2 - v) / sqrt(2 * pi)",)),
    "logaddexp": Function(np.logaddexp, ("exp(x - v)", "exp(y - v)")),
    "log1mexp": Function(_log1mexp, ("-exp(x - v)",)),
    "log_hyp0f1": Function(_log_hyp0f1, (None, "exp(log_hyp0f1(x + 1, y) - v) / x")),
}
# For accuracy: powers near 1, and the choice between two forms of one value, which is no kink.
STEADY = {
    "exceeds": Function(np.greater, _STEP),
    "power1p": Function(_power1p, ("y * power1p(x, y - 1)", "xlog1py(v, x)")),
    "xlog1py": Function(special.xlog1py, ("log1p(y)", "x / (1 + y)")),
}
FUNCTIONS = COMPARISONS | LOGIC | OPERATORS | NAMED | STEADY
KINKED = {"min", "max", "abs", "<", "<=", ">", ">="}

# Functions that are short for other arithmetic, of this many arguments.
SHORTHAND = {
    "minimum": (2, "min(x, y)"),
    "maximum": (2, "max(x, y)"),
    "asin": (1, "arcsin(x)"),
    "acos": (1, "arccos(x)"),
    "atan": (1, "arctan(x)"),
    "log2": (1, "log(x) / log(2)"),
    "log10": (1, "log(x) / log(10)"),
    "exp2": (1, "exp(x * log(2))"),
    "exp10": (1, "exp(x * log(10))"),
    "phi": (1, "exp(-x * x / 2 - log(2 * pi) / 2)"),
    "poisson": (2, "exp(xlogy(x, y) - y - lgamma(x + 1))"),
    # By Stirling's series for a large size, where the two lgammas would cancel.
    "negative_binomial": (
        3,
        "exp(xlogy(x, y) - lgamma(x + 1) - (z + x) * log1p(y / z) + where(exceeds(z, 1000),"
        " (z + x - 0.5) * log1p(x / z) - x - x / (12 * z * (z + x)),"
        " lgamma(z + max(x, 0)) - lgamma(z) - x * log(z)))",
    ),
    "skellam": (
        3,
        "exp(xlogy(max(x, 0), y) + xlogy(max(-x, 0), z) - y - z - lgamma(abs(x) + 1)"
        " + log_hyp0f1(abs(x) + 1, y * z))",
    ),
}
# The scales on which a name may be declared, each with its inverse.
INVERSES = {"log": "exp", "logit": "expit", "probit": "Phi"}
FROM_R = {"pnorm": "Phi", "dnorm": "phi", "qnorm": "probit", "plogis": "expit", "qlogis": "logit"}
FROM_R |= {"dpois": "poisson", "ifelse": "where", "pmin": "min", "pmax": "max", "ln": "log"}
FROM_R |= {"logistic": "expit", "sigmoid": "expit", "ndtr": "Phi", "gammaln": "lgamma"}


def arity(name: str) -> int | None:
    if name in NAMED:
        return len(NAMED[name].slopes)
    return SHORTHAND[name][0] if name in SHORTHAND else None
