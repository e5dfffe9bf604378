"""Which rows are independent: the clusters that a user names, and a regression's rows."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.data.table import Table
from loglin.engine.arrays import Array, ratio, scale_rows, unit_rows
from loglin.errors import DataError, LimitError
from loglin.inference.leverage import Units
from loglin.inference.result import Result

MOST_CLUSTERINGS = 4


def read_clusters(table: Table, used: Array, cluster: Any) -> list[Array]:
    """For each clustering, a column or an array, the cluster of each row used."""
    if cluster is None:
        return []
    is_several = isinstance(cluster, list | tuple) and (
        len(cluster) != len(table) or any(np.ndim(each) for each in cluster)
    )
    given = cluster if is_several and len(cluster) else [cluster]
    if not all(isinstance(each, str) or np.shape(each) == (len(table),) for each in given):
        raise DataError(
            f"cluster must be a column name, or {len(table)} values, one a row; or a list of those."
        )
    clusterings = [_codes(table, used, each) for each in given]
    if len(clusterings) > MOST_CLUSTERINGS:
        raise LimitError(
            f"cluster lists {len(clusterings)} clusterings to cross, and the limit is "
            f"{MOST_CLUSTERINGS}. Leave out those that lie within others."
        )
    return clusterings


def _codes(table: Table, used: Array, cluster: Any) -> Array:
    if not isinstance(cluster, str):
        table, cluster = Table(pd.DataFrame({"cluster": cluster}, table.frame.index)), "cluster"
    rows = table.take(used)
    codes = rows[cluster].factorize()[0]
    rows.forbid(codes < 0, f"The cluster {cluster!r} is missing", "Fill it in.")
    return numbered(codes)


def numbered(codes: Array) -> Array:
    """Clusters from 0, with no gaps."""
    if codes.min() == codes.max():
        raise DataError("All rows are in one cluster. Clustered errors need several, and best 30.")
    return pd.factorize(codes)[0]


def regression_units(result: Result, cases: Array | None = None) -> Units:
    """Each row of positive weight is a unit, unless `cases` joins them as counts of like cases."""
    part, local = next(result.locals())
    counted, root = part.prior_weights()[0] > 0, np.sqrt(local.weight[0])
    rows = part.centred_rows(local)
    if part.strata:
        lengths = np.sqrt(part.strata.spread(part.strata.sum(local.weight))[0])
        levels = unit_rows(part.strata.codes(), part.strata.size)
        rows = sparse.hstack([rows, scale_rows(levels, ratio(np.ones(1), lengths))], "csr")
    rows, residuals = scale_rows(rows, root), ratio(local.score[0], root)
    if cases is not None:
        return Units(rows, residuals, cases, np.bincount(cases, part.y[0]))
    if not counted.all():
        rows, residuals = rows[counted], residuals[counted]
    return Units(rows, residuals, np.arange(len(residuals)), np.ones(len(residuals)))
