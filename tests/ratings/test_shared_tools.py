"""Tools use a model's own estimator, its whole strength and its groups, whoever is listed first."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import logit
from support import close, data, games

import loglin as ll

BT = ll.models.bradley_terry()
GAMES = ll.datasets.simulate_season(6, 300, sport="win_loss", spread=0.8)
TEAMS = [f"Team {k}" for k in range(1, 7)]
BUDGETS = pd.DataFrame({"budget": np.linspace(2, -2, 6)}, TEAMS)
TRAIT = "trait(home, away, 'budget')"
RICH = BT.replace(formula=f"{BT.formula} + {TRAIT}", items=BUDGETS, constrain={"trait[budget]": 1})
WON = GAMES.home_score > 0
LISTED = ll.from_winners(GAMES.home.where(WON, GAMES.away), GAMES.away.where(WON, GAMES.home))


def test_cross_validation_tells_estimators_and_steps_apart():
    models = {"bt": BT, "pugh": ll.models.pugh(), "markov": ll.models.markov()}
    models |= {k: ll.models.elo(k=k) for k in (8, 64)}
    found = ll.cross_validate(models, GAMES, 1, rolling=True).table.loc["log_loss", "mean"]
    for name, model in models.items():
        home = (model.track if model.step else model.fit)(GAMES[:150]).predict(GAMES[150:])["H"]
        close(found[name], -np.log(home.where(WON, 1 - home)).mean(), 1e-6)
    assert found.round(5).is_unique


def test_the_structure_of_pughs_model_is_by_its_own_estimator():
    seasons = GAMES.assign(season=GAMES.index // 100)
    found = ll.fit_structure(ll.models.pugh(advantage=True), seasons, method="mean")
    own, likeliest = (
        np.mean([model.fit(rows).params["advantage"] for _, rows in seasons.groupby("season")])
        for model in (ll.models.pugh(advantage=True), ll.models.bradley_terry(advantage=True))
    )
    close(found.model.fit(GAMES).params["advantage"], own)
    assert abs(own - likeliest) > 1e-3
    assert "Left free" not in str(found)


def test_a_tracks_ratings_include_traits():
    track = RICH.track(GAMES)
    chance = track.predict({"home": ["Team 1"], "away": ["Team 6"]})["H"]
    close(logit(chance), track.ratings["Team 1"] - track.ratings["Team 6"])
    close(track.history.groupby("item")["rating"].last(), track.ratings.to_dict())


def test_a_track_with_traits_goes_on_from_its_ratings():
    continued = RICH.track(GAMES[150:], start=RICH.track(GAMES[:150]).ratings)
    close(continued.ratings, RICH.track(GAMES).ratings.to_dict())


def test_contrasts_include_traits():
    fit = BT.replace(formula=f"result ~ {TRAIT} + Random(strength(home, away))", items=BUDGETS).fit(
        GAMES
    )
    chances = fit.predict({"home": TEAMS[1:], "away": ["Team 1"] * 5}, uncertainty=False)["H"]
    close(fit.contrasts("strength")["estimate"][1:], logit(chances))


def test_an_updated_track_has_the_table_of_one_run():
    """The last part brings a newcomer and a fixture, under the data's own column names."""
    rows = pd.concat([GAMES, games("New-Old 2-1"), GAMES[:1][["home", "away"]]], ignore_index=True)
    rows, options = rows.rename(columns={"home": "host"}), {"columns": {"home": "host"}}
    model = ll.models.elo()
    parts = model.track(rows[:100], **options).update(rows[100:200]).update(rows[200:])
    whole = model.track(rows, **options)
    pd.testing.assert_frame_equal(parts.table(), whole.table())
    pd.testing.assert_frame_equal(parts.schedules(), whole.schedules())
    assert parts.table().loc["New", ["rank", "played", "points", "group"]].tolist() == [1, 3, 2, 2]


def test_a_track_keeps_groups_apart_until_they_meet():
    track, across = ll.models.elo().track(games("A-B 2-1", "X-Y 3-1")), games("A-Y 1")
    assert track.predict(across).isna().all(axis=None)
    assert track.update(games("B-X 1")).predict(across).notna().all(axis=None)


