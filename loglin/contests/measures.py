"""Declaring what is counted or measured in a match, beside or in place of listed outcomes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from loglin.contests.outcomes import Outcome, Outcomes
from loglin.data.table import Table, listing
from loglin.engine.arrays import Array
from loglin.engine.families import Family, find_family
from loglin.errors import ModelError
from loglin.formula.arithmetic import spelt
from loglin.formula.conditions import Conditions, condition_columns, parse_condition
from loglin.formula.text import QUOTED

MOST_COUNTS = 3


@dataclass(frozen=True, init=False, repr=False)
class Counts:
    """A block of all whole numbers: `Counts("score", x="home_score", y="away_score")`.

    Args:
        name: What the equations call the block.
        signed: Whether the counts can be negative, as a goal difference can.
        result: An outcome table whose conditions are on the counts, for forecasts and league
            tables. By default H, D and A with 3-1-0 points, by the first count less the second,
            or by the sign of a single signed one.
        **counts: For each count's name in the equations, a column or an expression of columns.

    Examples:
        >>> lines = "log(m) ~ 1; P(score) = poisson(x, m) * poisson(y, m)"
        >>> model = ll.Model(lines, ll.Counts("score", x="home_score", y="away_score"))
        >>> round(model.fit(ll.datasets.ice_hockey()).estimate("m").estimate, 2)
        2.93
    """

    name: str
    counts: Mapping[str, str] = field(hash=False)
    signed: bool
    result: Outcomes

    def __init__(
        self,
        name: str,
        *,
        signed: bool = False,
        result: Outcomes | Mapping[Any, Outcome] | None = None,
        **counts: str,
    ) -> None:
        if not (isinstance(name, str) and 1 <= len(counts) <= MOST_COUNTS) or name in counts:
            raise ModelError(
                f"A block of counts has a name of its own and up to {MOST_COUNTS} counts: "
                "Counts('score', x='home_score', y='away_score')."
            )
        counts = {key: _expression(key, text) for key, text in counts.items()}
        result = _default_result(list(counts), signed) if result is None else result
        table = result if isinstance(result, Outcomes) else Outcomes("result", result)
        conditions = [outcome.condition for outcome in table.outcomes.values()]
        if None in conditions or table.given or table.split or set(table.columns) - set(counts):
            raise ModelError(
                f"Each outcome of result= needs a condition on {listing(counts)} alone, "
                f"as in Outcome('{next(iter(counts))} > 0', points=(1, 0))."
            )
        if table.name == name:
            raise ModelError(f"{name!r} names both the counts and their result. Call them 'score'.")
        self.__dict__.update(name=name, counts=counts, signed=bool(signed), result=table)

    @property
    def values(self) -> Mapping[str, str]:
        return self.counts

    @cached_property
    def block(self) -> Outcomes:
        """The result, with conditions on the data's own columns."""

        def in_columns(found: re.Match[str]) -> str:
            return f"({self.counts[found[0]]})" if found[0] in self.counts else found[0]

        pattern, outcomes = rf"{QUOTED}|(?<![\w.])[^\W\d][\w.]*(?![\w.(])", {}
        for label, outcome in self.result.outcomes.items():
            outcomes[label] = own = object.__new__(Outcome)
            own.__dict__.update(
                vars(outcome), condition=re.sub(pattern, in_columns, str(outcome.condition))
            )
        return Outcomes(self.result.name, outcomes, advice=self.result.advice)

    def check(self, values: Array, name: str, table: Table) -> None:
        whole = np.isnan(values) | (values % 1 == 0) & (self.signed | (values >= 0))
        cure = "Counts are whole numbers" + ("." if self.signed else " from 0, unless signed=True.")
        if not whole.all():
            table.refuse(~whole, f"{self.counts[name]} is {values[whole.argmin()]:g}", cure)

    def __repr__(self) -> str:
        counts = ", ".join(f"{name} = {text}" for name, text in self.counts.items())
        return f"whole numbers{'' if self.signed else ' from 0'}: {counts}"


