"""Conditions on a match's columns, such as `0 < home_score - away_score <= 7`.

A condition is arithmetic, comparisons and logic, and nothing else: it is interpreted here, not run
as Python. Numbers are floats, so unsigned scores can't wrap around.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from loglin.data.headers import SCORES
from loglin.data.table import TRUTHS, Table, clean_text, suggest
from loglin.engine.arrays import Array
from loglin.errors import DataError, FormulaError
from loglin.formula import expressions
from loglin.formula.arithmetic import as_text, call, parse_arithmetic
from loglin.formula.columns import Holds
from loglin.formula.expressions import Expr, Known, evaluate, nodes_of, symbol
from loglin.formula.functions import COMPARISONS, LOGIC, arity
from loglin.formula.syntax import Atom
from loglin.formula.variables import Variable

GRAMMAR = (
    "Use columns, numbers, quoted text, arithmetic, comparisons, in, and, or, not, and functions "
    "such as abs, min and max."
)


@lru_cache(maxsize=4096)
def parse_condition(text: str) -> Expr:
    """The tree, in which every name is a column."""
    try:
        tree = parse_arithmetic(text)
    except FormulaError as error:
        raise FormulaError(f"The condition {text!r} {error} {GRAMMAR}") from None
    for node in nodes_of(tree):
        is_known = node.op == "call" and node.value[1] == () and arity(node.value[0])
        if node.op in ("call", "index") and (not is_known or is_known != len(node.args)):
            raise FormulaError(f"The condition {text!r} can't use {as_text(node)}. {GRAMMAR}")
    return tree


def condition_columns(text: str) -> list[str]:
    return [node.value for node in nodes_of(parse_condition(text)) if node.op == "name"]


def compared_columns(text: str) -> list[list[str]]:
    comparisons = (node for node in nodes_of(parse_condition(text)) if node.op in COMPARISONS)
    return [[own.value for own in nodes_of(node) if own.op == "name"] for node in comparisons]


class Conditions:
    """Evaluates conditions on one table, and remembers where an input that it read is missing."""

    def __init__(self, table: Table) -> None:
        self.missing = np.zeros(len(table), dtype=bool)
        self._table = table
        self._known: Known = {}
        self._text_codes: dict[Any, int] = {}

    def holds(self, text: str) -> Array:
        try:
            truth = self._truth(self._settled(parse_condition(text)), parse_condition(text))
        except FormulaError as error:
            raise FormulaError(f"In the condition {text!r}, {error}") from None
        return self._value(truth).astype(bool, copy=False)

    def numbers(self, text: str) -> Array:
        """The value of some arithmetic on columns."""
        return self._value(self._settled(parse_condition(text))).astype(float)

    def _value(self, node: Expr) -> Array:
        known = dict(self._known)
        with np.errstate(all="ignore"):
            (value,) = evaluate([node], known)
        # Numbers such as a margin recur in a table's conditions, and truths seldom do.
        self._known |= {k: v for k, v in known.items() if k.op not in expressions.TRUTHS}
        return np.broadcast_to(value, len(self.missing))

    def _truth(self, node: Expr, written: Expr) -> Expr:
        if node.op in expressions.TRUTHS:
            return node
        value = self._value(node)
        if not np.all((value == 0) | (value == 1) | np.isnan(value)):
            raise FormulaError(
                f"{as_text(written)} is not true or false. Compare it with something."
            )
        return call("==", node, 1)

    def _settled(self, node: Expr) -> Expr:
        """With symbols for the columns, whose values are read on the way."""
        if node.op == "name":
            return self._column(node.value)
        if node.op in ("==", "!=") and self._are_text(node.args):
            return call(node.op, *map(self._text, node.args))
        for text in (each.value for each in (node, *node.args) if each.op == "text"):
            raise FormulaError(f"the text {text!r} can only be compared by ==, != or in.")
        args = [self._settled(arg) for arg in node.args]
        if node.op in LOGIC:
            args = list(map(self._truth, args, node.args))
        if node.op == "call":
            return call(node.value[0], *args)
        # Unsimplified, so that a column is read, and can be missing, wherever it is named.
        return Expr(node.op, tuple(args), node.value)

    def _are_text(self, operands: tuple[Expr, ...]) -> bool:
        if any(node.op == "text" for node in operands):
            return True
        if any(node.op != "name" or symbol(node.value) in self._known for node in operands):
            return False
        # Names, as in `winner == home`; but a score column with one typo is still a score.
        columns = [self._table[node.value] for node in operands]
        if any(column.dtype.kind in "biuf" for column in columns):
            return False
        samples = (column.iloc[:1000].dropna().astype(object) for column in columns)
        return not any(pd.to_numeric(own, errors="coerce").isna().mean() <= 0.5 for own in samples)

    def _text(self, node: Expr) -> Expr | float:
        """Text as integer codes, which compare quickly."""
        if node.op == "text":
            return self._code(node.value)
        if node.op != "name":
            raise FormulaError(f"{as_text(node)} is a number, and can't be compared with text.")
        if (own := symbol(f"\0{node.value}")) not in self._known:
            codes, distinct = pd.factorize(self._table[node.value])
            self._known[own] = np.array([*map(self._code, distinct), -1], dtype=float)[codes]
            self.missing |= self._known[own] < 0
        return own

    def _code(self, value: Any) -> int:
        key = label_key(value)
        return -1 if key == "" else self._text_codes.setdefault(key, len(self._text_codes))

    def _column(self, name: str) -> Expr:
        if (own := symbol(name)) in self._known:
            return own
        if name not in self._table:
            absent = self._table.describe_absent(self._table.source(name))
            cure = f"If yours has another name, pass columns={{{name!r}: ...}}."
            cure += " If the data name the winner, use ll.from_winners." * (name in SCORES)
            raise DataError(f"{absent} {cure}")
        values = self._known[own] = self._table.numbers(name)
        if not np.isfinite(values).all():
            self._table.forbid(np.isinf(values), f"Column {name!r} is infinite", "Correct it.")
            self.missing |= np.isnan(values)
        return own


class Condition(Variable):
    """A condition as a covariate: 1 where it holds. Its columns count as factors."""

    def __init__(self, atom: Atom, table: Table, context: Mapping[str, Any]) -> None:
        self.name = self.key = atom.text
        self.columns, self.labels, self.levels = condition_columns(atom.text), [atom.text], None
        self.kinds = dict.fromkeys(self.columns, Holds.OTHER)
        self._recipe = self._snippet = None
        self._refuse_unknown_text(table)

    def _refuse_unknown_text(self, table: Table) -> None:
        """A misspelt level would quietly never hold."""
        for node in nodes_of(parse_condition(self.name)):
            sides = {arg.op: arg.value for arg in node.args}
            if sides.keys() == {"name", "text"} and sides["name"] in table:
                levels = table[sides["name"]].dropna().unique()
                hint = suggest(sides["text"], levels, 0.75)
                if (
                    hint
                    and table.is_whole
                    and label_key(sides["text"]) not in map(label_key, levels)
                ):
                    raise DataError(f"No row has {sides['name']} {sides['text']!r}.{hint}")

    def read(self, table: Table) -> Array:
        conditions = Conditions(table)
        holds = conditions.holds(self.name)
        table.forbid(
            conditions.missing, f"{self.name} lacks a value", "Fill it in or drop the row."
        )
        return holds[:, None].astype(float)


def label_key(value: Any) -> Any:
    """What a label is compared by: 1, 1.0 and " 1" are one label, as are True and "True"."""
    value = clean_text(value)
    if isinstance(value, str) and re.fullmatch(r"[+-]?\d{1,15}(\.\d*)?", value):
        return float(value)
    return TRUTHS.get(value, value) if isinstance(value, str) else value
