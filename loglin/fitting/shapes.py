"""Rival maxima at which a nonlinear term has another shape, and which few random starts reach."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.hold import Hold
from loglin.engine.problem import Problem
from loglin.engine.solution import Solution
from loglin.engine.steps import dispersion_of
from loglin.engine.swarm import ENTERED, Climb, climb
from loglin.engine.valleys import LEFT_OVER
from loglin.fitting.knees import Knee

# A stride changes its parameter's information by a factor. Two errors change a loose one's by less.
MOST_LOOSE, MOST_STRIDES, RESHAPED, BENT = 4, 10, 5, 2
# In typical cells: deviances that are near each other, and those of one maximum.
NEAR, SAME = 4, 0.01
# The entries in the Jacobians of the first generation, and the starts in it.
MOST_ENTRIES, FEWEST_STARTS, MOST_STARTS = 500_000, 12, 600
MOST_GENERATIONS, MOST_PARENTS, MOST_RIVALS = 5, 12, 4


def loose_parameters(best: Solution, is_doubtful: bool) -> Array:
    """Masks for the few parameters that act on most rows, in a way that the data leave open."""
    problem, at = best.problem, best.before_limit
    design, each = problem.parts[0].predictor.at(at)[1], np.eye(problem.size)[problem.free]
    shares = np.array([design.apply(one).any(axis=0).mean() for one in each])
    masks = each[shares > 3 / 4] > 0
    if is_doubtful or not len(masks):
        return masks[:MOST_LOOSE]
    hold = Hold.of(problem, best.state, "auto")
    variances = masks * best.solver.solve(masks.T * 1.0).T
    moves = np.sqrt(NEAR * dispersion_of(problem, best.state) * np.abs(variances))
    is_loose = [any(_is_reshaped(hold, way * move, BENT) for way in (1, -1)) for move in moves]
    return masks[is_loose][:MOST_LOOSE]


@dataclass(frozen=True, eq=False)
class Shapes:
    """Generations of starts: the first far about the plain ones, the others about the best so far.

    Attributes:
        factors: The runs of coefficients that are a factor's effects.
        typical: The deviance of a typical cell.
    """

    factors: list[range]
    knees: list[Knee]
    problem: Problem
    loose: Array
    typical: float
    rng: np.random.Generator

    def rivals(self, first: Array, plain: Array, best: Array, cost: int) -> Climb:
        """The ways to the best few maxima found. `cost` is that of a cell, against most."""
        problem, typical, rng = self.problem, self.typical, self.rng
        count = np.clip(MOST_ENTRIES // (problem.cells * problem.size), FEWEST_STARTS, MOST_STARTS)
        count, kept = max(count // cost, 4), Climb(best[None], best[None], np.array([np.inf]))
        parents, wideness = np.array([first, np.where(self.loose.any(axis=0), plain, first)]), 1.0
        for _ in range(MOST_GENERATIONS):
            hold = Hold.of(problem, problem.evaluate(parents[0]), "auto")
            strides = [[_stride(hold, own, way) for way in (1, -1)] for own in self.loose]
            starts = self._reshaped(rng.choice(parents, count), np.array(strides) * wideness)
            starts = self._shuffled(starts, np.exp(rng.uniform(-4, 1, count) * wideness))
            starts = self._placed(starts) if wideness == 1 else starts
            # Half first suit the other parameters to their shapes, which they would else undo.
            shaped = problem.holding(np.array([np.any(own) for own in strides]) @ self.loose > 0)
            starts[::2] = climb(shaped, starts[::2], 10, SAME, typical).entries
            least = kept.losses[0]
            found = climb(problem, np.r_[kept.entries, starts], 30, SAME / 10, typical)
            kept = found.leaders(min(MOST_PARENTS, 1 + count // 8), SAME * typical, NEAR * typical)
            if len(kept.losses) < 2 or kept.losses[0] > least - ENTERED * typical:
                break
            count //= 2 if wideness == 1 else 1
            parents, wideness = kept.entries, 0.3
        if not len(kept.losses):
            return kept
        # What is on its way to a limit is still gaining.
        last = climb(problem, kept.entries, 150, LEFT_OVER, typical)
        return last.leaders(MOST_RIVALS, SAME * typical, np.inf)

    def _reshaped(self, points: Array, strides: Array) -> Array:
        """Each loose parameter stays, goes some strides one way, or changes sign."""
        rng, count = self.rng, len(points)
        for both_ways in strides:
            crosses = (rng.random((count, 1)) < 0.25) & both_ways.any(axis=0)
            lengths = rng.uniform(-MOST_STRIDES / 2, MOST_STRIDES, (count, 1)).clip(0)
            moved = points + lengths * rng.choice(both_ways, count)
            points = np.where(crosses, -points, moved)
        return points

    def _placed(self, points: Array) -> Array:
        """Half have each place between two rows, where a stride from a wide curve seldom lands."""
        for direction, places, _ in self.knees:
            drawn = self.rng.choice(places, (len(points), 1)) * direction
            points = np.where(
                (self.rng.random((len(points), 1)) < 0.5) & (direction != 0), drawn, points
            )
        return points

    def _shuffled(self, points: Array, scales: Array) -> Array:
        """Each factor's effects are drawn afresh, or shaken in their order or in its reverse."""
        rng, found = self.rng, points.copy()
        for span in self.factors:
            own, order = points[:, span], rng.choice([-1, 0, 0, 1], (len(points), 1))
            mean, sd = own.mean(axis=1, keepdims=True), own.std(axis=1, keepdims=True)
            noise = sd * rng.standard_t(2, own.shape) * np.where(order, 0.3, 1)
            found[:, span] = mean + (order * (own - mean) + noise) * scales[:, None]
        return np.where(self.problem.free, found, points)


def _stride(hold: Hold, mask: Array, way: int) -> Array:
    """A short move after which a parameter acts otherwise; none if it is linear."""
    moves = np.multiply.outer([*2.0 ** np.arange(-8, 20, 0.5), 0], mask * way * hold.units)
    return moves[bisect_left(moves[:-1], True, key=lambda move: _is_reshaped(hold, move))]


def _is_reshaped(hold: Hold, move: Array, factor: float = RESHAPED) -> bool:
    before, after = hold.own[move != 0], hold.at(hold.state.coefficients + move).own[move != 0]
    return not ((before <= after * factor) & (after <= before * factor)).all()
