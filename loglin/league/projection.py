"""Projected points per match: expected points over a home and an away match with every rival.

Among many items no table of all pairs is needed. Points are a smooth function of the two
strengths, so a grid of stand-ins takes the place of the items, by interpolation.
"""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from loglin.contests.lineups import Lineups
from loglin.contests.settings import Settings, settings
from loglin.engine.arrays import Array, Sparse, unit_rows
from loglin.errors import LimitError
from loglin.strengths.fitted import Fitted
from loglin.strengths.overall import strength_rows

MOST_CELLS = 1_000_000_000
BATCH_CELLS = 500_000
FEW_ITEMS = 300
# Through eight nodes a quarter of a logit apart, the error is under 1e-7 of the range of points.
ORDER, SPACING = 8, 0.25


class Projection(NamedTuple):
    """Points per match against all rivals.

    Attributes:
        points: Each item's projected points per match; NaN where a forecast is undetermined.
        possible: The same, with each such forecast settled in one of the ways that fit best.
    """

    points: Array
    possible: Array


def project(fitted: Fitted, at: Mapping[str, Any] | None, members: Array) -> Projection:
    """For the items `members`, against those of them that have a place in the same group."""
    fitted.refuse_past(at)
    chosen, found = settings(fitted.matches, at), np.full((2, len(members)), np.nan)
    has_place = placed(fitted, chosen, members)
    found[:, has_place] = _project(fitted, chosen, members[has_place])
    return Projection(*found)


def placed(fitted: Fitted, chosen: Settings, members: Array) -> Array:
    """Which members the data set above, among or below the main body of their group.

    That is the largest class whose strengths differ finitely. An item that has only beaten one
    who lost to them could be anywhere, and as a rival would leave every projection unknown.
    """
    has_place = np.ones(len(members), dtype=bool)
    if not (fitted.is_limit and fitted.matches.sets):
        return has_place
    groups = fitted.groups[members]
    classes = fitted.classes(strength_rows(fitted.matches)[members], groups)
    sizes = np.bincount(classes)[classes]
    largest = np.zeros(groups.max() + 1, dtype=int)
    np.maximum.at(largest, groups, sizes)
    is_main = sizes == largest[groups]
    anchor = np.zeros(len(largest), dtype=int)
    anchor[groups[is_main]] = members[is_main]
    unknown = _play(fitted, chosen, fitted.values, members, anchor[groups])[1]
    unknown &= members != anchor[groups]
    # With a tie for the largest, or with its own matches unknown, a group has no main body.
    has_body = np.bincount(groups, is_main) == largest
    has_body[groups[is_main & unknown]] = False
    return ~(unknown & has_body[groups])


def _project(fitted: Fitted, chosen: Settings, members: Array) -> tuple[Array, Array]:
    groups = fitted.groups
    values, stands_for = _stand_ins(fitted, members)
    weight = stands_for.sum(axis=0)
    players = np.unique(stands_for.indices)
    outcomes = fitted.matches.layout.size
    vague = _vague(fitted, chosen, values, players)
    is_vague = np.isin(np.arange(len(groups)), np.concatenate([players[:0], *vague]))
    pairs = (np.bincount(groups[players]) ** 2).sum() - (np.bincount(groups, is_vague) ** 2).sum()
    cells = int(pairs) * len(chosen.shares) * outcomes
    if cells > MOST_CELLS:
        raise LimitError(
            f"Projecting needs {cells:,} cells, for every pair of {len(players):,} items under "
            f"{len(chosen.shares):,} combinations of covariates; the limit is {MOST_CELLS:,}. "
            "Choose one combination with at={...}, or rank by strengths(se=False)."
        )
    is_stand_in = (np.bincount(stands_for.indices, minlength=len(groups)) > 1) | (weight != 1)
    total, own, doubt = np.zeros((3, len(groups)))
    doubt += is_vague
    for crowd in vague:
        # Their projections are unknown, so one of each crowd will do to settle their order.
        others = np.flatnonzero(is_vague & (groups == groups[crowd[0]]))
        rival = np.where(others == crowd[0], crowd[-1], crowd[0])
        for side, pair in enumerate(((others, rival), (rival, others))):
            earned = _play(fitted, chosen, values, *pair)[0][side]
            total[others] += earned * (len(crowd) - np.isin(others, crowd))
    clear, batch = players[~is_vague[players]], BATCH_CELLS // outcomes
    for first, second in chain(
        ordered_pairs(clear, players, groups, batch),
        ordered_pairs(np.flatnonzero(is_vague), clear, groups, batch),
    ):
        meets = (first != second) | is_stand_in[first]
        first, second = first[meets], second[meets]
        points, undetermined = _play(fitted, chosen, values, first, second)
        same = first == second
        own[first[same]] = points[:, same].sum(axis=0)
        for side, (team, rival) in enumerate(((first, second), (second, first))):
            total += np.bincount(team, points[side] * weight[rival], len(total))
            doubt += np.bincount(team, undetermined & ~same, len(total))
    rivals = np.bincount(groups[members])[groups[members]] - 1
    with np.errstate(all="ignore"):
        possible = stands_for @ (total - own) / (2 * rivals)
    return np.where(abs(stands_for) @ doubt > 0, np.nan, possible), possible


