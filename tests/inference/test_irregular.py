"""Tests for a product, against plain simulation of tables that have none."""

from functools import partial

import numpy as np
import pytest
from scipy import stats
from support import close

import loglin as ll

DRAWS = 20_000


def table_of(values):
    rows, columns = np.indices(values.shape)[-2:].reshape(2, -1).astype(str)
    return {"r": rows, "c": columns, "y": values.ravel()}


def interactions(tables):
    tables = tables - tables.mean(axis=-1, keepdims=True)
    return tables - tables.mean(axis=-2, keepdims=True)


def agrees(p_value, exceeds):
    assert 0.01 < p_value < 0.9
    assert abs(p_value - exceeds.mean()) < 4 * np.sqrt(p_value * (1 - p_value) / DRAWS)


@pytest.mark.parametrize("shape", [(1, 4, 6), (2, 5, 3)])
def test_the_f_test_of_a_product_is_exact_in_a_balanced_table(shape):
    tables = np.random.default_rng(1).normal(size=(DRAWS, *shape))
    means = tables.mean(axis=1, keepdims=True)
    squares = np.linalg.svd(interactions(means[:, 0]), compute_uv=False) ** 2 * shape[0]
    shares = squares[:, 0] / (squares.sum(axis=1) + ((tables - means) ** 2).sum(axis=(1, 2, 3)))
    fit = ll.gnm("y ~ r + c + Mult(r, c)", table_of(tables[0]))
    agrees(ll.anova(fit)["p_value"].iloc[-1], shares >= shares[0])


def test_a_homogeneous_product_takes_the_largest_positive_root():
    tables = np.random.default_rng(2).normal(size=(DRAWS, 5, 5))
    left = interactions(tables)
    roots = np.linalg.eigvalsh(left + left.swapaxes(1, 2))[:, -1] / 2
    shares = roots**2 / (left**2).sum(axis=(1, 2))
    fit = ll.gnm("y ~ r + c + MultHomog(r, c)", table_of(tables[0]))
    agrees(ll.anova(fit, kind="drop")["p_value"].iloc[-1], shares >= shares[0])


def test_association_in_counts_is_referred_to_a_wishart_root():
    rng = np.random.default_rng(0)
    small = ll.gnm("y ~ r + c", table_of(rng.poisson(500, (4, 5))), family="poisson")
    found = ll.anova(small, small.update(". ~ . + Mult(r, c)")).iloc[1]
    roots = np.linalg.svd(rng.normal(size=(DRAWS, 3, 4)), compute_uv=False)[:, 0]
    agrees(found["p_value"], roots**2 >= found["statistic"])


def beyond(columns, design):
    """What is left of each set of columns beyond a design, as an orthonormal basis."""
    return np.linalg.qr(columns - design @ np.linalg.pinv(design) @ columns)[0]


def agrees_roughly(p_value, exceeds):
    """Either side has about a thousand draws, or more."""
    assert abs(p_value - exceeds.mean()) < 3 * np.sqrt(p_value * (1 - p_value) / 700)


def test_a_homogeneous_product_gains_more_beside_a_fitted_diagonal():
    rng, (r, c) = np.random.default_rng(2), np.indices((5, 5)).reshape(2, -1)
    counts = rng.poisson(np.outer([9, 20, 60, 30, 5], [5, 9, 40, 60, 20]) * (1 + np.eye(5)))
    small = ll.gnm("y ~ r + c + Diag(r, c)", table_of(counts), family="poisson")
    found = ll.anova(small, small.update(". ~ . + MultHomog(r, c)")).iloc[1]
    root, own = np.sqrt(small.fittedvalues.to_numpy())[:, None], np.eye(5)
    scores = rng.standard_cauchy((4000, 5))
    design = root * np.c_[own[r], own[c], own[r] * own[c]]
    shapes = root * (scores[:, r] * scores[:, c]).T
    shapes -= design @ np.linalg.pinv(design) @ shapes
    best = (rng.normal(size=(3000, 25)) @ (shapes / np.linalg.norm(shapes, axis=0))).max(axis=1)
    agrees_roughly(found["p_value"], best**2 >= found["statistic"])


