"""Response distributions: a variance function, a deviance and a link."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logit, xlogy

from loglin.engine.arrays import Array
from loglin.engine.links import LINKS, POSITIVE, UNIT, Curve, Link, find_link
from loglin.errors import ModelError

# The square of anything smaller underflows.
SMALLEST_MEAN = 1e-150


class Pointwise(NamedTuple):
    """Each observation's share of the fit, at unit prior weight."""

    mean: Array
    deviance: Array
    score: Array
    weight: Array


@dataclass(frozen=True)
class Family:
    """A response distribution, or a quasi-likelihood.

    Attributes:
        name: Its name in a summary.
        variance: The variance at unit dispersion, given the mean.
        deviance: Each observation's deviance, given `y` and the mean.
        link: The link function, or its name.
        support: The interval in which the mean lies.
        reaches_bounds: Whether a response may equal an end of `support`.
        dispersion: Its known value, or None to estimate it from Pearson's statistic.
        loglik: The log-likelihood, given `y`, the means, the prior weights and the deviance.
        sample: Draws responses, given a generator, the means and each one's dispersion over weight.
        symmetric: Whether nothing changes when `y` and the mean are both taken from 1.
    """

    name: str
    variance: Curve
    deviance: Callable[[Array, Array], Array]
    link: Link = LINKS["identity"]
    support: tuple[float, float] = (-np.inf, np.inf)
    reaches_bounds: bool = True
    dispersion: float | None = None
    loglik: Callable[[Array, Array, Array, float], float] | None = None
    sample: Callable[[np.random.Generator, Array, Array], Array] | None = None
    symmetric: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "link", find_link(self.link))

    @cached_property
    def mean_range(self) -> tuple[float, float]:
        return max(self.support[0], self.link.means[0]), min(self.support[1], self.link.means[1])

    @cached_property
    def predictor_range(self) -> tuple[float, float]:
        with np.errstate(all="ignore"):
            low, high = np.sort(self.link.link(np.array(self.mean_range)))
        return (low, high) if low < high else (-np.inf, np.inf)

    @cached_property
    def walls(self) -> tuple[float, ...]:
        """The finite ends of the predictor's range at which an estimate can lie."""
        reached = []
        for end, inward in zip(self.predictor_range, (1, -1), strict=True):
            if np.isfinite(end):
                with np.errstate(all="ignore"):
                    means = self.link.inverse(end + inward * np.array([[1e-7], [1e-14]]))
                    near, nearer = self._deviances(self._examples(self.support), means)
                    reached += [end] * bool((np.abs(near - nearer) < 1e-4).any())
        return tuple(reached)

    @cached_property
    def saturates(self) -> bool:
        """Whether an infinite predictor can fit any response, as with a Gaussian and a log link."""
        with np.errstate(all="ignore"):
            ends = np.array([end for end in self.predictor_range if np.isinf(end)])
            typical = np.median(self._examples(self.support))[None]
            return bool(
                np.isfinite(self._deviances(typical, self.link.inverse(ends[:, None]))).any()
            )

    @cached_property
    def is_bounded(self) -> bool:
        """Whether the deviance has a floor. Wedderburn's falls for ever at a response of 0."""
        ends = np.array([end for end in self.support if np.isfinite(end) and self.reaches_bounds])
        with np.errstate(all="ignore"):
            means = ends + np.where(ends == self.support[0], 1e-12, -1e-12)
            return not (self.deviance(ends, means) < -1e-6).any()

    @cached_property
    def is_concave(self) -> bool:
        """Whether the log-likelihood is concave in the predictor, and so has one maximum."""
        with np.errstate(all="ignore"):
            eta = np.sort(self.link.link(self._examples(self.mean_range, ends=False)))
            y, eta = np.broadcast_arrays(self._examples(self.support), eta[:, None])
            score = self.at(y, eta).score
        return not (np.diff(score, axis=0) > 1e-9 * np.abs(score[1:])).any()

    @cached_property
    def constant_weight(self) -> float | None:
        """An observation's working weight, if that is the same whatever its mean."""
        with np.errstate(all="ignore"):
            means = self._examples(self.mean_range, ends=False)
            weights = self.at(means, self.link.link(means)).weight
        return float(np.median(weights)) if np.allclose(weights, weights[0], 1e-9, 0) else None

    @cached_property
    def is_canonical(self) -> bool:
        """Whether the observed information of a linear predictor is the expected one."""
        with np.errstate(all="ignore"):
            means = self._examples(self.mean_range, ends=False)
            gains = self.link.slope(self.link.link(means)) / self.variance(means)
        return bool(np.allclose(gains, gains[0], 1e-9, 0))

    def _deviances(self, y: Array, means: Array) -> Array:
        return self.deviance(*np.broadcast_arrays(y, means))

    def _examples(self, interval: tuple[float, float], ends: bool = True) -> Array:
        """Values across an interval, on which a user's own family can be examined too."""
        (low, high), sizes = interval, np.geomspace(0.01, 100, 15)
        if np.isfinite(high - low):
            values = low + (high - low) * sizes / (1 + sizes)
        elif np.isfinite(interval).any():
            values = low + sizes if np.isfinite(low) else high - sizes
        else:
            values = np.r_[-sizes[1:], sizes]
        bounds = [end for end in interval if np.isfinite(end) and ends and self.reaches_bounds]
        return np.r_[values, bounds]

    def admits(self, y: Array) -> Array:
        low, high = self.support
        return (low <= y) & (y <= high) if self.reaches_bounds else (low < y) & (y < high)

    def escape(self, y: Array) -> Array:
        """-1 or 1 where a response is fitted best by a predictor of that infinity, else 0."""
        with np.errstate(all="ignore"):
            ideal = self.link.link(np.clip(y, *self.mean_range, dtype=float))
        return np.isposinf(ideal).astype(np.int8) - np.isneginf(ideal)

    def starting_mean(self, y: Array) -> Array:
        """The responses, moved off the ends of the range of the mean."""
        low, high = self.mean_range
        if np.isfinite(high - low):
            return (y + (low + high) / 2) / 2
        if np.isfinite(low):
            return np.maximum(y, low + 0.1 * (np.abs(y - low).mean() or 1.0))
        return np.where(self.escape(y) != 0, np.abs(y).mean() or 1.0, y)

    def at(self, y: Array, eta: Array) -> Pointwise:
        """The fit at a predictor; the deviance is infinite where the predictor is out of range."""
        mean = nearer = self.link.inverse(eta)
        slope = self.link.slope(eta)
        if self.symmetric and self.link.complement:
            upper = mean > 0.5
            nearer = np.where(upper, self.link.complement(eta), mean)
            y, slope = np.where(upper, 1 - y, y), np.where(upper, -slope, slope)
        if self.mean_range[0] == 0:
            nearer = np.maximum(nearer, SMALLEST_MEAN)
        gain = slope / self.variance(nearer)
        low, high = self.predictor_range
        deviance = np.where((low < eta) & (eta < high), self.deviance(y, nearer), np.inf)
        return Pointwise(mean, deviance, gain * (y - nearer), gain * slope)


