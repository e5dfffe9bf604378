"""Starting values for equations, of whose shape nothing is known.

Each name takes the plainest value at which every chance is inside its range and no other name is
left without effect. That is usually a simpler model nested in this one, which is fitted first.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.observed import quick
from loglin.engine.problem import Problem, State
from loglin.engine.scoring import improve
from loglin.fitting.knees import Knee, knees_of, waves_of
from loglin.fitting.starts import MOST_GUESSED_CELLS, Starter
from loglin.formula.calculus import affine_nodes
from loglin.formula.equations import Datum
from loglin.formula.factors import Inputs
from loglin.formula.tree import Linear, Sum
from loglin.formula.written import Role, Written, equations_of

VALUES = (0.0, 1.0, 0.5, 0.1, -1.0, 2.0, -0.1, -3.0, 0.01, 10.0)
JITTER, NEWTON_STEPS, GUESSES, MOST_SEARCHED = 0.1, 25, 24, 30


class Faults(NamedTuple):
    """What is wrong with a start, worst first."""

    is_invalid: bool
    # If some outcome has almost no chance, the deviance.
    edge: float
    idle: int


class EquationStarter(Starter):
    """`inputs` are some rows that show the sizes of the covariates."""

    def __init__(self, tree: Sum, inputs: Inputs, problem: Problem, given: Array) -> None:
        super().__init__(tree, lambda: [inputs], problem, given)
        self._term = term = equations_of(tree)
        assert term and isinstance(term.function, Written)
        self._written = term.function
        self._arguments = dict(zip(term.function.keys, term.arguments, strict=True))
        self._roles: dict[Role, list[Sum]] = {}
        for key, role in term.function.roles.items():
            self._roles.setdefault(role, []).append(self._arguments[key])
        self._has_scores = any(part.is_data and part.is_scored for part in problem.parts)
        self._is_regression = not (self._has_scores or problem.parts[0].is_multinomial)

    @property
    def _quick(self) -> Problem:
        return quick(self.problem)

    def start(self, rng: np.random.Generator, at_random: bool = False) -> Array:
        with np.errstate(all="ignore"):
            coefficients = self._given.copy()
            if self._open.any():
                coefficients = self._chosen(rng, at_random)
            return self._polished(coefficients) if self._has_scores else coefficients

    @cached_property
    def nearby(self) -> Array:
        with np.errstate(all="ignore"):
            plain = self._plainest[0] if self._open.any() else self._given
            worst = 2 * abs(self._quick.deviance(plain)) + self.problem.magnitude
            return self._moved(plain, self._open, JITTER, np.random.default_rng(0), worst)

    def knees(self) -> list[Knee]:
        written, directions = self._written, self._directions
        found = knees_of(written, self._covariates, directions)
        return [*waves_of(written, self._columns, directions), *found]

    def rates(self) -> list[Array]:
        masks = (self._members([role]) for role in self._roles if role.scale == "logit")
        return [mask for mask in masks if mask.sum() == 1]

    def magnified(self, coefficients: Array, times: float) -> Array:
        scaled = self._members([role for role in self._roles if role.scale])
        logs = [own for role, own in self._directions.items() if role.scale == "log"]
        plain = super().magnified(coefficients, times)
        return np.where(scaled, coefficients + np.log(times) * sum(logs), plain)

    def elsewhere(self, rng: np.random.Generator) -> Array:
        given = np.where(self.problem.free & (rng.random() < 0.25), np.nan, self._given)
        is_kept = self.problem.free & ~self._open
        if not is_kept.any():
            return self.start(rng, at_random=True)
        factors = rng.lognormal(0, rng.uniform(0.3, 2.5), len(given))
        given = np.where(self._open, np.nan, np.where(is_kept, given * factors, given))
        return type(self)(self._tree, self._batches[0], self.problem, given).start(rng, True)

    def _chosen(self, rng: np.random.Generator, at_random: bool) -> Array:
        plain, idle = self._plainest
        if at_random:
            plain = self._moved(plain, self._open, rng.lognormal(), rng)
        plain = self._guessed(plain, rng, at_random)
        if at_random:
            return plain
        starts = [self._settled(plain, idle, rng)]
        if factors := [r for r in self._roles if self._is_factor(r) and self._level(r, plain)]:
            # Of a product of two factors, both may do better to start near 0.
            saddle = np.where(self._members(factors), 0, plain)
            if (state := self._quick.evaluate(saddle)).is_valid and self._idle(state):
                starts.append(self._settled(saddle, self._idle(state), rng))
                starts = [self._improved(self._open, each, 10) for each in starts]
                return min(starts, key=self._deviance)
        return starts[0]

    def _settled(self, start: Array, idle: list[Role], rng: np.random.Generator) -> Array:
        """The nested model fitted, and then whatever is still at a saddle moved off it."""
        is_partly_given = (self.problem.free & ~self._open).any()
        if not (idle or is_partly_given):
            return start
        start = self._improved(self._open & ~self._members(idle), start, 6)
        still = self._idle(self._quick.evaluate(start)) if idle else []
        return self._moved(start, self._members(still), JITTER, rng) if still else start

    def _improved(self, chosen: Array, start: Array, steps: int) -> Array:
        if not chosen.any():
            return start
        return improve(self._quick.holding(~chosen), start, "auto", steps, 0.3)[
            0
        ].coefficients.copy()

    def _deviance(self, coefficients: Array) -> float:
        state = self._quick.evaluate(coefficients)
        return state.deviance if state.is_valid else np.inf

    def _polished(self, start: Array) -> Array:
        """Newton's estimate if it is near. Otherwise a limit may be, which needs watching."""
        early = improve(self._quick, start, "auto", NEWTON_STEPS, 0.5)[0].coefficients
        state, steps = improve(self._quick, early, "auto", 10, 3e-10)
        edges = self.problem.edges
        for each in [state.coefficients] * (steps < 10) + [early]:
            if edges and edges.are_near(each, self.problem.free):
                continue
            if self.problem.deviance(each) < np.inf:
                return each
        return start

    def _members(self, roles: list[Role]) -> Array:
        return self._mask(argument for role in roles for argument in self._roles[role])

    def _is_factor(self, role: Role) -> bool:
        return len(self._roles[role][0].parameters()) > 1

    def _level(self, role: Role, coefficients: Array) -> float:
        return float(np.abs(coefficients[self._members([role])]).max(initial=0))

    @cached_property
    def _directions(self) -> dict[Role, Array]:
        """For each name that can move: a change in the coefficients that adds about 1 to it."""
        found = {}
        for role, (argument, *_) in self._roles.items():
            direction = np.zeros(len(self._open))
            if whole := next(filter(_spans_constant, argument.linear), None):
                direction[whole.parameters()] = 1
            else:
                fixed = Sum(tuple(term for term in argument.terms if not Sum((term,)).effects))
                self._aim(fixed, 1.0, direction, np.random.default_rng(0))
            if (direction := direction * self._open).any():
                found[role] = direction
        return found

    def _at(self, values: dict[Role, float]) -> Array:
        moves = (self._directions[role] * value for role, value in values.items() if value)
        return sum(moves, self._given.copy())

    def _idle(self, state: State) -> list[Role]:
        information = state.information
        # Newton's information may be negative, or 0 by chance.
        own = information.magnitude if self._has_scores else information.diagonal
        acts = own > np.maximum(1e-12 * information.magnitude, 1e-26 * self.problem.magnitude)
        return [r for r in self._roles if (m := self._members([r])).any() and not acts[m].any()]

    def _faults(self, values: dict[Role, float]) -> tuple[Faults, list[Role]]:
        """With the names that are idle until the others have moved."""
        problem, at = self._quick.without_priors(), self._at(values)
        if not (state := problem.evaluate(at)).is_valid:
            return Faults(True, 0, 0), []
        edge = (
            abs(state.deviance) + 1
            if not self._is_regression and state.lightest < 1e-12 * state.heaviest
            else 0
        )
        first = idle = self._idle(state)
        rng = np.random.default_rng(0)
        while idle:
            acting = self._open & ~self._members(idle)
            state = problem.evaluate(self._moved(at, acting, JITTER, rng))
            if len(fewer := self._idle(state)) >= len(idle):
                break
            idle = fewer
        return Faults(False, edge, len(idle)), first

    @cached_property
    def _plainest(self) -> tuple[Array, list[Role]]:
        own = {role: role.start for role in self._roles if role.start is not None}
        own = {role: value for role, value in own.items() if role in self._directions}
        best = own
        faults, idle = self._faults(best)
        for change in self._changes([role for role in self._roles if role not in own]):
            if not any(faults) and not any(best.get(role) for role in change):
                continue
            if all(best.get(role, 0) == value for role, value in change.items()):
                continue
            is_plainer = all(
                VALUES.index(v) < VALUES.index(best.get(r, 0)) for r, v in change.items()
            )
            if is_plainer or any(faults):
                found = self._faults(best | change)
                if found[0] < faults or (is_plainer and found[0] == faults):
                    best, (faults, idle) = best | change, found
        return self._at(best), idle

    def _changes(self, roles: list[Role]) -> Iterator[dict[Role, float]]:
        """Single numbers are tried before factors, so that strengths stay at 0 if they can."""
        roles = sorted(roles, key=self._is_factor)[:MOST_SEARCHED]
        if not roles:
            return
        singles = [role for role in roles if not self._is_factor(role)]
        for group in (singles, roles):
            for value in VALUES[1:4]:
                yield {
                    role: value for role in group if role.scale is None and role in self._directions
                }
        for role in roles[::-1] + roles:
            yield from ({role: value} for value in VALUES if role in self._directions)

    def _moved(
        self,
        start: Array,
        chosen: Array,
        size: float,
        rng: np.random.Generator,
        worst: float = np.inf,
    ) -> Array:
        """With noise in the chosen coefficients, as much as keeps the chances in their range."""
        noise = rng.normal(0, size, len(start)) * chosen * self._units
        trials = (start + noise / 3**shrunk for shrunk in range(8))
        return next((each for each in trials if self._quick.deviance(each) < worst), start)

    @cached_property
    def _units(self) -> Array:
        """For each coefficient, a change that moves its own predictor by up to 1."""
        largest = np.zeros(len(self._open))
        for argument in (argument for own in self._roles.values() for argument in own):
            for slot in Sum(tuple(argument.every_linear)).line(self._batches[0]).slots:
                np.maximum.at(largest, slot.index, np.abs(slot.entries()).max())
        return 1 / np.where(largest > 0, largest, 1)

    @cached_property
    def _columns(self) -> dict[Datum, Array]:
        return {
            key: argument.line(self._batches[0]).at(np.zeros(0)).ravel()
            for key, argument in self._arguments.items()
            if isinstance(key, Datum) and key.kind != "condition"
        }

    @cached_property
    def _covariates(self) -> dict[Datum, Array]:
        """Those that have more than three values, and so a place and a width."""
        return {
            k: x for k, x in self._columns.items() if len(np.unique(x[:: 1 + len(x) // 1000])) > 3
        }

    def _guessed(self, plain: Array, rng: np.random.Generator, at_random: bool) -> Array:
        """The best of several guesses in the data's units, each with the linear names fitted.

        A name is often a place, a width or a rate along some covariate, or a size of the response.
        """
        keys, linear = self._written.roles, list[Any]()
        for key in keys if self._is_regression else ():
            if self._written.root in affine_nodes(self._written.root, frozenset([*linear, key])):
                linear.append(key)
        fitted = [keys[key] for key in linear] or list(filter(self._is_factor, self._roles))
        roles = [
            r for r in self._roles if r not in fitted and r.start is None and r.name != "advantage"
        ]
        scales = [
            *self._covariates.values(),
            *[self.problem.parts[0].y.ravel()] * self._is_regression,
        ]
        chosen = self._members(fitted) if linear or not self._is_regression else self._open
        roles = [role for role in roles if scales and role in self._directions]
        cells = sum(part.size for part in self.problem.parts)
        count = min(GUESSES * len(roles), MOST_GUESSED_CELLS // cells) // (1 + 2 * at_random)
        if not (count or self._is_regression):
            return plain
        trials = [plain, *(self._guess(plain, roles, scales, turn, rng) for turn in range(count))]
        if linear:
            trials = [self.fitted(chosen, trial, steps=2) for trial in trials] + [plain]
        else:
            trials = [self._improved(chosen, trial, 2) for trial in trials]
        return min(trials, key=self._deviance)

    def _guess(
        self,
        plain: Array,
        roles: list[Role],
        scales: list[Array],
        turn: int,
        rng: np.random.Generator,
    ) -> Array:
        trial = plain.copy()
        for k, role in enumerate(roles):
            x = scales[rng.integers(len(scales))]
            width = (np.std(x) or 1.0) * rng.lognormal(-0.5)
            guesses = rng.uniform(x.min(), x.max()), width, rng.choice([-1, 1]) / width
            # Every combination comes in turn, and the last choice leaves the name as it is.
            if (choice := turn // 4**k % 4 if k < 2 else rng.integers(4)) < 3:
                value = role.on_scale(abs(guesses[choice]) if role.scale else guesses[choice])
                if np.isfinite(value):
                    direction = self._directions[role]
                    trial = np.where(direction != 0, direction * value, trial)
        return trial


def _spans_constant(term: Linear) -> bool:
    """Whether each row has exactly one of its coefficients."""
    return not (term.random or any(cut or own.is_numeric for own, cut in term.factors))
