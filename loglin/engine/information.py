"""The Fisher information, added up piece by piece and held dense or sparse by its size."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from operator import add, iadd
from typing import Any

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, as_dense, scale_rows, symmetrised
from loglin.engine.threads import shared_out

DENSE_SIZE, LEAST_APART = 500, 20_000


class Information:
    """A symmetric matrix, held as a half `H` with the whole being `H + H'`.

    Large ones stay as unsorted triplets, since products need no more and sorting would cost as
    much as the solve.

    Attributes:
        magnitude: The diagonal before elimination, against which rounding error is judged.
        own_diagonal: A part of the diagonal, to add to in place.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.magnitude = np.zeros(size)
        self._square: Array | None = np.zeros((size, size)) if size <= DENSE_SIZE else None
        self.own_diagonal = np.zeros(size)
        self._borders: dict[int, Array] = defaultdict(self._zeros)
        self._triplets: list[tuple[Array, Array, Array]] = []
        self._products: list[tuple[list[Sparse], Array, Array]] = []

    def _zeros(self) -> Array:
        return np.zeros(self.size)

    @property
    def is_dense(self) -> bool:
        return self._square is not None

    def add_matrix(self, matrix: Array | Sparse) -> None:
        """Add a whole symmetric matrix."""
        if self._square is not None:
            self._square += as_dense(matrix) / 2
        else:
            upper = sparse.triu(matrix, k=1, format="coo")
            self._triplets.append((upper.row, upper.col, upper.data))
            self.own_diagonal += matrix.diagonal()

    def take_over(self, other: "Information") -> None:
        """Add one that has only been added to, without copying its pieces."""
        self.magnitude += other.magnitude
        self.own_diagonal += other.own_diagonal
        if self._square is not None:
            self._square += other._square
        for index, values in other._borders.items():
            self._borders[index] += values
        self._triplets += other._triplets
        self._products += other._products

    def add(self, other: "Information") -> None:
        self.magnitude += other.magnitude
        self.add_matrix(other.dense() if other.is_dense else other.sparse())

    def add_product(self, groups: list[Sparse], weights: Array, diagonal: Array) -> None:
        """Add A' diag(weights[a, b]) B for each two groups of rows. The sum has this diagonal."""
        self._products.append((groups, weights, diagonal))

    def _multiplied_out(self) -> Iterator[Sparse]:
        for groups, weights, _ in self._products:
            for own, rows in zip(weights, groups, strict=True):
                yield rows.T @ reduce(add, map(scale_rows, groups, own))

    def border(self, index: int) -> Array:
        """A vector to add to in place, which counts towards one row and the same column."""
        return self._borders[index] if self._square is None else self._square[index]

    def add_pairs(self, rows: Array, columns: Array, values: Array) -> None:
        """Add each value at (row, column) and at (column, row)."""
        if self._square is not None:
            np.add.at(self._square.ravel(), rows * np.intp(self.size) + columns, values)
        else:
            self._triplets.append(
                (rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False), values)
            )

    @cached_property
    def _halves(self) -> list[tuple[Any, Any]]:
        """Matrices that add up to `H`, with their transposes. Large pieces are never copied."""
        if self._square is not None:
            return [(half := self._square + np.diag(self.own_diagonal / 2), half.T)]
        every = np.arange(self.size, dtype=np.int32)
        least = max(LEAST_APART, self.size)
        pieces = [own for own in self._triplets if len(own[0]) >= least]
        small = [own for own in self._triplets if len(own[0]) < least]
        small.append((every, every, self.own_diagonal / 2))
        for index, values in self._borders.items():
            used = every[values != 0]
            small.append((used, np.full_like(used, index), values[used]))
        rows, columns, values = (np.concatenate(piece) for piece in zip(*small, strict=True))
        pieces, self._triplets = [*pieces, (rows, columns, values)], []
        halves = (sparse.coo_array((v, (r, c)), shape=(self.size,) * 2) for r, c, v in pieces)
        return [(half, half.T) for half in halves]

    @property
    def _half(self) -> Array | sparse.coo_array:
        first, *others = each = [half for half, _ in self._halves]
        if not others:
            return first
        rows, columns, values = map(
            np.concatenate, zip(*((*h.coords, h.data) for h in each), strict=True)
        )
        return sparse.coo_array((values, (rows, columns)), shape=first.shape)

    def __matmul__(self, vectors: Array) -> Array:
        def product(halves: Sequence[tuple[Any, Any]]) -> Array:
            return reduce(iadd, (own @ vectors for pair in halves for own in pair))

        total = reduce(
            iadd, shared_out(product, self._halves, sum(h.size for h, _ in self._halves))
        )
        for groups, weights, _ in self._products:
            moves = np.einsum("abr,br...->ar...", weights, [own @ vectors for own in groups])
            total += sum(own.T @ move for own, move in zip(groups, moves, strict=True))
        return total

    @cached_property
    def diagonal(self) -> Array:
        own = reduce(add, (half.diagonal() for half, _ in self._halves))
        return sum((own for *_, own in self._products), 2 * own)

    def dense(self) -> Array:
        half = self._half
        whole = half + half.T if isinstance(half, np.ndarray) else symmetrised(half.toarray())
        return reduce(iadd, (own.toarray() for own in self._multiplied_out()), whole)

    def sparse(self) -> Sparse:
        half = sparse.csr_array(self._half)
        return sparse.csr_array(sum(self._multiplied_out(), half + half.T))
