"""Models that are not log-linear in the strengths."""

from typing import Unpack

from loglin.api.model import Model
from loglin.api.types import E, ModelOptions
from loglin.contests.outcomes import Outcome
from loglin.models.wins import AWAY_WIN, DRAW, HOME_WIN, WIN_OR_LOSS

RESULT = {
    "H": Outcome(HOME_WIN, points=(1, 0), win=1, side=1),
    "D": Outcome(DRAW, points=(0.5, 0.5), draw=1),
    "A": Outcome(AWAY_WIN, points=(0, 1), loss=1, side=-1),
}


def _lead(advantage: bool | str) -> str:
    if isinstance(advantage, str):
        return f"difference(home, away) + Mult(Const({advantage}), Param(advantage))"
    return "difference(home, away)" + " + Param(advantage)" * advantage


def generalised_davidson(
    advantage: bool | str = False,
    scaled: bool = True,
    shifted: bool = True,
    **options: Unpack[ModelOptions[E]],
) -> Model[E]:
    """Davidson's model with free exponents in the draw, as in BradleyTerry2's `GenDavidson`.

    With p the chance that the first side wins a decided match, the odds of a draw are
    exp(`draw`) (p/m)^(sm) ((1-p)/(1-m))^(s(1-m)), for s = exp(`tie_scale`), m = expit(`tie_mode`).

    Args:
        scaled: Whether to estimate how fast draws become rare between unequal sides, or take s = 1.
        shifted: Whether to estimate the p at which draws are likeliest, or take m = 1/2.
    """
    p, m = (f"Expit({x})" for x in (_lead(advantage), "Param(tie_mode)" if shifted else "Const(0)"))
    q, n = (chance.replace("Expit(", "Expit(Mult(Const(-1), ") + ")" for chance in (p, m))
    s = "Exp(Param(tie_scale))" if scaled else "Const(1)"
    closeness = " + ".join(
        f"Mult({mode}, Log({chance}) + Mult(Const(-1), Log({mode})))"
        for chance, mode in ((p, m), (q, n))
    )
    decided = f"Mult(Const(win), Log({p})) + Mult(Const(loss), Log({q}))"
    return Model(
        f"result ~ {decided} + draw + Mult(Const(draw), {s}, {closeness})", RESULT, **options
    )


def rao_kupper(advantage: bool | str = False, **options: Unpack[ModelOptions[E]]) -> Model[E]:
    """A draw is a difference in performance within a threshold (Rao and Kupper 1967).

    The first side wins with probability 1 / (1 + theta exp(-lead)); `draw` is log(theta^2 - 1).
    """
    log_theta = "Mult(Const(-0.5), Log(Expit(Mult(Const(-1), Param(draw)))))"
    against = f"Mult(Const(-side), {_lead(advantage)}) + Mult(Const(-1), {log_theta})"
    formula = (
        f"result ~ Mult(Const(draw - 1), Log(Expit({against}))) + Mult(Const(draw), Param(draw))"
    )
    return Model(formula, RESULT, **options)


def judge_discrimination(
    judge: str = "judge", sd: float | None = None, **options: Unpack[ModelOptions[E]]
) -> Model[E]:
    """Bradley-Terry in which each judge multiplies the differences in strength by their own factor.

    The logs of the factors are random effects, so strengths are on a typical judge's scale.

    Args:
        sd: The standard deviation of those logs. By default it is estimated, up to 1: with more
            freedom, a few judges could each fit their own results exactly.
    """
    column = judge if judge.isidentifier() else f"`{judge}`"
    factor = f"Exp(Random({column}, {'at_most=1' if sd is None else f'sd={sd}'}))"
    return Model(f"result ~ Mult({factor}, strength(home, away))", WIN_OR_LOSS, **options)
