"""Categorical responses, as Poisson counts with each case eliminated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from loglin.api.regression_fit import RegressionFit
from loglin.api.types import Constraints, FitOptions
from loglin.data.table import Table, as_frame
from loglin.engine.arrays import Array, ratio
from loglin.engine.families import POISSON
from loglin.engine.long_form import SparseDesign
from loglin.errors import DataError, FormulaError, LimitError
from loglin.fitting.options import Options
from loglin.fitting.regression import Regression, compile_regression
from loglin.formula.inventory import complete_rows, leaves, nonlinear_terms
from loglin.formula.syntax import Atom, parse_response, parse_terms, sides
from loglin.formula.transforms import factorise
from loglin.inference.bootstrap import redistributed
from loglin.inference.prediction import block_probabilities, check_draws, draw_categories
from loglin.inference.result import Result
from loglin.inference.sandwich import Sandwich
from loglin.inference.units import regression_units

CASE, COUNT = "(case)", "(count)"
# A cell costs as much memory as this many covariates do.
MOST_CELLS, OVERHEAD = 20_000_000, 5


def expand_categorical(
    data: Any, response: str, *, weights: Any = None, case: str = "id", count: str = "count"
) -> pd.DataFrame:
    """A row for each category of each case, to be fitted as Poisson counts with `case` eliminated.

    Args:
        response: The column of categories. In the result it holds each row's own category.
        weights: How many times each case counts, as a column name or an array.
        case: The name of the new column that numbers the cases.
        count: The name of the new column that marks the category observed.

    Examples:
        >>> ll.expand_categorical({"pain": ["none", "some"]}, "pain").shape
        (4, 3)
    """
    table = Table(as_frame(data))
    for name in (case, count):
        if name in table and not (isinstance(weights, str) and name == weights):
            raise DataError(f"The data already have a column {name!r}. Pass another name for it.")
    codes, levels = factorise(table[response])
    if len(levels) < 2:
        raise DataError(f"Column {response!r} needs two or more categories.")
    amounts = np.where(codes < 0, np.nan, 1 if weights is None else table.weights(weights))
    long = _crossed(table.frame, response, levels)
    observed = (codes[:, None] == np.arange(len(levels))) * amounts[:, None]
    numbers = np.arange(len(table)).repeat(len(levels)) + 1
    return long.assign(**{case: numbers, count: observed.ravel()})


def _check_size(cases: int, response: str, levels: int, most: int) -> None:
    if cases * levels > most:
        raise LimitError(
            f"{cases:,} cases by {levels:,} categories of {response!r} are past the limit of "
            f"{most:,} cells. Merge rare categories, or pool like cases and give weights=."
        )


def _crossed(frame: pd.DataFrame, response: str, levels: pd.Index) -> pd.DataFrame:
    _check_size(len(frame), response, len(levels), MOST_CELLS)
    own = pd.Categorical.from_codes(np.tile(np.arange(len(levels)), len(frame)), list(levels))
    return frame.iloc[np.arange(len(frame)).repeat(len(levels))].assign(**{response: own})


def multinomial(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    constrain: Constraints = None,
    context: Mapping[str, Any] | None = None,
    **search: Unpack[FitOptions],
) -> "MultinomialFit":
    """Fit a multinomial logit or stereotype model.

    On the right, the response's name means each category in turn, so a stereotype model is
    `"pain ~ pain + Mult(pain, x1 + x2)"`. A right side without it, as in `"pain ~ x1 + x2"`, gives
    each category but the first its own intercept and slopes.

    Args:
        weights: How many times each row counts, as a column name or an array.
        constrain: As for `gnm`, like `context` and the options of the search.

    Examples:
        >>> round(ll.multinomial("pain ~ x1", ll.datasets.back_pain()).llf, 1)
        -161.1
    """
    left, right = sides(formula)
    response = parse_response(left)
    if not response.is_column:
        raise FormulaError(f"The response {left} must be a column of categories. Make it one.")
    expression = parse_terms(right, True)
    used = leaves(expression, nonlinear_terms(context or {}))
    if not any(response.text in atom.columns({response.text}) for atom in used):
        terms = [":".join(atom.code for atom in (response, *term)) for term in expression.terms]
        right = " + ".join(terms)
    table = Table.of(data)
    most = MOST_CELLS * OVERHEAD // (OVERHEAD + len({atom.text for atom in used}))
    _check_size(len(table), response.text, table[response.text].nunique(), most)
    long = Table(expand_categorical(data, response.text, weights=weights, case=CASE, count=COUNT))
    regression = compile_regression(
        f"`{COUNT}` ~ {right}", long, POISSON, [CASE], None, None, context, varying=response
    )
    how = Options.of(**search)
    options = {"weights": weights, "constrain": constrain, "context": context, **search}
    call = (multinomial, table.frame, options)
    return MultinomialFit.of(formula, regression, constrain, how, call)


@dataclass(frozen=True, eq=False, repr=False)
class MultinomialFit(RegressionFit):
    """A `Fit` whose predictions are probabilities, and whose likelihood is the multinomial one.

    Its residuals and fitted values have a row for each category of each case.
    """

    @property
    def _response(self) -> str:
        return parse_response(sides(self.formula)[0]).text

    @property
    def _categories(self) -> pd.Index:
        return self._regression.table[self._response].cat.categories.rename(self._response)

    @property
    def _cell_index(self) -> pd.Index:
        rows = self._regression.table.take(self._regression.used)
        return pd.MultiIndex.from_arrays([rows.frame.index, rows[self._response]])

    @classmethod
    def _sandwich(
        cls, result: Result, regression: Regression, clusterings: list[Array]
    ) -> Sandwich:
        if clusterings:
            return super()._sandwich(result, regression, clusterings)
        # A row stands for as many separate cases as it counts.
        assert regression.eliminated
        return Sandwich(result, partial(regression_units, result, regression.eliminated.codes), [])

    def _resampled(self, kind: str, clusters: Array | None, rng: np.random.Generator) -> Regression:
        regression = self._regression
        if kind == "clusters":
            return super()._resampled(kind, clusters, rng)
        if kind != "parametric":
            return replace(regression, y=redistributed(regression.y, rng))
        means = self._result.means().reshape(-1, len(self._categories))
        sizes = means.sum(axis=1)
        counts = rng.multinomial(np.round(sizes).astype(np.int64), ratio(means, sizes[:, None]))
        return replace(regression, y=counts.ravel().astype(float))

    @property
    def nobs(self) -> float:
        """The number of cases, counting their weights."""
        return float(self._regression.y.sum())

    @property
    def rank(self) -> float:
        """The number of finite parameters that the data identify, without the eliminated ones."""
        return self._result.rank

    @property
    def llf(self) -> float:
        """The sum of the log probabilities of the categories observed."""
        return self._result.multinomial_loglik

    @property
    def dropped(self) -> pd.Index:
        """The labels of the cases that were left out for a missing value."""
        return super().dropped[:: len(self._categories)]

    def predict(self, data: Any = None) -> pd.DataFrame:  # type: ignore[override]
        """A row for each case, with the probability of each category."""
        frame, levels = self._call[1] if data is None else as_frame(data), self._categories
        columns = [
            Atom(name, True) for name in self._compiled.required_columns if name != self._response
        ]
        usable = complete_rows(columns, Table(frame))
        long = _crossed(frame[usable], self._response, levels)
        # Categories by cases, as the engine lays out outcomes.
        order = np.arange(len(long)).reshape(-1, len(levels)).T
        inputs = self._compiled.read(Table(long)).take(order.ravel())
        predictor = self._compiled.tree.bind(inputs, self._compiled.size, "sparse")
        with np.errstate(all="ignore"):
            eta, design = predictor.at(self._estimates.values)
        design, whole = SparseDesign(design.rows(), order.shape), [slice(0, len(levels))]
        result = pd.DataFrame(np.nan, frame.index, levels)
        outlook = block_probabilities(self._estimates, eta.reshape(order.shape), design, whole)
        result.iloc[usable] = outlook.values.T
        return result

    def simulate(self, draws: int = 1, *, seed: int = 0) -> pd.DataFrame:
        """A column for each draw, with a simulated category for each case that has predictions."""
        check_draws(draws, len(self._regression.y))
        probabilities, rng = self.predict().dropna(), np.random.default_rng(seed)
        chosen = [draw_categories(probabilities.to_numpy().T, rng) for _ in range(draws)]
        return pd.DataFrame(self._categories.to_numpy()[np.transpose(chosen)], probabilities.index)
