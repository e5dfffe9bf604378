"""Tracking rankings: Elo's gradient step, or the filter's update, once for each contest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from scipy import linalg
from scipy.special import logsumexp

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.rankings import Places, by_contest, tie_sizes
from loglin.contests.stages import rivals
from loglin.contests.steps import Constant
from loglin.contests.symmetric import Orders
from loglin.engine.arrays import Array, Sparse, entries_at
from loglin.engine.effects import RandomEffects
from loglin.errors import ConvergenceError, ModelError
from loglin.fitting.parameters import read_constraints
from loglin.formula.channels import normal_root
from loglin.ratings.design import owners
from loglin.ratings.filtered import Filtered, Learned, carried, given_state, ordered
from loglin.ratings.states import Holders, Knowledge
from loglin.ratings.tracking import ELO_STEP, Plan
from loglin.strengths.entrants import normal_points, outright
from loglin.strengths.overall import strength_rows


class Turn(NamedTuple):
    """One contest: its entrants' predictors and any covariance of them, just before it."""

    orders: Orders
    at: Array
    spread: Array | None

    def points(self) -> Array:
        if self.spread is None:
            return self.at[None]
        moves = normal_points(len(self.spread)) @ normal_root(self.spread).T
        return self.at + np.pad(moves, [(0, 0), (0, len(self.at) - len(self.spread))])

    def chances(self) -> Array:
        eta, ties = np.split(self.points(), [self.orders.rows.size], axis=1)
        return outright(eta, ties, list(self.orders.sizes)).mean(axis=0)

    def log_likelihood(self) -> float:
        logs = self.orders.likelihood(self.points())[0]
        return float(logsumexp(logs) - np.log(len(logs)))


