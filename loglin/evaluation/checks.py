"""Does a paired model fit? Observed against expected, by outcome, by match and by item."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from loglin.contests.by_match import fitted_shares
from loglin.contests.matches import Matches
from loglin.engine.arrays import Array, ratio
from loglin.errors import ModelError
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
    if not fitted.matches.layout.blocks:
        raise ModelError("A numeric response has no outcomes to count. Use residuals().")
    fitted.cells.require_matches("Counting outcomes")
    counts, means = fitted.cells.counts.astype(float), fitted.result.means()
    variance = (means * (1 - ratio(means, fitted.matches.response.exposure(counts)))).sum(axis=1)
    if fitted.matches.influence is not None:
        shares = fitted_shares(fitted.cells, fitted.result)
        sizes = fitted.matches.response.exposure(fitted.matches.observed.values())
        variance = (sizes * shares * (1 - shares)) @ _variance_weights(fitted.matches)
    actual, expected = counts.sum(axis=1), means.sum(axis=1)
    index = pd.MultiIndex.from_tuples(fitted.matches.layout.labels, names=["block", "outcome"])
    columns = {
        "observed": actual,
        "expected": expected,
        "z": ratio(actual - expected, np.sqrt(variance)),
    }
    return pd.DataFrame(columns, index)


def match_residuals(fitted: Maximised) -> pd.DataFrame:
    matches, (actual, expected, variance) = fitted.matches, np.sum(Leads.of(fitted), axis=1)
    columns = matches.named(matches.lineups)
    columns |= {
        "lead": actual,
        "expected": expected,
        "z": ratio(actual - expected, np.sqrt(variance)),
    }
    return pd.DataFrame(columns, matches.table.frame.index)


def item_residuals(fitted: Maximised) -> pd.DataFrame:
    matches, leads = fitted.matches, Leads.of(fitted)
    weights = matches.per_row(matches.weights)
    surprise, variance = leads.surprise.sum(axis=0), leads.variance.sum(axis=0)

    def totals(values: Array) -> Array:
        return matches.lineups.totals(weights * values, len(matches.items))

    gain = totals(surprise) * [[1], [-1]]
    spread = totals(variance * matches.per_row(matches.influence))
    columns = {"z": ratio(gain.sum(axis=0), np.sqrt(spread.sum(axis=0)))}
    columns |= {
        f"z_{side}": z
        for side, z in zip(matches.model.sides, ratio(gain, np.sqrt(spread)), strict=True)
    }
    columns["volatility"] = ratio(totals(surprise**2).sum(axis=0), totals(variance).sum(axis=0))
    return pd.DataFrame(columns, matches.items.names)


def discrepancies(fitted: Maximised) -> pd.Series:
    """Statistics that are large where the model is wrong, each in its own way."""
    matches, leads = fitted.matches, Leads.of(fitted)
    weights = matches.per_row(matches.weights)
    first, second = matches.lineups
    pair = pd.factorize(
        np.minimum(first, second) * np.int64(len(matches.items)) + np.maximum(first, second)
    )[0]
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


def _variance_weights(matches: Matches) -> Array:
    """A weighted sum's variance goes with the number of matches, and the square of influence."""
    return matches.per_row(matches.copies) * matches.per_row(matches.influence) ** 2
