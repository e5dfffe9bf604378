"""The caller's data, read without being changed, with errors that name the column and the row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from os import PathLike
from typing import Any, NoReturn

import narwhals.stable.v2 as narwhals
import numpy as np
import pandas as pd
from narwhals.stable.v2.dependencies import is_dask_dataframe

from loglin.engine.arrays import Array
from loglin.errors import DataError

COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3
# Dask turns a column of Python's truth values into this text.
TRUTHS = {"True": True, "False": False}


@dataclass(frozen=True, eq=False)
class Table:
    """A data frame whose columns may go by other names.

    Attributes:
        aliases: The frame's own name for each name that a model uses.
        is_whole: Whether these are all the rows, from which a transform may learn.
    """

    frame: pd.DataFrame
    aliases: Mapping[str, str] = field(default_factory=dict)
    is_whole: bool = True

    @classmethod
    def of(cls, data: Any, aliases: Mapping[str, str] | None = None) -> "Table":
        """A snapshot, which the caller's later edits don't reach."""
        return cls(as_frame(data).copy(deep=not COPIES_ON_WRITE), dict(aliases or {}))

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.source(name) in self.frame.columns

    def source(self, name: str) -> str:
        alias = self.aliases.get(name, name)
        return name if alias not in self.frame.columns and name in self.frame.columns else alias

    def __getitem__(self, name: str) -> pd.Series:
        source = self.source(name)
        if source not in self.frame.columns:
            raise DataError(self.describe_absent(source))
        column = self.frame[source]
        if column.ndim > 1:
            raise DataError(f"The data have two columns called {source!r}. Rename or drop one.")
        return without_arrow(column)

    def describe_absent(self, name: str) -> str:
        # Names such as home_score and home_tries are alike, but neither is a slip for the other.
        text = str(name).casefold()
        within = [c for c in self.frame if text in str(c).casefold() or str(c).casefold() in text]
        hint = suggest(name, self.frame.columns, 0.74) or suggest(name, within)
        return (
            f"The data have no column {name!r}.{hint} "
            f"The columns are {listing(self.frame.columns)}."
        )

    def take(self, rows: Array) -> "Table":
        """Some rows, by mask or by position."""
        if rows.dtype == bool and rows.all():
            return self
        return replace(self, frame=self.frame.iloc[rows])

    def numbers(self, name: str) -> Array:
        """A column as floats, with NaN for what is missing or blank."""
        return self.as_numbers(self[name], f"Column {self.source(name)!r}")

    def is_blank(self, name: str) -> Array:
        """Where a column of numbers has neither one nor any other text."""
        values, unreadable = read_numbers(self[name])
        return np.isnan(values) & ~unreadable

    def as_numbers(self, column: pd.Series, what: str) -> Array:
        values, unreadable = read_numbers(column)
        if unreadable.any():
            value = plain(column.iloc[unreadable.argmax()])
            problem = f"{what} holds {value!r}, not a number,"
            self.refuse(unreadable, problem, "Correct it or blank it.")
        return values

    def row_name(self, position: int) -> str:
        return f"row {plain(self.frame.index[position])!r}"

    def show(self, position: int, names: Iterable[str]) -> str:
        """One row's values in some columns."""
        cells = (
            f"{self.source(n)}={plain(self[n].iloc[position])!r}" for n in dict.fromkeys(names)
        )
        return ", ".join(cells)

    def refuse(self, bad: Array, problem: str, cure: str) -> NoReturn:
        others = int(bad.sum()) - 1
        more = f" (and {others} more)" if others else ""
        raise DataError(f"{problem} in {self.row_name(int(bad.argmax()))}{more}. {cure}")

    def forbid(self, bad: Array, problem: str, cure: str) -> None:
        if bad.any():
            self.refuse(bad, problem, cure)

    def vector(self, given: Any, what: str) -> Array:
        """Floats from a column name, a Series with the data's index, or an array."""
        if isinstance(given, str):
            return self.numbers(given)
        if isinstance(given, pd.Series) and not given.index.equals(self.frame.index):
            if not (given.index.is_unique and self.frame.index.isin(given.index).all()):
                raise DataError(f"The index of {what} is not the data's. Pass a column name.")
            given = given.loc[self.frame.index]
        if np.shape(given) != (len(self),):
            raise DataError(f"{what} must be a column name or {len(self)} numbers, one a row.")
        return self.as_numbers(pd.Series(given), what).copy()

    def weights(self, given: Any) -> Array:
        values = self.vector(given, "weights")
        name = f"weight {given!r}" if isinstance(given, str) else "weight"
        self.forbid(values < 0, f"The {name} is negative", "Weights must be at least 0.")
        self.forbid(np.isinf(values), f"The {name} is infinite", "Weights must be finite.")
        return values


