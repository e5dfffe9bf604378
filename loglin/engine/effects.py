"""Gaussian distributions of coefficients: independent, related, correlated, or moving in time."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from loglin.engine.arrays import Array, Sparse, scale_rows, unit_rows
from loglin.engine.families import GAUSSIAN
from loglin.engine.information import Information
from loglin.engine.long_form import SparseDesign
from loglin.engine.part import LinearPredictor, Part
from loglin.engine.penalties import Penalty
from loglin.engine.strata import Strata

# In units of a typical effect's standard error.
SMALLEST_SD, NO_SD, LARGEST_SD = 1e-3, 1e-2, 1e4
FIRST_GUESS = 1.2


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomEffects(Penalty):
    """The distribution of some coefficients, at some values of its own parameters.

    Those are searched for on a scale where 1 is a fair step, and where an SD of 0 is an ordinary
    point about which the criterion is symmetric.

    Attributes:
        members: The coefficients' positions.
        given: Each parameter's value if the user gave it, and NaN otherwise. SDs come first.
        found: All their values.
        at_most: A bound on the SDs that are estimated.
        unit: The SD that the search counts as 1, at a dispersion of 1.
    """

    label: str
    members: Array
    given: Array
    found: Array | None = None
    at_most: float = np.inf
    unit: Any = 1.0
    dispersion: float = 1.0

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """Of its parameters."""

    @property
    @abstractmethod
    def root(self) -> Sparse:
        """What turns the members into independent standard normals."""

    @property
    def pivots(self) -> Array:
        """Their product is the root's determinant."""
        return self.root.diagonal()

    @property
    def values(self) -> Array:
        return self.given if self.found is None else self.found

    @property
    def sd_count(self) -> int:
        return len(self.given)

    @property
    def covariance(self) -> Sparse:
        """Where that is as sparse as the root."""
        return sparse.diags_array(self.pivots**-2.0, format="csr")

    @property
    def start(self) -> Array:
        """A point from which to search."""
        return (FIRST_GUESS * (np.arange(len(self.given)) < self.sd_count))[np.isnan(self.given)]

    def at(self, point: Array, dispersion: float) -> Self:
        every = np.zeros(len(self.given))
        every[np.isnan(self.given)] = point
        own = replace(self, dispersion=dispersion)
        return replace(own, found=np.where(np.isnan(self.given), own._natural(every), self.given))

    def _natural(self, point: Array) -> Array:
        return self._sds(np.sinh(point))

    @property
    def _unit_sd(self) -> Any:
        return np.minimum(self.unit * np.sqrt(self.dispersion), self.at_most / 2)

    def _sds(self, sizes: Array) -> Array:
        sds = self._unit_sd * np.hypot(sizes, SMALLEST_SD)
        return sds if np.isinf(self.at_most) else self.at_most * np.abs(np.sin(sds / self.at_most))

    def turning_point(self, point: Array) -> Array:
        """The nearest place at which each SD turns back."""
        return 0 * point

    def scaled_to(self, information: Array) -> Self:
        """With the unit that suits data with this diagonal of information."""
        columns = np.atleast_2d(self._by_unit(information[self.members]))
        informed = (own[own > 1e-12 * own.max()] for own in columns)
        units = [float(np.median(own)) ** -0.5 if len(own) else 1.0 for own in informed]
        is_felt = columns.max() > 1e-20 * information.max()
        return replace(self, unit=np.array(units) if units[1:] else units[0] if is_felt else 1.0)

    def _by_unit(self, information: Array) -> Array:
        return information

    @property
    def reported(self) -> Array:
        """The values, with 0 for an SD that has shrunk to nothing."""
        least = self._natural(np.full(len(self.given), NO_SD))
        is_none = np.isnan(self.given) & (self.values < least)
        return np.where(is_none & (np.arange(len(least)) < self.sd_count), 0.0, self.values)

    @property
    def is_at_bound(self) -> bool:
        """Whether some SD that was estimated has reached `at_most`."""
        estimated = (self.values * np.isnan(self.given))[: self.sd_count]
        return bool((estimated > 0.9999 * self.at_most).any())

    def part(self, size: int) -> Part:
        scale, shape = float(np.median(np.abs(self.pivots))), (1, len(self.members))
        design = Rooted(self.root @ unit_rows(self.members, size) / scale, shape)
        weights = np.full(shape, self.dispersion * scale**2)
        return Part(LinearPredictor(design), GAUSSIAN, np.zeros(shape), weights, penalty=self)

    def links(self, part: Part) -> Sparse | None:
        design = getattr(part.predictor, "design", None)
        return design.links * part.prior_weights().flat[0] if isinstance(design, Rooted) else None

    def unwhitened(self, values: Array, transposed: bool = False) -> Array:
        return splu(self.root.tocsc()).solve(values, "T" if transposed else "N")


