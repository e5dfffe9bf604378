"""Least squares, Pugh and Markov against their equations, written out densely."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import linalg
from scipy.special import expit
from support import close, games

import loglin as ll

models = ll.models
FOOTBALL = ll.datasets.simulate_season(7, 120, sport="football").assign(w=np.resize([1, 3, 2], 120))
WINS = ll.datasets.simulate_season(7, 120, sport="win_loss")


def incidence(matches):
    return (
        (pd.get_dummies(matches.home) * 1.0)
        .sub(pd.get_dummies(matches.away), fill_value=0)
        .sort_index(axis=1)
        .to_numpy(float)
    )


def margins(matches):
    return (matches.home_score - matches.away_score).to_numpy()


def test_least_squares_with_cap_weights_and_advantage():
    fit = models.least_squares(cap=2, advantage=True, weights="w").fit(FOOTBALL)
    rows = FOOTBALL.loc[FOOTBALL.index.repeat(FOOTBALL.w)]
    x, y = np.c_[incidence(rows), np.ones(len(rows))], margins(rows).clip(-2, 2)
    estimates = np.linalg.pinv(x) @ y
    variance = ((y - x @ estimates) ** 2).sum() / (len(y) - 7)
    close(fit.params, estimates)
    close(fit.bse, np.sqrt(variance * np.linalg.pinv(x.T @ x).diagonal()))


def test_the_published_sequential_example():
    # Nine matches each that go exactly as rated, and then a 3-0 win.
    matches = games("A-B 10-0").assign(home_score=[2] * 9 + [3])
    for step in ("exact", "simplified"):
        ratings = models.least_squares().track(matches, step, {"A": 10, "B": 8}).ratings
        assert ratings.round(2).tolist() == [10.09, 7.91]


@pytest.mark.parametrize("window", [None, 1, 5])
@pytest.mark.parametrize("rule", ["exact", "simplified"])
def test_sequential_least_squares(rule, window):
    ratings, played = np.zeros(7), np.zeros(7)
    for row, margin in zip(incidence(FOOTBALL), margins(FOOTBALL), strict=True):
        pair, surprise = [row.argmax(), row.argmin()], margin - row @ ratings
        played[pair] += 1
        n = played[pair].clip(max=window)
        if rule == "simplified":
            steps = 1 / (n + 1)
        else:
            steps = 0.5 if n.prod() == 1 else (n[::-1] - 1) / (n.prod() - 1)
        ratings[pair] += steps * surprise * row[pair]
    track = models.least_squares().track(FOOTBALL, getattr(ll.Step, rule)(window))
    close(track.strengths()["estimate"], ratings, 1e-12)


def test_the_exact_step_is_weighted_least_squares_on_a_star():
    matches = games("A-B 1-0", "A-C 1-0", "B-C 1-0", w=[2, 3, 4]).assign(home_score=[1, 5, 2])
    model = models.least_squares(weights="w")
    before, after = model.track(matches[:2]).ratings, model.track(matches).ratings
    # Each side's past holds it at its old rating, with the weight of that past.
    normal = np.array([[2 + 4, -4], [-4, 3 + 4]])
    close(normal @ after[["B", "C"]], [2 * before["B"] + 4 * 2, 3 * before["C"] - 4 * 2])


def test_passes_rerun_from_the_last_ratings_but_forecast_only_once():
    model = models.least_squares()
    once, twice = model.track(FOOTBALL, "simplified"), model.track(FOOTBALL, "simplified", passes=2)
    close(twice.ratings, model.track(FOOTBALL, "simplified", once.ratings).ratings)
    close(twice.forecasts, once.forecasts, 0)
    close(twice.history.groupby("item")["rating"].last(), twice.ratings.to_dict())
    with pytest.raises(ll.ModelError, match="several passes"):
        twice.update(FOOTBALL)


@pytest.mark.parametrize(
    "matches", [WINS, games("A-B 3-0", "B-C 2-1", "C-A 0-1"), games("A-B 1-0")]
)
def test_pugh(matches):
    x = incidence(matches) * margins(matches)[:, None]
    x = np.vstack([x, np.ones(x.shape[1])])
    b = np.linalg.solve(x.T @ x, x.sum(axis=0))
    p = expit(x @ b)
    v = p * (1 - p)
    g = np.linalg.solve(x.T @ (v[:, None] * x), x.T @ (v * (x @ b) + 1 - p))
    fit = models.pugh().fit(matches)
    close(fit.strengths()["estimate"], g, 1e-10)
    close(fit.predict().H, expit(incidence(matches) @ g))


def test_pugh_with_an_advantage_weights_and_halved_draws():
    x, y, w = (
        np.c_[incidence(FOOTBALL), np.ones(120)],
        np.sign(margins(FOOTBALL)),
        FOOTBALL.w.to_numpy(),
    )
    b = np.linalg.pinv(x.T @ (w[:, None] * x)) @ x.T @ (w * y)
    p = expit(x @ b)
    g = b + np.linalg.pinv(x.T @ ((w * p * (1 - p))[:, None] * x)) @ x.T @ (w * ((y + 1) / 2 - p))
    fit = models.pugh(advantage=True, draws=True, weights="w").fit(FOOTBALL)
    close(fit.predict().H, expit(x @ g))


def wins_matrix(matches):
    x, share = incidence(matches), (np.sign(margins(matches)) + 1) / 2
    home, away = x.clip(0), (-x).clip(0)
    return home.T @ (share[:, None] * away) + away.T @ ((1 - share)[:, None] * home)


def stationary(wins):
    mass = linalg.null_space(wins - np.diag(wins.sum(axis=0)))[:, 0]
    return mass / mass.sum()


def masses(result):
    return result.strengths(scale="ratio")["estimate"].to_numpy()


def test_global_markov():
    wins = wins_matrix(FOOTBALL)
    close(masses(models.markov().fit(FOOTBALL)), stationary(wins), 1e-14)
    with_dummy = stationary(np.pad(wins, (0, 1), constant_values=2))[:-1]
    close(masses(models.markov(prior=2).fit(FOOTBALL)), with_dummy / with_dummy.sum(), 1e-14)
    mass = stationary(wins)
    reweighted = stationary(wins / (mass + mass[:, None]))
    close(masses(models.markov(reweight=1).fit(FOOTBALL)), reweighted, 1e-14)


@pytest.mark.parametrize("schedule", ["random", "ladder"])
def test_large_markov_ratings_balance(schedule):
    matches = ll.datasets.simulate_season(800, 24_000, sport="win_loss", schedule=schedule)
    mass = np.exp(models.markov().fit(matches).ratings)
    won = matches.home_score == 1
    winner, loser = matches.home.where(won, matches.away), matches.away.where(won, matches.home)
    flow = pd.Series(mass[loser].to_numpy())
    close(flow.groupby(winner).sum(), flow.groupby(loser).sum(), 0, 1e-10)


def test_iterative_markov():
    mass = np.full(7, 1 / 7)
    for row, margin in zip(incidence(FOOTBALL), margins(FOOTBALL), strict=True):
        share = (np.sign(margin) + 1) / 2
        mass += row * 0.2 * (share * mass[row.argmin()] - (1 - share) * mass[row.argmax()])
    close(masses(models.markov().track(FOOTBALL, 0.2)), mass, 1e-14)


def test_iterative_markov_approaches_the_global_rating():
    target, gaps = masses(models.markov().fit(WINS)), []
    for step, repeats in [(0.04, 30), (0.004, 400), (0.001, 1800)]:
        track = models.markov().track(pd.concat([WINS] * repeats), step)
        gaps.append(np.abs(masses(track) - target).max())
    assert gaps[1] < gaps[0] / 8 and gaps[2] < gaps[1] / 3 and gaps[2] < 2e-3


def test_order_effects_are_of_size_step_squared():
    def effect(step):
        one, other = (models.markov().track(rows, step) for rows in (WINS, WINS[::-1]))
        return np.abs(masses(one) - masses(other)).max()

    close(effect(1e-4) / effect(1e-5), 100, 0.5)


@pytest.mark.parametrize(
    "options", [{}, {"prior": 2}, {"advantage": True, "constrain": {"advantage": 0.3}}]
)
def test_reweighted_markov_reaches_bradley_terry(options):
    fit = models.markov(reweight=True, **options).fit(FOOTBALL)
    close(fit.predict(), models.krach(**options).fit(FOOTBALL).predict(), 1e-9)


@pytest.mark.parametrize("reweight", [False, True])
def test_an_unbeaten_team_takes_all_the_mass(reweight):
    fit = models.markov(reweight).fit(games("A-B 1-0", "B-C 1-1"))
    assert fit.ratings.tolist() == [0, -np.inf, -np.inf]
    close(fit.predict().H, [1, np.nan, np.nan])
    assert "Pass prior=" in fit.summary()


def test_groups_that_only_a_prior_links_are_not_compared():
    for model in (models.markov(prior=1), models.pugh(prior=1)):
        fit = model.fit(games("A-B 3-1", "C-D 1-1"))
        assert fit.strengths()["group"].tolist() == [1, 1, 2, 2]
        assert fit.predict({"home": ["A"], "away": ["C"]}).isna().all(axis=None)


@pytest.mark.parametrize(
    ("model", "series", "message"),
    [
        (models.pugh(), ["A-B 1-1", "C-D 1-0"], "disconnected.*'A' and 'C'"),
        (models.pugh(), ["A-B 1-1-1"], r"row 2.*draws=True"),
        (models.pugh(advantage=True), ["A-B 2-1"], "other parameters from its strengths"),
        (models.markov(), ["A-C 1-0", "B-C 1-0"], r"not unique.*never lost.*'[AB]'.*prior="),
        (models.markov(), ["A-B 1-1", "C-D 1-1"], "not unique: the schedule is disconnected"),
        (models.markov(advantage=True), ["A-B 1-1"], "'advantage'.*constrain="),
        (models.davidson(estimator="markov", constrain={"draw": 0}), ["A-B 1-1-1"], "split="),
    ],
)
def test_refusals(model, series, message):
    with pytest.raises(ll.LoglinError, match=message):
        model.fit(games(*series))


@pytest.mark.parametrize("model", [models.pugh(), models.markov()])
def test_no_borrowed_likelihood(model):
    fit = pickle.loads(pickle.dumps(model.fit(WINS)))
    assert list(fit.strengths()) == ["estimate", "group"]
    for name in ("bse", "llf", "aic"):
        with pytest.raises(AttributeError, match="maximise no likelihood"):
            getattr(fit, name)


@pytest.mark.parametrize("options", [{"method": "firth"}, {"cov": "robust"}, {"cluster": "home"}])
def test_the_likelihoods_options_are_refused(options):
    with pytest.raises(ll.ModelError, match="for the likelihood"):
        models.pugh().fit(WINS, **options)


def test_random_terms_are_refused():
    model = models.pugh().replace(formula="result ~ Random(strength(home, away))")
    with pytest.raises(ll.ModelError, match="Make it fixed"):
        model.fit(WINS)
