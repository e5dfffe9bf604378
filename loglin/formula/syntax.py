"""Parsing formulas. formulaic does the model algebra, once the calls have been taken out."""

import ast
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import lru_cache
from keyword import iskeyword
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor

from loglin.errors import FormulaError, LimitError
from loglin.formula.snippets import Snippet
from loglin.formula.text import QUOTED, code_spans, depths, split

MOST_TERMS = 5000
PLACEHOLDER = re.compile(r"_call(\d+)_")


@dataclass(frozen=True)
class Call:
    """A function's name and the text of its arguments, which may be formulas themselves."""

    name: str
    arguments: tuple[str, ...]
    options: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        options = (f"{key}={value}" for key, value in self.options)
        return f"{self.name}({', '.join([*self.arguments, *options])})"

    def checked_options(self, *allowed: str) -> dict[str, str]:
        for key, _ in self.options:
            if key not in allowed:
                takes = f"It takes {', '.join(allowed)}." if allowed else "Remove it."
                raise FormulaError(f"{self} has no option {key!r}. {takes}")
        return dict(self.options)


@dataclass(frozen=True)
class Atom:
    """One factor of a term: a column, or code."""

    text: str
    is_column: bool = False

    @classmethod
    def of(cls, text: str) -> "Atom":
        if re.fullmatch(r"`[^`]+`|[^\W\d][\w.]*", text):
            return cls(text.strip("`"), is_column=True)
        return cls(text)

    @property
    def code(self) -> str:
        return f"`{self.text}`" if self.is_column else self.text

    def columns(self, known: Container[str]) -> list[str]:
        """The columns that it reads."""
        return (
            [self.text] if self.is_column else list(Snippet.of(self.text, known).columns.values())
        )

    @property
    def call(self) -> Call | None:
        return None if self.is_column else parse_call(self.text)


@dataclass(frozen=True)
class Expression:
    """A sum of products of atoms. The intercept is the empty product."""

    terms: tuple[tuple[Atom, ...], ...]
    repeated: frozenset[Atom] = frozenset()

    def atoms(self) -> Iterator[Atom]:
        return (atom for term in self.terms for atom in term)


def sides(formula: Any) -> tuple[str, str]:
    if not isinstance(formula, str):
        raise FormulaError(f"A formula is text such as 'y ~ x', not {type(formula).__name__}.")
    pieces = split(formula, "~")
    if len(pieces) != 2 or not all(pieces):
        raise FormulaError(f"{formula!r} needs one ~ with text on both sides, as in 'y ~ x'.")
    return pieces[0], pieces[1]


def parse_response(text: str) -> Atom:
    """The one column or call on the left. Model algebra there would not do arithmetic."""
    atom = Atom.of(text)
    if atom.is_column or list(code_spans(text)) == [(0, len(text))]:
        return Atom(text[1:-1].strip()) if text.startswith("{") else atom
    if text == "1":
        raise FormulaError(
            "The response must be a column. For winners and losers, see from_winners."
        )
    raise FormulaError(
        f"The response {text!r} is not one column: operators in a formula don't do arithmetic. "
        f"Write I({text}) on the left."
    )


@lru_cache(maxsize=4096)
def parse_call(text: str) -> Call | None:
    found = re.fullmatch(r"([^\W\d]\w*)\s*\((.*)\)", text, re.DOTALL)
    if not found or sum(depth == 0 and token in "()" for _, token, depth in depths(text)) != 2:
        return None
    arguments, options = [], []
    for piece in split(found[2], ",") if found[2].strip() else ():
        if option := re.fullmatch(r"(\w+)\s*=(?!=)\s*(.*)", piece, re.DOTALL):
            options.append((option[1], option[2]))
        else:
            arguments.append(piece)
    return Call(found[1], tuple(arguments), tuple(options))


def literal(text: str) -> Any:
    """A number or a quoted string; a bare word stands for itself."""
    if text.isidentifier() and not iskeyword(text):
        return text
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text.strip("`")


@lru_cache(maxsize=1024)
def parse_terms(text: str, intercept: bool) -> Expression:
    """The terms of a right-hand side or of an argument, lowest order first."""
    calls: list[str] = []
    algebra = _without_calls(text, calls)

    def restore(message: str) -> str:
        return PLACEHOLDER.sub(lambda found: calls[int(found[1])], message)

    def atom(factor: Factor) -> Atom:
        if factor.eval_method is Factor.EvalMethod.LITERAL:
            raise FormulaError(f"{text!r} has the bare number {factor}. Write I({factor} * x).")
        if PLACEHOLDER.fullmatch(factor.expr):
            return Atom(restore(factor.expr))
        return Atom(factor.expr, is_column=True)

    parser = DefaultFormulaParser(include_intercept=intercept, feature_flags=set())
    try:
        tree = parser.get_ast(algebra)
        _count_terms(tree)
        _refuse_arithmetic(tree, restore)
        parsed = parser.get_terms(algebra).root
    except (FormulaError, LimitError):
        raise
    except Exception as error:
        # formulaic lets Python's own errors through for some malformed input.
        reason = str(error).splitlines()[0] if isinstance(error, FormulaicError) else ""
        raise FormulaError(
            f"Can't parse {text!r}. {restore(reason)} Join terms with + : * or /, put arithmetic "
            "in I(...), and a fixed number in Const(...)."
        ) from None
    terms = [tuple(atom(f) for f in term.factors if f.expr != "1") for term in parsed]
    added = [piece for piece in split(algebra, "+") if PLACEHOLDER.fullmatch(piece)]
    repeated = frozenset(Atom(restore(piece)) for piece in added if added.count(piece) > 1)
    return Expression(tuple(sorted(dict.fromkeys(terms), key=len)), repeated)


