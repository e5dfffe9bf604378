"""Association models on tables with empty cells, where the scores run off along a curve."""

import re

import numpy as np
import pandas as pd
import pytest
from support import close

import loglin as ll

# The last column and the second row come to be fitted exactly, and the rest is independent.
TABLES = [
    [[7, 19, 2], [2, 7, 0], [2, 7, 6]],
    [[9, 8, 4, 1], [2, 6, 1, 0], [1, 1, 1, 0], [3, 3, 3, 2], [1, 5, 1, 3]],
]


def association(counts):
    rows = [(f"r{i}", f"c{j}", y) for (i, j), y in np.ndenumerate(np.array(counts))]
    table = pd.DataFrame(rows, columns=["r", "c", "y"])
    return ll.gnm("y ~ r + c + Mult(r, c)", table, family="poisson")


@pytest.fixture(scope="module", params=TABLES)
def case(request):
    return np.array(request.param), association(request.param)


def test_predictions_are_those_of_the_limit(case):
    counts, fit = case
    expected, block = counts * 1.0, (np.arange(len(counts)) != 1, slice(-1))
    rest = counts[block]
    expected[block] = np.outer(rest.sum(axis=1), rest.sum(axis=0)) / rest.sum()
    close(fit.predict(), expected.ravel(), 1e-3)


def test_no_stand_in_is_shown_and_no_aliased_parameter_has_an_error(case):
    table = case[1].tidy()
    assert not (table.estimate.abs() > 100).any() and table.se.isna().all()


def test_scores_at_the_end_of_their_range_have_no_error(case):
    counts, fit = case
    scores = fit.contrasts("Mult(r, .).c", "mean", "sd")
    others = counts.shape[1] - 1
    close(scores.estimate.abs(), [others**-0.5] * others + [others**0.5], 1e-6)
    assert scores.se.isna().all()
    with pytest.raises(ll.ModelError, match="two or more levels"):
        fit.quasi_variances("Mult(r, .).c", "mean", "sd")
    assert fit.contrasts("Mult(r, .).c", scale="last").se.iloc[[0, -1]].tolist() == [0, 0]


def test_rounding_along_a_curve_leaves_no_fitted_row_undetermined():
    counts = [[4, 8, 2, 0, 1], [0, 7, 2, 0, 1], [0, 0, 1, 3, 0]]
    fit = association(counts)
    close(fit.predict(), fit.fittedvalues, 1e-6)


def test_rows_that_a_limit_ties_are_predicted_as_independent():
    fit = association([[6, 7, 0, 0], [0, 3, 0, 0], [4, 1, 0, 0], [2, 14, 11, 1]])
    tied = np.outer([3, 16], [2, 17]) / 19
    close(fit.predict(), [6, 7, 0, 0, *tied[0], 0, 0, 4, 1, 0, 0, *tied[1], 11, 1], 1e-4)


NUMBERED = pd.DataFrame(
    [(*at, y) for at, y in np.ndenumerate([[9, 4, 2], [3, 8, 5], [1, 4, 7]])], columns=[*"rcy"]
)


