"""Past 500 parameters and 300 items, other solvers and an interpolation take over."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import close

import loglin as ll
from loglin.league import projection


@pytest.mark.parametrize("schedule", ["random", "ladder"])
def test_the_sparse_solvers_give_the_dense_answer(schedule):
    season = ll.datasets.simulate_season(2600, 40_000, schedule=schedule, seed=1)
    fit, dense = (ll.models.rugby().fit(season, solver=s) for s in ("auto", "dense"))
    close(fit.params, dense.params, 1e-7)
    assert fit.rank == dense.rank == 2604
    ours, theirs = (each.contrast("Team 0001", "Team 2600") for each in (fit, dense))
    close([ours.estimate, ours.se], [theirs.estimate, theirs.se], 1e-7)


def test_unbeaten_teams_among_thousands_are_infinite_and_move_no_other():
    season = ll.datasets.simulate_season(2600, 100_000, sport="win_loss")
    home, away = (season[side].str.endswith("00") for side in ("home", "away"))
    won = season.home_score.mask(home, 1).mask(away, 0)
    season = season.assign(home_score=won, away_score=1 - won)[~(home & away)]
    model = ll.models.bradley_terry()
    strengths = model.fit(season).strengths(se=False).estimate
    rest = model.fit(season[~(home | away)[season.index]]).strengths(se=False).estimate
    assert list(strengths.drop(rest.index)) == [np.inf] * 26
    assert np.ptp(strengths[rest.index] - rest) < 1e-8


def test_interpolated_points_are_those_of_all_pairs():
    season = ll.datasets.simulate_season(700, 30_000, sport="win_loss", spread=1.5)
    fit = ll.models.bradley_terry(advantage=True, prior=1).fit(season)
    strength, edge = fit.strengths(se=False).estimate, fit.params["advantage"]
    lead = np.subtract.outer(strength.to_numpy(), strength.to_numpy())
    points = (expit(lead + edge) + expit(lead - edge)) / 2
    close(fit.table().projected[strength.index], (points.sum(axis=1) - 0.5) / 699, 1e-7)


def test_interpolation_keeps_its_stated_error_with_bonus_points(monkeypatch):
    fit = ll.models.rugby(prior=0.5).fit(ll.datasets.simulate_season(600, 9000, spread=0.8))
    interpolated = fit.table().projected
    monkeypatch.setattr(projection, "FEW_ITEMS", 600)
    exact = fit.table().projected[interpolated.index]
    assert 0 < (interpolated - exact).abs().max() < 5e-7


def test_what_would_need_a_huge_matrix_is_refused_and_the_alternative_works():
    fit = ll.models.bradley_terry(prior=1).fit(
        ll.datasets.simulate_season(11_000, 60_000, sport="win_loss")
    )
    for request in (fit.cov_params, fit.comparison_intervals):
        with pytest.raises(ll.LimitError, match=r"1\.0 GB.*strengths\(items="):
            request()
    with pytest.raises(ll.LimitError, match="5,000 items"):
        fit.rank_intervals()
    assert (fit.strengths(items=["Team 00001", "Team 00002"]).se > 0).all()
    assert len(fit.table()) == 11_000
    assert "the best 10 of 11,000" in str(fit.summary())


def test_absurd_sizes_are_refused():
    with pytest.raises(ll.LimitError, match="1,001 outcomes"):
        ll.Outcomes("score", dict.fromkeys(range(1001), (0, 0)))
    levels = np.arange(2000).astype(str)
    table = pd.DataFrame({"y": 1.0, "a": levels, "b": levels})
    with pytest.raises(ll.LimitError, match="a:b has 4,000,000 parameters"):
        ll.gnm("y ~ 0 + a:b", table)
