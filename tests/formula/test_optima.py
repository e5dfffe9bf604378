"""Default fits find the best optimum, and say what happened when they find none."""

import numpy as np
import pandas as pd
import pytest
from support import close, data, games, reference

import loglin as ll

BT = ll.models.bradley_terry()
UNSHRUNK = BT.replace(formula="result ~ Mult(Exp(Relative(judge)), strength(home, away))")
NIST = [
    "Bennett5",
    "BoxBOD",
    "Chwirut1",
    "Chwirut2",
    "DanWood",
    "ENSO",
    "Eckerle4",
    "Gauss1",
    "Gauss2",
    "Gauss3",
    "Hahn1",
    "Kirby2",
    "Lanczos1",
    "Lanczos2",
    "Lanczos3",
    "MGH09",
    "MGH10",
    "MGH17",
    "Misra1a",
    "Misra1b",
    "Misra1c",
    "Misra1d",
    "Nelson",
    "Rat42",
    "Rat43",
    "Roszman1",
    "Thurber",
]


@pytest.mark.parametrize("name", NIST)
@pytest.mark.parametrize("start", [0, 1])
def test_the_certified_estimates_of_nist(name, start):
    case = reference("nist")[name]
    parameters, columns = list(case["starts"][0]), [c for c in case["data"] if c != "y"]
    code = f"lambda {', '.join(parameters + columns)}: {case['equation'].partition('=')[2]}"
    arguments = [f"Param({p})" for p in parameters] + [f"Const({c})" for c in columns]
    fit = ll.gnm(
        f"y ~ -1 + F({', '.join(arguments)})",
        case["data"],
        context={"F": ll.term(eval(code, vars(np).copy()))},
        start=case["starts"][start],
    )
    close(fit.params[parameters], case["estimates"], 0, 1e-6)


def test_independent_layers_fit_as_well_together_as_apart():
    table = data("association/hg16.csv").query("l <= 'L004' or l >= 'L014'")
    whole = ll.gnm("count ~ r*l + c*l + Mult(l:r, l:c)", table, family="poisson")
    apart = [
        ll.gnm("count ~ r + c + Mult(r, c)", rows, family="poisson").deviance
        for _, rows in table.groupby("l")
    ]
    close(whole.deviance, sum(apart), 1e-6)


def test_a_cheap_fit_finds_the_best_of_r_s_starts():
    formula = "count ~ r + c + instances(Mult(r, c), 2)"
    assert ll.gnm(formula, data("association/gss88.csv"), family="poisson").deviance < 18.4327


def test_a_contrary_first_judge_does_not_turn_the_table_over():
    agreed, contrary = ("A-B 8-2", "B-C 8-2", "A-C 9-1"), ("A-B 4-6", "B-C 4-6", "A-C 5-5")
    judges = [games(*contrary, judge="a"), games(*agreed, judge="b"), games(*agreed, judge="c")]
    table = pd.concat(judges)
    # In the limit the first judge tosses a coin, and the others share one set of strengths.
    limit = 30 * np.log(0.5) + BT.fit(table[table.judge != "a"]).llf
    for rows in (table, table.replace({"a": "z"})):
        close(UNSHRUNK.fit(rows).llf, limit, 1e-4)
        assert list(ll.models.judge_discrimination().fit(rows).table().index) == [*"ABC"]


def test_judge_discrimination_on_a_real_study():
    study = data("judges/proofs.csv")
    table = ll.from_winners(study.chosen, study.rejected).assign(judge=study.judge)
    fit = ll.models.judge_discrimination(prior=1).fit(table)
    assert 0 < fit.random_sd.item() < 1
    assert fit.strengths().estimate.corr(BT.replace(prior=1).fit(table).strengths().estimate) > 0.99


def test_judge_discrimination_with_a_given_sd_is_at_the_judges_mode():
    judges = [games("A-B 3-1", judge="a"), games("A-B 9-1", judge="b"), games("A-B 1-2", judge="c")]
    fit = ll.models.judge_discrimination(sd=0.5).fit(pd.concat(judges))
    logs, lead = (
        fit.params.filter(like="discrimination").to_numpy(),
        fit.contrast("A", "B").estimate,
    )
    scores = (np.array([3, 9, 1]) - np.array([4, 10, 3]) / (1 + np.exp(-lead * np.exp(logs)))) * (
        lead * np.exp(logs)
    )
    close(scores, logs / 0.5**2)


@pytest.mark.slow
def test_a_small_season_fits_no_worse_than_davidsons_model():
    table = games("A-B 3-0-1", "B-C 2-0-0", "A-C 2-0-0", "C-D 1-1-1", "D-E 3-0-0", "E-F 1-0-1")
    fit = ll.models.generalised_davidson().fit(table)
    assert fit.llf >= ll.models.davidson().fit(table).llf - 1e-6
    assert not (fit.bse > 1e4).any()


def test_an_inverse_link_in_tiny_units_with_an_eliminated_factor():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20)
    table = {"y": 1e-9 * (np.exp(x / 2) + rng.normal(0, 0.6, 20)), "x": x, "g": [*"abcd"] * 5}
    whole = ll.gnm("y ~ x + g", table, link="inverse")
    short = ll.gnm("y ~ x", table, link="inverse", eliminate="g", start=[np.nan])
    close(short.tidy(), whole.tidy().loc[["x"]], 0, 1e-6)
    close([short.aic, short.df_resid], [whole.aic, whole.df_resid], 1e-6)
    close(short.term_contributions().sum(axis=1), whole.predict(scale="link"), 0, 1e-6)
    close(ll.anova(short)["df"], [np.nan, 1])


def test_a_failure_has_its_best_attempt_and_names_what_was_moving():
    table = ll.datasets.mental_health()
    with pytest.raises(ll.ConvergenceError, match=r"best of \d+ starts. Still moving: '") as caught:
        ll.gnm("count ~ SES + MHS + Mult(SES, MHS)", table, family="poisson", max_iterations=1)
    error = caught.value
    assert set(error.moving.index) <= set(error.params.index)
    assert error.moving.abs().is_monotonic_decreasing
    assert 3.57 < error.state.deviance < 4
