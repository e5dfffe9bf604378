"""Reading matches so that they mean what they meant to an earlier fit or track."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from loglin.contests.declaration import Declaration
from loglin.contests.items import Items, canonical, side_names
from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches, compile_design, compile_matches
from loglin.data.table import Table
from loglin.formula.syntax import sides


def read_continuing(
    model: Declaration, source: Table, known: Iterable[Any], teacher: Matches | None
) -> Matches:
    """Read matches with room for `known` items that don't play in them.

    Args:
        teacher: Earlier matches, whose factor levels and transforms such as `center` still apply.
    """
    known = [canonical(name) for name in known]
    if not known and teacher is None:
        return compile_matches(model, source)
    # Only who met and what happened: a few new rows may be too few to teach the other terms.
    bare = replace(model, formula=f"{sides(model.formula)[0]} ~ strength{model.sides!r}")
    like = teacher.observed if teacher and teacher.model.formula == model.formula else None
    played = compile_matches(bare, source, like=like)
    items = Items.of([*played.items.names.tolist(), *known], model.case_sensitive)
    positions = items.look_up(played.items.names.tolist())
    lineups = Lineups(*(positions[side] for side in played.lineups))
    return replace(
        played, model=model, **compile_design(model, played.table, items, lineups, teacher)
    )


def read_fixtures(matches: Matches, fixtures: Table) -> Matches:
    """The design of fixtures, in which items may be new. Only its terms and inputs are theirs."""
    model = matches.model
    coded = [side_names(fixtures, side) for side in model.sides]
    names = [name for _, own in coded for name in own]
    items = Items.of([*matches.items.names.tolist(), *names], model.case_sensitive)
    lineups = Lineups(*(items.look_up(own)[which] for which, own in coded))
    return replace(matches, **compile_design(model, fixtures, items, lineups, matches))
