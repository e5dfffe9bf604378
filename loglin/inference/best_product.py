"""What a product gains from normal noise, in a design whose gaps or weights favour some shapes."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse, special

from loglin.engine.arrays import Array, Sparse, clean_difference, ratio, unit_rows
from loglin.inference.hypotheses import Test
from loglin.inference.result import Result
from loglin.inference.spans import Span

# Draws come in batches, until enough have reached the statistic or its bound is decisive.
BATCHES, ENOUGH, DECISIVE = (40, 160, 800, 3000), 200, 1e-6
# In draws times pairs of scores: what is held at once, and what a later batch may cost.
MOST_HELD, MOST_DRAWN = 200_000, 1_500_000
STARTS, MOST_STEPS, SETTLED = 3, 100, 3e-5
# Multiples of Newton's step, among which a search takes the best.
STRIDES = np.r_[0, np.geomspace(1 / 64, 64, 49)][:, None]
# It keeps rounding from being fitted, along products that the other terms absorb.
RIDGE = 1e-11

dot = partial(np.einsum, "ij,ij->j")


@dataclass(frozen=True, eq=False)
class BestProduct:
    """A product of two sets of scores, added to a model that has none, as least squares.

    Attributes:
        columns: What each pair of scores adds to the cells.
        left: The first score of each pair.
    """

    without: Span
    columns: Sparse
    left: Array
    right: Array

    @classmethod
    def of(cls, without: Span, held: Array, other: Array) -> "BestProduct":
        """From the slopes in the `other` factor, as each score `held` off is in turn just on.

        A homogeneous product has no other factor. An offset in one is a further score.
        """
        scanned, others = np.flatnonzero(held), np.flatnonzero(other)
        base, pieces = without.rows_at(off := np.where(other, 0, without.at)), []
        for index in scanned:
            point = off.copy()
            point[index] = off[index] / 2 or 1e-4
            rows = clean_difference(without.rows_at(point), base)
            pieces.append(rows[:, np.r_[others, index] if len(others) else scanned].tocoo())
        columns = sparse.hstack(pieces, "coo")
        used, numbers = np.unique(columns.col, return_inverse=True)
        entries = columns.data, (columns.row, numbers)
        columns = sparse.csr_array(entries, (base.shape[0], len(used)))
        left, right = np.divmod(used, pieces[0].shape[1])
        return cls(without, columns, left, right + len(scanned) * bool(len(others)))

    @property
    def unevenness(self) -> float:
        """0 if, as in a full table, the information turns any product into another product."""
        scores, units = self._at_random(np.random.default_rng(0), 4), self._units
        turned = self._inform(self._pairs(scores, scores), 0) * self._pairs(units, units)
        turned /= np.sqrt(dot(turned, turned))
        first, second = self._sums
        for _ in range(8):
            scores = second @ (turned * (first @ (turned * scores[self.right]))[self.left])
            scores /= np.sqrt(dot(scores, scores))
        along = first @ (turned * scores[self.right])
        return float(np.sqrt(np.abs(1 - dot(along, along)).mean()))

    def p_value(self, test: Test, small: Result) -> float:
        """Given all that the smaller fit estimates, its dispersion and any faint product too."""
        solution, df = small.solution, test.df + test.df_resid
        span = Span(solution.problem, solution.coefficients, solution.coefficients)
        room, signal = span.live.sum() - small.strata - solution.rank, self.without.gap
        gain = test.statistic * (test.df if np.isfinite(df) else 1)
        rng, gains, radius = np.random.default_rng(0), np.zeros(0), np.sqrt(gain + test.df_resid)
        cost = len(self.left) + len(signal) // 10
        for count in (own for own in BATCHES if own * cost < MOST_DRAWN or own == BATCHES[0]):
            for batch in np.array_split(range(count), min(count, 1 + count * cost // MOST_HELD)):
                noise = rng.normal(size=(len(signal), len(batch))) * span.live[:, None]
                noise -= span.fitted(noise)
                if np.isfinite(df):
                    # A row may stand for several observations, or a larger fit give the dispersion.
                    rest = rng.gamma(max(df - room, 0) / 2, 2, len(batch))
                    noise *= radius / np.sqrt(dot(noise, noise) * min(df / room, 1) + rest)
                left_over = self._least_squares(signal + noise, rng)
                gains = np.r_[gains, dot(noise, noise) - left_over]
            # A product's length changes no faster than the noise, which bounds its tail.
            lengths = np.sqrt(dot(signal, signal) + np.array([gain, np.quantile(gains, 0.75)]))
            bound = _tail(lengths[0] - lengths[1], radius, df)
            if (reached := np.count_nonzero(~(gains < gain))) >= ENOUGH or bound < DECISIVE:
                break
        return float(np.minimum((reached + 1) / (len(gains) + 1), bound))

    def _least_squares(self, cells: Array, rng: np.random.Generator) -> Array:
        cells = cells - self.without.fitted(cells)
        starts = [self._at_random(rng, cells.shape[1]) for _ in range(STARTS)]
        pulls = self.columns.T @ cells
        return dot(cells, cells) - np.max([self._climb(pulls, own) for own in starts], 0).clip(0)

    @cached_property
    def _blocks(self) -> list[Sparse]:
        """The pairs' information, and that between them and the other parameters."""
        return [sparse.csr_array(own.T @ self.columns) for own in (self.columns, self.without.rows)]

    def _inform(self, pairs: Array, ridge: float = RIDGE) -> Array:
        """The product with the information that the pairs have once the rest have adjusted."""
        own, cross = self._blocks
        return own @ pairs * (1 + ridge) - cross.T @ self.without.solver.solve(cross @ pairs)

    def _pairs(self, first: Array, second: Array) -> Array:
        return first[self.left] * second[self.right]

    @cached_property
    def _sums(self) -> list[Sparse]:
        size = max(self.left.max(), self.right.max()) + 1
        return [unit_rows(own, size).T.tocsr() for own in (self.left, self.right)]

    def _slopes(self, residuals: Array, scores: Array) -> Array:
        first, second = self._sums
        return first @ (residuals * scores[self.right]) + second @ (residuals * scores[self.left])

    @cached_property
    def _units(self) -> Array:
        """A column of scales, on which all the scores matter about as much."""
        rng, units = np.random.default_rng(0), np.ones((self._sums[0].shape[0], 1))
        cells = rng.normal(size=(self.columns.shape[0], 20))
        pulls = self.columns.T @ (cells - (1 - np.sqrt(RIDGE)) * self.without.fitted(cells))
        for _ in range(3):
            slopes = self._slopes(pulls, units * rng.normal(size=(len(units), 20)))
            units = ratio(np.ones(1), slopes.std(axis=1, keepdims=True))
        return units

    def _at_random(self, rng: np.random.Generator, count: int) -> Array:
        return self._units * rng.normal(size=(len(self._units), count))

    @np.errstate(all="ignore")
    def _climb(self, pulls: Array, scores: Array) -> Array:
        """The gains, by conjugate gradients on all the draws at once. Along a line it's quartic."""
        pulled = self._inform(pairs := self._pairs(scores, scores))
        shrink = dot(pairs, pulled) ** -0.5
        scores, residuals = scores * np.sqrt(shrink), pulls - pulled * shrink
        gains, way, last = 2 * shrink * dot(pulls, pairs) - 1, 0 * scores, 0 * scores
        for _ in range(MOST_STEPS):
            slopes = self._units * self._slopes(residuals, scores)
            way = self._units * slopes + way * ratio(dot(slopes, slopes - last), dot(last, last))
            linear = self._pairs(way, scores) + self._pairs(scores, way)
            square, last = self._pairs(way, way), slopes
            first, second = self._inform(linear), self._inform(square)
            t = STRIDES * ratio(rise := dot(residuals, linear), bend := dot(linear, first))
            along = 2 * dot(linear, second) + t * dot(square, second)
            along = t * (2 * rise + t * (2 * dot(residuals, square) - bend - t * along))
            best = along.argmax(axis=0), np.arange(len(gains))
            t, gains = t[best], gains + along[best]
            scores, residuals = scores + t * way, residuals - t * (first + t * second)
            if along[best].mean() < SETTLED * gains.mean():
                break
        return gains


def _tail(beyond: float, radius: float, df: float) -> float:
    """That of one coordinate of the noise, which is on a sphere if the dispersion is estimated."""
    if beyond <= 0:
        return 1.0
    if np.isinf(df):
        return float(special.ndtr(-beyond))
    return float(special.stdtr(df - 1, -np.sqrt(df - 1) * np.tan(beyond / radius)))
