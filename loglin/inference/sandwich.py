"""Sandwich covariances, from the scores of independent observations or clusters."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, ratio, scale_rows, unit_rows
from loglin.errors import DataError
from loglin.formula.regression import joint_labels
from loglin.formula.table import Table
from loglin.inference.estimates import Estimates, Sandwich
from loglin.inference.result import Result


def read_clusters(table: Table, used: Array, cluster: Any) -> Array:
    """The cluster of each row used, from a column, several columns together, or an array."""
    names = [cluster] if isinstance(cluster, str) else cluster
    if not (isinstance(names, list | tuple) and len(names) < len(table)):
        if np.shape(cluster) != (len(table),):
            raise DataError(f"cluster must be a column name, or {len(table)} values, one a row.")
        frame = pd.DataFrame({"cluster": cluster}, table.frame.index)
        table, names = Table(frame), ["cluster"]
    rows = table.take(used)
    for name in names:
        rows.forbid(rows[name].isna().to_numpy(), f"The cluster {name!r} is missing", "Fill it in.")
    codes = joint_labels(rows, names).factorize()[0]
    if codes.max() < 1:
        raise DataError("All rows are in one cluster. Clustered errors need several, and best 30.")
    return codes


def regression_sandwich(
    result: Result, units: Array | None, clustered: bool, repeats: Array | None = None
) -> Estimates:
    """`units` numbers the independent sets of rows, each of which may sum `repeats` like ones."""
    part, local = next(result.locals())
    counted = part.prior_weights()[0] > 0
    rows = np.arange(len(counted))
    units = np.unique((rows if units is None else units)[counted], return_inverse=True)[1]
    gather = sparse.csr_array(
        (local.score[0, counted], (units, rows[counted])), shape=(units.max() + 1, len(rows))
    )
    if repeats is not None:
        gather = scale_rows(gather, ratio(np.ones(1), np.sqrt(repeats)))
    levels = None
    if part.strata:
        share = ratio(np.ones(1), part.strata.spread(part.strata.sum(local.weight)))
        levels = gather @ scale_rows(unit_rows(part.strata.codes(), part.strata.size), share[0])
    return with_sandwich(
        result, result.estimates(), gather @ part.centred_rows(local), clustered, levels
    )


def with_sandwich(
    result: Result,
    estimates: Estimates,
    scores: Sparse,
    clustered: bool,
    levels: Sparse | None = None,
) -> Estimates:
    """G clusters scale the variance by G / (G - 1), and give t statistics G - 1 degrees of freedom.

    A prior is as uncertain as the model says, so its information joins the scores'.
    """
    count = scores.shape[0]
    factor = np.sqrt(count / (count - 1)) if clustered and result.task.search.cov != "hc0" else 1.0
    pieces = [factor * scores]
    for part in result.solution.problem.parts:
        if not part.is_data:
            local = part.at(result.solution.coefficients)
            spread = np.sqrt(result.dispersion * local.weight.ravel())
            pieces.append(scale_rows(part.centred_rows(local), spread))
    stacked = sparse.vstack(pieces, "csr")
    if levels is not None:
        levels = sparse.csr_array(factor * levels)
        levels.resize((stacked.shape[0], levels.shape[1]))
    sandwich = Sandwich(stacked, levels, count if clustered else None)
    return replace(estimates, sandwich=sandwich, df=count - 1 if clustered else estimates.df)
