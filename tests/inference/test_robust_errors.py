"""Errors corrected for leverage, against R and against the textbook's dense matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats
from scipy.special import expit
from support import close, games, own_reference

import loglin as ll
from loglin.inference import clustering, sandwich

R = own_reference("robust")
DATA = pd.DataFrame(R["data"])
LINKS = {"gaussian": None, "poisson": None, "binomial": "probit", "gamma": "log"}
BT = ll.models.bradley_terry()
COUNTED = {"H": ll.Outcome(count="w", points=(1, 0)), "A": ll.Outcome(count="l", points=(0, 1))}
ERRORS = ["se", "df"]
BOTH = pytest.mark.parametrize("options", [{"cov": "robust"}, {"cluster": "judge"}], ids=str)


def textbook(design, residuals, clusters, gradient, penalty=0):
    """CR2 and Satterthwaite's degrees of freedom, for rows and residuals of variance 1."""
    inverse = linalg.pinvh(design.T @ design + penalty, rtol=1e-11)
    slack, solved = np.eye(len(design)) - design @ inverse @ design.T, inverse @ gradient
    weights = np.zeros((len(design), len(set(clusters))))
    for column, label in zip(weights.T, set(clusters), strict=True):
        own = np.asarray(clusters) == label
        values, axes = linalg.eigh(slack[np.ix_(own, own)])
        root = axes / np.sqrt(np.where(values > 1e-9, values, np.inf)) @ axes.T
        column[own] = root @ design[own] @ solved
    known, spread = np.dot(solved, penalty) @ solved, weights.T @ slack @ weights
    variance = np.sum((residuals @ weights) ** 2) + known
    return np.sqrt(variance), (spread.trace() + known) ** 2 / np.sum(spread**2)


def judged(seed=0, count=120, items=5, judges=6):
    """The first judges are far the busiest."""
    rng = np.random.default_rng(seed)
    home = rng.integers(items, size=count)
    away = (home + rng.integers(1, items, size=count)) % items
    judge = (judges * rng.random(count) ** 2).astype(int)
    taste = rng.normal(0, 0.4, (judges, items))
    won = taste[judge, home] - taste[judge, away] + rng.logistic(size=count) > 0
    table = pd.DataFrame(
        {"home": home, "away": away, "home_score": won * 1, "away_score": ~won * 1}
    )
    return table.assign(judge=judge, x=rng.normal(size=count), n=rng.integers(1, 4, size=count))


def signs(table):
    identity = np.eye(table[["home", "away"]].max().max() + 1)
    return identity[table["home"]] - identity[table["away"]]


def with_newcomer(table):
    """Item 9 wins once and loses once, both before judge 0."""
    new = {"home": 9, "away": 0, "home_score": [1, 0], "away_score": [0, 1], "judge": 0}
    return pd.concat([table, pd.DataFrame(new)], ignore_index=True)


def errors(estimate):
    return estimate.se, estimate.df


@pytest.fixture(params=["exact", "by column"])
def either_way(request, monkeypatch):
    if request.param == "by column":
        monkeypatch.setattr(clustering, "DENSE_INFERENCE_SIZE", 0)


@pytest.mark.parametrize("family", LINKS)
def test_regressions_match_r(family):
    expected = R["fits"][family]
    options = {"family": family, "link": LINKS[family], "weights": "w", "tolerance": 1e-12}
    fit = ll.gnm(f"{family} ~ x + z", DATA, cov="robust", **options)
    close(fit.bse, expected["hc2"])
    close(fit.tidy()[ERRORS], expected["rows"])
    close(fit.update(cov="hc1").bse, expected["hc1"])
    close(fit.update(cluster="g").tidy()[ERRORS], expected["g"])
    close(fit.update(cluster=["g", "h"], cov="hc1").bse, np.max(expected["plain"], axis=0))
    (g, g_df), (h, h_df), (both, _) = (np.transpose(expected[k]) for k in ("g", "h", "both"))
    crossed = fit.update(cluster=["g", "h"])
    close(crossed.bse**2, np.max([g**2, h**2, g**2 + h**2 - both**2], axis=0))
    close(crossed.tidy()["df"], np.minimum(g_df, h_df))
    close(np.diag(crossed.cov_params()), crossed.bse**2)
    assert linalg.eigvalsh(crossed.cov_params())[0] > -1e-15


