"""The log-linear representation: matches pooled into pairings, with a count for each outcome."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from loglin.contests.assembly import CompiledSystem, likelihoods_of
from loglin.contests.checked import Checked
from loglin.contests.layout import Layout
from loglin.contests.lineups import Lineups, pool
from loglin.contests.matches import Matches
from loglin.contests.measured import scored_parts
from loglin.contests.measures import Counts
from loglin.contests.observed import Tallies
from loglin.contests.rankings import Places
from loglin.contests.settings import matching_rows
from loglin.contests.terms import strength_terms
from loglin.engine.arrays import Array, Sparse, clean_product, unit_rows
from loglin.engine.edges import Edges
from loglin.engine.part import LOG_OF_NOTHING, Part, Predictor
from loglin.engine.problem import Problem
from loglin.engine.slots import Shape, Slot
from loglin.errors import LimitError, ModelError
from loglin.formula.compiler import Compiled
from loglin.formula.factors import Inputs
from loglin.formula.tree import Sum

MOST_CELLS = 300_000_000
# A batch of this many cells stays in the processor's cache.
BATCH_CELLS = 130_000


@dataclass(frozen=True, eq=False)
class Cells:
    """Pairings: the matches with the same two sides and the same covariates, taken together.

    Attributes:
        pairing: Each match's pairing.
        example: One match of each pairing.
        counts: Outcomes by pairings; or a numeric response, whose matches are never pooled.
    """

    matches: Matches
    pairing: Array
    example: Array
    inputs: Inputs
    counts: Array
    problem_type: ClassVar[type[Problem]] = Problem

    @classmethod
    def of(cls, matches: Matches) -> "Cells":
        inputs = matches.inputs
        if not matches.response.pools:
            each = np.arange(inputs.rows)
            return cls(matches, each, each, inputs, matches.observed.values())
        if isinstance(matches.observed, Places):
            from loglin.contests.stages import Stages

            cls = Stages
        return cls._counted(matches, *pool(inputs, len(matches.items)))

    @classmethod
    def _counted(cls, matches: Matches, pairing: Array, example: Array) -> "Cells":
        inputs, layout = matches.inputs, matches.layout
        if layout.size * len(example) > MOST_CELLS:
            raise LimitError(
                f"{len(example):,} pairings of {layout.size} outcomes make over {MOST_CELLS:,} "
                "cells. Declare fewer outcomes, or round covariates so that more matches pool."
            )
        whole = matches.weights is None and all(tally.is_plain for tally in matches.tallies)
        kind = np.min_scalar_type(np.bincount(pairing).max()) if whole else np.dtype(float)
        counts = np.zeros((layout.size, len(example)), kind)
        for tally, block in zip(matches.tallies, layout.slices.values(), strict=True):
            tally.add_to(counts[block], pairing, matches.weights)
        return cls(matches, pairing, example, inputs.take(example), counts)

    def recounted(self, matches: Matches) -> "Cells":
        """The same pairings, for the same matches with other outcomes or weights."""
        self.require_matches("Refitting")
        if not matches.response.pools:
            return self.of(matches)
        return self._counted(matches, self.pairing, self.example)

    def pooled_like(self, other: "Cells") -> "Cells":
        """These matches in the pairings of a larger model of the same matches."""
        other.require_matches("Comparing fits")
        same = len(self.pairing) == len(other.pairing) and len(self.counts) == len(other.counts)
        cells = self
        if same and self.matches.response.pools:
            same = np.array_equal(self.pairing[other.example][other.pairing], self.pairing)
            cells = self._counted(self.matches, other.pairing, other.example)
        priors = [[prior.weight for prior in c.matches.model.priors] for c in (self, other)]
        own, theirs = (getattr(c.matches.observed, "measured", {}) for c in (self, other))
        same &= len(own) == len(theirs) and all(
            np.array_equal(*pair, equal_nan=True)
            for pair in zip(own.values(), theirs.values(), strict=True)
        )
        if not (same and np.array_equal(cells.counts, other.counts) and priors[0] == priors[1]):
            raise ModelError(
                "The fits are not nested models of the same matches, weights, outcomes and prior. "
                "Compare their forecasts; or, on the same data, their aic."
                + " Dask pools each model's matches apart, so call .compute() on the frame."
                * (self.matches.repeats is not None)
            )
        return cells

    def were_fitted(self, inputs: Inputs) -> Array:
        """Which rows are pairings of the data, with every block observed."""
        seen = self.matches.response.exposure(self.counts.astype(float)) > 0
        own = self.inputs.take(np.flatnonzero(seen.all(axis=0)))
        if any(v.shape[1:] != inputs.by_row[k].shape[1:] for k, v in own.by_row.items()):
            return np.zeros(inputs.rows, dtype=bool)
        both = {k: np.concatenate([v, inputs.by_row[k]]) for k, v in own.by_row.items()}
        rows = replace(own, rows=own.rows + inputs.rows, by_row=both)
        pairing = pool(rows, 1 + int(Lineups.of(rows).everyone().max()))[0]
        return np.isin(pairing[own.rows :], pairing[: own.rows])

    def spans_groups(self, gradients: Sparse) -> Array:
        """Which quantities move with the level of more than one group's strengths."""
        spans = np.zeros(gradients.shape[0], dtype=bool)
        if self.groups.any():
            membership = unit_rows(self.groups, self.groups.max() + 1)
            for each in self.matches.sets:
                spans |= (
                    np.diff(clean_product(gradients[:, each.parameters], membership).indptr) > 1
                )
        return spans

    def observed(self) -> tuple[Array, Array]:
        """The outcome and pairing of each cell of a block that was observed, pairing by pairing."""
        self.require_matches("A result for each cell")
        seen = np.ones(self.counts.shape, dtype=bool)
        for block in self.matches.layout.slices.values():
            seen[block] = self.counts[block].any(axis=0)
        pairing, outcome = np.nonzero(seen.T)
        return outcome, pairing

    @cached_property
    def batches(self) -> list[slice]:
        # Each batch also pays for a pass over the parameters, so it must not be much shorter.
        length = max(BATCH_CELLS // len(self.counts), self.matches.compiled.size // 2, 1)
        return [slice(start, start + length) for start in range(0, self.inputs.rows, length)]

    @property
    def compiled(self) -> Compiled:
        return self.matches.compiled

    def with_compiled(self, compiled: Compiled) -> Self:
        return replace(self, matches=replace(self.matches, compiled=compiled))

    def batch_inputs(self) -> list[Inputs]:
        return [self.inputs.take(batch) for batch in self.batches]

    def first_guess(self, tree: Sum) -> Array | None:
        layout, size = self.matches.layout, self.compiled.size
        return from_totals(tree, self.inputs, layout, self.counts, size) if layout.blocks else None

    def parts(self, tree: Sum, form: str) -> list[Part]:
        """The data's, and then one for each prior."""
        matches, size = self.matches, self.compiled.size
        sets, items, model = matches.sets, matches.items, matches.model
        priors = [
            prior.part(sets, self.compiled.tree, items, size, model.distribution)
            for prior in model.priors
        ]
        return self.data_parts(tree, form) + priors

    def data_parts(self, tree: Sum, form: str) -> list[Part]:
        matches = self.matches
        if not likelihoods_of(matches.compiled):
            return [self.part(tree, form, batch) for batch in self.batches]
        assert isinstance(matches.compiled, CompiledSystem) and isinstance(
            matches.observed, Tallies
        )
        # The result of some counts has a likelihood of its own only where they are not known.
        direct, alone = self.counts.astype(float), np.zeros(self.counts.shape)
        for measure in (own.density.measure for own in matches.compiled.likelihoods):
            if isinstance(measure, Counts):
                rows = matches.layout.slices[measure.result.name]
                unknown = np.isnan(matches.observed.measured[measure.name][0])
                others = replace(matches, influence=matches.per_row(matches.influence) * unknown)
                direct[rows], alone[rows] = 0, self.recounted(others).counts[rows]
        parts: list[Part] = [part for part, _ in scored_parts(matches, form)]
        for counts, own in ((direct, matches.compiled.direct), (alone, tree)):
            used, step = np.flatnonzero(counts.any(axis=0)), self.batches[0].stop
            cells = replace(self, counts=counts)
            parts += [
                cells.part(own, form, used[at : at + step]) for at in range(0, len(used), step)
            ]
        return parts

    def part(self, tree: Sum, form: str, batch: slice | Array) -> Part:
        matches, inputs = self.matches, self.inputs.take(batch)
        predictor = tree.bind(inputs, self.compiled.size, form, matches.layout.offsets)
        given = (matches.weights, matches.observed.trials) * (not matches.response.pools)
        weights, trials = [v if v is None else v[None, batch] for v in given] or (None, None)
        part = matches.response.part(predictor, self.counts[:, batch], weights, trials)
        return self._without_impossible(part, batch) if matches.model.has_gaps else part

    def _without_impossible(self, part: Part, batch: slice | Array) -> Part:
        with np.errstate(all="ignore"):
            eta = part.predictor.at(np.zeros(self.compiled.size))[0]
        impossible = np.isfinite(eta) & (eta < LOG_OF_NOTHING / 2)
        if (happened := impossible & (part.y > 0)).any():
            outcome, own = np.argwhere(happened)[0]
            matches, pairing = self.matches, np.arange(self.inputs.rows)[batch][own]
            block, label = matches.layout.labels[outcome]
            matches.table.refuse(
                (self.pairing == pairing) & (matches.observed.values()[outcome] > 0),
                f"The outcome {label!r} of {block} is impossible by the model, but happened",
                "Correct the row, or that outcome's only_if or equation.",
            )
        return replace(part, weights=1.0 - impossible) if impossible.any() else part

    def edges(self) -> Edges | None:
        has_any = isinstance(self.compiled, CompiledSystem) and self.compiled.edges
        return Edges(self._edge_factors) if has_any else None

    def _edge_factors(self) -> list[tuple[Predictor, Shape]]:
        assert isinstance(self.compiled, CompiledSystem)
        pairs = ((t, replace(self.inputs, outcomes=height)) for t, height in self.compiled.edges)
        return [(tree.bind(inputs, self.compiled.size), inputs.shape) for tree, inputs in pairs]

    def check(self, coefficients: Array, is_start: bool) -> None:
        """A few pairings show a slip at a start. At the estimate, counts check themselves."""
        system = self.matches.model.system
        lines = system.lines if system else {}
        if is_start and lines:
            some = np.unique(np.linspace(0, self.inputs.rows - 1, 20).astype(int))
            predictor = self.matches.predictor(self.inputs.take(some))
            assert isinstance(predictor, Checked)
            replace(predictor, when="at the starting values").at(coefficients)
        elif any(needs_sum and line.name == name for name, (line, needs_sum) in lines.items()):
            for batch in self.batches:
                self.matches.predictor(self.inputs.take(batch)).at(coefficients)

    def sizes(self, chosen: Array) -> Array:
        """How many of the chosen matches each pairing has."""
        return np.bincount(self.pairing, self.matches.sizes() * chosen, self.inputs.rows)

    def amounts(self) -> Array:
        """The counts, or the total response, as they happened: whatever their influence."""
        matches = self.matches
        if not matches.response.pools:
            return self.counts * matches.per_row(matches.copies)
        if matches.influence is None:
            return self.counts
        return self._counted(replace(matches, influence=None), self.pairing, self.example).counts

    def pieces(self, at: Mapping[str, Any] | None) -> Iterator[tuple[Inputs, Array, Array]]:
        """For each data part: its pairings, their matches at these covariates, their amounts."""
        sizes, amounts = self.sizes(matching_rows(self.matches, at)), self.amounts()
        return ((self.inputs.take(rows), sizes[rows], amounts[:, rows]) for rows in self.batches)

    def require_matches(self, what: str) -> None:
        """Refuse if the single matches are not at hand."""

    @cached_property
    def groups(self) -> Array:
        """Each item's connected part of the schedule, numbered from 0 with the largest first.

        Where strengths come from traits alone, all items are comparable and so in one group.
        """
        count = len(self.matches.items)
        if not strength_terms(self.compiled.tree):
            return np.zeros(count, dtype=int)
        return self.matches.groups(Lineups.of(self.inputs))


def from_totals(tree: Sum, inputs: Inputs, layout: Layout, counts: Array, size: int) -> Array:
    """Regress the outcomes' log totals on the terms that are the same in every match."""
    bound, guess = tree.line(inputs.take(slice(1))), np.zeros(size)
    constant: dict[Any, Array] = {}
    for slot in filter(Slot.is_constant, bound.slots):
        constant[slot.index] = constant.get(slot.index, 0) + slot.loading[:, 0]
    if not constant or bound.offset is not None or layout.offsets is not None:
        return guess
    totals = counts.sum(axis=1, dtype=float)
    totals += 0.5 * min(1.0, totals.mean())
    columns = np.zeros((layout.size, len(constant) + len(layout.blocks)))
    for position, loading in enumerate(constant.values()):
        columns[:, position] = loading
    for position, block in enumerate(layout.slices.values(), start=len(constant)):
        columns[block, position] = 1
    root = np.sqrt(totals)
    fitted = np.linalg.lstsq(columns * root[:, None], np.log(totals) * root, rcond=1e-9)[0]
    guess[list(constant)] = fitted[: len(constant)]
    return guess
