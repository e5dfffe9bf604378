"""The fixtures that are still to be played."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.settings import at_levels
from loglin.data.table import Table, as_frame
from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.formula.factors import Inputs


def require_rows(matches: Matches, what: str) -> None:
    if matches.repeats is not None:
        raise ModelError(
            f"{what} needs the single matches, which a fit to a Dask frame doesn't keep. Call "
            ".compute() on the frame, and fit that."
        )


def to_come_at(matches: Matches, at: Mapping[str, Any] | None) -> Array:
    """Which of the data's rows have no result, and the levels in `at`."""
    return matches.to_come & at_levels(matches, at, matches.source)


def coming(matches: Matches, fixtures: Any, at: Mapping[str, Any] | None) -> tuple[Table, Inputs]:
    """The given fixtures, or the data's own rows that have no result."""
    if fixtures is None:
        require_rows(matches, "Finding the fixtures to come")
        table = matches.source.take(to_come_at(matches, at))
    else:
        table = Table(as_frame(fixtures), matches.source.aliases)
    if not len(table):
        return table, matches.inputs.take(slice(0, 0))
    inputs = matches.read(table)
    newcomer = Lineups.of(inputs).stacked().max(axis=0) >= len(matches.items)
    table.forbid(newcomer, "A side has no place in the table yet", "Leave its fixtures out.")
    if fixtures is not None and matches.repeats is None:
        cure = "Pass only the matches to come; to play these again, drop their results."
        table.forbid(_were_fitted(matches, table, inputs), "A fitted match is a fixture too", cure)
    return table, inputs


def _were_fitted(matches: Matches, fixtures: Table, inputs: Inputs) -> Array:
    """Rows with a result, and the label and the sides of a played match."""
    columns, played = matches.response.columns(matches.source), matches.table.frame.index
    if not (played.is_unique and all(name in fixtures for name in columns)):
        return np.zeros(len(fixtures), dtype=bool)
    row = played.get_indexer(fixtures.frame.index)
    same_sides = matches.lineups.take(row).stacked() == Lineups.of(inputs).stacked()
    return np.all([row >= 0, *same_sides, *(fixtures[name].notna() for name in columns)], axis=0)
