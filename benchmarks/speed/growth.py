"""Each feature on a schedule and on one with ten times the items and matches."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import loglin as ll

ITEMS, MATCHES, TOO_STEEP = 150, 7500, 15
MODEL, RANDOM = ll.models.league(), "result ~ Random(strength(home, away)) + advantage() + draw"


def schedule(kind: str, scale: int) -> pd.DataFrame:
    """Simulated football. In a `heavy` one a few items play most; `loose` has regions of 50."""
    rng, items, rows = np.random.default_rng(1), ITEMS * scale, MATCHES * scale
    activity = 1 + rng.pareto(1.2, items) * (kind == "heavy")
    home, away = rng.choice(items, (2, rows), p=activity / activity.sum())
    if kind == "loose":
        away = (home // 50 + (rng.random(rows) < 0.01)) * 50 % items + away % 50
    away = np.where(home == away, (away + 1) % items, away)
    lead = rng.normal(0, 0.3, items)[np.c_[home, away]] @ [1, -1]
    scores = rng.poisson(1.3 * np.exp([lead, -lead]))
    names = np.array([f"Team {k}" for k in range(items)])
    columns = {"home": names[home], "away": names[away], "judge": rng.integers(40, size=rows)}
    period = np.arange(rows) * 5 // rows
    return pd.DataFrame(columns).assign(home_score=scores[0], away_score=scores[1], period=period)


def read(data: pd.DataFrame) -> Callable[[], Any]:
    folder = tempfile.TemporaryDirectory()
    data.to_csv(Path(folder.name) / "matches.csv", index=False)
    return lambda: ll.read_matches(Path(folder.name) / "matches.csv")


def features(data: pd.DataFrame) -> Iterator[tuple[str, Callable[[], Any]]]:
    """A star marks those whose result compares every two items."""
    fit, pair, fixtures = MODEL.fit(data), tuple(data.iloc[0, :2]), data[["home", "away"]][::20]
    races = ll.from_orderings(data[["home", "away"]].to_numpy().tolist())
    yield "read_matches", read(data)
    yield "fit", lambda: MODEL.fit(data)
    yield "fit, with a prior", lambda: MODEL.replace(prior=1).fit(data)
    yield "fit of equations", lambda: ll.models.rao_kupper().fit(data)
    yield "fit of counts", lambda: ll.models.maher().fit(data)
    yield "fit of rankings", lambda: ll.models.plackett_luce().fit(races)
    yield "fit of random strengths", lambda: MODEL.replace(formula=RANDOM).fit(data)
    yield "track", lambda: ll.models.elo().track(data, compiled=False)
    yield "cross_validate", lambda: ll.cross_validate(MODEL, data, 3)
    for name, call in {
        "summary": lambda fit: str(fit.summary()),
        "table": lambda fit: fit.table(tiebreak=["head_to_head", "score_difference"]),
        "predict": lambda fit: fit.predict(),
        "contrast": lambda fit: fit.contrast(*pair),
        "schedules": lambda fit: fit.schedules(fixtures),
        "what_if": lambda fit: fit.what_if(*pair),
        "simulate_table": lambda fit: fit.simulate_table(fixtures, 1000),
        "bootstrap(10)": lambda fit: fit.bootstrap(10),
        "profile_intervals": lambda fit: fit.profile_intervals("draw"),
        "misfit and scores": lambda fit: (fit.misfit(), fit.scores("judge")),
        "power": lambda fit: fit.power(pair),
        "to_latex": lambda fit: ll.to_latex(fit.strengths(se=False)),
        "reliability": lambda fit: fit.update(prior=0.5).reliability(splits=3),
        "strengths *": lambda fit: fit.strengths(),
        "projected_intervals *": lambda fit: fit.projected_intervals(),
        "rank_intervals *": lambda fit: fit.rank_intervals(),
        "next_pairs *": lambda fit: fit.next_pairs(50),
    }.items():
        # A fit keeps what it has worked out, so each call gets a new one.
        fit = MODEL.fit(data)
        yield name, lambda: call(fit)  # noqa: B023


def seconds(kind: str, scale: int) -> dict[str, float]:
    found = {}
    for name, call in features(schedule(kind, scale)):
        start = time.perf_counter()
        call()
        found[name] = time.perf_counter() - start
    return found


def main() -> None:
    kinds = ("uniform", "heavy", "loose")
    seconds("uniform", 1)  # Imports are not timed.
    times = {kind: (seconds(kind, 1), seconds(kind, 10)) for kind in kinds}
    print(
        f"\n| Feature: seconds at {10 * ITEMS:,} / {10 * MATCHES:,}, growth | {' | '.join(kinds)} |"
    )
    print("|---|--:|--:|--:|")
    for name in times["uniform"][0]:
        cells = []
        for small, large in times.values():
            growth = large[name] / small[name]
            is_steep = growth > TOO_STEEP * (10 if "*" in name else 1)
            cells.append(f"{large[name]:.2g}, {growth:.0f}x" + " **steep**" * is_steep)
        print(f"| {name} | {' | '.join(cells)} |")
