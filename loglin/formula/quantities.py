"""Arithmetic on parameters, written as text: `exp(strength[Bath] - strength[Sale])`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from loglin.data.table import listing, suggest
from loglin.engine.arrays import Array, Sparse
from loglin.errors import FormulaError
from loglin.formula.arithmetic import call, parse_arithmetic
from loglin.formula.calculus import affine_nodes, derivative
from loglin.formula.curves import slope_at
from loglin.formula.expressions import Expr, Known, evaluate, nodes_of, number, symbol
from loglin.formula.functions import OPERATORS, arity
from loglin.formula.text import split

STAND_IN = re.compile(r"_parameter(\d+)_")


class Names(list[str]):
    """The parameters' names.

    Attributes:
        derived: What else equations name, such as `tau` beside `log(tau)`. Symbols are positions.
    """

    def __init__(self, names: Sequence[str] = (), derived: dict[str, Expr] | None = None) -> None:
        super().__init__(names)
        self.derived = derived or {}


def derived_from(names: Sequence[str]) -> dict[str, Expr]:
    return names.derived if isinstance(names, Names) else {}


class Value(NamedTuple):
    """A value, and its gradient in the parameters that the text names."""

    value: Any
    gradient: Array


@dataclass(frozen=True, eq=False)
class Quantity:
    """A function of `size` parameters, whose positions are its symbols."""

    text: str
    tree: Expr
    size: int

    @property
    def used(self) -> list[int]:
        return sorted(self.tree.leaves)

    def row(self, gradient: Array) -> Sparse:
        used = self.used
        row = sparse.csr_array((gradient, used, [0, len(used)]), shape=(1, self.size)).copy()
        row.eliminate_zeros()
        return row

    def at(self, values: Array) -> Value:
        return self._of(self.tree, values)

    def _of(self, node: Expr, values: Array) -> Value:
        known: Known = {symbol(at): values[at] for at in self.used}
        with np.errstate(all="ignore"):
            (value,) = evaluate([node], known)
            slopes = [
                slope_at(derivative(node, symbol(at)), dict(known), known) for at in self.used
            ]
        return Value(np.float64(value), np.array(slopes, dtype=float))

    def in_the_limit(self, values: Array, limit: Callable[[Value], Any]) -> Any:
        """Its value with each linear part at its limit, before anything bends it."""
        affine = affine_nodes(self.tree, self.tree.leaves)
        bent = [arg for node in nodes_of(self.tree) if node not in affine for arg in node.args]
        parts = [node for node in [self.tree, *bent] if node in affine and node.leaves]
        known: Known = {symbol(at): values[at] for at in self.used}
        known |= {part: limit(self._of(part, values)) for part in parts}
        with np.errstate(all="ignore"):
            return evaluate([self.tree], known)[0]

    def linear(self) -> tuple[Sparse, float]:
        """The row c and the constant d of c'b + d."""
        found = self.at(np.zeros(self.size))
        is_linear = self.tree in affine_nodes(self.tree, self.tree.leaves)
        if not (is_linear and found.gradient.any() and np.isfinite(found.gradient).all()):
            raise FormulaError(f"{self.text!r} must be linear in the parameters, as is 'a - 2*b'.")
        return self.row(found.gradient), float(found.value)


def parse_quantity(text: str, names: Sequence[str]) -> Quantity:
    return _parse(text, _with_stand_ins(text, names), names)


def parse_equations(given: str | Sequence[str], names: Sequence[str]) -> list[Quantity]:
    """What must be 0, from `"a = b = c, d = 1"` or a list of such; `"a"` alone means `a = 0`."""
    quantities = []
    for text in [given] if isinstance(given, str) else given:
        code = _with_stand_ins(text, names).replace(";", ",").replace("==", "=")
        if "<" in code or ">" in code:
            raise FormulaError(f"{text!r} is an inequality. Only equations are supported.")
        for equation in split(code, ","):
            first, *others = split(equation, "=")
            quantities += [_parse(text, f"({first}) - ({other})", names) for other in others or "0"]
    return quantities


def _with_stand_ins(text: str, names: Sequence[str]) -> str:
    """Names hold brackets, spaces and users' values, so they are matched whole, never parsed."""
    if not isinstance(text, str) or STAND_IN.search(text):
        raise FormulaError(f"{text!r} is not an expression. Write it as text, such as 'a - b'.")
    known = [*names, *derived_from(names)]
    present = {name: position for position, name in enumerate(known) if name in text}
    if not present:
        return text
    choices = "|".join(map(re.escape, sorted(present, key=len, reverse=True)))
    pattern = rf"`({choices})`|(?<![\w.])({choices})(?![\w\[(])"
    return re.sub(pattern, lambda m: f" _parameter{present[m[1] or m[2]]}_ ", text)


def _parse(text: str, code: str, names: Sequence[str]) -> Quantity:
    known = [*names, *derived_from(names)]
    for found in re.finditer(r"(?<![\w.])[^\W\d][\w.]*(\[[^\]]*\])?", code):
        word = found.group()
        if not (arity(word) or word == "pi" or STAND_IN.fullmatch(word)):
            word = re.sub(f" {STAND_IN.pattern} ", lambda own: known[int(own[1])], word)
            raise FormulaError(
                f"{word!r}, in {text!r}, is not a parameter.{suggest(word, known)} "
                f"The parameters are {listing(names, 12)}."
            )
    derived = list(derived_from(names).values())

    def settled(node: Expr) -> Expr:
        if node.op == "name" and (found := STAND_IN.fullmatch(node.value)):
            at = int(found[1])
            return symbol(at) if at < len(names) else derived[at - len(names)]
        if node.op == "number" or (node.op, node.value) == ("name", "pi"):
            return node if node.op == "number" else number(np.pi)
        name, options = node.value if node.op == "call" else (node.op, ())
        if name in OPERATORS or (arity(name) == len(node.args) and not options):
            return call(name, *map(settled, node.args))
        raise FormulaError(
            f"Can't evaluate {text!r}. Use parameter names, numbers, + - * / ^ and functions such "
            "as exp, log, sqrt and expit."
        )

    try:
        tree = parse_arithmetic(code)
    except FormulaError:
        raise FormulaError(f"{text!r} is malformed. Write it as in 'exp(a - 2*b)'.") from None
    return Quantity(text, settled(tree), len(names))
