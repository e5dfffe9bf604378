"""Running an expression of columns so that a row's value never depends on the rows beside it.

The first rows teach it: transforms keep their state, and a summary such as `x.mean()` keeps its
value. Other dependence among rows, as in `x.cumsum()` or inside a user's function, can't be
remembered. It shows when the same rows are run in other company, and new rows are then refused.
"""

import ast
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from loglin.engine.arrays import Array
from loglin.errors import FormulaError, ModelError
from loglin.formula.transforms import (
    FUNCTIONS,
    LABEL_FUNCTIONS,
    NUMBER_FUNCTIONS,
    by_row,
    learns_numbers,
    limit_basis,
)

# How many fitted rows are run beside new ones.
WITNESSES = 200
LOGIC = (ast.BitAnd, ast.BitOr, ast.Invert)
ORDERS = {ast.Lt, ast.LtE, ast.Gt, ast.GtE}
# Their parts run many times, with other values each time.
REPEATED = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
NUMPY_OF_NUMBERS = {"clip", "round", "digitize", "interp", "mean", "median", "std", "quantile"}


class Recipe:
    """An expression, and what it has learned.

    Attributes:
        in_arithmetic: The columns that it uses as numbers.
        is_plain: Whether its form alone shows that each row's value is that row's own.
        hides_blanks: Whether a missing number would quietly fail one of its comparisons.
        learned: The parts of it that took numbers from all the rows at once.
    """

    def __init__(
        self, name: str, source: str, columns: Collection[str], context: Mapping[str, Any]
    ) -> None:
        self._name, self._source, self._context = name, source, context
        self._columns = frozenset(columns)
        self.in_arithmetic = self._program.in_arithmetic
        tree = ast.parse(source, mode="eval").body
        self.is_plain = _is_plain(tree, self._columns, context)
        # A method, or a function such as np.where, may be there to deal with them.
        kinds = set(map(type, ast.walk(tree)))
        self.hides_blanks = self.is_plain and ast.Attribute not in kinds and bool(kinds & ORDERS)
        self.learned: set[str] = set()
        self._states: dict[str, dict[str, Any]] = {}
        self._summaries: dict[str, Any] = {}
        self._is_taught, self._is_whole = False, True
        self._taught_by = pd.DataFrame()

    @property
    def _program(self) -> "_Program":
        return _program(self._source, self._columns)

    def run(self, rows: pd.DataFrame, is_whole: bool) -> Any:
        """Its value. The first rows teach it, unless they are only part of the data."""
        if not self._is_taught:
            self._is_whole = is_whole
            value = self._run(rows)
            self._is_taught = True
            self.is_plain |= not self._columns and np.isscalar(value)
            if not self.is_plain:
                self._taught_by = rows
            return value
        if self.is_plain or (self._is_whole and _are_same(rows, self._taught_by)):
            return self._run(rows)
        if self._witnesses is None:
            raise self._refusal()
        recall, fitted, expected = self._witnesses
        value = self._run(rows, recall)
        shared = {k: v.dtype for k, v in rows.items() if k in fitted and _is_wider(v, fitted[k])}
        fitted = fitted.astype(shared)
        # On both sides, since a running total looks only one way.
        together = pd.concat([fitted, rows, fitted])
        if not self._gives(together, recall, expected, by_row(value, len(rows)), expected):
            raise self._refusal()
        return value

    @cached_property
    def _witnesses(self) -> tuple[bool, pd.DataFrame, list[Array]] | None:
        """Whether to recall summaries, and some fitted rows with their values; None if refused."""
        rows = self._taught_by
        whole = by_row(self._run(rows), len(rows))
        some = np.unique(np.linspace(0, len(rows) - 1, WITNESSES).astype(int))
        pieces = [at for at in (some[::-1], *np.array_split(np.arange(len(rows)), 2)) if len(at)]
        # In np.ones(len(x)), the summary is meant to follow the rows.
        for recall in (True, False):
            if all(self._gives(rows.iloc[at], recall, [c[at] for c in whole]) for at in pieces):
                return recall, rows.iloc[some], [column[some] for column in whole]
        return None

    def _gives(self, rows: pd.DataFrame, recall: bool, *parts: list[Array]) -> bool:
        with suppress(Exception):
            expected = [np.concatenate(column) for column in zip(*parts, strict=True)]
            return agree(by_row(self._run(rows, recall), len(rows)), expected)
        return False

    def _refusal(self) -> ModelError:
        if self._is_whole:
            return depends_on_other_rows(self._name)
        return ModelError(
            f"{self._name} depends on all the rows at once, which a Dask frame never shows. "
            "Compute it as a column first."
        )

    def _run(self, rows: pd.DataFrame, recall: bool = True) -> Any:
        helpers = {
            "_call_": self._call,
            "_part_": partial(self._part, len(rows), recall),
            "_number_": _as_number,
            "_truth_": _as_truth,
        }
        # A user's function might write to its arguments.
        columns = {name: rows[name].copy(deep=not self.is_plain) for name in self._columns}
        with np.errstate(all="ignore"):
            return eval(self._program.code, {**FUNCTIONS, **self._context, **columns, **helpers})

    def _part(self, rows: int, recall: bool, text: str, compute: Callable[[], Any]) -> Any:
        if recall and text in self._summaries:
            return self._summaries[text]
        value = compute()
        if not self._is_taught and _is_summary(value, rows):
            self._learn(text)
            self._summaries[text] = value
        return value

    def _call(self, text: str, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if _does_arithmetic(function):
            arguments = tuple(map(_as_number, arguments))
        if not getattr(function, "__is_stateful_transform__", False):
            return function(*arguments, **options)
        limit_basis(self._name, function, arguments, options)
        if not self._is_taught and learns_numbers(function, arguments, options):
            self._learn(text)
        return function(*arguments, **options, _state=self._states.setdefault(text, {}))

    def _learn(self, text: str) -> None:
        if not self._is_whole:
            raise self._refusal()
        self.learned.add(text)


def depends_on_other_rows(name: str) -> FormulaError:
    return FormulaError(
        f"In one row, {name} depends on the other rows, so it has no meaning for new ones. "
        "Compute it as a column, before fitting and in the new rows. Or write it with what a "
        "formula remembers: center(x), scale(x), or a summary, as in I(x / x.max()) and "
        "C(np.digitize(x, np.quantile(x, [0.25, 0.75])))."
    )


def agree(one: list[Array], other: list[Array]) -> bool:
    """Whether columns are the same, but for rounding."""
    return len(one) == len(other) and all(map(_column_agrees, one, other))


def _column_agrees(one: Array, other: Array) -> bool:
    if one.shape != other.shape:
        return False
    if one.dtype.kind == "f" and other.dtype.kind in "biuf":
        size, slack = np.abs(one[np.isfinite(one)]), np.finfo(one.dtype).eps ** 0.6
        typical = np.median(size) if size.size else 0
        return np.allclose(one, other, slack, slack * typical, equal_nan=True)
    known = pd.notna(one)
    return bool((known == pd.notna(other)).all() and (one[known] == other[known]).all())


def _are_same(rows: pd.DataFrame, other: pd.DataFrame) -> bool:
    names = rows.columns.intersection(other.columns)
    return rows.index.equals(other.index) and rows[names].equals(other[names])


def _is_wider(new: pd.Series, fitted: pd.Series) -> bool:
    """Whether new rows have a type that would be lost in joining them to fitted ones."""
    return isinstance(new.dtype, pd.CategoricalDtype) or fitted.dtype == bool


def _is_summary(value: Any, rows: int) -> bool:
    """Whether a value is data, with no axis that runs along the rows."""
    if isinstance(value, dict | list | tuple | set):
        parts = value.values() if isinstance(value, dict) else value
        return len(value) != rows and all(_is_summary(part, rows) for part in parts)
    shape = getattr(value, "shape", None)
    return rows not in shape if isinstance(shape, tuple) else pd.api.types.is_scalar(value)


def _as_number(value: Any) -> Any:
    """Truth values as 0 and 1, since NumPy's True + True is True."""
    if getattr(getattr(value, "dtype", None), "kind", None) != "b":
        return value
    return value.astype(float if getattr(value, "hasnans", False) else np.int64)


def _as_truth(value: Any) -> Any:
    is_number = getattr(getattr(value, "dtype", None), "kind", "O") in "iuf"
    return value == 1 if is_number and np.isin(value, (0, 1)).all() else value


def _does_arithmetic(function: Any) -> bool:
    if isinstance(function, np.ufunc):
        return not function.__name__.startswith(("bitwise", "invert"))
    return any(function is FUNCTIONS[name] for name in NUMBER_FUNCTIONS)


class _Program(NamedTuple):
    code: CodeType
    in_arithmetic: frozenset[str]


@lru_cache(maxsize=1024)
def _program(source: str, columns: frozenset[str]) -> _Program:
    tree = ast.parse(source, mode="eval")
    numbers = frozenset(_in_arithmetic(tree.body, source.startswith(LABEL_FUNCTIONS))) & columns
    rewritten = ast.fix_missing_locations(_Rewriter(columns).visit(tree))
    return _Program(compile(rewritten, "<formula>", "eval"), numbers)


def _reads(node: ast.AST, columns: frozenset[str]) -> bool:
    return any(isinstance(each, ast.Name) and each.id in columns for each in ast.walk(node))


def _known_function(call: ast.Call) -> Any:
    """The function of the language, or of NumPy, that a call names; else None."""
    match call.func:
        case ast.Name(id=name):
            return np.abs if name == "abs" else FUNCTIONS.get(name)
        case ast.Attribute(ast.Name(id="np"), name) if name in np.__all__:
            return getattr(np, name)
    return None


def _is_plain(node: ast.expr, columns: frozenset[str], context: Mapping[str, Any]) -> bool:
    parts: list[ast.expr]
    match node:
        case ast.Constant() | ast.Attribute(ast.Name(id="np")):
            return True
        case ast.Name(id=name):
            return name not in context or np.isscalar(context[name])
        case ast.BinOp(left, op, right) if not isinstance(op, ast.MatMult):
            parts = [left, right]
        case ast.UnaryOp(ast.USub() | ast.UAdd() | ast.Invert(), operand):
            parts = [operand]
        case ast.Compare(left, [op], [right]) if not isinstance(op, ast.In | ast.NotIn):
            parts = [left, right]
        case ast.Call(function, arguments, options) if ast.unparse(function) not in context:
            known, parts = _known_function(node), [*arguments, *(o.value for o in options)]
            if isinstance(known, np.ufunc) or known is np.where or known is np.clip:
                if getattr(known, "signature", None) or (known is np.where and len(parts) != 3):
                    return False
            elif known is None or not isinstance(function, ast.Name) or function.id == "lag":
                return False
            else:
                # The rest set the transform up, as knots and contrasts do.
                parts = parts[:1] + [part for part in parts[1:] if _reads(part, columns)]
        case _:
            return False
    return all(_is_plain(part, columns, context) for part in parts)


def _in_arithmetic(tree: ast.expr, makes_labels: bool) -> Iterator[str]:
    """The names that stand where only a number makes sense."""
    joined: set[ast.AST] = set()
    for node in ast.walk(tree):
        operands: list[ast.expr] = []
        match node:
            case ast.BinOp(left, ast.Add(), right) if (
                makes_labels or node in joined or _is_text(node)
            ):
                joined |= {left, right}
            case ast.BinOp(left, _, right):
                operands = [left, right]
            case ast.UnaryOp(_, operand):
                operands = [operand]
            case ast.Compare(left, [op], [right]) if not (_is_text(left) or _is_text(right)):
                if type(op) in ORDERS or ast.Constant in (type(left), type(right)):
                    operands = [left, right]
            case ast.Call(_, arguments):
                known = _known_function(node)
                if _does_arithmetic(known) or getattr(known, "__name__", "") in NUMPY_OF_NUMBERS:
                    operands = arguments
        yield from (operand.id for operand in operands if isinstance(operand, ast.Name))


def _is_text(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _is_text(left) or _is_text(right)
        case ast.Call(ast.Attribute(attr="astype"), [ast.Name(id="str")]):
            return True
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


class _Rewriter(ast.NodeTransformer):
    """Sends calls, operands and whatever might be a summary through a `Recipe`'s helpers."""

    def __init__(self, columns: frozenset[str]) -> None:
        self._columns = columns

    def visit(self, node: ast.AST) -> Any:
        text = ast.Constant(ast.unparse(node))
        may_summarise = _reads(node, self._columns)
        match node:
            case ast.BinOp(left, op, right):
                helper = "_truth_" if isinstance(op, LOGIC) else "_number_"
                node = ast.BinOp(
                    _apply(helper, self.visit(left)), op, _apply(helper, self.visit(right))
                )
            case ast.UnaryOp(op, operand):
                helper = "_truth_" if isinstance(op, LOGIC) else "_number_"
                return ast.UnaryOp(op, _apply(helper, self.visit(operand)))
            case ast.Call():
                self.generic_visit(node)
                node = ast.Call(
                    ast.Name("_call_", ast.Load()), [text, node.func, *node.args], node.keywords
                )
            case ast.Attribute() | ast.Subscript():
                self.generic_visit(node)
            case _ if isinstance(node, REPEATED):
                return node
            case _:
                return self.generic_visit(node)
        if not may_summarise:
            return node
        return _apply(
            "_part_", text, ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)
        )


def _apply(helper: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(helper, ast.Load()), list(arguments), [])
