"""Strengths with their standard errors, on the scales that people print them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.rankings import Places, tie_sizes
from loglin.contests.settings import settings
from loglin.data.table import suggest
from loglin.engine.arrays import Array, Sparse, clean_difference, clean_product
from loglin.engine.long_form import SparseDesign
from loglin.errors import DataError, ModelError
from loglin.inference.contrasts import about_means, comparable, comparison_df
from loglin.inference.estimates import Estimates
from loglin.inference.prediction import block_probabilities
from loglin.inference.quasi import quasi_errors, quasi_variances, simple_errors
from loglin.inference.wald import Chance, Estimate, explained, intervals
from loglin.strengths.fitted import Fitted, Maximised
from loglin.strengths.overall import are_random, overall_terms, rows_by_level, strength_rows


def strength_table(fitted: Maximised, rows: Sparse, chosen: Array, se: bool) -> pd.DataFrame:
    """Quasi standard errors serve comparisons among the chosen items of one group."""
    columns = {"estimate": fitted.evaluate(rows[chosen])}
    if se and fitted.estimates.are_many(len(chosen)):
        columns["se"] = fitted.estimates.evaluate(rows[chosen])[1]
    elif se:
        errors, quasi = _errors(fitted, rows, chosen)[:2]
        columns |= {"se": errors, "quasi_se": quasi_errors(quasi)}
    return pd.DataFrame(
        columns | {"group": fitted.groups[chosen] + 1}, fitted.matches.items.names[chosen]
    )


def find_levels(levels: pd.Index, wanted: Sequence[Any]) -> Array:
    found = levels.get_indexer(pd.Index(list(wanted)))
    if (found < 0).any():
        name = list(wanted)[found.argmin()]
        raise DataError(f"{levels.name} has no level {name!r}.{suggest(name, levels)}")
    return found


def level_table(
    estimates: Estimates, rows: Sparse, levels: pd.Index, wanted: Sequence[Any] | None
) -> pd.DataFrame:
    """For a name whose index is not a side."""
    chosen = np.arange(len(levels)) if wanted is None else find_levels(levels, wanted)
    values, errors = estimates.evaluate(rows[chosen])
    return pd.DataFrame({"estimate": values, "se": errors}, levels[chosen])


def _errors(fitted: Maximised, rows: Sparse, chosen: Array) -> tuple[Array, Array, Array]:
    """Standard errors, quasi-variances, and the range of the errors of that approximation."""
    estimates, groups = fitted.estimates, fitted.groups[chosen]
    is_graded = estimates.solution.is_graded
    covariance = estimates.covariance(comparable(estimates, rows[chosen], groups))
    errors = np.sqrt(covariance.diagonal().clip(0))
    quasi, has_error, misses = np.full(len(chosen), np.nan), ~np.isnan(errors), [0.0]
    if is_graded or (estimates.is_robust and fitted.matches.model.priors):
        # An uncertain level would hide how little, or how well, an item's comparisons are known.
        about_mean = errors_about_mean(fitted, rows, chosen)
        errors = about_mean if is_graded else errors
        has_error &= ~np.isnan(about_mean)
    for members in _split_by(groups, np.flatnonzero(has_error)):
        among = covariance[np.ix_(members, members)] if len(members) < len(chosen) else covariance
        quasi[members] = quasi_variances(among)
        misses += simple_errors(quasi[members], among) if len(members) > 1 else ()
    return errors, quasi, np.array([np.nanmin(misses), np.nanmax(misses)])


def comparison_intervals(
    fitted: Maximised, rows: Sparse, chosen: Array, alpha: float
) -> pd.DataFrame:
    table, (_, quasi, misses) = (
        strength_table(fitted, rows, chosen, False),
        _errors(fitted, rows, chosen),
    )
    df = comparison_df(fitted.estimates, rows[chosen], fitted.groups[chosen])
    bounds = intervals(table["estimate"], quasi_errors(quasi), df, alpha)
    table = table[["estimate"]].assign(**bounds, group=table["group"])
    table.attrs["simple_errors"] = tuple(misses.tolist())
    return table


def _pair_rows(
    matches: Matches, first: Any, second: Any, at: Any, name: Any, scale: str
) -> tuple[Sparse, Array, bool]:
    """For a contrast: some rows, the two positions among them, and whether those are items."""
    if scale not in ("log", "probability") or (name and scale != "log"):
        raise ModelError("scale is 'log' or 'probability', and a chance can't go with name=.")
    if isinstance(first, list) or isinstance(second, list):
        raise ModelError(
            "contrast compares two items. For sides, use predict, or add up their members in "
            "estimate('`strength[Ana]` + `strength[Bea]` - ...')."
        )
    if by_level := rows_by_level(matches, name):
        return by_level[0], find_levels(by_level[1], [first, second]), False
    return strength_rows(matches, at, name), matches.items.find([first, second]), True


def contrast(fitted: Fitted, first: Any, second: Any, at: Any, name: Any, scale: str) -> Estimate:
    """A filter's errors are those of its random effects."""
    fitted.refuse_past(at)
    rows, pair, are_items = _pair_rows(fitted.matches, first, second, at, name, scale)
    label = f"{first} - {second}"
    if not (isinstance(fitted, Maximised) or are_random(fitted.matches, rows)):
        raise ModelError(
            "This filter holds the strengths at given values. Ask a fit to compare them."
        )
    if are_items and np.ptp(fitted.groups[pair]):
        note = "they are in different groups: no chain of matches links them"
        return Estimate(label, np.nan, np.nan, note=note)
    if scale == "log":
        gradient = clean_difference(rows[pair[:1]], rows[pair[1:]])
        return explained(label, fitted.evaluate(gradient)[0], *_error_of(fitted, gradient))
    label = "P({} beats {})".format(*fitted.matches.items.names[pair])
    chance, gradient = _chance_of_beating(fitted, pair, at)
    if not (1e-12 < chance < 1 - 1e-12 and np.isfinite(fitted.evaluate(gradient)[0])):
        note = "not estimable" if np.isnan(chance) else "it rests on an infinite estimate"
        return Chance(label, chance, np.nan, note=note)
    se, df = _error_of(fitted, gradient)
    return Chance(label, chance, se, float(np.ravel(df)[0]))


