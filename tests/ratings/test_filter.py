"""The filter and its tuning, against filters written out match by match."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import optimize
from scipy.special import expit, ndtr
from support import averaged, close, data

import loglin as ll

WINS = ll.models.bradley_terry().outcomes
GAMES = ll.datasets.simulate_season(5, 120, sport="win_loss", spread=1)
GAMES["date"] = pd.Timestamp("2020") + pd.to_timedelta(GAMES.index // 2 * 20, "D")
GAMES["surface"] = np.where(GAMES.index % 3, "clay", "grass")
GAMES["lead"] = np.random.default_rng(0).normal(2 * GAMES.home_score - 1)
WALK = ll.models.dynamic(sd=0.5, start=0.8)
LINES = (
    "strength[i] ~ RandomWalk(i, date, sd=0.5, start=0.8); P(result = A) = rest; P(result = H) ="
)


def by_hand(link):
    """Each side's exact moments given the result. It gives the forecasts, means and variances."""
    mean, variance, last, forecasts = {}, {}, {}, []
    for match in GAMES.itertuples():
        for team in (match.home, match.away):
            gap = (match.date - last.get(team, match.date)).days / 365.25
            variance[team], last[team] = variance.get(team, 0.64) + 0.25 * gap, match.date
        m = mean.setdefault(match.home, 0) - mean.setdefault(match.away, 0)
        s, sign = variance[match.home] + variance[match.away], 2 * match.home_score - 1
        mass, one, two = (averaged(lambda x: x**k * link(sign * x), m, s) for k in range(3))  # noqa: B023
        forecasts.append(averaged(link, m, s))
        for team, side in ((match.home, 1), (match.away, -1)):
            share = variance[team] / s
            mean[team] += side * share * (one / mass - m)
            variance[team] -= share**2 * (s - two / mass + (one / mass) ** 2)
    return forecasts, pd.Series(mean), pd.Series(variance)


@pytest.mark.parametrize(
    ("model", "link"),
    [(WALK, expit), (ll.Model(f"{LINES} Phi(strength[home] - strength[away])", WINS), ndtr)],
)
def test_it_matches_the_moments_of_each_match(model, link):
    track, (forecasts, mean, variance) = model.track(GAMES), by_hand(link)
    last = track.history.groupby("item").last().loc[mean.index]
    close(track.forecasts["H"], forecasts, 1e-5)
    close([last["rating"], last["se"] ** 2], [mean, variance], 1e-4)


def test_a_normal_margin_makes_kalmans_filter():
    """With one effect that matters, no covariance is dropped."""
    rows = GAMES.assign(home="A", away="B")
    lines = (
        "lead ~ 0 + Reverting(1, date, sd=2, half_life=100) + Random(strength(home, away), sd=1e-6)"
    )
    track = ll.Model(lines, family="gaussian", random={"dispersion": 1.5}).track(rows)
    days = (rows.date - rows.date[0]).dt.days.to_numpy()
    kernel = 4 * 2 ** (-np.abs(np.subtract.outer(days, days)) / 100)
    for k in (1, 50, 119):
        gain = np.linalg.solve(kernel[:k, :k] + 1.5 * np.eye(k), kernel[k, :k])
        close(track.forecasts.iloc[k], gain @ rows.lead[:k], 1e-7)


RICH = ll.Model(
    "result ~ RandomWalk(strength(home, away), date, sd=0.3, start=0.5)"
    " + Reverting(strength(home, away), date, sd=0.4, half_life=60)"
    " + Random(strength(home, away):surface, sd=0.3)",
    WINS,
)


@pytest.mark.parametrize("model", [WALK, RICH])
def test_updating_gives_one_run_and_a_forecast_is_the_next_matchs(model):
    whole, early = model.track(GAMES), model.track(GAMES[:3])
    later = pickle.loads(pickle.dumps(early)).update(GAMES[3:])
    close(later.forecasts, whole.forecasts.to_numpy())
    close(later.strengths().loc[whole.strengths().index], whole.strengths().to_numpy())
    close(model.track(GAMES[:100]).predict(GAMES[100:101]), whole.forecasts[100:101], 1e-6)


