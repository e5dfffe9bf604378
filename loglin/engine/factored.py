"""A design of outcomes by rows that is never multiplied out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array, Sparse
from loglin.engine.information import Information
from loglin.engine.long_form import SparseDesign, long_rows
from loglin.engine.slots import Shape, Slot
from loglin.engine.strata import BlockStrata, Strata


@dataclass(frozen=True, eq=False)
class FactoredDesign:
    """Slots as they are, so that a row of many outcomes is stored, and visited, once.

    The information of two slots is the covariance of their loadings over a row's outcomes.

    Attributes:
        slots: Those that are the same in every row come last.
    """

    slots: Sequence[Slot]
    shape: Shape
    size: int

    @classmethod
    def of(cls, slots: Sequence[Slot], shape: Shape, size: int) -> "FactoredDesign":
        return cls(sorted(slots, key=Slot.is_constant), shape, size)

    @cached_property
    def _loadings(self) -> Array:
        loadings = np.empty((len(self.slots), self.shape[0]))
        for row, slot in zip(loadings, self.slots, strict=True):
            row[:] = slot.loading[:, 0]
        return loadings

    @cached_property
    def _constant(self) -> Array:
        """The index of each constant slot."""
        return np.array([slot.index for slot in self.slots if slot.is_constant()], dtype=np.intp)

    def _varying(self) -> list[Slot]:
        """With indices of the machine's width, which NumPy would otherwise convert at each use."""
        return [
            slot if isinstance(slot.index, int) else slot._replace(index=slot.index.astype(np.intp))
            for slot in self.slots[: len(self.slots) - len(self._constant)]
        ]

    def apply(self, coefficients: Array) -> Array:
        effects = np.empty((len(self.slots), self.shape[1]))
        for effect, slot in zip(effects, self.slots, strict=True):
            if isinstance(slot.index, int):
                effect[:] = coefficients[slot.index]
            else:
                # Checking the bounds would go through a buffer.
                coefficients.take(slot.index, out=effect, mode="clip")
            if slot.value is not None:
                effect *= slot.value
        return self._loadings.T @ effects

    def transpose_apply(self, cells: Array) -> Array:
        total, count = np.zeros(self.size), len(self.slots) - len(self._constant)
        for slot, by_row in zip(self.slots, self._loadings[:count] @ cells, strict=False):
            scatter(total, slot.index, times(by_row, slot.value))
        if len(self._constant):
            np.add.at(total, self._constant, self._loadings[count:] @ cells.sum(axis=1))
        return total

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        if strata and not isinstance(strata, BlockStrata):
            return SparseDesign(self.rows(), self.shape).inform(information, weight, strata)
        loadings, varying = self._loadings, self._varying()
        blocks = strata.blocks if isinstance(strata, BlockStrata) else ()
        # The product of two slots' shares is what a block's stratum absorbs of their information.
        shares = [_shares(loadings[:, block], weight[block]) for block in blocks]
        for position, slot in enumerate(varying):
            moments = (loadings[position] * loadings[position:]) @ weight
            square = times(moments[0], slot.value, slot.value)
            scatter(information.magnitude, slot.index, square)
            for loaded, share in shares:
                later = loaded[loaded >= position] if position in loaded else ()
                own = len(loaded) - len(later)
                for other, values in zip(later, share[own:], strict=True):
                    moments[other - position] -= share[own] * values
            self._add_row(information, slot, position, times(moments, slot.value))
        if len(self._constant):
            self._inform_constants(information, weight, shares)

    def _add_row(self, information: Information, slot: Slot, position: int, moments: Array) -> None:
        """Add the covariances of a slot with itself and with each of the later ones."""
        add_square(information, slot, moments[0])
        for other, moment in zip(self.slots[position + 1 :], moments[1:], strict=True):
            add_cross(information, slot, other, moment)

    def _inform_constants(
        self, information: Information, weight: Array, shares: list[tuple[Array, Array]]
    ) -> None:
        """Their information adds up over the rows, so that matrix products find it."""
        first = len(self.slots) - len(self._constant)
        loadings = self._loadings[first:]
        gram = (loadings * weight.sum(axis=1)) @ loadings.T
        np.add.at(information.magnitude, self._constant, gram.diagonal())
        for loaded, share in shares:
            own = loaded[loaded >= first] - first
            last = share[len(loaded) - len(own) :]
            gram[np.ix_(own, own)] -= last @ last.T
        rows, columns = np.repeat(self._constant, len(gram)), np.tile(self._constant, len(gram))
        information.add_pairs(rows, columns, gram.ravel() / 2)

    def rows(self, cells: Array | None = None) -> Sparse:
        return long_rows(self.slots, self.shape, self.size, cells)


def _shares(loadings: Array, weight: Array) -> tuple[Array, Array]:
    """The slots that load on a block, and their weighted sums over the root of its weight."""
    loaded = np.flatnonzero(loadings.any(axis=1))
    sums = loadings[loaded] @ weight
    total = weight.sum(axis=0, initial=1e-300)
    sums /= np.sqrt(total, out=total)
    return loaded, sums


def add_square(information: Information, slot: Slot, moment: Array) -> None:
    """Add a slot's information by row, which has one factor of its value already."""
    scatter(information.own_diagonal, slot.index, times(moment, slot.value))


def add_cross(information: Information, one: Slot, other: Slot, moment: Array) -> None:
    """The same for two slots, with the first one's value."""
    values = times(moment, other.value)
    if isinstance(other.index, int):
        scatter(information.border(other.index), one.index, values)
    elif isinstance(one.index, int):
        scatter(information.border(one.index), other.index, values)
    else:
        # A view would keep all the moments alive.
        information.add_pairs(one.index, other.index, np.require(values, requirements="O"))


def scatter(total: Array, index: int | Array, values: Array) -> None:
    if isinstance(index, int):
        total[index] += values.sum()
    else:
        np.add.at(total, index, values)


def times(values: Array, *factors: Array | None) -> Array:
    for factor in factors:
        values = values if factor is None else values * factor
    return values
