from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from support import close, games

import loglin as ll

BT = ll.models.bradley_terry(weights="w")
DAYS = ["2024-01-01", "2024-01-11", "2024-01-21"]


@pytest.mark.parametrize("half_life", [10, timedelta(10), np.timedelta64(240, "h")])
@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        ["01/01/2024", "11 Jan 2024", "21/01/24"],
        [date.fromisoformat(day) for day in DAYS],
        np.array(DAYS, "datetime64[D]"),
        pd.to_datetime(DAYS, utc=True),
        pd.Categorical(DAYS),
    ],
)
def test_dates_halve_each_half_life(times, half_life):
    close(ll.decay_weights(times, half_life), [0.25, 0.5, 1])


@pytest.mark.parametrize("dtype", ["uint8", "Int64", float, object, "category"])
def test_numbers_keep_their_index_and_later_ones_count_for_nothing(dtype):
    weights = ll.decay_weights(pd.Series([5, 1, 3], [7, 7, 2], dtype), 2, now=3)
    close(weights, [0, 0.5, 1])
    assert weights.index.tolist() == [7, 7, 2]


@pytest.mark.parametrize("now", ["2024-01-11", date(2024, 1, 11), np.datetime64("2024-01-11")])
def test_a_reference_date(now):
    close(ll.decay_weights([*DAYS, None, ""], 10, now=now), [0.5, 1, 0, np.nan, np.nan])


def test_extreme_half_lives_and_no_times():
    close(ll.decay_weights([0, 1, 1e6], 1e-3, now=1), [0, 1, 0], 1e-300)
    close(ll.decay_weights([0, 1, 2], np.inf, now=1), [1, 1, 0])
    assert ll.decay_weights([None], 1, now="2024-01-01").isna().all()
    assert ll.decay_weights([], 1).empty


def test_the_order_of_day_and_month_is_never_guessed():
    unclear = ["01/02/2024", "01/03/2024"]
    with pytest.raises(ll.DataError, match="dayfirst=True"):
        ll.decay_weights(unclear, 1)
    with pytest.raises(ll.DataError, match=r"'now'.*dayfirst=True"):
        ll.decay_weights(DAYS, 1, now="01/02/2024")
    close(ll.decay_weights(unclear, 29, dayfirst=True), [0.5, 1])
    close(ll.decay_weights(unclear, 1, dayfirst=False), [0.5, 1])


@pytest.mark.parametrize(
    ("times", "half_life", "now", "message"),
    [
        *[(DAYS, bad, None, "positive number") for bad in (0, -1, np.nan, "6m", True, None)],
        ("date", 1, None, "column of dates"),
        ([1, 2], timedelta(1), None, "must be numbers"),
        ([1, 2], 1, "2024-01-01", "must be numbers"),
        ([1, np.inf], 1, None, "infinite"),
        (DAYS, 1, 2024, "not a date"),
        (DAYS, 1, "", "must be a date"),
        ([True, False], 1, None, "not a date"),
        (["2024-01-01", "soon"], 1, None, "not a date"),
        (pd.to_datetime(DAYS, utc=True), 1, "2024-01-01", "time zone"),
    ],
)
def test_bad_input(times, half_life, now, message):
    with pytest.raises(ll.LoglinError, match=message):
        ll.decay_weights(times, half_life, now=now)


def test_a_fit_ignores_later_matches_and_keeps_its_fixtures():
    rows = games("A-B 3-2", "A-B 2-0", time=range(7))
    fixtures = pd.DataFrame({"home": "A", "away": "B", "time": [9, np.nan]})
    table = pd.concat([rows, fixtures], ignore_index=True)
    fit = BT.fit(table.assign(w=ll.decay_weights(table["time"], 2, now=4)))
    close(fit.params, BT.fit(rows[:5].assign(w=0.5 ** (np.arange(4, -1, -1) / 2))).params)
    assert "2 fixtures to come" in fit.summary()
    with pytest.raises(ll.DataError, match="weight is missing"):
        BT.fit(rows.assign(w=ll.decay_weights([None, *range(6)], 2)))


