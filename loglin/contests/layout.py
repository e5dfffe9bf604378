"""A model's blocks of outcomes, stacked into the rows of one array."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from loglin.contests.outcomes import Outcome, Outcomes
from loglin.data.table import listing
from loglin.engine.arrays import Array
from loglin.errors import ModelError


@dataclass(frozen=True, eq=False)
class Layout:
    """With no blocks, the response is a number, and a match is one cell."""

    blocks: tuple[Outcomes, ...]

    def __post_init__(self) -> None:
        earlier: dict[str, Outcomes] = {}
        for block in self.blocks:
            for name, labels in block.given.items():
                if name not in earlier:
                    raise ModelError(
                        f"{block.name} is given {name}, which must come before it on the left of "
                        f"the formula: '{name} + {block.name} ~ ...'."
                    )
                earlier[name].require(labels)
            earlier[block.name] = block
        if clash := earlier.keys() & self.attributes.keys():
            raise ModelError(f"{clash.pop()!r} names both a block and an attribute. Rename one.")

    @cached_property
    def outcomes(self) -> list[Outcome]:
        declared = [outcome for block in self.blocks for outcome in block.outcomes.values()]
        return declared or [Outcome(points=(1, -1))]

    @property
    def size(self) -> int:
        return len(self.outcomes)

    @cached_property
    def slices(self) -> dict[str, slice]:
        ends = np.cumsum([len(block.outcomes) for block in self.blocks]).tolist()
        pairs = zip(self.blocks, ends, strict=True)
        return {block.name: slice(end - len(block.outcomes), end) for block, end in pairs}

    @cached_property
    def labels(self) -> list[tuple[str, Hashable]]:
        """Each outcome's block and label."""
        return [(block.name, label) for block in self.blocks for label in block.outcomes]

    @cached_property
    def points(self) -> Array:
        return np.array([outcome.points for outcome in self.outcomes])

    @cached_property
    def offsets(self) -> Array | None:
        offsets = np.array([[outcome.offset] for outcome in self.outcomes])
        return offsets if offsets.any() else None

    @cached_property
    def attributes(self) -> dict[str, Array]:
        """A number for each outcome, or a pair for each."""
        table = {}
        for name in dict.fromkeys(name for o in self.outcomes for name in o.attributes):
            shapes = {np.shape(o.attributes[name]) for o in self.outcomes if name in o.attributes}
            if len(shapes) > 1:
                raise ModelError(f"The attribute {name} must be a number throughout, or a pair.")
            zero = np.zeros(shapes.pop())
            table[name] = np.array(
                [outcome.attributes.get(name, zero) for outcome in self.outcomes]
            )
        return table

    @cached_property
    def winners(self) -> Array:
        """For each outcome of the first block: 1 or -1 as the first or second side won, or 0."""
        first = self.slices[self.blocks[0].name]
        lead = np.sign(self.points[first] @ [1, -1])
        # In a block that includes bonus points, a draw can be worth more to one side.
        drawn = self.attributes.get("draw", np.zeros(self.size))[first]
        return np.where(drawn != 0, 0, lead) if drawn.ndim == 1 else lead

    def block(self, name: str | None) -> Outcomes:
        """The block of that name, or the first."""
        for block in self.blocks:
            if name in (None, block.name):
                return block
        raise ModelError(f"There is no block {name!r}. The blocks are {listing(self.slices)}.")

    def rows(self, block: str, labels: Sequence[Hashable]) -> list[int]:
        return [self.labels.index((block, label)) for label in labels]

    def unconditional(self, probabilities: Array) -> Array:
        """Weight each conditional block by the probability of what it follows."""
        if any(block.given for block in self.blocks):
            probabilities = probabilities.copy()
        for block in self.blocks:
            for name, labels in block.given.items():
                reached = probabilities[self.rows(name, labels)].sum(axis=0)
                own = self.slices[block.name]
                probabilities[own] = np.where(reached == 0, 0, probabilities[own] * reached)
        return probabilities

    def propensities(self, blocks: Sequence[Outcomes]) -> dict[str, Array]:
        """An indicator for each mirrored pair of outcomes but the most decisive of its block."""
        found = []
        for block in blocks:
            pairs = _mirrored_pairs(block)
            gaps = [abs(np.subtract(*block.outcomes[pair[0]].points)) for pair in pairs]
            pairs.pop(int(np.argmax(gaps)))
            found += [(block.name, pair) for pair in pairs]
        distinct = len({str(pair[0]) for _, pair in found}) == len(found)
        return {
            str(pair[0]) if distinct else f"{name}:{pair[0]}": np.isin(
                np.arange(self.size), self.rows(name, pair)
            ).astype(float)
            for name, pair in found
        }


def _mirrored_pairs(block: Outcomes) -> list[tuple[Hashable, Hashable]]:
    outcomes = block.outcomes
    mirrors: dict[Hashable, Hashable] = {}
    for label, outcome in outcomes.items():
        if outcome.mirror is not None:
            ends = (
                mirrors.setdefault(label, outcome.mirror),
                mirrors.setdefault(outcome.mirror, label),
            )
            if ends != (outcome.mirror, label):
                raise ModelError(
                    f"In {block.name}, the mirrors of {label!r} disagree. Pair them up."
                )
    rest = [label for label in outcomes if label not in mirrors]
    for label in rest:
        images = [other for other in rest if outcomes[other].points == outcomes[label].points[::-1]]
        if len(images) != 1:
            could = f"it could be {listing(images)}" if images else "none has its points reversed"
            raise ModelError(
                f"propensity() can't tell the mirror image of {label!r} in {block.name}: {could}. "
                "Say which with Outcome(..., mirror=label), or use attributes such as draw=1."
            )
        mirrors[label] = images[0]
    order = list(outcomes)
    return [(label, mirrors[label]) for k, label in enumerate(order) if mirrors[label] in order[k:]]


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
