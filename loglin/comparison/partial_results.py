"""Telling a match that was partly recorded from a fixture to come."""

import ast
from collections.abc import Iterator

import numpy as np

from loglin.comparison.conditions import Conditions, condition_columns, parse_condition
from loglin.comparison.outcomes import Outcomes
from loglin.engine.arrays import Array
from loglin.formula.table import Table, listing


def refuse_partial_results(block: Outcomes, table: Table, incomplete: Array) -> None:
    """A row whose known values already rule out some outcome of the first block was played."""
    texts = [outcome.condition for outcome in block.outcomes.values() if outcome.condition]
    if not incomplete.any() or not texts:
        return
    rows = table.take(incomplete)
    played = np.zeros(len(rows), dtype=bool)
    for clause in dict.fromkeys(c for text in texts for c in _clauses(parse_condition(text))):
        conditions = Conditions(rows)
        fails = ~conditions.holds(clause)
        played |= fails & ~conditions.missing
    if played.any():
        columns = dict.fromkeys(name for text in texts for name in condition_columns(text))
        blank = [n for n in columns if rows[n].isna().iloc[played.argmax()]] or columns
        rows.refuse(
            played,
            f"The block {block.name} needs {listing(map(rows.source, blank))}, blank in a match "
            "that is otherwise recorded,",
            "Fill it in (ll.repair_results can, for tries), drop the row, or use a model that has "
            "those columns in a block of their own.",
        )


def _clauses(node: ast.expr) -> Iterator[str]:
    """The parts that `and` joins, where they can be written out again."""
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        for part in node.values:
            yield from _clauses(part)
    elif all(name.id.isidentifier() for name in ast.walk(node) if isinstance(name, ast.Name)):
        yield ast.unparse(node)
