"""A regression whose rows stay on the workers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, NoReturn

import dask
import numpy as np
import pandas as pd

from loglin.data.table import Table
from loglin.distributed.remote import RemotePart, RemoteProblem, fetch
from loglin.distributed.spread import SAMPLE, column_names, refuse_lost_numbers
from loglin.distributed.units import spread_sandwich
from loglin.engine.part import Part
from loglin.errors import DataError, ModelError
from loglin.fitting.options import Options
from loglin.fitting.regression import Regression
from loglin.formula.tree import Sum
from loglin.inference.result import Result
from loglin.inference.sandwich import Sandwich
from loglin.inference.units import Units, regression_units


def dask_regression(
    compile_on: Callable[[Table], Regression], data: Any, given: dict[str, Any], how: Options
) -> "SpreadRegression":
    """`given` has the weights, the offset and the eliminated columns."""
    keys = [
        name for pair in (*given.items(), ("cluster", how.cluster)) for name in column_names(*pair)
    ]
    sample = _first_rows(compile_on, data)
    if sample.compiled.tree.effects or how.method != "ml":
        raise ModelError(
            "Random terms and Firth's method need the rows in memory. Call .compute()."
        )
    variables = [*sample.compiled.variables.values(), sample.response]
    needed = dict.fromkeys([*keys, *(name for own in variables if own for name in own.columns)])
    partitions, shared = data[list(needed)].to_delayed(), dask.delayed(sample, traverse=False)
    examples = dask.compute(*(dask.delayed(_each_level)(shared, own, given) for own in partitions))
    head = sample.table.frame[list(needed)][sample.used]
    whole = compile_on(Table(pd.concat([head, *examples]), is_whole=False))
    refuse_lost_numbers(whole.compiled, whole.table)
    shared = dask.delayed(whole, traverse=False)
    remote = dask.persist(*(dask.delayed(_like)(shared, own, given) for own in partitions))
    facts = dask.compute(*(dask.delayed(_facts)(own) for own in remote))
    kept = [dask.delayed(own[0]) for own, (count, _) in zip(remote, facts, strict=True) if count]
    counts, dropped = zip(*facts, strict=True)
    own = {field.name: getattr(whole, field.name) for field in fields(whole)}
    return SpreadRegression(
        **own, remote=kept, count=sum(counts), lost=dropped[0].append(list(dropped[1:]))
    )


def _first_rows(compile_on: Callable[[Table], Regression], data: Any) -> Regression:
    """Compiled on part of the rows, which refuses a term such as `center(x)` that needs all."""
    heads = (
        own.map_partitions(lambda frame: frame.head(SAMPLE)).compute() for own in data.partitions
    )
    with suppress(DataError):
        return compile_on(Table(next(heads), is_whole=False))
    # The first partition may have no complete row.
    few = data.map_partitions(lambda frame: frame.head(max(SAMPLE // data.npartitions, 100)))
    return compile_on(Table(few.compute(), is_whole=False))


def _each_level(sample: Regression, frame: pd.DataFrame, given: dict[str, Any]) -> pd.DataFrame:
    table = Table(frame)
    rows = table.take(sample.complete(table, given["weights"], given["offset"]))
    variables = [own for own in (*sample.compiled.variables.values(), sample.response) if own]
    for own in (own for own in variables if len(rows) and not own.is_plain):
        own.check(rows)
    factors = [own.columns for own in variables if own.levels is not None]
    is_first = np.zeros(len(rows), dtype=bool)
    for columns in filter(None, [*factors, given["eliminate"]]):
        is_first |= ~rows.frame.duplicated(list(columns)).to_numpy()
    return rows.frame[is_first]


def _like(whole: Regression, frame: pd.DataFrame, given: dict[str, Any]) -> tuple[Any, pd.Index]:
    table = Table(frame)
    used = whole.complete(table, given["weights"], given["offset"])
    counts = used if given["weights"] is None else used & (table.weights(given["weights"]) > 0)
    own = whole.like(table, used, given["weights"], given["offset"]) if counts.any() else None
    return own, frame.index[~used]


def _facts(partition: tuple[Regression | None, pd.Index]) -> tuple[int, pd.Index]:
    return 0 if partition[0] is None else partition[0].size, partition[1]


def _units(result: Result) -> tuple[Units, Table]:
    own: Any = result.task.observations
    counted = np.flatnonzero(own.used)[result.parts[0].prior_weights()[0] > 0]
    return regression_units(result), own.table.take(counted)


@dataclass(frozen=True, eq=False, kw_only=True)
class SpreadRegression(Regression):
    """Its own fields hold a sample with every level in it; the rows are `remote`."""

    remote: Sequence[Any]
    count: int
    lost: pd.Index
    problem_type = RemoteProblem

    @property
    def size(self) -> int:
        return self.count

    @property
    def dropped(self) -> pd.Index:
        return self.lost

    def parts(self, tree: Sum, form: str) -> list[Part]:
        shared = dask.delayed((self.compiled, tree), traverse=False)
        return RemotePart.of([dask.delayed(_part)(own, shared, form) for own in self.remote])

    def sandwich(self, result: Result) -> Sandwich:
        return spread_sandwich(result, self.remote, _units)

    def batch_inputs(self) -> NoReturn:
        self.require_rows("A nonlinear model")

    def require_rows(self, what: str) -> NoReturn:
        raise ModelError(f"{what} needs the rows in memory. Call .compute() on the Dask frame.")

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"remote": fetch(*self.remote)}


def _part(own: Regression, model: tuple[Any, Sum], form: str) -> Part:
    return own.with_compiled(model[0]).parts(model[1], form)[0]