def test_errors_are_those_of_a_weighted_proportion():
    """The model's count a weight as that many matches; robust ones, as one match's influence."""
    won = np.random.default_rng(0).random(4000) < 0.6
    w = ll.decay_weights(range(4000), 300)
    rows = pd.DataFrame(
        {"home": "A", "away": "B", "home_score": won * 1, "away_score": 0.5, "w": w}
    )
    share = np.average(won, weights=w)
    information = w.sum() * share * (1 - share)
    decaying = BT.replace(weights=None, influence="w")
    model, robust = (decaying.fit(rows, cov=cov).contrast("A", "B") for cov in ("model", "hc0"))
    close([model.estimate, model.se], [logit(share), information**-0.5])
    close(robust.se, np.linalg.norm(w * (won - share)) / information)
    # Over many half-lives, the squared weights sum to half of what the weights do.
    close(model.se / robust.se, np.sqrt(2), 0.05)


def test_a_far_fixture_does_not_hand_the_say_to_the_prior():
    rows = games("A-B 3-2", "A-B 2-0", time=range(7))
    table = pd.concat(
        [rows, pd.DataFrame([{"home": "A", "away": "B", "time": 30}])], ignore_index=True
    )
    model = ll.models.bradley_terry(prior=1, influence="w")
    faded = table.assign(w=ll.decay_weights(table["time"], 2))
    postponed = pd.concat([faded, faded[-1:].assign(w=1e-6)]).sort_values("away_score")
    for own in (postponed, faded.assign(w=faded["w"] / 2)):
        with pytest.raises(ll.DataError, match="Every result has faded"):
            model.fit(own)
    for use in (model.fit, BT.fit, lambda own: ll.compare_ratings({"bt": model}, own)):
        with pytest.raises(ll.DataError, match=r"Every result has faded.*times of the results"):
            use(faded)
    cured = table.assign(w=ll.decay_weights(table["time"].where(table["home_score"].notna()), 2))
    close(model.fit(cured).params, model.fit(cured[:7]).params)
    bare = model.replace(prior=0)
    close(*(bare.fit(own).contrast("A", "B").estimate for own in (faded, cured)))


@pytest.mark.parametrize("wait", [0, 3])
def test_a_backtest_counts_decay_from_the_end_of_each_fold(wait):
    rows = games("A-B 3-1", "B-C 2-1", "A-C 1-1", "A-B 1-2", time=range(12))
    model = ll.models.bradley_terry(prior=1, influence="w")
    decayed = rows.assign(w=ll.decay_weights(rows["time"], 2, now=11 + wait))
    found = ll.cross_validate({"bt": model}, decayed, rolling="time", folds=6, burn_in=0.5)
    for k in range(6, 12):
        past = rows[:k].assign(w=ll.decay_weights(rows["time"][:k], 2, now=k - 1 + wait))
        chances = model.fit(past).predict(rows[k : k + 1]).to_numpy()[0]
        lost = int(rows["home_score"][k] < rows["away_score"][k])
        close(found.scores["log_loss", "bt"][k], -np.log(chances[lost]))


@pytest.mark.parametrize(("usual", "last"), [(0.25, 0.25), (1, 5), (3, 50)])
def test_a_backtest_leaves_influences_that_have_not_faded(usual, last):
    rows = games(
        "A-B 3-1", "B-C 2-1", "A-C 1-1", "A-B 1-2", time=range(12), w=[usual] * 11 + [last]
    )
    model = ll.models.bradley_terry(prior=1, influence="w")
    found = ll.cross_validate({"bt": model}, rows, rolling="time", folds=6)
    close(found.scores["log_loss", "bt"][11], -np.log(model.fit(rows[:11]).predict(rows)["A"][11]))


def test_influence_leaves_no_information_criterion():
    fit = BT.replace(weights=None, influence="w").fit(games("A-B 3-2", w=0.5))
    assert np.isnan([fit.aic, fit.bic]).all()
    assert "AIC" not in fit.summary()


def test_beside_a_prior_no_error_is_below_the_models():
    fit = ll.models.bradley_terry(prior=1, influence="w").fit(games("A-B 6-0", w=0.5))
    gap = fit.contrast("A", "B")
    won, prior = 1 / (1 + np.exp(-gap.estimate)), 1 / (1 + np.exp(-gap.estimate / 2))
    close(gap.se, (3 * won * (1 - won) + prior * (1 - prior)) ** -0.5)
