"""Ranking rules against projected points per match."""

import numpy as np
import pandas as pd
import pytest
from support import close, games

import loglin as ll

SCHOOLS = ll.datasets.simulate_schools(30, 1)
FIT = ll.models.rugby(prior=4).fit(SCHOOLS)


@pytest.mark.parametrize(("teams", "seed"), [(20, 0), (21, 1), (100, 0), (100, 2)])
def test_simulated_schools_play_5_to_13_different_opponents(teams, seed):
    schools = ll.datasets.simulate_schools(teams, seed=seed)
    pd.testing.assert_frame_equal(schools, ll.datasets.simulate_schools(teams, seed=seed))
    for _, season in schools.groupby("season"):
        played = pd.concat([season.home, season.away]).value_counts()
        assert len(played) == teams and played.between(5, 13).all()
        assert len(set(map(frozenset, zip(season.home, season.away, strict=True)))) == len(season)


def test_merit_points_by_hand():
    fit = ll.models.league(advantage=False).fit(games("A-B 1-1", "A-C 1-0", "C-D 0-0-1", "D-E 1-0"))
    previous = {"A": 25, "B": 26, "C": 75, "D": 76, "relegated": 1}
    expected = {"A": 2 + 0.2 + 0.2 + 0.1, "B": 1.5 + 0.6, "C": 0.5 + 0.3, "D": 2 + 0.1, "E": 0}
    close(fit.merit_points(previous), expected)
    close(fit.merit_points(previous, {100: 0.5, 25: 1}), {"B": 1.5 + 2, "E": 0.5})


def test_assessment_agrees_with_pandas():
    rating = pd.Series(np.random.default_rng(0).normal(size=30), FIT.table().index, name="panel")
    assessment = FIT.assess(rating, minimum=7)
    table = FIT.table().query("played >= 7")
    ranks = table["projected"].rank(ascending=False), rating[table.index].rank(ascending=False)
    close(assessment.table["rank_difference"], ranks[0] - ranks[1])
    close(assessment.mean_rank_difference, (ranks[0] - ranks[1]).abs().mean())
    close(assessment.largest_rank_difference, (ranks[0] - ranks[1]).abs().max())
    close(assessment.correlation, table["schedule"].corr(rating - table["points_per_match"]))
    assert set(assessment.top(3).index) == {
        *ranks[0].nsmallest(3).index,
        *ranks[1].nsmallest(3).index,
    }
    assert len(assessment.unlisted) == 30 - len(table) > 0
    assert "panel" in assessment.summary()


def test_points_per_match_adjusts_nothing_and_ties_share_a_rank():
    assessment = FIT.assess()
    assert np.isnan(assessment.correlation)
    expected = FIT.table()["points_per_match"].rank(method="min", ascending=False)
    close(assessment.table["rule_rank"], expected)


def test_ranks_stay_within_groups_and_undetermined_ones_are_missing():
    fit = ll.models.bradley_terry().fit(games("A-C 1-0", "B-C 1-0", "X-Y 3-1"))
    assessment = fit.assess()
    assert assessment.table["rank"].isna().to_dict() == {k: k in "AB" for k in "ABCXY"}
    close(assessment.table["rank"], {"C": 3, "X": 1, "Y": 2})
    assert "Not ranked" in assessment.summary()


def test_rank_by_prior_refits_and_keeps_the_centre():
    centre = {"School 20": 2.0}
    fit = ll.models.rugby(prior=ll.Prior(4, centre=centre)).fit(SCHOOLS)
    ranks = fit.rank_by_prior([1, 16])
    for weight in ranks:
        table = ll.models.rugby(prior=ll.Prior(weight, centre=centre)).fit(SCHOOLS).table()
        close(ranks[weight], table["rank"].to_dict())
    assert sorted(FIT.rank_by_prior([2], minimum=9)[2]) == [
        *range(1, (FIT.table().played >= 9).sum() + 1)
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FIT.assess({"School 01": 1}), "no rating for 'School"),
        (lambda: FIT.assess("merit"), "points_per_match"),
        (lambda: FIT.assess(minimum=50), "up to 1"),
        (lambda: FIT.merit_points({"Bath": 1}), "names none"),
        (lambda: FIT.merit_points({"School 01": 0.2}), "at 0.2. Give ranks"),
        (lambda: FIT.merit_points(FIT.table()), "must map items"),
        (lambda: FIT.merit_points(FIT.table()["rank"], [25]), "bands maps"),
        (lambda: FIT.rank_by_prior(4), "lists the prior's weights"),
        (lambda: FIT.rank_by_prior(range(10**6)), "1,000,000 fits"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ll.LoglinError, match=message):
        call()
