"""Choosing the level of the strengths, which the matches leave free."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from loglin.contests.cells import Cells
from loglin.contests.matches import Matches
from loglin.engine.arrays import Array, Sparse, clean_difference, has_entries, ratio, unit_rows
from loglin.engine.observed import quick
from loglin.errors import ModelError
from loglin.inference.chart import Chart
from loglin.inference.estimates import Estimates
from loglin.strengths.overall import finite_classes, point_rows, trait_terms
from loglin.strengths.shifts import ShiftFinder, Shifts

MOST_RIVAL_ANCHORS = 30


class Levelling(NamedTuple):
    """Some free shifts, and the condition on the strengths that each is to meet.

    Attributes:
        rows: Those strengths, each with the shift that is its `owner` and its limit beside them.
    """

    rule: str
    moves: Sparse
    rows: Sparse
    owner: Array
    limits: Array

    def amounts(self, values: Array) -> tuple[Array, Array]:
        """For each row of parameters: the shifts, and the weights of the mean that they hold."""
        count = len(values)
        owner = (self.owner + self.moves.shape[1] * np.arange(count)[:, None]).ravel()
        found = _solve(
            self.rule, (self.rows @ values.T).T.ravel(), np.tile(self.limits, count), owner
        )
        return found[0].reshape(count, -1), found[1].reshape(count, -1)


def levellings(estimates: Estimates, cells: Cells) -> Iterator[Levelling]:
    matches, method = cells.matches, cells.matches.model.normalise
    for shifts in _free_shifts(estimates, cells):
        rows, owner = _levels(matches, shifts)
        allowed = estimates.push(shifts.moves)
        if estimates.chart and clean_difference(rows @ allowed, rows @ shifts.moves).nnz:
            continue
        rule = "logistic" if method == "auto" else method
        rule = rule if shifts.sets[0].is_level else "geometric"
        limits = np.zeros(len(owner))
        if _may_not_compare(estimates, matches, shifts):
            limits = _limits_against_anchor(estimates, rows, owner)
        # A row that sums several sets rises by more than the shift.
        rise = (rows @ (allowed @ np.ones(allowed.shape[1]))).mean()
        move = allowed if rise == 1 else allowed / rise
        if estimates.solution.problem.is_linear or _changes_nothing(estimates, move):
            yield Levelling(rule, move, rows, owner, limits)


def normalised(estimates: Estimates, cells: Cells) -> Estimates:
    """The same fit, moved along its free shifts until the strengths meet the chosen condition."""
    method, values, moves, gauges = cells.matches.model.normalise, estimates.values, [], []
    for own in levellings(estimates, cells):
        amounts, weights = own.amounts(estimates.values[None])
        values = values + own.moves @ amounts[0]
        moves.append(own.moves)
        gauges.append(_sums_by(own.owner, weights[0], own.rows))
    if moves:
        chart = Chart(values, _joined(sparse.hstack, moves), _joined(sparse.vstack, gauges))
        return replace(estimates, chart=chart.after(estimates.chart))
    if method != "auto":
        raise ModelError(
            f"normalise={method!r} would change the fitted probabilities: this model fixes the "
            "level of its strengths. Leave normalise as 'auto'."
        )
    return estimates


def _free_shifts(estimates: Estimates, cells: Cells) -> list[Shifts]:
    matches, solution = cells.matches, estimates.solution
    problem = solution.problem
    if matches.model.normalise == "auto":
        is_random = matches.compiled.is_random
        if _has_prior_on_every_set(matches) or all(
            is_random[s.parameters[0]] for s in matches.sets
        ):
            return []
    elif len((data := problem.without_priors()).parts) < len(problem.parts):
        solution = solution.of_parts(data.parts)
    structural = problem.free & ~matches.is_strength() & ~matches.compiled.is_random
    for term in trait_terms(matches):
        structural[term.parameters()] = False
    # A parameter that a constraint ties to others moves with them.
    movable = problem.free | (has_entries(estimates.chart.moves) if estimates.chart else False)
    finder = ShiftFinder(solution.alias_information, movable, np.flatnonzero(structural))
    return finder.all(matches.sets, cells.groups)


def _has_prior_on_every_set(matches: Matches) -> bool:
    on_levels = any(prior.name is None for prior in matches.model.priors)
    return on_levels and all(each.is_level for each in matches.sets)


def _changes_nothing(estimates: Estimates, moves: Sparse) -> bool:
    """In a nonlinear model a shift may be free only to first order."""
    problem, before = estimates.solution.problem.without_priors(), estimates.values
    after = before + moves @ np.ones(moves.shape[1])
    return all(
        np.allclose(p.at(before).mean, p.at(after).mean, 1e-9, 0) for p in quick(problem).parts
    )


def _levels(matches: Matches, shifts: Shifts) -> tuple[Sparse, Array]:
    """The strengths that the condition is about, and the shift that moves each."""
    size, moved = matches.compiled.size, shifts.owner >= 0
    by_side = [tuple(each for each in shifts.sets if side in each.sides) for side in (0, 1)]
    blocks = [
        reduce(add, (each.direction * unit_rows(each.parameters[moved], size) for each in sets))
        for sets in dict.fromkeys(by_side)
        if sets
    ]
    owners = {"", *(each.name for each in shifts.sets)}
    traits = [t for t in trait_terms(matches) if len(t.factors) == 1 and t.owner in owners]
    if traits and shifts.sets[0].is_main:
        blocks = [
            rows + point_rows(matches, traits, np.array([1.0, 0]), {})[moved] for rows in blocks
        ]
    return _joined(sparse.vstack, blocks), np.tile(shifts.owner[moved], len(blocks))


def _joined(stack: Callable[..., Sparse], blocks: list[Sparse]) -> Sparse:
    return stack(blocks, "csr") if blocks[1:] else blocks[0]


def _sums_by(owner: Array, weights: Array, rows: Sparse) -> Sparse:
    row = np.repeat(np.arange(len(owner)), np.diff(rows.indptr))
    entries = weights[row] * rows.data, (owner[row], rows.indices)
    return sparse.csr_array(entries, shape=(owner.max() + 1, rows.shape[1]))


def _may_not_compare(estimates: Estimates, matches: Matches, shifts: Shifts) -> bool:
    """Whether two strengths of one shift might differ by an infinite or undetermined amount."""
    solution = estimates.solution
    has_partners = any(matches.lineups.seats(side).shape[1] > 1 for side in (0, 1))
    if solution.is_limit or len(matches.sets) > 1 or has_partners:
        return True
    if not solution.state.information.is_dense:
        return False
    has_no_penalty = all(part.is_data for part in solution.problem.parts)
    return not (has_no_penalty and solution.nullity == shifts.moves.shape[1])


def _solve(rule: str, level: Array, limits: Array, owner: Array) -> tuple[Array, Array]:
    """Each shift's amount, and the weights of the mean strength that the condition holds still."""
    finite = limits == 0
    count = np.bincount(owner, finite)
    amount, weights = -np.bincount(owner, level * finite) / count, finite * 1.0
    if rule == "arithmetic":
        weights = np.exp(np.where(finite, level + amount[owner], -np.inf))
        amount -= np.log(np.bincount(owner, weights) / count)
    elif rule == "logistic":
        target = (count - np.bincount(owner, limits)) / 2
        target = np.where((target > 0) & (target < count), target, count / 2)
        amount = _logistic_root(level[finite], owner[finite], target, amount)
        weights = (
            finite * expit(level + amount[owner]) * expit(-level - amount[owner]) + 1e-300 * finite
        )
    return amount, weights / np.bincount(owner, weights)[owner]


