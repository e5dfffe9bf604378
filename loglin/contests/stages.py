"""Rankings as counts: each choice is a stratum, with a cell for each set that it could have been.

Choices among the same entrants are pooled. Where ties make the sets too many to list, each contest
has its scores in place of cells.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import combinations
from math import comb
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.contests.by_match import match_sandwich, match_units
from loglin.contests.cells import Cells
from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.rankings import Places, by_contest, firsts_of, tie_sizes
from loglin.contests.symmetric import Orders
from loglin.contests.terms import strength_terms
from loglin.engine.arrays import Array, Sparse, ratio, scale_rows, unit_rows
from loglin.engine.designs import Design, bend
from loglin.engine.families import POISSON
from loglin.engine.information import Information
from loglin.engine.long_form import SparseDesign
from loglin.engine.observed import WRITTEN_OUT, DensityPart, ScoredPart
from loglin.engine.part import LinearPredictor, Part, Predictor
from loglin.engine.strata import FactorStrata
from loglin.errors import LimitError, ModelError
from loglin.formula.tree import Sum
from loglin.inference.result import Result
from loglin.inference.sandwich import Sandwich
from loglin.inference.units import Units

# In members of sets. Ties are listed up to the first, or while they only add some fivefold.
FEW_LISTED, MOST_LISTED, BATCH = 3_000_000, 30_000_000, 500_000


class Batch(NamedTuple):
    """Some strata among one number of entrants. Cells run through the sets of each in turn.

    Attributes:
        mixes: Cells by the kinds of entrant, and then by the ties.
        choices: Which of the rankings' choices are in these strata, with the `cells` chosen.
    """

    mixes: Sparse
    sets: int
    choices: Array
    cells: Array


@dataclass(frozen=True, eq=False)
class Stages(Cells):
    """Its pairings are the kinds of entrant: an item with some covariates."""

    listed: Sequence[Batch] = ()

    @classmethod
    def _counted(cls, matches: Matches, pairing: Array, example: Array) -> "Stages":
        listed = _listed(
            cast(Places, matches.observed), pairing, [*tie_sizes(matches.compiled.tree)]
        )
        return cls(
            matches, pairing, example, matches.inputs.take(example), np.zeros((1, 0)), listed
        )

    @property
    def places(self) -> Places:
        return cast(Places, self.matches.observed)

    @cached_property
    def weights(self) -> Array:
        """Each contest's."""
        return self.matches.per_row(self.matches.weights)[firsts_of(self.places.contest)]

    def recounted(self, matches: Matches) -> Cells:
        is_same = matches.observed is self.places
        return replace(self, matches=matches) if is_same else super().recounted(matches)

    @property
    def _data(self) -> list[Any]:
        priors = [prior.weight for prior in self.matches.model.priors]
        return [self.weights, priors, self.places.order, *self.places.choices]

    def pooled_like(self, other: Cells) -> Cells:
        is_same = isinstance(other, Stages) and all(map(np.array_equal, self._data, other._data))
        if not is_same or (self.pairing[other.example][other.pairing] != self.pairing).any():
            raise ModelError(
                "The fits are not nested models of the same rankings and prior. Compare their aic."
            )
        return self._counted(self.matches, other.pairing, other.example)

    @cached_property
    def batches(self) -> list[slice]:
        return [slice(None)]

    @cached_property
    def groups(self) -> Array:
        if not strength_terms(self.compiled.tree):
            return np.zeros(len(self.matches.items), dtype=int)
        return self.matches.groups(rivals(self.matches))

    def first_guess(self, tree: Sum) -> Array | None:
        """Three of Hunter's (2004) sweeps. From 0, Newton's step would overshoot the best items."""
        matches, places = self.matches, self.places
        if not (len(matches.sets) == 1 and matches.sets[0].is_main and tree is self.compiled.tree):
            return None
        (begin, size, left, contest), items = places.choices, matches.lineups.first[places.order]
        count, weights, rows = len(matches.items), self.weights[contest], len(items) + 1
        prior, worth, guess = weights.mean(), np.ones(count), np.zeros(self.compiled.size)

        def spread(values: Array, lengths: Array) -> Array:
            edges = np.bincount(begin, values, rows) - np.bincount(begin + lengths, values, rows)
            return prior + np.bincount(items, edges.cumsum()[:-1].clip(0), count)

        wins = spread(weights / size, size)
        for _ in range(3):
            totals = np.r_[0, worth[items].cumsum()]
            worth = wins / spread(weights / (totals[begin + left] - totals[begin]), left)
        guess[matches.sets[0].parameters] = np.log(worth) - np.log(worth).mean()
        return guess * ~self.compiled.is_random

    def data_parts(self, tree: Sum, form: str) -> list[Part]:
        size, ties = self.compiled.size, tie_sizes(self.compiled.tree)
        entrants = WithTies.of(tree.bind(self.inputs, size, "sparse"), [*ties.values()], size)
        if not self.listed:
            return [self._scored(entrants, own) for own in Orders.of(self.places, [*ties])]
        weights = self.weights[self.places.choices.contest]
        parts = []
        for batches in _joined(self.listed):
            mixes = sparse.vstack([own.mixes for own in batches], "csr")
            counts = [np.bincount(b.cells, weights[b.choices], b.mixes.shape[0]) for b in batches]
            sets = np.concatenate([np.full(b.mixes.shape[0] // b.sets, b.sets) for b in batches])
            strata = FactorStrata(np.arange(len(sets), dtype=np.int32).repeat(sets)[None])
            parts.append(
                Part(entrants.mixed(mixes), POISSON, np.hstack(counts)[None], strata=strata)
            )
        return parts

    def _scored(self, entrants: "WithTies", orders: Orders) -> Part:
        if not entrants.is_linear:
            raise LimitError(
                "These ties make too many sets to list, which only a linear model can do without."
            )
        ties = len(self.example) + np.arange(len(orders.sizes))
        members = np.c_[self.pairing[orders.rows], np.tile(ties, (len(orders.rows), 1))]
        mixed = entrants.mixed(unit_rows(members.ravel(), len(self.example) + len(ties)))
        weights = self.weights[self.places.contest[orders.rows[:, 0]]]
        logs = ContestLogs(mixed, orders)
        density = DensityPart(logs, WRITTEN_OUT, np.zeros((1, len(weights))), weights[None])
        return ScoredPart.of(ContestScores(mixed, orders), members.shape[1], density)

    def of_contests(self, clusterings: list[Array]) -> list[Array]:
        table, contest = self.matches.table, self.places.contest
        return [by_contest(table, contest, own, "The cluster") for own in clusterings]

    def units(self, result: Result) -> Units:
        matches, contest, pieces = self.matches, self.places.contest, []
        fits = [(part, part.at(result.solution.coefficients)) for part in result.parts]
        for (_, local), orders in zip(
            fits, () if self.listed else Orders.of(self.places, []), strict=False
        ):
            root, owner = (
                np.sqrt(local.weight),
                np.tile(contest[orders.rows[:, 0]], len(local.weight)),
            )
            pieces.append(
                (
                    scale_rows(local.design.rows(), root.ravel()),
                    ratio(local.score, root).ravel(),
                    owner,
                )
            )
        for (part, local), batches in zip(fits, _joined(self.listed), strict=False):
            assert part.strata
            centred, start = part.centred_rows(local), 0
            chances = ratio(local.weight, part.strata.spread(part.strata.sum(local.weight)))[0]
            for batch in batches:
                chosen = batch.cells[:, None]
                cells = chosen // batch.sets * batch.sets + np.arange(batch.sets)
                owner = self.places.choices.contest[batch.choices].repeat(batch.sets)
                own, weights = start + cells.ravel(), self.weights[owner]
                root, surprise = (
                    np.sqrt(weights * chances[own]),
                    (cells == chosen).ravel() - chances[own],
                )
                pieces.append(
                    (scale_rows(centred[own], root), ratio(weights * surprise, root), owner)
                )
                start += batch.mixes.shape[0]
        rows, residuals, owners = zip(*pieces, strict=True)
        copies = matches.per_row(matches.copies)[firsts_of(contest)]
        return Units(sparse.vstack(rows, "csr"), np.hstack(residuals), np.hstack(owners), copies)


class Unlisted(Result):
    """A fit that has each contest's scores in place of cells."""

    def require_cells(self, what: str) -> NoReturn:
        raise ModelError(f"{what} needs cells, and these ties make too many sets to list.")

    def means(self) -> NoReturn:
        self.require_cells("This")


def units_of(cells: Cells, result: Result) -> Units:
    """A unit for each match or contest."""
    return cells.units(result) if isinstance(cells, Stages) else match_units(cells, result, False)


def sandwich_of(cells: Cells, result: Result, clusterings: list[Array]) -> Sandwich:
    """Robust errors, for which a match or a contest is the smallest unit."""
    if isinstance(cells, Stages):
        return Sandwich(result, partial(cells.units, result), cells.of_contests(clusterings))
    remote = getattr(cells, "sandwich", None)
    return remote(result) if remote else match_sandwich(cells, result, clusterings)


def rivals(matches: Matches) -> Lineups:
    """Pairs that link each entrant to its contest."""
    contest, items = cast(Places, matches.observed).contest, matches.lineups.first
    return Lineups(items, items[firsts_of(contest)][contest])


def _joined(batches: Sequence[Batch]) -> Iterator[list[Batch]]:
    turns = np.cumsum([own.mixes.nnz for own in batches]) // (2 * BATCH)
    return (
        [batches[k] for k in np.flatnonzero(turns == turn).tolist()] for turn in np.unique(turns)
    )


@cache
def _sets(count: int, sizes: tuple[int, ...]) -> tuple[Sparse, Array]:
    """Sets by entrants and ties; and by size, the row of the set of the first entrants."""
    blocks, firsts = [sparse.eye_array(count, count + len(sizes))], np.zeros(count + 1, int)
    for t, k in enumerate(k for k in sizes if k <= count):
        members = np.array([(*own, count + t) for own in combinations(range(count), k)])
        values, firsts[k] = (
            np.tile([1 / k] * k + [1], len(members)),
            sum(b.shape[0] for b in blocks),
        )
        entries = values, members.ravel(), np.arange(len(members) + 1) * (k + 1)
        blocks.append(sparse.csr_array(entries, (len(members), count + len(sizes))))
    return sparse.vstack(blocks, "csr"), firsts


def _listed(places: Places, kinds: Array, sizes: list[int]) -> list[Batch]:
    """A set is known by the sum of its members' random keys. Two agree by chance 1 in 2^64."""
    (begin, size, left, _), ordered, count = places.choices, kinds[places.order], kinds.max() + 1
    keys = np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64)
    totals = np.r_[np.uint64(0), keys[ordered].cumsum()]
    stratum = pd.factorize(totals[begin + left] - totals[begin])[0]
    examples = firsts_of(stratum)
    among = np.bincount(left[examples])
    alone, every = (
        sum(int(among[n]) * k * comb(n, k) for n in np.flatnonzero(among).tolist() for k in own)
        for own in ([1], [1, *sizes])
    )
    if every > max(min(5 * alone, MOST_LISTED), FEW_LISTED):
        return []
    keys, found = np.r_[keys, np.zeros(len(sizes), np.uint64)], []
    for n in np.flatnonzero(among).tolist():
        (sets, firsts), strata = _sets(n, tuple(sizes)), np.flatnonzero(left[examples] == n)
        pending, step = np.flatnonzero(left == n), max(BATCH // sets.nnz, 1)
        turn, within = np.divmod(strata.searchsorted(stratum[pending]), step)
        for start in range(0, len(strata), step):
            own = examples[strata[start : start + step]]
            ties = np.tile(count + np.arange(len(sizes)), (len(own), 1))
            members = np.c_[ordered[begin[own, None] + np.arange(n)], ties][:, sets.indices]
            choices, at = pending[turn == start // step], within[turn == start // step]
            cells = at * sets.shape[0] + firsts[size[choices]]
            if len(again := np.flatnonzero(own[at] != choices)):
                # Its entrants may be in another order than the example's.
                later, place = choices[again], np.arange(len(own), dtype=np.uint64)
                listed = np.add.reduceat(keys[members], sets.indptr[:-1], axis=1) + place[:, None]
                chosen = totals[begin[later] + size[later]] - totals[begin[later]]
                cells[again] = pd.Index(listed.ravel()).get_indexer(chosen + place[at[again]])
            pointers = np.r_[0, np.tile(np.diff(sets.indptr), len(own)).cumsum()].astype(np.int32)
            entries = np.tile(sets.data, len(own)), members.ravel().astype(np.int32), pointers
            mixes = sparse.csr_array(entries, (len(pointers) - 1, len(keys)))
            found.append(Batch(mixes, sets.shape[0], choices, cells))
    return found


@dataclass(frozen=True, eq=False)
class WithTies:
    """Mixtures of the entrants' predictors, and then of the ties' parameters."""

    entrants: Predictor
    ties: Sparse
    mixes: Sparse | None = None

    @classmethod
    def of(cls, entrants: Predictor, ties: list[int], size: int) -> "WithTies":
        return cls(entrants, unit_rows(np.array(ties, dtype=int), size))

    @property
    def is_linear(self) -> bool:
        return self.entrants.is_linear

    @property
    def has_remote_covariate(self) -> bool:
        return self.entrants.has_remote_covariate

    def mixed(self, mixes: Sparse) -> Predictor:
        own = replace(self, mixes=mixes)
        if not self.is_linear:
            return own
        offset, design = own.at(np.zeros(self.ties.shape[1]))
        plain = SparseDesign(design.rows(), offset.shape)
        return LinearPredictor(plain, offset if offset.any() else None, self.has_remote_covariate)

    def at(self, coefficients: Array) -> tuple[Array, Design]:
        (eta, design), mixes = self.entrants.at(coefficients), cast(Sparse, self.mixes)
        rows = sparse.csr_array(mixes @ sparse.vstack([design.rows(), self.ties], "csr"))
        value = (mixes @ np.r_[eta[0], self.ties @ coefficients])[None]
        return value, Mixed(rows, value.shape, design, mixes, eta.size)


@dataclass(frozen=True, eq=False)
class Mixed(SparseDesign):
    entrants: Design
    mixes: Sparse
    count: int

    def bend(self, information: Information, score: Array) -> None:
        bend(self.entrants, information, (score @ self.mixes)[:, : self.count])


def _by_contest(factors: Array, rows: Sparse) -> Sparse:
    """Combinations of each contest's rows, given as contests by combinations by rows."""
    contests, count, width = factors.shape
    columns = np.tile(np.arange(contests * width), count)
    entries = np.moveaxis(factors, 1, 0).ravel(), columns, np.arange(contests * count + 1) * width
    return sparse.csr_array(entries, (contests * count, contests * width)) @ rows


@dataclass(frozen=True, eq=False)
class ContestLogs:
    """Each contest's log-likelihood."""

    mixed: Predictor
    orders: Orders
    is_linear = has_remote_covariate = False

    def inner(self, coefficients: Array) -> tuple[Array, Sparse]:
        eta, design = self.mixed.at(coefficients)
        return eta.reshape(self.orders.seen.shape), design.rows()

    def at(self, coefficients: Array) -> tuple[Array, Design]:
        at, rows = self.inner(coefficients)
        logs, slopes = self.orders.likelihood(at)
        return logs[None], Curved(
            _by_contest(slopes[:, None], rows), (1, len(at)), rows, self.orders, at
        )


@dataclass(frozen=True, eq=False)
class Curved(SparseDesign):
    inner: Sparse
    orders: Orders
    at: Array

    def bend(self, information: Information, score: Array) -> None:
        blocks = self.orders.information(self.at) * score.reshape(-1, 1, 1)
        each = np.arange(len(blocks) + 1)
        information.add_matrix(
            self.inner.T @ sparse.bsr_array((blocks, each[:-1], each)) @ self.inner
        )


class ContestScores(ContestLogs):
    """Its scores, made uncorrelated and of variance 1."""

    def at(self, coefficients: Array) -> tuple[Array, Design]:
        at, rows = self.inner(coefficients)
        slopes, blocks = self.orders.likelihood(at)[1], np.nan_to_num(self.orders.information(at))
        # On the scale of correlations, an entrant that is all but out keeps its digits.
        sds = np.sqrt(np.einsum("cii->ci", blocks).clip(0))
        sizes, axes = np.linalg.eigh(ratio(blocks, sds[:, None] * sds[..., None]))
        roots, axes = np.sqrt(sizes * (sizes > 1e-11)), axes.swapaxes(1, 2)
        scores = ratio(np.einsum("cki,ci->ck", axes, ratio(slopes, sds)), roots).T
        return scores, SparseDesign(
            _by_contest(roots[..., None] * axes * sds[:, None], rows), scores.shape
        )
