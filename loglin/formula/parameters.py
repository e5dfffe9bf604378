"""Finding parameters by name, and reading the values that users give them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.formula.table import listing, suggest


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
