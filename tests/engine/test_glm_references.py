import numpy as np
import pytest
from glm_cases import FORMULAS, as_in_r, fit_case
from support import close, field


@pytest.mark.parametrize("design", ["dense", "sparse", "factored"])
@pytest.mark.parametrize("case", FORMULAS)
def test_matches_r(case, design):
    expected, fit = fit_case(case, design=design)
    close(as_in_r(fit.params), field(expected["coefficients"], "estimate"))
    close(as_in_r(fit.bse), field(expected["coefficients"], "se"))
    close(fit.fittedvalues, expected["fitted"])
    close(fit.predict(), expected["fitted"])
    ours = [
        fit.deviance,
        fit.df_resid,
        fit.pearson_chi2,
        fit.dispersion,
        fit.llf,
        fit.aic,
        fit.nobs,
    ]
    keys = ["deviance", "df_residual", "pearson_chisq", "dispersion", "loglik", "aic", "n"]
    close(ours, np.array([expected[key] for key in keys], dtype=float))
