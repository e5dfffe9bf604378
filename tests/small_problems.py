"""Simulated data, small enough to be often separated or on an edge."""

import numpy as np
import pandas as pd


def regression(family, seed):
    rng = np.random.default_rng(seed)
    rows, levels = rng.integers(12, 40), rng.integers(2, 5)
    g, x = rng.permutation(np.arange(rows) % levels), rng.normal(size=rows).round(2)
    lead = rng.normal(size=levels)[g] + rng.normal() * x
    weights = rng.integers(1, 4, rows).astype(float)
    if "poisson" in family:
        y = rng.poisson(np.exp(lead - 0.5))
    elif family == "wedderburn":
        y = 1 / (1 + np.exp(-lead - rng.normal(size=rows)))
    elif "binomial" in family:
        y = rng.binomial(weights.astype(int), 1 / (1 + np.exp(-2 * lead))) / weights
    elif family == "gaussian":
        y = np.exp(lead / 2) + rng.normal(0, 0.4, rows)
    else:
        y = rng.gamma(4, np.exp(lead / 2) / 4)
    return pd.DataFrame({"y": y, "x": x, "g": np.array([*"abcd"])[g], "w": weights}), rng


def matches(name, seed):
    rng = np.random.default_rng(seed)
    teams, count = rng.integers(3, 7), rng.integers(40, 120)
    home = rng.integers(teams, size=count)
    away = (home + rng.integers(1, teams, count)) % teams
    strength, threshold = rng.normal(0, 0.8, teams), 0.6 * (name != "judge_discrimination")
    lead = strength[home] - strength[away] + rng.logistic(size=count)
    scores = {"home_score": (lead > threshold) * 1, "away_score": (lead < -threshold) * 1}
    judge = rng.choice([*"pqrs"], count)
    return pd.DataFrame({"home": home, "away": away, "judge": judge, **scores}), rng
