"""Which rows are independent: the clusters that a user names, and a regression's rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from loglin.data.table import Table
from loglin.engine.arrays import Array, Sparse, ratio, scale_rows, unit_rows
from loglin.errors import DataError, LimitError
from loglin.inference.result import Result

MOST_CLUSTERINGS = 4


@dataclass(frozen=True, eq=False)
class Units:
    """A fit as least squares: rows and residuals of variance 1, each row in an independent unit.

    Attributes:
        rows: A column for each parameter, and then perhaps for each eliminated stratum. Those
            have length 1 and are orthogonal to all the others.
        copies: How many like units each one sums.
        uncentred: The design, if strata have spread its columns to other rows.
    """

    rows: Sparse
    residuals: Array
    owner: Array
    copies: Array
    uncentred: Sparse | None = None

    def take(self, chosen: Array) -> "Units":
        return Units(self.rows[chosen], self.residuals[chosen], self.owner[chosen], self.copies)

    def with_own_effects(self, rows: Sparse, residuals: Array) -> tuple["Units", Array]:
        """Joined by those rows of the random effects' law that bear on one unit; and which do.

        Such an effect is part of its unit's noise, so its spread is measured and not assumed.
        """
        design = self.rows if self.uncentred is None else self.uncentred
        used = (self.sums(np.ones(len(self.owner))) @ abs(design)).tocoo()
        links = sparse.block_array([[None, rows.T], [rows, None]]) != 0
        count, piece = csgraph.connected_components(links, directed=False)
        first, last = np.full(count, len(self.copies)), np.full(count, -1)
        np.minimum.at(first, piece[used.col], used.row)
        np.maximum.at(last, piece[used.col], used.row)
        first, last = (own[piece[rows.shape[1] :]] for own in (first, last))
        if not (is_own := (first == last) & (self.copies[last] <= 1)).any():
            return self, is_own
        return Units(
            sparse.vstack([self.rows, rows[is_own]], "csr"),
            np.r_[self.residuals, residuals[is_own]],
            np.r_[self.owner, last[is_own]],
            self.copies,
        ), is_own

    def sums(self, factors: Array) -> Sparse:
        """The matrix that multiplies rows by factors and adds them up by unit."""
        entries = factors, self.owner, np.arange(len(factors) + 1)
        return sparse.csc_array(entries, shape=(len(self.copies), len(factors))).tocsr()

    def scores(self) -> Sparse:
        """A row for each unit, whose outer product is the sum of those of its copies' scores."""
        return self.sums(ratio(self.residuals, np.sqrt(self.copies)[self.owner])) @ self.rows

    @cached_property
    def divisors(self) -> Array:
        """What leverage is shared among. A fraction of a unit has it all."""
        return np.maximum(self.copies, 1)

    @cached_property
    def squares(self) -> Sparse:
        """Units by columns: sums of squares. One that underflows keeps its place."""
        each = self.rows.power(2)
        each.data[each.data == 0] = np.finfo(float).tiny
        squares = self.sums(np.ones(len(self.owner))) @ each
        squares.sort_indices()
        return squares

    @cached_property
    def shapes(self) -> tuple[Array, Array]:
        """How many rows each unit has, and how many columns they use."""
        return np.bincount(self.owner, minlength=len(self.copies)), np.diff(self.squares.indptr)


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
    uncentred = local.design.rows()[counted] if part.strata and result.task.penalties else None
    return Units(rows, residuals, np.arange(len(residuals)), np.ones(len(residuals)), uncentred)
