"""Choosing what a track needs, by how well each match is forecast from those before it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from loglin.contests.cells import Cells
from loglin.contests.declaration import Declaration
from loglin.contests.matches import Matches, compile_matches
from loglin.contests.rankings import Ranking
from loglin.contests.steps import Constant
from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.engine.effects import RandomEffects
from loglin.engine.scoring import improve
from loglin.errors import ConvergenceError, LimitError, ModelError
from loglin.evaluation.backtest import refuse_hindsight
from loglin.evaluation.seasons import with_fixed
from loglin.fitting.options import Options
from loglin.fitting.parameters import read_constraints
from loglin.fitting.task import Task
from loglin.ratings.contests import Contests
from loglin.ratings.design import owners
from loglin.ratings.filtered import DISPERSION, ordered
from loglin.ratings.filtering import Filter, Passage
from loglin.ratings.tracking import ELO_STEP, Opening, Plan, run

MOST_TUNED, MOST_ROUNDS, ENOUGH, NUDGE = 50, 60, 0.01, 1e-3
# Gives each row's log-likelihood at a point, given also whether that is the best so far.
Scores = Callable[[Array, bool], Array]


def tuned(model: Declaration, source: Table, plan: Plan) -> dict[str, Any]:
    """The options to change in the model."""
    matches = compile_matches(model, source, is_filter=True)
    is_ranking = isinstance(model.outcomes, Ranking)
    if not is_ranking:
        refuse_hindsight(matches, "the model")
    is_filter = bool(matches.compiled.tree.effects)
    others = _Others(matches, matches.compiled.is_random if is_filter else owners(matches) >= 0)
    tune = _of_contests if is_ranking else _of_filter if is_filter else _of_steps
    with np.errstate(all="ignore"):
        return tune(matches, plan, others) | {"informing": tuple(model.pointless_blocks)}


class _Others:
    """The parameters that a track holds, as coordinates in which 1 is a fair step."""

    def __init__(self, matches: Matches, moving: Array) -> None:
        task = Task.of(Cells.of(matches), matches.model.constrain, Options())
        self._task, self._free = task, task.problem.free & ~moving
        if self._free.sum() > MOST_TUNED:
            raise LimitError(
                f"tune would choose {self._free.sum():,} parameters; the limit is {MOST_TUNED}. "
                "Make the strengths and large factors random, as in Random(strength(home, away))."
            )
        problem = task.problem.without_priors()
        start = np.where(moving, 0, task.start(problem))
        state = improve(problem.holding(moving), start, "auto", 10, 0.1)[0]
        self.values, self.deviance = state.coefficients, state.deviance
        # With every rating at 0, some parameters have no effect.
        jitter = np.random.default_rng(0).normal(0, 0.3, len(start)) * moving
        trials = (problem.evaluate(self.values + jitter / 3**k) for k in range(9))
        self.information = next((s for s in trials if s.is_valid), state).information.diagonal
        sizes = self.information[self._free] / matches.sizes().sum()
        if not matches.model.distribution.dispersion:
            sizes = sizes / (self.deviance / matches.sizes().sum())
        self._units = np.where(sizes > 1e-12, 0.3 / np.sqrt(sizes.clip(1e-12)), 1)

    def __len__(self) -> int:
        return len(self._units)

    def at(self, point: Array) -> Array:
        values = self.values.copy()
        values[self._free] += point * self._units
        return self._task.tied.impose(values) if self._task.tied else values

    def named(self, point: Array) -> dict[str, float]:
        names, values = self._task.names, self.at(point)
        return {names[k]: float(values[k]) for k in np.flatnonzero(self._free)}


def _of_filter(matches: Matches, plan: Plan, others: _Others) -> dict[str, Any]:
    model, order = matches.model, ordered(matches, plan, None)[1]
    own, names = Filter.of(matches, order, others.values, plan.compiled), matches.compiled.names
    effects = [each.scaled_to(others.information) for each in matches.compiled.tree.effects]
    known = model.distribution.dispersion or (model.random or {}).get(DISPERSION)
    guess, best = known or others.deviance / matches.sizes().sum(), list[Passage]()
    starts = [np.zeros(len(others)), *(each.start for each in effects), np.zeros(int(not known))]

    read = partial(_read, starts=starts, effects=effects, scale=guess)

    def scores(point: Array, is_best: bool) -> Array:
        first, moved, dispersion = read(point)
        values = others.at(first)
        prior = own.holders.prior(names, values, moved)
        passage = own.run(prior, moved, dispersion, best[0] if best else None, 1e-6)[1]
        best[:] = [passage] if is_best else best
        if matches.layout.blocks:
            return _of_chances(matches, np.log(own.averages(values, passage, 7)))
        return own.log_densities(values, passage, dispersion)

    first, moved, dispersion = read(_climbed(scores, np.concatenate(starts), _sizes(matches)))
    random = _named(moved) | ({} if model.distribution.dispersion else {DISPERSION: dispersion})
    return {"constrain": _also_fixed(model, others.named(first)), "random": random}


def _of_steps(matches: Matches, plan: Plan, others: _Others) -> dict[str, Any]:
    model, response, count = matches.model, matches.response, matches.sizes().sum()
    usual = run(matches, plan, Opening(others.named(np.zeros(len(others))))).step
    first = usual.size if isinstance(usual, Constant) else 0.05

    def scores(point: Array, is_best: bool) -> Array:
        stepped = replace(plan, step=Constant(first * float(np.exp(point[-1]))))
        eta = run(matches, stepped, Opening(others.named(point[:-1]))).predictor()
        if matches.layout.blocks:
            return _of_chances(matches, np.log(response.means(eta)))
        deviances = response.family.at(matches.observed.values(), eta).deviance[0]
        dispersion = response.family.dispersion or others.deviance / count
        return -matches.per_row(matches.weights) * deviances / (2 * dispersion)

    point = _climbed(scores, np.zeros(len(others) + 1), _sizes(matches))
    constrain = _also_fixed(model, others.named(point[:-1]))
    return {"constrain": constrain, "step": first * float(np.exp(point[-1]))}


def _of_contests(matches: Matches, plan: Plan, others: _Others) -> dict[str, Any]:
    own, names = Contests.of(matches, ordered(matches, plan, None)[1]), matches.compiled.names
    effects = [each.scaled_to(others.information) for each in matches.compiled.tree.effects]
    starts = [np.zeros(len(others)), *(each.start for each in effects), np.zeros(int(not effects))]
    sizes = matches.per_row(matches.weights)[[orders.rows[0, 0] for orders in own.orders]]
    is_free = np.isnan(read_constraints(names, matches.model.constrain)[0])

    def scores(point: Array, is_best: bool) -> Array:
        first, moved, factor = _read(point, starts, effects, 1.0)
        prior = own.holders.prior(names, others.at(first), moved)
        turns = own.run(prior, moved, None if effects else ELO_STEP * factor * is_free)[1]
        return sizes * [turn.log_likelihood() for turn in turns]

    first, moved, factor = _read(
        _climbed(scores, np.concatenate(starts), sizes), starts, effects, 1.0
    )
    found = {"random": _named(moved)} if effects else {"step": ELO_STEP * factor}
    return {"constrain": _also_fixed(matches.model, others.named(first)), **found}


def _read(
    point: Array, starts: list[Array], effects: list[RandomEffects], scale: float
) -> tuple[Array, list[RandomEffects], float]:
    """The held parameters' coordinates, the distributions, and a multiple of the scale."""
    first, *rest, last = np.split(point, np.cumsum([*map(len, starts)])[:-1])
    moved = [each.at(x, scale) for each, x in zip(effects, rest, strict=True)]
    return first, moved, scale * float(np.exp(last.sum()))


