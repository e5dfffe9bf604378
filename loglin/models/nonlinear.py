"""Models of who won that are not log-linear in the strengths."""

from collections.abc import Sequence
from numbers import Integral
from typing import Literal, Unpack

from loglin.api.model import Model
from loglin.api.types import E, ModelOptions, OptionsButLink
from loglin.contests.outcomes import Outcome
from loglin.errors import ModelError
from loglin.formula.arithmetic import spelt
from loglin.formula.statements import statements_shown
from loglin.models.wins import WIN_OR_LOSS, graded, three_results

RESULT = three_results(1, 0.5)
LONGEST_MATCH = 35


def edge(advantage: bool | str) -> tuple[str, str]:
    """What the first side gains, in all matches or as a column says; and its declaration."""
    if not advantage:
        return "", ""
    return " + advantage" + f" * {spelt(str(advantage))}" * (advantage is not True), "advantage ~ 1"


def with_lead(advantage: bool | str, equations: str) -> str:
    gain, declared = edge(advantage)
    return statements_shown(
        f"lead = strength[home] - strength[away]{gain}\n{declared}\n{equations}"
    )


def thurstone(
    draws: bool = False, advantage: bool | str = False, **options: Unpack[ModelOptions[E]]
) -> Model[E]:
    """Normal differences in performance (Thurstone 1927).

    Args:
        draws: Whether a difference within a threshold `tau` is a draw (Glenn and David 1960).
    """
    if not draws:
        equations = "P(result = H) = Phi(lead); P(result = A) = rest"
        return Model(with_lead(advantage, equations), WIN_OR_LOSS, **options)
    equations = """
        log(tau) ~ 1
        P(result = H) = Phi(lead - tau)
        P(result = A) = Phi(-lead - tau)
        P(result = D) = rest
    """
    return Model(with_lead(advantage, equations), RESULT, **options)


def rao_kupper(advantage: bool | str = False, **options: Unpack[ModelOptions[E]]) -> Model[E]:
    """A draw is a logistic difference in performance within a threshold (Rao and Kupper 1967)."""
    equations = """
        draw ~ 1
        theta = sqrt(1 + exp(draw))
        win = expit(lead - log(theta))
        loss = expit(-lead - log(theta))
        P(result = H) = win
        P(result = A) = loss
        P(result = D) = exp(draw) * win * loss
    """
    return Model(with_lead(advantage, equations), RESULT, **options)


def generalised_davidson(
    advantage: bool | str = False,
    scaled: bool = True,
    shifted: bool = True,
    **options: Unpack[ModelOptions[E]],
) -> Model[E]:
    """Davidson's model with free exponents in the draw, as in BradleyTerry2's `GenDavidson`.

    Args:
        scaled: Whether to estimate how fast draws become rare between unequal sides.
        shifted: Whether to estimate the chance of winning at which draws are likeliest.
    """
    equations = f"""
        draw{", tie_scale" * scaled}{", tie_mode" * shifted} ~ 1
        p = expit(lead)
        s = {"exp(tie_scale)" if scaled else 1}
        m = {"expit(tie_mode)" if shifted else 0.5}
        weight(result = H) = p
        weight(result = A) = 1 - p
        weight(result = D) = exp(draw) * ((p / m)^m * ((1 - p) / (1 - m))^(1 - m))^s
    """
    return Model(with_lead(advantage, equations), RESULT, **options)


def cumulative(
    levels: int | Sequence[float] = 7,
    link: Literal["logit", "probit", "cloglog", "cauchit"] = "logit",
    advantage: bool | str = False,
    response: str | None = None,
    **options: Unpack[OptionsButLink[E]],
) -> Model[E]:
    """A graded preference, as a cumulative-link model with symmetric thresholds (Agresti 1992).

    `levels` and `response` are those of `preference`.
    """
    name, outcomes = graded(levels, response)
    return Model(
        with_lead(advantage, f"P({name}) = ordered(lead, link={link!r})"), outcomes, **options
    )


def sets(
    best_of: int | str = "best_of",
    advantage: bool | str = False,
    lengths: Sequence[int] = (3, 5),
    **options: Unpack[ModelOptions[E]],
) -> Model[E]:
    """The score in sets, each won by Bradley-Terry's chance. A match is worth a point.

    Args:
        best_of: How many sets a match can have, or the column that says so.
        lengths: The values of that column.
    """
    outcomes: dict[str, Outcome] = {}
    for length in lengths if isinstance(best_of, str) else [best_of]:
        if not (isinstance(length, Integral) and length in range(1, LONGEST_MATCH + 1, 2)):
            raise ModelError(
                f"A match is the best of an odd number of sets, up to {LONGEST_MATCH}."
            )
        most, only_if = length // 2 + 1, f"{spelt(str(best_of))} == {length}"
        scores = [(most, fewer) for fewer in range(most)]
        for won, lost in scores + [score[::-1] for score in reversed(scores)]:
            outcomes[f"{won}-{lost}"] = Outcome(
                f"home_score == {won} and away_score == {lost}",
                points=(won > lost, lost > won),
                only_if=only_if if isinstance(best_of, str) else None,
                won=won,
                lost=lost,
            )
    equations = """
        p = expit(lead)
        P(score) = choose(won + lost - 1, min(won, lost)) * p^won * (1 - p)^lost
    """
    return Model(with_lead(advantage, equations), outcomes, **options)


def crowd(
    judge: str | None = None,
    advantage: bool | str = False,
    sd: float | None = None,
    **options: Unpack[ModelOptions[E]],
) -> Model[E]:
    """Bradley-Terry in which a share `rate` of the answers are the toss of a coin.

    Args:
        judge: A column whose levels each have a rate. Their logits are random effects.
        sd: The standard deviation of those logits. By default it is estimated, up to 3.
    """
    rate, terms = "rate", "1"
    if judge is not None:
        rate, terms = f"rate[{spelt(judge)}]", f"1 + {_random(judge, sd, 3)}"
    equations = f"""
        logit({rate}) ~ {terms}
        P(result = H) = {rate} / 2 + (1 - {rate}) * expit(lead)
        P(result = A) = {rate} / 2 + (1 - {rate}) * expit(-lead)
    """
    return Model(with_lead(advantage, equations), WIN_OR_LOSS, **options)


def judge_discrimination(
    judge: str = "judge", sd: float | None = None, **options: Unpack[ModelOptions[E]]
) -> Model[E]:
    """Bradley-Terry in which each judge multiplies the differences in strength by their own factor.

    The logs of the factors are random effects, so strengths are on a typical judge's scale.

    Args:
        sd: The standard deviation of those logs. By default it is estimated, up to 1: with more
            freedom, a few judges could each fit their own results exactly.
    """
    factor = f"discrimination[{spelt(judge)}]"
    equations = f"""
        log({factor}) ~ {_random(judge, sd, 1)}
        P(result = H) = expit({factor} * lead)
        P(result = A) = rest
    """
    return Model(with_lead(False, equations), WIN_OR_LOSS, **options)


def _random(judge: str, sd: float | None, at_most: float) -> str:
    return f"Random({spelt(judge)}, {f'at_most={at_most}' if sd is None else f'sd={sd}'})"
