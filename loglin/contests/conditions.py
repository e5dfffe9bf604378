"""Conditions on a match's columns, such as `0 < home_score - away_score <= 7`.

A condition is arithmetic, comparisons and logic, and nothing else: it is interpreted here, not run
as Python. Numbers are floats, so unsigned scores can't wrap around.
"""

import ast
import operator
import re
from collections.abc import Callable
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from loglin.data.table import TRUTHS, Table, clean_text
from loglin.engine.arrays import Array
from loglin.errors import DataError, FormulaError
from loglin.formula.snippets import parse_python
from loglin.formula.text import QUOTED

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "abs": (np.abs, 1),
    "sign": (np.sign, 1),
    "min": (np.minimum, 2),
    "max": (np.maximum, 2),
}
# As in R and pandas.eval, these bind less tightly than comparisons.
LOGIC = {"&&": "and", "&": "and", "||": "or", "|": "or", "~": "not", "!": "not"}
GRAMMAR = (
    "Use columns, numbers, quoted text, + - * /, comparisons, in, and, or, not, abs, min, max."
)


@lru_cache(maxsize=4096)
def parse_condition(text: str) -> ast.expr:
    """The syntax tree, in which every name is a column."""
    pattern = rf"{QUOTED}|&&?|\|\|?|~|!(?!=)"
    worded = re.sub(pattern, lambda m: f" {LOGIC[m[0]]} " if m[0] in LOGIC else m[0], text)
    try:
        tree, quoted = parse_python(worded)
    except FormulaError:
        raise FormulaError(
            f"The condition {text!r} is malformed. Write it as 'home_score > away_score', with == "
            "for equality and backticks around a column name that has spaces."
        ) from None
    return _Checker(text, quoted).check(tree.body)


class _Checker:
    def __init__(self, text: str, quoted: dict[str, str]) -> None:
        self._text, self._quoted = text, quoted

    def check(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Name(id=name):
                return ast.Name(self._quoted.get(name, name).strip("`"))
            case ast.Attribute() if re.fullmatch(r"[^\W\d][\w.]*", dotted := ast.unparse(node)):
                return ast.Name(dotted)
            case ast.Constant(value=str()):
                return node
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e300:
                return node
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return ast.BinOp(self.check(left), op, self.check(right))
            case ast.UnaryOp(op, operand):
                return ast.UnaryOp(op, self.check(operand))
            case ast.BoolOp(op, values):
                return ast.BoolOp(op, [self.check(value) for value in values])
            case ast.Call(ast.Name(id=name) as function, arguments, []) if name in FUNCTIONS:
                if len(arguments) == FUNCTIONS[name][1]:
                    return ast.Call(function, [self.check(a) for a in arguments], [])
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [options]):
                if isinstance(options, ast.List | ast.Tuple | ast.Set) and options.elts:
                    tests: list[ast.expr] = [
                        ast.Compare(left, [ast.Eq()], [o]) for o in options.elts
                    ]
                    among = self.check(ast.BoolOp(ast.Or(), tests))
                    return among if isinstance(op, ast.In) else ast.UnaryOp(ast.Not(), among)
            case ast.Compare(left, ops, rest) if all(type(op) in OPERATORS for op in ops):
                return ast.Compare(self.check(left), ops, [self.check(right) for right in rest])
        raise FormulaError(f"The condition {self._text!r} can't use {ast.unparse(node)}. {GRAMMAR}")


_key = lru_cache(maxsize=4096)(ast.dump)


def condition_columns(text: str) -> list[str]:
    tree = parse_condition(text)
    functions = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    names = (n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in functions)
    return list(dict.fromkeys(names))


