"""Structural parameters over seasons, and read between mean teams."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from support import close, games

import loglin as ll

rugby = ll.models.rugby
SEASONS = pd.concat(
    [ll.datasets.simulate_season(10, seed=k).assign(season=f"S{k}") for k in (1, 2, 4)],
    ignore_index=True,
)
STRUCTURAL = ["advantage", "narrow", "draw", "both", "neither"]


def renamed(matches):
    return matches.assign(home=matches.home + matches.season, away=matches.away + matches.season)


@pytest.mark.parametrize("prior", [0, 2])
def test_pooling_gives_each_season_its_own_teams(prior):
    before = SEASONS.copy()
    structure = ll.fit_structure(rugby(prior=prior), SEASONS)
    expected = rugby(prior=prior).fit(renamed(SEASONS)).tidy().loc[STRUCTURAL]
    close(structure.table, expected[["estimate", "se"]])
    fixed = structure.model.fit(SEASONS.query("season == 'S1'"))
    close(fixed.params[STRUCTURAL], expected["estimate"])
    close(fixed.bse[STRUCTURAL], 0)
    pd.testing.assert_frame_equal(SEASONS, before)


def test_the_mean_of_the_seasons():
    data = SEASONS.rename(columns={"home": "H", "season": "year"})
    structure = ll.fit_structure(rugby(), data, "year", method="mean", columns={"home": "H"})
    fits = [rugby().fit(season) for _, season in SEASONS.groupby("season")]
    close(structure.seasons, [fit.params[STRUCTURAL] for fit in fits])
    close(structure.table["estimate"], sum(fit.params[STRUCTURAL] for fit in fits) / 3)
    close(structure.table["se"], sum(fit.bse[STRUCTURAL] ** 2 for fit in fits) ** 0.5 / 3)


def test_a_season_without_a_draw_makes_the_mean_infinite_but_not_the_pool():
    matches = pd.concat([games("A-B 2-2", season=1), games("A-B 2-2-2", season=2)])
    mean = ll.fit_structure(ll.models.davidson(), matches, method="mean")
    assert mean.table.loc["draw", "estimate"] == -np.inf
    assert "Left free, having no finite estimate: 'draw'" in mean.summary()
    close(ll.fit_structure(ll.models.davidson(), matches).table["estimate"], [np.log(2 / 4)])


def test_pooling_keeps_centres_constraints_and_conditions_that_name_teams():
    matches = SEASONS.query("home_score != away_score")
    matches = matches.assign(
        winner=matches.home.where(matches.eval("home_score>away_score"), matches.away)
    )
    outcomes = {
        "H": ll.Outcome("winner == home", (1, 0)),
        "A": ll.Outcome("winner == away", (0, 1)),
    }
    prior = ll.Prior(2, centre={"Team 01": 1.0})
    model = ll.Model("result ~ strength(home, away) + advantage()", outcomes, prior=prior)
    by_hand = ll.Prior(2, centre={f"Team 01{season}": 1.0 for season in SEASONS.season})
    expected = ll.models.bradley_terry(True, prior=by_hand).fit(renamed(matches))
    close(ll.fit_structure(model, matches).table["estimate"], [expected.params["advantage"]])
    for constrain in ("draw = -1", {"draw": -1}):
        fit = ll.fit_structure(rugby(constrain=constrain), SEASONS).model.fit(SEASONS)
        close([fit.params["draw"], fit.bse["narrow"]], [-1, 0])


def test_refusals():
    with pytest.raises(ll.ModelError, match="each season has its own"):
        ll.fit_structure(rugby(constrain={"strength[Team 01]": 0}), SEASONS)
    with pytest.raises(ll.ModelError, match="'pooled' or 'mean'"):
        ll.fit_structure(rugby(), SEASONS, method="median")
    with pytest.raises(ll.DataError, match="no column 'year'"):
        ll.fit_structure(rugby(), SEASONS, "year")
    with pytest.raises(ll.DataError, match="'season' is blank in row 0"):
        ll.fit_structure(rugby(), SEASONS.assign(season=SEASONS.season[1:]))


def test_mean_match_follows_the_papers_formulae():
    fit = rugby().fit(SEASONS)
    results, bonuses = "(2 + 2*exp(narrow) + exp(draw))", "(2 + exp(both) + exp(neither))"
    home = "(exp(2*advantage) + exp(narrow + 1.5*advantage))"
    away = "(exp(-2*advantage) + exp(narrow - 1.5*advantage))"
    formulae = {
        "wide": f"2 / {results}",
        "narrow": f"2*exp(narrow) / {results}",
        "draw": f"exp(draw) / {results}",
        "both": f"exp(both) / {bonuses}",
        "neither": f"exp(neither) / {bonuses}",
        "home_win": f"{home} / ({home} + {away} + exp(draw))",
        "away_win": f"{away} / ({home} + {away} + exp(draw))",
        "kappa": "exp(advantage / 2)",
    }
    expected = [fit.estimate(text) for text in formulae.values()]
    assert list(fit.mean_match().index) == list(formulae)
    close(fit.mean_match(), [[each.estimate, each.se] for each in expected])


def test_mean_match_of_other_forms():
    fit = rugby(bonus="independent").fit(SEASONS)
    close(fit.mean_match().loc["try_bonus", "estimate"], expit(fit.params["try_bonus"]))
    fit = ll.models.alt3().fit(ll.datasets.simulate_season(10, sport="football"))
    half = (fit.strengths("home")["estimate"] - fit.strengths("away")["estimate"]).mean() / 2
    home, _, away = softmax([half, fit.params["draw"], -half])
    neutral_draw = softmax([0, fit.params["draw"], 0])[1]
    close(fit.mean_match()["estimate"], {"draw": neutral_draw, "home_win": home, "away_win": away})


def test_mean_match_with_infinite_estimates():
    matches = games("A-B 3-1", "B-A 2-2", "A-C 1-0", "C-A 0-1")
    table = ll.models.davidson(advantage=True).fit(matches).mean_match()
    # The home side's odds are 3 at A's and 1 at B's.
    close(table["estimate"], {"draw": 0, "home_win": expit(np.log(3) / 2)})
    assert np.isnan(table.loc["draw", "se"])
