"""A term's parameters against a reference, and on a chosen scale."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.data.table import listing, suggest
from loglin.engine.arrays import (
    Array,
    Sparse,
    clean_difference,
    clean_product,
    ratio,
    scale_rows,
    unit_rows,
)
from loglin.errors import LimitError, ModelError
from loglin.fitting.parameters import positions
from loglin.formula.compiler import Compiled
from loglin.formula.factors import Categorical
from loglin.formula.transforms import OFF_DIAGONAL
from loglin.formula.tree import Linear
from loglin.inference.estimates import Estimates

MOST_LEVELS = 3000
BATCH_ROWS = 1000


def term_sets(compiled: Compiled) -> dict[str, list[Linear]]:
    """The linear terms at any depth, by the name that their parameters begin with."""
    sets: dict[str, dict[range, Linear]] = {}
    for term in compiled.tree.walk():
        if isinstance(term, Linear):
            first = compiled.names[term.span.start]
            shared = term.is_shared and len(term.factors) == 1
            name = first.split("[")[0] if shared else term.prefix + term.label
            sets.setdefault(name, {})[term.span] = term
    return {name: list(terms.values()) for name, terms in sets.items()}


def level_rows(compiled: Compiled, term: str | Sequence[str]) -> tuple[Sparse, pd.Index]:
    """The effect of each level of a term, its baseline included; or some parameters by name."""
    if not isinstance(term, str):
        return unit_rows(positions(compiled.names, term, "The set"), compiled.size), pd.Index(term)
    sets = term_sets(compiled)
    if term not in sets:
        term = {name.replace(" ", ""): name for name in sets}.get(term.replace(" ", ""), term)
    if term not in sets:
        some = [name for name in compiled.names if name.startswith((f"{term}:", f"{term}["))]
        if "[" in term and some:
            labels = [name[len(term) + 1 :].rpartition("[")[2].removesuffix("]") for name in some]
            labels = labels if len(set(labels)) == len(some) else some
            return level_rows(compiled, some)[0], pd.Index(labels, name=term)
        raise ModelError(
            f"There is no term {term!r}.{suggest(term, sets)} The terms are {listing(sets)}."
        )
    members = np.concatenate([each.parameters() for each in sets[term]])
    rows, factors = unit_rows(members, compiled.size), sets[term][0].factors
    if len(factors) == 1 and isinstance(factor := factors[0][0], Categorical):
        levels = pd.Index(list(factor.variable.levels), name=term)  # type: ignore[arg-type]
        shown = np.array([level != OFF_DIAGONAL for level in levels])
        return (factor.coding(factors[0][1])[1] @ rows)[shown], levels[shown]
    names = [compiled.names[position] for position in members]
    if all(name.startswith(f"{term}[") for name in names):
        names = [name[len(term) + 1 : -1] for name in names]
    return rows, pd.Index(names, name=term)


def scaled_contrasts(
    estimates: Estimates, rows: Sparse, labels: pd.Index, reference: Any, scale: Any, weights: Any
) -> tuple[Array, Sparse]:
    """The values of (effect - reference) / scale, and their gradients."""
    count = len(labels)
    if count > MOST_LEVELS:
        raise LimitError(f"The term has {count:,} levels; the limit is {MOST_LEVELS:,}. List some.")
    centring = np.eye(count) - _origin(labels, reference, weights)
    effects = centring @ (rows @ estimates.values)
    if scale is None:
        return effects, clean_product(sparse.csr_array(centring), rows)
    if (shares := _norm(labels, scale, weights)) is not None:
        size = np.sqrt(shares @ effects**2)
        slope = shares * effects / size
    else:
        slope = _level(labels, scale)
        size = slope @ effects
    if not size:
        raise ModelError(f"The contrast of {scale!r} is 0, so it can't set the scale.")
    turning = sparse.csr_array((np.eye(count) - np.outer(effects / size, slope)) / size)
    return effects / size, clean_product(clean_product(turning, sparse.csr_array(centring)), rows)


def scaled_limits(
    estimates: Estimates, rows: Sparse, values: Array, pinned: Array, labels: pd.Index, *how: Any
) -> Array:
    """Scaled contrasts, with their true limits where they only move steadily as others diverge.

    One level that runs off comes to set the scale. With several, the limit depends on their pace.
    """
    reference, scale, weights = how
    if scale is None or not (np.isinf(values) | pinned).any():
        return values
    runs_off = ~np.isfinite(rows @ estimates.parameters)
    if (shares := _norm(labels, scale, weights)) is None:
        sets_scale = _level(labels, scale) + _origin(labels, reference, None)
        is_open = ~runs_off | (sets_scale @ runs_off > 0)
        return np.where(np.isinf(values) & is_open, np.nan, values)
    if pinned.any():
        runs_off = np.arange(len(values)) == np.argmax(np.where(pinned, np.abs(values), 0))
    if runs_off.sum() == 1:
        away = runs_off - _origin(labels, reference, weights) @ runs_off
        away = away / np.sqrt(shares @ away**2)
        far, end = values[furthest := np.abs(away).argmax()], away[furthest]
        if np.isinf(far) or np.isclose(abs(far), abs(end)):
            return away * np.sign(far * end) + 0.0
    return np.where(np.isinf(values), np.nan, values)


def are_pinned(
    estimates: Estimates, errors: Array, labels: pd.Index, reference: Any, scale: Any, weights: Any
) -> Array:
    """Which scaled contrasts have no variance left only because another level runs off."""
    if scale is None or len(labels) < 3 or not estimates.solution.is_limit:
        return np.zeros(len(labels), dtype=bool)
    is_given = _origin(labels, reference, weights) == 1
    if _norm(labels, scale, weights) is None:
        is_given |= _level(labels, scale) == 1
    return (errors < 1e-6) & ~is_given


def about_means(
    estimates: Estimates, rows: Sparse, groups: Array, chosen: Array
) -> Iterator[Sparse]:
    """Batches of the chosen rows, each less the mean of the finite quantities of its group.

    The mean is weighted by information: a plain one would be as uncertain as the least known.
    """
    information = np.maximum(estimates.solution.state.information.diagonal, 0)
    weights = ratio(np.ones(1), rows.power(2) @ ratio(np.ones(1), information))
    # A reference level is 0 by definition, and no better known than the rest for that.
    weights[weights == 0] = np.median(weights[weights > 0]) if weights.any() else 1
    weights *= estimates.limits(rows) == 0
    shares = ratio(weights, np.bincount(groups, weights)[groups])
    means = sparse.csr_array(scale_rows(unit_rows(groups, groups.max() + 1), shares).T @ rows)
    for batch in np.split(chosen, range(BATCH_ROWS, len(chosen), BATCH_ROWS)):
        yield clean_difference(rows[batch], means[groups[batch]])


def comparable(estimates: Estimates, rows: Sparse, groups: Array) -> Sparse:
    """Quantities with the same differences, whose covariance shows those clearly.

    One light item makes a group's level so uncertain that rounding would hide every contrast.
    """
    if not estimates.solution.is_graded:
        return rows
    held = abs(rows) @ estimates.solution.state.information.diagonal
    held *= estimates.limits(rows) == 0
    best_known = pd.Series(held).groupby(groups).transform("idxmax").to_numpy()
    return clean_difference(rows, rows[best_known])


def comparison_df(estimates: Estimates, rows: Sparse, groups: Array) -> Array | float:
    """For comparing each quantity with the others of its group; NaN if that has no error."""
    if not np.ndim(shared := estimates.degrees_of_freedom(rows[:0])):
        return shared
    found = []
    for batch in about_means(estimates, rows, groups, np.arange(len(groups))):
        lacks_error = np.isnan(estimates.evaluate(batch)[1])
        found.append(np.where(lacks_error, np.nan, estimates.degrees_of_freedom(batch)))
    return np.hstack(found)


def _origin(labels: pd.Index, reference: Any, weights: Any) -> Array:
    """Each level's part in what is subtracted."""
    shares = _shares(labels, weights)
    return shares if _is(reference, "mean") else _level(labels, reference)


