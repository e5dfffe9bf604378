"""Starting values for nonlinear terms that depend on the data, not on luck.

Each argument first takes a neutral value. The coefficients in which the predictor is then linear
are fitted, and each product leaves its saddle point at zero along the leading singular vectors
of the residuals.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh, lsmr, svds

from loglin.engine.arrays import Array, Sparse, has_entries, ratio, scale_rows
from loglin.engine.problem import Problem
from loglin.engine.scoring import improve
from loglin.engine.starting import regress, regression_start
from loglin.fitting.knees import Knee
from loglin.formula.factors import Inputs
from loglin.formula.nonlinear import TERMS, DiagonalReference, Product
from loglin.formula.tree import Linear, Node, Nonlinear, Sum

MOST_HALVINGS = 20
# How many guesses to screen for each argument of a user's term, and the most cells in all.
GUESSES, MOST_GUESSED_CELLS = 24, 2_000_000


class Starter:
    """Starts for one problem, whose first parts are the rows that `batches()` gives.

    Args:
        given: The values that the user gave or fixed, with NaN for the rest.
    """

    def __init__(
        self, tree: Sum, batches: Callable[[], Sequence[Inputs]], problem: Problem, given: Array
    ) -> None:
        self._tree, self.problem = tree, problem
        self._batches = batches() if tree.nonlinear else ()
        self._given, self._open = np.nan_to_num(given), np.isnan(given) & problem.free

    @property
    def is_given(self) -> bool:
        """Whether there is nothing left to choose."""
        return not self._open.any()

    @cached_property
    def nearby(self) -> Array | None:
        """A point near the plainest start, if there is one, at which nothing holds by symmetry."""
        return None

    def knees(self) -> list[Knee]:
        """What places each kink or step along a covariate, where that is known."""
        return []

    def rates(self) -> list[Array]:
        """A mask for each single coefficient that is the logit of a rate, where that is known."""
        return []

    def magnified(self, coefficients: Array, times: float) -> Array:
        return np.where(self.problem.free, times * coefficients, coefficients)

    def start(self, rng: np.random.Generator, at_random: bool = False) -> Array:
        coefficients = self._given.copy()
        if not self._tree.nonlinear:
            problem = replace(self.problem, free=self._open)
            return regression_start(problem, coefficients, rng if at_random else None)
        with np.errstate(all="ignore"):
            linear = self._mask(self._tree.linear)
            for term in self._tree.nonlinear:
                self._neutralise(term, 0.0, coefficients, rng)
                if not self._saddle(term) and (vanishing := self._vanishing_argument(term)):
                    linear |= self._mask(vanishing.linear)
            # A product's best starts are near its saddle, and it can leave that at random too.
            saddles = self._mask(a for term in self._tree.nonlinear for a in self._saddle(term))
            is_scattered = at_random and not (saddles.any() and rng.random() < 0.5)
            if is_scattered:
                self._scatter(self._open & ~linear, self._tree, rng.lognormal(), coefficients, rng)
            elif not at_random:
                self._check_own_terms(coefficients, rng)
            coefficients = self.fitted(linear, coefficients)
            if self._own_terms:
                coefficients = self._screened(linear, coefficients, rng, at_random)
            for term in self._tree.nonlinear:
                if not is_scattered and (pair := self._saddle(term)):
                    self._leave_saddle(term, pair, coefficients, rng if at_random else None)
            # With the other arguments neutral, this is the fit of the nested, simpler model.
            runs = [t for t in self._tree.walk() if isinstance(t, Linear) and len(t.span) > 1]
            shared = self._mask(term for term in runs if term.is_shared)
            if (shared & ~linear).any():
                coefficients = self.fitted(linear | shared, coefficients, afresh=False)
        return coefficients

    def elsewhere(self, rng: np.random.Generator) -> Array:
        """A random start that departs from any starting values that were given, too."""
        other, movable = copy(self), self.problem.free & ~self._open
        if rng.random() < 0.5 and not self._tree.nonlinear:
            other._open = self.problem.free
        factors = rng.lognormal(0, rng.uniform(0.3, 2.5), len(movable))
        other._given = np.where(movable, self._given * factors, self._given)
        if movable.any() and rng.random() < 0.25:
            other._open, other._given = self.problem.free, self._given * ~movable
        return other.start(rng, at_random=True)

    @property
    def factors(self) -> list[range]:
        """Each run of several coefficients that one term has."""
        return list(dict.fromkeys(term.span for term in self._tree.every_linear if term.span[1:]))

    @cached_property
    def blocks(self) -> tuple[Array, Array]:
        """The independent block of the products that has each cell and each parameter, or -1."""
        size, terms = len(self._open), self._tree.nonlinear
        if not terms or not all(map(self._saddle, terms)):
            return np.zeros(0, dtype=int), np.full(size, -1)
        pieces = tuple(t for t in Sum(tuple(terms)).walk() if isinstance(t, Linear))
        rows = abs(self._evaluate(Sum(pieces), np.zeros(size))[1])
        return _blocks(sparse.csr_array(rows * self.problem.free))

    def of_block(self, block: int) -> "Starter":
        """Starts for the cells of one block alone."""
        of_cell, of_parameter = self.blocks
        parts = [
            replace(part, weights=part.prior_weights() * chosen)
            for part, chosen in zip(
                self.problem.parts, self._by_part(of_cell == block), strict=True
            )
        ]
        whole = self.problem.of_parts(parts)
        used = whole.evenly_weighted().evaluate(self._given).information.magnitude > 0
        other = copy(self)
        other.problem = whole.holding(np.where(of_parameter < 0, ~used, of_parameter != block))
        other._open = self._open & other.problem.free
        del other.blocks
        return other

    def matching(self, means: Array, chosen: Array, coefficients: Array) -> Array:
        """The chosen coefficients, which enter linearly, refitted to give some means."""
        problem = self.problem.holding(~chosen)
        for _ in range(2):
            coefficients = regress(problem, coefficients, self._by_part(means))
        return coefficients

    def _by_part(self, cells: Array) -> list[Array]:
        ends = np.cumsum([part.size for part in self.problem.parts])
        pieces = zip(self.problem.parts, np.split(cells, ends[:-1]), strict=True)
        return [piece.reshape(part.y.shape) for part, piece in pieces]

    def _mask(self, terms: Iterable[Node | Sum]) -> Array:
        """The parameters of these terms that still need a value."""
        mask = np.zeros(len(self._open), dtype=bool)
        for term in terms:
            mask[term.parameters()] = True
        return mask & self._open

    def _evaluate(self, tree: Sum, coefficients: Array) -> tuple[Array, Sparse]:
        """A sum's value and Jacobian, with the cells of all batches in one run."""
        values, rows = [], []
        for inputs in self._batches:
            value, design = tree.bind(inputs, len(coefficients), "sparse").at(coefficients)
            values.append(value.ravel())
            rows.append(design.rows())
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

    @cached_property
    def _own_terms(self) -> list[Nonlinear]:
        """The user's, of whose shape nothing is known."""
        terms = (term for term in self._tree.walk() if isinstance(term, Nonlinear))
        return [
            t
            for t in terms
            if t.function not in TERMS.values()
            and not isinstance(t.function, (Product, DiagonalReference))
        ]

    def _screened(
        self, linear: Array, coefficients: Array, rng: np.random.Generator, at_random: bool
    ) -> Array:
        """The best of several guesses at the arguments of the user's terms, in the data's units.

        Those that enter linearly are fitted. Another is often a place, a width or a rate along
        some covariate that the term is also given.
        """
        guessed, linear = [], linear.copy()
        for term in (term for term in self._own_terms if term in self._tree.terms):
            values = [self._evaluate(argument, coefficients)[0] for argument in term.arguments]
            given = [
                v
                for a, v in zip(term.arguments, values, strict=True)
                if not len(a.parameters()) and np.ptp(v)
            ]
            for at, argument in enumerate(term.arguments):
                own = self._mask(t for t in argument.linear if not t.is_shared or len(t.span) == 1)
                if not own.any() or argument.nonlinear:
                    continue
                if term.function.is_linear_in([v + rng.random() for v in values], at):
                    linear |= own
                elif given and (at_random or np.ndim(term.function.start) == 0):
                    guessed.append((argument, given))
        cells = sum(part.size for part in self.problem.parts)
        count = min(GUESSES * len(guessed), MOST_GUESSED_CELLS // cells) // (1 + 2 * at_random)
        trials = [coefficients] + [coefficients.copy() for _ in range(count + 1)]
        for turn, trial in enumerate(trials[2:]):
            for k, (argument, given) in enumerate(guessed):
                x = given[rng.integers(len(given))]
                width = np.std(x) * rng.lognormal(-0.5)
                guesses = rng.uniform(x.min(), x.max()), width, rng.choice([-1, 1]) / width
                # Every combination comes in turn, and the last choice leaves the argument as it is.
                if (choice := turn // 4**k % 4 if k < 2 else rng.integers(4)) < 3:
                    self._aim(argument, guesses[choice], trial, rng)
        trials[1:] = [self.fitted(linear, trial, steps=2) for trial in trials[1:]]
        deviances = [self.problem.evaluate(trial) for trial in trials]
        return trials[int(np.argmin([s.deviance if s.is_valid else np.inf for s in deviances]))]

    def _check_own_terms(self, coefficients: Array, rng: np.random.Generator) -> None:
        for term in self._own_terms:
            nearby = coefficients.copy()
            self._scatter(np.ones(len(nearby), dtype=bool), Sum((term,)), 0.05, nearby, rng)
            arguments = [self._evaluate(a, nearby)[0][None] for a in term.arguments]
            term.function.check(arguments, term.label)

    def fitted(
        self, chosen: Array, coefficients: Array, afresh: bool = True, steps: int = 6
    ) -> Array:
        """A few scoring steps in the chosen coefficients alone."""
        problem = self.problem.holding(~chosen)
        if not problem.free.any():
            return coefficients
        start = regression_start(problem, coefficients) if afresh else coefficients
        return improve(problem, start, "auto", steps, tolerance=0.3)[0].coefficients.copy()

    def _leave_saddle(
        self,
        term: Nonlinear,
        pair: Sequence[Sum],
        coefficients: Array,
        rng: np.random.Generator | None,
    ) -> None:
        """Set a product's two zero arguments along the direction that helps the fit most."""
        parts = self.problem.parts[: len(self._batches)]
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
        homogeneous = np.array_equal(masks[0], masks[1])
        noise = rng.normal(1, 0.5, len(score)) if rng else None

        def along(left: Sparse, right: Sparse) -> Array:
            step, found = (
                _rank_one_step(left, right, score, score, weight, homogeneous),
                coefficients.copy(),
            )
            if noise is not None and step:
                # A rival maximum usually follows the next pattern in the residuals.
                rest = score - weight * (left @ step[0]) * (right @ step[1])
                step = _rank_one_step(left, right, rest * noise, score, weight, homogeneous)
            if step:
                found[masks[0]], found[masks[1]] = step
            return found

        best, centred = along(left, right), [*map(_centred, (left, right))]
        if (centred[0] is not left or centred[1] is not right) and len(parts) == len(
            self.problem.parts
        ):
            # The linear terms may make up for a covariate's origin, as a year's.
            means = np.concatenate([state.mean.ravel() for state in states])
            rival = self.matching(means, self._mask(self._tree.linear), along(*centred))
            best = min(best, rival, key=self.problem.deviance)
        coefficients[:] = best
        for _ in range(MOST_HALVINGS):
            if all(np.isfinite(part.at(coefficients).deviance) for part in parts):
                break
            coefficients[masks[0] | masks[1]] /= 2


def _rank_one_step(
    left: Sparse, right: Sparse, guide: Array, score: Array, weight: Array, homogeneous: bool
) -> tuple[Array, Array] | None:
    """The u and v for which (left @ u) * (right @ v) is a scoring step from 0, along `guide`."""
    sides = (left + right,) * 2 if homogeneous else (left, right)
    scales = [_inverse_norms(rows, weight) for rows in sides]
    cross = scale_rows(sparse.csr_array(left.T @ scale_rows(right, guide)), scales[0])
    if not np.isfinite(cross.data).all():
        return None
    cross, (u, v) = sparse.csr_array(cross * scales[1]), (np.zeros(n) for n in cross.shape)
    # One pair of singular vectors would leave every block but the strongest at its saddle.
    of_cell, of_parameter = _blocks(
        sparse.csr_array(abs(sides[0]) if homogeneous else abs(sparse.hstack(sides)))
    )
    of_u, of_v = (of_parameter,) * 2 if homogeneous else np.split(of_parameter, [len(u)])
    count = of_parameter.max() + 1
    for rows, columns in zip(_members(of_u, count), _members(of_v, count), strict=True):
        if len(rows) and len(columns):
            block = (
                cross
                if count == 1 and len(rows) + len(columns) == sum(cross.shape)
                else cross[rows][:, columns]
            )
            u[rows], v[columns] = _leading_pair(block, homogeneous)
    u, v = u * scales[0], v * scales[1]
    first, second = left @ u, right @ v

    def by_block(cells: Array) -> Array:
        return np.roll(np.bincount(of_cell + 1, cells, count + 1), -1)

    change = first * second
    length = ratio(by_block(score * change), by_block(weight * change**2))
    root = np.sqrt(abs(length))
    if homogeneous:
        return root[of_u] * u, root[of_v] * v
    balance = ratio(by_block(second**2), by_block(first**2)) ** 0.25
    return (root * balance * np.sign(length))[of_u] * u, ratio(root, balance)[of_v] * v


def _centred(rows: Sparse) -> Sparse:
    """Less the means of those columns that are far from 0, if there are any."""
    means, squares = rows.mean(axis=0), rows.power(2).mean(axis=0)
    if not (is_far := (0.99 * squares < means**2) & (means**2 < (1 - 1e-15) * squares)).any():
        return rows
    return rows - sparse.csr_array(np.ones((rows.shape[0], 1))) @ sparse.csr_array([means * is_far])


def _blocks(rows: Sparse) -> tuple[Array, Array]:
    """The connected piece of each row and each column, from 0; -1 for one with no entry."""
    rows.eliminate_zeros()
    used, filled = np.unique(rows.indices), has_entries(rows)
    firsts = rows.indices[rows.indptr[:-1][filled]]
    links = np.ones(rows.nnz), (firsts.repeat(np.diff(rows.indptr)[filled]), rows.indices)
    graph = sparse.csr_array(links, shape=(rows.shape[1],) * 2)
    of_row, of_column = np.full(rows.shape[0], -1), np.full(rows.shape[1], -1)
    pieces = csgraph.connected_components(graph, directed=False)[1][used]
    of_column[used] = np.unique(pieces, return_inverse=True)[1]
    of_row[filled] = of_column[firsts]
    return of_row, of_column


def _members(blocks: Array, count: int) -> list[Array]:
    ends = np.cumsum(np.bincount(blocks + 1, minlength=count + 1))
    return np.split(np.argsort(blocks, kind="stable"), ends[:-1])[1:]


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
