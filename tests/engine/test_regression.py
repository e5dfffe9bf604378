"""Linear predictors: elimination, aliasing, constraints, limits and failures."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import close

import loglin as ll

LINKS = {
    "gaussian": ["identity", "log", "inverse"],
    "binomial": ["logit", "probit", "cloglog", "cauchit", "log"],
    "poisson": ["log", "sqrt", "identity"],
    "gamma": ["inverse", "log", "identity"],
    "inverse_gaussian": ["inverse_squared", "inverse", "log", "identity"],
    "quasipoisson": ["log"],
    "quasibinomial": ["logit"],
    "wedderburn": ["logit"],
}
PAIRS = [(family, link) for family, links in LINKS.items() for link in links]


def sample(family, seed, rows=60):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "g": rng.permutation(np.resize([*"abcde"], rows)),
            "f": rng.choice([*"uvw"], rows),
            "x": rng.uniform(-1, 1, rows),
            "w": rng.integers(10, 20, rows),
        }
    )
    if "binomial" in family or family == "wedderburn":
        return table.assign(y=rng.binomial(table.w, 0.4 + 0.1 * table.x) / table.w)
    return table.assign(y=rng.poisson(20 + 3 * table.x) + 1)


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_family_derivatives_match_finite_differences(family, link):
    chosen = ll.gnm("y ~ x", sample(family, 0), family=family, link=link, weights="w").family
    mean, y = np.array([0.2, 0.45, 0.7]), np.array([0.3, 0.9, 0.1])
    eta, step = chosen.link.link(mean), 1e-6
    here, up, down = (chosen.at(y, eta + move) for move in (0, step, -step))
    close(here.mean, mean, 1e-12)
    slope = (up.mean - down.mean) / (2 * step)
    close(chosen.link.slope(eta), slope, 0, 1e-6)
    close(here.score, -(up.deviance - down.deviance) / (4 * step), 0, 1e-6)
    close(here.weight, slope**2 / chosen.variance(mean), 0, 1e-6)
    close(chosen.deviance(y, y), 0, 1e-12)


@given(st.sampled_from(PAIRS), st.integers(0, 1000), st.sampled_from(["dense", "sparse"]))
def test_eliminating_a_factor_equals_fitting_it(pair, seed, design):
    table = sample(pair[0], seed)
    options = {"family": pair[0], "link": pair[1], "weights": "w"}
    whole = ll.gnm("y ~ g + f + x", table, **options)
    short = ll.gnm("y ~ f + x", table, eliminate="g", design=design, **options)
    close(short.tidy(), whole.tidy().loc[short.params.index], 1e-7, 1e-6)
    close(
        [short.deviance, short.df_resid, short.aic],
        [whole.deviance, whole.df_resid, whole.aic],
        1e-7,
    )
    close(short.predict(table[:9], se=True), whole.predict(table[:9], se=True), 0, 1e-7)


def test_eliminating_several_columns():
    table = sample("poisson", 1)
    short = ll.gnm("y ~ x", table, family="poisson", eliminate=["g", "f"])
    close(short.predict(table), ll.gnm("y ~ g:f + x", table, family="poisson").fittedvalues)


def test_an_intercept_predicts_new_rows():
    fit = ll.gnm("y ~ 1", {"y": [1, 5]}, family="poisson")
    close(fit.predict(pd.DataFrame(index=[7, 8])), {7: 3, 8: 3})


def test_a_start_at_the_exact_solution():
    table = {"x": [1.0, 2, 3, 4], "y": [3.0, 5, 7, 9]}
    for start in ([1, 2], None):
        close(ll.gnm("y ~ x", table, family="gamma", link="identity", start=start).params, [1, 2])


def test_several_fixed_parameters_each_hold():
    table = sample("poisson", 2)
    fit = ll.gnm("y ~ f + x", table, family="poisson", constrain={"x": 0.2, "f[T.v]": -0.1})
    offset = 0.2 * table.x - 0.1 * (table.f == "v")
    free = ll.gnm("y ~ I(f == 'w')", table, family="poisson", offset=offset)
    close(fit.params, [free.params.iloc[0], -0.1, free.params.iloc[1], 0.2])
    close(fit.bse, [free.bse.iloc[0], 0, free.bse.iloc[1], 0])
    assert fit.df_resid == free.df_resid


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_aliasing_does_not_depend_on_units(unit):
    table = sample("poisson", 3).assign(z=lambda t: unit * t.w, twin=lambda t: t.x * 3 / unit)
    plain = ll.gnm("y ~ x + w", table, family="poisson")
    fit = ll.gnm("y ~ x + twin + z", table, family="poisson")
    assert fit.rank == 3
    close(fit.bse * [1, 1, 1, unit], [plain.bse["Intercept"], np.nan, np.nan, plain.bse["w"]])
    close(fit.predict(table[:3], se=True), plain.predict(table[:3], se=True))
    assert fit.predict(table[:3].assign(twin=0)).isna().all()


@pytest.mark.parametrize("design", ["dense", "sparse"])
def test_a_covariate_far_from_zero_is_not_an_alias(design):
    table = sample("poisson", 4).assign(year=lambda t: 2000 + 2 * t.x, time=lambda t: 1.7e9 + t.w)
    raw = ll.gnm("y ~ year + I(year**2) + time", table, family="poisson", design=design)
    centred = ll.gnm("y ~ x + I((2 * x)**2) + w", table, family="poisson")
    assert raw.rank == 4
    close(raw.tidy().iloc[2:, :2], centred.tidy().iloc[2:, :2], 0, 1e-5)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_separation_is_infinite(link):
    table = {"x": [1, 2, 3, 3, 3, 4, 5], "y": [0, 0, 0, 1, 1, 1, 1]}
    fit = ll.gnm("y ~ x", table, family="binomial", link=link)
    close(fit.params, [-np.inf, np.inf])
    close(fit.predict({"x": [2.9, 3, 3.1]}), [0, 2 / 3, 1])
    close([fit.llf, fit.df_resid], [np.log(4 / 27), 2])


def test_complete_separation_leaves_the_gap_undetermined():
    fit = ll.gnm("y ~ x", {"x": [1, 2, 4, 5], "y": [0, 0, 1, 1]}, family="binomial")
    close(fit.predict({"x": [0, 3, 9]}), [0, np.nan, 1])
    assert fit.deviance == 0


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "binomial", "wedderburn"])
def test_a_level_of_zeros(family):
    table = {"f": [*"aabbcc"], "y": [0.2, 0.4, 0, 0, 0.5, 0.7], "n": [10] * 6}
    fit = ll.gnm("y ~ f", table, family=family, weights="n")
    assert fit.params["f[T.b]"] == -np.inf
    close(fit.fittedvalues, [0.3, 0.3, 0, 0, 0.6, 0.6])
    assert np.isfinite(fit.bse).tolist() == [True, False, True]
    eliminated = ll.gnm("y ~ 1", table, family=family, weights="n", eliminate="f")
    close(eliminated.predict(table), fit.fittedvalues)
    assert eliminated.df_resid == fit.df_resid == 2


def test_separation_within_eliminated_strata():
    table = {"g": [*"aabbcc"], "x": [0, 1, 5, 6, 2, 2], "y": [0, 1, 0, 1, 0, 1]}
    fit = ll.gnm("y ~ x", table, family="binomial", eliminate="g")
    assert fit.params["x"] == np.inf
    close(fit.fittedvalues, [0, 1, 0, 1, 0.5, 0.5])


def test_extreme_probabilities_are_not_mistaken_for_separation():
    table = pd.DataFrame({"x": [-1, -1, -1, 1, 1, 1, 900, -900], "y": [0, 0, 1, 1, 1, 0, 1, 0]})
    close(ll.gnm("y ~ x", table, family="binomial").params, [0, np.log(2)])


def test_failure_to_converge_carries_the_last_state():
    table = sample("gamma", 5)
    with pytest.raises(ll.ConvergenceError) as caught:
        ll.gnm("y ~ x", table, family="gamma", link="log", start=[0, 0], max_iterations=2)
    error = pickle.loads(pickle.dumps(caught.value))
    resumed = ll.gnm("y ~ x", table, family="gamma", link="log", start=error.params)
    assert resumed.deviance < error.state.deviance < np.inf


def test_missing_rows_are_counted_and_the_index_is_kept():
    table = sample("poisson", 6).set_axis(range(100, 160))
    table.loc[[101, 105], "x"] = np.nan
    fit = ll.gnm("y ~ center(x)", table, family="poisson")
    close(fit.params, ll.gnm("y ~ center(x)", table.dropna(), family="poisson").params, 0)
    assert fit.fittedvalues.index.equals(table.dropna().index)
    assert list(fit.dropped) == [101, 105]
    assert "2 dropped for missing values" in fit.summary()
    assert fit.predict(table).isna().equals(table.x.isna())


def test_successes_and_failures():
    table = sample("binomial", 7).assign(s=lambda t: (t.y * t.w).round())
    fit = ll.gnm("cbind(s, w - s) ~ x", table, family="binomial")
    close(fit.llf, stats.binom.logpmf(table.s, table.w, fit.fittedvalues).sum())
    close(fit.params, ll.gnm("y ~ x", table, family="binomial", weights="w").params)


def test_a_family_of_ones_own():
    def deviance(y, mu):
        return 2 * (y * np.log(y / mu) - (y + 5) * np.log((y + 5) / (mu + 5)))

    family = ll.Family(
        "negbin", lambda mu: mu + mu**2 / 5, deviance, "log", (0, np.inf), dispersion=1
    )
    table = sample("poisson", 8)
    mu = ll.gnm("y ~ x", table, family=family).fittedvalues
    score = (table.y - mu) / (1 + mu / 5)
    close([score.sum(), score @ table.x], [0, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "binomial"}, r"y is 2 in row 1.*cbind"),
        ({"family": "gamma"}, "y is 0 in row 0"),
        ({"weights": [1, -1, 1]}, "negative in row 1"),
        ({"weights": [1, 1]}, "3 numbers"),
        ({"offset": [0, 0, -np.inf]}, "infinite in row 2"),
        ({"eliminate": "xx"}, "no column 'xx'. Did you mean 'x'"),
        ({"constrain": {"intercept": 0}}, "Did you mean 'Intercept'"),
        ({"family": "normal"}, "gaussian"),
        ({"link": "logistic"}, "logit"),
        ({"maxiter": 3}, "max_iterations"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ll.LoglinError, match=message):
        ll.gnm("y ~ x", {"y": [0, 2, 1], "x": [1, 2, 3]}, **options)


def test_a_null_model_with_means_of_zero_has_an_infinite_deviance():
    fit = ll.gnm("y ~ 0 + x", {"x": [1, 2, 3], "y": [1, 4, 7]}, family="poisson", link="identity")
    close([*fit.params, fit.null_deviance], [2, np.inf])
