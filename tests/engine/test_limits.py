"""An estimate is infinite only where it must be, and a fit at a limit or an edge is still a fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit
from support import close, data, games

import loglin as ll
from loglin.engine.arrays import distinct_directions, unit_rows

BT = ll.models.bradley_terry()
RC = "count ~ r + c + Mult(r, c)"
SIDES = {"a": ll.Outcome(points=(1, 0), side=1), "b": ll.Outcome(points=(0, 1), side=-1)}


@ll.term
def Lapse(lead, guess):
    return np.log(expit(guess) / 2 + expit(-guess) * expit(lead))


LAPSING = ll.Model(
    "y ~ Lapse(Mult(Const(side), difference(a, b)), Param(g))", SIDES, context={"Lapse": Lapse}
)


def lapsing_judgements(seed, rate, count=2400):
    rng, strength = np.random.default_rng(seed), np.linspace(-3, 3, 10)
    a = rng.integers(10, size=count)
    b = (a + rng.integers(1, 10, count)) % 10
    won = rng.random(count) < rate / 2 + (1 - rate) * expit(strength[a] - strength[b])
    return pd.DataFrame({"a": a, "b": b, "y": np.where(won, "a", "b")})


def best_lapse(table):
    """The rate itself, from 0 to 1, by a bounded search on the likelihood written out."""
    a, b, sign = table.a.to_numpy(), table.b.to_numpy(), np.where(table.y == "a", 1, -1)

    def loss(values):
        rate, strength = values[0], np.r_[0, values[1:]]
        return -np.log(rate / 2 + (1 - rate) * expit(sign * (strength[a] - strength[b]))).sum()

    bounds, options = [(0, 0.9)] + [(None, None)] * 9, {"ftol": 1e-15, "gtol": 1e-9}
    best = optimize.minimize(loss, np.r_[0.1, 1:10] * 0.6, bounds=bounds, options=options)
    return best.x[0], -best.fun


@pytest.mark.parametrize(("seed", "rate"), [(1, 0.1), (2, 0.1), (3, 0.1), (0, 0), (1, 0), (2, 0)])
def test_a_lapse_rate_is_zero_only_where_that_fits_best(seed, rate):
    table = lapsing_judgements(seed, rate)
    fit, (expected, llf) = LAPSING.fit(table), best_lapse(table)
    close([fit.llf, fit.estimate("expit(g)").estimate], [llf, expected], 1e-5)
    assert (fit.params["g"] == -np.inf) == (expected == 0)
    if expected == 0:
        plain = ll.paired("y ~ strength(a, b)", table, SIDES)
        close(fit.strengths(), plain.strengths(), 1e-7)


@pytest.mark.parametrize("y", [[-5, -3, -4], [-5, 3, -4], [0, 0, 0]])
@pytest.mark.parametrize("how", [{}, {"eliminate": "g"}])
def test_a_mean_that_vanishes_keeps_its_residuals(y, how):
    table = pd.DataFrame({"y": [*y, 1.9, 2.1, 2, 3.1, 2.9, 3], "g": [*"aaabbbccc"]})
    fit = ll.gnm("y ~ 1" if how else "y ~ 0 + g", table, link="log", **how)
    squares = np.sum(np.square(y)) + 0.04
    close([fit.deviance, fit.df_resid], [squares, 6])
    close(fit.predict(table), np.repeat([0, 2, 3], 3))
    close(fit.llf, stats.norm.logpdf(table.y, fit.fittedvalues, np.sqrt(squares / 9)).sum())
    if not how:
        close(fit.params, [-np.inf, np.log(2), np.log(3)])
        close(fit.bse, np.sqrt(squares / 18) / np.array([np.nan, 2, 3]))


def test_a_baseline_that_fades_takes_its_contrasts_with_it():
    fit = ll.gnm("y ~ -1 + Exp(1 + g)", {"g": [*"aabbcc"], "y": [-1, -2, 1, 3, 4, 6]})
    close(fit.params, [-np.inf, np.inf, np.inf])
    close([fit.deviance, *fit.predict({"g": [*"abc"]})], [9, 0, 2, 5], 1e-5)
    close(fit.estimate("Exp(.).g[T.c] - Exp(.).g[T.b]").estimate, np.log(2.5), 1e-6)


def test_a_saturation_curve_that_is_a_straight_line():
    x = np.arange(1.0, 9)
    y, term = 2 * x + 0.05 * x**2, ll.term(lambda top, half, x: top * x / (abs(half) + x))
    formula = "y ~ -1 + F(Param(top), Param(half), Const(x))"
    fit, slope = ll.gnm(formula, {"x": x, "y": y}, context={"F": term}), x @ y / (x @ x)
    close(fit.params.abs(), [np.inf, np.inf])
    close([fit.deviance, *fit.predict()], [np.sum((y - slope * x) ** 2), *slope * x], 1e-4)


def test_scores_that_diverge_reach_the_deviance_of_their_limit():
    """One row's score grows as two columns' scores meet, which frees the row and ties the rest."""
    counts = np.array([[2, 1, 3], [1, 1, 2], [1, 0, 6], [1, 2, 4]])
    table = pd.DataFrame({"r": np.repeat([*"abcd"], 3), "c": [*"xyz"] * 4, "count": counts.ravel()})
    fit = ll.gnm(RC, table, family="poisson")
    assert fit.fittedvalues[7] < 1e-6
    for value in (3, 30):
        ends = {"Mult(., c).r[a]": 0, "Mult(., c).r[d]": 1, "Mult(., c).r[c]": -value}
        assert fit.deviance <= fit.update(constrain=ends).deviance + 1e-6
    close(fit.predict(table), fit.fittedvalues, 1e-6)


def test_association_tables_with_empty_cells():
    """The bounds are the deviances at which R's gnm stops."""
    layers = data("association/gss8590.csv")
    assert ll.gnm(RC, layers[layers.l == "L004"], family="poisson").deviance < 26.1059
    whole = ll.gnm("count ~ r*l + c*l + Mult(l:r, l:c)", layers, family="poisson")
    apart = [ll.gnm(RC, rows, family="poisson").deviance for _, rows in layers.groupby("l")]
    close(whole.deviance, sum(apart), 1e-4)
    assert ll.gnm(RC, data("association/job_satisfaction.csv"), family="poisson").deviance < 0.4645


