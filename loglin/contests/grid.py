"""Sums over all whole numbers, taken tile by tile for as far as each match has any chance."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from loglin.contests.measures import Counts, categories
from loglin.engine.arrays import Array, ratio
from loglin.engine.part import LOG_OF_NOTHING
from loglin.errors import ModelError
from loglin.formula.calculus import Differenced, derivative, opaque
from loglin.formula.curves import slope_at
from loglin.formula.expressions import (
    TRUTHS,
    ZERO,
    Expr,
    Known,
    evaluate,
    nodes_of,
    substitute,
    symbol,
)
from loglin.formula.nonlinear import placeholders

# A tile's neighbour is visited if their border has this log chance, beside the likeliest cell.
NEGLIGIBLE = np.log(1e-9)
TILE_CELLS, GAP_CELLS = 40_000, 16_000
# By number of counts: sums end at 64 more than this many times the largest count observed.
REACH = {1: 100, 2: 6, 3: 3}
# By number of counts: the width of the first tiles. Further out they grow.
WIDTHS = {1: 32, 2: 8, 3: 6}
# How far from 1 the sizes of a block's probabilities may add up.
TOLERANCE = 1e-6
Place = tuple[int, ...]


class Tile(NamedTuple):
    """Some matches' chances of a box of counts, as cells by matches."""

    rows: Array
    counts: Array
    members: Array
    logs: Array
    chances: Array
    known: Known
    log: Expr


class Box(NamedTuple):
    """Each count along its own axis, their combinations, the outcome of each, and `log` there."""

    axes: list[Array]
    counts: Array
    members: Array
    log: Expr


class Sums(NamedTuple):
    """By outcome of the result: its chance, and the sums of chance times score in each predictor.

    `squares` holds those of products of scores, over all outcomes.
    """

    mass: Array
    scores: Array
    squares: Array


