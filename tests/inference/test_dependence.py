"""Robust and clustered errors, bias reduction and the bootstrap."""

import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from glm_cases import FORMULAS, as_in_r, fit_case
from scipy import stats
from support import close, games, own_reference, reference

import loglin as ll

R = own_reference("referee")
CEMS = ll.datasets.cems().dropna(subset="preferred")
DAVIDSON = ll.Model(
    "preferred ~ strength(school1, school2) + advantage() + propensity()",
    {"first": (1, 0), "neither": (0.5, 0.5), "second": (0, 1)},
)
BT = ll.models.bradley_terry()
COUNTED = {"H": ll.Outcome(count="w", points=(1, 0)), "A": ll.Outcome(count="l", points=(0, 1))}


def as_recorded(fit):
    tables = [fit.contrasts("strength")[1:], fit.tidy()[-2:]]
    return pd.concat(tables)[["estimate", "se"]]


@pytest.mark.parametrize("case", FORMULAS)
def test_regression_sandwiches_match_r(case):
    expected, fit = fit_case(case, cov="hc0")
    close(as_in_r(fit.bse), expected["se_hc0"])
    for cov, name in (("hc0", "se_cluster"), ("hc1", "se_cluster_adjusted")):
        close(as_in_r(fit.update(cluster=expected["cluster"], cov=cov).bse), expected[name])


def test_a_sandwich_with_an_eliminated_factor():
    table = ll.datasets.yaish()
    whole = ll.gnm("count ~ orig + dest", table, family="poisson", cluster="educ")
    short = whole.update("count ~ dest", eliminate="orig")
    close(short.bse, whole.bse[short.bse.index])
    close(short.predict(table[:40], se=True), whole.predict(table[:40], se=True))


def test_paired_sandwiches_match_r():
    some = CEMS[CEMS.student <= 25]
    clustered = DAVIDSON.fit(some, cluster="student", cov="hc1")
    close(as_recorded(clustered), R["clustered"])
    close(as_recorded(DAVIDSON.fit(some, cov="hc0")), R["robust"])
    london = clustered.contrast("London", "Barcelona")
    close(london.conf_int(), stats.t.interval(0.95, 24, *R["clustered"][0]))
    close(pickle.loads(pickle.dumps(clustered)).strengths()["se"], clustered.bse[:6])
    assert "25 clusters" in clustered.summary()
    with pytest.raises(ll.ModelError, match="Use Wald"):
        clustered.conf_int(method="profile")


def test_entering_every_judge_twice_changes_no_clustered_error():
    once, twice = (DAVIDSON.fit(pd.concat([CEMS] * k), cluster="student") for k in (1, 2))
    close(twice.strengths(), once.strengths())
    close(twice.projected_intervals(), once.projected_intervals())


def test_robust_errors_survive_pooling():
    rows = games("A-B 3-1", "B-C 2-4", "C-A 1-4")
    counts = pd.DataFrame({"home": [*"ABC"], "away": [*"BCA"], "w": [3, 2, 1], "l": [1, 4, 4]})
    expected = BT.fit(rows, cov="robust").bse
    close(BT.replace(outcomes=COUNTED).fit(counts, cov="robust").bse, expected)
    close(
        BT.replace(weights="count").fit(rows.value_counts().reset_index(), cov="robust").bse,
        expected,
    )


def test_the_blocks_of_a_match_are_one_observation():
    rows = games("A-B 3-1", "B-C 2-4", "C-A 1-4")
    blocks = [ll.Outcomes(name, BT.outcomes) for name in ("result", "again")]
    doubled = ll.Model("result + again ~ strength(home, away)", blocks)
    close(doubled.fit(rows, cov="robust").bse, BT.fit(rows, cov="robust").bse)


def test_what_rests_on_one_cluster_has_no_clustered_error():
    table = {"g": [*"aabbcc"], "y": [1, 2, 4, 3, 9, 5]}
    assert ll.gnm("y ~ 0 + g", table, cluster="g").bse.isna().all()
    with pytest.raises(ll.DataError, match="'g' is missing in row 1"):
        ll.gnm("y ~ 1", table | {"g": ["a", None, *"bbcc"]}, cluster="g")


