"""Following estimates that diverge along a curve, or until a nonlinear term ignores them.

A coefficient is suspected when the design has lost nearly all hold on it. It is then pushed
outwards, twice as far each time, and the others are refitted. Only if no push does harm, and the
gains die away, is it held there as a stand-in for infinity.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, has_entries, ratio, scale_rows, unit_rows
from loglin.engine.directions import STILL, Runaways, live_rows
from loglin.engine.hold import MOST_GAUGES, Hold, gauges_of
from loglin.engine.problem import Problem, State
from loglin.engine.recession import suspects
from loglin.engine.steps import dispersion_of
from loglin.engine.valleys import LEFT_OVER, Refit, Valley, back_in_valley

# The share of its information that a suspect has left: alone, and with the others free.
FADED, LOOSE = 1e-6, 1e-2
# Changes in deviance, in typical cells: a gain that ends a push, and a harm.
CLOSE, MOST_LEFT = 2e-7, 1e-3
DEEPER, MOST_PUSHES, MOST_SUSPECTS, LONGEST_TRAIL = 30, 40, 20, 40
# Iterations that are creeping.
CREEPING = 50


class Chase:
    """The runaways of one run of the iterations.

    Args:
        refit: Takes a few steps on a problem from some coefficients.
    """

    def __init__(self, problem: Problem, method: str, refit: Refit) -> None:
        self._problem, self._method, self._refit = problem, method, refit
        self._trail: list[tuple[float, Array]] = []
        self._origin: Array | None = None
        self._iterations, self._pushes, self._is_deepened = 0, 0, False
        # For each coefficient: its most information; and if it is held, how far it has come, and
        # where it stood before it was pushed.
        self._peak, self._strides, self._doorsteps = np.zeros((3, problem.size))
        self._must_diverge, self._released, self._pins = np.zeros((3, problem.size), dtype=bool)

    @property
    def held(self) -> Array:
        return self._strides != 0

    @property
    def still(self) -> Array:
        """With one more for each alias that a held one is in, along which the rest would drift."""
        return self.held | self._pins

    @property
    def origin(self) -> Array:
        """An iterate that was near the end in deviance, but had not yet run off."""
        return self._trail[0][1] if self._origin is None else self._origin

    def record(self, state: State) -> None:
        self._iterations += 1
        self._peak = np.maximum(self._peak, state.information.magnitude)
        near = state.deviance + dispersion_of(self._problem, state)
        self._trail.append((state.deviance, state.coefficients))
        while len(self._trail) > 1 and self._trail[1][0] > near:
            del self._trail[0]
        if len(self._trail) > LONGEST_TRAIL:
            del self._trail[1::2]

    def is_at_rest(self, state: State, step: Array) -> bool:
        """A runaway's steps stay long. Where `follow` is cheap, it looks all the same."""
        if state.information.is_dense or self.held.any() or state.has_cells_below(FADED):
            return False
        is_short = step**2 * self._peak <= 1e-12 * dispersion_of(self._problem, state)
        return bool((is_short & (state.information.magnitude >= LOOSE * self._peak)).all())

    def follow(self, state: State, is_last: bool) -> State | None:
        """A state at least as good, further out, if anything is running off."""
        travel = (state.coefficients - self.origin) ** 2 * self._peak
        # A step that sharpens exponentially is at its limit before it has come far.
        least = 0 if is_last and self._has_lost_rank(state) else 10
        moved = travel > least * dispersion_of(self._problem, state)
        if not (moved | (state.information.magnitude < FADED * self._peak))[~self.held].any():
            return None
        if self._pushes > MOST_PUSHES + self.held.sum():
            return None
        holds = self._holds(state)
        better = self._follow_faded(state, *holds) or self._follow_loose(state, *holds)
        is_due = is_last or self._iterations >= CREEPING
        return better or (self._follow_bent(state, holds[1]) if is_due else None)

    def recall(self, state: State) -> State | None:
        """A better state with some coefficients let go, now that the others have settled."""
        held = self.held & ~self._released
        if not held.any():
            return None
        problem, scale = self._problem, dispersion_of(self._problem, state)
        pull = problem.evaluate(state.coefficients).score * self._strides
        if (np.abs(pull[held]) > 100 * LEFT_OVER * scale).any():
            returning, start = held, state.coefficients
        else:
            # So far out the score may have underflowed, and can't ask for a return.
            faded = held & (state.information.magnitude < FADED * self._peak)
            start = np.where(faded, self._doorsteps, state.coefficients)
            returning = faded & (problem.evaluate(start).score * self._strides < 0)
            start = np.where(returning, start, state.coefficients)
        if not returning.any():
            return None
        self._released |= returning
        trial = self._refit(problem.holding(self.held & ~returning), start)
        if not trial.deviance < state.deviance - 10 * LEFT_OVER * scale:
            return None
        self._strides[returning], self._must_diverge[returning] = 0, False
        self._origin = self._origin if self.held.any() else None
        return trial

    def deepen(self, state: State) -> State | None:
        """A state much further out, if some coefficient can diverge only as the held ones do."""
        if not self._must_diverge.any() or self._is_deepened:
            return None
        self._is_deepened, first = True, state
        problem, trailing = self._problem.holding(self.still), self._problem.free & ~self.held
        for _ in range(2):
            way = self._must_diverge * (state.coefficients - self.origin)
            trial = self._refit(problem, back_in_valley(problem, state, DEEPER * way))
            trailing &= trial.information.magnitude < state.information.magnitude / 2
            trailing &= np.abs(trial.coefficients) > np.abs(state.coefficients) + 1
            if not (trailing.any() and trial.is_valid and trial.deviance < first.deviance):
                return None
            state = trial
        self._hold(trailing, state.coefficients - self.origin, first, True)
        self._strides[self._must_diverge] = (state.coefficients - self.origin)[self._must_diverge]
        return state

    def _has_lost_rank(self, state: State) -> bool:
        if self._iterations < CREEPING / 5 or self._problem.size > MOST_SUSPECTS:
            return False
        earlier, free = self._problem.evaluate(self.origin), self._problem.free
        return clear_rank(state, free, FADED) < clear_rank(earlier, free, FADED)

    def _has_gained(self, state: State, pushed: State) -> bool:
        return pushed.deviance < state.deviance - LEFT_OVER * dispersion_of(self._problem, state)

    def _holds(self, state: State) -> tuple[Hold, Hold]:
        rest = self._problem.without(suspects(self._problem, state))
        now = Hold.of(rest, state, self._method)
        return now.at(self.origin), now

    def _hold(self, which: Array, strides: Array, state: State, must_diverge: bool) -> None:
        self._origin = self.origin
        self._strides[which], self._must_diverge[which] = strides[which], must_diverge
        self._doorsteps[which] = state.coefficients[which]

    def _faded(self, state: State, before: Hold, now: Hold, slight: float = 0.1) -> Array:
        """Coefficients that have lost their effect even alone, as that of `Exp` does at -inf."""
        size = np.abs(state.coefficients - self.origin) + before.units
        is_slight = now.own * size**2 < slight * now.typical
        return self._problem.free & (before.units > 0) & (now.own < FADED * before.own) & is_slight

    def _gauged(self, state: State, before: Hold) -> tuple[Sparse, Array]:
        """The aliases, which a strength's running off does not end, and a gauge for each."""
        aliases = before.solver(self.still & ~self._must_diverge).null_space()
        distance = ratio(np.abs(state.coefficients - self.origin), before.units)
        return aliases, gauges_of(aliases, distance, before.units)

    def _follow_faded(self, state: State, before: Hold, now: Hold) -> State | None:
        faded = self._faded(state, before, now) & ~self.held
        travel = state.coefficients - self.origin
        running = faded & (travel != 0)
        for index in np.flatnonzero(running)[:MOST_GAUGES]:
            # One that has no effect even where it came from was only carried along.
            back = state.coefficients - travel * (np.arange(len(travel)) == index)
            running[index] = not now.at(back).own[index] < FADED * before.own[index]
        if not running.any():
            idle = (
                self._faded(state, before, now, FADED) & faded & (now.own < FADED**3 * before.own)
            )
            if idle.any():
                self._hold(idle, before.units, state, False)
            return state if idle.any() else None
        each = unit_rows(np.flatnonzero(running)[:MOST_SUSPECTS], len(running)).toarray() > 0
        held = faded | self._gauged(state, before)[1]
        for group in (running, *each[: len(each) * (len(each) > 1)]):
            pushed, left = self._push(state, travel * group, held, group, 0)
            # A plateau may end, as that of a step's place does at the next row.
            far = DEEPER * group * (travel + np.sign(travel) * before.units)
            harm = self._problem.evaluate(pushed.coefficients + far).deviance - pushed.deviance
            scale = dispersion_of(self._problem, state)
            is_limit = left <= LEFT_OVER * scale and not MOST_LEFT * scale < harm < np.inf
            if is_limit:
                self._hold(group, pushed.coefficients - self.origin, state, True)
            if is_limit or self._has_gained(state, pushed):
                return pushed
        return None

    def _follow_loose(self, state: State, before: Hold, now: Hold) -> State | None:
        """A coefficient that others can ever more nearly make up for, as in a product."""
        here, units = state.coefficients, before.units
        travel, (aliases, gauges) = here - self.origin, self._gauged(state, before)
        distance = ratio(np.abs(travel), units)
        held = self.still | gauges
        distance *= self._problem.free & ~held & (np.abs(here) > np.abs(self.origin))
        # One that has drifted on a plateau from the first has given the others nothing to do.
        distance *= distance > FADED**2
        chosen = np.argsort(-distance)[: min(MOST_SUSPECTS, np.count_nonzero(distance))]
        if not len(chosen):
            return None
        earlier, later = before.variances(chosen, held), now.variances(chosen, held)
        # A push does no harm, so iterations that are creeping need less of a sign.
        loose = earlier < (LOOSE if self._iterations < CREEPING else 1 / 2) * later
        chosen, lead = chosen[loose], np.abs(travel[chosen[loose]]) / np.sqrt(earlier[loose])
        earlier = earlier[loose]
        for at in np.lexsort((-lead, has_entries(aliases)[chosen]))[:2]:
            index, pivot = chosen[at : at + 1], np.arange(len(here)) == chosen[at]
            stride = travel[index] * now.tangents(index, held | pivot)[:, 0]
            pushed, left = self._push(state, stride, gauges | pivot, pivot, CLOSE)
            if self._problem.has_kinks and (left == 0 or not self._has_gained(state, pushed)):
                continue  # Beside a kink a ridge can be level, and is then an ordinary alias.
            # The gains die away at a finite maximum too, but there the design keeps its hold.
            is_limit = left == 0 or (
                left <= MOST_LEFT * dispersion_of(self._problem, state)
                and earlier[at] < FADED * now.at(pushed.coefficients).variances(index, held)[0]
            )
            if is_limit:
                tied = now.at(pushed.coefficients).bent(aliases, np.abs(stride) > 1e-6 * units)
                self._hold(gauges & tied, units + (units == 0), state, False)
                self._hold(pivot, pushed.coefficients - self.origin, state, True)
                self._pins |= gauges & ~tied & (abs(aliases) @ (abs(aliases).T @ pivot) > 0)
            if is_limit or self._has_gained(state, pushed):
                return pushed
        return None

    def _follow_bent(self, state: State, now: Hold) -> State | None:
        """Curves that only vanishing cells feel. Their tangents also move what merely converges."""
        if not (state.information.is_dense and state.has_cells_below(FADED)):
            return None
        here, way = state.coefficients, state.coefficients - self.origin
        whole = Hold.of(self._problem, state, self._method).at(self.origin)
        aliases, gauges = self._gauged(state, whole)
        held = self.still | gauges | (now.own == 0)
        nearness = ratio(whole.units, np.abs(way))
        pivots = gauges_of(flat := now.solver(held).null_space(), nearness, whole.units)
        stride, led = np.zeros(len(here)), np.zeros(len(here), dtype=bool)
        is_outward = np.abs(here) > np.abs(self.origin)
        for index in np.flatnonzero(pivots & is_outward & ~has_entries(aliases))[:, None]:
            own = way[index] * now.tangents(index, held | pivots)[:, 0]
            is_bent = not np.allclose(now.at(here + own).own, now.own, 1e-3, 0)
            if is_bent and self._is_needed(state, pivot := np.arange(len(here)) == index):
                stride, led = stride + own, led | pivot
        if not led.any():
            return None
        # Nothing is left to gain, so the only question is whether the curves go on.
        pushed = self._push(state, DEEPER * stride, held | pivots, led, CLOSE)[0]
        if ((pushed.coefficients - here)[led] / way[led] < 1).any():
            return None
        tied = now.at(pushed.coefficients).bent(flat, np.abs(stride) > 1e-6 * whole.units)
        self._hold(pivots & tied, whole.units, state, False)
        self._hold(led, pushed.coefficients - self.origin, state, True)
        return pushed

    def _is_needed(self, state: State, pivot: Array) -> bool:
        """Whether the others can't make up for its staying where it came from."""
        start = np.where(pivot, self.origin, state.coefficients)
        return self._has_gained(
            self._refit(self._problem.holding(self.still | pivot), start), state
        )

    def _push(
        self, state: State, way: Array, held: Array, led: Array, enough: float
    ) -> tuple[State, float]:
        self._pushes += 1
        return self._valley(held).push(state, way, led, enough)

    def _valley(self, held: Array) -> Valley:
        return Valley(self._problem.holding(self.still | held), self.origin, self._refit)

    def runaways(self, state: State) -> Runaways:
        held = self.held
        if not held.any():
            return Runaways.none(len(held))
        before, now = self._holds(state)
        faded = self._faded(state, before, now, FADED)
        alone, joint = np.flatnonzero(held & faded), np.flatnonzero(held & ~faded)
        tangents = [unit_rows(alone, len(held)).T, sparse.csr_array(now.tangents(joint, held))]
        order = np.r_[alone, joint]
        directions = sparse.hstack(tangents, "csr") @ sparse.diags_array(self._strides[order])
        # What is held because it must diverge would show even the others' rounding errors.
        least = FADED * np.where(
            held, np.minimum(before.units, np.abs(self._strides)), before.units
        )
        directions.data *= np.abs(directions.data) > least.repeat(np.diff(directions.indptr))
        signs = self._must_diverge[order] * 1.0
        aliases = before.solver(held & False).null_space()
        aliased = has_entries(aliases) | held & ~self._must_diverge
        is_true = _move_no_cell(directions, now.problem, state.coefficients)
        # Even the logarithm of a runaway goes on at more than `STILL` of the way that it has come.
        travel = np.abs(state.coefficients - self.origin) * ~held
        felt = np.where(now.units > 0, np.minimum(before.units, now.units), before.units)
        units = np.max([felt, self._settling(now, joint) / STILL, travel], axis=0)
        units *= ~self._must_diverge
        return Runaways(
            held, sparse.csr_array(directions), signs, is_true, units, aliased, self.origin, aliases
        )

    def _settling(self, now: Hold, joint: Array) -> Array:
        """A bound on the rate of each coefficient that is slowing down to a finite value.

        For each doubling of a runaway, one that diverges moves at least as far as it did before.
        """
        bounds = np.zeros(self._problem.size)
        for index in joint[self._must_diverge[joint]][:MOST_SUSPECTS]:
            share, at = self._behind(now.state, index)
            late, early = (
                np.abs(hold.tangents(np.array([index]), self.held)[:, 0] * self._strides[index])
                for hold in (now, now.at(at))
            )
            moved = np.abs(now.state.coefficients - at)
            # The early tangent may be wild, so the way that it has really come must agree.
            is_slowing = (late < share**1.25 * early) & (moved > -1.25 * np.log(share) * late)
            bounds += 2 * late * is_slowing
        return bounds

    def _behind(self, state: State, index: int) -> tuple[float, Array]:
        """A point on the first third of a runaway's way, and how far along it is."""
        for _, at in reversed(self._trail):
            if 0 < (share := (at - self.origin)[index] / self._strides[index]) < 1 / 3:
                return share, at
        there = self._valley(self.held).part_way(state, 1 / 4)
        return (1 / 4, there.coefficients) if there.is_valid else (1, state.coefficients)


