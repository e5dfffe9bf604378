import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit
from support import close, games

import loglin as ll

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"a": RNG.choice([*"pqr"], 80), "b": RNG.choice([*"pqrs"], 80), "x": RNG.uniform(1, 9, 80)}
).assign(y=lambda t: 4 * t.x / (2 + t.x) + RNG.normal(0, 0.1, 80))
RC = "count ~ SES + MHS + Mult(SES, MHS)"


@ll.term
def Saturating(top, half, x):
    return top * x / (half + x)


class WithDerivatives(ll.Term):
    def value(self, top, half, x):
        return top * x / (half + x)

    def derivatives(self, top, half, x):
        return x / (half + x), -top * x / (half + x) ** 2, top * half / (half + x) ** 2


@ll.term
def NotAnalytic(top, half, x):
    return np.abs(top) * x / (np.maximum(half, -0.5) + x)


OWN = {"Saturating": Saturating, "WithDerivatives": WithDerivatives, "NotAnalytic": NotAnalytic}


@pytest.mark.parametrize(
    "terms",
    [
        "Mult(a, b, 1 + x)",
        "MultHomog(a, b)",
        "Mult(Exp(a), a:b + x)",
        "Inv(Const(9) + Exp(1 + Mult(a, x)))",
        "Dref(a, b, delta=~1 + x)",
        "instances(Mult(a, Expit(b)), 2)",
        "Mult(Param(k), Log(Const(1) + Exp(Param(k) + a)))",
        "Saturating(a, Exp(b), Const(x)) + NotAnalytic(1, 1, Const(x))",
    ],
)
@pytest.mark.parametrize("design", ["dense", "sparse"])
def test_jacobians_match_finite_differences(terms, design):
    from loglin.data.table import Table
    from loglin.formula.compiler import Compiler
    from loglin.formula.syntax import parse_terms

    compiled, inputs = Compiler(Table(TABLE), OWN).compile(parse_terms(terms, True))
    predictor = compiled.tree.bind(inputs, compiled.size, design)
    point = np.random.default_rng(1).uniform(0.2, 0.6, compiled.size)
    steps = 1e-6 * np.eye(compiled.size)
    differences = [
        (predictor.at(point + s)[0] - predictor.at(point - s)[0])[0] / 2e-6 for s in steps
    ]
    close(predictor.at(point)[1].rows().toarray().T, differences, 1e-7)


@pytest.mark.parametrize("name", OWN)
def test_a_term_of_ones_own(name):
    fit = ll.gnm(f"y ~ -1 + {name}(1, 1, Const(x))", TABLE, context=OWN)
    best, covariance = optimize.curve_fit(
        lambda x, a, b: a * x / (b + x), TABLE.x, TABLE.y, ftol=1e-14, xtol=1e-14
    )
    close(fit.params, best, 1e-6)
    close(fit.cov_params(), covariance, 0, 1e-5)
    close(pickle.loads(pickle.dumps(fit)).predict({"x": [3]}), [best[0] * 3 / (best[1] + 3)], 1e-6)


def test_wrong_derivatives_are_refused():
    wrong = ll.term(lambda a, x: a * x**2, derivatives=lambda a, x: [x**2, a * x])
    with pytest.raises(ll.ModelError, match=r"Wrong\(1, x\) in argument 2"):
        ll.gnm("y ~ Wrong(1, x)", TABLE, context={"Wrong": wrong})


def test_the_same_call_gives_the_same_answer():
    one, other = (ll.gnm(RC, ll.datasets.mental_health(), family="poisson", starts=4) for _ in "12")
    assert one.params.equals(other.params)
    assert one.optima.equals(other.optima)


def test_several_starts_report_their_optima():
    x = np.linspace(0, 18, 60)
    wave = ll.term(np.sin, start=3)
    fit = ll.gnm(
        "y ~ -1 + Wave(x)",
        {"x": x, "y": np.sin(0.5 * x) + 0.01 * np.cos(9 * x)},
        context={"Wave": wave},
        starts=20,
    )
    assert len(fit.optima) > 1
    assert fit.optima["starts"].sum() >= 20
    close(fit.deviance, fit.optima["deviance"][0])
    close(fit.params, [0.5], 0.01)


def test_missing_rows_with_a_nonlinear_term():
    table = ll.datasets.mental_health().set_axis(range(50, 74))
    table.loc[53, "SES"] = None
    fit, complete = (ll.gnm(RC, rows, family="poisson") for rows in (table, table.dropna()))
    pd.testing.assert_series_equal(fit.fittedvalues, complete.fittedvalues)
    assert 53 not in fit.residuals().index


