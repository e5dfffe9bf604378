"""Analysis of deviance."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, get_args

import numpy as np
import pandas as pd

from loglin.api.fit import Fit
from loglin.errors import ModelError
from loglin.inference.hypotheses import (
    Test,
    model_rank,
    models_without_each_term,
    score_statistic,
    sequential_models,
)
from loglin.inference.result import Result

TestName = Literal["lr", "f", "score"]
RName = Literal["Chisq", "LRT", "Rao", "F"]
Kind = Literal["sequential", "drop"]
TESTS, KINDS = get_args(TestName), get_args(Kind)
R_NAMES = {"chisq": "lr", "lrt": "lr", "rao": "score"}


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
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise ModelError("Pass the fits one after another: ll.anova(small, large).")
    chosen = (test or ("f" if fits[0].family.dispersion is None else "lr")).lower()
    chosen = R_NAMES.get(chosen, chosen)
    if chosen not in TESTS or kind not in KINDS:
        raise ModelError(f"test must be one of {TESTS}, and kind one of {KINDS}.")
    for fit in fits:
        fit._require_likelihood("An analysis of deviance", "Use fit.wald_test(...).")
    if len(fits) > 1:
        largest = max(fits, key=lambda fit: _size(fit._result))
        models = [(fit.formula, fit._on_cells_of(largest)) for fit in fits]
    elif kind == "sequential":
        models = list(sequential_models(fits[0]._result))
    else:
        models = [("(full)", fits[0]._result), *models_without_each_term(fits[0]._result)]
    labels, results = zip(*models, strict=True)
    drop = kind == "drop" and len(fits) == 1
    pairs = [(result, results[0]) for result in results[1:]] if drop else list(pairwise(results))
    tests = [_compare(pair, chosen, max(results, key=_size)) for pair in pairs]
    columns = {
        "df_resid": [result.df_resid for result in results],
        "deviance": [result.deviance for result in results],
    }
    for name in ("df", "statistic", "p_value"):
        columns[name] = [np.nan, *(getattr(each, name) for each in tests)]
    return pd.DataFrame(columns, pd.Index(labels, name="model" if fits[1:] else "term"))


def _size(result: Result) -> int:
    return model_rank(result) + result.strata


def _compare(pair: Sequence[Result], test: str, largest: Result) -> Test:
    small, large = sorted(pair, key=_size)
    df = _size(large) - _size(small)
    if test == "score":
        if small.strata != large.strata:
            raise ModelError("A score test needs the same eliminated factor in both fits.")
        return Test(score_statistic(small, large) / largest.dispersion, df)
    # With a prior, this is the fall in the penalised deviance, which is what was minimised.
    fall = small.solution.state.deviance - large.solution.state.deviance
    fall = (max(fall, 0) if fall > -1e-8 * (1 + large.deviance) else fall) / largest.dispersion
    if test == "lr" or df == 0:
        return Test(fall, df)
    if largest.family.dispersion is not None:
        raise ModelError(
            "An F test needs an estimated dispersion. Use test='lr' or a quasi family."
        )
    return Test(fall / df, df, largest.df_resid)
