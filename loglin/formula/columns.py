"""What a column holds, whichever library typed it, and new rows read as the same kind of thing."""

from enum import Enum, auto
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from loglin.data.table import TRUTHS, Table, read_numbers

NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


class Holds(Enum):
    NUMBERS = auto()
    TRUTHS = auto()
    TEXT = auto()
    OTHER = auto()


Kind: TypeAlias = Holds | pd.CategoricalDtype


def kind_of(column: pd.Series | pd.Index, in_arithmetic: bool = False) -> Kind:
    """With `in_arithmetic`, text that mostly spells numbers is numbers, perhaps with typos."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype
    if column.dtype.kind not in "OU":
        by_letter = dict.fromkeys("iuf", Holds.NUMBERS) | {"b": Holds.TRUTHS}
        return by_letter.get(column.dtype.kind, Holds.OTHER)
    first = next(iter(column.array[:1]), None)
    if isinstance(first, str) and first not in TRUTHS and not in_arithmetic:
        return Holds.TEXT
    known = np.asarray(column.dropna(), dtype=object)
    inferred = pd.api.types.infer_dtype(known)
    if inferred in NUMBERS:
        return Holds.NUMBERS
    if inferred == "boolean" or (inferred == "string" and set(known) <= TRUTHS.keys()):
        return Holds.TRUTHS
    if in_arithmetic and len(known):
        values, unreadable = read_numbers(pd.Series(known))
        if np.isfinite(values).sum() > unreadable.sum():
            return Holds.NUMBERS
    return Holds.TEXT if inferred == "string" or isinstance(first, str) else Holds.OTHER


def as_operand(table: Table, name: str, kind: Kind, as_label: bool) -> pd.Series:
    """A column for an expression. Numbers are widened, since narrow and unsigned ones wrap around.

    With `as_label` whole numbers stay whole, so that a year is not named 1988.0.
    """
    column = table[name]
    if kind is Holds.NUMBERS and not as_label:
        return pd.Series(table.numbers(name), column.index, name=column.name, copy=True)
    column = as_kind(column, kind)
    if kind is Holds.TEXT and not isinstance(column.dtype, np.dtype) and column.hasnans:
        # Some kinds of text compare with a blank to give a blank, and others to give False.
        return column.astype(object).where(column.notna(), np.nan)
    if column.dtype.kind not in "iuf":
        return column
    return column.astype(np.int64 if column.dtype.kind != "f" and not column.hasnans else float)


def as_kind(column: pd.Series, kind: Kind) -> pd.Series:
    """The same labels, spelt as the fitted ones were: 7 for "7", or the reverse."""
    if isinstance(kind, pd.CategoricalDtype):
        if column.dtype == kind and column.cat.categories.equals(kind.categories):
            return column
        values = as_kind(column.astype(object).infer_objects(), kind_of(kind.categories))
        unseen = pd.Index(values.dropna().unique()).difference(kind.categories, sort=False)
        levels = kind.categories.append(unseen) if len(unseen) else kind.categories
        return values.astype(pd.CategoricalDtype(levels, kind.ordered))
    if kind is Holds.OTHER or column.dtype == bool:
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).infer_objects()
    if kind is Holds.TEXT:
        return _respelt(column, _as_text) if column.dtype.kind in "iuf" else column
    if kind is Holds.NUMBERS and column.dtype.kind in "iuf":
        return column
    values, unreadable = read_numbers(column)
    if kind is Holds.TRUTHS and not unreadable.any():
        values = values == 1 if np.isin(values, (0, 1)).all() else values
        return pd.Series(values, column.index, name=column.name)
    return _respelt(column, _as_number)


def _respelt(column: pd.Series, spell: Any) -> pd.Series:
    codes, distinct = pd.factorize(column)
    labels = np.array([*map(spell, distinct), np.nan], dtype=object)
    return pd.Series(labels[codes], column.index, name=column.name).infer_objects()


def _as_text(number: float) -> str:
    return str(int(number) if float(number).is_integer() else number)


def _as_number(label: Any) -> Any:
    """Whole numbers exactly, since long ones are ids that floats would merge."""
    for kind in (int, float):
        try:
            return kind(str(label))
        except ValueError:
            continue
    return TRUTHS.get(label, label)
