"""Official positions, tie-breakers, deductions and assumed results."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from support import close, league_season

import loglin as ll

LEAGUE = ll.models.league(prior=1)
RULES = [["wins", "score_difference", "score"], ["head_to_head", "head_to_head_score_difference"]]


def keys_by_hand(rows, rules, deductions):
    """What a table is sorted by, for each team."""
    turned = rows.set_axis(["away", "home", "away_score", "home_score"], axis=1)
    own = pd.concat([rows, turned]).eval("score_difference = home_score - away_score")
    own = own.assign(score=own.home_score, wins=own.score_difference > 0)
    own["points"] = 3 * own.wins + (own.score_difference == 0)
    keys = {k: (v - deductions.get(k, 0),) for k, v in own.groupby("home").points.sum().items()}
    for rule in rules:
        among = (own.home.map(keys) == own.away.map(keys)) | ("head" not in rule)
        column = rule.removeprefix("head_to_head").strip("_") or "points"
        totals = (own[column] * among).groupby(own.home).sum()
        keys = {team: (*key, totals[team]) for team, key in keys.items()}
    return keys


def short_season(seed):
    rows = ll.datasets.simulate_season(6, 14, sport="football", spread=0.1, seed=seed)
    return rows[["home", "away", "home_score", "away_score"]]


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("seed", range(6))
def test_positions_are_those_of_sorting_by_hand(rules, seed):
    rows, deductions = short_season(seed), {"Team 2": 1}
    keys = keys_by_hand(rows, rules, deductions)
    right = {team: 1 + sum(key > own for key in keys.values()) for team, own in keys.items()}
    close(LEAGUE.fit(rows).table(tiebreak=rules, deductions=deductions)["position"], right)


def test_the_premiership_of_2018():
    """As in Premiership Rugby's final table."""
    rows = league_season("premiership", "2017/18")
    rows = rows.fillna({"home_tries": 0, "away_tries": 0})
    table = ll.models.rugby().fit(rows).table(tiebreak=["wins", "score_difference"])
    columns = ["position", "won", "drawn", "lost", "bonus", "points"]
    close(table.loc["Exeter", columns], [1, 17, 0, 5, 17, 85])


@pytest.mark.parametrize("rules", [[], ["wins"], ["head_to_head", "wins"]])
def test_simulated_positions_are_those_of_listing_every_ending(rules):
    rows, deductions = short_season(1), {"Team 3": 2}
    fixtures = pd.DataFrame({"home": rows.away[:3], "away": rows.home[:3]}).set_axis([20, 21, 22])
    fit, scores = LEAGUE.fit(rows), {"H": (1, 0), "D": (0, 0), "A": (0, 1)}
    chances, right = fit.predict(fixtures), pd.DataFrame(0.0, fit.strengths().index, range(1, 7))
    chances.loc[20] = [0, 1, 0]
    for ending in product("D", scores, scores):
        played = fixtures.copy()
        played[["home_score", "away_score"]] = [scores[own] for own in ending]
        keys = keys_by_hand(pd.concat([rows, played]), rules, deductions)
        chance = np.prod([chances.loc[20 + k, own] for k, own in enumerate(ending)])
        for team, own in keys.items():
            above, level = sum(k > own for k in keys.values()), [*keys.values()].count(own)
            right.loc[team, above + 1 : above + level] += chance / level
    how = {"tiebreak": rules, "deductions": deductions, "uncertainty": False}
    assume = {tuple(fixtures.loc[20]): "D"}
    found = fit.simulate_table(fixtures, 40_000, top=[2, 3], bottom=2, assume=assume, **how)
    close(found.positions.loc[right.index], right.to_numpy(), 0.01)
    close(found.table["top_3"], found.positions.loc[:, :3].sum(axis=1).to_numpy())
    close(found.table["bottom_2"], found.positions.loc[:, 5:].sum(axis=1).to_numpy())


def test_a_simulated_match_has_the_score_of_a_like_one():
    # B needs a win by more than 2, and one home win in three was.
    rows = pd.DataFrame(
        [("A", "C", 2, 0), ("C", "D", 1, 0), ("D", "E", 5, 0), ("E", "B", 0, 0), ("A", "E", 0, 0)],
        columns=["home", "away", "home_score", "away_score"],
    )
    found = LEAGUE.fit(rows).simulate_table(
        {"home": ["B"], "away": ["E"]},
        assume={("B", "E"): "B"},
        tiebreak=["score_difference", {"A": 1}],
        uncertainty=False,
    )
    close(found.table.loc["B", "first"], 1 / 3, 0.02)