def _norm(labels: pd.Index, scale: Any, weights: Any) -> Array | None:
    """Each level's weight in the sum of squares, if that sets the scale."""
    if _is(scale, "sd"):
        return _shares(labels, weights)
    return np.ones(len(labels)) if _is(scale, "unit") else None


def _is(given: Any, word: str) -> bool:
    return isinstance(given, str) and given == word


def _level(labels: pd.Index, level: Any) -> Array:
    if isinstance(level, list | np.ndarray | pd.Series):
        raise ModelError(
            "reference and scale each take one level or word. For a weighted mean, pass "
            "reference='mean', scale='sd' and weights=."
        )
    chosen = np.array([str(label) == str(level) for label in labels], dtype=float)
    if not chosen.any():
        if not (_is(level, "first") or _is(level, "last")):
            raise ModelError(f"There is no level {level!r}. The levels are {listing(labels)}.")
        chosen[0 if level == "first" else -1] = 1
    return chosen


def _shares(labels: pd.Index, weights: Any) -> Array:
    if isinstance(weights, pd.Series | dict):
        by_text = {str(level): weight for level, weight in weights.items()}
        weights = [by_text.get(str(label), np.nan) for label in labels]
    shares = np.ones(len(labels)) if weights is None else np.asarray(weights, dtype=float)
    if shares.shape != (len(labels),) or not (shares >= 0).all() or not shares.any():
        raise ModelError(f"weights must give a number from 0 up for each of {listing(labels)}.")
    return shares / shares.sum()