@pytest.mark.parametrize("eliminate", ["g", "h"])
def test_fixed_effects_match_r(eliminate):
    formula = f"gaussian ~ x + z + C({'h' if eliminate == 'g' else 'g'})"
    fit = ll.gnm(formula, DATA, eliminate=eliminate, cluster="g")
    close(fit.tidy().loc[["x", "z"], ERRORS], R["within"])


def test_a_joint_test_matches_r_where_clusters_are_alike():
    fit = ll.gnm("y ~ level", R["means"], cluster="g")
    test = fit.wald_test("level")
    close([test.statistic, test.df, test.df_resid, test.p_value], R["joint"])


@pytest.mark.parametrize("cluster", [None, "g", "h", ["g", "h"]], ids=str)
@pytest.mark.parametrize("cov", ["robust", "hc1"])
@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_eliminating_a_factor_changes_no_error(family, cov, cluster):
    options = {"family": family, "link": "log", "weights": "w", "cov": cov, "cluster": cluster}
    whole = ll.gnm(f"{family} ~ x + z + C(h)", DATA, **options)
    short = whole.update(". ~ x + z", eliminate="h")
    close(short.tidy(), whole.tidy().loc[["x", "z"]], 1e-7)
    for rows in (DATA, DATA[:2]):
        close(short.predict(rows, se=True), whole.predict(rows, se=True), 1e-7)


@BOTH
@pytest.mark.parametrize("prior", [0, 1.5])
@pytest.mark.parametrize("seed", range(3))
def test_paired_fits_match_the_textbook(seed, prior, options):
    table = judged(seed)
    table["decay"] = np.linspace(0.3, 0.9, len(table)) if seed else 1
    fit = BT.replace(prior=prior, influence="decay").fit(table, **options)
    chance, weights = expit(signs(table) @ fit.params), table["decay"].to_numpy()
    root = np.sqrt(weights * chance * (1 - chance))
    residuals = weights * (table["home_score"].to_numpy() - chance) / root
    penalty = np.diag(2 * prior * expit(fit.params) * expit(-fit.params))
    clusters = table["judge"] if "cluster" in options else table.index
    design, gradient = signs(table) * root[:, None], np.array([1, -1, 0, 0, 0])
    se, df = textbook(design, residuals, clusters, gradient, penalty)
    least = (
        np.sqrt(gradient @ np.linalg.solve(design.T @ design + penalty, gradient)) if prior else 0
    )
    close(errors(fit.contrast(0, 1)), [max(se, least), df])


@BOTH
def test_categories_match_the_textbook(options):
    table = judged(1).assign(y=lambda t: t["home"] % 3)
    fit = ll.multinomial("y ~ x", table, **options)
    chances, seen = fit.predict().to_numpy(), np.eye(3)[table["y"]]
    design = np.array([np.kron([1, x], np.eye(3)[:, 1:]) for x in table["x"]])
    design = (design - chances[:, None] @ design) * np.sqrt(chances)[..., None]
    clusters = np.repeat(table["judge"] if "cluster" in options else table.index, 3)
    residuals = ((seen - chances) / np.sqrt(chances)).ravel()
    expected = [textbook(design.reshape(-1, 4), residuals, clusters, row) for row in np.eye(4)]
    close(fit.tidy()[ERRORS], expected)


