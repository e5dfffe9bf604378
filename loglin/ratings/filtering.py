"""A Gaussian filter for any model with random terms.

Each match's update depends on those before it. For a log-linear model with one channel, the loop
finds it. For any other, the updates of a run of matches are found together in NumPy, from the last
pass of the loop, until they no longer change: those are then the numbers of taking them one by one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from loglin.contests.matches import Matches
from loglin.contests.opened import averaged_means, channels_of, opened_matches
from loglin.contests.terms import strength_terms
from loglin.engine.arrays import Array, entries_at, ratio
from loglin.engine.effects import RandomEffects
from loglin.errors import ConvergenceError
from loglin.formula.channels import ROW, Channels, around, normal_nodes, values_of
from loglin.ratings import kernels
from loglin.ratings.evidence import NODES, Evidence
from loglin.ratings.filter_kernel import filter_pass
from loglin.ratings.states import Holders, Knowledge
from loglin.ratings.waves import SingleMatches
from loglin.strengths.overall import strength_rows

RUN, MOST_PASSES = 6000, 60
# In standard deviations.
ONE_STEP = 0.75


class Passage(NamedTuple):
    """For each match in order of time: the arrays of `filter_pass` of those names."""

    pulls: Array
    precisions: Array
    centres: Array
    spreads: Array
    paths: Array

    def take(self, rows: slice) -> "Passage":
        return Passage(*(own[rows] for own in self))


@dataclass(frozen=True, eq=False)
class Filter:
    """Some matches, ready to be filtered at any values of the parameters.

    Attributes:
        order: The rows in order of time.
    """

    matches: Matches
    order: Array
    holders: Holders
    channels: Channels
    compiled: bool

    @classmethod
    def of(cls, matches: Matches, order: Array, values: Array, compiled: bool | None) -> "Filter":
        holders, channels = Holders.of(matches), channels_of(matches, matches.inputs, values)
        is_quick = len(channels) == 1 and not matches.compiled.tree.nonlinear
        work = len(order) * (4 + holders.members.shape[1] ** 2) * (4 if is_quick else 30)
        return cls(matches, order, holders, channels, kernels.should_compile(compiled, work))

    @cached_property
    def times(self) -> Array:
        time = self.holders.time
        return self.matches.inputs.by_row[time.key][self.order] if time else 0.0 * self.order

    @cached_property
    def _slots(self) -> list[Array]:
        """Holders, places, values and weights."""
        inputs = self.matches.inputs.take(self.order)
        slots, weights = zip(*self.channels.slots(inputs), strict=True)
        index = np.column_stack([np.broadcast_to(slot.index, inputs.rows) for slot in slots])
        values = np.column_stack([values_of(slot, inputs.rows) for slot in slots])
        is_blank = np.zeros(inputs.rows, dtype=bool)
        is_blank[self.order] = (self.holders.holder[index] < 0).any(axis=1)
        self.matches.table.forbid(is_blank, "A random term's factor is missing", "Fill it in.")
        return [self.holders.holder[index], self.holders.place[index], values, np.array(weights)]

    @cached_property
    def _overall(self) -> tuple[Array, Array]:
        """Seats, and the weights of the holders' coordinates in their ratings."""
        members, matches = self.holders.members, self.matches
        overall = np.zeros(members.shape)
        if not any(term.random for term in strength_terms(matches.compiled.tree)):
            return np.zeros((len(self.order), 0), dtype=int), overall
        item, place = np.nonzero(members[: len(matches.items)] >= 0)
        overall[item, place] = entries_at(strength_rows(matches), item, members[item, place])
        return matches.lineups.take(self.order).everyone().astype(int), overall

    @cached_property
    def _singles(self) -> SingleMatches:
        places = np.empty(len(self.order), dtype=int)
        places[self.order] = np.arange(len(self.order)) % RUN
        inputs = self.matches.inputs
        opened = opened_matches(self.matches, self.channels, inputs.take(slice(RUN)))
        return SingleMatches(
            replace(opened, inputs=replace(inputs, by_row=inputs.by_row | {ROW: places}))
        )

    @cached_property
    def _runs(self) -> list[tuple[slice, Evidence]]:
        runs = (slice(at, min(at + RUN, len(self.order))) for at in range(0, len(self.order), RUN))
        return [(run, self._evidence(run)) for run in runs]

    def _evidence(self, run: slice) -> Evidence:
        return Evidence(self._singles, self.order[run], len(self.channels))

    def _log_linear(self, values: Array) -> list[Array] | None:
        """Offsets, loadings, counts and bounds, if the loop can find the updates itself."""
        matches, layout = self.matches, self.matches.layout
        tree = matches.compiled.tree
        if len(self.channels) > 1 or tree.nonlinear or not layout.blocks:
            return None
        inputs = matches.inputs.take(self.order)
        fixed = replace(tree, terms=tuple(t for t in tree.terms if not getattr(t, "random", None)))
        offsets = np.broadcast_to(fixed.line(inputs, layout.offsets).at(values), inputs.shape)
        (carrier,) = self.channels.loadings(inputs)
        counts = matches.observed.values(self.order) * matches.per_row(matches.weights)[self.order]
        bounds = [0, *(block.stop for block in layout.slices.values())]
        loadings = np.broadcast_to(carrier, (layout.size, 1))[:, 0]
        return [np.ascontiguousarray(own) for own in (offsets.T, loadings, counts.T, bounds)]

    def run(
        self,
        known: Knowledge,
        effects: Sequence[RandomEffects],
        dispersion: float,
        like: Passage | None = None,
        tolerance: float = 1e-10,
    ) -> tuple[Knowledge, Passage]:
        """`like` is a passage at nearby values, from which this one is sooner found."""
        count, width = len(self.order), len(self.channels)
        shapes = [(width,), (width, width)] * 2 + [(self._overall[0].shape[1], 3)]
        passage = Passage(
            *(map(np.copy, like) if like else (np.zeros((count, *s)) for s in shapes))
        )
        state = [*self.holders.packed(known), self.holders.dynamics(effects)]
        values = np.where(self.matches.compiled.is_random, 0, known.values)
        with np.errstate(all="ignore"):
            if log_linear := self._log_linear(values):
                self._pass(state, slice(None), passage, log_linear)
            for run, evidence in () if log_linear else self._runs:
                self._settle(
                    state, run, evidence, passage, (values, dispersion, tolerance, bool(like))
                )
        return self.holders.unpacked(known, *state[:3]), passage

    def _pass(
        self, state: list[Array], run: slice, passage: Passage, log_linear: list[Array]
    ) -> None:
        (*slots, weights), (seats, overall), own = self._slots, self._overall, passage.take(run)
        nodes, shares = normal_nodes(1, NODES)
        nodes = np.column_stack([nodes, np.log(shares) + nodes[:, 0] ** 2 / 2])
        width = len(self.channels)
        scratch = (
            np.zeros((len(weights), overall.shape[1], width)),
            np.zeros((width, 2 * width + 1)),
        )
        given = *(each[run] for each in slots), weights, self.times[run], *own[:2], *log_linear
        rest = nodes, seats[run], overall, *own[2:], *scratch
        kernels.call(filter_pass, self.compiled, *state, *given, *rest)

    def _settle(
        self,
        state: list[Array],
        run: slice,
        evidence: Evidence,
        passage: Passage,
        how: tuple[Array, float, float, bool],
    ) -> None:
        (values, dispersion, tolerance, is_near), own = how, passage.take(run)
        unused = [np.zeros((0, 0)), np.zeros(0), np.zeros((0, 0)), np.zeros(0, dtype=int)]
        opening, is_one = [each.copy() for each in state], len(self.channels) == 1
        mode = _Mode((own.centres, own.spreads), own[:2])
        for done in range(MOST_PASSES):
            self._pass(state, run, passage, unused)
            factor, before = own[:2], (own.centres, own.spreads)
            if is_one and (done > 1 or is_near):
                new = evidence.matched(values, before, (own.pulls, own.precisions), dispersion)
            else:
                new = evidence.tangent(values, own.centres + mode.next(before, factor), dispersion)
            change = np.abs(_moments(before, new) - _moments(before, factor)).max()
            if change < tolerance and (done > 1 or is_near or not is_one):
                return
            state[:] = [each.copy() for each in opening]
            own.pulls[:], own.precisions[:] = new
            if not np.isfinite(change):
                break
        own.pulls[:], own.precisions[:] = 0, 0
        if run.stop - run.start == 1:
            raise ConvergenceError(
                f"The filter can't take {self.matches.table.row_name(self.order[run.start])}: by "
                "the model it is impossible, or some chance is out of its range. Give smaller SDs."
            )
        middle = (run.start + run.stop) // 2
        for half in (slice(run.start, middle), slice(middle, run.stop)):
            self._settle(state, half, self._evidence(half), passage, (*how[:3], False))

    def averages(self, values: Array, passage: Passage, count: int | None = None) -> Array:
        """Cells by matches: the forecasts, with up to this many nodes for each channel."""
        found, opened = np.empty(self.matches.inputs.shape), self._singles.matches
        for run, evidence in self._runs:
            points = around(passage.centres[run], passage.spreads[run], count)
            nodes = ((weight, evidence.coefficients(values, x)) for weight, x in points)
            found[:, evidence.rows] = averaged_means(
                opened, opened.inputs.take(evidence.rows), nodes
            )
        return found

    def log_densities(self, values: Array, passage: Passage, dispersion: float) -> Array:
        """Those of a numeric response under its forecasts, up to a constant."""
        found = np.empty(len(self.order))
        for run, evidence in self._runs:
            weights, points = zip(*around(passage.centres[run], passage.spreads[run]), strict=True)
            logs = np.array([evidence.log_likelihood(values, x) for x in points]) / dispersion
            found[evidence.rows] = logsumexp(logs, axis=0, b=np.array(weights)[:, None])
        return found - self.matches.per_row(self.matches.weights) * np.log(dispersion) / 2


