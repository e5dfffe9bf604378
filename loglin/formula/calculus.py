"""Derivatives of expressions, and logs that stay accurate far into the tails."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import mul
from typing import Any

import numpy as np

from loglin.engine.arrays import Array
from loglin.formula.arithmetic import written
from loglin.formula.expressions import ONE, ZERO, Expr, apply, nodes_of, total
from loglin.formula.functions import FUNCTIONS


@lru_cache(maxsize=4096)
def derivative(root: Expr, of: Expr) -> Expr:
    """In a symbol."""
    slopes = {of: ONE}
    for node in nodes_of(root):
        if node.args and of.value in node.leaves:
            slopes[node] = _chained(node, [slopes.get(arg, ZERO) for arg in node.args])
    return slopes.get(root, ZERO)


def _chained(node: Expr, inner: list[Expr]) -> Expr:
    match node.op:
        case "stack":
            return apply("stack", *inner, value=node.value)
        case "where":
            return apply("where", node.args[0], *inner[1:])
        case "counter":
            return ZERO
        case "sum" | "logsum":
            share = ONE if node.op == "sum" else apply("exp", node.args[0] - node)
            return apply("sum", share * inner[0], node.args[1], value=node.value)
    return total(_partial(node, at) * x for at, x in enumerate(inner) if x is not ZERO)


def _partial(node: Expr, at: int) -> Expr:
    if node.op == "opaque":
        if hasattr(node.value, "partial"):
            return node.value.partial(node, at)
        return opaque(Differenced(node.value, at), *node.args)
    function = FUNCTIONS[node.op]
    if (rule := function.slopes[at]) is None:
        return opaque(Differenced(function.evaluate, at), *node.args)
    return written(rule, v=node, **dict(zip("xyz", node.args, strict=False)))


def opaque(function: Callable[..., Any], *args: Expr) -> Expr:
    """A function of arrays. It may know its derivatives, as `partial(node, position)`."""
    return Expr("opaque", args, function)


@dataclass(frozen=True)
class Differenced:
    """The derivative of a function in one argument, cell by cell."""

    function: Callable[..., Any]
    at: int

    def __call__(self, *args: Array) -> Array:
        before, (x, *after) = args[: self.at], args[self.at :]
        size = np.abs(x)
        step = 2e-4 * np.maximum(size, 0.1 * np.mean(size) or 1.0)

        def moved(change: Array) -> Array:
            return self.function(*before, x + change, *after)

        slope, doubt = _difference(moved, step)
        for shrinks in range(1, 8):
            # Near the edge of its domain a function turns sharply, or has no value at all.
            if not (is_rough := (doubt > 1e-4) & np.isfinite(x)).any():
                break
            finer, less = _difference(moved, step / 16**shrinks)
            is_better = is_rough & (less < doubt)
            slope = np.where(is_better, finer, slope)
            doubt = np.where(is_better | np.isinf(doubt), less, 0)
        return slope


def difference(moved: Callable[[Any], Array], step: Array | float) -> Array:
    """The derivative at 0, with an error of the fourth order in the step."""
    return _difference(moved, step)[0]


def _difference(moved: Callable[[Any], Array], step: Array | float) -> tuple[Array, Array]:
    """With the share of it by which the second order would be out."""
    near, far = (above := moved(step)) - moved(-step), moved(2 * step) - moved(-2 * step)
    with np.errstate(all="ignore"):
        doubt = np.abs(2 * near - far) / (np.abs(near) + 1e-7 * np.abs(above) + 1e-300)
    return (8 * near - far) / (12 * step), np.where(np.isnan(doubt), np.inf, doubt)


def affine_nodes(root: Expr, unknowns: frozenset[Any]) -> set[Expr]:
    """The nodes that are a constant plus multiples of some symbols, which are given by key."""
    affine: set[Expr] = set()
    for node in nodes_of(root):
        moving = [bool(arg.leaves & unknowns) for arg in node.args]
        is_linear = {
            "*": not all(moving),
            "/": moving[1:] == [False],
            "where": moving[:1] == [False],
        }.get(node.op, node.op in ("+", "-", "neg", "stack"))
        if not any(moving) or (is_linear and affine.issuperset(node.args)):
            affine.add(node)
    return affine


def steadied(root: Expr, unknowns: frozenset[Any]) -> Expr:
    """The same value, in forms that keep their digits on the way to a limit such as (1 + 1/n)^n."""
    done: dict[Expr, Expr] = {}
    for node in nodes_of(root):
        if node.args and node.leaves & unknowns:
            done[node] = _steady(node, [done.get(arg, arg) for arg in node.args], unknowns)
    return done.get(root, root)


def _steady(node: Expr, args: list[Expr], unknowns: frozenset[Any]) -> Expr:
    x, y = args[0], args[-1]
    match node.op:
        case "log" if small := _less(x, ONE):
            return apply("log1p", small)
        case "^" if y.leaves & unknowns and (small := _less(x, ONE)):
            return apply("power1p", small, y)
        case "^" if y.leaves & unknowns and x.op == "/" and is_positive(top := x.args[0]):
            if rest := _less(x.args[1], top):
                return apply("power1p", steadied(rest / top, unknowns), -y)
        case "-" if y is ONE and x.op == "exp":
            return apply("expm1", *x.args)
        case "-" if x is ONE and y.op == "exp":
            return -apply("expm1", *y.args)
        case "*" if x.op == y.op == "exp":
            return apply("exp", x.args[0] + y.args[0])
        case "/" if y.op == "exp":
            return steadied(x * apply("exp", -y.args[0]), unknowns)
    return apply(node.op, *args, value=node.value)


def _less(node: Expr, part: Expr) -> Expr | None:
    """What it adds to a part, if it is written so."""
    if node.op == "+" and part in node.args:
        return node.args[node.args[0] is part]
    return -node.args[1] if node.op == "-" and node.args[0] is part else None


@lru_cache(maxsize=4096)
def is_positive(node: Expr) -> bool:
    """Whether its form shows that it is above 0, whatever its symbols are."""
    match node.op:
        case "number":
            return node.value > 0
        case "+" | "*" | "/":
            return all(map(is_positive, node.args))
        case "^" | "sqrt" | "sum":
            return is_positive(node.args[0])
    return node.op in ("exp", "expit", "Phi", "cosh")


@lru_cache(maxsize=4096)
def log_of(node: Expr, of_size: bool = False) -> Expr:
    """The log, taken factor by factor so that nothing underflows first.

    With `of_size` it is that of the absolute value; otherwise it is NaN below 0.
    """
    if node.op == "where":
        return apply("where", node.args[0], *(log_of(arg, of_size) for arg in node.args[1:]))
    if node.op in ("*", "/"):
        above, below = _factors(node)
        known = [log_of(f) for f in above if is_positive(f) and f is not ONE]
        known += [-log_of(f) for f in below if is_positive(f)]
        above, below = ([f for f in own if not is_positive(f)] for own in (above, below))
        if known:
            return total(known) + log_of(reduce(mul, above, ONE) / reduce(mul, below, ONE), of_size)
    if not is_positive(node):
        return apply("log", apply("abs", node) if of_size else node)
    match node.op:
        case "+":
            return apply("logaddexp", *map(log_of, node.args))
        case "^":
            return node.args[1] * log_of(node.args[0])
        case "sqrt":
            return log_of(node.args[0]) / 2
        case "sum":
            return apply("logsum", log_of(node.args[0]), node.args[1], value=node.value)
    return apply("log", node)


def _factors(product: Expr) -> tuple[list[Expr], list[Expr]]:
    """Above and below the line; only so many, since shared parts can double at each level."""
    above: list[Expr] = []
    below: list[Expr] = []
    waiting = [(product, above, below)]
    while waiting:
        node, own, other = waiting.pop()
        if node.op in ("*", "/") and len(above) + len(below) + len(waiting) < 50:
            waiting.append((node.args[1], *((own, other) if node.op == "*" else (other, own))))
            waiting.append((node.args[0], own, other))
        else:
            own.append(node)
    return above, below


def log_of_complement(node: Expr) -> Expr:
    """log(1 - node), for a probability."""
    rest = ONE - node
    if is_positive(node) and not is_positive(rest):
        return apply("log1mexp", log_of(node))
    return log_of(rest)


def log_of_gap(larger: Expr, smaller: Expr) -> Expr:
    """The log of the difference of two numbers, given their logs."""
    return larger + apply("log1mexp", smaller - larger)
