"""Laplace's approximation to the marginal likelihood, and its gradient.

Only the random effects are integrated out, about their mode given the fixed ones. The restricted
likelihood also counts the fixed effects' information. For a Gaussian response both are exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from loglin.engine.arrays import Array, Sparse, quadratic_forms, ratio, unit_rows
from loglin.engine.cholesky import Cholesky, Elimination
from loglin.engine.constraints import Constraints
from loglin.engine.effects import RandomEffects, Rooted
from loglin.engine.observed import observed
from loglin.engine.part import Part
from loglin.engine.problem import Problem, State
from loglin.engine.scoring import improve
from loglin.engine.solution import Solution
from loglin.engine.solvers import Solver, factorise, identified
from loglin.errors import LimitError
from loglin.fitting.freedom import observations

Effects = tuple[RandomEffects, ...]

MOST_OPERATIONS, MOST_INNER_STEPS, FEW, DRAWS = 1e12, 100, 20, 8
# The share of their first information that separated effects keep.
SEPARATED = 0.03


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The random effects' mode at some values of the other parameters.

    Attributes:
        point: The distributions' parameters, and then the log of any unknown dispersion.
        value: Minus twice the log-likelihood, restricted or not, less a saturated model's.
        gradient: What must be 0, for the outer coefficients and then for the point.
        tilt: What the value's own gradient has besides.
        curvature: The average information about the point.
        freedom: For each distribution, how many of its effects the data in effect determine.
        traces: The slopes of the log determinants, which are 0 for what the data can't feel.
    """

    point: Array
    effects: Effects
    dispersion: float
    problem: Problem
    state: State
    solver: Solver
    value: float
    gradient: Array
    tilt: Array
    curvature: Array
    freedom: Array
    traces: Array


