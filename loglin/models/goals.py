"""Models of the score in goals. They forecast H, D and A, and `predict(block="score")` the rest."""

from typing import Unpack

from loglin.api.model import Model
from loglin.api.types import E, ModelOptions
from loglin.contests.measures import Counts
from loglin.formula.statements import statements_shown
from loglin.models.nonlinear import edge, with_lead

SCORE = Counts("score", x="home_score", y="away_score")


def _with_rates(advantage: bool | str, equations: str) -> str:
    gain, declared = edge(advantage)
    return statements_shown(f"""
        log(lam) = level + attack[home] - defence[away]{gain}
        log(mu) = level + attack[away] - defence[home]
        level ~ 1
        {declared}
        {equations}
    """)


def maher(advantage: bool | str = True, **options: Unpack[ModelOptions[E]]) -> Model[E]:
    """Independent Poisson scores, from each side's attack and the other's defence (Maher 1982)."""
    equations = "P(score) = poisson(x, lam) * poisson(y, mu)"
    return Model(_with_rates(advantage, equations), SCORE, **options)


def dixon_coles(advantage: bool | str = True, **options: Unpack[ModelOptions[E]]) -> Model[E]:
    """Maher's model, with `rho` to move chance among the lowest scores (Dixon and Coles 1997).

    For their decay of older matches, pass `influence=` a column of `decay_weights`.
    """
    equations = """
        rho ~ 1
        tilt = (x < 2) * (y < 2) * where(x == y, -1, 1) * lam^(1 - x) * mu^(1 - y)
        P(score) = poisson(x, lam) * poisson(y, mu) * (1 + rho * tilt)
    """
    return Model(_with_rates(advantage, equations), SCORE, **options)


def bivariate_poisson(advantage: bool | str = True, **options: Unpack[ModelOptions[E]]) -> Model[E]:
    """Maher's model, with a Poisson count added to both scores (Karlis and Ntzoufras 2003)."""
    equations = """
        log(shared) ~ 1
        term = poisson(x - k, lam) * poisson(y - k, mu) * poisson(k, shared)
        P(score) = sum(term, k, 0, min(x, y))
    """
    return Model(_with_rates(advantage, equations), SCORE, **options)


def skellam(advantage: bool | str = True, **options: Unpack[ModelOptions[E]]) -> Model[E]:
    """The goal difference alone, as that of two Poisson counts (Karlis and Ntzoufras 2009)."""
    equations = """
        level ~ 1
        P(score) = skellam(d, exp(level + lead / 2), exp(level - lead / 2))
    """
    difference = Counts("score", d="home_score - away_score", signed=True)
    return Model(with_lead(advantage, equations), difference, **options)
