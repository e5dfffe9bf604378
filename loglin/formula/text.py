"""Scanning formula text with its quotes and brackets respected."""

import re
from collections.abc import Iterator
from functools import lru_cache

from loglin.errors import FormulaError

QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
CLOSERS = {"(": ")", "[": "]", "{": "}"}
DEEPEST = 40


def depths(text: str) -> Iterator[tuple[int, str, int]]:
    """Each unquoted character's position, itself, and the number of brackets open around it."""
    expected: list[str] = []
    for found in re.finditer(f"{QUOTED}|.", text, re.DOTALL):
        token = found.group()
        if token in ("`", "'", '"'):
            raise FormulaError(f"The quote {token} is never closed in {text!r}. Close it.")
        if token in CLOSERS.values() and (not expected or expected.pop() != token):
            raise FormulaError(f"The {token!r} closes no bracket in {text!r}. Remove it.")
        if len(token) == 1:
            yield found.start(), token, len(expected)
        if token in CLOSERS:
            expected.append(CLOSERS[token])
            if len(expected) > DEEPEST:
                raise FormulaError(f"Brackets nest more than {DEEPEST} deep. Simplify the formula.")
    if expected:
        raise FormulaError(f"A bracket is never closed in {text!r}. Add {expected[-1]!r}.")


@lru_cache(maxsize=4096)
def split(text: str, separator: str) -> tuple[str, ...]:
    """The stripped pieces between the separators that lie outside all brackets."""
    cuts = [at for at, token, depth in depths(text) if token == separator and depth == 0]
    ends = zip([-1, *cuts], [*cuts, len(text)], strict=True)
    return tuple(text[start + 1 : stop].strip() for start, stop in ends)


def code_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the outermost calls, subscripts and braces lie: all that is not model algebra."""
    start, level = None, 0
    for at, token, depth in depths(text):
        if start is None and token in CLOSERS:
            name = re.search(r"[^\W\d][\w.]*\s*$", text[max(0, at - 200) : at])
            if name or token == "{":
                start, level = at - len(name.group() if name and token != "{" else ""), depth
        closes = depth == level and token in CLOSERS.values()
        if start is not None and closes and not re.match(r"[(\[]|\.[^\W\d]", text[at + 1 : at + 3]):
            yield start, at + 1
            start = None
    if start is not None:
        yield start, len(text)
