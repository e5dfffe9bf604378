"""Signs of a slip in typing an outcome table, which the model itself would take at its word."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from loglin.comparison.layout import Layout


def likely_slips(layout: Layout, formula: str) -> Iterator[str]:
    points = {outcome.points for outcome in layout.outcomes}
    for (_, label), outcome in zip(layout.labels, layout.outcomes, strict=False):
        first, second = outcome.points
        if (second, first) not in points:
            yield (
                f"{label!r} gives the points ({first:g}, {second:g}), and no outcome gives them "
                "the other way round. If the rules treat the sides alike, check the points."
            )
            break
    words = set(re.findall(r"\w+", formula))
    used = [name for name in layout.attributes if name in words]
    for name in layout.attributes:
        if name not in words and (like := get_close_matches(name, used, 1, 0.8)):
            yield f"The formula doesn't use the attribute {name!r}. Is it meant to be {like[0]!r}?"
