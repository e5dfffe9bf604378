"""What a filter knows: for each holder of random effects, their means and covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.contests.matches import Matches
from loglin.contests.terms import Strength
from loglin.engine.arrays import Array, Sparse, entries_at, unit_rows
from loglin.engine.effects import RandomEffects, Related, Timed, Walk
from loglin.errors import ModelError
from loglin.formula.random_terms import Times
from loglin.formula.tree import Linear

MOST_PER_ITEM = 16


@dataclass(frozen=True, eq=False)
class Knowledge:
    """By parameter.

    Attributes:
        latest: The time at which the mean and the covariance hold; NaN before its first match.
    """

    names: Sequence[str]
    values: Array
    covariance: Sparse
    latest: Array

    def after(self, earlier: "Knowledge", carried: Array) -> "Knowledge":
        """With what was learned earlier of those `carried` that it had."""
        old = np.where(carried, pd.Index(earlier.names).get_indexer(pd.Index(self.names)), -1)
        is_old, kept = old >= 0, sparse.diags_array(1.0 * (old < 0))
        moved = sparse.diags_array(1.0 * is_old) @ unit_rows(old.clip(0), len(earlier.names))
        covariance = kept @ self.covariance @ kept + moved @ earlier.covariance @ moved.T
        values, latest = (
            np.where(is_old, getattr(earlier, own)[old], getattr(self, own))
            for own in ("values", "latest")
        )
        return Knowledge(self.names, values, sparse.csr_array(covariance), latest)


@dataclass(frozen=True, eq=False)
class Holders:
    """An item holds all its random effects, unless they are many. Any other unit holds its own.

    Attributes:
        holder: Each parameter's, or -1. Items come first.
        place: Its coordinate there.
    """

    holder: Array
    place: Array
    time: Times | None

    @classmethod
    def of(cls, matches: Matches) -> "Holders":
        terms = {term.span: term for term in matches.compiled.tree.every_linear if term.random}
        times = {t.random.time for t in terms.values() if t.random and t.random.time}
        if len(times) > 1:
            raise ModelError("track has one clock. Give every walk and form the same time.")
        items, holder = len(matches.items), np.full(matches.compiled.size, -1)
        count, per_item = items, 0
        for span, term in sorted(terms.items(), key=lambda pair: len(pair[0])):
            assert term.random
            if isinstance(effects := term.random.effects, Related):
                raise ModelError(
                    f"track keeps no covariance between two items, and so would drop that of "
                    f"{effects.label}. Use fit."
                )
            units = np.arange(len(span)) // (effects.sd_count if term.random.by else 1)
            stride = _stride_of_items(term)
            if stride and per_item + len(span) // items <= MOST_PER_ITEM:
                holder[span], per_item = units // stride % items, per_item + len(span) // items
            else:
                holder[span], count = count + units, count + units[-1] + 1
        return cls.holding(holder, next(iter(times), None))

    @classmethod
    def holding(cls, holder: Array, time: Times | None) -> "Holders":
        place = pd.Series(holder).groupby(holder).cumcount().to_numpy()
        return cls(holder, np.where(holder < 0, 0, place), time)

    @cached_property
    def members(self) -> Array:
        """Holders by coordinates: the parameter, or -1."""
        held = np.flatnonzero(self.holder >= 0)
        members = np.full((self.holder.max() + 1, self.place.max() + 1), -1)
        members[self.holder[held], self.place[held]] = held
        return members

    def gathered(self, values: Array) -> Array:
        return np.concatenate([values, np.zeros_like(values[:1])])[self.members]

    @cached_property
    def _pairs(self) -> tuple[Array, Array, Array]:
        rows, columns = np.broadcast_arrays(self.members[:, :, None], self.members[:, None])
        is_real = (rows >= 0) & (columns >= 0)
        return is_real, rows[is_real], columns[is_real]

    def prior(
        self, names: Sequence[str], values: Array, effects: Sequence[RandomEffects]
    ) -> Knowledge:
        covariance = sparse.csr_array((len(values), len(values)))
        for each in effects:
            spread = unit_rows(each.members, len(values))
            covariance += spread.T @ each.covariance @ spread
        # In numbered periods, every walk begins with the first.
        first = self.time.earliest if self.time and not self.time.are_dates else np.nan
        return Knowledge(names, values, sparse.csr_array(covariance), np.full(len(values), first))

    def packed(self, known: Knowledge) -> list[Array]:
        """The flat means, the covariances and the times, for the kernel."""
        is_real, rows, columns = self._pairs
        covariances = np.zeros(is_real.shape)
        covariances[is_real] = entries_at(known.covariance, rows, columns)
        latest = np.fmax.reduce(np.append(known.latest, np.nan)[self.members], axis=1)
        return [self.gathered(known.values).ravel(), covariances, latest]

    def unpacked(
        self, before: Knowledge, means: Array, covariances: Array, latest: Array
    ) -> Knowledge:
        (is_real, *pairs), is_held = self._pairs, self.holder >= 0
        values = means.reshape(self.members.shape)[self.holder, self.place]
        rest = sparse.diags_array(1.0 * ~is_held) @ before.covariance
        return Knowledge(
            before.names,
            np.where(is_held, values, before.values),
            sparse.csr_array(rest + sparse.csr_array((covariances[is_real], pairs), rest.shape)),
            np.where(is_held, latest[self.holder], before.latest),
        )

    def dynamics(self, effects: Sequence[RandomEffects]) -> Array:
        found = np.zeros((len(self.holder), 3))
        for each in (each for each in effects if isinstance(each, Timed)):
            first, second = each.values
            walks = isinstance(each, Walk)
            found[each.members] = (
                (second**2 / each.year, 0, 0) if walks else (0, np.log(2) / second, first**2)
            )
        return self.gathered(found)


def at_latest(effects: RandomEffects, known: Knowledge) -> RandomEffects:
    """With each unit's one knot at the time of its state, from which forecasts go on."""
    if not isinstance(effects, Timed):
        return effects
    times = known.latest[effects.members[: len(effects.times)]]
    return replace(effects, times=np.where(np.isnan(times), -np.inf, times))


def _stride_of_items(term: Linear) -> int:
    """How many units lie between one item's and the next; 0 if they belong to no item."""
    for at, (factor, _) in enumerate(term.factors):
        if isinstance(factor, Strength):
            return prod(len(earlier.names(False)) for earlier, _ in term.factors[:at])
    return 0
