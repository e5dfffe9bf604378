"""Robust errors for rows that stay on the workers: each sends what its clusters amount to."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
from scipy import sparse

from loglin.data.table import Table
from loglin.distributed.remote import fetch
from loglin.engine.arrays import Array, unit_rows
from loglin.engine.directions import Runaways
from loglin.engine.information import Information
from loglin.engine.part import Part
from loglin.engine.problem import Problem, State
from loglin.engine.solution import Solution
from loglin.errors import LimitError
from loglin.inference.result import Result
from loglin.inference.sandwich import Sandwich
from loglin.inference.units import Units, numbered

MOST_ENTRIES = 50_000_000
# From a partition's fit: its units, and the rows of the data that they are.
Observe = Callable[[Result], tuple[Units, Table]]


def spread_sandwich(result: Result, partitions: Sequence[Any], observe: Observe) -> Sandwich:
    """`partitions` are the remote observations of the result's data parts."""
    cluster, size = result.task.search.cluster, result.solution.problem.size
    columns = [] if cluster is None else [cluster] if isinstance(cluster, str) else list(cluster)
    state = State(result.solution.coefficients, np.zeros(0), np.zeros(0), Information(0))
    bare = Result(
        replace(result.task, observations=None),  # type: ignore[arg-type]
        Solution(Problem((), result.solution.problem.free), state, 0, "auto", Runaways.none(size)),
        [],
    )
    work = dask.delayed(partial(_of_partition, bare, observe, columns), traverse=False)
    pieces = list[tuple[Units, pd.DataFrame]]()
    remote = [work(own, part.remote) for own, part in zip(partitions, result.parts, strict=True)]  # type: ignore[attr-defined]
    for start in range(0, len(remote), 4):
        pieces += fetch(*remote[start : start + 4])
        if (entries := sum(units.rows.nnz for units, _ in pieces)) > MOST_ENTRIES:
            raise LimitError(
                f"These robust errors gather over {entries:,} entries of the design; the limit is "
                f"{MOST_ENTRIES:,}. Use larger clusters, or cov='model'."
            )
    each, labels = zip(*pieces, strict=True)
    firsts = np.cumsum([0, *(len(own.copies) for own in each)])
    units = Units(
        sparse.vstack([own.rows for own in each], "csr"),
        np.concatenate([own.residuals for own in each]),
        np.concatenate([own.owner + first for own, first in zip(each, firsts, strict=False)]),
        np.concatenate([own.copies for own in each]),
    )
    clusterings = [numbered(own.factorize()[0]) for _, own in pd.concat(labels).items()]
    return Sandwich(result, partial(replace, units), clusterings)


def _of_partition(
    bare: Result, observe: Observe, columns: list[str], observations: Any, part: Part
) -> tuple[Units, pd.DataFrame]:
    solution = replace(bare.solution, problem=bare.solution.problem.of_parts([part]))
    task = replace(bare.task, observations=observations)
    units, table = observe(replace(bare, task=task, solution=solution))
    labels = pd.DataFrame({name: table[name].array for name in columns})
    if not columns:
        return units, labels
    for name, own in labels.items():
        table.forbid(own.isna().to_numpy(), f"The cluster {name!r} is missing", "Fill it in.")
    codes = labels.groupby(columns, sort=False, observed=True).ngroup().to_numpy()
    joined = replace(units, owner=codes[units.owner], copies=np.ones(codes.max() + 1))
    return _condensed(joined), labels.drop_duplicates()


def _condensed(units: Units) -> Units:
    """A tall unit gives way to a few rows with the same information and score."""
    heights, widths = units.shapes
    is_tall = heights > 20 + widths.astype(float) ** 2 * len(units.owner) / max(units.rows.nnz, 1)
    pieces, order = [units.take(~is_tall[units.owner])], np.argsort(units.owner, kind="stable")
    for unit, stop in zip(np.flatnonzero(is_tall), heights.cumsum()[is_tall], strict=True):
        own, used = units.take(order[stop - heights[unit] : stop]), units.squares[[unit]]
        scale: Array = np.sqrt(used.data)
        rows = own.rows[:, used.indices] / scale
        sizes, axes = np.linalg.eigh((rows.T @ rows).toarray())
        roots, axes = np.sqrt(sizes[sizes > 1e-12]), axes[:, sizes > 1e-12]
        few = sparse.csr_array((axes * roots).T * scale) @ unit_rows(used.indices, used.shape[1])
        residuals = own.residuals @ rows @ axes / roots
        pieces.append(Units(few, residuals, np.full(len(roots), unit), units.copies))
    residuals, owner = (
        np.concatenate([getattr(p, n) for p in pieces]) for n in ("residuals", "owner")
    )
    return Units(sparse.vstack([own.rows for own in pieces], "csr"), residuals, owner, units.copies)
