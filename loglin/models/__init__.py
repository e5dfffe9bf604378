"""The catalogue. Each entry is a formula and an outcome table, which `print(model)` shows.

Entries read the columns `home`, `away`, `home_score` and `away_score`, and take `Model`'s options.
"""

from loglin.models.association_football import alt3
from loglin.models.nonlinear import generalised_davidson, judge_discrimination, rao_kupper
from loglin.models.ratings import elo, elo_goal_difference, least_squares, markov, pugh
from loglin.models.rugby_points import RugbyPoints
from loglin.models.rugby_union import rugby
from loglin.models.wins import bradley_terry, davidson, krach, league, preference

__all__ = [
    "RugbyPoints",
    "alt3",
    "bradley_terry",
    "davidson",
    "elo",
    "elo_goal_difference",
    "generalised_davidson",
    "judge_discrimination",
    "krach",
    "league",
    "least_squares",
    "markov",
    "preference",
    "pugh",
    "rao_kupper",
    "rugby",
]
