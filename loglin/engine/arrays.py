"""Array types, and sparse operations that tell a true zero from rounding error."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = sparse.csr_array

EPSILON = float(np.finfo(float).eps)
# What cancels to this share is 0: in a solver's answer, and in a few operations on the data.
CANCELLATION, ROUNDING = 1e-7, 1e-13


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, giving 0 where the denominator is 0."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def scale_rows(matrix: Sparse, factors: Array) -> Sparse:
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def unit_rows(index: Array, size: int) -> Sparse:
    """The chosen rows of the identity matrix."""
    count = len(index)
    return sparse.csr_array((np.ones(count), index, np.arange(count + 1)), shape=(count, size))


def without_noise(values: Sparse, magnitude: Sparse, noise: float = CANCELLATION) -> Sparse:
    """Zero the entries that are negligible beside the terms that were summed to give them."""
    cleaned = sparse.csr_array(values.multiply(abs(values) > noise * magnitude))
    cleaned.eliminate_zeros()
    return cleaned


def clean_product(left: Sparse, right: Sparse, noise: float = CANCELLATION) -> Sparse:
    """A product in which cancellation gives exact zeros, whatever the units."""
    return without_noise(left @ right, abs(left) @ abs(right), noise)


def clean_difference(left: Sparse, right: Sparse, noise: float = CANCELLATION) -> Sparse:
    return without_noise(left - right, abs(left) + abs(right), noise)


def less_product(matrix: Sparse, left: Sparse, right: Sparse) -> Sparse:
    return without_noise(matrix - left @ right, abs(matrix) + abs(left) @ abs(right))


def with_columns(size: int, positions: Array, columns: Sparse) -> Sparse:
    """The identity matrix, with some of its columns replaced."""
    kept = sparse.diags_array(np.bincount(positions, minlength=size) == 0, dtype=float)
    return sparse.csr_array(kept + columns @ unit_rows(positions, size))


def pivots_of(basis: Sparse) -> Array:
    """For each column of a basis in echelon form, a row that no other column has."""
    alone = np.flatnonzero(np.diff(basis.indptr) == 1)
    alone = alone[np.argsort(np.abs(basis.data[basis.indptr[alone]]), kind="stable")]
    pivots = np.zeros(basis.shape[1], dtype=np.intp)
    pivots[basis.indices[basis.indptr[alone]]] = alone
    return pivots


def has_entries(matrix: Sparse) -> Array:
    return np.diff(matrix.indptr) > 0


def fingerprints(matrix: Sparse) -> Array:
    """A number for each row, equal for rows that agree to about nine digits."""
    mantissa, exponent = np.frexp(matrix.data)
    rounded = np.ldexp(np.round(mantissa * 2.0**30), exponent - 30).view(np.uint64)
    salt = np.random.default_rng(0).integers(2**63, size=matrix.shape[1], dtype=np.uint64)
    mixed = rounded + salt[matrix.indices]
    # SplitMix64's mixing. With less, a row and its negative can have the same sum.
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed)])
    return np.diff(running[matrix.indptr])


def distinct_directions(matrix: Sparse) -> tuple[Sparse, Array]:
    """The rows that differ by more than a positive factor, and which of them each row is."""
    if matrix.nnz:
        matrix = scale_rows(matrix, ratio(np.ones(1), abs(matrix).max(axis=1).toarray().ravel()))
    _, first, which = np.unique(fingerprints(matrix), return_index=True, return_inverse=True)
    return matrix[first], which


def as_dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def entries_at(matrix: Array | Sparse, rows: Array, columns: Array) -> Array:
    return np.ravel(matrix[rows, columns]) if len(rows) else np.zeros(0)


def padded(rows: Sparse) -> tuple[Array, Array]:
    """Each row's columns and values, filled out with zeros to the longest."""
    lengths = np.diff(rows.indptr)
    filled = np.arange(lengths.max(initial=0)) < lengths[:, None]
    index, value = np.zeros(filled.shape, dtype=np.intp), np.zeros(filled.shape)
    index[filled], value[filled] = rows.indices, rows.data
    return index, value


def quadratic_forms(rows: Sparse, matrix: Array | Sparse) -> Array:
    """r'Mr for each row r, at a cost that follows the rows' entries and not their length."""
    lengths, size = np.diff(rows.indptr), matrix.shape[0]
    width = int(lengths.max(initial=0))
    if size <= 2500:
        matrix = as_dense(matrix)
    if width**2 > 10 * size:
        step = max(1, 4_000_000 // size)
        batches = (rows[start : start + step] for start in range(0, len(lengths), step))
        return np.concatenate([batch.multiply(batch @ matrix).sum(axis=1) for batch in batches])
    index, value = padded(rows)
    total, diagonal = np.zeros(len(lengths)), matrix.diagonal()
    for k, (own, factor) in enumerate(zip(index.T, value.T, strict=True)):
        across = (entries_at(matrix, own, index[:, j]) * value[:, j] for j in range(k))
        total += factor * (factor * diagonal[own] + 2 * sum(across))
    return total


def row_blocks(count: int) -> list[slice]:
    """Of a square matrix, each small enough for the processor's cache."""
    step = max(250_000 // max(count, 1), 32)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def symmetrised(matrix: Array, factor: float = 1) -> Array:
    """It plus its transpose, times a factor; in place, since it may be very large."""
    for block in row_blocks(len(matrix)):
        own = factor * (matrix[block, block.start :] + matrix[block.start :, block].T)
        matrix[block, block.start :], matrix[block.start :, block] = own, own.T
    return matrix


def numbered(key: Array, size: int) -> tuple[Array, Array]:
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