@dataclass(frozen=True, eq=False)
class Laplace:
    """A problem as a function of its fixed effects and its random effects' parameters.

    Attributes:
        first: Its solution for some random effects, which shows what is aliased or infinite.
        dispersion: The known one, or the one from which the point measures it.
        observations: Their number, which matters only if the dispersion is unknown.
        is_rough: Whether determinants leave out what the data say of two effects together.
        is_quasi: Whether the gradient takes the weights as fixed, as penalised quasi-likelihood
            does (Breslow and Clayton 1993).
        is_sampled: Whether a few seeded draws make up for rough determinants, in the gradient.
    """

    first: Solution
    effects: Effects
    tied: Constraints | None
    dispersion: float
    observations: float
    is_restricted: bool
    is_rough: bool = False
    is_quasi: bool = False
    is_sampled: bool = False

    @cached_property
    def base(self) -> Problem:
        """Without the random effects' rows, and with one coefficient held for each alias."""
        first = self.first
        parts = [p for p in first.problem.parts if not isinstance(p.penalty, RandomEffects)]
        free = first.problem.free & ~first.runaways.held
        if (free & ~self._members).any():
            free = identified(free, first.directions.basis if first.runaways else first.null_space)
        return replace(first.problem, parts=tuple(parts), free=free)

    @cached_property
    def _members(self) -> Array:
        members = np.concatenate([each.members for each in self.effects])
        return np.bincount(members, minlength=self.first.problem.size) > 0

    @property
    def inner(self) -> Array:
        return self._members & self.base.free

    @property
    def outer(self) -> Array:
        return ~self._members & self.base.free

    @cached_property
    def held(self) -> Array:
        """The fixed coefficients that are kept out of the mode.

        In a nonlinear model with more of them than random ones, that would correct the lesser of
        two biases at great cost, and none is.
        """
        return self.outer & (self.base.is_linear or self.outer.sum() <= max(self.inner.sum(), FEW))

    @property
    def seeks_dispersion(self) -> bool:
        return self.first.problem.parts[0].family.dispersion is None

    @property
    def start(self) -> Array:
        return np.concatenate(
            [*(e.start for e in self.effects), np.zeros(int(self.seeks_dispersion))]
        )

    def split(self, point: Array) -> list[Array]:
        """Each distribution's coordinates, and then any of the dispersion."""
        return np.split(point, np.cumsum([len(each.start) for each in self.effects]))

    def at(self, point: Array) -> tuple[Effects, float]:
        *own, rest = self.split(point)
        dispersion = self.dispersion * float(np.exp(rest.sum()))
        pairs = zip(self.effects, own, strict=True)
        return tuple(each.at(x, dispersion) for each, x in pairs), dispersion

    def problem_with(self, effects: Effects) -> Problem:
        base = self.base
        rows = Problem(tuple(each.part(base.size) for each in effects), base.free)
        if self.tied and self._members[self.tied.rows.indices].any():
            rows = self.tied.restrict(rows)
        return base.of_parts((*base.parts, *rows.parts))

    @cached_property
    def pattern(self) -> Sparse:
        """Every pair of coefficients that shares a row, even if their information cancels."""
        return self._pairs(not self.is_rough)

    @cached_property
    def _every_pair(self) -> sparse.coo_array:
        return self._pairs(True).tocoo()

    def _pairs(self, of_data: bool) -> Sparse:
        generic = self.at(self.start + np.linspace(0.1, 0.2, len(self.start)))[0]
        roots = (abs(e.root) @ unit_rows(e.members, self.base.size) for e in generic)
        pattern = sum(abs(Rooted(own, (1, own.shape[0])).gram) for own in roots)
        for part in self.base.parts if of_data else ():
            even = part.evenly_weighted()
            local = even.at(self.first.before_limit + 1e-3 * self.inner * (not part.is_linear))
            rows = abs(even.centred_rows(local)).sign()
            pattern = pattern + rows.T @ rows
        return sparse.csr_array(pattern)

    def _elimination(self, chosen: Array) -> Elimination:
        elimination = Elimination(self.pattern, chosen)
        if elimination.cost > MOST_OPERATIONS:
            raise LimitError(
                f"The likelihood of these {self.inner.sum():,} random effects needs factorisations "
                f"of {elimination.cost:.0e} operations; the limit is {MOST_OPERATIONS:.0e}. Give "
                "their SDs, as in Random(..., sd=0.5), or choose them with model.tune."
            )
        return elimination

    @property
    def is_cheap(self) -> bool:
        """Whether one set of effects falls into small groups, and leaves few other coefficients."""
        members = max((each.members for each in self.effects), key=len)
        groups = csgraph.connected_components(self.pattern[members][:, members], directed=False)[1]
        return bool(max(np.bincount(groups).max(), self.base.free.sum() - len(members)) < 3000)

    @cached_property
    def of_inner(self) -> Elimination:
        return self._elimination(self.inner)

    @cached_property
    def of_all(self) -> Elimination:
        return self._elimination(self.base.free) if self.outer.any() else self.of_inner

    @cached_property
    def has_fixed_weights(self) -> bool:
        """Whether the information is the same at all coefficients, as for least squares."""
        data = self.base.without_priors().parts
        return self.base.is_linear and all(part.family.constant_weight for part in data)

    def evaluate(self, start: Array, point: Array) -> Evaluation | None:
        """None if there is no mode to be found from there."""
        (effects, dispersion), method = self.at(point), self.first.method
        problem = self.problem_with(effects)
        mode, steps = improve(problem.holding(self.held), start, method, MOST_INNER_STEPS, 1e-8)
        if steps == MOST_INNER_STEPS or not mode.is_valid:
            return None
        state = problem.evaluate(mode.coefficients)
        information = state.information
        matrix = information.dense() if information.is_dense else information.sparse()
        counts_outer = self.is_restricted and self.is_rough <= self.is_sampled and self.outer.any()
        chosen = [True] * bool(counts_outer)
        chosen = chosen if chosen and self.has_fixed_weights else [False, *chosen]
        eliminations = [
            self.of_all if own and not self.is_rough else self.of_inner for own in chosen
        ]
        try:
            factors = [Cholesky(own, matrix) for own in eliminations]
        except np.linalg.LinAlgError:
            return None
        inverses, volume = [own.inverse for own in factors], factors[-1].log_determinant
        no_ridge = np.zeros(problem.size)
        solver = factorise(problem, state, method, no_ridge)
        given_outer = factorise(problem.holding(self.held), state, method, no_ridge)
        if self.is_sampled:
            wholes = (problem if own else problem.holding(self.outer) for own in chosen)
            inverses, volume = [self._sampled(own, state, factors[0]) for own in wholes], np.nan
        slopes = _Slopes(self, point, effects, state.coefficients, inverses[-1])
        outer, inner = self._volume_slopes(problem, state, given_outer, inverses, slopes.pulls)
        count = self.observations - counts_outer * self.outer.sum()
        pivots = sum(np.log(each.pivots * np.sqrt(dispersion)).sum() for each in effects)
        value = state.deviance / dispersion + volume - 2 * pivots
        own = state.coefficients @ slopes.pulls / dispersion + slopes.traces + inner[-1]
        tilt, curvature = (
            np.zeros(len(point)),
            slopes.curvature(solver if counts_outer else given_outer, dispersion),
        )
        if self.seeks_dispersion:
            value += count * np.log(dispersion)
            own[-1] += count - state.deviance / dispersion
            curvature[-1] -= state.coefficients @ slopes.pulls / dispersion
            curvature[:, -1] -= state.coefficients @ slopes.pulls / dispersion
            curvature[-1, -1] += state.deviance / dispersion
            tilt[-1] = self._excess(state, inverses[-1], dispersion)
        counted, tilt = outer[0] * (not self.is_quasi), tilt + self.is_quasi * inner[-1]
        gradient = np.r_[counted - 2 * state.score[self.held] / dispersion, own - tilt]
        tilt = np.r_[outer[-1] - counted, tilt]
        found = value, gradient, tilt, curvature, slopes.freedom, slopes.traces
        return Evaluation(point, effects, dispersion, problem, state, solver, *found)

    def _sampled(self, problem: Problem, state: State, rough: Cholesky) -> Sparse:
        """H's inverse on its pattern: if z has covariance H, R^-1 + E (H^-1 - R^-1) zz'H^-1."""
        noise = problem.drawn_scores(state.coefficients, DRAWS, np.random.default_rng(0))
        solver = factorise(problem, state, self.first.method, np.zeros(problem.size))
        exact, pairs = solver.solve(noise), self._every_pair
        missed = exact - rough.solve(noise * self.inner[:, None])
        entries = np.einsum("nk,nk->n", missed[pairs.row], exact[pairs.col]) / (2 * DRAWS)
        half = sparse.csr_array((entries, pairs.coords), pairs.shape)
        return rough.inverse + half + half.T

    def _excess(self, state: State, inverse: Sparse, dispersion: float) -> float:
        """The dispersion rests on Pearson's statistic, the less biased, and on the data alone."""
        base, at, total = self.base, state.coefficients, 0.0
        for part in (part for part in base.parts if self.is_restricted or not part.is_data):
            own = part.at(at)
            pearson = part.is_data * part.pearson(own).sum()
            total += (pearson - own.deviance) / dispersion
        if priors := [part for part in base.parts if not part.is_data]:
            taken = inverse.multiply(base.of_parts(priors).evaluate(at).information.sparse()).sum()
            total += observations(priors, False) - taken
        return float(total)

    def is_out_of_range(self, here: Evaluation) -> bool:
        """Whether the effects have all but separated the outcomes.

        Their posterior is then a cut-off normal, and the approximation rises falsely with the SD.
        """
        if self.has_fixed_weights or self.is_quasi:
            return False
        if not (self.base.is_linear or here.state.has_cells_below(SEPARATED)):
            return False  # Effects also lose their information with the factor that they multiply.
        rows = (each.root.power(2).sum(axis=0) * here.dispersion for each in here.effects)
        now = here.state.information.diagonal.copy()
        for each, own in zip(here.effects, rows, strict=True):
            now[each.members] -= own
        is_seen = self.inner & (self._first_information > 0)
        return bool(np.median(now[is_seen] / self._first_information[is_seen]) < SEPARATED)

    @cached_property
    def _first_information(self) -> Array:
        return self.base.evaluate(self.first.coefficients).information.diagonal

    def solution(self, here: Evaluation) -> Solution:
        first = self.first
        problem = replace(here.problem, free=first.problem.free)
        state = replace(here.state, score=here.state.score * self.inner)
        return replace(first, problem=problem, state=state)

    def _volume_slopes(
        self,
        problem: Problem,
        state: State,
        solver: Solver,
        inverses: Sequence[Sparse],
        pulls: Array,
    ) -> tuple[Array, Array]:
        """For each log determinant: its slopes through the weights, as the mode follows.

        They are in the outer coefficients, and in the point, which pulls on the mode.
        """
        outer, count, moving = self.held, len(inverses), self.base.free & ~self.held
        if self.has_fixed_weights:
            return np.zeros((count, outer.sum())), np.zeros((count, pulls.shape[1]))
        data, at = [part for part in problem.parts if part in self.base.parts], state.coefficients
        if not all(part.is_linear and part.family.is_canonical for part in data):
            exact = problem.of_parts(observed(p) if p in data else p for p in problem.parts)
            state = exact.evaluate(at)
            solver = factorise(exact.holding(outer), state, self.first.method, 0 * at)
        if problem.is_linear:
            slopes = sum(_weight_slopes(part, at, inverses) for part in data)
            followed = solver.solve(slopes * moving[:, None])
            return (slopes - state.information @ followed)[outer].T, -followed.T @ pulls

        def traces(move: Array) -> Array:
            information = self.base.evaluate(at + move).information
            own = information.dense() if information.is_dense else information.sparse()
            return np.array([inverse.multiply(own).sum() for inverse in inverses])

        def slope(direction: Array, pull: Array) -> Array:
            direction = direction - solver.solve(pull * moving)
            step = 1e-4 * np.sqrt(
                self.dispersion / (state.information.magnitude @ direction**2 or 1)
            )
            return (traces(step * direction) - traces(-step * direction)) / (2 * step)

        units = (1.0 * (np.arange(len(at)) == k) for k in np.flatnonzero(outer))
        found = [slope(unit, state.information @ unit) for unit in units]
        found += [slope(0 * at, pull) for pull in pulls.T]
        first, second = np.split(np.reshape(found, (-1, count)).T, [outer.sum()], axis=1)
        return first, second


