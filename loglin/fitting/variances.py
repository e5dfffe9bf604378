"""The search for the fixed effects and the variances at which the marginal likelihood is best."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.effects import LARGEST_SD, SMALLEST_SD, Timed
from loglin.engine.solution import Solution
from loglin.engine.threads import one_thread
from loglin.errors import ConvergenceError, ModelError
from loglin.fitting.laplace import Evaluation, Laplace

MOST_STEPS, MEMORY, LONGEST_STEP = 150, 8, 1.5
# In squared standard errors, where the steps can do no better.
NEAR_ENOUGH = 1e-5
# Past this many random effects, determinants are sampled; or rough, if the SDs are given.
MANY_EFFECTS, MOST_EXACT = 4000, 15_000
NO_DISPERSION = (
    "With its random effects the model fits every row exactly, so the dispersion's estimate is 0. "
    "Give a smaller sd, drop a random term, or centre a covariate in by=."
)


class OutOfRange(ConvergenceError):
    """The search has left the region in which Laplace's approximation holds."""


def search(
    laplace: Laplace,
    start: Array,
    point: Array,
    tolerance: float,
    holds: bool,
    first: Evaluation | None = None,
) -> Evaluation:
    """Limited-memory BFGS about the average information.

    Args:
        tolerance: In standard errors.
        holds: Whether the point stays as it is.
        first: The evaluation at the start, if it is known.
    """
    with one_thread(), np.errstate(all="ignore"):
        here, past = first or laplace.evaluate(start, point), list[tuple[Array, Array]]()
        values, count = list[float](), int(laplace.held.sum())
        least, nearest, idle = NEAR_ENOUGH, None, 0
        for _ in range(MOST_STEPS if here else 0):
            assert here
            here = _settled(laplace, here)
            step = -_scaled(laplace, here, past, holds)
            promise, values = -here.gradient @ step, [*values[-3:], here.value]
            if promise < tolerance**2 or (
                len(values) > 3 and np.ptp(values) < 1e-9 > promise / 1e5
            ):
                return here
            # The restricted equations are not quite a gradient, so steps can circle their root.
            if (distance := float(here.gradient @ _scaled(laplace, here, [], holds))) < least:
                least, nearest, idle = distance, here, 0
            if nearest and (idle := idle + 1) > MEMORY:
                return nearest
            step /= max(np.abs(step[count:]).max(initial=0) / LONGEST_STEP, 1)
            there, step = _stepped(laplace, here, step)
            if there is None and not past:
                if nearest or promise < NEAR_ENOUGH:
                    return nearest or here
                break
            if there is None:
                past = []
                continue
            change = there.gradient - here.gradient
            change[count:] *= not holds
            is_useful = step @ change > 0 and promise < 20
            past = [*past[1 - MEMORY :], (step, change)] if is_useful else []
            _refuse_running_off(laplace, here := there)
    raise ConvergenceError(
        "The marginal likelihood's maximum was not found. Centre and scale the covariates, drop "
        "a random term, or give its SD, as in Random(..., sd=1).",
        here.state if here else laplace.first.state,
    )


def _or_none(laplace: Laplace, found: Evaluation, tolerance: float) -> Evaluation:
    """A small study's likelihood can have a second maximum, at which the SDs are 0."""
    is_sd = laplace.start > 0
    if laplace.is_restricted or laplace.is_quasi or laplace.inner.sum() > 200 or not is_sd.any():
        return found
    point = np.where(is_sd, SMALLEST_SD / 100, found.point)
    with suppress(ConvergenceError):
        other = search(laplace, found.state.coefficients * ~laplace.inner, point, tolerance, False)
        return other if other.value < found.value - 1e-6 else found
    return found


def _settled(laplace: Laplace, here: Evaluation) -> Evaluation:
    """An SD that is falling and as good as 0 stays there: any nearer, rounding hides its slope."""
    count, sizes = int(laplace.held.sum()), np.abs(here.point)
    is_falling = (here.gradient[count:] * here.point > 0) | (sizes < SMALLEST_SD / 30)
    is_done = np.r_[np.zeros(count, bool), (laplace.start > 0) & (sizes < SMALLEST_SD) & is_falling]
    return replace(
        here, gradient=here.gradient * ~is_done, tilt=here.tilt + here.gradient * is_done
    )


