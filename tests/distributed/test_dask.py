"""Dask frames, on worker processes that talk over loopback."""

import os
import pickle
import signal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, futures_of
from support import close

import loglin as ll
from loglin.distributed.remote import RemoteProblem

RNG = np.random.default_rng(0)
SEASON = ll.datasets.simulate_season(10, 1200).assign(
    wind=RNG.normal(size=1200), round=RNG.choice([*"abcdef"], 1200), n=RNG.integers(3, size=1200)
)
SEASON.loc[5:9, "home_tries"] = np.nan
SEASON.loc[1190:, ["home_score", "away_score"]] = np.nan
RUGBY = ll.models.rugby()
WINDY = RUGBY.replace(formula=RUGBY.formula + " + neither:wind")


@pytest.fixture(scope="module")
def client():
    # Even with no dashboard the scheduler serves HTTP, by default on a fixed port.
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "scheduler_kwargs": http, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as running,
    ):
        yield running


def assert_same(spread, whole):
    close(spread.tidy(), whole.tidy(), 1e-7)
    pd.testing.assert_frame_equal(spread.table(), whole.table(), atol=1e-7, rtol=0)
    close([spread.llf, spread.bic], [whole.llf, whole.bic], 1e-7)
    close(spread.predict(SEASON[:5]), whole.predict(SEASON[:5]))
    assert spread.summary().facts["Matches"] == whole.summary().facts["Matches"]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (RUGBY, {}),
        (ll.models.thurstone(draws=True, advantage="wind"), {}),
        (ll.models.maher(), {}),
        (RUGBY.replace(formula=RUGBY.formula + " + draw:round", weights="n"), {"cluster": "round"}),
        (WINDY.replace(weights="n"), {"cluster": ["round", "home"]}),
        (WINDY.replace(influence="n"), {}),
        (WINDY.replace(prior=2, weights="n", constrain="both = -neither"), {}),
        (
            ll.Model(
                "I(home_score - away_score) ~ strength(home, away) + advantage(wind)",
                family="gaussian",
            ),
            {},
        ),
    ],
)
def test_the_answer_is_the_one_in_memory(client, model, options):
    assert_same(model.fit(dd.from_pandas(SEASON, 3), **options), model.fit(SEASON, **options))


def test_infinite_estimates_on_the_workers(client):
    unbeaten = SEASON[:3].assign(
        home="Best", home_score=50, away_score=0, home_tries=9, away_tries=0
    )
    season = pd.concat([SEASON, unbeaten], ignore_index=True)
    fit = WINDY.fit(dd.from_pandas(season, 2))
    assert fit.params["strength[Best]"] == np.inf
    assert_same(pickle.loads(pickle.dumps(fit)), WINDY.fit(season))


def test_a_worker_killed_in_the_middle_of_a_fit(client, monkeypatch):
    evaluate, calls = RemoteProblem.evaluate, []

    def kill_then_evaluate(problem, coefficients):
        calls.append(coefficients)
        if len(calls) == 3:
            busiest = max(client.has_what().items(), key=lambda held: len(held[1]))[0]
            os.kill(client.run(os.getpid)[busiest], signal.SIGKILL)
        return evaluate(problem, coefficients)

    monkeypatch.setattr(RemoteProblem, "evaluate", kill_then_evaluate)
    assert_same(WINDY.fit(dd.from_pandas(SEASON, 4)), WINDY.fit(SEASON))
    assert len(calls) > 3


def test_a_client_is_an_executor(client):
    fit = RUGBY.fit(SEASON)
    close(fit.bootstrap(4, executor=client).replicates, fit.bootstrap(4).replicates, 1e-12)
    spread, here = (fit.simulate_table(draws=30_000, executor=e) for e in (client, None))
    close(spread.points, here.points, 0)
    close(spread.positions, here.positions, 0)


def test_what_a_dask_frame_cannot_do_is_refused(client):
    frame = dd.from_pandas(SEASON, 2)
    with pytest.raises(ll.ModelError, match=r"center\(wind\) depends on all the rows"):
        RUGBY.replace(formula=RUGBY.formula + " + draw:center(wind)").fit(frame)
    with pytest.raises(ll.ModelError, match="'wind' kept these from pooling"):
        WINDY.fit(frame).match_residuals()
    with pytest.raises(ll.DataError, match="plays itself in row 900"):
        RUGBY.fit(
            dd.from_pandas(
                SEASON.assign(away=SEASON.away.mask(SEASON.index == 900, SEASON.home)), 2
            )
        )


def test_what_needs_the_matches_never_ships_a_spread_fit(client):
    fit = WINDY.fit(dd.from_pandas(SEASON, 2))
    for call in (fit.bootstrap, fit.goodness_of_fit, fit.simulate_table):
        with pytest.raises(ll.ModelError, match=r"\.compute\(\)"):
            call(executor=client)
    with pytest.raises(ll.ModelError, match="kept these from pooling"):
        fit.outcome_counts()


def test_a_fit_that_outlives_its_client_says_so(client):
    with Client(client.scheduler.address):
        fit = WINDY.fit(dd.from_pandas(SEASON, 2))
    with pytest.raises(ll.ModelError, match="cluster that has closed"):
        fit.table()


def test_a_fit_uses_its_own_client_until_its_matches_are_lost(client):
    with Client(client.scheduler.address, set_as_default=False) as own:
        with dask.config.set(scheduler=own):
            fit, lost = (WINDY.fit(dd.from_pandas(SEASON[k:], 2)) for k in (0, 1))
        with dask.config.set(scheduler="synchronous"):
            close(fit.table().projected, WINDY.fit(SEASON).table().projected, 1e-7)
        own.cancel(futures_of(lost._fitted.cells.remote))
        with pytest.raises(ll.ModelError, match="closed or restarted"):
            lost.table()


def test_regressions_compare_as_they_do_in_memory():
    spread = dd.from_pandas(SEASON[:100], 3)
    with dask.config.set(scheduler="synchronous"):
        found, expected = (
            ll.anova(ll.gnm("n ~ wind", own), ll.gnm("n ~ wind + round", own))
            for own in (spread, SEASON[:100])
        )
    close(found, expected.to_numpy())
