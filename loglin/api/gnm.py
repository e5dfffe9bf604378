"""Generalised linear and nonlinear models."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from loglin.api.regression_fit import DESIGN_MATRIX, RegressionFit
from loglin.api.types import Constraints, Cov, FamilyName, LinkName, Method, Search
from loglin.data.table import Table, is_dask_frame
from loglin.engine.families import Family, find_family
from loglin.engine.links import Link
from loglin.errors import DataError, ModelError
from loglin.fitting.options import Options
from loglin.fitting.regression import Regression, compile_regression
from loglin.formula.statements import lone_formula
from loglin.formula.written import refuse_link


def gnm(
    formula: str | tuple[Any, Any],
    data: Any = None,
    *,
    family: FamilyName | Family = "gaussian",
    link: LinkName | Link | None = None,
    eliminate: str | Sequence[str] | None = None,
    weights: Any = None,
    offset: Any = None,
    constrain: Constraints = None,
    method: Method = "ml",
    cov: Cov | None = None,
    cluster: Any = None,
    start: Any = None,
    seed: int = 0,
    context: Mapping[str, Any] | None = None,
    **search: Unpack[Search],
) -> RegressionFit:
    """Fit a generalised linear or nonlinear model by maximum likelihood.

    Args:
        formula: Such as `"count ~ row + Mult(row, column)"`; equations, such as
            `"y = top * x / (half + x); top, half ~ 1"`; or the pair `(y, X)` that
            `patsy.dmatrices` returns. A formula is code: never take one from an untrusted source.
        data: A data frame, or for a linear model a Dask frame. Rows that lack a value which the
            model needs are left out and counted.
        family: `gaussian`, `binomial`, `poisson`, `gamma`, `inverse_gaussian`, `quasipoisson`,
            `quasibinomial`, `wedderburn`, or a `Family`.
        link: A link's name or a `Link`, in place of the family's usual one.
        eliminate: A column, or several, whose levels each get a nuisance parameter. These cost
            almost nothing, and take the place of the intercept.
        weights: Prior weights, as a column name or an array.
        offset: A fixed part of the predictor, as a column name or an array.
        constrain: Values at which to fix parameters, by name; or linear equations as text, such
            as `"a = b, c + d = 1"`.
        method: "ml" for maximum likelihood, or "firth" for mean bias reduction.
        cov: "observed" for standard errors from the observed information; "robust" for sandwich
            ones, corrected for leverage; "hc0" or "hc1" for the plain forms.
        cluster: A column that groups dependent rows, to which standard errors are then robust; or
            a list of columns whose clusters cross.
        start: Starting values, by name or for all parameters in order.
        seed: The seed of any random starts.
        context: The user's own functions, terms and constants that the formula names.
        **search: `starts`, the least number of starts where there may be several maxima;
            `tolerance`, in standard errors; `max_iterations`; `reml=False`, for variances by
            maximum likelihood; and `solver` and `design`, to
            override the automatic choices.

    Raises:
        ConvergenceError: If the iterations find no estimate, finite or infinite.

    Examples:
        >>> table = ll.datasets.mental_health()
        >>> round(ll.gnm("count ~ SES + MHS + Mult(SES, MHS)", table, family="poisson").deviance, 2)
        3.57
    """
    if isinstance(formula, tuple) and not (len(formula) == 2 and all(map(np.ndim, formula))):
        raise DataError("In place of a formula, pass (y, X) with as many rows in each.")
    if not (eliminate is None or isinstance(eliminate, str | Sequence | pd.Index)):
        raise ModelError("eliminate takes the name of a column, or a list of names.")
    if data is None and isinstance(formula, tuple):
        data = pd.DataFrame(index=getattr(formula[-1], "index", range(len(formula[-1]))))
    options: dict[str, Any] = {
        **search,
        "method": method,
        "cov": cov,
        "cluster": cluster,
        "seed": seed,
    }
    how = Options.of(start=start, **options)
    strata = [eliminate] if isinstance(eliminate, str) else list(eliminate or ())
    if isinstance(formula, str) and lone_formula(formula) is None:
        refuse_link(link)
    given: dict[str, Any] = {"eliminate": strata, "weights": weights, "offset": offset}
    compile_on: Any = partial(
        compile_regression, formula, family=find_family(family, link), context=context, **given
    )
    if is_dask_frame(data) and isinstance(formula, str):
        from loglin.distributed.regression import dask_regression

        regression: Regression = dask_regression(compile_on, data, given, how)
    else:
        regression = compile_on(Table.of(data))
        data = regression.table.frame
    options |= {"family": family, "link": link, "eliminate": eliminate}
    options |= {"weights": weights, "offset": offset, "constrain": constrain, "context": context}
    text = formula if isinstance(formula, str) else DESIGN_MATRIX
    return RegressionFit.of(text, regression, constrain, how, (gnm, data, options))
