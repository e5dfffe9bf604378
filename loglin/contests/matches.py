"""Matches read against a model: who met, what happened, and the formula's values for each."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from loglin.contests.assembly import compile_system
from loglin.contests.checked import Checked
from loglin.contests.compiler import (
    ItemCovariate,
    PairedCompiler,
    refuse_blanks_in_products,
    refuse_points_in_leads,
)
from loglin.contests.declaration import Declaration
from loglin.contests.items import Items, NoItems, canonical, side_names
from loglin.contests.layout import Layout
from loglin.contests.lineups import Lineups, seat_columns
from loglin.contests.observed import Numbers, Observed, Tallies
from loglin.contests.rankings import Places, refuse_double_entries, tie_sizes, with_ties
from loglin.contests.responses import Reading, Response
from loglin.contests.tallies import Tally
from loglin.contests.terms import StrengthSet, strength_sets, strength_terms
from loglin.contests.unplayed import refuse_faded_results, refuse_partial_results
from loglin.data.table import Table, as_frame
from loglin.engine.arrays import Array
from loglin.engine.part import Predictor
from loglin.errors import DataError
from loglin.formula.compiler import Compiled
from loglin.formula.factors import Inputs
from loglin.formula.random_terms import NEWCOMERS
from loglin.formula.tree import Sum


@dataclass(frozen=True, eq=False)
class Matches:
    """The played matches of a table, one row each.

    Attributes:
        source: Every row that the user gave.
        played: Which of them count: they have a result and a positive weight.
        to_come: Which of them have no result.
        copies: How many times each row counts, if not once.
        influence: How much say each of those has in the fit, if not the same.
        repeats: How many of the user's rows each row of `source` stands for, if they were pooled.
    """

    model: Declaration
    source: Table
    items: Items
    compiled: Compiled
    traits: dict[str, ItemCovariate]
    inputs: Inputs
    observed: Observed
    copies: Array | None
    influence: Array | None
    played: Array
    to_come: Array
    repeats: Array | None = None

    @property
    def layout(self) -> Layout:
        return self.model.layout

    @property
    def response(self) -> Response:
        return self.model.response

    @property
    def lineups(self) -> Lineups:
        return Lineups.of(self.inputs)

    @property
    def tallies(self) -> list[Tally]:
        """The outcomes of each block, of which a numeric response has none."""
        return self.observed.blocks if isinstance(self.observed, Tallies) else []

    @cached_property
    def table(self) -> Table:
        return self.source.take(self.played)

    @cached_property
    def sets(self) -> list[StrengthSet]:
        return strength_sets(self.compiled.tree)

    def is_strength(self) -> Array:
        """Which parameters belong to a set of strengths."""
        belongs = np.zeros(self.compiled.size, dtype=bool)
        for each in self.sets:
            belongs[each.parameters] = True
        return belongs

    @cached_property
    def weights(self) -> Array | None:
        """What multiplies each row's log-likelihood, if anything."""
        if self.copies is None or self.influence is None:
            return self.influence if self.copies is None else self.copies
        return self.copies * self.influence

    def per_row(self, values: Array | None) -> Array:
        """The copies, influence or weights, with 1 for each row if there are none."""
        return np.ones(self.inputs.rows) if values is None else values

    def sizes(self) -> Array:
        """How many matches each row stands for."""
        return self.observed.sizes() * (1 if self.copies is None else self.copies)

    @property
    def are_proportions(self) -> bool:
        """Whether a row's number is the share of its matches that the first side won."""
        if not (isinstance(self.observed, Numbers) and self.observed.family.symmetric):
            return False
        has_shares = self.copies is not None and (self.observed.numbers % 0.5).any()
        return bool(has_shares or self.observed.trials is not None)

    def groups(self, lineups: Lineups) -> Array:
        """The connected parts of a schedule. A newcomer from the population joins the largest."""
        groups = lineups.groups(len(self.items))
        if groups.any() and self.knows_newcomers:
            groups = np.unique(groups * lineups.playing(len(groups)), return_inverse=True)[1]
        return groups

    def named(self, lineups: Lineups) -> dict[str, Any]:
        """A column of names for each side."""
        if lineups.is_single:
            pairs = zip(self.model.sides, lineups, strict=False)
            return {side: self.items.names[own] for side, own in pairs}
        names = self.items.names.tolist()
        return {
            side: [tuple(names[at] for at in row if at >= 0) for row in lineups.seats(k).tolist()]
            for k, side in enumerate(self.model.sides)
        }

    def count_rows(self, chosen: Array) -> int:
        """How many of the user's rows some rows of `source` are."""
        return int(chosen.sum() if self.repeats is None else self.repeats[chosen].sum())

    def like(self, source: Table, results: "Results") -> "Matches":
        """Other matches among the same items, with the same parameters."""
        table = source.take(results.played)
        observed = results.of_played(self.model, table, self.observed)
        return replace(self, source=source, inputs=self.read(table), repeats=None, **observed)

    def predictor(self, inputs: Inputs) -> Predictor:
        form = "factored" if self.compiled.further else "auto"
        own = self.compiled.tree.bind(inputs, self.compiled.size, form, self.layout.offsets)
        return self.checked(own, inputs)

    def checked(self, predictor: Predictor, inputs: Inputs) -> Predictor:
        system = self.model.system
        return (
            Checked(predictor, system, inputs, self.items) if system and system.lines else predictor
        )

    def read(self, fixtures: Table, item_table: Any = None) -> Inputs:
        """The formula's values for other matches. A new item needs traits or random effects."""
        if not self.model.sides:
            return Lineups.none(len(fixtures)).seated(
                self.inputs, self.compiled.read(fixtures).by_row
            )
        coded = [side_names(fixtures, side) for side in self.model.sides]
        items, by_item = self.items, self.inputs.by_item
        if item_table is not None:
            self._refuse_changed_traits(as_frame(item_table))
        names = list(dict.fromkeys(name for _, own in coded for name in own))
        if new := [n for n, at in zip(names, items.positions(names), strict=True) if at < 0]:
            if not self.knows_newcomers:
                self._refuse_unseen(fixtures, coded, new[0])
            items, by_item = self.with_newcomers(new, item_table)
        codes = [items.seated(*own) for own in coded]
        _refuse_self_matches(fixtures, items, codes)
        inputs = replace(self.inputs, by_item=by_item)
        return Lineups(*codes).seated(inputs, self.compiled.read(fixtures).by_row)

    def positions(self, fixtures: Table) -> Array:
        """Sides by fixtures: the item, or -1."""
        coded = (side_names(fixtures, side) for side in self.model.sides)
        found = [self.items.positions(names)[at] for at, names in coded]
        return np.reshape(found, (len(found), len(fixtures)))

    def are_known(self, fixtures: Table) -> Array:
        """Which fixtures have a strength for every item."""
        known = np.ones(len(fixtures), dtype=bool)
        for side in () if self.knows_newcomers else self.model.sides:
            codes, names = side_names(fixtures, side)
            known &= ~_having(codes, self.items.positions(names) < 0)
        return known

    def _refuse_changed_traits(self, frame: pd.DataFrame) -> None:
        known = self.items.named_in(frame)
        # Where items are numbers, a trait's values could pass for their names.
        if (known < 0).all() or self.items.names.inferred_type != "string":
            return
        rows = Table(frame[known >= 0])
        for key, trait in self.traits.items():
            same = np.isclose(trait.filled(rows), self.inputs.by_item[key][known[known >= 0]])
            rows.forbid(
                np.count_nonzero(~same, axis=1) > 0,
                f"items= changes {key} for a fitted item",
                "It describes new items: give this one a new name.",
            )

    @property
    def knows_newcomers(self) -> bool:
        """Whether strength comes from traits and random effects alone."""
        own = strength_terms(self.compiled.tree)
        return bool(self.traits or own) and all(term.random for term in own)

    def with_newcomers(self, names: list[Any], item_table: Any) -> tuple[Items, dict[str, Array]]:
        """The items with some more at the end, and all their traits."""
        newcomers, traits = Items(pd.Index(names)), {}
        Items.of([*self.items.names.tolist(), *names], self.model.case_sensitive)
        for key, trait in self.traits.items():
            rows = newcomers.rows_of(self.model.items if item_table is None else item_table)
            traits[key] = np.vstack([self.inputs.by_item[key], trait.read(rows)])
        return Items(self.items.names.append(newcomers.names)), traits | {
            NEWCOMERS: np.array(names)
        }

    def _refuse_unseen(
        self, fixtures: Table, coded: list[tuple[Array, list[Any]]], name: Any
    ) -> None:
        rows = np.any([_having(codes, [n == name for n in own]) for codes, own in coded], axis=0)
        cure = f"It played in none of the fitted matches.{self.items.nearest(name)}"
        fixtures.refuse(rows, f"There is no strength for {name!r}", cure)


