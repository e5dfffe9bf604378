"""What each block of outcomes adds to what a match says about strength."""

from typing import Any

import pandas as pd

from loglin.api.paired_fit import PairedFit
from loglin.api.rated import Rated
from loglin.api.track import Track
from loglin.data.table import Table, as_frame
from loglin.errors import ModelError
from loglin.ratings.information import _of_run, _table, lead_derivative


def block_information(result: PairedFit | Rated, fixtures: Any = None) -> pd.DataFrame:
    """The Fisher information in one match about the difference between its sides' strengths.

    There is a row for each match, and a column for each block or for a numeric response. The other
    parameters count as known. A track gives it at the ratings before each match, and a
    filter at the last.

    Args:
        result: A fit or a track.
        fixtures: Other matches than those fitted, at the final ratings.

    Examples:
        >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
        >>> ll.block_information(fit).mean().round(2).to_dict()
        {'result': 0.17}
    """
    if type(result) is Track and fixtures is None:
        return pd.concat([_of_run(run) for run in result._runs]) / result._fitted.dispersion
    if not isinstance(result, PairedFit | Rated):
        raise ModelError("block_information takes the result of a model's fit or track.")
    fitted, matches = result._fitted, result._fitted.matches
    table = matches.table if fixtures is None else Table(as_frame(fixtures), matches.source.aliases)
    inputs = matches.read(table)
    point = matches.compiled.tree.curve(inputs, matches.layout.offsets).at(fitted.values)
    eta, slots = point.value(), point.slots
    derivative = lead_derivative(matches, inputs, slots)
    return _table(matches, derivative, eta, fitted.forecast(inputs), table) / fitted.dispersion