def _expression(name: str, text: Any) -> str:
    if not isinstance(text, str):
        raise ModelError(f"{name} must be a column's name or an expression of columns, as text.")
    text = spelt(text) if re.fullmatch(r"[\w .]+", text) else text
    parse_condition(text)
    return text


def _default_result(names: Sequence[str], signed: bool) -> dict[str, Outcome]:
    if len(names) != 2 and not (signed and len(names) == 1):
        raise ModelError(
            "These counts don't say who won. Pass result=, as in result={'over': "
            f"Outcome('{names[0]} > 2'), 'under': Outcome('{names[0]} <= 2')}}; or signed=True."
        )
    first, second = [*names, "0"][:2]
    return {
        "H": Outcome(f"{first} > {second}", points=(3, 0)),
        "D": Outcome(f"{first} == {second}", points=(1, 1), draw=1),
        "A": Outcome(f"{first} < {second}", points=(0, 3)),
    }


@dataclass(frozen=True, repr=False)
class Number:
    """A numeric block, such as a margin, whose equation gives its mean.

    Args:
        name: What the equations call it, and its column unless `value` is given.
        value: A column, or an expression of columns.
        family: Its distribution. Beside other blocks, its dispersion is a parameter.
        given: A block whose observed outcome's attributes its equation may use.

    Examples:
        >>> margin = ll.Number("margin", "home_score - away_score")
        >>> model = ll.Model("margin ~ 1 + difference(home, away)", margin)
        >>> round(model.fit(ll.datasets.ice_hockey()).dispersion, 1)
        5.5
    """

    name: str
    value: str | None = None
    family: str | Family = field(default="gaussian", kw_only=True)
    given: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not isinstance(self.given, str | None):
            raise ModelError("Write Number('margin', 'home_score - away_score', given='result').")
        _ = self.values, self.distribution

    @cached_property
    def values(self) -> Mapping[str, str]:
        text = spelt(self.name) if self.value is None else _expression("value", self.value)
        return {self.name: text}

    @cached_property
    def distribution(self) -> Family:
        return find_family(self.family)

    def check(self, values: Array, name: str, table: Table) -> None:
        family = self.distribution
        is_count = (values % 1 != 0) & (family.dispersion is not None)
        if (bad := ~np.isnan(values) & (~family.admits(values) | is_count)).any():
            cure = f"The {family.name} family can't give that. Correct it, or change the family."
            table.refuse(bad, f"{self.values[name]} is {values[bad.argmax()]:g}", cure)

    def __repr__(self) -> str:
        given = f", given {self.given}" if self.given else ""
        return f"a {self.distribution.name} number{given}: {self.values[self.name]}"


Measure = Counts | Number


def columns_of(measure: Measure) -> list[str]:
    return list(dict.fromkeys(c for t in measure.values.values() for c in condition_columns(t)))


def read_measure(measure: Measure, table: Table) -> Array:
    """A row for each of its values, which are all NaN where any is blank."""
    conditions = Conditions(table)
    values = np.array([conditions.numbers(text) for text in measure.values.values()])
    values[:, conditions.missing] = np.nan
    for own, (name, text) in zip(values, measure.values.items(), strict=True):
        table.forbid(~np.isfinite(own) & ~conditions.missing, f"{text} is undefined", "Correct it.")
        measure.check(own, name, table)
    return values


def categories(counts: Counts, values: Sequence[Array]) -> Array:
    """Outcomes of the result by combinations of the counts: 1 where the outcome holds."""
    table = Table(pd.DataFrame(dict(zip(counts.counts, values, strict=True))))
    conditions, outcomes = Conditions(table), counts.result.outcomes.values()
    return np.array([conditions.holds(str(own.condition)) for own in outcomes], dtype=float)
