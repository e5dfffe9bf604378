"""Starting values for nonlinear terms that depend on the data, not on luck.

Each argument first takes a neutral value. The coefficients in which the predictor is then linear
are fitted, and each product leaves its saddle point at zero along the leading singular vectors
of the residuals.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh, lsmr, svds

from loglin.engine.arrays import Array, Sparse, ratio, scale_rows
from loglin.engine.long_form import SparseDesign
from loglin.engine.problem import Problem
from loglin.engine.scoring import Control, maximise
from loglin.engine.starting import regression_start
from loglin.errors import ConvergenceError
from loglin.formula.factors import Inputs
from loglin.formula.nonlinear import TERMS, Product
from loglin.formula.tree import BoundSum, Linear, Node, Nonlinear, Sum

ROUGHLY = Control(tolerance=0.3, max_iterations=6)
MOST_HALVINGS = 20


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
            linear = self._mask(self._tree.linear)
            for term in self._tree.nonlinear:
                self._neutralise(term, 0.0, coefficients, rng)
                if not self._saddle(term) and (vanishing := self._vanishing_argument(term)):
                    linear |= self._mask(vanishing.linear)
            self._check_own_terms(coefficients, rng)
            if at_random:
                self._scatter(self._open & ~linear, self._tree, rng.lognormal(), coefficients, rng)
            coefficients = self._fit(linear, coefficients)
            for term in self._tree.nonlinear:
                if not at_random and (pair := self._saddle(term)):
                    self._leave_saddle(term, pair, coefficients)
        return coefficients

    def _mask(self, terms: Iterable[Node]) -> Array:
        """The parameters of these terms that still need a value."""
        mask = np.zeros(len(self._open), dtype=bool)
        for term in terms:
            mask[term.parameters()] = True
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
        able = [a for a in term.arguments if self._mask(a.linear).any()]
        shared = [a for a in able if any(t.is_shared for t in a.linear)]
        return next(reversed(shared or able), None)

    def _saddle(self, term: Nonlinear) -> Sequence[Sum]:
        """Two linear arguments of a product that are both wholly unknown."""
        if not isinstance(term.function, Product):
            return ()
        plain = [a for a in term.arguments if len(a.linear) == len(a.terms)]
        pair = [
            a for a in plain if self._mask(a.terms).any() and not self._given[a.parameters()].any()
        ][-2:]
        if len(pair) < 2:
            return ()
        homogeneous = np.array_equal(pair[0].parameters(), pair[1].parameters())
        # Parameters that other terms share are fitted there, so they are not stuck at zero.
        return pair if homogeneous or not any(t.is_shared for a in pair for t in a.linear) else ()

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
                self._scatter(self._mask(argument.terms), argument, 0.5, coefficients, rng)

    def _aim(self, tree: Sum, target: float, coefficients: Array, rng: np.random.Generator) -> None:
        """Move a sum's own linear coefficients so that its value is near `target`."""
        own = self._mask(t for t in tree.linear if not t.is_shared or len(t.span) == 1)
        for term in tree.nonlinear:
            self._neutralise(term, 0.0 if own.any() else target, coefficients, rng)
        if target == 0 or not own.any():
            return
        value, rows = self._evaluate(tree, coefficients)
        if not np.isfinite(value).all():
            return
        scale = _inverse_norms(rows[:, own], np.ones(len(value)))
        coefficients[own] += scale * lsmr(rows[:, own] * scale, target - value, atol=1e-10)[0]

    def _scatter(
        self, chosen: Array, tree: Sum, size: float, coefficients: Array, rng: np.random.Generator
    ) -> None:
        """Add noise that moves each argument by about `size`, whatever its covariates' units."""
        for term in tree.walk():
            if isinstance(term, Linear) and chosen[term.parameters()].any():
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
        """A few scoring steps in the chosen coefficients alone."""
        if not chosen.any():
            return coefficients
        problem = replace(self._problem, free=chosen)
        start = regression_start(problem, coefficients)
        try:
            return maximise(problem, start, ROUGHLY).coefficients.copy()
        except ConvergenceError as error:
            return start if error.state is None else error.state.coefficients.copy()

    def _leave_saddle(self, term: Nonlinear, pair: Sequence[Sum], coefficients: Array) -> None:
        """Set a product's two zero arguments along the direction that helps the fit most."""
        parts = self._problem.parts[: len(self._batches)]
        states = [part.at(coefficients) for part in parts]
        others = np.prod(
            [self._evaluate(a, coefficients)[0] for a in term.arguments if a not in pair], axis=0
        )
        score = np.concatenate([state.score.ravel() for state in states]) * others
        weight = np.concatenate([state.weight.ravel() for state in states]) * others**2
        masks = [self._mask(argument.terms) for argument in pair]
        left, right = (
            self._evaluate(a, coefficients)[1][:, m] for a, m in zip(pair, masks, strict=True)
        )
        step = _rank_one_step(left, right, score, weight, np.array_equal(masks[0], masks[1]))
        if step is None:
            return
        coefficients[masks[0]], coefficients[masks[1]] = step
        for _ in range(MOST_HALVINGS):
            if all(np.isfinite(part.at(coefficients).deviance) for part in parts):
                break
            coefficients[masks[0] | masks[1]] /= 2


def _rank_one_step(
    left: Sparse, right: Sparse, score: Array, weight: Array, homogeneous: bool
) -> tuple[Array, Array] | None:
    """The u and v for which (left @ u) * (right @ v) is a scoring step from zero."""
    sides = (left + right,) * 2 if homogeneous else (left, right)
    scales = [_inverse_norms(rows, weight) for rows in sides]
    cross = scale_rows(sparse.csr_array(left.T @ scale_rows(right, score)), scales[0])
    if not np.isfinite(cross.data).all():
        return None
    u, v = _leading_pair(sparse.csr_array(cross * scales[1]), homogeneous)
    u, v = u * scales[0], v * scales[1]
    change = (left @ u) * (right @ v)
    length = ratio(score @ change, weight @ change**2)
    root = np.sqrt(abs(length))
    if homogeneous:
        return root * u, root * v
    balance = np.sqrt(ratio(np.abs(right @ v).max(), np.abs(left @ u).max())) or 1.0
    return root * u * balance * np.sign(length), root * v / balance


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
