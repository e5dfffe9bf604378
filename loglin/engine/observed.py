"""Likelihoods whose information is the observed one, or is given for each row as a matrix."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array, Sparse
from loglin.engine.designs import Design, bend
from loglin.engine.families import GAUSSIAN
from loglin.engine.information import Information
from loglin.engine.part import Local, Part, Predictor
from loglin.engine.problem import Problem
from loglin.engine.strata import Strata

WRITTEN_OUT = replace(GAUSSIAN, name="likelihood", dispersion=1.0, loglik=None, sample=None)
# Below this log density, an observation shows that a step has gone wild.
WILD = -1e4


@dataclass(frozen=True, eq=False)
class Bent:
    """A design whose information is minus the Hessian of the log-likelihood.

    Attributes:
        curvature: Minus the second derivative of each cell's log-likelihood in its predictor.
    """

    design: Design
    score: Array
    curvature: Array | None

    def apply(self, coefficients: Array) -> Array:
        return self.design.apply(coefficients)

    def transpose_apply(self, cells: Array) -> Array:
        return self.design.transpose_apply(cells)

    def rows(self, cells: Array | None = None) -> Sparse:
        return self.design.rows(cells)

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        if self.curvature is weight:
            self.design.inform(information, weight, strata)
        else:
            # Sizes are still judged by the weights, which are never negative.
            plain, magnitude = Information(information.size), information.magnitude.copy()
            self.design.inform(plain, weight, None)
            if self.curvature is not None:
                self.design.inform(information, self.curvature, strata)
            information.magnitude = magnitude + plain.magnitude
        bend(self.design, information, self.score)


class ObservedPart(Part):
    def at(self, coefficients: Array) -> Local:
        local = super().at(coefficients)
        curvature = local.weight
        if not self.is_multinomial:
            with np.errstate(all="ignore"):
                eta = self.predictor.at(coefficients)[0]
                eta += self.strata.spread(local.eliminated()) if self.strata else 0
                curvature = np.where(
                    local.weight > 0, self.prior_weights() * self.curvature(eta), 0
                )
        return local._replace(design=Bent(local.design, local.score, curvature))


class DensityPart(Part):
    """Rows whose predictor is their log density."""

    @cached_property
    def magnitude(self) -> float:
        return float(self.prior_weights().sum())

    def at(self, coefficients: Array) -> Local:
        weights = self.prior_weights()
        with np.errstate(all="ignore"):
            logs, design = self.predictor.at(coefficients)
            deviance = -2 * float(np.vdot(weights, logs))
        return Local(
            Bent(design, weights, None), logs, deviance, weights, weights, np.zeros(0).copy
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredPart(Part):
    """Rows with a few scores each, made uncorrelated and of variance 1, which are its cells.

    Its predictor gives those scores, and a design whose Gram matrix is the expected information.
    """

    density: DensityPart
    is_scored = True

    @classmethod
    def of(cls, scores: Predictor, count: int, density: DensityPart) -> "ScoredPart":
        cells = np.zeros((count, density.size))
        return cls(scores, WRITTEN_OUT, cells, cells + density.prior_weights(), density=density)

    def with_predictor(self, wrap: Callable[[Predictor], Predictor]) -> Part:
        density = replace(self.density, predictor=wrap(self.density.predictor))
        return replace(self, predictor=wrap(self.predictor), density=density)

    @cached_property
    def magnitude(self) -> float:
        return self.density.magnitude

    @cached_property
    def saturated(self) -> float:
        return 0.0

    def at(self, coefficients: Array) -> Local:
        fit, weights = self.density.at(coefficients), self.prior_weights() * self.live
        if not fit.mean.min() > WILD:
            return fit._replace(deviance=np.inf)
        with np.errstate(all="ignore"):
            scores, design = self.predictor.at(coefficients)
        deviance = fit.deviance if np.isfinite(scores).all() else np.inf
        return Local(design, -scores, deviance, weights * scores, weights, np.zeros(0).copy)


def quick(problem: Problem) -> Problem:
    """The same deviance. A scored part needs only what was observed, if it takes Newton's steps."""
    if not any(part.is_scored for part in problem.parts):
        return problem
    return problem.of_parts(observed(part) if part.is_scored else part for part in problem.parts)


def observed(part: Part) -> Part:
    """The same likelihood, with the observed information."""
    if isinstance(part, ScoredPart):
        return part.density
    return ObservedPart(**{own.name: getattr(part, own.name) for own in fields(Part)})
