"""Nonlinear models from default starts, against R's gnm."""

import numpy as np
import pandas as pd
import pytest
from gnm_cases import CASES, fit_case
from scipy.special import logit
from support import classic, close, field, own_reference, reference

import loglin as ll


def fitted(case):
    expected = reference(case)
    if case == "gnm_wedderburn_barley":
        # The shared values stop early, with a score of 3e-5. These are R's, iterated to the end.
        expected |= own_reference("inference")["wedderburn"]
    return expected, *fit_case(case, expected["family"])


def check(table, recorded, sign=1):
    """Estimates to 1e-6 and standard errors to 1e-5 relative, in the recorded order."""
    recorded = recorded if "estimate" not in recorded else {"": recorded}
    table = table.tidy() if isinstance(table, ll.Estimate) else table
    close(sign * table["estimate"], list(field(recorded, "estimate").values()), 1e-6)
    close(table["se"], list(field(recorded, "se").values()), 1e-12, 1e-5)


def rising(table):
    return np.sign(table["estimate"].iloc[-1] - table["estimate"].iloc[0])


@pytest.mark.parametrize("case", CASES)
def test_fit_statistics(case):
    expected, _, fit = fitted(case)
    assert (fit.rank, fit.df_resid) == (expected["rank"], expected["df_residual"])
    close(fit._result.optima[0], fit.deviance, 1e-6)
    close(fit.fittedvalues, expected["fitted"], 1e-6)
    close(fit.predict(), expected["fitted"], 1e-6)
    close(
        [fit.pearson_chi2, fit.dispersion],
        [expected["pearson_chisq"], expected["dispersion"]],
        1e-6,
    )
    if expected["family"] != "wedderburn":
        close(fit.deviance, expected["deviance"], 1e-6)
    if "poisson_loglik" in expected:
        close(fit.llf, expected["poisson_loglik"], 1e-6)


@pytest.mark.parametrize(
    ("case", "row", "column"),
    [
        ("gnm_rc1_mentalHealth", "SES", "MHS"),
        ("gnm_ammi1_wheat", "year", "treatment"),
        ("gnm_ammi1_barleyHeights", "year", "genotype"),
    ],
)
def test_scores(case, row, column):
    expected, table, fit = fitted(case)
    terms, shares, sign = [f"Mult(., {column}).{row}", f"Mult({row}, .).{column}"], [], 1
    for term, factor, key in zip(terms, (row, column), ("row", "column"), strict=True):
        weights = table.groupby(factor, observed=True)["count"].sum() if "count" in table else None
        scores = fit.contrasts(term, "mean", "unit" if weights is None else "sd", weights)
        check(scores, expected["scores"][key], rising(scores))
        shares.append(
            np.ones(len(scores)) if weights is None else (weights / weights.sum()).to_numpy()
        )
        sign *= rising(scores)

    def association(params):
        scores = [params[params.index.str.startswith(term)].to_numpy() for term in terms]
        return np.prod(
            [np.sqrt(w @ (x - w @ x / w.sum()) ** 2) for x, w in zip(scores, shares, strict=True)]
        )

    check(fit.estimate(association), expected["scores"]["association"], sign)
    assert fit.contrasts(terms[0])["se"][1:].isna().all()


def test_homogeneous_scores():
    expected, _, fit = fitted("gnm_rc_homogeneous_occupationalStatus")
    scores = fit.contrasts("MultHomog(origin, destination)")
    check(scores, expected["score_minus_first"], rising(scores))
    check(fit.tidy().filter(like="Diag", axis=0), expected["diagonal"])


def test_quasi_symmetry():
    expected, _, fit = fitted("gnm_quasi_symmetry_occupationalStatus")
    for level, recorded in expected["asymmetry"].items():
        check(fit.estimate(f"origin[T.{level}] - destination[T.{level}]"), recorded)


@pytest.mark.parametrize(
    ("case", "term", "key"),
    [
        ("yaish", "Mult(Exp(.), orig:dest).educ", None),
        ("erikson", "Mult(Exp(.), origin:destination).country", None),
        ("cautres", "Mult(Exp(.), religion:vote).election", "religion"),
        ("cautres", "Mult(Exp(.), class:vote).election", "class"),
    ],
)
def test_uniform_difference(case, term, key):
    expected, _, fit = fitted(f"gnm_unidiff_{case}")
    recorded = expected["log_multiplier_minus_first"]
    check(fit.contrasts(term), recorded[key] if key else recorded)
    close(fit.fittedvalues.min(), expected["smallest_fitted"], 1e-6)


def test_diagonal_reference():
    expected, _, fit = fitted("gnm_dref_voting")
    own, other = (
        f"Dref(origin, destination).delta({f}).Intercept" for f in ("origin", "destination")
    )
    check(fit.estimate(f"expit({own} - {other})"), expected["weights"]["origin"])
    check(
        fit.estimate(f"exp({other}) / (exp({own}) + exp({other}))"),
        expected["weights"]["destination"],
    )
    check(fit.tidy().filter(like="destination)[", axis=0), expected["diagonal_logit"])
    assert np.isnan(fit.estimate(own).estimate)


def test_stereotype():
    expected = reference("gnm_stereotype_backPain")
    fit = ll.multinomial("pain ~ pain + Mult(pain, x1 + x2 + x3)", ll.datasets.back_pain())
    close(fit.llf, expected["loglik"], 1e-6)
    close(fit.predict().to_numpy().ravel(), expected["fitted"], 1e-6)
    scores = "Mult(., x1 + x2 + x3).pain"
    check(fit.contrasts(scores, "worse", scale="last"), expected["scores"])
    for name, recorded in expected["slopes"].items():
        check(
            fit.estimate(f"Mult(pain, .).{name} * ({scores}[complete.relief] - {scores}[worse])"),
            recorded,
        )
    check(fit.contrasts("pain")[1:], expected["intercepts"])


