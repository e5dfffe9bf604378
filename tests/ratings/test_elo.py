"""Elo, goal difference and odds, against R and against their equations."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from support import close, data, games, reference

import loglin as ll

NAMES = {"home": "HomeTeam", "away": "AwayTeam", "home_score": "FTHG", "away_score": "FTAG"}
FOOTBALL = ll.datasets.simulate_season(8, 300, sport="football", spread=0.5)


@pytest.fixture(scope="module")
def epl():
    return data("football/epl.csv")


def test_goal_difference_matches_r(epl):
    expected, season = reference("football_elo"), epl[epl.Season == "2023/24"]
    model = ll.models.elo_goal_difference()
    close(model.track(season, columns=NAMES).ratings, expected["final"], 1e-12)
    close(model.track(season[:10], columns=NAMES).ratings, expected["after_10_matches"], 1e-12)
    without = ll.models.elo_goal_difference(b=0).track(season, columns=NAMES)
    close(without.ratings, expected["final_without_goal_difference"], 1e-12)


@pytest.mark.parametrize(("book", "case"), [("PS", "pinnacle"), ("B365", "bet365")])
def test_calibration_matches_r(epl, book, case):
    expected, window = (
        reference(f"football_calibration_{case}"),
        epl[epl.Season >= "2012/13"][:4349],
    )
    calibration = ll.Odds(window, [book + result for result in "HDA"], NAMES).calibrate()
    for fit, name in [(calibration.draws, "logistic"), (calibration.margins, "poisson")]:
        own = expected[name]
        close(fit.params, [each["estimate"] for each in own["coefficients"].values()])
        close(fit.bse, [each["se"] for each in own["coefficients"].values()])
        close([fit.nobs, fit.deviance, fit.aic], [own["n"], own["deviance"], own["aic"]])
    if case == "pinnacle":
        close(calibration.params, {"u": -0.31193, "v": 0.53684}, 5e-6)
        close(calibration.params, {"a": -0.4089, "b": 0.3070}, 5e-5)


def test_chess_scale():
    game = games("A-B 1-0")
    expected = 32 * (1 - 1 / (1 + 10 ** (-200 / 400)))
    start = {"A": 1800, "B": 1600}
    for track in (
        ll.models.elo(k=32).track(game, start=start, scale="elo"),
        ll.models.elo().track(game, 32, start, scale="elo"),
    ):
        close(track.ratings, {"A": 1800 + expected, "B": 1600 - expected})
        close(track.history["before"], [1800, 1600])
    close(ll.models.elo(32).track(game).strengths(scale="elo")["estimate"], [1516, 1484])


def poisson_loglik(matches, ratings, u, v, a, b, advantage=0):
    lead = ratings[matches.home].to_numpy() - ratings[matches.away].to_numpy() + advantage
    margin = (matches.home_score - matches.away_score).to_numpy()
    weights = np.exp([lead, u + v * lead, 0 * lead])
    result = np.log(weights[1 - np.sign(margin), np.arange(len(lead))] / weights.sum(axis=0))
    excess = stats.poisson.logpmf(abs(margin) - 1, np.exp(a + b * np.sign(margin) * lead))
    return result.sum() + excess[margin != 0].sum()


def test_all_four_parameters_by_maximum_likelihood():
    fit = ll.models.elo_goal_difference(None, None, None, None, advantage=True).fit(FOOTBALL)
    ratings, others = fit.strengths()["estimate"], fit.params[["u", "v", "a", "b", "advantage"]]

    def loglik(x):
        return poisson_loglik(FOOTBALL, pd.Series(x[:8], ratings.index), *x[8:])

    best = np.r_[ratings, others]
    close(fit.llf, loglik(best))
    close(optimize.approx_fprime(best, loglik, 1e-7), 0, 1e-4)

    held = ll.models.elo_goal_difference(**others[:4], advantage=True)
    expected = held.track(FOOTBALL, params=others[["advantage"]])
    close(fit.model.track(FOOTBALL, params=fit).ratings, expected.ratings, 1e-12)
    with pytest.raises(ll.ModelError, match="'v', which is not a parameter"):
        held.track(FOOTBALL, params=fit)


def test_a_venue_column_gives_one_advantage_in_every_block():
    matches = FOOTBALL.assign(at_home=np.arange(300) % 3 > 0).astype({"at_home": int})
    fit = ll.models.elo_goal_difference(b=None, advantage="at_home").fit(matches)
    advantage = fit.params["advantage[at_home]"] * matches.at_home.to_numpy()
    ratings = fit.strengths()["estimate"]
    close(fit.llf, poisson_loglik(matches, ratings, -0.3, 0.5, -0.4, fit.params["b"], advantage))


def test_information_of_the_result_and_the_margin():
    model = ll.models.elo_goal_difference(v=0.6)
    track, fit = model.track(FOOTBALL), model.fit(FOOTBALL)
    for result, chances in [(track, track.forecasts), (fit, fit.predict())]:
        lead, points = np.log(chances.H / chances.A), np.array([1, 0.6, 0])
        information = ll.block_information(result)
        close(information.result, chances @ points**2 - (chances @ points) ** 2)
        close(information.home_margin, 0.3**2 * np.exp(-0.4 + 0.3 * lead) * chances.H)
        close(information.away_margin, 0.3**2 * np.exp(-0.4 - 0.3 * lead) * chances.A)


@pytest.mark.parametrize("model", [ll.models.krach(), ll.models.least_squares()])
def test_information_adds_up_to_the_inverse_variance(model):
    fit = model.fit(games("A-B 7-3-2"))
    close(ll.block_information(fit).sum().sum(), fit.contrast("A", "B").se ** -2)


def test_information_of_a_nonlinear_model():
    fit = ll.models.rao_kupper().fit(games("A-B 7-3-2"))
    theta, lead = np.sqrt(1 + np.exp(fit.params["draw"])), fit.contrast("A", "B").estimate
    win, loss = 1 / (1 + theta * np.exp([-lead, lead]))
    slopes = np.array([win * (1 - win), -loss * (1 - loss)])
    expected = (slopes**2 / [win, loss]).sum() + slopes.sum() ** 2 / (1 - win - loss)
    close(ll.block_information(fit).result, expected)


def test_ratings_from_odds_need_no_results():
    truth = pd.Series({"A": 0.5, "B": -0.1, "C": -0.4})
    fixtures = pd.DataFrame({"home": list("ABCA"), "away": list("BCAC")})
    lead = truth[fixtures.home].to_numpy() - truth[fixtures.away].to_numpy() + 0.3
    fixtures = fixtures.assign(h=2.5, d=[3, 3, 3, None], a=2.5 * np.exp(lead))
    odds = ll.Odds(fixtures, ["h", "d", "a"])
    close(odds.ratings(), truth.to_dict())
    close(odds.probabilities.sum(axis=1, skipna=False), [1, 1, 1, np.nan])
    with pytest.raises(ll.DataError, match="more rounds"):
        ll.Odds(fixtures[:2], ["h", "d", "a"]).ratings()
    with pytest.raises(ll.DataError, match="'h' is not a price above 1 in row 0"):
        ll.Odds(fixtures.assign(h=0.4), ["h", "d", "a"])