def test_the_compiled_loop_is_the_same():
    pytest.importorskip("numba")
    close(*(RICH.track(GAMES, compiled=each).forecasts.to_numpy() for each in (True, False)))


@pytest.mark.parametrize("how", ["fit", "track"])
def test_forecasts_widen_and_take_newcomers(how):
    result = getattr(WALK, how)(GAMES)
    ahead = {"home": "Team 1", "away": "Team 5", "date": pd.to_datetime(["2024", "2030", "2070"])}
    found = result.predict(ahead, se=True)
    assert (np.diff(abs(found["estimate"]["H"] - 0.5)) < 0).all()
    assert (np.diff(found["se"]["H"]) > 0).all()
    own = result.strengths().loc["Team 1"]
    right = averaged(expit, own["estimate"], own["se"] ** 2 + 0.64)
    close(result.predict({"home": ["Team 1"], "away": ["New"]})["H"], [right], 1e-6)


def test_a_fixed_newcomer_can_be_left_blank():
    fit, fixtures = (
        ll.models.bradley_terry().fit(GAMES),
        {"home": "Team 1", "away": ["New", "Team 2"]},
    )
    found = fit.predict(fixtures, unknown="nan")
    assert found.iloc[0].isna().all()
    close(found.iloc[1, 0], expit(fit.contrast("Team 1", "Team 2").estimate))


def test_tuning_finds_the_best_forecasts():
    games = ll.datasets.simulate_season(12, 500, sport="win_loss", spread=1)
    games = pd.concat(
        [games[:250], games[250:].replace({"Team 01": "Team 12", "Team 12": "Team 01"})]
    )
    games["date"] = games.index / 100
    tuned, elo = ll.models.dynamic().tune(games), ll.models.elo().tune(games)
    for factor in (0.8, 1.25):
        for name, value in tuned.random.items():
            other = tuned.replace(random=tuned.random | {name: value * factor})
            assert other.track(games).log_loss > tuned.track(games).log_loss
        assert elo.track(games, step=elo.step * factor).log_loss > elo.track(games).log_loss


def test_a_walk_forecasts_tennis_as_the_independent_prototype_did():
    pytest.importorskip("numba")
    matches = data("tennis/singles.csv").rename(columns={"winner": "home", "loser": "away"})
    matches = matches.assign(home_score=1, away_score=0, date=pd.to_datetime(matches.date))
    is_test = matches.date >= "2018"
    track = ll.models.dynamic().tune(matches[~is_test]).track(matches)
    close(-np.log(track.forecasts["H"][is_test]).mean(), 0.6264, 1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ll.models.dynamic().track(GAMES), r"model.tune\(data\)"),
        (lambda: WALK.track(GAMES, step=0.1), "Leave out step="),
        (lambda: WALK.track(GAMES.assign(date=GAMES.date.mask(GAMES.index == 7))), "row 7"),
        (lambda: WALK.fit(GAMES.assign(date=GAMES.date.mask(GAMES.index == 7))), "row 7"),
        (lambda: WALK.track(GAMES[50:]).update(GAMES[:10]), "before|goes back"),
        (
            lambda: ll.Model(
                "result ~ Random(strength(home, away), cov=K, sd=1)",
                WINS,
                context={"K": (np.eye(5), sorted(set(GAMES.home)))},
            ).track(GAMES),
            "no covariance between two items",
        ),
        (
            lambda: ll.models.dynamic(advantage=True).tune(
                GAMES.assign(home_score=1, away_score=0)
            ),
            "never wins",
        ),
    ],
)
def test_slips_name_their_cure(call, message):
    with pytest.raises(ll.LoglinError, match=message):
        call()


def test_paths_have_bands():
    axes = pytest.importorskip("matplotlib.figure").Figure().add_subplot()
    fit = WALK.fit(GAMES)
    last = fit.history.query("item == 'Team 1'").iloc[-1]
    close(last[["rating", "se"]], fit.strengths(at={"date": last.time}).loc["Team 1"][:2], 1e-7)
    assert len(ll.plot.rating_paths(fit, ax=axes).collections) >= 5