def _scaled(
    laplace: Laplace, here: Evaluation, past: list[tuple[Array, Array]], holds: bool
) -> Array:
    """The gradient, times the inverse of the curvature."""
    outer, vector, shares = laplace.held, here.gradient.copy(), []
    count, right = int(outer.sum()), np.zeros(len(outer))
    for step, change in reversed(past):
        shares.append(step @ vector / (step @ change))
        vector -= shares[-1] * change
    right[outer] = vector[:count]
    vector[:count] = here.solver.solve(right)[outer] * here.dispersion / 2 if count else 0
    slopes = here.gradient[count:]
    # Where an SD turns back the criterion is a parabola, which the average information misses.
    *own, rest = laplace.split(here.point)
    turns = (each.turning_point(x) for each, x in zip(here.effects, own, strict=True))
    gaps = here.point - np.concatenate([*turns, 0 * rest])
    extra = np.maximum(slopes * gaps / (gaps**2 + 1e-12), 0) * (np.abs(gaps) < 1)
    curvature = here.curvature + np.diag(extra + np.abs(slopes) / (2 * LONGEST_STEP) + 1e-3)
    vector[count:] = 0 if holds else np.linalg.solve(curvature, vector[count:])
    for (step, change), share in zip(past, reversed(shares), strict=True):
        vector += (share - change @ vector / (step @ change)) * step
    return vector


def _stepped(laplace: Laplace, here: Evaluation, step: Array) -> tuple[Evaluation | None, Array]:
    outer, start = laplace.held, here.state.coefficients.copy()
    for _ in range(6):
        moves, shift = np.split(step, [outer.sum()])
        start[outer] = here.state.coefficients[outer] + moves
        if there := laplace.evaluate(start, here.point + shift):
            rise = there.value - here.value - (here.tilt + there.tilt) @ step / 2
            promise = -here.gradient @ step
            rise = (here.gradient + there.gradient) @ step / 2 if laplace.is_sampled else rise
            # So near the end, the value is less accurate than the gradient.
            if rise < (promise + 1e-7 if promise < 1e-3 else -1e-4 * promise):
                return there, step
        step = step / 3
    return None, step


def _refuse_running_off(laplace: Laplace, here: Evaluation) -> None:
    if laplace.is_out_of_range(here):
        raise OutOfRange("The random effects separate the outcomes.", here.state)
    if laplace.seeks_dispersion and here.point[-1] < -20:
        raise ModelError(NO_DISPERSION)
    for each in here.effects:
        sds = (each.values * np.isnan(each.given))[: each.sd_count]
        if (sds > LARGEST_SD * each.unit * np.sqrt(each.dispersion)).any():
            if laplace.seeks_dispersion:
                raise ModelError(NO_DISPERSION)
            raise ConvergenceError(
                f"The variance of {each.label} has no finite estimate. Give it, as in "
                "Random(..., sd=1).",
                here.state,
            )


