"""Does a paired model fit? Observed against expected, by outcome, by match and by item."""

from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from loglin.contests.by_match import fitted_shares
from loglin.contests.matches import Matches
from loglin.engine.arrays import Array, ratio
from loglin.errors import ModelError
from loglin.evaluation.backtest import winless_side
from loglin.inference.bootstrap import replicate
from loglin.strengths.fitted import Maximised


class Leads(NamedTuple):
    """Blocks by matches: the first side's points less the second's, and their fitted moments."""

    actual: Array
    expected: Array
    variance: Array

    @classmethod
    def of(cls, fitted: Maximised) -> "Leads":
        matches = fitted.matches
        counts, shares = matches.observed.values(), fitted_shares(fitted.cells, fitted.result)
        return cls(*matches.response.lead_moments(counts, shares, fitted.dispersion))

    @property
    def surprise(self) -> Array:
        return self.actual - self.expected


def outcome_counts(fitted: Maximised) -> pd.DataFrame:
    matches, exposure = fitted.matches, fitted.matches.response.exposure
    if not matches.layout.blocks:
        if fitted.matches.response.pools:
            fitted.matches.lineups.require_single()
        raise ModelError("A numeric response has no outcomes to count. Use residuals().")
    fitted.cells.require_matches("Counting outcomes")
    counts, means = fitted.cells.counts.astype(float), fitted.result.means()
    variance = (means * (1 - ratio(means, exposure(counts)))).sum(axis=1)
    if matches.influence is not None:
        shares = fitted_shares(fitted.cells, fitted.result)
        sizes = exposure(matches.observed.values())
        variance = (sizes * shares * (1 - shares)) @ _variance_weights(matches)
    index = pd.MultiIndex.from_tuples(matches.layout.labels, names=["block", "outcome"])
    columns = _residuals("observed", counts.sum(axis=1), means.sum(axis=1), variance)
    return pd.DataFrame(columns, index)


def match_residuals(fitted: Maximised) -> pd.DataFrame:
    matches, moments = fitted.matches, np.sum(Leads.of(fitted), axis=1)
    columns = matches.named(matches.lineups) | _residuals("lead", *moments)
    return pd.DataFrame(columns, matches.table.frame.index)


def _residuals(name: str, actual: Array, expected: Array, variance: Array) -> dict[str, Array]:
    return {name: actual, "expected": expected, "z": ratio(actual - expected, np.sqrt(variance))}


def item_residuals(fitted: Maximised) -> pd.DataFrame:
    matches, leads = fitted.matches, Leads.of(fitted)
    weights = matches.per_row(matches.weights)
    surprise, variance = leads.surprise.sum(axis=0), leads.variance.sum(axis=0)

    def totals(values: Array) -> Array:
        return matches.lineups.totals(weights * values, len(matches.items))

    gain = totals(surprise) * [[1], [-1]]
    spread = totals(variance * matches.per_row(matches.influence))
    overall = ratio(gain.sum(axis=0), np.sqrt(spread.sum(axis=0)))
    volatility = ratio(totals(surprise**2).sum(axis=0), totals(variance).sum(axis=0))
    values = np.column_stack([overall, *ratio(gain, np.sqrt(spread)), volatility])
    columns = ["z", *(f"z_{side}" for side in matches.model.sides), "volatility"]
    return pd.DataFrame(values, matches.items.names, columns)


def _discrepancies(fitted: Maximised) -> pd.Series:
    """Statistics that are large where the model is wrong, each in its own way."""
    matches, leads = fitted.matches, Leads.of(fitted)
    weights = matches.per_row(matches.weights)
    first, second = matches.lineups
    low, high = np.minimum(first, second), np.maximum(first, second)
    pair = pd.factorize(low * np.int64(len(matches.items)) + high)[0]
    gain = np.bincount(pair, weights * leads.surprise.sum(axis=0) * np.sign(second - first))
    spread = np.bincount(pair, _variance_weights(matches) * leads.variance.sum(axis=0))
    found = {"pearson": fitted.result.pearson_chi2, "pairs": ratio(gain**2, spread).sum()}
    if matches.layout.blocks:
        found["outcomes"] = (outcome_counts(fitted)["z"] ** 2).sum()
    if len(leads.actual) > 1:
        together = sum(a * b for a, b in combinations(leads.surprise, 2))
        scale = sum(a * b for a, b in combinations(leads.variance, 2))
        found["blocks"] = ratio((weights @ together) ** 2, _variance_weights(matches) @ scale)
    return pd.Series(found, dtype=float).rename_axis("statistic")


def simulation_test(fitted: Maximised, draws: int, seed: int, executor: Any) -> pd.DataFrame:
    """The discrepancies, against those of refits to matches simulated from the fit."""
    if fitted.search.cluster is not None:
        raise ModelError(
            "The test simulates independent matches, which clusters are not. To test the model "
            "with that assumption, use fit.update(cluster=None)."
        )
    found, one = _discrepancies(fitted), partial(_simulated, fitted)
    simulated = replicate(one, found.index, draws, seed, executor, "Simulating")
    if winless_side(fitted.matches):
        # Simulated matches don't list the winner first, so only what ignores the order compares.
        kept = found.index.isin(["pairs", "blocks"])
        found, simulated = found[kept], simulated.loc[:, kept]
    p_value = (1 + (~(simulated < found - 1e-6)).sum()) / (1 + draws)
    return pd.DataFrame({"observed": found, "simulated": simulated.mean(), "p_value": p_value})


def _simulated(fitted: Maximised, rng: np.random.Generator) -> pd.Series:
    return _discrepancies(fitted.resampled("parametric", None, rng))


def _variance_weights(matches: Matches) -> Array:
    """A weighted sum's variance goes with the number of matches, and the square of influence."""
    return matches.per_row(matches.copies) * matches.per_row(matches.influence) ** 2
