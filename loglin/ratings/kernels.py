"""The one-match-at-a-time loops. The same source runs under numba, or as Python on memoryviews."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from math import exp, log1p, nan
from typing import Any

import numpy as np

from loglin.errors import ModelError

# Below this many cells, Python has finished before numba has loaded.
FEWEST_CELLS_COMPILED = 400_000
LARGEST_EXPONENT = 700.0


def two_outcomes(
    ratings: Any,
    first: Any,
    second: Any,
    offsets: Any,
    wins: Any,
    totals: Any,
    slope: float,
    step: float,
    first_before: Any,
    second_before: Any,
    changes: Any,
) -> None:
    """`any_outcomes` where the log odds of two outcomes are linear in a difference of ratings."""
    match = 0
    for i, j, offset, won, total in zip(first, second, offsets, wins, totals):  # noqa: B905
        first_before[match] = own = ratings[i]
        second_before[match] = other = ratings[j]
        against = slope * (other - own) - offset
        chance = 1.0 / (1.0 + exp(against)) if against < LARGEST_EXPONENT else 0.0
        changes[match] = change = step * (won - total * chance)
        ratings[i] = own + change
        ratings[j] = other - change
        match += 1  # noqa: SIM113


def any_outcomes(
    ratings: Any,
    index: Any,
    entries: Any,
    eta: Any,
    observed: Any,
    bounds: Any,
    steps: Any,
    on_ratio_scale: bool,
    score_of: Any,
    before: Any,
    after: Any,
) -> None:
    """Add to each rating its step times the derivative of the match's log-likelihood.

    Args:
        index: Matches by slots: the ratings involved.
        entries: Matches by slots by outcomes: the design.
        eta: Matches by outcomes: the rest of the predictor. It is used as working space.
        observed: Matches by outcomes: counts, or a numeric response.
        bounds: Where the blocks start and end; just 0 for a numeric response.
        on_ratio_scale: Whether to move exp(rating), by a step in proportion to the sides' total.
        score_of: A numeric response's score, given it and its predictor; None for least squares.
    """
    matches, slots, outcomes = entries.shape
    for t in range(matches):
        for s in range(slots):
            before[t, s] = rating = ratings[index[t, s]]
            for k in range(outcomes):
                eta[t, k] += rating * entries[t, s, k]

        # From here on, eta holds the score of each cell.
        if score_of is not None:
            eta[t, 0] = score_of(observed[t, 0], eta[t, 0])
        elif len(bounds) == 1:
            eta[t, 0] = observed[t, 0] - eta[t, 0]
        for block in range(len(bounds) - 1):
            start, stop = bounds[block], bounds[block + 1]
            top, total, weight = eta[t, start], 0.0, 0.0
            for k in range(start, stop):
                top = max(top, eta[t, k])
                total += observed[t, k]
            for k in range(start, stop):
                eta[t, k] = exp(eta[t, k] - top)
                weight += eta[t, k]
            for k in range(start, stop):
                eta[t, k] = observed[t, k] - total * eta[t, k] / weight

        for s in range(slots):
            gradient = 0.0
            for k in range(outcomes):
                gradient += entries[t, s, k] * eta[t, k]
            change = steps[t, s] * gradient
            if on_ratio_scale:
                change *= 1.0 + exp(min(before[t, 1 - s] - before[t, s], LARGEST_EXPONENT))
                change = log1p(change) if change > -1.0 else nan
            ratings[index[t, s]] += change
        for s in range(slots):
            after[t, s] = ratings[index[t, s]]


def should_compile(wanted: bool | None, cells: int) -> bool:
    if wanted is None:
        return cells >= FEWEST_CELLS_COMPILED and _numba_fault() is None
    if wanted and (fault := _numba_fault()):
        raise ModelError(f"compiled=True needs numba ({fault}): install loglin's `fast` extra.")
    return wanted


def _numba_fault() -> str | None:
    """Why numba can't be used. One that is installed may still refuse this NumPy, or its LLVM."""
    try:
        import_module("numba")
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def call(kernel: Callable[..., None], compiled: bool, ratings: Any, *arguments: Any) -> None:
    """Run a kernel, which changes `ratings` and its other outputs in place."""
    if compiled:
        return _compiled(kernel)(ratings, *arguments)
    # Unlike arrays, lists and memoryviews give Python floats, which are several times faster.
    values = ratings.tolist()
    kernel(values, *(a.data if isinstance(a, np.ndarray) else a for a in arguments))
    ratings[:] = values


@cache
def _compiled(kernel: Callable[..., None]) -> Callable[..., None]:
    from numba import njit

    try:
        return njit(cache=True)(kernel)
    except RuntimeError:  # There is nowhere to write the cache.
        return njit(kernel)