def test_bias_reduced_citations():
    expected = reference("bt_citations_bias_reduced")
    pairs = pd.DataFrame(expected["pairs"]).set_axis(["home", "away", "w", "l"], axis=1)
    fit = BT.replace(outcomes=COUNTED).fit(pairs, method="firth")
    close(fit.contrasts("strength")["estimate"], expected["contrast"])
    close(fit.contrasts("strength")["se"], expected["contrast_se"], 1e-6)
    close([fit.llf, fit.deviance], [expected["loglik"], expected["deviance"]])


def test_multinomial_bias_reduction_matches_brglm2():
    close(
        as_recorded(DAVIDSON.fit(CEMS[CEMS.student <= 2], method="firth")), R["bias_reduced"], 1e-7
    )


@pytest.mark.parametrize("link", R["separated"])
def test_bias_reduction_is_finite_under_separation(link):
    table = {"x": range(1, 9), "y": [0] * 4 + [1] * 4}
    fit = ll.gnm("y ~ x", table, family="binomial", link=link, method="firth")
    close(fit.tidy()[["estimate", "se"]], R["separated"][link], 1e-7)


def test_bias_reduction_adds_a_half_in_a_saturated_model():
    close(BT.fit(games("A-B 1-0"), method="firth").contrast("A", "B").estimate, np.log(3))
    fit = ll.models.davidson().fit(games("A-B 3-0"), method="firth")
    close(fit.predict()[:1], np.array([[3.5, 0.5, 0.5]]) / 4.5)


@pytest.mark.parametrize("seed", range(8))
def test_bias_reduction_converges_on_thin_seasons(seed):
    season = ll.datasets.simulate_season(8, 14, spread=1, seed=seed)
    assert np.isfinite(ll.models.rugby().fit(season, method="firth").params).all()


def lead(fit):
    return fit.contrast("A", "B")


@pytest.mark.parametrize("kind", ["matches", "parametric"])
@pytest.mark.parametrize("form", ["rows", "counts", "weights"])
def test_the_bootstrap_of_a_proportion_is_binomial(kind, form):
    fit = {
        "rows": lambda: BT.fit(games("A-B 4-1")),
        "counts": lambda: BT.replace(outcomes=COUNTED).fit(
            [{"home": "A", "away": "B", "w": 4, "l": 1}]
        ),
        "weights": lambda: BT.replace(weights="n").fit(games("A-B 1-1", n=[4, 1])),
    }[form]()
    found = fit.bootstrap(60, kind, statistic=lead)
    wins = 5 * stats.logistic.cdf(found.replicates[0])
    close(wins, wins.round(), 1e-7)
    assert stats.binomtest(round(wins.sum()), 300, 0.8).pvalue > 0.001
    row = found.tidy().iloc[0]
    assert row["upper"] == row["se"] == np.inf
    assert row["infinite"] == np.isin(wins, [0, 5]).sum()


def test_resamples_that_cannot_leave_a_limit_give_no_interval():
    fit = BT.fit(games("A-B 20-0"))
    close(fit.bootstrap(19, statistic=lead).conf_int(), [[np.nan, np.inf]])
    chance = fit.bootstrap(
        19, statistic=lambda own: stats.logistic.cdf(own.contrast("A", "B").estimate)
    )
    close(chance.tidy()[["estimate", "se", "lower", "upper"]], [[1, np.nan, np.nan, np.nan]])


@pytest.mark.parametrize("link", ["identity", "sqrt"])
def test_resamples_that_cannot_leave_an_edge_give_no_interval(link):
    data = {"g": [*"aaaabbbb"], "y": [0, 0, 0, 0, 3, 5, 2, 4]}
    fit = ll.gnm("y ~ 0 + g", data, family="poisson", link=link)
    for statistic in None, lambda own: own.predict({"g": ["a", "b"]}):
        ends = fit.bootstrap(9, "parametric", statistic=statistic).conf_int()
        assert ends.isna().to_numpy().tolist() == [[True, True], [False, False]]


