"""Paired models against values computed with R's gnm, BradleyTerry2 and qvcalc."""

import numpy as np
import pandas as pd
import pytest
from paired_reference import check_against
from support import classic, close, data, league_season, reference

import loglin as ll

EPL_COLUMNS = {"home": "HomeTeam", "away": "AwayTeam", "home_score": "FTHG", "away_score": "FTAG"}


@pytest.mark.parametrize(
    ("case", "file", "season", "prior"),
    [
        ("rugby_premiership", "premiership", "2016/17", 0),
        ("rugby_premiership_prior", "premiership", "2016/17", 4),
        ("rugby_premiership_blank_tries", "premiership", "2017/18", 0),
        ("rugby_pro14", "pro14", "2017/18", 0),
        ("rugby_europe_prior", "europe_2017_18", "2017/18", 4),
        ("rugby_europe_prior_complete_rows", "europe_2017_18", "2017/18", 4),
    ],
)
def test_rugby(case, file, season, prior):
    matches = league_season(file, season)
    matches = matches.dropna() if case.endswith("complete_rows") else matches
    check_against(reference(case), ll.models.rugby(prior=prior), matches)


@pytest.mark.parametrize(
    ("case", "model"),
    [
        ("football_davidson", ll.models.davidson(advantage=True)),
        ("football_3_1_0", ll.models.league()),
    ],
)
def test_football(case, model):
    matches = data("football/epl.csv").query("Season == '2023/24'")
    check_against(reference(case), model, matches, columns=EPL_COLUMNS)


def test_europe_is_ranked_by_projected_points():
    table = ll.models.rugby(prior=4).fit(data("rugby/europe_2023_24.csv")).table()
    assert list(table["rank"]) == list(range(1, 43))
    assert table["projected"].is_monotonic_decreasing
    assert table["played"].sum() == 2 * 545


def counted(first, second):
    return {
        "W": ll.Outcome(count=first, points=(1, 0)),
        "L": ll.Outcome(count=second, points=(0, 1)),
    }


def bradley_terry_fit(case):
    home = case.endswith("_home")
    if "icehockey" in case:
        return ll.models.krach("at_home" if home else False).fit(ll.datasets.ice_hockey())
    if "baseball" in case:
        formula = "result ~ strength(home, away)" + " + advantage()" * home
        return ll.paired(formula, ll.datasets.baseball(), counted("home_wins", "away_wins"))
    pairs = pd.DataFrame(reference(case)["pairs"])
    return ll.paired("cited ~ strength(player1, player2)", pairs, counted("win1", "win2"))


@pytest.mark.parametrize(
    "case", ["bt_baseball", "bt_baseball_home", "bt_citations", "bt_icehockey", "bt_icehockey_home"]
)
def test_bradley_terry(case):
    expected, fit = reference(case), bradley_terry_fit(case)
    contrasts = {
        team: fit.contrast(team, expected["reference_team"]) for team in expected["contrast"]
    }
    close({k: c.estimate for k, c in contrasts.items()}, expected["contrast"])
    close({k: c.se for k, c in contrasts.items()}, expected["contrast_se"], 1e-6)
    close(fit.strengths()["quasi_se"] ** 2, expected["quasi_variance"], 0, rtol=1e-3)
    close(fit.llf, expected["loglik"])
    first_side = "A" if "icehockey" in case else "W"
    close(fit.predict()[first_side][:6], expected["fitted_first_rows"])
    if "home_advantage" in expected:
        advantage = fit.tidy().filter(like="advantage", axis=0).iloc[0]
        close(advantage["estimate"], expected["home_advantage"]["estimate"])
        close(advantage["se"], expected["home_advantage"]["se"], 1e-6)
    if "icehockey" not in case:
        close([fit.deviance, fit.df_resid], [expected["deviance"], expected["df_residual"]])


def test_dotted_column_names_need_no_quoting():
    outcomes = counted("home.wins", "away.wins")
    fit = ll.paired("result ~ strength(home.team, away.team)", classic("baseball"), outcomes)
    close(fit.llf, reference("bt_baseball")["loglik"])


def test_krach_is_printed_as_a_hundred_times_strength():
    fit = ll.models.krach().fit(ll.datasets.ice_hockey())
    close(fit.strengths(scale="krach")["estimate"], 100 * np.exp(fit.strengths()["estimate"]))
