"""Match-by-match ratings: the gradient, the options, and continuing."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import ROOT, close, data, games

import loglin as ll
from loglin.contests.cells import Cells
from loglin.contests.matches import compile_matches
from loglin.data.table import Table
from loglin.data.times import read_times
from loglin.fitting.options import Options
from loglin.fitting.task import Task

models = ll.models
RUGBY = ll.datasets.simulate_season(6, 90).assign(
    w=np.resize([1, 2, 0.5], 90), x=np.linspace(0, 3, 90), pitch=np.resize(list("ghi"), 90)
)
FOOTBALL = ll.datasets.simulate_season(6, 90, sport="football").assign(
    w=RUGBY.w, x=RUGBY.x, pitch=RUGBY.pitch
)
TWO_SETS = 'result ~ strength(home, away) + strength(home, away, side=home, name="host") + draw'
CASES = {
    "elo": (models.elo(advantage=True, weights="w"), FOOTBALL),
    "rugby": (
        models.rugby(weights="w"),
        RUGBY.assign(home_tries=RUGBY.home_tries.mask(RUGBY.x > 2)),
    ),
    "goal difference": (models.elo_goal_difference(u=None, b=None), FOOTBALL),
    "covariates": (
        models.davidson().replace(
            formula="result ~ strength(home, away) + advantage(center(x)) + draw + draw:pitch"
        ),
        FOOTBALL,
    ),
    "two sets": (models.davidson(prior=1).replace(formula=TWO_SETS), FOOTBALL),
    "margin": (models.least_squares(advantage=True, weights="w"), FOOTBALL),
    "poisson": (ll.Model("home_score ~ 1 + strength(home, away)", family="poisson"), FOOTBALL),
}


@pytest.mark.parametrize("case", CASES)
def test_each_update_is_the_engines_gradient(case):
    model, matches = CASES[case]
    fit, last = model.fit(matches), matches.iloc[[-1]]
    before = model.track(matches[:-1], 0.02, params=fit)
    one = compile_matches(
        model.replace(prior=0), Table.of(last), None, before.ratings.index, before._fitted.matches
    )
    score = Task.of(Cells.of(one), None, Options()).problem.evaluate(before.params.to_numpy()).score
    change = model.track(matches, 0.02, params=fit).params - before.params
    is_strength = change.index.str.contains("Team")
    assert change[is_strength].any()
    close(change, 0.02 * score * is_strength, 1e-13)


@pytest.mark.parametrize("case", CASES)
def test_a_forecast_is_the_prediction_from_earlier_matches(case):
    model, matches = CASES[case]
    fit = model.fit(matches)
    earlier = model.track(matches[:40], 0.02, params=fit)
    close(model.track(matches, 0.02, params=fit).forecasts[40:41], earlier.predict(matches[40:41]))


@pytest.mark.parametrize("case", ["elo", "rugby", "margin", "markov"])
def test_numba_and_python_agree(case):
    pytest.importorskip("numba")
    model, matches = CASES.get(case, (models.markov(), FOOTBALL))
    fit = model.fit(matches)
    fast, slow = (model.track(matches, params=fit, compiled=flag) for flag in (True, False))
    pd.testing.assert_frame_equal(fast.history, slow.history, rtol=0, atol=1e-14)


def test_the_two_outcome_loop_is_the_general_one():
    model, options = CASES["elo"][0], {"params": {"advantage": 0.3}}
    special = model.track(FOOTBALL, 0.1, **options)
    general = model.track(FOOTBALL, lambda own, other: 0.1, **options)
    pd.testing.assert_frame_equal(special.history, general.history, rtol=0, atol=1e-14)


def test_counted_results_and_log_loss():
    outcomes = {
        "H": ll.Outcome(count="won", points=(1, 0)),
        "A": ll.Outcome(count="lost", points=(0, 1)),
    }
    series = pd.DataFrame({"home": ["A", "A"], "away": ["B", "B"], "won": [3, 1], "lost": [1, 0]})
    track = ll.Model("result ~ strength(home, away)", outcomes).track(series, 0.1)
    close(track.history["rating"][:2], [0.1, -0.1])
    close(track.log_loss, (4 * np.log(2) + np.log1p(np.exp(-0.2))) / 5)


def seasons():
    matches = FOOTBALL.assign(season=np.arange(90) // 30, day=np.arange(90) // 2)
    matches.loc[10:, ["home", "away"]] = matches[["home", "away"]].replace("Team 5", "Late")
    matches.loc[45:, ["home", "away"]] = matches[["home", "away"]].replace("Team 6", "Promoted")
    return matches


@pytest.mark.parametrize("cut", [1, 7, 30, 50, 89])
@pytest.mark.parametrize(
    ("model", "step"),
    [
        (models.elo(weights="w"), ll.Step.shrinking(0.4, 0.05)),
        (models.elo_goal_difference(), None),
        (models.least_squares(), ll.Step.exact(8)),
        (models.markov(), 0.1),
    ],
)
def test_continuing_gives_the_numbers_of_one_run(model, step, cut):
    matches, options = (
        seasons(),
        {"season": "season", "shrink": 0.3, "newcomer": -0.4, "time": "day"},
    )
    whole = model.track(matches, step, **options)
    first = pickle.loads(pickle.dumps(model.track(matches[:cut], step, **options)))
    joined = first.update(matches[cut:])
    pd.testing.assert_frame_equal(joined.history, whole.history, rtol=0, atol=1e-13)
    close(joined.ratings, whole.ratings.to_dict(), 1e-13)
    close(joined.forecasts, whole.forecasts, 1e-13)
    close([joined.log_loss, joined.rmse], [whole.log_loss, whole.rmse], 1e-13)
    close(model.track(matches[cut:], start=first).forecasts, whole.forecasts[cut:], 1e-13)


def test_continuing_keeps_what_transforms_learned():
    model = CASES["covariates"][0]
    fit = model.fit(FOOTBALL)
    joined = model.track(FOOTBALL[:89], params=fit).update(FOOTBALL[89:])
    close(joined.forecasts, model.track(FOOTBALL, params=fit).forecasts, 1e-13)
    close(model.track(FOOTBALL[80:], 0, fit, fit).forecasts, fit.predict()[80:])


def test_shrinkage_and_newcomers():
    matches = games("A-B 1-0", "A-C 1-0", season=[1, 2])
    track = models.elo().track(matches, 1, season="season", shrink=0.2, newcomer=-1)
    close(track.history["before"], [0, 0, 0.4, -1])
    close(track.ratings["B"], -0.4)
    close(track.predict({"home": ["B"], "away": ["New"]}).H, 1 / (1 + np.exp(-0.6)))
    with pytest.raises(ll.DataError, match="no strength for 'New'"):
        models.elo().track(matches).predict({"home": ["B"], "away": ["New"]})


def test_start_keeps_idle_items_and_a_fixed_strength_stays():
    model = models.elo(constrain={"strength[B]": 1.0})
    track = model.track(games("A-B 1-0"), start={"A ": 1, "Idle": 3})
    close(track.ratings, {"A": 1.05, "B": 1, "Idle": 3})


def test_params_never_set_the_strengths():
    fit = models.davidson().fit(FOOTBALL)
    for params in (fit, fit.params):
        close(fit.model.track(FOOTBALL[:1], params=params).history["before"], 0)


def test_a_shrinking_step():
    track = models.least_squares().track(
        games("A-B 1-0", "A-C 1-0"), ll.Step.shrinking(0.4, 0.2, 1)
    )
    close(track.ratings, {"A": 0.4 + 0.3 * 0.6, "B": -0.4, "C": -0.4 * 0.6})


def test_the_default_step_suits_rugby():
    model, matches = models.rugby(), data("rugby/premiership.csv")
    earlier, later = matches[matches.season < "2016"], matches[matches.season >= "2016"]
    options = {"params": model.fit(earlier), "season": "season", "shrink": 1}
    default, *others = (
        model.track(later, step, **options).log_loss for step in (None, 0, 0.006, 0.1)
    )
    assert default < min(others)


def test_time_orders_matches_and_forecasts_keep_the_datas_order():
    dated = FOOTBALL.assign(date=pd.date_range("2024-01-01", periods=90).strftime("%d/%m/%Y"))
    shuffled = dated.sample(frac=1, random_state=0)
    kept = shuffled.copy()
    expected, track = models.elo().track(dated), models.elo().track(shuffled, time="date")
    pd.testing.assert_frame_equal(track.forecasts, expected.forecasts.loc[shuffled.index])
    assert track.history["match"].tolist() == expected.history["match"].tolist()
    pd.testing.assert_frame_equal(shuffled, kept)
    # The earlier dates settle how to read these.
    later = games("A-B 1-1", date=["02/05/2024", "05/04/2024"])
    assert track.update(later).history["match"].tolist()[-4:] == [1, 1, 0, 0]
    with pytest.raises(ll.DataError, match="before the last match already tracked in row 0"):
        track.update(dated[:1])


def test_fixtures_are_counted_and_move_nothing():
    matches = FOOTBALL.assign(**FOOTBALL[["home_score", "away_score"]][:80])
    track = models.elo().track(matches)
    close(track.ratings, models.elo().track(FOOTBALL[:80]).ratings)
    assert "10 fixtures to come" in track.summary()


def dates(*values, **options):
    return (
        read_times(Table.of({"date": list(values)}), "date", **options)
        .astype("M8[D]")
        .astype(str)
        .tolist()
    )


def test_dates():
    assert dates("13/08/05", "16-08-2014", "08/09/2015") == [
        "2005-08-13",
        "2014-08-16",
        "2015-09-08",
    ]
    assert dates("8/13/99 15:00", "2024-02-01", "3 May 2020") == [
        "1999-08-13",
        "2024-02-01",
        "2020-05-03",
    ]
    assert dates("01/02/2024", "01/03/2024") == ["2024-02-01", "2024-03-01"]
    assert dates("01/02/2024", "02/01/2024", dayfirst=False) == ["2024-01-02", "2024-02-01"]


def test_the_dates_of_the_premier_league():
    epl = data("football/epl.csv")
    times = pd.Series(read_times(Table.of(epl), "Date"))
    assert ((times - pd.DateOffset(months=7)).dt.year == epl.Season.str[:4].astype(int)).all()


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["01/02/2024", "02/01/2024"], {}, "dayfirst=True or dayfirst=False"),
        (["13/02/2024", "02/13/2024"], {}, "in row 1, month first, but .* day first"),
        (["13/02/2024"], {"dayfirst": False}, "not a date"),
        (["2024-01-01", "2024-13-01"], {}, "in row 1, which is not a date"),
        (["2024-01-01", "soon"], {}, "'soon'"),
        (["2024-01-01", None], {}, "blank in row 1"),
    ],
)
def test_bad_dates(values, options, message):
    with pytest.raises(ll.DataError, match=message):
        dates(*values, **options)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (models.davidson(), {}, "needs values for 'draw'"),
        (models.davidson(), {"params": {"drew": 1}}, "Did you mean 'draw'"),
        (models.davidson(), {"params": {"draw": -np.inf}}, "no finite value for 'draw'"),
        (models.elo(), {"step": -1}, "step is -1"),
        (models.elo(), {"step": "fast"}, "'exact'"),
        (models.elo(), {"step": lambda own, other: -own}, "step rule"),
        (models.elo(), {"shrink": 0.5}, "season="),
        (models.elo(), {"season": "pitch"}, "goes back to 'g' in row 3"),
        (models.elo(), {"passes": 0}, "passes is 0"),
        (models.elo(), {"start": {"Nobody": 1}}, "none of the items"),
        (models.elo(), {"start": {"Team 1": 0, "team 2": 1}}, "only in case"),
        (models.elo(), {"start": {"Team 1": np.inf}}, "no finite value for 'Team 1'"),
        (models.elo(), {"start": [1, 2]}, "map items to ratings"),
        (models.markov(), {"step": 1.5}, "smaller step"),
        (models.least_squares(), {"step": 1e12}, "smaller step"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(ll.LoglinError, match=message):
        model.track(FOOTBALL, **options)


def test_small_runs_load_neither_numba_nor_matplotlib():
    code = (
        "import sys, loglin as ll; ll.models.elo().track(ll.datasets.simulate_season());"
        "assert not {'numba', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
