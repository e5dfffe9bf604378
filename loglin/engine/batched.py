"""Newton's steps for many sets of counts on one small log-linear design, taken all at once.

They prove no limit. They name the cells that seem to vanish, and give each set a key: those with
one key have the same flat directions and the same cone, so one proof serves them all.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, padded, ratio, unit_rows
from loglin.engine.problem import Problem
from loglin.engine.strata import BlockStrata

MOST_PARAMETERS, MOST_CELLS, CACHED = 300, 30_000, 100_000
MOST_STEPS, LONGEST_STEP, RIDGE = 25, 3, 1e-9


class Found(NamedTuple):
    """A column for each set of counts. The key is None where the steps did not settle."""

    coefficients: Array
    vanishing: Array
    keys: list[bytes | None]


@dataclass(frozen=True, eq=False)
class Batch:
    """The cells of all the parts in flat order, in units that make the information's diagonal 1.

    Attributes:
        pairs: Each two cells of one stratum, with the `gaps` between their rows.
        outer: Those gaps' outer products, flat.
    """

    start: Array
    units: Sparse
    eta: Array
    rows: Sparse
    strata: Array
    pairs: Array
    gaps: Sparse
    outer: Sparse

    @classmethod
    def of(cls, problem: Problem, start: Array) -> "Batch | None":
        """None unless the problem is small, linear and multinomial."""
        is_small = problem.size <= MOST_PARAMETERS and problem.cells <= MOST_CELLS
        if not (is_small and type(problem) is Problem and problem.is_linear and problem.free.any()):
            return None
        etas, designs, strata, pairs, cells = [], [], [np.zeros(1, int) - 1], list[Array](), 0
        for part in problem.parts:
            is_plain = (
                part.is_multinomial and part.weights is None and not part.has_remote_covariate
            )
            if not (is_plain and isinstance(part.strata, BlockStrata)):
                return None
            (eta, design), numbers = part.predictor.at(start), cells + np.arange(part.size)
            for block in part.strata.blocks:
                pairs += map(np.array, combinations(numbers.reshape(part.y.shape)[block], 2))
            etas.append(eta.ravel())
            designs.append(design.rows())
            strata.append(strata[-1].max() + 1 + part.strata.codes())
            cells += part.size
        sizes = problem.evaluate(start).information.diagonal[problem.free]
        units = unit_rows(np.flatnonzero(problem.free), problem.size).T
        units = sparse.csr_array(units * ratio(np.ones(1), np.sqrt(sizes.clip(0))))
        rows, both = sparse.vstack(designs, "csr") @ units, np.hstack(pairs)
        gaps, size = rows[both[0]] - rows[both[1]], len(sizes)
        index, value = padded(gaps)
        if index.size * index.shape[1] > 100 * MOST_CELLS:
            return None
        pair, k, j = np.nonzero(products := value[:, None] * value[..., None])
        entries = products[pair, k, j], (index[pair, k] * size + index[pair, j], pair)
        outer = sparse.csr_array(entries, (size**2, len(index)))
        codes = np.concatenate(strata[1:])
        return cls(start, units, np.concatenate(etas), rows, codes, both, gaps, outer)

    @property
    def width(self) -> int:
        """How many sets to take at a time."""
        return max(CACHED // max(len(self.eta), self.outer.shape[0] // 2), 4)

    def maximise(self, counts: Array) -> Found:
        size, count = self.rows.shape[1], counts.shape[1]
        members = unit_rows(self.strata, self.strata.max() + 1).T.tocsr()
        totals, across = members @ counts, self.rows.T.tocsr()
        moves, vanishing = np.zeros((size, count)), np.zeros(counts.shape, dtype=bool)
        flat, probe = np.full((size, count), np.nan), np.random.default_rng(0).normal(size=size)
        going, odds = np.arange(count), np.tile(np.exp(self.eta)[:, None], count)
        for taken in range(MOST_STEPS):
            shares = ratio(odds, (members @ odds)[self.strata])
            means = shares * totals[self.strata]
            weights = means[self.pairs[0]] * shares[self.pairs[1]]
            information = (self.outer @ weights).T.reshape(-1, size, size) + RIDGE * np.eye(size)
            right = np.stack(np.broadcast_arrays((across @ (counts - means)).T, probe), axis=2)
            step, echo = np.linalg.solve(information, right).T
            changes = self.rows @ step
            longest = np.abs(step).max(axis=0)
            is_done = longest < 1e-4
            # Only a long step in standard errors can be long in the predictor.
            cut = np.ones(len(going))
            if (is_long := longest > 1).any():
                gaps = np.abs(self.gaps @ step[:, is_long]).max(axis=0)
                cut[is_long] = LONGEST_STEP / np.maximum(gaps, LONGEST_STEP)
            moves[:, going] += step * cut
            odds *= np.exp(changes * cut)
            if taken > 3:
                falls = changes - (members @ (shares * changes))[self.strata]
                is_lost = (counts == 0) & (means > 0) & (falls < -0.8) & (shares < 0.02)
                vanishing[:, going] |= is_lost
                odds[is_lost], is_done = 0, is_done & ~is_lost.any(axis=0)
            flat[:, going[is_done]] = RIDGE * echo[:, is_done]
            if is_done.any():
                going, odds, counts, totals = (
                    x[..., ~is_done] for x in (going, odds, counts, totals)
                )
            if not len(going):
                break
        # Of a direction that is all but flat, only an ordinary fit can say whether it is an alias.
        flat[:, np.abs((flat * (probe[:, None] - flat)).sum(axis=0)) > 1e-4] = np.nan
        keys = [self._key(own, cells) for own, cells in zip(flat.T, vanishing.T, strict=True)]
        return Found(self.start[:, None] + self.units @ moves, vanishing, keys)

    def _key(self, flat: Array, vanishing: Array) -> bytes | None:
        """One vector's part in the flat directions tells them apart, and the bounds on them."""
        if not np.isfinite(flat).all():
            return None
        if vanishing.any():
            sides = np.subtract(*1 * vanishing[self.pairs])
            flat = np.r_[flat, np.unique(((self.gaps @ flat) * sides)[sides != 0].round(3))]
        return (flat.round(3) + 0.0).tobytes()
