"""Curves as pharmacology and psychophysics write them, against SciPy on the plain likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import close

import loglin as ll

DOSE, DEAD = np.array([0, 1, 2, 3, 4, 6.0]), np.array([0, 3, 5, 6, 9, 10])
TRIALS = {"family": "binomial", "weights": "n"}


def likeliest(log_likelihood, start):
    options = {"xatol": 1e-9, "fatol": 1e-13, "maxfev": 9000, "maxiter": 9000}
    with np.errstate(all="ignore"):
        return optimize.minimize(
            lambda p: -log_likelihood(*p).sum(), start, method="Nelder-Mead", options=options
        ).x


@pytest.mark.parametrize(
    ("lines", "y", "options"),
    [
        ("y = 1 - exp(-(x / s)^k); log(s), log(k) ~ 1", DEAD / 10, TRIALS),
        ("y = expit(a + b * log(x)); a, b ~ 1", DEAD / 10, TRIALS),
        ("y = x^k / (x^k + h^k); log(h), log(k) ~ 1", DEAD / 10, TRIALS),
        (
            "y = c + (1 - c) * exp(-k * x); logit(c), log(k) ~ 1",
            [1, 0.7, 0.5, 0.3, 0.3, 0.2],
            TRIALS,
        ),
        ("y = b * x / (h + x); b, log(h) ~ 1", DEAD, {"family": "poisson"}),
        ("y = b * x^k; log(b), k ~ 1", DEAD, {"family": "quasipoisson"}),
    ],
)
@pytest.mark.parametrize("cov", ["observed", "robust"])
def test_a_control_that_can_only_be_as_it_is_changes_nothing(lines, y, options, cov):
    rows = {"x": DOSE, "y": np.array(y), "n": np.full(6, 10)}
    fit = ll.gnm(lines, rows, cov=cov, **options)
    without = ll.gnm(lines, {name: own[1:] for name, own in rows.items()}, cov=cov, **options)
    close(fit.params, without.params)
    close(fit.bse, without.bse, 1e-5)
    close([fit.deviance, fit.df_resid], [without.deviance, without.df_resid])
    close(fit.predict(rows, se=True).iloc[0], [y[0], 0])
    close(fit.residuals("pearson"), [0, *without.residuals("pearson")], 1e-5)


def test_a_control_measures_the_background_on_a_log_scale_of_dose():
    dead = np.r_[1, DEAD[1:]]
    lines = "y = c + (1 - c) * expit(a + b * log(x)); logit(c), a, b ~ 1"
    fit = ll.gnm(lines, {"x": DOSE, "y": dead / 10, "n": [10] * 6}, **TRIALS)

    def log_likelihood(c, a, b):
        return stats.binom.logpmf(dead, 10, 1 - special.expit(-c) / (1 + np.exp(a) * DOSE**b))

    close(fit.params, likeliest(log_likelihood, [-2, -2, 2]), 1e-6)


def test_a_response_that_the_curve_rules_out_is_named():
    with pytest.raises(ll.DataError, match=r"response is 2, .* mean 0 in row 0. Give the curve"):
        ll.gnm("y = b * x / (h + x); b, log(h) ~ 1", {"x": DOSE, "y": DEAD + 2}, family="poisson")


WEIBULL = "y = c + (1 - c) * (1 - exp(-(x / s)^k)); logit(c), log(s), log(k) ~ 1"


def test_chances_that_round_to_1_are_no_wall():
    x, right = 1.5 * np.arange(1, 9), np.array([6, 5, 7, 7, 9, 10, 10, 10])
    fit = ll.gnm(WEIBULL, {"x": x, "y": right / 10, "n": [10] * 8}, **TRIALS)

    def log_likelihood(c, s, k):
        log_miss = special.log_expit(-c) - (x / np.exp(s)) ** np.exp(k)
        return right * np.log(-np.expm1(log_miss)) + (10 - right) * log_miss

    close(fit.params, likeliest(log_likelihood, [0, 2, 2]), 1e-6)


def test_a_chance_that_rounds_to_1_has_a_residual_of_0():
    fit = ll.gnm("y ~ x", {"x": [-1, -1, 1, 1, 1, 150], "y": [0, 1, 0, 1, 1, 1]}, family="binomial")
    close((fit.residuals("deviance") ** 2).sum(), fit.deviance)


def test_a_weibull_that_can_be_a_step_is_one():
    right = np.array([2, 3, 3, 4, 3, 4, *[5] * 6])
    fit = ll.gnm(WEIBULL, {"x": np.arange(1, 13), "y": right / 5, "n": [5] * 12}, **TRIALS)
    close(fit.params, [special.logit(0.6), np.log(6), np.inf], 1e-5)


def test_a_family_of_links_ends_at_the_complementary_log_log():
    rows = {
        "x": 1.5 * np.arange(1, 9),
        "y": np.array([2, 3, 4, 6, 8, 10, 10, 10]) / 10,
        "n": [10] * 8,
    }
    fit = ll.gnm("y = 1 - (1 + l * exp(a + b * x))^(-1 / l); log(l), a, b ~ 1", rows, **TRIALS)
    limit = ll.gnm("y ~ x", rows, link="cloglog", **TRIALS)
    close(fit.params, [-np.inf, *limit.params], 1e-6)
    close(fit.bse[1:], limit.bse, 1e-5)


def test_a_hyperbola_ends_at_an_exponential():
    rows = {"x": DOSE, "y": [1, 0.75, 0.5, 0.3, 0.15, 0.02]}
    fit = ll.gnm("y = (1 + r * x / s)^(-s); log(r), log(s) ~ 1", rows)
    close(fit.params, [*ll.gnm("y = exp(-r * x); log(r) ~ 1", rows).params, np.inf], 1e-6)


@pytest.mark.parametrize(
    "knee", ["max(x - m, 0)", "where(x > m, x - m, 0)", "(abs(x - m) + x - m) / 2"]
)
def test_the_knee_of_a_broken_stick_can_be_at_a_row(knee):
    rows = {"x": 0.75 * np.arange(1, 9), "y": [7.66, 4.01, 3.41, 6.04, 6.43, 5.65, 6.87, 7.36]}
    fit = ll.gnm(f"y = a + b * {knee}; a, b, m ~ 1", rows)
    design = np.c_[np.ones(8), (rows["x"] - 2.25).clip(0)]
    (a, b), (squares,), *_ = np.linalg.lstsq(design, rows["y"], rcond=None)
    close(fit.params, [a, b, 2.25], 1e-6)
    slopes = np.c_[design, -b * (rows["x"] > 2.25)]
    close(fit.bse**2, np.linalg.inv(slopes.T @ slopes).diagonal() * squares / 5, 1e-5)


def test_knees_of_several_groups_under_a_constraint():
    x = np.tile(np.arange(8.0), 2)
    y = np.array([5, 5, 3, 6, 7, 8, 9, 10, 5, 5, 5, 5, 3, 6, 7, 8.0])
    rows = {"x": x, "y": y, "g": np.repeat(["p", "q"], 8)}
    lines = "y = a + b * max(x - m, 0); a ~ 1; b, m ~ 0 + g"
    fit = ll.gnm(lines, rows, constrain="b.g[p] = b.g[q]")
    grid = np.arange(0, 7, 0.125)
    designs = {(p, q): np.c_[x**0, (x - np.repeat([p, q], 8)).clip(0)] for p in grid for q in grid}
    squares = {at: np.linalg.lstsq(own, y, rcond=None)[1][0] for at, own in designs.items()}
    close(fit.params[-2:], min(squares, key=squares.get), 1e-6)
    close(fit.deviance, min(squares.values()), 1e-6)


LOG_LOGISTIC = "y = expit(a + b * log(x)); a, b ~ 1"


def assay(dead):
    return {"x": [0, 1, 2, 4, 8], "y": np.array(dead) / 10, "n": [10] * 5}


def test_a_control_keeps_the_slope_above_0():
    fit = ll.gnm(LOG_LOGISTIC, assay([0, 3, 5, 4, 6]), **TRIALS)
    (low, high), slopes = fit.profile_intervals().to_numpy()
    dosed = ll.gnm("y ~ log(x)", pd.DataFrame(assay([0, 3, 5, 4, 6]))[1:], **TRIALS)
    close(
        [low, *slopes],
        [dosed.profile_intervals().iloc[0, 0], 0, dosed.profile_intervals().iloc[1, 1]],
        1e-5,
    )
    # At the intercept's upper end, the best slope is just above 0.
    level = dosed.update(constrain={"Intercept": high, "log(x)": 0})
    close(level.deviance - dosed.deviance, stats.chi2.isf(0.05, 1), 1e-4)


def test_a_flat_response_beside_a_control_has_a_slope_of_0_and_no_error():
    fit = ll.gnm(LOG_LOGISTIC, assay([0, 5, 4, 5, 4]), **TRIALS)
    close([*fit.params, fit.bse["b"]], [special.logit(0.45), 0, np.nan], 1e-5)


def test_a_flat_count_beside_a_control_has_a_power_of_0():
    rows = {"x": DOSE, "y": [0, 6, 5, 4, 3, 3]}
    close(ll.gnm("y = a * x^b; a, b ~ 1", rows, family="poisson").params, [4.2, 0], 1e-5)


def test_controls_that_died_are_named():
    with pytest.raises(ll.DataError, match=r"response is 0.1, .* mean 0 in row 0"):
        ll.gnm("y = expit(b * (log(x) - m)); b, m ~ 1", assay([1, 3, 5, 4, 6]), **TRIALS)


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("y ~ 0 + x", {"link": "identity"}),
        ("log(mean(y)) = b * log(x); b ~ 1", {"eliminate": "g"}),
        ("y = a * x^b; log(a) ~ 1 + Random(g, sd=0.5); b ~ 1", {}),
    ],
)
def test_controls_in_other_models_of_counts(lines, options):
    rows = pd.DataFrame({"x": [*DOSE] * 2, "y": [*DEAD, *DEAD**2], "g": np.repeat(["p", "q"], 6)})
    fit, dosed = (
        ll.gnm(lines, own, family="poisson", **options) for own in (rows, rows[rows.x > 0])
    )
    close([*fit.params, *fit.bse, fit.df_resid], [*dosed.params, *dosed.bse, dosed.df_resid])
    close(fit.predict(rows[:1]), [0])
    if "Random" not in lines:
        close(fit.profile_intervals(), dosed.profile_intervals(), 1e-5)


def test_each_level_has_its_own_median_dose():
    rows = pd.DataFrame({"x": [*DOSE, *2 * DOSE], "y": [*DEAD / 10] * 2, "g": [*"ppppppqqqqqq"]})
    fit = ll.gnm("y = expit(b * log(x / ed)); b ~ 1; log(ed) ~ 0 + g", rows.assign(n=10), **TRIALS)
    close(fit.estimate("ed.g[q]").estimate, 2 * np.exp(fit.params["log(ed).g[p]"]))
    close(fit.profile_intervals("ed.g[q]"), np.exp(fit.profile_intervals("log(ed).g[q]")))


@pytest.mark.parametrize(
    "curve", ["a * (1 - (1 + x / s)^(-p))", "a * (1 - (s / (s + x))^p)"], ids=["sum", "ratio"]
)
def test_both_shapes_of_a_beta_poisson_curve_run_off(curve):
    rows = {"x": np.arange(9), "y": [0.1, 0.5, 1.6, 3, 4.4, 5.6, 6.3, 7, 7.3]}
    fit = ll.gnm(f"y = {curve}; a, log(s), log(p) ~ 1", rows)
    limit = ll.gnm("y = a * (1 - exp(-k * x)); a, log(k) ~ 1", rows)
    close(fit.params, [limit.params["a"], np.inf, np.inf], 1e-5)
    close(fit.predict({"x": [1e6]}), limit.predict({"x": [1e6]}), 1e-5)


def test_a_knee_in_a_paired_model_is_sought_in_the_units_of_its_covariate():
    rng = np.random.default_rng(0)
    km = 100 * rng.integers(15, size=600)
    won = rng.random(600) < special.expit(0.002 * (km - 700).clip(0))
    rows = pd.DataFrame({"home": "A", "away": "B", "km": km, "result": np.where(won, "H", "A")})
    lead = "strength[home] - strength[away] + b * max(km - k, 0)"
    model = ll.Model(
        f"P(result = H) = expit({lead}); P(result = A) = rest; b, k ~ 1", {"H": (1, 0), "A": (0, 1)}
    )
    grid = [
        ll.gnm("y ~ x", {"y": won * 1, "x": (km - k).clip(0)}, family="binomial").llf
        for k in range(0, 1400, 25)
    ]
    assert 0 <= model.fit(rows).llf - max(grid) + 1e-7 < 0.01


def test_only_what_the_user_wrote_is_a_kink():
    season, draws = ll.datasets.simulate_season(4, 60, sport="football"), ll.models.davidson()
    rest = "P(result = H) = expit(h); P(result = D) = expit(d); P(result = A) = rest; h, d ~ 1"
    for model in (ll.models.thurstone(draws=True), ll.Model(rest, draws.outcomes)):
        assert not model.fit(season)._result.task.problem.has_kinks


@pytest.mark.parametrize("share", ["1 / (1 + (ed / x)^b)", "x^b / (ed^b + x^b)"])
def test_every_way_of_writing_a_log_logistic_curve_is_one_model(share):
    fit, plain = (
        ll.gnm(
            f"y = c + (1 - c) * {own}; logit(c), b, log(ed) ~ 1", assay([0, 2, 5, 6, 9]), **TRIALS
        )
        for own in (share, "expit(b * log(x / ed))")
    )
    assert fit.params["logit(c)"] == -np.inf
    close([*fit.params, *fit.bse, fit.df_resid], [*plain.params, *plain.bse, 2], 1e-6)


def test_a_share_of_a_covariate_may_be_negative():
    x = np.array([-0.4, -0.2, 0.5, 1, 3])
    rows = {"x": x, "y": 0.5 + 0.4 * x / (2 + x), "n": [1] * 5}
    fit = ll.gnm("y = 0.5 + 0.4 * (x / (h + x)); log(h) ~ 1", rows, **TRIALS)
    close(fit.params, [np.log(2)], 1e-6)


def test_a_proportion_needs_its_trials():
    rows = {"dose": DOSE, "y": DEAD / 10}
    with pytest.raises(ll.DataError, match="unknown number of trials in row 1"):
        ll.gnm("y ~ dose", rows, family="binomial")
    counted = ll.gnm("y ~ dose", rows | {"n": [10] * 6}, **TRIALS)
    close(ll.gnm("y ~ dose", rows, family="quasibinomial").params, counted.params)


STEP_FORMS = [
    "y = a * expit((x - k) / s); logit(a), log(s), k ~ 1",
    "y = a * expit((x - k) / s); a, s, k ~ 1",
    "y = a * expit(b * (x - k)); a, b, k ~ 1",
]


def six_doses(formula, responders):
    rows = {"x": 2.0 ** np.arange(6), "y": np.array(responders) / 10, "n": [10] * 6}
    return ll.gnm(formula, rows, family="binomial", weights="n")


@pytest.mark.parametrize("formula", STEP_FORMS)
@pytest.mark.slow
def test_a_step_between_two_doses_has_no_place_however_it_is_written(formula):
    fit = six_doses(formula, [0, 0, 0, 9, 8, 7])
    # What is left is one proportion, of three doses.
    assert np.isnan(fit.params["k"]) and fit.df_resid == 2
    plateau = fit.estimate("a")
    close([plateau.estimate, plateau.se], [0.8, np.sqrt(0.8 * 0.2 / 30)], 1e-5)


@pytest.mark.slow
def test_the_profile_of_a_step_spans_its_gap():
    close(six_doses(STEP_FORMS[0], [0, 0, 0, 8, 9, 7]).profile_intervals("k"), [[4, 8]], 1e-2)


def test_a_plateau_that_no_dose_need_have_reached_is_undetermined():
    fit = six_doses(STEP_FORMS[0], [0, 0, 0, 0, 0, 4])
    assert np.isnan(fit.params["logit(a)"]) and fit.bse.isna().all() and fit.df_resid == 0


@pytest.mark.parametrize(("responders", "place"), [([0, 0, 3], 4), ([0, 5, 10], 2)])
def test_a_step_beside_a_plateau_on_its_wall(responders, place):
    fit = six_doses(STEP_FORMS[2], [*responders, 10, 10, 10])
    close(fit.params, [1, np.inf, place], 1e-2)
    assert fit.bse.isna().all() and fit.df_resid == 0


def test_a_place_that_closes_in_on_a_dose_has_no_error():
    close(six_doses(STEP_FORMS[2], [0, 7, 8, 6, 10, 7]).bse[1:], [np.nan] * 2)


@pytest.mark.slow
def test_a_width_closes_among_calendar_years():
    years = np.arange(2000.0, 2025)
    y = 2 + 2 * (years > 2012) + np.random.default_rng(2).normal(0, 0.6, 25)
    fit = ll.gnm("y = a + b * expit((x - k) / s); a, b, k, s ~ 1", {"x": years, "y": y})
    close(fit.params, [y[:13].mean(), y[14:].mean() - y[:13].mean(), 2013, 0], 1e-5)


@pytest.mark.slow
def test_the_profile_of_a_steep_curve_over_a_background():
    x, dead = 2.0 ** np.arange(-1, 5), np.array([1, 1, 1, 2, 18, 20])
    lines = "y = c + (1 - c) * Phi(b * log(x / ed)); logit(c), b, log(ed) ~ 1"
    fit = ll.gnm(lines, {"x": x, "y": dead / 20, "n": [20] * 6}, **TRIALS)
    ((low, high),) = fit.profile_intervals("ed").to_numpy()

    def log_likelihood(c, b):
        return stats.binom.logpmf(dead, 20, c + (1 - c) * special.ndtr(b * np.log(x / low)))

    at_low = log_likelihood(*likeliest(log_likelihood, [0.05, 3])).sum()
    # Below the fifth dose, a steeper curve still fits it exactly.
    close([2 * (fit.llf - at_low), high], [stats.chi2.isf(0.05, 1), 8], 1e-3)


@pytest.mark.slow
def test_a_profile_that_is_level_between_two_doses_ends_at_the_next():
    x, right = np.linspace(-3, 3, 8), np.array([9, 7, 3, 7, 10, 10, 9, 9])
    lines = "y = 0.5 + (0.5 - lapse / 2) * expit(b * (x - a)); a, b, logit(lapse) ~ 1"
    fit = ll.gnm(lines, {"x": x, "y": right / 10, "n": [10] * 8}, **TRIALS)
    close(fit.profile_intervals("a")["upper"], [x[4]], 1e-5)


def test_a_slope_far_out_on_a_plateau_has_a_lower_end():
    x, y = np.arange(1.0, 9), np.repeat([0, 1], [6, 2])
    lines = "y = lapse + (1 - lapse) * Phi(b * (x - a)); a, b, logit(lapse) ~ 1"
    fit = ll.gnm(lines, {"x": x, "y": y, "n": [20] * 8}, **TRIALS)
    low, high = fit.profile_intervals("b").to_numpy()[0]
    # The step is best put half way, with no lapses.
    rise = -40 * stats.norm.logcdf(low * abs(x - 6.5)).sum()
    close([rise, high], [stats.chi2.isf(0.05, 1), np.inf], 1e-3)
    close(fit.profile("b", [low])["z"], [stats.norm.ppf(0.025)], 1e-3)


@pytest.mark.slow
def test_the_profile_of_a_step_does_not_depend_on_the_units_of_the_dose():
    lines = "y = 0.5 + (0.5 - lapse / 2) * expit(b * (x - a)); a, b, logit(lapse) ~ 1"
    x, y = np.arange(1.0, 10), np.array([5, 5, 5, 1, 2, 2, 2, 0, 2]) / 5
    fit = ll.gnm(lines, {"x": x, "y": y, "n": [5] * 9}, **TRIALS)
    # From a grid over a and the lapse rate.
    close(fit.profile_intervals("b"), [[-np.inf, -1.982]], 1e-3)
