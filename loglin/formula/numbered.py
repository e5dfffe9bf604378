"""Levels that are coded by numbers, which one term reads as levels and another as a covariate."""

from collections.abc import Callable, Iterable

from loglin.data.table import listing
from loglin.errors import FormulaError
from loglin.formula.inventory import SHARED_LEVEL_TERMS
from loglin.formula.syntax import Atom, Call, Expression, nested_atoms, parse_terms

TABLE_TERMS = ("Diag", "Symm", "Topo", *SHARED_LEVEL_TERMS)
IsNumber = Callable[[Atom], bool]


def refuse_numbered_margins(
    expression: Expression,
    calls: Iterable[Call],
    is_number: IsNumber,
    has_many: IsNumber,
    eliminated: Iterable[str],
) -> None:
    """`calls` are the expression's at any depth. `has_many` asks for more than two numbers."""
    linear = set(expression.atoms())
    factors = {_bare(own) for own in linear if _bare(own) != own}
    factors |= {Atom(name, is_column=True) for name in eliminated}
    for call in (own for own in calls if own.name in (*TABLE_TERMS, "Mult")):
        if call.name == "Mult":
            multipliers = [parse_terms(text, False) for text in call.arguments]
            given = [atom for own in multipliers for atom in own.atoms()]
            is_product = _are_lone(multipliers) and all(map(is_number, given))
        else:
            given, is_product = [Atom.of(text) for text in call.arguments], False
        sides = [_bare(own) for own in given]
        if is_product and any(map(has_many, given)) and {*sides} <= linear | factors:
            margins = _wrapped("C", sides)
            mixed = [f"C({own.text})" if own in factors else own.text for own in sides]
            one = f"for slopes by level, Mult({', '.join(mixed)}); " * (
                0 < len(factors & {*sides}) < len(sides)
            )
            raise FormulaError(
                f"{call} multiplies columns of numbers. For scores, write "
                f"{' + '.join(margins)} + Mult({', '.join(margins)}); {one}for the product of "
                f"the numbers, I({' * '.join(own.text for own in sides)})."
            )
        levels = [own for own in sides if call.name != "Mult" or own not in given]
        if slopes := [own for own in levels if own in linear - factors and has_many(own)]:
            raise FormulaError(
                f"{call} reads {listing([own.text for own in slopes])} as levels, but in the "
                f"other terms numbers have a slope. Write {' + '.join(_wrapped('C', slopes))}; "
                f"or, for slopes, {' + '.join(_wrapped('I', slopes))}."
            )


def refuse_numbered_groups(calls: Iterable[Call], is_number: IsNumber) -> None:
    random = (call for call in calls if call.name == "Random")
    terms = [(call, own) for call in random for own in parse_terms(call.arguments[0], False).terms]
    groups = {_bare(atoms[0]) for _, atoms in terms if len(atoms) == 1}
    for call, atoms in terms:
        for atom in (own for own in atoms if atoms[1:] and is_number(own)):
            if atom in groups or atom in nested_atoms(call.arguments[0]):
                raise FormulaError(
                    f"{call} would take the numbers in {atom.text} for a covariate in "
                    f"{':'.join(own.text for own in atoms)}, where they look like groups. Write "
                    f"C({atom.text}) for groups, or I({atom.text}) for a covariate."
                )


def _are_lone(multipliers: list[Expression]) -> bool:
    """Whether there are several, each of one atom."""
    shapes = [[*map(len, own.terms)] for own in multipliers]
    return len(shapes) > 1 and all(shape == [1] for shape in shapes)


def _bare(atom: Atom) -> Atom:
    call = atom.call
    return Atom.of(call.arguments[0]) if call and call.name == "C" and call.arguments else atom


def _wrapped(function: str, atoms: list[Atom]) -> list[str]:
    return [f"{function}({atom.text})" for atom in atoms]
