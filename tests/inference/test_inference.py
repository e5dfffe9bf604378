import numpy as np
import pandas as pd
import pytest
from glm_cases import FORMULAS, as_in_r, fit_case
from scipy import optimize, special, stats
from support import close, games, own_reference

import loglin as ll

R = own_reference("inference")
VOTING = ll.datasets.voting().assign(y=lambda t: (t.percentage * t.total / 100).round() / t.total)
PLAIN = ll.gnm("y ~ origin + destination", VOTING, family="binomial", weights="total")
QUASI = PLAIN.update(family="quasibinomial")
SEASON = ll.datasets.simulate_season(6, 90, sport="football").assign(wet=[0, 1, 1] * 30)
LEAGUE = ll.models.league().fit(SEASON)


@pytest.mark.parametrize("case", FORMULAS)
def test_influence_and_profiles_match_r(case):
    expected, fit = fit_case(case)
    close(fit.leverage(), expected["hat"])
    close(fit.cooks_distance(), expected["cooks_distance"])
    # R cuts a profile at the normal quantile even where it estimates the dispersion.
    alpha = 0.05 if fit.family.dispersion else 2 * stats.t.sf(stats.norm.isf(0.025), fit.df_resid)
    close(as_in_r(fit.conf_int(alpha, method="profile")).T, expected["profile_95"])
    close(fit.null_deviance, expected["null_deviance"])


@pytest.mark.parametrize(
    ("key", "fit", "options"),
    [
        ("lr", PLAIN, {}),
        ("score", PLAIN, {"test": "score"}),
        ("f", QUASI, {}),
        ("drop", PLAIN, {"kind": "drop"}),
    ],
)
def test_anova_matches_r(key, fit, options):
    close(ll.anova(fit, **options)[["statistic", "p_value"]][1:].T, R[key], 0, 1e-6)
    if key != "drop":
        nested = ll.anova(fit.update(". ~ . - destination"), fit, **options)
        close(nested["statistic"].iloc[1], R[key][0][1], 0, 1e-6)


def test_anova_of_a_nonlinear_term():
    fit = ll.gnm(
        "count ~ SES + MHS + Mult(SES, MHS)", ll.datasets.mental_health(), family="poisson"
    )
    row = ll.anova(fit).loc["Mult(SES, MHS)"]
    close([row.df, row.statistic], [7, fit.update(". ~ SES + MHS").deviance - fit.deviance])
    with pytest.raises(ll.ModelError, match="test='lr'"):
        ll.anova(fit, test="score")


def test_anova_of_paired_fits_that_pool_differently():
    large = LEAGUE.update(". ~ . + draw:wet")
    close(ll.anova(LEAGUE, large).iloc[1][["df", "statistic"]], [1, 2 * (large.llf - LEAGUE.llf)])
    close(ll.anova(large, kind="drop").loc["draw:wet", "statistic"], 2 * (large.llf - LEAGUE.llf))
    assert ll.anova(large)["df"].sum() == large.rank


def test_the_score_test_of_a_paired_model_is_pearsons():
    fit = ll.models.bradley_terry().fit(games("A-B 7-3"))
    close(ll.anova(fit, test="score")["statistic"].iloc[1], stats.chisquare([7, 3]).statistic)


def test_fits_of_different_rows_are_not_compared():
    for one, other in (
        (PLAIN, PLAIN.update(data=VOTING[1:])),
        (LEAGUE, LEAGUE.update(data=SEASON[1:])),
    ):
        with pytest.raises(ll.ModelError, match="fits"):
            ll.anova(one, other)


def test_residuals_and_predictions_match_r():
    for kind, expected in R["residuals"].items():
        close(QUASI.residuals(kind), expected)
    close(QUASI.residuals(standardised=True), R["standardised"], 1e-7)
    close(QUASI.predict(VOTING[:4], se=True), R["prediction"])


def test_diagnostics_do_not_depend_on_elimination():
    short = QUASI.update("y ~ destination", eliminate="origin")
    close(short.leverage(), QUASI.leverage())
    close(short.cooks_distance(), QUASI.cooks_distance())
    close(short.term_contributions().sum(axis=1), QUASI.predict(scale="link"))


def test_paired_diagnostics_are_those_of_the_cells():
    cells = LEAGUE.cells
    close((LEAGUE.residuals() ** 2).sum(), LEAGUE.deviance)
    close(LEAGUE.residuals("response"), cells["count"] - cells["fitted"])
    close(LEAGUE.leverage().sum(), LEAGUE.rank + cells["stratum"].nunique())
    weight = np.exp(LEAGUE.term_contributions().sum(axis=1))
    by_stratum = (cells["fitted"] / weight).groupby(cells["stratum"])
    close(by_stratum.max() - by_stratum.min(), 0)


