"""Given SDs beside an estimated dispersion, priors on numbers, and `Random` of several terms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize
from support import close

import loglin as ll

ROW = np.arange(60)
PLOTS = pd.DataFrame({"g": ROW % 6, "h": ROW // 7, "x": np.cos(ROW)})
PLOTS["y"] = 9 + PLOTS.x + 2 * np.sin(2 * PLOTS.g) + np.cos(3 * PLOTS.h) + 1.5 * np.sin(ROW**2)
FIXED, BY_G, BY_H = np.c_[np.ones(60), PLOTS.x], np.eye(6)[PLOTS.g], np.eye(9)[PLOTS.h]


def reml(shapes, sds):
    """From the response's own covariance. An SD of None is estimated; the residual's is last."""
    y, sds = PLOTS.y.to_numpy(), np.array([*sds, None], dtype=float)
    unknown = np.isnan(sds)

    def fit(logs):
        sds[unknown] = np.exp(logs)
        inverse = np.linalg.inv(np.tensordot(sds**2, [*shapes, np.eye(60)], 1))
        covariance = np.linalg.inv(FIXED.T @ inverse @ FIXED)
        beta = covariance @ FIXED.T @ inverse @ y
        volume = np.linalg.slogdet(inverse)[1] + np.linalg.slogdet(covariance)[1]
        return (y - FIXED @ beta) @ inverse @ (y - FIXED @ beta) - volume, beta, covariance

    start = np.zeros(unknown.sum()) + 0.1
    best = optimize.minimize(lambda x: fit(x)[0], start, method="Nelder-Mead", tol=1e-9)
    _, beta, covariance = fit(best.x)
    return np.r_[sds, beta, np.sqrt(covariance.diagonal())]


def numbers(fit):
    return np.r_[fit.random_sd, np.sqrt(fit.dispersion), fit.params[:2], fit.bse[:2]]


@pytest.mark.parametrize("unit", [1, 1e6, 1e-6])
@pytest.mark.parametrize(
    ("terms", "sds"),
    [
        ("Random(g, sd={two})", [2]),
        ("Random(g, sd={small})", [0.2]),
        ("Random(g, at_most={small})", [0.2]),
        ("Random(g, at_most={large})", [None]),
        ("Random(g, sd={two}) + Random(h)", [2, None]),
        ("Random(g, at_most={small}) + Random(h, sd={two})", [0.2, 2]),
        ("Random(g + h, sd={two})", [2, 2]),
    ],
)
def test_a_given_sd_equals_dense_reml(terms, sds, unit):
    terms = terms.format(two=2 * unit, small=0.2 * unit, large=50 * unit)
    fit = ll.gnm(f"y ~ x + {terms}", PLOTS.assign(y=PLOTS.y * unit))
    close(numbers(fit) / unit, reml([BY_G @ BY_G.T, BY_H @ BY_H.T][: len(sds)], sds), 0, 1e-4)


@pytest.mark.parametrize(("options", "sds"), [("sd=0.5", [None, 0.5]), ("start=2", [2, None])])
def test_a_walk_with_a_given_sd_equals_dense_reml(options, sds):
    same, h = BY_G @ BY_G.T, PLOTS.h.to_numpy()
    fit = ll.gnm(f"y ~ x + RandomWalk(C(g), h, {options})", PLOTS)
    close(numbers(fit), reml([same, same * np.minimum.outer(h, h)], sds), 1e-4, 1e-4)


@pytest.mark.parametrize("other", ["", ", sd={1}", ", at_most=10"])
def test_lme4s_own_sd_gives_its_fit_back(other):
    # lmer(y ~ x + (1 | g) + (1 | h)): the three SDs, the coefficients and their errors.
    lmer = [1.3473067, 0.77843407, 1.0934955, 9.1486049, 1.104323, 0.62473647, 0.28216537]
    formula = f"y ~ x + Random(g, sd={{0}}) + Random(h{other})".format(*lmer)
    close(numbers(ll.gnm(formula, PLOTS)), lmer, 0, 1e-5)


@pytest.mark.parametrize("family", ["gamma", "quasipoisson", "inverse_gaussian"])
def test_any_family_gives_its_fit_back_at_its_own_sd(family):
    free = ll.gnm("y ~ x + Random(g) + Random(h)", PLOTS, family=family, link="log")
    given = free.update(f"y ~ x + Random(g, sd={free.random_sd.iloc[0]}) + Random(h)")
    close(numbers(given), numbers(free), 0, 1e-3)


@pytest.mark.parametrize(
    ("term", "y"),
    [("g, sd=2", 3 * PLOTS.x), ("g, sd=2", PLOTS.x + PLOTS.g), ("row, sd=10", PLOTS.y)],
)
def test_an_exact_fit_has_no_dispersion_to_weigh_an_sd_against(term, y):
    with pytest.raises(ll.ModelError, match="fits every row exactly"):
        ll.gnm(f"y ~ x + Random({term})", PLOTS.assign(y=y, row=ROW))


def test_firth_is_refused():
    with pytest.raises(ll.ModelError, match="firth"):
        ll.gnm("y ~ x + Random(g, sd=2)", PLOTS, method="firth")


def season(groups=1):
    rng = np.random.default_rng(1)
    home = rng.integers(6 * groups, size=30 * groups)
    away = home // 6 * 6 + (home + rng.integers(1, 6, len(home))) % 6
    rating, teams = rng.normal(0, 3, 6 * groups), np.array(list("ABCDEFGHIJKL"))
    margin = rating[home] - rating[away] + rng.normal(1, 4, len(home))
    table = pd.DataFrame({"home": teams[home], "away": teams[away], "margin": margin})
    table = table.assign(home_score=margin.clip(0), away_score=(-margin).clip(0))
    return table.assign(judge=rng.integers(4, size=len(home))), *np.eye(6 * groups)[[home, away]]


def ridge(design, y, rows, targets, weight):
    inverse = np.linalg.pinv(design.T @ design + 2 * weight * rows.T @ rows, 1e-12)
    beta = inverse @ (design.T @ y + 2 * weight * rows.T @ targets)
    df = len(y) - np.trace(design @ inverse @ design.T)
    squares = np.sum((y - design @ beta) ** 2)
    return beta, squares / df * inverse, [squares, df, squares / df]


@pytest.mark.parametrize("unit", [1, 1e6])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("centre", [None, {"A": 3.0, "C": -1.0}])
def test_a_prior_on_least_squares_is_a_ridge(centre, groups, unit):
    table, home, away = season(groups)
    size, teams = home.shape[1], sorted(set(table.home))
    targets = np.array([(centre or {}).get(team, 0) for team in teams])
    design = np.c_[home - away, np.ones(len(home))]
    beta, covariance, totals = ridge(design, table.margin, np.eye(size, size + 1), targets, 2)
    prior = ll.Prior(2, centre=centre and {k: v * unit for k, v in centre.items()})
    model = ll.Model(
        "margin ~ difference(home, away) + advantage()", family="gaussian", prior=prior
    )
    fit = model.fit(table.assign(margin=table.margin * unit))
    close(fit.params / unit, beta)
    close(fit.cov_params() / unit**2, covariance, 1e-7, 1e-6)
    close([fit.deviance / unit**2, fit.df_resid, fit.dispersion / unit**2], totals, 0, 1e-6)
    assert fit.strengths()["group"].max() == groups
    close(pickle.loads(pickle.dumps(fit)).params, fit.params)


@pytest.mark.parametrize("groups", [1, 2])
def test_least_squares_ratings_still_sum_to_zero(groups):
    table, home, away = season(groups)
    size = home.shape[1]
    beta, covariance, _ = ridge(home - away, table.margin, np.eye(size), np.eye(size)[0] * 5, 2)
    centring = linalg.block_diag(*[np.eye(6) - 1 / 6] * groups)
    fit = ll.models.least_squares(prior=ll.Prior(2, centre={"A": 5})).fit(table)
    expected = np.c_[centring @ beta, np.sqrt(np.diag(centring @ covariance @ centring))]
    close(fit.strengths().sort_index()[["estimate", "se"]], expected, 1e-6)


def test_tables_and_ranks_follow_the_ridge():
    table, home, away = season()
    fit, weights = ll.models.least_squares(prior=2).fit(table), [0, 2, 50]
    ranks = fit.rank_by_prior(weights).sort_index()
    for weight in weights:
        beta = ridge(home - away, table.margin, np.eye(6), np.zeros(6), weight)[0]
        close(ranks[weight], pd.Series(-beta).rank())
    prior = fit.cells.query("block == 'prior'")
    close(prior[["response", "fitted"]], np.c_[np.zeros(6), fit.params])
    close(fit.table().sort_index()["rank"], ranks[2])
    close(fit.table().sort_index()["played"], (home + away).sum(axis=0))


@pytest.mark.parametrize("against", [None, "travel"])
def test_a_ridge_on_one_set_or_between_two(against):
    table, home, away = season()
    rows = np.c_[np.eye(6), -np.eye(6) * bool(against)]
    design = np.c_[home, -away]
    beta, covariance, totals = ridge(design, table.margin, rows, np.eye(6)[1], 3)
    formula = "margin ~ strength(home, away, name='host', side=home)"
    formula += " + strength(home, away, name='travel', side=away)"
    prior = ll.Prior(3, name="host", against=against, centre={"B": 1})
    fit = ll.Model(formula, family="gaussian", prior=prior).fit(table)
    close(fit.predict(table).to_numpy().ravel(), design @ beta)
    close([fit.deviance, fit.df_resid, fit.dispersion], totals, 0, 1e-6)
    close(
        fit.estimate("`host[A]` - `host[B]`").se ** 2, covariance[:2, :2] @ [1, -1] @ [1, -1], 1e-6
    )


def test_a_ridge_is_a_random_effect_whose_sd_is_in_residual_units():
    table = season()[0]
    formula = "margin ~ strength(home, away) + Random(judge, sd=1)"
    fit = ll.Model(formula, family="gaussian", prior=2).fit(table)
    home, away = season()[1:]
    rows = np.diag(np.r_[np.ones(6), np.full(4, np.sqrt(fit.dispersion / 4))])
    design = np.c_[home - away, np.eye(4)[table.judge]]
    beta, _, totals = ridge(design, table.margin, rows, np.zeros(10), 2)
    close(fit.params, beta, 1e-4)
    close([fit.deviance, fit.df_resid, fit.dispersion], totals, 0, 1e-4)


def test_a_weight_counts_as_that_many_matches_in_reml():
    table = season()[0].assign(n=np.arange(30) % 3 + 1)
    for options in ("", ", sd=2"):
        model = ll.Model(f"margin ~ Random(strength(home, away){options})", family="gaussian")
        weighted, repeated = model.replace(weights="n"), table.loc[table.index.repeat(table.n)]
        close(numbers(weighted.fit(table)), numbers(model.fit(repeated)), 0, 1e-4)


@pytest.mark.parametrize("parent", ["binomial", "poisson"])
def test_a_quasi_family_has_its_parents_prior(parent):
    table = season()[0].assign(share=lambda t: t.margin.rank() / 31)
    model = ll.Model("share ~ strength(home, away)", family=parent, prior=2)
    plain, quasi = model.fit(table), model.replace(family=f"quasi{parent}").fit(table)
    close(quasi.params, plain.params)
    close(quasi.bse, plain.bse * np.sqrt(quasi.dispersion), 1e-7)


def test_a_gamma_prior_is_a_ridge_on_the_log_scale():
    table, home, away = season()
    table["ratio"] = np.exp(table.margin / 9)
    model = ll.Model("ratio ~ strength(home, away)", family="gamma", link="log", prior=2)
    beta = model.fit(table).params.to_numpy()
    close((home - away).T @ (table.ratio / np.exp((home - away) @ beta) - 1), 4 * beta, 1e-6)


@pytest.mark.parametrize(("family", "link"), [("gamma", None), ("gaussian", "log")])
def test_a_prior_is_refused_where_a_match_has_no_one_weight(family, link):
    with pytest.raises(ll.ModelError, match="depends on the response's size and units"):
        ll.Model("y ~ strength(home, away)", family=family, link=link, prior=1)


@pytest.mark.parametrize(
    ("together", "apart"),
    [
        ("Random(g + h)", "Random(g) + Random(h)"),
        ("Random(C(g)/C(h > 3))", "Random(C(g)) + Random(C(g):C(h > 3))"),
        ("Random(g + h, at_most=1)", "Random(g, at_most=1) + Random(h, at_most=1)"),
        (
            "RandomWalk(C(g) + x, h, sd=0.3)",
            "RandomWalk(C(g), h, sd=0.3) + RandomWalk(x, h, sd=0.3)",
        ),
    ],
)
def test_several_terms_are_as_if_written_apart(together, apart):
    one, other = (ll.gnm(f"y ~ {terms}", PLOTS) for terms in (together, apart))
    pd.testing.assert_series_equal(one.random_sd, other.random_sd)
    pd.testing.assert_series_equal(one.params, other.params)
    close(one.predict(PLOTS[:5]), other.fittedvalues[:5])


def test_several_terms_of_a_paired_model():
    table, apart = season()[0], "margin ~ Random(strength(home, away)) + Random(judge)"
    model = ll.Model("margin ~ Random(strength(home, away) + judge)", family="gaussian")
    one, other = model.fit(table), model.replace(formula=apart).fit(table)
    pd.testing.assert_series_equal(one.random_sd, other.random_sd)
    pd.testing.assert_frame_equal(one.strengths(), other.strengths())


def test_numbers_are_not_both_groups_and_a_covariate():
    with pytest.raises(ll.FormulaError, match=r"Write C\(g\) for groups"):
        ll.gnm("y ~ Random(g/h)", PLOTS)


@pytest.mark.parametrize("solver", ["direct", "cg"])
def test_a_sparse_ridge_has_the_same_degrees_of_freedom(solver):
    table, home, away = season(2)
    totals = ridge(home - away, table.margin, np.eye(12), np.zeros(12), 2)[2]
    fit = ll.models.least_squares(prior=2).fit(table, solver=solver)
    close([fit.deviance, fit.df_resid, fit.dispersion], totals, 0, 1e-6)


def test_the_trace_is_estimated_where_it_costs_too_much(monkeypatch):
    table, model = ll.datasets.simulate_season(300, 600), ll.models.least_squares(prior=2)
    exact = model.fit(table).df_resid
    monkeypatch.setattr("loglin.fitting.freedom.MOST_OPERATIONS", -1)
    # Within three of its standard errors, which are at most the root of twice the trace over 16.
    assert 0 < abs(model.fit(table).df_resid - exact) < 3 * np.sqrt(2 * (exact - 299) / 16)
