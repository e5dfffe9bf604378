"""Each quick way for large or repeated work gives what the ordinary way does."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import close

import loglin as ll
from loglin.engine import information, threads
from loglin.inference import estimates
from loglin.league import projection

BT, season = ll.models.bradley_terry(), ll.datasets.simulate_season
SMALL = {
    "plain": (BT, season(6, 90, sport="win_loss"), None),
    "sparse": (BT, season(7, 22, sport="win_loss", seed=2), None),
    "draws": (ll.models.davidson(advantage=True), season(4, 24, sport="football"), "parametric"),
    "prior": (ll.models.rugby(prior=1, constrain={"draw": -2}), season(5, 30), "clusters"),
    "halves": (BT, season(4, 12, sport="win_loss", seed=1), None),
    "collinear": (
        BT.replace(formula=f"{BT.formula} + advantage(x) + advantage(I(x + 30 * week))"),
        season(4, 60, sport="win_loss"),
        None,
    ),
    "units": (
        BT.replace(formula=f"{BT.formula} + advantage(x)"),
        season(4, 30, sport="win_loss"),
        None,
    ),
}


@pytest.mark.parametrize("name", SMALL)
def test_resamples_fitted_together_are_those_fitted_alone(name):
    model, rows, kind = SMALL[name]
    fit = model.fit(rows.assign(x=1e6 * (rows.index % 3 - 1), week=rows.index // 3))
    how = {"kind": kind, "cluster": "week" if kind == "clusters" else None}
    alone = fit.bootstrap(40, statistic=lambda own: own.params.mask(own._estimates.aliased), **how)
    close(fit.bootstrap(40, **how).replicates, alone.replicates.to_numpy(), 1e-6, 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_leads_give_the_fit_of_cells(seed):
    rows = season(9, 30, sport="win_loss", seed=seed).assign(x=np.arange(30) % 4 * 1e-3)
    model = BT.replace(formula=f"{BT.formula} + advantage(x) + advantage()", prior=seed // 3)
    leads, cells = (model.fit(rows, design=form) for form in ("factored", "dense"))
    close(leads.tidy().iloc[:, :2], cells.tidy().to_numpy()[:, :2], 1e-6, 1e-6)
    close(leads.deviance, cells.deviance)


def test_threads_change_nothing(monkeypatch):
    rows, model = season(600, 50_000), ll.models.rugby()
    one = model.fit(rows)
    monkeypatch.setattr(threads, "LEAST_SHARED", 1000)
    monkeypatch.setattr(threads, "_cores", lambda: 3)
    close(model.fit(rows).params, one.params.to_numpy(), 1e-10)


@pytest.mark.parametrize(("schedule", "error"), [("random", 0.02), ("ladder", 1e-6)])
def test_the_errors_of_too_many_items_for_a_dense_inverse(schedule, error, monkeypatch):
    rows = season(700, 14_000, sport="win_loss", schedule=schedule, spread=0.3)
    rows.loc[0, ["home", "home_score", "away_score"]] = "Unbeaten", 1, 0
    exact = BT.fit(rows).strengths()["se"]
    monkeypatch.setattr(estimates, "MOST_DENSE_PARAMETERS", 600)
    close(BT.fit(rows).strengths()["se"], exact.to_numpy(), 0, error)


def test_crowds_at_infinity_are_tabled_as_if_one_by_one(monkeypatch):
    rows = season(400, 1000, sport="win_loss", spread=1.5)
    quick = BT.fit(rows).table()
    monkeypatch.setattr(projection, "_vague", lambda *_: [])
    slow = BT.fit(rows).table()
    assert 50 < slow["projected"].isna().sum() < 300
    close(quick.loc[slow.index].astype(float), slow.astype(float).to_numpy())


def test_a_refit_finds_an_alias_that_the_fit_lacked():
    rows = season(600, 9000, sport="football")
    halves = rows.assign(home="x" + rows.home, away="x" + rows.away)
    bridge = rows[:1].assign(away=halves.away[0], home_score=0, away_score=0)

    fit = (
        ll.models.davidson(prior=0)
        .fit(pd.concat([bridge, rows, halves], ignore_index=True))
        ._fitted
    )

    copies = np.r_[0, np.ones(2 * len(rows))]
    assert fit.refit(replace(fit.matches, copies=copies)).result.solution.nullity == 2
    assert fit.refit(replace(fit.matches, copies=copies + 1)).result.solution.nullity == 1


def test_a_long_constraint_gives_the_dense_answer():
    fit = ll.models.league().fit(season(520, 9000, sport="football", spread=0.2))
    tie = " + ".join(fit.params.index[:101]) + " = 2 * draw + 5"
    model = fit.model.replace(constrain=[tie])
    rows, again = fit._fitted.matches.table.frame, fit.profile("draw", [fit.params["draw"] + 0.1])
    with pytest.MonkeyPatch.context() as patch:
        quick = model.fit(rows).tidy()
        patch.setattr(information, "DENSE_SIZE", 600)
        close(quick, model.fit(rows).tidy(), 1e-7, 1e-6)
        close(again, fit.update().profile("draw", again["value"]), 1e-6)


@pytest.mark.parametrize("schedule", ["random", "ladder"])
def test_many_errors_with_a_fixed_level_and_a_timestamp(schedule, monkeypatch):
    rows = season(700, 14_000, sport="win_loss", schedule=schedule, spread=0.3)
    rows["x"] = np.cos(rows.index)
    formula = f"{BT.formula} + advantage() + advantage():x"
    model = BT.replace(formula=formula, constrain={f"strength[{rows.home[0]}]": 1})
    exact = model.fit(rows).bse.drop("advantage")
    monkeypatch.setattr(estimates, "MOST_DENSE_PARAMETERS", 600)
    close(model.fit(rows).bse.drop("advantage"), exact.to_numpy(), 0, 0.03)
    far = model.replace(constrain=None).fit(rows.assign(x=rows.x + 1.7e9))
    if schedule == "random":
        close(far.bse["advantage:x"], exact["advantage:x"], 0, 1e-3)
    else:
        with pytest.raises(ll.ModelError, match="as a timestamp does"):
            far.tidy()


def test_many_errors_are_refused_under_a_prior_that_draws_would_lose(monkeypatch):
    monkeypatch.setattr(estimates, "MOST_DENSE_PARAMETERS", 600)
    fit = BT.replace(prior=1e-10).fit(season(700, 14_000, sport="win_loss", spread=0.3))
    with pytest.raises(ll.LimitError, match="a prior is so light"):
        fit.tidy()