def _gaussian_deviance(y: Array, mu: Array) -> Array:
    return (y - mu) ** 2


def _gaussian_loglik(y: Array, mu: Array, w: Array, deviance: float) -> float:
    return (np.log(w).sum() - y.size * (np.log(2 * np.pi * deviance / y.size) + 1)) / 2


def _gaussian_sample(rng: np.random.Generator, mu: Array, spread: Array) -> Array:
    return rng.normal(mu, np.sqrt(spread))


def _poisson_deviance(y: Array, mu: Array) -> Array:
    return 2 * (xlogy(y, y / mu) - (y - mu))


def _poisson_loglik(y: Array, mu: Array, w: Array, deviance: float) -> float:
    return w @ (xlogy(y, y) - y - gammaln(y + 1)) - deviance / 2


def _poisson_sample(rng: np.random.Generator, mu: Array, spread: Array) -> Array:
    return rng.poisson(mu / spread) * spread


def _binomial_variance(mu: Array) -> Array:
    return mu * (1 - mu)


def _binomial_deviance(y: Array, mu: Array) -> Array:
    return 2 * (xlogy(y, y / mu) + xlogy(1 - y, 1 - y) - (1 - y) * np.log1p(-mu))


def _binomial_loglik(y: Array, mu: Array, w: Array, deviance: float) -> float:
    return log_ways(y, w).sum() + w @ (xlogy(y, y) + xlogy(1 - y, 1 - y)) - deviance / 2


def log_ways(y: Array, trials: Array) -> Array:
    """The log of the binomial coefficient, for proportions `y` of some trials."""
    return gammaln(trials + 1) - gammaln(trials * y + 1) - gammaln(trials * (1 - y) + 1)


