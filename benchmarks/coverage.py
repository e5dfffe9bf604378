"""How often 95% intervals hold the truth, in simulated studies.

python -m benchmarks.coverage [replicates]
"""

import argparse
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import softmax

import loglin as ll
from loglin.progress import progress

POINTS = np.array([[3, 0], [1, 1], [0, 3]])
DRAW, ADVANTAGE = -0.3, 0.12
Study = Callable[[np.random.Generator], dict[str, float]]


def chances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    strengths = np.column_stack([first + ADVANTAGE / 2, second - ADVANTAGE / 2])
    return softmax(strengths @ POINTS.T + [0, DRAW, 0], axis=1)


def play(
    home: np.ndarray,
    away: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    result = rng.multinomial(1, chances(first, second)).argmax(axis=1)
    return pd.DataFrame({"home": home, "away": away, "home_score": 1, "away_score": result})


@cache
def round_robin(teams: int) -> tuple[np.ndarray, ...]:
    return np.nonzero(1 - np.eye(teams))


def covers(interval: ll.Estimate | pd.Series, truth: float) -> float:
    """NaN if there is no interval, as for an infinite estimate."""
    if np.isnan([interval.lower, interval.upper]).any():
        return np.nan
    return float(interval.lower <= truth <= interval.upper)


def league(
    teams: int, rounds: int, method: str, rng: np.random.Generator, best: float = 0.5
) -> dict[str, float]:
    """Double round robins with three points for a win, among evenly spaced strengths."""
    strength, (home, away) = np.linspace(best, -best, teams), round_robin(teams)
    expected = chances(strength[home], strength[away]) @ POINTS
    projected = (np.bincount(home, expected[:, 0]) + np.bincount(away, expected[:, 1])) / (
        2 * teams - 2
    )
    home, away = np.tile(home, rounds), np.tile(away, rounds)
    fit = ll.models.league().fit(
        play(home, away, strength[home], strength[away], rng), method=method
    )
    (one, other), rank = rng.choice(teams, 2, replace=False), np.arange(1, teams + 1)
    points, ranks = fit.projected_intervals().loc[one], fit.rank_intervals().sort_index()
    return {
        "contrast": covers(fit.contrast(one, other), strength[one] - strength[other]),
        "projected points": covers(points, projected[one]),
        "all ranks": float(((ranks["lower"] <= rank) & (rank <= ranks["upper"])).all()),
    }


def judged(judges: int, rng: np.random.Generator) -> dict[str, float]:
    """Each judge sees every ordered pair of six items, and has tastes of their own."""
    home, away = round_robin(6)
    judge = np.arange(judges).repeat(len(home))
    home, away = np.tile(home, judges), np.tile(away, judges)
    taste = np.linspace(0.3, -0.3, 6) + rng.normal(0, 0.3, (judges, 6))
    table = play(home, away, taste[judge, home], taste[judge, away], rng).assign(judge=judge)
    truth, (one, other) = population_strengths(), rng.choice(6, 2, replace=False)
    fits = {"contrast": "judge", "contrast, judges ignored": None}
    return {
        name: covers(
            ll.models.league().fit(table, cluster=cluster).contrast(one, other),
            truth[one] - truth[other],
        )
        for name, cluster in fits.items()
    }


@cache
def population_strengths() -> np.ndarray:
    """What the model estimates from endlessly many judges: its fit to their mean probabilities."""
    home, away = round_robin(6)
    taste = np.linspace(0.3, -0.3, 6) + np.random.default_rng(0).normal(0, 0.3, (400_000, 6))
    shares = [
        chances(taste[:, i], taste[:, j]).mean(axis=0) for i, j in zip(home, away, strict=True)
    ]
    table = pd.DataFrame(
        {"home": home.repeat(3), "away": away.repeat(3), "share": np.ravel(shares)}
    )
    table = table.assign(home_score=1, away_score=np.tile([0, 1, 2], len(home)))
    return ll.models.league(weights="share").fit(table).strengths()["estimate"].to_numpy()


STUDIES: dict[str, Study] = {
    "20 teams, 38 matches each": partial(league, 20, 1, "ml"),
    "10 teams, 72 matches each": partial(league, 10, 4, "ml"),
    # Rank intervals can hardly miss unless the items are all but tied.
    "10 near-equal teams, 72 matches each": partial(league, 10, 4, "ml", best=0.001),
    "6 teams, 10 matches each": partial(league, 6, 1, "ml"),
    "6 teams, 10 matches each, Firth": partial(league, 6, 1, "firth"),
    "50 judges, clustered": partial(judged, 50),
    "8 judges, clustered": partial(judged, 8),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("replicates", nargs="?", type=int, default=2000)
    seeds = range(parser.parse_args().replicates)
    print("| Study | Interval | Coverage, % | Monte Carlo SE | No interval, % | Target |")
    print("|---|---|--:|--:|--:|---|")
    for label, study in STUDIES.items():
        hits = pd.DataFrame([study(np.random.default_rng(seed)) for seed in progress(seeds, label)])
        for name, column in hits.items():
            # Having no interval counts as a miss.
            covered = 100 * column.fillna(0)
            least, most = (95, 100) if name == "all ranks" else (93, 97)
            verdict = "met" if least <= covered.mean() <= most else "missed"
            figures = (covered.mean(), covered.sem(), 100 * column.isna().mean())
            cells = [label, name, *(f"{x:.1f}" for x in figures), verdict]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