def test_resamples_that_are_all_alike_give_no_interval_unless_the_value_is_fixed():
    half = ll.gnm("cbind(s, f) ~ 1", {"s": [5], "f": [5]}, family="binomial")
    ones = ll.gnm("y ~ 1", {"y": [1, 1, 1]}, family="poisson")
    for fit in half, ones, BT.replace(prior=1).fit(games("A-B 4-0")):
        assert fit.bootstrap(9).conf_int().isna().all(axis=None)
    held = BT.replace(constrain={"strength[A]": 0.5}).fit(games("A-B 4-4"))
    close(held.bootstrap(9).conf_int().loc["strength[A]"], [0.5, 0.5])


def test_separated_data_are_not_resampled_under_firths_correction():
    data = pd.DataFrame({"g": [*"a" * 10, *"b" * 10], "y": [1] * 10 + [0, 1] * 5})
    fit = ll.gnm("y ~ 0 + g", data, family="binomial", method="firth")
    for separated in fit, BT.fit(games("A-B 4-0"), method="firth"):
        for kind in None, "parametric":
            with pytest.raises(ll.ModelError, match="Only Firth's correction"):
                separated.bootstrap(9, kind)
    lower, upper = fit.update(data=data[10:]).bootstrap(39).conf_int().iloc[0]
    assert -4 < lower < 0 < upper < 4


def test_a_given_sd_and_a_far_origin_keep_their_bootstrap_intervals():
    data = {"g": np.repeat([*"abcdef"], 6), "y": np.random.default_rng(0).normal(size=36)}
    close(ll.gnm("y ~ Random(g, sd=0.5)", data).bootstrap(5).conf_int().iloc[-1], [0.5, 0.5])
    near, far = (ll.gnm("y ~ 1", {"y": data["y"] + shift}).bootstrap(9) for shift in (0, 1.7e9))
    close(far.conf_int() - 1.7e9, near.conf_int().to_numpy(), 1e-4)


def test_firths_estimate_is_found_where_its_penalised_deviance_is_zero():
    fit = BT.fit(games("A-B 4-0"), method="firth")
    for wins in 1, 2, 3:
        later = BT.fit(games(f"A-B {wins}-{4 - wins}"), method="firth", start=fit.params)
        close(5 * stats.logistic.cdf(later.params.iloc[0] - later.params.iloc[1]) - 0.5, wins, 1e-6)


def test_a_team_missing_from_a_resample_is_undetermined():
    found = BT.fit(games("A-B 9-9", "A-C 1-1")).bootstrap(60).tidy()
    assert found.loc["strength[C]", "undetermined"] > 0
    assert found.loc["strength[A]", "undetermined"] == 0


def test_the_cluster_bootstrap_agrees_with_the_sandwich():
    fit = DAVIDSON.fit(CEMS, cluster="student")
    close(fit.bootstrap(200).tidy()["se"], fit.bse, 0, 0.2)


@pytest.mark.parametrize("kind", ["rows", "parametric"])
def test_regression_bootstraps(kind):
    fit = ll.gnm("y ~ 1", {"y": np.random.default_rng(0).normal(size=100)})
    close(fit.bootstrap(200, kind).tidy()["se"], fit.bse, 0, 0.2)
    shares = ll.multinomial("y ~ 1", {"y": [*"abc"], "n": [50, 80, 90]}, weights="n")
    close(shares.bootstrap(200, kind).tidy()["se"], shares.bse, 0, 0.2)
    close(shares.update(cov="hc0").bse, shares.bse)


def test_no_executor_changes_the_bootstrap():
    fit = ll.models.rugby().fit(ll.datasets.simulate_season(6))
    alone = fit.bootstrap(8, seed=3).replicates
    for executor in (ThreadPoolExecutor(2), ProcessPoolExecutor(1, get_context("spawn"))):
        with executor:
            close(fit.bootstrap(8, seed=3, executor=executor).replicates, alone, 1e-12)