def nested_atoms(text: str) -> set[Atom]:
    """Those of the summands that nest one factor within another."""
    pieces = (own for own in split(text, "+") if own)
    nested = (own for own in pieces if re.search("/|%in%", _without_calls(own, [])))
    return {atom for own in nested for atom in parse_terms(own, False).atoms()}


def _without_calls(text: str, calls: list[str]) -> str:
    if not text.strip() or PLACEHOLDER.search(text):
        raise FormulaError(f"Can't parse {text!r}. Write a term there, or 1 for a constant.")
    pieces, end = [], 0
    for start, stop in code_spans(text):
        code = text[start:stop].strip()
        code = code[1:-1].strip() if code[0] + code[-1] == "{}" else str(parse_call(code) or code)
        if code not in calls:
            calls.append(code)
        pieces += [text[end:start], f" _call{calls.index(code)}_ "]
        end = stop
    algebra = "".join([*pieces, text[end:]])
    if any(token in "~|" for _, token, _ in depths(algebra)):
        raise FormulaError(
            f"{text!r} has a stray ~ or |. To absorb a factor, pass eliminate='name'; for a random "
            "effect, write Random(name) or Random(strength(home, away))."
        )
    if re.search(r"(?<![\w.])\.(?![\w.])", re.sub(QUOTED, "_", algebra)):
        raise FormulaError(
            f"{text!r} has a dot, which stands for earlier terms only in fit.update(...). "
            "Name the columns."
        )
    return algebra


def _count_terms(node: Any) -> int:
    """A bound on how many terms the algebra gives, found before it is multiplied out."""
    if not isinstance(node, ASTNode):
        return 1
    counts = [_count_terms(argument) for argument in node.args]
    count, symbol = sum(counts), node.operator.symbol
    if symbol in (":", "*") and len(counts) == 2:
        count = counts[0] * counts[1] + count * (symbol == "*")
    elif symbol in ("**", "^"):
        power = str(list(node.args)[1])
        count = max(counts[0], 2) ** min(int(power), 99) // 8 if power.isdecimal() else count
    if count > MOST_TERMS:
        raise LimitError(f"The formula expands to over {MOST_TERMS} terms. Lower its order.")
    return max(count, counts[0]) if counts else 1


def _refuse_arithmetic(node: Any, restore: Any) -> None:
    """`a - b` removes the term b, and does nothing at all where there is none."""
    if not isinstance(node, ASTNode):
        return
    arguments = list(node.args)
    for argument in arguments:
        _refuse_arithmetic(argument, restore)
    if node.operator.symbol != "-":
        return
    *kept, removed = (_terms_of(argument) for argument in arguments)
    for term in removed:
        if str(term) != "1" and not (kept and term in kept[0]):
            name = restore(str(term))
            raise FormulaError(
                f"'- {name}' removes a term that the formula doesn't have; it does not subtract. "
                "For a difference of numbers write I(a - b). For the difference between two "
                "sides' strengths write strength(home, away), in ll.paired."
            )


def _terms_of(node: Any) -> Any:
    terms = node.to_terms()
    return getattr(terms, "root", terms)


def updated_formula(old: str, new: str) -> str:
    pieces = split(new, "~")
    left, right = sides(f". ~ {pieces[-1]}" if len(pieces) == 1 or not pieces[0] else new)
    old_left, old_right = sides(old)
    left = _fill(left, old_left, [])
    # Brackets would hide a `- 1`, so a leading dot that is only added to goes without them.
    if re.match(r"\.\s*([+-]|$)", right):
        right = old_right + right[1:]
    filled = _fill(right, f"({old_right})", list(code_spans(right)))
    has_lost_constant = filled != right and () not in parse_terms(old_right, True).terms
    return f"{left} ~ {filled}" + " - 1" * has_lost_constant


def _fill(text: str, old: str, skipped: list[tuple[int, int]]) -> str:
    alone = {found.start() for found in re.finditer(r"(?<![\w.)\]])\.(?![\w.])", text)}
    for at, _, _ in reversed(list(depths(text))):
        if at in alone and not any(start <= at < stop for start, stop in skipped):
            text = text[:at] + old + text[at + 1 :]
    return text