@BOTH
def test_draws_and_two_blocks_match_the_textbook(options):
    table = judged(2).assign(result=lambda t: t["n"] - 1, extra=lambda t: t["home_score"])
    points = {"result": {0: (3, 0), 1: (1, 1), 2: (0, 3)}, "extra": {0: (0, 1), 1: (1, 0)}}
    blocks = [ll.Outcomes(name, outcomes) for name, outcomes in points.items()]
    fit = ll.Model("result + extra ~ strength(home, away)", blocks).fit(table, **options)
    sides = np.stack([np.eye(5)[table[side]] for side in ("home", "away")], axis=1)
    designs, residuals = [], []
    for name, outcomes in points.items():
        chances, design = fit.predict(block=name).to_numpy(), np.array([*outcomes.values()]) @ sides
        designs.append((design - chances[:, None] @ design) * np.sqrt(chances)[..., None])
        residuals.append((np.eye(len(outcomes))[table[name]] - chances) / np.sqrt(chances))
    clusters = np.repeat(table["judge"] if "cluster" in options else table.index, 5)
    design, residuals = np.hstack(designs).reshape(-1, 5), np.hstack(residuals).ravel()
    close(errors(fit.contrast(0, 1)), textbook(design, residuals, clusters, [1, -1, 0, 0, 0]))


def test_random_effects_match_the_textbook():
    table = judged(4).assign(y=lambda t: t["x"] + t["home"] + t["n"])
    fit = ll.gnm("y ~ x + Random(C(home))", table, cluster="judge")
    sd = np.sqrt(fit.dispersion)
    design = np.c_[np.ones(len(table)), table["x"], np.eye(5)[table["home"]]] / sd
    penalty = np.diag([0, 0, *[fit.random_sd.iloc[0] ** -2] * 5])
    residuals = fit.residuals("response").to_numpy() / sd
    expected = np.array(
        [textbook(design, residuals, table["judge"], r, penalty) for r in np.eye(7)]
    )
    by_model = fit.update(cluster=None, cov="model").tidy()
    expected[2:, 0] = np.maximum(expected[2:, 0], by_model["se"][2:])
    expected[:, 1] = np.minimum(
        expected[:, 1], by_model["df"].clip(upper=table["judge"].nunique() - 1)
    )
    close(fit.tidy()[ERRORS], expected, 1e-7)
    for own in (fit, fit.update(cov="hc0", cluster=None)):
        close(own.tidy().loc["Intercept", "df"], 5 - 1, 0.01)


@BOTH
@pytest.mark.parametrize("method", ["ml", "firth"])
def test_a_paired_fit_has_the_errors_of_the_same_regression(method, options):
    table = judged(5)
    columns = pd.DataFrame(signs(table)).add_prefix("s")
    table = table.join(columns).assign(margin=table["x"], tied=columns["s2"] + columns["s3"])
    paired = BT.replace(constrain="strength[2] = strength[3]").fit(table, method=method, **options)
    plain = ll.gnm(
        "home_score ~ 0 + s0 + tied + s4", table, family="binomial", method=method, **options
    )
    close(errors(paired.contrast(0, 1)), errors(plain.estimate("s0")), 1e-7)
    margins = ll.Model("margin ~ strength(home, away)", family="gaussian").fit(table, **options)
    plain = ll.gnm("margin ~ 0 + s0 + s2 + s3 + s4", table, **options)
    close(errors(margins.contrast(0, 1)), errors(plain.estimate("s0")))


@BOTH
@pytest.mark.parametrize("cov", ["robust", "hc1"])
def test_counts_and_weights_stand_for_single_rows(cov, options, either_way):
    table, options = judged(6), options | {"cov": cov}
    rows = table.loc[table.index.repeat(table["n"])]
    counts = rows.groupby(["home", "away", "judge"], as_index=False).agg(
        w=("home_score", "sum"), l=("away_score", "sum")
    )
    expected = BT.fit(rows, **options).tidy()
    close(BT.replace(weights="n").fit(table, **options).tidy(), expected)
    close(BT.replace(outcomes=COUNTED).fit(counts, **options).tidy(), expected)
    expected = ll.multinomial("away ~ x", rows, **options).tidy()
    close(ll.multinomial("away ~ x", table, weights="n", **options).tidy(), expected)


def test_a_pooled_dask_frame_has_the_same_errors():
    frames = pytest.importorskip("dask.dataframe")
    table = judged(7)
    for options in ({"cov": "robust"}, {"cluster": ["judge", "n"]}):
        pooled = BT.fit(frames.from_pandas(table, npartitions=2), **options)
        close(pooled.tidy(), BT.fit(table, **options).tidy())


