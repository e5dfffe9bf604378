"""Forecasts of tennis and of international football, by filters, by Elo and by kickscore.

python -m benchmarks.drift [tennis] [football]

Every system is tuned on the years before the first that is scored, and forecasts each match from
those before it. kickscore has no filter, so it is fitted again each quarter.
"""

import argparse
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

import loglin as ll

DATA = Path(__file__).parents[2] / "shared" / "data"
TENNIS = ll.Model(
    """
    strength[player] ~ RandomWalk(player, date) + Reverting(player, date, half_life=90) +
        Random(player:surface)
    log(scale) ~ 0 + five_sets + RandomWalk(1, date)
    lead = strength[home] - strength[away]
    P(result = H) = expit(scale * lead)
    P(result = A) = rest
    typical, slope ~ 1
    margin = typical + slope * side * lead
    """,
    [
        ll.Outcomes(
            "result",
            {"H": ll.Outcome(points=(1, 0), side=1), "A": ll.Outcome(points=(0, 1), side=-1)},
        ),
        ll.Number("margin", "games_lead", given="result"),
    ],
)
FOOTBALL = ll.Model(
    """
    strength[team] ~ RandomWalk(team, date)
    lead = strength[home] - strength[away] + advantage * at_home
    P(result) = ordered(lead, link="probit")
    advantage, slope ~ 1
    margin = slope * lead
    """,
    [
        ll.Outcomes("result", {"H": (1, 0), "D": (0.5, 0.5), "A": (0, 1)}),
        ll.Number("margin", "sign(home_score - away_score) * sqrt(abs(home_score - away_score))"),
    ],
)
System = Callable[[pd.DataFrame, pd.Timestamp], pd.DataFrame]


def tennis() -> pd.DataFrame:
    """With the sides swapped at random."""
    matches = pd.read_csv(DATA / "tennis" / "singles.csv", parse_dates=["date"])
    swapped = np.random.default_rng(0).random(len(matches)) < 0.5
    won, lost = matches["winner_games"], matches["loser_games"]
    return matches.assign(
        home=matches["winner"].mask(swapped, matches["loser"]),
        away=matches["loser"].mask(swapped, matches["winner"]),
        home_score=1 * ~swapped,
        away_score=1 * swapped,
        result=np.where(swapped, "A", "H"),
        games_lead=(won - lost) / (won + lost),
        five_sets=1 * (matches["best_of"] == 5),
    )


def football() -> pd.DataFrame:
    matches = pd.read_csv(DATA / "football" / "internationals.csv", parse_dates=["date"])
    margin = matches["home_score"] - matches["away_score"]
    result = np.select([margin > 0, margin == 0], ["H", "D"], "A")
    return matches.assign(at_home=1 - matches["neutral"].astype(int), result=result)


def tracked(model: ll.Model) -> System:
    def forecasts(matches: pd.DataFrame, first: pd.Timestamp) -> pd.DataFrame:
        tuned = model.tune(matches[matches["date"] < first], "date")
        return tuned.track(matches, time="date").forecasts

    return forecasts


def kickscore_model(matches: pd.DataFrame, sds: tuple[float, float]) -> Any:
    """A probit model with a walk from the first date, and no match yet."""
    import kickscore

    has_draws = "at_home" in matches
    model = kickscore.TernaryModel(margin=0.39) if has_draws else kickscore.BinaryModel()
    dates = pd.concat(matches.set_index(side)["date"] for side in ("home", "away"))
    for name, date in dates.groupby(level=0).min().items():
        model.add_item(name, kickscore.kernel.Wiener(sds[1] ** 2, years(date) - 1e-6, sds[0] ** 2))
    if has_draws:
        model.add_item("advantage", kickscore.kernel.Constant(1.0))
    return model


def years(date: pd.Timestamp) -> float:
    return date.toordinal() / 365.25


def sides(match: pd.Series) -> tuple[list[str], list[str]]:
    return [match.home] + ["advantage"] * getattr(match, "at_home", 0), [match.away]


def observe(model: Any, matches: pd.DataFrame) -> None:
    for match in matches.itertuples():
        tie = {"tie": True} if match.result == "D" else {}
        model.observe(*sides(match)[:: -1 if match.result == "A" else 1], years(match.date), **tie)


def refitted(
    matches: pd.DataFrame, first: pd.Timestamp, sds: tuple[float, float]
) -> Iterator[pd.DataFrame]:
    model, is_early = kickscore_model(matches, sds), matches["date"] < first
    observe(model, matches[is_early])
    model.fit(max_iter=10)
    for _, quarter in matches[~is_early].groupby(matches["date"].dt.to_period("Q")):
        chances = [model.probabilities(*sides(m), years(m.date)) for m in quarter.itertuples()]
        yield pd.DataFrame(chances, quarter.index, [*("HDA" if "at_home" in matches else "HA")])
        observe(model, quarter)
        model.fit(max_iter=2)


def by_kickscore(matches: pd.DataFrame, first: pd.Timestamp) -> pd.DataFrame:
    """Its SDs are those of a small grid that best forecast the last year before the test."""
    past, trial = matches[matches["date"] < first], first - pd.DateOffset(years=1)
    best = min(
        product([0.4, 0.9] if "at_home" in matches else [0.4], (0.1, 0.25)),
        key=lambda sds: losses(pd.concat(refitted(past, trial, sds)), past).mean(),
    )
    return pd.concat(refitted(matches, first, best))


def losses(forecasts: pd.DataFrame, matches: pd.DataFrame) -> pd.Series:
    happened = pd.get_dummies(matches["result"]).loc[forecasts.index]
    return -np.log((forecasts * happened).sum(axis=1))


def report(matches: pd.DataFrame, first: pd.Timestamp, systems: dict[str, System]) -> None:
    test = matches[matches["date"] >= first]
    print(f"{len(test):,} matches from {first.year}")
    print("| System | Log loss | Calibration slope |\n|---|--:|--:|")
    for name, system in systems.items():
        forecasts = system(matches, first).loc[test.index]
        table = pd.DataFrame({"won": 1 * (test["result"] == "H"), "odds": logit(forecasts["H"])})
        slope = ll.gnm("won ~ odds", table, family="binomial").params["odds"]
        print(f"| {name} | {losses(forecasts, test).mean():.4f} | {slope:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sports", nargs="*", default=["tennis", "football"])
    sports = parser.parse_args().sports
    if "tennis" in sports:
        models = {"Equations": TENNIS, "dynamic()": ll.models.dynamic(), "Elo": ll.models.elo()}
        systems = {name: tracked(model) for name, model in models.items()}
        report(tennis(), pd.Timestamp("2018"), systems | {"kickscore": by_kickscore})
    if "football" in sports:
        walk = ll.models.dynamic(draws=True, advantage="at_home")
        models = {"Equations": FOOTBALL, "dynamic()": walk, "Elo": ll.models.davidson("at_home")}
        systems = {name: tracked(model) for name, model in models.items()}
        report(football(), pd.Timestamp("2016"), systems | {"kickscore": by_kickscore})


if __name__ == "__main__":
    main()
