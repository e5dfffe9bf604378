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
from loglin.formula.functions import INVERSES, NAMED
from loglin.formula.quantities import derived_from, parse_equations, parse_quantity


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


def scale_of(names: Sequence[str], name: Any) -> tuple[int, str] | None:
    """For a name such as `tau`: the position of `log(tau)`, and that function."""
    value = derived_from(names).get(name)
    scales = {inverse: scale for scale, inverse in INVERSES.items()}
    is_scaled = value is not None and value.op in scales and value.args[0].op == "symbol"
    return (value.args[0].value, scales[value.op]) if value and is_scaled else None


def on_own_scales(names: Sequence[str], given: Any, what: str) -> dict[Any, Any]:
    values = {}
    for name, value in dict(given).items():
        if found := scale_of(names, name):
            with np.errstate(all="ignore"):
                scaled = NAMED[found[1]].evaluate(float(value))
            if not np.isfinite(scaled):
                raise ModelError(
                    f"{what} gives {name} the value {value:g}, at which {names[found[0]]} is not "
                    f"finite. Take one inside its range, or write the model with {value:g} for "
                    f"{name}: ll.anova compares the two."
                )
            name, value = names[found[0]], scaled
        values[name] = value
    return values


def given_values(names: Sequence[str], given: Any, what: str) -> Array:
    """A value for each parameter, NaN where none is given, from a mapping or a full sequence."""
    values = np.full(len(names), np.nan)
    try:
        if isinstance(given, Mapping | pd.Series):
            given = on_own_scales(names, given, what)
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
        given = on_own_scales(names, given, "constrain")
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
