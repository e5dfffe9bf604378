"""Expressions of the data that remember what they learned, so predictions match the fit."""

import builtins
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.utils.cast import as_columns

from loglin.data.table import TRUTHS, Table, listing, plain, suggest
from loglin.engine.arrays import Array
from loglin.errors import DataError, FormulaError, LoglinError
from loglin.formula.columns import NUMBERS, Holds, Kind, as_kind, as_operand, kind_of
from loglin.formula.inventory import complete_rows
from loglin.formula.nonlinear import TERMS
from loglin.formula.recipes import Recipe
from loglin.formula.snippets import Snippet, normalise
from loglin.formula.syntax import Atom
from loglin.formula.transforms import FUNCTIONS, LABEL_FUNCTIONS, Categories, factorise

IN_PLACE_OF_R = {"factor": " Write C(x) for a factor.", "interaction": " Write a:b."}
SMOOTHS = ("cr(", "cs(", "cc(", "te(")


class Variable:
    """A column or a Python expression. The first table that it reads teaches it.

    Attributes:
        columns: The columns of the data that it reads.
        levels: A factor's levels, or None if it is numeric.
        labels: A numeric variable's column names.
        kinds: What each column held, and so how new rows are read.
        spans_intercept: Whether its columns are a basis that adds up to 1.
        key: Where `Inputs` holds its values.
        is_optional: Whether new data may lack its columns.
    """

    is_optional = False
    spans_intercept = False

    def __init__(self, atom: Atom, table: Table, context: Mapping[str, Any]) -> None:
        self.name = atom.text if atom.is_column else normalise(atom.text)
        self.key = self.name
        self.levels: pd.Index | None = None
        self.labels: list[str] = []
        self.contrasts: Any = None
        self.omitted: Any = None
        self.kinds: dict[str, Kind] = {}
        self._recipe: Recipe | None = None
        self._snippet: Snippet | None = None
        self._context: dict[str, Any] = {}
        if atom.is_column and (atom.text in table or atom.text not in context):
            self.kinds[atom.text] = kind_of(table[atom.text])
            self.columns = [atom.text]
            return
        self._snippet = Snippet.of(atom.text, table)
        self.columns = list(self._snippet.columns.values())
        # Only what it uses, so that the rest of the context need not pickle.
        self._context = {k: v for k, v in context.items() if k in self.name}
        self._recipe = Recipe(self.name, self._snippet.source, self._snippet.columns, self._context)
        is_quoted = any(repr(word) in self.name for word in TRUTHS)
        for alias, name in self._snippet.columns.items():
            self.kinds[name] = kind_of(table[name], alias in self._recipe.in_arithmetic)
            if is_quoted and self.kinds[name] is Holds.TRUTHS and table[name].dtype.kind != "b":
                self.kinds[name] = Holds.TEXT

    @property
    def is_plain(self) -> bool:
        """Whether its form alone shows that a row's value depends on no other row."""
        return self._recipe is None or self._recipe.is_plain

    @property
    def learned_from(self) -> set[str]:
        """The columns from all of whose rows it took numbers."""
        if self._snippet is None or self._recipe is None:
            return set()
        parts = " ".join(self._recipe.learned)
        return {name for alias, name in self._snippet.columns.items() if alias in parts}

    def check(self, table: Table) -> None:
        """Refuse it if its values in these rows depend on the other rows."""
        self._evaluate(table)

    def continued(self, table: Table) -> "Variable":
        """As it is to read the further rows of a track."""
        return self

    def complete(self, table: Table) -> Array:
        """The rows that have all that it needs."""
        return complete_rows([Atom(name, is_column=True) for name in self.columns], table)

    def read(self, table: Table) -> Array:
        """Level codes, one a row, or floats with a column for each label."""
        value = self._evaluate(table)
        categories = value if isinstance(value, Categories) else None
        if categories is None and not self.labels and _is_categorical(value, self.name):
            categories = Categories(value)
        if self.levels is not None or categories:
            return self._codes(categories or Categories(value), table)
        is_new, numbers = not self.labels, self.as_numbers(value, table)
        if is_new and numbers.shape[1] > 1:
            flagged = (
                isinstance(value, FactorValues) and value.__formulaic_metadata__.spans_intercept
            )
            if flagged or self.name.startswith(SMOOTHS):
                self.spans_intercept = np.allclose(numbers.sum(axis=1), 1, rtol=0, atol=1e-9)
        return numbers

    def numbers(self, table: Table) -> Array:
        """Its values as floats, even where they were typed as text."""
        return self.as_numbers(self._evaluate(table), table)

    def _evaluate(self, table: Table) -> Any:
        if self._snippet is None or self._recipe is None:
            return as_kind(table[self.columns[0]], self.kinds[self.columns[0]])
        as_labels = self.name.startswith(LABEL_FUNCTIONS)
        operands = {
            alias: as_operand(table, name, self.kinds[name], as_labels).array
            for alias, name in self._snippet.columns.items()
        }
        for name in self.columns if self._recipe.hides_blanks else ():
            blank = table[name].isna().to_numpy()
            table.forbid(blank, f"In {self.name}, {name} is missing", "Fill it in or drop the row.")
        # With no columns of its own, only the others can show whether the rows are the fitted ones.
        rows = pd.DataFrame(operands, table.frame.index, copy=False) if operands else table.frame
        try:
            return self._recipe.run(rows, table.is_whole)
        except LoglinError:
            raise
        except Exception as error:
            raise self._failure(error, table) from error

    def _failure(self, error: Exception, table: Table) -> LoglinError:
        assert self._snippet
        name = getattr(error, "name", None) if isinstance(error, NameError) else None
        if name in self._snippet.unknown:
            return DataError(f"In {self.name}: {table.describe_absent(str(name))}")
        if name:
            terms = [*TERMS, "MultHomog", "Dref", "Const"]
            if name in terms:
                return FormulaError(
                    f"In {self.name}, the model term {name} can't stand inside an ordinary "
                    "function. Make that function a term with ll.term, and pass it in context=."
                )
            known = [*FUNCTIONS, *self._context, *dir(builtins), *terms]
            hint = IN_PLACE_OF_R.get(name) or suggest(name, known, 0.8)
            return FormulaError(
                f"{self.name} calls {name}, which is not a function here.{hint} Pass your own "
                "functions in context={'name': function}."
            )
        return FormulaError(f"Can't evaluate {self.name}: {type(error).__name__}: {error}")

    def _codes(self, categories: Categories, table: Table) -> Array:
        self._check_length(categories.values, table)
        codes, seen = factorise(categories.values)
        table.forbid(codes < 0, f"{self.name} is missing", "Fill it in or drop the row.")
        if self.levels is None:
            self.contrasts, self.omitted = categories.contrasts, categories.omitted
            order = seen if categories.levels is None else pd.Index(list(categories.levels))
            self.levels = order[order.isin(seen)].unique()
        positions = self.levels.get_indexer(seen)
        if (positions < 0).any():
            level = plain(seen[positions.argmin()])
            table.refuse(
                codes == positions.argmin(),
                f"{self.name} has the unknown level {level!r}",
                f"The model's levels are {listing(self.levels)}.{suggest(level, self.levels)}",
            )
        return positions[codes]

    def as_numbers(self, value: Any, table: Table) -> Array:
        if isinstance(value, Categories):
            raise FormulaError(f"{self.name} is a factor, but a number is needed here.")
        if getattr(value, "ndim", 0) > 2:
            raise FormulaError(f"{self.name} has {value.ndim} axes. Give it rows and columns.")
        columns = as_columns(value)
        if isinstance(columns, dict):
            fields = {k: v for k, v in columns.items() if not str(k).startswith("__")}
            named = {f"{self.name}[{key}]": column for key, column in fields.items()}
        else:
            named = {self.name: columns}
        self.labels = self.labels or list(named)
        numbers = np.empty((len(named), len(table)))
        for target, column in zip(numbers, named.values(), strict=True):
            column = column.__wrapped__ if isinstance(column, FactorValues) else column
            if np.isscalar(column):
                column = np.full(len(table), column)
            self._check_length(column, table)
            target[:] = table.as_numbers(pd.Series(column, copy=False), self.name)
            if not np.isfinite(target).all():
                bad = ~np.isfinite(target)
                kind = "infinite" if np.isinf(target[bad.argmax()]) else "missing or undefined"
                table.refuse(bad, f"{self.name} is {kind}", "Correct it or drop the row.")
        return numbers.T

    def _check_length(self, values: Any, table: Table) -> None:
        if getattr(values, "shape", None) != (len(table),) and not (
            isinstance(values, list) and len(values) == len(table)
        ):
            raise FormulaError(
                f"{self.name} must give one value for each of the {len(table)} rows used. "
                "Make it a column of the data."
            )


class Number(Variable):
    """One that stands in arithmetic, and so is never a factor."""

    def __init__(self, atom: Atom, table: Table, context: Mapping[str, Any]) -> None:
        super().__init__(atom, table, context)
        self.key = f"{self.name} as a number"

    def read(self, table: Table) -> Array:
        return self.numbers(table)


def _is_categorical(value: Any, name: str) -> bool:
    if isinstance(value, FactorValues):
        return value.__formulaic_metadata__.kind.value == "categorical"
    dtype = getattr(value, "dtype", None)
    if dtype is None or dtype.kind in "biufc" or value.ndim != 1:
        return False
    if isinstance(dtype, np.dtype) and dtype.kind == "O":
        return pd.api.types.infer_dtype(value) not in (*NUMBERS, "boolean")
    if dtype.kind in "mM":
        raise DataError(
            f"{name} holds times. Convert it to a number of days, "
            "or write C(...) around it for a factor."
        )
    return True
