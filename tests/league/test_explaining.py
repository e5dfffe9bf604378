"""Explaining and projecting a table, with every kind of model."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from support import close, games

import loglin as ll

SCORES = ["home_score", "away_score", "home_tries", "away_tries"]
WHOLE = ll.datasets.simulate_season(6, seed=5)
WHOLE = WHOLE.assign(own=(WHOLE.index % 4 > 0) * 1, w=1 + WHOLE.index % 2)
SEASON = WHOLE.astype(dict.fromkeys(SCORES, float))
SEASON.loc[24:, SCORES] = np.nan
SEASON["margin"] = SEASON.home_score - SEASON.away_score

RESULT = ll.models.league().layout.blocks[0]
SIZE = {
    "big": ll.Outcome("home_score - away_score > 10", (1, 0), big=1),
    "small": ll.Outcome("home_score - away_score <= 10"),
}
CONDITIONAL = ll.Model(
    "result + size ~ strength(home, away) + draw + big",
    [RESULT, ll.Outcomes("size", SIZE, given={"result": "H"})],
)
BUDGETS = pd.DataFrame({"budget": [6, 4, 5, 3, 1, 2]}, sorted(set(WHOLE.home)))
MODELS = {
    "covariate": ll.models.rugby(at_home="own", prior=1),
    "joint": ll.models.rugby("top14", prior=1),
    "conditional": CONDITIONAL,
    "weighted": ll.models.krach(weights="w"),
    "two_sets": ll.models.alt3(prior=1),
    "nonlinear": ll.models.rao_kupper(prior=1, constrain={"draw": -1}),
    "traits": ll.Model("result ~ trait(home, away, 'budget') + draw", [RESULT], items=BUDGETS),
    "random": ll.Model("result ~ Random(strength(home, away), sd=0.5) + draw", [RESULT]),
    "numeric": ll.Model("margin ~ strength(home, away) + advantage()", family="gaussian"),
}


@pytest.fixture(scope="module", params=MODELS)
def fit(request):
    aliases = {"home": "Host", "own": "Own"}
    return MODELS[request.param].fit(SEASON.rename(columns=aliases), aliases)


def test_matches_add_up_to_the_table(fit):
    table, rows = fit.table(), fit.explain()
    sums = rows[rows.played > 0].groupby("item")[["played", "points", "expected_points"]].sum()
    close(sums.loc[table.index], table[sums.columns], 1e-7)
    own = fit.explain("Team 2")
    assert list(own.index) == list(SEASON.query("home == 'Team 2' or away == 'Team 2'").index)


def test_simulated_points_average_to_those_expected(fit):
    outlook = fit.simulate_table(draws=4000, uncertainty=False)
    error = outlook.points.std() / 4000**0.5
    expected = fit.schedules()["expected_final"][error.index]
    assert ((outlook.table["final"] - expected).abs() <= 4 * error + 1e-9).all()
    close(outlook.positions.sum(axis=0), 1)
    close(outlook.positions.sum(axis=1), 1)
    assert fit.simulate_table(draws=4000).points.var().sum() > outlook.points.var().sum()


def test_what_if_is_the_fit_with_that_result(fit):
    row, numeric = SEASON.loc[24], not fit.model.layout.blocks
    futures = fit.what_if(row.home, row.away, responses=[20] if numeric else None)
    played = SEASON.copy()
    played.loc[24, [*SCORES, "margin", "w"]] = 30, 10, 4, 1, 20, 1
    expected = fit.model.fit(played).table()
    labels = [20, "wide_win, home_only", "wide_win:bonus", "H, big", "H"]
    (label,) = set(labels) & set(futures.index.unique("outcome"))
    columns = ["rank", "points", "projected"]
    close(futures.loc[label].loc[expected.index, columns], expected[columns], 1e-6)
    assert numeric or np.isclose(futures.xs(row.home, level="item")["probability"].sum(), 1)


def test_key_results_are_fits_without_each_match(fit):
    results, now = fit.key_results("Team 3"), fit.table().loc["Team 3"]
    without = fit.model.fit(SEASON.drop(results.index[0])).table().loc["Team 3"]
    close(results["projected_change"].iloc[0], now["projected"] - without["projected"], 1e-6)
    assert results["places_gained"].iloc[0] == without["rank"] - now["rank"]
    assert results["places_gained"].abs().is_monotonic_decreasing


def test_past_difficulty_is_the_schedule_adjustment():
    fit = ll.models.rugby().fit(SEASON)
    schedules = fit.schedules()
    close(schedules["past_difficulty"], fit.table()["schedule"], 1e-7)
    # Over the whole double round robin, the difficulties cancel.
    close(schedules.eval("past_difficulty * played + remaining_difficulty * remaining").dropna(), 0)


def test_a_blank_block_is_expected_of_no_one():
    matches = SEASON.copy()
    matches.loc[0, "home_tries"] = np.nan
    fit = ll.models.rugby().fit(matches)
    close(fit.explain().groupby("item")["surprise"].sum(), 0, 1e-7)


def test_other_teams_results_and_bridges():
    fit = ll.models.bradley_terry(prior=1).fit(games("A-B 2-1", "B-C 1-0", "C-D 2-1", "X-Y 1-1"))
    results = fit.key_results("A", others=True)
    assert sorted(results.index) == list(range(7))
    assert list(results.index[results["projected_change"].isna()]) == [3]


def test_what_if_joins_groups_and_ends_an_unbeaten_run():
    fit = ll.models.bradley_terry().fit(games("A-B 3-0", "X-Y 1-1"))
    close(fit.what_if("A", "B").loc["A", "projected"], {"A": 0.75, "B": 0.25})
    joined = fit.what_if("B", "X").loc["H"]
    assert joined["probability"].isna().all() and joined["places_gained"].isna().all()
    close(joined["rank"], {"A": 1, "B": 2})


def fixtures(*pairs):
    return pd.DataFrame([pair.split("-") for pair in pairs], columns=["home", "away"])


def test_position_chances_are_binomial():
    fit = ll.models.bradley_terry().fit(games("A-B 3-2", "X-Y 1-0"))
    outlook = fit.simulate_table(fixtures(*["A-B"] * 5, "Y-X"), 40_000, uncertainty=False)
    wins = stats.binom(5, 0.6)
    close(outlook.table["first"], {"A": wins.sf(2) + wins.pmf(2) / 2, "X": 1}, 0.008)
    assert "infinite" in outlook.summary()


def test_parameter_uncertainty_is_normal_in_the_log_odds():
    fit, coming = ll.models.bradley_terry().fit(games("A-B 7-3")), fixtures(*["A-B"] * 10)
    lead = stats.norm(np.log(7 / 3), (1 / 7 + 1 / 3) ** 0.5)
    mean, square = lead.expect(expit), lead.expect(lambda x: expit(x) ** 2)
    wins = fit.simulate_table(coming, 40_000).points["A"] - 7
    close(wins.mean(), 10 * mean, 0.04)
    close(wins.var(), 10 * mean + 90 * square - 100 * mean**2, 0.1)
    first, same, other = (fit.simulate_table(coming, 50, seed=k).points for k in (1, 1, 2))
    assert first.equals(same) and not first.equals(other)


def test_a_simulated_grand_slam_and_points_per_match():
    fit = ll.models.bradley_terry(grand_slam=3, prior=1).fit(games("A-B 1-0", "B-C 1-0"))
    assert set(fit.simulate_table(fixtures("C-A"), 200).points["A"]) == {1, 5}
    fit = ll.models.bradley_terry().fit(games("A-B 2-0", "B-C 5-4"))
    for per_match, chance in ((False, 0), (True, 1)):
        outlook = fit.simulate_table(fixtures("B-C"), 50, per_match=per_match)
        assert outlook.table.loc["A", "first"] == chance


def test_clustered_errors_reach_the_simulation_and_survive_refits():
    model, coming = ll.models.bradley_terry(), fixtures(*["A-B"] * 10)
    matches = games("A-B 4-0", "A-B 0-4", "A-B 4-0", "A-B 2-2", judge=np.arange(16) // 4)
    fit = model.fit(matches, cluster=matches["judge"].to_numpy())
    contrast = fit.contrast("A", "B")
    lead = stats.t(contrast.df, contrast.estimate, contrast.se)
    mean = lead.expect(lambda x: expit(x) * expit(-x))
    wins = fit.simulate_table(coming, 40_000).points["A"] - 10
    close((wins * (10 - wins)).mean() / 90, mean, 0.002)
    close(fit.what_if("A", "B").loc[("H", "A"), "projected"], 11 / 17)


def test_a_dask_fit_is_projected_but_has_no_single_matches_to_explain():
    frame = pytest.importorskip("dask.dataframe").from_pandas(
        pd.concat([SEASON] * 2, ignore_index=True), 2
    )
    model = ll.models.rugby(prior=1)
    pooled, plain = model.fit(frame), model.fit(frame.compute())
    close(pooled.rank_by_prior([8]), plain.rank_by_prior([8]))
    close(pooled.merit_points({"Team 1": 1}), plain.merit_points({"Team 1": 1}))
    close(*(fit.simulate_table(WHOLE[["home", "away"]], 20).points for fit in (pooled, plain)))
    for call in (pooled.explain, pooled.simulate_table, lambda: pooled.key_results("Team 1")):
        with pytest.raises(ll.ModelError, match="compute"):
            call()


def test_at_chooses_one_seasons_matches_and_fixtures():
    model = ll.Model("result ~ strength(home, away):season + draw", [RESULT], prior=1)
    old, new = SEASON.assign(season="old"), SEASON[2:].assign(season="new")
    fit, at = model.fit(pd.concat([old, new[:-2]], ignore_index=True)), {"season": "new"}
    assert fit.schedules(at=at)[["played", "remaining"]].sum().tolist() == [44, 8]
    assert fit.simulate_table(draws=10, at=at).table["remaining"].sum() == 8
    points = fit.what_if("Team 1", "Team 2", at=at).loc["H", "points"] - fit.table(at)["points"]
    assert points[points != 0].to_dict() == {"Team 1": 3}


def test_refusals():
    fit = ll.models.bradley_terry().fit(games("A-C 1-0", "B-C 1-0", "X-Y 1-1"))
    venue = MODELS["covariate"].fit(WHOLE)
    for call, message in [
        (fit.simulate_table, "no fixture to come"),
        (lambda: fit.simulate_table(fixtures("A-C", "A-B")), "undetermined in row 1.*prior"),
        (lambda: fit.simulate_table(fixtures("A-X")), "No chain of matches"),
        (lambda: fit.simulate_table(fixtures("A-C"), 0), "from 1 up"),
        (lambda: fit.simulate_table(fixtures("A-C"), 10**10), "fewer draws"),
        (lambda: fit.explain("a"), "Did you mean 'A'"),
        (lambda: fit.what_if("A", "A"), "plays itself"),
        (lambda: venue.what_if("Team 1", "Team 2"), "at={'own'"),
        (lambda: MODELS["numeric"].fit(SEASON).what_if("Team 1", "Team 2"), "responses="),
    ]:
        with pytest.raises(ll.LoglinError, match=message):
            call()


def test_a_few_wins_make_no_title_certain():
    played = games("A-B 2-0", "B-C 1-1", "C-A 0-1")
    season = pd.concat([played, pd.DataFrame({"home": [*"BCBC"] * 2, "away": [*"AACB"] * 2})])
    model = ll.models.bradley_terry()
    with pytest.raises(ll.DataError, match=r"infinite estimate.* one side no chance.*prior=2"):
        model.fit(season).simulate_table()
    for fit in (model.fit(season, method="firth"), model.replace(prior=2).fit(season)):
        assert 0.5 < fit.simulate_table(top=1).table.iloc[0]["top_1"] < 0.95
