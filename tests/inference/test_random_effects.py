import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit
from support import averaged, close, games, own_reference

import loglin as ll

R = own_reference("referee")
WINS = ll.models.bradley_terry().outcomes
GAMES = ll.datasets.ice_hockey().query("home_score != away_score")
BUSY = pd.concat([GAMES.home, GAMES.away]).value_counts().to_frame("games")
TRAITS = ll.Model(
    "result ~ trait(home, away, 'games') + Random(strength(home, away))", WINS, items=BUSY
)


def test_a_gaussian_model_is_lme4s():
    fit = ll.gnm("y ~ variety + Random(site)", ll.datasets.barley())
    close([*fit.random_sd, np.sqrt(fit.dispersion)], R["mixed"]["sd"], 0, 1e-4)
    close(fit.tidy().iloc[:10, :2], R["mixed"]["fixed"], 0, 1e-4)
    close(fit.params[10:], R["mixed"]["sites"], 0, 1e-4)
    close(fit.predict({"variety": ["1"], "site": ["new"]}), fit.params[:1])
    close(fit.predict({"variety": ["1"]}), fit.params[:1])


def test_bradley_terry_is_near_bradleyterry2s():
    """Its penalised quasi-likelihood ignores how the weights move, and so is a little low."""
    fit = TRAITS.fit(GAMES)
    assert 1 < fit.random_sd.iloc[0] / R["random"]["sd"] < 1.1
    assert 1 < fit.params["trait[games]"] / R["random"]["trait"][0] < 1.1
    close(fit.leverage().sum() - fit.cells["stratum"].nunique(), fit.rank, 1e-4)
    assert "Random SD" in pickle.loads(pickle.dumps(fit)).summary()


def test_a_new_item_is_known_by_its_traits():
    fit, new = TRAITS.fit(GAMES), pd.DataFrame({"games": [50]}, ["New"])
    lead = 50 * fit.params["trait[games]"] - fit.strengths().loc["Denver", "estimate"]
    fixture = {"home": ["New"], "away": ["Denver"]}
    close(fit.predict(fixture, items=new, uncertainty=False)["H"], [expit(lead)])
    with pytest.raises(ll.DataError, match="0 rows for 'New'"):
        fit.predict({"home": ["New"], "away": ["Denver"]})


def test_no_variation_gives_a_variance_of_zero():
    fit = ll.paired(
        "result ~ Random(strength(home, away))", games("A-B 2-2", "B-C 2-2", "C-A 2-2"), WINS
    )
    assert fit.random_sd.tolist() == [0]


def drifting_season():
    rng, years = np.random.default_rng(0), np.array([2001, 2002, 2005, 2006])
    strength = rng.normal(0, 0.8, (4, 5)).cumsum(axis=0)
    period, home = rng.integers(4, size=400), rng.integers(5, size=400)
    away = (home + rng.integers(1, 5, 400)) % 5
    won = rng.random(400) < expit(strength[period, home] - strength[period, away])
    table = pd.DataFrame(
        {
            "home": home,
            "away": away,
            "year": years[period],
            "home_score": won * 1,
            "away_score": 0.5,
        }
    )
    design = np.eye(20)[5 * period + home] - np.eye(20)[5 * period + away]
    return table, design, won, np.minimum.outer(years, years) - 2001


@pytest.mark.parametrize("solver", ["dense", "direct"])
def test_a_random_walk_equals_its_equations_written_densely(solver):
    table, design, won, elapsed = drifting_season()

    def laplace(log_sd):
        prior = np.linalg.inv(
            np.kron(np.exp(2 * log_sd[0]) + np.exp(2 * log_sd[1]) * elapsed, np.eye(5))
        )
        mode = np.zeros(20)
        for _ in range(12):
            chance = expit(design @ mode)
            curvature = design.T * (chance * (1 - chance)) @ design + prior
            mode += np.linalg.solve(curvature, design.T @ (won - chance) - prior @ mode)
        deviance = -2 * np.log(np.where(won, chance, 1 - chance)).sum()
        volume = np.linalg.slogdet(curvature)[1] - np.linalg.slogdet(prior)[1]
        return deviance + mode @ prior @ mode + volume, mode, np.linalg.inv(curvature)

    best = optimize.minimize(lambda x: laplace(x)[0], [0, 0], method="Nelder-Mead", tol=1e-8).x
    fit = ll.paired("result ~ RandomWalk(strength(home, away), year)", table, WINS, solver=solver)
    close(fit.random_sd, np.exp(best), 0, 1e-3)
    _, mode, covariance = laplace(np.log(fit.random_sd.to_numpy()))
    known = fit.model.replace(random=fit.random_params).fit(table, solver=solver)
    close(
        known.strengths()[["estimate", "se"]],
        np.c_[mode, np.sqrt(covariance.diagonal())][-5:],
        1e-7,
    )
    assert (fit.strengths()["se"] > known.strengths()["se"]).all()
    close(fit.strengths(at={"year": 2002})["estimate"], mode[5:10], 1e-7)
    spread = [1, -1] @ covariance[15:17, 15:17] @ [1, -1] + 2 * 4 * fit.random_sd.iloc[1] ** 2
    ahead = fit.predict({"home": [0], "away": [1], "year": [2010]})["H"]
    close(ahead, [averaged(expit, mode[15] - mode[16], spread)], 1e-4)


def test_many_periods_stay_sparse():
    season = ll.datasets.simulate_season(40, 3000, sport="win_loss", spread=1)
    season["week"] = np.arange(3000) // 150
    model = ll.Model("result ~ RandomWalk(strength(home, away), week, start=1) + advantage()", WINS)
    fit = model.fit(season)
    assert fit.random_sd.iloc[1] < 0.05
    close(
        fit.strengths()["estimate"].corr(
            ll.models.bradley_terry().fit(season).params[:40].set_axis(fit.strengths().index)
        ),
        1,
        0.01,
    )


def test_judges_vary_about_the_populations_strengths():
    answers = ll.datasets.cems().query("student <= 40 and preferred in ['first', 'second']")
    formula = "preferred ~ strength(school1, school2)"
    formula += " + Random(strength(school1, school2):C(student), sd=1)"
    fit = ll.paired(formula, answers, {"first": (1, 0), "second": (0, 1)})
    close(fit.strengths()["estimate"], fit.params[:6])
    plain = fit.update("preferred ~ strength(school1, school2)")
    assert (fit.strengths()["se"] > plain.strengths()["se"]).all()


def test_a_later_period_has_the_last_estimates():
    table = drifting_season()[0]
    model = ll.Model("result ~ RandomWalk(strength(home, away), year, sd=0.5, start=1)", WINS)
    fixtures = pd.DataFrame({"home": [0, 1], "away": [2, 3], "year": [2007, 2030]})
    fit, with_fixtures = model.fit(table), model.fit(pd.concat([table, fixtures]))
    last = fit.strengths(at={"year": 2006})["estimate"].to_numpy()
    for each in (fit, with_fixtures):
        close(each.predict(fixtures, uncertainty=False)["H"], expit(last[:2] - last[2:4]))
        close(each.strengths(at={"year": 2030})["estimate"], last)
        close(each.table(at={"year": 2030})["projected"], fit.table()["projected"])
    assert with_fixtures.simulate_table(draws=10).points.shape == (10, 5)
