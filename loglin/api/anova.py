"""Analysis of deviance."""

from dataclasses import replace
from itertools import pairwise
from textwrap import fill
from typing import Literal, get_args

import numpy as np
import pandas as pd

from loglin.api.fit import Fit
from loglin.contests.by_match import Measured
from loglin.data.table import listing
from loglin.errors import ModelError
from loglin.formula.statements import lone_formula
from loglin.inference.hypotheses import (
    Test,
    model_rank,
    model_size,
    models_without_each_term,
    score_statistic,
    sequential_models,
)
from loglin.inference.irregular import p_value
from loglin.inference.result import Result

TestName = Literal["lr", "f", "score"]
RName = Literal["Chisq", "LRT", "Rao", "F"]
Kind = Literal["sequential", "drop"]
TESTS, KINDS = get_args(TestName), get_args(Kind)
R_NAMES = {"chisq": "lr", "lrt": "lr", "rao": "score"}
OTHER_LAW = (
    "the p-value is not from chi-squared or F, which reject too often where a nonlinear term can "
    "bend towards the noise."
)
NO_LAW = (
    "there is no p-value, since the fits are not nested, or the smaller leaves some parameter "
    "without effect. Compare aic."
)


class Analysis(pd.DataFrame):
    """A frame that prints the notes in its `attrs`."""

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *map(fill, self.attrs.get("notes", []))])

    def _repr_html_(self) -> str | None:
        html = pd.DataFrame(self)._repr_html_()
        return html and html + "".join(f"<p>{note}</p>" for note in self.attrs.get("notes", []))


def anova(
    *fits: Fit, test: TestName | RName | None = None, kind: Kind = "sequential"
) -> pd.DataFrame:
    """Test each term of one fit, or each of several nested fits against the one before.

    Args:
        test: "lr" (likelihood ratio), "f" or "score". The default is "f" where the dispersion is
            estimated and "lr" otherwise. The dispersion is always the largest model's. R's names,
            "Chisq", "LRT" and "Rao", work too.
        kind: For one fit: "sequential" adds the terms in order, and "drop" removes one at a time.

    Returns:
        A row for each model: `df_resid`, `deviance`, and the test's `df`, `statistic`, `p_value`.
        With random effects, counts or numbers, the first two give way to `parameters` and `llf`.

    Examples:
        >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
        >>> ll.anova(fit.update(". ~ . - advantage(at_home)"), fit)["statistic"].round(1).tolist()
        [nan, 38.3]
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise ModelError("Pass the fits one after another: ll.anova(small, large).")
    is_mixed = any(fit._result.marginal for fit in fits)
    chosen = (test or ("f" if fits[0].family.dispersion is None and not is_mixed else "lr")).lower()
    chosen = R_NAMES.get(chosen, chosen)
    if chosen not in TESTS or kind not in KINDS:
        raise ModelError(f"test must be one of {TESTS}, and kind one of {KINDS}.")
    for fit in fits:
        fit._require_likelihood("An analysis of deviance", "Use fit.wald_test(...).")
    if is_mixed and (chosen != "lr" or fits[0].family.loglik is None):
        raise ModelError(
            "With random effects there is only the likelihood-ratio test, which needs a full "
            "likelihood. Use fit.wald_test(...)."
        )
    if len(fits) > 1:
        largest = max(fits, key=lambda fit: model_size(fit._result))
        models = [(_label(k, fit), fit._on_cells_of(largest)) for k, fit in enumerate(fits, 1)]
    elif kind == "sequential":
        models = list(sequential_models(fits[0]._result))
    else:
        models = [("(full)", fits[0]._result), *models_without_each_term(fits[0]._result)]
    labels, results = zip(*models, strict=True)
    drop = kind == "drop" and len(fits) == 1
    pairs = [(result, results[0]) for result in results[1:]] if drop else list(pairwise(results))
    pairs = [(min(pair, key=model_size), max(pair[::-1], key=model_size)) for pair in pairs]
    tests = [_compare(*pair, chosen, max(results, key=model_size), is_mixed) for pair in pairs]
    columns = {
        "df_resid": [result.df_resid for result in results],
        "deviance": [result.deviance for result in results],
    }
    if is_mixed or isinstance(fits[0]._result, Measured):
        columns = {
            "parameters": [model_rank(result) for result in results],
            "llf": [_llf(fits[0], result) for result in results],
        }
    for name in ("df", "statistic"):
        columns[name] = [np.nan, *(getattr(each, name) for each in tests)]
    columns["p_value"] = [
        np.nan,
        *(
            p_value(own, *pair, chosen == "score", len(fits) == 1)
            for own, pair in zip(tests, pairs, strict=True)
        ),
    ]
    table = Analysis(columns, pd.Index(labels, name="model" if fits[1:] else "term"))
    usual, found = np.array([own.p_value for own in tests]), np.array(columns["p_value"][1:])
    for note, is_meant in (
        (OTHER_LAW, np.isfinite(found) & (found != usual)),
        (NO_LAW, np.isnan(found) & np.isfinite(usual)),
    ):
        if is_meant.any():
            rows = listing((np.flatnonzero(is_meant) + 2).tolist())
            table.attrs.setdefault("notes", []).append(f"Row {rows}: {note}")
    return table


def _label(position: int, fit: Fit) -> str:
    return lone_formula(fit.formula) or f"equations {position}"


def _llf(fit: Fit, result: Result) -> float:
    return replace(fit, _result=result).llf


def _compare(small: Result, large: Result, test: str, largest: Result, is_mixed: bool) -> Test:
    df = model_size(large) - model_size(small)
    if test == "score":
        if small.strata != large.strata:
            raise ModelError("A score test needs the same eliminated factor in both fits.")
        return Test(score_statistic(small, large) / largest.dispersion, df)
    if is_mixed and largest.family.dispersion is None:
        fall, scale = 2 * (large.loglik - small.loglik), 1.0
    else:
        fall, scale = small.marginal_deviance - large.marginal_deviance, largest.dispersion
    fall = (
        max(fall, 0) if fall > -1e-8 * (1 + abs(large.deviance)) - 1e-4 * is_mixed else fall
    ) / scale
    if test == "lr" or df == 0:
        return Test(fall, df)
    if largest.family.dispersion is not None:
        raise ModelError(
            "An F test needs an estimated dispersion. Use test='lr' or a quasi family."
        )
    return Test(fall / df, df, largest.df_resid)
