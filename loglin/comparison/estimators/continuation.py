"""Reading matches so that they mean what they meant to an earlier fit or track."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from loglin.comparison.compiler import PairedCompiler
from loglin.comparison.declaration import Declaration
from loglin.comparison.items import Items, canonical, side_names
from loglin.comparison.matches import Matches, compile_matches
from loglin.comparison.terms import SIDES
from loglin.engine.arrays import Array
from loglin.formula.factors import Inputs
from loglin.formula.syntax import sides
from loglin.formula.table import Table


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
    measure = teacher.measure if teacher and teacher.model.formula == model.formula else None
    played = compile_matches(bare, source, measure=measure)
    items = Items.of([*played.items.names.tolist(), *known], model.case_sensitive)
    positions = items.look_up(played.items.names.tolist())
    codes = [positions[played.inputs.by_row[side]] for side in SIDES]
    return _recompiled(replace(played, model=model), played.table, items, codes, teacher)


def read_fixtures(matches: Matches, fixtures: Table) -> Matches:
    """The design of fixtures, in which items may be new. Only its terms and inputs are theirs."""
    model = matches.model
    coded = [side_names(fixtures, side) for side in model.sides]
    names = [name for _, own in coded for name in own]
    items = Items.of([*matches.items.names.tolist(), *names], model.case_sensitive)
    codes = [items.look_up(own)[which] for which, own in coded]
    fixtures.forbid(codes[0] == codes[1], "An item plays itself", "Correct the row or drop it.")
    return _recompiled(matches, fixtures, items, codes, matches)


def _recompiled(
    matches: Matches, table: Table, items: Items, codes: list[Array], teacher: Matches | None
) -> Matches:
    model, layout = matches.model, matches.layout
    compiler = PairedCompiler(table, model.context, layout, items, model.items, model.sides)
    if teacher is not None:
        compiler.variables |= teacher.compiled.variables
        compiler.values |= teacher.compiled.read(table).by_row
    compiled, inputs = compiler.compile(model.expression, absorbed=bool(layout.blocks))
    for name in compiler.traits.keys() & (teacher.traits if teacher else {}):
        assert teacher
        if compiler.traits[name].labels == teacher.traits[name].labels:
            compiler.traits[name] = teacher.traits[name]
            compiler.by_item[name] = teacher.traits[name].read(items.rows_of(model.items))
    by_row = inputs.by_row | dict(zip(SIDES, codes, strict=True))
    inputs = Inputs(len(table), by_row, layout.size, compiler.by_outcome, compiler.by_item)
    return replace(matches, items=items, compiled=compiled, traits=compiler.traits, inputs=inputs)
