"""The fit that `gnm` returns."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self, Unpack, overload

import numpy as np
import pandas as pd

from loglin.api.fit import Fit
from loglin.api.fit_report import (
    fit_facts,
    parameter_notes,
    parameter_table,
    text_fact,
    unmeasured_notes,
)
from loglin.api.types import PredictionScale, RegressionOptions
from loglin.data.table import Table, as_frame, listing
from loglin.engine.arrays import Array
from loglin.engine.part import Predictor
from loglin.errors import ConvergenceError, ModelError
from loglin.fitting.options import Options
from loglin.fitting.regression import ELIMINATED, NewRows, Regression
from loglin.fitting.task import Task
from loglin.formula.channels import Channels, numbered_rows
from loglin.formula.factors import Inputs
from loglin.formula.statements import updated_text
from loglin.formula.written import equations_of
from loglin.inference.bootstrap import cluster_multiplicities
from loglin.inference.diagnostics import contributions
from loglin.inference.hypotheses import null_deviance
from loglin.inference.prediction import (
    check_draws,
    draw_responses,
    mean_of,
    predict_rows,
    stratum_levels,
)
from loglin.inference.result import Result
from loglin.inference.sandwich import Sandwich
from loglin.inference.units import numbered, read_clusters, regression_units
from loglin.reports.summary import Summary

DESIGN_MATRIX = "y ~ (design matrix)"
# The function that fitted, its data and its options.
Call = tuple[Callable[..., Any], pd.DataFrame, dict[str, Any]]


@dataclass(frozen=True, eq=False, repr=False)
class RegressionFit(Fit):
    """A `Fit` with one observation for each row of the data."""

    _regression: Regression
    _call: Call

    @classmethod
    def of(
        cls, formula: str, regression: Regression, constrain: Any, how: Options, call: Call
    ) -> Self:
        try:
            result = Result.of(Task.of(regression, constrain, how))
        except ConvergenceError as error:
            if error.state and not error.state.is_valid and type(regression) is Regression:
                regression.refuse_impossible_rows()
            raise
        # Only what `update` needs: the rest of a context such as `globals()` would not pickle.
        context = {k: v for k, v in (call[2]["context"] or {}).items() if k in formula}
        options = {k: copy(v) for k, v in call[2].items()} | {"context": context}
        estimates = result.estimates()
        if how.is_robust and (remote := getattr(regression, "sandwich", None)):
            estimates = remote(result).added_to(estimates)
        elif how.is_robust:
            clusterings = read_clusters(regression.table, regression.used, how.cluster)
            estimates = cls._sandwich(result, regression, clusterings).added_to(estimates)
        return cls(formula, result, estimates, regression, (*call[:2], options))

    @classmethod
    def _sandwich(
        cls, result: Result, regression: Regression, clusterings: list[Array]
    ) -> Sandwich:
        counted = result.parts[0].prior_weights()[0] > 0
        clusterings = [numbered(codes[counted]) for codes in clusterings]
        return Sandwich(result, partial(regression_units, result), clusterings, result.strata)

    def _require_rows(self, what: str) -> None:
        self._regression.require_rows(what)

    def _clusters(self, cluster: Any) -> list[Array]:
        return read_clusters(self._regression.table, self._regression.used, cluster)

    def _resampled(self, kind: str, clusters: Array | None, rng: np.random.Generator) -> Regression:
        regression, weights = self._regression, self._result.parts[0].prior_weights()[0]
        if kind == "parametric":
            means = self._result.means()[0]
            if self._result.marginal:
                means = self._with_new_effects(rng)
            drawn = self._drawn(means, 1, np.random.default_rng(int(rng.integers(2**63))))[:, 0]
            return replace(regression, y=np.where(np.isnan(drawn), regression.y, drawn))
        if clusters is None:
            strata = regression.eliminated
            clusters = strata.codes if strata else np.arange(len(weights))
        return replace(regression, weights=weights * cluster_multiplicities(clusters, rng))

    def _with_new_effects(self, rng: np.random.Generator) -> Array:
        part, values = self._estimates.data_part, self._estimates.values
        old, new = (
            part.predictor.at(at)[0][0] for at in (values, self._result.redrawn(values, rng))
        )
        with np.errstate(all="ignore"):
            return mean_of(self.family, self.family.link.link(self._result.means()[0]) + new - old)

    def _refitted(self, kind: str, clusters: Array | None, rng: np.random.Generator) -> Self:
        regression = self._resampled(kind, clusters, rng)
        result = Result.of(self._result.warm_task(regression))
        return replace(self, _result=result, _estimates=result.estimates(), _regression=regression)

    @property
    def nobs(self) -> float:
        """The number of rows fitted, without those of weight 0."""
        return self._regression.size

    @property
    def rank(self) -> float:
        """The number of finite parameters that the data identify, eliminated ones included."""
        return super().rank + self._result.strata

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept or the eliminated factor, and any offsets."""
        if equations_of(self._compiled.tree):
            return Result.of(Task.of(self._regression.null(), None, Options())).deviance
        return null_deviance(self._result)

    @property
    def dropped(self) -> pd.Index:
        """The labels of the rows that were left out for a missing value."""
        return self._regression.dropped

    @property
    def _cell_index(self) -> pd.Index:
        return self._regression.index

    def _by_cell(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values[0], self._cell_index, name=name)

    def _on_cells_of(self, other: Fit) -> Result:
        own, theirs = self._result.parts, other._result.parts
        same = len(own) == len(theirs) and own[0].family.name == theirs[0].family.name
        if not same or not all(
            np.array_equal(a.y, b.y) and np.array_equal(a.prior_weights(), b.prior_weights())
            for a, b in zip(own, theirs, strict=True)
        ):
            raise ModelError(
                "The fits differ in their rows, response, weights or family, so they can't be "
                "compared. Drop the rows with missing values first, and fit both to the rest."
            )
        return self._result

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row used."""
        fitted, unseen = super().fittedvalues, self._result.parts[0].prior_weights()[0] == 0
        return fitted.where(~unseen, self.predict().to_numpy()) if unseen.any() else fitted

    @overload
    def predict(
        self,
        data: Any = None,
        *,
        scale: PredictionScale = "response",
        se: Literal[False] = False,
        offset: Any = None,
        uncertainty: bool = True,
    ) -> pd.Series: ...
    @overload
    def predict(
        self,
        data: Any = None,
        *,
        scale: PredictionScale = "response",
        se: Literal[True],
        offset: Any = None,
        uncertainty: bool = True,
    ) -> pd.DataFrame: ...
    @overload
    def predict(
        self,
        data: Any = None,
        *,
        scale: PredictionScale = "response",
        se: bool,
        offset: Any = None,
        uncertainty: bool = True,
    ) -> pd.Series | pd.DataFrame: ...
    def predict(
        self,
        data: Any = None,
        *,
        scale: PredictionScale = "response",
        se: bool = False,
        offset: Any = None,
        uncertainty: bool = True,
    ) -> pd.Series | pd.DataFrame:
        """Predict for each row of `data`, or for the rows fitted.

        A prediction is NaN where a value is missing, or where the data don't determine it. For
        new rows, a mean is averaged over what is unknown of the random effects.

        Args:
            scale: "response" for the mean, or "link" for the predictor.
            uncertainty: Whether to average over random effects.
            se: Whether to return a frame with `estimate` and `se`, and not a Series.
            offset: The offset for new data, if the fit's was not a column.

        Examples:
            >>> fit = ll.gnm("y ~ x", {"x": [0, 1, 2], "y": [1, 2, 4]}, family="poisson")
            >>> fit.predict({"x": [3]}).round(2).tolist()
            [8.0]
        """
        if scale not in ("response", "link"):
            raise ModelError(f"scale is {scale!r}. Use 'response' or 'link'.")
        rows = self._rows(data, offset)
        predictor = self._compiled.tree.bind(
            rows.inputs, self._compiled.size, "sparse", rows.offset
        )
        value, error = predict_rows(self._estimates, predictor, rows.strata, se)
        if scale == "response":
            with np.errstate(all="ignore"):
                error = error * np.abs(self.family.link.slope(value[: len(error)]))
            is_straight = self.family.link.name == "identity" and predictor.is_linear
            is_new = data is not None and rows.inputs.rows
            if self._result.marginal and uncertainty and is_new and not is_straight:
                value = self._averaged(rows, value)
            else:
                value = mean_of(self.family, value)
        if se:
            return rows.frame({"estimate": value, "se": error})
        return rows.frame({"estimate": value})["estimate"]

    def _averaged(self, rows: NewRows, centre: Array) -> Array:
        tree, values = self._compiled.tree, self._estimates.values

        def bound(channels: Channels, inputs: Inputs) -> Predictor:
            size = channels.size + channels.width(inputs)
            return tree.mapped(channels.opened).bind(inputs, size, "factored")

        channels = Channels.of(tree, rows.inputs, values, lambda *own: [(bound(*own), ())])
        predictor = bound(channels, numbered_rows(rows.inputs))
        with np.errstate(all="ignore"):
            rest = centre - tree.bind(rows.inputs, len(values), "factored").at(values)[0][0]
            nodes = channels.spread(rows.inputs, values, self._result.spread_given_fixed)
            total, mass = np.zeros((2, len(centre)))
            for weight, at in nodes:
                # Far in the tails, a link such as the inverse has no mean.
                mean = mean_of(self.family, rest + predictor.at(at)[0][0])
                total, mass = (
                    total + weight * np.where(np.isnan(mean), 0, mean),
                    mass + weight * ~np.isnan(mean),
                )
            return np.where(np.isinf(centre), mean_of(self.family, centre), total / mass)

    def term_contributions(self, data: Any = None, *, offset: Any = None) -> pd.DataFrame:
        """A column for each term's share of the predictor, which aliased terms split freely."""
        rows = self._rows(data, offset)
        terms = contributions(self._estimates, self._compiled.tree, rows.inputs)
        columns = {label: values[0] for label, values in terms}
        if rows.strata is not None:
            columns[ELIMINATED] = stratum_levels(self._estimates)[rows.strata]
        return rows.frame(columns | ({} if rows.offset is None else {"(offset)": rows.offset}))

    def _rows(self, data: Any, offset: Any) -> NewRows:
        if data is None:
            return self._regression.own_rows()
        fitted_with = self._call[2].get("offset")
        if offset is None and not isinstance(fitted_with, str | None):
            raise ModelError("The fit's offset was an array. Pass offset= for the new rows too.")
        return self._regression.read(
            Table(as_frame(data)), fitted_with if offset is None else offset
        )

    def simulate(self, draws: int = 1, *, seed: int = 0) -> pd.DataFrame:
        """A column for each draw, with a response simulated for each row at the fitted values.

        A prior weight divides the variance, so a binomial draw is a proportion of that many trials.
        """
        check_draws(draws, len(self._regression.index))
        drawn = self._drawn(self._result.means()[0], draws, np.random.default_rng(seed))
        return pd.DataFrame(drawn, self._cell_index)

    def _drawn(self, means: Array, draws: int, rng: np.random.Generator) -> Array:
        with np.errstate(divide="ignore"):
            spread = self.dispersion / self._result.parts[0].prior_weights()[0]
        return draw_responses(self.family, means, spread, draws, rng)

    def update(
        self, formula: str | None = None, data: Any = None, **options: Unpack[RegressionOptions]
    ) -> Self:
        """Fit again with changes. In `formula`, a dot is that side as it was: `". ~ . + x"`."""
        if self.formula == DESIGN_MATRIX:
            raise ModelError("This fit has no formula to update. Call gnm with the new matrices.")
        function, own_data, own_options = self._call
        formula = updated_text(self.formula, formula)
        return function(formula, own_data if data is None else data, **own_options | options)

    def summary(self) -> Summary:
        """The fit's statistics, its parameters, and why any of them is not finite."""
        eliminated, dropped = self._regression.eliminated, self.dropped
        text = text_fact(self.formula)
        facts = {
            **text,
            # Equations give the mean itself, whichever link they are fitted through.
            "Family": self.family.name + f", {self.family.link.name} link" * ("Formula" in text),
            "Rows": f"{self.nobs:,.10g}",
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
        tables = parameter_table(self, self._shown)
        return Summary(
            f"Generalised {'linear' if is_linear else 'nonlinear'} model",
            facts | fit_facts(self),
            tables,
            parameter_notes(self, absorbed) + unmeasured_notes(self, tables),
        )
