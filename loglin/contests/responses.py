"""The kinds of thing that a match can yield: one of a table of outcomes, or a number."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.contests.layout import Layout
from loglin.contests.measures import Counts, Measure, read_measure
from loglin.contests.observed import Numbers, Observed, Tallies
from loglin.contests.tallies import Tally, observe
from loglin.data.table import Table
from loglin.engine.arrays import Array, Sparse, clean_difference, ratio, scale_rows
from loglin.engine.designs import Design
from loglin.engine.families import POISSON, Family
from loglin.engine.part import Part, Predictor
from loglin.engine.strata import BlockStrata
from loglin.fitting.regression import checked_response, trials_of
from loglin.formula.conditions import compared_columns
from loglin.formula.inventory import complete_rows
from loglin.formula.syntax import Atom
from loglin.formula.variables import Variable
from loglin.inference.estimates import Estimates, with_limits
from loglin.inference.prediction import (
    Forecast,
    at_walls,
    block_probabilities,
    draw_categories,
    drift,
    mean_of,
)


class Reading(NamedTuple):
    """Which rows of a table have a result and which are still to come, with any outcomes."""

    played: Array
    to_come: Array
    tallies: list[Tally]
    measured: Mapping[str, Array] = {}


class Response(ABC):
    """It observes matches, gives their likelihood, and says what forecasts of them are worth.

    A match has a cell for each row of the `layout`, and arrays are cells by matches.
    """

    layout: Layout
    family: Family
    # Whether matches of one pairing can be summed into one row of counts.
    pools: ClassVar[bool]
    measures: tuple[Measure, ...] = ()

    @property
    def is_listed(self) -> Array:
        """Which cells have a likelihood of their own, as the result of some counts has not."""
        results = [own.result.name for own in self.measures if isinstance(own, Counts)]
        return np.array([block not in results for block, _ in self.layout.labels])

    @abstractmethod
    def columns(self, source: Table) -> list[str]:
        """Those that a match needs in order to have a result."""

    def read_together(self, source: Table) -> list[list[str]]:
        """Those columns again, as each comparison has them."""
        return [self.columns(source)]

    @abstractmethod
    def read(self, source: Table) -> Reading: ...

    @abstractmethod
    def observe(
        self, reading: Reading, played: Table, like: Observed | None, copies: Array | None
    ) -> tuple[Observed, Array | None]:
        """The played matches' results, meaning what they did in `like`; and their copies."""

    @abstractmethod
    def part(
        self, predictor: Predictor, counts: Array, weights: Array | None, trials: Array | None
    ) -> Part:
        """The likelihood of some pairings. Pooled counts have their weights in them already."""

    @abstractmethod
    def means(self, eta: Array) -> Array:
        """The forecast from finite predictors."""

    @abstractmethod
    def forecast(self, estimates: Estimates, eta: Array, design: Design) -> Forecast:
        """The same in the limit where estimates are infinite."""

    @abstractmethod
    def exposure(self, amounts: Array, sizes: Array | float = 1.0) -> Array:
        """For each cell, in how many matches it could have happened."""

    @abstractmethod
    def points(self, amounts: Array, sizes: Array | float = 1.0) -> Array:
        """The two sides' points, from the cells' totals over this many matches."""

    @abstractmethod
    def point_slopes(self, means: Array, side: int) -> Array:
        """The derivative of one side's expected points in each cell's predictor."""

    @abstractmethod
    def gradients(self, rows: Sparse, means: Array) -> Sparse:
        """Those of the forecasts, from those of the cells' predictors."""

    @abstractmethod
    def lead_moments(self, values: Array, means: Array, dispersion: float) -> Array:
        """The first side's lead, its mean and its variance, each as blocks by matches."""

    @abstractmethod
    def information(self, slopes: Array, eta: Array, means: Array) -> dict[str, Array]:
        """By block, at dispersion 1: that about a quantity with these slopes in the predictors."""

    @abstractmethod
    def labelled(self, values: Array, index: pd.Index, block: str | None) -> Any:
        """Forecasts as users see them."""

    def shares(self, means: Array) -> Array:
        """Forecasts for one match, from the fitted values of pairings; 0 in a block not seen."""
        return means

    def expected_points(self, means: Array) -> Array:
        """The first side's and the second side's, for each fixture."""
        return self.points(self.layout.unconditional(means))


