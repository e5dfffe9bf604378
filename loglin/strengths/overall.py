"""Each item's strength as a linear function of the parameters, and which items compare finitely."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.settings import settings
from loglin.contests.terms import ItemFactor, Strength, Trait
from loglin.data.table import listing
from loglin.engine.arrays import CANCELLATION, Array, Sparse, unit_rows
from loglin.engine.long_form import SparseDesign
from loglin.errors import LimitError, ModelError
from loglin.formula.tree import Linear, Sum

MOST_AVERAGED = 20_000_000


def strength_rows(
    matches: Matches, at: Mapping[str, Any] | None = None, name: str | None = None
) -> Sparse:
    """A row for each item: the named set's parameters, or its overall strength.

    Overall strength is what a point is worth to the item, averaged over the two sides. Where a
    model has a set called `strength`, its other sets don't count towards it.
    """
    main = {each.name: each for each in matches.sets if each.is_main}
    if name is not None and name not in main:
        raise ModelError(f"The model has no strengths called {name!r}. It has {listing(main)}.")
    terms = overall_terms(matches)
    if name is not None or not terms:
        if at or not main:
            raise ModelError("at= needs strengths that enter linearly, and can't go with name=.")
        return unit_rows(main[name or next(iter(main))].parameters, matches.compiled.size)
    used = {f.variable.key for t in terms for f, _ in t.factors if hasattr(f, "variable")}
    chosen, count = (
        settings(matches, at, used & matches.compiled.variables.keys()),
        len(matches.items),
    )
    if len(chosen.shares) * count > MOST_AVERAGED:
        raise LimitError(
            f"Averaging {count:,} items over {len(chosen.shares):,} combinations of covariates is "
            f"past the limit of {MOST_AVERAGED:,}. Choose one with at={{...}}."
        )
    total = sparse.csr_array((count, matches.compiled.size))
    for values, share in chosen.each(count):
        total += share * point_rows(matches, terms, np.array([0.5, 0.5]), values)
    return total


def overall_terms(matches: Matches) -> list[Linear]:
    """The linear terms that make up overall strength, each set of parameters once."""
    terms: dict[Any, Linear] = {}
    names = {each.name for each in matches.sets}
    main = {each.name for each in matches.sets if each.is_main}
    counted = names & {"strength"} or main or names
    for term in matches.compiled.tree.linear:
        for factor, _ in term.factors:
            other_set = isinstance(factor, Strength) and factor.name not in counted
            if isinstance(factor, ItemFactor) and not other_set:
                terms.setdefault((term.span, getattr(factor, "sides", ())), term)
    return list(terms.values())


def trait_terms(matches: Matches) -> list[Linear]:
    return [
        t for t in matches.compiled.tree.linear if any(isinstance(f, Trait) for f, _ in t.factors)
    ]


def point_rows(
    matches: Matches, terms: Sequence[Linear], points: Array, covariates: Mapping[str, Array]
) -> Sparse:
    """The design of an imaginary cell that only gives each item `points` on the two sides."""
    count, inputs = len(matches.items), matches.inputs
    by_outcome = {
        key: points[None] if key.startswith("score ") else np.zeros_like(values[:1])
        for key, values in inputs.by_outcome.items()
    }
    alone = Lineups(np.arange(count), np.arange(count))
    cell = alone.seated(replace(inputs, outcomes=1, by_outcome=by_outcome), covariates)
    slots = Sum(tuple(terms)).line(cell).slots
    return SparseDesign.of(slots, cell.shape, matches.compiled.size).matrix


def finite_classes(rates: Sparse, groups: Array) -> Array:
    """Numbers that are equal for quantities of one group whose difference is estimable."""
    mixture = np.random.default_rng(0).uniform(1, 2, rates.shape[1])
    place, size = rates @ mixture, abs(rates) @ mixture
    order = np.lexsort((place, groups))
    apart = np.diff(place[order]) > CANCELLATION * size[order][1:]
    classes = np.empty(len(place), dtype=int)
    classes[order] = np.r_[0, np.cumsum(apart | (np.diff(groups[order]) != 0))]
    return classes
