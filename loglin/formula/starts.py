"""Starting values for nonlinear terms that depend on the data, not on luck.

Each argument first takes a neutral value. The coefficients in which the predictor is then linear
are fitted, and each product leaves its saddle point at zero along the leading singular vectors
of the residuals.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh, lsmr, svds

from loglin.engine.arrays import Array, Sparse, ratio, scale_rows
from loglin.engine.designs import SparseDesign
from loglin.engine.part import Local, Part
from loglin.engine.problem import Problem
from loglin.engine.scoring import Control, maximise
from loglin.engine.starting import regression_start
from loglin.errors import ConvergenceError
from loglin.formula.factors import Inputs
from loglin.formula.nonlinear import TERMS, Product
from loglin.formula.tree import BoundSum, Nonlinear, Sum

ROUGHLY = Control(tolerance=0.3, max_iterations=6)


class Starter:
    """Starts for one problem, whose first parts are the rows that `batches()` gives.

    Args:
        given: The values that the user gave or fixed, with NaN for the rest.
    """

    def __init__(
        self, tree: Sum, batches: Callable[[], Sequence[Inputs]], problem: Problem, given: Array
    ) -> None:
        self._tree, self._problem = tree, problem
        self._batches = batches() if tree.nonlinear else ()
        self._given, self._open = np.nan_to_num(given), np.isnan(given) & problem.free

    def start(self, rng: np.random.Generator, at_random: bool = False) -> Array:
        coefficients = self._given.copy()
        if not self._tree.nonlinear:
            return regression_start(replace(self._problem, free=self._open), coefficients)
        with np.errstate(all="ignore"):
            linear = self._mask(Sum(tuple(self._tree.linear)))
            for term in self._tree.nonlinear:
                self._neutralise(term, 0.0, coefficients, rng)
                if not self._saddle(term) and (vanishing := self._vanishing_argument(term)):
                    linear |= self._mask(Sum(tuple(vanishing.linear)))
            self._check_own_terms(coefficients, rng)
            if at_random:
                self._scatter(self._open & ~linear, self._tree, rng.lognormal(), coefficients, rng)
            coefficients = self._fit(linear, coefficients)
            for term in self._tree.nonlinear:
                if not at_random and (pair := self._saddle(term)):
                    self._leave_saddle(term, pair, coefficients)
        return coefficients

    def _mask(self, tree: Sum) -> Array:
        mask = np.zeros(len(self._open), dtype=bool)
        mask[tree.parameters()] = True
        return mask & self._open

    def _evaluate(self, tree: Sum, coefficients: Array) -> tuple[Array, Sparse]:
        """A sum's value and Jacobian, with the cells of all batches in one run."""
        values, rows = [], []
        for inputs in self._batches:
            value, slots = BoundSum.of(tree, inputs).at(coefficients, inputs.shape)
            values.append(value.ravel())
            rows.append(SparseDesign.of(slots, inputs.shape, len(coefficients)).matrix)
        return np.concatenate(values), sparse.vstack(rows, format="csr") if rows[1:] else rows[0]

    def _vanishing_argument(self, term: Nonlinear) -> Sum | None:
        """The argument that starts a product at zero: a shared one if any, else the last."""
        if not isinstance(term.function, Product):
            return None
        able = [a for a in term.arguments if self._mask(Sum(tuple(a.linear))).any()]
        shared = [a for a in able if any(t.is_shared for t in a.linear)]
        return next(reversed(shared or able), None)

    def _saddle(self, term: Nonlinear) -> Sequence[Sum]:
        """Two linear arguments of a product that are both wholly unknown."""
        if not isinstance(term.function, Product):
            return ()
        plain = [a for a in term.arguments if len(a.linear) == len(a.terms)]
        unknown = [
            a for a in plain if self._mask(a).any() and not self._given[a.parameters()].any()
        ]
        pair = unknown[-2:]
        if len(pair) == 2 and np.array_equal(pair[0].parameters(), pair[1].parameters()):
            return pair
        return (
            pair if len(pair) == 2 and not any(t.is_shared for a in pair for t in a.linear) else ()
        )

    def _neutralise(
        self, term: Nonlinear, target: float, coefficients: Array, rng: np.random.Generator
    ) -> None:
        """Give each argument its term's starting value; a product as a whole gets `target`."""
        zeros = self._saddle(term) if target == 0 else ()
        starts = term.function.starts(len(term.arguments))
        for argument, start in zip(term.arguments, starts, strict=True):
            if argument in zeros or argument is self._vanishing_argument(term):
                start = target
            self._aim(argument, start, coefficients, rng)
            if term.instance > 1 and argument not in zeros:
                # Copies that start alike would stay alike.
                self._scatter(self._mask(argument), argument, 0.5, coefficients, rng)

    def _aim(self, tree: Sum, target: float, coefficients: Array, rng: np.random.Generator) -> None:
        own = self._mask(Sum(tuple(t for t in tree.linear if not t.is_shared or not t.span[1:])))
        for term in tree.nonlinear:
            self._neutralise(term, 0.0 if own.any() else target, coefficients, rng)
        if not own.any() or (target == 0 and len(tree.linear) == len(tree.terms)):
            return
        value, rows = self._evaluate(tree, coefficients)
        if target == 0 or not np.isfinite(value).all():
            return
        scale = _inverse_norms(rows[:, own], np.ones(len(value)))
        coefficients[own] += scale * lsmr(rows[:, own] * scale, target - value, atol=1e-10)[0]

    def _scatter(
        self, chosen: Array, tree: Sum, size: float, coefficients: Array, rng: np.random.Generator
    ) -> None:
        """Add noise that moves each argument by about `size`, whatever its covariates' units."""
        for term in Sum(tree.terms).walk():
            if term in Sum((term,)).linear and chosen[term.parameters()].any():
                rows = self._evaluate(Sum((term,)), coefficients)[1]
                largest = abs(rows).max(axis=0).toarray().ravel()
                coefficients += chosen * ratio(rng.normal(0, size, len(chosen)), largest)

    def _check_own_terms(self, coefficients: Array, rng: np.random.Generator) -> None:
        own = [
            term
            for term in self._tree.walk()
            if isinstance(term, Nonlinear)
            and term.function not in TERMS.values()
            and not isinstance(term.function, Product)
        ]
        for term in own:
            nearby = coefficients.copy()
            self._scatter(np.ones(len(nearby), dtype=bool), Sum((term,)), 0.05, nearby, rng)
            arguments = [self._evaluate(a, nearby)[0][None] for a in term.arguments]
            term.function.check(arguments, term.label)

    def _fit(self, chosen: Array, coefficients: Array) -> Array:
        if not chosen.any():
            return coefficients
        problem = replace(self._problem, free=chosen)
        start = regression_start(problem, coefficients)
        try:
            return maximise(problem, start, ROUGHLY).coefficients.copy()
        except ConvergenceError as error:
            return start if error.state is None else error.state.coefficients.copy()

    def _leave_saddle(self, term: Nonlinear, pair: Sequence[Sum], coefficients: Array) -> None:
        parts = self._problem.parts[: len(self._batches)]
        locals_ = [part.at(coefficients) for part in parts]
        residual, weight = map(np.concatenate, zip(*map(_residuals, parts, locals_), strict=True))
        others = np.ones(len(weight))
        for argument in term.arguments:
            if argument not in pair:
                others = others * self._evaluate(argument, coefficients)[0]
        masks = [self._mask(argument) for argument in pair]
        left, right = (
            self._evaluate(a, coefficients)[1][:, m] for a, m in zip(pair, masks, strict=True)
        )
        homogeneous = np.array_equal(masks[0], masks[1])
        scales = [_inverse_norms(rows, weight * others**2) for rows in (left, right)]
        if homogeneous:
            scales = [_inverse_norms(left + right, weight * others**2)] * 2
        cross = scale_rows(
            sparse.csr_array(left.T @ scale_rows(right, residual * others)), scales[0]
        )
        if not np.isfinite(cross.data).all():
            return
        u, v = _leading_pair(sparse.csr_array(cross * scales[1]), homogeneous)
        u, v = u * scales[0], v * scales[1]
        change = (left @ u) * (right @ v) * others
        length = ratio(residual @ change, weight @ change**2)
        balance = np.sqrt(ratio(np.abs(right @ v).max(), np.abs(left @ u).max())) or 1.0
        root = np.sqrt(abs(length))
        coefficients[masks[0]] = root * u * (1 if homogeneous else balance * np.sign(length))
        coefficients[masks[1]] = root * v / (1 if homogeneous else balance)
        for _ in range(20):
            if all(np.isfinite(part.at(coefficients).deviance) for part in parts):
                break
            coefficients[masks[0] | masks[1]] /= 2


def _residuals(part: Part, local: Local) -> tuple[Array, Array]:
    return local.score.ravel(), local.weight.ravel()


def _inverse_norms(rows: Sparse, weight: Array) -> Array:
    return ratio(np.ones(1), np.sqrt(rows.multiply(rows).T @ weight))


def _leading_pair(matrix: Sparse, symmetric: bool) -> tuple[Array, Array]:
    """The first singular vectors, or twice the eigenvector of the largest eigenvalue."""
    small = min(matrix.shape) <= 100 or not matrix.count_nonzero()
    guess = np.random.default_rng(0).normal(size=min(matrix.shape))
    if symmetric:
        matrix = matrix + matrix.T
        vectors = linalg.eigh(matrix.toarray()) if small else eigsh(matrix, 1, which="LA", v0=guess)
        u = v = vectors[1][:, -1]
    else:
        us, _, vs = linalg.svd(matrix.toarray(), False) if small else svds(matrix, 1, v0=guess)
        u, v = us[:, 0], vs[0]
    sign = np.sign(u[np.abs(u).argmax()])
    return sign * u, sign * v
