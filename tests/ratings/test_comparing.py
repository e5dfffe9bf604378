"""Comparing systems, and the plots."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import close

import loglin as ll

models = ll.models
MATCHES = ll.datasets.simulate_season(10, 400, sport="football", spread=0.5).assign(
    h=2.0, d=4.0, a=4.0, day=np.arange(400)
)
SYSTEMS = {"Elo": models.elo(), "Pugh": models.pugh(draws=True), "Markov": models.markov(prior=1)}


def compared(matches=MATCHES, **options):
    odds = ll.Odds(matches, ["h", "d", "a"])
    return ll.compare_ratings(SYSTEMS | {"Odds": odds}, matches, refits=8, **options)


@pytest.fixture(scope="module")
def comparison():
    return pickle.loads(pickle.dumps(compared()))


@pytest.fixture
def plt():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    yield pyplot
    pyplot.close("all")


def test_ratings_and_their_correlations(comparison):
    ratings = comparison.ratings
    close(ratings["Elo"], models.elo().track(MATCHES).ratings.to_dict())
    close(ratings["Pugh"], SYSTEMS["Pugh"].fit(MATCHES).ratings.to_dict())
    close(
        comparison.correlations().loc["Elo", "Pugh"], stats.spearmanr(ratings.Elo, ratings.Pugh)[0]
    )
    assert comparison.ranks.loc[ratings.Elo.idxmax(), "Elo"] == 1


def test_scores_of_constant_odds(comparison):
    shares = comparison.results.value_counts(normalize=True)[["H", "D", "A"]]
    expected = {
        "log_loss": shares @ np.log([2, 4, 4]),
        "brier": shares @ [6 / 16, 14 / 16, 14 / 16],
        "rps": shares @ [5 / 32, 5 / 32, 13 / 32],
        "matches": 200,
    }
    close(comparison.scores.loc["Odds"], expected)


def test_leads_become_chances_by_a_multinomial_logit(comparison):
    forecasts = models.elo().track(MATCHES).forecasts
    rows = MATCHES.assign(lead=np.log(forecasts.H / forecasts.A))
    model = models.davidson().replace(
        formula="result ~ strength(home, away) + result + result:lead",
        constrain={f"strength[{team}]": 0 for team in MATCHES.home.unique()},
    )
    close(comparison.forecasts["Elo"], model.fit(rows[:200]).predict(rows[200:]))


def test_no_forecast_sees_its_own_match_or_a_later_one(comparison):
    changed = MATCHES.assign(home_score=MATCHES.home_score.mask(MATCHES.day >= 300, 9))
    other = compared(changed.sample(frac=1, random_state=0), time="day", test="day >= 200")
    close(other.forecasts.loc[:300], comparison.forecasts.loc[:300], 1e-12)


def test_matches_that_a_system_cannot_forecast_are_counted():
    matches = MATCHES.assign(home=MATCHES.home.mask(MATCHES.day >= 397, "New"))
    scores = compared(matches).scores
    close(scores["missing"], {"Elo": 0, "Pugh": 3, "Markov": 3, "Odds": 0})
    assert (scores["matches"] == 197).all()


def test_the_test_must_come_last():
    with pytest.raises(ll.ModelError, match="last matches"):
        compared(test="day < 100")


@pytest.mark.parametrize(
    ("teams", "chosen", "labels"), [(12, None, 12), (100, None, 10), (100, 40, 40)]
)
def test_end_labels_do_not_collide(plt, teams, chosen, labels):
    matches = ll.datasets.simulate_season(teams, 3 * teams, sport="football")
    track = models.elo().track(matches.replace({"Team 01": r"$\bad$"}))
    ax = ll.plot.rating_paths(track, chosen and track.ratings.index[:chosen])
    ax.figure.set_size_inches(6, 4)
    ax.figure.canvas.draw()
    boxes = [plt.Text.get_window_extent(text) for text in ax.texts]
    assert len(boxes) == labels and len(ax.lines) == teams
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*box.max) for box in boxes)
    close(sorted(line.get_ydata()[-1] for line in ax.lines), sorted(track.ratings))


def test_calibration_plot(plt, comparison):
    track, own = models.elo().track(MATCHES), plt.subplots()[1]
    ax = ll.plot.forecast_calibration(track, "H", bins=1, ax=own)
    points = (np.sign(MATCHES.home_score - MATCHES.away_score) + 1) / 2
    assert ax is own
    close(np.ravel(ax.containers[0][0].get_data()), [track.forecasts.H.mean(), points.mean()])
    legend = ll.plot.forecast_calibration(comparison).get_legend()
    assert pd.Index(text.get_text() for text in legend.texts).equals(pd.Index([*SYSTEMS, "Odds"]))
