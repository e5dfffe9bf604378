"""Rankings against the references, and against a likelihood that lists every set."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import comb, logsumexp, softmax
from support import close, data, reference

import loglin as ll

PL = ll.models.plackett_luce()


def sushi(name):
    rows = data("rankings/sushi.csv")
    if name == "davidson_luce":
        rows = rows[rows.contest <= 100].assign(count=1)
        place = rows.place.mask((rows.contest % 2 == 1) & (rows.place == 3), 2)
        return rows.assign(place=place.mask((rows.contest % 5 == 0) & place.isin([7, 8]), 6))
    return rows.assign(place=rows.place.where(rows.place <= (3 if "top" in name else 10)))


@pytest.mark.parametrize("name", ["sushi", "sushi_top_3", "davidson_luce"])
def test_sushi(name):
    fit, right = PL.replace(weights="count").fit(sushi(name)), reference("custom_models")[name]
    lead = fit.contrast("toro (fatty tuna)", "ebi (shrimp)")
    ties = fit.tidy().filter(like="tie[", axis=0).iloc[:, :2].to_numpy()
    close(fit.llf, right["llf"], 1e-6)
    close([[lead.estimate, lead.se], *ties], [[*v.values()] for v in [*right.values()][3:]], 2e-6)


def test_drivers_who_only_came_last_change_nothing():
    races, right = data("rankings/nascar.csv"), reference("custom_models")["nascar"]
    fit = ll.models.plackett_luce("race", "driver").fit(races)
    lead = fit.contrast("PJ Jones", "Mark Martin")
    assert (fit.strengths()["estimate"] == -np.inf).sum() == 4
    own = right["PJ Jones - Mark Martin"]
    close([fit.llf, lead.estimate], [right["llf"], own["estimate"]], 1e-5)
    close(lead.se, own["se_observed"], 1e-4)  # The reference's is by differences.


def contests(seed, count=40):
    """Of 2 to 5 among 6 items, with ties, unplaced entrants, weights and rows in any order."""
    rng, rows = np.random.default_rng(seed), []
    for contest in range(count):
        size, own = (
            rng.integers(2, 6),
            {"w": rng.integers(1, 4), "judge": contest % 7, "day": contest // 2},
        )
        places = rng.integers(1, 6, size) * np.where(rng.random(size) < 0.2, np.nan, 1)
        for item, place in zip(rng.permutation(6), [1, *places[1:]], strict=False):
            rows.append(own | {"contest": contest, "item": item, "place": place, "x": rng.normal()})
    return pd.DataFrame(rows).sample(frac=1, random_state=0)


def listed(rows, sizes):
    """Each contest's log-likelihood, as a function of six strengths, x's effect and the ties."""
    stages = []
    for contest, own in rows.groupby("contest"):
        design, place = np.c_[np.eye(6)[own["item"]], own.x], own.place.fillna(99).to_numpy()
        for best in np.unique(place[place < 99]):
            left, chosen = np.flatnonzero(place >= best), tuple(np.flatnonzero(place == best))
            sets = [s for k in (1, *sizes) for s in combinations(left, k)]
            cells = [[*design[[*s]].mean(axis=0), *np.equal(sizes, len(s))] for s in sets]
            stages.append((contest, np.array(cells), sets.index(chosen)))

    def logs(at):
        each = [cells[k] @ at - logsumexp(cells @ at) for _, cells, k in stages]
        return np.bincount([contest for contest, *_ in stages], each)

    def moments(at, weights):
        scores, information = np.zeros((len(weights), len(at))), 0
        for contest, cells, k in stages:
            centred = cells - (chances := softmax(cells @ at)) @ cells
            scores[contest] += centred[k]
            information += weights[contest] * centred.T * chances @ centred
        return scores, information

    return logs, moments


@pytest.fixture(params=["listed", "scored"])
def form(request, monkeypatch):
    if request.param == "scored":
        for name in ("FEW_LISTED", "MOST_LISTED"):
            monkeypatch.setattr(f"loglin.contests.stages.{name}", 0)


@pytest.mark.parametrize("seed", range(2))
def test_the_fit_and_its_errors_are_those_of_listing_every_set(seed, form):
    rows = contests(seed)
    model = PL.replace(formula="place ~ strength(item) + I(x * 1000)", weights="w")
    fit, weights = model.fit(rows), rows.groupby("contest").w.first().to_numpy()
    units = np.r_[np.ones(6), 1000, np.ones(len(fit.params) - 7)]
    logs, moments = listed(rows, [int(name[4]) for name in fit.params.index[7:]])
    at = fit.params.to_numpy() * units
    scores, information = moments(at, weights)
    close([fit.llf, fit.nobs], [weights @ logs(at), weights.sum()], 1e-7)
    close(weights @ scores, 0, 1e-6)
    inverse = np.linalg.pinv(information, 1e-10)
    robust = inverse @ (scores.T * weights @ scores) @ inverse
    for cov, right in {"model": inverse, "hc0": robust}.items():
        close((model.fit(rows, cov=cov).bse * units)[6:], right.diagonal()[6:] ** 0.5, 1e-6)


def test_a_tie_of_any_order_is_fitted():
    rng = np.random.default_rng(0)
    places = [np.maximum(rng.permutation(30) + 1, 12 * (k % 2)) for k in range(8)]
    rows = pd.DataFrame({"contest": np.arange(8).repeat(30), "item": [*range(30)] * 8})
    equal = {f"strength[{k}]": 0 for k in range(30)}
    fit = PL.replace(constrain=equal).fit(rows.assign(place=np.ravel(places)))

    def loss(tie):
        totals = np.log(np.arange(1, 31) + np.exp(tie) * comb(np.arange(1, 31), 12))
        return 4 * (totals.sum() + totals[:18].sum() + totals[-1] - tie)

    best = optimize.minimize_scalar(loss, (-20, -15))
    close([fit.params["tie[12]"], fit.llf], [best.x, -best.fun], 1e-5)


@pytest.mark.parametrize("options", [{}, {"cov": "robust"}, {"method": "firth"}, {"cluster": "j"}])
@pytest.mark.parametrize("sport", ["win_loss", "football"])
def test_two_entrants_make_bradley_terry_and_davidson(sport, options):
    games = ll.datasets.simulate_season(5, 80, sport=sport).assign(j=np.arange(80) % 9)
    lead = np.sign(games.home_score - games.away_score)
    sides = (
        games.assign(item=games[s], place=1 + (k * lead < 0))
        for s, k in (("home", 1), ("away", -1))
    )
    ranked = PL.fit(pd.concat(sides).rename_axis("contest").reset_index(), **options)
    paired = (ll.models.davidson if sport == "football" else ll.models.bradley_terry)().fit(
        games, **options
    )
    close(ranked.tidy().iloc[:, :2], paired.tidy().iloc[:, :2].to_numpy(), 1e-6)
    close([ranked.llf, ranked.aic, ranked.bic], [paired.llf, paired.aic, paired.bic], 1e-6)
    close(ranked.predict()[:80], paired.predict()["H"], 1e-7)
    close(ranked.rank_intervals(), paired.rank_intervals().to_numpy())


def test_two_entrants_are_tracked_and_shrunk_as_a_pair_is():
    games = ll.datasets.simulate_season(5, 80, sport="win_loss")
    rows = ll.from_orderings(
        np.where(games[["home_score"]], games[["home", "away"]], games[["away", "home"]])
    )
    close(PL.track(rows).ratings, ll.models.bradley_terry().track(games).ratings.to_numpy())
    ranked = PL.replace(formula="place ~ Random(strength(item))").fit(rows)
    paired = (
        ll.models.bradley_terry()
        .replace(formula="result ~ Random(strength(home, away))")
        .fit(games)
    )
    close([*ranked.random_sd, ranked.llf], [*paired.random_sd, paired.llf], 1e-6)
    close(ranked.predict()[::2], paired.predict().to_numpy()[range(80), 1 - games.home_score], 1e-4)
    filters = ranked.model.track(rows, params=ranked), paired.model.track(games, params=paired)
    close(*(own.strengths()[["estimate", "se"]].to_numpy() for own in filters), 0.02)


ROWS = contests(5, 60)
MODELS = {
    "plain": PL,
    "prior": PL.replace(prior=1, weights="w"),
    "equations": ll.Model("weight(place) = exp(strength[item] + b * x); b ~ 1", ll.Ranking()),
    "traits": PL.replace(
        formula="place ~ trait(item, 'size') + Random(strength(item), sd=0.3)"
        " + Random(strength(item):C(judge), sd=0.2)",
        items=pd.DataFrame({"size": [0, 1, 4, 2, 2, 3.5]}),
    ),
    "walk": PL.replace(formula="place ~ RandomWalk(strength(item), day, sd=0.1, start=0.4)"),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_tool_agrees_with_the_fit(name):
    model, field = MODELS[name], ROWS[ROWS.contest == ROWS.contest.value_counts().index[0]]
    fit = pickle.loads(pickle.dumps(model.fit(ROWS)))
    strengths, lead = fit.strengths()["estimate"], fit.contrast(0, 1)
    close(lead.estimate, strengths[0] - strengths[1])
    close(fit.predict(field), fit.predict()[field.index])
    assert [*fit.rank_intervals().index] == [*strengths.sort_values(ascending=False).index]
    assert "contests among 6 items" in fit.summary()
    again = fit.bootstrap(3, statistic=lambda own: own.nobs).tidy()
    close(again[["estimate", "se"]], [[fit.nobs, 0]])
    early, late = ROWS[ROWS.day < 20], ROWS[ROWS.day >= 20]
    track = model.track(early, time="day", params=fit)
    close(track.update(late).ratings, model.track(ROWS, time="day", params=fit).ratings)
    first = late[late.contest == late.contest[late.day == 20].iloc[0]]
    close(track.predict(first), track.update(late).forecasts[first.index], 2e-3)
    for result in (fit, track):
        field = field.assign(day=20)
        places = result.simulate(4000, fixtures=field)["place"].unstack()[field.index]
        alone = (places == 1).mul((places == 1).sum(axis=1) == 1, axis=0)
        close(alone.mean(), result.predict(field), 0.03)
        for tool in (result.table, result.simulate_table, lambda: result.what_if(0, 1)):  # noqa: B023
            with pytest.raises(ll.ModelError, match="these are rankings"):
                tool()


def test_cross_validation_holds_out_whole_contests():
    rows = ROWS.assign(late=ROWS.contest // 50, x=0.0)
    found, fit = ll.cross_validate(PL, rows, 1, rolling="late"), PL.fit(rows[rows.late == 0])
    # One has a size of tie that no earlier contest had.
    assert len(found.unscored) == 1
    rows = rows[rows.contest.isin(found.scores.index)]
    logs = listed(rows, [int(name[4]) for name in fit.params.index[6:]])[0]
    close(found.table["mean"], -logs(np.insert(fit.params.to_numpy(), 6, 0)).sum() / 9, 1e-7)


def test_anova_and_the_parametric_bootstrap():
    small, large = PL.fit(ROWS), PL.replace(formula="place ~ strength(item) + x").fit(ROWS)
    close(
        ll.anova(small, large).iloc[1][["df", "statistic"]], [1, 2 * (large.llf - small.llf)], 1e-6
    )
    close(large.bootstrap(60, "parametric").tidy().loc["x", "se"], large.bse["x"], 0, 0.3)


def test_limits_and_groups_are_as_for_pairs():
    fit = PL.fit(ll.from_orderings([[*"zab"], [*"ba"], [*"cd"], [*"dc"]]))
    assert fit.strengths().loc["z", "estimate"] == np.inf
    assert np.isnan(fit.contrast("a", "c").estimate)
    found = fit.predict({"contest": [1, 1, 1, 2, 2], "item": [*"abzac"]})
    close(found, [0, 0, 1, np.nan, np.nan])


def test_orderings_become_rows():
    rows = ll.from_orderings({"p": ["a", {"b"}], "q": [["a", "b"], "c"]}, among="abc")
    close(rows["place"], [1, 2, np.nan, 1, 1, 3])
    assert "".join(rows["item"]) == "abcabc"


GOOD = ll.from_orderings([[*"abc"], [*"cba"], [*"bca"]]).assign(w=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item": "a"}, "'a' is in its contest twice in row 4"),
        ({"item": None}, "blank in row 4"),
        ({"place": "DNF"}, "row 4"),
        ({"place": 0}, "below 1 in row 4"),
        ({"contest": None}, "blank in row 4"),
        ({"w": 0}, "weight differs within a contest in row 4"),
    ],
)
def test_a_bad_row_is_named(change, message):
    rows = GOOD.astype(object)
    rows.loc[4, [*change]] = [*change.values()]
    with pytest.raises(ll.DataError, match=message.replace("row 4", "row [45]")):
        PL.replace(weights="w").fit(rows)


def test_a_contest_has_a_limit():
    with pytest.raises(ll.LimitError, match="1,001 entrants"):
        PL.fit(ll.from_orderings([range(1001)]))


def test_an_infinite_tie_and_an_unbeaten_item_are_forecast_at_their_limits():
    fit = PL.fit(ll.from_orderings([[*"ab"], [*"ab"], [[*"ab"]]]))
    close(fit.predict()[:2], [2 / 3, 0])
    assert (fit.simulate(3000).query("place == 2").index.get_level_values(1) % 2).all()


def test_an_infinite_covariate_decides_however_small_its_lead():
    rows = ll.from_orderings([[*"abc"], [*"bca"], [*"cab"]]).assign(x=[3, 2, 1] * 3)
    fit = PL.replace(formula="place ~ strength(item) + x", prior=1).fit(rows)
    close(fit.predict({"contest": 1, "item": [*"abc"], "x": [1000, 1000.01, 1000]}), [0, 1, 0])


@pytest.mark.parametrize("origin", [0, 1e4])
def test_an_infinite_tie_is_decided_contest_by_contest(origin):
    # A lead of 2 in x always won, and a lead of 1 always tied.
    orders = [[*"ab"], [*"ba"]] * 2 + [[[*"ab"]]] * 2
    rows = ll.from_orderings(orders).assign(x=[2, 0] * 4 + [1, 0] * 2)
    fit = ll.Model("place ~ strength(item) + x", ll.Ranking(), prior=1).fit(rows)
    leads = np.array([3, 0, 0.5, 0, 1.5, 0, 1e6, 0])
    fixtures = {"contest": np.arange(8) // 2, "item": [*"ab"] * 4, "x": origin + leads}
    close(fit.predict(fixtures), [1, 0, 0, 0, np.nan, np.nan, 1, 0])