@BOTH
def test_an_infinite_strength_changes_no_other_error(options, either_way):
    table = judged(8)
    unbeaten = with_newcomer(table).assign(home_score=lambda t: t["home_score"] + 2 * (t.home == 9))
    fit = BT.fit(unbeaten, **options)
    assert fit.contrast(9, 0).estimate == np.inf
    close(errors(fit.contrast(0, 1)), errors(BT.fit(table, **options).contrast(0, 1)), 1e-7)


@pytest.mark.parametrize("cov", ["robust", "hc0"])
@pytest.mark.parametrize("prior", [0, 0.001])
def test_an_item_of_one_cluster_has_no_error_and_spoils_none(prior, cov, either_way):
    table, model = judged(9, 2000, judges=30), BT.replace(prior=prior)
    fit, without = (model.fit(t, cluster="judge", cov=cov) for t in (with_newcomer(table), table))
    assert np.isnan([fit.contrast(9, 1).se, fit.strengths().loc[9, "quasi_se"]]).all()
    close(errors(fit.contrast(0, 1)), errors(without.contrast(0, 1)), 0, 0.01)
    assert np.isfinite(fit.strengths().drop(index=9)[["se", "quasi_se"]]).all().all()
    assert np.isfinite(fit.bse[:5]).all()
    assert list(fit.rank_intervals().loc[9]) == [1, 6]
    with pytest.raises(ll.ModelError, match="rests on one cluster"):
        fit.wald_test("strength[9] = strength[1]")


def test_groups_that_one_judge_links_are_compared_with_no_error(either_way):
    first, second = judged(0, 600), judged(1, 600)
    second[["home", "away"]] += 9
    fit = BT.fit(pd.concat([with_newcomer(first), second]), cluster="judge")
    assert "rests on one cluster" in fit.contrast(1, 10).note
    assert fit.contrast(1, 2).se > 0.05 < fit.contrast(10, 11).se


def test_a_level_of_one_row_has_no_error_and_spoils_none(either_way):
    table = pd.DataFrame({"g": [*"a" * 9, *"b" * 6, "c"], "y": np.sin(np.arange(16))})
    fit, welch = ll.gnm("y ~ g", table, cov="robust"), table.groupby("g")["y"].sem()
    assert list(fit.bse.isna()) == [False, False, True]
    assert "one cluster or row: 'g[T.c]'." in fit.summary()
    assert list(fit.predict(se=True)["se"].isna()) == [False] * 15 + [True]
    close(ll.gnm("y ~ 0 + g", table, cov="robust").tidy()[ERRORS], np.c_[welch, [8, 5, np.nan]])
    close(
        ll.gnm("y ~ 1", table, eliminate="g", cov="robust").predict(se=True)["se"], welch[table.g]
    )


@BOTH
def test_the_approximations_for_large_models_are_close(options, monkeypatch):
    table = judged(10, 3000, items=40, judges=12)
    exact = BT.fit(table, **options).contrasts("strength")[1:]
    monkeypatch.setattr(clustering, "DENSE_INFERENCE_SIZE", 0)
    rough = BT.fit(table, **options, solver="cg").contrasts("strength")[1:]
    close(rough["se"], exact["se"], 0, 0.02)
    close(rough["upper"] - rough["lower"], exact["upper"] - exact["lower"], 0, 0.02)


