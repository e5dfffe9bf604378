"""Elo over simulated games, from a data frame with string names, against evalica.

python -m benchmarks.elo_speed [--games 1000000] [--teams 2000]
"""

import argparse
from collections.abc import Callable
from timeit import repeat

import evalica
import numpy as np
import pandas as pd

import loglin as ll

K = 20


def contenders(games: pd.DataFrame) -> dict[str, Callable[[], pd.Series]]:
    model = ll.models.elo(k=K)
    # evalica is handed its outcomes ready made; loglin reads them from the scores.
    winners = [evalica.Winner.X if won else evalica.Winner.Y for won in games["home_score"]]
    return {
        "evalica": lambda: (
            evalica.elo(games["home"], games["away"], winners, initial=1500, k=K).scores
        ),
        "loglin, Python": lambda: model.track(games, scale="elo", compiled=False).ratings,
        "loglin, numba": lambda: model.track(games, scale="elo", compiled=True).ratings,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=1_000_000)
    parser.add_argument("--teams", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    runs = contenders(ll.datasets.simulate_season(options.teams, options.games, sport="win_loss"))
    # This first call also loads numba and compiles the loop, which is not timed.
    ratings = pd.DataFrame({name: run() for name, run in runs.items()})
    np.testing.assert_allclose(ratings["loglin, numba"], ratings["loglin, Python"], 0, 1e-9)
    np.testing.assert_allclose(ratings["loglin, numba"], ratings["evalica"], 0, 1e-6)

    seconds = pd.Series(
        {n: min(repeat(r, number=1, repeat=options.repeats)) for n, r in runs.items()}
    )
    print(f"{options.games:,} games among {options.teams:,} teams, best of {options.repeats}")
    print(pd.DataFrame({"seconds": seconds, "speed-up": seconds["evalica"] / seconds}).round(3))


if __name__ == "__main__":
    main()
