"""The functions that formulas may call: formulaic's, and those that build structured factors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from inspect import signature
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform
from formulaic.utils.cast import as_columns
from scipy.special import exp10

from loglin.data.table import distinct_values, listing
from loglin.engine.arrays import Array
from loglin.errors import DataError, FormulaError, LimitError

OFF_DIAGONAL = "(off the diagonal)"
MOST_BASIS_COLUMNS = 2000
MOST_LISTED_LEVELS = 2_000_000
MOST_DENSE_VALUES = 200_000_000


@dataclass(frozen=True)
class Categories:
    """Values to be read as a factor.

    Attributes:
        omitted: A level that never gets a column. With one, the factor can't span the intercept.
    """

    values: Any
    contrasts: Any = None
    levels: Any = None
    omitted: Any = None


def factorise(values: Any) -> tuple[Array, pd.Index]:
    """Codes, -1 where missing, and the levels that occur: sorted, or in a categorical's order."""
    values = pd.Series(values)
    try:
        codes, levels = pd.factorize(values, sort=True)
    except (TypeError, NotImplementedError):
        codes, levels = distinct_values(values)
    return codes, pd.Index(np.asarray(levels, dtype=object), dtype=object, tupleize_cols=False)


def shared_levels(factors: tuple[Any, ...]) -> tuple[list[Array], pd.Index]:
    """Codes for several factors over the union of their levels."""
    coded = [factorise(factor) for factor in factors]
    levels = pd.Index(pd.unique(np.concatenate([own for _, own in coded])), dtype=object)
    if not isinstance(pd.Series(factors[0]).dtype, pd.CategoricalDtype):
        levels = factorise(levels)[1]
    return [np.append(levels.get_indexer(own), -1)[codes] for codes, own in coded], levels


def C(values: Any, contrasts: Any = None, *, levels: Any = None) -> Categories:
    """Read values as a factor, perhaps with one of formulaic's contrasts or an order of levels."""
    if isinstance(values, Categories):
        values = values.values
    if levels is not None:
        levels = list(islice(levels, MOST_LISTED_LEVELS + 1))
        if len(levels) > MOST_LISTED_LEVELS:
            raise LimitError(f"C lists over {MOST_LISTED_LEVELS:,} levels. List those that occur.")
    return Categories(values, contrasts, levels)


def Diag(*factors: Any, binary: bool = False) -> Any:
    """A parameter for each level on which all the factors agree; with `binary`, one for all."""
    codes, levels = _comparable("Diag", factors)
    agree = np.all(np.equal(codes, codes[0]), axis=0)
    if binary:
        return agree.astype(float)
    values = pd.Categorical.from_codes(np.where(agree, codes[0] + 1, 0), [OFF_DIAGONAL, *levels])
    return Categories(values, omitted=OFF_DIAGONAL)


@stateful_transform
def Relative(factor: Any, reference: Any = None, _state: Any = None) -> Categories:
    """A factor whose first level, or `reference`, has effect 0 even where there is no intercept."""
    if "reference" not in _state:
        levels = factorise(_values(factor))[1]
        if reference is not None and reference not in levels:
            raise FormulaError(f"Relative has no level {reference!r}. It has {listing(levels)}.")
        _state["reference"] = levels[0] if reference is None else reference
    return Categories(_values(factor), omitted=_state["reference"])


@stateful_transform
def Symm(first: Any, *others: Any, _state: Any = None) -> Categories:
    """A factor whose level is the set of the factors' levels, whichever way round they come."""
    codes, levels = _comparable("Symm", (first, *others))
    order = _remembered(levels, _state, "levels", "Symm")
    sets, which = np.unique(np.sort(order[np.array(codes)], axis=0), axis=1, return_inverse=True)
    labels = [",".join(map(str, _state["levels"][members])) for members in sets.T]
    return Categories(pd.Categorical.from_codes(which.ravel(), labels))


@stateful_transform
def Topo(first: Any, *others: Any, spec: Any = None, _state: Any = None) -> Categories:
    """A factor whose level is read from the array `spec`, with an axis for each of the factors."""
    positions = []
    for axis, factor in enumerate((first, *others)):
        codes, levels = factorise(_values(factor))
        positions.append(_remembered(levels, _state, str(axis), "Topo")[codes])
    shape = tuple(len(_state[str(axis)]) for axis in range(len(positions)))
    if np.shape(spec) != shape:
        raise FormulaError(
            f"Topo needs spec= to be an array of shape {shape}, one entry for each combination of "
            f"levels, not {np.shape(spec)}. Pass it by name in context=."
        )
    return Categories(np.asarray(spec)[tuple(positions)])


def _values(factor: Any) -> Any:
    return factor.values if isinstance(factor, Categories) else factor


def _comparable(name: str, factors: tuple[Any, ...]) -> tuple[list[Array], pd.Index]:
    if len(factors) < 2:
        raise FormulaError(f"{name} compares two or more factors. Write {name}(row, column).")
    return shared_levels(tuple(map(_values, factors)))


def _remembered(levels: pd.Index, state: dict[str, Any], key: str, name: str) -> Array:
    """The levels' positions in the order that the fit saw."""
    positions = state.setdefault(key, levels).get_indexer(levels)
    if (positions < 0).any():
        raise DataError(f"{name} was not fitted with the level {levels[positions.argmin()]!r}.")
    return positions


