"""What some matches say of their channels, as the Gaussian factors that the filter takes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loglin.contests.responses import OutcomeTable
from loglin.engine.arrays import Array, ratio
from loglin.engine.part import Part
from loglin.formula.channels import ROW, normal_nodes
from loglin.ratings.waves import SingleMatches

NODES = 12


@dataclass(frozen=True, eq=False)
class Evidence:
    """Channels are rows by channels here, and their place among the parameters is each row's own.

    Attributes:
        singles: The matches, with their random terms opened.
    """

    singles: SingleMatches
    rows: Array
    channels: int

    def coefficients(self, values: Array, x: Array) -> Array:
        matches = self.singles.matches
        own = np.zeros((matches.compiled.further // self.channels, self.channels))
        own[self._places] = x
        return np.concatenate([values, own.ravel()])

    @cached_property
    def _places(self) -> Array:
        return self.singles.matches.inputs.by_row[ROW][self.rows]

    @cached_property
    def _densities(self) -> list[tuple[Part, Array]]:
        return list(self.singles.parts(self.rows))

    @cached_property
    def _scored(self) -> list[tuple[Part, Array]]:
        return list(self.singles.parts(self.rows, informs=True))

    def log_likelihood(self, values: Array, x: Array) -> Array:
        """At a dispersion of 1; -inf where some chance is out of its range."""
        at, total = self.coefficients(values, x), np.zeros(len(x))
        response = self.singles.matches.response
        for part, chosen in self._densities:
            eta = part.predictor.at(at)[0]
            if part.strata and isinstance(response, OutcomeTable):
                total[chosen] += np.einsum("kr,kr->r", part.y, response.log_probabilities(eta))
            else:
                own = eta if response.pools else -part.family.at(part.y, eta).deviance / 2
                total[chosen] += (part.prior_weights() * own)[0]
        return np.where(np.isnan(total), -np.inf, total)

    def tangent(self, values: Array, x: Array, dispersion: float) -> tuple[Array, Array]:
        """The factor with the score and the expected information at `x`."""
        at, count = self.coefficients(values, x), self.channels
        scores, precisions = np.zeros(x.shape), np.zeros((len(x), count, count))
        units = [self.coefficients(0 * values, unit) for unit in np.eye(count)]
        for part, chosen in self._scored:
            local = part.at(at)
            slopes = np.array([part.centre(local.design.apply(u), local.weight) for u in units])
            scores[chosen] += np.einsum("ckr,kr->rc", slopes, local.score) + 0 * local.deviance
            precisions[chosen] += np.einsum("ckr,ekr->rce", slopes * local.weight, slopes)
        pulls = scores + np.einsum("rce,re->rc", precisions, x)
        return pulls / dispersion, precisions / dispersion

    def matched(
        self,
        values: Array,
        before: tuple[Array, Array],
        factor: tuple[Array, Array],
        dispersion: float,
    ) -> tuple[Array, Array]:
        """The factor that gives one channel its exact moments, by quadrature about an earlier's."""
        (centre, spread), (pull, precision) = (map(np.ravel, own) for own in (before, factor))
        precision = np.maximum(precision, ratio(np.array(-0.9), spread))
        variance = spread / (1 + precision * spread)
        mode, (nodes, weights) = (
            centre + variance * (pull - precision * centre),
            normal_nodes(1, NODES),
        )
        moves = nodes * np.sqrt(variance)
        heights = (
            np.array([self.log_likelihood(values, x[:, None]) for x in mode + moves]) / dispersion
        )
        heights += nodes**2 / 2 - ratio((mode + moves - centre) ** 2, 2 * spread)
        chances = weights[:, None] * np.exp(heights - heights.max(axis=0))
        shift, square = np.array([nodes, nodes**2])[..., 0] @ chances / chances.sum(axis=0)
        after = variance * np.maximum(square - shift**2, 0.1)
        one = np.ones(1)
        pull = ratio(mode + shift * np.sqrt(variance), after) - ratio(centre, spread)
        return pull[:, None], (ratio(one, after) - ratio(one, spread))[:, None, None]