def _play(
    fitted: Fitted, chosen: Settings, values: Array, first: Array, second: Array
) -> tuple[Array, Array]:
    matches = fitted.matches
    points, undetermined = np.zeros((2, len(first))), np.zeros(len(first), dtype=bool)
    for covariates, share in chosen.each(len(first)):
        inputs = Lineups(first, second).seated(matches.inputs, covariates)
        outlook = fitted.outlook(inputs, values)
        points += share * matches.response.expected_points(outlook.possible)
        if outlook.undetermined.any():
            undetermined |= np.isnan(matches.response.expected_points(outlook.values)).any(axis=0)
    return points, undetermined


def _vague(fitted: Fitted, chosen: Settings, values: Array, players: Array) -> list[Array]:
    """Large crowds of one group and one infinity, each of whom has an undetermined match there."""
    if not (fitted.is_limit and fitted.matches.sets and len(players) > FEW_ITEMS):
        return []
    strengths, found = fitted.evaluate(strength_rows(fitted.matches))[players], []
    for limit in (-np.inf, np.inf):
        own = players[strengths == limit]
        for group in np.flatnonzero(np.bincount(fitted.groups[own]) > FEW_ITEMS // 10):
            crowd = own[fitted.groups[own] == group]
            classes = fitted.classes(strength_rows(fitted.matches)[crowd], 0 * crowd)
            # A large class may have stand-ins.
            crowd = crowd[np.bincount(classes)[classes] <= FEW_ITEMS]
            tries = (_play(fitted, chosen, values, crowd, np.roll(crowd, k))[1] for k in (1, -2))
            found.append(crowd[np.logical_or(*tries)] if len(crowd) > 2 else crowd[:0])
    return [crowd for crowd in found if len(crowd) > 1]


def ordered_pairs(
    hosts: Array, guests: Array, groups: Array, batch: int
) -> Iterator[tuple[Array, Array]]:
    """Every host with every guest of its group, itself included, about `batch` at a time."""
    guests = guests[np.argsort(groups[guests], kind="stable")]
    start, stop = (np.searchsorted(groups[guests], groups[hosts], end) for end in ("left", "right"))
    turn = np.cumsum(size := stop - start) // batch
    for own in np.split(np.arange(len(hosts)), np.flatnonzero(np.diff(turn)) + 1):
        if (counts := size[own]).any():
            within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
            yield hosts[own.repeat(counts)], guests[start[own].repeat(counts) + within]


def _stand_ins(fitted: Fitted, members: Array) -> tuple[Array, Sparse]:
    """Parameter values in which some items sit on a grid, and each member as a mix of items."""
    matches, count = fitted.matches, len(fitted.matches.items)
    values, mixes = fitted.values.copy(), unit_rows(members, count)
    one_number_each = len(matches.sets) == 1 and matches.sets[0].is_main and not matches.traits
    if len(members) <= FEW_ITEMS or not one_number_each or matches.compiled.tree.nonlinear:
        return values, mixes
    parameters = matches.sets[0].parameters
    classes = fitted.classes(unit_rows(parameters[members], len(values)), fitted.groups[members])
    spacing = SPACING / _steepness(fitted)
    for crowd in np.flatnonzero(np.bincount(classes) > FEW_ITEMS):
        inside = np.flatnonzero(classes == crowd)
        nodes, node, weights = _lagrange(values[parameters[members[inside]]] / spacing)
        if len(nodes) < len(inside):
            seats = members[inside[: len(nodes)]]
            values[parameters[seats]] = nodes * spacing
            entries = weights.ravel(), (inside.repeat(ORDER), seats[node].ravel())
            others = sparse.diags_array((classes != crowd) * 1.0) @ mixes
            mixes = sparse.csr_array(others + sparse.csr_array(entries, shape=mixes.shape))
    return values, mixes


def _steepness(fitted: Fitted) -> float:
    """The most that a unit of strength can change the log odds of two outcomes."""
    scores = [v for k, v in fitted.matches.inputs.by_outcome.items() if k.startswith("score ")]
    return float(np.abs(scores).sum(axis=0).max() * (1 + (np.min(scores, initial=0) < 0))) or 1.0


def _lagrange(positions: Array) -> tuple[Array, Array, Array]:
    """The whole numbers around the positions, and each position's nodes and weights."""
    around = np.floor(positions)[:, None] + np.arange(ORDER) - (ORDER // 2 - 1)
    gaps, steps = positions[:, None] - around, np.arange(ORDER)
    weights = [np.prod(gaps[:, steps != k] / (k - steps[steps != k]), axis=1) for k in steps]
    nodes, node = np.unique(around, return_inverse=True)
    return nodes, node.reshape(around.shape), np.column_stack(weights)
