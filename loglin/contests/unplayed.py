"""Rows without a result, which are fixtures unless they would silently change the fit."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import combinations
from operator import ne

import numpy as np

from loglin.contests.declaration import Declaration
from loglin.data.decay import GRADES, is_decay
from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.errors import LoglinError
from loglin.formula.conditions import parse_condition
from loglin.formula.expressions import nodes_of

# The share of a fixture's weight that the latest result may have faded to.
RECENT = 0.9
SIDES = re.compile(
    "(?i)home|away|visitor|guest|road|for|against|winner|loser|left|right|white|black|team"
    "|opp(onent)?"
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
            nodes += nodes_of(parse_condition(re.sub(r"^I(?=\()|\bnp\.", "", text)))
    names = dict.fromkeys(
        node.value for node in nodes if node.op == "name" and node.value in source
    )
    elsewhere = {own.value for node in nodes if node.op != "+" for own in node.args}
    pairs = list(combinations(names, 2))
    bare = {name: SIDES.sub("", name).strip("_") for name in names}
    yield from ((a, b) for a, b in pairs if bare[a] == bare[b] != "")
    near = [(a, b) for a, b in pairs if len(a) == len(b) > 1 and sum(map(ne, a, b)) == 1]
    # Among several that are as near, there is no telling which are scores.
    yield from (pair for pair in near if len(near) == 1 and elsewhere.intersection(pair))


def refuse_faded_results(model: Declaration, source: Table, played: Array, to_come: Array) -> None:
    """Decay that is counted from the last fixture makes every result count for too little.

    The scale of an influence matters only beside a prior. With `now=`, later fixtures have 0.
    """
    is_weighed = bool(model.priors) or model.has_random_terms
    for name in filter(None, [model.weights, model.influence if is_weighed else None]):
        weights = source.weights(name)
        latest, coming = weights[played].max(), weights[to_come & ~np.isnan(weights)]
        if not (latest < RECENT and source.is_whole and (coming >= latest).all()):
            continue
        if is_decay(weights[played]) or len(np.unique(coming)) > GRADES:
            source.forbid(
                to_come & (weights == 1),
                f"Every result has faded, to a {name!r} of {latest:.2g} or less, since that is 1 "
                "for the fixture",
                "Give decay_weights the times of the results alone, as in "
                "matches['date'].where(matches['home_score'].notna()), and now= for a later day.",
            )
