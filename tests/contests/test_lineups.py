"""Sides of several, against regressions on their design written out."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit, log_expit
from support import close, data, reference

import loglin as ll

WINS = ll.models.bradley_terry().outcomes
SIDES = (["a1", "a2"], ["b1", "b2"])
TERM = "strength([a1, a2], [b1, b2])"


def doubles(count=300, players=7):
    """Some second seats are blank. With each side's members as rows by players."""
    rng = np.random.default_rng(0)
    seats = np.argsort(rng.random((count, players)))[:, :4]
    seats[:, 1::2] = np.where(rng.random((count, 2)) < 0.2, -1, seats[:, 1::2])
    members = np.eye(players + 1)[:, :-1][seats]
    first, second = members[:, :2].sum(axis=1), members[:, 2:].sum(axis=1)
    margin = (first - second) @ rng.normal(0, 0.5, players) + rng.logistic(size=count)
    names = np.array([f"p{k:03}" for k in range(players)] + [None])[seats]
    rows = pd.DataFrame(names, columns=[*SIDES[0], *SIDES[1]])
    rows = rows.assign(home_score=margin, away_score=0, margin=margin, day=np.arange(count) // 30)
    return rows, first, second


ROWS, FIRST, SECOND = doubles()
WON = 1 * (ROWS.margin > 0).to_numpy()


def logistic(design):
    at = np.zeros(design.shape[1])
    for _ in range(12):
        chance = expit(design @ at)
        inverse = np.linalg.pinv(design.T * (chance * (1 - chance)) @ design, 1e-10)
        at += inverse @ design.T @ (WON - chance)
    return at[0] - at[1], ([1, -1] @ inverse[:2, :2] @ [1, -1]) ** 0.5


def test_tennis_doubles():
    rows, right = data("tennis/doubles.csv"), reference("custom_models")["doubles"]
    seats = rows[["winner1", "winner2", "loser1", "loser2"]]
    busy = seats.stack().value_counts().loc[lambda n: n >= 100].index
    rows = rows[seats.isin(busy).all(axis=1)].assign(home_score=1, away_score=0)
    fit = ll.paired("result ~ strength([winner1, winner2], [loser1, loser2])", rows, WINS)
    lead, own = fit.contrast("Nicolas Mahut", "Jamie Murray"), right["Nicolas Mahut - Jamie Murray"]
    close([fit.llf, lead.estimate], [right["llf"], own["estimate"]], 1e-5)
    design = sum(
        k * np.equal.outer(rows[c].to_numpy(), busy.to_numpy())
        for c, k in zip(seats, (1, 1, -1, -1), strict=True)
    )
    chance, pair = (
        fit.predict()["H"].to_numpy(),
        1.0 * (busy == "Nicolas Mahut") - (busy == "Jamie Murray"),
    )
    inverse = np.linalg.pinv(design.T * (chance * (1 - chance)) @ design, 1e-10)
    close(lead.se, (pair @ inverse @ pair) ** 0.5)
    close(lead.se, own["se_observed"], 0, 0.005)  # The reference's is by differences.


SUM = "P(result = H) = expit(strength[a1] + strength[a2] - (strength[b1] + strength[b2]))"
LISTS = ROWS.assign(
    **{s[0][0]: [[*filter(pd.notna, r)] for r in ROWS[s].to_numpy()] for s in SIDES}
)
MEANS = FIRST / FIRST.sum(1, keepdims=True) - SECOND / SECOND.sum(1, keepdims=True)
MODELS = {
    "sum": (ll.Model(f"result ~ {TERM}", WINS), FIRST - SECOND),
    "mean": (ll.Model("result ~ strength([a1, a2], [b1, b2], share='mean')", WINS), MEANS),
    "lists": (ll.Model("result ~ strength(a, b)", WINS), FIRST - SECOND),
    "equations": (ll.Model(f"{SUM}; P(result = A) = rest", WINS, sides=SIDES), FIRST - SECOND),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_tool_agrees_with_the_design_written_out(name):
    model, design = MODELS[name]
    fit = pickle.loads(pickle.dumps(model.fit(LISTS)))
    lead = fit.contrast("p000", "p001")
    close([lead.estimate, lead.se], logistic(design), 1e-7)
    close(fit.predict(LISTS[:9])["H"], expit(design[:9] @ fit.params), 1e-7)
    ratings = np.zeros(7)
    for row, won in zip(design, WON, strict=True):
        ratings += 0.1 * row * (won - expit(row @ ratings))
    track = model.track(LISTS[:100], step=0.1).update(LISTS[100:])
    close(track.ratings.sort_index(), ratings)
    close(track.history.groupby("item").size(), (FIRST + SECOND).sum(axis=0))
    close(track.history.groupby("item")["rating"].last(), ratings)
    assert len(fit.rank_intervals()) == 7
    assert 0.5 < ll.cross_validate(model, LISTS, 3).table["mean"].iloc[0] < 0.75
    for tool in (fit.table, fit.projected_intervals, track.schedules):
        with pytest.raises(ll.ModelError, match="these are sides of several"):
            tool()


@pytest.mark.parametrize(
    ("side", "oracle"),
    [
        ("log(exp(strength[a1]) + exp(strength[a2]))", lambda u, m: np.log(m @ np.exp(u))),
        (
            "strength[a1] + strength[a2] + max(strength[a1], strength[a2])",
            lambda u, m: m @ u + np.where(m, u, -9).max(1),
        ),
    ],
)
def test_sums_and_extremes_skip_a_blank_seat(side, oracle):
    other = side.replace("a1", "b1").replace("a2", "b2")
    lines = f"P(result = H) = expit({side} - ({other})); P(result = A) = rest"
    values = np.linspace(-1, 0.4, 7)

    def loss(u):
        return -log_expit((2 * WON - 1) * (oracle(u, FIRST) - oracle(u, SECOND))).sum()

    fixed = {f"strength[p{k:03}]": value for k, value in enumerate(values)}
    close(ll.Model(lines, WINS, sides=SIDES, constrain=fixed).fit(ROWS).llf, -loss(values))
    if "log" in side:
        close(
            ll.Model(lines, WINS, sides=SIDES).fit(ROWS).llf,
            -optimize.minimize(loss, values).fun,
            1e-5,
        )


def test_plus_minus_is_ridge_regression_also_when_the_sides_are_wide():
    rng = np.random.default_rng(0)
    seats = np.argsort(rng.random((1500, 600)))[:, :8]
    design = np.eye(600)[seats[:, :4]].sum(axis=1) - np.eye(600)[seats[:, 4:]].sum(axis=1)
    margin = design @ rng.normal(size=600) + rng.normal(size=1500)
    rows = pd.DataFrame({"a": seats[:, :4].tolist(), "b": seats[:, 4:].tolist(), "margin": margin})
    fit = ll.Model("margin ~ 0 + Random(strength(a, b), sd=2)", family="gaussian").fit(rows)
    close(
        fit.params,
        np.linalg.solve(design.T @ design + fit.dispersion / 4 * np.eye(600), design.T @ margin),
        1e-6,
    )


def test_a_filter_forecasts_the_next_match_as_it_then_does():
    model = ll.Model(f"result ~ RandomWalk({TERM}, day, sd=0.1, start=0.5)", WINS)
    track, early = model.track(ROWS), model.track(ROWS[:200])
    close(early.predict(ROWS[200:201]), track.forecasts[200:201], 1e-6)
    close(track.history.groupby("item").size(), (FIRST + SECOND).sum(axis=0))
    close(track.ratings.sort_index(), model.fit(ROWS).strengths()["estimate"], 0.15)


def test_members_traits_add():
    sizes = pd.DataFrame({"size": np.arange(7.0)}, [f"p{k:03}" for k in range(7)])
    fit = ll.paired(
        "margin ~ 0 + trait([a1, a2], [b1, b2], 'size')", ROWS, family="gaussian", items=sizes
    )
    close(fit.params, np.linalg.lstsq((FIRST - SECOND) @ sizes.to_numpy(), ROWS.margin)[0])


def test_partners_who_never_part_have_only_a_sum():
    full = ROWS.dropna()
    rows = pd.concat([full, full[:30].assign(a1="Bob", a2="Mike")])
    fit = MODELS["sum"][0].fit(rows)
    assert [*fit.strengths().index[fit.strengths()["estimate"].isna()]] == ["Bob", "Mike"]
    assert np.isfinite(fit.estimate("`strength[Bob]` + `strength[Mike]`").se)
    assert fit.predict(rows[-1:]).notna().all(axis=None)
    assert fit.predict(rows[-1:].assign(a2=full.a1.iloc[29])).isna().all(axis=None)


@pytest.mark.parametrize(
    ("seats", "message"),
    [
        (["p001", "p001", "p002", None], "'p001' has two seats in row 4"),
        (["p001", "p002", "p003", "p001"], "'p001' has two seats in row 4"),
        ([None, " ", "p003", "p001"], "a1.a2 is empty in row 4"),
    ],
)
def test_a_bad_row_is_named(seats, message):
    rows = ROWS.copy()
    rows.iloc[4, :4] = seats
    with pytest.raises(ll.DataError, match=message):
        MODELS["sum"][0].fit(rows)


def test_equal_sides_say_nothing_of_unequal_ones():
    fit = MODELS["sum"][0].fit(ROWS.dropna())
    is_unequal = ROWS.a2.isna() != ROWS.b2.isna()
    assert fit.predict(ROWS)["H"].isna().equals(is_unequal)
    mixed = fit.update(f"result ~ {TERM} + Random({TERM}:C(day), sd=0.1)")
    assert mixed.predict(ROWS)["H"].isna().equals(is_unequal)
