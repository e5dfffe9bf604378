"""Tests for a product, against plain simulation of tables that have none."""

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
    close(found, [found[0], found[0], np.nan])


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


def test_equations_that_contain_a_model_in_the_ordinary_way_keep_chi_squared():
    season = ll.datasets.ice_hockey()
    small, large = ll.models.davidson(), ll.models.generalised_davidson(advantage="at_home")
    found = ll.anova(small.fit(season), large.fit(season)).iloc[1]
    close(found["p_value"], stats.chi2.sf(found["statistic"], 3))
