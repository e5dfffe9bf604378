"""Rows without a result, which are fixtures unless they would silently change the fit."""

from collections.abc import Iterable

import numpy as np

from loglin.contests.declaration import Declaration
from loglin.data.table import Table, listing
from loglin.engine.arrays import Array

# The share of a fixture's weight that the latest result may have faded to.
RECENT = 0.9


def refuse_partial_results(
    source: Table, unplayed: Array, columns: Iterable[str], together: list[list[str]]
) -> None:
    """A row with some of a result's `columns` was played. `together` lists those compared."""
    if not unplayed.any():
        return
    rows, columns = source.take(unplayed), [name for name in columns if name in source]
    known = ~np.array([rows.is_blank(name) for name in columns], bool).reshape(-1, len(rows))
    # Beside two scores there may be a handicap, which is known beforehand.
    fewest = [min((len(own) for own in together if name in own), default=1) for name in columns]
    is_partial = np.where(np.array(fewest) > 2, 1, 2) @ known > 1
    if (is_partial := is_partial & ~known.all(axis=0)).any():
        names, has = np.array([*map(rows.source, columns)]), known[:, is_partial.argmax()]
        rows.refuse(
            is_partial,
            f"{listing(names[~has].tolist())} is blank beside {listing(names[has].tolist())}",
            "Fill it in; ll.repair_results can, for tries. If the match is still to come, blank "
            "them all, or compute its result as one column.",
        )


def refuse_faded_results(model: Declaration, source: Table, played: Array, to_come: Array) -> None:
    """Decay that is counted from the last fixture makes every result count for too little.

    The scale of an influence matters only beside a prior. With `now=`, later fixtures have 0.
    """
    is_weighed = bool(model.priors) or model.has_random_terms
    for name in filter(None, [model.weights, model.influence if is_weighed else None]):
        weights = source.weights(name)
        latest = weights[played].max()
        if latest < RECENT and source.is_whole and weights[to_come].all():
            source.forbid(
                to_come & (weights <= 1) & (RECENT * weights > latest),
                f"Every result has faded, to a {name!r} of {latest:.2g} or less, which is below "
                "that of the fixture",
                "Give decay_weights the times of the results alone, as in "
                "matches['date'].where(matches['home_score'].notna()), and now= for a later day. "
                "If the weights are as you mean them, blank those of the fixtures.",
            )