def test_quasi_variances_match_qvcalc():
    quasi = PLAIN.quasi_variances("origin")
    close(quasi.table["quasi_var"], R["quasi_var"], 0, 1e-3)
    close([quasi.simple_errors, quasi.worst_errors], [R["simple_errors"], R["worst_errors"]], 1e-3)
    close(LEAGUE.quasi_variances("strength").table["quasi_se"], LEAGUE.strengths()["quasi_se"])


def test_three_ways_to_write_an_estimate():
    names = ["origin[T.2]", "origin[T.3]"]
    gradient = np.array([1, -2])
    value, se = (
        gradient @ PLAIN.params[names],
        np.sqrt(gradient @ PLAIN.cov_params().loc[names, names] @ gradient),
    )
    for expression in (
        "origin[T.2] - 2*`origin[T.3]`",
        dict(zip(names, gradient, strict=True)),
        lambda p: p[names] @ gradient,
    ):
        close(PLAIN.estimate(expression).tidy().iloc[0, :2], [value, se])
    ratio = PLAIN.estimate("exp(origin[T.2]) / exp(origin[T.3])**2")
    close([ratio.estimate, ratio.se], [np.exp(value), np.exp(value) * se])
    with pytest.raises(ll.FormulaError, match=r"Did you mean 'origin\[T.2\]'"):
        PLAIN.estimate("origin[2]")


def test_estimates_take_limits_and_respect_groups():
    fit = ll.models.davidson().fit(games("A-B 3-1", "C-A 1-0", "X-Y 1-1"))
    close(fit.estimate("exp(draw) + 2").estimate, 2)
    close(fit.estimate("expit(strength[C] - strength[A])").estimate, 1)
    close(fit.estimate(lambda p: np.exp(p["draw"])).estimate, 0)
    assert "different groups" in fit.estimate("strength[A] - strength[X]").note


def test_wald_tests():
    table = QUASI.tidy()
    close(QUASI.wald_test("origin[T.2] = 0").p_value, table.loc["origin[T.2]", "p_value"])
    least_squares = ll.gnm("y ~ origin + destination", VOTING)
    close(
        least_squares.wald_test("destination").p_value, ll.anova(least_squares)["p_value"].iloc[-1]
    )
    test = PLAIN.wald_test(["origin[T.2] = origin[T.3] = origin[T.4]", "origin[T.3] = origin[T.4]"])
    assert test.df == 2
    assert LEAGUE.wald_test("strength").df == 5


def test_profiles_with_one_covariate_and_an_eliminated_factor():
    table = VOTING.assign(x=VOTING.destination.astype(int))
    short = ll.gnm("y ~ x", table, family="binomial", weights="total", eliminate="origin")
    whole = ll.gnm("y ~ origin + x", table, family="binomial", weights="total")
    close(short.conf_int(method="profile"), whole.profile_intervals("x"))
    close(
        short.profile("x", whole.profile_intervals("x").iloc[0])["z"],
        stats.norm.interval(0.95),
        1e-7,
    )


def test_an_infinite_estimate_has_a_one_sided_profile_interval():
    fit = ll.models.bradley_terry().fit(games("A-B 5-0"))
    least = np.exp(-stats.chi2.ppf(0.95, 1) / 10)
    close(
        fit.profile_intervals("strength[A] - strength[B]"), [[np.log(least / (1 - least)), np.inf]]
    )


def test_linear_constraints_as_text():
    tied = PLAIN.update(
        constrain="origin[T.2] = origin[T.3], destination[T.2] + 1 = 2*destination[T.3]"
    )
    third = "I((destination == 2) * 2 + (destination == 3))"
    free = PLAIN.update(
        f"y ~ I((origin == 2) | (origin == 3)) + I(origin == 4) + I(origin == 5) + {third}"
        " + I(destination == 4) + I(destination == 5) + offset(-1.0 * (destination == 2))"
    )
    close(tied.predict(VOTING, se=True), free.predict(VOTING, se=True))
    close(tied.tidy().loc[["origin[T.2]", "origin[T.3]"]], free.tidy().iloc[[1, 1]])
    assert tied.df_resid == free.df_resid
    with pytest.raises(ll.ModelError, match="contradict"):
        PLAIN.update(constrain=["Intercept = 1", "2 * Intercept = 1"])


