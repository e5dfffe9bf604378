"""Simulated seasons, for examples and benchmarks."""

import numpy as np
import pandas as pd

from loglin.engine.arrays import Array
from loglin.errors import ModelError

SCHEDULES = ("random", "round_robin", "ladder")
SPORTS = ("rugby", "football", "win_loss")


def simulate_season(
    teams: int = 12,
    matches: int | None = None,
    *,
    sport: str = "rugby",
    schedule: str | None = None,
    spread: float = 0.3,
    advantage: float = 0.2,
    seed: int = 0,
) -> pd.DataFrame:
    """A simulated season, in the columns that the catalogue reads.

    Scores come from Poisson counts of tries and kicks, or of goals, so no model of the catalogue
    is exactly true of them; "win_loss" follows the Bradley-Terry model. Team names are numbered
    from the strongest.

    Args:
        teams: The number of teams.
        matches: The number of matches; by default, that of a double round robin.
        sport: "rugby", "football" or "win_loss".
        schedule: "round_robin", the default if `matches` is not given; "random", the default
            otherwise; or "ladder", in which each team meets only those within five places of it.
        spread: The standard deviation of the teams' abilities, on the log scale.
        advantage: What playing at home adds to the difference in ability.
        seed: The same seed gives the same season.
    """
    schedule = schedule or ("random" if matches else "round_robin")
    if teams < 2 or sport not in SPORTS or schedule not in SCHEDULES:
        raise ModelError(
            f"A season has two or more teams, a sport among {SPORTS} and a schedule among "
            f"{SCHEDULES}."
        )
    rng = np.random.default_rng(seed)
    ability = -np.sort(rng.normal(0, spread, teams))
    home, away = _fixtures(teams, matches or teams * (teams - 1), schedule, rng)
    names = np.array([f"Team {k + 1:0{len(str(teams))}}" for k in range(teams)], dtype=object)
    lead = ability[home] - ability[away] + advantage
    season = pd.DataFrame({"home": names[home], "away": names[away]} | _scores(sport, lead, rng))
    season.attrs["source"] = f"Simulated by loglin with seed {seed}."
    return season


def _fixtures(
    teams: int, count: int, schedule: str, rng: np.random.Generator
) -> tuple[Array, Array]:
    if schedule == "round_robin":
        pair = np.resize(rng.permutation(teams * (teams - 1)), count)
        home, gap = pair % teams, pair // teams + 1
        return home, (home + gap) % teams
    # Hosts take turns, so that every team plays.
    home = rng.permutation(np.arange(count) % teams)
    if schedule == "random":
        return home, (home + rng.integers(1, teams, count)) % teams
    gap = rng.integers(1, min(5, teams // 2) + 1, count) * rng.choice([-1, 1], count)
    return home, np.where((home + gap >= 0) & (home + gap < teams), home + gap, home - gap)


def _scores(sport: str, lead: Array, rng: np.random.Generator) -> dict[str, Array]:
    if sport == "win_loss":
        won = (rng.logistic(size=len(lead)) < lead).astype(np.int64)
        return {"home_score": won, "away_score": 1 - won}
    scores, tries = {}, {}
    for side, own_lead in (("home", lead), ("away", -lead)):
        scored = rng.poisson((2.8 if sport == "rugby" else 1.35) * np.exp(own_lead / 2))
        if sport == "rugby":
            tries[f"{side}_tries"] = scored
            scored = 5 * scored + 2 * rng.binomial(scored, 0.7) + 3 * rng.poisson(1.8, len(lead))
        scores[f"{side}_score"] = scored
    return scores | tries
