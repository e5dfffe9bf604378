"""Declaring how a match can end."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from loglin.data.table import listing
from loglin.errors import LimitError, ModelError
from loglin.formula.conditions import condition_columns, label_key, parse_condition

MOST_OUTCOMES = 1000
Pair = tuple[float, float]


@dataclass(frozen=True, init=False)
class Outcome:
    """One way in which a match can end.

    Args:
        condition: When it happens, in terms of the match's columns. With neither this nor `count`,
            it happens when the column named after its block holds its label.
        points: What the first side and the second side earn.
        count: For data already counted, the column that says how often it happened.
        only_if: A condition on what is known before a match. In other matches it is impossible.
        offset: A fixed addition to its log weight.
        mirror: The outcome that it becomes when the sides swap, where points don't settle that.
        **attributes: Numbers for the formula to use by name, or pairs for `strength(score=...)`.
            An outcome that doesn't give one has 0.

    Examples:
        >>> rout = ll.Outcome("home_score - away_score >= 3", points=(4, 0), wide=1)
        >>> rout.points
        (4.0, 0.0)
    """

    condition: str | None
    points: Pair
    count: str | None
    only_if: str | None
    offset: float
    mirror: Hashable | None
    attributes: Mapping[str, float | Pair] = field(hash=False)

    def __init__(
        self,
        condition: str | None = None,
        points: Sequence[float] = (0, 0),
        *,
        count: str | None = None,
        only_if: str | None = None,
        offset: float = 0.0,
        mirror: Hashable | None = None,
        **attributes: float | Sequence[float],
    ) -> None:
        if not isinstance(condition, str | None) or (condition is not None and count is not None):
            raise ModelError(
                "An outcome has either a condition, as text, or a count column: "
                "Outcome('home_score > away_score', points=(1, 0))."
            )
        if not isinstance(only_if, str | None):
            raise ModelError("only_if is a condition, as text: only_if='best_of == 5'.")
        for text in (condition, only_if):
            if text is not None:
                parse_condition(text)
        if misspelt := [name for name in attributes if name.lower() in ("point", "points", "pts")]:
            raise ModelError(f"An outcome has no option {misspelt[0]!r}. Write points=.")
        values = {
            name: _number(name, value) if np.ndim(value) == 0 else _pair(name, value)
            for name, value in attributes.items()
        }
        settled = (
            condition,
            _pair("points", points),
            count,
            only_if,
            _number("offset", offset),
            mirror,
            values,
        )
        self.__dict__.update(zip(self.__dataclass_fields__, settled, strict=True))


def _number(name: str, value: Any) -> float:
    if not isinstance(value, Real | np.bool_) or not np.isfinite(float(value)):
        raise ModelError(f"An outcome's {name} is {value!r}, but must be a finite number.")
    return float(value)


def _pair(name: str, value: Any) -> Pair:
    if np.shape(value) != (2,):
        raise ModelError(f"An outcome's {name} is {value!r}, but must be a pair such as (3, 0).")
    return _number(name, value[0]), _number(name, value[1])


@dataclass(frozen=True, init=False, repr=False)
class Outcomes:
    """A block of outcomes, of which a match has exactly one.

    Args:
        name: What the formula calls the block.
        outcomes: Each label's `Outcome`, or just its points.
        given: For a block that follows only some outcomes of an earlier one, that block's name
            and those labels. Its probabilities are then conditional.
        split: Conditions under which a match is shared among outcomes, and the shares.
        advice: What to tell the user whose match fits no outcome.
    """

    name: str
    outcomes: Mapping[Hashable, Outcome] = field(hash=False)
    given: Mapping[str, tuple[Hashable, ...]] = field(hash=False)
    split: Mapping[str, Mapping[Hashable, float]] = field(hash=False)
    advice: str | None

    def __init__(
        self,
        name: str,
        outcomes: Mapping[Any, Outcome | Sequence[float]],
        *,
        given: Mapping[str, Any] | None = None,
        split: Mapping[str, Mapping[Any, float]] | None = None,
        advice: str | None = None,
    ) -> None:
        if not isinstance(name, str) or not isinstance(outcomes, Mapping) or len(outcomes) < 2:
            raise ModelError(
                "A block has a name and two or more outcomes: "
                "Outcomes('result', {'H': Outcome(...), 'A': Outcome(...)})."
            )
        if len(outcomes) > MOST_OUTCOMES:
            raise LimitError(
                f"{name} has {len(outcomes):,} outcomes; the limit is {MOST_OUTCOMES:,}. "
                "Declare independent or conditional blocks in place of their combinations."
            )
        self.__dict__.update(
            name=name,
            outcomes={
                k: v if isinstance(v, Outcome) else Outcome(None, v) for k, v in outcomes.items()
            },
            given={
                k: tuple(v) if isinstance(v, list | tuple | set) else (v,)
                for k, v in (given or {}).items()
            },
            split={condition: dict(shares) for condition, shares in (split or {}).items()},
            advice=advice,
        )
        self._check()

    def _check(self) -> None:
        kinds = {(o.condition is None, o.count is None) for o in self.outcomes.values()}
        if len(kinds) > 1:
            raise ModelError(
                f"In {self.name}, give every outcome a condition, or every one a count, or none."
            )
        if len(set(map(label_key, self.outcomes))) < len(self.outcomes):
            raise ModelError(f"Two labels of {self.name} read the same. Rename one.")
        if len(self.given) > 1:
            raise ModelError(f"{self.name} can be given only one other block.")
        for label, outcome in self.outcomes.items():
            if outcome.only_if and self.name in condition_columns(outcome.only_if):
                raise ModelError(
                    f"The only_if of {label!r} uses {self.name}, which is its result. Use what is "
                    "known before the match."
                )
        self.require([o.mirror for o in self.outcomes.values() if o.mirror is not None])
        for condition, shares in self.split.items():
            parse_condition(condition)
            self.require(list(shares))
            amounts = [_number("share", share) for share in shares.values()]
            if self.is_counted or min(amounts, default=0) < 0 or not np.isclose(sum(amounts), 1):
                raise ModelError(
                    f"In {self.name}, the shares for {condition!r} must be positive and add up "
                    "to 1, in a block that is not counted."
                )

    def require(self, labels: Sequence[Hashable]) -> None:
        for label in labels:
            if label not in self.outcomes:
                known = listing(self.outcomes)
                raise ModelError(f"{self.name} has no outcome {label!r}. Its outcomes are {known}.")

    @property
    def is_counted(self) -> bool:
        return next(iter(self.outcomes.values())).count is not None

    @property
    def columns(self) -> list[str]:
        """Those that say which outcome a match had."""
        outcomes = self.outcomes.values()
        texts = [o.condition for o in outcomes if o.condition] + list(self.split)
        named = [o.count or self.name for o in outcomes if not o.condition]
        return list(dict.fromkeys(named + [c for text in texts for c in condition_columns(text)]))

    def table(self) -> pd.DataFrame:
        """A row for each outcome, as text."""
        rows = {}
        for label, outcome in self.outcomes.items():
            when = outcome.condition or f"{self.name} == {label!r}"
            extras = {"offset": outcome.offset} if outcome.offset else {}
            shown = {"points": outcome.points, **outcome.attributes, **extras}
            rows[label] = {"when": f"counted in {outcome.count}" if outcome.count else when}
            rows[label] |= {"only if": outcome.only_if} if outcome.only_if else {}
            rows[label] |= {
                name: ", ".join(f"{part:g}" for part in np.atleast_1d(value))
                for name, value in shown.items()
            }
        return pd.DataFrame(rows.values(), pd.Index(list(rows), name=self.name)).fillna("")

    def remarks(self) -> list[str]:
        given = [f"Only where {k} is {' or '.join(map(str, v))}." for k, v in self.given.items()]
        return given + [f"Shared as {shares} when {when}." for when, shares in self.split.items()]

    def __repr__(self) -> str:
        return "\n".join([self.table().reset_index().to_string(index=False), *self.remarks()])
