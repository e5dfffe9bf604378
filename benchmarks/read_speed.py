"""The CPU time of `read_matches` on simulated files, as a ratio to that of `pandas.read_csv`.

python -m benchmarks.read_speed [--rows 1000000]
"""

import argparse
import csv
import io
from collections.abc import Callable, Iterator
from time import process_time

import numpy as np
import pandas as pd

import loglin as ll

TEAMS = 2000
DAYS = 9000
REPEATS = 3


def files(rows: int) -> Iterator[tuple[str, str]]:
    rng = np.random.default_rng(0)
    teams = np.array([f"Team {number}" for number in range(TEAMS)])
    days = pd.date_range("2000-01-01", periods=DAYS).strftime("%d/%m/%Y")
    matches = pd.DataFrame(
        {
            "date": rng.choice(days, rows),
            "home": rng.choice(teams, rows),
            "away": rng.choice(teams, rows),
            "home_score": rng.poisson(1.5, rows),
            "away_score": rng.poisson(1.2, rows),
        }
    )
    odds = 1 + rng.exponential(2, rows)
    yield "dates, names and scores", matches.to_csv(index=False)
    yield "with quotes", matches.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
    yield "with odds to two places", matches.assign(odds=odds.round(2)).to_csv(index=False)
    yield "with numbers that all differ", matches.assign(odds=odds).to_csv(index=False)


def seconds(read: Callable[[io.BytesIO], pd.DataFrame], content: bytes) -> float:
    start = process_time()
    read(io.BytesIO(content))
    return process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    for name, text in files(parser.parse_args().rows):
        content, readers = text.encode(), (ll.read_matches, pd.read_csv)
        ours, theirs = np.min([[seconds(r, content) for r in readers] for _ in range(REPEATS)], 0)
        print(f"{name}: {ours / theirs:.1f} times pandas")


if __name__ == "__main__":
    main()
