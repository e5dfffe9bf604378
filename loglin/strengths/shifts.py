"""The ways of adding a constant to strengths that change no probability."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from loglin.contests.terms import StrengthSet
from loglin.engine.arrays import Array, Sparse, as_dense, ratio
from loglin.engine.information import Information

MOST_STRUCTURAL = 2000


class Shifts(NamedTuple):
    """Free shifts of some sets of strengths together.

    Attributes:
        moves: A column for each: 1 in the strengths shifted, and what undoes that elsewhere.
        owner: The column that moves each item, or -1.
    """

    sets: Sequence[StrengthSet]
    moves: Sparse
    owner: Array


class ShiftFinder:
    """Tests shifts against the information, letting the structural parameters make up for them."""

    def __init__(self, information: Information, free: Array, structural: Array) -> None:
        self._information, self._free = information, free
        self._structural = structural if len(structural) <= MOST_STRUCTURAL else structural[:0]
        every = np.arange(len(self._structural))
        self._coupling = self._times(self._columns(self._structural, every, 1.0, len(every))).T
        scale = ratio(np.ones(1), np.sqrt(information.magnitude[self._structural]))
        block = as_dense(self._coupling[:, self._structural]) * scale * scale[:, None]
        values, vectors = np.linalg.eigh(block)
        root = vectors[:, values > 1e-11] * scale[:, None] / np.sqrt(values[values > 1e-11])
        self._inverse = root @ root.T

    def _columns(self, rows: Array, columns: Array, values: Any, count: int) -> Any:
        """A matrix with a row for each parameter; dense, which is quicker, unless it is large."""
        shape, values = (len(self._free), count), np.broadcast_to(values, len(rows))
        if count > 16 and not self._information.is_dense:
            return sparse.csr_array((values, (rows, columns)), shape=shape)
        matrix = np.zeros(shape)
        matrix[rows, columns] = values
        return matrix

    def _times(self, columns: Array | Sparse) -> Array | Sparse:
        whole = self._information.sparse() if sparse.issparse(columns) else self._information
        return whole @ columns

    def all(self, sets: Sequence[StrengthSet], groups: Array) -> list[Shifts]:
        """Each set by itself if it can move alone; the main sets that can't, together."""
        alone = [self._by_group([each], groups) for each in sets]
        stuck = [s.sets[0] for s in alone if s.sets[0].is_main and not s.moves.shape[1]]
        found = alone + ([self._by_group(stuck, groups)] if len(stuck) > 1 else [])
        return [shifts for shifts in found if shifts.moves.shape[1]]

    def _by_group(self, sets: Sequence[StrengthSet], groups: Array) -> Shifts:
        """Each group by itself if it can move alone; the groups that can't, together."""
        moves, is_null = self._test(sets, groups)
        if (~is_null).sum() > 1:
            groups = np.where(is_null, np.cumsum(is_null), 0)[groups]
            moves, is_null = self._test(sets, groups)
        owner = np.where(is_null, np.cumsum(is_null) - 1, -1)[groups]
        return Shifts(sets, sparse.csr_array(moves[:, is_null]), owner)

    def _test(self, sets: Sequence[StrengthSet], groups: Array) -> tuple[Any, Array]:
        members = np.concatenate([each.parameters for each in sets])
        owner, count = np.tile(groups, len(sets)), groups.max() + 1
        signs = np.repeat([each.direction for each in sets], len(groups))
        ones = self._columns(members, owner, signs, count)
        cross = as_dense(self._coupling @ ones)
        undo = -self._inverse @ cross
        left = (ones * self._times(ones)).sum(axis=0) + (cross * undo).sum(axis=0)
        size = np.bincount(owner, self._information.magnitude[members], count)
        is_null = (left <= 1e-11 * size) & (np.bincount(owner, ~self._free[members], count) == 0)
        effect = np.abs(undo) * np.sqrt(self._information.magnitude[self._structural, None])
        rows, columns = np.nonzero(effect > 1e-9 * np.sqrt(size))
        return ones + self._columns(
            self._structural[rows], columns, undo[rows, columns], count
        ), is_null
