"""Does a paired model fit? Observed against expected, by outcome, by match and by item."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from loglin.comparison.by_match import (
    block_totals,
    fitted_shares,
    observed,
    weights_are_frequencies,
)
from loglin.comparison.fitted import Fitted
from loglin.comparison.terms import FIRST, SECOND, SIDES
from loglin.engine.arrays import Array, ratio
from loglin.errors import ModelError


class Leads(NamedTuple):
    """Blocks by matches: the first side's points less the second's, and their fitted moments."""

    actual: Array
    expected: Array
    variance: Array

    @classmethod
    def of(cls, fitted: Fitted) -> "Leads":
        matches = fitted.matches
        counts, shares = observed(matches), fitted_shares(fitted.cells, fitted.result)
        if not matches.layout.blocks:
            variance = fitted.estimates.dispersion * fitted.result.family.variance(shares)
            return cls(counts, shares, variance)
        lead, moments = matches.layout.points @ [1, -1], []
        for rows in matches.layout.slices.values():
            size, mean = counts[rows].sum(axis=0), lead[rows] @ shares[rows]
            variance = ((lead[rows, None] - mean) ** 2 * shares[rows]).sum(axis=0)
            moments.append((lead[rows] @ counts[rows], size * mean, size * variance))
        return cls(*map(np.array, zip(*moments, strict=True)))

    @property
    def surprise(self) -> Array:
        return self.actual - self.expected


def outcome_counts(fitted: Fitted) -> pd.DataFrame:
    if not fitted.matches.layout.blocks:
        raise ModelError("A numeric response has no outcomes to count. Use residuals().")
    fitted.cells.require_matches("Counting outcomes")
    counts, means = fitted.cells.counts.astype(float), fitted.result.means()
    variance = (means * (1 - ratio(means, block_totals(fitted.matches, counts)))).sum(axis=1)
    if _weights_are_influences(fitted):
        shares = fitted_shares(fitted.cells, fitted.result)
        sizes = block_totals(fitted.matches, observed(fitted.matches))
        variance = (sizes * shares * (1 - shares)) @ fitted.matches.row_weights() ** 2
    actual, expected = counts.sum(axis=1), means.sum(axis=1)
    index = pd.MultiIndex.from_tuples(fitted.matches.layout.labels, names=["block", "outcome"])
    columns = {
        "observed": actual,
        "expected": expected,
        "z": ratio(actual - expected, np.sqrt(variance)),
    }
    return pd.DataFrame(columns, index)


def match_residuals(fitted: Fitted) -> pd.DataFrame:
    matches, (actual, expected, variance) = fitted.matches, np.sum(Leads.of(fitted), axis=1)
    columns = {
        side: matches.items.names[matches.inputs.by_row[key]]
        for side, key in zip(matches.model.sides, SIDES, strict=True)
    }
    columns |= {
        "lead": actual,
        "expected": expected,
        "z": ratio(actual - expected, np.sqrt(variance)),
    }
    return pd.DataFrame(columns, matches.table.frame.index)


def item_residuals(fitted: Fitted) -> pd.DataFrame:
    matches, leads, weights = fitted.matches, Leads.of(fitted), fitted.matches.row_weights()
    surprise, variance = leads.surprise.sum(axis=0), leads.variance.sum(axis=0)

    def totals(values: Array) -> Array:
        sides = (matches.inputs.by_row[key] for key in SIDES)
        return np.array([np.bincount(side, weights * values, len(matches.items)) for side in sides])

    gain = totals(surprise) * [[1], [-1]]
    spread = totals(variance * weights if _weights_are_influences(fitted) else variance)
    columns = {"z": ratio(gain.sum(axis=0), np.sqrt(spread.sum(axis=0)))}
    columns |= {
        f"z_{side}": z
        for side, z in zip(matches.model.sides, ratio(gain, np.sqrt(spread)), strict=True)
    }
    columns["volatility"] = ratio(totals(surprise**2).sum(axis=0), totals(variance).sum(axis=0))
    return pd.DataFrame(columns, matches.items.names)


def discrepancies(fitted: Fitted) -> pd.Series:
    """Statistics that are large where the model is wrong, each in its own way."""
    matches, leads, weights = fitted.matches, Leads.of(fitted), fitted.matches.row_weights()
    first, second = matches.inputs.by_row[FIRST], matches.inputs.by_row[SECOND]
    pair = pd.factorize(
        np.minimum(first, second) * np.int64(len(matches.items)) + np.maximum(first, second)
    )[0]
    gain = np.bincount(pair, weights * leads.surprise.sum(axis=0) * np.sign(second - first))
    spread = np.bincount(pair, weights * leads.variance.sum(axis=0))
    found = {"pearson": fitted.result.pearson_chi2, "pairs": ratio(gain**2, spread).sum()}
    if matches.layout.blocks:
        found["outcomes"] = (outcome_counts(fitted)["z"] ** 2).sum()
    if len(leads.actual) > 1:
        together = sum(a * b for a, b in combinations(leads.surprise, 2))
        scale = sum(a * b for a, b in combinations(leads.variance, 2))
        found["blocks"] = ratio((weights @ together) ** 2, weights @ scale)
    return pd.Series(found, dtype=float).rename_axis("statistic")


def _weights_are_influences(fitted: Fitted) -> bool:
    """Whether each weight scales one match, whose variance then goes with the weight's square.

    A numeric response's weights are precisions, and pooled rows no longer show their own.
    """
    matches = fitted.matches
    is_single = bool(matches.layout.blocks) and matches.repeats is None
    return is_single and not weights_are_frequencies(matches)
