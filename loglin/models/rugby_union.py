"""Rugby union with bonus points (Hamilton and Firth 2021, arXiv:2112.11262)."""

from typing import Any

from loglin.api.model import Model
from loglin.comparison.outcomes import Outcome, Outcomes
from loglin.errors import ModelError

__all__ = ["rugby"]

RESULT = Outcomes(
    "result",
    {
        "wide_win": Outcome("home_score - away_score > 7", points=(4, 0)),
        "narrow_win": Outcome("0 < home_score - away_score <= 7", points=(4, 1), narrow=1),
        "draw": Outcome("home_score == away_score", points=(2, 2), draw=1),
        "narrow_loss": Outcome("0 < away_score - home_score <= 7", points=(1, 4), narrow=1),
        "wide_loss": Outcome("away_score - home_score > 7", points=(0, 4)),
    },
)
BONUS = Outcomes(
    "bonus",
    {
        "both": Outcome("home_tries >= 4 and away_tries >= 4", points=(1, 1), both=1),
        "home_only": Outcome("home_tries >= 4 and away_tries < 4", points=(1, 0)),
        "away_only": Outcome("home_tries < 4 and away_tries >= 4", points=(0, 1)),
        "neither": Outcome("home_tries < 4 and away_tries < 4", points=(0, 0), neither=1),
    },
)


def rugby(advantage: str | None = "common", **options: Any) -> Model:
    """Four points for a win, two for a draw, one for losing by at most 7 and one for four tries.

    It also reads `home_tries` and `away_tries`.

    Args:
        advantage: "common", or None for no home advantage.
    """
    if advantage not in ("common", None):
        raise ModelError(f"advantage is {advantage!r}. Use 'common' or None.")
    home = " + advantage()" if advantage else ""
    formula = f"result + bonus ~ strength(home, away){home} + narrow + draw + both + neither"
    return Model(formula, [RESULT, BONUS], **options)
