"""Structural parameters estimated over several seasons, each with its own strengths."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from loglin.contests.declaration import Declaration
from loglin.contests.matches import Matches, compile_matches
from loglin.contests.terms import strength_terms
from loglin.data.table import Table, listing
from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.fitting.parameters import read_constraints
from loglin.formula.conditions import condition_columns
from loglin.progress import progress
from loglin.ratings.estimation import estimate, limit_refits
from loglin.reports.summary import Report, Summary
from loglin.strengths.fitted import Fitted, Maximised


def structural_table(fitted: Fitted) -> pd.DataFrame:
    """The parameters that belong to no item, and are not random effects."""
    compiled = fitted.matches.compiled
    chosen = np.flatnonzero(~(fitted.matches.is_strength() | compiled.is_random))
    values, errors = fitted.parameters[chosen], np.full(len(chosen), np.nan)
    if isinstance(fitted, Maximised):
        errors = fitted.estimates.standard_errors(chosen)
    index = pd.Index(compiled.names, name="parameter")[chosen]
    return pd.DataFrame({"estimate": values, "se": errors}, index)


def over_seasons(
    model: Declaration, source: Table, by: str, method: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The combined estimates with their errors, and each season's own estimates."""
    if method not in ("pooled", "mean"):
        raise ModelError(f"method is {method!r}. Use 'pooled' or 'mean'.")
    if method == "pooled" and model.estimator != "likelihood":
        raise ModelError(
            f"Pooling adds up the seasons' log-likelihoods, and the {model.estimator} estimator "
            "maximises none. Pass method='mean'."
        )
    matches = compile_matches(model, source)
    season, labels = levels_of(matches.table, by)
    limit_refits(len(labels), len(season) // len(labels), f"Is {by!r} the column of seasons?")
    each = [
        structural_table(estimate(model, matches.table.take(season == k)))
        for k in progress(range(len(labels)), "Seasons")
    ]
    values, errors = (
        pd.DataFrame([table[column] for table in each], labels) for column in ("estimate", "se")
    )
    if method == "pooled":
        return structural_table(_pooled(matches, season)), values
    with np.errstate(invalid="ignore"):
        mean = values.mean(skipna=False)
    error = (errors**2).sum(skipna=False) ** 0.5 / len(labels)
    return pd.DataFrame({"estimate": mean, "se": error}), values


def levels_of(table: Table, name: str) -> tuple[Array, pd.Index]:
    codes, labels = pd.factorize(table[name])
    table.forbid(codes < 0, f"Column {table.source(name)!r} is blank", "Fill it in.")
    return codes, pd.Index(labels, name=name)


def _pooled(matches: Matches, season: Array) -> Fitted:
    """One fit, in which each team of each season is an item."""
    model, table, count = matches.model, matches.table, len(matches.items)
    if not strength_terms(matches.compiled.tree):
        return estimate(model, table)
    _refuse_constrained_items(matches)
    frame, seasons = table.frame.copy(), season.max() + 1
    numbers = season * count + matches.lineups.stacked()
    for side, own in zip(model.sides, numbers, strict=True):
        frame[table.source(side)] = _names(own)
    for name in _columns_naming_items(model):
        item = matches.items.positions(table[name])
        frame[table.source(name)] = np.where(item < 0, table[name], _names(season * count + item))
    everyone = pd.Index(_names(np.arange(seasons * count)))
    priors = list(model.priors)
    for k, prior in enumerate(priors):
        if prior.centre is not None:
            centres = np.tile(prior.centres(matches.items), seasons)
            priors[k] = replace(prior, centre=pd.Series(centres, everyone))
    traits = None
    if matches.traits:
        traits = pd.concat([matches.items.rows_of(model.items).frame] * seasons).set_axis(everyone)
    return estimate(replace(model, prior=priors, items=traits), Table(frame, table.aliases))


def _refuse_constrained_items(matches: Matches) -> None:
    names = matches.compiled.names
    fixed, tied = read_constraints(names, matches.model.constrain)
    constrained = [*np.flatnonzero(~np.isnan(fixed)), *(tied.rows.indices if tied else ())]
    own = np.intersect1d(constrained, np.flatnonzero(matches.is_strength()))
    if len(own):
        raise ModelError(
            f"constrain names {names[int(own[0])]}, which each season has its own of. Leave it "
            "out, or use method='mean'."
        )


def _names(numbers: Array) -> Array:
    return np.char.add("item ", numbers.astype(str)).astype(object)


def _columns_naming_items(model: Declaration) -> set[str]:
    """Such as `winner`, in the condition `winner == home`."""
    used = (set(condition_columns(o.condition)) for o in model.layout.outcomes if o.condition)
    sides = set(model.sides)
    return {name for columns in used if columns & sides for name in columns - sides}


def with_fixed(constrain: Any, values: Mapping[str, float]) -> Any:
    """A model's constraints, and more."""
    if constrain is None or isinstance(constrain, Mapping | pd.Series):
        return dict({} if constrain is None else constrain) | dict(values)
    earlier = [constrain] if isinstance(constrain, str) else list(constrain)
    return earlier + [f"`{name}` = {value!r}" for name, value in values.items()]


@dataclass(frozen=True, eq=False, repr=False)
class Structure(Report):
    """Structural parameters estimated over several seasons.

    Attributes:
        table: By parameter: `estimate` and `se`.
        seasons: Each season's own estimates.
        model: The model with the parameters fixed at `table`'s finite estimates.
        method: "pooled" or "mean".
    """

    table: pd.DataFrame
    seasons: pd.DataFrame
    model: Any
    method: str

    def summary(self) -> Summary:
        """The estimates, and which of them could not be fixed."""
        facts = {"Method": self.method, "Seasons": str(len(self.seasons))}
        notes, has_errors = [], self.model.estimator == "likelihood"
        if len(free := self.table.index[self.table["se" if has_errors else "estimate"].isna()]):
            can_pool = has_errors and self.method == "mean"
            cure = " Pooling needs fewer matches of each kind." * can_pool
            notes.append(f"Left free, having no finite estimate: {listing(free)}.{cure}")
        return Summary("Structural parameters", facts, {"Estimates": self.table}, notes)