def test_a_limit_stays_in_its_layer():
    table = data("association/gss7590.csv")
    fit = ll.gnm("count ~ r*l + c*l + instances(Mult(l:r, l:c), 2)", table, family="poisson")
    assert np.isfinite(fit.params.filter(like="l[L001]")).all()
    close(fit.predict(table), fit.fittedvalues, 1e-6)


def test_no_result_that_happened_is_forecast_as_impossible():
    series = [("1-0 0-2", "1-2 0-1", "0-2 1-0"), ("1-2 1-1", "2-1 0-1", "2-0 1-0")]
    series += [("0-2 1-1", "0-1 1-1")]
    table = pd.concat([games(*own, judge=f"j{k}") for k, own in enumerate(series)])
    fit = BT.replace(formula="result ~ Mult(Exp(Relative(judge)), strength(home, away))").fit(table)
    chances = fit.predict()
    close(np.log(np.where(table.home_score, chances["H"], chances["A"])).sum(), fit.llf, 1e-5)


@pytest.mark.parametrize("normalise", ["auto", "logistic", "arithmetic", "geometric"])
def test_forecasts_at_a_limit_do_not_depend_on_the_level(normalise):
    table = games("A-B 1-0", "B-A 1-0", "C-B 0-1", x=[-1.1, 0.6, 2.2])
    close(ll.models.bradley_terry("x", normalise=normalise).fit(table).predict()["H"], [1, 1, 0])


def test_what_is_only_undetermined_is_not_called_infinite():
    fit = ll.models.bradley_terry(advantage=True).fit(games("A-B 3-1", "B-C 1-0"))
    assert not np.isinf(fit.params[["advantage", "strength[A]"]]).any()
    assert np.isnan(fit.estimate("advantage").estimate)


