"""Rows without a result, which are fixtures unless they would silently change the fit."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import combinations
from operator import ne

from loglin.contests.declaration import Declaration
from loglin.data.decay import is_decay
from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.errors import LoglinError
from loglin.formula.conditions import parse_condition
from loglin.formula.expressions import nodes_of

# The share of a fixture's weight that the latest result may have faded to.
RECENT = 0.9
SIDES = re.compile(
    "home|away|visitor|guest|road|for|against|winner|loser|left|right", re.IGNORECASE
)


def refuse_lone_scores(source: Table, unplayed: Array, results: Iterable[str]) -> None:
    """A row with one side's score was played. `results` is the arithmetic that reads the scores."""
    rows = source.take(unplayed)
    for pair in _twins(source, results) if len(rows) else ():
        for blank, known in (pair, pair[::-1]):
            rows.forbid(
                rows.is_blank(blank) & ~rows.is_blank(known),
                f"{rows.source(blank)} is blank beside {rows.source(known)}",
                "Fill it in, or blank both if the match has no result.",
            )


def _twins(source: Table, results: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Columns named for the two sides, or by one letter apart unless they only add, as legs do."""
    nodes = []
    for text in results:
        with suppress(LoglinError):
            nodes += nodes_of(parse_condition(text))
    names = dict.fromkeys(
        node.value for node in nodes if node.op == "name" and node.value in source
    )
    elsewhere = {own.value for node in nodes if node.op != "+" for own in node.args}
    for first, second in combinations(names, 2):
        is_near = len(first) == len(second) > 1 and sum(map(ne, first, second)) == 1
        is_sided = SIDES.sub("", first) == SIDES.sub("", second) != ""
        if is_sided or (is_near and elsewhere & {first, second}):
            yield first, second


def refuse_faded_results(model: Declaration, source: Table, played: Array, to_come: Array) -> None:
    """Decay that is counted from the last fixture makes every result count for too little.

    The scale of an influence matters only beside a prior. With `now=`, later fixtures have 0.
    """
    is_weighed = bool(model.priors) or model.has_random_terms
    for name in filter(None, [model.weights, model.influence if is_weighed else None]):
        weights = source.weights(name)
        latest, has_now = weights[played].max(), not weights[to_come].all()
        if latest < RECENT and source.is_whole and not has_now and is_decay(weights[played]):
            source.forbid(
                to_come & (weights == 1),
                f"Every result has faded, to a {name!r} of {latest:.2g} or less, since that is 1 "
                "for the fixture",
                "Give decay_weights the times of the results alone, as in "
                "matches['date'].where(matches['home_score'].notna()), and now= for a later day.",
            )
