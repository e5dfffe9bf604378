"""A likelihood to maximise: parts that share coefficients, some of which may be held fixed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from loglin.engine.arrays import Array, Sparse, ratio
from loglin.engine.information import Information
from loglin.engine.part import Part, Predictor
from loglin.engine.penalties import Penalty
from loglin.engine.threads import shared_out

if TYPE_CHECKING:
    from loglin.engine.edges import Edges


@dataclass(frozen=True, eq=False)
class State:
    """One iterate. It holds nothing as long as the data.

    Attributes:
        lightest: The least working weight of any cell, and `heaviest` the most of any datum.
        merit: What a step must lower, where that is not the deviance.
        merit_noise: The rounding error that it has even where its terms cancel.
        is_stale: Whether the information is an earlier iterate's, and too rough for errors.
    """

    coefficients: Array
    deviances: Array
    score: Array
    information: Information
    lightest: float = np.inf
    heaviest: float = 0.0
    merit: float | None = None
    merit_noise: float = 1e-20
    is_stale: bool = False

    @classmethod
    def total(cls, states: Sequence["State"], information: Information) -> "State":
        deviances = np.concatenate([state.deviances for state in states])
        score = np.sum([state.score for state in states], axis=0)
        lightest, heaviest = min(s.lightest for s in states), max(s.heaviest for s in states)
        return cls(states[0].coefficients, deviances, score, information, lightest, heaviest)

    def has_cells_below(self, share: float) -> bool:
        """Whether some cell may have less than this share of the heaviest one's weight."""
        return self.lightest < share * self.heaviest

    @cached_property
    def deviance(self) -> float:
        return float(self.deviances.sum())

    @property
    def contributions(self) -> Array:
        """The weighted square of what each coefficient adds to the predictors, by its tangent."""
        return self.information.magnitude * self.coefficients**2

    @property
    def is_valid(self) -> bool:
        finite = np.isfinite(self.score).all() and np.isfinite(self.information.magnitude).all()
        return bool(finite and np.isfinite(self.deviance))


@dataclass(frozen=True, eq=False)
class Problem:
    """Score and information add up over the parts, so one part at a time is in memory.

    Attributes:
        free: Which coefficients are estimated. The others keep their starting values.
        edges: What bounds the range of the probabilities, if the user wrote them.
        has_kinks: Whether the score can jump.
        divisors: The coefficients that the predictor divides by, as it does by a width.
    """

    parts: tuple[Part, ...]
    free: Array
    edges: "Edges | None" = field(default=None, kw_only=True)
    has_kinks: bool = field(default=False, kw_only=True)
    divisors: tuple[int, ...] = field(default=(), kw_only=True)
    may_diverge = True

    @property
    def size(self) -> int:
        return len(self.free)

    @cached_property
    def cells(self) -> int:
        return sum(part.size for part in self.parts)

    @cached_property
    def is_linear(self) -> bool:
        return all(part.is_linear for part in self.parts)

    @property
    def is_concave(self) -> bool:
        """Whether every maximum is known to be the best."""
        return self.is_linear and all(part.family.is_concave for part in self.parts)

    @property
    def may_saturate(self) -> bool:
        """Whether an estimate can diverge without fitting any cell exactly."""
        return not self.is_linear or any(part.family.saturates for part in self.parts)

    @property
    def penalties(self) -> dict[Penalty, Part]:
        """Each prior and each set of random effects, with its rows."""
        return {p.penalty: p for p in self.parts if not p.is_data and p.penalty}

    @cached_property
    def links(self) -> Sparse | None:
        """The information that random effects' own distributions give between two of them."""
        found = [own.links(part) for own, part in self.penalties.items()]
        found = [own for own in found if own is not None and own.nnz]
        return reduce(add, found) if found else None

    @cached_property
    def magnitude(self) -> float:
        return sum(part.magnitude for part in self.parts)

    @cached_property
    def _latest(self) -> dict[bytes, State]:
        """A start that has been vetted is evaluated again as the first iterate."""
        return {}

    def evaluate(self, coefficients: Array) -> State:
        if (state := self._latest.pop(key := coefficients.tobytes(), None)) is None:
            self._latest.clear()
            state = self._latest[key] = self._evaluate(coefficients)
        return replace(state, coefficients=coefficients)

    def deviance(self, coefficients: Array) -> float:
        """Infinite outside the range."""
        total = sum(part.at(coefficients).deviance for part in self.parts)
        return total if np.isfinite(total) else np.inf

    def rescored(self, earlier: State, coefficients: Array) -> State:
        """With the information of an iterate so near that it would give the same step."""
        state = self._evaluate(coefficients, informs=False)
        return replace(state, information=earlier.information, is_stale=True)

    def _evaluate(self, coefficients: Array, informs: bool = True) -> State:
        # Nonlinear parts share caches, so only linear ones are worked on at once.
        work = partial(self._summed, coefficients, informs)
        first, *others = states = shared_out(work, self.parts, self.cells * self.is_linear)
        for state in others:
            first.information.take_over(state.information)
        return State.total(states, first.information) if others else first

    def _summed(self, coefficients: Array, informs: bool, parts: Sequence[Part]) -> State:
        information = Information(self.size)
        score = np.zeros(self.size)
        deviances = np.full(len(parts), np.inf)
        lightest, heaviest = np.inf, 0.0
        for position, part in enumerate(parts):
            local = part.add_to(coefficients, score, information if informs else None)
            if not np.isfinite(local.deviance):
                break
            deviances[position] = local.deviance
            lightest = min(lightest, local.lightest)
            heaviest = max(heaviest, local.heaviest * part.is_data)
        return State(coefficients, deviances, score * self.free, information, lightest, heaviest)

    def drawn_scores(self, coefficients: Array, draws: int, rng: np.random.Generator) -> Array:
        """Random columns whose covariance is the information."""
        scores = np.zeros((self.size, draws))
        for part in self.parts:
            local = part.at(coefficients)
            sds = ratio(np.ones(1), np.sqrt(local.weight))
            for column in scores.T:
                cells = sds * (2.0 * rng.integers(2, size=sds.shape, dtype=np.int8) - 1)
                column += local.design.transpose_apply(
                    local.weight * part.centre(cells, local.weight)
                )
        return scores * self.free[:, None]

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

    def pattern(self) -> "Problem":
        """The same for the cells that have not been dropped."""
        return self.of_parts(
            part.evenly_weighted().without(np.zeros(0) if part.dropped is None else part.dropped)
            for part in self.parts
        )

    def steep(self) -> "Problem":
        """The same, for use near an edge or far along a curve."""
        return self.of_parts(replace(part, is_steep=True) for part in self.parts)

    def without(self, cells: Sequence[Array]) -> "Problem":
        pairs = zip(self.parts, cells, strict=True)
        return replace(self, parts=tuple(part.without(own) for part, own in pairs))

    def with_predictor(self, wrap: Callable[[Predictor], Predictor]) -> "Problem":
        parts = tuple(part.with_predictor(wrap) for part in self.parts)
        return replace(self, parts=parts, edges=self.edges and self.edges.with_predictor(wrap))

    def holding(self, held: Array) -> "Problem":
        return replace(self, free=self.free & ~held) if held.any() else self

    def without_priors(self) -> "Problem":
        data = [part for part in self.parts if part.is_data]
        return self.of_parts(data) if len(data) < len(self.parts) else self

    def of_parts(self, parts: Iterable[Part]) -> "Problem":
        """The ordinary likelihood of other parts."""
        return replace(self, parts=tuple(parts))
