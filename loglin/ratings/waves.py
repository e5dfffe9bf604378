"""Tracking a model that is not linear in its ratings.

Matches that share no item can be taken together, with the numbers of taking them one by one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loglin.contests.assembly import CompiledSystem, likelihoods_of
from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.measured import density_part, scored_part, with_observed
from loglin.engine.arrays import Array
from loglin.engine.part import Part
from loglin.engine.problem import Problem
from loglin.formula.factors import Inputs


def waves(lineups: Lineups, items: int) -> list[Array]:
    """Each row comes in the wave after the last one of any of its items."""
    latest, wave = [0] * items, []
    for row in lineups.everyone().tolist():
        wave.append(1 + max(map(latest.__getitem__, row)))
        for item in row:
            latest[item] = wave[-1]
    return np.split(np.argsort(wave, kind="stable"), np.cumsum(np.bincount(wave))[1:-1])


@dataclass(frozen=True, eq=False)
class SingleMatches:
    """The likelihood of any few matches, unpooled."""

    matches: Matches

    @cached_property
    def _observed(self) -> list[tuple[Inputs, Array]]:
        return [with_observed(self.matches, own) for own in likelihoods_of(self.matches.compiled)]

    @cached_property
    def _weights(self) -> Array:
        return self.matches.per_row(self.matches.weights)

    def _listed(self, rows: Array) -> Iterator[Part]:
        matches, compiled = self.matches, self.matches.compiled
        tree = compiled.direct if isinstance(compiled, CompiledSystem) else compiled.tree
        values, weights = matches.observed.values(rows), self._weights[None, rows]
        if matches.response.pools:
            values *= weights * matches.response.is_listed[:, None]
        if values.any() or not matches.response.pools:
            inputs = matches.inputs.take(rows)
            predictor = tree.bind(inputs, compiled.size, "factored", matches.layout.offsets)
            yield matches.response.part(predictor, values, weights, None)

    def parts(self, rows: Array, informs: bool = False) -> Iterator[tuple[Part, Array]]:
        """Each with its rows' positions among these. Counts have information only if asked."""
        compiled = self.matches.compiled
        yield from ((part, np.arange(len(rows))) for part in self._listed(rows))
        for own, (inputs, is_known) in zip(likelihoods_of(compiled), self._observed, strict=True):
            if len(chosen := np.flatnonzero(is_known[rows])):
                given = own, inputs.take(rows[chosen]), self._weights[rows[chosen]], compiled.size
                yield scored_part(*given, "factored") if informs else density_part(*given), chosen

    def score(self, rows: Array, coefficients: Array) -> Array:
        """NaN if some chance is out of its range."""
        compiled, parts = self.matches.compiled, [part for part, _ in self.parts(rows)]
        score = np.zeros(compiled.size)
        for local in (part.at(coefficients) for part in parts):
            score += local.design.transpose_apply(local.score) + 0 * local.deviance
        return score

    def information(self, row: int, coefficients: Array) -> Array:
        """The diagonal of one match's, whatever its weight."""
        parts = tuple(part for part, _ in self.parts(np.array([row]), informs=True))
        state = Problem(parts, np.ones(len(coefficients), dtype=bool)).evaluate(coefficients)
        return state.information.diagonal / self._weights[row] / self.matches.observed.sizes()[row]
