"""What happened in some matches, in the form that their kind of response has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np

from loglin.contests.layout import Layout
from loglin.contests.tallies import UNKNOWN, Tally
from loglin.engine.arrays import Array, ratio
from loglin.engine.families import Family
from loglin.errors import ModelError
from loglin.formula.variables import Variable
from loglin.inference.bootstrap import redistributed
from loglin.inference.prediction import draw_responses


class Observed(ABC):
    """A row for each match, before any weight. Arrays of results are cells by rows."""

    trials: Array | None = None

    @abstractmethod
    def values(self, rows: Array | slice = slice(None)) -> Array:
        """Each outcome's share of the match, or its count; or the number."""

    @abstractmethod
    def sizes(self) -> Array:
        """How many matches each row is."""

    @abstractmethod
    def wins(self) -> Array:
        """Sides by rows: the share of the row's matches that the side won outright."""

    @abstractmethod
    def appended(self, values: Array) -> "Observed":
        """With one more match, whose cells have these values."""

    @abstractmethod
    def simulated(
        self, means: Array, copies: Array, dispersion: float, rng: np.random.Generator
    ) -> "Observed":
        """Each row played again as often as it was, and lacking what it lacked."""

    def resampled(self, copies: Array, rng: np.random.Generator) -> tuple["Observed", Array | None]:
        """The matches drawn again with replacement, and their copies."""
        return self, redistributed(copies, rng)


@dataclass(frozen=True, eq=False)
class Tallies(Observed):
    """The outcomes, block by block; and the values of any counts and numbers, NaN if unknown."""

    layout: Layout
    blocks: list[Tally]
    measured: dict[str, Array] = field(default_factory=dict)

    def values(self, rows: Array | slice = slice(None)) -> Array:
        found = []
        for tally in self.blocks:
            pattern = tally.pattern[rows]
            shares = tally.shares.take(pattern, axis=0)
            shares[pattern < 0] = 0
            found.append(shares if tally.amount is None else shares * tally.amount[rows, None])
        return (found[0] if len(found) == 1 else np.hstack(found)).T

    def sizes(self) -> Array:
        return self.blocks[0].share_of(slice(None))

    def wins(self) -> Array:
        winner = self.layout.winners
        won = np.array([self.blocks[0].share_of(np.flatnonzero(winner == s)) for s in (1, -1)])
        # A draw that is split between the wins is neither side's.
        is_split = not self.layout.blocks[0].is_counted and (won > 0).all(axis=0)
        return np.where(is_split, 0, won / self.sizes())

    def appended(self, values: Array) -> "Tallies":
        blocks = [
            Tally(
                np.append(tally.pattern, len(tally.shares) if values[rows].any() else UNKNOWN),
                np.vstack([tally.shares, values[rows]]),
                np.append(tally.incomplete, False),
                amount=None if tally.amount is None else np.append(tally.amount, 1),
            )
            for tally, rows in zip(self.blocks, self.layout.slices.values(), strict=True)
        ]
        measured = {k: np.c_[v, np.full(len(v), np.nan)] for k, v in self.measured.items()}
        return replace(self, blocks=blocks, measured=measured)

    def simulated(
        self, means: Array, copies: Array, dispersion: float, rng: np.random.Generator
    ) -> "Tallies":
        layout, counts = self.layout, np.zeros(means.shape)
        for block, tally in zip(layout.blocks, self.blocks, strict=True):
            rows, trials = layout.slices[block.name], tally.share_of(slice(None)) * copies
            for name, labels in block.given.items():
                trials = counts[layout.rows(name, labels)].sum(axis=0) * ~tally.incomplete
            counts[rows] = rng.multinomial(_rounded_by_lot(trials, rng), means[rows].T).T
        return self._with_counts(ratio(counts, copies))

    def resampled(self, copies: Array, rng: np.random.Generator) -> tuple[Observed, Array | None]:
        if not any(block.is_counted for block in self.layout.blocks):
            return super().resampled(copies, rng)
        if len(self.blocks) > 1:
            raise ModelError(
                "Counts of several blocks can't be split into matches. Use kind='parametric'."
            )
        return self._with_counts(redistributed(self.values() * copies, rng)), None

    def _with_counts(self, counts: Array) -> "Tallies":
        each = np.arange(counts.shape[1])
        pairs = zip(self.blocks, self.layout.slices.values(), strict=True)
        return replace(
            self, blocks=[Tally(each, counts[rows].T, t.incomplete) for t, rows in pairs]
        )


def _rounded_by_lot(trials: Array, rng: np.random.Generator) -> Array:
    """Half a match is played half of the time, which keeps its score's mean and variance."""
    whole, part = np.divmod(trials.round(9), 1)
    return (whole + (rng.random(len(part)) < part if part.any() else 0)).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Numbers(Observed):
    """A numeric response.

    Attributes:
        measure: What read them, and will read later matches alike.
        trials: Each row's successes and failures together, if the response gives both.
    """

    family: Family
    numbers: Array
    measure: Variable
    trials: Array | None = None

    def values(self, rows: Array | slice = slice(None)) -> Array:
        return self.numbers[None, rows].astype(float)

    def sizes(self) -> Array:
        return np.ones(len(self.numbers))

    def wins(self) -> Array:
        lead = self.numbers - 0.5 * self.family.symmetric
        return np.array([lead > 0, lead < 0]) * 1.0

    def appended(self, values: Array) -> "Numbers":
        trials = None if self.trials is None else np.append(self.trials, 1)
        return replace(self, numbers=np.append(self.numbers, values), trials=trials)

    def simulated(
        self, means: Array, copies: Array, dispersion: float, rng: np.random.Generator
    ) -> "Numbers":
        drawn = draw_responses(self.family, means[0], dispersion / copies, 1, rng)
        return replace(self, numbers=drawn[:, 0])
