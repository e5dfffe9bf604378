"""Scoring rules, and models compared out of sample."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import close, games

import loglin as ll
from loglin.evaluation import scores

rugby = ll.models.rugby
SEASON = ll.datasets.simulate_season(8, seed=3)
FIXED = {"prior": 2, "constrain": {"draw": -2}}


def test_scores_by_hand():
    forecast, observed = (
        np.array([[0.5, 0.3, 0.2]] * 3),
        np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0]]),
    )
    close(scores.log_loss(forecast, observed), -np.log([0.5, 0.3, 0.15**0.5]))
    close(scores.brier(forecast, observed), [0.38, 0.78, 0.58])
    close(scores.ranked_probability(forecast, observed), [0.145, 0.145, 0.145])
    close(scores.ranked_probability(forecast[:1], np.array([[0, 0, 1]])), [(0.25 + 0.64) / 2])
    assert list(scores.log_loss(np.array([[1.0, 0]] * 2), np.eye(2))) == [0, np.inf]


def test_the_paired_error_is_that_of_the_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 30))
    difference, error = scores.mean_with_error(first - second, np.ones(30), np.ones(30))
    close(difference / error, stats.ttest_rel(first, second).statistic)


def test_leaving_one_out_by_hand():
    result = ll.cross_validate(ll.models.bradley_terry(), games("A-B 3-2"), folds=5)
    close(result.scores["log_loss", "model"], -np.log([2 / 4] * 3 + [1 / 4] * 2))
    close(result.scores["brier", "model"], [0.5] * 3 + [2 * 0.75**2] * 2)


def test_rolling_scores_are_those_of_a_fit_to_the_past():
    models = {name: rugby(bonus=name, **FIXED) for name in ("opposed", "independent")}
    dated = SEASON.assign(date=pd.date_range("2020-01-01", periods=56).astype(str))
    result = ll.cross_validate(models, dated.sample(frac=1, random_state=0), 2, rolling="date")
    assert sorted(result.scores.index) == list(range(28, 56))
    totals = {}
    for name, model in models.items():
        totals[name] = 0
        for start in (28, 42):
            # The likelihood of the next matches, with every parameter fixed at the past's.
            past, coming = model.fit(SEASON[:start]), SEASON[start : start + 14]
            teams = {f"strength[{team}]" for team in [*coming.home, *coming.away]}
            fixed = past.params[[k for k in past.params.index if "[" not in k or k in teams]]
            totals[name] -= model.replace(constrain=fixed).fit(coming).llf
    losses = result.table.loc["log_loss"]
    close(losses["mean"] * 28, totals)
    close(losses.loc["independent", "difference"], (totals["independent"] - totals["opposed"]) / 28)
    close(
        losses.loc["independent", "difference_se"],
        result.scores["log_loss"].diff(axis=1).iloc[:, 1].sem(),
    )


def test_matches_of_one_day_are_not_forecast_from_each_other():
    matches = games("A-B 1-1", "A-B 2-0", day=[1, 1, 2, 2])
    result = ll.cross_validate(ll.models.bradley_terry(), matches, rolling="day")
    close(result.scores["log_loss", "model"], [np.log(2)] * 2)


def test_any_two_models_compare_on_the_winner():
    models = {"joint": rugby(bonus="by_winner", **FIXED), "league": ll.models.league(**FIXED)}
    with pytest.raises(ll.ModelError, match="on='winner'"):
        ll.cross_validate(models, SEASON)
    result = ll.cross_validate(models, SEASON, 1, rolling=True, on="winner")
    chances = models["joint"].fit(SEASON[:28]).predict(SEASON[28:])
    by_winner = [chances.filter(like=word).sum(axis=1) for word in ("_win", "draw", "_loss")]
    happened = np.choose(1 - np.sign(SEASON.home_score - SEASON.away_score)[28:], by_winner)
    close(result.scores["log_loss", "joint"], -np.log(happened))


def test_blocks_are_crossed_to_compare_bonuses_alone():
    models = {name: rugby(bonus=name, **FIXED) for name in ("opposed", "independent")}
    on = ["bonus", "home_bonus", "away_bonus"]
    losses = ll.cross_validate(models, SEASON, 1, rolling=True, on=on).scores["log_loss"]
    opposed, independent = (model.fit(SEASON[:28]) for model in models.values())
    coming, rows = SEASON[28:], np.arange(28)
    home, away = ((coming[f"{side}_tries"] < 4) * 1 for side in ("home", "away"))
    together = opposed.predict(coming, "bonus").to_numpy()[rows, 2 * home + away]
    apart = independent.predict(coming, "home_bonus").to_numpy()[rows, home]
    apart *= independent.predict(coming, "away_bonus").to_numpy()[rows, away]
    close(losses, -np.log([together, apart]).T)


def test_what_cannot_be_scored_is_reported():
    matches = SEASON.astype({"home_tries": float}).rename(columns={"away": "Guest"})
    matches.loc[50, "home_tries"], matches.loc[51, "Guest"] = np.nan, "Newcomer"
    options = {"rolling": True, "columns": {"away": "Guest"}}
    result = ll.cross_validate(rugby(**FIXED), matches, 2, **options)
    assert result.unscored.to_dict() == {
        50: "its outcome is not fully known",
        51: "a model has no forecast of it",
    }
    assert len(result.scores) == 26 and "Left out where" in result.summary()
    assert list(
        ll.cross_validate(rugby(**FIXED), matches, 2, on="result", **options).unscored.index
    ) == [51]


def test_an_impossible_outcome_has_infinite_loss():
    result = ll.cross_validate(ll.models.bradley_terry(), games("A-B 3-1"), 4)
    assert result.table.loc[("log_loss", "model"), "mean"] == np.inf
    assert np.isfinite(result.table.loc["brier"]).all(axis=None) and "infinite" in result.summary()


def test_seasons_are_fitted_apart_and_numbers_have_squared_errors():
    matches = games("A-B 4-0", margin=[1, 3, 10, 20], season=[1, 1, 2, 2])
    model = ll.Model("margin ~ strength(home, away)", family="gaussian")
    close(
        ll.cross_validate(model, matches, by="season").scores["squared_error", "model"],
        [4, 4, 100, 100],
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "from 2 up"),
        ({"rolling": True, "burn_in": 1}, "between 0 and 1"),
        ({"rolling": "date"}, "not a date"),
        ({"on": ["bonus", "tries"]}, "No model has a block 'tries'"),
        ({"on": "tries"}, "no block 'tries'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ll.LoglinError, match=message):
        ll.cross_validate(rugby(), SEASON.assign(date="soon"), **options)


def test_the_limit_on_refits_counts_every_model():
    models = {k: ll.models.bradley_terry(prior=k) for k in range(1, 31)}
    with pytest.raises(ll.LimitError, match="6,000 fits"):
        ll.cross_validate(models, games("A-B 100-100"), folds=200)
