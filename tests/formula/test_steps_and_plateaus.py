"""Users' curves on so few rows that they become steps or lines. Each limit has a closed form."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import close

import loglin as ll

INF, X = np.inf, np.arange(1.0, 13)
HILL = "y = a + b * expit(k * (log(x) - m)); a, b, k, m ~ 1"
LIMITS = {
    "a line": (
        "y = b * x / (h + x); b, log(h) ~ 1",
        [0, 0, 0, 0, 2, 3],
        [INF, INF],
        X[:6] * 5 / 21,
    ),
    "a step between rows": (
        HILL,
        [6, 4, 12, 5, 6, 11, 3, 9],
        [5, 8 / 3, INF, np.nan],
        [5, 5, *[23 / 3] * 6],
    ),
    "a step at a row": (
        HILL,
        [5, 6, 10, 6, 8, 7, 11, 8],
        [5, 10 / 3, INF, np.log(2)],
        [5, 6, *[25 / 3] * 6],
    ),
    "a step that sharpens before it has come far": (
        "y = a + b * tanh((x - m) / s); a, b, m, log(s) ~ 1",
        [4, 2, 10, 10, 15, 7, 9, 17],
        [7.3, 4.3, 3, -INF],
        [3, 3, 10, *[11.6] * 5],
    ),
    "a step that sharpens in few iterations": (
        "y = a + b * tanh((x - m) / s); a, b, m, log(s) ~ 1",
        [4, 6, 8, 15, 7, 11, 13, 14],
        [8.5, 3.5, 3, -INF],
        [5, 5, 8, *[12] * 5],
    ),
    "a step from a wall": (
        "y = b * expit(k * (x - m)); b, k, m ~ 1",
        [0, 0, 0, 9, 7, 8],
        [8, INF, np.nan],
        [0, 0, 0, 8, 8, 8],
    ),
    "a step beyond a local maximum": (
        "y = a + b * (x^l - 1) / l; a, b, l ~ 1",
        [1, 9, 12, 4, 3, 5, 9, 6, 5, 9, 11, 14],
        [1, INF, -INF],
        [1, *[87 / 11] * 11],
    ),
}


@pytest.mark.parametrize("name", LIMITS)
@pytest.mark.slow
def test_the_limit_of_a_curve_through_counts(name):
    equations, y, params, means = LIMITS[name]
    table = {"x": X[: len(y)], "y": y}
    fit = ll.gnm(equations, table, family="poisson")
    close(fit.params, params, 1e-4)
    close(fit.predict(table), means, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("unknowns", "y", "params"),
    [
        # Any height from 9 up fits, with the peak a little to one side.
        ("log(a), k, log(s)", [0, 0, 9, 0, 0, 0], [np.nan, np.nan, -INF]),
        # Between two counts it must grow as it narrows.
        ("log(a), k, log(s)", [0, 0, 9, 4, 0, 0], [INF, 2.5, -INF]),
    ],
)
def test_a_peak_that_closes_is_infinite_only_in_what_it_must_be(unknowns, y, params):
    lines = f"y = a * exp(-((x - k) / s)^2); {unknowns} ~ 1"
    fit = ll.gnm(lines, {"x": X[:6] - 1, "y": y}, family="poisson")
    close(fit.params, params, 1e-4)
    close(fit.fittedvalues, y, 1e-5)
    assert fit.bse.isna().all()


def test_a_first_start_that_is_on_the_plateau_already():
    table = {"x": X[:6], "y": np.array([12, 22, 23, 25, 25, 27]) / 30, "n": [30] * 6}
    lines = "y = 0.5 + (0.5 - l / 2) * Phi(a + b * x); logit(l), a, b ~ 1"
    fit = ll.gnm(lines, table, family="binomial", weights="n")
    close(fit.params, [special.logit(1 / 3), -INF, INF], 1e-5)
    close(fit.predict(table), np.array([15, 22, 25, 25, 25, 25]) / 30, 1e-5)


def test_rounding_against_an_eliminated_factor_is_no_better_fit():
    rng, r, x = np.random.default_rng(26), np.arange(16) % 2, np.arange(16) // 2 + 1.0
    o, w = rng.normal(0, 0.2, 16), rng.choice([0, 1, 1, 1, 3], 16)
    table = {"y": rng.poisson(np.exp(1 + r / 2 + o + x / (2 + x))), "x": x, "r": r, "o": o, "w": w}
    options = {"family": "poisson", "eliminate": "r", "offset": "o", "weights": "w"}
    fit = ll.gnm("log(mean(y)) = b * x / (h + x); b, log(h) ~ 1", table, **options)
    close(fit.params, [-INF, INF])
    close(fit.deviance / ll.gnm("y ~ x", table, **options).deviance, 1, 1e-6)


def test_teams_that_only_lapses_keep_from_winning_everything():
    wins = {
        "AB": 5,
        "BA": 3,
        "CD": 2,
        "DC": 6,
        "CA": 8,
        "AC": 1,
        "DB": 7,
        "BD": 1,
        "CB": 9,
        "BC": 1,
    }
    rows = pd.DataFrame([(*pair, "H", n) for pair, n in wins.items()])
    rows.columns = ["home", "away", "result", "n"]
    lines = """logit(l) ~ 1
    P(result = H) = l / 2 + (1 - l) * expit(strength[home] - strength[away])
    P(result = A) = rest"""
    fit = ll.Model(lines, {"H": (1, 0), "A": (0, 1)}, weights="n").fit(rows)
    close(fit.estimate("l").estimate, 2 * 3 / 27, 1e-5)
    assert fit.contrast("C", "A").estimate == INF
    close(fit.contrast("A", "B").estimate, special.logit((5 / 8 - 1 / 9) / (7 / 9)), 1e-5)


def test_an_association_whose_best_fit_is_a_limit_that_few_starts_reach():
    y = [9, 5, 1, 0, 5, 3, 2, 4, 2, 3, 4, 5, 0, 4, 0, 9]
    table = {"y": y, "r": np.repeat([*"abcd"], 4), "c": [*"abcd"] * 4}
    fit = ll.gnm("y ~ c + Mult(r, c)", table, family="poisson", eliminate="r")
    # From 20 runs of BFGS on the definition, of which 15 stop at 9.186.
    close(fit.deviance, 8.065, 1e-3)


def test_a_rate_that_has_all_but_vanished_before_a_step_forms():
    table = {"x": X[:6], "y": [0.2, 0.6, 0.4, 0.8, 1, 1], "n": [5] * 6}
    lines = "y = 0.5 + (0.5 - l / 2) * Phi(a + b * x); logit(l), a, b ~ 1"
    fit = ll.gnm(lines, table, family="binomial", weights="n")
    close(fit.params, [-INF, -INF, INF])
    found = [fit.estimate(text) for text in ("l", "exp(a)", "exp(b)")]
    close([(own.estimate, own.se) for own in found], [(0, np.nan), (0, np.nan), (INF, np.nan)])


def test_the_place_of_a_step_has_no_standard_error():
    fit = ll.gnm(HILL, {"x": X[:8], "y": LIMITS["a step at a row"][1]}, family="poisson")
    close(fit.bse, [np.sqrt(5), np.sqrt(5 + 25 / 18), np.nan, np.nan], 1e-4)
    assert "pins them to a point: 'm'" in " ".join(str(fit.summary()).split())


def test_a_hinge_at_the_last_row_has_no_infinite_slope():
    table = {"x": X[:8], "y": [5, 4, 6, 2, 7, 6, 5, 3]}
    fit = ll.gnm("y = a + b * max(x - m, 0); a, b, m ~ 1", table, family="poisson")
    close(fit.fittedvalues, [*[5] * 7, 3], 1e-5)
    assert np.isnan(fit.estimate("b").estimate) and np.isnan(fit.estimate("m").estimate)


def test_an_association_whose_usual_starts_all_stop_at_a_finite_maximum():
    r, c = np.divmod(np.arange(20), 5)
    y = np.random.default_rng(528).poisson(np.exp(1.2 + 0.3 * (r - 1.5) * (c - 2)))
    table = {"y": y, "r": r.astype(str), "c": c.astype(str)}
    # The best of 20 runs of BFGS on the definition. The finite maximum has 6.359.
    close(ll.gnm("y ~ r + c + Mult(r, c)", table, family="poisson").deviance, 4.713, 1e-3)


@pytest.mark.slow
def test_a_step_beats_the_tail_that_every_ordinary_start_runs_along():
    rows = {"x": X[:8], "y": [4, 3, 8, 5, 5, 6, 7, 10], "w": [15, 19, 16, 13, 1, 11, 8, 12]}
    lines = "y = a + b * tanh((x - m) / s); a, b, m, log(s) ~ 1"
    fit = ll.gnm(lines, rows, family="poisson", weights="w")
    assert fit.deviance < fit.update("y ~ I(x > 2)").deviance + 1e-4


def test_a_start_that_stops_on_a_plateau_is_no_finite_estimate():
    table = {"x": 2 * X[:6], "y": [0.6, 0.9, 0.8, 0.9, 1, 0.9], "n": [10] * 6}
    lines = "y = 0.5 + (0.5 - l / 2) * Phi(a + b * x); logit(l), a, b ~ 1"
    fit = ll.gnm(lines, table, family="binomial", weights="n")
    close(fit.params, [special.logit(0.2), -INF, INF], 1e-5)


def test_the_foot_of_a_curve_gives_no_finite_height():
    fit = ll.gnm(HILL, {"x": 2 * X[:6], "y": [4, 7, 8, 8, 8, 16]}, family="poisson")
    assert not np.isfinite(fit.params[["b", "m"]]).any()
    close(fit.deviance, fit.update("y = a + b * x^k; a, log(b), k ~ 1").deviance, 1e-5)


def test_a_step_at_a_dose_with_half_its_responses_has_no_error():
    rows = {"x": 2.0 ** np.arange(6), "y": [0.1, 0.3, 0.1, 0.5, 0.9, 0.9], "n": [10] * 6}
    lines = "y = c / 2 + (1 - c) * expit(b * log(x / e)); logit(c), b, log(e) ~ 1"
    fit = ll.gnm(lines, rows, family="binomial", weights="n")
    close(fit.params, [special.logit(0.28), INF, np.log(8)], 1e-5)
    assert np.isfinite(fit.bse).tolist() == [True, False, False]


def lapsing_league(seed, teams, repeats):
    sides = np.array([(i, j) for i in range(teams) for j in range(teams) if i != j] * repeats)
    chance = 0.1 + 0.8 * special.expit(np.linspace(-2, 2, teams)[sides] @ [1, -1])
    won = np.random.default_rng(seed).multinomial(1, np.c_[chance, 0 * chance, 1 - chance])[:, 0]
    return {"home": sides[:, 0], "away": sides[:, 1], "home_score": won, "away_score": 1 - won}


def test_with_no_lapses_the_errors_are_bradley_and_terrys():
    rows = lapsing_league(44, 6, 2)
    fit = ll.models.crowd().fit(rows)
    assert fit.params["logit(rate)"] == -INF
    close(fit.bse[:6], ll.models.bradley_terry().fit(rows).bse, 1e-5)


@pytest.mark.parametrize(("seed", "teams", "repeats"), [(34, 6, 2), (112, 4, 3)])
def test_two_that_lose_to_the_rest_only_by_lapses_are_the_only_ones_without_errors(
    seed, teams, repeats
):
    fit = ll.models.crowd().fit(lapsing_league(seed, teams, repeats))
    finite = [*[True] * (teams - 2), False, False, True]
    assert np.isfinite(fit.params).tolist() == np.isfinite(fit.bse).tolist() == finite


@pytest.mark.parametrize(
    ("curve", "dead"),
    [
        ("expit(b * log(x / e)); b, log(e) ~ 0 + g", [0, 0, 5, 6, 6]),
        ("expit(b * log(x / e)); b, log(e) ~ 0 + g", [0, 0, 3, 6, 6]),
        ("1 - exp(-(x / e)^b); log(b), log(e) ~ 0 + g", [0, 0, 5, 6, 6]),
        ("Phi(b * (x - e)); b, log(e) ~ 0 + g", [0, 0, 2, 6, 6]),
    ],
)
def test_with_one_partial_response_the_slope_is_infinite_and_its_dose_is_the_ed50(curve, dead):
    rows = {"x": np.tile(2.0 ** np.arange(5), 2), "g": np.repeat([*"pq"], 5), "n": [6] * 10}
    rows["y"] = np.r_[dead, 0, 1, 2, 5, 6] / 6
    fit = ll.gnm(f"y = {curve}", rows, family="binomial", weights="n")
    close(fit.params.iloc[[0, 2]], [INF, np.log(4)], 1e-3)
    assert np.isfinite(fit.bse).tolist() == [False, True, False, True]


@pytest.mark.parametrize("dead", [[0, 0, 6, 8, 8], [0, 0, 0, 8, 8]])
@pytest.mark.slow
def test_the_ed50_of_a_step_has_a_profile_interval(dead):
    x, dead = np.arange(5.0), np.array(dead)
    rows = {"x": x, "y": dead / 8, "n": [8] * 5}
    fit = ll.gnm("y = expit(b * (x - e)); b, e ~ 1", rows, family="binomial", weights="n")
    places = np.arange(1, 3.5, 0.002)
    odds = np.geomspace(1, 1e4, 200)[:, None, None] * (x - places[:, None])
    logs = dead * special.log_expit(odds) + (8 - dead) * special.log_expit(-odds)
    profile = logs.sum(axis=2).max(axis=0)
    close(fit.profile_intervals("e").iloc[0], places[profile > profile.max() - 1.92][[0, -1]], 5e-3)


def test_a_step_in_counts_is_at_the_row_that_is_below_its_top():
    rows = {"x": np.arange(6.0), "y": [0, 0, 0, 9, 11, 10]}
    fit = ll.gnm("y = a * expit((x - k) / s); log(a), k, log(s) ~ 1", rows, family="poisson")
    close(fit.params, [np.log(10.5), 3, -INF], 0.01)


@pytest.mark.slow
def test_a_width_that_closes_does_not_send_its_place_to_infinity():
    rows = {"x": np.arange(6.0), "y": [0, 0, 0, 9, 11, 10]}
    fit = ll.gnm("y = a * expit((x - k) / s); a, k, s ~ 1", rows, family="poisson")
    close(fit.params, [10.5, 3, 0], 1e-4)
    close(fit.bse, [np.sqrt(10.5 / 2), np.nan, np.nan], 1e-4)


@pytest.mark.parametrize(
    ("curve", "unknowns", "y", "params"),
    [
        # The first count is below the mean of the rest, so the step takes it in on its way up.
        ("expit((x - k) / s)", "log(a), k, s", [0, 0, 4, 7, 7, 8], [np.log(22 / 3), 2, 0]),
        ("Phi((x - k) / s)", "log(a), k, log(s)", [0, 3, 8, 4, 3, 4], [np.log(19 / 4), 1, -INF]),
        ("expit((x - k) / s)", "a, k, log(s)", [0, 0, 0, 4, 6, 7], [6.5, 3, -INF]),
        ("exp(-exp((k - x) / s))", "log(a), k, log(s)", [0, 0, 0, 0, 5, 6], [np.log(6), 4, -INF]),
        # It is above, so the step is anywhere before it.
        ("Phi((x - k) / s)", "a, k, log(s)", [0, 0, 0, 0, 3, 2], [2.5, np.nan, -INF]),
        ("expit((x - k) / s)", "log(a), k, log(s)", [0, 0, 0, 0, 7, 7], [np.log(7), np.nan, -INF]),
    ],
)
@pytest.mark.slow
def test_a_step_that_closes_on_counts(curve, unknowns, y, params):
    fit = ll.gnm(f"y = a * {curve}; {unknowns} ~ 1", {"x": X[:6] - 1, "y": y}, family="poisson")
    close(fit.params, params, 1e-3)
    assert fit.bse.isna().tolist() == [False, True, True]


@pytest.mark.parametrize("y", [[0, 0, 0, 1, 0.8, 0.9], [0, 0, 0.9, 0.7, 0.8, 0.8]])
@pytest.mark.slow
def test_a_plain_width_closes_between_two_doses(y):
    rows, top = {"x": 2.0 ** np.arange(6), "y": y, "n": [10] * 6}, np.trim_zeros(y)
    fit = ll.gnm("y = a * expit((x - k) / s); a, k, s ~ 1", rows, family="binomial", weights="n")
    close(fit.params, [a := np.mean(top), np.nan, 0], 1e-6)
    close(fit.bse, [np.sqrt(a * (1 - a) / (10 * len(top))), np.nan, np.nan], 1e-6)


def test_a_decay_that_is_best_as_a_line_has_an_infinite_time():
    rows = {"x": X[:8] - 1, "y": [7, 11, 9, 8, 5, 4, 5, 3]}
    fit = ll.gnm("y = b + a * exp(-x / s); a, b, log(s) ~ 1", rows, family="poisson")
    close(fit.params, [INF, -INF, INF])


@pytest.mark.parametrize("dead", [1, 4, 6])
def test_one_partial_response_fixes_the_ed50_and_leaves_no_freedom(dead):
    rows = {"x": 2.0 ** np.arange(7), "y": np.r_[0, 0, 0, dead / 12, 1, 1, 1], "n": [12] * 7}
    lines = "y = expit(log(x / e) / s); log(e), log(s) ~ 1"
    fit = ll.gnm(lines, rows, family="binomial", weights="n")
    close([*fit.params, fit.df_resid], [np.log(8), -INF, 0], 1e-6)
    assert fit.bse.isna().all()


@pytest.mark.slow
def test_a_step_between_two_years_is_at_no_infinite_one():
    y = (
        3 * (X > 6)
        + np.random.default_rng(202).normal(0, 0.2, 12)
        + 0.4 * (X == 7)
        - 0.4 * (X == 6)
    )
    fit = ll.gnm("y = a * expit((x - k) / s); a, k, s ~ 1", {"x": X + 2000, "y": y})
    close([*fit.params, fit.df_resid], [y[6:].mean(), np.nan, 0, 10], 1e-6)
