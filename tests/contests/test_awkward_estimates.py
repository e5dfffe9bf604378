"""Small schedules whose answers can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import close, games

import loglin as ll

BT = ll.models.bradley_terry()
LN3 = np.log(3)
SE_3_1 = np.sqrt(1 / 3 + 1)


def fixtures(*pairs):
    return pd.DataFrame([tuple(pair) for pair in pairs], columns=["home", "away"])


def pair(contrast):
    return [contrast.estimate, contrast.se]


def test_two_teams():
    fit = BT.fit(games("A-B 7-3"))
    close(pair(fit.contrast("A", "B")), [np.log(7 / 3), np.sqrt(1 / 7 + 1 / 3)])
    close(np.hypot(*fit.strengths()["quasi_se"]), np.sqrt(1 / 7 + 1 / 3))
    close(fit.contrast("A", "B").conf_int(), stats.norm.interval(0.95, np.log(7 / 3), 2.1**-0.5))


def test_winner_always_in_the_first_column():
    close(pair(BT.fit(games("A-B 3-0", "B-A 1-0")).contrast("A", "B")), [LN3, SE_3_1])


def test_weights_are_counts():
    fit = BT.replace(weights="n").fit(games("A-B 1-1", n=[3, 1]))
    close(pair(fit.contrast("A", "B")), [LN3, SE_3_1])
    assert fit.nobs == 4


def test_shuffling_and_pooling_change_nothing():
    rows = games("A-B 3-1", "B-C 2-2", "C-A 1-4")
    counts = pd.DataFrame({"home": [*"ABC"], "away": [*"BCA"], "w": [3, 2, 1], "l": [1, 2, 4]})
    outcomes = {
        "H": ll.Outcome(count="w", points=(1, 0)),
        "A": ll.Outcome(count="l", points=(0, 1)),
    }
    fit = BT.fit(rows)
    close(fit.bic, -2 * fit.llf + 2 * np.log(13))
    for other in (
        BT.fit(rows.sample(frac=1, random_state=0)),
        BT.replace(outcomes=outcomes).fit(counts),
    ):
        close(other.tidy(), fit.tidy())
        close([other.llf, other.aic, other.bic], [fit.llf, fit.aic, fit.bic])


def test_an_unbeaten_team_is_infinite():
    fit = BT.fit(games("A-B 1-1", "C-A 1-0"))
    close(fit.params, [-LN3, -LN3, np.inf])
    close(fit.strengths()["estimate"], [-LN3, -LN3, np.inf])
    close(pair(fit.contrast("A", "B")), [0, np.sqrt(2)])
    close(pair(fit.contrast("B", "C")), [-np.inf, np.nan])
    close(fit.predict(fixtures("CB")), [[1, 0]], 0)
    close([fit.llf, fit.df_resid], [2 * np.log(0.5), 0])
    assert "Infinite" in fit.summary()


def test_the_home_side_always_wins():
    series = [f"{a}-{b} 1-0" for a in "ABCD" for b in "ABCD" if a != b]
    fit = ll.models.bradley_terry(advantage=True).fit(games(*series))
    assert fit.params["advantage"] == np.inf
    assert fit.strengths()["estimate"].isna().all()
    close(fit.table()["projected"], [0.5] * 4)


def test_davidson_without_a_draw():
    fit = ll.models.davidson().fit(games("A-B 3-1"))
    assert fit.params["draw"] == -np.inf
    close(fit.predict(fixtures("AB")), [[0.75, 0, 0.25]])
    close(pair(fit.contrast("A", "B")), [LN3, SE_3_1])


def test_a_team_on_full_points():
    rest = ["B-C 2-1-1", "C-B 1-1-1", "C-D 2-1-1", "D-B 1-2-1"]
    fit = ll.models.league().fit(games("A-B 1-0", "C-A 0-1", "A-D 1-0", *rest))
    assert fit.params["strength[A]"] == np.inf
    close(fit.table().loc["A", ["rank", "projected"]], [1, 3])
    close(fit.llf, ll.models.league().fit(games(*rest)).llf)
    assert np.isfinite(fit.tidy().drop("strength[A]")).all(axis=None)


def test_two_unbeaten_teams_that_never_met():
    fit = BT.fit(games("A-C 1-0", "B-C 1-0"))
    assert np.isnan(fit.contrast("A", "B").estimate)
    assert fit.contrast("A", "C").estimate == np.inf
    close(fit.predict(fixtures("AB", "CB")), [[np.nan, np.nan], [0, 1]])
    table = fit.table()
    assert table.index[-1] == "C"
    close(table["projected"], [np.nan, np.nan, 0])
    assert table["rank"].isna().tolist() == [True, True, False]


def test_a_knockout_orders_only_along_its_paths():
    fit = BT.fit(games("A-B 1-0", "C-D 1-0", "A-C 1-0"))
    signs = [fit.contrast(*teams).estimate for teams in ("AD", "DC", "BC", "BD")]
    close(signs, [np.inf, -np.inf, np.nan, np.nan])


@pytest.mark.parametrize("prior", [0, 1])
def test_two_groups_are_never_compared(prior):
    fit = BT.replace(prior=prior).fit(games("A-B 3-1", "C-D 2-2"))
    assert np.isnan(pair(fit.contrast("A", "C"))).all()
    assert "different groups" in fit.contrast("A", "C").note
    assert fit.predict(fixtures("AC")).isna().all(axis=None)
    assert fit.table()[["rank", "group"]].to_numpy().tolist() == [[1, 1], [2, 1], [1, 2], [1, 2]]
    assert ("only the prior links them" in fit.summary()) == bool(prior)
    if not prior:
        close(fit.params, [LN3 / 2, -LN3 / 2, 0, 0])
        close(fit.table()["projected"], [0.75, 0.25, 0.5, 0.5])


def test_shared_structural_parameters_do_not_link_groups():
    one, other = (ll.datasets.simulate_season(8, seed=seed) for seed in (1, 2))
    other[["home", "away"]] += " B"
    fit = ll.models.rugby().fit(pd.concat([one, other]))
    assert np.isnan(fit.contrast("Team 1", "Team 1 B").estimate)
    table = fit.table()
    close(table["projected"], table["points_per_match"])


def test_a_prior_keeps_groups_apart():
    model = BT.replace(prior=1)
    alone, beside = model.fit(games("A-B 3-1")), model.fit(games("A-B 3-1", "C-D 5-1"))
    close(pair(beside.contrast("A", "B")), pair(alone.contrast("A", "B")))


def test_a_prior_is_symmetric():
    a, b, c = BT.replace(prior=1).fit(games("A-B 1-0", "B-C 1-0")).params
    close([a + c, b], [0, 0])
    close(1 / (1 + np.exp(a)), np.tanh(a / 2))


def test_neutral_venues():
    matches = pd.concat([games("A-B 3-1", at_home=1), games("A-B 2-2", at_home=0)])
    fit = ll.models.bradley_terry(advantage="at_home").fit(matches)
    close([fit.contrast("A", "B").estimate, fit.params["advantage[at_home]"]], [0, LN3])


def test_no_phantom_teams():
    matches = games("A-B 3-1", "A-C 1-2")
    matches["home"] = pd.Categorical(matches["home"], ["Z", "A"])
    matches["away"] = pd.Categorical(matches["away"], ["C", "Y", "B"])
    fit = BT.fit(matches)
    assert list(fit.strengths().index) == ["A", "B", "C"]
    close(fit.contrast("C", "B").estimate, np.log(6))


def test_both_bad_is_not_a_tie():
    outcomes = {
        "A": (1, 0),
        "B": (0, 1),
        "tie": ll.Outcome(points=(0.5, 0.5), tie=1),
        "both bad": ll.Outcome(points=(0, 0), bad=1),
    }
    votes = pd.DataFrame({"a": "A", "b": "B", "vote": list(outcomes)})
    close(
        ll.paired("vote ~ strength(a, b) + tie + bad", votes, outcomes).predict()[:1], [[0.25] * 4]
    )


JUDGED = pd.concat([games("A-B 3-1", judge="one"), games("A-B 1-3", judge="two")])


def test_a_judge_main_effect_is_not_estimable_and_says_why():
    fit = BT.replace(formula="result ~ strength(home, away) + judge").fit(JUDGED)
    assert np.isnan(fit.tidy().loc["judge[T.two]"]).all()
    assert "add the same to every outcome of a match" in fit.summary()


@pytest.mark.parametrize("terms", ["strength(home, away) + ", ""])
def test_contrasts_by_judge(terms):
    fit = BT.replace(formula=f"result ~ {terms}strength(home, away):judge").fit(JUDGED)
    close(pair(fit.contrast("A", "B", at={"judge": "one"})), [LN3, SE_3_1])
    close(pair(fit.contrast("A", "B", at={"judge": "two"})), [-LN3, SE_3_1])
    close(fit.strengths(at={"judge": "two"})["estimate"], [-LN3 / 2, LN3 / 2])
    close(fit.table(at={"judge": "two"})[["played", "projected"]], [[4, 0.75], [4, 0.25]])
    if terms:
        change = fit.params["strength[A]:judge[T.two]"] - fit.params["strength[B]:judge[T.two]"]
        close(change, -2 * LN3)