@pytest.mark.parametrize(
    ("terms", "eliminate", "cure"),
    [
        ("r + c + Diag(r, c)", None, "C(r) + C(c); or"),
        ("r + c + Diag(C(r), C(c), binary=True)", None, "C(r) + C(c); or"),
        ("C(r) + c + Symm(r, c)", None, "C(c); or"),
        ("c + MultHomog(r, c)", "r", "C(c); or"),
        ("r + c + instances(MultHomog(r, c), 2)", None, "C(r) + C(c); or"),
        ("r + c + Mult(Exp(1), Symm(r, c))", None, "C(r) + C(c); or"),
        ("C(r) + C(c) + Mult(r, c)", None, "Mult(C(r), C(c))"),
        ("r + c + Mult(r, c)", None, "C(r) + C(c) + Mult(C(r), C(c))"),
        ("r + c + Mult(-1 + r, 0 + c)", None, "C(r) + C(c) + Mult(C(r), C(c))"),
        ("r + c + Mult(Exp(1), C(r):C(c))", None, "C(r) + C(c); or"),
        ("C(c) + Mult(r, c)", "r", "Mult(C(r), C(c))"),
        ("r + c + Mult(C(r), C(c))", None, "C(r) + C(c); or"),
        ("C(r) + c + Diag(r, c)", "y", "C(c); or"),
        ("C(y)/r + C(y)/c + MultHomog(r, c)", None, "C(r) + C(c); or"),
        ("Random(C(r)/c)", None, "C(c) for groups"),
        ("Random(C(r)/(c + C(y)))", None, "C(c) for groups"),
        ("Random(c %in% C(r))", None, "C(c) for groups"),
        ("Random(C(r)) + Random(r:c)", None, "C(r) for groups"),
        ("C(r) + c + Mult(r, c)", None, "by level, Mult(C(r), c)"),
        ("Random(r) + Random(r:c)", None, "C(r) for groups"),
    ],
)
def test_numbered_rows_and_columns_are_not_silently_given_slopes(terms, eliminate, cure):
    with pytest.raises(ll.FormulaError, match=re.escape(cure)):
        ll.gnm(f"y ~ {terms}", NUMBERED, family="poisson", eliminate=eliminate)


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        ("log(mean(y)) = u; u ~ 1 + r + c + Mult(r, c)", 9),
        ("log(mean(y)) = u; u ~ 1 + r + c + MultHomog(r, c)", 9),
        ("y ~ r + c + Mult(r, c)", 6),
    ],
)
def test_numbered_levels_are_refused_in_equations_and_in_two_rows(model, rows):
    with pytest.raises(ll.FormulaError, match=re.escape("C(r) + C(c)")):
        ll.gnm(model, NUMBERED[:rows], family="poisson")


@pytest.mark.parametrize(
    ("terms", "eliminate", "rank"),
    [("I(r) + I(c)", None, 4), ("C(r) + C(c) + r*c", None, 7), ("C(c) + r*c", "r", 7)],
)
def test_numbers_may_be_slopes_beside_a_diagonal_where_that_is_plain(terms, eliminate, rank):
    formula = f"y ~ {terms} + Diag(r, c, binary=True)"
    assert ll.gnm(formula, NUMBERED, family="poisson", eliminate=eliminate).df_resid == 9 - rank


def test_the_degrees_of_freedom_of_a_limit_do_not_depend_on_the_labels():
    counts = np.array([[1, 0, 0], [5, 1, 4], [1, 1, 4], [0, 3, 2], [3, 4, 7], [0, 4, 15]])
    first, second = association(counts), association(counts[::-1, ::-1])
    left = (first.fittedvalues > 1e-3).to_numpy()
    a, b, r, c = *np.random.default_rng(0).normal(size=(2, 6)), *np.indices((6, 3)).reshape(2, -1)
    rows, columns = np.eye(6)[r], np.eye(3)[c]
    jacobian = np.c_[rows, columns, rows * b[c, None], columns * a[r, None]]
    rank = np.linalg.matrix_rank(jacobian[left])
    assert {(own.rank, own.df_resid) for own in (first, second)} == {(rank, left.sum() - rank)}


@pytest.mark.parametrize("labels", ["decabf", "ceadfb"])
@pytest.mark.slow
def test_homogeneous_scores_add_as_many_parameters_at_any_limit(labels):
    counts = [
        [5, 1, 4, 1, 0, 0],
        [3, 0, 0, 0, 1, 0],
        [7, 0, 10, 2, 0, 1],
        [3, 4, 4, 3, 1, 1],
        [0, 1, 1, 1, 1, 0],
        [0, 0, 5, 2, 1, 5],
    ]
    rows = [(labels[i], labels[j], y) for (i, j), y in np.ndenumerate(counts)]
    small = ll.gnm("y ~ r + c + Diag(r, c)", pd.DataFrame(rows, columns=[*"rcy"]), family="poisson")
    assert ll.anova(small, small.update(". ~ . + MultHomog(r, c)"))["df"].iloc[1] == 5
