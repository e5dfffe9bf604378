"""Rows without a result, which are fixtures unless they would silently change the fit."""

import re
from collections.abc import Iterable

from loglin.contests.declaration import Declaration
from loglin.data.table import Table
from loglin.engine.arrays import Array

# The share of a fixture's influence that the latest result may have faded to.
RECENT = 0.9


def refuse_lone_scores(
    source: Table, unplayed: Array, results: Iterable[str], sides: Iterable[object] = ()
) -> None:
    """A row with one side's score was played, as `home_score` beside a blank `away_score` says."""
    if not unplayed.any():
        return
    names = [side for side in sides if isinstance(side, str)]
    marks = "|".join([*map(re.escape, names), "home", "away", r"[12]$", r"^[ab]_", r"_[ab]$"])
    rows, twins = source.take(unplayed), dict[str, str]()
    for name in (own for own in results if own in rows and own not in names):
        twin = twins.setdefault(re.sub(marks, "", name, flags=re.IGNORECASE), name)
        for blank, known in [(name, twin), (twin, name)] * (twin != name):
            rows.forbid(
                rows.is_blank(blank) & ~rows.is_blank(known),
                f"{rows.source(blank)} is blank beside {rows.source(known)}",
                "Fill it in, or blank both if the match has no result.",
            )


def refuse_faded_results(
    model: Declaration, source: Table, influence: Array, played: Array, to_come: Array
) -> None:
    """Decay that is counted from the last fixture leaves a prior with too much of the say."""
    latest = influence[played].max()
    if latest < RECENT and source.is_whole:
        source.forbid(
            to_come & (influence == 1),
            f"No result has a {model.influence!r} above {latest:.2g}, so the prior outweighs them, "
            "yet it is 1 for the fixture",
            "Give decay_weights the times of the results alone, as in "
            "dates.where(matches['home_score'].notna()), with now= if you mean a later day.",
        )