def test_an_item_that_could_be_anywhere_has_no_rank_and_is_no_rival():
    fit = BT.fit(games("A-B 6-2", "B-C 6-2", "A-C 7-1", "C-X 1", "Y-X 1"))
    table, core = fit.table(), BT.fit(games("A-B 6-2", "B-C 6-2", "A-C 7-1")).table()
    assert table["rank"].dropna().to_dict() == {"A": 1, "B": 2, "C": 3, "X": 4}
    close(table["projected"], ((2 * core["projected"] + 1) / 3).to_dict(), 1e-6)
    assert np.isnan(table.loc["Y", "projected"])


@pytest.mark.parametrize("model", [ll.models.elo(), BT])
def test_listing_winners_first_gives_nothing_away(model):
    """A lead becomes a chance by a logit through the origin, whichever side it is of."""
    if model.step:
        chances = model.track(GAMES).forecasts
    else:
        chances = pd.concat(model.fit(GAMES[:n]).predict(GAMES[n : 2 * n]) for n in (75, 150))
    table = pd.DataFrame({"lead": logit(chances["H"]), "won": GAMES.home_score}).dropna()
    home = ll.gnm("won ~ 0 + lead", table.loc[:149], family="binomial").predict(table.loc[150:])
    found = ll.compare_ratings({"it": model}, LISTED, refits=2).scores["log_loss"]
    close(found, -np.log(home.where(WON, 1 - home)).mean(), 1e-6)
    listed, played = (ll.cross_validate(model, rows, 3).table["mean"] for rows in (LISTED, GAMES))
    close(listed, played, 1e-6)


def test_a_one_sided_model_is_not_scored_where_winners_come_first():
    model = ll.models.elo(advantage=True, constrain={"advantage": 1})
    with pytest.raises(ll.DataError, match="gives the result away"):
        ll.cross_validate(model, LISTED)
    with pytest.raises(ll.DataError, match="gives the result away"):
        ll.compare_ratings({"it": model}, LISTED)


def test_a_result_that_only_the_test_matches_have_is_named():
    rows = pd.concat([GAMES, GAMES[:1].assign(home_score=1, away_score=1)], ignore_index=True)
    with pytest.raises(ll.DataError, match="none of them ended in D"):
        ll.compare_ratings({"Elo": ll.models.elo()}, rows)


@pytest.fixture(scope="module")
def tennis():
    singles = data("tennis/singles.csv")
    season = singles[singles.date.str.startswith("2000")]
    return ll.from_winners(season.winner, season.loser).reset_index(drop=True)


def components(matches, connection):
    codes, names = pd.factorize(np.r_[matches.home, matches.away])
    beat = coo_array((np.ones(len(matches)), tuple(codes.reshape(2, -1))), (len(names),) * 2)
    return pd.Series(connected_components(beat, connection=connection)[1], names)


def test_the_main_body_of_a_tennis_season_is_ranked(tennis):
    parts = components(tennis, "strong")
    body = parts.index[parts == parts.mode().item()]
    alone = BT.fit(tennis[tennis.home.isin(body) & tennis.away.isin(body)]).strengths(se=False)
    ranks = BT.fit(tennis).table()["rank"]
    assert 100 < len(body) < len(parts)
    assert ranks[body].notna().all()
    assert ranks[alone["estimate"].sort_values(ascending=False).index].is_monotonic_increasing


@pytest.mark.parametrize("refits", [1, 3])
def test_isolated_tennis_matches_are_missing_from_a_comparison(tennis, refits):
    rows = pd.concat(
        [games("X-Y 1"), tennis, games("X-Y 1").assign(away=tennis.home[0])], ignore_index=True
    )
    systems = {"Elo": ll.models.elo(), "fitted": ll.models.bradley_terry(prior=1)}
    start = 2 * len(rows) // 3
    found = ll.compare_ratings(systems, rows, test=pd.Series(rows.index >= start), refits=refits)
    scores, late = found.scores, rows[start:]
    assert scores.loc["fitted", ["matches", "missing"]].sum() == len(late)
    assert scores["log_loss"].between(0.55, np.log(2)).all()
    if refits == 1:
        group = components(rows[:start], "weak")
        assert found.results.index.equals(late.index[late.home.map(group) == late.away.map(group)])
    assert len(rows) - 1 not in found.results.index


def test_a_backtest_says_why_no_fold_could_be_rated():
    with pytest.raises(ll.DataError, match=r"one_step.*disconnected"):
        ll.cross_validate(ll.models.pugh(), games("A-B 9-8", "C-D 8-9"), folds=3)
