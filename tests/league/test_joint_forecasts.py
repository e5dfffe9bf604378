"""Joint forecasts keep each block's probabilities, and take their association from the matches."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, softmax
from support import close, games, league_season

import loglin as ll
from loglin.contests.responses import draw_outcomes
from loglin.league import association
from loglin.league.association import Association, draw_endings, ending_probabilities
from loglin.league.endings import Endings

SEASON = ll.datasets.simulate_season(8, seed=3)
# As in real rugby, a side that is well beaten has no try bonus, and one far ahead has.
LEAD = SEASON.home_score - SEASON.away_score
SEASON["home_tries"] = SEASON.home_tries.mask(LEAD < -7, 0).mask(LEAD > 15, 5)
SEASON["away_tries"] = SEASON.away_tries.mask(LEAD > 7, 0).mask(LEAD < -15, 5)
RUGBY = ll.models.rugby(prior=1)
RESULT = ll.Outcomes("result", {"H": (1, 0), "A": (0, 1)})
EXTRA = ll.Outcomes("extra", {"h": (1, 0), "a": (0, 1)})
TWO = ll.Model("result + extra ~ strength(home, away) + advantage()", [RESULT, EXTRA])


def joint(fit, fixtures=None):
    """Endings by fixtures, and the forecasts that they should keep."""
    endings, forecasts = Endings.of(fit.model.layout), fit._forecast(fixtures)[1]
    table = ending_probabilities(fit._fitted, endings, forecasts)
    return pd.DataFrame(table, endings.labels), forecasts


def plackett(p, q, odds):
    """The two by two table with these margins and this odds ratio, in closed form."""
    s = 1 + (p + q) * (odds - 1)
    both = (s - np.sqrt(s**2 - 4 * odds * (odds - 1) * p * q)) / (2 * (odds - 1))
    return np.array([both, p - both, q - both, 1 - p - q + both])


def simulated(odds, count, teams=6):
    rng = np.random.default_rng(0)
    home = rng.integers(teams, size=count)
    away = (home + rng.integers(1, teams, size=count)) % teams
    chance = expit(3 * (home - away) / teams + 0.2)
    ending = (plackett(chance, chance, odds).cumsum(axis=0) < rng.random(count)).sum(axis=0)
    outcomes = {"result": np.where(ending < 2, "H", "A"), "extra": np.where(ending % 2, "a", "h")}
    return pd.DataFrame({"home": home, "away": away} | outcomes)


def log_odds_ratio(table):
    return np.array([1, -1, -1, 1]) @ np.log(table.to_numpy())


def test_two_binary_blocks_against_the_closed_form():
    matches = simulated(4, 80)
    table, forecasts = joint(TWO.replace(prior=1).fit(matches))
    won, extra = (matches.result == "H").to_numpy(), (matches.extra == "h").to_numpy()

    def calibrated(p, seen):
        logits = np.log(p / (1 - p))
        return expit(logits + optimize.brentq(lambda c: (expit(logits + c) - seen).sum(), -5, 5))

    p, q = calibrated(forecasts[0], won), calibrated(forecasts[2], extra)

    def loss(log_odds):
        chances = plackett(p, q, np.exp(log_odds))[2 * ~won + ~extra, np.arange(80)]
        # The log odds ratio is a contrast of four log factors, each with Jeffreys's prior.
        return -np.log(chances).sum() - 4 * np.log(expit(log_odds / 4) * expit(-log_odds / 4)) / 2

    best = optimize.minimize_scalar(loss, bounds=(0.1, 5), options={"xatol": 1e-9}).x
    close(table, plackett(forecasts[0], forecasts[2], np.exp(best)), 1e-6)


@pytest.mark.parametrize("odds", [0.2, 1.0001, 6])
def test_a_known_association_is_found_and_strength_is_not_taken_for_it(odds):
    matches = simulated(odds, 40_000)
    close(log_odds_ratio(joint(TWO.fit(matches), matches[:3])[0]), np.log(odds), 0.1)


def test_a_sample_of_the_pairings_stands_for_many(monkeypatch):
    monkeypatch.setattr(association, "MOST_FITTED_CELLS", 0)
    matches = simulated(6, 40_000, teams=40)
    close(log_odds_ratio(joint(TWO.fit(matches), matches[:3])[0]), np.log(6), 0.12)


def conditional():
    size = {
        "big": ll.Outcome("abs(home_score - away_score) > 7", big=1),
        "small": ll.Outcome("abs(home_score - away_score) <= 7"),
    }
    late = {
        "many": ll.Outcome("home_tries + away_tries > 4", many=1),
        "few": ll.Outcome("home_tries + away_tries <= 4"),
    }
    blocks = [
        ll.models.league().layout.blocks[0],
        ll.Outcomes("size", size, given={"result": ["H", "A"]}),
        ll.Outcomes("tries", late, given={"size": "big"}),
        RUGBY.layout.blocks[1],
    ]
    terms = "strength(home, away) + draw + big + many + both + neither"
    return ll.Model(f"result + size + tries + bonus ~ {terms}", blocks, prior=1)


def always_given():
    extra = ll.Outcomes("extra", EXTRA.outcomes, given={"result": ["H", "A"]})
    return ll.Model(TWO.formula, [RESULT, extra])


FITS = {
    "rugby": lambda: RUGBY.fit(SEASON),
    "three_blocks": lambda: ll.models.rugby(bonus="independent", prior=1).fit(SEASON),
    "conditional": lambda: conditional().fit(SEASON),
    "always_given": lambda: always_given().fit(simulated(4, 200)),
    "blanks": lambda: RUGBY.fit(SEASON.assign(home_tries=SEASON.home_tries[::2])),
    "limits": lambda: ll.models.rugby().fit(SEASON[:9]),
    "copies": lambda: TWO.fit(simulated(2, 3000).assign(extra=lambda m: m.result.str.lower())),
}


@pytest.mark.parametrize("name", FITS)
def test_tables_and_draws_keep_each_blocks_probabilities(name):
    fit = FITS[name]()
    layout, (table, forecasts) = fit.model.layout, joint(fit)
    endings = Endings.of(layout)
    close(endings.includes.T @ table.to_numpy(), layout.unconditional(forecasts), 1e-12)
    assert table.min(axis=None) >= 0
    assert np.abs(table - endings.probabilities(forecasts)).max(axis=None) > 0.01
    drawn = draw_endings(fit._fitted, forecasts[:, [1] * 100_000], np.random.default_rng(0))
    shares = (endings.rows[:, None] == drawn.T).all(axis=2).mean(axis=1)
    close(shares.sum(), 1)
    close(shares, table[1], 0.007)


@pytest.mark.parametrize("name", ["rugby", "conditional"])
def test_margins_are_exact_however_few_the_sweeps(name, monkeypatch):
    fit = FITS[name]()
    layout, found = fit.model.layout, Association.of(fit._fitted)
    monkeypatch.setattr(association, "MOST_SWEEPS", 1)
    monkeypatch.setattr(association, "MOST_DRAW_SWEEPS", 1)
    rng = np.random.default_rng(1)
    weights = np.exp(2 * rng.normal(size=(layout.size, 1)))
    forecasts = np.vstack([weights[b] / weights[b].sum() for b in layout.slices.values()])
    expected = layout.unconditional(forecasts)
    close(found.endings.includes.T @ found.probabilities(forecasts), expected, 1e-12)
    drawn = found.draw(fit.model.layout, np.tile(weights, 200_000), rng)
    close(np.bincount(drawn[drawn >= 0], minlength=layout.size) / 200_000, expected[:, 0], 0.004)


def test_an_undetermined_block_leaves_the_others_to_be_drawn():
    fitted = RUGBY.fit(SEASON)._fitted
    forecasts, endings = fitted.forecast(fitted.matches.inputs)[:, :3], Endings.of(RUGBY.layout)
    forecasts[5:, 0], forecasts[:, 1] = np.nan, np.nan
    drawn = draw_endings(fitted, forecasts, np.random.default_rng(0))
    assert (drawn >= 0).tolist() == [[True, False, True], [False, False, True]]
    close(ending_probabilities(fitted, endings, forecasts).sum(axis=0), [np.nan, np.nan, 1])
    assert draw_endings(fitted, forecasts[:, :0], np.random.default_rng(0)).shape == (2, 0)


@pytest.mark.parametrize("bonus", ["opposed", "independent"])
def test_without_an_advantage_the_order_of_the_sides_changes_nothing(bonus):
    def swap(rows):
        ends = ("", "_score", "_tries")
        names = {a + e: b + e for a, b in [("home", "away"), ("away", "home")] for e in ends}
        return rows.rename(columns=names)

    model = ll.models.rugby(bonus=bonus, advantage=None, prior=1)
    fit, relisted = model.fit(SEASON), model.fit(pd.concat([swap(SEASON[:25]), SEASON[25:]]))
    table = joint(fit, SEASON)[0]
    close(joint(relisted, SEASON)[0], table, 1e-6)
    close(np.sort(joint(fit, swap(SEASON))[0], axis=0), np.sort(table, axis=0), 1e-7)


def test_weights_shared_outcomes_and_unknown_blocks_count_as_in_the_fit():
    matches = simulated(4, 100)
    ties = matches[:20]
    outcomes = {k: ll.Outcome(f"side == '{k}'", o.points) for k, o in RESULT.outcomes.items()}
    shared = ll.Outcomes("result", outcomes, split={"side == 'T'": {"H": 0.5, "A": 0.5}})
    weighted = pd.concat([matches.assign(side=matches.result, w=1), ties.assign(side="T", w=2)])
    fit = ll.Model(TWO.formula, [shared, EXTRA], weights="w").fit(weighted)
    repeated = pd.concat([matches, ties.assign(result="H"), ties.assign(result="A")])
    close(joint(fit, matches)[0], joint(TWO.fit(repeated), matches)[0], 1e-6)

    apart = simulated(6, 40_000)
    apart.loc[apart.index % 2 == 0, "extra"] = None
    close(log_odds_ratio(joint(TWO.fit(apart), matches[:3])[0]), np.log(6), 0.15)


def assert_independent(fit, fixtures):
    table, forecasts = joint(fit, fixtures)
    close(table, Endings.of(fit.model.layout).probabilities(forecasts), 0)
    drawn = draw_endings(fit._fitted, forecasts, np.random.default_rng(0))
    close(drawn, draw_outcomes(fit.model.layout, forecasts, np.random.default_rng(0)), 0)


def test_one_block_and_counted_blocks_are_left_as_they_are():
    assert_independent(ll.models.rugby(bonus="by_result", prior=1).fit(SEASON), SEASON)
    matches = simulated(4, 200)
    counts = pd.get_dummies(matches, prefix="", prefix_sep="").groupby(["home", "away"]).sum()
    blocks = [
        ll.Outcomes(b.name, {k: ll.Outcome(None, o.points, count=k) for k, o in b.outcomes.items()})
        for b in (RESULT, EXTRA)
    ]
    assert_independent(ll.Model(TWO.formula, blocks).fit(counts.reset_index()), matches)


def test_a_dask_fit_has_the_association_if_its_matches_pool():
    matches = simulated(4, 400).assign(x=np.linspace(0, 1, 400))
    frame = pytest.importorskip("dask.dataframe").from_pandas(matches, 2)
    close(joint(TWO.fit(frame), matches)[0], joint(TWO.fit(matches), matches)[0], 1e-6)
    assert_independent(TWO.replace(formula=TWO.formula + " + advantage():x").fit(frame), matches)


def test_parameter_uncertainty_keeps_the_margins_and_the_association():
    # The points tell the ending: 2 for the result, and 1 for the extra.
    result = ll.Outcomes("result", {"H": (2, 0), "A": (0, 2)})
    endings = [("H", "h")] * 7 + [("H", "a")] * 2 + [("A", "h")] + [("A", "a")] * 3
    matches = pd.DataFrame(endings, columns=["result", "extra"]).assign(home="X", away="Y")
    fit = ll.Model("result + extra ~ strength(home, away)", [result, EXTRA]).fit(matches)
    coming, contrast = matches[["home", "away"]][:1], fit.contrast("X", "Y")
    lead = stats.norm(contrast.estimate, contrast.se).ppf((np.arange(2000) + 0.5) / 2000)
    p, q = (softmax([points * lead, 0 * lead], axis=0)[0] for points in (2, 1))
    odds = np.exp(log_odds_ratio(joint(fit, coming)[0])[0])
    gained = fit.simulate_table(coming, 200_000).points["X"] - fit.table().points["X"]
    shares = np.bincount(3 - gained.astype(int)) / 200_000
    close(shares, plackett(p, q, odds).mean(axis=1), 0.004)
    assert odds > 3


def test_a_wide_win_seldom_leaves_the_try_bonus_to_the_loser():
    fit = RUGBY.fit(league_season("premiership", "2016/17"))
    chance = fit.what_if("Bath", "Gloucester").xs("Bath", level="item").probability
    assert 0 < chance[["wide_win, away_only", "wide_loss, home_only"]].sum() < 0.03


def test_an_estimated_dispersion_gives_parameters_a_t_distribution():
    matches = games("A-B 6-0", margin=[3, 9, -2, 5, 12, 1])
    fit = ll.Model("margin ~ strength(home, away)", family="gaussian").fit(matches)
    gained = fit.simulate_table(matches[["home", "away"]].iloc[[0] * 60], 30_000).points["A"] - 28
    contrast, noise = fit.contrast("A", "B"), stats.norm(0, (fit.dispersion / 60) ** 0.5)
    error = stats.t(5, 0, contrast.se)
    beyond = 2 * error.expect(lambda x: noise.sf(3 * contrast.se - x))
    close((abs(gained / 60 - contrast.estimate) > 3 * contrast.se).mean(), beyond, 0.004)


def test_two_clusters_give_wild_parameters_but_whole_endings_or_a_refusal():
    fit = RUGBY.fit(SEASON, cluster=SEASON.index.to_numpy() % 2)
    gained = fit.simulate_table(SEASON[["home", "away"]][:1]).points.sum(axis=1)
    assert set(gained - fit.table().points.sum()) == {4, 5, 6, 7}
    counts = games("A-B 6-0", y=[3, 9, 2, 5, 12, 1], judge=[0, 0, 0, 1, 1, 1])
    fit = ll.Model("y ~ strength(home, away)", family="poisson").fit(counts, cluster="judge")
    with pytest.raises(ll.ModelError, match="uncertainty=False"):
        fit.simulate_table(counts[["home", "away"]])
