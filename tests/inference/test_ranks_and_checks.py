import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import close, games

import loglin as ll

BT = ll.models.bradley_terry()
SEASON = ll.datasets.simulate_season(8, seed=2)
MARGIN = ll.Outcomes(
    "margin",
    {
        "big": ll.Outcome("home_score - away_score > 12", (1, 0), big=1),
        "small": ll.Outcome("home_score - away_score <= 12"),
    },
    given={"result": ["H"]},
)
CONDITIONAL = ll.Model(
    "result + margin ~ strength(home, away) + draw + big", [*ll.models.league().outcomes, MARGIN]
)
LEAST_SQUARES = ll.Model(
    "I(home_score - away_score) ~ strength(home, away) + advantage()", family="gaussian"
)


@pytest.mark.parametrize("model", [ll.models.rugby(), CONDITIONAL, LEAST_SQUARES])
def test_errors_of_projected_points_match_finite_differences(model):
    fit = model.fit(ll.datasets.simulate_season(4, 200, seed=2))

    def projected(params):
        held = model.replace(constrain=params.to_dict()).fit(fit._fitted.matches.table.frame)
        return held.table()["projected"].sort_index()

    steps = 1e-5 * np.eye(len(fit.params))
    slopes = np.array([projected(fit.params + s) - projected(fit.params - s) for s in steps]) / 2e-5
    intervals = fit.projected_intervals().sort_index()
    close(
        intervals["se"], np.sqrt(np.diag(slopes.T @ fit.cov_params().to_numpy() @ slopes)), 0, 1e-6
    )
    assert (
        (intervals["lower"] < intervals["projected"])
        & (intervals["projected"] < intervals["upper"])
    ).all()


def test_two_teams_have_the_binomial_interval():
    expected = stats.logistic.cdf(stats.norm.interval(0.9, np.log(7 / 3), 2.1**-0.5))
    close(BT.fit(games("A-B 7-3")).projected_intervals(0.9).loc["A", ["lower", "upper"]], expected)


def test_rank_intervals_follow_tukeys_range():
    """In a balanced Gaussian round robin the largest difference has a studentised range."""
    fit = LEAST_SQUARES.fit(
        SEASON.assign(
            home_score=SEASON.home_score + 9 * (SEASON.home <= "Team 3"),
            away_score=SEASON.away_score + 9 * (SEASON.away <= "Team 3"),
        )
    )
    strength = fit.strengths()["estimate"]
    reach = (
        stats.studentized_range.ppf(0.95, 8, fit.df_resid)
        / np.sqrt(2)
        * fit.contrast("Team 1", "Team 2").se
    )
    gaps = np.subtract.outer(strength.to_numpy(), strength.to_numpy())
    together, each = (
        fit.rank_intervals().sort_index(),
        fit.rank_intervals(simultaneous=False).sort_index(),
    )
    close(together, np.c_[1 + (gaps < -reach).sum(axis=1), 8 - (gaps > reach).sum(axis=1)])
    assert (together["upper"] < 8).any()
    assert (each["lower"] >= together["lower"]).all() and (each["upper"] <= together["upper"]).all()


def test_an_infinite_strength_claims_no_certainty():
    fit = BT.fit(games("A-B 90-10", "C-A 1-0", "X-Y 1-1"))
    ranks = fit.rank_intervals()
    assert ranks.loc[[*"CABX"]].to_numpy().tolist() == [[1, 3, 1], [1, 2, 1], [2, 3, 1], [1, 2, 2]]
    assert fit.projected_intervals()["se"].isna().tolist() == [True, False, False, False, False]


def test_observed_against_expected():
    fit = BT.fit(games("A-B 3-1", "B-A 3-1"))
    close(fit.outcome_counts(), [[6, 4, np.sqrt(2)], [2, 4, -np.sqrt(2)]])
    close(fit.match_residuals()["z"], [1, 1, 1, -1] * 2)
    close(fit.item_residuals(), [[0, 1, -1, 1]] * 2)


def test_goodness_of_fit_finds_a_cycle_and_passes_a_true_model():
    cycle = BT.fit(games("A-B 9-1", "B-C 9-1", "C-A 9-1")).goodness_of_fit(49)
    assert cycle.loc["pairs", "p_value"] == 0.02
    true = BT.fit(ll.datasets.simulate_season(10, 100, sport="win_loss", advantage=0))
    assert (true.goodness_of_fit(49)["p_value"] > 0.05).all()


def test_goodness_of_fit_finds_dependent_blocks():
    assert (
        ll.models.rugby()
        .fit(ll.datasets.simulate_season(14))
        .goodness_of_fit(49)
        .loc["blocks", "p_value"]
        == 0.02
    )


def test_a_conditional_block_is_simulated_after_its_condition():
    def totals(fit):
        counts = fit.outcome_counts()["observed"]
        return pd.Series([counts["result", "H"] - counts["margin"].sum(), counts["result"].sum()])

    close(
        CONDITIONAL.fit(SEASON).bootstrap(5, "parametric", statistic=totals).replicates,
        [[0, 56]] * 5,
    )


@pytest.mark.parametrize("multiplier", ["Const(1) + x", "1 + x"])
def test_ranks_follow_a_multiplier_that_reverses_the_strengths(multiplier):
    rows = pd.concat([games("A-B 80-10", "B-C 80-10", x=0), games("A-B 10-40", "B-C 10-40", x=1)])
    fit = BT.replace(formula=f"result ~ Mult({multiplier}, strength(home, away))").fit(rows)
    close(fit.rank_intervals(at={"x": 0}).loc[[*"ABC"]], [[1, 1], [2, 2], [3, 3]])
    close(fit.rank_intervals(at={"x": 1}).loc[[*"CBA"]], [[1, 1], [2, 2], [3, 3]])


def test_residuals_do_not_depend_on_the_scale_of_influence():
    rows = games("A-B 3-1", "B-A 3-1", w=0.3)
    plain, weighted = BT.fit(rows), BT.replace(influence="w").fit(rows)
    close(weighted.outcome_counts()["z"], [np.sqrt(2), -np.sqrt(2)])
    close(weighted.item_residuals(), plain.item_residuals())
    tripled = BT.replace(weights="w").fit(rows.assign(w=3))
    close(tripled.outcome_counts()["z"], [np.sqrt(6), -np.sqrt(6)])
    close(tripled.item_residuals()["z_home"], [np.sqrt(3)] * 2)


def test_listing_winners_first_is_no_lack_of_fit():
    rows = ll.datasets.simulate_season(6, 150, sport="win_loss")
    won = rows.home_score > rows.away_score
    listed = ll.from_winners(rows.home.where(won, rows.away), rows.away.where(won, rows.home))
    found, plain = (
        ll.models.bradley_terry().fit(own).goodness_of_fit(39) for own in (listed, rows)
    )
    close(found["observed"], plain["observed"][["pairs"]])
    assert (found["p_value"] > 0.05).all()
    assert "no measure of fit" in BT.fit(listed).summary()
    assert "no measure of fit" not in BT.fit(rows).summary()
