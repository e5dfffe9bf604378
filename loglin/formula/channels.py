"""The few quantities through which a row's random effects act, such as a lead."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from scipy import linalg, sparse
from scipy.special import roots_hermitenorm

from loglin.engine.arrays import Array, Sparse
from loglin.engine.part import Predictor
from loglin.engine.slots import Slot
from loglin.formula.factors import Factor, Inputs
from loglin.formula.tree import Linear, Sum

# The key of each row's number, among the rows that have channels of their own.
ROW = "\0row"
# Nodes on each axis of a normal average, by the number of axes.
NODES = {1: 24, 2: 10, 3: 5, 4: 3, 5: 3}
FINE_NODES = {1: 200, 2: 80, 3: 20, 4: 7, 5: 5}
# A random term, and the first of its columns that has some loading.
Source = tuple[Linear, int]
# Gives predictors whose changes are all that a row's likelihood can feel.
Probe = Callable[["Channels", Inputs], Sequence[tuple[Predictor, Sequence[slice]]]]


@dataclass(frozen=True, eq=False)
class Shift(Factor):
    """Stands in for a random term, with parameters of each row's own."""

    term: Linear
    columns: tuple[tuple[int, int], ...]
    count: int

    def names(self, reduced: bool) -> list[str]:
        return []

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        loadings, first = _loadings(self.term, inputs), inputs.by_row[ROW] * self.count
        return [Slot(first + channel, None, loadings[k]) for k, channel in self.columns]


def _key(term: Linear) -> tuple[object, ...]:
    """A model's trees each have their own copy of a term."""
    return term.span, term.factors, term.random and term.random.spare


def _loadings(term: Linear, inputs: Inputs) -> list[Array]:
    assert term.random
    return term.random.loadings(term.factors, inputs)


@dataclass(frozen=True, eq=False)
class Channels:
    """Each distinct loading of each random term is a source, and channels combine those.

    Attributes:
        weights: Channels by sources: what each source adds to each channel.
        pivots: The source that carries each channel.
        size: The number of ordinary parameters, after which come the rows' channels.
    """

    sources: list[Source]
    weights: Array
    pivots: Array
    size: int

    @classmethod
    def of(cls, tree: Sum, inputs: Inputs, values: Array, probe: Probe) -> "Channels":
        """Sources are merged where, in every row, only some combination of them matters."""
        terms = {_key(term): term for term in tree.every_linear if term.random}.values()
        sources = [(term, k) for term in terms for k in _distinct(_loadings(term, inputs))]
        each = cls(sources, np.eye(len(sources)), np.arange(len(sources)), len(values))
        inputs = numbered_rows(inputs if tree.nonlinear else inputs.take(slice(1)))
        rng, gram = np.random.default_rng(0), np.zeros((len(sources),) * 2)
        at = np.r_[
            values + rng.normal(0, 1e-2, len(values)), rng.normal(0, 0.1, each.width(inputs))
        ]
        for predictor, blocks in probe(each, inputs):
            with np.errstate(all="ignore"):
                design = predictor.at(at)[1]
                slopes = np.nan_to_num([design.apply(own) for own in each.units(inputs)])
            for block in blocks:
                slopes[:, block] -= slopes[:, block].mean(axis=1, keepdims=True)
            flat = slopes.reshape(len(sources), -1)
            gram += flat @ flat.T / ((flat**2).sum() or 1)
        triangle, order = linalg.qr(gram, mode="r", pivoting=True)
        rank = max(int((np.abs(triangle.diagonal()) > 1e-12).sum()), 1)
        pivots = np.sort(order[:rank])
        weights = np.linalg.pinv(gram[np.ix_(pivots, pivots)]) @ gram[pivots]
        return cls(sources, weights.round(11), pivots, len(values))

    def __len__(self) -> int:
        return len(self.pivots)

    def width(self, inputs: Inputs) -> int:
        return len(self) * inputs.rows

    def units(self, inputs: Inputs) -> Iterator[Array]:
        """For each channel, the change in the coefficients that raises it by 1 in every row."""
        for unit in np.eye(len(self)):
            yield np.r_[np.zeros(self.size), np.tile(unit, inputs.rows)]

    def opened(self, term: Linear) -> Linear:
        """For `Sum.mapped`: a random term gives way to the channels that it carries."""
        if not term.random:
            return term
        carried = enumerate(self.sources[pivot] for pivot in self.pivots)
        columns = tuple((k, channel) for channel, (own, k) in carried if _key(own) == _key(term))
        factor = Shift(term, columns, len(self))
        return Linear(term.label, ((factor, False),), range(self.size, self.size))

    def slots(self, inputs: Inputs) -> Iterator[tuple[Slot, Array]]:
        """Those of the random effects, each with what it adds to the channels."""
        for (term, k), weights in zip(self.sources, self.weights.T, strict=True):
            loading = _loadings(term, inputs)[k]
            for slot in term.slots(inputs):
                if np.array_equal(slot.loading, loading):
                    yield slot, weights

    def rows(self, inputs: Inputs) -> list[Sparse]:
        """Each channel as a linear function of the parameters."""
        slots, weights = zip(*self.slots(inputs), strict=True)
        index = np.column_stack([np.broadcast_to(slot.index, inputs.rows) for slot in slots])
        values = np.column_stack([values_of(slot, inputs.rows) for slot in slots])
        places = np.arange(inputs.rows).repeat(len(slots)), index.ravel()
        shape = inputs.rows, self.size
        found = [
            sparse.csr_array(((values * own).ravel(), places), shape) for own in np.array(weights).T
        ]
        for each in found:
            each.eliminate_zeros()
        return found

    def spread(
        self, inputs: Inputs, values: Array, variances: Callable[[Sparse], Array]
    ) -> Iterator[tuple[float, Array]]:
        """Weights and coefficients, over which a sum averages over the effects' uncertainty."""
        for weight, point in around(*self.moments(inputs, values, variances)):
            yield weight, np.r_[values, point.ravel()]

    def moments(
        self, inputs: Inputs, values: Array, variances: Callable[[Sparse], Array]
    ) -> tuple[Array, Array]:
        """By row: the channels' means and covariance."""
        rows, count = self.rows(inputs), len(self)
        covariance = np.zeros((inputs.rows, count, count))
        for i, j in zip(*np.tril_indices(count), strict=True):
            covariance[:, i, j] = variances(rows[i] if i == j else rows[i] + rows[j])
        own = np.einsum("rii->ri", covariance).copy()
        is_across = np.tri(count, k=-1)
        covariance = np.where(
            is_across, (covariance - own[:, None] - own[..., None]) / 2, covariance
        )
        return np.array([own @ values for own in rows]).T, covariance

    def loadings(self, inputs: Inputs) -> list[Array]:
        return [
            _loadings(term, inputs)[k] for term, k in map(self.sources.__getitem__, self.pivots)
        ]


