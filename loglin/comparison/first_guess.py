"""A start from how often each outcome happened, which saves the steps that rare outcomes take."""

from typing import Any

import numpy as np

from loglin.comparison.layout import Layout
from loglin.engine.arrays import Array
from loglin.engine.slots import Slot
from loglin.formula.factors import Inputs
from loglin.formula.tree import BoundSum, Sum


def from_totals(tree: Sum, inputs: Inputs, layout: Layout, counts: Array, size: int) -> Array:
    """Regress the outcomes' log totals on the terms that are the same in every match."""
    bound, guess = BoundSum.of(tree, inputs.take(slice(1))), np.zeros(size)
    constant: dict[Any, Array] = {}
    for slot in filter(Slot.is_constant, bound.slots):
        constant[slot.index] = constant.get(slot.index, 0) + slot.loading[:, 0]
    if not constant or bound.offset is not None or layout.offsets is not None:
        return guess
    totals = counts.sum(axis=1, dtype=float)
    totals += 0.5 * min(1.0, totals.mean())
    columns = np.zeros((layout.size, len(constant) + len(layout.blocks)))
    for position, loading in enumerate(constant.values()):
        columns[:, position] = loading
    for position, block in enumerate(layout.slices.values(), start=len(constant)):
        columns[block, position] = 1
    root = np.sqrt(totals)
    fitted = np.linalg.lstsq(columns * root[:, None], np.log(totals) * root, rcond=1e-9)[0]
    guess[list(constant)] = fitted[: len(constant)]
    return guess
