"""Finding parameters by name, and reading the values and constraints that users give them."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.data.table import listing, suggest
from loglin.engine.arrays import Array
from loglin.engine.constraints import Constraints
from loglin.errors import ModelError
from loglin.formula.quantities import parse_equations, parse_quantity


def positions(names: Sequence[str], wanted: Iterable[Any], what: str) -> Array:
    wanted = list(wanted)
    found = pd.Index(names, dtype=object).get_indexer(pd.Index(wanted, dtype=object))
    if (found < 0).any():
        name = wanted[found.argmin()]
        raise ModelError(
            f"{what} names {name!r}, which is not a parameter.{suggest(name, names)} "
            f"The parameters are {listing(names, 12)}."
        )
    return found


def given_values(names: Sequence[str], given: Any, what: str) -> Array:
    """A value for each parameter, NaN where none is given, from a mapping or a full sequence."""
    values = np.full(len(names), np.nan)
    try:
        if isinstance(given, Mapping | pd.Series):
            given = dict(given)
            values[positions(names, given, what)] = list(given.values())
        elif given is not None:
            values[:] = np.asarray(given, dtype=float).reshape(len(names))
    except ModelError:
        raise
    except (ValueError, TypeError):
        raise ModelError(
            f"{what} must map parameter names to numbers, or list all {len(names)} of them."
        ) from None
    return values


def read_constraints(names: Sequence[str], constrain: Any) -> tuple[Array, Constraints | None]:
    """The value of each fixed parameter, NaN for the rest; and constraints that tie several."""
    fixed = np.full(len(names), np.nan)
    if constrain is None:
        return fixed, None
    if isinstance(constrain, Mapping | pd.Series):
        given, known = dict(constrain), set(names)
        for name, value in given.items():
            if not isinstance(value, Real) or not np.isfinite(float(value)):
                raise ModelError(f"constrain must fix {name} at a finite number, not {value!r}.")
        if known.issuperset(given):
            return given_values(names, given, "constrain"), None
        forms = [(parse_quantity(text, names).linear(), value) for text, value in given.items()]
    else:
        forms = [(equation.linear(), 0.0) for equation in parse_equations(constrain, names)]
    if not forms:
        return fixed, None
    rows = sparse.vstack([row for (row, _), _ in forms], "csr")
    solved = Constraints.of(rows, np.array([value - constant for (_, constant), value in forms]))
    alone = np.diff(solved.rows.indptr) == 1
    fixed[solved.pivots[alone]] = solved.values[alone]
    tied = Constraints(solved.pivots[~alone], solved.rows[~alone], solved.values[~alone])
    return fixed, None if alone.all() else tied
