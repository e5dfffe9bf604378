"""Generated equations against direct evaluation, and what a slip is told."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from support import close, compiled, examples

import loglin as ll
from loglin import models

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(12, 3)), columns=[*"xzy"])
GOALS = ll.datasets.simulate_season(4, 60, sport="football")
GOALS["result"] = np.array([*"DHA"])[np.sign(GOALS.home_score - GOALS.away_score)]
RESULT = {"H": (3, 0), "D": (1, 1), "A": (0, 3)}
SCORE = ll.Counts("score", x="home_score", y="away_score")
LEAD = "lead = strength[home] - strength[away]\n"

# Each is defined for all arguments.
FORMS = [
    "({} + {})", "({} - {})", "({} * {})", "({} / (1 + {}^2))", "-{}", "(1 + {}^2)^tanh({})",
    "exp(sin({}))", "log(expit({}))", "log(Phi(arctan({})))", "sqrt(1 + {}^2)", "cos({})",
    "log(1 - Phi(tanh({})))", "lgamma(2 + sin({}))", "where(x > 0, {}, {})", "(z < 0) * {}",
    "max({}, {} + 0.123)", "abs({} + 0.123)", "log(exp(tanh({})) + expit({}))",
    "log1p(Phi({}))", "logit(0.1 + 0.8 * expit({}))", "poisson(2, 1 + expit({}))",
]  # fmt: skip
DIRECT = vars(np) | {"expit": special.expit, "Phi": special.ndtr, "lgamma": special.gammaln}
DIRECT |= {"max": np.maximum, "logit": special.logit, "poisson": lambda k, m: m**k / np.e**m / 2}
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "a", "b", "x", "z", "0.5", "2"]),
    lambda inner: st.builds(
        lambda form, *args: f"({form.format(*args)})", st.sampled_from(FORMS), inner, inner
    ),
    max_leaves=10,
)


@settings(max_examples=examples(80))
@given(EXPRESSIONS, st.integers(0, 99))
def test_values_and_two_derivatives_are_those_of_direct_evaluation(text, seed):
    text, at = f"a * x + b + sin({text})", np.random.default_rng(seed).uniform(0.2, 1, 2)

    def direct(p):
        names = {"a": p[0], "b": p[1], "x": TABLE.x.to_numpy(), "z": TABLE.z.to_numpy()}
        return eval(text.replace("^", "**"), dict(DIRECT), names)

    def slopes(p):
        return np.column_stack([(direct(p + h) - direct(p - h)) / 2e-5 for h in 1e-5 * np.eye(2)])

    # Residuals that no parameter can explain make `at` the estimate, and keep the curvature.
    noise = TABLE.y - slopes(at) @ np.linalg.lstsq(slopes(at), TABLE.y)[0]
    table, start = TABLE.assign(y=direct(at) + 1e-2 * noise), dict(zip("ab", at, strict=True))
    fit = ll.gnm(f"y = {text}; a, b ~ 1", table, start=start, cov="observed")
    close(fit.fittedvalues, direct(at), 1e-6)
    bends = [(slopes(at + h) - slopes(at - h)).T @ noise / 2e-4 for h in 1e-4 * np.eye(2)]
    information = slopes(at).T @ slopes(at) - 1e-2 * np.array(bends)
    close(np.linalg.inv(fit.cov_params() / fit.dispersion), information, 1e-5, 1e-5)


PIECES = [
    *"()[],;=~+-*/^#\n'1", "lead", "tau", "log", "P", "weight", "result", "H", "D", "rest", "x",
    "strength", "home", "ordered", "sum", "score", "Random", "Phi", "poisson", "", "0", "mean",
]  # fmt: skip
VALID = [models.thurstone(True), models.cumulative(3, response="grade"), models.maher()]


@settings(max_examples=examples(150))
@given(st.sampled_from(VALID), st.data())
def test_any_change_gives_a_fit_or_one_of_our_errors(model, data):
    words = pd.Series([model.formula]).str.findall(r"\w+|[^\w ]")[0]
    for _ in range(data.draw(st.integers(1, 2))):
        words[data.draw(st.integers(0, len(words) - 1))] = data.draw(st.sampled_from(PIECES))
    try:
        changed = model.replace(formula=" ".join(words))
        fit = changed.fit(GOALS.assign(grade=1 + GOALS.index % 3))
    except ll.LoglinError as error:
        assert len(str(error)) > 20
    else:
        assert fit.llf < 0 and "align" in changed.to_latex()


THREE = "P(result = H) = expit(lead - 1); P(result = A) = expit(-lead - 1)\n"
REST = THREE + "P(result = D) = rest\n"
RATES = "log(lam) = attack[home] - defence[away]\nlog(mu) = attack[away] - defence[home]\n"
POISSON = "P(score) = poisson(x, lam) * poisson(y, mu)"
SLIPS = [
    (LEAD + REST.replace("lead - 1", "laed - 1", 1), RESULT, r"line 2.*laed.*'lead'"),
    (LEAD + REST + "tau ~ 1", RESULT, r"line 4.*tau.*never uses"),
    (LEAD + THREE, RESULT, r"no line for 'D'.*rest"),
    (LEAD + THREE + "P(result = X) = rest", RESULT, r"line 3.*no outcome 'X'"),
    (LEAD + THREE + "P(result = D) = 0.2", RESULT, r"add up to.*weight\("),
    ("lead = a; a = b; b = lead\n" + REST, RESULT, "lead uses a uses b uses lead"),
    ("lead = strength(home, away)\n" + REST, RESULT, r"line 1.*strength\[home\] - "),
    (LEAD[:-1] + " + advantage()\n" + REST, RESULT, "advantage ~ 1"),
    (LEAD[:-1] + " + h; h ~ advantage()\n" + REST, RESULT, "carries the outcome's points"),
    (LEAD[:-1] + " + result\n" + REST, RESULT, "part of the response"),
    (LEAD + REST.replace("expit", "plogis"), RESULT, "Write expit"),
    (LEAD + REST.replace("lead - 1", "2 lead", 1), RESULT, r"Is a \* missing"),
    (RATES.replace("attack[away]", "attak[away]") + POISSON, SCORE, "attak.*attack|attack.*attak"),
    (RATES + POISSON.replace("(x,", "(home_score,"), SCORE, "line 3.*home_score.*x, y"),
    (RATES + POISSON + " * 2", SCORE, "add up to 2"),
]


@pytest.mark.parametrize(("text", "outcomes", "advice"), SLIPS)
def test_a_slip_is_named(text, outcomes, advice):
    with pytest.raises(ll.LoglinError, match=advice):
        ll.Model(text, outcomes).fit(GOALS)


@pytest.mark.parametrize(
    "text",
    [
        "lead = " + "exp(" * 190 + "strength[home] - strength[away]" + ")" * 190,
        "lead = " + "(" * 5000 + "strength[home]" + ")" * 5000,
        "".join(f"a{k} = sin(a{k + 1})\n" for k in range(900)) + "lead = a0; a900 ~ 1",
    ],
    ids=["calls", "brackets", "names"],
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(ll.LoglinError, match=r"deep|nest|long"):
        ll.Model(f"{text}\n{REST}", RESULT)


def test_the_order_of_the_lines_changes_nothing():
    model = models.dixon_coles()
    backwards = model.replace(formula="\n".join(model.formula.splitlines()[::-1]))
    fit = model.fit(GOALS)
    close(backwards.fit(GOALS).params, fit.params.to_dict(), 1e-6)


def test_latex_has_the_equations_and_escapes_names():
    text = LEAD + "log(tau) ~ 1; weight(result = D) = tau / (1 + `a_%`); weight(result) = exp(lead)"
    found = ll.Model(text, RESULT).to_latex()
    assert r"\propto \frac{\tau}{1 + \text{a\_\%}}" in found


def test_latex_compiles(tmp_path):
    entries = "rao_kupper generalised_davidson cumulative sets dixon_coles bivariate_poisson rugby"
    body = "\n".join(getattr(models, name)().to_latex() for name in entries.split())
    assert "Output written" in compiled(body, tmp_path, "amsmath")
