"""A paired model fitted to its matches."""

from dataclasses import dataclass

import numpy as np

from loglin.comparison.by_match import match_sandwich
from loglin.comparison.cells import Cells
from loglin.comparison.forecast import forecast
from loglin.comparison.matches import Matches
from loglin.comparison.normalisation import normalised
from loglin.comparison.terms import FIRST, SECOND
from loglin.engine.arrays import Array
from loglin.formula.factors import Inputs
from loglin.formula.fitting import Task
from loglin.formula.search import Search
from loglin.inference.estimates import Estimates
from loglin.inference.result import Result
from loglin.inference.units import read_clusters


@dataclass(frozen=True, eq=False)
class Fitted:
    """What the league tools work from."""

    cells: Cells
    result: Result
    estimates: Estimates

    @classmethod
    def of(cls, cells: Cells, search: Search) -> "Fitted":
        matches = cells.matches
        clusterings = read_clusters(matches.source, matches.played, search.cluster)
        result = Result.of(Task.of(cells, matches.model.constrain, search), True)
        estimates = normalised(result.estimates(), cells)
        if search.is_robust:
            estimates = match_sandwich(cells, result, clusterings).added_to(estimates)
        return cls(cells, result, estimates)

    def refit(self, matches: Matches) -> "Fitted":
        """For the same matches with other outcomes or weights, from a warm start."""
        cells = self.cells.recounted(matches)
        result = Result.of(self.result.warm_task(cells), True)
        return Fitted(cells, result, normalised(result.estimates(), cells))

    @property
    def matches(self) -> Matches:
        return self.cells.matches

    def forecast(self, inputs: Inputs) -> Array:
        """Outcomes by fixtures; NaN where the data don't determine it, as between groups."""
        values, groups = forecast(self.matches, self.estimates, inputs).values, self.cells.groups
        if groups.any():
            # A new item, known only by its traits, can meet anyone.
            first, second = (
                np.r_[groups, np.nan].take(inputs.by_row[k], mode="clip") for k in (FIRST, SECOND)
            )
            values[:, np.abs(first - second) > 0] = np.nan
        return values
