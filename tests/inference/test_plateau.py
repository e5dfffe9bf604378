"""New rows at a nonlinear limit. The expected values are the means of the groups it leaves."""

import numpy as np
import pytest
from support import close

import loglin as ll

X = np.array([0.0, 1, 2, 3, 7, 8, 9, 10])


@pytest.mark.parametrize("scale", [0.01, 1, 1000])
@pytest.mark.parametrize("rise", ["b * (x - a)", "a + b * x", "(x - a) / exp(b)"])
def test_a_row_in_the_gap_of_a_step_is_undetermined(rise, scale):
    y = np.array([1, 1.2, 1.1, 0.8, 5.3, 5, 4.9, 5.1])
    fit = ll.gnm(f"y = l + h * expit({rise}); l, h, a, b ~ 1", {"x": X * scale, "y": y})
    new = np.array([-5, 2.5, 3.1, 3.5, 5, 6.9, 7.1, 20]) * scale
    found = fit.predict({"x": new}, se=True)
    close(found.estimate, [y[:4].mean()] * 2 + [np.nan] * 4 + [y[4:].mean()] * 2, 1e-6)
    assert found.se.isna().tolist() == found.estimate.isna().tolist()
    close(fit.predict(), fit.fittedvalues)


@pytest.mark.parametrize("scale", [0.01, 1, 1000])
def test_an_instant_decay_is_over_before_the_first_fitted_row(scale):
    data = {"x": X * scale, "y": [30, 2, 5, 4, 5, 6, 4, 5]}
    fit = ll.gnm("y ~ Mult(1, Exp(x))", data, family="poisson")
    found = fit.predict({"x": np.array([-1, 0, 0.001, 0.05, 0.5]) * scale}, se=True)
    close(found.estimate, [np.inf, 30] + [31 / 7] * 3, 1e-6)
    close(found.se, [np.nan, 30**0.5] + [31**0.5 / 7] * 3, 1e-5)


@pytest.mark.parametrize(("terms", "eliminate"), [("", "g"), ("g + ", None)])
def test_a_group_of_zeros_stays_at_its_own_limit_beside_a_decay(terms, eliminate):
    counts = [0] * 8 + [30, 2, 5, 4, 5, 6, 4, 5] + [60, 4, 10, 8, 10, 12, 8, 10]
    data = {"x": np.tile(X, 3), "g": np.repeat([*"abc"], 8), "y": counts}
    fit = ll.gnm(f"y ~ {terms}Mult(1, Exp(x))", data, family="poisson", eliminate=eliminate)
    close(fit.predict(), fit.fittedvalues)
    new = {"x": [0.02, 0.2, 5] * 2, "g": [*"aaabbb"]}
    close(fit.predict(new, scale="link"), [-np.inf] * 3 + [np.log(31 / 7)] * 3, 1e-6)
