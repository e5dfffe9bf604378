"""Arithmetic on parameters, written as text: `exp(strength[Bath] - strength[Sale])`."""

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from loglin.data.table import listing, suggest
from loglin.engine.arrays import Array, Sparse
from loglin.errors import FormulaError
from loglin.formula.snippets import parse_python
from loglin.formula.text import split

# Each function, and its derivative.
FUNCTIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "exp": (np.exp, np.exp),
    "log": (np.log, np.reciprocal),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "abs": (np.abs, np.sign),
    "expit": (special.expit, lambda x: special.expit(x) * special.expit(-x)),
    "logit": (special.logit, lambda x: 1 / (x * (1 - x))),
}
STAND_IN = re.compile(r"_parameter(\d+)_")


class Value(NamedTuple):
    """A value, its gradient in the parameters that the text names, and its polynomial degree."""

    value: Any
    gradient: Array
    degree: float


@dataclass(frozen=True, eq=False)
class Quantity:
    """A function of the parameters at the positions `used`, out of `size`."""

    text: str
    tree: ast.expr
    used: list[int]
    size: int

    def row(self, gradient: Array) -> Sparse:
        row = sparse.csr_array((gradient, self.used, [0, len(self.used)]), shape=(1, self.size))
        row = row.copy()
        row.eliminate_zeros()
        return row

    def at(self, values: Array, settle: Callable[[Value], Any] | None = None) -> Value:
        """`settle` replaces each linear part's value, as by its limit, before anything bends it."""
        with np.errstate(all="ignore"):
            found = _Evaluator(self, values, settle).visit(self.tree)
            return found._replace(value=settle(found)) if settle and found.degree == 1 else found

    def linear(self) -> tuple[Sparse, float]:
        """The row c and the constant d of c'b + d."""
        found = self.at(np.zeros(self.size))
        if found.degree != 1 or not found.gradient.any() or not np.isfinite(found.gradient).all():
            raise FormulaError(f"{self.text!r} must be linear in the parameters, as is 'a - 2*b'.")
        return self.row(found.gradient), float(found.value)


class _Evaluator:
    def __init__(self, quantity: Quantity, values: Array, settle: Any) -> None:
        self._quantity, self._values, self._settle = quantity, values, settle

    def visit(self, node: ast.expr) -> Value:
        used = self._quantity.used
        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
                return Value(np.float64(number), np.zeros(len(used)), 0)
            case ast.Name(id=name) if found := STAND_IN.fullmatch(name):
                position = int(found[1])
                return Value(self._values[position], np.equal(used, position) * 1.0, 1)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                return self.visit(
                    ast.BinOp(
                        ast.Constant(0),
                        ast.Add() if isinstance(op, ast.UAdd) else ast.Sub(),
                        operand,
                    )
                )
            case ast.BinOp(
                left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div() | ast.Pow() as op, right
            ):
                return self._combine(op, self.visit(left), self.visit(right))
            case ast.Call(ast.Name(id=name), [argument], []) if name in FUNCTIONS:
                inner, (function, slope) = self.visit(argument), FUNCTIONS[name]
                x = self._bent(inner)
                return Value(
                    function(x),
                    slope(x) * inner.gradient if inner.degree else inner.gradient,
                    inner.degree and np.inf,
                )
        raise FormulaError(
            f"Can't evaluate {self._quantity.text!r}. Use parameter names, numbers, + - * / ** "
            f"and {', '.join(FUNCTIONS)}."
        )

    def _bent(self, operand: Value) -> Any:
        return self._settle(operand) if self._settle and operand.degree == 1 else operand.value

    def _combine(self, op: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(op, ast.Add | ast.Sub):
            degree = max(left.degree, right.degree)
        elif isinstance(op, ast.Mult):
            degree = left.degree + right.degree
        else:
            is_scaling = isinstance(op, ast.Div) or not left.degree
            degree = left.degree if is_scaling and not right.degree else np.inf
        a, b = (self._bent(side) if degree > 1 else side.value for side in (left, right))
        da, db = left.gradient, right.gradient
        match op:
            case ast.Add():
                return Value(a + b, da + db, degree)
            case ast.Sub():
                return Value(a - b, da - db, degree)
            case ast.Mult():
                return Value(a * b, b * da + a * db, degree)
            case ast.Div():
                return Value(a / b, (da - a / b * db) / b, degree)
        by_base = b * a ** (b - 1) * da if left.degree else da
        return Value(a**b, by_base + (a**b * np.log(a) * db if right.degree else db), degree)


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
    present = {name: position for position, name in enumerate(names) if name in text}
    if not present:
        return text
    choices = "|".join(map(re.escape, sorted(present, key=len, reverse=True)))
    pattern = rf"`({choices})`|(?<![\w.])({choices})(?![\w\[(])"
    return re.sub(pattern, lambda m: f" _parameter{present[m[1] or m[2]]}_ ", text)


def _parse(text: str, code: str, names: Sequence[str]) -> Quantity:
    for found in re.finditer(r"(?<![\w.])[^\W\d][\w.]*(\[[^\]]*\])?", code):
        word = found.group()
        if word not in FUNCTIONS and not STAND_IN.fullmatch(word):
            raise FormulaError(
                f"{word!r}, in {text!r}, is not a parameter.{suggest(word, names)} "
                f"The parameters are {listing(names, 12)}."
            )
    try:
        tree = parse_python(code.replace("^", "**"))[0].body
    except FormulaError:
        raise FormulaError(f"{text!r} is malformed. Write it as in 'exp(a - 2*b)'.") from None
    used = sorted({int(position) for position in STAND_IN.findall(code)})
    return Quantity(text, tree, used, len(names))