def clear_rank(state: State, free: Array, least: float) -> int:
    """How many directions keep this share of the information of the coefficients in them."""
    units = ratio(free * 1.0, np.sqrt(state.information.magnitude))
    return int(np.linalg.matrix_rank(state.information.dense() * units * units[:, None], least))


def vetted(runaways: Runaways, rest: Problem, coefficients: Array) -> Runaways:
    """A tangent that could bring back a vanishing cell, which no bound guards, is not true."""
    if not runaways:
        return runaways
    # The iterations may have gone on since the tangents were taken.
    is_true = runaways.is_true & _move_no_cell(runaways.directions, rest, coefficients)
    for part in rest.parts:
        if len(cells := np.flatnonzero(part.live & (part.escape != 0))):
            rows = part.anchored_rows(part.at(coefficients), cells)[0]
            harm = scale_rows(rows @ runaways.directions, -part.escape.ravel()[cells])
            harm = harm.maximum(-harm.multiply(runaways.signs == 0))
            is_true = is_true & ((harm > STILL * part.unit).sum(axis=0) == 0)
    return replace(runaways, is_true=is_true)


def _move_no_cell(directions: Sparse, rest: Problem, coefficients: Array) -> Array:
    """Or none that matters, where the link saturates."""
    first = rest.parts[0]
    if first.family.saturates:
        return np.ones(directions.shape[1], dtype=bool)
    moved = abs(live_rows(rest, coefficients) @ directions) > STILL * first.unit
    return moved.sum(axis=0) == 0