def test_every_tool_uses_the_same_error_and_degrees_of_freedom():
    fit = BT.fit(judged(11, items=2, judges=4), cluster="judge")
    lead = fit.contrast(1, 0)
    assert 1 < lead.df < 3
    close(lead.conf_int(), stats.t.interval(0.95, lead.df, lead.estimate, lead.se))
    close(errors(fit.estimate("strength[1] - strength[0]")), errors(lead))
    close(fit.contrasts("strength").iloc[1][ERRORS], errors(lead))
    close(2 * fit.conf_int().iloc[1], lead.conf_int())
    close(fit.wald_test("strength[0] = strength[1]").p_value, lead.p_value)
    close(fit.projected_intervals().loc[1, ["lower", "upper"]], expit(lead.conf_int()))
    for level, lowest in ((0.999 - lead.p_value, 1), (1.001 - lead.p_value, 2)):
        assert fit.rank_intervals(level)["upper"].iloc[0] == lowest
    for ax in (ll.plot.strengths(fit), ll.plot.scores(fit, "strength")):
        widths = [np.ptp(bar[:, 0]) for bar in ax.collections[0].get_segments()]
        close(widths, (lead.upper - lead.lower) / np.sqrt(2))
        ax.figure.clear()


@pytest.mark.parametrize("seed", range(3))
def test_crossing_never_gives_less_than_either_clustering(seed):
    table = judged(seed).assign(prompt=np.arange(120) % 7)
    both, *alone = (BT.fit(table, cluster=c) for c in (["judge", "prompt"], "judge", "prompt"))
    crossed = both.contrasts("strength")[1:]
    for fit in alone:
        own = fit.contrasts("strength")[1:]
        assert (crossed["se"] >= own["se"] - 1e-12).all()
        assert (crossed["upper"] >= own["upper"] - 1e-12).all()
        hypothesis = "strength[0] = strength[1], strength[1] = strength[2]"
        assert both.wald_test(hypothesis).p_value >= fit.wald_test(hypothesis).p_value - 1e-12
    close(both.quasi_variances("strength").table["se"][1:], crossed["se"])
    close(both.update(cluster=[table["prompt"].to_numpy(), "judge"]).tidy(), both.tidy())
    close(both.update(cluster=["judge", "judge"]).tidy(), alone[0].tidy())
    assert "6 by 7 clusters" in both.summary()


def test_what_robust_errors_refuse():
    table = judged(judges=3)
    fit = BT.fit(table, cluster=["judge", "n"])
    with pytest.raises(ll.ModelError, match="only one of crossed"):
        fit.bootstrap(5)
    assert len(fit.bootstrap(5, cluster="judge").replicates) == 5
    for cov in ("robust", "hc1"):
        with pytest.raises(ll.ModelError, match="too few to test 4"):
            fit.update(cluster="judge", cov=cov).wald_test(
                ", ".join(f"strength[0] = strength[{k}]" for k in range(1, 5))
            )
    with pytest.raises(ll.DataError, match="more observations than"):
        BT.replace(prior=1).fit(games("A-B 1-0"), cov="hc1").contrast("A", "B")
    with pytest.raises(ll.DataError, match="120 values"):
        fit.update(cluster=[1, 2, 3])
    with pytest.raises(ll.DataError, match="one cluster"):
        ll.gnm("x ~ 1", table, weights=(table["judge"] == 0) * 1.0, cluster="judge")


