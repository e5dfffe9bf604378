"""Estimates on the edge of the range of some probabilities that the user wrote.

A factor such as `1 + rho * tilt` must stay positive also in cells where nothing was observed, and
the likelihood may keep rising until it is 0. A log barrier on such factors finds that point.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array, ratio
from loglin.engine.observed import WRITTEN_OUT
from loglin.engine.part import Local, Part, Predictor
from loglin.engine.problem import Problem
from loglin.engine.slots import Shape

# The weights of the barrier in turn, in typical cells.
EDGE_BARRIERS = (1e-1, 1e-3, 1e-5, 1e-7, 1e-9)
NEAR = 1e-5


class AtEdge(Exception):
    """The plain iterations have run into an edge, along which they could only creep."""

    def __init__(self, iterations: int) -> None:
        self.iterations = iterations


class Edges:
    """The factors that must stay positive, which are read off the data when first needed."""

    def __init__(self, factors: Callable[[], Sequence[tuple[Predictor, Shape]]]) -> None:
        self._factors = factors

    @cached_property
    def factors(self) -> Sequence[tuple[Predictor, Shape]]:
        return self._factors()

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return Edges, (self._factors,)

    def with_predictor(self, wrap: Callable[[Predictor], Predictor]) -> "Edges":
        return Edges(_Wrapped(self, wrap))

    def are_near(self, coefficients: Array, free: Array) -> bool:
        """Whether some factor is about to cross 0, and not just dying away towards it."""
        for predictor, _ in self.factors:
            values, design = predictor.at(coefficients)
            if (values < 0).any():
                return True
            cells = np.flatnonzero((values > 0) & (values < NEAR))
            rows = design.rows(cells).multiply(free).tocsr()
            lengths = rows.power(2).sum(axis=1)
            for at in np.argsort(-np.nan_to_num(lengths / values.ravel()[cells] ** 2))[:1]:
                step = rows[[at]].toarray()[0] * ratio(values.ravel()[cells[at]], lengths[at])
                beyond = predictor.at(coefficients - 3 * step)[0].ravel()[cells[at]]
                if not beyond > 1e-15 and (np.abs(step) < 0.01 * (1 + np.abs(coefficients))).all():
                    return True
        return False

    def barriers(self, inside: Array) -> list["Barrier"]:
        """A factor that is 0 even at valid coefficients is that of an impossible outcome."""
        return [
            Barrier(own, WRITTEN_OUT, (own.at(inside)[0] > 1e-15) * 1.0, np.zeros(shape), barrier=1)
            for own, shape in self.factors
        ]


@dataclass(frozen=True, eq=False)
class _Wrapped:
    edges: Edges
    wrap: Callable[[Predictor], Predictor]

    def __call__(self) -> list[tuple[Predictor, Shape]]:
        return [(self.wrap(own), shape) for own, shape in self.edges.factors]


class Barrier(Part):
    """Its predictor is a factor, which counts where `y` is 1. None of its cells is live."""

    @property
    def is_data(self) -> bool:
        return False

    @property
    def size(self) -> int:
        return 0

    def evenly_weighted(self) -> Part:
        return replace(self, barrier=0.0)

    def at(self, coefficients: Array) -> Local:
        with np.errstate(all="ignore"):
            factor, design = self.predictor.at(coefficients)
            inverse = np.where(self.y > 0, 1 / factor, 0) * bool(self.barrier)
            deviance = (
                2 * self.barrier * np.log1p(inverse).sum() if (inverse >= 0).all() else np.inf
            )
        weight = self.barrier * inverse**2
        return Local(design, factor, deviance, weight / (1 + inverse), weight, np.zeros(0).copy)


def steepness(barriers: Sequence[Barrier], coefficients: Array) -> Array:
    """For each coefficient, the sum of the squared slopes of the factors' logs."""
    state = Problem(tuple(barriers), np.ones(len(coefficients), dtype=bool)).evaluate(coefficients)
    return state.information.magnitude
