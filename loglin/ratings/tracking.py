"""One gradient step a match: Elo's method, for any model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from loglin.contests.cells import Cells
from loglin.contests.lineups import Lineups, largest_first
from loglin.contests.matches import Matches
from loglin.contests.steps import NAMED, Constant, Step, as_step, require_number
from loglin.data.table import listing
from loglin.engine.arrays import Array
from loglin.errors import LimitError, ModelError
from loglin.fitting.parameters import given_values, read_constraints
from loglin.progress import progress
from loglin.ratings.design import CurvedRatings, RatingDesign, owners
from loglin.ratings.kernels import should_compile
from loglin.ratings.sweep import Sweep, batches, is_least_squares
from loglin.ratings.timeline import Timeline
from loglin.ratings.waves import SingleMatches
from loglin.strengths.overall import strength_rows

MOST_PASSES = 100_000
ELO_STEP = 0.1
# Between equals, this moves log m as far as ELO_STEP moves a strength.
MARKOV_STEP = 0.05


@dataclass(frozen=True)
class Plan:
    """The options of `Model.track`, with ratings on the log scale.

    Attributes:
        step_unit: What a step is divided by to put it on the log scale.
    """

    step: Step | None = None
    step_unit: float = 1.0
    time: str | None = None
    dayfirst: bool | None = None
    season: str | None = None
    shrink: float = 0.0
    newcomer: float | None = None
    passes: int = 1
    scale: str = "log"
    compiled: bool | None = None

    def __post_init__(self) -> None:
        require_number("shrink", self.shrink, 0, 1)
        if self.shrink and self.season is None:
            raise ModelError("shrink acts between seasons. Name their column in season=.")
        if not isinstance(self.passes, Integral) or self.passes < 1:
            raise ModelError(f"passes is {self.passes!r}, but must be a count from 1 up.")
        if self.passes > MOST_PASSES:
            raise LimitError(
                f"passes is {self.passes:,}; the limit is {MOST_PASSES:,}. For the ratings that "
                "many passes approach, use fit."
            )
        if not all(isinstance(name, str | None) for name in (self.time, self.season)):
            raise ModelError("time and season are the names of columns.")


@dataclass(frozen=True, eq=False)
class Opening:
    """What is known before the first match.

    Attributes:
        values: Parameters by name: ratings to move, and others to hold.
        ratings: Strengths by item, for the ratings that `values` lacks.
        groups: By item, which of those ratings compare with each other, if not all.
        earlier: The run that this one continues.
    """

    values: Mapping[str, float] = field(default_factory=dict)
    ratings: pd.Series | None = None
    groups: pd.Series | None = None
    earlier: "Run | None" = None


@dataclass(frozen=True, eq=False)
class Run:
    """The ratings' way through some matches. What follows from it is worked out when asked for.

    Attributes:
        coefficients: All parameters after the last match.
        before: For each batch, matches by slots: the ratings from which they were forecast.
        paths: The same before and after each match of the last pass.
        is_founding: Whether items that appear now still count as there from the beginning.
        links: For each item, and last for the newcomers' rating: what it was comparable with
            before the first match.
    """

    matches: Matches
    plan: Plan
    timeline: Timeline
    step: Step
    coefficients: Array
    past_experience: Array
    before: list[Array]
    paths: list[tuple[Array, Array]]
    is_founding: bool
    links: Array

    @cached_property
    def owner(self) -> Array:
        return owners(self.matches)

    @cached_property
    def experience(self) -> Array:
        """How many matches each item has played, in this run and those that it continues."""
        sizes, count = self.matches.sizes(), len(self.matches.items)
        return self.past_experience + self.matches.lineups.totals(sizes, count).sum(axis=0)

    @cached_property
    def parts(self) -> Array:
        """The `links` after the last match."""
        count = len(self.links)
        met = np.append(self.matches.lineups.groups(count - 1), count)
        # Each is joined to the first of those that it was linked with, and of those that it met.
        found = (
            np.unique(each, return_index=True, return_inverse=True) for each in (self.links, met)
        )
        firsts = np.concatenate([first[label] for _, first, label in found])
        return Lineups(np.tile(np.arange(count), 2), firsts).groups(count)

    @cached_property
    def groups(self) -> Array:
        return largest_first(np.unique(self.parts[:-1], return_inverse=True)[1])

    @cached_property
    def held_strength(self) -> Array:
        """What the parameters that don't move, such as traits, add to each item's strength."""
        return strength_rows(self.matches) @ np.where(self.owner < 0, self.coefficients, 0)

    @property
    def level(self) -> float:
        """What to add to the ratings to report them: Markov's masses sum to 1."""
        is_markov = self.matches.model.rates_by_mass
        return -float(logsumexp(self.coefficients[self.owner >= 0])) if is_markov else 0.0

    def designs(self) -> Iterator[tuple[Array | slice, RatingDesign]]:
        """The rows and the design of each batch."""
        for span in self.timeline.spans():
            for rows in map(self.timeline.rows, batches(self.matches, *span)):
                inputs = self.matches.inputs.take(rows)
                yield rows, RatingDesign.of(self.matches, inputs, self.coefficients, self.owner)

    def leads(self) -> Array:
        """By row: the first side's rating less the second's, before the match."""
        leads, overall = np.zeros(self.timeline.count), overall_sets(self.matches)
        for (rows, design), before in zip(self.designs(), self.before, strict=True):
            slots = np.unique(design.index[0], return_index=True)[1]
            signs = (1 - 2 * np.array(design.sides(self.owner))) * np.isin(design.index[0], overall)
            leads[rows] = before[:, slots] @ signs[slots]
        return leads + [1, -1] @ self.held_strength[self.matches.lineups.stacked()]

    def predictor(self) -> Array:
        """Outcomes by matches, as it stood before each match."""
        eta = np.empty(self.matches.inputs.shape)
        for (rows, design), ratings in zip(self.designs(), self.before, strict=True):
            eta[:, rows] = design.at(ratings)
        return eta


