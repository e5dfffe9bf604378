"""Do independent try bonuses predict worse than opposed ones, as Hamilton and Firth found?

    python -m benchmarks.try_bonus [premiership.csv]

The file has a row for each match, with `season`, `date`, `stage` and the columns that the rugby
models read. Each season is fitted by itself, and each held-out match is scored on its two try
bonuses, and on those together with its result.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import loglin as ll
from loglin.evaluation.scores import mean_with_error
from loglin.progress import progress

DEFAULT = Path(__file__).parents[2] / "shared" / "data" / "rugby" / "premiership.csv"
# The least of priors keeps a team finite that has lost all its matches so far.
MODELS = {name: ll.models.rugby(bonus=name, prior=1) for name in ("opposed", "independent")}
SCHEMES = {"10-fold": False, "rolling": "date"}
TARGETS = {"bonuses": ["bonus", "home_bonus", "away_bonus"], "whole match": None}
DESIGN = ["forecast", "structure", "scheme"]


def differences(matches: pd.DataFrame) -> pd.DataFrame:
    """Independent minus opposed, for each score of each held-out match under each design."""
    found = {}
    for season, own in progress(matches.groupby("season"), "Seasons"):
        others = matches[matches["season"] != season]
        fixed = {name: ll.fit_structure(model, others).model for name, model in MODELS.items()}
        structures = {"other seasons": fixed, "own season": MODELS}
        for target, structure, scheme in product(TARGETS, structures, SCHEMES):
            scores = ll.cross_validate(
                structures[structure], own, rolling=SCHEMES[scheme], on=TARGETS[target]
            ).scores.swaplevel(axis=1)
            found[target, structure, scheme, season] = scores["independent"] - scores["opposed"]
    return pd.concat(found, names=[*DESIGN, "season", "match"])


def summarise(gaps: pd.Series) -> dict[str, float]:
    """Matches of one season share their fits, so a second error takes the season as the unit."""
    if not np.isfinite(gaps).all():
        return {"matches": len(gaps), "infinite": (~np.isfinite(gaps)).sum()}
    mean, error = mean_with_error(gaps.to_numpy())
    seasons = gaps.groupby("season").agg(["mean", "size"])
    return {
        "matches": len(gaps),
        "infinite": 0,
        "difference": mean,
        "se": error,
        "se_by_season": mean_with_error(*seasons.to_numpy().T)[1],
        "seasons_worse": (seasons["mean"] > 0).sum(),
    }


def report(matches: pd.DataFrame) -> pd.DataFrame:
    rows = {
        (*design, score): summarise(gaps)
        for design, table in differences(matches).groupby(DESIGN)
        for score, gaps in table.items()
    }
    index = pd.MultiIndex.from_tuples(rows, names=[*DESIGN, "score"])
    return pd.DataFrame(list(rows.values()), index).astype({"seasons_worse": "Int64"})


def main() -> None:
    parser = argparse.ArgumentParser(description="Opposed against independent try bonuses.")
    parser.add_argument("file", nargs="?", type=Path, default=DEFAULT)
    file = parser.parse_args().file
    if not file.exists():
        parser.error(f"{file} does not exist. Give the path of the Premiership results.")
    matches = pd.read_csv(file).query("stage == 'league'")
    print(f"{len(matches):,} matches in {matches['season'].nunique()} seasons.")
    print("Independent minus opposed: a positive difference means that independent is worse.\n")
    print(report(matches).to_string(float_format="{:.5f}".format))


if __name__ == "__main__":
    main()