@pytest.mark.parametrize("form", [{}, {"eliminate": "c"}])
def test_the_f_test_of_a_product_allows_for_missing_cells(form):
    rng, (r, c) = np.random.default_rng(2), np.indices((3, 12)).reshape(2, -1)
    r, c = (np.delete(own, [0, 1, 14, 15, 28, 29]) for own in (r, c))
    rows = {"r": r.astype(str), "c": c.astype(str), "y": rng.normal(size=30)}
    found = ll.anova(ll.gnm(f"y ~ r {'' if form else '+ c'} + Mult(r, c)", rows, **form)).iloc[-1]
    design = np.c_[np.eye(3)[r], np.eye(12)[c]]
    noise = np.c_[rows["y"], rng.normal(size=(30, 3000))]
    noise -= design @ np.linalg.pinv(design) @ noise
    # Three scores have one shape for each angle, and given that, the model is linear.
    angles = np.linspace(0, np.pi, 90, endpoint=False)[:, None] + 0.01
    scores = np.sin(angles + np.arange(3) * 2 * np.pi / 3)
    spans = (beyond(own[r, None] * np.eye(12)[c][:, 1:], design) for own in scores)
    shares = np.max([((own.T @ noise) ** 2).sum(axis=0) for own in spans], 0) / (noise**2).sum(0)
    agrees_roughly(found["p_value"], shares[1:] >= shares[0])


def test_layers_that_are_weighted_unlike_are_judged_given_their_common_association():
    rng, (layer, r, c) = np.random.default_rng(0), np.indices((2, 4, 4)).reshape(3, -1)
    means = 2000 * np.exp((2 * layer - 1) * (r + c - 3) * 0.6 + 0.01 * (r - 1.5) * (c - 1.5))
    table = table_of(rng.poisson(means).reshape(2, 4, 4)) | {"l": layer.astype(str)}
    none = ll.gnm("y ~ l*r + l*c", table, family="poisson")
    common = none.update(". ~ . + r:c")
    found = ll.anova(common, none.update(". ~ . + Mult(l, r:c)")).iloc[1]
    root = np.sqrt(common.fittedvalues.to_numpy())[:, None]
    design = root * np.c_[np.eye(8)[4 * layer + r], np.eye(8)[4 * layer + c]]
    cells = root * np.eye(16)[4 * r + c][:, [5, 6, 7, 9, 10, 11, 13, 14, 15]]
    shared, noise = beyond(cells, design), rng.normal(size=(32, 3000))
    signal = shared.T @ (root * np.log(root**2))
    noise += shared @ (signal - shared.T @ noise)
    angles = np.linspace(0, np.pi, 180, endpoint=False) + 0.003
    spans = (beyond(cells * np.sin(own + layer * np.pi / 2)[:, None], design) for own in angles)
    best = np.max([((own.T @ noise) ** 2).sum(axis=0) for own in spans], axis=0)
    agrees_roughly(found["p_value"], best - (signal**2).sum() >= found["statistic"])


def test_a_strong_product_in_an_uneven_table_is_beyond_any_count_of_draws():
    table = ll.datasets.occupational_status()
    formula = "count ~ origin + destination + Diag(origin, destination)"
    fit = ll.gnm(f"{formula} + MultHomog(origin, destination)", table, family="poisson")
    found = ll.anova(fit).iloc[-1]
    assert stats.chi2.sf(found["statistic"], 7) < found["p_value"] < 1e-30


def test_scores_that_the_smaller_model_has_too_leave_the_test_regular():
    table = ll.datasets.mental_health()
    table = table.assign(u=table["SES"].factorize()[0], v=table["MHS"].factorize()[0])
    uniform = ll.gnm("count ~ SES + MHS + u:v", table, family="poisson")
    found = ll.anova(uniform, uniform.update("count ~ SES + MHS + Mult(SES, MHS)")).iloc[1]
    close(found["p_value"], stats.chi2.sf(found["statistic"], 6))


def test_a_rate_with_nothing_to_act_on_has_no_p_value():
    x = np.arange(12.0)
    rows = {"x": x, "y": 1 + 3 * np.exp(-x / 3) + np.cos(3 * x) / 5}
    fit = ll.gnm("y = a + b * exp(-k * x); a, b, k ~ 1", rows)
    assert np.isnan(ll.anova(fit.update(constrain={"b": 0}), fit)["p_value"]).all()
    assert np.isnan(ll.anova(ll.gnm("y ~ Mult(1, Exp(0 + x))", rows))["p_value"]).all()
    assert 0 < ll.anova(fit.update(constrain={"k": 0.3, "a": 1}), fit)["p_value"].iloc[1] < 1


def test_the_spelling_of_a_model_changes_no_p_value():
    table = table_of(np.random.default_rng(0).poisson(500, (4, 5)))
    small = ll.gnm("y ~ r + c", table, family="poisson")
    forms = ["y ~ r + c + Mult(r, c)", "y ~ 0 + C(r) + c + Mult(c, r)"]
    forms += ["y = exp(a[r] + b[c] + u[r] * v[c])"]
    found = [ll.anova(small, small.update(own))["p_value"].iloc[1] for own in forms]
    close(found, [found[0]] * 3)


