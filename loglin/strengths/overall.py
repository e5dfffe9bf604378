"""Each item's strength as a linear function of the parameters, and which items compare finitely."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.settings import settings
from loglin.contests.terms import ItemFactor, Trait, level_terms
from loglin.data.table import listing
from loglin.engine.arrays import CANCELLATION, Array, Sparse, unit_rows
from loglin.engine.long_form import SparseDesign
from loglin.errors import LimitError, ModelError
from loglin.formula.factors import Categorical, Inputs
from loglin.formula.random_terms import UNSEEN, RandomFactor
from loglin.formula.tree import Linear, Sum
from loglin.formula.written import equations_of

MOST_AVERAGED = 20_000_000


def strength_rows(
    matches: Matches,
    at: Mapping[str, Any] | None = None,
    name: str | None = None,
    when: tuple[Array, Mapping[str, Array]] | None = None,
) -> Sparse:
    """A row for each item: the named set's parameters, or its overall strength.

    Overall strength is what a point is worth to the item, averaged over the two sides. Where a
    model has a set called `strength`, its other sets don't count towards it. Equations without one
    have the sum of the sets that help an item, less those that harm it.

    Args:
        when: Items to give rows for in place of all, and the time of each by its key.
    """
    main = {each.name: each for each in matches.sets if each.is_main}
    known = list(dict.fromkeys([*main, *(factor.name for _, factor in _item_terms(matches))]))
    if len(matches.items.names) and not known:
        raise ModelError("The model has no strengths. Add strength[home] - strength[away].")
    if name is not None and name not in (known if matches.model.system else main):
        raise ModelError(f"The model has no strengths called {name!r}. It has {listing(main)}.")
    terms = overall_terms(matches, name)
    if not terms or (name is not None and not matches.model.system):
        if at or not main:
            raise ModelError("at= needs strengths that enter linearly, and can't go with name=.")
        return unit_rows(main[name or next(iter(main))].parameters, matches.compiled.size)
    sides = {side for term in terms for side in _item_factor(term).sides}
    signs = [_item_factor(term).sign if name is None else 2 / len(sides) for term in terms]
    used = set[str]().union(*(term.keys for term in terms))
    chosen = settings(matches, at, used & matches.compiled.variables.keys())
    for key, codes in chosen.inputs.by_row.items():
        variable = matches.compiled.variables[key]
        if isinstance(variable, RandomFactor) and (codes == UNSEEN).any():
            assert variable.levels is not None
            raise ModelError(
                f"at= gives a {variable.name} that the fit never saw. It saw "
                f"{listing(variable.levels, 6)}. Leave it out, for a typical one, or use "
                "predict(se=True)."
            )
    items, times = when or (np.arange(len(matches.items)), {})
    count = len(items)
    if len(chosen.shares) * count > MOST_AVERAGED:
        raise LimitError(
            f"Averaging {count:,} items over {len(chosen.shares):,} combinations of covariates is "
            f"past the limit of {MOST_AVERAGED:,}. Choose one with at={{...}}."
        )
    total = sparse.csr_array((count, matches.compiled.size))
    for values, share in chosen.each(count):
        for sign in set(signs):
            own = [term for term, each in zip(terms, signs, strict=True) if each == sign]
            total += share * point_rows(
                matches, own, np.full(2, sign / 2), {**values, **times}, items
            )
    return total


def _item_factor(term: Linear) -> ItemFactor:
    return next(factor for factor, _ in term.factors if isinstance(factor, ItemFactor))


def _item_terms(matches: Matches) -> list[tuple[Linear, ItemFactor]]:
    """Those that add to the predictor, or to one of the equations' predictors."""
    tree = matches.compiled.tree
    sums = [tree, *(written.arguments if (written := equations_of(tree)) else ())]
    terms = (term for each in sums for term in each.linear)
    return [
        (t, _item_factor(t)) for t in terms if any(isinstance(f, ItemFactor) for f, _ in t.factors)
    ]


def overall_terms(matches: Matches, name: str | None = None) -> list[Linear]:
    """The linear terms that make up overall strength, or a named one: each once for each side."""
    found, terms, covered = _item_terms(matches), [], set[Any]()
    names = {factor.name for _, factor in found if not isinstance(factor, Trait)}
    main = {each.name for each in matches.sets if each.is_main}
    if matches.model.system:
        names, main = {f.name for _, f in found}, {f.name for _, f in found if f.sign}
    counted = {name} if name else names & {"strength"} or main or names
    for term, factor in sorted(found, key=lambda pair: -len(pair[1].sides)):
        is_counted = factor.name in counted or (isinstance(factor, Trait) and not term.owner)
        own = {(term.span, side) for side in factor.sides}
        if is_counted and (name or factor.sign) and not own & covered:
            terms.append(term)
            covered |= own
    return terms


def trait_terms(matches: Matches) -> list[Linear]:
    return [term for term, factor in _item_terms(matches) if isinstance(factor, Trait)]


def rows_by_level(matches: Matches, name: str | None) -> tuple[Sparse, pd.Index] | None:
    """An indexed name at each of its levels, if those are not items."""
    terms = level_terms(matches.compiled.tree, name) if name else []
    factors = {factor for term in terms for factor, _ in term.factors}
    if not terms:
        return None
    if not all(isinstance(factor, Categorical) and factor.is_shared for factor in factors):
        raise ModelError(f"{name} depends on covariates too. Read its parameters with tidy().")
    variables = [factor.variable for factor in factors if isinstance(factor, Categorical)]
    levels = pd.Index(list(variables[0].levels), name=variables[0].name)  # type: ignore[arg-type]
    each = Inputs(len(levels), {own.key: np.arange(len(levels)) for own in variables})
    slots = Sum(tuple(terms)).line(each).slots
    return SparseDesign.of(slots, each.shape, matches.compiled.size).matrix, levels


def point_rows(
    matches: Matches,
    terms: Sequence[Linear],
    points: Array,
    covariates: Mapping[str, Array],
    items: Array | None = None,
) -> Sparse:
    """The design of an imaginary cell that only gives each item `points` on the two sides."""
    inputs, items = matches.inputs, np.arange(len(matches.items)) if items is None else items
    by_outcome = {
        key: points[None] if key.startswith("score ") else np.zeros_like(values[:1])
        for key, values in inputs.by_outcome.items()
    }
    alone = Lineups(items, items)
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


def are_random(matches: Matches, rows: Sparse) -> bool:
    return bool(matches.compiled.is_random[rows.indices].any())