def test_eliminated_strata_are_predicted_at_a_limit():
    table = pd.DataFrame({"y": [0, 1, 0, 1, 0, 0], "x": [1, 2, 3, 4, 5, 7.0], "g": [*"aabbcc"]})
    new = pd.DataFrame({"g": [*"aaabcc"], "x": [0, 1.5, 3, 2, 6, 8]})
    short = ll.gnm("y ~ x", table, family="binomial", eliminate="g")
    close(short.predict(), table.y)
    for fit in (short, ll.gnm("y ~ x + g", table, family="binomial")):
        close(fit.predict(new), [0, np.nan, 1, 0, 0, np.nan])


@pytest.mark.parametrize(("link", "power"), [("identity", 1), ("sqrt", 0.5)])
def test_an_estimate_on_the_edge_has_a_profile_interval_and_no_standard_error(link, power):
    table = {"y": [0, 0, 0, 0, 3, 5, 4, 2], "g": [*"aaaabbbb"]}
    fit = ll.gnm("y ~ 0 + g", table, family="poisson", link=link)
    assert list(fit.fittedvalues[:4]) == list(fit.predict()[:4]) == [0] * 4
    close(fit.bse, [np.nan, np.sqrt(3.5 / 4) if power == 1 else 0.25])
    close(fit.profile_intervals("g[a]"), [[0, (stats.chi2.ppf(0.95, 1) / 8) ** power]], 1e-6)
    assert "edge of their range" in fit.summary()


def test_a_risk_of_one_with_a_log_link():
    table = pd.DataFrame({"s": [2, 5, 9, 10], "f": [8, 5, 1, 0], "x": [0, 1, 2, 3]})
    fit = ll.gnm("cbind(s, f) ~ x", table, family="binomial", link="log")
    best = optimize.minimize_scalar(
        lambda b: -stats.binom.logpmf(table.s, 10, np.exp(b * (table.x - 3))).sum(),
        bounds=(0.01, 2),
        options={"xatol": 1e-12},
    )
    close([*fit.params, fit.llf], [-3 * best.x, best.x, -best.fun], 1e-7)


def test_scaled_scores_have_the_limit_of_the_level_that_runs_off():
    """With 1e-2, 1e-4 and 1e-8 for the zeros, the last score is 0.881, 0.891 and 0.893."""
    layer = data("association/gss8590.csv").query("l == 'L003'")
    fit = ll.gnm("count ~ r + c + Mult(r, c)", layer, family="poisson")
    scores = fit.contrasts("Mult(r, .).c", "mean", "unit")["estimate"]
    close(scores * np.sign(scores["L005"]), np.array([-1, -1, -1, -1, 4]) / np.sqrt(20))


def test_an_error_takes_no_precision_from_means_at_the_edge_of_their_range():
    """The profile interval is -0.023 to 0.093, by an independent constrained optimiser."""
    y = [0, 0, 2, 6, 0, 1, 5, 9, 0, 0]
    table = pd.DataFrame({"s": np.repeat([*"abcde"], 2), "x": [0, 1] * 5, "y": y, "n": 20})
    fit = ll.gnm("cbind(y, n - y) ~ x", table, family="binomial", link="identity", eliminate="s")
    risk = fit.fittedvalues.to_numpy().reshape(5, 2)
    inside = risk[(risk > 0).all(axis=1)]
    close(fit.bse["x"], (20 / (inside * (1 - inside)).sum(axis=1)).sum() ** -0.5, 1e-6)
    close(fit.profile_intervals("x").iloc[0], [-0.023, 0.093], 5e-4)


def test_no_ordering_of_two_items_is_taken_for_another():
    lower, upper = np.nonzero(~np.eye(300, dtype=bool))
    rows = unit_rows(lower, 300) - unit_rows(upper, 300)
    assert distinct_directions(rows)[0].shape[0] == len(lower)


