"""Football's schedule-adjusted league table (David Firth, https://alt3.uk)."""

from typing import Unpack

from loglin.api.model import Model
from loglin.api.types import E, OptionsButPrior, Priors
from loglin.contests.outcomes import Outcome
from loglin.contests.prior import Prior, as_priors
from loglin.models.wins import AWAY_WIN, DRAW, HOME_WIN

# Strengths act on the share of a win, so that the prior's matches are worth a win each.
RESULT = {
    "H": Outcome(HOME_WIN, points=(3, 0), share=(1, 0)),
    "D": Outcome(DRAW, points=(1, 1), share=(1 / 3, 1 / 3), draw=1),
    "A": Outcome(AWAY_WIN, points=(0, 3), share=(0, 1)),
}
FORMULA = (
    'result ~ strength(home, away, score="share", name="home", side=home)'
    ' + strength(home, away, score="share", name="away", side=away) + draw'
)


def alt3(
    consistency: float = 0.5, prior: Priors = 0, **options: Unpack[OptionsButPrior[E]]
) -> Model[E]:
    """Three points for a win, with a home and an away strength for each team.

    The table's `projected` is the published rate, and `points / projected` the effective number
    of matches played.

    Args:
        consistency: The imaginary wins, and losses, of a team at home against itself away.
        prior: A further prior, on the level of both strengths.
    """
    tie = Prior(consistency, name="home", against="away")
    return Model(FORMULA, RESULT, prior=[tie, *as_priors(prior)], **options)