def _binomial_sample(rng: np.random.Generator, mu: Array, spread: Array) -> Array:
    trials = np.round(1 / spread)
    if not np.allclose(trials, 1 / spread):
        raise ModelError("Simulating a binomial response needs whole numbers of trials as weights.")
    return rng.binomial(trials.astype(np.int64), mu) / trials


def _gamma_deviance(y: Array, mu: Array) -> Array:
    return 2 * ((y - mu) / mu - np.log(y / mu))


def _gamma_loglik(y: Array, mu: Array, w: Array, deviance: float) -> float:
    shape = w.sum() / np.float64(deviance)
    return w @ (shape * (np.log(shape * y / mu) - y / mu) - np.log(y) - gammaln(shape))


def _gamma_sample(rng: np.random.Generator, mu: Array, spread: Array) -> Array:
    return rng.gamma(1 / spread, mu * spread)


def _cube(mu: Array) -> Array:
    return mu**3


def _inverse_gaussian_deviance(y: Array, mu: Array) -> Array:
    return (y - mu) ** 2 / (y * mu**2)


def _inverse_gaussian_loglik(y: Array, mu: Array, w: Array, deviance: float) -> float:
    return -(w.sum() * (np.log(2 * np.pi * deviance / w.sum()) + 1) + 3 * w @ np.log(y)) / 2


def _inverse_gaussian_sample(rng: np.random.Generator, mu: Array, spread: Array) -> Array:
    return rng.wald(mu, 1 / spread)


def _wedderburn_variance(mu: Array) -> Array:
    return (mu * (1 - mu)) ** 2


def _wedderburn_deviance(y: Array, mu: Array) -> Array:
    # At y = 0 or 1 the saturated quasi-likelihood is infinite; take it just inside.
    best = np.where(y * (1 - y) > 0, y, np.abs(y - 1e-4))
    return 2 * (_wedderburn_kernel(y, best) - _wedderburn_kernel(y, mu))


def _wedderburn_kernel(y: Array, mu: Array) -> Array:
    return (2 * y - 1) * logit(mu) - y / mu - (1 - y) / (1 - mu)


GAUSSIAN = Family(
    "gaussian", np.ones_like, _gaussian_deviance, loglik=_gaussian_loglik, sample=_gaussian_sample
)
POISSON = Family(
    "poisson",
    np.positive,
    _poisson_deviance,
    LINKS["log"],
    POSITIVE,
    dispersion=1.0,
    loglik=_poisson_loglik,
    sample=_poisson_sample,
)
BINOMIAL = Family(
    "binomial",
    _binomial_variance,
    _binomial_deviance,
    LINKS["logit"],
    UNIT,
    dispersion=1.0,
    loglik=_binomial_loglik,
    sample=_binomial_sample,
    symmetric=True,
)
FAMILIES = {
    family.name: family
    for family in (
        GAUSSIAN,
        BINOMIAL,
        POISSON,
        Family(
            "gamma",
            np.square,
            _gamma_deviance,
            LINKS["inverse"],
            POSITIVE,
            reaches_bounds=False,
            loglik=_gamma_loglik,
            sample=_gamma_sample,
        ),
        Family(
            "inverse_gaussian",
            _cube,
            _inverse_gaussian_deviance,
            LINKS["inverse_squared"],
            POSITIVE,
            reaches_bounds=False,
            loglik=_inverse_gaussian_loglik,
            sample=_inverse_gaussian_sample,
        ),
        replace(POISSON, name="quasipoisson", dispersion=None, loglik=None, sample=None),
        replace(BINOMIAL, name="quasibinomial", dispersion=None, loglik=None, sample=None),
        Family(
            "wedderburn",
            _wedderburn_variance,
            _wedderburn_deviance,
            LINKS["logit"],
            UNIT,
            symmetric=True,
        ),
    )
}


def is_log_linear(family: Family) -> bool:
    """Whether eliminating a factor gives a multinomial likelihood."""
    return family.deviance is _poisson_deviance and family.link is LINKS["log"]


def find_family(family: str | Family, link: str | Link | None = None) -> Family:
    if not isinstance(family, Family):
        if not isinstance(family, str) or family.lower() not in FAMILIES:
            known = ", ".join(FAMILIES)
            raise ModelError(f"Unknown family {family!r}. Use one of {known}, or a Family.")
        family = FAMILIES[family.lower()]
    return family if link is None else replace(family, link=find_link(link))