@pytest.mark.parametrize(
    ("shared", "term", "written"),
    [
        ("", "MultHomog(r, c)", "u[r] * u[c]"),
        ("+ r:c", "Mult(Exp(l), r:c)", "exp(u[l]) * v; v ~ 0 + r:c"),
        ("+ r:c", "Mult(Exp(l), r:c)", "v * u[l]; v ~ 0 + r:c"),
    ],
)
def test_a_product_in_equations_has_the_p_value_of_its_formula(shared, term, written):
    counts = np.random.default_rng(0).poisson(500 + 25 * np.eye(4), (3, 4, 4))
    table = table_of(counts) | {"l": np.repeat([*"pqr"], 16)}
    small = ll.gnm(f"y ~ l*r + l*c {shared}", table, family="poisson")
    forms = [f"y ~ l*r + l*c + {term}", f"base ~ 1 + l*r + l*c; log(mean(y)) = base + {written}"]
    formula, equations = (ll.anova(small, small.update(own)).iloc[1] for own in forms)
    assert abs(formula["p_value"] / stats.chi2.sf(formula["statistic"], formula["df"]) - 1) > 1e-3
    close(equations, formula, 1e-4)


@pytest.mark.parametrize(
    "curve", ["a + b * (x > k)", "where(x < k, a, b)", "a + (b - a) * x / (exp(k) + x)"]
)
def test_a_curve_against_a_constant_has_no_p_value(curve):
    rows = {"x": np.linspace(0, 10, 40), "y": np.random.default_rng(0).normal(size=40)}
    found = ll.anova(ll.gnm("y ~ 1", rows), ll.gnm(f"y = {curve}; a, b, k ~ 1", rows))
    assert np.isnan(found["p_value"].iloc[1])


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_u_shaped_scores_are_told_from_uniform_association(family):
    u, v = np.indices((5, 5)) - 2
    counts = np.random.default_rng(1).poisson(100 * np.exp(0.08 * (u**2 - 2) * (v**2 - 2)))
    uniform = ll.gnm("y ~ r + c + uv", table_of(counts) | {"uv": (u * v).ravel()}, family=family)
    assert ll.anova(uniform, uniform.update("y ~ r + c + Mult(r, c)"))["p_value"].iloc[1] < 1e-3


def test_a_factor_has_the_dimensions_that_the_smaller_model_leaves_it():
    rng = np.random.default_rng(0)
    table = table_of(rng.poisson(500, (3, 4, 4))) | {"l": np.repeat([*"pqr"], 16)}
    found = ll.anova(ll.gnm("y ~ l*r + l*c + r:c + Mult(l, r:c)", table, family="poisson")).iloc[-1]
    roots = np.linalg.svd(rng.normal(size=(DRAWS, 2, 9)), compute_uv=False)[:, 0]
    agrees(found["p_value"], roots**2 >= found["statistic"])


def test_a_second_exponential_has_no_p_value_but_a_background_has():
    x = np.arange(14.0)
    rows = {"x": x, "y": 5 * np.exp(-x) + 3 * np.exp(-x / 6) + np.cos(3 * x) / 20}
    one = ll.gnm("y = a * exp(-k * x); log(a), log(k) ~ 1", rows)
    two = one.update("y = a * exp(-k * x) + b * exp(-j * x); log(a), log(k), log(b), log(j) ~ 1")
    line = one.update("y = a * exp(-k * x) + c + d * x; log(a), log(k), c, d ~ 1")
    assert [np.isnan(ll.anova(one, own)["p_value"].iloc[1]) for own in (two, line)] == [True, False]


@pytest.mark.parametrize(
    "constrain",
    [{"Mult(., c).r[0]": 0, "Mult(., c).r[2]": 1}, {"Mult(., c).r[0]": 1, "Mult(r, .).c[0]": 1}],
)
def test_constraints_that_only_identify_a_product_change_no_p_value(constrain):
    table = table_of(np.random.default_rng(0).poisson(500, (3, 6)))
    fit = ll.gnm("y ~ r + c + Mult(r, c)", table, family="poisson")
    close(*(ll.anova(own)["p_value"].iloc[-1] for own in (fit, fit.update(constrain=constrain))))


def league(spread, repeats, seed):
    sides = np.array([(i, j) for i in range(6) for j in range(6) if i != j] * repeats)
    half = np.linspace(-spread, spread, 6)[sides] @ [0.5, -0.5]
    weights = np.c_[np.exp(half), np.full(len(half), 0.7), np.exp(-half)]
    lost = np.random.default_rng(seed).multinomial(1, weights / weights.sum(axis=1)[:, None])
    rows = {"home": sides[:, 0], "away": sides[:, 1], "away_score": np.ones(len(half))}
    return rows | {"home_score": lost @ [2, 1, 0]}


