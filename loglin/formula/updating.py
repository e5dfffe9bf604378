"""Writing a formula in terms of an earlier one, as in `. ~ . + x`."""

import re

from loglin.formula.syntax import parse_terms, sides
from loglin.formula.text import code_spans, depths, split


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
