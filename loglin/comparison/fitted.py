"""A paired model fitted to its matches."""

from dataclasses import dataclass

import numpy as np

from loglin.comparison.cells import Cells
from loglin.comparison.forecast import forecast
from loglin.comparison.matches import Matches
from loglin.comparison.normalisation import normalised
from loglin.comparison.terms import FIRST, SECOND
from loglin.engine.arrays import Array
from loglin.formula.factors import Inputs
from loglin.formula.fitting import Search, Task
from loglin.inference.estimates import Estimates
from loglin.inference.result import Result


@dataclass(frozen=True, eq=False)
class Fitted:
    """What the league tools work from."""

    cells: Cells
    result: Result
    estimates: Estimates

    @classmethod
    def of(cls, cells: Cells, search: Search) -> "Fitted":
        result = Result.of(Task.of(cells, cells.matches.model.constrain, search), True)
        return cls(cells, result, normalised(result.estimates(), cells))

    @property
    def matches(self) -> Matches:
        return self.cells.matches

    def forecast(self, inputs: Inputs) -> Array:
        """Outcomes by fixtures; NaN where the data don't determine it, as between groups."""
        values, groups = forecast(self.matches, self.estimates, inputs).values, self.cells.groups
        if groups.any():
            values[:, groups[inputs.by_row[FIRST]] != groups[inputs.by_row[SECOND]]] = np.nan
        return values
