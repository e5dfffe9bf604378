"""The catalogue. Each entry is a formula and an outcome table, which `print(model)` shows.

Entries read the columns `home`, `away`, `home_score` and `away_score`, and take `Model`'s options.
"""

from loglin.models.nonlinear import generalised_davidson, judge_discrimination, rao_kupper
from loglin.models.ratings import *  # noqa: F403
from loglin.models.rugby_union import *  # noqa: F403
from loglin.models.wins import bradley_terry, davidson, krach, league, preference

__all__ = [
    "bradley_terry",
    "davidson",
    "generalised_davidson",
    "judge_discrimination",
    "krach",
    "league",
    "preference",
    "rao_kupper",
]
