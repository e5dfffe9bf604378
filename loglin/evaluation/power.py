"""The power of a planned study, and the size that it needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.special import ndtr

from loglin.contests.cells import Cells
from loglin.contests.matches import Matches
from loglin.contests.rankings import Places
from loglin.engine.arrays import Array, Sparse, clean_difference
from loglin.engine.effects import RandomEffects
from loglin.errors import ModelError
from loglin.evaluation.judging import (
    comparable_fit,
    mean_error,
    reliability_of,
    scale_moments,
)
from loglin.evaluation.planned import Planned
from loglin.formula.quantities import parse_quantity
from loglin.inference.bootstrap import replicate
from loglin.inference.estimates import Estimates
from loglin.inference.wald import critical_value
from loglin.reports.summary import STATISTIC
from loglin.strengths.fitted import Maximised
from loglin.strengths.overall import are_random, strength_rows

# Where the information depends on the results, it is averaged over this many rows.
ENOUGH_ROWS = 5000
MOST_MULTIPLE = 1e6
Gauge = Callable[[Array], tuple[float, Sparse]]


def _gauge(matches: Matches, quantity: Any, at: Any) -> Gauge:
    """The quantity's value and gradient, as a function of the parameters."""
    if isinstance(quantity, str):
        parsed = parse_quantity(quantity, matches.compiled.names)
        return lambda values: ((own := parsed.at(values)).value, parsed.row(own.gradient))
    if not (isinstance(quantity, tuple | list) and len(quantity) == 2):
        raise ModelError("The quantity is a pair of items, or text such as 'advantage'.")
    first, second = (strength_rows(matches, at)[[k]] for k in matches.items.find(list(quantity)))
    row = clean_difference(first, second)
    return lambda values: ((row @ values)[0], row)


def _moved(fitted: Maximised, gauge: Gauge, effect: float) -> Array:
    """The parameters nearest to the estimates, by their information, that have this effect."""
    values, estimates = fitted.values, fitted.result.estimates()
    for _ in range(30):
        value, gradient = gauge(values)
        if abs(value - effect) <= 1e-9 * (abs(effect) + 1e-9):
            return values
        way = estimates.covariance_with(gradient)
        if not (slope := (gradient @ way)[0]) > 0:
            break
        values = values + way * (effect - value) / slope
    raise ModelError(f"No values of the parameters make the quantity {effect:g}. Change effect=.")


