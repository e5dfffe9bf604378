"""The runs of parameters that have one member for each item."""

from dataclasses import dataclass

import numpy as np

from loglin.comparison.terms import Strength
from loglin.engine.arrays import Array
from loglin.formula.factors import Categorical
from loglin.formula.tree import Linear, Sum


@dataclass(frozen=True, eq=False)
class StrengthSet:
    """Such as `strength[...]`, `defence[...]`, or `strength[...]:season[2024]`.

    Attributes:
        score: The key of the two-sided values that load it.
        sides: The sides on which it acts.
        is_main: Whether it interacts with nothing.
        is_level: Whether it holds strengths, as opposed to slopes or changes from a baseline.
    """

    name: str
    parameters: Array
    sides: frozenset[int]
    is_main: bool
    is_level: bool
    score: str


def strength_sets(tree: Sum) -> list[StrengthSet]:
    sets: dict[int, StrengthSet] = {}
    for term in tree.walk():
        if not isinstance(term, Linear):
            continue
        for axis, (factor, _) in enumerate(term.factors):
            if not isinstance(factor, Strength):
                continue
            others = term.factors[:axis] + term.factors[axis + 1 :]
            is_level = all(isinstance(other, Categorical) and not cut for other, cut in others)
            shape = [len(other.names(reduced)) for other, reduced in term.factors]
            grid = np.moveaxis(term.parameters().reshape(shape, order="F"), axis, -1)
            for parameters in grid.reshape(-1, shape[axis]):
                earlier = sets.get(parameters[0])
                sides = frozenset(factor.sides) | (earlier.sides if earlier else frozenset())
                sets[parameters[0]] = StrengthSet(
                    factor.name, parameters, sides, not others, is_level, factor.score
                )
    return list(sets.values())