@dataclass(frozen=True, eq=False)
class Contests:
    """Some rankings in order of time, ready to be tracked at any values of the parameters."""

    matches: Matches
    orders: list[Orders]
    holders: Holders

    @classmethod
    def of(cls, matches: Matches, rows: Array) -> "Contests":
        places = cast(Places, matches.observed)
        groups = Orders.of(places, [*tie_sizes(matches.compiled.tree)])
        each = [own.take(slice(k, k + 1)) for own in groups for k in range(len(own.rows))]
        turn = np.argsort(rows)
        each.sort(key=lambda own: turn[own.rows].min())
        if matches.compiled.tree.effects:
            return cls(matches, each, Holders.of(matches))
        return cls(matches, each, Holders.holding(owners(matches), None))

    @cached_property
    def times(self) -> Array:
        time, contest = self.holders.time, cast(Places, self.matches.observed).contest
        if time is None:
            return np.zeros(len(self.orders))
        own = by_contest(
            self.matches.table, contest, self.matches.inputs.by_row[time.key], time.name
        )
        return own[[contest[orders.rows[0, 0]] for orders in self.orders]]

    @cached_property
    def _design(self) -> tuple[Array, Sparse]:
        predictor = self.matches.predictor(self.matches.inputs)
        if not predictor.is_linear:
            raise ModelError("To be tracked, a ranking's log weights must be linear. Use fit.")
        offset, design = predictor.at(np.zeros(self.matches.compiled.size))
        return offset[0], design.rows()

    @cached_property
    def _local(self) -> list[tuple[Array, Array, Array]]:
        """For each contest: its holders, and in their coordinates its predictors and ratings."""
        holders, found = self.holders, []
        width, design = (
            holders.members.shape[1],
            self._design[1][:, holders.members.clip(0).ravel()],
        )
        design = design.multiply(holders.members.ravel() >= 0).tocsr()
        rated, overall = (
            np.nonzero(holders.members[: len(self.matches.items)] >= 0),
            np.zeros(holders.members.shape),
        )
        overall[rated] = entries_at(strength_rows(self.matches), rated[0], holders.members[rated])
        for orders in self.orders:
            rows, items = design[orders.rows[0]].tocoo(), self.matches.lineups.first[orders.rows[0]]
            own = np.union1d(rows.col // width, items)
            local = np.zeros((2, len(items), len(own), width))
            local[0, rows.row, own.searchsorted(rows.col // width), rows.col % width] = rows.data
            local[1, np.arange(len(items)), own.searchsorted(items)] = overall[items]
            found.append((own, local[0].reshape(len(items), -1), local[1].reshape(len(items), -1)))
        return found

    def run(
        self, known: Knowledge, effects: Sequence[RandomEffects], steps: Array | None
    ) -> tuple[Knowledge, list[Turn], Array]:
        """With, for each row, the rating before, that after, and its error.

        Args:
            steps: For each parameter, if this is no filter.
        """
        matches, holders, turns = self.matches, self.holders, []
        means, covariances, latest = holders.packed(known)
        means, dynamics = means.reshape(holders.members.shape), holders.dynamics(effects)
        held = np.where(holders.holder < 0, known.values, 0)
        offsets, ties = (
            self._design[0] + self._design[1] @ held,
            held[[*tie_sizes(matches.compiled.tree).values()]],
        )
        weights, paths = matches.per_row(matches.weights), np.zeros((3, matches.inputs.rows))
        sizes = None if steps is None else holders.gathered(steps)
        for orders, time, (own, design, ratings) in zip(
            self.orders, self.times, self._local, strict=True
        ):
            rows, spread = orders.rows[0], None
            if sizes is None:
                gap, latest[own] = np.nan_to_num(time - latest[own])[:, None], time
                walk, rate, stationary = np.moveaxis(dynamics[own], 2, 0)
                kept = np.exp(-rate * gap)
                added = (walk * gap + stationary * (1 - kept**2))[:, None] * np.eye(kept.shape[1])
                means[own] *= kept
                covariance = linalg.block_diag(
                    *covariances[own] * kept[:, None] * kept[..., None] + added
                )
                across = covariance @ design.T
                spread = design @ across
            state = means[own].ravel()
            turns.append(Turn(orders, np.r_[offsets[rows] + design @ state, ties], spread))
            if spread is None:
                score = orders.likelihood(turns[-1].at[None])[1][0, : len(rows)] * weights[rows[0]]
                move = cast(Array, sizes)[own].ravel() * (score @ design)
            else:
                pull, gain = _update(turns[-1], weights[rows[0]])
                move, covariance = across @ pull, covariance - across @ gain @ across.T
                blocks = covariance.reshape(*means[own].shape, *means[own].shape)
                covariances[own] = np.einsum("hihj->hij", blocks)
                paths[2, rows] = np.sqrt(
                    np.einsum("ij,ij->i", ratings @ covariance, ratings).clip(0)
                )
            means[own] = (state + move).reshape(len(own), -1)
            paths[:2, rows] = ratings @ state, ratings @ (state + move)
            if not np.isfinite(move).all():
                raise ConvergenceError(
                    f"The ratings left their range in {matches.table.row_name(rows[0])}. Take a "
                    "smaller step, or smaller SDs."
                )
        paths[:2] += (strength_rows(matches) @ held)[matches.lineups.first]
        return holders.unpacked(known, means.ravel(), covariances, latest), turns, paths


def _update(turn: Turn, weight: float) -> tuple[Array, Array]:
    """What the covariance with the predictors multiplies, to move a mean and a covariance.

    They are at the mode, which a single step from a vague start would overshoot.
    """
    spread = cast(Array, turn.spread)
    count, pull, at = len(spread), np.zeros(len(spread)), turn.at[None].copy()
    for _ in range(100):
        at[0, :count] = turn.at[:count] + spread @ pull
        score = weight * turn.orders.likelihood(at)[1][0, :count]
        information = weight * turn.orders.information(at)[0, :count, :count]
        solved = np.linalg.solve(
            np.eye(count) + information @ spread, np.c_[score - pull, information]
        )
        size = np.abs(spread @ solved[:, 0]).max()
        pull += solved[:, 0] / max(size, 1)
        if size < 1e-5:
            break
    return pull, solved[:, 1:]


@dataclass(frozen=True, eq=False)
class ContestRun(Learned):
    filter: Contests
    turns: list[Turn]
    paths: Array

    def met(self) -> Lineups:
        return rivals(self.matches)


class Contested(Filtered):
    @property
    def matches(self) -> Matches:
        return self.last.matches


def run_contests(
    matches: Matches,
    plan: Plan,
    held: Mapping[str, float],
    random: Mapping[str, float],
    earlier: ContestRun | None,
) -> ContestRun:
    timeline, rows = ordered(matches, plan, earlier)
    if timeline.times is not None:
        by_contest(
            matches.table, cast(Places, matches.observed).contest, timeline.times, "The time"
        )
    own, names = Contests.of(matches, rows), matches.compiled.names
    values, effects, _ = given_state(matches, own.holders.holder >= 0, held, random)
    known, links = carried(own.holders.prior(names, values, effects), own.holders, matches, earlier)
    step = plan.step or Constant(ELO_STEP)
    if not isinstance(step, Constant):
        raise ModelError("A ranking's step is a number. For steps that adapt, use a random term.")
    is_free = np.isnan(read_constraints(names, matches.model.constrain)[0])
    with np.errstate(all="ignore"):
        steps = None if effects else step.size / plan.step_unit * is_free
        known, turns, paths = own.run(known, effects, steps)
    return ContestRun(own, plan, timeline, effects, 1.0, known, links, turns, paths)