def run(matches: Matches, plan: Plan, opening: Opening) -> Run:
    earlier, owner = opening.earlier, owners(matches)
    timeline = Timeline.of(
        matches.table, plan.time, plan.dayfirst, plan.season, earlier.timeline if earlier else None
    )
    is_founding = earlier.is_founding if earlier else plan.season is not None
    coefficients, free, rated = _opening_values(matches, opening, owner)
    is_founding &= earlier is not None or not rated.any()
    arrivals = ~rated
    if is_founding:
        arrivals &= ~_playing(matches, timeline.rows(slice(*timeline.spans()[0])))
    for parameters in overall_sets(matches):
        own = parameters[arrivals & free[parameters]]
        coefficients[own] = plan.newcomer * unit_rise(matches)[own] if plan.newcomer else 0

    experience = np.zeros(len(matches.items))
    if earlier:
        experience[matches.items.positions(earlier.matches.items.names)] = earlier.experience
    is_continued = earlier and not earlier.plan.step
    step = plan.step or (earlier.step if earlier and is_continued else None)
    step = step or _default_step(matches, np.where(owner < 0, coefficients, 0), owner, timeline)
    if matches.model.system or matches.model.has_gaps:
        # What a fit would refuse: an impossible result, or probabilities that are none.
        pooled = Cells.of(matches)
        pooled.check(coefficients, True)
        pooled.data_parts(matches.compiled.tree, "auto")
    steps = _step_sizes(step, matches, timeline, experience) / plan.step_unit
    cells = matches.inputs.rows * matches.layout.size * plan.passes
    sweep = Sweep(matches, owner, free, should_compile(plan.compiled, cells))
    paths = _one_pass(sweep, timeline, plan.shrink, steps, coefficients, rated)
    # Later passes have seen the results, so only the first can forecast.
    before = [ratings for ratings, _ in paths]
    for _ in range(plan.passes - 1):
        paths = _one_pass(sweep, timeline, plan.shrink, steps, coefficients, rated | True)
    is_founding &= not timeline.seasons
    links = _links(matches, opening, rated, arrivals & (plan.newcomer is not None))
    state = coefficients, experience, before, paths, is_founding, links
    return Run(matches, plan, timeline, step, *state)


def _links(matches: Matches, opening: Opening, rated: Array, placed: Array) -> Array:
    """Given ratings share a scale. So do those `placed` at the rating declared for newcomers."""
    count, earlier = len(rated), opening.earlier
    links = np.where(np.append(rated, True), 0, np.arange(1, count + 2))
    if earlier:
        known = matches.items.positions(earlier.matches.items.names)
        links[np.append(known, count)] = -earlier.parts
    elif opening.groups is not None:
        links[matches.items.positions(opening.groups.index)] = 1 - opening.groups.to_numpy()
    links[np.flatnonzero(placed)] = links[-1]
    return links


def overall_sets(matches: Matches) -> list[Array]:
    """The parameters that make up an item's rating: `strength[...]`, or else every main set."""
    levels = [each for each in matches.sets if each.is_level and each.sign > 0]
    main = [each for each in levels if each.is_main] or levels or matches.sets
    return [each.parameters for each in [s for s in main if s.name == "strength"] or main]


def unit_rise(matches: Matches) -> Array:
    """A change in those parameters that adds 1 to every item's rating."""
    rise = np.zeros(matches.compiled.size)
    rise[np.concatenate(overall_sets(matches))] = 1
    return rise / (strength_rows(matches) @ rise).mean() if matches.model.system else rise