def test_constraints_on_strengths_leave_the_normalisation():
    fit = LEAGUE.update(constrain="strength[Team 1] = strength[Team 2]")
    strengths = fit.strengths()
    close(strengths.iloc[0, :2], strengths.iloc[1, :2])
    close(stats.logistic.cdf(strengths["estimate"]).mean(), 0.5)
    assert (strengths["se"] > 0).all()
    assert ll.anova(fit, LEAGUE)["df"].iloc[1] == 1


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ origin", ". ~ . + total", "y ~ origin + total"),
        ("y ~ 0 + origin", "~ . + total", "y ~ 0 + origin + total"),
        ("y ~ 0 + origin", "total:.", "y ~ total:(0 + origin) - 1"),
        ("y ~ total", "sqrt(.) ~ . + I(total * .5 + 1.)", "sqrt(y) ~ total + I(total * .5 + 1.)"),
    ],
)
def test_update(old, change, new):
    assert ll.gnm(old, VOTING).update(change).formula == new


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "gamma", "inverse_gaussian"])
def test_simulated_responses_have_the_fitted_moments(family):
    fit = PLAIN.update(data=VOTING[VOTING.y > 0], family=family, link="log")
    draws = fit.simulate(4000, seed=1)
    spread = np.sqrt(
        fit.dispersion * fit.family.variance(fit.fittedvalues) / VOTING.total[VOTING.y > 0]
    )
    close((draws.mean(axis=1) - fit.fittedvalues) / spread, 0, 4 / np.sqrt(4000))
    close(draws.std(axis=1) / spread, 1, 0.1)
    assert draws.equals(fit.simulate(4000, seed=1))


def test_simulated_outcomes_have_the_forecast_frequencies():
    draws = LEAGUE.simulate(5000, fixtures=SEASON[:1])
    close(
        draws["result"].value_counts(normalize=True),
        LEAGUE.predict(SEASON[:1]).iloc[0].to_dict(),
        0.025,
    )


def test_multinomial_logit_matches_nnet():
    fit = ll.multinomial("pain ~ x2", ll.datasets.back_pain())
    close(fit.llf, R["multinomial_loglik"])
    close(fit.predict({"x2": [1, 2, 3]}), R["multinomial"], 1e-6)
    assert np.isfinite(fit.bse).all()
    assert (fit.rank, fit.nobs, len(fit.params)) == (10, 101, 10)
    assert set(fit.simulate(2).stack()) <= set(fit.predict().columns)


def test_multinomial_weights_and_missing_cases():
    patients = ll.datasets.back_pain()
    counted = patients.value_counts(["pain", "x2"]).reset_index()
    counted = pd.concat([counted, counted[:1].assign(x2=np.nan)], ignore_index=True)
    fit, plain = (
        ll.multinomial("pain ~ x2", counted, weights="count"),
        ll.multinomial("pain ~ x2", patients),
    )
    close(fit.tidy(), plain.tidy())
    close(fit.aic, plain.aic)
    assert list(fit.dropped) == [len(counted) - 1]


@pytest.mark.parametrize(("name", "key"), [("Chisq", "lr"), ("LRT", "lr"), ("Rao", "score")])
def test_anova_takes_rs_names_for_its_tests(name, key):
    close(ll.anova(PLAIN, test=name)[["statistic", "p_value"]][1:].T, R[key], 0, 1e-6)


def association():
    return ll.gnm(
        "count ~ SES + MHS + Mult(SES, MHS)", ll.datasets.mental_health(), family="poisson"
    )


def test_quasi_variances_of_scaled_scores():
    fit, term = association(), "Mult(., MHS).SES"
    with pytest.raises(ll.ModelError, match="scale='unit'"):
        fit.quasi_variances(term)
    found = fit.quasi_variances(term, "mean", "unit")
    first, second = np.triu_indices(6, 1)

    def differences(params):
        scores = params.filter(like=term).to_numpy()
        return (scores[first] - scores[second]) / (scores.std() * np.sqrt(6))

    def log_errors(quasi):
        return np.log((quasi[first] + quasi[second]) / true**2)

    true = fit.estimate(differences)["se"].to_numpy()
    best = optimize.least_squares(log_errors, np.full(6, 0.01), gtol=1e-14, ftol=1e-14)
    close(found.table["quasi_var"], best.x, 1e-7)
    close(found.simple_errors, np.expm1([best.fun.min() / 2, best.fun.max() / 2]), 1e-5)
    # The scores' sum of squares is fixed, so one contrast has no variance at all.
    assert found.worst_errors[0] <= found.simple_errors[0]
    assert found.worst_errors[1] == np.inf


