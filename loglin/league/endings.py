"""The ways in which a whole match can end: one outcome from each block that arises."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loglin.contests.layout import Layout
from loglin.engine.arrays import Array
from loglin.errors import LimitError, ModelError

MOST_ENDINGS = 5000


@dataclass(frozen=True, eq=False)
class Endings:
    """The ways in which a match can end, over all its blocks.

    Attributes:
        rows: Endings by blocks: the outcome's row of the layout, or -1 if the block doesn't arise.
    """

    layout: Layout
    rows: Array

    @classmethod
    def of(cls, layout: Layout, names: Collection[str] | None = None) -> "Endings":
        """Over all blocks, or over those named."""
        if not layout.blocks:
            raise ModelError("This needs a model with outcomes, and its response is a number.")
        paths: list[tuple[int, ...]] = [()]
        names = layout.slices if names is None else names
        for block in (block for block in layout.blocks if block.name in names):
            own = range(layout.size)[layout.slices[block.name]]
            given = [pair for pair in block.given.items() if pair[0] in names]
            follows = {row for pair in given for row in layout.rows(*pair)}
            paths = [
                (*path, row)
                for path in paths
                for row in (own if not follows or follows.intersection(path) else [-1])
            ]
            if len(paths) > MOST_ENDINGS:
                raise LimitError(
                    f"The blocks combine into over {MOST_ENDINGS:,} endings of a match. "
                    "Declare fewer outcomes."
                )
        return cls(layout, np.array(paths))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> list[str]:
        names = [str(label) for _, label in self.layout.labels]
        return [", ".join(names[row] for row in path if row >= 0) for path in self.rows]

    @cached_property
    def includes(self) -> Array:
        """Endings by outcomes: 1 where the outcome is part of the ending."""
        return (self.rows[:, :, None] == np.arange(self.layout.size)).any(axis=1) * 1.0

    @cached_property
    def positions(self) -> Array:
        """As `rows`, but within each block, where not arising comes after the last outcome."""
        starts, stops = np.array([(s.start, s.stop) for s in self.layout.slices.values()]).T
        return np.where(self.rows < 0, stops, self.rows) - starts

    @cached_property
    def two_way(self) -> list[tuple[Array, Array]]:
        """For each block: the others' distinct `positions`, and endings by its own and by those."""
        tables = []
        for k, block in enumerate(self.layout.blocks):
            others, which = np.unique(np.delete(self.positions, k, 1), axis=0, return_inverse=True)
            endings = np.full((len(block.outcomes) + bool(block.given), len(others)), -1)
            endings[self.positions[:, k], which.ravel()] = np.arange(len(self))
            tables.append((others, endings))
        return tables

    @property
    def points(self) -> Array:
        return self.includes @ self.layout.points

    def probabilities(self, by_block: Array) -> Array:
        """Endings by fixtures, from each block's own probabilities, taken as independent."""
        padded = np.vstack([by_block, np.ones(by_block.shape[1])])
        product = np.ones((len(self), by_block.shape[1]))
        for rows in self.rows.T:
            product = np.where(product == 0, 0, product * padded[rows])
        return product
