"""Reliability, misfit and scores, against published definitions worked by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import close, data, games

import loglin as ll

BT, PL = ll.models.bradley_terry(), ll.models.plackett_luce()
WINS = ll.datasets.simulate_season(8, 400, sport="win_loss", seed=3)
WINS["judge"] = np.arange(400) % 10


def test_the_proofs_study():
    proofs = ll.from_winners("chosen", "rejected", data=data("judges/proofs.csv"))
    fit = BT.fit(proofs, method="firth")
    close(fit.reliability(splits=2)["separation"], 0.8155, 5e-5)
    close(fit.misfit().loc["J28", "infit"], 1.8238, 5e-5)
    assert "J28" in fit.misfit().query("flagged").index
    assert not fit.misfit().query("infit < 1.2")["flagged"].any()
    with pytest.raises(ll.ModelError, match="method='firth'"):
        BT.fit(proofs).reliability()


def test_misfit_and_scores_by_hand():
    fit = BT.fit(WINS)
    strength = fit.strengths()["estimate"]
    p = expit(strength[WINS.home].to_numpy() - strength[WINS.away].to_numpy())
    rows = WINS.assign(r=WINS.home_score - p, v=p * (1 - p)).eval("r2 = r**2").eval("z2 = r2 / v")
    sides = pd.concat([rows.assign(item=rows.home), rows.assign(item=rows.away, r=-rows.r)])
    for by, own in (("judge", rows), ("item", sides)):
        sums = own.groupby(by)[["r2", "v", "z2"]].mean()
        close(fit.misfit(by)[["infit", "outfit"]], np.c_[sums.r2 / sums.v, sums.z2])
    close(fit.scores("judge"), sides.groupby(["judge", "item"]).r.sum().unstack().to_numpy())


def test_with_two_judges_the_halves_are_those_two():
    rows = WINS.assign(judge=WINS.judge % 2)
    each = [BT.fit(own).strengths()["estimate"] for _, own in rows.groupby("judge")]
    close(BT.fit(rows).reliability(splits=3)["split_half"], each[0].corr(each[1]), 1e-7)


def test_separation_ignores_how_the_level_is_set():
    plain = BT.fit(WINS).reliability(splits=2)["separation"]
    for change in ({"constrain": {"strength[Team 1]": 0}}, {"prior": 1e-3}):
        close(BT.replace(**change).fit(WINS).reliability(splits=2)["separation"], plain, 2e-3)


@pytest.mark.parametrize("term", ["strength(home, away)", "Random(strength(home, away))"])
def test_separation_is_the_squared_correlation_with_the_truth(term):
    rng = np.random.default_rng(0)
    truth, (home, step) = rng.normal(0, 0.5, 300), rng.integers([[0], [1]], 300, (2, 4500))
    away = (home + step) % 300
    won = rng.logistic(size=4500) < truth[home] - truth[away]
    rows = {"home": home, "away": away, "home_score": won * 1, "away_score": 1 - won}
    fit = BT.replace(formula=f"result ~ {term}").fit(rows)
    right = np.corrcoef(fit.strengths(se=False)["estimate"], truth)[0, 1] ** 2
    close(fit.reliability(splits=2)["separation"], right, 0.06)


def test_rankings_of_two_are_judged_as_pairs_are():
    orders = np.where(WINS[["home_score"]], WINS[["home", "away"]], WINS[["away", "home"]])
    rows = ll.from_orderings(orders.tolist()).assign(judge=WINS.judge.repeat(2).to_numpy())
    ranked, paired = PL.fit(rows), BT.fit(WINS)
    for tool in (
        lambda fit: fit.misfit(),
        lambda fit: fit.misfit("item"),
        lambda fit: fit.scores("judge"),
        lambda fit: fit.reliability(splits=3),
        lambda fit: fit.power(("Team 1", "Team 2"), effect=0.5),
        lambda fit: fit.contrast("Team 1", "Team 2", scale="probability").tidy(),
    ):
        close(tool(ranked) * 1.0, (tool(paired) * 1.0).to_numpy(), 1e-6)
    assert {*ranked.next_pairs(1)["item"]} == {*paired.next_pairs(1).iloc[0]}


def test_what_is_fitted_exactly_is_no_evidence_of_fit():
    found = BT.fit(games("A-B 3-0", "B-C 2-2")).misfit("item")
    close(found[["infit", "outfit"]], [[np.nan] * 2, [1, 1], [1, 1]])


def test_from_winners_keeps_the_other_columns():
    frame = pd.DataFrame({"w": [*"ab"], "judge": [1, 2], "l": [*"ba"]}, [7, 9])
    found = ll.from_winners("w", "l", data=frame)
    assert found.loc[9].to_dict() == dict(home="b", away="a", home_score=1, away_score=0, judge=2)  # noqa: C408
    with pytest.raises(ll.DataError, match="data=frame"):
        ll.from_winners(frame, "w", "l")


@pytest.mark.parametrize("form", ["counts", "proportions"])
def test_pooled_rows_are_judged_and_tabled_as_their_matches(form):
    rows = WINS.groupby(["home", "away"], as_index=False).home_score.agg(won="sum", n="size")
    rows = rows.eval("lost = n - won").eval("share = won / n")
    if form == "counts":
        outcomes = {
            "H": ll.Outcome(count="won", points=(1, 0)),
            "A": ll.Outcome(count="lost", points=(0, 1)),
        }
        pooled = BT.replace(outcomes=outcomes).fit(rows)
    else:
        pooled = ll.paired("share ~ difference(home, away)", rows, family="binomial", weights="n")
    for tool in (
        lambda f: f.misfit("item"),
        lambda f: f.table(record=True)[["won", "drawn", "lost"]],
    ):
        close(tool(pooled) * 1.0, (tool(BT.fit(WINS)) * 1.0).to_numpy(), 1e-6)


def test_a_tie_in_a_ranking_is_half_a_win():
    rows = ll.from_orderings([[*"ab"]] * 6 + [[*"ba"]] + [[[*"ab"]]] * 13)
    found = PL.fit(rows).contrast("a", "b", scale="probability")
    close([found.estimate, found.se], [0.625, np.std([1] * 6 + [0] + [0.5] * 13) / 20**0.5])
