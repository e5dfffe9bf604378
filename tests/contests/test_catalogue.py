import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from support import classic, close

import loglin as ll


def test_a_preference_scale_is_the_adjacent_categories_model():
    rng = np.random.default_rng(0)
    first = rng.integers(3, size=400)
    second, answer = (first + rng.integers(1, 3, 400)) % 3, rng.integers(5, size=400)

    def loss(theta):
        strength, pairs = np.r_[0, theta[:2]], np.array([0, theta[3], theta[4], theta[3], 0])
        lead = strength[first] - strength[second] + theta[2]
        weights = np.outer(lead, [2, 1, 0, -1, -2]) + pairs
        return -log_softmax(weights, axis=1)[np.arange(400), answer].sum()

    best = minimize(loss, np.zeros(5), jac="3-point", tol=1e-8)
    sides = pd.DataFrame({"home": first, "away": second})
    for model, data in [
        (ll.models.preference(5, True, "answer"), sides.assign(answer=answer + 1)),
        (ll.models.preference(5, True), sides.assign(home_score=4 - answer, away_score=answer)),
    ]:
        fit = model.fit(data)
        close([fit.contrast(1, 0).estimate, fit.contrast(2, 0).estimate], best.x[:2], 1e-6)
        close(fit.params[3:], best.x[2:], 1e-6)
        close(fit.llf, -best.fun)


def test_a_trait_is_a_logistic_regression_on_the_difference():
    season = ll.datasets.simulate_season(8, 300, sport="win_loss")
    budget = pd.Series(np.arange(8.0) ** 2, sorted(set(season.home)), name="budget")
    model = ll.models.bradley_terry(items=budget.to_frame())
    fit = model.replace(formula='result ~ trait(home, away, "budget")').fit(season)
    gap = season.assign(gap=season.home.map(budget) - season.away.map(budget))
    close(fit.tidy(), ll.gnm("home_score ~ 0 + gap", gap, family="binomial").tidy())


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("ice_hockey", "icehockey"),
        ("football", "football"),
        ("baseball", "baseball"),
        ("cems", "CEMS_preferences"),
        ("mental_health", "mentalHealth"),
        ("occupational_status", "occupationalStatus"),
        ("back_pain", "backPain"),
        ("voting", "voting"),
        ("barley", "barley"),
        ("yaish", "yaish"),
    ],
)
def test_a_data_set_is_whole_and_cited(name, published):
    table = getattr(ll.datasets, name)()
    assert "via" in table.attrs["source"]
    assert len(table) == len(classic(published))


def test_a_simulated_season_follows_its_seed_and_its_schedule():
    season = ll.datasets.simulate_season(6, seed=3)
    assert season.equals(ll.datasets.simulate_season(6, seed=3))
    assert not season.equals(ll.datasets.simulate_season(6, seed=4))
    assert list(season.value_counts(["home", "away"])) == [1] * 30
    assert (season.home_score >= 5 * season.home_tries).all()