def _logistic_root(level: Array, owner: Array, target: Array, amount: Array) -> Array:
    reach = np.ptp(level) + 40
    low, high = amount - reach, amount + reach
    for _ in range(200):
        share = expit(level + amount[owner])
        excess = np.bincount(owner, share) - target
        if (np.abs(excess) <= 1e-14 * target).all():
            break
        low, high = np.where(excess < 0, amount, low), np.where(excess > 0, amount, high)
        newton = amount - ratio(excess, np.bincount(owner, share * (1 - share)))
        amount = np.where((low < newton) & (newton < high), newton, (low + high) / 2)
    return amount


def _limits_against_anchor(estimates: Estimates, rows: Sparse, owner: Array) -> Array:
    """Where each strength lies beside the largest class of its shift that compare finitely."""
    classes = finite_classes(estimates.rates(rows), owner)
    _, first, sizes = np.unique(classes, return_index=True, return_counts=True)
    limits = np.zeros(len(owner))
    for shift in np.flatnonzero(np.bincount(owner[first]) > 1):
        members, own = np.flatnonzero(owner == shift), owner[first] == shift
        largest = sizes[own].max()
        rivals = np.sort(first[own & (sizes == largest)])
        options = [
            estimates.limits(clean_difference(rows[members], rows[np.full(len(members), anchor)]))
            for anchor in rivals[:MOST_RIVAL_ANCHORS]
        ]
        # Of equals, take the one that leaves least undetermined and lies most nearly in the middle.
        faults = [(np.isnan(option).sum(), abs(np.nansum(option))) for option in options]
        if largest > 1 or faults.count(min(faults)) == 1:
            limits[members] = options[faults.index(min(faults))]
    return limits
