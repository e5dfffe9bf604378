"""The catalogue. Each entry is a formula or equations, and an outcome table: see `print(model)`.

Entries read the columns `home`, `away`, `home_score` and `away_score`, and take `Model`'s options.
"""

from loglin.models.association_football import alt3
from loglin.models.goals import bivariate_poisson, dixon_coles, maher, skellam
from loglin.models.nonlinear import (
    crowd,
    cumulative,
    generalised_davidson,
    judge_discrimination,
    rao_kupper,
    sets,
    thurstone,
)
from loglin.models.ratings import dynamic, elo, elo_goal_difference, least_squares, markov, pugh
from loglin.models.rugby_points import RugbyPoints
from loglin.models.rugby_union import rugby
from loglin.models.wins import bradley_terry, davidson, krach, league, plackett_luce, preference

__all__ = [
    "RugbyPoints",
    "alt3",
    "bivariate_poisson",
    "bradley_terry",
    "crowd",
    "cumulative",
    "davidson",
    "dixon_coles",
    "dynamic",
    "elo",
    "elo_goal_difference",
    "generalised_davidson",
    "judge_discrimination",
    "krach",
    "league",
    "least_squares",
    "maher",
    "markov",
    "plackett_luce",
    "preference",
    "pugh",
    "rao_kupper",
    "rugby",
    "sets",
    "skellam",
    "thurstone",
]
