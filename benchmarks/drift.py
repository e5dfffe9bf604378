"""Drifting strengths in international football: memory, and rolling forecasts beside Elo's.

python -m benchmarks.drift [internationals.csv]

The file is Mart Jürisoo's (GitHub martj42/international_results, CC0), with the sides named home
and away. Everything is tuned on years before the first that is scored.
"""

import argparse
import resource
import sys
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import loglin as ll
from loglin.progress import progress

DEFAULT = Path(__file__).parents[2] / "shared" / "data" / "football" / "internationals.csv"
FIRST_TUNING_YEAR, FIRST_TEST_YEAR = 2006, 2016
MOST_MEGABYTES = 2000
KS, ADVANTAGES = (20, 30, 40, 50, 60, 80), (50, 100, 150)
HALF_LIVES, PRIORS = (2, 3, 4, 6, 8, 12), (0.03, 0.1, 0.3, 1)
RESULTS = ["H", "D", "A"]
DAVIDSON = ll.models.davidson("at_home")


def read(path: Path) -> pd.DataFrame:
    matches = pd.read_csv(path, parse_dates=["date"])
    margin = matches["home_score"] - matches["away_score"]
    return matches.assign(
        year=matches["date"].dt.year,
        at_home=1 - matches["neutral"].astype(int),
        winner=np.select([margin > 0, margin == 0], RESULTS[:2], "A"),
    )


def drifting(sd: pd.Series | None = None) -> ll.Model:
    given = "" if sd is None else f", start={sd.iloc[0]}, sd={sd.iloc[1]}"
    walk = f"RandomWalk(strength(home, away), year{given})"
    return DAVIDSON.replace(formula=f"result ~ {walk} + advantage(at_home) + draw")


def refitted(
    model: ll.Model, matches: pd.DataFrame, half_life: float | None = None
) -> pd.DataFrame:
    """Each year's forecasts, and the leads behind them, from a fit to the years before it."""
    forecasts = []
    for year in range(FIRST_TUNING_YEAR, matches["year"].max() + 1):
        past, coming = matches[matches["year"] < year], matches[matches["year"] == year]
        if half_life is not None:
            past = past.assign(weight=ll.decay_weights(past["date"], 365.25 * half_life))
        known = {*past["home"], *past["away"]}
        coming = coming[coming["home"].isin(known) & coming["away"].isin(known)]
        fit = model.fit(past)
        neutral = fit.predict(coming.assign(at_home=0))
        forecasts.append(fit.predict(coming).assign(lead=np.log(neutral["H"] / neutral["A"])))
    return pd.concat(forecasts).dropna()


def decayed(matches: pd.DataFrame, half_life: float, prior: float) -> pd.DataFrame:
    return refitted(DAVIDSON.replace(influence="weight", prior=prior), matches, half_life)


def elo_leads(matches: pd.DataFrame, k: float, advantage: float, frozen: bool) -> pd.Series:
    """The lead in rating just before each match or, if frozen, when its year began."""
    params = {"advantage[at_home]": advantage * np.log(10) / 400}
    history = ll.models.elo(k, "at_home").track(matches, params=params, time="date").history
    if frozen:
        year = history["match"].map(matches["year"])
        history["before"] = history.groupby(["item", year])["before"].transform("first")
    at_home = history["item"].to_numpy() == history["match"].map(matches["home"]).to_numpy()
    return history["before"].where(at_home, -history["before"]).groupby(history["match"]).sum()


def calibrated(lead: pd.Series, scored: pd.DataFrame) -> pd.DataFrame:
    """Elo has no chance of a draw, so one multinomial logit of the tuning years serves any lead."""
    table = scored.assign(lead=lead)
    fit = ll.multinomial("winner ~ lead + at_home", table[table["year"] < FIRST_TEST_YEAR])
    return fit.predict(table)


def losses(forecasts: pd.DataFrame, scored: pd.DataFrame) -> pd.Series:
    happened = pd.get_dummies(scored["winner"])[RESULTS]
    return -np.log((forecasts.loc[scored.index, RESULTS] * happened).sum(axis=1))


def best(leads: Iterable[tuple[tuple, pd.Series]], tuning: pd.DataFrame) -> tuple:
    scores = {key: losses(calibrated(lead, tuning), tuning).mean() for key, lead in leads}
    return min(scores, key=scores.__getitem__)


def report(forecasts: Mapping[str, pd.DataFrame], test: pd.DataFrame) -> None:
    table = pd.DataFrame({name: losses(each, test) for name, each in forecasts.items()})
    print(f"{len(test):,} matches from {FIRST_TEST_YEAR}, and differences from {table.columns[0]}")
    print("| Forecast | Log loss | Difference | Paired SE | SE, by year |\n|---|--:|--:|--:|--:|")
    for name, loss in table.items():
        gap = (loss - table.iloc[:, 0]).rename("gap")
        # A year's forecasts share one fit, so its matches are not independent.
        by_year = (gap - gap.mean()).groupby(test["year"]).sum()
        clustered = by_year.std() * np.sqrt(len(by_year)) / len(gap)
        figures = (loss.mean(), gap.mean(), gap.sem(), clustered)
        print(f"| {name} | " + " | ".join(f"{x:.4f}" for x in figures) + " |")


def fit_whole(matches: pd.DataFrame) -> None:
    fit = drifting().fit(matches)
    strengths = fit.strengths()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    print(f"{len(matches):,} matches, {len(strengths)} teams, {len(fit.params):,} parameters")
    print(f"Start and step SD {fit.random_sd.round(4).tolist()}; peak {peak:,.0f} MB", flush=True)
    if peak > MOST_MEGABYTES:
        sys.exit(f"That is over {MOST_MEGABYTES:,} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default=DEFAULT)
    matches = read(parser.parse_args().path)
    fit_whole(matches)

    earlier = matches[matches["year"] < FIRST_TEST_YEAR]
    sd = drifting().fit(earlier).random_sd
    print(f"Start and step SD before {FIRST_TEST_YEAR}: {sd.round(4).tolist()}", flush=True)
    drift = refitted(drifting(sd), matches)
    scored = matches.loc[drift.index]
    tuning, test = (scored[(scored["year"] < FIRST_TEST_YEAR) == side] for side in (True, False))
    print(f"Left out: {(matches['year'] >= FIRST_TEST_YEAR).sum() - len(test)} test matches")

    grid = progress(list(product(HALF_LIVES, PRIORS)), "Tuning the decay")
    chosen = best(((each, decayed(earlier, *each)["lead"]) for each in grid), tuning)
    print(f"Half-life in years, and prior: {chosen}", flush=True)
    decay = decayed(matches, *chosen)

    leads = {"Drift": drift["lead"], "Decay": decay["lead"]}
    for name, frozen in (("Elo, frozen each year", True), ("Elo, match by match", False)):
        grid = progress(list(product(KS, ADVANTAGES)), name)
        chosen = best(((each, elo_leads(earlier, *each, frozen)) for each in grid), tuning)
        print(f"{name}, K and advantage: {chosen}", flush=True)
        leads[name] = elo_leads(matches, *chosen, frozen)
    forecasts = {name: calibrated(lead, scored) for name, lead in leads.items()}
    report(forecasts | {"Drift, own chances": drift, "Decay, own chances": decay}, test)


if __name__ == "__main__":
    main()
