"""Levels that are coded by numbers, which one term reads as levels and another as a covariate."""

from collections.abc import Callable, Iterable

from loglin.data.table import listing
from loglin.errors import FormulaError
from loglin.formula.inventory import SHARED_LEVEL_TERMS
from loglin.formula.syntax import Atom, Call, Expression, parse_terms

TABLE_TERMS = ("Diag", "Symm", "Topo", *SHARED_LEVEL_TERMS)
IsNumber = Callable[[Atom], bool]


def refuse_numbered_margins(
    expression: Expression, calls: Iterable[Call], is_number: IsNumber, absorbed: bool
) -> None:
    """`calls` are the expression's at any depth. If `absorbed`, a margin may be eliminated."""
    mains = {atoms[0] for atoms in expression.terms if len(atoms) == 1}
    for call in (own for own in calls if own.name in (*TABLE_TERMS, "Mult")):
        sides = [_bare(Atom.of(text)) for text in call.arguments]
        factors = [own for own in sides if any(own == _bare(main) != main for main in mains)]
        slopes = [own for own in sides if own in mains and own not in factors and is_number(own)]
        if call.name == "Mult":
            are_margins = {*factors, *slopes} == {*sides}
            if are_margins and all(is_number(Atom.of(text)) for text in call.arguments):
                raise FormulaError(
                    f"{call} multiplies columns of numbers. For scores, write "
                    f"{' + '.join(_wrapped('C', sides))} + Mult({', '.join(_wrapped('C', sides))})"
                    f"; for the product of the numbers, {':'.join(own.text for own in sides)}."
                )
        elif slopes and not (absorbed and factors):
            raise FormulaError(
                f"{call} reads {listing([own.text for own in slopes])} as levels, but a main "
                f"effect of numbers is a slope. Write {' + '.join(_wrapped('C', slopes))}; or, "
                f"for slopes, {' + '.join(_wrapped('I', slopes))}."
            )


def refuse_numbered_groups(calls: Iterable[Call], is_number: IsNumber) -> None:
    random = (call for call in calls if call.name == "Random")
    terms = [(call, own) for call in random for own in parse_terms(call.arguments[0], False).terms]
    groups = {atoms[0] for _, atoms in terms if len(atoms) == 1}
    for call, atoms in terms:
        for atom in (own for own in atoms if atoms[1:] and own in groups and is_number(own)):
            raise FormulaError(
                f"In {call}, the numbers in {atom.text} would be groups alone, but a covariate in "
                f"{':'.join(own.text for own in atoms)}. Write C({atom.text}) for groups, or "
                f"I({atom.text}) for a covariate."
            )


def _bare(atom: Atom) -> Atom:
    call = atom.call
    return Atom.of(call.arguments[0]) if call and call.name == "C" and call.arguments else atom


def _wrapped(function: str, atoms: list[Atom]) -> list[str]:
    return [f"{function}({atom.text})" for atom in atoms]