@pytest.mark.slow
def test_a_limit_that_waits_on_another_is_a_limit():
    """With an unbeaten team, the likelihood goes on rising as the mode of draws falls."""
    rng = np.random.default_rng(0)
    home = rng.integers(6, size=150)
    away, judge = (home + rng.integers(1, 6, 150)) % 6, rng.integers(6, size=150)
    strength, keenness = rng.normal(size=6), np.exp(rng.normal(0, 0.7, 6))
    won = rng.random(150) < expit(keenness[judge] * (strength[home] - strength[away]))
    won = (won | (home == 0)) & (away != 0)
    decided = (np.random.default_rng(0).random(150) >= 0.25) | (home * away == 0)
    scores = {"home_score": won * decided * 1, "away_score": ~won * decided * 1}
    table = pd.DataFrame({"home": home, "away": away, **scores})
    fit = ll.models.generalised_davidson().fit(table)
    assert fit.params["tie_mode"] == -np.inf
    assert fit.llf >= fit.update(constrain={"tie_mode": -25}).llf - 1e-7


@pytest.mark.parametrize("options", [{}, {"method": "firth"}, {"cov": "robust"}])
def test_no_method_is_sure_of_a_difference_between_two_zeros(options):
    counts = {"y": [0, 0, 3, 8, 4, 9], "n": [50, 50, 20, 20, 30, 30]}
    table = pd.DataFrame({"s": [*"aabbcc"], "x": [0, 1] * 3, **counts})
    fit = ll.gnm("cbind(y, n - y) ~ x + s", table, family="binomial", link="identity", **options)
    assert np.isnan(fit.bse["x"])
    if not options:
        close(fit.profile_intervals("Intercept")["lower"], 0, 1e-8)


def test_a_profile_ends_in_a_narrow_rejected_stretch_beside_a_pole():
    x = np.array([0.5, 1, 2, 3, 4, 6, 8, 10])
    y = 1 + 3 * x / (0.6 + x) + np.random.default_rng(3).normal(0, 0.3, 8)
    context = {"Curve": ll.term(lambda e, h, x: e * x / (h + x))}
    best = ll.gnm("y ~ Curve(Param(e), Param(h), Const(x))", {"x": x, "y": y}, context=context)
    fit = best.update(start=[1, 3, 0.6])

    def squares(h):
        return np.linalg.lstsq(np.c_[x / (h + x), np.ones(8)], y, rcond=None)[1][0]

    def excess(h):
        return (squares(h) - fit.deviance) / fit.dispersion - stats.chi2.ppf(0.95, 1)

    # Nothing keeps h positive, and the least squares have the pole between two rows.
    close(best.deviance, optimize.minimize_scalar(squares, bounds=(-1.9, -1.01)).fun, 1e-6)

    alpha = stats.f.sf(stats.chi2.ppf(0.95, 1), 1, 5)
    close(
        fit.profile_intervals("h", alpha).lower.item(), optimize.brentq(excess, -0.49, -0.1), 1e-5
    )


def test_bias_reduction_that_leads_to_an_edge_says_so():
    # Group b's adjusted score is positive at any chance below 1.
    table = {"y": [0.5, 1], "n": [4, 3], "g": ["a", "b"]}
    with pytest.raises(ll.ModelError, match="edge of the range"):
        ll.gnm("y ~ g", table, family="binomial", link="log", weights="n", method="firth")


def test_an_unbeaten_team_is_infinite_where_the_link_has_lost_its_slope():
    lines = "P(result) = ordered(strength[home] - strength[away], link='cloglog', symmetric=False)"
    rows = games("A-B 3-0", "B-A 0-2", "B-C 3-2-2", "C-B 2-2-1")
    assert ll.Model(lines, ll.models.davidson().outcomes).fit(rows).params["strength[A]"] == np.inf


@pytest.mark.slow
def test_a_search_that_meets_an_unprovable_limit_still_beats_the_nested_model():
    season = "14A 30A 23H 30A 42H 04D 24A 34A 12H 52H 51A 21A 01A 03H 12H 15H 50D 52H 35A 50H 05D"
    season += " 20A 12H 02H 13H 04A 40H 51D 30A 05A"
    records = {"H": "1-0", "A": "0-1", "D": "0-0-1"}
    table = games(*(f"t{home}-t{away} {records[result]}" for home, away, result in season.split()))
    assert ll.models.generalised_davidson().fit(table).llf > ll.models.davidson().fit(table).llf