def test_the_work_waits_until_an_error_is_asked_for(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(sandwich, "Clustering")
        fit = BT.fit(judged(), cluster="judge")
        fit.table(), fit.strengths(se=False), fit.predict()
    close(fit.tidy(), pickle.loads(pickle.dumps(fit)).tidy())


def test_a_weak_prior_leaves_the_summarys_errors_as_they_were():
    table = games("A-B 30-20", "B-C 25-25", "C-A 20-30", "D-A 2-0")
    weak = BT.replace(prior=0.001).fit(table)
    shown = weak.summary().tables["Strengths (log scale)"]["se"]
    assert (weak.strengths()["se"] > 5).all()
    close(shown[[*"ABC"]], BT.fit(table[:150]).strengths()["se"], 0, 0.03)


def test_clusters_never_sharpen_an_unbeaten_items_firth_estimate():
    rows = games("A-B 20-0", "B-C 10-10").assign(judge=np.arange(40) % 10)
    plain, robust = (
        ll.models.bradley_terry().fit(rows, method="firth", cluster=c) for c in (None, "judge")
    )
    close(robust.contrast("A", "B").se, plain.contrast("A", "B").se)


@pytest.mark.parametrize("clusters", [2, 12, 60])
def test_a_curve_that_misfits_has_its_observed_information_in_the_sandwich(clusters):
    x = np.linspace(0, 3, 60)
    y = np.cos(2 * x) + 1 + np.random.default_rng(0).normal(0, 0.1, 60)
    rows = {"x": x, "y": y, "g": np.arange(60) % clusters}
    fit = ll.gnm("y = a * exp(-k * x); a, k ~ 1", rows, cluster="g")
    (a, k), residuals = fit.params, y - fit.fittedvalues.to_numpy()
    design = np.exp(-k * x)[:, None] * np.c_[np.ones(60), -a * x]
    cross, square = residuals @ (-x * np.exp(-k * x)), residuals @ (a * x**2 * np.exp(-k * x))
    expected = design.T @ design
    bend = expected @ np.linalg.inv(expected - [[0, cross], [cross, square]])
    plain, bent = (
        np.array([textbook(design, residuals, rows["g"], g, np.zeros((2, 2))) for g in own.T])
        for own in (np.eye(2), bend)
    )
    assert bent[1, 0] > 1.2 * plain[1, 0]
    close(fit.tidy()[ERRORS], np.c_[np.maximum(plain, bent)[:, 0], plain[:, 1]], 1e-6)


def test_a_misfit_counts_beside_random_effects_and_thousands_of_parameters():
    x, rng = np.linspace(0, 3, 600), np.random.default_rng(0)
    rows = pd.DataFrame({"x": x, "y": np.cos(2 * x) + rng.normal(1, 0.1, 600), "h": 0, "on": 1})
    curve = "y = on * a * exp(-k * x) + (1 - on) * c; a, k ~ 1"
    alone = ll.gnm("y = a * exp(-k * x); a, k ~ 1", rows, cov="robust")
    expected = alone.estimate("k").se
    assert expected > 1.2 * alone.update(cov="hc0").estimate("k").se
    # These rows share no parameter with the curve.
    others = pd.DataFrame({"x": 0, "y": rng.normal(size=5200), "h": np.arange(5200) // 2, "on": 0})
    for term, count in (("C(h)", 5200), ("Random(h, sd=1)", 20)):
        both = pd.concat([rows, others[:count]], ignore_index=True)
        fit = ll.gnm(f"{curve}; c ~ 0 + {term}", both, cov="robust")
        assert fit.estimate("k").se == pytest.approx(expected, rel=0.02)


def test_a_groups_own_residuals_do_not_make_its_random_effect_surer():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(24), 10)
    rows = {"g": g, "y": rng.normal(0, 0.4, 24)[g] + rng.normal(0, 0.4, 240)}
    fit = ll.gnm("y ~ 1 + Random(g)", rows, cluster="g")
    errors = fit.predict({"g": np.arange(24)}, se=True)["se"]
    assert errors.min() > (10 / fit.dispersion + fit.random_sd.iloc[0] ** -2) ** -0.5
    means = rows["y"].reshape(24, 10).mean(axis=1)
    close(fit.bse["Intercept"], means.std(ddof=1) / np.sqrt(24), 0, 0.05)


@pytest.mark.parametrize("cov", ["robust", "hc1"])
def test_a_random_effects_robust_error_allows_for_an_sd_estimated_at_0(cov):
    rng, g = np.random.default_rng(40), np.repeat(np.arange(30), 4)
    effects, x = rng.normal(0, 0.35, 30), rng.normal(size=120)
    rows = {"g": g, "x": x, "y": 0.5 + 0.5 * x + effects[g] + rng.normal(size=120)}
    fit = ll.gnm("y ~ x + Random(g)", rows, cluster="g", cov=cov)
    found = fit.predict({"g": np.arange(30), "x": np.zeros(30)}, se=True)
    assert fit.random_sd.iloc[0] < 1e-3
    assert ((found.estimate - 0.5 - effects).abs() < 1.96 * found.se).mean() > 0.85


def uneven_groups(count, seed=0):
    """The treated fifth of the groups vary three times as much as the others."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(count), rng.integers(2, 8, count))
    treated, x = g % 5 == 0, rng.normal(size=len(g))
    effects = rng.normal(size=(2, count))[:, g] * np.where(treated, 3, 1)
    y = effects[0] + effects[1] * x / 2 + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "site": g // 2, "treated": treated * 1.0, "x": x, "y": y})


@pytest.mark.parametrize(
    ("term", "cluster"),
    [
        ("Random(g)", "g"),
        ("Random(g)", "site"),
        ("Random(g, by=1 + x)", "g"),
        ("Random(g) + Random(site)", "site"),
    ],
)
def test_effects_within_a_cluster_are_part_of_its_noise(term, cluster, monkeypatch):
    """The oracle is generalised least squares on the marginal covariance, as in clubSandwich."""
    rows = uneven_groups(60)
    fit = ll.gnm(f"y ~ treated + x + {term}", rows, cluster=cluster)
    names, sd, blocks = ["Intercept", "treated", "x"], fit.random_sd.to_numpy(), []
    for _, own in rows.groupby(cluster):
        design, same = (
            np.c_[np.ones(len(own)), own.treated, own.x],
            np.equal.outer(*[own.g.array] * 2),
        )
        if "by" in term:
            z, r = design[:, ::2] * sd, fit.random_params.iloc[-1]
            shared = z @ [[1, r], [r, 1]] @ z.T
        else:
            shared = sd[0] ** 2 * same + sd[1:] @ sd[1:]
        root = np.linalg.cholesky(shared + fit.dispersion * np.eye(len(own)))
        blocks.append(np.linalg.solve(root, np.c_[design, own.y - design @ fit.params[names]]))
    inverse = np.linalg.inv(sum(own[:, :3].T @ own[:, :3] for own in blocks))
    found, whole = fit.tidy(), np.vstack(blocks)
    expected = np.array([textbook(whole[:, :3], whole[:, 3], rows[cluster], r) for r in np.eye(3)])
    close(found.loc[names, ERRORS], expected, 0, 1e-6)
    close(np.diag(fit.cov_params()), found["se"] ** 2, 0, 1e-6)
    assert (found["se"][3:] >= fit.update(cluster=None).bse[3:] - 1e-9).all()
    plain = np.linalg.norm([inverse @ own[:, :3].T @ own[:, 3] for own in blocks], axis=0)
    close(fit.update(cov="hc0").bse[names], plain, 0, 1e-6)
    monkeypatch.setattr(clustering, "DENSE_INFERENCE_SIZE", 0)
    close(fit.update().bse[names], expected[:, 0], 0, 0.06)


def test_small_binary_groups_have_the_error_of_the_marginal_likelihood():
    """Where the model holds, the two agree. The information at the mode alone gives 15% less."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(600), 3)
    x = rng.normal(size=600)[g]
    y = x / 2 + rng.normal(0, 1.6, 600)[g] + rng.logistic(size=len(g)) > 0
    fit = ll.gnm("y ~ x + Random(g)", {"y": 1 * y, "x": x, "g": g}, family="binomial")
    close(fit.update(cluster="g").estimate("x").se, fit.estimate("x").se, 0, 0.05)


def test_strata_that_cross_the_clusters_leave_their_effects_their_own():
    rows = uneven_groups(40)
    rng = np.random.default_rng(1)
    rows = rows.assign(n=rng.poisson(np.exp(2 + rows.y / 4)), day=rng.integers(3, size=len(rows)))
    term = "treated + Random(g, sd=0.5)"
    factor = ll.gnm(f"n ~ C(day) + {term}", rows, family="poisson", cluster="g")
    strata = ll.gnm(f"n ~ {term}", rows, family="poisson", cluster="g", eliminate="day")
    # The estimates differ a little, since the second is given the strata's totals.
    close(strata.tidy().loc["treated", ERRORS], factor.tidy().loc["treated", ERRORS], 0, 0.01)
    assert strata.bse["treated"] > 1.5 * strata.update(cluster=None).bse["treated"]