def test_what_if_gives_the_chances_after_each_result():
    rows = short_season(2)
    fixtures = pd.DataFrame({"home": rows.away[:4], "away": rows.home[:4]}).set_axis(range(20, 24))
    how = {"top": 2, "tiebreak": "wins", "deductions": {"Team 1": 1}, "draws": 20_000}
    found = LEAGUE.fit(pd.concat([rows, fixtures])).what_if(*fixtures.loc[20], **how).loc["A"]
    after = pd.concat([rows, fixtures[:1].assign(home_score=0, away_score=1), fixtures[1:]])
    right = LEAGUE.fit(after).simulate_table(**how).table
    close(found["top_2"], right["top_2"].to_dict(), 0.015)
    close(found["points"], right["points"].to_dict())


def test_assumed_bonus_points():
    fit = ll.models.rugby(prior=1).fit(ll.datasets.simulate_season(6, 90))
    pair, before = ("Team 1", "Team 2"), fit.table()["points"]
    for result, gains in [("narrow_win, both", [5, 2]), (["wide_loss", "neither"], [0, 4])]:
        found = fit.simulate_table({"home": pair[:1], "away": pair[1:]}, 50, assume={pair: result})
        close((found.points - before)[[*pair]].drop_duplicates(), [gains])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tiebreak": "goal_difference"}, "'score_difference'"),
        ({"deductions": {"Team 11": 3, "Team 1": 1}}, "Team 11"),
        ({"deductions": {"Team 1": -3}}, "take away"),
        ({"assume": {("Team 2", "Team 1"): "H"}}, "not among the fixtures"),
        ({"assume": {("Team 1", "Team 2"): "Team 3"}}, "Name the winner"),
        ({"assume": {("Team 1", "Team 2"): ["Team 1", "A"]}}, "No match can end"),
        ({"top": 7}, "from 1 to 6"),
    ],
)
def test_slips_name_their_cure(options, message):
    with pytest.raises(ll.LoglinError, match=message):
        LEAGUE.fit(short_season(0)).simulate_table(
            {"home": ["Team 1"], "away": ["Team 2"]}, 10, **options
        )


def test_a_season_that_has_not_begun_starts_from_nothing():
    rows = short_season(0).assign(season=1)
    rows = pd.concat([rows, rows[["home", "away"]].assign(season=2)], ignore_index=True)
    formula = f"{LEAGUE.formula} + Random(strength(home, away):C(season), sd=0.1)"
    fit, at = LEAGUE.replace(formula=formula).fit(rows), {"season": "2"}
    assert not fit.simulate_table(draws=9, at=at, tiebreak="score").table["points"].any()
    assert not fit.schedules(at=at)["points"].any()


def test_what_if_has_the_official_positions_of_the_table_after_the_match():
    rows = ll.datasets.simulate_season(8, 14, sport="football", seed=2)
    rules = {"tiebreak": ["wins", "head_to_head"], "deductions": {"Team 2": 2}}
    found = LEAGUE.fit(rows).what_if("Team 1", "Team 2", **rules)
    for label, scores in {"H": (1, 0), "D": (0, 0), "A": (0, 1)}.items():
        rows.loc[14] = dict(zip(rows, ("Team 1", "Team 2", *scores), strict=True))
        after = LEAGUE.fit(rows).table(**rules)[["points", "position"]]
        close(found.loc[label].loc[after.index, after.columns], after.to_numpy())


def test_a_match_to_come_moves_the_score_difference_too():
    sides = {"home": [*"ABCAB"], "away": [*"DDDBA"]}
    rows = pd.DataFrame(sides).assign(home_score=[2, 2, 2, 0, 0], away_score=0)
    found = LEAGUE.fit(rows).what_if("C", "A", tiebreak="score_difference").loc["H"]
    assert found["position"].to_dict() == {"C": 1, "B": 2, "A": 3, "D": 4}


def test_what_if_counts_a_known_margin_and_no_earlier_season():
    rows = pd.DataFrame(
        {"home": [*"ABC"], "away": [*"CCB"], "home_score": [1, 12, 1], "away_score": 0}
    )
    found = (
        ll.models.least_squares()
        .fit(rows)
        .what_if("A", "C", responses=[10], tiebreak="score_difference")
    )
    assert found.loc[10, "position"].to_dict() == {"A": 1, "B": 1, "C": 3}
    model = LEAGUE.replace(formula=f"{LEAGUE.formula} + Random(draw:season, sd=1)")
    found = model.fit(rows.assign(season="old")).what_if(
        "A", "B", at={"season": "new"}, tiebreak="score"
    )
    assert found.loc["D", "position"].tolist() == [1, 1]