def test_a_change_to_a_firm_term_keeps_chi_squared():
    season = league(2, 40, 0)
    small, large = ll.models.davidson(), ll.models.generalised_davidson(advantage=True)
    found = ll.anova(small.fit(season), large.fit(season)).iloc[1]
    close(found["p_value"], stats.chi2.sf(found["statistic"], 3))


def test_the_shape_of_draws_among_equal_teams_is_judged_by_its_score():
    season = league(0, 6, 3)
    small = ll.models.davidson(advantage=True).fit(season)
    large = ll.models.generalised_davidson(advantage=True).fit(season)
    found = ll.anova(small, large).iloc[1]
    # At Davidson's model, the two exponents add these terms to the log weight of a draw.
    chances = small.predict(season)
    terms = {"lead": np.log(chances["H"] / chances["A"])}
    terms["closeness"] = np.log(chances["H"] * chances["A"] / (1 - chances["D"]) ** 2)
    rows = {key: np.repeat(np.asarray(own), 3) for key, own in (season | terms).items()}
    side = np.tile([1, 0, -1], len(chances))
    rows |= {"y": (rows["home_score"] - 1 == side) * 1, "side": side, "draw": (side == 0) * 1}
    rows |= {f"t{k}": side * ((rows["home"] == k) * 1 - (rows["away"] == k)) for k in range(5)}
    formula = "y ~ t0 + t1 + t2 + t3 + t4 + draw + side"
    rows["id"] = np.repeat(np.arange(len(chances)), 3)
    linear = ll.gnm(formula, rows, family="poisson", eliminate="id")
    score = ll.anova(linear, linear.update(". ~ . + draw:lead + draw:closeness"), test="score")
    assert found["p_value"] > 2 * stats.chi2.sf(found["statistic"], 2)
    assert found["p_value"] == pytest.approx(score["p_value"].iloc[1], rel=1e-3)


def test_a_power_of_a_faint_slope_has_the_exact_f_test_of_its_constructed_variable():
    x = np.linspace(1, 5, 30)
    rows = {"x": x, "z": x * np.log(x), "y": np.random.default_rng(8).normal(x / 4)}
    line = ll.gnm("y ~ x", rows)
    found = ll.anova(line, line.update("y = a + b * x^c; a, b, c ~ 1")).iloc[1]
    exact = line.update(". ~ . + z").pvalues["z"]
    assert exact > stats.f.sf(found["statistic"], 1, 27)
    assert found["p_value"] == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize("strength", [0, 0.02])
@pytest.mark.parametrize("shape", [(3, 4, 4), (6, 2, 3)])
def test_layers_of_a_faint_association_are_judged_given_its_gain(shape, strength):
    rng, (layer, row, column) = np.random.default_rng(4), np.indices(shape)
    table = table_of(rng.poisson(2000 * np.exp(strength * (row - 1) * (column - 1))))
    table["l"] = layer.ravel().astype(str)
    none = ll.gnm("y ~ l*r + l*c", table, family="poisson")
    found = ll.anova(none, *map(none.update, [". ~ . + r:c", ". ~ . + Mult(l, r:c)"]))
    signal, gain = found["statistic"].iloc[1:]
    tables = rng.normal(size=(DRAWS, shape[0], (shape[1] - 1) * (shape[2] - 1)))
    tables[:, 0] = np.eye(tables.shape[2])[0] * np.sqrt(signal)
    roots = np.linalg.svd(tables, compute_uv=False)[:, 0]
    agrees(found["p_value"].iloc[2], roots**2 - signal >= gain)


def test_a_lapse_rate_costs_one_degree_of_freedom_where_its_curve_is_a_step():
    sides = np.array([(i, j) for i in range(10) for j in range(10) if i != j] * 2)
    won = np.random.default_rng(4).integers(2, size=len(sides))
    rows = {"home": sides[:, 0], "away": sides[:, 1], "home_score": won, "away_score": 1 - won}
    large = ll.models.crowd().fit(rows)
    assert ll.anova(ll.models.bradley_terry().fit(rows), large)["df"].iloc[1] == 1
    # Two of them have run off together, and their own matches keep them level.
    assert (np.isfinite(large.params) == np.isfinite(large.bse)).all()


