"""The best of several optima, for a likelihood that is not known to have only one."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd

from loglin.data.table import listing
from loglin.engine.arrays import Array
from loglin.engine.maximum import maximise
from loglin.engine.observed import quick
from loglin.engine.problem import Problem, State
from loglin.engine.runaways import FADED, MOST_SUSPECTS, clear_rank
from loglin.engine.scoring import REFIT_STEPS, Control, improve
from loglin.engine.solution import Solution
from loglin.engine.steps import dispersion_of, rounding
from loglin.engine.swarm import ENTERED
from loglin.engine.valleys import LEFT_OVER, Valley
from loglin.engine.walls import touches_wall
from loglin.errors import ConvergenceError
from loglin.fitting.plateaus import MOST_HALVINGS, off_plateau
from loglin.fitting.shapes import Shapes, loose_parameters
from loglin.fitting.starts import Starter

# Unasked starts go on until there are this many for each optimum seen, or one of the caps is met.
STARTS_PER_OPTIMUM, MOST_STARTS = 4, 24
# The work of an iteration, counted in cells, that is cheap; and of all the unasked starts.
CHEAP, MOST_WORK = 4000, 2_500_000
SLOW_ITERATIONS, MOST_RETURNS, HOPELESS = 40, 2, 1e3
# An iteration that sums over all scores costs about this many that don't.
COST_OF_SUMS = 15
# The square of a term's growth at which it has used up most of the digits of the information.
CANCELLING = 1e12
# The logit of a rate that is all but 1; moves above the best; and the steps taken from each.
ALL_BUT, RISES, RATE_STEPS = 8, (0.75, 1.5), 15
SHARPER, STAGES, STAGE_STEPS = 3, 4, 20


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
        self._ends: list[Array] = []

    @cached_property
    def _first(self) -> Array:
        return self._starter.start(self._rng)

    @cached_property
    def _plain(self) -> Array:
        """A point at which every parameter has what effect it can."""
        return self._first if self._starter.nearby is None else self._starter.nearby

    @cached_property
    def _usual(self) -> Array:
        """Each parameter's information there."""
        with np.errstate(all="ignore"):
            return self._quick.evaluate(self._plain).information.magnitude

    def best(self, wanted: int, names: list[str]) -> Solution:
        self._search(wanted)
        return self._verdict(names)

    def nearest(self, names: list[str], is_checked: bool) -> Solution:
        """Where the first start leads. A check tries other knees, and the way back from a limit."""
        self._attempt(self._first)
        if is_checked:
            self._scan_knees()
        if is_checked and self._best and self._best.runaways:
            for start in self._returns(self._best):
                self._attempt(start, counted=False)
        return self._verdict(names)

    def _verdict(self, names: list[str]) -> Solution:
        best, failure = self._best, self._failure
        if best and not self._has_better_failure():
            rivals = tuple(end for end in self._ends if not np.array_equal(end, best.before_limit))
            return best.beside(self._starter.nearby, rivals)
        assert failure
        raise explained(failure, names, len(self.reached), self._first)

    def _search(self, wanted: int) -> None:
        if self._problem.is_concave:
            return self._attempt(self._first)
        apart = self._attempt_by_block(wanted)
        if self._best and not self._is_better(apart, self._best, 100):
            return None
        self._attempt(self._first)
        for _ in range(wanted - 1):
            self._attempt(self._starter.start(self._rng, at_random=True))
        self._explore()
        self._scan_knees()
        self._scan_rates()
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
        if self._failure and self._has_better_failure():
            self._attempt(self._drawn_in(self._failure.state), counted=False)

    def _has_better_failure(self) -> bool:
        best, failure = self._best, self._failure
        return bool(best and failure and self._is_better(_deviance(failure), best, 100))

    @np.errstate(all="ignore")
    def _drawn_in(self, state: State) -> Array:
        """Steps only creep back along a valley, so halve the way for as long as that gains."""
        lead = np.arange(self._problem.size) == state.contributions.argmax()
        valley = Valley(
            self._quick.holding(lead),
            self._first,
            lambda problem, start: improve(problem, start, "auto", REFIT_STEPS, 1e-6)[0],
        )
        for _ in range(MOST_HALVINGS):
            if not (nearer := valley.part_way(state, 1 / 2)).deviance < state.deviance:
                break
            state = nearer
        return state.coefficients

    @np.errstate(all="ignore")
    def _scan_knees(self) -> None:
        has_kinks = self._problem.has_kinks
        knees = self._starter.knees() if has_kinks or self._is_cheap else []
        knees = [knee for knee in knees if has_kinks or knee.is_wave]
        for knee in knees * (1 + (len(knees) > 1)):
            at = self._best.before_limit if self._best else self._first
            for start in knee.starts(self._quick, at):
                self._attempt(start, counted=False)

    @np.errstate(all="ignore")
    def _scan_rates(self) -> None:
        """Without a lapse rate a model is a simpler one; with a high one, strengths can run off."""
        for held in self._starter.rates() if self._work <= MOST_WORK / 10 else ():
            if self._best is None:
                return
            at, problem = self._best.before_limit, self._quick.holding(held)
            viable = 1.1 * problem.deviance(self._first)
            starts = [np.where(held, end, self._first) for end in (-ALL_BUT, ALL_BUT)]
            starts = [own for own in starts if abs(own - at)[held] > ALL_BUT / 2]
            starts = [own for own in starts if problem.deviance(own) < viable]
            for start in starts + [at + held * rise for rise in RISES if self._is_cheap]:
                state = improve(problem, start, "auto", RATE_STEPS, 0.01)[0]
                self._pursue(state.coefficients, state.deviance, 1)
            self._sharpen(held)

    def _sharpen(self, rate: Array) -> None:
        """Put every upset down to lapses, and magnify the rest in stages towards a step."""
        assert self._best
        at, problem, best = self._best.before_limit, self._quick, self._best.state.deviance
        widths = self._starter.magnified(0 * at, SHARPER) != 0
        # The later stages gain each parameter about the deviance of a row or two.
        reach = best * (1 + 2 * problem.free.sum() / len(problem.parts[0].y))
        for held in [widths] * bool(widths.any()) + [rate]:
            if self._has_better_failure():
                return
            start = np.where(rate, 0, at)
            for _ in range(STAGES):
                start = self._starter.magnified(start, SHARPER)
                state = improve(problem.holding(held), start, "auto", STAGE_STEPS, 0.05)[0]
                if not state.deviance < reach:
                    break
                start = state.coefficients
            self._pursue(state.coefficients, state.deviance, 1)

    def _probe(self) -> None:
        """Go on from whatever other shapes of the nonlinear terms beat the best."""
        best, problem = self._best, self._problem
        if best is None or problem.is_linear or not problem.parts[0].family.is_bounded:
            return
        loose = loose_parameters(best, self._is_doubtful())
        # A product can often fit some empty cells exactly, at a limit that few starts reach.
        is_sparse = len(self._starter.blocks[0]) and problem.parts[0].escape.any()
        if not (len(loose) or is_sparse or self._count_optima() > 1):
            return
        shapes = Shapes(
            self._starter.factors,
            self._starter.knees(),
            self._quick,
            loose,
            dispersion_of(problem, best.state),
            self._rng,
        )
        rivals = shapes.rivals(self._first, self._plain, best.before_limit, self._cost)
        self._ends += list(rivals.ends)
        for entry, end in zip(rivals.entries, rivals.ends, strict=True):
            # Only a fit that sees a parameter run off can say so, so the entry comes first.
            self._pursue(entry, deviance := problem.deviance(end), 1)
            self._pursue(end, deviance, ENTERED / LEFT_OVER)

    def _pursue(self, start: Array, promised: float, margin: float) -> None:
        assert self._best
        # A little beyond a limit's stand-in is the same limit.
        if self._is_better(promised, self._best, max(margin, 100 * bool(self._best.runaways))):
            self._attempt(start, counted=False)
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
        each = np.flatnonzero(runaways.held & (np.abs(limit.coefficients) > np.abs(origin)))
        groups = [each, *each[:MOST_RETURNS, None][: len(each) * (len(each) > 1)]]
        for group in groups:
            held = np.isin(np.arange(len(origin)), group)
            for values in (self._first, 2 * self._first - origin):
                start = np.where(held, values, origin)
                state = improve(self._quick.holding(held), start, "auto", 10, 0.1)[0]
                if not is_hopeless(self._problem, state.deviance, limit):
                    yield state.coefficients

    def _attempt(self, start: Array, counted: bool = True) -> None:
        if self._best and self._quick is not self._problem:
            state, steps = improve(self._quick, start, "auto", 30, 1e-3)
            self._iterations, known = self._iterations + steps, self._best.state.deviance
            if abs(state.deviance - known) < LEFT_OVER * dispersion_of(self._problem, state):
                self.reached += [known] * counted
                return
        try:
            solution = self._maximise(start)
        except ConvergenceError as error:
            if error.state is None:
                raise
            self._iterations += error.iterations * self._cost
            self.reached += [np.nan] * counted
            if self._failure is None or error.state.deviance < _deviance(self._failure):
                self._failure = error
            return
        self._iterations += solution.iterations * self._cost
        if self._prefers(first := solution):
            solution = self._seen_to_its_limit(first)
            if solution is first or self._prefers(solution):
                self._best, counted = solution, True
        self.reached += [solution.state.deviance] * counted
        self._ends.append(solution.before_limit)

    def _maximise(self, start: Array) -> Solution:
        """Terms that have grown until they cancel were stopped by rounding, not by a maximum."""
        problem = self._problem
        solution = maximise(problem, start, self._control)
        is_remote = any(part.has_remote_covariate for part in problem.parts)
        is_bounded = solution.walled or solution.on_edge is not None
        if problem.is_linear or solution.runaways or is_remote or is_bounded:
            return solution
        state = solution.state
        size = state.contributions.sum() / CANCELLING
        if size > problem.magnitude and size > self._usual @ self._plain**2:
            message = f"No maximum at finite values (deviance {state.deviance:.8g})"
            moving = np.sign(state.coefficients) * np.sqrt(state.contributions)
            raise ConvergenceError(message, state, moving, solution.iterations)
        return solution

    def _seen_to_its_limit(self, solution: Solution) -> Solution:
        """A fit that leapt onto a plateau takes itself for finite, so it walks on from the edge."""
        if not (self._problem.may_saturate and self._work <= 10 * CHEAP):
            return solution
        has_faded = (solution.state.information.magnitude < FADED * self._usual).any()
        # Most models of scores have an alias, and each look at its cause costs several fits.
        if not (has_faded or solution.is_limit or (self._cost == 1 and solution.nullity)):
            return solution
        with suppress(ConvergenceError), np.errstate(all="ignore"):
            if (edge := off_plateau(solution, self._quick, self._plain)) is not None:
                again = self._maximise(edge)
                return solution if self._is_better(solution.state.deviance, again, 100) else again
        return solution

    def _prefers(self, solution: Solution) -> bool:
        """Of two that fit as well, a finite one is the estimate; otherwise the earlier stays.

        One with no more rank than a limit is only further along the way to it.
        """
        if (earlier := self._best) is None:
            return True
        if bool(earlier.runaways) != bool(solution.runaways):
            limit, finite = (earlier, solution) if earlier.runaways else (solution, earlier)
            if not self._is_better(finite.state.deviance, limit, 100):
                is_as_good = not self._is_better(limit.state.deviance, finite, 1e-3)
                rank = finite.rank
                if self._problem.size <= MOST_SUSPECTS:
                    is_felt = finite.state.information.magnitude > FADED * self._usual
                    free = finite.problem.free & (is_felt | (not finite.walled))
                    rank = min(rank, clear_rank(finite.state, free, FADED**2))
                if limit.on_edge is not None and touches_wall(self._problem, finite.coefficients):
                    rank = 0
                return (is_as_good and rank > limit.rank) == (finite is solution)
        return self._is_better(solution.state.deviance, earlier, 1 if earlier.runaways else 1e-3)

    def _is_better(self, deviance: float, than: Solution, margin: float) -> bool:
        state, problem = than.state, self._problem
        slack = margin * LEFT_OVER * dispersion_of(problem, state) + rounding(problem, state)
        return deviance < state.deviance - slack