def _error_of(fitted: Fitted, gradient: Sparse) -> tuple[float, Array | float]:
    """With its degrees of freedom."""
    if not isinstance(fitted, Maximised):
        return float(fitted.random_variances(gradient)[0] ** 0.5), np.inf
    estimates = fitted.estimates
    return float(estimates.evaluate(gradient)[1][0]), estimates.degrees_of_freedom(gradient)


def _chance_of_beating(fitted: Fitted, pair: Array, at: Any) -> tuple[float, Sparse]:
    """With its gradient."""
    matches = fitted.matches
    if isinstance(matches.observed, Places) and not matches.model.system:
        rows = strength_rows(matches, at)
        rows = sparse.csr_array([[1, 0], [0, 1], [0.5, 0.5]]) @ rows[pair]
        tie = tie_sizes(matches.compiled.tree).get(2)
        rows = (
            rows[:2] if tie is None else rows + sparse.csr_array(([1.0], ([2], [tie])), rows.shape)
        )
        design, worth = (
            SparseDesign(rows, (rows.shape[0], 1)),
            np.array([1, 0, 0.5])[: rows.shape[0]],
        )
        eta = design.apply(fitted.values)
        values = possible = softmax(eta, axis=0)
        if isinstance(fitted, Maximised):
            found = block_probabilities(fitted.estimates, eta, design, [slice(0, len(worth))])
            values, possible = found.values, found.possible
        chance = np.sum(worth * values[:, 0], where=worth > 0)
        gradient = clean_product(sparse.csr_array([(worth - chance) * possible[:, 0]]), rows)
    else:
        if not (matches.layout.blocks and matches.lineups.is_single):
            raise ModelError(
                "A chance of winning needs outcomes, of one item against one. Use "
                "predict(fixtures, se=True), or simulate."
            )
        worth = np.zeros((matches.layout.size, 2))
        worth[: len(matches.layout.winners)] = (1 + np.outer(matches.layout.winners, [1, -1])) / 4
        chance, gradient = 0.0, sparse.csr_array((1, len(fitted.values)))
        for covariates, share in settings(matches, at).each(2):
            inputs = Lineups(pair, pair[::-1]).seated(matches.inputs, covariates)
            outlook = fitted.outlook(inputs)
            chance += share * np.sum(worth * outlook.values, where=worth > 0)
            with np.errstate(all="ignore"):
                rows = matches.predictor(inputs).at(fitted.values)[1].rows()
            slopes = matches.response.gradients(rows, outlook.possible)
            gradient += clean_product(sparse.csr_array(share * worth.reshape(1, -1)), slopes)
    return float(chance), gradient


def errors_about_mean(fitted: Maximised, rows: Sparse, chosen: Array) -> Array:
    """Standard errors without the uncertainty of a group's level, which no comparison has."""
    batches = about_means(fitted.estimates, rows, fitted.groups, chosen)
    return np.hstack([fitted.estimates.evaluate(batch)[1] for batch in batches])


def _split_by(groups: Array, members: Array) -> list[Array]:
    members = members[np.argsort(groups[members], kind="stable")]
    return np.split(members, np.flatnonzero(np.diff(groups[members])) + 1)


def strength_history(fitted: Maximised) -> pd.DataFrame:
    matches = fitted.matches
    clocks = {t.random.time for t in overall_terms(matches) if t.random and t.random.time}
    if len(clocks) != 1:
        raise ModelError(
            "history needs strengths that move with one time, as in "
            "RandomWalk(strength(home, away), date)."
        )
    clock = clocks.pop()
    everyone = matches.lineups.everyone()
    each = matches.inputs.by_row[clock.key].repeat(everyone.shape[1]), everyone.ravel()
    played = pd.MultiIndex.from_arrays(each).unique().sort_values()
    times, items = (played.get_level_values(k).to_numpy() for k in (0, 1))
    rows = strength_rows(matches, when=(items, {clock.key: times}))
    rating, error = fitted.estimates.evaluate(rows)
    columns = {"time": clock.shown(times), "item": matches.items.names[items]}
    return pd.DataFrame(columns | {"rating": rating, "se": error})
