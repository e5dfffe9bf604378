"""Simulated seasons, for examples and benchmarks."""

from numbers import Integral
from typing import Literal, get_args

import numpy as np
import pandas as pd

from loglin.contests.steps import require_number
from loglin.engine.arrays import Array
from loglin.errors import LimitError, ModelError

Schedule = Literal["random", "round_robin", "ladder"]
Sport = Literal["rugby", "football", "win_loss"]
SCHEDULES, SPORTS = get_args(Schedule), get_args(Sport)
MOST_SCHOOLS = 2000
MOST_TEAMS = 10_000_000
WIDEST_LEAD = 80
MOST_MATCHES = 25_000_000


def simulate_season(
    teams: int = 12,
    matches: int | None = None,
    *,
    sport: Sport = "rugby",
    schedule: Schedule | None = None,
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
    _require_counts(teams=teams, matches=matches or 0, seed=seed)
    require_number("spread", spread, 0)
    require_number("advantage", advantage, -np.inf)
    schedule = schedule or ("random" if matches else "round_robin")
    if teams < 2 or sport not in SPORTS or schedule not in SCHEDULES:
        raise ModelError(
            f"A season has two or more teams, a sport among {SPORTS} and a schedule among "
            f"{SCHEDULES}."
        )
    pairs = int(teams) * (int(teams) - 1)
    count = matches or pairs
    # A round robin shuffles all the pairs, however few of them play.
    if teams > MOST_TEAMS or max(count, pairs * (schedule == "round_robin")) > MOST_MATCHES:
        raise LimitError(
            f"A season of {teams:,} teams and {count:,} matches is too large. The limits are "
            f"{MOST_TEAMS:,} teams, and {MOST_MATCHES:,} matches or pairs in a round robin. Give "
            "fewer matches, with schedule='random'."
        )
    rng = np.random.default_rng(seed)
    ability = -np.sort(rng.normal(0, spread, teams))
    home, away = _fixtures(teams, count, schedule, rng)
    names = np.array([f"Team {k + 1:0{len(str(teams))}}" for k in range(teams)], dtype=object)
    lead = ability[home] - ability[away] + advantage
    season = pd.DataFrame({"home": names[home], "away": names[away]} | _scores(sport, lead, rng))
    season.attrs["source"] = f"Simulated by loglin with seed {seed}."
    return season


def simulate_schools(teams: int = 100, seasons: int = 2, *, seed: int = 0) -> pd.DataFrame:
    """Simulated seasons of schools rugby, in which each school arranges its own 5 to 13 matches.

    Schools mostly meet others that are near them and of like reputation, so schedules differ in
    difficulty. Ability changes from season to season around that reputation. Scores arise as in
    `simulate_season`. Schools are numbered from the strongest in the last season.

    Args:
        teams: The number of schools, at least 20.
        seasons: The number of seasons, which the column `season` numbers from 1.
        seed: The same seed gives the same seasons.
    """
    _require_counts(teams=teams, seasons=seasons, seed=seed)
    if teams < 20 or seasons < 1:
        raise ModelError("Simulate at least 20 schools, for at least one season.")
    if teams > MOST_SCHOOLS or seasons > 100:
        raise LimitError(f"The limits are {MOST_SCHOOLS:,} schools and 100 seasons.")
    rng = np.random.default_rng(seed)
    reputation, place = rng.normal(0, 0.6, teams), rng.random((teams, 2))
    ability = reputation + rng.normal(0, 0.35, (seasons, teams))
    number = np.argsort(np.argsort(-ability[-1])) + 1
    names = np.array([f"School {k:0{len(str(teams))}}" for k in number], dtype=object)
    distance = np.linalg.norm(place[:, None] - place, axis=2)
    appeal = np.exp(-6 * distance - 2.5 * np.abs(reputation[:, None] - reputation))
    tables = []
    for season, own in enumerate(ability, start=1):
        home, away = _arranged_fixtures(appeal, rng)
        sides = {"season": season, "home": names[home], "away": names[away]}
        tables.append(pd.DataFrame(sides | _scores("rugby", own[home] - own[away] + 0.2, rng)))
    schools = pd.concat(tables, ignore_index=True)
    schools.attrs["source"] = f"Simulated by loglin with seed {seed}."
    return schools


def _require_counts(**given: object) -> None:
    for name, value in given.items():
        if not isinstance(value, Integral) or value < 0:
            raise ModelError(f"{name} is {value!r}, but must be a whole number from 0 up.")


def _arranged_fixtures(appeal: Array, rng: np.random.Generator) -> Array:
    """Two rows of sides. No pair meets twice."""
    teams, fewest, most = len(appeal), 5, 13
    wanted, played = rng.integers(fewest, most + 1, teams), np.zeros(teams, int)
    unmet, pairs = appeal * (1 - np.eye(teams)), []
    for turn in range(most):
        for team in rng.permutation(teams):
            if played[team] > turn or played[team] >= wanted[team]:
                continue
            chances = unmet[team] * (played < wanted)
            if not chances.any() and played[team] < fewest:
                chances = unmet[team] * (played < most)
            if chances.any():
                pair = [team, rng.choice(teams, p=chances / chances.sum())]
                unmet[pair, pair[::-1]] = 0
                played[pair] += 1
                pairs.append(rng.permutation(pair))
    return np.transpose(pairs)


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
    if np.abs(lead).max() > WIDEST_LEAD:
        raise ModelError(
            "Such abilities give scores too large to count. Lower spread or advantage."
        )
    scores, tries = {}, {}
    for side, own_lead in (("home", lead), ("away", -lead)):
        scored = rng.poisson((2.8 if sport == "rugby" else 1.35) * np.exp(own_lead / 2))
        if sport == "rugby":
            tries[f"{side}_tries"] = scored
            scored = 5 * scored + 2 * rng.binomial(scored, 0.7) + 3 * rng.poisson(1.8, len(lead))
        scores[f"{side}_score"] = scored
    return scores | tries