def cbind(*columns: Any) -> Array:
    """Successes and failures, side by side, as a binomial response."""
    return np.column_stack(columns).astype(float)


def te(*bases: Any, constraints: Any = None, _state: Any = None) -> Array:
    """A tensor-product smooth: every product of one column from each basis, as in mgcv."""
    if isinstance(constraints, str) and constraints != "center":
        raise FormulaError("In te, constraints must be 'center' or a matrix.")
    margins = [np.column_stack(by_row(basis, 0)) for basis in bases]
    limit_columns("te", len(margins[0]), prod(margin.shape[1] for margin in margins))
    product = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), margins)
    if constraints is None:
        return product
    if "free" not in _state:
        rows = np.atleast_2d(product.mean(axis=0) if isinstance(constraints, str) else constraints)
        _state["free"] = np.linalg.qr(rows.T, mode="complete")[0][:, len(rows) :]
    return product @ _state["free"]


# formulaic's decorator would apply it to each column of the first basis in turn.
te.__is_stateful_transform__ = True  # type: ignore[attr-defined]


def hashed(values: Any, levels: int, contrasts: Any = None) -> Categories:
    """A factor of `levels` buckets. formulaic's own applies its contrasts only in its matrices."""
    codes, distinct = factorise(_values(values))
    buckets = np.asarray(TRANSFORMS["hashed"]([str(level) for level in distinct], levels))
    return Categories(pd.array([*buckets, None], dtype="Int64")[codes], contrasts)


def by_row(value: Any, rows: int) -> list[Array]:
    """An expression's value as columns."""
    columns = as_columns(_values(value))
    parts = columns.values() if isinstance(columns, dict) else [columns]
    arrays = [np.asarray(getattr(part, "__wrapped__", part)) for part in parts]
    return [part if part.ndim else np.full(rows, part) for part in arrays]


def limit_values(name: str, rows: int, columns: int) -> None:
    if rows * columns > MOST_DENSE_VALUES:
        raise LimitError(
            f"{name} has {columns:,} values in each of {rows:,} rows; the limit is "
            f"{MOST_DENSE_VALUES:,} in all. Give it fewer columns, and give a factor of many "
            "levels the default contrasts, which need one value a row."
        )


def limit_columns(name: str, rows: int, columns: int) -> None:
    if columns > MOST_BASIS_COLUMNS:
        raise LimitError(
            f"{name} has {columns:,} columns; the limit is {MOST_BASIS_COLUMNS:,}. Lower its "
            "degree or its df."
        )
    limit_values(name, rows, columns)


def limit_basis(name: str, function: Any, arguments: tuple, options: Mapping[str, Any]) -> None:
    """Refuse a polynomial or a spline that is too wide, before it is built."""
    if function in SPLINES or function is TRANSFORMS["poly"]:
        given = _given(function, arguments, options)
        knots = np.size(given["knots"]) if given.get("knots") is not None else 0
        columns = max(given.get("df") or 0, knots + given.get("degree", 0))
        limit_columns(name, np.size(given["x"]), columns)


def learns_numbers(function: Any, arguments: tuple, options: Mapping[str, Any]) -> bool:
    """Whether a stateful transform, so called, takes more from the data than their levels."""
    if function in (Relative, Symm, Topo):
        return False
    given = _given(function, arguments, options)
    centres = isinstance(given.get("constraints"), str)
    if function in SPLINES:
        bounded = given["lower_bound"] is not None and given["upper_bound"] is not None
        return centres or not bounded or given["df"] is not None
    if function in (TRANSFORMS["scale"], TRANSFORMS["standardize"]):
        return any(given.get(name) is True for name in ("center", "scale", "rescale"))
    if function is TRANSFORMS["poly"]:
        return not given["raw"]
    return centres or function is not te


def _given(function: Any, arguments: tuple, options: Mapping[str, Any]) -> Mapping[str, Any]:
    bound = signature(function).bind_partial(*arguments, **options)
    bound.apply_defaults()
    return bound.arguments


SPLINES = tuple(TRANSFORMS[name] for name in ("bs", "cr", "cc"))
# By name, so that a new release of formulaic adds nothing that has not been checked.
FROM_FORMULAIC = (
    *("I", "bs", "cc", "cr", "cs", "center", "scale", "standardize", "poly", "lag"),
    *("contr", "Treatment", "Poly", "Sum", "Helmert", "Diff"),
)
FROM_NUMPY = ("log", "log2", "log10", "log1p", "exp", "exp2", "sqrt", "sign", "minimum", "maximum")
FUNCTIONS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in FROM_FORMULAIC},
    **{name: getattr(np, name) for name in FROM_NUMPY},
    **{"C": C, "Diag": Diag, "Symm": Symm, "Topo": Topo, "Relative": Relative, "cbind": cbind},
    **{"np": np, "exp10": exp10, "te": te, "hashed": hashed, "TRUE": True, "FALSE": False},
}
NUMBER_FUNCTIONS = ("bs", "cc", "cr", "center", "scale", "standardize", "poly", "cbind", "te")
# These take whole numbers as labels, so that a year is not named 1988.0.
LABEL_FUNCTIONS = ("C(", "Diag(", "Symm(", "Topo(", "Relative(")
