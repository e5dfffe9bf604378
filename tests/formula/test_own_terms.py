"""A user's own term is fitted and profiled as well as a built-in one, in any units."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from scipy.special import expit, xlogy
from support import close, partial_derivative

import loglin as ll
from loglin.formula.calculus import difference
from loglin.formula.tracing import UFUNCS

PSYCHOMETRIC = "cbind(k, f) ~ 0 + Psy(Param(a), Param(b), Param(g), Param(l), Const(x))"


SMOOTH = [f for f in UFUNCS if isinstance(f, np.ufunc) and "dd->d"[2 - f.nin :] in f.types]


@pytest.mark.parametrize("function", [*SMOOTH, special.erfc, np.hypot], ids=lambda f: f.__name__)
def test_the_chain_rule_agrees_with_differences(function):
    x, y = np.array([[0.2, 0.5, 0.9], [0.7, 1.3, 0.4]])
    arguments = [x, y][: function.nin]
    for at in range(function.nin):

        def moved(change, at=at):
            return function(*(a + change * (k == at) for k, a in enumerate(arguments)))

        close(partial_derivative(function, arguments, at), difference(moved, 1e-4), 1e-9)


def test_a_derivative_keeps_its_digits_in_a_tail():
    slope = partial_derivative(lambda x: 0.5 + np.clip(expit(x), 0, 1), [np.array([-40.0])], 0)
    close(slope, np.exp(-40), 0, 1e-12)


def psychometric(k, logistic=expit, trials=25):
    @ll.term(start=(0, 1, -2, -2, 0))
    def Psy(a, b, g, lapse, x):
        return logistic(g) + (1 - logistic(g) - logistic(lapse)) * logistic(a + b * x)

    table = {"x": np.linspace(-3, 3, 8), "k": k, "f": trials - k}
    return ll.gnm(PSYCHOMETRIC, table, family="binomial", link="identity", context={"Psy": Psy})


def least_deviance(k, slope=None, lapse=None):
    def deviance(t):
        b, top = slope or t[3], 1 - (t[2] if lapse is None else lapse)
        p = np.clip(t[1] + (top - t[1]) * expit(t[0] + b * np.linspace(-3, 3, 8)), 1e-12, 1 - 1e-12)
        return 2 * (xlogy(k, k / 25 / p) + xlogy(25 - k, (1 - k / 25) / (1 - p))).sum()

    bounds = [(-9, 9), (0, 0.4), (0, 0.4), (0, 9)]
    return optimize.minimize(deviance, [0, 0.05, 0.05, 1], bounds=bounds, tol=1e-12).fun


def test_a_rate_of_nil_is_a_limit_even_where_the_users_code_overflows():
    k = np.array([2, 3, 4, 8, 20, 22, 24, 25])
    fit = psychometric(k, lambda x: 1 / (1 + np.exp(-x)))
    assert fit.params["l"] == -np.inf
    close(fit.deviance, least_deviance(k), 1e-5)


@pytest.mark.slow
def test_a_profile_lets_a_rate_come_back_from_its_limit():
    k = np.array([2, 3, 4, 8, 20, 22, 24, 25])
    fit = psychometric(k)
    slope, lapse = fit.profile_intervals(["b", "l"])["upper"]
    for held in ({"slope": slope}, {"lapse": expit(lapse)}):
        close(least_deviance(k, **held) - fit.deviance, 3.8415, 2e-3)


def test_a_rate_that_could_be_nil_has_no_lower_bound():
    k = np.array([1, 1, 1, 4, 14, 19, 23, 24])
    fit = psychometric(k)
    assert least_deviance(k, lapse=0) - fit.deviance < 3.84
    assert np.isfinite(fit.params["l"]) and fit.profile_intervals("l")["lower"].item() == -np.inf


CURVES = {
    "emax": (lambda e, h, x: e * x / (h + x), [4, 2]),
    "growth": (lambda top, m, s, x: top * expit((x - m) / s), [5, 5, 1.2]),
    "hinge": (lambda b, c, x: b * np.maximum(x - c, 0), [1, 4]),
}


@pytest.mark.parametrize(("unit", "origin", "scale"), [(1, 0, 1e6), (1e3, 0, 1), (1, 2000, 1e-6)])
@pytest.mark.parametrize("name", CURVES)
def test_a_curve_is_found_in_any_units(name, unit, origin, scale):
    (curve, truth), x = CURVES[name], np.repeat(np.linspace(0, 10, 10), 2)
    y = 1 + curve(*truth, x) + np.random.default_rng(0).normal(0, 0.3, 20)
    best = optimize.least_squares(lambda t: t[0] + curve(*t[1:], x) - y, [1, *truth], xtol=1e-14)
    arguments = ", ".join(f"Param(p{k})" for k in range(len(truth)))
    table = {"x": x * unit + origin * (name != "emax"), "y": y * scale}
    fit = ll.gnm(f"y ~ F({arguments}, Const(x))", table, context={"F": ll.term(curve)})
    close(fit.deviance / scale**2, 2 * best.cost, 1e-6)


def test_a_profile_stays_with_the_labelling_of_the_estimate():
    """SciPy's optimiser gives these with b > 0. The mirror image of the fit has the opposite a."""
    fit = psychometric(np.array([2, 2, 3, 7, 19, 23, 28, 28]), trials=30)
    close(fit.profile_intervals("a").iloc[0], [-1.25619, 0.27014], 1e-3)