def redrawn(values: Array, effects: Iterable[RandomEffects], rng: np.random.Generator) -> Array:
    """The parameters, with new random effects from their distributions."""
    values = values.copy()
    for each in effects:
        values[each.members] = each.unwhitened(rng.normal(size=len(each.members)))
    return values


class Rooted(SparseDesign):
    """Rows whose Gram matrix is kept, since their weights never change."""

    @cached_property
    def gram(self) -> Sparse:
        if self.matrix.nnz < 100 * self.shape[1]:
            return sparse.csr_array(self.matrix.T @ self.matrix)
        used = unit_rows(np.unique(self.matrix.indices), self.matrix.shape[1])
        dense = (self.matrix @ used.T).toarray()
        return sparse.csr_array(used.T @ sparse.csr_array(dense.T @ dense) @ used)

    @cached_property
    def _pieces(self) -> tuple[Array, sparse.coo_array]:
        return self.gram.diagonal(), sparse.triu(self.gram, 1, "coo")

    @cached_property
    def links(self) -> Sparse:
        return sparse.csr_array(self._pieces[1] + self._pieces[1].T)

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        if np.ptp(weight):
            return super().inform(information, weight, strata)
        (diagonal, upper), each = self._pieces, weight.flat[0]
        information.magnitude += each * diagonal
        information.own_diagonal += each * diagonal
        information.add_pairs(upper.row, upper.col, each * upper.data)


@dataclass(frozen=True, eq=False, kw_only=True)
class Independent(RandomEffects):
    @property
    def names(self) -> list[str]:
        return [self.label]

    @cached_property
    def root(self) -> Sparse:
        return sparse.eye_array(len(self.members), format="csr") / self.values[0]

    def turning_point(self, point: Array) -> Array:
        if np.isinf(self.at_most):
            return 0 * point
        quarter = np.pi / 2 * self.at_most / self._unit_sd
        return np.arcsinh(quarter * np.round(np.sinh(point) / quarter))


@dataclass(frozen=True, eq=False, kw_only=True)
class Related(Independent):
    """A known covariance, times the square of an SD.

    Attributes:
        known: The root at an SD of 1, with its `known_pivots`.
    """

    known: Sparse
    known_pivots: Array

    @cached_property
    def root(self) -> Sparse:
        return self.known / self.values[0]

    @property
    def pivots(self) -> Array:
        return self.known_pivots / self.values[0]

    def _by_unit(self, information: Array) -> Array:
        return information / np.median(self.known_pivots) ** 2