@dataclass(frozen=True, eq=False)
class Grid:
    """A distribution of counts.

    Attributes:
        log: The log of each combination's chance, or of its size if that is negative. Symbols
            are the counts' names and the `placeholders`, of which the first `moving` are linear.
            A last argument is the largest count in the data, which sets how far sums may go.
        is_exact: Whether the chances should add up to 1 as they are.
    """

    counts: Counts
    log: Expr
    moving: int
    is_exact: bool
    _boxes: dict[Place, Box] = field(default_factory=dict)

    def _edge(self, step: int) -> int:
        if step < 0:
            return -self._edge(-step)
        width = WIDTHS[len(self.counts.counts)]
        return width * (step if step < 8 else (4 + step % 4) << (step // 4 - 1))

    def _box(self, place: Place) -> Box:
        if place not in self._boxes:
            axes = np.ix_(*(np.arange(self._edge(at), self._edge(at + 1), 1.0) for at in place))
            flat = np.array([axis.ravel() for axis in np.broadcast_arrays(*axes)])
            members = categories(self.counts, list(flat))
            self._boxes[place] = Box(
                [axis[..., None] for axis in axes], flat, members, self._among(flat)
            )
        return self._boxes[place]

    def _among(self, counts: Array) -> Expr:
        """Without what can't apply to these counts, such as a change to the lowest scores."""
        known: Known = dict(zip(map(symbol, self.counts.counts), counts, strict=True))
        tests = [
            node
            for node in nodes_of(self.log)
            if node.op in TRUTHS and all(symbol(key) in known for key in node.leaves)
        ]
        with np.errstate(all="ignore"):
            never = [
                own
                for own, holds in zip(tests, evaluate(tests, known), strict=True)
                if not np.any(holds)
            ]
        return substitute(self.log, dict.fromkeys(never, ZERO)) if never else self.log

    @property
    def _gap_reach(self) -> float:
        return GAP_CELLS ** (1 / len(self.counts.counts)) / (1 + self.counts.signed)

    def _places(self, reach: float) -> list[Place]:
        steps = (at for at in range(-40 * self.counts.signed, 40))
        near = [at for at in steps if self._edge(max(at, -at - 1)) < reach]
        return list(product(near, repeat=len(self.counts.counts)))

    def tiles(self, *args: Array) -> Iterator[Tile]:
        search = _Search(self, [np.atleast_2d(arg) for arg in args], np.broadcast(0, *args).size)
        first = self._places(1)
        if not self.is_exact:
            # No sum can show that weights have a second mode, but the data can.
            first = self._places(min(self._gap_reach, np.max(args[-1], initial=0)) + 1)
        yield from search.spreading(first, np.ones(len(search.top), dtype=bool))
        is_short = (search.mass < 1 - 1e-7) & np.isfinite(search.top) & ~search.is_endless
        if self.is_exact and is_short.any():
            # A second mode may lie beyond a gap.
            yield from search.spreading(self._places(self._gap_reach), is_short)
        if not self.is_exact and search.is_endless.any():
            # Weights that have not died away have no known sum.
            tile = search.tile(first[0], np.flatnonzero(search.is_endless))[0]
            yield tile._replace(chances=tile.chances * np.nan)

    def sums(self, *args: Array, squared: bool = False) -> Sums:
        rows, size = np.broadcast(0, *args).size, len(self.counts.result.outcomes)
        mass, scores = np.zeros((size, rows)), np.zeros((self.moving, size, rows))
        squares = np.zeros((self.moving, self.moving, rows))
        for tile in self.tiles(*args):
            chances, values = tile.chances, dict(tile.known)
            shape = np.broadcast(*self._axes(tile.known), tile.rows).shape
            mass[:, tile.rows] += tile.members @ chances
            slopes = [derivative(tile.log, own) for own in placeholders(self.moving)]
            found = [slope_at(slope, tile.known, values) for slope in slopes]
            weighted = [chances.reshape(shape) * own for own in found]
            for t, own in enumerate(weighted):
                if np.isnan(part := tile.members @ own.reshape(chances.shape)).any():
                    # What can't happen has no score.
                    found[t] = np.where(chances.reshape(shape) == 0, 0, found[t])
                    own[...] = chances.reshape(shape) * found[t]
                    part = tile.members @ own.reshape(chances.shape)
                scores[t][:, tile.rows] += part
            for t, u in combinations_with_replacement(range(self.moving * squared), 2):
                squares[t, u, tile.rows] += (weighted[t] * found[u]).reshape(chances.shape).sum(0)
        return Sums(mass, scores, squares)

    def _axes(self, known: Known) -> list[Array]:
        return [known[symbol(name)] for name in self.counts.counts]

    def draw(self, outcomes: Array, rng: np.random.Generator, *args: Array) -> Array:
        """Counts for matches whose results are these outcomes; NaN for -1."""
        best = np.full(len(outcomes), -np.inf)
        drawn = np.full((len(self.counts.counts), len(outcomes)), np.nan)
        for tile in self.tiles(*(np.broadcast_to(arg, (1, len(outcomes))) for arg in args)):
            allowed = (tile.members[outcomes[tile.rows]].T > 0) & (outcomes[tile.rows] >= 0)
            bids = np.where(allowed, tile.logs + rng.gumbel(size=tile.logs.shape), -np.inf)
            wins = bids.max(axis=0) > best[tile.rows]
            best[tile.rows[wins]] = bids.max(axis=0)[wins]
            drawn[:, tile.rows[wins]] = tile.counts[:, bids.argmax(axis=0)[wins]]
        return drawn


class _Search:
    """One pass over the tiles, nearest first, and what it has found for each match."""

    def __init__(self, grid: Grid, args: list[Array], rows: int) -> None:
        self._grid, self._args = grid, dict(zip(placeholders(len(args)), args, strict=True))
        self.top, self.mass, self._cells = np.full(rows, -np.inf), np.zeros(rows), np.zeros(rows)
        self._reach = 64 + REACH[len(grid.counts.counts)] * args[-1].max(initial=0)
        self.is_endless = np.zeros(rows, dtype=bool)
        self._done: dict[Place, Array] = {}

    def spreading(self, places: list[Place], chosen: Array) -> Iterator[Tile]:
        wanted = {place: chosen.copy() for place in places}
        queue = sorted((0, place) for place in places)
        while queue:
            distance, place = heappop(queue)
            done = self._done.setdefault(place, np.zeros(len(chosen), dtype=bool))
            rows = np.flatnonzero(wanted.pop(place) & ~done)
            done[rows] = True
            if max(self._grid._edge(max(at, -at - 1)) for at in place) > self._reach:
                self.is_endless[rows] = True
                continue
            length = max(TILE_CELLS // self._grid._box(place).counts.shape[1], 1)
            for start in range(0, len(rows), length):
                tile, logs = self.tile(place, rows[start : start + length])
                yield tile
                for other, going in self._neighbours(place, tile.rows, logs):
                    if other not in wanted:
                        wanted[other] = np.zeros(len(chosen), dtype=bool)
                        heappush(queue, (distance + 1, other))
                    wanted[other][going] = True

    def tile(self, place: Place, rows: Array) -> tuple[Tile, Array]:
        grid = self._grid
        axes, counts, members, log = grid._box(place)
        known = {key: arg if arg.size == 1 else arg[:, rows] for key, arg in self._args.items()}
        known |= dict(zip(map(symbol, grid.counts.counts), axes, strict=True))
        logs = np.broadcast_to(evaluate([log], known)[0], np.broadcast(*axes, rows).shape)
        flat = logs.reshape(-1, len(rows))
        if (wrong := members.sum(axis=0) != 1).any() and (seen := flat[wrong] > -700).any():
            values = counts[:, wrong][:, seen.any(axis=1).argmax()]
            shown = ", ".join(
                f"{n} = {v:g}" for n, v in zip(grid.counts.counts, values, strict=True)
            )
            raise ModelError(f"Exactly one outcome of result= must fit {shown}. Correct them.")
        self.top[rows] = np.maximum(self.top[rows], flat.max(axis=0))
        self._cells[rows] += len(flat)
        chances = np.exp(flat)
        self.mass[rows] += chances.sum(axis=0)
        return Tile(rows, counts, members, flat, chances, known, log), logs

    def _neighbours(self, place: Place, rows: Array, logs: Array) -> Iterator[tuple[Place, Array]]:
        top = self.top[rows]
        # Far below any chance, nothing rises any more; but nothing at all may be a gap.
        is_open = (top > -1e6) | (top == -np.inf) & (self._cells[rows] < GAP_CELLS)
        for axis, step in product(range(len(place)), (1, -1)):
            other = (*place[:axis], place[axis] + step, *place[axis + 1 :])
            is_done = other in self._done and self._done[other][rows].all()
            if (other[axis] < 0 and not self._grid.counts.signed) or is_done:
                continue
            # Two layers, for a count that is always even.
            border = np.moveaxis(logs, axis, 0)[slice(-2, None) if step > 0 else slice(2)]
            highest = border.max(axis=tuple(range(len(place))))
            if (going := is_open & (highest >= top + NEGLIGIBLE)).any():
                yield other, rows[going]


@dataclass(frozen=True)
class Summed:
    """A grid's sums, as a node whose value others pick from."""

    grid: Grid
    squared: bool = False

    def __call__(self, *args: Array) -> Sums:
        # The matches of one pairing come together, and have the same sums.
        args = tuple(map(np.atleast_2d, args))
        is_new = np.arange(np.broadcast(0, *args).size) == 0
        for arg in (arg for arg in args if arg.size > 1):
            is_new[1:] |= arg[0, 1:] != arg[0, :-1]
        distinct = (arg if arg.size == 1 else arg[:, is_new] for arg in args)
        found = self.grid.sums(*distinct, squared=self.squared)
        return Sums(*(each.take(np.cumsum(is_new) - 1, axis=-1) for each in found))

    def partial(self, node: Expr, at: int) -> Expr:
        return ZERO


@dataclass(frozen=True)
class LogMass:
    """The log chance of each outcome of the result, or of all; or its derivative in a predictor."""

    grid: Grid
    is_total: bool = False
    slope: int | None = None

    def of(self, *args: Expr) -> Expr:
        return opaque(self, opaque(Summed(self.grid), *args), *args)

    def __call__(self, sums: Sums, *args: Array) -> Array:
        mass = sums.mass.sum(axis=0, keepdims=True) if self.is_total else sums.mass
        if self.slope is None:
            return np.maximum(np.log(mass), LOG_OF_NOTHING)
        scores = sums.scores[self.slope]
        return ratio(scores.sum(axis=0, keepdims=True) if self.is_total else scores, mass)

    def afresh(self, *args: Array) -> Array:
        return self(Summed(self.grid)(*args), *args)

    def partial(self, node: Expr, at: int) -> Expr:
        if self.slope is None:
            return opaque(LogMass(self.grid, self.is_total, at - 1), *node.args)
        return opaque(Differenced(self.afresh, at - 1), *node.args[1:])


@dataclass(frozen=True)
class Covariance:
    """The upper half of that of the scores, flat; NaN where the chances are no distribution."""

    grid: Grid

    def __call__(self, *args: Array) -> Array:
        mass, scores, squares = Summed(self.grid, True)(*args)
        whole = mass.sum(axis=0)
        means = scores.sum(axis=1) / whole
        is_valid = np.abs(whole - 1) <= TOLERANCE if self.grid.is_exact else whole > 0
        found = squares / whole - means[:, None] * means
        return np.where(is_valid, found, np.nan).reshape(-1, len(whole))
