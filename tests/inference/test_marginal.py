"""The marginal likelihood and its structures, against R's fits and dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, stats
from scipy.special import expit
from support import averaged, close, data, own_reference

import loglin as ll

R = own_reference("mixed")
ROWS = pd.DataFrame(R["data"])
WINS = ll.models.bradley_terry().outcomes
FITS = {
    "crossed": ("won ~ x + Random(a) + Random(b)", {"family": "binomial"}),
    "probit": ("won ~ x + Random(a) + Random(b)", {"family": "binomial", "link": "probit"}),
    "correlated": ("count ~ x + Random(a, by=s)", {"family": "poisson"}),
    "reverting": ("goals ~ x + Reverting(C(b), t)", {"family": "poisson"}),
    "slopes": ("y ~ x + Random(a, by=1 + x)", {}),
}


@pytest.mark.parametrize("name", FITS)
def test_maximum_likelihood_is_rs(name):
    fit, right = ll.gnm(FITS[name][0], ROWS, reml=False, **FITS[name][1]), R[name]
    tolerance = 2e-2 if name == "probit" else 1e-4  # lme4 has its own weights for this link.
    close(fit.params[:2], right["fixed"], tolerance)
    close(fit.random_params, right["random"], 0, tolerance)
    close([fit.llf, fit.aic], right["llf"] + right["aic"], 10 * tolerance)
    close(fit.bse[:2], right["se"], 0, 0.03 if name == "slopes" else 20 * tolerance)


def test_reml_is_lmers_and_its_likelihood_is_the_maximum():
    fit, right = ll.gnm(FITS["slopes"][0], ROWS), R["restricted"]
    close([*fit.random_params, fit.dispersion**0.5], right["random"], 0, 1e-4)
    close([fit.params[:2], fit.bse[:2]], [right["fixed"], right["se"]], 0, 1e-4)
    close(fit.random_corr.iloc[0, 1], right["random"][2], 1e-4)
    close(fit.llf, R["slopes"]["llf"][0], 1e-4)


def test_equations_give_the_formulas_fit():
    lines = "u ~ 1 + x + Random(a) + Random(b); won = 1 / (1 + exp(-u))"
    fit = ll.gnm(lines, ROWS, family="binomial", reml=False)
    close([*fit.params[:2], *fit.random_sd], R["crossed"]["fixed"] + R["crossed"]["random"], 1e-3)
    close(fit.llf, R["crossed"]["llf"][0], 1e-4)


def test_anova_compares_marginal_likelihoods():
    small, large = (ll.gnm(f"won ~ {x}Random(a)", ROWS, family="binomial") for x in ("", "x + "))
    close(
        ll.anova(small, large).iloc[1][["df", "statistic"]], [1, 2 * (large.llf - small.llf)], 1e-5
    )


def test_separated_lizards_have_bradleyterry2s_fit():
    items = data("classic/flatlizards_predictors.csv").set_index("item")
    traits = " + ".join(f"trait(winner, loser, '{name}')" for name in items)
    formula = f"result ~ {traits} + Random(strength(winner, loser))"
    contests = data("classic/flatlizards_contests.csv").assign(result="W")
    fit = ll.paired(formula, contests, {"W": (1, 0), "L": (0, 1)}, items=items)
    # Turner and Firth (2012), Journal of Statistical Software 48(9), section 3.3.
    close(fit.random_sd, [1.11], 0.005)
    assert np.isnan(fit.llf)
    assert "quasi-likelihood" in fit.summary()
    assert "own_strength[lizard099]" in fit.params


LEVELS = np.arange(1, 32)
KNOWN = pd.DataFrame(0.8 ** np.abs(np.subtract.outer(LEVELS, LEVELS)), LEVELS, LEVELS)
BY_A = 1.0 * np.equal.outer(ROWS.a.to_numpy(), LEVELS)


@pytest.mark.parametrize("kind", ["cov", "precision"])
def test_a_known_matrix_equals_the_dense_likelihood(kind):
    rows = ROWS[:150]
    given = KNOWN[::-1] if kind == "cov" else (sparse.csr_array(np.linalg.inv(KNOWN)), LEVELS)
    fit = ll.gnm(f"y ~ 0 + Random(a, {kind}=K)", rows, context={"K": given})
    shape = BY_A[:150] @ KNOWN.to_numpy()

    def covariance(logs):
        return np.exp(2 * logs[0]) * shape @ BY_A[:150].T + np.exp(2 * logs[1]) * np.eye(150)

    best = optimize.minimize(
        lambda logs: -stats.multivariate_normal.logpdf(rows.y, cov=covariance(logs)), [0, 0]
    )
    close([*fit.random_sd, fit.dispersion**0.5, fit.llf], [*np.exp(best.x), -best.fun], 1e-4)
    unseen = np.exp(2 * best.x[0]) * shape[:, -1] @ np.linalg.solve(covariance(best.x), rows.y)
    close(fit.predict({"a": [31]}), [unseen], 1e-4)


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ Random(a, cov=K)", {"K": KNOWN.iloc[1:, 1:]}, "no row for 1"),
        ("y ~ Random(a, cov=K)", {"K": KNOWN - 0.5 * np.eye(31)}, "not positive definite"),
        ("y ~ Random(a, precision=K)", {"K": KNOWN - 0.5 * np.eye(31)}, "not positive definite"),
        ("y ~ Random(a, cov=K)", {"K": KNOWN + np.tri(31)}, "not symmetric"),
        ("y ~ Random(a) + Random(C(a))", {}, "can't tell apart|twice|already"),
        ("y ~ C(a) + Random(a)", {}, "say nothing of the variance"),
        ("y ~ Reverting(C(a), a)", {}, "nothing is seen at two times"),
        ("y ~ Random(a, by=x)", {}, "two columns or more"),
        ("y ~ Reverting(C(a), t, half_life=0)", {}, "half-life must be a positive"),
    ],
)
def test_what_cannot_be_fitted_names_its_cure(formula, change, message):
    with pytest.raises(ll.LoglinError, match=message):
        ll.gnm(formula, ROWS, context=change)


def test_a_new_level_is_averaged_over_its_population():
    fit = ll.gnm("won ~ x + Random(a)", ROWS, family="binomial")
    mean, variance = fit.params[:2].sum(), fit.random_sd.item() ** 2
    close(fit.predict({"x": [1], "a": [99]}), [averaged(expit, mean, variance)], 1e-6)
    close(fit.predict({"x": [1]}), [expit(mean)])


def test_the_bootstrap_redraws_the_effects():
    fit = ll.gnm("y ~ Random(b)", ROWS[:120].assign(y=ROWS.y + ROWS.b))
    close(fit.bootstrap(60).tidy().loc["Intercept", "se"], fit.bse["Intercept"], 0, 0.3)


@pytest.mark.parametrize("term", ["RandomWalk", "Reverting"])
def test_a_process_on_dates_equals_kriging(term):
    days, owner = ROWS.index[:60].to_numpy() ** 1.5 // 1, ROWS.b[:60].to_numpy() % 3
    days, owner = np.r_[days, 100.5, 900], np.r_[owner, 0, 1]
    rows = pd.DataFrame({"unit": owner, "date": pd.Timestamp("2020") + pd.to_timedelta(days, "D")})
    options = "sd=2, start=1" if term == "RandomWalk" else "sd=2, half_life=50"
    fit = ll.gnm(f"y ~ 0 + {term}(C(unit), date, {options})", rows[:60].assign(y=ROWS.y))
    age = (days - pd.Series(days).groupby(owner).transform("min").to_numpy()) / 365.25
    kernel = 1 + 4 * np.minimum.outer(age, age)
    if term == "Reverting":
        kernel = 4 * 2 ** (-np.abs(np.subtract.outer(days, days)) / 50)
    kernel *= np.equal.outer(owner, owner)
    gain = kernel[60:, :60] @ np.linalg.inv(kernel[:60, :60] + fit.dispersion * np.eye(60))
    found = fit.predict(rows[60:], se=True)
    close(found["estimate"], gain @ ROWS.y[:60], 1e-7)
    # The dispersion's own error adds a little.
    close(found["se"] ** 2, (kernel[60:, 60:] - gain @ kernel[:60, 60:]).diagonal(), 0, 0.05)


def test_sampled_determinants_find_nearly_the_same_sds(monkeypatch):
    season = ll.datasets.simulate_season(60, 4000, sport="win_loss", spread=1)
    season = pd.concat([season, season.replace({"Team 01": "Team 60", "Team 60": "Team 01"})])
    model, season = ll.models.dynamic(advantage=True), season.assign(date=np.arange(8000) // 1000)
    exact = model.fit(season)
    monkeypatch.setattr("loglin.fitting.variances.MANY_EFFECTS", 0)
    monkeypatch.setattr("loglin.fitting.laplace.Laplace.is_cheap", False)
    rough = model.fit(season)
    assert not rough.random_sd.equals(exact.random_sd)
    close(rough.random_sd, exact.random_sd, 0.01)
    close(rough.params["advantage"], exact.params["advantage"], 0.1 * exact.bse["advantage"])


def test_terms_that_differ_only_in_their_numbers_are_two():
    rows, lags = ROWS[:80], np.abs(np.subtract.outer(*[ROWS.t[:80].to_numpy()] * 2))
    terms = (f"Reverting(C(b), t, sd=1, half_life={life})" for life in (1, 8))
    fit = ll.gnm(f"y ~ 0 + {' + '.join(terms)}", rows)
    kernel = np.equal.outer(*[rows.b.to_numpy()] * 2) * (2.0**-lags + 2 ** (-lags / 8))
    close(
        fit.llf,
        stats.multivariate_normal.logpdf(rows.y, cov=kernel + fit.dispersion * np.eye(80)),
        1e-6,
    )


def test_eliminate_equals_the_factor_and_a_slopes_units_change_nothing():
    fit = ll.gnm("y ~ x + C(b) + Random(a, by=1 + x)", ROWS)
    other = ll.gnm("y ~ x + Random(a, by=1 + x)", ROWS.assign(x=ROWS.x * 1e5), eliminate="b")
    close([other.llf, *other.random_sd * [1, 1e5]], [fit.llf, *fit.random_sd], 1e-4)


def test_goals_are_forecast_from_the_random_strengths():
    season = ll.datasets.simulate_season(5, 100, sport="football", spread=1)
    lines = """
        strength[team] ~ Random(team, sd=0.5); rate ~ 1; lead = strength[home] - strength[away]
        P(score) = poisson(x, exp(rate + lead)) * poisson(y, exp(rate - lead))
    """
    fit = ll.Model(lines, ll.Counts("score", x="home_score", y="away_score")).fit(season)
    close(fit.predict(season[:9]), fit.predict(season[:9], uncertainty=False), 0.01)
