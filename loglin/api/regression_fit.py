"""The fit that `gnm` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from loglin.api.fit import Fit
from loglin.api.summary import Summary
from loglin.errors import ModelError
from loglin.formula.compiler import complete_rows
from loglin.formula.regression import Regression, read_offset
from loglin.formula.syntax import Atom
from loglin.formula.table import Table, as_frame, listing
from loglin.inference.prediction import mean_of, predict_rows


@dataclass(frozen=True, eq=False, repr=False)
class RegressionFit(Fit):
    """A `Fit` with one observation for each row of the data."""

    _regression: Regression
    _offset_column: str | None

    @property
    def nobs(self) -> int:
        """The number of rows fitted, without those of weight 0."""
        return int(np.count_nonzero(self._goodness.parts[0].prior_weights()))

    @property
    def rank(self) -> int:
        """The number of finite parameters that the data identify, eliminated ones included."""
        return super().rank + self._goodness.strata

    @property
    def dropped(self) -> pd.Index:
        """The labels of the rows that were left out for a missing value."""
        return self._regression.table.frame.index[~self._regression.used]

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row used."""
        part, local = next(self._goodness.locals())
        fitted = pd.Series(local.mean[0], self._regression.index, name="fitted")
        unseen = part.prior_weights()[0] == 0
        return fitted.where(~unseen, self.predict().to_numpy()) if unseen.any() else fitted

    def predict(
        self, data: Any = None, *, scale: str = "response", se: bool = False, offset: Any = None
    ) -> Any:
        """Predict for each row of `data`, or for the rows fitted.

        A prediction is NaN where a value is missing, or where the data don't determine it.

        Args:
            scale: "response" for the mean, or "link" for the predictor.
            se: Whether to return a frame with `estimate` and `se`, and not a Series.
            offset: The offset for new data, if the fit's was not a column.
        """
        if scale not in ("response", "link"):
            raise ModelError(f"scale is {scale!r}. Use 'response' or 'link'.")
        regression, eliminated = self._regression, self._regression.eliminated
        index, usable = regression.index, np.ones(regression.inputs.rows, dtype=bool)
        inputs, offsets = regression.inputs, regression.offset
        strata = eliminated.codes if eliminated else None
        if data is not None:
            table = Table(as_frame(data))
            offsets = self._new_offset(table, offset)
            columns = [*self._compiled.columns, *(eliminated.columns if eliminated else ())]
            usable = complete_rows([Atom(name, is_column=True) for name in columns], table)
            index, rows = table.frame.index, table.take(usable)
            inputs, strata = (
                self._compiled.read(rows),
                eliminated.find(rows) if eliminated else None,
            )
            offsets = None if offsets is None else offsets[usable]
        predictor = self._compiled.tree.bind(inputs, self._compiled.size, "sparse", offsets)
        value, error = predict_rows(self._estimates, predictor, strata, se)
        if scale == "response":
            with np.errstate(all="ignore"):
                error = error * np.abs(self.family.link.slope(value[: len(error)]))
            value = mean_of(self.family, value)
        result = pd.DataFrame(np.nan, index, ["estimate", "se"][: 1 + se])
        result.iloc[usable] = np.column_stack([value, error][: 1 + se])
        return result if se else result["estimate"]

    def _new_offset(self, table: Table, given: Any) -> Any:
        given = self._offset_column if given is None else given
        if given is None and self._regression.offset is not None:
            raise ModelError("The fit's offset was an array. Pass offset= for the new rows too.")
        return None if given is None else read_offset(table, given)

    def summary(self) -> Summary:
        """The fit's statistics, its parameters, and why any of them is not finite."""
        eliminated, dropped = self._regression.eliminated, self.dropped
        facts = {
            "Formula": self.formula,
            "Family": f"{self.family.name}, {self.family.link.name} link",
            "Rows": f"{self.nobs:,}",
        }
        if len(dropped):
            facts["Rows"] += (
                f"; {len(dropped):,} dropped for missing values ({listing(dropped, 5)})"
            )
        absorbed = "their columns are zero in every row"
        if eliminated:
            facts["Eliminated"] = (
                f"{', '.join(eliminated.columns)} ({len(eliminated.levels):,} strata)"
            )
            absorbed = "their columns are constant within each eliminated stratum"
        is_linear = self._estimates.solution.problem.is_linear
        return Summary(
            f"Generalised {'linear' if is_linear else 'nonlinear'} model",
            facts | self._fit_facts(),
            self._parameter_table(np.arange(self._estimates.size)),
            self._notes(absorbed),
        )
