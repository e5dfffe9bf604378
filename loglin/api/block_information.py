"""What each block of outcomes adds to what a match says about strength."""

from typing import Any

import numpy as np
import pandas as pd

from loglin.api.paired_fit import PairedFit
from loglin.api.rated import Rated
from loglin.api.track import Track
from loglin.comparison.estimators.information import lead_derivative
from loglin.comparison.estimators.tracking import Run
from loglin.comparison.matches import Matches
from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.formula.table import Table, as_frame
from loglin.formula.tree import BoundSum


def block_information(result: PairedFit | Rated, fixtures: Any = None) -> pd.DataFrame:
    """The Fisher information in one match about the difference between its sides' strengths.

    There is a row for each match, and a column for each block or for a numeric response. The other
    parameters count as known. A track gives it at the ratings before each match.

    Args:
        result: A fit or a track.
        fixtures: Other matches than those fitted, at the final ratings.
    """
    if isinstance(result, Track) and fixtures is None:
        return pd.concat([_of_run(run) for run in result._runs]) / result._fitted.dispersion
    if not isinstance(result, PairedFit | Rated):
        raise ModelError("block_information takes the result of a model's fit or track.")
    fitted, matches = result._fitted, result._fitted.matches
    table = matches.table if fixtures is None else Table(as_frame(fixtures), matches.source.aliases)
    inputs = matches.read(table)
    bound = BoundSum.of(matches.compiled.tree, inputs, matches.layout.offsets)
    eta, slots = bound.at(fitted.values, inputs.shape)
    derivative = lead_derivative(matches, inputs, slots)
    return _table(matches, derivative, eta, fitted.forecast(inputs), table) / fitted.dispersion


def _of_run(run: Run) -> pd.DataFrame:
    matches, eta = run.matches, run.predictor()
    derivative = np.empty(eta.shape)
    for rows, design in run.designs():
        derivative[:, rows] = lead_derivative(matches, design.inputs, design.slots)
    return _table(matches, derivative, eta, matches.response.means(eta), matches.table)


def _table(
    matches: Matches, derivative: Array, eta: Array, mean: Array, rows: Table
) -> pd.DataFrame:
    found = matches.response.information(derivative, eta, mean)
    return pd.DataFrame(found, rows.frame.index).rename_axis(columns="block")
