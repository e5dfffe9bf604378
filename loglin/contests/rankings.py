"""Contests of any number of entrants, with a row for each: the block, and what it reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from loglin.contests.items import Items, canonical
from loglin.contests.layout import Layout
from loglin.contests.lineups import Lineups
from loglin.contests.observed import Observed
from loglin.contests.responses import Reading, Response
from loglin.data.table import Table, plain
from loglin.engine.arrays import Array
from loglin.engine.families import POISSON
from loglin.engine.slots import Slot
from loglin.errors import FormulaError, LimitError, ModelError
from loglin.formula.compiler import Compiled
from loglin.formula.factors import Factor, Inputs
from loglin.formula.tree import Linear, Sum

MOST_ENTRANTS = 1000


@dataclass(frozen=True)
class Ranking:
    """The response of contests that have a row for each entrant.

    Equal places are ties. A blank place is behind all who are placed, so a top-k list and a single
    choice are rankings too. A contest with no places is still to come.

    Args:
        name: The column of places, in which 1 is the best.
        contest: The column that names each row's contest.

    Examples:
        >>> races = ll.from_orderings([["a", "b", "c"], ["c", "a", "b"], ["b", "a", "c"]])
        >>> fit = ll.Model("place ~ strength(item)", ll.Ranking("place")).fit(races)
        >>> fit.predict()[:3].round(2).tolist()
        [0.53, 0.32, 0.15]
    """

    name: str = "place"
    contest: str = "contest"

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and isinstance(self.contest, str)):
            raise ModelError("A Ranking takes the names of two columns: Ranking('place', 'race').")

    def contests(self, table: Table) -> Array:
        """Each row's, numbered as they first appear."""
        codes, labels = pd.factorize(table[self.contest])
        if labels.dtype.kind == "O":
            merged, labels = pd.factorize(labels.map(lambda own: str(canonical(own)) or None))
            codes = np.append(merged, -1)[codes]
        table.forbid(codes < 0, f"Column {table.source(self.contest)!r} is blank", "Fill it in.")
        if (sizes := np.bincount(codes)).max(initial=0) > MOST_ENTRANTS:
            raise LimitError(
                f"The contest {plain(labels[sizes.argmax()])!r} has {sizes.max():,} entrants; the "
                f"limit is {MOST_ENTRANTS:,}. Is {self.contest!r} the column of contests?"
            )
        return codes

    def places(self, table: Table) -> Array:
        """Infinite where blank."""
        places, name = table.numbers(self.name), table.source(self.name)
        cure = "Places start at 1. For a choice, give 1 to the chosen and leave the others blank."
        table.forbid(places < 1, f"Column {name!r} is below 1", cure)
        table.forbid(np.isinf(places), f"Column {name!r} is infinite", "Leave it blank.")
        return np.where(np.isnan(places), np.inf, places)


def by_contest(table: Table, contest: Array, values: Array, what: str) -> Array:
    """The value that each contest's rows must share."""
    own = values[firsts_of(contest)]
    differs = (own[contest] != values) & ~(pd.isna(own)[contest] & pd.isna(values))
    table.forbid(differs, f"{what} differs within a contest", "Give all its rows the same.")
    return own


def firsts_of(contest: Array) -> Array:
    firsts = np.zeros(contest.max(initial=-1) + 1, dtype=int)
    firsts[contest[::-1]] = np.arange(len(contest))[::-1]
    return firsts


def by_size(contest: Array, order: Array | None = None) -> list[Array]:
    """For each size of contest, their rows: contests by entrants."""
    order = np.argsort(contest, kind="stable") if order is None else order
    sizes = np.bincount(contest)
    starts = sizes.cumsum() - sizes
    return [order[starts[sizes == n, None] + np.arange(n)] for n in np.unique(sizes[sizes > 0])]


def refuse_double_entries(table: Table, contest: Array, entrants: Array, items: Items) -> None:
    if entrants.ndim > 1:
        raise ModelError("An entrant is one item, not a list. Give each a row of its own.")
    keys = contest * np.int64(entrants.max(initial=0) + 1) + entrants
    if not np.diff(np.sort(keys)).all():
        is_again = pd.Index(keys).duplicated()
        at = entrants[is_again.argmax()]
        name = repr(plain(items.names[at])) if at < len(items) else "A newcomer"
        table.refuse(is_again, f"{name} is in its contest twice", "Correct the row or drop it.")


class Choices(NamedTuple):
    """The stages of some rankings. In each, `size` are chosen from the `left` that end a contest.

    Attributes:
        begin: The position of the first of them among the rows in order of contest and place.
    """

    begin: Array
    size: Array
    left: Array
    contest: Array


