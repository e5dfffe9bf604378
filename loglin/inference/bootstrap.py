"""The bootstrap: seeded replicates on any executor, and intervals that admit infinite estimates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from loglin.engine.arrays import Array
from loglin.errors import ConvergenceError, LimitError, ModelError
from loglin.inference.wald import critical_value
from loglin.progress import run_all

MOST_VALUES = 100_000_000
TASKS = 40
# A fit stops about this near an edge at 0: in its mean, and in a parameter such as the mean's root.
EDGE_NOISE, ROOT_NOISE = 1e-10, 1e-5
Replicate = Callable[[np.random.Generator], pd.Series]
# Gives all the replicates of some seeds more quickly, if it can.
Together = Callable[[list[np.random.SeedSequence]], Array | None]


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """A statistic, and its values in resamples.

    Attributes:
        estimate: Its value for the data.
        replicates: A row for each resample. An estimate that diverged there is infinite, and one
            that the resample did not determine, or whose fit failed, is NaN.
        is_at_end: Whether the fit is a limit, or lies on an edge of its range.
        noise: The width of an interval that is only rounding; -inf for a value that is fixed.
        may_be_ranks: Whether a whole number that never varies may simply be sure.
    """

    kind: str
    estimate: pd.Series
    replicates: pd.DataFrame
    is_at_end: bool = False
    noise: Array | float = 0.0
    may_be_ranks: bool = False

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals. A NaN replicate counts in both tails, so it can only widen them."""
        critical_value(alpha, np.inf)
        values = self.replicates.to_numpy()
        beyond = max(int((len(values) + 1) * alpha / 2 + 1e-9), 1) - 1
        lower = np.sort(np.where(np.isnan(values), -np.inf, values), axis=0)[beyond]
        upper = np.sort(np.where(np.isnan(values), np.inf, values), axis=0)[-1 - beyond]
        # Resamples that can't vary say nothing of how far off the truth is.
        with np.errstate(invalid="ignore"):
            share = 1e-9 if self.is_at_end else 1e-12
            noise = share * np.fmin(abs(lower), abs(upper)) + self.noise
            stuck = (lower == upper) | (upper - lower < noise)
            is_sure = (self.may_be_ranks and not self.is_at_end) & (lower % 1 == 0)
            stuck &= ~is_sure & (self.noise >= 0)
        lower[stuck & (lower > -np.inf)] = upper[stuck & (upper < np.inf)] = np.nan
        return pd.DataFrame({"lower": lower, "upper": upper}, self.estimate.index)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """`estimate`, `se`, `lower`, `upper`, and counts of `infinite` and `undetermined` draws.

        With any of those, `se` is infinite or NaN: the spread of the rest would understate it.
        """
        values = self.replicates.to_numpy()
        infinite, undetermined = np.isinf(values).sum(axis=0), np.isnan(values).sum(axis=0)
        se = np.where(infinite, np.inf, np.where(np.isinf(values), 0, values).std(axis=0, ddof=1))
        ends = self.conf_int(alpha)
        se[ends.isna().all(axis=1)] = np.nan
        table = pd.DataFrame({"estimate": self.estimate, "se": se})
        return table.assign(**ends, infinite=infinite, undetermined=undetermined)

    def __repr__(self) -> str:
        return f"Bootstrap ({self.kind}), {len(self.replicates):,} resamples\n{self.tidy()}"


def replicate(
    one: Replicate,
    index: pd.Index,
    count: int,
    seed: int,
    executor: Any,
    label: str,
    together: Together | None = None,
) -> pd.DataFrame:
    """Each replicate has its own stream of random numbers, so no executor changes the answer."""
    if not isinstance(count, int | np.integer) or count < 2:
        raise ModelError(f"The number of resamples is {count!r}, but must be at least 2.")
    if count * max(len(index), 100) > MOST_VALUES:
        raise LimitError(
            f"{count:,} resamples of {len(index):,} values are past the limit of {MOST_VALUES:,} "
            "in all, or a million resamples. Take fewer, or pass a smaller statistic=."
        )
    seeds = np.random.SeedSequence(seed).spawn(count)
    if (values := run_all(together, [seeds], executor, label)[0] if together else None) is None:
        batches = [seeds[k * count // TASKS : (k + 1) * count // TASKS] for k in range(TASKS)]
        values = np.vstack(run_all(partial(_run, one, index), batches, executor, label))
    return pd.DataFrame(values, columns=index).rename_axis("resample")


def _run(one: Replicate, index: pd.Index, seeds: list[np.random.SeedSequence]) -> Array:
    values = np.full((len(seeds), len(index)), np.nan)
    for row, seed in zip(values, seeds, strict=True):
        try:
            found = one(np.random.default_rng(seed))
        except ConvergenceError:
            continue
        row[:] = found if found.index.equals(index) else found.reindex(index)
    return values


def cluster_multiplicities(clusters: Array, rng: np.random.Generator) -> Array:
    """How often each row's cluster is drawn, with replacement."""
    count = clusters.max() + 1
    return np.bincount(rng.integers(count, size=count), minlength=count)[clusters]


def redistributed(counts: Array, rng: np.random.Generator) -> Array:
    """The counted observations, drawn again with replacement."""
    total = counts.sum()
    return rng.multinomial(round(total), counts.ravel() / total).reshape(counts.shape).astype(float)