def test_a_vague_start_settles():
    vague = ll.models.dynamic(sd=0.1, start=10)
    assert vague.track(GAMES).ratings.corr(vague.fit(GAMES).strengths()["estimate"]) > 0.8
    errors = vague.fit(GAMES).predict({"home": ["Team 1"], "away": ["New"]}, se=True)["se"]
    assert 0.4 < errors.iloc[0, 0] < 0.5


def test_a_rout_moves_two_rates_near_their_mode_and_scores_are_drawn_with_the_doubt():
    lines = """
        attack[team] ~ Random(team, sd=0.5)
        P(score) = poisson(x, 1.6 * exp(attack[home])) * poisson(y, 1.6 * exp(attack[away]))
    """
    model = ll.Model(lines, ll.Counts("score", x="home_score", y="away_score"))
    rout = pd.DataFrame({"home": ["a"], "away": "b", "home_score": 9, "away_score": 0})
    track = model.track(rout)
    rates = track.params.to_numpy()
    modes = [optimize.brentq(lambda u: y - 1.6 * np.exp(u) - 4 * u, -9, 9) for y in (9, 0)]  # noqa: B023
    close(rates, modes, 0.05)  # The last step is a single one.
    variance = track.strengths()["se"].iloc[0] ** 2
    mean, drawn = 1.6 * np.exp(rates[0] + variance / 2), track.simulate(6000)["x"]
    close([drawn.mean(), drawn.var()], [mean, mean + mean**2 * np.expm1(variance)], 0, 0.06)


def test_a_distant_forecast_with_two_channels_is_that_of_simulation():
    season = ll.datasets.simulate_season(4, 60, sport="football").assign(t=np.arange(60) // 20)
    formula = "result ~ RandomWalk(strength(home, away), t, sd=0.3, start=0.3) + draw"
    fit = ll.models.league().replace(formula=formula).fit(season)
    fixture = season[:1].assign(t=60)
    drawn = fit.simulate(200_000, fixtures=fixture)["result"].value_counts(normalize=True)
    close(fit.predict(fixture).iloc[0][drawn.index], drawn, 0.004)


def test_a_filter_does_not_answer_for_the_past():
    games = ll.datasets.simulate_season(4, 40, sport="win_loss").assign(t=np.arange(40) // 10)
    track = ll.models.dynamic("t", sd=0.3, start=0.5).track(games)
    assert len(track.predict(games[30:])) == 10
    for ask in (
        track.predict,
        track.simulate,
        lambda: track.strengths(at={"t": 2}),
        lambda: track.table({"t": 2}),
    ):
        with pytest.raises(ll.DataError, match="t is before the filter's last match"):
            ask()


def test_a_block_that_was_tuned_to_inform_is_not_forecast():
    games = ll.datasets.simulate_season(5, 60, sport="football")
    lines = "lead ~ Random(difference(home, away)); P(result) = ordered(lead); margin = lead"
    blocks = [ll.models.davidson().layout.blocks[0], ll.Number("margin", "home_score - away_score")]
    track = ll.Model(lines, blocks).tune(games).track(games)
    assert list(track.simulate()) == ["result"]
    with pytest.raises(ll.ModelError, match="margin only informs"):
        track.predict(block="margin")


def test_a_contrast_grows_less_sure_as_the_walks_do():
    games = ll.datasets.simulate_season(4, 40, sport="win_loss").assign(t=np.arange(40) // 10)
    track = ll.models.dynamic("t", sd=0.3, start=0.5).track(games)
    now, later = (track.contrast("Team 1", "Team 2", at=at) for at in (None, {"t": 8}))
    close([later.estimate, later.se**2], [now.estimate, now.se**2 + 2 * 5 * 0.3**2])
    chance = track.contrast("Team 1", "Team 2", scale="probability")
    close(chance.conf_int(), 1 / (1 + np.exp(-np.array(now.conf_int()))))
    ax = ll.plot.strengths(track, Figure().subplots(), items=["Team 2"], at={"t": 8})
    own = track.strengths(at={"t": 8}).loc["Team 2"]
    close(
        ax.collections[0].get_segments()[0][:, 0],
        own.estimate + own.se * np.array([-1.96, 1.96]),
        1e-4,
    )
