"""Rows without a result, which are fixtures unless they would silently change the fit."""

from collections.abc import Iterable

import numpy as np

from loglin.contests.declaration import Declaration
from loglin.data.table import Table, listing
from loglin.engine.arrays import Array

# The share of a fixture's weight that the latest result may have faded to.
RECENT = 0.9


def refuse_lone_scores(source: Table, unplayed: Array, columns: Iterable[str]) -> None:
    """A row that has half of the columns which give a result, such as one score, was played."""
    if not unplayed.any():
        return
    rows = source.take(unplayed)
    columns = [name for name in columns if name in source]
    blank = np.array([rows.is_blank(name) for name in columns]).reshape(len(columns), len(rows))
    is_partial = blank.any(axis=0) & (2 * blank.sum(axis=0) <= len(columns))
    if is_partial.any():
        names, lacks = np.array([*map(rows.source, columns)]), blank[:, is_partial.argmax()]
        rows.refuse(
            is_partial,
            f"{listing(names[lacks].tolist())} is blank beside {listing(names[~lacks].tolist())}",
            "Fill it in. If the match has no result, blank them all or leave the row out.",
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
                to_come & (weights == 1),
                f"Every result has faded, to a {name!r} of {latest:.2g} or less, since that is 1 "
                "for the fixture",
                "Give decay_weights the times of the results alone, as in "
                "matches['date'].where(matches['home_score'].notna()), and now= for a later day. "
                "If the weights are as you mean them, blank those of the fixtures.",
            )
