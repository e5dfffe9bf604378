"""Log-likelihoods with prior weights, against logLik and AIC of R's glm."""

import pandas as pd
import pytest
from support import close

import loglin as ll

ROWS = pd.DataFrame(
    {
        "s": [1, 3, 4, 2, 0, 6],
        "f": [4, 3, 1, 5, 0, 2],
        "b": [1, 0, 1, 0, 0, 1],
        "y": [1, 3, 4, 2, 5, 9],
        "x": [0, 1, 2, 0, 1, 3],
        "w": [1, 2, 3, 2, 2, 1],
        "z": [1, 0, 3, 2, 1, 0.5],
    }
).assign(one=1, c=lambda t: 1 - t.b, n=lambda t: t.s + t.f, p=lambda t: (t.s / t.n).fillna(0))


@pytest.mark.parametrize(
    ("response", "family", "weights", "llf", "aic"),
    [
        ("cbind(s, f)", "binomial", "one", -5.692527780, 15.385055560),
        ("cbind(s, f)", "binomial", "w", -10.089871291, 24.179742583),
        ("cbind(s, f)", "binomial", "z", -6.953782585, 17.907565170),
        ("cbind(b, c)", "binomial", "w", -5.246976041, 14.493952081),
        ("p", "binomial", "n", -5.692527780, 15.385055560),
        ("b", "binomial", "w", -5.246976041, 14.493952081),
        ("y", "poisson", "z", -12.337015641, 28.674031283),
        ("y", "gaussian", "w", -9.540378471, 25.080756942),
        ("y", "gamma", "z", -10.819888082, 27.639776164),
        ("y", "inverse_gaussian", "z", -12.595590044, 31.191180089),
    ],
)
def test_llf_and_aic_equal_glms(response, family, weights, llf, aic):
    fit = ll.gnm(f"{response} ~ x", ROWS, family=family, weights=weights)
    close([fit.llf, fit.aic], [llf, aic], 1e-7)


def test_a_row_of_weight_zero_is_left_out_of_a_gaussian_likelihood():
    """R takes the log of that weight, and gives -inf."""
    whole, rest = (ll.gnm("y ~ x", rows, weights="z") for rows in (ROWS, ROWS[ROWS.z > 0]))
    close([whole.llf, whole.aic], [rest.llf, rest.aic])


def test_a_weight_makes_copies_of_a_pairings_successes_and_failures():
    table = ROWS.assign(home=list("ABCABC"), away=list("BCACAB"))
    model = ll.Model("cbind(s, f) ~ strength(home, away)", family="binomial")
    copies = model.fit(table.loc[table.index.repeat(table.w)])
    close(model.replace(weights="w").fit(table).llf, copies.llf)