def test_weights_given_as_rs_reference_are_redirected():
    with pytest.raises(ll.ModelError, match="weights="):
        association().contrasts("Mult(., MHS).SES", np.ones(6) / 6)


@pytest.mark.parametrize("values", [None, [0, 1]])
def test_an_aliased_parameter_has_no_profile(values):
    with pytest.raises(ll.ModelError, match="not estimable"):
        association().profile("Mult(., MHS).SES[A]", values)


def test_a_large_multinomial_has_the_fit_of_its_sparse_rows():
    rng = np.random.default_rng(0)
    cases = pd.DataFrame({"x": rng.normal(size=2000), "y": rng.integers(3, size=2000)})
    fits = (ll.multinomial("y ~ x + I(x**2)", cases, design=own) for own in ("auto", "sparse"))
    close(*(fit.tidy().to_numpy() for fit in fits))


def test_many_strengths_have_the_errors_of_a_dense_inverse():
    season = ll.datasets.simulate_season(600, 30_000, sport="win_loss", spread=0.3)
    fit = ll.models.bradley_terry(normalise="geometric").fit(season)
    table, weights = fit.strengths(), fit.predict().prod(axis=1).to_numpy()
    ends = [table.index.get_indexer(season[side]) for side in ("home", "away")]
    links = np.bincount(ends[0] * 600 + ends[1], weights, 600**2).reshape(600, 600)
    inverse = np.linalg.pinv(np.diag((links + links.T).sum(axis=0)) - links - links.T, 1e-10)
    close(table["se"], inverse.diagonal() ** 0.5)
    sums = np.add.outer(*[table["quasi_se"].to_numpy() ** 2] * 2)
    variances = np.add.outer(*[inverse.diagonal()] * 2) - 2 * inverse + sums * np.eye(600)
    close((np.log(sums / variances) / sums).mean(axis=0), 0, 1e-6)


@pytest.mark.parametrize("eliminate", [None, "a"])
def test_a_refilled_pattern_gives_the_same_fit(eliminate, monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(8, size=(600, 3)), columns=[*"aby"]).assign(
        x=rng.normal(size=600)
    )
    options = {"family": "poisson", "eliminate": eliminate, "design": "sparse"}
    plain = ll.gnm("y ~ x + C(b)", rows, **options).tidy()
    monkeypatch.setattr("loglin.engine.long_form.FEWEST_REFILLED", 0)
    close(ll.gnm("y ~ x + C(b)", rows, **options).tidy(), plain.to_numpy())


def test_a_profile_of_least_squares_is_the_exact_interval():
    x, y = np.arange(8.0), [0.3, 0.9, 2.4, 2.8, 4.1, 4.7, 6.2, 6.9]
    line = stats.linregress(x, y)
    exact = line.slope + stats.t.ppf([0.025, 0.975], 6) * line.stderr
    close(ll.gnm("y ~ x", {"x": x, "y": y}).profile_intervals("x").iloc[0], exact, 1e-6)


@pytest.mark.parametrize(
    ("scale", "inverse"), [("log", np.exp), ("logit", special.expit), ("probit", special.ndtr)]
)
def test_a_declared_scale_keeps_an_interval_in_range(scale, inverse):
    fit = ll.gnm(f"y = a; {scale}(a) ~ 1", {"y": [0.02, 0.6, 0.1]})
    inner, natural = fit.estimate(f"{scale}(a)"), fit.estimate("a")
    close([natural.estimate, natural.se], [0.24, stats.sem([0.02, 0.6, 0.1])])
    close(natural.conf_int(0.2), inverse(inner.conf_int(0.2)))
    close(natural.p_value, inner.p_value)


@pytest.mark.parametrize("options", [{}, {"cov": "robust"}])
def test_an_estimate_at_the_end_of_its_range_says_how_to_get_an_interval(options):
    table = {"x": [-2, -1, 0, 1, 2], "y": [0, 0.2, 0.5, 0.9, 1], "n": [10] * 5}
    lines = "y = lapse / 2 + (1 - lapse) * expit(b * x); logit(lapse), b ~ 1"
    lapse = ll.gnm(lines, table, family="binomial", weights="n", **options).estimate("lapse")
    assert lapse.estimate == 0 and "profile_intervals" in lapse.note