@dataclass(frozen=True, eq=False)
class Study:
    """A planned schedule at some true values, in any multiple of its size."""

    planned: Planned
    values: Array
    rng: np.random.Generator

    @cached_property
    def _cells(self) -> Cells:
        planned, matches = self.planned, self.planned.matches
        if isinstance(matches.observed, Places) or any(b.given for b in matches.layout.blocks):
            planned = planned.repeated(-(-ENOUGH_ROWS // matches.inputs.rows))
        return Cells.of(planned.played(self.values, self.rng))

    def estimates(self, multiple: float) -> Estimates:
        """With no penalty, only the scale of the information changes."""
        if multiple == 1 or not self._as_planned.solution.problem.penalties:
            return replace(self._as_planned, dispersion=self._as_planned.dispersion / multiple)
        return self._of_size(multiple)

    @cached_property
    def _as_planned(self) -> Estimates:
        return self._of_size(1.0)

    def _of_size(self, multiple: float) -> Estimates:
        matches = self._cells.matches
        copies = multiple * matches.per_row(matches.copies)
        result = self.planned.as_if(
            self._cells.recounted(replace(matches, copies=copies)), self.values
        )
        return replace(result.estimates(), dispersion=self.planned.fitted.dispersion, df=np.inf)

    def test(self, multiple: float, gradient: Sparse, effect: float) -> tuple[float, float, float]:
        """The standard error; and the mean and the SD of the estimate, which a penalty shrinks."""
        estimates = self.estimates(multiple)
        variance = estimates.evaluate(gradient)[1][0] ** 2
        if not variance > 0:
            raise ModelError(
                "This schedule can't estimate the quantity, at any size. Test a contrast or a "
                "parameter that is not fixed, and link the items that it compares."
            )
        problem, is_held = estimates.solution.problem, are_random(self.planned.matches, gradient)
        pulls = [
            part
            for own, part in problem.penalties.items()
            if is_held or not isinstance(own, RandomEffects)
        ]
        if not pulls:
            return np.sqrt(variance), effect, np.sqrt(variance)
        way, prior = (
            estimates.solved(gradient)[1][:, 0],
            problem.of_parts(pulls).evaluate(self.values),
        )
        spread = variance - estimates.dispersion * way @ (prior.information @ way)
        return np.sqrt(variance), effect + way @ prior.score, np.sqrt(max(spread, 1e-12 * variance))


def power(
    fitted: Maximised,
    quantity: Any,
    fixtures: Any,
    effect: float | None,
    size: float | None,
    target: float,
    alpha: float,
    draws: int | None,
    seed: int,
    at: Any,
    executor: Any,
) -> pd.Series:
    fitted.cells.require_matches("Power")
    _check(quantity, effect, size, target, alpha, draws)
    truth, rng = comparable_fit(fitted), np.random.default_rng(seed)
    planned = Planned.of(replace(truth, cells=fitted.cells), fixtures)
    count = round(float(planned.matches.sizes().sum()), 8)
    multiple = 1 if size is None else size / count
    if quantity is None:
        found, reached = _of_scale(
            fitted, Study(planned, planned.truth(truth.values, rng), rng), at
        )
    else:
        gauge = _gauge(fitted.matches, quantity, at)
        effect = _effect(fitted, gauge, effect)
        values = planned.truth(_moved(truth, gauge, effect), rng)
        gradient = _gauge(planned.matches, quantity, at)(values)[1]
        is_held = are_random(planned.matches, gradient)
        study = Study(planned, values if is_held else planned.redrawn(values, rng), rng)
        inflation = _design_effect(fitted, gauge(fitted.values)[1]) ** 0.5
        found, reached = partial(_of_test, study, gradient, effect, alpha, inflation), "power"
    result = {"matches": count * multiple, **found(multiple)}
    if draws is not None:
        _refuse_simulating(fitted, planned)
        one = partial(_rejects, planned, values, is_held, quantity, at, alpha)
        tests = replicate(one, pd.Index(["power"]), draws, seed, executor, "Studies")
        result["power"] = tests["power"].fillna(0).mean()
    needed = _multiple_for(lambda own: found(own)[reached] - target)
    result |= {"target": target, "needed": np.ceil(count * needed)}
    return pd.Series(result, dtype=float, name="plan").rename_axis(STATISTIC)


def _check(quantity: Any, effect: Any, size: Any, target: Any, alpha: float, draws: Any) -> None:
    critical_value(alpha, np.inf)
    if not (isinstance(target, Real) and alpha < float(target) < 1):
        raise ModelError(f"target is {target!r}, but must lie between alpha and 1, as 0.8 does.")
    if size is not None and not (isinstance(size, Real) and 0 < float(size) < np.inf):
        raise ModelError(f"matches is {size!r}, but must be one positive number.")
    if effect is not None and not (isinstance(effect, Real) and np.isfinite(float(effect))):
        raise ModelError(f"effect is {effect!r}, but must be one finite number.")
    if quantity is None and (effect, draws) != (None, None):
        raise ModelError("effect and draws need a quantity to test, as in power(('A', 'B'), ...).")
    if draws is not None and size is not None:
        raise ModelError(
            "A simulation plays the schedule as it is. Lengthen it, and drop matches=."
        )


def _effect(fitted: Maximised, gauge: Gauge, given: float | None) -> float:
    value, gradient = gauge(fitted.values)
    if given is None and fitted.estimates.limits(gradient)[0] != 0:
        raise ModelError("The quantity has no finite estimate to plan for. Give one in effect=.")
    return float(value if given is None else given)


def _design_effect(fitted: Maximised, gradient: Sparse) -> float:
    """By how much the pilot's clusters inflate the variance, as more like them would."""
    if fitted.search.cluster is None:
        return 1.0
    plain = replace(fitted.estimates, sandwich=None)
    return float(fitted.estimates.evaluate(gradient)[1][0] / plain.evaluate(gradient)[1][0]) ** 2


def _of_test(
    study: Study, gradient: Sparse, effect: float, alpha: float, inflation: float, multiple: float
) -> dict[str, float]:
    se, mean, sd = study.test(multiple, gradient, effect)
    reach = critical_value(alpha, np.inf) * se * inflation
    chance = ndtr((np.array([mean, -mean]) - reach) / (sd * inflation)).sum()
    return {"effect": effect, "se": se * inflation, "power": chance}


def _of_scale(
    fitted: Maximised, study: Study, at: Any
) -> tuple[Callable[[float], dict[str, float]], str]:
    (true, error), rows = scale_moments(fitted, at), strength_rows(study.planned.matches, at)
    is_shrunk, one_group = are_random(study.planned.matches, rows), np.zeros(rows.shape[0], int)
    if (
        groups := Cells.of(study.planned.played(study.values, study.rng)).groups
    ).any() and not is_shrunk:
        name = study.planned.matches.items.names[groups.argmax()]
        raise ModelError(f"The schedule doesn't link {name!r} to the rest. Add such fixtures.")
    inflation = 1.0
    if fitted.search.cluster is not None:
        plain = replace(fitted, estimates=replace(fitted.estimates, sandwich=None))
        inflation = error / scale_moments(plain, at)[1]

    def found(multiple: float) -> dict[str, float]:
        own = inflation * mean_error(study.estimates(multiple).generalised(rows), one_group)
        return {"se": own**0.5, "separation": reliability_of(max(true, 1e-300), own, is_shrunk)}

    return found, "separation"


def _multiple_for(excess: Callable[[float], float]) -> float:
    """Infinite if no size will do, as when the doubt is about a few judges."""
    low = high = 1.0
    if excess(1.0) < 0:
        while excess(high := 8 * high) < 0:
            if (low := high) > MOST_MULTIPLE:
                return np.inf
    else:
        while excess(low := low / 8) >= 0:
            if (high := low) < 1 / MOST_MULTIPLE:
                return low
    ends = np.log([low, high])
    return float(np.exp(optimize.brentq(lambda own: excess(np.exp(own)), *ends, xtol=1e-6)))


def _refuse_simulating(fitted: Maximised, planned: Planned) -> None:
    matches = planned.matches
    if fitted.search.cluster is not None:
        raise ModelError(
            "A simulation draws independent matches, which clusters are not. Leave out draws, or "
            "give the judges random effects."
        )
    if isinstance(matches.observed, Places) and (matches.per_row(matches.copies) != 1).any():
        raise ModelError("A weighted contest can't be simulated. Give each its own rows.")


def _rejects(
    planned: Planned,
    values: Array,
    is_held: bool,
    quantity: Any,
    at: Any,
    alpha: float,
    rng: np.random.Generator,
) -> pd.Series:
    played = planned.played(values if is_held else planned.redrawn(values, rng), rng, True)
    search = replace(planned.fitted.search, start=None, cov="model")
    estimates = Maximised.of(Cells.of(played), search).estimates
    value, gradient = _gauge(played, quantity, at)(estimates.values)
    reach = critical_value(alpha, estimates.degrees_of_freedom(gradient))
    return pd.Series({"power": 1.0 * (abs(value) > reach * estimates.evaluate(gradient)[1])[0]})
