"""Models of who won, or was preferred."""

from collections.abc import Iterable, Sequence
from itertools import islice
from numbers import Integral
from typing import Unpack

from loglin.api.model import Model
from loglin.api.types import E, ModelOptions
from loglin.contests.outcomes import MOST_OUTCOMES, Outcome, Outcomes
from loglin.contests.rankings import Ranking
from loglin.errors import LimitError, ModelError
from loglin.formula.arithmetic import spelt

HOME_WIN, DRAW, AWAY_WIN = (f"home_score {sign} away_score" for sign in (">", "==", "<"))
WIN_OR_LOSS = {"H": Outcome(HOME_WIN, points=(1, 0)), "A": Outcome(AWAY_WIN, points=(0, 1))}


def strengths(advantage: bool | str | None) -> str:
    """The strength term, with an advantage in every match or in those that a column marks."""
    if not isinstance(advantage, str):
        return "strength(home, away)" + " + advantage()" * bool(advantage)
    return f"strength(home, away) + advantage({advantage})"


def three_results(win: float, draw: float, loss: float = 0) -> Outcomes:
    outcomes = {
        "H": Outcome(HOME_WIN, points=(win, loss)),
        "D": Outcome(DRAW, points=(draw, draw), draw=1),
        "A": Outcome(AWAY_WIN, points=(loss, win)),
    }
    return Outcomes("result", outcomes)


def bradley_terry(advantage: bool | str = False, **options: Unpack[ModelOptions[E]]) -> Model[E]:
    """Wins and losses (Bradley and Terry 1952).

    Args:
        advantage: Whether the first side has an advantage; or the column that is 1 where it has,
            and 0 on neutral ground.
    """
    return Model(f"result ~ {strengths(advantage)}", WIN_OR_LOSS, **options)


def krach(advantage: bool | str = False, **options: Unpack[ModelOptions[E]]) -> Model[E]:
    """Bradley-Terry with a tie as half a win for each side; see `strengths(scale="krach")`."""
    result = Outcomes("result", WIN_OR_LOSS, split={DRAW: {"H": 0.5, "A": 0.5}})
    return Model(f"result ~ {strengths(advantage)}", [result], **options)


def davidson(advantage: bool | str = False, **options: Unpack[ModelOptions[E]]) -> Model[E]:
    """A draw is worth half a win (Davidson 1970; with an advantage, Davidson and Beaver 1977)."""
    return league(1, 0.5, advantage, **options)


def league(
    win: float = 3,
    draw: float = 1,
    advantage: bool | str = True,
    **options: Unpack[ModelOptions[E]],
) -> Model[E]:
    """Any points for a win and for a draw, so that strengths agree with the league's own table."""
    return Model(f"result ~ {strengths(advantage)} + draw", [three_results(win, draw)], **options)


def preference(
    levels: int | Sequence[float] = 7,
    advantage: bool | str = False,
    response: str | None = None,
    **options: Unpack[ModelOptions[E]],
) -> Model[E]:
    """A graded preference, as an adjacent-categories model (Agresti 1992).

    Outcome 1 is the strongest preference for the first side. The sides' scores share out the
    points of the scale: on seven points, from 6-0 through 3-3 to 0-6.

    Args:
        levels: The number of points on the scale, or the first side's score at each of them.
        advantage: Whether there is an order effect.
        response: A column that holds the outcome, from 1 to `levels`, in place of the two scores.
    """
    name, outcomes = graded(levels, response)
    return Model(f"{name} ~ {strengths(advantage)} + propensity()", outcomes, **options)


def graded(levels: int | Sequence[float], response: str | None) -> tuple[str, dict[int, Outcome]]:
    """The name and the outcomes of a preference scale."""
    if not isinstance(levels, Integral | Iterable):
        raise ModelError(f"levels is {levels!r}, but must be a whole number or a list of scores.")
    given = levels if isinstance(levels, Iterable) else range(levels - 1, -1, -1)
    scores = list(islice(given, MOST_OUTCOMES + 1))
    if len(scores) > MOST_OUTCOMES:
        raise LimitError(
            f"A scale may have {MOST_OUTCOMES:,} levels. Read a finer one as a number, with "
            "least_squares."
        )
    if len(scores) < 2 or len(set(scores)) < len(scores):
        raise ModelError("A preference scale has two or more levels, each with its own score.")
    outcomes = {
        level: Outcome(
            None if response else f"abs(home_score - away_score - {own - other}) < 1e-9",
            points=(own, other),
        )
        for level, (own, other) in enumerate(zip(scores, scores[::-1], strict=True), start=1)
    }
    return f"`{response}`" if response else "preference", outcomes


def plackett_luce(
    contest: str = "contest",
    item: str = "item",
    place: str = "place",
    **options: Unpack[ModelOptions[E]],
) -> Model[E]:
    """Rankings (Luce 1959; Plackett 1975), with any ties as in Firth, Kosmidis and Turner (2019).

    The arguments name the columns of a table with a row for each entrant.
    """
    return Model(f"{spelt(place)} ~ strength({spelt(item)})", Ranking(place, contest), **options)
