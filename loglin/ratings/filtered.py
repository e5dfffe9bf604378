"""A filter's run through some matches, as the result of an estimator like any other."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from loglin.contests.cells import Cells
from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.settings import one_row
from loglin.data.table import Table, listing
from loglin.engine.arrays import Array, Sparse, quadratic_forms
from loglin.engine.effects import RandomEffects
from loglin.engine.part import LOG_OF_NOTHING
from loglin.errors import DataError, ModelError
from loglin.fitting.parameters import given_values, read_constraints
from loglin.formula.random_calls import check_values
from loglin.formula.random_terms import Times
from loglin.formula.tree import with_effects
from loglin.ratings.filtering import Filter, Passage
from loglin.ratings.states import Holders, Knowledge, at_latest
from loglin.ratings.timeline import Timeline
from loglin.ratings.tracked import Tracked
from loglin.ratings.tracking import Plan
from loglin.strengths.fitted import Fitted
from loglin.strengths.overall import strength_rows

DISPERSION = "dispersion"


@dataclass(frozen=True, eq=False)
class Learned:
    """What a pass through some matches found. It answers as a `Run` does.

    Attributes:
        filter: The matches, ready for a pass.
        known: After the last match.
        links: Pairs of items that earlier runs linked.
    """

    filter: Any
    plan: Plan
    timeline: Timeline
    effects: tuple[RandomEffects, ...]
    dispersion: float
    known: Knowledge
    links: Lineups
    level = 0.0

    def __getstate__(self) -> dict[str, Any]:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return own | {"filter": replace(self.filter)}

    @cached_property
    def matches(self) -> Matches:
        matches = self.filter.matches
        change = with_effects(tuple(at_latest(each, self.known) for each in self.effects))
        return replace(matches, compiled=matches.compiled.mapped(change))

    @property
    def times(self) -> Array:
        return self.filter.times

    @property
    def coefficients(self) -> Array:
        return self.known.values

    @property
    def owner(self) -> Array:
        return self.filter.holders.holder

    @cached_property
    def groups(self) -> Array:
        return self.matches.groups(
            Lineups(*np.hstack([self.links.stacked(), self.met().stacked()]))
        )

    def met(self) -> Lineups:
        return self.matches.lineups.links()


@dataclass(frozen=True, eq=False)
class FilterRun(Learned):
    filter: Filter
    passage: Passage

    @property
    def held(self) -> Array:
        return np.where(self.matches.compiled.is_random, 0, self.known.values)

    @cached_property
    def _forecasts(self) -> Array:
        return self.filter.averages(self.held, self.passage)

    def predictor(self) -> Array:
        """What gives each match's forecast."""
        family = self.matches.model.distribution
        with np.errstate(divide="ignore"):
            return np.maximum(family.link.link(self._forecasts), LOG_OF_NOTHING)

    def leads(self) -> Array:
        """By row: the first side's rating less the second's, before the match."""
        self.matches.lineups.require_single()
        leads = np.empty(self.timeline.count)
        leads[self.filter.order] = self.paths()[0] @ [1, -1]
        return leads

    def paths(self) -> tuple[Array, Array, Array]:
        """Matches in order of time, by seats: the rating before, that after, and its error."""
        matches, paths = self.matches, self.passage.paths
        held = (strength_rows(matches) @ self.held)[
            matches.lineups.take(self.filter.order).everyone()
        ]
        if not paths.shape[1]:
            return held, held, 0 * held
        return held + paths[..., 0], held + paths[..., 1], np.sqrt(paths[..., 2])


@dataclass(frozen=True, eq=False)
class Filtered(Tracked):
    runs: tuple[FilterRun, ...]  # type: ignore[assignment]

    @property
    def dispersion(self) -> float:
        return self.runs[-1].dispersion

    predict = Fitted.predict

    def refuse_past(self, asked: Table | Mapping[str, Any] | None) -> None:
        table = asked if isinstance(asked, Table) else one_row(asked)
        table = replace(table, aliases=self.last.matches.source.aliases)
        cure = "forecasts and history have what it knew then, and model.fit rates any time."
        for clock in _clocks(self.last.matches):
            is_past = clock.read(table) < clock.latest
            problem = f"{clock.name} is before the filter's last match"
            if is_past.any() and not isinstance(asked, Table):
                raise DataError(f"In at=, {problem}. {cure}")
            table.forbid(is_past, problem, f"{cure} Give a postponed fixture its new date.")

    def random_variances(self, rows: Sparse) -> Array:
        return quadratic_forms(rows, self.runs[-1].known.covariance).clip(0)

    variances = random_variances

    def covariance_of(self, chosen: Array) -> Array:
        return self.runs[-1].known.covariance[chosen][:, chosen].toarray()