def is_hopeless(problem: Problem, deviance: float, best: Solution) -> bool:
    return deviance > HOPELESS * (abs(best.state.deviance) + problem.magnitude)


def _deviance(failure: ConvergenceError) -> float:
    return float(np.nan_to_num(failure.state.deviance, nan=np.inf))


def explained(
    failure: ConvergenceError, names: list[str], starts: int, first: Array
) -> ConvergenceError:
    """The engine's error, with the parameters by name."""
    failure.params = pd.Series(failure.state.coefficients, names)
    if failure.moving is None:
        return failure
    steps = pd.Series(failure.moving, names).sort_values(key=np.abs, ascending=False)
    failure.moving = steps[steps.abs() >= 0.01 * steps.abs().max()]
    tried = f", in the best of {starts} starts" * (starts > 1)
    cure = "Give them other values in start=, fix them with constrain=, or raise max_iterations."
    if np.sum(failure.params.abs() > 30 * (1 + np.abs(first))) > 1:
        cure = (
            "The fit improves as several estimates grow together, so the best may lie at infinity. "
            "Shrink them, with prior= or Random(...), fix one with constrain=, or try start=."
        )
    failure.args = (
        f"{failure.args[0]}{tried}. Still moving: {listing(failure.moving.index, 5)}. {cure} This "
        "error's `params` holds the last iterate.",
    )
    return failure