@dataclass(frozen=True, eq=False)
class OutcomeTable(Response):
    """One outcome of each block: multinomial, and fitted as Poisson counts within strata."""

    layout: Layout
    measures: tuple[Measure, ...] = ()
    family = POISSON
    pools = True

    def columns(self, source: Table) -> list[str]:
        return list(self.layout.blocks[0].columns)

    def read_together(self, source: Table) -> list[list[str]]:
        texts = (own.condition for own in self.layout.blocks[0].outcomes.values() if own.condition)
        return [names for text in texts for names in compared_columns(text)]

    def read(self, source: Table) -> Reading:
        measured = {own.name: read_measure(own, source) for own in self.measures}
        tallies = observe(self.layout, source)
        return Reading(tallies[0].pattern >= 0, tallies[0].incomplete, tallies, measured)

    def observe(
        self, reading: Reading, played: Table, like: Observed | None, copies: Array | None
    ) -> tuple[Observed, Array | None]:
        rows, _, tallies, measured = reading
        blocks = tallies if rows.all() else [tally.take(rows) for tally in tallies]
        return Tallies(self.layout, blocks, {k: v[:, rows] for k, v in measured.items()}), copies

    def part(
        self, predictor: Predictor, counts: Array, weights: Array | None, trials: Array | None
    ) -> Part:
        strata = BlockStrata(tuple(self.layout.slices.values()), counts.shape[1])
        return Part(predictor, POISSON, counts, strata=strata)

    def log_probabilities(self, eta: Array) -> Array:
        logs = np.empty(eta.shape)
        for rows in self.layout.slices.values():
            own = np.subtract(eta[rows], eta[rows].max(axis=0), out=logs[rows])
            own -= np.log(np.exp(own).sum(axis=0))
        return logs

    def means(self, eta: Array) -> Array:
        return np.exp(self.log_probabilities(eta))

    def forecast(self, estimates: Estimates, eta: Array, design: Design) -> Forecast:
        return block_probabilities(estimates, eta, design, self.layout.slices.values())

    def exposure(self, amounts: Array, sizes: Array | float = 1.0) -> Array:
        blocks = [amounts[rows] for rows in self.layout.slices.values()]
        return np.repeat([own.sum(axis=0) for own in blocks], [*map(len, blocks)], axis=0)

    def shares(self, means: Array) -> Array:
        shares = np.empty(means.shape)
        for rows in self.layout.slices.values():
            np.multiply(means[rows], ratio(np.ones(1), means[rows].sum(axis=0)), out=shares[rows])
        return shares

    def points(self, amounts: Array, sizes: Array | float = 1.0) -> Array:
        return self.layout.points.T @ amounts

    def point_slopes(self, means: Array, side: int) -> Array:
        layout = self.layout
        worth = np.repeat(layout.points[:, [side]], means.shape[1], axis=1)
        for block in reversed(layout.blocks):
            rows = layout.slices[block.name]
            mean = (means[rows] * worth[rows]).sum(axis=0)
            worth[rows] -= mean
            for name, labels in block.given.items():
                worth[layout.rows(name, labels)] += mean
        return layout.unconditional(means) * worth

    def gradients(self, rows: Sparse, means: Array) -> Sparse:
        strata = BlockStrata(tuple(self.layout.slices.values()), means.shape[1])
        centres = sparse.csr_array(strata.indicator(means) @ rows)[strata.codes()]
        return scale_rows(clean_difference(rows, centres, 1e-12), means.ravel())

    def lead_moments(self, values: Array, means: Array, dispersion: float) -> Array:
        lead, moments = self.layout.points @ [1, -1], []
        for rows in self.layout.slices.values():
            size, mean = values[rows].sum(axis=0), lead[rows] @ means[rows]
            variance = ((lead[rows, None] - mean) ** 2 * means[rows]).sum(axis=0)
            moments.append((lead[rows] @ values[rows], size * mean, size * variance))
        return np.swapaxes(moments, 0, 1)

    def information(self, slopes: Array, eta: Array, means: Array) -> dict[str, Array]:
        chances, found = self.layout.unconditional(means), {}
        for name, rows in self.layout.slices.items():
            centred = slopes[rows] - (means[rows] * slopes[rows]).sum(axis=0)
            found[name] = (chances[rows] * centred**2).sum(axis=0)
        return found

    def labelled(self, values: Array, index: pd.Index, block: str | None) -> pd.DataFrame:
        chosen = self.layout.block(block)
        labels = pd.Index(list(chosen.outcomes), name=chosen.name)
        return pd.DataFrame(values[self.layout.slices[chosen.name]].T, index, labels)


