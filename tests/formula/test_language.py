"""Formulas mean what they do in formulaic and patsy, without their traps."""

import pickle

import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import close, games

import loglin as ll

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        name: RNG.choice(list(levels), 300)
        for name, levels in {"a": "pqr", "b": "uv", "c": "klm"}.items()
    }
).assign(
    x=RNG.uniform(1, 2, 300),
    z=RNG.normal(size=300),
    n=RNG.integers(3, size=300),
    y=RNG.normal(size=300),
)
FACTORS = ["a", "b", "C(n)", "C(c, contr.sum)", "x", "poly(z, 2)", "I(x ** 2)"]


@given(
    st.lists(
        st.lists(st.sampled_from(FACTORS), min_size=1, max_size=3, unique=True),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(["", " - 1"]),
)
@settings(max_examples=60)
def test_columns_are_formulaics(terms, intercept):
    right = " + ".join(":".join(term) for term in terms) + intercept
    matrix = formulaic.model_matrix(right, TABLE)
    fit = ll.gnm(f"y ~ {right}", TABLE)
    assert list(fit.params.index) == list(matrix.columns)
    close(matrix.to_numpy() @ fit.params.fillna(0).to_numpy(), fit.fittedvalues, 1e-7)


@pytest.mark.parametrize(
    "right",
    [
        "bs(x, df=4)",
        "scale(z) + a * x",
        "C(a, Treatment('q'))",
        "C(a, levels=['r', 'q', 'p'])",
        "a / x",
        "(a + b + c)**2 - a:b",
        "{x + 1}",
        "Q('x')",
    ],
)
def test_new_rows_are_read_as_the_fit_learned(right):
    fit = ll.gnm(f"y ~ {right}", TABLE)
    matrix = formulaic.model_matrix(right, TABLE).to_numpy()
    close(fit.params, np.linalg.lstsq(matrix, TABLE.y, rcond=None)[0])
    close(pickle.loads(pickle.dumps(fit)).predict(TABLE[:2]), fit.fittedvalues[:2])


@pytest.mark.parametrize("right", ["Diag(b, b)", "Relative(a)", "Symm(n, n * 0 + 1)"])
def test_structured_factors_predict_a_few_rows(right):
    fit = ll.gnm(f"y ~ {right}", TABLE)
    close(fit.predict(TABLE[7:8]), fit.fittedvalues[7:8])


def test_tensor_smooths_are_patsys():
    right = "te(cr(x, df=3), cr(z, df=3), constraints='center')"
    fit = ll.gnm(f"y ~ {right}", TABLE)
    matrix = np.asarray(patsy.dmatrix(right, TABLE))
    close(fit.params, np.linalg.lstsq(matrix, TABLE.y, rcond=None)[0])
    close(pickle.loads(pickle.dumps(fit)).predict(TABLE[:3]), fit.fittedvalues[:3])


@pytest.mark.parametrize("kind", ["matrix", "dataframe"])
def test_patsy_matrices_in_place_of_a_formula(kind):
    y, matrix = patsy.dmatrices("y ~ a + center(x)", TABLE, return_type=kind)
    fit, plain = ll.gnm((y, matrix)), ll.gnm("y ~ a + center(x)", TABLE)
    close(fit.params, plain.params.to_dict())
    close(fit.predict(TABLE[:3], se=True), plain.predict(TABLE[:3], se=True))
    close(pickle.loads(pickle.dumps(fit)).bse, plain.bse)


def test_patsy_matrices_line_up_with_the_data():
    table = TABLE.assign(x=TABLE.x.where(TABLE.index != 4))
    fit = ll.gnm(patsy.dmatrices("y ~ 0 + x", table, return_type="dataframe"), table, eliminate="a")
    close(fit.tidy(), ll.gnm("y ~ x", table, eliminate="a").tidy())
    assert list(fit.dropped) == [4]


def test_an_unseen_level_is_refused():
    with pytest.raises(
        ll.DataError, match=r"a has the unknown level 'P' in row 0.*Did you mean 'p'"
    ):
        ll.gnm("y ~ a", TABLE).predict({"a": ["P"]})


def test_names_may_hold_dots_and_keywords():
    table = TABLE.rename(columns={"x": "a . b", "z": "as.z", "y": "yield.scaled"})
    fit = ll.gnm("I(yield.scaled) ~ `a . b` + I(1. * as.z)", table)
    close(fit.params, ll.gnm("y ~ x + z", TABLE).params)


def test_levels_are_never_evaluated():
    table = {"a": ["1/0", "{name}", "__import__('os')"] * 2, "y": [1, 2, 3, 3, 4, 5]}
    close(ll.gnm("y ~ 0 + a", table).estimate("a[{name}] - a[1/0]").estimate, 1)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y - x ~ a", r"I\(y - x\)"),
        ("y / 1000 ~ a", r"I\(y / 1000\)"),
        ("y ~ x - z", r"I\(a - b\)"),
        ("y ~ Mult(a, b) + Mult(a,b)", r"instances\(Mult\(a, b\), 2\)"),
        ("y ~ x:Exp(a)", r"Mult\(x, Exp\(a\)\)"),
        ("y ~ Mult(a)", r"Mult\(a, b\)"),
        ("y ~ Mult(a, )", "Write a term"),
        ("y ~ Mult(a, b", r"Add '\)'"),
        ("y ~ Mult(a, 2)", "Const"),
        ("y ~ mult(a, b)", "Did you mean 'Mult'"),
        ("y ~ log(Exp(a))", "inside an ordinary function"),
        ("y ~ instances(a, 2)", "nonlinear term and a count"),
        ("y ~ Exp(a, int=2)", "no option 'int'"),
        ("y ~ Const(a)", "needs a number"),
        ("y ~ I(n^2)", r"n\*\*2"),
        ("y ~ factor(n)", r"C\(x\)"),
        ("y ~ as.factor(n)", r"as.factor is R's. Write C\(x\)"),
        ("y ~ Mult(a, as.numeric(b))", "convert the column"),
        ("y ~ . - x", "only in fit.update"),
        ("y ~ x | a", "eliminate"),
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ log(xx)", "Did you mean 'x'"),
        ("y ~ log(z)", r"log\(z\) is missing or undefined in row"),
        ("y ~ strength(a, b)", "ll.paired"),
        ("y x", "needs one ~"),
        ("y ~ (a + b + c + x + z + n)**50", "Lower its order"),
    ],
)
def test_a_malformed_formula_says_what_to_write(formula, advice):
    with pytest.raises(ll.LoglinError, match=advice):
        ll.gnm(formula, TABLE)


