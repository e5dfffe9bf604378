"""How often 95% intervals hold the truth, in simulated studies.

python -m benchmarks.coverage [replicates] [--only judges]
"""

import argparse
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

import loglin as ll
from loglin.progress import progress

POINTS = np.array([[3, 0], [1, 1], [0, 3]])
DRAW, ADVANTAGE, TASTE = -0.3, 0.12, 0.3
STRENGTH = "strength(home, away)"
Random = np.random.Generator
Study = Callable[[Random], dict[str, float]]


def chances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    strengths = np.column_stack([first + ADVANTAGE / 2, second - ADVANTAGE / 2])
    return softmax(strengths @ POINTS.T + [0, DRAW, 0], axis=1)


def play(
    home: np.ndarray,
    away: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    rng: Random,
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
    teams: int, rounds: int, method: str, rng: Random, best: float = 0.5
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


def answers(judge: np.ndarray, pair: np.ndarray, *tastes: np.ndarray, rng: Random) -> pd.DataFrame:
    """Among six items. Each of `tastes` has a row for each answer, and adds to the strengths."""
    home, away = (side[pair] for side in round_robin(6))
    taste, rows = np.linspace(0.3, -0.3, 6) + sum(tastes), np.arange(len(pair))
    return play(home, away, taste[rows, home], taste[rows, away], rng).assign(judge=judge)


def compared(table: pd.DataFrame, fits: dict[str, dict], rng: Random) -> dict[str, float]:
    """Whether each fit's interval for one contrast holds that of the population of judges."""
    truth, (one, other) = population_strengths(), rng.choice(6, 2, replace=False)
    return {
        name: covers(
            ll.models.league().fit(table, **options).contrast(one, other), truth[one] - truth[other]
        )
        for name, options in fits.items()
    }


def judged(sizes: list[int], rng: Random) -> dict[str, float]:
    """Judges with tastes of their own, each of whom takes the 30 ordered pairs in some order."""
    judge = np.arange(len(sizes)).repeat(sizes)
    pair = np.concatenate([np.resize(rng.permutation(30), size) for size in sizes])
    table = answers(judge, pair, rng.normal(0, TASTE, (len(sizes), 6))[judge], rng=rng)
    fits = {
        "contrast": {"cluster": "judge"},
        "contrast, hc1": {"cluster": "judge", "cov": "hc1"},
        "contrast, judges ignored": {},
    }
    return compared(table, fits, rng)


def crossed(judges: int, prompts: int, count: int, rng: Random) -> dict[str, float]:
    """Prompts suit some items, as much as judges like them. Judge k is 1/k as busy as the first."""
    activity = 1 / np.arange(1, judges + 1)
    judge = rng.choice(judges, count, p=activity / activity.sum())
    prompt, spread = rng.integers(prompts, size=count), TASTE / np.sqrt(2)
    tastes = rng.normal(0, spread, (judges, 6))[judge], rng.normal(0, spread, (prompts, 6))[prompt]
    table = answers(judge, rng.integers(30, size=count), *tastes, rng=rng).assign(prompt=prompt)
    fits = {
        "contrast": {"cluster": ["judge", "prompt"]},
        "contrast, hc1": {"cluster": ["judge", "prompt"], "cov": "hc1"},
        "contrast, judges ignored": {},
    }
    return compared(table, fits, rng)


@cache
def population_strengths() -> np.ndarray:
    """What the model estimates from endlessly many judges: its fit to their mean probabilities."""
    home, away = round_robin(6)
    taste = np.linspace(0.3, -0.3, 6) + np.random.default_rng(0).normal(0, TASTE, (400_000, 6))
    shares = [
        chances(taste[:, i], taste[:, j]).mean(axis=0) for i, j in zip(home, away, strict=True)
    ]
    table = pd.DataFrame(
        {"home": home.repeat(3), "away": away.repeat(3), "share": np.ravel(shares)}
    )
    table = table.assign(home_score=1, away_score=np.tile([0, 1, 2], len(home)))
    return ll.models.league(weights="share").fit(table).strengths()["estimate"].to_numpy()


def duels(first: np.ndarray, second: np.ndarray, lead: np.ndarray, rng: Random) -> pd.DataFrame:
    won = rng.random(len(lead)) < expit(lead)
    return pd.DataFrame({"home": first, "away": second, "home_score": 1 * won, "away_score": 0.5})


def decayed(prior: float, count: int, rng: Random) -> dict[str, float]:
    """Thirty constant strengths, from the prior if there is one, over four half-lives."""
    strength = logit(rng.beta(prior or 4, prior or 4, 30))
    home, away = np.array(round_robin(30))[:, rng.integers(870, size=count)]
    table = duels(home, away, strength[home] - strength[away], rng)
    table["recency"] = ll.decay_weights(np.arange(count), count / 4)
    fit = ll.models.bradley_terry(prior=prior, influence="recency").fit(table)
    return {"contrast": covers(fit.contrast(0, 1), strength[0] - strength[1])}


def mixed(terms: str, table: pd.DataFrame, **options: pd.DataFrame) -> ll.PairedFit:
    return ll.models.bradley_terry(**options).replace(formula=f"result ~ {terms}").fit(table)


def random_items(sd: float, rng: Random) -> dict[str, float]:
    strength, (home, away) = rng.normal(0, sd, 10), round_robin(10)
    fit = mixed(f"Random({STRENGTH})", duels(home, away, strength[home] - strength[away], rng))
    return {"contrast": covers(fit.contrast(0, 1), strength[0] - strength[1])}


def random_judges(judges: int, rng: Random) -> dict[str, float]:
    """Each judges every pair of six items once."""
    home, away = (np.tile(side, judges) for side in np.triu_indices(6, 1))
    judge, taste = np.arange(judges).repeat(15), rng.normal(np.linspace(1.5, 0, 6), 1, (judges, 6))
    table = duels(home, away, taste[judge, home] - taste[judge, away], rng).assign(judge=judge)
    fit = mixed(f"{STRENGTH} + Random({STRENGTH}:C(judge))", table)
    return {"contrast": covers(fit.contrast(0, 5), 1.5)}


def trait(rng: Random) -> dict[str, float]:
    size, (home, away) = rng.normal(size=6), (np.tile(side, 10) for side in round_robin(6))
    strength = rng.normal(0.5 * size, 0.5)
    table = duels(home, away, strength[home] - strength[away], rng)
    terms = f"trait(home, away, 'size') + Random({STRENGTH})"
    fit = mixed(terms, table, items=pd.DataFrame({"size": size}))
    return {"the trait's effect": covers(fit.tidy().loc["trait[size]"], 0.5)}


def drift(rng: Random) -> dict[str, float]:
    """Ten teams play a double round robin in each of six periods."""
    strength = np.r_[rng.normal(0, 0.7, (1, 10)), rng.normal(0, 0.3, (8, 10))].cumsum(axis=0)
    period, (home, away) = np.arange(6).repeat(90), (np.tile(side, 6) for side in round_robin(10))
    table = duels(home, away, strength[period, home] - strength[period, away], rng)
    fit = mixed(f"RandomWalk({STRENGTH}, period)", table.assign(period=period))
    return {
        f"contrast, {k} ahead": covers(
            fit.contrast(0, 1, at={"period": 5 + k}), strength[5 + k, 0] - strength[5 + k, 1]
        )
        for k in (1, 3)
    }


STUDIES: dict[str, Study] = {
    "20 teams, 38 matches each": partial(league, 20, 1, "ml"),
    "10 teams, 72 matches each": partial(league, 10, 4, "ml"),
    # Rank intervals can hardly miss unless the items are all but tied.
    "10 near-equal teams, 72 matches each": partial(league, 10, 4, "ml", best=0.001),
    "6 teams, 10 matches each": partial(league, 6, 1, "ml"),
    "6 teams, 10 matches each, Firth": partial(league, 6, 1, "firth"),
    "50 judges, 30 answers each": partial(judged, [30] * 50),
    "8 judges, 30 answers each": partial(judged, [30] * 8),
    "4 judges, 60 answers each": partial(judged, [60] * 4),
    "8 judges: one gives 600 answers, seven give 30": partial(judged, [600] + [30] * 7),
    "12 judges: three give 300 answers, nine give 10": partial(judged, [300] * 3 + [10] * 9),
    "40 judges: the k-th gives 600/k answers": partial(judged, [600 // k for k in range(1, 41)]),
    "20 unequal judges crossed with 10 prompts": partial(crossed, 20, 10, 1500),
    "decay: 30 teams, 4,000 matches": partial(decayed, 0, 4000),
    "decay: 30 teams, 600 matches, a prior of 1": partial(decayed, 1, 600),
    "random items: 10 teams, 90 matches, SD 0.7": partial(random_items, 0.7),
    "random items: 10 teams, 90 matches, SD 0.3": partial(random_items, 0.3),
    "random judges: 30, with 15 answers each": partial(random_judges, 30),
    "random judges: 8, with 15 answers each": partial(random_judges, 8),
    "random items: a trait of 6": trait,
    "random walk: 10 teams, 6 periods": drift,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("replicates", nargs="?", type=int, default=2000)
    parser.add_argument("--only", default="", help="run the studies whose label has this text")
    arguments = parser.parse_args()
    seeds = range(arguments.replicates)
    print("| Study | Interval | Coverage, % | Monte Carlo SE | No interval, % | Target |")
    print("|---|---|--:|--:|--:|---|")
    for label, study in STUDIES.items():
        if arguments.only not in label:
            continue
        hits = pd.DataFrame([study(np.random.default_rng(seed)) for seed in progress(seeds, label)])
        for name, column in hits.items():
            # Having no interval counts as a miss.
            covered = 100 * column.fillna(0)
            least, most = (95, 100) if name == "all ranks" else (93, 97)
            least, most = (92, 98) if label.startswith("random") else (least, most)
            verdict = "met" if least <= covered.mean() <= most else "missed"
            figures = (covered.mean(), covered.sem(), 100 * column.isna().mean())
            cells = [label, name, *(f"{x:.1f}" for x in figures), verdict]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
