"""`difference` is the same in every outcome, and the other two-sided terms are not."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_ndtr
from support import close

import loglin as ll

GAMES = ll.datasets.simulate_season(6, 400, sport="win_loss").assign(at_home=1)
BUDGETS = pd.DataFrame({"budget": np.arange(6.0) ** 2}, [f"Team {k}" for k in range(1, 7)])
OUTCOMES = {
    "H": ll.Outcome("home_score > away_score", (1, 0), side=1, lead=(1, -1)),
    "A": ll.Outcome("home_score < away_score", (0, 1), side=-1, lead=(1, -1)),
}
LogPhi = ll.term(log_ndtr, start=0)


def probit(lead, **options):
    formula = f"result ~ LogPhi(Mult(Const(side), {lead}))"
    return ll.paired(formula, GAMES, OUTCOMES, context={"LogPhi": LogPhi}, items=BUDGETS, **options)


@pytest.mark.parametrize(
    ("lead", "cure"),
    [
        ("difference(home, away) + advantage()", r"Param\(advantage\)"),
        ("difference(home, away) + Mult(Const(2), advantage(at_home))", r"Param\(advantage\)"),
        ("Mult(Const(-1), difference(home, away)) + advantage()", r"Param\(advantage\)"),
        ("difference(home, away) + trait(home, away, 'budget')", r"lead=\(1, -1\)"),
        ("difference(home, away) + strength(home, away, name='form')", "Write difference"),
    ],
)
def test_their_sum_is_refused(lead, cure):
    with pytest.raises(ll.FormulaError, match=f"carries the outcome's points.*{cure}"):
        probit(lead)


def test_what_the_refusal_advises_is_the_probit_model():
    signs = pd.get_dummies(GAMES.home) * 1.0 - pd.get_dummies(GAMES.away)
    columns = {f"x{k}": signs[f"Team {k}"] for k in range(3, 7)}
    table = GAMES.assign(**columns, budget=signs @ BUDGETS["budget"])
    glm = ll.gnm("home_score ~ budget + x3 + x4 + x5 + x6", table, family="binomial", link="probit")
    fit = probit(
        "difference(home, away) + Param(advantage) + trait(home, away, 'budget', score='lead')",
        constrain={"strength[Team 1]": 0, "strength[Team 2]": 0},
    )
    close(fit.params[["advantage", "trait[budget]"]], glm.params.iloc[:2], 1e-6)


def test_a_difference_that_an_attribute_multiplies_may_join_them():
    terms = "strength(home, away) + Mult(Const(side / 2), difference(home, away, name='other'))"
    fixed = {f"other[{team}]": 0 for team in BUDGETS.index}
    fit = ll.paired(f"result ~ Mult(Const(1), {terms})", GAMES, OUTCOMES, constrain=fixed)
    close(fit.llf, ll.models.bradley_terry().fit(GAMES).llf, 1e-6)
