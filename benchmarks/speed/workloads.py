"""The data for each row of the table, and who runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import loglin as ll
from benchmarks.drift import tennis

INTERNATIONALS = Path(__file__).parents[3] / "shared/data/football/internationals.csv"

SUSHI = INTERNATIONALS.parents[1] / "rankings/sushi.csv"


@dataclass(frozen=True)
class Workload:
    name: str
    task: str
    data: Callable[[], pd.DataFrame]
    peers: tuple[str, ...] = ()


def season(sport: str, teams: int, matches: int, schedule: str = "random") -> pd.DataFrame:
    return ll.datasets.simulate_season(teams, matches, sport=sport, schedule=schedule, seed=1)


def with_unbeaten(teams: int, matches: int) -> pd.DataFrame:
    """Every hundredth team takes all five points from each of its matches but those among them."""
    table = season("rugby", teams, matches)
    home, away = (table[side].str.endswith("00") for side in ("home", "away"))
    table.loc[home, table.columns[2:]] = 40, 0, 6, 0
    table.loc[away, table.columns[2:]] = 0, 40, 0, 6
    return table[~(home & away)]


def judged() -> pd.DataFrame:
    return season("win_loss", 5000, 300_000).assign(judge=np.arange(300_000) % 500)


def counts_in_strata() -> pd.DataFrame:
    rng = np.random.default_rng(1)
    stratum, x = np.arange(1_000_000) // 10, rng.normal(size=(1_000_000, 10))
    y = rng.poisson(np.exp(rng.normal(1, 0.3, 100_000)[stratum] + x @ np.linspace(-0.2, 0.2, 10)))
    return pd.DataFrame(x).add_prefix("x").assign(stratum=stratum, y=y)


def two_way_table(size: int, rank: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    rows, columns = rng.normal(size=(2, size, rank + 1))
    effects = (
        0.3 * (rows[:, :1] + columns[:, 0]) + rows[:, 1:] * [0.3, 0.2][:rank] @ columns[:, 1:].T
    )
    names = [f"level {k:03}" for k in range(size)]
    index = pd.MultiIndex.from_product([names, names], names=["row", "column"])
    return pd.DataFrame({"count": rng.poisson(30 * np.exp(effects)).ravel()}, index).reset_index()


def rugby(teams: int, matches: int, *peers: str, schedule: str = "random") -> Workload:
    name = f"rugby {teams:,} / {matches:,}" + ", ladder" * (schedule == "ladder")
    return Workload(name, "rugby", partial(season, "rugby", teams, matches, schedule), peers)


def wins(teams: int, matches: int) -> Workload:
    data = partial(season, "win_loss", teams, matches)
    return Workload(f"Bradley-Terry {teams:,} / {matches:,}", "wins", data, ("evalica", "sklearn"))


def association(size: int, rank: int, *peers: str) -> Workload:
    return Workload(
        f"RC({rank}) {size} x {size}", f"rc{rank}", partial(two_way_table, size, rank), peers
    )


def internationals() -> pd.DataFrame:
    """Since 2018, among the teams with 30 matches or more. The file is not part of loglin."""
    table = pd.read_csv(INTERNATIONALS).dropna().query("date >= '2018'")
    played = pd.concat([table.home, table.away]).value_counts()
    return table[(table.home.map(played) >= 30) & (table.away.map(played) >= 30)]


def crossed() -> pd.DataFrame:
    rng, rows = np.random.default_rng(1), 100_000
    g, h, x = rng.integers(5000, size=rows), rng.integers(500, size=rows), rng.normal(size=rows)
    lead = 0.5 * x + rng.normal(0, 1, 5000)[g] + rng.normal(0, 0.5, 500)[h]
    return pd.DataFrame({"g": g, "h": h, "x": x, "y": 1 * (rng.logistic(lead) > 0)})


def drifting(items: int, periods: int, matches: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    steps = np.r_[rng.normal(size=(1, items)), rng.normal(0, 0.2, (periods - 1, items))]
    period, home = rng.integers(periods, size=matches), rng.integers(items, size=matches)
    away, strength = (home + rng.integers(1, items, matches)) % items, steps.cumsum(axis=0)
    won = rng.logistic(strength[period, home] - strength[period, away]) > 0
    table = pd.DataFrame({"home": home, "away": away, "period": period})
    return table.assign(home_score=1 * won, away_score=0.5)


def rankings(items: int, contests: int) -> pd.DataFrame:
    """Of ten items each."""
    rng = np.random.default_rng(1)
    entrants = apart(items, contests, rng)
    order = np.argsort(-rng.gumbel(rng.normal(size=items)[entrants]))
    columns = {
        "contest": np.arange(contests).repeat(10),
        "place": np.tile(np.arange(1, 11), contests),
    }
    return pd.DataFrame(columns).assign(
        item=np.take_along_axis(entrants, order, 1).ravel(), count=1
    )


def apart(items: int, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Ten different items in each row."""
    chosen = rng.integers(items, size=(rows, 10))
    while (again := (np.diff(np.sort(chosen)) == 0).any(axis=1)).any():
        chosen[again] = rng.integers(items, size=(again.sum(), 10))
    return chosen