def _named(effects: list[RandomEffects]) -> dict[str, float]:
    return {k: float(v) for each in effects for k, v in zip(each.names, each.values, strict=True)}


def _also_fixed(model: Declaration, values: dict[str, float]) -> Any:
    return with_fixed(model.constrain, values) if values else model.constrain


def _sizes(matches: Matches) -> Array:
    return matches.observed.sizes() * matches.per_row(matches.weights)


def _of_chances(matches: Matches, logs: Array) -> Array:
    counts, unscored = matches.observed.values(), matches.model.pointless_blocks
    counts = counts * [[name not in unscored] for name, _ in matches.layout.labels]
    return np.where(counts > 0, counts * logs, 0).sum(axis=0) * matches.per_row(matches.weights)


def _climbed(scores: Scores, point: Array, sizes: Array) -> Array:
    """Damped steps, with the rows' outer products for the curvature (Berndt et al. 1974)."""

    def attempt(at: Array) -> float:
        try:
            return float(np.nan_to_num(scores(at, False).sum(), nan=-np.inf))
        except (ConvergenceError, ModelError, np.linalg.LinAlgError):
            return -np.inf

    damping = 1.0
    for _ in range(MOST_ROUNDS if len(point) else 0):
        here = scores(point, True)
        slopes = (
            np.array([scores(point + m, False) - here for m in NUDGE * np.eye(len(point))]) / NUDGE
        )
        gradient, curvature = slopes.sum(axis=1), slopes / sizes @ slopes.T
        for _ in range(12):
            step = np.linalg.solve(curvature + np.diag(damping + np.abs(gradient) / 2), gradient)
            gain, promise = attempt(point + step) - here.sum(), gradient @ step
            if gain > 0 or promise < ENOUGH:
                break
            damping = 5 * damping + 1
        point, damping = point + step * (gain > 0), damping / 3 if gain > promise / 3 else damping
        if max(gain, promise / 2) < ENOUGH:
            break
    return point
