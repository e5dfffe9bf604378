"""Lapse rates on real football, where the likelihood has maxima on both sides of the nearest."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import close, shared

import loglin as ll

POINTS = {"H": (3, 0), "D": (1, 1), "A": (0, 3)}
LAPSING = """
    lead = strength[home] - strength[away] + advantage
    advantage, log(tau), logit(lapse) ~ 1
    P(result = H) = lapse / 3 + (1 - lapse) * expit(lead - tau)
    P(result = A) = lapse / 3 + (1 - lapse) * expit(-lead - tau)
    P(result = D) = rest
"""


@pytest.fixture(scope="module")
def football():
    rows = pd.read_csv(shared("data/football/epl.csv"))
    rows["date"] = pd.to_datetime(rows.Date, dayfirst=True, format="mixed")
    names = {"HomeTeam": "home", "AwayTeam": "away", "FTHG": "home_score", "FTAG": "away_score"}
    return rows.rename(columns=names | {"FTR": "result"})


def decayed(football, first, last, half_life):
    rows = football[football.date.between(first, last)]
    return rows.assign(w=ll.decay_weights(rows.date, half_life=half_life))


def test_a_model_without_lapses_is_the_simpler_one(football):
    rows = decayed(football, "2005-08", "2008-07", 2000)
    fit = ll.Model(LAPSING, POINTS, influence="w").fit(rows, max_iterations=60)
    assert fit.params["logit(lapse)"] == -np.inf
    close(fit.llf, ll.models.rao_kupper(advantage=True, influence="w").fit(rows).llf, 1e-4)


def test_a_maximum_with_few_lapses_is_no_estimate_if_a_step_does_better(football):
    """The maximum at a rate of 0.02 has a log-likelihood of -488.67."""
    rows = decayed(football, "2014-08", "2017-07", 365)
    with pytest.raises(ll.ConvergenceError, match="at infinity") as raised:
        ll.Model(LAPSING, POINTS, influence="w").fit(rows, max_iterations=100)
    at = raised.value.params
    home, away = (at[[f"strength[{t}]" for t in rows[s]]].to_numpy() for s in ("home", "away"))
    lead = home - away + at["advantage"]
    tau, lapse = np.exp(at["log(tau)"]), expit(at["logit(lapse)"])
    win, loss = expit(lead - tau), expit(-lead - tau)
    chance = np.select([rows.result == "H", rows.result == "A"], [win, loss], 1 - win - loss)
    assert rows.w @ np.log(lapse / 3 + (1 - lapse) * chance) > -487


def test_a_rate_of_zero_beside_a_light_prior_leaves_the_other_errors(football):
    rows = decayed(football, "2009-08", "2012-07", 180)
    errors = ll.Model(LAPSING, POINTS, influence="w", prior=0.03).fit(rows).bse
    assert 0 < errors["advantage"] < np.inf


def test_strengths_that_run_off_behind_the_lapses_are_named_with_the_cure(football):
    season = football[football.Season == "2022/23"]
    with pytest.raises(ll.ConvergenceError, match=r"at infinity\. Shrink them, with prior="):
        ll.Model(LAPSING, POINTS).fit(season, max_iterations=40)
    assert np.isfinite(ll.Model(LAPSING, POINTS, prior=1).fit(season).params[:20]).all()


def test_a_forecast_that_only_a_limit_makes_certain_has_no_error(football):
    fit = ll.models.davidson().fit(football[football.Season == "2019/20"].head(80))
    found = fit.predict({"home": ["Everton"] * 2, "away": ["Liverpool", "Chelsea"]}, se=True)
    assert found["estimate"].max(axis=1)[0] == 1
    assert found["se"].isna().all(axis=1).tolist() == [True, False]
