"""What a formula names and reads, which must be known before any of it is compiled."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.formula.nonlinear import TERMS, Term
from loglin.formula.syntax import Atom, Call, Expression, literal, parse_terms

FIXED_TERMS = ("Const", "offset")
RANDOM_TERMS = ("Random", "RandomWalk", "Reverting")
SHARED_LEVEL_TERMS = ("MultHomog", "Dref")


def delta_terms(call: Call) -> Expression:
    """The terms of `Dref`'s log weights, which may be quoted and may begin with R's ~."""
    text = literal(dict(call.options).get("delta", "1").lstrip("~ "))
    return parse_terms(str(text).lstrip("~ "), True)


def nonlinear_terms(context: Mapping[str, Any]) -> dict[str, Term]:
    """The built-in terms and the user's own."""
    if not isinstance(context, Mapping):
        raise ModelError("context maps names to your functions and values: context={'f': f}.")
    terms = dict(TERMS)
    for name, value in context.items():
        if isinstance(value, type) and issubclass(value, Term):
            value = value()
        if isinstance(value, Term):
            terms[name] = value
    return terms


def leaves(expression: Expression, terms: Mapping[str, Term]) -> Iterator[Atom]:
    """The atoms that are not made of further formulas."""
    for atom in expression.atoms():
        call = atom.call
        if call and call.name in (*terms, "instances"):
            for text in call.arguments[: 1 if call.name == "instances" else None]:
                yield from leaves(parse_terms(text, False), terms)
        elif call and call.name in RANDOM_TERMS and call.arguments:
            yield from leaves(parse_terms(call.arguments[0], False), terms)
            yield from map(Atom.of, call.arguments[1:])
            yield from leaves(parse_terms(dict(call.options).get("by", "0"), False), terms)
        elif call and call.name in (*FIXED_TERMS, *SHARED_LEVEL_TERMS):
            yield from map(Atom.of, call.arguments)
            yield from leaves(delta_terms(call), terms)
        elif not (call and call.name == "Param"):
            yield atom


def complete_rows(atoms: Sequence[Atom], table: Table) -> Array:
    """The rows with a value in every column that the atoms read."""
    complete = np.ones(len(table), dtype=bool)
    for name in dict.fromkeys(name for atom in atoms for name in atom.columns(table)):
        if name in table:
            complete &= table[name].notna().to_numpy()
    return complete
