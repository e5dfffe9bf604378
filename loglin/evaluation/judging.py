"""Studies with judges: how reliable the scale is, and who or what doesn't fit it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.special import expit

from loglin.contests.matches import Matches, compile_matches
from loglin.contests.rankings import Places, by_contest, by_size
from loglin.contests.stages import units_of
from loglin.data.table import distinct_values, listing
from loglin.engine.arrays import Array, ratio, unit_rows
from loglin.errors import ConvergenceError, DataError, LimitError, ModelError
from loglin.evaluation.checks import Leads
from loglin.inference.bootstrap import replicate
from loglin.reports.summary import STATISTIC
from loglin.strengths.fitted import Maximised, overall_strengths
from loglin.strengths.overall import are_random, strength_rows

MOST_SCORES = 50_000_000
# As a prior's weight. It leaves a log strength an SD of about 3.
WEAK = 0.25


def comparable_fit(fitted: Maximised) -> Maximised:
    """The fit itself; or with a weak prior, if some difference in strength is not finite."""
    matches = fitted.matches
    if matches.model.priors or not matches.sets or matches.knows_newcomers:
        return fitted
    if not fitted.classes(strength_rows(matches), fitted.groups).any():
        return fitted
    return cast(Maximised, fitted.refit(replace(matches, model=replace(matches.model, prior=WEAK))))


def levels_of(matches: Matches, by: Any) -> tuple[Array, pd.Index]:
    """Each played row's level of a column, among its sorted levels."""
    if not isinstance(by, str):
        raise ModelError(f"by is {by!r}, but must name one column, such as 'judge'.")
    codes, levels = distinct_values(matches.table[by])
    matches.table.forbid(codes < 0, f"Column {by!r} is blank", "Fill it in.")
    if isinstance(matches.observed, Places):
        by_contest(matches.table, matches.observed.contest, codes, f"Column {by!r}")
    with suppress(TypeError):
        levels, order = levels.sort_values(return_indexer=True)
        codes = np.argsort(order)[codes]
    return codes, levels.rename(by)


def reliability(
    fitted: Maximised, by: str | None, splits: int, seed: int, at: Any, executor: Any
) -> pd.Series:
    matches = fitted.matches
    fitted.cells.require_matches("Reliability")
    if by is None:
        cluster = fitted.search.cluster
        by = cluster if isinstance(cluster, str) else "judge" if "judge" in matches.table else None
    found = {"separation": separation(fitted, at)}
    if by is not None:
        units = levels_of(matches, by)[0]
    else:
        units = getattr(matches.observed, "contest", np.arange(matches.inputs.rows))
        if (matches.per_row(matches.copies) * matches.observed.sizes() > 1).any():
            raise ModelError(
                "A row stands for several matches, which can't be split in half. Name the column "
                "of judges in by=, or give a row for each match."
            )
    if not units.any():
        raise DataError(f"Column {by!r} has one value, so it has no halves. Name another in by=.")
    index, one = pd.Index(["split_half"]), partial(_correlation, fitted, units, at)
    halves = replicate(one, index, splits, seed, executor, "Halves")["split_half"]
    found["split_half"] = halves.median() if halves.count() > splits / 2 else np.nan
    return pd.Series(found, name=f"halves by {by or 'match'}").rename_axis(STATISTIC)


def scale_moments(fitted: Maximised, at: Mapping[str, Any] | None) -> tuple[float, float]:
    """The variance of the true strengths within groups, and the mean variance of their errors."""
    matches, groups = fitted.matches, fitted.groups
    rows = strength_rows(matches, at)
    values = fitted.evaluate(rows)
    if not np.isfinite(values).all():
        raise ModelError(
            f"Reliability needs finite strengths, and those of "
            f"{listing(matches.items.names[~np.isfinite(values)], 4)} are not. Fit with "
            "method='firth', or with a prior such as prior=0.5."
        )
    spread = values - (np.bincount(groups, values) / np.bincount(groups))[groups]
    seen = float(spread @ spread) / (len(values) - groups.max() - 1)
    covariance, model = fitted.estimates.generalised(rows), matches.model
    # Unless `normalise` set the level, the errors shown include the level's own.
    is_centred = fitted.estimates.chart and not (model.priors or model.constrain or matches.traits)
    is_centred = is_centred and not (are_random(matches, rows) or fitted.result.solution.is_graded)
    error = float(covariance.diagonal().mean()) if is_centred else mean_error(covariance, groups)
    # Random effects are shrunk, and so vary less than the truth, where fixed ones vary more.
    return (seen + error if are_random(matches, rows) else seen - error), error


def mean_error(covariance: Array, groups: Array) -> float:
    """The mean variance of some strengths about the means of their groups."""
    members = unit_rows(groups, groups.max() + 1)
    levels = (members.T @ covariance @ members).diagonal() / np.bincount(groups)
    return float(covariance.trace() - levels.sum()) / len(groups)


def reliability_of(true: float, error: float, is_shrunk: bool) -> float:
    return 1 - error / (true if is_shrunk else true + error)


def separation(fitted: Maximised, at: Mapping[str, Any] | None) -> float:
    is_shrunk = are_random(fitted.matches, strength_rows(fitted.matches, at))
    return reliability_of(*scale_moments(fitted, at), is_shrunk)


