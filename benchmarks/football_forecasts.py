"""Every rating system's rolling forecasts of the Premier League, beside the bookmakers'.

python -m benchmarks.football_forecasts epl.csv

The file has football-data.co.uk's columns, and a Season such as 2018/19.
"""

import argparse
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import loglin as ll
from loglin import models

COLUMNS = {"HomeTeam": "home", "AwayTeam": "away", "FTHG": "home_score", "FTAG": "away_score"}
BOOKMAKERS = {"Pinnacle": ["PSH", "PSD", "PSA"], "Bet365": ["B365H", "B365D", "B365A"]}
FIRST_TUNING_YEAR, FIRST_TEST_YEAR = 2012, 2018
MATCHES_BETWEEN_REFITS = 20
OPENING_MATCHES = 40
WINDOWS = (380, 760, 1140, 1900)
SHRINKS, NEWCOMERS = (0, 0.1, 0.2), (0, -0.4, -0.8, -1.2)
REFITTED = {
    "Least squares": models.least_squares(advantage=True),
    "Bradley-Terry": models.krach(advantage=True, prior=1),
    "Pugh": models.pugh(draws=True),
    "Markov, global": models.markov(prior=1),
}


def read(path: str) -> pd.DataFrame:
    matches = pd.read_csv(path).rename(columns=COLUMNS)
    return matches.assign(year=matches["Season"].str[:4].astype(int))


def compare(
    systems: dict[str, Any], matches: pd.DataFrame, year: int, window: int | None = None
) -> ll.RatingComparison:
    refits = len(matches) // MATCHES_BETWEEN_REFITS
    return ll.compare_ratings(
        systems, matches, time="Date", test=f"year >= {year}", refits=refits, window=window
    )


def tracker(model: ll.Model, **options: Any) -> Callable[[pd.DataFrame], ll.Track]:
    return lambda matches: model.track(matches, time="Date", season="Season", **options)


def tune_track(model: ll.Model, steps: list[Any], earlier: pd.DataFrame) -> dict[str, Any]:
    grid = [
        {"step": step, "shrink": shrink, "newcomer": newcomer}
        for step, shrink, newcomer in product(steps, SHRINKS, NEWCOMERS)
    ]
    tracks = {str(at): tracker(model, **options)(earlier) for at, options in enumerate(grid)}
    return grid[int(compare(tracks, earlier, FIRST_TUNING_YEAR).scores.index[0])]


def tune_window(earlier: pd.DataFrame) -> int:
    """One window for all refitted systems, judged on the matches that every window forecasts."""
    losses = {}
    for window in WINDOWS:
        comparison = compare(REFITTED, earlier, FIRST_TUNING_YEAR, window)
        forecasts, results = comparison.forecasts, comparison.results
        losses[window] = sum(match_losses(forecasts[name], results) for name in REFITTED)
    return pd.DataFrame(losses).dropna().mean().idxmin()


def match_losses(forecasts: pd.DataFrame, results: pd.Series) -> pd.Series:
    return -np.log((forecasts * pd.get_dummies(results[forecasts.index])).sum(axis=1))


def starting_points(
    matches: pd.DataFrame,
    earlier: pd.DataFrame,
    calibrated: dict[str, float],
    options: dict[str, Any],
) -> pd.Series:
    """Log loss after each test season's opening matches, by what the ratings began from."""
    model = models.elo_goal_difference(**calibrated, advantage=True)
    held = {"params": {"advantage": ll.Odds(earlier, BOOKMAKERS["Pinnacle"]).lead.mean()}}
    carried = tracker(model, **options, **held)(matches).forecasts
    losses = []
    for _, season in matches[matches["year"] >= FIRST_TEST_YEAR].groupby("year"):
        opening, rest = season[:OPENING_MATCHES], season[OPENING_MATCHES:]
        odds = ll.Odds(opening, BOOKMAKERS["Pinnacle"]).ratings()
        forecasts = {
            "Equal ratings": model.track(season, options["step"], **held).forecasts,
            "Earlier seasons": carried,
            "Opening odds": model.track(rest, options["step"], odds, **held).forecasts,
        }
        losses.append(
            pd.DataFrame(
                {k: match_losses(f.loc[rest.index], rest["FTR"]) for k, f in forecasts.items()}
            )
        )
    return pd.concat(losses).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    matches = read(parser.parse_args().path)
    earlier = matches[matches["year"] < FIRST_TEST_YEAR]

    calibrated = ll.Odds(earlier, BOOKMAKERS["Pinnacle"]).calibrate().params.to_dict()
    steps, windows = [0.025, 0.05, 0.075, 0.1, 0.15], [20, 30, 45, 70, 100]
    tracked = {
        "Elo": (models.elo(), steps),
        "Elo, goal difference": (models.elo_goal_difference(**calibrated), steps),
        "Sequential, exact": (models.least_squares(), [ll.Step.exact(w) for w in windows]),
        "Sequential, simplified": (
            models.least_squares(),
            [ll.Step.simplified(w) for w in windows],
        ),
        "Markov, iterative": (models.markov(), [step / 2 for step in steps]),
    }
    tuned = {name: tune_track(model, grid, earlier) for name, (model, grid) in tracked.items()}
    window = tune_window(earlier)
    print(pd.DataFrame(tuned).T.to_string(), f"\nWindow of the refitted systems: {window}\n")

    systems = {name: tracker(tracked[name][0], **tuned[name])(matches) for name in tracked}
    systems["Elo, goal difference, as published"] = tracker(models.elo_goal_difference())(matches)
    odds = {name: ll.Odds(matches, prices) for name, prices in BOOKMAKERS.items()}
    scores = compare(systems | REFITTED | odds, matches, FIRST_TEST_YEAR, window).scores
    print(scores.round(4).to_string(), "\n")
    starts = starting_points(matches, earlier, calibrated, tuned["Elo, goal difference"])
    print("Log loss by starting point", starts.round(4).to_string(), sep="\n")


if __name__ == "__main__":
    main()
