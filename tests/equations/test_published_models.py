"""Models written as their papers write them, against independently computed values."""

import numpy as np
import pytest
from support import close, data, reference

import loglin as ll
from loglin import models

RESULT = {"H": (3, 0), "D": (1, 1), "A": (0, 3)}
CHOICE = {"a": (1, 0), "b": (0, 1)}
SCORE = ll.Counts("score", x="home_score", y="away_score")
LEAD = "lead = strength[home] - strength[away] + advantage; advantage ~ 1\n"
RATES = """
    log(lam) = attack[home] - defence[away] + advantage
    log(mu)  = attack[away] - defence[home]
"""
SETS = {
    f"{won}-{lost}": ll.Outcome(
        f"sa == {won} and sb == {lost}",
        points=(won > lost, lost > won),
        only_if=f"best_of == {2 * max(won, lost) - 1}",
        won=won,
        lost=lost,
    )
    for won in range(4)
    for lost in range(4)
    if won != lost and max(won, lost) > 1
}
COUNTED = {"a": ll.Outcome(count="wa", points=(1, 0)), "b": ll.Outcome(count="wb", points=(0, 1))}

WRITTEN = {
    "thurstone": ("P(y = a) = Phi(strength[a] - strength[b]); P(y = b) = rest", CHOICE),
    "glenn_david": (
        LEAD + "log(tau) ~ 1; P(result = H) = Phi(lead - tau); P(result = A) = Phi(-lead - tau)\n"
        "P(result = D) = rest",
        RESULT,
    ),
    "rao_kupper": (
        LEAD + "tau ~ 1; P(result = H) = expit(lead - tau); P(result = A) = expit(-lead - tau)\n"
        "P(result = D) = rest",
        RESULT,
    ),
    "cumulative": (LEAD + "P(capped) = ordered(lead)", {k: (2 + k, 2 - k) for k in range(-2, 3)}),
    "maher": (RATES + "advantage ~ 1; P(score) = poisson(x, lam) * poisson(y, mu)", SCORE),
    "dixon_coles": (
        RATES
        + """
        advantage, rho ~ 1
        tilt = (x < 2) * (y < 2) * where(x == y, -1, 1) * lam^(1 - x) * mu^(1 - y)
        P(score) = poisson(x, lam) * poisson(y, mu) * (1 + rho * tilt)
        """,
        SCORE,
    ),
    "skellam": (
        LEAD + "level ~ 1; P(gap) = skellam(d, exp(level + lead / 2), exp(level - lead / 2))",
        ll.Counts("gap", d="home_score - away_score", signed=True),
    ),
    "bivariate_poisson": (
        RATES
        + """
        advantage, log(shared) ~ 1
        P(score) = sum(poisson(x - k, lam) * poisson(y - k, mu) * poisson(k, shared),
                       k, 0, min(x, y))
        """,
        SCORE,
    ),
    "sets": (
        """
        p = expit(strength[a] - strength[b])
        P(score) = choose(won + lost - 1, min(won, lost)) * p^won * (1 - p)^lost
        """,
        SETS,
    ),
    "lapse": (
        "logit(rate) ~ 1; P(y = b) = rest\n"
        "P(y = a) = rate / 2 + (1 - rate) * expit(strength[a] - strength[b])",
        CHOICE,
    ),
    "cyclic": (
        "P(y = a) = expit(strength[a] - strength[b] + u[a] * v[b] - u[b] * v[a]); P(y = b) = rest",
        COUNTED,
    ),
}
CATALOGUE = {
    "glenn_david": models.thurstone(draws=True, advantage=True),
    "rao_kupper": models.rao_kupper(advantage=True),
    "cumulative": models.cumulative(5, advantage=True, response="grade"),
    "maher": models.maher(),
    "dixon_coles": models.dixon_coles(),
    "skellam": models.skellam(),
    "bivariate_poisson": models.bivariate_poisson(),
}
NAMES = {
    "first threshold": "tau",
    "log shared mean": "log(shared)",
    "P(i0 beats i1)": "expit(strength[i0] - strength[i1] + u[i0] * v[i1] - u[i1] * v[i0])",
    "attack, Man City - Arsenal": "attack[Man City] - attack[Arsenal]",
}


def table_of(case):
    path, _, season = case["data"].partition(", ")
    table = data(path)
    if not season:
        return table
    names = {"HomeTeam": "home", "AwayTeam": "away", "FTHG": "home_score", "FTAG": "away_score"}
    table = table[table.Season == season].rename(columns=names | {"FTR": "result"})
    capped = (table.home_score - table.away_score).clip(-2, 2)
    return table.assign(capped=capped, grade=3 - capped)


@pytest.mark.parametrize("name", WRITTEN)
def test_equations_from_default_starts(name):
    case = reference("custom_models")[name]
    fit = ll.Model(*WRITTEN[name]).fit(table_of(case), cov="observed")
    close(fit.llf, case["llf"], 2e-6)
    for label, known in ((k, v) for k, v in case.items() if isinstance(v, dict)):
        text = "threshold[1]" if (name, label[:5]) == ("cumulative", "first") else label
        text = NAMES.get(text, text)
        is_pair = " - " in text and "[" not in text
        found = fit.contrast(*text.split(" - ")) if is_pair else fit.estimate(text)
        close(found.estimate, known["estimate"], 2e-5)
        if "se_observed" in known:
            close(found.se, known["se_observed"], 2e-5)


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_catalogue_of_football_models(name):
    case = reference("custom_models")[name]
    fit = CATALOGUE[name].fit(table_of(case))
    close([fit.llf, fit.params["advantage"]], [case["llf"], case["advantage"]["estimate"]], 2e-5)


@pytest.mark.parametrize(
    ("name", "model"),
    [("thurstone", models.thurstone()), ("lapse", models.crowd()), ("sets", models.sets())],
)
def test_the_catalogue_of_other_models(name, model):
    case = reference("custom_models")[name]
    table = table_of(case)
    if "y" in table:
        table = table.assign(sa=1 * (table.y == "a"), sb=1 * (table.y == "b"))
    columns = {"home": "a", "away": "b", "home_score": "sa", "away_score": "sb"}
    close(model.fit(table, columns).llf, case["llf"], 2e-6)


def test_a_cyclic_model_has_the_rank_of_its_reference():
    case = reference("custom_models")["cyclic"]
    assert ll.Model(*WRITTEN["cyclic"]).fit(table_of(case)).rank == 24


@pytest.mark.parametrize("position", range(27))
@pytest.mark.parametrize("start", [0, 1])
def test_the_certified_estimates_of_nist(position, start):
    case = list(reference("nist").values())[position]
    values = case["starts"][start]
    fit = ll.gnm(f"{case['equation']}; {', '.join(values)} ~ 1", case["data"], start=values)
    close(fit.params[list(values)], case["estimates"], 0, 1e-6)
    if fit.deviance > 1e-20:  # Below that, the residuals are rounding error.
        close(np.log(fit.bse[list(values)]), np.log(case["se"]), 1e-4)