class _Slopes:
    """What a change in each coordinate of the point does through the random effects' precision.

    Attributes:
        pulls: By column, the change in the precision, times the effects.
        traces: That in the log determinant of the information, less that of the precision's.
    """

    def __init__(
        self, laplace: Laplace, point: Array, effects: Effects, at: Array, inverse: Sparse
    ) -> None:
        self._effects = effects
        self.pulls, self.traces = np.zeros((len(at), len(point))), np.zeros(len(point))
        self.freedom, steps = np.zeros(len(effects)), 1e-5 * np.abs(point).clip(1e-4, 1)
        moved = [[laplace.at(point + s * move)[0] for s in (1, -1)] for move in np.diag(steps)]
        for k, each in enumerate(effects):
            own, root = each.members, each.root * np.sqrt(each.dispersion)
            spread = _product(root, inverse[own][:, own])
            self.freedom[k] = len(own) - root.multiply(spread).sum()
            for j, (up, down) in enumerate((up[k], down[k]) for up, down in moved):
                if up.dispersion == down.dispersion and np.array_equal(up.values, down.values):
                    continue
                roots = (end.root * np.sqrt(end.dispersion) for end in (up, down))
                change = (next(roots) - next(roots)) / (2 * steps[j])
                pivots = up.pivots * np.sqrt(up.dispersion) - down.pivots * np.sqrt(down.dispersion)
                rise = (pivots / each.pivots).sum() / (2 * steps[j] * np.sqrt(each.dispersion))
                self.traces[j] += 2 * (change.multiply(spread).sum() - rise)
                self.pulls[own, j] = change.T @ (root @ at[own]) + root.T @ (change @ at[own])

    def curvature(self, solver: Solver, dispersion: float) -> Array:
        total = -self.pulls.T @ solver.solve(self.pulls)
        for each in self._effects if self.pulls.size else ():
            whitened = each.unwhitened(self.pulls[each.members], transposed=True)
            total += whitened.T @ whitened / dispersion
        return total / dispersion


def _product(left: Sparse, right: Sparse) -> Array | Sparse:
    is_full = left.nnz > 100 * left.shape[0]
    return left.toarray() @ right.toarray() if is_full else left @ right


def _weight_slopes(part: Part, at: Array, inverses: Sequence[Sparse]) -> Array:
    """By column, the gradient of the trace of each inverse times a linear part's information."""
    local, growth = part.at(at), np.ones(1)
    if not part.is_multinomial:
        eta, step = part.predictor.at(at)[0], 1e-5 * part.unit
        eta += part.strata.spread(local.eliminated()) if part.strata else 0
        above, below = (part.family.at(part.y, eta + change).weight for change in (step, -step))
        growth = np.where(local.weight > 0, ratio(above - below, step * (above + below)), 0)
    rows = part.centred_rows(local)
    spreads = (quadratic_forms(rows, inverse).reshape(part.y.shape) for inverse in inverses)
    cells = (local.weight * part.centre(growth * own, local.weight) for own in spreads)
    return np.column_stack([local.design.transpose_apply(own) for own in cells])
