"""Rating systems: Elo and its variants, least squares, Pugh's and the Markov ratings."""

from collections.abc import Mapping
from math import inf, lgamma
from typing import Any, Unpack, cast

from loglin.api.model import Model
from loglin.api.types import E, ModelOptions, OptionsButReweight, R
from loglin.contests.outcomes import Outcome, Outcomes
from loglin.contests.steps import require_number
from loglin.errors import ModelError
from loglin.formula.arithmetic import spelt
from loglin.models.wins import (
    AWAY_WIN,
    DRAW,
    HOME_WIN,
    WIN_OR_LOSS,
    bradley_terry,
    davidson,
    krach,
    strengths,
)
from loglin.ratings.tracking import ELO_STEP
from loglin.strengths.scales import ELO_PER_LOGIT

# At football's rates, the Poisson tail beyond this is under 1e-17.
WIDEST_MARGIN = 41


def elo(
    k: float | None = None, advantage: bool | str = False, **options: Unpack[ModelOptions[E]]
) -> Model[E]:
    """Elo's ratings, from `track`: Bradley-Terry with a draw as half a win, and a step of 0.1.

    Args:
        k: The step in points of the chess scale, such as 32; see `track(scale="elo")`.
        advantage: As for `bradley_terry`. `track` needs its value in `params`.
    """
    if k is not None:
        require_number("k", k)
        if "step" in options:
            raise ModelError("k is the step on the chess scale. Give k or step, not both.")
    options.setdefault("step", ELO_STEP if k is None else k / ELO_PER_LOGIT)
    return krach(advantage, **options)


def elo_goal_difference(
    u: float | None = -0.3,
    v: float | None = 0.5,
    a: float | None = -0.4,
    b: float | None = 0.3,
    advantage: bool | str = False,
    **options: Unpack[ModelOptions[E]],
) -> Model[E]:
    """Elo with draws and the margin of victory (Powell 2023, "Elo and its variants").

    With D the home side's lead in strength, home win, draw and away win are in proportion to
    exp(D), exp(u + vD) and 1. The winner's margin, less one, is Poisson with mean exp(a + bD) at
    home and exp(a - bD) away: each goal beyond the first moves b points from loser to winner.

    The defaults are the published values. `fit` estimates any that is None, with the strengths.
    """
    for name, value in {"u": u, "v": v, "a": a, "b": b}.items():
        if value is not None:
            require_number(name, value, -inf)
    share = 0.5 if v is None else v
    result = {
        "H": Outcome(HOME_WIN, points=(1, 0)),
        "D": Outcome(DRAW, points=(share, 1 - share), u=1),
        "A": Outcome(AWAY_WIN, points=(0, 1)),
    }
    blocks = [Outcomes("result", result), _margin("home", "H", 1, b), _margin("away", "A", -1, b)]

    terms = [strengths(advantage), "u", "a"]
    lead = "difference(home, away)"
    if advantage:
        lead += " + Param(advantage)" if advantage is True else f" + {_venue(advantage)}"
    if v is None:
        terms.append(f"Mult(Const(u), Param(v) + Const(-0.5), {lead})")
    if b is None:
        terms.append(f"Mult(Const(excess), Param(b), {lead})")
    fixed = {name: value for name, value in {"u": u, "a": a}.items() if value is not None}
    constrain = options.get("constrain") or {}
    if not isinstance(constrain, Mapping):
        raise ModelError("Here constrain must map names to values, to join those of u and a.")
    formula = f"result + home_margin + away_margin ~ {' + '.join(terms)}"
    options.setdefault("step", ELO_STEP)
    options["constrain"] = (fixed | dict(constrain)) or None
    return Model(formula, blocks, **options)


def _venue(column: str) -> str:
    return f"Mult(Const({column}), Param('advantage[{column}]'))"