def draw_outcomes(layout: Layout, probabilities: Array, rng: np.random.Generator) -> Array:
    """Blocks by fixtures: a simulated outcome, as its row of the layout; -1 where there is none."""
    drawn: dict[str, Array] = {}
    for block in layout.blocks:
        rows = layout.slices[block.name]
        reached = ~np.isnan(probabilities[rows]).any(axis=0)
        for name, labels in block.given.items():
            reached &= np.isin(drawn[name], layout.rows(name, labels))
        drawn[block.name] = np.where(
            reached, rows.start + draw_categories(probabilities[rows], rng), -1
        )
    return np.array(list(drawn.values()))


@dataclass(frozen=True, eq=False)
class NumericResponse(Response):
    """A number such as a margin, in any family. It is the first side's lead."""

    expression: Atom
    family: Family
    context: Mapping[str, Any]
    layout = Layout(())
    pools = False

    def columns(self, source: Table) -> list[str]:
        return self.expression.columns(source)

    def read(self, source: Table) -> Reading:
        lacking = ~complete_rows([self.expression], source)
        for name in self.columns(source):
            if name in source and source[name].dtype.kind not in "biuf":
                lacking |= source.is_blank(name)
        return Reading(~lacking, lacking, [])

    def observe(
        self, reading: Reading, played: Table, like: Observed | None, copies: Array | None
    ) -> tuple[Observed, Array | None]:
        taught = like.measure if isinstance(like, Numbers) else None
        measure = taught or Variable(self.expression, played, self.context)
        name, values = self.expression.text, measure.numbers(played)
        numbers, copies = checked_response(name, values, copies, self.family, played)
        return Numbers(self.family, numbers, measure, trials_of(values)), copies

    def part(
        self, predictor: Predictor, counts: Array, weights: Array | None, trials: Array | None
    ) -> Part:
        return Part(predictor, self.family, counts, weights, trials=trials)

    def means(self, eta: Array) -> Array:
        return mean_of(self.family, eta)

    def forecast(self, estimates: Estimates, eta: Array, design: Design) -> Forecast:
        if estimates.solution.walled:
            eta = at_walls(estimates, eta[0], design.rows())[None]
        limits, moving = np.zeros(eta.shape), np.flatnonzero(drift(estimates, design))
        limits[0, moving] = estimates.limits(design.rows(moving), estimates.solution.unit)
        return Forecast(self.means(with_limits(eta, np.nan_to_num(limits))), np.isnan(limits))

    def exposure(self, amounts: Array, sizes: Array | float = 1.0) -> Array:
        return np.broadcast_to(sizes, amounts.shape)

    def points(self, amounts: Array, sizes: Array | float = 1.0) -> Array:
        return np.vstack([amounts, sizes - amounts if self.family.symmetric else -amounts])

    def point_slopes(self, means: Array, side: int) -> Array:
        link = self.family.link
        with np.errstate(all="ignore"):
            return np.nan_to_num((1 - 2 * side) * link.slope(link.link(means)))

    def gradients(self, rows: Sparse, means: Array) -> Sparse:
        return scale_rows(rows, self.point_slopes(means, 0)[0])

    def lead_moments(self, values: Array, means: Array, dispersion: float) -> Array:
        return np.array([values, means, dispersion * self.family.variance(means)])

    def information(self, slopes: Array, eta: Array, means: Array) -> dict[str, Array]:
        found = slopes**2 * self.family.at(means, eta).weight
        return {"response": np.where(np.isnan(means), np.nan, found)[0]}

    def labelled(self, values: Array, index: pd.Index, block: str | None) -> pd.Series:
        if block is not None:
            self.layout.block(block)
        return pd.Series(values[0], index, name="estimate")