class Conditions:
    """Evaluates conditions on one table, and remembers where an input that it read is missing."""

    def __init__(self, table: Table) -> None:
        self.missing = np.zeros(len(table), dtype=bool)
        self._table = table
        self._numbers: dict[str, Any] = {}
        self._texts: dict[str, Array] = {}
        self._text_codes: dict[Any, int] = {}

    def holds(self, text: str) -> Array:
        try:
            with np.errstate(all="ignore"):
                truth = self._truth(parse_condition(text))
            return truth if np.ndim(truth) else np.full(len(self.missing), truth)
        except FormulaError as error:
            raise FormulaError(f"In the condition {text!r}, {error}") from None

    def _truth(self, node: ast.expr) -> Any:
        match node:
            case ast.BoolOp(op, values):
                return reduce(OPERATORS[type(op)], map(self._truth, values))
            case ast.UnaryOp(ast.Not(), operand):
                return np.logical_not(self._truth(operand))
            case ast.Compare(left, ops, rest):
                tests = map(self._compare, ops, pairwise([left, *rest]))
                return reduce(np.logical_and, tests)
        value = self._number(node)
        if not np.all((value == 0) | (value == 1) | np.isnan(value)):
            raise FormulaError(
                f"{ast.unparse(node)} is not true or false. Compare it with something."
            )
        return value == 1

    def _compare(self, op: ast.cmpop, operands: tuple[ast.expr, ast.expr]) -> Any:
        textual = isinstance(op, ast.Eq | ast.NotEq) and self._are_text(operands)
        for node in () if textual else operands:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                raise FormulaError(f"the text {node.value!r} can only be compared by ==, != or in.")
        return OPERATORS[type(op)](*map(self._text if textual else self._number, operands))

    def _are_text(self, operands: tuple[ast.expr, ...]) -> bool:
        if any(isinstance(node, ast.Constant) and isinstance(node.value, str) for node in operands):
            return True
        if not all(isinstance(node, ast.Name) for node in operands):
            return False
        if any(_key(node) in self._numbers for node in operands):
            return False
        # Names, as in `winner == home`; but a score column with one typo is still a score.
        columns = [self._table[node.id] for node in operands if isinstance(node, ast.Name)]
        if any(column.dtype.kind in "biuf" for column in columns):
            return False
        samples = (column.iloc[:1000].dropna().astype(object) for column in columns)
        return all(pd.to_numeric(sample, errors="coerce").isna().mean() > 0.5 for sample in samples)

    def _text(self, node: ast.expr) -> Any:
        """Text as integer codes, which compare quickly."""
        if isinstance(node, ast.Constant):
            return self._code(node.value)
        if not isinstance(node, ast.Name):
            raise FormulaError(f"{ast.unparse(node)} is a number, and can't be compared with text.")
        if node.id not in self._texts:
            codes, distinct = pd.factorize(self._table[node.id])
            self._texts[node.id] = np.array([*map(self._code, distinct), -1])[codes]
            self.missing |= self._texts[node.id] < 0
        return self._texts[node.id]

    def _code(self, value: Any) -> int:
        key = label_key(value)
        return -1 if key == "" else self._text_codes.setdefault(key, len(self._text_codes))

    def _number(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            if not isinstance(node.value, int | float):
                raise FormulaError(f"the text {node.value!r} can only be compared, by == or !=.")
            return np.float64(node.value)
        key = _key(node)
        if key not in self._numbers:
            self._numbers[key] = self._calculate(node)
        return self._numbers[key]

    def _calculate(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name):
                return self._column(name)
            case ast.BinOp(left, op, right):
                return OPERATORS[type(op)](self._number(left), self._number(right))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                return OPERATORS[type(op)](self._number(operand))
            case ast.Call(ast.Name(id=name), arguments):
                return FUNCTIONS[name][0](*map(self._number, arguments))
        return self._truth(node) * 1.0

    def _column(self, name: str) -> Array:
        if name not in self._table:
            absent = self._table.describe_absent(self._table.source(name))
            raise DataError(f"{absent} If yours has another name, pass columns={{{name!r}: ...}}.")
        values = self._table.numbers(name)
        if not np.isfinite(values).all():
            self._table.forbid(np.isinf(values), f"Column {name!r} is infinite", "Correct it.")
            self.missing |= np.isnan(values)
        return values


def label_key(value: Any) -> Any:
    """What a label is compared by: 1, 1.0 and " 1" are one label, as are True and "True"."""
    value = clean_text(value)
    if isinstance(value, str) and re.fullmatch(r"[+-]?\d{1,15}(\.\d*)?", value):
        return float(value)
    return TRUTHS.get(value, value) if isinstance(value, str) else value
