"""The Davidson-Luce likelihood by elementary symmetric polynomials, which lists no tied set.

Arrays end in an axis of a contest's entrants, in order of place, and then perhaps of the ties.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from loglin.contests.rankings import Places, by_size
from loglin.engine.arrays import Array

STEP, MOST_AT_ONCE = 1e-30, 4_000_000


def symmetric_sums(values: Array, order: int) -> Array:
    """By first entrant, ..., by degree: the polynomials of the values from that entrant on."""
    sums = np.zeros((values.shape[-1] + 1, *values.shape[:-1], order + 1), values.dtype)
    sums[..., 0] = 1
    for j in reversed(range(values.shape[-1])):
        sums[j, ..., 1:] = sums[j + 1, ..., 1:] + values[..., j, None] * sums[j + 1, ..., :-1]
    return sums


@dataclass(frozen=True, eq=False)
class Orders:
    """Contests of one size.

    Attributes:
        rows: Contests by entrants.
        is_stage: Whether a choice is made among this entrant and those after it.
        seen: What multiplies each predictor, and each tie's parameter, in the log-likelihood.
    """

    rows: Array
    is_stage: Array
    seen: Array
    sizes: Sequence[int]

    @classmethod
    def of(cls, places: Places, sizes: Sequence[int]) -> list["Orders"]:
        choices, (chosen, share) = places.choices, np.zeros((2, len(places.place)))
        chosen[places.order[choices.begin]] = choices.size
        within = np.arange(choices.size.sum()) - (choices.size.cumsum() - choices.size).repeat(
            choices.size
        )
        share[places.order[choices.begin.repeat(choices.size) + within]] = 1 / choices.size.repeat(
            choices.size
        )
        return [
            cls(
                rows,
                chosen[rows] > 0,
                np.column_stack([share[rows], *((chosen[rows] == k).sum(1) for k in sizes)]),
                sizes,
            )
            for rows in by_size(places.contest, places.order)
        ]

    def take(self, chosen: Array | slice) -> "Orders":
        return Orders(self.rows[chosen], self.is_stage[chosen], self.seen[chosen], self.sizes)

    def likelihood(self, at: Array) -> tuple[Array, Array]:
        """Each contest's log-likelihood and its gradient. `at` may have further axes in front."""
        count = self.rows.shape[1]
        if np.ptp(at.real) > 600 and at.dtype != (wider := np.result_type(at, np.longdouble)):
            # The later stages would underflow.
            logs, slopes = self.likelihood(at.astype(wider))
            return logs.astype(at.dtype), slopes.astype(at.dtype)
        eta = at[..., :count] - at[..., :count].real.max(axis=-1, keepdims=True)
        weights, ties = np.exp(eta), np.exp(at[..., count:])
        totals = weights[..., ::-1].cumsum(axis=-1)[..., ::-1]
        sums = [symmetric_sums(np.exp(eta / k), k) for k in self.sizes]
        tied = [
            ties[..., [t]] * np.moveaxis(own[:-1, ..., -1], 0, -1) for t, own in enumerate(sums)
        ]
        totals = np.where(self.is_stage, sum(tied, totals), 1)
        shares, expected = self.is_stage / totals, np.zeros(at.shape, at.dtype)
        expected[..., :count] = weights * shares.cumsum(axis=-1)
        for t, (k, own) in enumerate(zip(self.sizes, sums, strict=True)):
            expected[..., count + t] = (shares * tied[t]).sum(axis=-1)
            # By degree: the slope of the stages so far in the polynomials of the entrants left.
            slopes, roots = np.zeros(own.shape[1:], at.dtype), np.exp(eta / k)
            for j in range(count):
                slopes[..., k] += shares[..., j] * ties[..., t]
                expected[..., j] += (
                    roots[..., j] / k * (slopes[..., 1:] * own[j + 1, ..., :-1]).sum(-1)
                )
                slopes[..., :-1] += roots[..., j, None] * slopes[..., 1:]
        kernel = (self.seen * np.concatenate([eta, at[..., count:]], axis=-1)).sum(axis=-1)
        return kernel - np.log(totals).sum(axis=-1), self.seen - expected

    def information(self, at: Array) -> Array:
        """Contests by two axes of `at`. A complex step gives the gradient's slopes to rounding."""
        width = at.shape[1]
        step = max(MOST_AT_ONCE // (at.size * (sum(self.sizes) + 2 * len(self.sizes) + 4)), 1)
        moves = (1j * STEP * np.eye(width)[k : k + step, None] for k in range(0, width, step))
        slopes = np.concatenate([self.likelihood(at + own)[1].imag for own in moves])
        return np.moveaxis(slopes, 0, 1) / -STEP


def size_chances(weights: Array, ties: Array, sizes: Sequence[int]) -> Array:
    """The chances that the first place goes to one entrant, or to each size of tie."""
    totals = [symmetric_sums(weights ** (1 / k), k)[0, ..., k] for k in sizes]
    totals = [weights.sum(axis=-1), *(np.exp(ties[..., t]) * own for t, own in enumerate(totals))]
    return np.stack(totals, axis=-1) / sum(totals, np.zeros(1))[..., None]


def draw_places(eta: Array, ties: Array, sizes: Sequence[int], rng: np.random.Generator) -> Array:
    """Contests by entrants. Those who tie share the best of their places."""
    if not sizes:
        return 1.0 + np.argsort(np.argsort(-(eta + rng.gumbel(size=eta.shape))))
    places = np.zeros(eta.shape)
    while len(rows := np.flatnonzero((places == 0).any(axis=1))):
        left = np.where(places[rows] == 0, eta[rows], -np.inf)
        weights, place = np.exp(left - left.max(axis=1, keepdims=True)), 1 + (places > 0).sum(1)
        chances = size_chances(weights, ties[rows], sizes).cumsum(axis=1)
        kinds = (rng.random((len(rows), 1)) > chances[:, :-1]).sum(axis=1)
        for kind in np.unique(kinds):
            k, own = [1, *sizes][kind], rows[kinds == kind]
            roots = weights[kinds == kind] ** (1 / k)
            sums, wanted, each = symmetric_sums(roots, k), np.full(len(own), k), np.arange(len(own))
            for j in range(eta.shape[1]):
                chance = 1 - sums[j + 1, each, wanted] / sums[j, each, wanted]
                is_taken = rng.random(len(own)) < chance
                places[own[is_taken], j], wanted = place[own[is_taken]], wanted - is_taken
    return places