@dataclass(frozen=True, eq=False, kw_only=True)
class Correlated(RandomEffects):
    """Runs of members, one for each level, with SDs and then correlations as parameters."""

    levels: tuple[str, ...]

    @property
    def sd_count(self) -> int:
        return len(self.levels)

    @property
    def _pairs(self) -> tuple[Array, ...]:
        return np.tril_indices(self.sd_count, -1)

    @property
    def names(self) -> list[str]:
        pairs = (f"{self.levels[j]}, {self.levels[i]}" for i, j in zip(*self._pairs, strict=True))
        return [f"{self.label}[{own}]" for own in (*self.levels, *pairs)]

    @property
    def correlations(self) -> Array:
        half = np.eye(self.sd_count) / 2
        half[self._pairs] = self.values[self.sd_count :]
        return half + half.T

    def _natural(self, point: Array) -> Array:
        """The point holds a Cholesky factor, so that a singular covariance is within reach."""
        own = np.where(np.isnan(self.given[: self.sd_count]), np.sinh(point[: self.sd_count]), 1)
        factor = np.diag(own)
        factor[self._pairs] = np.sinh(point[self.sd_count :])
        sizes = np.linalg.norm(factor, axis=1)
        factor /= np.hypot(sizes, SMALLEST_SD)[:, None]
        return np.r_[self._sds(sizes), (factor @ factor.T)[self._pairs] * (1 - 1e-8)]

    def _by_unit(self, information: Array) -> Array:
        return information.reshape(-1, self.sd_count).T

    def _repeated(self, block: Array) -> Sparse:
        return sparse.kron(sparse.eye_array(len(self.members) // len(block)), block, "csr")

    @cached_property
    def root(self) -> Sparse:
        inverse = np.tril(linalg.inv(linalg.cholesky(self.correlations, lower=True)))
        return self._repeated(inverse / self.values[: self.sd_count])

    @property
    def covariance(self) -> Sparse:
        sds = self.values[: self.sd_count]
        return self._repeated(self.correlations * sds * sds[:, None])


@dataclass(frozen=True, eq=False, kw_only=True)
class Timed(RandomEffects):
    """A Markov process for each unit, with a member at each of its knots.

    After those comes a member for each unit that no datum touches. It stands for what the knots
    leave unknown at any other time, so that errors there need no special treatment.

    Attributes:
        owners: Each knot's unit, in order, with at least one for every unit.
        times: Each knot's time, in order within its unit; -inf if the unit has not begun.
        year: The length of the time for which SDs are stated.
        whole: The time that the data span.
    """

    owners: Array
    times: Array
    year: float
    whole: float
    looks_back: ClassVar[bool]

    @abstractmethod
    def transition(self, gaps: Array) -> tuple[Array, Array]:
        """The share of a value that lasts over each gap, and the variance added, over `sd`²."""

    @property
    @abstractmethod
    def sds(self) -> tuple[float, float]:
        """That of a first value, and that in which `transition` is measured."""

    @cached_property
    def _later(self) -> Array:
        return 1 + np.flatnonzero(np.diff(self.owners) == 0)

    @property
    def moves(self) -> bool:
        return bool(len(self._later))

    @cached_property
    def _span(self) -> float:
        """The typical time for which a unit is seen."""
        spans = np.bincount(self.owners[self._later], self._gaps, 1)
        return float(np.median(spans[spans > 0])) if spans.any() else self.whole / 2

    @property
    def _gaps(self) -> Array:
        return self.times[self._later] - self.times[self._later - 1]

    def _by_unit(self, information: Array) -> Array:
        return np.bincount(self.owners, information[: len(self.owners)])

    @cached_property
    def root(self) -> Sparse:
        (first, sd), (kept, added), size = self.sds, self.transition(self._gaps), len(self.members)
        sds = np.where(np.arange(size) < len(self.owners), first, sd)
        sds[self._later] = sd * np.sqrt(added)
        carried = sparse.csr_array((kept, (self._later, self._later - 1)), shape=(size, size))
        return scale_rows(sparse.eye_array(size, format="csr") - carried, 1 / sds)

    @cached_property
    def _keys(self) -> tuple[Array, Array]:
        moments, rank = np.unique(self.times, return_inverse=True)
        return moments, self.owners * np.int64(len(moments) + 1) + rank

    def read(self, units: Array, times: Array) -> list[tuple[Array, Array | None]]:
        """Units' values at some times, as the members that make them up and their weights."""
        moments, keys = self._keys
        if moments[-1] == -np.inf:
            return [(units, None)]
        wanted = units * np.int64(len(moments) + 1) + moments.searchsorted(times, "right")
        right = keys.searchsorted(wanted)
        has_left = (right > 0) & (self.owners[right - 1] == units)
        left = np.where(has_left, right - 1, right)
        since = np.nan_to_num(times - self.times[left], posinf=0.0)
        if not since.any():
            return [(left, None)]
        has_right = has_left & (since > 0) & (np.append(self.owners, -1)[right] == units)
        right = np.where(has_right, right, left)
        kept, added = self.transition(np.where(has_left | self.looks_back, np.abs(since), 0))
        goes_on, more = self.transition(np.where(has_right, self.times[right] - times, self.year))
        pull = has_right * added * goes_on / (more + added * goes_on**2)
        rest = 1 - pull * goes_on
        weights = kept * rest, pull, np.sqrt(added * rest)
        found = zip((left, right, len(self.owners) + units), weights, strict=True)
        return [(members, own) for members, own in found if members is left or own.any()]


@dataclass(frozen=True, eq=False, kw_only=True)
class Walk(Timed):
    looks_back = False

    @property
    def names(self) -> list[str]:
        return [f"{self.label} start", f"{self.label} step"]

    @property
    def sds(self) -> tuple[float, float]:
        return self.values[0], self.values[1]

    def transition(self, gaps: Array) -> tuple[Array, Array]:
        return np.ones(len(gaps)), gaps / self.year

    def _natural(self, point: Array) -> Array:
        return self._sds(np.sinh(point)) * [1, np.sqrt(self.year / self._span)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Reverting(Timed):
    """An Ornstein-Uhlenbeck process: its stationary SD, and its half-life."""

    looks_back = True

    @property
    def sd_count(self) -> int:
        return 1

    @property
    def names(self) -> list[str]:
        return [self.label, f"{self.label} half_life"]

    @property
    def sds(self) -> tuple[float, float]:
        return self.values[0], self.values[0]

    def transition(self, gaps: Array) -> tuple[Array, Array]:
        decay = np.log(2) * gaps / self.values[1]
        return np.exp(-decay), -np.expm1(-2 * decay)

    def _natural(self, point: Array) -> Array:
        # Past these bounds the effects are as good as independent, or constant.
        return np.r_[self._sds(np.sinh(point[:1])), self._span / 4 * 1e4 ** np.tanh(point[1] / 9)]
