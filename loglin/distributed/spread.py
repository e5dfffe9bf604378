"""The cells of a Dask data frame: pooled into memory if they can be, else left on the workers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, NoReturn

import dask
import numpy as np
import pandas as pd

from loglin.contests.by_match import match_units
from loglin.contests.cells import Cells
from loglin.contests.declaration import Declaration
from loglin.contests.lineups import Seats
from loglin.contests.matches import Matches, Results, compile_matches
from loglin.contests.measures import columns_of
from loglin.contests.observed import Numbers
from loglin.contests.settings import factor_columns, matching_rows
from loglin.data.table import Table, listing
from loglin.distributed.pooling import REPEATS, Pooling
from loglin.distributed.remote import RemotePart, RemoteProblem, fetch
from loglin.distributed.units import spread_sandwich
from loglin.engine.arrays import Array
from loglin.engine.part import Part
from loglin.errors import DataError, FormulaError, ModelError
from loglin.fitting.options import Options
from loglin.formula.compiler import Compiled
from loglin.formula.factors import Inputs
from loglin.formula.tree import Sum
from loglin.inference.result import Result
from loglin.inference.sandwich import Sandwich
from loglin.inference.units import Units

# A covariate with more values than this in one partition prevents pooling.
MOST_VALUES = 50
SAMPLE = 100_000
MOST_LEVELS = 1000
NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")


def dask_cells(
    model: Declaration, data: Any, columns: Mapping[str, str] | None, how: Options
) -> Cells:
    aliases = dict(columns or {})
    sample = _first_matches(model, data, aliases)
    options = {"weights": model.weights, "influence": model.influence, "cluster": how.cluster}
    if any(isinstance(side, Seats) for side in model.sides):
        raise ModelError("Rankings and sides of several hardly pool. Pass the frame's compute().")
    keys = [*model.sides, *(name for pair in options.items() for name in column_names(*pair))]
    numbers = set(sample.compiled.columns) - factor_columns(sample) - set(keys)
    averaged = [name for name in numbers if sample.table[name].nunique() > MOST_VALUES]
    averaged += [] if model.response.pools else model.response.columns(sample.source)
    exact = [
        name for name in dict.fromkeys([*keys, *sample.compiled.columns]) if name not in averaged
    ]

    results = [name for block in model.layout.blocks for name in block.columns]
    results += [name for own in model.response.measures for name in columns_of(own)]
    needed = dict.fromkeys(map(sample.source.source, [*exact, *averaged, *results]))
    partitions = data[list(needed)].to_delayed()
    variables = list(sample.compiled.variables.values())
    variables += [sample.observed.measure] if isinstance(sample.observed, Numbers) else []
    doubtful = [variable for variable in variables if not variable.is_plain]
    kinds = Pooling(model, aliases, exact, averaged, doubtful).of(partitions)
    cells = Cells.of(compile_matches(model, kinds, kinds.numbers(REPEATS)))
    refuse_lost_numbers(cells.compiled, cells.matches.table)
    if not averaged:
        return cells
    known = dask.delayed(cells.matches, traverse=False)
    remote = dask.persist(*(dask.delayed(_partition_cells)(known, frame) for frame in partitions))
    filled = dask.compute(*(dask.delayed(bool)(each) for each in remote))
    remote = [each for each, has_matches in zip(remote, filled, strict=True) if has_matches]
    schedule = {field.name: getattr(cells, field.name) for field in fields(cells)}
    return SpreadCells(**schedule, remote=remote, averaged=averaged)


def column_names(option: str, given: Any) -> list[str]:
    names = [] if given is None else [given] if isinstance(given, str) else given
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise ModelError(f"With a Dask frame, {option} must be a column name.")
    return list(names)


def _first_matches(model: Declaration, data: Any, aliases: Mapping[str, str]) -> Matches:
    """Compiled on part of the rows, which refuses a term such as `center(x)` that needs all."""
    for partition in data.partitions:
        head = partition.map_partitions(lambda frame: frame.head(SAMPLE)).compute()
        table = Table(head, aliases, is_whole=False)
        if Results.of(model, table).played.sum() > 1:
            break
    else:
        raise DataError("No partition of the Dask frame has two matches with a result.")
    with suppress(FormulaError):
        return compile_matches(model, table)
    # The formula may name a level that only another partition has.
    examples = (dask.delayed(_each_level)(model, aliases, frame) for frame in data.to_delayed())
    return compile_matches(model, replace(table, frame=pd.concat([head, *dask.compute(*examples)])))


def _each_level(model: Declaration, aliases: Mapping[str, str], frame: pd.DataFrame) -> Any:
    table = Table(frame, aliases)
    table = table.take(Results.of(model, table).played)
    is_first = np.zeros(len(table), dtype=bool)
    for name in (name for name in [*frame, *aliases] if name in table and name in model.formula):
        is_first[np.flatnonzero(~table[name].duplicated())[:MOST_LEVELS]] = True
    return table.frame[is_first]


def refuse_lost_numbers(compiled: Compiled, table: Table) -> None:
    """Dask makes text of a column of Python objects, which in memory might be a covariate."""
    for variable in compiled.variables.values():
        if variable.levels is None or variable.columns != [variable.key]:
            continue
        converted = table[variable.key].dtype == "string[pyarrow]"
        if converted and all(NUMBER.fullmatch(str(level)) for level in variable.levels):
            raise DataError(
                f"Column {variable.key!r} holds numbers as text, which Dask may have made of them. "
                f"Write C({variable.key}) for a factor, or convert it with .astype(float)."
            )


def _partition_cells(known: Matches, frame: Any) -> Cells | None:
    source = Table(frame, known.source.aliases)
    results = Results.of(known.model, source)
    return Cells.of(known.like(source, results)) if results.played.any() else None


def _units(result: Result) -> tuple[Units, Table]:
    cells: Any = result.task.observations
    return match_units(cells, result, False), cells.matches.table


@dataclass(frozen=True, eq=False)
class SpreadCells(Cells):
    """Its fields describe the schedule, with some covariates `averaged`; the cells are `remote`."""

    remote: Sequence[Any]
    averaged: Sequence[str]
    problem_type = RemoteProblem

    def data_parts(self, tree: Sum, form: str) -> list[Part]:
        if self.matches.response.measures:
            self.require_matches("A block of counts or numbers")
        shared = dask.delayed(tree, traverse=False)
        return RemotePart.of(
            [dask.delayed(Cells.part)(c, shared, form, slice(None)) for c in self.remote]
        )

    def pieces(self, at: Mapping[str, Any] | None) -> Iterator[tuple[Inputs, Array, Array]]:
        for remote in self.remote:
            cells = fetch(remote)[0] if dask.is_dask_collection(remote) else remote
            sizes = cells.sizes(matching_rows(cells.matches, at, self.matches))
            yield cells.inputs, sizes, cells.amounts()

    def sandwich(self, result: Result) -> Sandwich:
        is_counted = any(block.is_counted for block in self.matches.layout.blocks)
        if is_counted and result.task.search.cluster is None:
            self.require_matches("Splitting counts into matches, for robust errors,")
        return spread_sandwich(result, self.remote, _units)

    def edges(self) -> None:
        return None

    def batch_inputs(self) -> NoReturn:
        self.require_matches("A term such as Mult")

    def require_matches(self, what: str) -> NoReturn:
        raise ModelError(
            f"{what} needs the matches in memory, and {listing(self.averaged)} kept these from "
            "pooling. Round it, or call .compute() on the Dask frame."
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"remote": fetch(*self.remote)}
