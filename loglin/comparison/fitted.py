"""A paired model fitted to its matches."""

from dataclasses import dataclass

import numpy as np

from loglin.comparison.cells import Cells
from loglin.comparison.matches import Matches
from loglin.comparison.normalisation import normalised
from loglin.engine.arrays import Array
from loglin.formula.fitting import Search, fit_formula
from loglin.inference.estimates import Estimates
from loglin.inference.goodness import Goodness


@dataclass(frozen=True, eq=False)
class Fitted:
    """What the league tools work from."""

    cells: Cells
    estimates: Estimates
    goodness: Goodness
    optima: list[float]

    @classmethod
    def of(cls, cells: Cells, search: Search) -> "Fitted":
        matches = cells.matches
        batches = [cells.inputs.take(batch) for batch in cells.batches]
        parts, constrain = cells.parts(search.design), matches.model.constrain
        solution, optima = fit_formula(matches.compiled, batches, parts, constrain, search)
        goodness = Goodness(solution, weights_are_counts=True)
        estimates = goodness.estimates(matches.compiled.names)
        return cls(cells, normalised(estimates, cells), goodness, optima)

    @property
    def matches(self) -> Matches:
        return self.cells.matches

    def expected_counts(self) -> Array:
        """Outcomes by pairings, like `cells.counts`."""
        return np.hstack([local.mean for _, local in self.goodness.locals()])