def five_a_side(players: int, matches: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    seats = apart(players, matches, rng)
    lead = rng.normal(0, 0.4, players)[seats] @ np.repeat([1, -1], 5)
    table = pd.DataFrame(seats, columns=[f"{side}{k}" for side in "ab" for k in range(5)])
    return table.assign(home_score=1 * (rng.logistic(lead) > 0), away_score=0.5)


def categories() -> pd.DataFrame:
    rng = np.random.default_rng(1)
    x = rng.normal(size=(100_000, 20))
    chosen = rng.gumbel(x @ rng.normal(0, 0.3, (20, 5))).argmax(axis=1)
    return pd.DataFrame(x).add_prefix("x").assign(y=chosen)


def three_factors() -> pd.DataFrame:
    rng, sizes = np.random.default_rng(1), {"a": 10_000, "b": 1000, "c": 50}
    table = pd.DataFrame({name: rng.integers(size, size=10**6) for name, size in sizes.items()})
    table["x"] = rng.normal(size=10**6)
    effects = sum(rng.normal(0, 0.3, size)[table[name]] for name, size in sizes.items())
    return table.assign(y=rng.poisson(np.exp(0.2 * table["x"] + effects)))


def equations(name: str, data: Callable[[], pd.DataFrame], size: str, peer: str) -> Workload:
    return Workload(f"{name} {size}", name, data, (peer,))


WORKLOADS = [
    rugby(12, 132, "gnm", schedule="round_robin"),
    rugby(100, 1000, "gnm", "pyfixest"),
    rugby(500, 10_000, "gnm", "pyfixest"),
    rugby(2000, 100_000),
    rugby(20_000, 1_000_000),
    rugby(20_000, 1_000_000, schedule="ladder"),
    Workload(
        "rugby 20,000 / 1,000,000, 1% unbeaten", "rugby", partial(with_unbeaten, 20_000, 10**6)
    ),
    Workload(
        "rugby 20,000 / 1,000,000, with summary and table",
        "report",
        partial(season, "rugby", 20_000, 10**6),
    ),
    rugby(100_000, 10_000_000, "one_core"),
    wins(200, 1_000_000),
    wins(2000, 200_000),
    wins(20_000, 1_000_000),
    Workload(
        "Poisson, 1,000,000 rows in 100,000 strata",
        "poisson",
        counts_in_strata,
        ("gnm", "pyfixest"),
    ),
    Workload(
        "Poisson, 1,000,000 rows, three large factors", "factors", three_factors, ("pyfixest",)
    ),
    Workload(
        "multinomial, 100,000 rows, 20 columns, 5 classes", "multinomial", categories, ("sklearn",)
    ),
    Workload(
        "strengths() of 5,000 / 300,000",
        "errors",
        partial(season, "win_loss", 5000, 300_000),
        ("inverse",),
    ),
    Workload(
        "bootstrap(999) of 20 / 380",
        "bootstrap",
        partial(season, "win_loss", 20, 380),
        ("evalica",),
    ),
    Workload(
        "bootstrap(999) of 20 / 380, of which 150 diverge",
        "bootstrap",
        partial(ll.datasets.simulate_season, 20, 380, sport="win_loss", spread=1.8, seed=1),
        ("evalica",),
    ),
    Workload("strengths() of 5,000 / 300,000, in 500 clusters", "clustered", judged, ("inverse",)),
    Workload(
        "strengths() of 10,000 / 600,000", "errors", partial(season, "win_loss", 10_000, 600_000)
    ),
    Workload(
        "strengths() of 20,000 / 1,000,000", "errors", partial(season, "win_loss", 20_000, 10**6)
    ),
    *(
        Workload(
            f"a refit in {tool}, rugby 2,000 / 100,000",
            f"of {tool}",
            partial(season, "rugby", 2000, 10**5),
            ("cold",),
        )
        for tool in ("bootstrap", "what_if", "key_results", "cross_validate", "profile")
    ),
    Workload(
        "projected_intervals(), rugby 2,000 / 100,000",
        "of projected_intervals",
        partial(season, "rugby", 2000, 10**5),
        ("cold",),
    ),
    Workload(
        "table(), rugby 20,000 / 400,000, 1% unbeaten",
        "of table",
        partial(with_unbeaten, 20_000, 400_000),
        ("cold",),
    ),
    Workload("1,000 fits of 20 / 380", "small", partial(season, "win_loss", 20, 380), ("choix",)),
    association(50, 1, "gnm"),
    association(50, 2, "gnm"),
    association(200, 1),
    association(200, 2),
    equations(
        "rao_kupper", partial(season, "football", 2000, 200_000), "2,000 / 200,000", "davidson"
    ),
    *(
        equations(name, internationals, "207 / 7,832, internationals", "penaltyblog")
        for name in ("dixon_coles", "bivariate_poisson")
        if INTERNATIONALS.exists()
    ),
    *(
        Workload(
            f"rankings of 10, 2,000 / {n:,}",
            "rankings",
            partial(rankings, 2000, n),
            ("choix",) * (n < 10**5),
        )
        for n in (10**4, 10**5)
    ),
    *(
        Workload(f"five-a-side {n // 50:,} / {n:,}", "fives", partial(five_a_side, n // 50, n))
        for n in (10**5, 10**6)
    ),
    *[
        Workload(
            "rankings of 10, 10 / 5,000, sushi", "rankings", partial(pd.read_csv, SUSHI), ("choix",)
        )
    ]
    * SUSHI.exists(),
    Workload("crossed logistic, 5,000 x 500 levels / 100,000", "crossed", crossed, ("glmmTMB",)),
    Workload(
        "walk's SDs, 200 x 25 periods / 25,000",
        "walk",
        partial(drifting, 200, 25, 25_000),
        ("given",),
    ),
    Workload(
        "walk's SDs, 1,000 x 25 periods / 125,000",
        "walk",
        partial(drifting, 1000, 25, 125_000),
        ("given",),
    ),
    *(
        Workload(f"{task} 2,614 / 72,053, tennis", task, tennis, (peer,))
        for task, peer in {"filter": "elo", "smooth": "kickscore"}.items()
        if INTERNATIONALS.exists()
    ),
]
