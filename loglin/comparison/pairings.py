"""Who met whom: numbering the pairings, and finding the parts of the schedule that they link."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from loglin.comparison.terms import FIRST, SECOND, SIDES
from loglin.engine.arrays import Array
from loglin.formula.factors import Inputs


def pool(inputs: Inputs, items: int) -> tuple[Array, Array]:
    """Each match's pairing, numbered in order of the sides, and one match of each pairing."""
    key, size = inputs.by_row[FIRST] * np.int64(items) + inputs.by_row[SECOND], items**2
    covariates = [values for name, values in inputs.by_row.items() if name not in SIDES]
    for values in covariates:
        for column in np.atleast_2d(values.T):
            codes, distinct = pd.factorize(column)
            if size * len(distinct) > 2**62:
                key, size = _number(key, size)[0].astype(np.int64), len(key)
            key, size = key * len(distinct) + codes, size * len(distinct)
    return _number(key, size)


def _number(key: Array, size: int) -> tuple[Array, Array]:
    """The rank of each key among the distinct ones, and a row that has each."""
    rows = np.arange(len(key), dtype=np.int32)
    if size <= 4 * len(key):
        example = np.full(size, -1, dtype=np.int32)
        example[key] = rows
        return (np.cumsum(example >= 0, dtype=np.int32) - 1)[key], example[example >= 0]
    bits = len(key).bit_length()
    if size << bits < 2**63:
        # Sorting values that carry their row is several times faster than an argsort.
        packed = key << bits
        packed |= rows
        packed.sort()
        order = (packed & ((1 << bits) - 1)).astype(np.int32)
        ordered = np.right_shift(packed, bits, out=packed)
    else:
        order = np.argsort(key).astype(np.int32)
        ordered = key[order]
    is_new = np.r_[True, ordered[1:] != ordered[:-1]]
    rows[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return rows, order[is_new]


def connected_parts(first: Array, second: Array, count: int) -> Array:
    """Each item's part, numbered from 0 with the largest first."""
    # In most schedules a few steps through a sample of the pairings reach every item.
    step, reached = max(1, len(first) // (10 * count)), np.arange(count) == 0
    one, other = first[::step].astype(np.intp), second[::step].astype(np.intp)
    for _ in range(6):
        reached[one[reached[other]]] = True
        reached[other[reached[one]]] = True
        if reached.all():
            return np.zeros(count, dtype=int)
    graph = sparse.csr_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return largest_first(csgraph.connected_components(graph, directed=False)[1])


def largest_first(part: Array) -> Array:
    return np.argsort(np.argsort(-np.bincount(part), kind="stable"))[part]
