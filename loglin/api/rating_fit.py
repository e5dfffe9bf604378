"""The result of Pugh's and the Markov estimators."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from loglin.api.rated import Rated, forecast_at
from loglin.api.summary import Summary
from loglin.comparison.cells import Cells
from loglin.comparison.estimators.markov import markov
from loglin.comparison.estimators.one_step import one_step
from loglin.comparison.estimators.point_estimate import PointEstimate
from loglin.comparison.estimators.rating_design import refuse_random_terms
from loglin.comparison.matches import Matches
from loglin.comparison.terms import SIDES
from loglin.engine.arrays import Array
from loglin.engine.part import LOG_OF_NOTHING
from loglin.errors import ModelError
from loglin.formula.search import Search
from loglin.formula.table import Table

ESTIMATORS = {"one_step": one_step, "markov": markov}


@dataclass(frozen=True, eq=False, repr=False)
class RatingFit(Rated):
    """Ratings that maximise no likelihood, and so have no standard errors, deviance or AIC."""

    _cells: Cells
    _estimate: PointEstimate

    @classmethod
    def of(cls, cells: Cells, search: Search) -> Self:
        name = cells.matches.model.estimator
        if search.method != "ml" or search.cov or search.is_robust or search.start is not None:
            raise ModelError(
                f"method, cov, cluster and start are for the likelihood. The {name} estimator "
                "takes none of them."
            )
        cells.require_matches(f"The {name} estimator")
        refuse_random_terms(cells.matches, f"The {name} estimator")
        return cls(cells, ESTIMATORS[name](cells, search))

    @property
    def _matches(self) -> Matches:
        return self._cells.matches

    @property
    def _coefficients(self) -> Array:
        return self._estimate.coefficients

    def strengths(self, name: str | None = None, *, scale: str = "log") -> pd.DataFrame:
        """By item: `estimate` and `group`. The arguments are those of `PairedFit.strengths`."""
        return super().strengths(name, scale=scale).assign(group=self._cells.groups + 1)

    def predict(self, fixtures: Any = None, block: str | None = None) -> Any:
        """Each outcome's probability, for fixtures or for the matches fitted.

        It is NaN between groups, and between two items whose ratings are both -inf.
        """
        return super().predict(self._matches.table.frame if fixtures is None else fixtures, block)

    def _forecast(self, fixtures: Table) -> Array:
        inputs, groups = self._matches.read(fixtures), self._cells.groups
        values = forecast_at(self._matches, inputs, self._coefficients.clip(LOG_OF_NOTHING))
        first, second = (inputs.by_row[side] for side in SIDES)
        massless = np.isinf(self.strengths()["estimate"].to_numpy())
        values[:, (groups[first] != groups[second]) | (massless[first] & massless[second])] = np.nan
        return values

    def summary(self) -> Summary:
        """How the ratings were found, the best of them, and any caveats."""
        facts = {
            "Formula": self.model.formula,
            "Estimator": self._estimate.method,
            "Matches": self._count_matches(),
        }
        if self.model.priors:
            facts["Prior"] = "; ".join(map(repr, self.model.priors))
        notes = list(self._estimate.notes)
        if (groups := self._cells.groups).any():
            notes.append(
                f"The schedule has {groups.max() + 1} groups, and only the prior links them. "
                "Ratings can't be compared across the groups that strengths() shows."
            )
        return Summary("Paired-comparison ratings", facts, self._best(), notes)