def test_a_nonlinear_term_beside_an_eliminated_factor():
    table = ll.datasets.mental_health()
    short = ll.gnm("count ~ MHS + Mult(SES, MHS)", table, family="poisson", eliminate="SES")
    whole = ll.gnm(RC, table, family="poisson")
    close(short.predict(table, se=True), whole.predict(table, se=True), 1e-6)


def test_an_empty_cell_in_a_nonlinear_model_is_fitted_as_zero():
    table = ll.datasets.occupational_status()
    table.loc[0, "count"] = 0
    formula = (
        "count ~ origin + destination + Diag(origin, destination) + MultHomog(origin, destination)"
    )
    fit = ll.gnm(formula, table, family="poisson")
    assert fit.params["Diag(origin, destination)[1]"] == -np.inf
    assert fit.fittedvalues[0] == 0
    close(fit.deviance, ll.gnm(formula, table[1:], family="poisson").deviance)


def test_an_exponential_that_wants_to_be_negative_is_infinite():
    fit = ll.gnm("y ~ -1 + Exp(g)", {"g": [*"aabb"], "y": [1, 3, -1, -2]})
    close(fit.params, [np.log(2), -np.inf])
    close(fit.estimate("exp(Exp(.).g[b])").estimate, 0)


def test_rao_kupper_is_a_cumulative_logit_model():
    season = ll.datasets.simulate_season(6, 150, sport="football")
    fit = ll.models.rao_kupper(advantage=True).fit(season)
    home, away = (season[side].str[-1].astype(int) - 1 for side in ("home", "away"))
    margin = np.sign(season.home_score - season.away_score)

    def loss(values):
        strength, advantage, threshold = np.r_[0, values[:5]], *values[5:]
        lead = strength[home] - strength[away] + advantage
        win, lose = expit(lead - threshold), expit(-lead - threshold)
        draw = max(np.expm1(2 * threshold), 1e-9) * win * lose
        return -np.log(np.select([margin > 0, margin < 0], [win, lose], draw)).sum()

    best = optimize.minimize(loss, np.r_[np.zeros(6), 0.6], method="Powell", tol=1e-13)
    close(fit.llf, -best.fun)
    close(fit.estimate("log(1 + exp(draw)) / 2").estimate, best.x[-1], 1e-5)
    close(fit.contrast("Team 2", "Team 1").estimate, best.x[0], 1e-5)
    assert np.isfinite(fit.bse).all()


@pytest.mark.parametrize(
    "model", [ll.models.rao_kupper(), ll.models.generalised_davidson(scaled=False, shifted=False)]
)
def test_nonlinear_models_reach_their_limits(model):
    matches = games("A-B 3-1", "B-C 2-1", "A-C 1-2")
    fit = model.fit(matches)
    assert fit.params["draw"] == -np.inf
    close(fit.llf, ll.models.bradley_terry().fit(matches).llf)
    unbeaten = model.fit(games("A-B 3-1-2", "B-C 2-1-1", "A-C 1-2-1", "D-A 2-0"))
    assert unbeaten.params["strength[D]"] == np.inf


def test_generalised_davidson_contains_davidson():
    season = ll.datasets.simulate_season(8, sport="football")
    plain = ll.models.generalised_davidson(True, scaled=False, shifted=False).fit(season)
    davidson = ll.models.davidson(True).fit(season)
    close(plain.table(), davidson.table(), 1e-7)
    close(plain.strengths(), davidson.strengths(), 1e-7)


def test_a_factor_for_each_judge():
    judges = [games("A-B 3-1", judge="a"), games("A-B 9-1", judge="b"), games("A-B 1-2", judge="c")]
    formula = "result ~ Mult(Exp(Relative(judge)), strength(home, away))"
    fit = ll.models.bradley_terry().replace(formula=formula).fit(pd.concat(judges))
    close([fit.contrast("A", "B").estimate, fit.contrast("A", "B").se], [np.log(3), np.sqrt(4 / 3)])
    close(fit.params.filter(like="judge"), [np.log(2), -np.inf])
    close(fit.predict({"home": "A", "away": "B", "judge": [*"abc"]})["H"], [0.75, 0.9, 0.5])


def test_balanced_results_do_not_hold_a_product_at_its_saddle():
    rows = pd.concat([games("A-B 40-5", "B-C 40-5", x=0.0), games("A-B 5-40", "B-C 5-40", x=1.0)])
    model = ll.models.bradley_terry()
    fit = model.replace(formula="result ~ Mult(Const(1) + x, strength(home, away))").fit(rows)
    close([fit.deviance, fit.params.filter(like="x").item()], [0, -2], 1e-7)
