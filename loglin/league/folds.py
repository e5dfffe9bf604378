"""Dividing matches into those to fit and those to forecast."""

from collections.abc import Iterator
from numbers import Integral, Real

import numpy as np

from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.files.times import read_times
from loglin.formula.table import Table
from loglin.league.seasons import levels_of


def splits(
    table: Table,
    folds: int,
    rolling: bool | str,
    burn_in: float,
    by: str | None,
    seed: int,
    dayfirst: bool | None = None,
) -> Iterator[tuple[Array, Array]]:
    """The rows to fit and the rows to forecast, for each fold of each level of `by`."""
    least = 1 if rolling else 2
    if not isinstance(folds, Integral) or folds < least:
        raise ModelError(f"folds is {folds!r}, but must be a whole number from {least} up.")
    if not isinstance(burn_in, Real) or not 0 < float(burn_in) < 1:
        raise ModelError(f"burn_in is {burn_in!r}, but must be a share between 0 and 1.")
    times = (
        read_times(table, rolling, dayfirst) if isinstance(rolling, str) else np.arange(len(table))
    )
    level = np.zeros(len(table), int) if by is None else levels_of(table, by)[0]
    rng = np.random.default_rng(seed)
    for code in range(level.max() + 1):
        rows = np.flatnonzero(level == code)
        count = min(folds, len(rows))
        if rolling:
            # Matches at one time share a fold, so none is forecast from another.
            earlier = np.searchsorted(np.sort(times[rows]), times[rows])
            start = int(np.ceil(burn_in * len(rows)))
            fold = (earlier - start) * count // max(len(rows) - start, 1)
        else:
            fold = rng.permutation(len(rows)) % count
        for k in np.unique(fold[fold >= 0]):
            known = fold < k if rolling else fold != k
            if known.any():
                yield rows[known], rows[fold == k]