def around(
    means: Array, covariances: Array, most: int | None = None, is_fine: bool = False
) -> Iterator[tuple[float, Array]]:
    """Weights and points, rows by channels, for an average over each row's normal distribution."""
    count, roots = means.shape[1], normal_root(covariances)
    nodes = normal_nodes(count, most and min(most, NODES.get(count, most)))
    if is_fine:
        nodes = normal_nodes(count, FINE_NODES.get(count))
    return ((w, means + (roots * node).sum(axis=2)) for node, w in zip(*nodes, strict=True))


def normal_root(covariances: Array) -> Array:
    """With the largest axes first, where quasi-random points are the most even."""
    if covariances.shape[-1] == 1:
        return np.sqrt(covariances.clip(0))
    sizes, axes = np.linalg.eigh(covariances)
    return (axes * np.sqrt(sizes.clip(0))[..., None, :])[..., ::-1]


def values_of(slot: Slot, rows: int) -> Array:
    return np.broadcast_to(1.0 if slot.value is None else slot.value, rows)


def numbered_rows(inputs: Inputs) -> Inputs:
    return replace(inputs, by_row=inputs.by_row | {ROW: np.arange(inputs.rows)})


def _distinct(loadings: list[Array]) -> list[int]:
    firsts = {own.tobytes(): k for k, own in reversed(list(enumerate(loadings))) if own.any()}
    return sorted(firsts.values())


@cache
def normal_nodes(axes: int, count: int | None = None) -> tuple[Array, Array]:
    """Gauss-Hermite's, for a standard normal; with many axes, a point each way along each."""
    if axes not in NODES:
        return np.sqrt(axes) * np.r_[np.eye(axes), -np.eye(axes)], np.full(2 * axes, 0.5 / axes)
    nodes, weights = roots_hermitenorm(count or NODES[axes])
    grid = np.array(list(product(range(len(nodes)), repeat=axes)))
    weights = (weights / weights.sum())[grid].prod(axis=1)
    kept = weights > 1e-12 * (count is None or count >= NODES[axes] + 2)
    return nodes[grid[kept]], weights[kept] / weights[kept].sum()
