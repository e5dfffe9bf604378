"""What is finite, infinite or aliased depends on no unit, origin or size of weight."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from scipy.special import expit
from support import close, examples, games

import loglin as ll

BT = ll.models.bradley_terry(weights="w")


def pair(contrast):
    return [contrast.estimate, contrast.se]


@pytest.mark.parametrize("light", [1e-9, 1e-19, 1e-200])
@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_a_team_long_gone_spoils_no_other(light, solver):
    table = pd.concat([games("A-B 3-2", "A-C 2-1", "A-D 1-3", w=1), games("Old-A 4-1", w=light)])
    fit = BT.fit(table, solver=solver)
    close(pair(fit.contrast("A", "B")), [np.log(1.5), np.sqrt(1 / 3 + 1 / 2)])
    close(pair(fit.contrast("Old", "A")), [np.log(4), np.sqrt(1.25 / light)], 0, 1e-7)
    assert list(fit.table().index) == ["Old", "D", "A", "B", "C"]
    # Around a hub, quasi-variances are exact: each spoke has its own contrast's variance.
    variances = {"B": 5 / 6, "C": 1.5, "D": 4 / 3, "Old": 1.25 / light}
    close(fit.strengths().quasi_se ** 2, variances, 0, 1e-5)


@pytest.mark.parametrize("light", [1e-9, 1e-30])
def test_two_leagues_that_only_old_matches_link(light):
    table = pd.concat([games("A-B 3-2", "C-D 1-4", w=1), games("A-C 3-1", w=light)])
    fit = BT.fit(table)
    close(pair(fit.contrast("A", "C")), [np.log(3), np.sqrt(4 / 3 / light)], 0, 1e-7)
    close(pair(fit.contrast("D", "C")), [np.log(4), np.sqrt(1.25)])


@pytest.mark.parametrize("light", [1e-12, 1e-40])
def test_one_light_win_keeps_a_strength_finite(light):
    fit = BT.fit(games("A-B 1-1", "C-A 1-1", w=[1, 1, light, 1]))
    close(fit.contrast("C", "A").estimate, np.log(light), 1e-6)


def test_one_light_match_is_enough_to_be_unbeaten():
    fit = BT.fit(games("A-B 1-1", "C-A 1-0", w=[1, 1, 1e-30]))
    close([fit.contrast("C", "A").estimate, fit.contrast("A", "B").estimate], [np.inf, 0])


@settings(max_examples=examples(15))
@given(st.integers(0, 2**32), st.sampled_from([3, 12, 40]))
def test_weights_of_any_size_solve_each_items_own_score_equation(seed, digits):
    rng = np.random.default_rng(seed)
    teams, count = rng.integers(3, 9), rng.integers(10, 50)
    home = rng.integers(teams, size=count)
    away, won = (home + rng.integers(1, teams, count)) % teams, rng.integers(2, size=count)
    table = pd.DataFrame({"home": home, "away": away, "home_score": won, "away_score": 1 - won})
    weights = 10.0 ** -rng.uniform(0, digits, count)
    even, fit = (BT.fit(table.assign(w=w)) for w in (1, weights))
    close(np.isfinite(fit.strengths().estimate), np.isfinite(even.strengths().estimate))
    chances = fit.predict()
    assert ((chances == 0) == (even.predict() == 0)).all(axis=None)
    surprise = weights * np.where(won, chances["A"], -chances["H"])
    net = np.bincount(home, surprise, teams) - np.bincount(away, surprise, teams)
    size = np.bincount(home, abs(surprise), teams) + np.bincount(away, abs(surprise), teams)
    assert (abs(net) <= 1e-4 * size).all()


@pytest.mark.parametrize("prior", [1e-4, 1e-12])
def test_any_prior_keeps_a_chain_of_wins_finite(prior):
    wins = ll.from_winners(list(range(14)), list(range(1, 15)))
    strengths = ll.models.bradley_terry(prior=prior).fit(wins).strengths().estimate

    def scores(upper):
        # Each link's chance of an upset balances the prior's pull on all the items above it.
        pulls = prior * np.cumsum(np.tanh(upper / 2))
        return np.log(expit(np.diff(np.r_[upper, 0])) / pulls)

    upper = optimize.least_squares(scores, -np.log(prior) * np.arange(7, 0, -1), gtol=1e-14).x
    close(strengths, [*upper, 0, *-upper[::-1]], 1e-5)


@pytest.mark.parametrize(("teams", "spread"), [(20, 1e5), (20, 10), (600, 1e3), (2600, 1e4)])
def test_a_timestamp_is_as_good_as_the_time_since_a_moment(teams, spread):
    season = ll.datasets.simulate_season(teams, 25 * teams, sport="football")
    x = (np.random.default_rng(0).normal(size=len(season)) * spread).round()
    formula = "result ~ strength(home, away) + advantage() + advantage(x) + draw + draw:x"
    model = ll.models.league().replace(formula=formula)
    late, early = (model.fit(season.assign(x=origin + x)) for origin in (1.7e9, 0))
    for name in ("advantage[x]", "draw:x"):
        close(pair(late.estimate(name)), pair(early.estimate(name)), 0, 1e-5)
    close(late.predict(), early.predict(), 1e-6)


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_separation_along_a_timestamp(origin):
    table = {"x": origin + np.array([1, 2, 3, 3, 3, 4, 5]), "y": [0, 0, 0, 1, 1, 1, 1]}
    fit = ll.gnm("y ~ x", table, family="binomial")
    close(fit.params, [-np.inf, np.inf])
    close(fit.predict({"x": origin + np.array([2.9, 3, 3.1])}), [0, 2 / 3, 1], 1e-6)


@pytest.mark.parametrize("light", [1e-10, 1e-25])
def test_a_nonlinear_model_with_light_matches(light):
    heavy, old = games("A-B 5-3-2", "B-C 4-2-3", w=1), games("Old-A 3-1-2", w=light)
    fit = ll.models.rao_kupper(weights="w").fit(pd.concat([heavy, old]))
    alone = ll.models.rao_kupper().fit(heavy)
    held = ll.models.rao_kupper(constrain={"draw": alone.params["draw"]}).fit(old)
    close(pair(fit.contrast("A", "B")), pair(alone.contrast("A", "B")), 1e-7)
    close(fit.contrast("Old", "A").estimate, held.contrast("Old", "A").estimate, 1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_a_regression_level_of_light_rows(family):
    table = {"y": [0.2, 0.4, 0.1, 0.7, 0.5, 0.9], "g": [*"aabbcc"], "w": [1e-25] * 2 + [1] * 4}
    fit = ll.gnm("y ~ g", table, family=family, weights="w")
    close(fit.fittedvalues, [0.3, 0.3, 0.4, 0.4, 0.7, 0.7])
    assert fit.rank == 3


def timed(seed=1, count=120):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.integers(0, 240, count) / 4, "z": rng.normal(size=count)})
    table = table.assign(g=rng.choice([*"abc"], count), s=rng.choice([*"pqrs"], count))
    table["y"] = 1 * (table["x"] / 60 + rng.normal(size=count) > 0.5)
    return table.assign(t=1.7e9 + table["x"], c=rng.choice(8, count))


@pytest.mark.parametrize("how", [{}, {"cov": "hc0"}, {"cluster": "c"}])
@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("g * {}", {}),
        ("z * {}", {"method": "firth"}),
        ("offset(z / 9) + {}", {}),
        ("g * {}", {"eliminate": "s"}),
        ("g + {}", {"constrain": "`g[T.b]` = `g[T.c]`"}),
    ],
)
def test_a_minute_of_timestamps_is_as_good_as_seconds_from_its_start(right, options, how):
    near, far = (
        ll.gnm("y ~ " + right.format(name), timed(), family="binomial", **options, **how)
        for name in "xt"
    )
    close(far.tidy().iloc[-1], near.tidy().iloc[-1], 1e-7)
    close(far.predict(se=True), near.predict(se=True), 1e-6)


def test_tests_and_profiles_of_a_timestamp_are_those_of_seconds():
    near, far = (ll.gnm(f"y ~ g + {name}", timed(), family="binomial") for name in "xt")
    close(ll.anova(far, test="score")["statistic"], ll.anova(near, test="score")["statistic"], 1e-7)
    close(far.profile_intervals("t"), near.profile_intervals("x"), 1e-7)
    close(far.params["Intercept"], near.params["Intercept"] - 1.7e9 * near.params["x"], 0, 1e-9)


def test_robust_errors_are_refused_where_a_timestamp_cannot_be_moved():
    table = timed().assign(result=lambda t: t["y"])
    model = ll.Model("result ~ strength(g, s) + advantage() + advantage(t)", {1: (1, 0), 0: (0, 1)})
    with pytest.raises(ll.ModelError, match="center"):
        model.fit(table, cov="robust")
