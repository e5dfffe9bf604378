"""The best of several optima, for a likelihood that is not known to have only one."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
import pandas as pd

from loglin.data.table import listing
from loglin.engine.arrays import Array
from loglin.engine.observed import quick
from loglin.engine.problem import Problem, State
from loglin.engine.runaways import FADED, LEFT_OVER, Hold
from loglin.engine.scoring import Control, improve, maximise
from loglin.engine.solution import Solution
from loglin.engine.steps import dispersion_of, rounding
from loglin.errors import ConvergenceError
from loglin.fitting.starts import Starter

# Unasked starts go on until there are this many for each optimum seen, or one of the caps is met.
STARTS_PER_OPTIMUM, MOST_STARTS = 4, 24
# The work of an iteration, counted in cells, that is cheap; and of all the unasked starts.
CHEAP, MOST_WORK = 4000, 2_500_000
SLOW_ITERATIONS, MOST_RETURNS = 40, 2
# An iteration that sums over all scores costs about this many that don't.
COST_OF_SUMS = 15
# A probe's stride changes its parameter's information by a factor, and it goes on while the
# deviance falls or is near the best, in typical cells.
MOST_PROBES, MOST_STOPS, RESHAPED, NEAR = 4, 7, 5, 4


class Explorer:
    """Runs the engine from one start after another, and keeps the best.

    Args:
        blocks: If the problem is one independent block of another, how many that has.

    Attributes:
        reached: The deviance that each start reached, or NaN if it did not converge.
    """

    def __init__(self, starter: Starter, control: Control, seed: int, blocks: int = 1) -> None:
        self._problem, self._starter, self._control = starter.problem, starter, control
        self._seed, self._rng, self._blocks = seed, np.random.default_rng(seed), blocks
        self._best: Solution | None = None
        self._failure: ConvergenceError | None = None
        self._iterations, self._quick = 0, quick(starter.problem)
        self._cost = 1 if self._quick is self._problem else COST_OF_SUMS
        self.reached: list[float] = []

    def best(self, wanted: int, names: list[str]) -> Solution:
        self._search(wanted)
        return self._verdict(names)

    def nearest(self, names: list[str], checks_limit: bool) -> Solution:
        """The optimum that the first start leads to, or one on the way back from its limit."""
        self._attempt(self._starter.start(self._rng))
        if checks_limit and self._best and self._best.runaways:
            for start in self._returns(self._best):
                self._attempt(start, counted=False)
        return self._verdict(names)

    def _verdict(self, names: list[str]) -> Solution:
        best, failure = self._best, self._failure
        if best and not (failure and self._is_better(failure.state.deviance, best, 100)):
            return best
        assert failure
        raise explained(failure, names, len(self.reached))

    def _search(self, wanted: int) -> None:
        if self._problem.is_concave:
            return self._attempt(self._starter.start(self._rng))
        apart = self._attempt_by_block(wanted)
        if self._best and not self._is_better(apart, self._best, 100):
            return None
        self._attempt(self._starter.start(self._rng))
        for _ in range(wanted - 1):
            self._attempt(self._starter.start(self._rng, at_random=True))
        self._explore()
        with np.errstate(all="ignore"):
            return self._probe() if self._is_cheap else None

    def _attempt_by_block(self, wanted: int) -> float:
        """Start from each independent block's own best fit. No joint fit can beat their total."""
        of_cell, of_parameter = self._starter.blocks
        count = of_parameter.max() + 1
        is_plain = all(part.is_data for part in self._problem.parts) and (of_cell >= 0).all()
        if count < 2 or not is_plain or count * self._work > MOST_WORK / 4:
            return -np.inf
        start, means, total = self._starter.start(self._rng), np.ones(len(of_cell)), 0.0
        for block in range(count):
            own = Explorer(self._starter.of_block(block), self._control, self._seed, count)
            own._search(wanted)
            if own._best is None:
                return -np.inf
            at, parts = own._best.before_limit, own._problem.parts
            start[of_parameter == block] = at[of_parameter == block]
            means[of_cell == block] = np.concatenate([p.at(at).mean.ravel() for p in parts])[
                of_cell == block
            ]
            total += own._best.state.deviance
        self._attempt(self._starter.matching(means, of_parameter < 0, start))
        return total

    def _explore(self) -> None:
        budget, checked = self._iterations + MOST_WORK / self._work * min(1, 8 / self._blocks), None
        while True:
            if self._best and self._best.runaways and self._best is not checked:
                # No limit is reported without some such check, whatever it costs.
                for start in self._returns(checked := self._best):
                    self._attempt(start, counted=False)
                    if self._iterations > budget:
                        break
                self._resume()
            has_second = len(self.reached) > 1 or not self._is_doubtful()
            if (self._iterations > budget and has_second) or not self._is_worth_another():
                return
            self._attempt(self._starter.elsewhere(self._rng))

    def _resume(self) -> None:
        """Go on from a failure that beats the best, which may only have been in a long valley."""
        if (
            self._best
            and self._failure
            and self._is_better(_deviance(self._failure), self._best, 100)
        ):
            self._attempt(self._failure.state.coefficients, counted=False)

    def _probe(self) -> None:
        """Hold each loose parameter further and further out, and let it go where that promises.

        A rival maximum at which a term has another shape draws in few random starts.
        """
        problem, best = self._problem, self._best
        if best is None or not len(loose := _loose(best, self._is_doubtful())):
            return
        base = self._starter.start(np.random.default_rng(0)) if best.is_limit else best.coefficients
        first, near = problem.evaluate(base), NEAR * dispersion_of(problem, best.state)
        hold = Hold.of(self._quick, first, "auto")
        strides = filter(np.any, (_stride(hold, held, sign) for held in loose for sign in (1, -1)))
        paths = [_profile(self._quick, first, s, best.state.deviance + near) for s in strides]
        starts = [at for path in paths for at in _dips(path)]
        # Where the data leave the shape open, other effects may suit a shape that is further out.
        ceiling = best.state.deviance + 2 * near
        plausible = [s.coefficients for p in paths for s in p[2:] if s.deviance < ceiling]
        for at in islice(cycle(plausible), MOST_STARTS // self._cost):
            if not np.array_equal(other := self._starter.shuffled(at, self._rng), at):
                starts.append(other)
        if starts and best.runaways:
            # Chasing a limit is dear, so few whole starts were tried. These need only beat it.
            starts += [
                self._starter.elsewhere(self._rng) for _ in range(max(MOST_STARTS // self._cost, 2))
            ]
        self._screen(starts)
        # Once a term has a sharp shape, each order of the items can have a maximum of its own.
        earlier = best if self._count_optima() == 1 else None
        for _ in range(MOST_PROBES):
            if self._best is earlier or self._best is None:
                break
            earlier, at = self._best, self._best.before_limit
            self._screen(
                [self._starter.shuffled(at, self._rng) for _ in range(MOST_STARTS // self._cost)]
            )

    def _screen(self, starts: list[Array]) -> None:
        """Take a few steps from each, and go on from those that beat the best."""
        found = [improve(self._quick, start, "auto", 30, 0.01)[0] for start in starts]
        for state in sorted(found, key=lambda state: state.deviance)[:MOST_PROBES]:
            if self._best and self._is_better(state.deviance, self._best, 1):
                self._attempt(state.coefficients, counted=False)
                self._resume()

    @property
    def _is_cheap(self) -> bool:
        return self._work <= CHEAP * self._blocks and not self._starter.is_given

    @property
    def _work(self) -> int:
        cells, size = self._problem.cells, self._problem.size
        return 2000 + cells + 10 * size + min(size, 500) ** 3 // 3000

    def _count_optima(self) -> int:
        reached = np.sort(self.reached)
        return 1 + int(np.sum(~np.isclose(reached[1:], reached[:-1], 1e-4, 1e-9, equal_nan=True)))

    def _is_doubtful(self) -> bool:
        if self._best is None or self._count_optima() > 1:
            return True
        # Where one factor of a product is exactly 0, the other has no score to move it.
        best, magnitude = self._best, self._best.state.information.magnitude
        idle = best.problem.free & (magnitude <= FADED**4 * magnitude.max(initial=0))
        if best.has_dropped_cells and not best.runaways:
            return self._work <= 10 * CHEAP
        return bool(best.runaways) or best.iterations > SLOW_ITERATIONS or bool(idle.any())

    def _fits_badly(self) -> bool:
        """Large residuals are what bend a likelihood into several maxima."""
        parts, known = self._problem.parts, self._problem.parts[0].family.dispersion
        if self._best is None or known is None or parts[0].strata:
            return False
        freedom = sum(part.live.sum() for part in parts) - self._best.rank
        return bool(self._best.state.deviance > 3 * known * max(freedom, 1))

    def _is_worth_another(self) -> bool:
        optima = self._count_optima() + (self._best is None or bool(self._best.runaways))
        optima += self._is_cheap and self._fits_badly()
        wanted = min(STARTS_PER_OPTIMUM * optima, MOST_STARTS)
        return len(self.reached) < wanted and (self._is_cheap or self._is_doubtful())

    def _returns(self, limit: Solution) -> Iterator[Array]:
        """Starts with what diverges held at finite values, in case the limit is only local."""
        runaways, origin = limit.runaways, limit.before_limit
        first = self._starter.start(np.random.default_rng(0))
        each = np.flatnonzero(runaways.held & (np.abs(limit.coefficients) > np.abs(origin)))
        groups = [each, *each[:MOST_RETURNS, None][: len(each) * (len(each) > 1)]]
        for group in groups:
            held = np.isin(np.arange(len(origin)), group)
            for values in (first, 2 * first - origin):
                start = np.where(held, values, origin)
                yield improve(self._quick.holding(held), start, "auto", 10, 0.1)[0].coefficients

    def _attempt(self, start: Array, counted: bool = True) -> None:
        if self._best and self._quick is not self._problem:
            state, steps = improve(self._quick, start, "auto", 30, 1e-3)
            self._iterations, known = self._iterations + steps, self._best.state.deviance
            if abs(state.deviance - known) < LEFT_OVER * dispersion_of(self._problem, state):
                self.reached += [known] * counted
                return
        try:
            solution = maximise(self._problem, start, self._control)
        except ConvergenceError as error:
            if error.state is None:
                raise
            self._iterations += error.iterations * self._cost
            self.reached += [np.nan] * counted
            if self._failure is None or error.state.deviance < _deviance(self._failure):
                self._failure = error
            return
        self._iterations += solution.iterations * self._cost
        earlier, deviance = self._best, solution.state.deviance
        if earlier is None or self._prefers(solution, earlier):
            self._best, counted = solution, True
        self.reached += [deviance] * counted

    def _prefers(self, solution: Solution, earlier: Solution) -> bool:
        """Of two that fit as well, a finite one is the estimate; otherwise the earlier stays."""
        if earlier.runaways and not solution.runaways:
            return not self._is_better(earlier.state.deviance, solution, 1e-4)
        return self._is_better(solution.state.deviance, earlier, 1 if earlier.runaways else 1e-3)

    def _is_better(self, deviance: float, than: Solution, margin: float) -> bool:
        state, problem = than.state, self._problem
        slack = margin * LEFT_OVER * dispersion_of(problem, state) + rounding(problem, state)
        return deviance < state.deviance - slack


def _loose(best: Solution, is_doubtful: bool) -> Array:
    """Masks for the few parameters that act on most rows, in a way that the data leave open."""
    problem, at = best.problem, best.before_limit
    design, each = problem.parts[0].predictor.at(at)[1], np.eye(problem.size)[problem.free]
    shares = np.array([design.apply(one).any(axis=0).mean() for one in each])
    masks = each[shares > 3 / 4] > 0
    if is_doubtful or not len(masks):
        return masks[:MOST_PROBES]
    hold, variances = (
        Hold.of(problem, best.state, "auto"),
        masks * best.solver.solve(masks.T * 1.0).T,
    )
    moves = np.sqrt(NEAR * dispersion_of(problem, best.state) * np.abs(variances))
    is_loose = [_is_reshaped(hold, move) or _is_reshaped(hold, -move) for move in moves]
    return masks[is_loose][:MOST_PROBES]


def _profile(problem: Problem, first: State, stride: Array, ceiling: float) -> list[State]:
    """A rough one."""
    path, held = [first], problem.holding(stride != 0)
    for _ in range(MOST_STOPS):
        path.append(improve(held, path[-1].coefficients + stride, "auto", 8, 0.1)[0])
        last, before = path[-1].deviance, path[-2].deviance
        if np.isclose(last, before, 1e-4, 0) or not last < max(ceiling, before):
            break
    return path


def _dips(path: list[State]) -> list[Array]:
    falls = np.diff([*(state.deviance for state in path), np.inf]) < 0
    return [path[k + 1].coefficients for k in np.flatnonzero(falls[:-1] & ~falls[1:])]


def _stride(hold: Hold, held: Array, sign: int) -> Array:
    """The least move after which a parameter acts otherwise; none if it is linear."""
    for size in 2.0 ** np.arange(-8, 6, 0.5):
        move = held * sign * size * hold.units
        if _is_reshaped(hold, move):
            return move
    return 0 * move


def _is_reshaped(hold: Hold, move: Array) -> bool:
    before, after = hold.own[move != 0], hold.at(hold.state.coefficients + move).own[move != 0]
    return not ((before <= after * RESHAPED) & (after <= before * RESHAPED)).all()


def _deviance(failure: ConvergenceError) -> float:
    return float(np.nan_to_num(failure.state.deviance, nan=np.inf))


def explained(failure: ConvergenceError, names: list[str], starts: int) -> ConvergenceError:
    """The engine's error, with the parameters by name."""
    failure.params = pd.Series(failure.state.coefficients, names)
    if failure.moving is None:
        return failure
    steps = pd.Series(failure.moving, names).sort_values(key=np.abs, ascending=False)
    failure.moving = steps[steps.abs() >= 0.01 * steps.abs().max()]
    tried = f", in the best of {starts} starts" * (starts > 1)
    failure.args = (
        f"{failure.args[0]}{tried}. Still moving: {listing(failure.moving.index, 5)}. Give "
        "them other values in start=, fix them with constrain=, or raise max_iterations. This "
        "error's `params` holds the last iterate.",
    )
    return failure
