"""The structural parameters, read as the chances of a match between two mean teams."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.contests.lineups import Lineups
from loglin.contests.settings import settings
from loglin.engine.arrays import Array, Sparse, clean_difference, unit_rows
from loglin.inference.chart import Chart
from loglin.inference.estimates import Estimates
from loglin.league.endings import Endings
from loglin.strengths.fitted import Maximised, forecast

ADVANTAGE = re.compile(r"(^|:)advantage($|[\[:])")
SOLE_ADVANTAGE = re.compile(r"advantage(\[[^:]*\])?")


def mean_match(fitted: Maximised, at: Mapping[str, Any] | None) -> pd.DataFrame:
    layout, estimates = fitted.matches.layout, fitted.estimates
    fitted.matches.lineups.require_single()
    endings = Endings.of(layout)
    # An attribute that a match can have twice, as with independent bonuses, is read for each side.
    events = {
        name: (counts := endings.includes @ values) / max(counts.max(), 1)
        for name, values in layout.attributes.items()
        if values.ndim == 1 and np.isin(values, (0, 1)).all()
    }
    winner = layout.winners[endings.rows[:, 0]]
    wins = {"home_win": winner == 1, "away_win": winner == -1}
    rows = _chances(fitted, at, endings, events, True) | _chances(fitted, at, endings, wins, False)
    for position, name in enumerate(estimates.names):
        if SOLE_ADVANTAGE.fullmatch(name):
            kappa = np.exp(estimates.parameters[position] / 2)
            error = estimates.standard_errors(np.array([position]))[0]
            rows[name.replace("advantage", "kappa", 1)] = kappa, kappa * error / 2
    return pd.DataFrame(rows.values(), pd.Index(rows, name="quantity"), ["estimate", "se"])


def _chances(
    fitted: Maximised,
    at: Mapping[str, Any] | None,
    endings: Endings,
    events: Mapping[str, Array],
    neutral: bool,
) -> dict[str, tuple[float, float]]:
    """Each event's probability, with its standard error by the delta method."""
    matches, estimates = fitted.matches, _with_mean_teams(fitted, neutral)
    layout, happens = matches.layout, np.reshape([*events.values()], (-1, len(endings))) * 1.0
    by_item = {k: np.tile(v.mean(axis=0), (2, 1)) for k, v in matches.inputs.by_item.items()}
    chances, gradients = np.zeros(len(events)), np.zeros((len(events), estimates.size))
    for covariates, share in settings(matches, at).each(1):
        pair = Lineups(np.array([0]), np.array([1]))
        inputs = pair.seated(replace(matches.inputs, by_item=by_item), covariates)
        outlook = forecast(matches, estimates, inputs)
        slopes = matches.predictor(inputs).at(estimates.values)[1].rows().toarray()
        for block in layout.slices.values():
            slopes[block] -= outlook.possible[block, 0] @ slopes[block]
        weights = share * happens * endings.probabilities(outlook.possible)[:, 0]
        unknown = np.isnan(endings.probabilities(outlook.values)[:, 0])
        chances += np.where(happens @ unknown > 0, np.nan, weights.sum(axis=1))
        gradients += weights @ endings.includes @ slopes
    errors = np.sqrt(estimates.variances(sparse.csr_array(gradients)))
    errors[~((chances > 0) & (chances < 1 - 1e-12))] = np.nan
    return dict(zip(events, zip(chances, errors, strict=True), strict=True))


def _with_mean_teams(fitted: Maximised, neutral: bool) -> Estimates:
    """The estimates, with the first two items made into teams of log strength 0.

    Such a team keeps the mean difference between its sets of strengths, as of offence from
    defence; and that of home from away, unless the ground is neutral. In equations, whose scales
    are the user's own, it has each set's mean.
    """
    estimates, sets = fitted.estimates, fitted.matches.sets
    nothing = sparse.csr_array((1, estimates.size))
    means = {each: _mean_row(estimates, each.parameters) for each in sets}
    levels = [each for each in sets if each.is_level]
    centre = sum((means[each] for each in levels), nothing) / max(len(levels), 1)
    targets: dict[int, Sparse] = {}
    is_written = bool(fitted.matches.model.system)
    for each in sets:
        target = means[each]
        if neutral and len(each.sides) == 1 and not is_written:
            twins = [means[other] for other in sets if other.score == each.score]
            target = sum(twins, nothing) / len(twins)
        if each.is_level and not is_written:
            target = clean_difference(target, centre)
        targets |= dict.fromkeys(each.parameters[:2].tolist(), target)
    if neutral:
        targets |= {k: nothing for k, name in enumerate(estimates.names) if ADVANTAGE.search(name)}
    if not targets:
        return estimates
    replaced = unit_rows(np.array(list(targets)), estimates.size)
    excess = sparse.csr_array(replaced - sparse.vstack(list(targets.values())))
    moves = sparse.csr_array(replaced.T)
    chart = Chart(estimates.values - moves @ (excess @ estimates.values), moves, excess)
    return replace(estimates, chart=chart.after(estimates.chart))


def _mean_row(estimates: Estimates, parameters: Array) -> Sparse:
    """The mean of those that are finite."""
    rows = unit_rows(parameters, estimates.size)
    finite = estimates.limits(rows) == 0
    weights = finite if finite.any() else ~finite
    return sparse.csr_array(weights[None] / weights.sum()) @ rows