def _refuse(*_: Any, **__: Any) -> NoReturn:
    Lineups(np.zeros(0), np.zeros((0, 0))).require_single()
    raise AssertionError


@dataclass(frozen=True, eq=False)
class Places(Observed):
    """Each row's contest, numbered from 0, and its place there."""

    contest: Array
    place: Array
    wins = appended = simulated = _refuse

    def values(self, rows: Array | slice = slice(None)) -> Array:
        return self.place[None, rows]

    def sizes(self) -> Array:
        return 1 / np.bincount(self.contest)[self.contest]

    @cached_property
    def order(self) -> Array:
        steps = np.diff(self.contest)
        is_sorted = ((steps > 0) | (steps == 0) & (self.place[1:] >= self.place[:-1])).all()
        return np.arange(len(self.place)) if is_sorted else np.lexsort((self.place, self.contest))

    @cached_property
    def choices(self) -> Choices:
        contest, place = self.contest[self.order], self.place[self.order]
        is_new = (contest[1:] != contest[:-1]) | (place[1:] != place[:-1])
        begin = np.flatnonzero(np.r_[True, is_new])
        left = np.bincount(contest).cumsum()[contest[begin]] - begin
        found = begin, np.diff(begin, append=len(place)), left, contest[begin]
        is_stage = np.isfinite(place[begin]) & (left > 1)
        return Choices(*(own[is_stage] for own in found))

    @cached_property
    def depths(self) -> Array:
        """How many places each contest asked for; after a last tie, the usual number."""
        is_placed, sizes = np.isfinite(self.place), np.bincount(self.contest)
        place = pd.Series(np.where(is_placed, self.place, np.nan))
        least = 1 + np.bincount(self.contest, place < place.groupby(self.contest).transform("max"))
        most = pd.Series(np.bincount(self.contest, is_placed))
        usual = most.where(least == most).groupby(sizes).transform("median").fillna(most)
        return np.clip(usual.to_numpy(), least, most.to_numpy())

    @property
    def tie_sizes(self) -> list[int]:
        return (2 + np.flatnonzero(np.bincount(self.choices.size)[2:])).tolist()


@dataclass(frozen=True, eq=False)
class RankingResponse(Response):
    """Its rows have one predictor each, and no points. `Stages` makes their likelihood.

    Attributes:
        weights: The columns that weigh whole contests.
    """

    block: Ranking
    weights: tuple[Any, ...]
    layout = Layout(())
    family = POISSON
    pools = True
    part = means = forecast = exposure = points = point_slopes = _refuse
    gradients = lead_moments = information = labelled = _refuse

    def columns(self, source: Table) -> list[str]:
        return [self.block.name]

    def read(self, source: Table) -> Reading:
        contest, place = self.block.contests(source), self.block.places(source)
        for given in self.weights:
            by_contest(source, contest, source.weights(given), "The weight")
        played = (np.bincount(contest, np.isfinite(place)) > 0)[contest]
        return Reading(played, ~played, [], {"contest": contest, "place": place})

    def observe(
        self, reading: Reading, played: Table, like: Observed | None, copies: Array | None
    ) -> tuple[Observed, Array | None]:
        contest, place = (own[reading.played] for own in reading.measured.values())
        places = Places(contest if reading.played.all() else pd.factorize(contest)[0], place)
        if not len(places.choices.begin):
            played.refuse(
                contest >= 0, "No contest has two entrants", "Is contest= the right column?"
            )
        return places, copies


@dataclass(frozen=True, eq=False)
class Ties(Factor):
    """A parameter for each size of tie. It belongs to a set of entrants, and to no one row."""

    sizes: tuple[int, ...]

    def names(self, reduced: bool) -> list[str]:
        return [f"tie[{size}]" for size in self.sizes]

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        return []


def with_ties(compiled: Compiled, sizes: Sequence[int]) -> Compiled:
    names, start = (ties := Ties(tuple(sizes))).names(False), compiled.size
    if clash := {*names} & {*compiled.names}:
        raise FormulaError(f"{clash.pop()} is the parameter of ties. Rename yours.")
    term = Linear("tie", ((ties, False),), range(start, start + len(names)))
    tree = Sum((*compiled.tree.terms, term))
    return replace(compiled, tree=tree, names=compiled.names + names) if sizes else compiled


def tie_sizes(tree: Sum) -> dict[int, int]:
    """Each with the position of its parameter."""
    terms = ((f, term) for term in tree.linear for f, _ in term.factors if isinstance(f, Ties))
    return next((dict(zip(f.sizes, term.span, strict=True)) for f, term in terms), {})
