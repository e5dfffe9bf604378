"""The methods of `Fit` that estimate, compare and test."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, unit_rows
from loglin.errors import LimitError, ModelError
from loglin.fitting.parameters import scale_of
from loglin.formula.compiler import Compiled
from loglin.formula.functions import INVERSES, NAMED
from loglin.formula.quantities import parse_equations, parse_quantity
from loglin.inference import delta
from loglin.inference.contrasts import (
    are_pinned,
    comparison_df,
    level_rows,
    scaled_contrasts,
    scaled_limits,
    term_sets,
)
from loglin.inference.estimates import Estimates
from loglin.inference.hypotheses import Test, wald_test
from loglin.inference.profiles import Profile
from loglin.inference.quasi import QuasiVariances
from loglin.inference.result import Result
from loglin.inference.wald import ON_A_SCALE, Estimate, critical_value, explained, wald_table

MOST_PROFILED = 5000
ACROSS_GROUPS = "it compares items of different groups, which no chain of matches links"


class InferenceMethods:
    _result: Result
    _estimates: Estimates

    @property
    def _compiled(self) -> Compiled:
        return self._result.task.observations.compiled

    @property
    def _shown(self) -> Array:
        """The positions of the parameters that are the user's."""
        return np.flatnonzero(self._compiled.is_shown)

    @property
    def _names(self) -> pd.Index:
        return self._all_names[self._shown]

    @property
    def _all_names(self) -> pd.Index:
        return pd.Index(self._estimates.names, name="parameter")

    def _spans_groups(self, gradients: Sparse) -> Array:
        """Which quantities compare what the design of the study never did."""
        return np.zeros(gradients.shape[0], dtype=bool)

    def _level_rows(self, term: str | Sequence[str]) -> tuple[Sparse, pd.Index]:
        return level_rows(self._compiled, term)

    def _require_likelihood(self, what: str, cure: str) -> None:
        """Refuse what would rest on a likelihood that this fit doesn't take at its word."""

    @overload
    def estimate(self, expression: Callable[[pd.Series], Any]) -> Any: ...
    @overload
    def estimate(self, expression: str | Mapping[str, float] | pd.Series) -> Estimate: ...
    def estimate(self, expression: Any) -> Estimate | pd.DataFrame:
        """A function of the parameters, with its standard error by the delta method.

        What the data don't determine is NaN, even though its parameters have values. Text that is
        `exp(...)`, `expit(...)` or `Phi(...)`, or a name that was declared on such a scale, has its
        interval and its test on that inner scale.

        Args:
            expression: Text such as `"exp(x - z)"`; a weight for each of some parameters; or a
                function of the parameters as a Series.

        Returns:
            An `Estimate`; or a table like `tidy()` for a function that returns several numbers.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.estimate("exp(advantage[at_home])")
            exp(advantage[at_home]) = 1.6 (SE 0.1229; 95% interval 1.376 to 1.86)
        """
        estimates, returned, kind = self._estimates, 0.0, Estimate
        name = expression if isinstance(expression, str) else "estimate"
        if isinstance(expression, Mapping | pd.Series):
            gradient = delta.weighted_sum(estimates, dict(expression))
            value, error = estimates.evaluate(gradient)
        elif callable(expression):
            value, error, gradient, returned = delta.of_function(estimates, expression)
        else:
            quantity = parse_quantity(expression, estimates.names)
            value, error, gradient = delta.of_quantity(estimates, quantity)
            kind = ON_A_SCALE.get(quantity.tree.op, Estimate)
        if np.ndim(returned):
            return self._table(value, error, gradient, pd.Series(returned).index)
        if self._spans_groups(gradient)[0]:
            return Estimate(name, np.nan, np.nan, note=ACROSS_GROUPS)
        df = estimates.degrees_of_freedom(gradient)
        is_at_end = np.isnan(error[0]) and bool(
            not gradient.nnz
            or estimates.limits(gradient)[0]
            or (estimates.lacks_error(gradient) | estimates.way.is_pinched(gradient))[0]
        )
        return explained(name, value[0], error[0], df, kind, is_at_end)

    def _table(
        self, value: Array, error: Array, gradient: Sparse, index: pd.Index, alpha: float = 0.05
    ) -> pd.DataFrame:
        value, error = np.where(self._spans_groups(gradient), np.nan, [value, error])
        return wald_table(value, error, self._estimates.degrees_of_freedom(gradient), alpha, index)

    def contrasts(
        self,
        term: str | Sequence[str],
        reference: Any = "first",
        scale: Any = None,
        weights: Any = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """A term's levels against a reference, as a table like `tidy()`.

        Args:
            term: What its parameters' names begin with, such as `"Mult(., MHS).SES"`; or a list of
                parameters.
            reference: "first", "last", "mean" or a level.
            scale: What is to be 1, which the scores of a product need: "unit", the sum of squares;
                "sd", the mean square; or the contrast of "first", "last" or a level.
            weights: Each level's weight in "mean" and "sd".
            alpha: 0.05 gives 95% intervals.
        """
        (rows, labels), how = self._level_rows(term), (reference, scale, weights)
        values, gradient = scaled_contrasts(self._estimates, rows, labels, *how)
        value, error = self._estimates.evaluate(gradient, values)
        pinned = are_pinned(self._estimates, error, labels, *how)
        value = scaled_limits(self._estimates, rows, value, pinned, labels, *how)
        return self._table(value, np.where(pinned, np.nan, error), gradient, labels, alpha)

    def quasi_variances(
        self,
        term: str | Sequence[str],
        reference: Any = "first",
        scale: Any = None,
        weights: Any = None,
    ) -> QuasiVariances:
        """Quasi-variances, with their worst errors, for the contrasts that `contrasts` gives."""
        (rows, labels), how = self._level_rows(term), (reference, scale, weights)
        values, gradient = scaled_contrasts(self._estimates, rows, labels, *how)
        covariance = self._estimates.covariance(gradient)
        pinned = are_pinned(self._estimates, np.abs(covariance.diagonal()) ** 0.5, labels, *how)
        covariance[self._spans_groups(gradient) | pinned] = np.nan
        df = comparison_df(self._estimates, gradient, np.zeros(len(labels), dtype=int))
        return QuasiVariances.of(pd.Series(values, labels), covariance, df)

    def wald_test(self, hypothesis: str | Sequence[str]) -> Test:
        """Test equations such as `"a = b, c = 0"`, or that the term of a given name has no effect.

        It is an F test where intervals use t, and otherwise chi-squared.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> round(fit.wald_test("strength[Denver] = strength[Yale]").p_value, 2)
            0.05
        """
        estimates, sets = self._estimates, term_sets(self._compiled)
        if isinstance(hypothesis, str) and hypothesis in sets and hypothesis not in estimates.names:
            members = np.concatenate([term.parameters() for term in sets[hypothesis]])
            gradients = unit_rows(members, estimates.size)
            values = estimates.values[members]
        else:
            equations = parse_equations(hypothesis, estimates.names)
            found = [equation.at(estimates.values) for equation in equations]
            rows = [
                equation.row(at.gradient) for equation, at in zip(equations, found, strict=True)
            ]
            gradients, values = sparse.vstack(rows, "csr"), np.array([at.value for at in found])
        if self._spans_groups(gradients).any():
            raise ModelError(f"The hypothesis can't be tested: {ACROSS_GROUPS}.")
        return wald_test(estimates, gradients, values)

    def _profile(self, expression: str) -> Profile:
        self._require_likelihood("A profile", "Use Wald intervals, or the bootstrap.")
        if self._result.marginal:
            raise ModelError("A fit with random effects has no profiles. Use Wald intervals.")
        row, constant = parse_quantity(expression, self._estimates.names).linear()
        if self._spans_groups(row)[0]:
            raise ModelError(f"{expression!r} has no profile: {ACROSS_GROUPS}.")
        return Profile(self._result, self._estimates, row, constant)

    def profile_intervals(
        self, expressions: str | Sequence[str] | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Profile-likelihood intervals, `lower` and `upper`. An infinite estimate gets one end.

        Args:
            expressions: Parameters, or linear functions of them as text; all parameters by default.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.profile_intervals("draw").round(2)
                       lower  upper
            parameter
            draw       -1.38   -1.0
        """
        given = self._names if expressions is None else expressions
        index = pd.Index([given] if isinstance(given, str) else given, name="parameter")
        critical = critical_value(alpha, self._estimates.df)
        bounds, names = [], self._estimates.names
        for expression in index:
            scaled = scale_of(names, expression)
            ends = self._profile(names[scaled[0]] if scaled else expression).interval(critical)
            bounds.append(NAMED[INVERSES[scaled[1]]].evaluate(ends) if scaled else ends)
        return pd.DataFrame(bounds, index, ["lower", "upper"])

    def profile(self, expression: str, values: Sequence[float] | None = None) -> pd.DataFrame:
        """The signed root `z` of the likelihood-ratio statistic at each `value` of a parameter.

        Args:
            expression: A parameter, or a linear function of parameters.
            values: By default, a grid that reaches three standard errors each way.
        """
        if values is not None and len(values) > MOST_PROFILED:
            raise LimitError(
                f"Each of {len(values):,} values needs a fit; the limit is {MOST_PROFILED:,}. "
                "Take a coarser grid."
            )
        profile = self._profile(expression)
        if not profile.has_ends:
            raise ModelError(
                f"{expression} is not estimable, so its profile is flat. Profile a contrast, or "
                "identify it with constrain=."
            )
        if values is None and not profile.se > 0:
            raise ModelError(f"{expression} has no standard error to set a grid by. Pass values=.")
        grid = profile.centre + profile.se * np.linspace(-3, 3, 25) if values is None else values
        return pd.DataFrame(
            {"value": grid, "z": profile.signed_roots(np.asarray(grid, dtype=float))}
        )
