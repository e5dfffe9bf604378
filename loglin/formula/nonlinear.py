"""Nonlinear terms: functions, cell by cell, of arguments that are predictors themselves."""

import sys
from collections.abc import Callable, Sequence
from functools import reduce, update_wrapper
from inspect import signature
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, softmax

from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.formula.derivatives import partial_derivative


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

    def partials(self, arguments: Sequence[Array]) -> Sequence[Any]:
        """The derivative in each argument."""
        if self.derivatives is not None:
            return self.derivatives(*arguments)
        return [partial_derivative(self.value, arguments, at) for at in range(len(arguments))]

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
        for at, partial in enumerate(given):
            expected = partial_derivative(self.value, arguments, at)
            wrong = np.abs(partial - expected) > 1e-5 * (np.abs(expected) + np.abs(expected).mean())
            if wrong.any():
                raise ModelError(
                    f"The derivative of {label} in argument {at + 1} is not that of its value: "
                    f"{np.broadcast_to(partial, wrong.shape)[wrong][0]:.6g} where its value gives "
                    f"{expected[wrong][0]:.6g}. Correct it, or leave the derivatives out."
                )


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

    def derivatives(self, *arguments: Array) -> list[Array]:
        return [self.value(*arguments[:k], *arguments[k + 1 :]) for k in range(len(arguments))]


class DiagonalReference(Term):
    """A weighted mean. The first half of the arguments are log weights, up to a constant."""

    start = 0.0

    def value(self, *arguments: Array) -> Array:
        log_weights, effects = np.split(np.array(np.broadcast_arrays(*arguments)), 2)
        return (softmax(log_weights, axis=0) * effects).sum(axis=0)

    def derivatives(self, *arguments: Array) -> list[Array]:
        log_weights, effects = np.split(np.array(np.broadcast_arrays(*arguments)), 2)
        weights = softmax(log_weights, axis=0)
        # Differences first, so that the derivative is exactly 0 where the effects are equal.
        gaps = np.array([(weights * (effect - effects)).sum(axis=0) for effect in effects])
        return [*(weights * gaps), *weights]


@term(derivatives=lambda x: [np.exp(x)], start=0)
def Exp(x: Array) -> Array:
    return np.exp(x)


@term(derivatives=lambda x: [-1 / x**2])
def Inv(x: Array) -> Array:
    return 1 / x


@term(derivatives=lambda x: [1 / x])
def Log(x: Array) -> Array:
    return np.log(x)


@term(derivatives=lambda x: [expit(x) * expit(-x)], start=0)
def Expit(x: Array) -> Array:
    return expit(x)


@term(derivatives=lambda x: [expit(-x)])
def LogExpit(x: Array) -> Array:
    return log_expit(x)


TERMS: dict[str, Term] = {"Mult": Product(), "Exp": Exp, "Inv": Inv, "Log": Log, "Expit": Expit}
