"""Published tables, each with its citation in `attrs["source"]`, and simulators of seasons."""

from loglin.datasets.published import (
    back_pain,
    barley,
    baseball,
    cems,
    cems_schools,
    football,
    ice_hockey,
    internationals,
    llm_votes,
    mental_health,
    occupational_status,
    voting,
    yaish,
)
from loglin.datasets.simulated import simulate_schools, simulate_season

__all__ = [
    "back_pain",
    "barley",
    "baseball",
    "cems",
    "cems_schools",
    "football",
    "ice_hockey",
    "internationals",
    "llm_votes",
    "mental_health",
    "occupational_status",
    "simulate_schools",
    "simulate_season",
    "voting",
    "yaish",
]