@pytest.mark.parametrize(
    ("small", "large", "is_nested"),
    [
        ("y ~ x", "y ~ sqrt(x) + log(x + 1)", False),
        ("y ~ x", "y ~ poly(x, 2)", True),
        ("y ~ log(x + 1)", "y = a + b * x^c; a, b, log(c) ~ 1", False),
        ("y ~ x", "y = a + b * x / (h + x); a, b, log(h) ~ 1", True),
    ],
)
def test_models_that_are_not_nested_have_no_p_value(small, large, is_nested):
    x = np.repeat([0, 1, 2, 4, 8, 16.0], 4)
    rows = {"x": x, "y": 3 * x**0.4 + np.random.default_rng(0).normal(0, 0.2, 24)}
    found = ll.anova(ll.gnm(small, rows), ll.gnm(large, rows)).iloc[1]
    assert found["statistic"] > 0
    assert np.isfinite(found["p_value"]) == is_nested


def test_a_step_has_no_p_value_in_binary_data_or_beside_a_random_effect():
    rng = np.random.default_rng(5)
    rows = {"x": np.linspace(0, 10, 40), "y": rng.binomial(1, 0.5, 40), "g": [*"abcde"] * 8}
    binary = ll.gnm("y ~ 1", rows, family="binomial")
    mixed = ll.gnm("y ~ Random(g, sd=0.3)", rows)
    steps = (
        "y = expit(a + b * (x > k)); a, b, k ~ 1",
        "y = a + b * (x > k); a ~ 1 + Random(g, sd=0.3); b, k ~ 1",
    )
    for small, step in zip((binary, mixed), steps, strict=True):
        found = ll.anova(small, small.update(step)).iloc[1]
        assert found["statistic"] > 0
        assert np.isnan(found["p_value"])


def test_a_product_with_a_scale_of_its_own_does_not_fall_back_on_chi_squared():
    table = table_of(np.random.default_rng(6).poisson(50, (6, 6)))
    small = ll.gnm("y ~ r + c", table, family="poisson")
    large = small.update("log(mean(y)) = a[r] + b[c] + u[r] * v[c] * f; f ~ 1")
    assert np.isnan(ll.anova(small, large)["p_value"].iloc[1])


def test_a_peak_is_plainly_not_where_nothing_stands():
    x = np.linspace(1, 10, 60)
    rows = {"x": x, "y": 2 * np.exp(-((x - 3) ** 2)) + np.random.default_rng(0).normal(0, 0.2, 60)}
    fit = ll.gnm("y = a * exp(-(x - m)^2); a, m ~ 1", rows)
    assert ll.anova(fit.update(constrain={"m": 8}), fit)["p_value"].iloc[1] < 1e-6


def test_a_line_is_the_limit_of_an_exponential_but_an_offset_is_in_no_model_without_it():
    x, rng = np.linspace(1, 10, 60), np.random.default_rng(0)
    rows = {"x": x, "y": 2 + 3 * x + rng.normal(0, 0.1, 60), "n": rng.poisson(10, 60)}
    curve = ll.gnm("y = a + b * exp(c * x); a, b, c ~ 1", rows)
    found = ll.anova(ll.gnm("y ~ x", rows), curve).iloc[1]
    close(found["p_value"], stats.f.sf(found["statistic"], 1, 57))
    fits = (ll.gnm(own, rows, family="poisson") for own in ("n ~ offset(np.cos(x))", "n ~ x"))
    assert np.isnan(ll.anova(*fits)["p_value"].iloc[1])


def test_the_origin_of_a_covariate_changes_neither_a_product_nor_its_p_value():
    rng = np.random.default_rng(0)
    rows = dict(zip("xuv", rng.normal(size=(120, 3)).T, strict=True))
    rows |= {"g": rng.choice([*"abcde"], 120), "n": np.random.default_rng(1).poisson(5, 120)}
    for fit in (
        partial(ll.multinomial, "g ~ g + Mult(g, x + u + v)"),
        partial(ll.gnm, "n ~ g + Mult(g, x + u + v)", family="poisson"),
    ):
        near, far = (ll.anova(fit(rows | {"x": rows["x"] + by})).iloc[-1] for by in (0, 2000))
        close(far, near, 2e-3)


def test_the_table_says_which_p_values_are_not_the_usual_ones():
    fit = ll.gnm("y ~ r + c + Mult(r, c)", table_of(np.random.default_rng(1).normal(size=(4, 6))))
    table, plain = ll.anova(fit), ll.anova(fit.update("y ~ r + c"))
    assert all("Row 4: the p-value is not" in own for own in (str(table), table._repr_html_()))
    assert "Row" not in str(plain)
    assert "Row 2: there is no p-value" in str(ll.anova(*map(fit.update, ("y ~ r", "y ~ c"))))
