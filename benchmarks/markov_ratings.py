"""Global and iterative Markov ratings against Elo and Bradley-Terry.

python -m benchmarks.markov_ratings epl.csv
"""

import argparse

import numpy as np
import pandas as pd

import loglin as ll
from benchmarks.football_forecasts import read
from loglin import models

SIMULATIONS = 200
TEAMS = 20
PRIOR = 0.5


def rate(matches: pd.DataFrame) -> pd.DataFrame:
    """A light prior keeps the two global ratings finite in short seasons."""
    results = {
        "Bradley-Terry": models.krach(prior=PRIOR).fit(matches),
        "Markov, global": models.markov(prior=PRIOR).fit(matches),
        "Markov, C = 0.05": models.markov().track(matches, 0.05),
        "Markov, C = 0.2": models.markov().track(matches, 0.2),
        "Elo, step 0.1": models.elo().track(matches, 0.1),
        "Elo, step 0.4": models.elo().track(matches, 0.4),
    }
    # Rounding keeps teams that are level from being ranked by rounding error.
    return pd.DataFrame({name: r.strengths()["estimate"] for name, r in results.items()}).round(8)


def agreement_with_truth(matches: int | None, seed: int) -> pd.Series:
    season = ll.datasets.simulate_season(
        TEAMS, matches, sport="win_loss", spread=1, advantage=0, seed=seed
    )
    ratings = rate(season)
    # Simulated teams are numbered from the strongest.
    return ratings.corrwith(pd.Series(-np.arange(TEAMS), ratings.index), method="spearman")


def agreement_with_bradley_terry(season: pd.DataFrame) -> pd.Series:
    return rate(season).corr("spearman")["Bradley-Terry"]


def winners_picked(season: pd.DataFrame) -> pd.Series:
    """The share of the second half's decided matches won by the side rated higher at halfway."""
    ratings, later = rate(season[: len(season) // 2]), season[len(season) // 2 :]
    later = later[later["home_score"] != later["away_score"]]
    leads = ratings.loc[later["home"]] - ratings.loc[later["away"]].to_numpy()
    margins = (later["home_score"] - later["away_score"]).to_numpy()
    return (np.sign(leads.mul(margins, axis=0)).mean() + 1) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    seasons = [season for _, season in read(parser.parse_args().path).groupby("year")]
    columns = {
        "simulated, 380": [agreement_with_truth(None, seed) for seed in range(SIMULATIONS)],
        "simulated, 100": [agreement_with_truth(100, seed) for seed in range(SIMULATIONS)],
        "real, with BT": [agreement_with_bradley_terry(season) for season in seasons],
        "real, winners": [winners_picked(season) for season in seasons],
    }
    table = pd.DataFrame({name: pd.DataFrame(rows).mean() for name, rows in columns.items()})
    table.loc["largest standard error"] = [pd.DataFrame(r).sem().max() for r in columns.values()]
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
