"""Points systems, bonus forms, advantages and priors, against R and against their definitions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from paired_reference import check_against, check_home_and_away
from scipy.optimize import brentq
from scipy.special import expit
from support import close, data, games, league_season, reference

import loglin as ll

rugby, RugbyPoints = ll.models.rugby, ll.models.RugbyPoints
BONUSES = ["opposed", "independent", "offence_defence", "by_result", "by_closeness", "by_winner"]
SEASON = ll.datasets.simulate_season(8, seed=3)


@pytest.mark.parametrize(
    ("case", "bonus", "renamed"),
    [
        ("independent_try", "independent", {"try_bonus": "log_tau"}),
        ("offence_defence", "offence_defence", {}),
        ("conditional_try", "by_winner", {}),
    ],
)
def test_bonus_forms_match_r(case, bonus, renamed):
    matches = league_season("premiership", "2016/17")
    check_against(reference(f"rugby_premiership_{case}"), rugby(bonus=bonus), matches, renamed)


def test_offence_and_defence_match_r():
    fit = rugby(bonus="offence_defence").fit(league_season("premiership", "2016/17"))
    expected = reference("rugby_premiership_offence_defence")["generalised_mean_one"]
    for name in ("offence", "defence"):
        close(fit.strengths(name)["estimate"], expected[f"log_{name}"])


def test_top14_matches_r():
    matches = league_season("top14", "2024/25")
    check_against(reference("rugby_top14"), rugby("top14"), matches, {"decided_bonus": "bonus"})


def test_team_advantage_matches_r():
    matches = league_season("premiership", "2016/17")
    check_home_and_away(reference("rugby_premiership_home_away"), rugby(advantage="team"), matches)


@pytest.mark.parametrize("day", ["2025_02_04", "2025_12_10"])
def test_alt3_matches_r_and_the_published_table(day):
    matches, expected = data(f"alt3/epl_{day}_results.csv"), reference(f"football_alt3_{day}")
    check_home_and_away(expected, ll.models.alt3(), matches, points_per_unit=3)
    published = data(f"alt3/epl_{day}_table.csv").set_index("team")
    table = ll.models.alt3().fit(matches).table().loc[published.index]
    close(table["projected"], expected["rate"])
    close(table["projected"].round(4).round(2), published["rate"])
    close((table["points"] / table["projected"]).round(1), published["effective_played"])
    assert list(table["rank"]) == list(published["alt3_rank"])


def points_by_hand(matches, win=4, draw=2, margin=7, tries=4, lead=False, winner=False, bonus=1):
    totals = dict.fromkeys(matches.home, 0)
    for m in matches.itertuples():
        sides = (m.home, m.home_score, m.home_tries), (m.away, m.away_score, m.away_tries)
        for (team, score, scored), (_, against, conceded) in (sides, sides[::-1]):
            gap = score - against
            totals[team] += win if gap > 0 else draw if gap == 0 else gap >= -margin
            totals[team] += bonus * (scored - lead * conceded >= tries and (gap > 0 or not winner))
    return totals


SYSTEMS = [
    ("standard", {}),
    ("southern", {"tries": 3, "lead": True}),
    ("top14", {"margin": 5, "tries": 3, "lead": True, "winner": True}),
    (
        RugbyPoints(win=5, draw=3, margin=10, tries=3, try_bonus=2),
        {"win": 5, "draw": 3, "margin": 10, "tries": 3, "bonus": 2},
    ),
]


@pytest.mark.parametrize(
    ("system", "rules", "bonus"),
    [(s, r, b) for s, r in SYSTEMS for b in (BONUSES[3:] if s == "top14" else BONUSES)],
)
def test_a_double_round_robin_projects_the_points_earned(system, rules, bonus):
    table = rugby(system, bonus).fit(SEASON).table()
    expected = points_by_hand(SEASON, **rules)
    close(table["points"], expected)
    close(table["projected"] * 14, expected, 1e-6)


@pytest.mark.parametrize("bonus", BONUSES)
@pytest.mark.parametrize(
    "venue", [{"advantage": None}, {"advantage": "team"}, {"advantage": "team", "at_home": "own"}]
)
def test_every_advantage_fits_the_points_earned(bonus, venue):
    matches = SEASON.assign(own=np.arange(len(SEASON)) % 5 > 0)
    table = rugby(bonus=bonus, **venue).fit(matches).table()
    close(table["expected_points"], points_by_hand(SEASON), 1e-6)


def test_joint_forms_have_the_stated_numbers_of_parameters():
    counts = {"by_result": 8, "by_closeness": 5, "by_winner": 5}
    for bonus, count in counts.items():
        assert len(rugby(bonus=bonus).fit(SEASON).params) == 8 + 3 + count


def test_infinite_structural_estimates_still_give_the_table():
    fit = rugby(bonus="by_result").fit(league_season("premiership", "2023/24"))
    assert not np.isfinite(fit.params).all()
    close(fit.table()["projected"], fit.table()["points_per_match"], 1e-7)


@pytest.mark.parametrize("advantage", ["common", "team"])
def test_neutral_ground_favours_neither_side(advantage):
    matches = SEASON.assign(own=(np.arange(len(SEASON)) % 5 > 0) * 1)
    fit = rugby(advantage=advantage, at_home="own").fit(matches)
    pair = pd.DataFrame({"home": ["Team 1", "Team 5"], "away": ["Team 5", "Team 1"], "own": 0})
    there, back = fit.predict(pair).to_numpy()
    close(there, back[::-1])
    everywhere = rugby(advantage=advantage, at_home="own").fit(SEASON.assign(own=1))
    plain = rugby(advantage=advantage).fit(SEASON)
    close(everywhere.table()["projected"], plain.table()["projected"].to_dict())
    close(everywhere.llf, plain.llf)


def test_the_grand_slam_of_2023():
    matches = data("rugby/six_nations.csv")
    matches = ll.repair_results(matches[matches.season.astype(str) == "2023"]).data.fillna(0)
    table = rugby("six_nations").fit(matches).table()
    assert table.loc["Ireland", ["points", "grand_slam"]].tolist() == [27, 3]
    assert table["grand_slam"].sum() == 3


def test_no_grand_slam_until_every_team_is_beaten():
    model = ll.models.bradley_terry(grand_slam=3, prior=1)
    matches = games("A-B 1-0", "C-A 0-1", "B-C 1-0", "D-B 1-0", "A-D 1-0")
    assert model.fit(matches).table()["grand_slam"].to_dict() == {"A": 3, "B": 0, "C": 0, "D": 0}
    assert not model.fit(matches[:4]).table()["grand_slam"].any()
    again = pd.concat([matches, pd.DataFrame({"home": ["B"], "away": ["A"]})])
    assert not model.fit(again).table()["grand_slam"].any()


def test_a_joint_form_refuses_blank_tries_but_not_fixtures():
    matches = SEASON.astype({"home_tries": float})
    matches.loc[5, "home_tries"] = np.nan
    with pytest.raises(ll.DataError, match=r"'home_tries' is blank.* row 5.*repair_results"):
        rugby(bonus="by_winner").fit(matches)
    fixture = pd.DataFrame({"home": ["Team 1"], "away": ["Team 2"]})
    assert "1 fixture to come" in rugby("top14").fit(pd.concat([SEASON, fixture])).summary()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rugby("premiership"), "'six_nations'"),
        (lambda: rugby(bonus="joint"), "'by_winner'"),
        (lambda: rugby("top14", "opposed"), "Only a winner"),
        (lambda: rugby(advantage="neutral"), "at_home="),
        (lambda: RugbyPoints(margin=-1), "margin is -1"),
        (lambda: RugbyPoints(win=1), "worth more"),
        (lambda: rugby(grand_slam=-3), "grand_slam"),
        (lambda: ll.Prior(-1), "from 0 up"),
        (lambda: ll.Prior(1, against="away"), "Name both"),
        (lambda: rugby(prior=ll.Prior(1, name="attack")).fit(SEASON), "no attack"),
        (lambda: rugby(prior=ll.Prior(1, centre={"Bath": 1})).fit(SEASON), "names none"),
        (lambda: rugby(prior=ll.Prior(1, centre={"Team 1": np.inf})).fit(SEASON), "not finite"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ll.LoglinError, match=message):
        make()


def test_a_centred_prior_solves_its_score_equations():
    prior = ll.Prior(2, centre={"A": -1.0, "B": 0.5, "gone": 9})
    fit = ll.models.bradley_terry(prior=prior).fit(games("A-B 3-1"))
    # With equal weights the two departures from the centre are opposite.
    move = brentq(lambda d: 3 - 4 * expit(-1.5 + 2 * d) + 2 - 4 * expit(d), -5, 5)
    close(fit.strengths()["estimate"], {"A": -1 + move, "B": 0.5 - move})
    close(pickle.loads(pickle.dumps(fit)).params, fit.params)


def test_a_prior_centred_on_the_estimates_moves_nothing():
    plain = rugby().fit(SEASON)
    centred = rugby(prior=ll.Prior(5, centre=plain.strengths()["estimate"])).fit(SEASON)
    close(centred.params, plain.params, 1e-7)


def test_a_named_prior_pulls_only_its_own_strengths():
    fit = rugby(advantage="team", prior=ll.Prior(3, name="home")).fit(SEASON)
    gap = fit.table().eval("expected_points - points")
    close(gap, (3 - 6 * expit(fit.strengths("home")["estimate"])).to_dict(), 1e-7)
