"""`weights` count matches, whole or not, and `influence` gives each match its say."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy
from support import close

import loglin as ll

SEASON = ll.datasets.simulate_season(6, 150, sport="football").assign(
    say=np.random.default_rng(0).uniform(0.1, 1, 150)
)
SIGNS = (pd.get_dummies(SEASON.home) * 1.0 - pd.get_dummies(SEASON.away)).to_numpy()
PAIR = "Team 1", "Team 6"


def counted(wins):
    return ll.from_win_matrix(wins, names=[*"ABC"][: len(wins)], pooled=True)


@pytest.mark.parametrize("half", [0, 0.5])
def test_a_fractional_count_is_still_that_many_matches(half):
    wins, losses = 300 + half, 100 + half
    fit = ll.models.bradley_terry(weights="count").fit(counted([[0, wins], [losses, 0]]))
    se = np.sqrt(1 / wins + 1 / losses)
    assert fit.nobs == wins + losses
    close(fit.update(cov="hc0").contrast("A", "B").se, se)
    for kind in ("matches", "parametric"):
        drawn = fit.bootstrap(99, kind, statistic=lambda each: each.contrast("A", "B"))
        # An SD from 99 draws has a relative error of 0.07.
        close(drawn.tidy()["se"], se, rtol=0.25)


def test_fractional_counts_show_a_rivalry():
    wins = [[0, 300.5, 200], [100.5, 0, 250], [120, 180, 0]]
    fit = ll.models.bradley_terry(weights="count").fit(counted(wins))
    assert fit.goodness_of_fit(39).loc["pairs", "p_value"] < 0.05


def test_cross_validation_deals_out_the_matches_of_a_counted_row():
    wins = np.array([[0, 90, 99], [10, 0, 90], [1, 10, 0]])
    found = ll.cross_validate(ll.models.bradley_terry(prior=1, weights="count"), counted(wins), 3)
    entropy = -xlogy(wins, wins / 100).sum() / 300
    assert found.matches == 300
    # Two parameters from 200 matches cost about 2 / 200 out of sample.
    assert entropy < found.table.loc["log_loss", "mean"].item() < entropy + 0.03


@pytest.mark.parametrize("scale", [1e-3, 1, 50])
def test_a_margin_with_influence_is_weighted_least_squares_at_any_scale(scale):
    fit = ll.models.least_squares(influence="say").fit(SEASON.assign(say=SEASON.say * scale))
    say, margin = SEASON.say.to_numpy(), (SEASON.home_score - SEASON.away_score).to_numpy()
    solve = np.linalg.pinv(SIGNS.T * say @ SIGNS, 1e-10) @ (SIGNS.T * say)
    errors, hat = margin - SIGNS @ solve @ margin, np.diag(SIGNS @ solve)
    close(fit.strengths()["estimate"], solve @ margin)
    close(fit.dispersion, say @ errors**2 / (say @ (1 - hat)))
    close(fit.contrast(*PAIR).se, np.linalg.norm((solve[0] - solve[5]) * errors / np.sqrt(1 - hat)))
    assert (fit.nobs, fit.df_resid) == (150, 145)


@pytest.mark.parametrize("model", [ll.models.davidson, ll.models.least_squares])
@pytest.mark.parametrize("kind", ["matches", "parametric"])
def test_the_bootstrap_draws_whole_matches_whatever_their_influence(model, kind):
    fit = model(influence="say").fit(SEASON.assign(say=SEASON.say * 20))
    drawn = fit.bootstrap(99, kind, statistic=lambda each: each.contrast(*PAIR))
    close(drawn.tidy()["se"], fit.contrast(*PAIR).se, rtol=0.25)


@pytest.mark.parametrize(
    ("model", "options"), [(ll.models.league, {}), (ll.models.least_squares, {"cov": "model"})]
)
def test_influence_in_a_dask_frame(model, options):
    dask, frames = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    whole = model(influence="say").fit(SEASON, **options)
    with dask.config.set(scheduler="synchronous"):
        spread = whole.model.fit(frames.from_pandas(SEASON, 3), **options)
        close(spread.tidy(), whole.tidy(), 1e-7)
        pd.testing.assert_frame_equal(spread.table(), whole.table(), atol=1e-7, rtol=0)
        assert spread.nobs == 150
        close(spread.table()["played"].sort_index(), abs(SIGNS).sum(axis=0))
        if options:
            close(spread.dispersion, whole.dispersion)
            robust = whole.model.fit(frames.from_pandas(SEASON, 3))
            close(robust.tidy(), whole.model.fit(SEASON).tidy(), 1e-7)


def test_a_comparison_of_ratings_counts_weights_as_matches():
    pooled = SEASON.assign(n=SEASON.index % 3, late=SEASON.index >= 100)
    apart = pooled.loc[pooled.index.repeat(pooled.n)].reset_index(drop=True)
    # Ratings that never move give both forms of the data the same leads.
    start = ll.models.krach().fit(SEASON)
    found, expected = (
        ll.compare_ratings(
            {
                k: ll.models.elo(weights=weights).track(rows, 0, start.strengths()["estimate"] ** k)
                for k in (1, 3)
            },
            rows,
            test=rows.late,
        ).scores
        for rows, weights in [(pooled, "n"), (apart, None)]
    )
    pd.testing.assert_frame_equal(found, expected, atol=1e-7, rtol=0)
    with pytest.raises(ll.DataError, match="same number of matches"):
        ll.compare_ratings({"one": ll.models.elo(), "n": ll.models.elo(weights="n")}, pooled)
