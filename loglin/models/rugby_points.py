"""Rugby's points systems, and the outcome tables that follow from each."""

from dataclasses import asdict, dataclass
from math import inf
from numbers import Real

from loglin.contests.outcomes import Outcome
from loglin.errors import ModelError


@dataclass(frozen=True, kw_only=True)
class RugbyPoints:
    """A points system. The defaults are the standard one.

    Args:
        win: Points for a win.
        draw: Points for a draw.
        loss: Points for a loss, before any bonus.
        losing_bonus: Further points for losing by at most `margin`.
        margin: The largest margin of a narrow result.
        try_bonus: Points for scoring at least `tries` tries.
        tries: The number of tries that earns the bonus.
        try_lead: Whether `tries` counts those beyond the opponent's.
        winner_only: Whether only a winner can have the try bonus.
        grand_slam: Table points for beating every other team.
    """

    win: float = 4
    draw: float = 2
    loss: float = 0
    losing_bonus: float = 1
    margin: float = 7
    try_bonus: float = 1
    tries: float = 4
    try_lead: bool = False
    winner_only: bool = False
    grand_slam: float = 0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            least = 1 if name in ("margin", "tries") else 0
            if not isinstance(value, Real) or not least <= float(value) < inf:
                raise ModelError(f"{name} is {value!r}, but must be a number from {least} up.")
        if self.win <= self.loss + self.losing_bonus:
            raise ModelError("win must be worth more than loss and losing_bonus together.")

    def results(self) -> dict[str, Outcome]:
        """The five results, from the home side's best to its worst."""
        win, draw, loss, margin = self.win, self.draw, self.loss, f"{self.margin:g}"
        close, home, away = loss + self.losing_bonus, HOME_LEAD, AWAY_LEAD
        return {
            "wide_win": Outcome(f"{home} > {margin}", (win, loss), wide=1),
            "narrow_win": Outcome(f"0 < {home} <= {margin}", (win, close), narrow=1),
            "draw": Outcome("home_score == away_score", (draw, draw), draw=1),
            "narrow_loss": Outcome(f"0 < {away} <= {margin}", (close, win), narrow=1),
            "wide_loss": Outcome(f"{away} > {margin}", (loss, win), wide=1),
        }

    def bonuses(self) -> dict[str, Outcome]:
        """Who has the try bonus."""
        (home, no_home), (away, no_away) = self.earns("home"), self.earns("away")
        point = self.try_bonus
        both = {"both": Outcome(f"{home} and {away}", (point, point), both=1)}
        return ({} if self.try_lead else both) | {
            "home_only": Outcome(f"{home} and {no_away}", (point, 0)),
            "away_only": Outcome(f"{no_home} and {away}", (0, point)),
            "neither": Outcome(f"{no_home} and {no_away}", (0, 0), neither=1),
        }

    def own_bonus(self, side: str) -> dict[str, Outcome]:
        """Whether one side has the try bonus, whatever the other does."""
        earned, missed = self.earns(side)
        points = (self.try_bonus, 0) if side == "home" else (0, self.try_bonus)
        return {"bonus": Outcome(earned, points, try_bonus=1), "none": Outcome(missed)}

    def earns(self, side: str) -> tuple[str, str]:
        """The condition for a side's try bonus, and its opposite."""
        other = "away" if side == "home" else "home"
        count = f"{side}_tries" + f" - {other}_tries" * self.try_lead
        return f"{count} >= {self.tries:g}", f"{count} < {self.tries:g}"


HOME_LEAD, AWAY_LEAD = "home_score - away_score", "away_score - home_score"
SYSTEMS = {
    "standard": RugbyPoints(),
    "southern": RugbyPoints(tries=3, try_lead=True),
    "top14": RugbyPoints(margin=5, tries=3, try_lead=True, winner_only=True),
    "six_nations": RugbyPoints(grand_slam=3),
}