def _margin(side: str, result: str, sign: int, b: float | None) -> Outcomes:
    lead = "home_score - away_score" if sign > 0 else "away_score - home_score"
    outcomes = {}
    for extra in range(WIDEST_MARGIN):
        moved = sign * extra * (b or 0)
        attributes: dict[str, Any] = {"a": extra} | ({"excess": sign * extra} if b is None else {})
        outcomes[extra + 1] = Outcome(
            f"{lead} == {extra + 1}",
            (moved + 0, 0 - moved),
            offset=-lgamma(extra + 1),
            **attributes,
        )
    advice = f"Margins are whole numbers up to {WIDEST_MARGIN}. For others, see least_squares."
    return Outcomes(f"{side}_margin", outcomes, given={"result": [result]}, advice=advice)


def least_squares(
    cap: float | None = None, advantage: bool | str = False, **options: Unpack[ModelOptions[E]]
) -> Model[E]:
    """Ratings that sum to 0, and whose differences predict the margin.

    `fit` gives the full solution with standard errors, and `track` the sequential form.

    Args:
        cap: The widest margin that counts in full.
        advantage: As for `bradley_terry`.
    """
    margin = "I(home_score - away_score)"
    if cap is not None:
        require_number("cap", cap, 1e-9)
        margin = f"np.clip(home_score - away_score, {-cap}, {cap})"
    options.setdefault("family", "gaussian")
    if options.get("constrain") is None:
        options.setdefault("normalise", "geometric")
    return Model(f"{margin} ~ {strengths(advantage)}", **options)


def pugh(
    advantage: bool | str = False, draws: bool = False, **options: Unpack[ModelOptions[R]]
) -> Model[R]:
    """One scoring step towards Bradley-Terry, from least squares on wins and losses.

    These are the ratings of Pugh's Versus Sports Simulator. They are finite for unbeaten teams,
    sum to 2 + 1/e, and need a connected schedule.

    Args:
        advantage: As for `bradley_terry`.
        draws: Whether to take a draw as half a win each way. Otherwise it is an error.
    """
    options.setdefault("estimator", cast(R, "one_step"))
    if draws:
        return krach(advantage, **options)
    advice = "Pugh's rating has no draws. Drop them, or halve them with pugh(draws=True)."
    result = Outcomes("result", WIN_OR_LOSS, advice=advice)
    return Model(f"result ~ {strengths(advantage)}", [result], **options)


def markov(
    reweight: bool | int = False,
    advantage: bool | str = False,
    **options: Unpack[OptionsButReweight[R]],
) -> Model[R]:
    """The log of a mass, 1 in all, that flows from loser to winner (Devlin et al. 2021).

    `fit` gives the global rating, at which the flows balance. `track` gives the iterative one, in
    which the winner takes the share `step` of the loser's mass. A draw is half a win each way.

    Args:
        reweight: How many times `fit` reweights; True goes on to the Bradley-Terry estimate.
        advantage: As for `bradley_terry`, but with its value given in `constrain`.
    """
    options.setdefault("estimator", cast(R, "markov"))
    return krach(advantage, reweight=reweight, **options)


def dynamic(
    time: str = "date",
    draws: bool = False,
    advantage: bool | str = False,
    sd: float | None = None,
    start: float | None = None,
    **options: Unpack[ModelOptions[E]],
) -> Model[E]:
    """Bradley-Terry with strengths that take a random walk (Glickman 1999), to `track` or `fit`.

    Args:
        time: The column of dates, or of numbered periods.
        draws: Whether there are draws, as in Davidson's model.
        sd: The standard deviation of a year's change, or of a period's.
        start: That of the first strengths. `fit` or `tune` finds those that are not given.
    """
    given = "".join(
        f", {k}={float(v)!r}" for k, v in {"sd": sd, "start": start}.items() if v is not None
    )
    still = (davidson if draws else bradley_terry)(advantage, **options)
    walk = f"RandomWalk(strength(home, away), {spelt(time)}{given})"
    return still.replace(formula=still.formula.replace("strength(home, away)", walk))