def _opening_values(matches: Matches, opening: Opening, owner: Array) -> tuple[Array, Array, Array]:
    """The coefficients, which of them are free to move, and which items have a rating."""
    names = matches.compiled.names
    fixed, tied = read_constraints(names, matches.model.constrain)
    if tied and (owner[tied.rows.indices] >= 0).any():
        raise ModelError("track can't keep strengths tied together. Drop that constraint.")
    given = given_values(names, dict(opening.values), "params")
    if opening.ratings is not None:
        positions, sets = matches.items.positions(opening.ratings.index), overall_sets(matches)
        # A rating is the whole of an item's strength, of which traits and the like are a part.
        rows, others = strength_rows(matches)[positions], np.where(np.isnan(given), fixed, given)
        others[np.concatenate(sets)] = 0
        rest = opening.ratings.to_numpy() - rows @ np.nan_to_num(others)
        share = rows[:, np.concatenate(sets)].sum(axis=1)
        for parameters in sets:
            given[parameters[positions]] = rest / np.where(share == 0, 1, share)
    rated = np.bincount(owner[~np.isnan(given) & (owner >= 0)], minlength=len(matches.items)) > 0
    if matches.model.rates_by_mass and rated.any() and not opening.earlier:
        # A mean mass of 1 lets newcomers join as average.
        known = ~np.isnan(given) & (owner >= 0)
        given[known] -= logsumexp(given[known], b=1 / known.sum())
    free = (owner >= 0) & np.isnan(fixed)
    values = np.where(np.isnan(given) | ((owner >= 0) & ~free), fixed, given)
    if (lacking := np.isnan(values) & (owner < 0)).any():
        raise ModelError(
            f"track moves only the strengths, and needs values for "
            f"{listing(np.array(names)[lacking], 8)}. Pass params=, as a fit to earlier matches or "
            "as a mapping from those names to numbers."
        )
    return np.nan_to_num(values), free, rated


def _playing(matches: Matches, rows: Array | slice) -> Array:
    return matches.lineups.take(rows).playing(len(matches.items))


def _default_step(matches: Matches, equals: Array, owner: Array, timeline: Timeline) -> Step:
    design = RatingDesign.of(matches, matches.inputs.take(slice(1)), equals, owner)
    if isinstance(design, CurvedRatings):
        # Between equals, Elo's step is this share of the inverse of a match's information.
        first = int(np.arange(timeline.count)[timeline.rows(slice(1))][0])
        information = SingleMatches(matches).information(first, equals)[owner >= 0]
        return as_step(float(ELO_STEP / 4 / (information.max() or 0.25)))
    if not matches.layout.blocks:
        return (
            NAMED["exact"]
            if is_least_squares(matches) and matches.lineups.is_single
            else as_step(ELO_STEP)
        )
    if matches.model.rates_by_mass:
        return as_step(MARKOV_STEP)
    result = next(iter(matches.layout.slices.values()))
    stake = (
        max(
            float(
                np.ptp(slot.entries()[result, 0] if matches.model.system else slot.loading[result])
            )
            for slot in design.slots
        )
        or 1.0
    )
    # The log odds move by step x stake^2. Richer results bear up to four times Elo's move.
    return as_step(ELO_STEP * min(max(stake, 1), 4) / stake**2)


def _step_sizes(step: Step, matches: Matches, timeline: Timeline, past: Array) -> Any:
    """One step, or the two sides' for each match in order of time."""
    if isinstance(step, Constant):
        return float(step.size)
    rows = timeline.rows(slice(None))
    items = matches.lineups.take(rows).stacked().T.ravel()
    sizes = matches.sizes()[rows]
    so_far = pd.Series(sizes.repeat(2)).groupby(items).cumsum().to_numpy() + past[items]
    first, second = so_far.reshape(-1, 2).T
    steps = np.empty((len(sizes), 2))
    steps[:, 0], steps[:, 1] = step.sizes(first, second, sizes), step.sizes(second, first, sizes)
    return steps


def _one_pass(
    sweep: Sweep, timeline: Timeline, shrink: float, steps: Any, coefficients: Array, rated: Array
) -> list[tuple[Array, Array]]:
    matches, paths = sweep.matches, []
    work = [batch for span in timeline.spans() for batch in batches(matches, *span)]
    for batch in progress(work, "Tracking"):
        if shrink and batch.start in timeline.seasons:
            _shrink(sweep, coefficients, rated, shrink)
        rows = timeline.rows(batch)
        paths.append(sweep.advance(coefficients, rows, steps[batch] if np.ndim(steps) else steps))
        if shrink:
            rated = rated | _playing(matches, rows)
    return paths


def _shrink(sweep: Sweep, coefficients: Array, rated: Array, share: float) -> None:
    for each in sweep.matches.sets:
        own = each.parameters[rated]
        coefficients[own] += (
            share * (coefficients[own].mean() - coefficients[own]) * sweep.free[own]
        )