class Results(NamedTuple):
    """What each row of a table says happened. `Matches` describes the fields."""

    reading: Reading
    copies: Array | None
    influence: Array | None

    @classmethod
    def of(cls, model: Declaration, source: Table) -> "Results":
        reading = model.response.read(source)
        played = reading.played
        beforehand = {model.weights, *seat_columns(model.sides)}
        columns = [name for name in model.response.columns(source) if name not in beforehand]
        refuse_partial_results(
            source, reading.to_come, columns, model.response.read_together(source)
        )
        copies, influence = (
            None if column is None else source.weights(column)
            for column in (model.weights, model.influence)
        )
        for name, values in {"weight": copies, "influence": influence}.items():
            if values is not None:
                blank = played & np.isnan(values)
                source.forbid(blank, f"The {name} is missing", "Fill it in; 0 omits.")
                played = played & (values > 0)
        return cls(reading._replace(played=played), copies, influence)

    @property
    def played(self) -> Array:
        return self.reading.played

    def of_played(self, model: Declaration, table: Table, like: Observed | None) -> dict[str, Any]:
        """The fields of `Matches` that they settle; `table` has the played rows."""
        copies, influence = (v if v is None else v[self.played] for v in self[1:])
        observed, copies = model.response.observe(self.reading, table, like, copies)
        masks = {"played": self.played, "to_come": self.reading.to_come}
        return masks | {"observed": observed, "copies": copies, "influence": influence}


