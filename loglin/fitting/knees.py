"""The place of a kink, or the frequency of a wave, whose likelihood has many maxima."""

from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.problem import Problem
from loglin.engine.scoring import improve
from loglin.formula.expressions import Expr, evaluate, nodes_of, symbol
from loglin.formula.functions import KINKED
from loglin.formula.written import Role, Written

# Places across the whole range; and, in rows, to each side of the best so far.
ACROSS, BESIDE = 16, np.array([0, 1, 2, 3, 4, 6, 9, 14, 22, 35, 60, 100, 200, 500])
STEPS, KEPT, FINER, MOST_PEAKS = 4, 3, 64, 8
MOST_KNEES, MOST_QUARTERS = 8, 200


class Point(NamedTuple):
    deviance: float
    coefficients: Array


class Knee(NamedTuple):
    """Some coefficients that are `direction` times one of the sorted `places`.

    Attributes:
        is_wave: Whether they are frequencies, each of which says little of the next.
    """

    direction: Array
    places: Array
    is_wave: bool = False

    def starts(self, problem: Problem, best: Array) -> list[Array]:
        """The likeliest few, of fits with the knee held across its range and near its best."""
        return _likeliest(self._scan(problem, best, ACROSS), KEPT)

    def peaks(self, problem: Problem, best: Array) -> list[Array]:
        """Those of a finer scan that are as good as their neighbours."""
        fits = self._scan(problem, best, FINER)
        around = np.array([np.inf, *(own.deviance for own in fits), np.inf])
        is_peak = (around[1:-1] < around[:-2]) & (around[1:-1] <= around[2:])
        return _likeliest(compress(fits, is_peak), MOST_PEAKS)

    def _scan(self, problem: Problem, best: Array, across: int) -> list[Point]:
        own, count = self.direction != 0, len(self.places)
        held, fits = problem.holding(own), dict[int, Point]()

        def scan(ranks: Array, start: Array) -> int:
            for rank in set(ranks.clip(0, count - 1).tolist()) - fits.keys():
                at = np.where(own, self.direction * self.places[rank], start)
                state = improve(held, at, "auto", STEPS, 0.01)[0]
                fits[rank] = Point(state.deviance if state.is_valid else np.inf, state.coefficients)
            return min(fits, key=lambda rank: fits[rank].deviance)

        here = np.searchsorted(self.places, (best[own] / self.direction[own]).mean())
        across = count if self.is_wave else across
        first = scan(np.r_[np.linspace(0, count - 1, across).astype(int), here], best)
        near = BESIDE[max(count / ACROSS, 2) >= BESIDE]
        for _ in range(2):
            first = scan(first + np.r_[near, -near], fits[first].coefficients)
        return [fits[rank] for rank in sorted(fits)]


def _likeliest(fits: Iterable[Point], most: int) -> list[Array]:
    ranked = sorted(fits, key=lambda own: own.deviance)[:most]
    return [own.coefficients for own in ranked if own.deviance < np.inf]


@np.errstate(all="ignore")
def knees_of(
    written: Written, covariates: Mapping[Any, Array], directions: Mapping[Role, Array]
) -> list[Knee]:
    """`directions` has, for each name that can move, the coefficients that add 1 to it."""
    found: dict[Role, list[Knee]] = {}
    for kink in (node for node in nodes_of(written.root) if _is_a_place(node)):
        along = [np.unique(x) for key, x in covariates.items() if key in kink.leaves]
        roles = (role for key, role in written.roles.items() if key in kink.leaves)
        for role in (role for role in roles if along and role in directions):
            places = role.on_scale((along[0][1:] + along[0][:-1]) / 2)
            direction, places = directions[role], places[np.isfinite(places)]
            levels = np.flatnonzero(direction * (1 < direction.sum() <= MOST_KNEES))
            each = [direction * (np.arange(len(direction)) == level) for level in levels]
            found[role] = [Knee(own, places) for own in (direction, *each) if len(places)]
    return [knee for own in found.values() for knee in own][: MOST_KNEES + 1]


def _is_a_place(node: Expr) -> bool:
    """A kink; or x - m, about which a smooth curve can sharpen into a step."""
    return node.op in KINKED or (node.op == "-" and all(own.op == "symbol" for own in node.args))


@np.errstate(all="ignore")
def waves_of(
    written: Written, columns: Mapping[Any, Array], directions: Mapping[Role, Array]
) -> list[Knee]:
    """Each frequency or period, at each quarter of a cycle that the rows can resolve."""
    roles, found = written.roles, dict[Role, Knee]()
    known = {symbol(key): x for key, x in columns.items()}
    known |= {symbol(key): role.on_scale(0.5) for key, role in roles.items()}
    for phase in (node.args[0] for node in nodes_of(written.root) if node.op in ("sin", "cos")):
        for key, role in roles.items() if phase.leaves <= {*roles, *columns} else ():
            halved = known | {symbol(key): role.on_scale(0.25)}
            whole, half = (np.unique(evaluate([phase], dict(own))[0]) for own in (known, halved))
            power = np.log2(np.ptp(whole) / np.ptp(half))
            if role in directions and np.isclose(abs(power), 1):
                spans = np.arange(1, min(2 * len(whole) - 2, MOST_QUARTERS)) * np.pi / 2
                places = role.on_scale(np.sort((spans / np.ptp(whole)) ** power / 2))
                found[role] = Knee(directions[role], places, is_wave=True)
    return [*found.values()]