def _correlation(fitted: Maximised, units: Array, at: Any, rng: np.random.Generator) -> pd.Series:
    is_first = rng.permutation(units.max() + 1)[units] % 2 == 0
    halves = [_strengths_from(fitted, rows, at) for rows in (is_first, ~is_first)]
    both = pd.concat(halves, axis=1).dropna().to_numpy()
    is_spread = len(both) > 2 and np.ptp(both, axis=0).min() > 1e-9
    return pd.Series({"split_half": np.corrcoef(both.T)[0, 1] if is_spread else np.nan})


def _strengths_from(fitted: Maximised, rows: Array, at: Any) -> pd.Series:
    """Those of the largest group that some rows link."""
    matches = fitted.matches
    try:
        half = fitted.refit(compile_matches(matches.model, matches.table.take(rows)))
    except (DataError, ModelError) as error:
        raise ConvergenceError(str(error)) from None
    values = overall_strengths(half, at)[half.groups == 0]
    if not np.isfinite(values).all():
        values = overall_strengths(comparable_fit(cast(Maximised, half)), at)[half.groups == 0]
    return values.where(np.isfinite(values))


class Comparisons(NamedTuple):
    """The lead's squared residual and variance, with the data's rows of the two sides."""

    first: Array
    second: Array
    square: Array
    variance: Array


def _comparisons(fitted: Maximised) -> Iterator[Comparisons]:
    """A ranking implies one for each pair that it orders, with Bradley and Terry's chances."""
    matches = fitted.matches
    if not isinstance(places := matches.observed, Places):
        leads, rows = Leads.of(fitted), np.arange(matches.inputs.rows)
        square, sizes = leads.surprise.sum(axis=0) ** 2, matches.observed.sizes()
        if matches.are_proportions:
            square += leads.actual[0] * (1 - leads.actual[0])
        elif matches.layout.blocks and matches.layout.blocks[0].is_counted:
            # A row's matches also differ among themselves.
            lead = matches.layout.points @ [1, -1]
            within = lead**2 @ matches.observed.values() - (leads.actual**2).sum(axis=0) / sizes
            square = square / sizes + within
        yield Comparisons(rows, rows, square / sizes, leads.variance.sum(axis=0) / sizes)
        return
    eta = matches.predictor(matches.inputs).at(fitted.values)[0][0]
    for rows in by_size(places.contest, places.order):
        for gap in range(1, len(rows.T)):
            first, second = rows[:, :-gap].ravel(), rows[:, gap:].ravel()
            is_ordered = places.place[first] < places.place[second]
            first, second = first[is_ordered], second[is_ordered]
            upset = expit(eta[second] - eta[first])
            yield Comparisons(first, second, upset**2, upset * (1 - upset))


def misfit(fitted: Maximised, by: Any) -> pd.DataFrame:
    matches, is_ranking = fitted.matches, isinstance(fitted.matches.observed, Places)
    fitted.cells.require_matches("Misfit")
    by_item = by == "item" or (is_ranking and by in matches.model.sides)
    codes, levels = (np.zeros(0), matches.items.names) if by_item else levels_of(matches, by)
    sizes = matches.per_row(matches.copies) if is_ranking else matches.sizes()
    weights, totals = sizes * matches.per_row(matches.influence), list(np.zeros((5, len(levels))))
    for first, second, square, variance in _comparisons(fitted):
        # What an infinite estimate fits exactly says nothing either way.
        own = weights[first] * (variance > 1e-9 * variance.max(initial=0))
        squares = own * square
        each = [squares, own * variance, ratio(squares, variance), own, sizes[first]]
        for total, values in zip(totals, each, strict=True):
            if not by_item:
                total += np.bincount(codes[first], values, len(levels))
            elif is_ranking:
                items = matches.lineups.first[np.r_[first, second]]
                total += np.bincount(items, np.tile(values, 2), len(levels))
            else:
                total += matches.lineups.totals(values, len(levels)).sum(axis=0)
    with np.errstate(invalid="ignore"):
        columns = {"infit": totals[0] / totals[1], "outfit": totals[2] / totals[3]}
    counts = totals[4].round(9)
    columns["comparisons"] = counts if (counts % 1).any() else counts.astype(np.int64)
    # By weight, or the noise of those with few comparisons would hide everyone else.
    infit, shares = np.nan_to_num(columns["infit"]), ratio(totals[3], totals[3].sum())
    excess = infit - shares @ infit
    return pd.DataFrame(
        columns | {"flagged": excess > 2 * np.sqrt(shares @ excess**2) + 1e-9}, levels
    )


def scores(fitted: Maximised, by: Any) -> pd.DataFrame:
    matches, compiled = fitted.matches, fitted.matches.compiled
    fitted.cells.require_matches("Scores")
    observed, table = matches.observed, matches.table
    if by is None and isinstance(observed, Places):
        by = matches.model.outcomes.contest
    codes, levels = (np.arange(len(table)), table.frame.index)
    if by is not None:
        codes, levels = levels_of(matches, by)
    if isinstance(observed, Places):
        codes = by_contest(table, observed.contest, codes, by)
    if len(levels) * compiled.size > MOST_SCORES:
        raise LimitError(
            f"Scores of {len(levels):,} rows for {compiled.size:,} parameters are past the limit "
            f"of {MOST_SCORES:,}. Sum them over a column, as in scores(by='judge')."
        )
    units = units_of(fitted.cells, fitted.result)
    sums = unit_rows(codes, len(levels)).T @ units.sums(units.residuals) @ units.rows
    names = pd.Index(compiled.names, name="parameter")
    return pd.DataFrame(sums.toarray() / fitted.dispersion, levels, names).loc[:, compiled.is_shown]