@dataclass(frozen=True, eq=False)
class Marginal:
    """The estimates of a model with random effects.

    Attributes:
        solution: Of the problem with the random effects' rows, at the estimates.
        curvature: The average information about the point.
    """

    laplace: Laplace
    solution: Solution
    point: Array
    curvature: Array

    def __getstate__(self) -> dict[str, Any]:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return own | {"laplace": replace(self.laplace)}

    @classmethod
    def of(cls, laplace: Laplace) -> "Marginal":
        try:
            return cls._of(laplace)
        except OutOfRange:
            return cls._of(replace(laplace, is_quasi=True))

    @classmethod
    def _of(cls, laplace: Laplace) -> "Marginal":
        first, point = laplace.first, laplace.start
        is_at_edge = first.walled or first.on_edge is not None
        if is_at_edge and len(point):
            raise ModelError(
                "Some mean or chance is on the edge of its range, where the likelihood of random "
                "effects has no approximation. Use a link that keeps it inside, or give sd=."
            )
        if not len(point) and (is_at_edge or laplace.has_fixed_weights or not laplace.held.any()):
            return cls(laplace, first, point, np.zeros((0, 0)))
        at, is_large = (
            first.coefficients,
            laplace.inner.sum() > (MANY_EFFECTS if len(point) else MOST_EXACT),
        )
        sought, here = laplace, None
        if is_large and not (len(point) and laplace.is_cheap):
            sought = replace(laplace, is_rough=True, is_sampled=bool(len(point)))
        if len(point):
            # Only the restricted likelihood shows that fixed terms do all that random ones can.
            fewest = min(len(each.members) for each in laplace.effects)
            is_enough = laplace.is_restricted or 100 * laplace.outer.sum() < fewest
            with one_thread(), np.errstate(all="ignore"):
                here = sought.evaluate(at, point)
                whole = replace(sought, is_restricted=True)
                _refuse_idle(here if is_enough else whole.evaluate(at, point))
        tolerance = 0.1 if sought.is_sampled else 1e-6 if laplace.inner.sum() < 2000 else 1e-3
        here = _or_none(sought, search(sought, at, point, tolerance, False, here), tolerance)
        _refuse_confounded(laplace, here)
        marginal = cls(laplace, laplace.solution(here), here.point, here.curvature)
        if len(point) and laplace.is_restricted:
            marginal.__dict__["freedom"] = float(here.freedom.sum())
        return marginal

    @property
    def dispersion(self) -> float:
        return self.laplace.at(self.point)[1]

    @cached_property
    def freedom(self) -> float:
        """How many of the random effects the data in effect determine."""
        laplace = replace(self.laplace, is_restricted=True)
        with one_thread(), np.errstate(all="ignore"):
            here = laplace.evaluate(self.solution.coefficients, self.point)
        return float(here.freedom.sum()) if here else np.nan

    @cached_property
    def maximum(self) -> tuple[Array, float, float]:
        """The likelihood's own: coefficients, dispersion, and what the effects add to -2 log L."""
        laplace, none = replace(self.laplace, is_restricted=False), self.solution.coefficients
        if laplace.is_quasi:
            return none, self.dispersion, np.nan
        # An SD of 0 is always a stationary point, so it makes no start.
        point = np.where(np.abs(self.point) < 0.01, laplace.start / 10, self.point)
        try:
            best = _or_none(
                laplace, search(laplace, self.solution.coefficients, point, 1e-4, False), 1e-4
            )
        except OutOfRange:
            return none, self.dispersion, np.nan
        rest = [part for part in best.problem.parts if part in laplace.base.parts]
        fit = sum(part.at(best.state.coefficients).deviance for part in rest) / best.dispersion
        fit += laplace.seeks_dispersion * laplace.observations * np.log(best.dispersion)
        return best.state.coefficients, best.dispersion, best.value - fit


def _refuse_idle(here: Evaluation | None) -> None:
    traces = iter(here.traces if here else ())
    for each in here.effects if here else ():
        is_open = np.isnan(each.given)
        own = np.array([next(traces) for _ in each.start])[each.start > 0]
        if (np.abs(own) < 1e-7 * len(each.members)).any() and getattr(each, "moves", True):
            raise ModelError(
                f"The data say nothing of the variance of {each.label}: it changes no "
                "probability, or fixed terms can do all that it does. Drop it or them, or give "
                "its sd=. In a paired model, a judge's own taste is "
                "Random(strength(a, b):C(judge))."
            )
        if isinstance(each, Timed) and is_open[1] and not each.moves:
            raise ModelError(
                f"The data say nothing of {each.names[1]}, since nothing is seen at two times. "
                "Give it, or use Random(...)."
            )


def _refuse_confounded(laplace: Laplace, here: Evaluation) -> None:
    """Two variances that do the same make the information singular."""
    sds = [
        name if value and k < each.sd_count else ""
        for each in here.effects
        for k, (name, value) in enumerate(zip(each.names, each.reported, strict=True))
        if np.isnan(each.given[k])
    ]
    names, sizes = np.array(sds + ["the dispersion"] * laplace.seeks_dispersion), here.curvature
    if laplace.seeks_dispersion and sizes[-1, -1] < 1e-6:
        raise ModelError(NO_DISPERSION)
    active = np.flatnonzero((names != "") & (sizes.diagonal() > 1e-8))
    scale = sizes.diagonal()[active] ** -0.5
    least, axes = np.linalg.eigh(sizes[np.ix_(active, active)] * scale * scale[:, None])
    if len(active) and least[0] < 1e-9:
        tied = " and ".join(names[active[np.abs(axes[:, 0]) > 0.05]])
        raise ModelError(f"The data can't tell apart {tied}. Drop a term, or give its sd=.")