def test_a_profile_neither_jumps_a_pole_nor_ends_where_a_number_underflows():
    x, noise = np.array([0.5, 1, 2, 3, 4, 6, 8, 10]), np.random.default_rng(2).normal(0, 0.25, 8)
    y, context = 9 * x / (30 + x) + noise, {"F": ll.term(CURVES["emax"][0])}
    fit = ll.gnm("y ~ 0 + F(Param(e), Param(h), Const(x))", {"x": x, "y": y}, context=context)
    shape, critical = x / (fit.profile_intervals("h")["lower"].item() + x), stats.f.ppf(0.95, 1, 6)
    close(
        (y @ y - (shape @ y) ** 2 / (shape @ shape) - fit.deviance) / fit.dispersion, critical, 1e-3
    )

    y, context = (
        1 + 2 * np.exp(-1.8 * x) + noise,
        {"F": ll.term(lambda a, r, x: a * np.exp(-r * x))},
    )
    fit = ll.gnm("y ~ F(Param(a), Param(r), Const(x))", {"x": x, "y": y}, context=context)
    assert (7 * y[1:].var() - fit.deviance) / fit.dispersion < 3.84
    assert fit.profile_intervals("r")["upper"].item() == np.inf


def test_a_term_says_how_many_starting_values_it_needs():
    context = {"F": ll.term(CURVES["emax"][0], start=(3, 1))}
    with pytest.raises(ll.ModelError, match="3 arguments has 2 values"):
        ll.gnm("y ~ F(Param(e), Param(h), Const(x))", {"x": [1, 2], "y": [2, 3]}, context=context)


@pytest.mark.parametrize("seed", [2, 6])
@pytest.mark.slow
def test_an_amplitude_has_no_bound_where_a_straight_line_fits(seed):
    x = np.array([0.5, 1, 2, 3, 4, 6, 8, 10])
    y = 1 + 2 * np.exp(-0.08 * x) + np.random.default_rng(seed).normal(0, 0.15, 8)
    table, context = {"x": x, "y": y}, {"F": ll.term(lambda e, h, x: e * np.exp(-h * x))}
    fit = ll.gnm("y ~ F(Param(e), Param(h), Const(x))", table, context=context)
    assert (ll.gnm("y ~ x", table).deviance - fit.deviance) / fit.dispersion < 3.84
    assert fit.profile_intervals("e")["upper"].item() == np.inf


def test_a_numerical_derivative_near_the_edge_of_its_domain():
    x = np.array([0.3, 1e-7, 1 - 1e-7])
    found = partial_derivative(lambda own: special.betainc(0.1, 0.1, np.asarray(own)), [x], 0)
    close(found, stats.beta.pdf(x, 0.1, 0.1), 0, 1e-4)