def compile_matches(
    model: Declaration,
    source: Table,
    repeats: Array | None = None,
    known: Iterable[Any] = (),
    teacher: Matches | None = None,
    is_filter: bool = False,
) -> Matches:
    """Read the matches and compile the model against them.

    Args:
        known: Items to make room for, though they may not play.
        teacher: Earlier matches, whose factor levels and transforms such as `center` still apply.
    """
    results = Results.of(model, source)
    if not results.played.any():
        raise DataError(f"None of the {len(source)} rows is a match with a result.")
    if repeats is not None:
        copies = repeats if results.copies is None else results.copies * repeats
        results = results._replace(copies=copies)
    table = source.take(results.played)
    items, lineups = seat(model, table, known)
    design = compile_design(model, table, items, lineups, teacher, is_filter)
    like = teacher.observed if teacher and teacher.model.formula == model.formula else None
    matches = Matches(
        model, source, repeats=repeats, **design, **results.of_played(model, table, like)
    )
    if matches.to_come.any():
        refuse_faded_results(model, source, matches.played, matches.to_come)
    if isinstance(matches.observed, Places):
        refuse_double_entries(table, matches.observed.contest, lineups.first, items)
        sizes = {
            *matches.observed.tie_sizes,
            *(tie_sizes(teacher.compiled.tree) if teacher else ()),
        }
        matches = replace(matches, compiled=with_ties(matches.compiled, sorted(sizes)))
    if matches.to_come.any() and matches.knows_newcomers and not matches.traits:
        # A newcomer that has fixtures has a place in the table, and one strength in them all.
        fixtures = source.take(matches.to_come)
        cells = (fixtures[column].explode() for column in seat_columns(model.sides))
        names = [canonical(name) for own in cells for name in own.dropna().unique()]
        if names := [name for name in names if name != "" and items.positions([name])[0] < 0]:
            return compile_matches(model, source, repeats, [*known, *names], teacher, is_filter)
    return matches


def seat(model: Declaration, table: Table, known: Iterable[Any]) -> tuple[Items, Lineups]:
    if not model.sides:
        return NoItems(), Lineups.none(len(table))
    items, codes = Items.read(table, model.sides, model.case_sensitive, known)
    _refuse_self_matches(table, items, codes)
    return items, Lineups(*codes)


def compile_design(
    model: Declaration,
    table: Table,
    items: Items,
    lineups: Lineups,
    teacher: Matches | None = None,
    is_filter: bool = False,
) -> dict[str, Any]:
    """The fields of `Matches` that the formula's right side settles.

    Args:
        teacher: Earlier matches, whose factor levels and transforms such as `center` still apply.
    """
    compiler = PairedCompiler(table, model, items, lineups)
    compiler.random, compiler.is_filter = dict(model.random or {}), is_filter
    for key, variable in teacher.compiled.variables.items() if teacher else ():
        own = variable.continued(table)
        compiler.variables[key], compiler.values[key] = own, own.read(table)
    if model.system:
        compiled = compile_system(model.system, compiler)[0]
    else:
        terms = compiler.formula(model.expression, absorbed=model.response.pools).terms
        compiled = compiler.finish(Sum((*terms, *compiler.barred(model.layout.slices))))[0]
    for name, trait in (teacher.traits if teacher else {}).items():
        if name in compiler.traits and compiler.traits[name].labels == trait.labels:
            compiler.traits[name] = trait
            compiler.by_item[name] = trait.filled(items.rows_of(model.items))
    inputs = compiler.inputs()
    design = {"items": items, "compiled": compiled, "traits": compiler.traits}
    refuse_points_in_leads(compiled.tree, inputs)
    refuse_blanks_in_products(compiled.tree)
    return design | {"inputs": inputs}


def _having(codes: Array, is_chosen: Any) -> Array:
    """Which rows of a side have one of some names."""
    found = np.append(is_chosen, False).astype(bool)[codes]
    return found if found.ndim == 1 else found.sum(axis=1) > 0


def _refuse_self_matches(table: Table, items: Items, codes: list[Array]) -> None:
    if not Lineups(*codes).is_single:
        seats = np.sort(np.column_stack(codes), axis=1)
        twice = np.where(seats[:, 1:] == seats[:, :-1], seats[:, 1:], -1).max(axis=1, initial=-1)
        if (twice >= 0).any():
            name = items.names.tolist()[twice[(twice >= 0).argmax()]]
            table.refuse(twice >= 0, f"{name!r} has two seats", "Correct the row or drop it.")
    elif (same := codes[0] == codes[1]).any():
        name = items.names.tolist()[codes[0][same.argmax()]]
        table.refuse(same, f"{name!r} plays itself", "Correct the row or drop it.")