class _Mode:
    """Where the tangents are taken: at the means, unless a step from there may overshoot."""

    def __init__(self, before: tuple[Array, Array], factor: Sequence[Array]) -> None:
        self._shift = _to_mode(before, factor)
        self._last, self._share = 0 * self._shift, np.ones((len(self._shift), 1))

    def next(self, before: tuple[Array, Array], factor: Sequence[Array]) -> Array:
        """A step of up to one SD, and shorter where scoring swings to and fro."""
        sds = np.sqrt(np.einsum("rcc->rc", before[1]).clip(0))
        way = ratio(_to_mode(before, factor) - self._shift, sds)
        kept = ratio((way * self._last).sum(axis=1), (self._last**2).sum(axis=1))[:, None]
        self._share, self._last = (self._share / (1 - kept.clip(-1, 0.5))).clip(0.02, 1), way
        self._shift += sds * way * np.minimum(self._share, 1 / np.abs(way).max(1, keepdims=True))
        return self._shift


def _to_mode(before: tuple[Array, Array], factor: Sequence[Array]) -> Array:
    """How far a factor moves the channels' means, past the stretch that one step can take."""
    (centres, spreads), (pulls, precisions) = before, factor
    scores = pulls[..., None] - precisions @ centres[..., None]
    moves = (spreads @ np.linalg.solve(np.eye(centres.shape[1]) + precisions @ spreads, scores))[
        ..., 0
    ]
    lengths = ratio(np.abs(moves), np.sqrt(np.einsum("rcc->rc", spreads).clip(0))).max(axis=1)
    return moves * (1 - ONE_STEP / np.maximum(lengths, ONE_STEP))[:, None]


def _moments(before: tuple[Array, Array], factor: Sequence[Array]) -> Array:
    """What a factor does to the channels, in their own standard deviations."""
    (centres, spreads), (pulls, precisions) = before, factor
    sds = np.sqrt(np.einsum("rcc->rc", spreads).clip(0))
    damping = 1 + np.abs(np.einsum("rcc->rc", precisions)) * sds**2
    scores = (pulls - np.einsum("rce,re->rc", precisions, centres)) * sds / damping
    shares = precisions * sds[:, None] * (sds / damping)[..., None]
    return np.hstack([scores, shares.reshape(len(sds), -1)])
