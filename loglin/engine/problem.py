"""A likelihood to maximise: parts that share coefficients, some of which may be held fixed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.information import Information
from loglin.engine.part import Part


@dataclass(frozen=True, eq=False)
class State:
    """One iterate. It holds nothing as long as the data.

    Attributes:
        merit: What a step must lower, where that is not the deviance.
    """

    coefficients: Array
    deviances: Array
    score: Array
    information: Information
    faintest: float
    merit: float | None = None

    @classmethod
    def total(cls, states: Sequence["State"], information: Information) -> "State":
        deviances = np.concatenate([state.deviances for state in states])
        score, faintest = np.sum([s.score for s in states], axis=0), min(s.faintest for s in states)
        return cls(states[0].coefficients, deviances, score, information, faintest)

    @cached_property
    def deviance(self) -> float:
        return float(self.deviances.sum())

    @property
    def is_valid(self) -> bool:
        finite = np.isfinite(self.score).all() and np.isfinite(self.information.magnitude).all()
        return bool(finite and np.isfinite(self.deviance))


@dataclass(frozen=True, eq=False)
class Problem:
    """Score and information add up over the parts, so one part at a time is in memory.

    Attributes:
        free: Which coefficients are estimated. The others keep their starting values.
    """

    parts: tuple[Part, ...]
    free: Array
    may_diverge = True

    @property
    def size(self) -> int:
        return len(self.free)

    @property
    def is_linear(self) -> bool:
        return all(part.is_linear for part in self.parts)

    @cached_property
    def magnitude(self) -> float:
        return sum(part.magnitude for part in self.parts)

    def evaluate(self, coefficients: Array) -> State:
        information = Information(self.size)
        score = np.zeros(self.size)
        deviances = np.full(len(self.parts), np.inf)
        faintest = np.inf
        for position, part in enumerate(self.parts):
            local = part.at(coefficients)
            if not np.isfinite(local.deviance):
                break
            deviances[position] = local.deviance
            faintest = min(faintest, local.faintest)
            with np.errstate(all="ignore"):
                score += local.design.transpose_apply(local.score)
                local.design.inform(information, local.weight, part.strata)
        return State(coefficients, deviances, score * self.free, information, faintest)

    def curvature(self, coefficients: Array, directions: Array) -> Array:
        """D'ID, to twice the digits that the information itself would give where it is tiny."""
        total = np.zeros((directions.shape[1], directions.shape[1]))
        for part in self.parts:
            local = part.at(coefficients)
            changes = [part.centre(local.design.apply(d), local.weight) for d in directions.T]
            weighted = (np.array(changes) * np.sqrt(local.weight)).reshape(len(total), -1)
            total += weighted @ weighted.T
        return total

    def evenly_weighted(self) -> "Problem":
        """A problem whose information shows the aliases of the whole design, and only them."""
        return self.of_parts(part.evenly_weighted() for part in self.parts)

    def without_priors(self) -> "Problem":
        return self.of_parts(part for part in self.parts if part.is_data)

    def of_parts(self, parts: Iterable[Part]) -> "Problem":
        """The ordinary likelihood of other parts."""
        return replace(self, parts=tuple(parts))
