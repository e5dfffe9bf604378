"""Rows without a result, which are fixtures unless they would silently change the fit."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from loglin.contests.declaration import Declaration
from loglin.data.table import Table, read_numbers
from loglin.engine.arrays import Array
from loglin.errors import LoglinError
from loglin.formula.conditions import parse_condition
from loglin.formula.expressions import nodes_of

# The share of a fixture's weight that the latest result may have faded to.
RECENT = 0.9


def refuse_lone_scores(source: Table, unplayed: Array, results: Iterable[str]) -> None:
    """A row with one side's score was played. `results` is the arithmetic that reads the scores."""
    rows = source.take(unplayed)
    for pair in dict.fromkeys(_scores(source, results)) if len(rows) else ():
        for blank, known in (pair, pair[::-1]):
            rows.forbid(
                rows.is_blank(blank) & ~rows.is_blank(known),
                f"{rows.source(blank)} is blank beside {rows.source(known)}",
                "Fill it in, or blank both if the match has no result.",
            )


def _scores(source: Table, results: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Columns for home and for away; and two counts that are compared, as no betting line is."""
    for text in results:
        with suppress(LoglinError):
            nodes = nodes_of(parse_condition(text))
            names = [node.value for node in nodes if node.op == "name" and node.value in source]
            twins = ((name, re.sub("home(?=.)|(?<=.)home", "away", name)) for name in names)
            yield from (pair for pair in twins if pair[0] != pair[1] in names)
            for node in (node for node in nodes if node.op in ("-", "<", ">", "<=", ">=")):
                first, second = (own.value if own.op == "name" else "" for own in node.args)
                if all(own in names and _is_count(source, own) for own in (first, second)):
                    yield first, second


def _is_count(source: Table, name: str) -> bool:
    values = np.nan_to_num(read_numbers(source[name])[0])
    return bool(((values >= 0) & (values % 1 == 0)).all())


def refuse_faded_results(model: Declaration, source: Table, played: Array, to_come: Array) -> None:
    """Decay that is counted from the last fixture makes every result count for too little.

    The scale of an influence matters only beside a prior. With `now=`, later fixtures have 0.
    """
    is_weighed = bool(model.priors) or model.has_random_terms
    for name in filter(None, [model.weights, model.influence if is_weighed else None]):
        weights = source.weights(name)
        latest, is_decay = weights[played].max(), len(np.unique(weights[played][-1000:])) > 2
        if latest < RECENT and is_decay and source.is_whole and weights[to_come].all():
            source.forbid(
                to_come & (weights == 1),
                f"Every result has faded, to a {name!r} of {latest:.2g} or less, since that is 1 "
                "for the fixture",
                "Give decay_weights the times of the results alone, as in "
                "matches['date'].where(matches['home_score'].notna()).",
            )
