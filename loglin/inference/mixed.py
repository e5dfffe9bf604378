"""Errors of a model with random effects, which allow for its variances being estimated.

What involves a random effect has its mean squared error, averaged over the variances' likelihood.
What is fixed has its variance at the estimate, with what their error adds to it (Kass and Steffey
1989), and Satterthwaite's degrees of freedom.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from loglin.engine.arrays import Array, Sparse, as_dense, quadratic_forms, ratio, unit_rows
from loglin.engine.cholesky import Cholesky
from loglin.engine.solution import Solution
from loglin.engine.threads import one_thread
from loglin.errors import ConvergenceError, LimitError
from loglin.fitting.laplace import Evaluation, Laplace
from loglin.fitting.variances import MOST_EXACT, Marginal, search
from loglin.inference.estimates import BATCH_ENTRIES, Estimates

# Variances whose relative error is below this count as known. They have over 100 df.
AS_GOOD_AS_KNOWN = 0.07
NUDGE, NEGLIGIBLE_RISE = 2e-3, 6
# Up to this many quantities, a large model's information is not worth factorising.
FEW, MOST_SOLVED = 30, 1_000_000_000
# Each fixed effect costs one evaluation of the marginal likelihood, if its curvature matters.
MOST_BENT = 300


@dataclass(frozen=True, eq=False)
class Node:
    """The fit at some values of the variances.

    Args:
        given_fixed: Whether the fixed effects count as known.
    """

    laplace: Laplace
    solution: Solution
    dispersion: float
    given_fixed: bool = False

    @cached_property
    def _factor(self) -> Cholesky:
        problem = self.solution.problem
        information = problem.evaluate(self.solution.coefficients).information
        elimination = self.laplace.of_inner if self.given_fixed else self.laplace.of_all
        matrix = information.dense() if information.is_dense else information.sparse()
        return Cholesky(elimination, matrix)

    def solved(self, estimates: Estimates, gradients: Sparse) -> Iterator[tuple[Array, Array]]:
        """Batches of columns in the fitted parameters, and the covariance times them."""
        count, size = gradients.shape
        if count * size > MOST_SOLVED:
            raise LimitError(
                f"{count:,} variances among {size:,} parameters are past the limit of "
                f"{MOST_SOLVED:,} in their product. Ask for fewer, or use track."
            )
        solver: Any = self._iterative if count <= FEW and size > 2500 else self._factor
        for start in range(0, count, step := max(4 * BATCH_ENTRIES // size, 1)):
            columns = estimates.pull(gradients[start : start + step])
            yield columns, self.dispersion * solver.solve(columns)

    @cached_property
    def _iterative(self) -> Any:
        problem = self.solution.problem.holding(self.laplace.outer & self.given_fixed)
        return replace(self.solution, problem=problem).solver

    def variances(self, estimates: Estimates, gradients: Sparse) -> Array:
        if gradients.shape[0] > 10 * FEW and not estimates.chart:
            pairs = abs(gradients).T @ abs(gradients)
            if (pairs.multiply(self.laplace.pattern)).count_nonzero() == pairs.count_nonzero():
                return self.dispersion * quadratic_forms(gradients, self._factor.inverse)
        batches = (np.einsum("ij,ij->j", *own) for own in self.solved(estimates, gradients))
        return np.concatenate([np.zeros(0), *batches])

    def covariance(self, estimates: Estimates, gradients: Sparse) -> Array:
        chart, found = estimates.chart, [np.zeros((gradients.shape[0], 0))]
        for _, own in self.solved(estimates, gradients):
            found.append(gradients @ (own - chart.moves @ (chart.gauges @ own) if chart else own))
        return np.hstack(found)


class Axis(NamedTuple):
    """A principal direction of the variances' likelihood, and nodes along it.

    Attributes:
        direction: One standard error long.
        rises: Of minus twice the log-likelihood at each node.
        nearest: The first node on each side.
        widths: How much of the SDs' own scale each node stands for, beside the estimate.
    """

    direction: Array
    nodes: list[Node]
    rises: Array
    nearest: list[int]
    widths: Array

    @property
    def weights(self) -> Array:
        heights = np.exp(-self.rises / 2) * self.widths
        return heights / (1 + heights.sum())


@dataclass(frozen=True, eq=False)
class MixedErrors:
    marginal: Marginal
    is_robust = False

    def __reduce__(self) -> Any:
        return MixedErrors, (self.marginal,)

    def __str__(self) -> str:
        return "allow for the estimated SDs" if self.adjusts_df else "take the SDs as known"

    @property
    def adjusts_df(self) -> bool:
        return bool(len(self.marginal.point))

    @cached_property
    def _centre(self) -> Node:
        return Node(self.marginal.laplace, self.marginal.solution, self.marginal.dispersion)

    def _at(self, start: Node, point: Array, tolerance: float) -> tuple[Evaluation, Node]:
        laplace = self.marginal.laplace
        here = search(laplace, start.solution.coefficients, point, tolerance, True)
        return here, Node(laplace, laplace.solution(here), here.dispersion)

    @cached_property
    def _nudged(self) -> list[tuple[Evaluation, Node]]:
        """The estimate, and a little way along each coordinate; nothing if it is well known."""
        point, curvature = self.marginal.point, self.marginal.curvature
        errors = np.sqrt(2 * np.linalg.inv(curvature + 1e-6 * np.eye(len(point))).diagonal())
        is_dispersion = np.arange(len(point)) >= len(point) - self.marginal.laplace.seeks_dispersion
        scale = np.where(is_dispersion, 2, np.tanh(np.abs(point)))
        if (errors < AS_GOOD_AS_KNOWN * scale).all():
            return []
        moves = NUDGE * np.eye(len(point) + 1, len(point), -1)
        return [self._at(self._centre, point + move, 1e-6) for move in moves]

    @cached_property
    def _axes(self) -> list[Axis]:
        if not self._nudged:
            return []
        (centre, _), count = self._nudged[0], len(self._nudged) - 1
        slopes = [(own.gradient - centre.gradient)[-count:] / NUDGE for own, _ in self._nudged[1:]]
        sizes, directions = np.linalg.eigh(np.add(slopes, np.transpose(slopes)) / 2)
        errors = np.sqrt(2 / np.maximum(sizes, 0.1))
        return [self._axis(centre, own) for own in (directions * errors).T]

    def _axis(self, centre: Evaluation, direction: Array) -> Axis:
        most = {1: 5, 2: 3}.get(len(direction), 1)
        stride = direction * min(1.2 if most > 1 else 1.7, 3 / most / np.abs(direction).max())
        nodes, rises, nearest = list[Node](), list[float](), list[int]()
        widths, is_sd = list[float](), self.marginal.laplace.start > 0
        for sign in (1, -1):
            node, last, rise = self._centre, centre, 0.0
            with suppress(ConvergenceError):
                for k in range(1, most + 1):
                    here, node = self._at(node, centre.point + sign * k * stride, 1e-2)
                    nearest += [len(nodes)] * (k == 1)
                    nodes.append(node)
                    rise += here.value - last.value
                    if self.marginal.laplace.is_quasi:
                        slope = (here.gradient + last.gradient)[-len(stride) :] / 2
                        rise += sign * stride @ slope - (here.value - last.value)
                    rises.append(max(rise, -1))
                    last = here
                    widths.append((np.cosh(here.point) / np.cosh(centre.point))[is_sd].prod())
                    if rises[-1] > NEGLIGIBLE_RISE:
                        break
        return Axis(direction, nodes, np.array(rises), nearest, np.array(widths))

    def _shift(self, estimates: Estimates, gradients: Sparse, node: Node, base: Node) -> Array:
        move = node.solution.coefficients - base.solution.coefficients
        return self._along(estimates, gradients, move)

    def _along(self, estimates: Estimates, gradients: Sparse, move: Array) -> Array:
        chart = estimates.chart
        return gradients @ (move - chart.moves @ (chart.gauges @ move) if chart else move)

    def _is_random(self, gradients: Sparse) -> Array:
        return abs(gradients) @ self.marginal.laplace.inner > 0

    def variances(self, estimates: Estimates, gradients: Sparse, levels: Sparse | None) -> Array:
        at_centre = self._centre.variances(estimates, gradients)
        found, is_random = at_centre.copy(), self._is_random(gradients)
        if self._axes:
            found[~is_random] += (self._drifts(estimates, gradients[~is_random]) ** 2).sum(axis=0)
            own, plain = gradients[is_random], at_centre[is_random]
            for axis in self._axes if is_random.any() else ():
                for node, weight in zip(axis.nodes, axis.weights, strict=True):
                    shift = self._shift(estimates, own, node, self._centre)
                    found[is_random] += weight * (node.variances(estimates, own) + shift**2 - plain)
            found = np.maximum(found, at_centre)
        loadings, excess = self._bent(estimates, gradients)
        found += loadings**2 @ excess
        return found if levels is None else found + self.marginal.dispersion * levels.data**2

    @cached_property
    def _bends(self) -> tuple[Array, Array]:
        """Moves of one SE in the fixed effects, and by what share each variance falls short.

        The information at the mode lacks the curvature of the log determinant. Differences of the
        gradient have it, as lme4's and glmmTMB's errors do.
        """
        laplace, centre, point = self.marginal.laplace, self._centre, self.marginal.point
        held, at = np.flatnonzero(laplace.held), centre.solution.coefficients
        none = np.zeros((len(at), 0)), np.zeros(0)
        is_exact = laplace.has_fixed_weights or laplace.is_quasi or laplace.inner.sum() > MOST_EXACT
        is_inside = not (centre.solution.is_limit or centre.solution.walled)
        if is_exact or not (is_inside and 0 < len(held) <= MOST_BENT):
            return none
        columns = centre.dispersion * centre._factor.solve(unit_rows(held, len(at)).T.toarray())
        moves = np.linalg.solve(np.linalg.cholesky(columns[held]), columns.T).T
        plain = replace(laplace, is_restricted=False)

        def gradient(move: Array) -> Array:
            with one_thread():
                here = plain.evaluate(at + 5 * NUDGE * move, point)
            return (
                moves[held].T @ here.gradient[: len(held)] / (10 * NUDGE) if here else np.nan * held
            )

        base, probe = gradient(0 * at), np.random.default_rng(0).choice([-1.0, 1.0], len(held))
        if not np.abs(gradient(moves @ probe) - base - probe).max() > 4e-3:
            return none
        curvature = np.array([gradient(move) - base for move in moves.T])
        sizes, axes = np.linalg.eigh(np.nan_to_num(curvature + curvature.T) / 2)
        return (moves @ axes, 1 / sizes - 1) if sizes[0] > 0.1 else none

    def _bent(self, estimates: Estimates, gradients: Sparse) -> tuple[Array, Array]:
        return self._along(estimates, gradients, self._bends[0]), self._bends[1]

    def _drifts(self, estimates: Estimates, gradients: Sparse) -> Array:
        """Axes by quantities: how far an estimate moves with a standard error of the variances."""
        (_, base), *others = self._nudged
        if self.marginal.laplace.has_fixed_weights:
            # For a normal response the two are orthogonal, and custom leaves this out.
            return np.zeros((0, gradients.shape[0]))
        slopes = [self._shift(estimates, gradients, node, base) / NUDGE for _, node in others]
        return np.array([axis.direction for axis in self._axes]) @ slopes

    def covariances(self, estimates: Estimates, gradients: Sparse, check: bool) -> list[Array]:
        """The correlations are those of the average, wherever a random effect is involved."""
        found = self._centre.covariance(estimates, gradients)
        loadings, excess = self._bent(estimates, gradients)
        if not self._axes:
            return [found + loadings * excess @ loadings.T]
        if not self._is_random(gradients).any():
            drifts = self._drifts(estimates, gradients)
            return [found + loadings * excess @ loadings.T + drifts.T @ drifts]
        found *= len(self._axes) - sum(axis.weights.sum() for axis in self._axes)
        for axis in self._axes:
            for node, weight in zip(axis.nodes, axis.weights, strict=True):
                shift = self._shift(estimates, gradients, node, self._centre)
                found += weight * (node.covariance(estimates, gradients) + np.outer(shift, shift))
        scale = np.sqrt(ratio(self.variances(estimates, gradients, None), found.diagonal().clip(0)))
        return [as_dense(found) * scale * scale[:, None]]

    def _of_mixture(self, estimates: Estimates, gradients: Sparse) -> Array:
        """Fewer as the variance varies more over the nodes. The 4s come from simulations."""
        centre, spread = self._centre.variances(estimates, gradients), np.zeros(gradients.shape[0])
        for axis in (axis for axis in self._axes if axis.nodes):
            own = np.array([centre, *(node.variances(estimates, gradients) for node in axis.nodes)])
            weights = np.r_[1 - axis.weights.sum(), axis.weights]
            spread += ratio(weights @ (own - weights @ own) ** 2, (weights @ own) ** 2)
        return np.where(spread < 1e-4, np.inf, 4 + 4 / np.maximum(spread, 1e-4))

    def degrees_of_freedom(self, estimates: Estimates, gradients: Sparse) -> Array:
        df, is_fixed = np.full(gradients.shape[0], estimates.df, float), ~self._is_random(gradients)
        if self._axes and not is_fixed.all():
            df[~is_fixed] = np.minimum(
                self._of_mixture(estimates, gradients[~is_fixed]), estimates.df
            )
        if not (self._axes and is_fixed.any()):
            return df

        def logs(node: Node) -> Array:
            return np.log(node.variances(estimates, gradients[is_fixed]).clip(1e-300))

        base, *others = (logs(node) for _, node in self._nudged)
        slopes, spread = (np.array(others) - base) / NUDGE, np.zeros(len(base))
        for axis in self._axes:
            # At an SD of 0 the slope is 0, and only a step of some length shows the doubt.
            steps = [
                np.abs(logs(axis.nodes[k]) - base) / np.sqrt(max(axis.rises[k], 0.25))
                for k in axis.nearest
            ]
            secant = np.mean(steps, axis=0) if steps else 0
            spread += np.maximum(np.abs(axis.direction @ slopes), 0.85 * secant) ** 2
        df[is_fixed] = np.clip(
            np.where(spread < 1e-4, np.inf, 2 / spread.clip(1e-4)), 1, estimates.df
        )
        return df
