"""Rerun the table of docs/evidence.md: python -m benchmarks.speed [WORDS...] [--plot FILE]."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.speed import growth
from benchmarks.speed.workloads import WORKLOADS, Workload

ROUNDS, TOO_SLOW_TO_REPEAT = 3, 15
IN_R, OTHER_MODELS = {"gnm", "glmmTMB"}, {"davidson", "given"}


class Run(NamedTuple):
    seconds: float
    megabytes: float
    values: np.ndarray


def run(who: str, task: str, data: Path) -> Run:
    if who in IN_R:
        command = ["Rscript", Path(__file__).with_name("peer.R"), task, data.with_suffix(".csv")]
    else:
        command = [sys.executable, "-m", "benchmarks.speed.contestants", who, task, data]
    env = os.environ | ({"OMP_NUM_THREADS": "1"} if who == "one_core" else {})
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=env).stdout
    seconds, megabytes, *values = map(float, printed.splitlines()[-1].split())
    return Run(seconds, megabytes, np.array(values))


def measure(workload: Workload) -> dict[str, Run]:
    with tempfile.TemporaryDirectory() as folder:
        path, data = Path(folder) / "data.pickle", workload.data()
        data.to_pickle(path)
        if IN_R & set(workload.peers):
            data.to_csv(path.with_suffix(".csv"), index=False)
        del data
        best: dict[str, Run] = {}
        # Taking turns keeps a slow spell of the machine from falling on one contestant.
        for who in ("loglin", *workload.peers) * ROUNDS:
            if who not in best or best[who].seconds < TOO_SLOW_TO_REPEAT:
                latest = run(who, workload.task, path)
                best[who] = min(best.get(who, latest), latest, key=lambda each: each.seconds)
        return best


def three_figures(value: float) -> str:
    return format(float(f"{value:.3g}"), ",g")


def row(name: str, runs: dict[str, Run]) -> str:
    own = runs["loglin"]
    peers = [
        f"{who} {other.seconds:.3g} s, {other.megabytes:,.0f} MB: "
        f"**{three_figures(other.seconds / own.seconds)}x**"
        + f" ({np.abs(other.values - own.values).max():.0e})"
        * bool(own.values.any() and who not in OTHER_MODELS)
        for who, other in runs.items()
        if who != "loglin"
    ]
    return f"| {name} | {own.seconds:.3g} | {own.megabytes:,.0f} | {'; '.join(peers)} |"


def plot(results: dict[str, dict[str, Run]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    sizes = {
        name: name.split(" / ")[-1].replace(",", "") for name in results if name.startswith("rugby")
    }
    for who in ("loglin", "gnm", "pyfixest"):
        points = [
            (int(n), results[k][who].seconds)
            for k, n in sizes.items()
            if n.isdigit() and who in results[k]
        ]
        axes.loglog(*zip(*points, strict=True), "o-", label=who)
    axes.set(xlabel="Simulated rugby matches, among 12 to 100,000 teams", ylabel="Seconds to fit")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", help="run only the workloads whose names have one of these"
    )
    parser.add_argument("--plot", help="where to draw the scaling of the rugby fits")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options, results = parser.parse_args(), {}
    blas = subprocess.check_output(["Rscript", "-e", "cat(extSoftVersion()['BLAS'])"], text=True)
    if not any(name in blas.lower() for name in ("openblas", "mkl", "blis")):
        sys.exit(f"R uses {blas}, which flatters the ratios. Install libopenblas0-pthread.")
    print("| Workload | Seconds | Peak MB | Peers: time, memory, **ratio**, (largest difference) |")
    print("|---|--:|--:|---|")
    for each in WORKLOADS:
        if any(word in each.name for word in options.words or [""]):
            results[each.name] = measure(
                Workload(each.name, each.task, each.data) if options.alone else each
            )
            print(row(each.name, results[each.name]), flush=True)
    if not options.words or "growth" in options.words:
        growth.main()
    if options.plot:
        plot(results, options.plot)
