"""The ratings at the end of a track, as the result of an estimator like any other."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from loglin.contests.cells import Cells
from loglin.contests.matches import Matches, Results, compile_design, seat
from loglin.contests.steps import as_step
from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.fitting.options import Options
from loglin.fitting.parameters import read_constraints
from loglin.ratings.design import owners, refuse_random_terms
from loglin.ratings.tracking import Opening, Plan, Run, overall_sets, run, unit_rise
from loglin.strengths.fitted import Maximised, Ratings, within_groups


@dataclass(frozen=True, eq=False)
class Tracked(Ratings):
    """Each run continues the one before it."""

    runs: tuple[Run, ...]
    search: Options = field(default_factory=Options)

    @classmethod
    def of(cls, cells: Cells, search: Options) -> "Tracked":
        """By the model's own step, with any other free parameters at their likelihood estimates."""
        matches, held = cells.matches, {}
        refuse_random_terms(matches, "A model with a step")
        names = matches.compiled.names
        is_free = np.isnan(read_constraints(names, matches.model.constrain)[0])
        if len(others := np.flatnonzero(is_free & (owners(matches) < 0))):
            values = Maximised.of(cells, search).estimates.parameters
            held = {names[k]: values[k] for k in others if np.isfinite(values[k])}
        return cls((run(matches, Plan(as_step(matches.model.step)), Opening(held)),))

    @property
    def last(self) -> Run:
        return self.runs[-1]

    @property
    def matches(self) -> Matches:
        return self._all_matches if self.runs[1:] else self.last.matches

    @cached_property
    def _all_matches(self) -> Matches:
        """Those of every run, with the last one's fixtures, among the last one's items."""
        last = self.last.matches
        tables = [*(each.matches.table for each in self.runs[:-1]), last.source]
        renamed = [t.frame.assign(**{name: t[name] for name in t.aliases}) for t in tables]
        frame = pd.concat(renamed)
        aliases = last.source.aliases
        source = Table(frame.assign(**{own: frame[name] for name, own in aliases.items()}), aliases)
        return last.like(source, Results.of(last.model, source))

    @cached_property
    def cells(self) -> Cells:  # type: ignore[override]
        return Cells.of(self.matches)

    @property
    def groups(self) -> Array:
        return self.last.groups

    @property
    def coefficients(self) -> Array:  # type: ignore[override]
        return self.last.coefficients + self.last.level * (self.last.owner >= 0)

    @property
    def estimator(self) -> NoReturn:
        raise ModelError(
            "A track's ratings are a path through the matches in their order, and no estimate from "
            "a set of them, so there is nothing to refit. history has what each match moved, and "
            "update(match).table() is the table after one more."
        )

    @cached_property
    def dispersion(self) -> float:
        """The family's own, or that of the forecasts' errors."""
        family = self.last.matches.model.distribution
        if family.dispersion:
            return family.dispersion
        mean = np.hstack([each.matches.response.means(each.predictor())[0] for each in self.runs])
        errors = np.concatenate([each.matches.observed.values()[0] for each in self.runs]) - mean
        sizes = np.concatenate([each.matches.sizes() for each in self.runs])
        return float(np.average(errors**2 / family.variance(mean), weights=sizes))

    def predict(self, fixtures: Table, items: Any = None) -> Array:
        """An unseen item is refused, unless the track was told how newcomers start."""
        last = self.last
        if last.plan.newcomer is None:
            return super().predict(fixtures, items)
        model, earlier = last.matches.model, last.matches
        seated = seat(model, fixtures, earlier.items.names.tolist())
        # Only its terms and its inputs are the fixtures' own.
        matches = replace(earlier, **compile_design(model, fixtures, *seated, earlier))
        known = pd.Series(last.coefficients, last.matches.compiled.names)
        values = known.reindex(matches.compiled.names).to_numpy(copy=True)
        for parameters in overall_sets(matches):
            new = parameters[np.isnan(values[parameters])]
            values[new] = last.plan.newcomer * unit_rise(matches)[new]
        found = matches.response.means(
            matches.predictor(matches.inputs).at(np.nan_to_num(values))[0]
        )
        known = last.matches.items.positions(matches.items.names)
        return within_groups(found, np.append(self.groups, np.nan)[known], matches.inputs)
