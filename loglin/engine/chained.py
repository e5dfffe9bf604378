"""The Jacobian of outcomes that depend on a few linear predictors, by the chain rule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, combinations_with_replacement, product

import numpy as np

from loglin.engine.arrays import Array, Sparse
from loglin.engine.factored import add_cross, add_square, scatter, times
from loglin.engine.information import Information
from loglin.engine.long_form import SparseDesign, long_rows
from loglin.engine.slots import Shape, Slot
from loglin.engine.strata import BlockStrata, Strata

Group = tuple[Array, list[Slot]]


@dataclass(frozen=True, eq=False)
class ChainedDesign:
    """The slots of one predictor share a loading: each outcome's derivative in that predictor.

    So a row's outcomes are summed once for each pair of predictors, and not of slots.
    """

    slots: Sequence[Slot]
    shape: Shape
    size: int

    @cached_property
    def _groups(self) -> list[Group]:
        return [(np.broadcast_to(own, self.shape), slots) for own, slots in by_loading(self.slots)]

    def apply(self, coefficients: Array) -> Array:
        value = np.zeros(self.shape)
        for loading, slots in self._groups:
            value += loading * sum(times(coefficients[slot.index], slot.value) for slot in slots)
        return value

    def transpose_apply(self, cells: Array) -> Array:
        total = np.zeros(self.size)
        for loading, slots in self._groups:
            by_row = np.einsum("kr,kr->r", loading, cells)
            for slot in slots:
                scatter(total, slot.index, times(by_row, slot.value))
        return total

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        if strata and not isinstance(strata, BlockStrata):
            return SparseDesign(self.rows(), self.shape).inform(information, weight, strata)
        blocks, groups = strata.blocks if isinstance(strata, BlockStrata) else (), self._groups
        weighted = [loading * weight for loading, _ in groups]
        roots = [np.sqrt(weight[block].sum(axis=0, initial=1e-300)) for block in blocks]
        shares = [
            [own[block].sum(axis=0) / root for block, root in zip(blocks, roots, strict=True)]
            for own in weighted
        ]
        for t, u in combinations_with_replacement(range(len(groups)), 2):
            moment = np.einsum("kr,kr->r", weighted[t], groups[u][0])
            for slot in groups[t][1] if t == u else ():
                scatter(information.magnitude, slot.index, times(moment, slot.value, slot.value))
            for one, other in zip(shares[t], shares[u], strict=True):
                moment -= one * other
            add_products(information, groups[t][1], groups[u][1], moment)

    def rows(self, cells: Array | None = None) -> Sparse:
        return long_rows(self.slots, self.shape, self.size, cells)


def by_loading(slots: Iterable[Slot]) -> list[Group]:
    groups: dict[int, Group] = {}
    for slot in slots:
        groups.setdefault(id(slot.loading), (slot.loading, []))[1].append(slot)
    return list(groups.values())


def add_products(
    information: Information, left: list[Slot], right: list[Slot], moment: Array
) -> None:
    """Add what two predictors, or one with itself, have in common in each row."""
    for slot in left if left is right else ():
        add_square(information, slot, times(moment, slot.value))
    for one, other in combinations(left, 2) if left is right else product(left, right):
        add_cross(information, one, other, times(moment, one.value))
