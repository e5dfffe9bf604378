"""The lines of a model's text, and what each of them declares."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NoReturn

from loglin.errors import FormulaError, LimitError
from loglin.formula.arithmetic import parse_arithmetic, spelt
from loglin.formula.expressions import Expr
from loglin.formula.functions import INVERSES
from loglin.formula.syntax import literal, parse_call, updated_formula
from loglin.formula.text import QUOTED, depths, split

MOST_LINES = 2000
CHANCES = ("P", "weight")
NAME = r"`[^`]+`|[^\W\d][\w.]*"
JOINS = tuple("+-*/^~=,:&|<>%")


@dataclass(frozen=True)
class Statement:
    """One left side, with its line. `a, b ~ 1` is two statements.

    Attributes:
        name: What it declares; None for a left side that can only be a response.
        scale: The function around the name: one of `INVERSES`, a link, or one of `CHANCES`.
        word: What stands for the level, in `u[word]`; or the label, in `P(block = label)`.
        is_mean: Whether the name is written `mean(name)`.
    """

    line: int
    text: str
    left: str
    sign: str
    right: str
    name: str | None = None
    scale: str | None = None
    word: Any = None
    is_mean: bool = False

    @property
    def shown(self) -> str:
        """The name of its parameter, or what its parameters' names begin with."""
        return f"{self.scale}({self.name})" if self.scale else str(self.name)

    @property
    def tree(self) -> Expr:
        try:
            return parse_arithmetic(self.right)
        except FormulaError as error:
            self.refuse(f"the right side {error}")

    def where(self) -> str:
        short = self.text if len(self.text) <= 60 else f"{self.text[:57]}..."
        return f"In line {self.line} ({short}),"

    def refuse(self, problem: str) -> NoReturn:
        raise FormulaError(f"{self.where()} {problem}") from None


def _lines(text: str) -> list[tuple[int, str]]:
    """Without comments, and joined where an operator or an open bracket carries one on."""
    lines: list[tuple[int, str]] = []
    pieces: list[str] = []
    number, start, depth, is_closed = 1, 1, 0, True
    for token in [*re.findall(rf"#[^\n]*|{QUOTED}|.", text, re.DOTALL), None]:
        if token is None or (token in ("\n", ";") and depth <= 0):
            if own := "".join(pieces).strip():
                if not is_closed and (lines[-1][1].endswith(JOINS) or own.startswith(JOINS)):
                    lines[-1] = lines[-1][0], f"{lines[-1][1]} {own}"
                else:
                    lines.append((start, own))
                is_closed = False
            pieces, is_closed = [], is_closed or token == ";"
        elif token[0] != "#" and (pieces or token.strip()):
            start = start if pieces else number
            depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
            if not token.isspace() or pieces[-1] != " ":
                pieces.append(" " if token.isspace() else token)
        number += (token or "").count("\n")
    return lines


def _sign(text: str) -> int | None:
    """Where the = or ~ that divides a line lies."""
    for at, token, depth in depths(text):
        is_comparison = text[at - 1 : at] in ("=", "<", ">", "!") or text[at + 1 : at + 2] == "="
        if depth == 0 and (token == "~" or (token == "=" and not is_comparison)):
            return at
    return None


def lone_formula(text: Any) -> Any:
    """A text that is one line with a ~, without its comments; None for equations."""
    return _lone_formula(text) if isinstance(text, str) else text


@lru_cache(maxsize=1024)
def _lone_formula(text: str) -> str | None:
    lines = _lines(text)
    whole = " ".join(line for _, line in lines)
    bare = re.sub(QUOTED, "_", whole)
    if len(lines) > 1 and bare.count("~") > 1:
        return None
    try:
        signs = [token for _, token, depth in depths(whole) if token in "=~" and depth == 0]
    except FormulaError:
        return None if re.match(r"[^~]*=", bare) or len(lines) > 1 else whole
    return None if "=" in signs and (len(lines) > 1 or signs[0] == "=") else whole


@lru_cache(maxsize=256)
def parse_statements(text: str) -> tuple[Statement, ...]:
    lines = _lines(text)
    if len(lines) > MOST_LINES:
        raise LimitError(
            f"The model has {len(lines):,} lines; the limit is {MOST_LINES:,}. Write P(block) once "
            "for all outcomes, with attributes, and u[column] for a parameter at each level."
        )
    return tuple(each for number, line in lines for each in _statements(number, line))


def _statements(number: int, text: str) -> Iterator[Statement]:
    whole = Statement(number, text, "", "", "")
    try:
        at = _sign(text)
    except FormulaError as error:
        whole.refuse(f"{str(error)[0].lower()}{str(error)[1:]}")
    if at is None or not text[:at].strip() or not text[at + 1 :].strip():
        whole.refuse(
            "write name = expression, or name ~ terms. To carry a line on, end it with an operator."
            + " R's <- is written =." * ("<-" in text)
        )
    whole = replace(whole, sign=text[at], right=text[at + 1 :].strip())
    lefts = split(text[:at], ",")
    if len(lefts) > 1 and whole.sign == "=":
        whole.refuse("an equation defines one name. Write a line for each, or a, b ~ 1.")
    for left in lefts:
        yield _declared(replace(whole, left=left), left)


def _declared(statement: Statement, text: str) -> Statement:
    if found := re.fullmatch(rf"({NAME})\s*(?:\[\s*({NAME})\s*\])?", text):
        return replace(statement, name=found[1].strip("`"), word=found[2] and found[2].strip("`"))
    call = parse_call(text)
    if call and call.name in CHANCES and not statement.scale:
        inside = text[text.index("(") + 1 : -1]
        found = re.fullmatch(rf"\s*({NAME})\s*(?:==?\s*({QUOTED}|[^=,|'\"`]+?)\s*)?", inside)
        if not found or statement.sign != "=":
            statement.refuse(
                f"write {call.name}(block = label) = ... for one outcome, or {call.name}(block) "
                "= ... for all of them, with quotes around a label that is not one word."
            )
        label = found[2] and (literal(found[2]),)
        return replace(statement, name=found[1].strip("`"), scale=call.name, word=label)
    if call and len(call.arguments) == 1 and not call.options and not statement.is_mean:
        if call.name == "mean":
            inner = _declared(replace(statement, is_mean=True), call.arguments[0])
            return inner if inner.name else replace(inner, left=call.arguments[0])
        if not statement.scale:
            inner = _declared(replace(statement, scale=call.name), call.arguments[0])
            if inner.is_mean or (inner.name and call.name in INVERSES):
                return inner
    return statement


def updated_text(old: str, new: str | None) -> str:
    """In a formula, a dot is that side as it was. Equations are replaced whole."""
    if new is None or (isinstance(new, str) and lone_formula(new) is None):
        return old if new is None else new
    if lone_formula(old) is not None:
        return updated_formula(lone_formula(old), lone_formula(new))
    if updated_formula("y ~ x", new) != updated_formula("v ~ u", new):
        raise FormulaError("A dot can't stand for equations. Give the whole new text.")
    return new


def statements_shown(text: str) -> str:
    """A line for each statement, without comments."""
    return "\n".join(line for _, line in _lines(text))


def response_text(statement: Statement) -> str:
    """The left side as a column or an expression of columns, without any mean and its link."""
    return spelt(statement.name) if statement.is_mean and statement.name else statement.left
