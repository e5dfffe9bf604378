"""The functions that formulas may call: formulaic's, and those that build structured factors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform

from loglin.engine.arrays import Array
from loglin.errors import DataError, FormulaError
from loglin.formula.table import listing

OFF_DIAGONAL = "(off the diagonal)"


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
    except TypeError:
        codes, levels = pd.factorize(values)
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


FUNCTIONS: dict[str, Any] = {
    **TRANSFORMS,
    **{name: getattr(np, name) for name in ("sqrt", "sign", "log1p", "minimum", "maximum")},
    **{"C": C, "Diag": Diag, "Symm": Symm, "Topo": Topo, "Relative": Relative, "cbind": cbind},
    **{"TRUE": True, "FALSE": False},
}
# These take whole numbers as labels, so that a year is not named 1988.0.
LABEL_FUNCTIONS = ("C(", "Diag(", "Symm(", "Topo(", "Relative(")