def distinct_values(column: pd.Series) -> tuple[Array, pd.Index]:
    """Each row's code, -1 where it is missing, and the values in the order that they occur."""
    try:
        return pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise DataError(
            f"Column {column.name!r} holds lists or the like. Give it one value in each row."
        ) from None


def read_numbers(column: pd.Series) -> tuple[Array, Array]:
    """Floats, with NaN for what is blank or is not a number; and which are the latter."""
    if column.dtype.kind in "biuf":
        if isinstance(column.dtype, np.dtype):
            values = column.to_numpy().astype(float, copy=False)
        else:
            values = column.to_numpy(dtype=float, na_value=np.nan)
        return values, np.zeros(len(column), dtype=bool)
    if column.dtype.kind == "c":
        return np.real(column.to_numpy()), np.imag(column.to_numpy()) != 0
    codes, distinct = distinct_values(column)
    text = pd.Series([TRUTHS.get(value, clean_text(value)) for value in distinct], dtype=object)
    values = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float)
    unreadable = np.isnan(values) & (text != "").to_numpy(dtype=bool)
    return np.append(values, np.nan)[codes], np.append(unreadable, False)[codes]


def without_arrow(column: pd.Series) -> pd.Series:
    """Arrow's times and dictionaries as pandas' own, whose methods they lack."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    import pyarrow

    is_dictionary = pyarrow.types.is_dictionary(column.dtype.pyarrow_dtype)
    if not (is_dictionary or column.dtype.kind in "mM"):
        return column
    own = pyarrow.array(column.array).to_pandas(date_as_object=False)
    return _sorted_levels(own).set_axis(column.index).rename(column.name)


def _sorted_levels(column: pd.Series) -> pd.Series:
    """Arrow and Polars list unordered levels as they meet them, which depends on the rows."""
    if not isinstance(column.dtype, pd.CategoricalDtype) or column.cat.ordered:
        return column
    return column.cat.reorder_categories(column.cat.categories.sort_values())


def as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, str | PathLike):
        raise DataError(
            f"{str(data)!r} is not a data frame. Read a file with ll.read_matches; give one "
            "fixture as {'home': 'Bath', 'away': 'Sale'}."
        )
    if isinstance(data, Mapping) and data and all(map(pd.api.types.is_scalar, data.values())):
        return pd.DataFrame([data])
    if isinstance(data, Mapping | list):
        try:
            return pd.DataFrame(data)
        except ValueError as error:
            raise DataError(f"The data are not columns of one length: {error}.") from None
    if is_dask_frame(data):
        raise DataError(
            "A Dask frame can go to Model.fit, paired and gnm. Here, call .compute() on it."
        )
    frame = narwhals.from_native(data, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
        raise DataError(
            f"The data must be a data frame or a dict of columns, not {type(data).__name__}."
        )
    try:
        frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
        dates = [name for name, kind in frame.schema.items() if kind == narwhals.Date]
        converted = frame.to_pandas().astype(dict.fromkeys(dates, "M8[ms]"))
    except ModuleNotFoundError as error:
        raise DataError(f"Reading this frame needs {error.name}, from the `files` extra.") from None
    # An Arrow table that was made from pandas has the order that the user chose there.
    if not (frame.implementation.is_pyarrow() and frame.to_native().schema.pandas_metadata):
        for name in converted.select_dtypes("category"):
            converted[name] = _sorted_levels(converted[name])
    return converted


def is_dask_frame(data: Any) -> bool:
    return is_dask_dataframe(data)


def plain(value: Any) -> Any:
    """A NumPy scalar as Python's own, which prints as the user wrote it."""
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value.item() if isinstance(value, np.generic) else value


def clean_text(value: Any) -> Any:
    return " ".join(value.split()) if isinstance(value, str) else value


def listing(values: Iterable[Any], most: int = 20) -> str:
    shown = [repr(plain(value)) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def suggest(name: Any, known: Iterable[Any], cutoff: float = 0.6) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    by_text = {str(value).casefold(): value for value in known}
    nearest = get_close_matches(str(name).casefold(), by_text, n=1, cutoff=cutoff)
    return f" Did you mean {plain(by_text[nearest[0]])!r}?" if nearest else ""
