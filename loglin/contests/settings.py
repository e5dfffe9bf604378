"""The covariate values at which strengths and projections are read."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from loglin.contests.assembly import venue_indicators
from loglin.contests.matches import Matches
from loglin.contests.terms import Advantage
from loglin.data.table import Table, listing
from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.formula.columns import Holds
from loglin.formula.conditions import label_key
from loglin.formula.factors import Covariate, Inputs
from loglin.formula.random_terms import Times


class Settings(NamedTuple):
    """Combinations of covariate values, and the share of the matches that has each."""

    inputs: Inputs
    shares: Array

    def each(self, rows: int) -> Iterable[tuple[dict[str, Array], float]]:
        """Each combination's values, repeated for some rows, with its share."""
        for at, share in enumerate(self.shares):
            values = self.inputs.by_row.items()
            yield {k: np.broadcast_to(v[at], (rows, *v.shape[1:])) for k, v in values}, share


def settings(
    matches: Matches, at: Mapping[str, Any] | None, variables: Iterable[str] | None = None
) -> Settings:
    """The values in `at`; other factors as they occur, and other numbers at their mean.

    An indicator of home ground, as in `advantage(at_home)`, is 1 unless `at` says otherwise.
    A random walk is at its latest period, and a random factor at the population's mean.
    """
    compiled, table = matches.compiled, matches.table
    given = _by_model_name(matches, at)
    if variables is not None:
        compiled = replace(compiled, variables={k: compiled.variables[k] for k in variables})
    factors, needed = factor_columns(matches), compiled.required_columns
    varying = [name for name in needed if name in factors and name not in given]
    frame, shares = pd.DataFrame(index=[0]), np.ones(1)
    if varying:
        values = pd.DataFrame({name: table[name].array for name in varying})
        counts = (
            pd.Series(matches.sizes()).groupby([values[n] for n in varying], observed=True).sum()
        )
        frame, shares = counts.index.to_frame(index=False), counts.to_numpy() / counts.sum()
    for name in compiled.columns:
        if name in given:
            frame[name] = given[name]
        elif name in needed and name not in varying:
            frame[name] = np.average(table.numbers(name), weights=matches.sizes())
    inputs = compiled.read(Table(frame))
    for name in _venue_indicators(matches) & inputs.by_row.keys():
        if not given.keys() & compiled.variables[name].columns:
            inputs.by_row[name][:] = 1
    return Settings(inputs, shares)


def one_row(at: Mapping[str, Any] | None) -> Table:
    return Table(pd.DataFrame([at if isinstance(at, Mapping) else {}]))


def covariate_names(matches: Matches) -> dict[str, str]:
    """The model's name for each one that `at=` may use: the data's header, or its own."""
    columns = matches.compiled.columns
    return {matches.source.source(name): name for name in columns} | {n: n for n in columns}


def _by_model_name(matches: Matches, at: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(at, Mapping | None):
        raise ModelError(f"at= maps covariates to their values, as in at={{'season': {at!r}}}.")
    columns, known = matches.compiled.columns, covariate_names(matches)
    for name, value in (at or {}).items():
        if name not in known or np.ndim(value):
            raise ModelError(
                f"at= gives one value for each of some covariates, which {name!r}: {value!r} is "
                f"not. The model's covariates are: {listing(columns) or 'none'}."
            )
    return {known[name]: value for name, value in (at or {}).items()}


def factor_columns(matches: Matches) -> set[str]:
    """The columns that have levels and so no mean."""
    variables = matches.compiled.variables.values()
    return {
        name
        for variable in variables
        for name in variable.columns
        if (
            not variable.are_dates
            if isinstance(variable, Times)
            else variable.levels is not None or variable.kinds[name] is not Holds.NUMBERS
        )
    }


def matching_rows(
    matches: Matches, at: Mapping[str, Any] | None, whole: Matches | None = None
) -> Array:
    """The matches whose factors have the levels in `at`; all of them, if none of `whole` has."""
    chosen = at_levels(matches, at)
    return chosen if (chosen if whole is None else at_levels(whole, at)).any() else ~chosen


def at_levels(matches: Matches, at: Mapping[str, Any] | None, rows: Table | None = None) -> Array:
    """Which of the played matches, or of other rows, have those levels."""
    chosen = np.ones(matches.inputs.rows if rows is None else len(rows), dtype=bool)
    rows, given = matches.table if rows is None else rows, _by_model_name(matches, at)
    for name in given.keys() & factor_columns(matches):
        codes, levels = pd.factorize(rows[name])
        wanted = pd.Series([*map(label_key, levels)]) == label_key(given[name])
        chosen &= np.append(wanted, False)[codes]
    return chosen


def _venue_indicators(matches: Matches) -> set[str]:
    variables, system = matches.compiled.variables, matches.model.system
    named = venue_indicators(system) if system else set()
    keys = {key for key, variable in variables.items() if variable.name in named}
    for term in matches.compiled.tree.every_linear:
        for factor, _ in term.factors:
            own = factor.covariate if isinstance(factor, Advantage) else factor
            is_venue = own is not factor or term.owner == "advantage"
            keys |= {own.variable.key} if is_venue and isinstance(own, Covariate) else set()
    return {key for key in keys if np.isin(matches.inputs.by_row[key], (-1, 0, 1)).all()}
