"""Damped scoring steps from many starts of one small problem, all taken at once.

They prove nothing. They find the places from which an ordinary fit is worth its cost.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loglin.engine.arrays import Array, ratio
from loglin.engine.observed import DensityPart
from loglin.engine.part import Part, Predictor
from loglin.engine.problem import Problem
from loglin.engine.steps import nudge
from loglin.engine.strata import FactorStrata

CACHED_ENTRIES = 150_000
FIRST_DAMPING, LEAST_DAMPING = 0.1, 1e-10
# In typical cells: a loss that is near its last, and the most that rounding may change one.
ENTERED, SMOOTH = 0.1, 1e-4


class Swarm(NamedTuple):
    """Each array has a row for each start.

    Attributes:
        losses: The deviances, but for a constant; infinite outside the range.
        scores: Of the free coefficients, as are the `informations`.
    """

    points: Array
    losses: Array
    scores: Array
    informations: Array

    @classmethod
    def at(cls, problem: Problem, points: Array) -> "Swarm":
        width = max(CACHED_ENTRIES // (problem.cells * problem.size), 1)
        pieces = [
            [sum(own) for own in zip(*_shares(problem, points[k : k + width]), strict=True)]
            for k in range(0, len(points), width)
        ]
        losses, scores, informations = map(np.concatenate, zip(*pieces, strict=True))
        is_valid = np.isfinite(losses + scores.sum(axis=1) + informations.sum(axis=(1, 2)))
        return cls(points.copy(), np.where(is_valid, losses, np.inf), scores, informations)

    def take(self, chosen: Array) -> "Swarm":
        return Swarm(*(own[chosen] for own in self))


class Climb(NamedTuple):
    """Where each start ended, and its loss there.

    Attributes:
        entries: Where each first came near that loss, and so before anything had run off.
    """

    entries: Array
    ends: Array
    losses: Array

    def leaders(self, count: int, gap: float, reach: float) -> "Climb":
        """The best few within `reach` of the very best, one for each `gap`."""
        order = np.argsort(self.losses)
        behind = self.losses[order] - self.losses[order[0]]
        firsts = np.unique(behind[behind < reach] // gap, return_index=True)[1]
        return Climb(*(own[order[firsts[:count]]] for own in self))


def climb(problem: Problem, starts: Array, steps: int, tolerance: float, typical: float) -> Climb:
    """Levenberg-Marquardt steps, until the next promises under `tolerance` of a `typical` cell."""
    swarm, identity = Swarm.at(problem, starts), np.eye(problem.free.sum())
    damping, peaks = np.full(len(starts), FIRST_DAMPING), np.zeros(swarm.scores.shape)
    going, ways, losses = np.flatnonzero(np.isfinite(swarm.losses)), [starts], [swarm.losses.copy()]
    while len(going) and len(ways) <= steps:
        here = swarm.take(going)
        peaks[going] = np.maximum(peaks[going] / 2, np.einsum("kii->ki", here.informations))
        units = ratio(np.ones(1), np.sqrt(peaks[going].clip(0)))
        matrices = np.nan_to_num(here.informations * units[:, None] * units[..., None]).clip(-1, 1)
        matrices += damping[going, None, None] * identity
        step = units * np.linalg.solve(matrices, (here.scores * units)[..., None])[..., 0]
        here.points[:, problem.free] += step
        there = Swarm.at(problem, here.points)
        is_better = there.losses < here.losses
        for kept, found in zip(swarm, there, strict=True):
            kept[going[is_better]] = found[is_better]
        damping[going] = np.maximum(damping[going] * np.where(is_better, 0.2, 8), LEAST_DAMPING)
        going = going[(step * here.scores).sum(axis=1) > tolerance * typical]
        ways.append(swarm.points.copy())
        losses.append(swarm.losses.copy())
    first = np.argmax(np.array(losses) <= swarm.losses + ENTERED * typical, axis=0)
    nudged = Swarm.at(problem, swarm.points + nudge(problem, swarm.points))
    is_smooth = np.abs(nudged.losses - swarm.losses) < SMOOTH * typical
    entries = np.array(ways)[first, np.arange(len(starts))]
    return Climb(entries, swarm.points, np.where(is_smooth, swarm.losses, np.inf))


def at_each(predictor: Predictor, points: Array) -> tuple[Array, Array]:
    """The values as points by cells, and the Jacobians as points by coefficients by cells."""
    if hasattr(predictor, "at_each"):
        return predictor.at_each(points)
    found = [predictor.at(at) for at in (points[:1] if predictor.is_linear else points)]
    values = np.array([value.ravel() for value, _ in found])
    columns = np.array([design.rows().toarray().T for _, design in found])
    return (values + (points - points[0]) @ columns[0] if predictor.is_linear else values), columns


def _shares(problem: Problem, points: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Each part's losses, scores and informations."""
    for part in problem.parts:
        eta, columns = at_each(part.predictor, points)
        columns = columns if problem.free.all() else columns[:, problem.free]
        losses, score, weight = _by_cell(part, eta)
        weighted = columns * weight[:, None]
        informations = weighted @ columns.swapaxes(1, 2)
        if part.strata:
            members = part.strata.indicator(np.ones(part.size)).T
            sums = weighted.reshape(-1, part.size) @ members
            sums = sums.reshape(*weighted.shape[:2], part.strata.size)
            informations -= ratio(sums, (weight @ members)[:, None]) @ sums.swapaxes(1, 2)
        yield losses.sum(axis=1), (columns @ score[..., None])[..., 0], informations


def _by_cell(part: Part, eta: Array) -> tuple[Array, Array, Array]:
    """Losses, scores and weights, from a part that has a copy of these cells for each point."""
    y, weights = (np.tile(own.ravel(), (len(eta), 1)) for own in (part.y, part.prior_weights()))
    if isinstance(part, DensityPart):
        # The scores' outer products stand in for the information.
        return -2 * weights * eta, weights, weights
    copies = np.arange(len(eta))[:, None]
    strata = part.strata and FactorStrata(part.strata.codes() + part.strata.size * copies)
    local = Part(_Given(eta), part.family, y, weights, strata).at(np.zeros(0))
    eta = eta + strata.spread(local.eliminated()) if strata else eta
    if part.is_multinomial:
        return np.where(weights * y > 0, -2 * weights * y * eta, 0), local.score, local.weight
    point = part.family.at(y, eta)
    losses = np.where((weights > 0) & (point.mean != y), weights * point.deviance, 0)
    return losses, local.score, local.weight


@dataclass(frozen=True, eq=False)
class _Given:
    eta: Array
    is_linear = has_remote_covariate = False

    def at(self, coefficients: Array) -> tuple[Array, Any]:
        return self.eta.copy(), None
