"""Simulated arena votes from Parquet on a Dask cluster: python -m benchmarks.arena [VOTES]."""

import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy.special import softmax

import loglin as ll
from benchmarks.speed.contestants import peak_megabytes

MODELS, PER_FILE = 200, 1_000_000
STRENGTH = np.linspace(1, -1, MODELS)
OUTCOMES = {
    "a": ll.Outcome(points=(1, 0)),
    "b": ll.Outcome(points=(0, 1)),
    "tie": ll.Outcome(points=(0.5, 0.5), tie=1),
    "both bad": ll.Outcome(points=(0, 0), bad=1),
}
PLAIN = "vote ~ strength(model_a, model_b) + tie + bad"


def write_votes(folder: str, seed: int) -> None:
    rng = np.random.default_rng(seed)
    a, longer = rng.integers(MODELS, size=PER_FILE), rng.normal(size=PER_FILE).astype(np.float32)
    b = (a + rng.integers(1, MODELS, PER_FILE)) % MODELS
    first, second = STRENGTH[a] + 0.1 * longer, STRENGTH[b] - 0.1 * longer
    chances = softmax([first, second, (first + second) / 2 - 1, np.full(PER_FILE, -1.5)], axis=0)
    vote = (chances.cumsum(axis=0)[:-1] < rng.random(PER_FILE)).sum(axis=0)
    names = pd.Index([f"model {k:03}" for k in range(MODELS)])
    votes = {"model_a": names[a], "model_b": names[b], "vote": pd.Index(list(OUTCOMES))[vote]}
    pd.DataFrame(votes).assign(longer=longer).to_parquet(Path(folder) / f"{seed:04}.parquet")


if __name__ == "__main__":
    files = int(float(sys.argv[1]) if sys.argv[1:] else 1e8) // PER_FILE
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "scheduler_kwargs": http, "memory_limit": "2GB"}
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(files):
            write_votes(folder, seed)
        print("| Formula | Votes | Seconds | Peak MB of a worker | Largest error in a strength |")
        print("|---|--:|--:|--:|--:|")
        for formula, count in (
            (PLAIN, files),
            (f"{PLAIN} + advantage(longer)", max(files // 10, 1)),
        ):
            with (
                LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
                Client(cluster) as client,
            ):
                votes = dd.from_map(
                    pd.read_parquet, sorted(map(str, Path(folder).iterdir()))[:count]
                )
                start = time.perf_counter()
                fit = ll.paired(formula, votes, OUTCOMES)
                seconds, peak = (
                    time.perf_counter() - start,
                    max(client.run(peak_megabytes).values()),
                )
                error = np.abs(fit.params.to_numpy()[:MODELS] - STRENGTH).max()
                print(
                    f"| `{formula}` | {fit.nobs:,} | {seconds:.0f} | {peak:,.0f} | {error:.3f} |",
                    flush=True,
                )
