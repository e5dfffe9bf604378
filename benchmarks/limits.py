"""Peak memory at the limits of docs/limits.md that cost the most: python -m benchmarks.limits.

Each runs in a process of its own at a tenth of its limit, and what it adds is multiplied by ten.
"""

import subprocess
import sys
import tempfile

import dask.dataframe
import numpy as np
import pandas as pd

import loglin as ll
from benchmarks.speed.contestants import peak_megabytes
from loglin.api import multinomial
from loglin.contests import cells
from loglin.data import formats
from loglin.datasets import simulated
from loglin.distributed import pooling
from loglin.evaluation import judging
from loglin.formula import compiler, transforms
from loglin.inference import bootstrap, prediction
from loglin.league import simulation, uncertainty

RNG, BT = np.random.default_rng(0), ll.models.bradley_terry()


def wins(items: int, matches: int) -> pd.DataFrame:
    return ll.datasets.simulate_season(items, matches, sport="win_loss", spread=0.3)


def many_cells() -> None:
    rows = cells.MOST_CELLS // 1000
    frame = wins(5000, rows).assign(grade=RNG.integers(100, size=rows), w=0.5)
    outcomes = {k: (k / 99, 1 - k / 99) for k in range(100)}
    ll.paired("grade ~ strength(home, away)", frame, outcomes, weights="w", prior=1).table()


def basis() -> None:
    x, y = RNG.normal(size=(2, transforms.MOST_DENSE_VALUES // 500))
    ll.gnm("y ~ bs(x, df=50)", {"x": x, "y": y})


def categories() -> None:
    rows = multinomial.MOST_CELLS * multinomial.OVERHEAD // (multinomial.OVERHEAD + 20) // 50
    frame = pd.DataFrame(RNG.normal(size=(rows, 20))).add_prefix("x")
    ll.multinomial(f"y ~ {' + '.join(frame)}", frame.assign(y=RNG.integers(5, size=rows)))


def parameters() -> None:
    levels = np.arange(compiler.MOST_PARAMETERS // 10).repeat(2)
    ll.gnm("y ~ 0 + C(g)", {"g": levels, "y": RNG.normal(size=len(levels))}).params.sum()


def dask_kinds() -> None:
    BT.replace(prior=1).fit(dask.dataframe.from_pandas(wins(20_000, pooling.MOST_ROWS // 10), 8))


def file() -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as own:
        head, rows = wins(2000, 10_000).to_csv(index=False).split("\n", 1)
        own.writelines([f"{head}\n", *[rows] * (formats.MOST["cells"] // 400_000)])
        own.flush()
        ll.read_matches(own.name)


CASES = {
    "cells, with weights": many_cells,
    "a basis": basis,
    "multinomial, with 20 columns": categories,
    "parameters": parameters,
    "kinds from a Dask frame": dask_kinds,
    "read_matches": file,
    "simulate_season": lambda: ll.datasets.simulate_season(1000, simulated.MOST_MATCHES // 10),
    "simulate": lambda: BT.fit(wins(20, 1000)).simulate(prediction.MOST_SIMULATED // 20_000),
    "bootstrap": lambda: (
        BT.fit(wins(20, 1000))
        .bootstrap(100, statistic=lambda _: RNG.random(bootstrap.MOST_VALUES // 1000))
        .tidy()
    ),
    "scores": lambda: BT.fit(wins(100, judging.MOST_SCORES // 1000)).scores(),
    "simulate_table": lambda: BT.fit(wins(100, 5000)).simulate_table(
        wins(100, 100)[["home", "away"]], simulation.MOST_STORED // 1000
    ),
    "projected_intervals": lambda: BT.fit(
        wins(int((uncertainty.MOST_CELLS / 20) ** 0.5), 60_000)
    ).projected_intervals(),
    "rank_intervals": lambda: BT.fit(
        wins(int(uncertainty.MOST_RANKED / 10**0.5), 60_000)
    ).rank_intervals(),
}

if __name__ == "__main__":
    if sys.argv[1:]:
        BT.fit(wins(5, 50)).summary()
        before = peak_megabytes()
        CASES[sys.argv[1]]()
        print(f"| {sys.argv[1]} | {(before + 10 * (peak_megabytes() - before)) / 1024:.1f} |")
    else:
        print("| limit | GB |\n|---|--:|", flush=True)
        for name in CASES:
            subprocess.run([sys.executable, "-m", "benchmarks.limits", name], check=True)
