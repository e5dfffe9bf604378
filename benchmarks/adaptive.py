"""Pairs chosen by `next_pairs` against random ones, in simulated judging studies.

Usage: python -m benchmarks.adaptive [studies]
"""

import sys

import numpy as np
import pandas as pd

import loglin as ll

ITEMS, ROUND, MOST = 60, 60, 1200
MODEL = ll.models.bradley_terry()


def study(seed: int, spread: float, adapts: bool) -> list[dict[str, float]]:
    rng = np.random.default_rng(seed)
    truth, each, found = rng.normal(0, spread, ITEMS), np.arange(ITEMS), []
    truth -= truth.mean()
    # Both designs open with a ring, which links the items.
    pairs, judged = (
        np.c_[np.r_[each, each], np.r_[each + 1, each + 2] % ITEMS],
        np.zeros((0, 2), int),
    )
    while len(judged) < MOST:
        won = rng.logistic(size=len(pairs)) < truth[pairs] @ [1, -1]
        judged = np.r_[judged, np.where(won[:, None], pairs, pairs[:, ::-1])]
        fit = MODEL.fit(ll.from_winners(*judged.T), method="firth")
        table = fit.strengths()
        error = table["estimate"] - table["estimate"].mean() - truth
        found.append(
            {
                "comparisons": len(judged),
                "squared error": (error**2).mean(),
                "separation": 1 - (table["se"] ** 2).mean() / table["estimate"].var(),
                "true reliability": np.corrcoef(table["estimate"], truth)[0, 1] ** 2,
            }
        )
        first = rng.integers(ITEMS, size=ROUND)
        pairs = np.c_[first, (first + rng.integers(1, ITEMS, ROUND)) % ITEMS]
        pairs = fit.next_pairs(ROUND).to_numpy() if adapts else pairs
    return found


def main(studies: int) -> None:
    for spread in (0.5, 1.5):
        means = {
            name: pd.DataFrame([row for k in range(studies) for row in study(k, spread, adapts)])
            .groupby("comparisons")
            .mean()
            for name, adapts in (("random", False), ("next_pairs", True))
        }
        table = pd.concat(means, axis=1)
        print(f"\nSD of the strengths {spread}\n{table.loc[[300, 600, MOST]].round(3).to_string()}")
        for measure, sign in (("squared error", -1), ("true reliability", 1)):
            reached = np.maximum.accumulate(sign * means["next_pairs"][measure])
            needed = np.interp(
                sign * means["random"][measure][MOST], reached, reached.index, right=np.nan
            )
            print(f"The {measure} of {MOST} random pairs takes {needed:.0f} chosen ones.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