def test_wedderburn_contrasts():
    expected, _, fit = fitted("gnm_wedderburn_barley")
    check(fit.contrasts("variety")[1:], expected["variety_minus_first"])


@pytest.mark.parametrize("case", ["gnm_ammi2_wheat", "gnm_biplot_barley"])
def test_singular_values(case):
    expected, table, fit = fitted(case)
    if "wheat" in case:
        grid = (
            table.assign(m=fit.fittedvalues)
            .pivot(index="year", columns="treatment", values="m")
            .to_numpy()
        )
        grid = grid - grid.mean(0) - grid.mean(1)[:, None] + grid.mean()
    else:
        grid = logit(fit.fittedvalues.to_numpy().reshape(9, 10))
    close(np.linalg.svd(grid)[1][:2], expected["singular_values"][:2], 1e-6)


def test_generalised_davidson():
    expected = reference("bt_generalised_davidson_football")
    season = classic("football").query("season == '2008-9'")
    model = ll.models.generalised_davidson(advantage=True)
    fit = model.fit(season.assign(home_score=season.result, away_score=0))
    close(fit.llf, expected["loglik"], 1e-6)
    close(fit.predict().to_numpy().ravel(), expected["fitted"], 1e-6)
    check(fit.tidy().loc[["advantage", "draw", "tie_scale", "tie_mode"]], expected["structural"])
    check(fit.contrasts("strength"), expected["ability_minus_first"])


def overview_models():
    voting = ll.datasets.voting().assign(
        y=lambda t: (t.percentage * t.total / 100).round() / t.total,
        up=lambda t: (t.origin != 1) & (t.destination == 1),
        down=lambda t: (t.origin == 1) & (t.destination != 1),
    )
    x = np.arange(1, 41)
    decay = pd.DataFrame(
        {"x": x, "y": np.exp(1 - 0.4 * x) + np.exp(-0.04 * x) + 0.01 * np.sin(7 * x)}
    ).round(5)
    yaish = ll.datasets.yaish().query("dest != 7").assign(score=lambda t: t.educ.astype(int))
    levels = np.abs(np.subtract.outer(range(8), range(8))).clip(max=3)
    return {
        "topo": (
            "count ~ origin + destination + Topo(origin, destination, spec = levels)",
            ll.datasets.occupational_status(),
            {"family": "poisson", "context": {"levels": levels}},
        ),
        "dref": (
            "y ~ -1 + Dref(origin, destination, delta = ~ 1 + down + up)",
            voting,
            {"family": "binomial", "weights": "total"},
        ),
        "exponentials": ("y ~ -1 + instances(Exp(1 + x), 2)", decay, {}),
        "inverse": ("y ~ -1 + Inv(1 + x)", decay, {}),
        "linear_unidiff": (
            "count ~ educ * orig + educ * dest + Mult(Const(1) + score, orig:dest)",
            yaish,
            {"family": "poisson"},
        ),
    }


@pytest.mark.parametrize("name", overview_models())
def test_formulas_carry_over_from_r(name):
    formula, table, options = overview_models()[name]
    fit = ll.gnm(formula, table, **options)
    close([fit.deviance, fit.df_resid], own_reference("inference")[name], 1e-6)


def further_overview_models():
    """Each with the statistic and degrees of freedom that gnm 1.1-2 prints."""
    health, voting = ll.datasets.mental_health(), ll.datasets.voting()
    barley = ll.datasets.barley()
    barley["variety.binary"] = barley.variety.isin([*"236"]).astype("category")
    poisson, wedderburn = {"family": "poisson"}, {"family": "wedderburn"}
    ends = {"Mult(1, ., MHS).SES[A]": 0, "Mult(1, ., MHS).SES[F]": 1}
    return [
        (
            "count ~ SES + MHS + Mult(1, SES, MHS)",
            health,
            poisson | {"constrain": ends},
            "deviance",
            3.570562451,
            8,
        ),
        (
            "count ~ SES + MHS + instances(Mult(SES, MHS), 2)",
            health,
            poisson,
            "deviance",
            0.5225353071,
            3,
        ),
        (
            "count ~ origin + destination + Diag(origin, destination) + Mult(origin, destination)",
            ll.datasets.occupational_status(),
            poisson,
            "deviance",
            29.1491528,
            28,
        ),
        (
            "cbind(count, total - count) ~ Dref(origin, destination)",
            voting.assign(count=voting.percentage / 100 * voting.total),
            {"family": "binomial"},
            "deviance",
            21.22093265,
            19,
        ),
        (
            "y ~ variety + Mult(site, variety.binary)",
            barley,
            wedderburn,
            "pearson_chi2",
            63.80741,
            71,
        ),
    ]


@pytest.mark.parametrize(
    ("formula", "table", "options", "name", "value", "df"), further_overview_models()
)
def test_further_models_of_the_overview(formula, table, options, name, value, df):
    fit = ll.gnm(formula, table, **options)
    close([getattr(fit, name), fit.df_resid], [value, df], 0, 2e-7)


@pytest.mark.parametrize(
    ("right", "slow"), [("Exp(1 + x)", 0), ("Exp(1 + x, inst = 1) + Exp(1 + x, inst = 2)", 2)]
)
def test_exact_exponentials_are_found_from_the_first_start(right, slow):
    x = np.arange(1, 101)
    y = np.exp(-x / 10) + slow * np.exp(-x / 50)
    fit = ll.gnm(f"y ~ {right}", {"x": x, "y": y})
    close(fit.fittedvalues, y)
    close(fit._result.optima[0], 0, 1e-20)
