"""One batch of observations, and its fit at given coefficients with the strata profiled out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from loglin.engine.arrays import (
    EPSILON,
    ROUNDING,
    Array,
    Sparse,
    clean_difference,
    has_entries,
    ratio,
    scale_rows,
)
from loglin.engine.designs import Design
from loglin.engine.factored import FactoredDesign
from loglin.engine.families import Family, Pointwise, is_log_linear
from loglin.engine.information import Information
from loglin.engine.leads import Contribution, Leads
from loglin.engine.strata import BlockStrata, Strata

if TYPE_CHECKING:
    from loglin.engine.penalties import Penalty

# Its exponential is 0, and unlike -inf it can be multiplied by a zero count.
LOG_OF_NOTHING = -1e100


class Predictor(Protocol):
    @property
    def is_linear(self) -> bool: ...

    @property
    def has_remote_covariate(self) -> bool:
        """Whether some covariate varies little beside its size, as a timestamp does."""

    def at(self, coefficients: Array) -> tuple[Array, Design]:
        """The value, offset included, as a new array of outcomes by rows; and its Jacobian."""


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    design: Design
    offset: Array | None = None
    has_remote_covariate: bool = False
    is_linear = True

    def at(self, coefficients: Array) -> tuple[Array, Design]:
        value = self.design.apply(coefficients)
        if self.offset is not None:
            value += self.offset
        return value, self.design


class Local(NamedTuple):
    """A part's fit at some coefficients, prior weights included.

    Attributes:
        score: The derivative of each cell's log-likelihood in its predictor.
        weight: The working weights.
        eliminated: Gives each stratum's parameter, which few callers want.
        lightest: A bound below the working weights of the live cells.
        heaviest: The weight beside which those count as light.
    """

    design: Design
    mean: Array
    deviance: float
    score: Array
    weight: Array
    eliminated: Callable[[], Array]
    lightest: float = np.inf
    heaviest: float = 0.0


@dataclass(frozen=True, eq=False)
class Part:
    """Observations as an array of outcomes by rows. No stratum spans two parts.

    Attributes:
        dropped: The cells that an infinite estimate fits exactly.
        penalty: Whose pseudo-observations these are, if they are not data.
        trials: Of successes and failures, whose weight is this times the row's own.
        barrier: The weight of a log barrier that keeps each predictor off the family's walls.
        is_steep: Whether some rows of the design may dwarf the others.
        certain: The cells that a line puts on a wall whatever its slope, as it does the origin.
    """

    predictor: Predictor
    family: Family
    y: Array
    weights: Array | None = None
    strata: Strata | None = None
    dropped: Array | None = None
    penalty: "Penalty | None" = None
    barrier: float = 0.0
    trials: Array | None = None
    is_steep: bool = False
    certain: Array | None = None
    is_scored: ClassVar[bool] = False

    def without(self, cells: Array) -> "Part":
        if not cells.any():
            return self
        return replace(self, dropped=cells if self.dropped is None else cells | self.dropped)

    def with_certain_cells(self) -> "Part":
        predictor = self.predictor
        if not (self.family.walls and isinstance(predictor, LinearPredictor)) or self.strata:
            return self
        fixed = np.zeros(self.y.shape) + (0 if predictor.offset is None else predictor.offset)
        is_moved = has_entries(predictor.design.rows()).reshape(fixed.shape)
        with np.errstate(all="ignore"):
            return replace(
                self, certain=_is_certain(self.family.at(self.y, fixed), self.y) & ~is_moved
            )

    def evenly_weighted(self) -> "Part":
        return EvenPart(
            self.predictor,
            self.family,
            self.y,
            self.weights,
            self.strata,
            is_steep=self.is_steep,
        )

    def with_barrier(self, weight: float) -> "Part":
        return replace(self, barrier=weight) if self.family.walls else self

    def with_predictor(self, wrap: Callable[[Predictor], Predictor]) -> "Part":
        return replace(self, predictor=wrap(self.predictor))

    @property
    def is_data(self) -> bool:
        return self.penalty is None

    @property
    def size(self) -> int:
        return self.y.size

    @property
    def is_linear(self) -> bool:
        return self.predictor.is_linear

    @property
    def has_remote_covariate(self) -> bool:
        return self.predictor.has_remote_covariate

    @cached_property
    def unit(self) -> float:
        """A change in the predictor that matters: 1, unless it has the response's units."""
        family = self.family
        if family.link.means != (-np.inf, np.inf) and np.isinf(family.predictor_range).all():
            return 1.0
        return float(np.median(np.abs(family.link.link(family.starting_mean(self.y))))) or 1.0

    def prior_weights(self) -> Array:
        return np.ones(self.y.shape) if self.weights is None else self.weights

    @cached_property
    def escape(self) -> Array:
        """-1 or 1 where a predictor of that infinity is best whatever the other cells hold."""
        return self.family.escape(self.y) * (not self.family.saturates)

    @cached_property
    def stratum_escape(self) -> Array:
        """-1 or 1 for strata whose own parameter is infinite, as when all counts are 0."""
        assert self.strata
        if self.is_multinomial and self.weights is None:
            return np.where(self._totals == 0, -1.0, 0.0)
        counted = self.prior_weights() > 0
        cells = self.strata.sum(counted)
        return np.trunc(ratio(self.strata.sum(self.escape * counted), cells))

    @cached_property
    def live(self) -> Array:
        """The cells that inform the finite coefficients."""
        live = np.ones(self.y.shape, dtype=bool) if self.weights is None else self.weights > 0
        if self.strata:
            live &= self.strata.spread(self.stratum_escape == 0)
        if self.certain is not None:
            live &= ~self.certain
        return live if self.dropped is None else live & ~self.dropped

    @cached_property
    def magnitude(self) -> float:
        """The size of the terms that cancel in the deviance and the score."""
        if is_log_linear(self.family):
            return float(self._counts.sum(dtype=float))
        mean = self.family.starting_mean(self.y)
        return float(np.sum(self.prior_weights() * mean**2 / self.family.variance(mean)))

    @property
    def is_multinomial(self) -> bool:
        return self.strata is not None and is_log_linear(self.family)

    def at(self, coefficients: Array) -> Local:
        with np.errstate(all="ignore"):
            eta, design = self.predictor.at(coefficients)
            fit = self._multinomial if self.is_multinomial else self._general
            return fit(eta, design)

    def add_to(
        self, coefficients: Array, score: Array, information: Information | None
    ) -> Contribution:
        """Add its score and any information, unless its deviance is not finite."""
        with np.errstate(all="ignore"):
            if self._leads and (found := self._leads.add_to(coefficients, score, information)):
                return found
            local = self.at(coefficients)
            if np.isfinite(local.deviance):
                score += local.design.transpose_apply(local.score)
                if information:
                    local.design.inform(information, local.weight, self.strata)
        return Contribution(local.deviance, local.lightest, local.heaviest)

    @cached_property
    def _leads(self) -> Leads | None:
        predictor, design = self.predictor, getattr(self.predictor, "design", None)
        is_plain = type(self) is Part and self.is_multinomial and self.weights is None
        is_pair = (
            isinstance(self.strata, BlockStrata) and len(self.y) == 2 * len(self.strata.blocks) == 2
        )
        if not (is_plain and is_pair and isinstance(predictor, LinearPredictor)):
            return None
        if not isinstance(design, FactoredDesign) or predictor.has_remote_covariate:
            return None
        slots = [(own, float(own.loading[0, 0] - own.loading[-1, 0])) for own in design.slots]
        offset = None if predictor.offset is None else predictor.offset[0] - predictor.offset[-1]
        counts = self.y if self.dropped is None else self.y * ~self.dropped.any(axis=0)
        return Leads(slots, offset, counts, self.saturated, self._weight_range)

    @cached_property
    def _counts(self) -> Array:
        return self.y if self.weights is None else self.y * self.weights

    @cached_property
    def _totals(self) -> Array:
        assert self.strata
        return self.strata.sum(self._counts)

    @cached_property
    def _weight_range(self) -> tuple[float, float]:
        """Bounds on a multinomial cell's weight, over its odds against its stratum's likeliest."""
        totals = self._totals
        least, most = totals.min(where=totals > 0, initial=np.inf), totals.max(initial=0)
        if self.weights is not None and most:
            least *= self.weights.min(where=self.weights > 0, initial=np.inf) / self.weights.max()
        return least, most

    @cached_property
    def saturated(self) -> float:
        """The multinomial log-likelihood of the observed proportions."""
        if self.y.dtype.kind == "u":
            many = self.y > 1
            cells = float(self._counts[many] @ np.log(self.y[many], dtype=float))
        else:
            cells = float(np.vdot(self._counts, np.log(np.maximum(self.y, 1e-300))))
        totals = self._totals[self._totals != 1]
        return float(cells - xlogy(totals, totals).sum())

    def _multinomial(self, eta: Array, design: Design) -> Local:
        """With a log link the strata have a closed form: they share out their totals."""
        strata, counts = self.strata, self._counts.astype(float)
        assert strata
        if self.dropped is not None:
            eta[self.dropped] = LOG_OF_NOTHING
        if not self.is_linear:
            np.maximum(eta, LOG_OF_NOTHING, out=eta)
        top = strata.max(eta)
        strata.update(np.subtract, eta, top)
        kernel = np.vdot(counts, eta)
        mean = np.exp(eta, out=eta)
        is_whole = self.dropped is None and self.weights is None
        faintest = mean.min() if is_whole else mean.min(where=self.live, initial=1)
        sums = strata.sum(mean if self.weights is None else mean * self.weights)
        sums[sums == 0] = 1
        strata.update(np.multiply, mean, self._totals / sums)
        logs = np.log(sums, out=sums)
        deviance = 2 * (self.saturated - kernel + self._totals @ logs)
        weight = mean if self.weights is None else mean * self.weights
        score = np.subtract(counts, weight, out=counts)
        least, most = self._weight_range
        return Local(
            design,
            mean,
            deviance,
            score,
            weight,
            lambda: np.log(self._totals) - logs - top,
            least * faintest if most else np.inf,
            most,
        )

    def _general(self, eta: Array, design: Design) -> Local:
        eliminated = np.zeros(0)
        if self.strata:
            eliminated = self._profile(self.strata, eta)
            eta = eta + self.strata.spread(eliminated)
        point = self.family.at(self.y, eta)
        if self.barrier:
            point = self._behind_barrier(point, eta)
        weights, mean = self.prior_weights(), point.mean
        informs = self.live
        if not (self.is_linear or np.isfinite(point.deviance.sum())):
            informs = informs & ~_is_certain(point, self.y)
        deviance, score, weight = (np.where(informs, weights * x, 0) for x in point[1:])
        if not self.live.all():
            exact = ~self.live & (weights > 0)
            mean = np.where(exact, np.clip(self.y, *self.family.mean_range), mean)
        lightest, heaviest = weight.min(where=informs, initial=np.inf), weight.max(initial=0)
        if self.escape.any():
            # Where every cell is vanishing, none is light beside another.
            heaviest = max(heaviest, self.magnitude / self.size)
        return Local(
            design, mean, deviance.sum(), score, weight, eliminated.copy, lightest, heaviest
        )

    def certain_at(self, coefficients: Array, earlier: Array | None = None) -> Array:
        """The live cells that say nothing, since a curve leaves them only one response.

        With the `earlier` coefficients of a limit, those too that its way takes to that response.
        """
        if self.is_linear or self.is_scored or not self.is_data:
            return np.zeros(0, dtype=bool)
        with np.errstate(all="ignore"):
            eta, variance = self.predictor.at(coefficients)[0], self.family.variance
            point = self.family.at(self.y, np.where(np.isinf(eta), eta, 1) if self.strata else eta)
            is_certain = _is_certain(point, self.y)
            if earlier is not None:
                now, before = (variance(self.at(at).mean) for at in (coefficients, earlier))
                usual = variance(self.family.starting_mean(self.y)).mean()
                is_certain |= (variance(self.y) == 0) & (now <= np.minimum(before, usual) * 1e-6)
        return self.live & is_certain

    def _behind_barrier(self, point: Pointwise, eta: Array) -> Pointwise:
        """With the observed information, since the expected one is infinite at a wall."""
        gaps = eta - np.reshape(self.family.walls, (-1, 1, 1))
        weight = np.fmax(self.curvature(eta), 1e-3 * point.weight)
        return Pointwise(
            point.mean,
            point.deviance + 2 * self.barrier * np.log1p(self.unit / np.abs(gaps)).sum(axis=0),
            point.score + self.barrier * (1 / gaps - 1 / (gaps + np.sign(gaps) * self.unit)).sum(0),
            weight + self.barrier * (gaps**-2.0).sum(axis=0),
        )

    def curvature(self, eta: Array) -> Array:
        """Minus the slope of each cell's score, at unit prior weight."""
        gaps = np.abs(eta - np.reshape(self.family.walls, (-1, 1, 1)))
        step = 1e-5 * gaps.min(axis=0, initial=self.unit)
        below, above = (self.family.at(self.y, eta + change).score for change in (-step, step))
        return (below - above) / (2 * step)

    def _profile(self, strata: Strata, eta: Array) -> Array:
        """Solve every stratum's score equation at once, by secant steps within a bracket."""
        family, live = self.family, self.live & ~np.isinf(eta)
        eta = np.where(np.isinf(eta), 0, eta)
        weights = self.prior_weights() * live
        low = family.predictor_range[0] + strata.max(np.where(live, -eta, -1e300))
        high = family.predictor_range[1] - strata.max(np.where(live, eta, -1e300))
        target = family.link.link(strata.mean(family.starting_mean(self.y), weights))
        target[strata.sum(weights) == 0] = 0
        reach = strata.mean(np.abs(eta), weights) + np.abs(target)
        level = target - strata.mean(eta, weights)
        inside = np.where(np.isfinite(low), low + np.abs(target), high - np.abs(target))
        inside = np.where(np.isfinite(high - low), (low + high) / 2, inside)
        level = np.where((low < level) & (level < high), level, inside)
        last_level = last_score = np.full(strata.size, np.nan)
        for _ in range(200):
            point = family.at(self.y, eta + strata.spread(level))
            score, slope = (strata.sum(np.where(live, weights * x, 0)) for x in point[2:])
            secant = (last_score - score) / (level - last_level)
            step = score / np.maximum(np.where(secant > slope / 100, secant, slope), 1e-300)
            moving = np.abs(step) > 4 * EPSILON * (reach + np.abs(level) + np.isinf(low - high))
            moving &= high - low > 4 * EPSILON * (reach + np.abs(level))
            if not moving.any():
                break
            low, high = np.where(score > 0, level, low), np.where(score < 0, level, high)
            last_level, last_score = level, score
            furthest = 2 + reach + np.abs(level)
            trial = level + np.clip(step, -furthest, furthest)
            trial = np.where((low < trial) & (trial < high), trial, (low + high) / 2)
            level = np.where(moving, trial, level)
        return level

    def pearson(self, local: Local) -> Array:
        """Each cell's squared Pearson residual."""
        if not self.family.saturates:
            return ratio(local.score**2, local.weight)
        # On a plateau the score and the weight underflow, but the residual remains.
        squares = self.prior_weights() * self.live * (self.y - local.mean) ** 2
        return ratio(squares, self.family.variance(local.mean))

    def centred_rows(self, local: Local) -> Sparse:
        """The design, less each stratum's weighted mean row."""
        rows = local.design.rows()
        if not self.strata:
            return rows
        sums = sparse.csr_array(self.strata.indicator(local.weight) @ rows)
        means = scale_rows(sums, ratio(np.ones(1), self.strata.sum(local.weight)))
        return rows - means[self.strata.codes()]

    def weighted_rows(self, local: Local) -> Sparse:
        """Those of least squares on cells of variance 1."""
        return scale_rows(self.centred_rows(local), np.sqrt(local.weight.ravel()))

    def anchored_rows(self, local: Local, cells: Array) -> tuple[Sparse, Array]:
        """Some cells' rows, less that of their stratum's heaviest live cell; and which have one.

        Unlike centring, that cancels exactly, and leaves out the one score that rounding spoils.
        """
        rows = local.design.rows(cells)
        if not self.strata:
            return rows, np.ones(len(cells), dtype=bool)
        codes, anchor = self.strata.codes(), np.full(self.strata.size, -1)
        is_heaviest = local.weight == self.strata.spread(self.strata.max(local.weight))
        candidates = np.flatnonzero(is_heaviest & self.live)
        anchor[codes[candidates]] = candidates
        anchor = anchor[codes[cells]]
        anchors = scale_rows(local.design.rows(np.where(anchor < 0, cells, anchor)), anchor >= 0)
        noise = ROUNDING if self.is_linear else 1e-10
        return clean_difference(rows, anchors, noise), anchor >= 0

    def steepness(self, design: Design) -> Array | float:
        """From 1 up: by how much a cell's row is longer, squared, than a usual one may be."""
        if not self.is_steep:
            return 1.0
        lengths = design.rows().power(2).sum(axis=1).reshape(self.y.shape)
        usual = np.median(lengths[lengths > 0]) if lengths.any() else 1.0
        return np.maximum(lengths / (100 * usual), 1)

    def centre(self, cells: Array, weight: Array) -> Array:
        """What is left of a change in the predictor once the strata have adjusted."""
        return self.strata.centre(cells, weight) if self.strata else cells


def _is_certain(point: Pointwise, y: Array) -> Array:
    """Where a mean is on the end of its range, as at a dose of 0, and the response is there too."""
    return (point.mean == y) & ~np.isfinite(point.deviance)


class EvenPart(Part):
    """A part in which every observed cell has the same working weight, however well it fits."""

    def at(self, coefficients: Array) -> Local:
        with np.errstate(all="ignore"):
            design = self.predictor.at(coefficients)[1]
        nothing, weight = np.zeros(self.y.shape), self.live.astype(float)
        if self.strata and self.dropped is not None and not self.is_linear:
            # A stratum's last cell says nothing, but a steep one would drown others in rounding.
            weight *= self.strata.spread(self.strata.sum(weight)) > 1
        weight /= self.steepness(design)
        return Local(design, nothing, 0.0, nothing, weight, np.zeros(0).copy)