def texts(*words):
    symbols = [*"()[]{}`'\",.~+-*/:^|&=<>!@#%\\ 012", "**", "==", "1e999", "\n", "é", "\0"]
    return st.lists(st.sampled_from([*words, *words, *symbols]), max_size=9).map("".join) | st.text(
        max_size=12
    )


def nested(leaves, calls):
    def grow(inner):
        joined = st.tuples(inner, st.sampled_from([" + ", ":", "*", " - ", ", ", "/"]), inner).map(
            "".join
        )
        return joined | st.builds("{}({})".format, st.sampled_from(calls), inner)

    return st.recursive(st.sampled_from(leaves), grow, max_leaves=4)


CALLS = [
    "Mult",
    "Exp",
    "Inv",
    "Const",
    "Dref",
    "MultHomog",
    "Diag",
    "Symm",
    "Topo",
    "instances",
    "C",
    "I",
    "Param",
    "Relative",
]


@given(
    texts("a", "x", " + ", "Mult(", "C(", "Const(")
    | nested(["a", "b", "x", "1", "0", "2", ""], CALLS)
)
@settings(max_examples=300)
def test_any_formula_gives_a_fit_or_one_of_our_errors(right):
    try:
        fit = ll.gnm(f"y ~ {right}", TABLE[:30], max_iterations=5)
    except ll.LoglinError as error:
        assert str(error)
    else:
        assert np.isfinite(fit.deviance)


PAIRED_LEAVES = [
    "strength(home, away)",
    "difference(home, away)",
    "advantage()",
    "propensity()",
    "draw",
    "result",
    "x",
    "1",
    "home",
]


@given(nested(PAIRED_LEAVES, ["Mult", "Exp", "Const", "I", "C", "advantage", "strength", "trait"]))
@settings(max_examples=200)
def test_any_paired_formula_gives_a_fit_or_one_of_our_errors(right):
    matches = games("A-B 2-1-1", "B-C 1-2-1", x=[0, 1.5] * 4)
    try:
        model = ll.models.davidson().replace(formula=f"result ~ strength(home, away) + {right}")
        fit = model.fit(matches, max_iterations=30)
    except ll.LoglinError as error:
        assert str(error)
    else:
        assert fit.llf <= 0
        assert "Matches" in fit.summary()


@given(texts("home_score", "home", " and ", " in ", "not ", "abs(", "'A'", " > 0"))
@settings(max_examples=500)
def test_any_condition_gives_a_fit_or_one_of_our_errors(condition):
    try:
        outcomes = {
            "H": ll.Outcome(condition, (1, 0)),
            "A": ll.Outcome(f"not ({condition})", (0, 1)),
        }
        fit = ll.paired("result ~ strength(home, away)", games("A-B 2-1"), outcomes)
    except ll.LoglinError as error:
        assert str(error)
    else:
        assert fit.nobs == 3
