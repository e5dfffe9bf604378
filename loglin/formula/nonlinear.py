"""Nonlinear terms: functions, cell by cell, of arguments that are predictors themselves."""

import sys
from collections.abc import Callable, Sequence
from functools import reduce, update_wrapper
from inspect import signature
from typing import Any

import numpy as np
from scipy.special import expit

from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.formula.calculus import derivative, opaque
from loglin.formula.curves import slope_at
from loglin.formula.expressions import Expr, symbol
from loglin.formula.tracing import Cellwise, traced


class Term:
    """A nonlinear term. Subclass it and write `value`, or decorate a function with `term`.

    Attributes:
        start: The value at which each argument starts, or one value for all.
    """

    start: float | Sequence[float] = 1.0
    value: Callable[..., Any]
    derivatives: Callable[..., Sequence[Any]] | None = None

    def accepts(self, count: int) -> bool:
        if isinstance(self.value, np.ufunc):
            return count == self.value.nin
        try:
            signature(self.value).bind(*range(count))
        except TypeError:
            return False
        return count > 0

    def starts(self, count: int) -> list[float]:
        if np.size(self.start) not in (1, count):
            raise ModelError(
                f"A term of {count} arguments has {np.size(self.start)} values in start. Give one "
                "for each argument, covariates included, or one for all."
            )
        return list(np.broadcast_to(self.start, count))

    def is_linear_in(self, arguments: Sequence[Array], at: int) -> bool:
        """As it is in an amplitude or an asymptote, over a range as wide as any argument's."""
        step = 1 + 2 * max(np.abs(argument).max() for argument in arguments)
        low, middle, high = (
            self.value(*arguments[:at], arguments[at] + k * step, *arguments[at + 1 :])
            for k in (-1, 0, 1)
        )
        change = np.abs(high - low).max()
        return bool(change > 0 and np.abs(low + high - 2 * middle).max() < 1e-10 * change)

    def expression(self, arguments: Sequence[Expr]) -> Expr:
        """Its value as arithmetic, of which any derivative can be taken."""
        if self.derivatives is None:
            return traced(self.value, arguments)
        return opaque(Cellwise(self.value, self.derivatives), *arguments)

    def try_out(self, count: int, label: str) -> None:
        """`check` it near its starting values, unless it can be traced."""
        own = self.expression(placeholders(count))
        if own.op == "opaque" and isinstance(own.value, Cellwise):
            near = np.random.default_rng(0).uniform(0.8, 1, (count, 1, 5))
            with np.errstate(all="ignore"):
                self.check(
                    list(near * 0.9 - 0.5 + np.reshape(self.starts(count), (-1, 1, 1))), label
                )

    def check(self, arguments: Sequence[Array], label: str) -> None:
        """Refuse a value of the wrong shape, and derivatives that are not the value's."""
        shape = np.broadcast_shapes(*(argument.shape for argument in arguments))
        try:
            value = self.value(*arguments)
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"{label} must work on arrays, with np.exp for math.exp and the like: {error}"
            ) from error
        if np.shape(value) != shape:
            raise ModelError(f"{label} must work cell by cell, giving one value for each.")
        if self.derivatives is None:
            return
        given = list(self.derivatives(*arguments))
        if len(given) != len(arguments):
            raise ModelError(f"{label} must give a derivative for each of its arguments.")
        own = placeholders(len(given))
        known = dict(zip(own, arguments, strict=True))
        for at, partial in enumerate(given):
            slope = derivative(traced(self.value, own), own[at])
            expected = np.broadcast_to(slope_at(slope, dict(known), known), shape)
            wrong = np.abs(partial - expected) > 1e-5 * (np.abs(expected) + np.abs(expected).mean())
            if wrong.any():
                raise ModelError(
                    f"The derivative of {label} in argument {at + 1} is not that of its value: "
                    f"{np.broadcast_to(partial, wrong.shape)[wrong][0]:.6g} where its value gives "
                    f"{expected[wrong][0]:.6g}. Correct it, or leave the derivatives out."
                )


def placeholders(count: int) -> list[Expr]:
    return [symbol(("argument", at)) for at in range(count)]


class _FunctionTerm(Term):
    __qualname__: str

    def __init__(self, value: Callable[..., Any], derivatives: Any, start: Any) -> None:
        update_wrapper(self, value)  # type: ignore[arg-type]
        self.value, self.derivatives, self.start = value, derivatives, start

    def __reduce__(self) -> Any:
        # As a decorator it has taken the function's name, so pickle must find it by that name.
        if getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            return self.__qualname__
        return _FunctionTerm, (self.value, self.derivatives, self.start)


def term(
    value: Callable[..., Any] | None = None,
    *,
    derivatives: Callable[..., Sequence[Any]] | None = None,
    start: float | Sequence[float] = 1.0,
) -> Any:
    """Make a NumPy function of arrays a nonlinear term, to be named in `context=`.

    Args:
        value: Gives the term's value in each cell from its arguments' values there.
        derivatives: Gives the derivative in each argument. They are checked before use.
        start: The value at which each argument starts, or one value for all.

    Examples:
        >>> gap = ll.term(lambda lead: lead * abs(lead))
        >>> rows = {"x": [-2, -1, 1, 2], "y": [-36, -9, 9, 36]}
        >>> ll.gnm("y ~ 0 + Gap(x)", rows, context={"Gap": gap}).params.round(2).tolist()
        [3.0]
    """
    if value is None:
        return lambda function: _FunctionTerm(function, derivatives, start)
    return _FunctionTerm(value, derivatives, start)


class Product(Term):
    """`Mult`, and `MultHomog`, whose arguments share their parameters."""

    def accepts(self, count: int) -> bool:
        return count > 1

    def value(self, *arguments: Array) -> Array:
        return reduce(np.multiply, arguments)


class DiagonalReference(Term):
    """A weighted mean. The first half of the arguments are log weights, up to a constant."""

    start = 0.0

    def value(self, *arguments: Array) -> Array:
        logs, effects = arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]
        whole = reduce(np.logaddexp, logs)
        # Differences first, so that a weight's derivative is exactly 0 where the effects are equal.
        pairs = zip(logs, effects, strict=True)
        return sum((np.exp(log - whole) * (own - effects[0]) for log, own in pairs), effects[0])


@term(start=0)
def Exp(x: Array) -> Array:
    return np.exp(x)


@term
def Inv(x: Array) -> Array:
    return 1 / x


@term
def Log(x: Array) -> Array:
    return np.log(x)


@term(start=0)
def Expit(x: Array) -> Array:
    return expit(x)


TERMS: dict[str, Term] = {"Mult": Product(), "Exp": Exp, "Inv": Inv, "Log": Log, "Expit": Expit}
