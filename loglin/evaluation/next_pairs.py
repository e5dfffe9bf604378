"""The comparisons that would most sharpen the strengths, chosen one after another."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import blas

from loglin.contests.cells import Cells
from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.rankings import Places
from loglin.contests.settings import settings
from loglin.contests.stages import units_of
from loglin.data.table import Table, as_frame
from loglin.engine.arrays import Array, Sparse, padded
from loglin.engine.threads import one_thread
from loglin.errors import LimitError, ModelError
from loglin.evaluation.judging import comparable_fit
from loglin.evaluation.planned import Planned, contests_in
from loglin.inference.estimates import Estimates
from loglin.inference.units import Units
from loglin.strengths.fitted import Maximised
from loglin.strengths.overall import are_random, strength_rows

MOST_CANDIDATES, MOST_PARAMETERS, MOST_CHOSEN, MOST_ENTRIES = 50_000, 5000, 100_000, 100_000_000
# Gains all but only fall, so only this many of the best are worked out again at a time.
SHORTLIST = 256


def next_pairs(
    fitted: Maximised, count: int, top: int | None, most: int | None, among: Any, at: Any, seed: int
) -> pd.DataFrame:
    matches, rng = fitted.matches, np.random.default_rng(seed)
    if not isinstance(count, Integral) or count < 1:
        raise ModelError(f"n is {count!r}, but must be a whole number from 1 up.")
    if top is not None and not (isinstance(top, Integral) and 2 <= top <= len(matches.items)):
        raise ModelError(f"top is {top!r}, but must be a number of items, from 2 up.")
    if most is not None and not (isinstance(most, Integral) and most >= 1):
        raise ModelError(f"most is {most!r}, but must be a whole number from 1 up.")
    if count > MOST_CHOSEN:
        raise LimitError(f"n is {count:,}; the limit is {MOST_CHOSEN:,}. Ask in rounds, and refit.")
    _check_size(len(matches.items))
    fitted = comparable_fit(fitted)
    if among is None:
        planned, frame, contest = _all_pairs(fitted, at, rng)
    else:
        table = Table(frame := as_frame(among), matches.source.aliases)
        inputs, contest = matches.read(table), contests_in(matches, table)
        is_new = Lineups.of(inputs).everyone().max(axis=1, initial=0) >= len(matches.items)
        table.forbid(is_new, "An item has no strength yet", "Compare it a few times first.")
        if count > contest.max(initial=-1) + 1:
            raise ModelError(f"among has fewer than {count:,} to choose from. Lower n.")
        planned = Planned.among_fitted(fitted, inputs, contest)
    # A new match has as much say as any.
    unit = matches.per_row(matches.influence).max()
    plain = replace(fitted.result.estimates().by_model, dispersion=fitted.dispersion * unit)
    targets = strength_rows(matches, at)
    values = (
        fitted.values if are_random(matches, targets) else _shrunk(fitted.values, plain, targets)
    )
    cells = Cells.of(planned.played(values, rng))
    units = units_of(cells, planned.as_if(cells, values))
    targets = targets[np.argsort(-(targets @ fitted.values), kind="stable")[:top]]
    used = np.union1d(units.rows.indices, targets.indices)
    _check_size(len(used))
    index, information = _informations(replace(units, rows=units.rows[:, used]))
    with one_thread():
        choice = _Choice(
            replace(plain, dispersion=unit).generalised_covariance(used),
            targets[:, used],
            index,
            information,
        )
        chosen = _in_turn(choice, count, among is None, planned.matches, contest, most)
    rows = np.argsort(contest, kind="stable")
    members = np.split(rows, np.flatnonzero(np.diff(contest[rows])) + 1)
    found = frame.iloc[np.concatenate([members[k] for k in chosen])]
    if among is not None:
        return found
    if isinstance(matches.observed, Places):
        found = found.assign(**{matches.model.outcomes.contest: np.arange(count).repeat(2)})
    return found.reset_index(drop=True)


def _in_turn(
    choice: "_Choice",
    count: int,
    may_repeat: bool,
    matches: Matches,
    contest: Array,
    most: int | None,
) -> list[int]:
    if most is None:
        return [choice.next(may_repeat) for _ in range(count)]
    seats = matches.lineups.everyone()
    entries = np.ones(seats.size), (contest.repeat(seats.shape[1]), seats.ravel())
    members = sparse.csr_array(entries, (contest.max() + 1, len(matches.items)))
    chosen, seen, by_item = [], np.zeros(len(matches.items), int), members.T.tocsr()
    for done in range(count):
        if choice.gains.max() == -np.inf:
            raise ModelError(
                f"With most={most}, choosing in turn runs out at {done}. Raise it, or lower n."
            )
        chosen.append(choice.next(may_repeat))
        seen[items := members[chosen[-1:]].indices] += 1
        choice.gains[by_item[items[seen[items] >= most]].indices] = -np.inf
    return chosen


def _check_size(parameters: int) -> None:
    if parameters > MOST_PARAMETERS:
        raise LimitError(
            f"Choosing needs the covariance of {parameters:,} parameters; the limit is "
            f"{MOST_PARAMETERS:,}. Fit the items that are still in question."
        )


def _shrunk(values: Array, estimates: Estimates, strengths: Sparse) -> Array:
    """The parameters given a normal population of strengths, whose variance is the likeliest.

    Estimates spread further than the truth. To pair by them would pair by their noise, and so
    stretch the scale with each round.
    """
    covariance = estimates.generalised(strengths)
    means = covariance.mean(axis=0)
    errors, axes = np.linalg.eigh(covariance - means - means[:, None] + means.mean())
    axes = (axes - axes.mean(axis=0))[:, is_kept := errors > 1e-10 * errors[-1]]
    if not (np.isfinite(errors).all() and is_kept.any()):
        return values
    errors, seen = errors[is_kept], strengths @ values @ axes
    totals = errors + errors.mean() * np.geomspace(1e-3, 1e5, 801)[:, None]
    likeliest = totals[(np.log(totals) + seen**2 / totals).sum(axis=1).argmin()]
    return values - estimates.covariance_with(
        sparse.csr_array([axes @ (seen / likeliest) @ strengths])
    )


def _all_pairs(
    fitted: Maximised, at: Mapping[str, Any] | None, rng: np.random.Generator
) -> tuple[Planned, pd.DataFrame, Array]:
    """Each once, with every item on the first side in about half of its pairs; or a sample."""
    matches, count = fitted.matches, len(fitted.matches.items)
    is_ranking = isinstance(matches.observed, Places)
    if not (is_ranking or matches.lineups.is_single):
        raise ModelError("Sides of several can be formed in too many ways. List some in among=.")
    if count * (count - 1) <= 2 * MOST_CANDIDATES:
        pairs = np.array(np.triu_indices(count, 1))
        pairs = np.where(pairs.sum(axis=0) % 2, pairs, pairs[::-1])
    else:
        first = np.arange(MOST_CANDIDATES) % count
        pairs = np.array([first, (first + rng.integers(1, count, len(first))) % count])
    lineups, contest = Lineups(*pairs), np.arange(pairs.shape[1])
    names = matches.named(lineups)
    if is_ranking:
        lineups, contest = (
            Lineups(pairs.T.ravel(), np.zeros((pairs.size, 0), int)),
            contest.repeat(2),
        )
        names = {matches.model.outcomes.contest: contest}
        names[matches.model.sides[0]] = matches.items.names[lineups.first]
    commonest = max(settings(matches, at).each(len(contest)), key=lambda own: own[1])[0]
    planned = Planned.among_fitted(fitted, lineups.seated(matches.inputs, commonest), contest)
    return planned, pd.DataFrame(names), contest


def _informations(units: Units) -> tuple[Array, Array]:
    """For each unit: the few parameters that it involves, and its information about them."""
    used, size, entries = units.squares, units.rows.shape[1], units.rows.tocoo()
    widths = np.diff(used.indptr)
    width, owners = widths.max(), np.arange(len(widths)).repeat(widths)
    if units.rows.shape[0] * int(width) ** 2 > MOST_ENTRIES:
        raise LimitError(
            f"These candidates' information is past the limit of {MOST_ENTRIES:,} numbers. List "
            "fewer in among=."
        )
    index, local = padded(used)[0], np.zeros((units.rows.shape[0], width))
    is_felt = entries.data**2 > 0
    row, owner = entries.row[is_felt], units.owner[entries.row[is_felt]]
    places = np.searchsorted(owners * size + used.indices, owner * size + entries.col[is_felt])
    np.add.at(local, (row, places - used.indptr[owner]), entries.data[is_felt])
    products = (local[:, None] * local[..., None]).reshape(len(local), -1)
    return index, (units.sums(np.ones(len(local))) @ products).reshape(-1, width, width)


class _Choice:
    """Greedy A-optimal design. With covariance V, the aim is to lower the trace of C V C'.

    C gives the targets about their mean. A candidate of information J gains the trace of
    (I + J V)^-1 J M, where M is V C'C V.
    """

    def __init__(
        self, covariance: Array, targets: Sparse, index: Array, information: Array
    ) -> None:
        self._targets, self._index, self._information = targets, index, information
        centred = self._centred(covariance)
        self._v, self._m = np.asfortranarray(covariance), np.asfortranarray(centred.T @ centred)
        self.gains = self._gain(np.arange(len(index)))

    def _centred(self, columns: Array) -> Array:
        found = self._targets @ columns
        return found - found.mean(axis=0)

    def _gain(self, chosen: Array) -> Array:
        index, own = self._index[chosen], self._information[chosen]
        block = index[..., None], index[:, None]
        damping = np.eye(index.shape[1]) + own @ self._v[block]
        return np.einsum("cii->c", np.linalg.solve(damping, own @ self._m[block]))

    def next(self, may_repeat: bool) -> int:
        gains = self.gains
        is_fresh = np.isinf(gains)
        while not is_fresh[best := int(gains.argmax())]:
            stale = np.flatnonzero(~is_fresh)
            if len(stale) > SHORTLIST:
                stale = stale[np.argpartition(-gains[stale], SHORTLIST)[:SHORTLIST]]
            gains[stale], is_fresh[stale] = self._gain(stale), True
        self._learn(best)
        gains[best] = gains[best] if may_repeat else -np.inf
        return best

    def _learn(self, chosen: int) -> None:
        index, (sizes, axes) = self._index[chosen], np.linalg.eigh(self._information[chosen])
        is_kept = sizes >= 1e-12 * sizes[-1]
        root = axes[:, is_kept] * np.sqrt(sizes[is_kept].clip(0))
        inner = np.eye(root.shape[1]) + root.T @ self._v[np.ix_(index, index)] @ root
        root = np.linalg.solve(np.linalg.cholesky(inner), root.T).T
        lost = self._v[:, index] @ root
        moved = self._centred(lost)
        across = self._m[:, index] @ root - lost @ (moved.T @ moved) / 2
        for matrix, left, right in (
            (self._v, lost, lost),
            (self._m, np.c_[across, lost], np.c_[lost, across]),
        ):
            blas.dgemm(-1.0, left, right, 1.0, matrix, trans_b=True, overwrite_c=True)