def _clocks(matches: Matches) -> list[Times]:
    return [own for own in matches.compiled.variables.values() if isinstance(own, Times)]


def ordered(matches: Matches, plan: Plan, earlier: Any) -> tuple[Timeline, Array]:
    """By the terms' own time, unless the plan names another."""
    clocks, table = _clocks(matches), matches.table
    time = plan.time or next((own.name for own in clocks if own.name in own.columns), None)
    timeline = Timeline.of(table, time, plan.dayfirst, None, earlier.timeline if earlier else None)
    order = np.arange(len(table))[timeline.rows(slice(None))]
    for clock in clocks:
        times = matches.inputs.by_row[clock.key][order]
        is_back = np.zeros(len(order), dtype=bool)
        is_back[order] = np.diff(times, prepend=earlier.times[-1] if earlier else times[0]) < 0
        cure = "Put the matches in order of it, or name it in time=."
        table.forbid(is_back, f"{clock.name} goes back", cure)
    return timeline, order


def given_state(
    matches: Matches, moving: Array, held: Mapping[str, float], random: Mapping[str, float]
) -> tuple[Array, tuple[RandomEffects, ...], float]:
    """The parameters, distributions and dispersion: from the model, unless they are given."""
    compiled, model = matches.compiled, matches.model
    (fixed, tied), moving = (
        read_constraints(compiled.names, model.constrain),
        moving | compiled.is_random,
    )
    is_tied = tied and moving[tied.rows.indices].any()
    if is_tied or not np.isnan(fixed[compiled.is_random]).all():
        raise ModelError("track can't hold what it moves to a constraint. Drop that one.")
    given = given_values(compiled.names, dict(held), "params")
    values = np.where(np.isnan(given) | moving, fixed, given)
    values = np.where(np.isnan(values) & moving, np.nan_to_num(given) * ~compiled.is_random, values)
    effects = tuple(
        replace(
            each,
            found=np.array([random.get(*own) for own in zip(each.names, each.given, strict=True)]),
        )
        for each in compiled.tree.effects
    )
    dispersion = model.distribution.dispersion or {**(model.random or {}), **random}.get(DISPERSION)
    lacking = [name for e in effects for name in np.array(e.names)[np.isnan(e.values)]]
    lacking += [compiled.names[k] for k in np.flatnonzero(np.isnan(values))]
    if lacking := lacking + [DISPERSION] * (not dispersion):
        raise ModelError(
            f"track moves only the {'random effects' if effects else 'strengths'}, and needs "
            f"values for {listing(lacking, 6)}. Use the model that model.tune(data) returns; or "
            "pass params=, as a fit to earlier matches or as a mapping from those names to numbers."
        )
    assert dispersion
    for each in effects:
        check_values(replace(each, given=each.values))
    return values, effects, dispersion


def carried(
    known: Knowledge, holders: Holders, matches: Matches, earlier: Any
) -> tuple[Knowledge, Lineups]:
    """With what an earlier run learned; and pairs of the items that it linked."""
    if not earlier:
        return known, Lineups.none(0)
    places = matches.items.positions(earlier.matches.items.names)
    firsts = np.unique(earlier.groups, return_index=True)[1]
    return known.after(earlier.known, holders.holder >= 0), Lineups(
        places, places[firsts[earlier.groups]]
    )


def run_filter(
    matches: Matches,
    plan: Plan,
    held: Mapping[str, float],
    random: Mapping[str, float],
    earlier: FilterRun | None,
) -> FilterRun:
    compiled, model = matches.compiled, matches.model
    timeline, order = ordered(matches, plan, earlier)
    values, effects, dispersion = given_state(matches, compiled.is_random, held, random)
    own = Filter.of(matches, order, values, plan.compiled)
    if model.system or model.has_gaps:
        pooled = Cells.of(matches)
        pooled.check(values, True)
        pooled.data_parts(compiled.tree, "auto")
    prior = own.holders.prior(compiled.names, values, effects)
    known, links = carried(prior, own.holders, matches, earlier)
    known, passage = own.run(known, effects, dispersion)
    return FilterRun(own, plan, timeline, effects, dispersion, known, links, passage)
