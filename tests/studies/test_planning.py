"""The next pairs against a search by brute force, and power against formulas and simulation."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats
from scipy.special import expit
from support import close, games

import loglin as ll

BT = ll.models.bradley_terry()


def davidson_information(params, first, second, count):
    design = np.zeros((3, count + 1))
    design[:, first], design[:, second], design[1, -1] = [1, 0.5, 0], [0, 0.5, 1], 1
    chances = np.exp(design @ params) / np.exp(design @ params).sum()
    return design.T @ (np.diag(chances) - np.outer(chances, chances)) @ design


@pytest.mark.parametrize(("seed", "top"), [(0, None), (1, None), (2, 3)])
def test_each_pair_is_the_best_given_those_before(seed, top):
    rows = ll.datasets.simulate_season(6, 70, sport="football", seed=seed)
    fit = ll.models.davidson().fit(rows)
    params, names = fit.params.to_numpy(), fit.strengths().index
    best = np.argsort(-params[:6])[:top]

    def information(pair):
        return davidson_information(params, *names.get_indexer(pair), 6)

    def doubt(total):
        own = np.linalg.pinv(total, 1e-10)[np.ix_(best, best)]
        return own.trace() - own.mean() * len(own)

    total = sum(map(information, rows[["home", "away"]].to_numpy()))
    contrasts = np.c_[linalg.helmert(6), np.zeros(5)]
    across, seen = np.linalg.pinv(total, 1e-10) @ contrasts.T, contrasts @ params
    rivals = (contrasts @ across + own * np.eye(5) for own in np.geomspace(1e-4, 10, 300))
    spread = max(rivals, key=lambda own: stats.multivariate_normal.logpdf(seen, cov=own))
    params = params - across @ np.linalg.solve(spread, seen)
    for pair in fit.next_pairs(12, top=top).to_numpy():
        least = min(doubt(total + information(list(own))) for own in combinations(names, 2))
        close(doubt(total := total + information(pair)), least, 0, 1e-4)


def test_the_first_pairs_link_the_groups_and_test_the_unbeaten():
    first, second = BT.fit(games("A-B 5-5", "C-D 5-5")).next_pairs(1).iloc[0]
    assert (first in "AB") != (second in "AB")
    assert "A" in BT.fit(games("A-B 1-0", "B-C 9-9", "C-D 9-9")).next_pairs(1).to_numpy()


def test_among_gives_its_own_rows_once_each():
    fit = BT.fit(games("A-B 1-1", "B-C 30-30"))
    among = pd.DataFrame({"home": [*"BAA"], "away": [*"CBC"], "room": [1, 2, 3]}, [*"xyz"])
    assert fit.next_pairs(3, among=among)["room"].tolist()[-1] == 1
    with pytest.raises(ll.ModelError, match="fewer than 4"):
        fit.next_pairs(4, among=among)


def test_power_of_two_items_is_that_of_a_proportion():
    found = BT.fit(games("A-B 6-4")).power(("A", "B"), effect=0.5, matches=100)
    se = (100 * expit(0.5) * expit(-0.5)) ** -0.5
    power = stats.norm.sf(1.959964 + np.array([-0.5, 0.5]) / se).sum()
    needed = np.ceil(100 * (se * (1.959964 + 0.841621) / 0.5) ** 2)
    close(
        found.drop("target"),
        {"matches": 100, "effect": 0.5, "se": se, "power": power, "needed": needed},
        1e-6,
    )


@pytest.mark.parametrize("prior", [0, 15])
def test_the_information_gives_the_simulated_power(prior):
    fit = BT.replace(prior=prior).fit(games("A-B 25-15", "B-C 20-20", "A-C 20-20"))
    found, drawn = (fit.power(("A", "B"), effect=0.6, draws=n)["power"] for n in (None, 250))
    close(found, drawn, 3 * 0.5 / np.sqrt(250))


def test_no_number_of_answers_makes_up_for_few_judges():
    rows = games("A-B 60-40").sample(frac=1, random_state=0).assign(judge=np.arange(100) % 4)
    formula = "result ~ strength(home, away) + Random(strength(home, away):C(judge), sd=0.5)"
    fit = BT.replace(formula=formula).fit(rows)
    few = fit.power(("A", "B"), effect=0.5, matches=1e7)
    close(few[["se", "needed"]], [np.sqrt(2 * 0.5**2 / 4), np.inf], 1e-4)
    many = fit.power(("A", "B"), rows.assign(judge=np.arange(100)), effect=0.5, matches=1e7)
    close(many["se"], np.sqrt(2 * 0.5**2 / 100), 1e-4)


def test_clusters_keep_their_design_effect():
    rows = games("A-B 60-40").assign(judge=np.arange(100) // 10)
    fit = BT.fit(rows, cluster="judge")
    close(fit.power(("A", "B"), matches=400)["se"], fit.contrast("A", "B").se / 2)


def test_the_size_for_a_reliability():
    fit = BT.fit(ll.datasets.simulate_season(12, 200, sport="win_loss"))
    needed = fit.power(target=0.95)["needed"]
    close(fit.power(matches=needed)["separation"], 0.95, 1e-4)
    close(fit.power()["separation"], fit.reliability(splits=2)["separation"], 5e-3)


def test_a_schedule_that_cannot_tell_is_refused():
    fit = BT.fit(games("A-B 3-2", "B-C 2-2"))
    with pytest.raises(ll.ModelError, match="can't estimate"):
        fit.power(("A", "C"), {"home": ["A"], "away": ["B"]})
    with pytest.raises(ll.DataError, match="no estimate of 'strength"):
        fit.power(("A", "C"), {"home": ["A"], "away": ["Z"]})


def test_a_rate_at_its_limit_costs_no_precision():
    rows = games("A-B 30-2", "B-C 25-5", "A-C 40-0")
    fit = ll.models.crowd().fit(rows)
    assert np.isinf(fit.params).any()
    close(fit.power(("A", "B"))["se"], BT.fit(rows).contrast("A", "B").se, 1e-3)


def test_a_tie_for_first_is_still_one_choice():
    orders = [["a"], ["b"], ["c"], [[*"ab"]], [[*"bc"]], ["a"]] * 9
    fit = ll.models.plackett_luce().fit(ll.from_orderings(orders, among="abc"))
    close(fit.power(("a", "b"))["se"], fit.contrast("a", "b").se, 1e-6)


def test_the_unit_of_influence_changes_no_choice():
    rows = ll.datasets.simulate_season(8, 120, sport="win_loss")
    one, other = (BT.replace(influence="w").fit(rows.assign(w=w)).next_pairs(8) for w in (1, 100))
    assert one.equals(other)


def test_no_item_is_asked_about_more_than_the_most():
    fit = BT.fit(games("A-B 1-1", "B-C 30-30", "C-D 30-30", "D-E 30-30", "E-F 30-30"))
    assert (fit.next_pairs(4) == "A").to_numpy().sum() == 4
    assert fit.next_pairs(4, most=2).stack().value_counts().max() == 2
    with pytest.raises(ll.ModelError, match="runs out at 3"):
        fit.next_pairs(4, most=1)


def test_a_plan_is_one_row_of_a_paper():
    plan = BT.fit(games("A-B 6-4")).power(("A", "B"), effect=0.5, matches=100)
    lines = ll.to_latex(plan, 1).splitlines()
    assert lines[2].startswith("Matches & Effect & SE")
    assert lines[4].startswith("$100$ & $0.5$")
