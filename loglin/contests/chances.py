"""From the lines for a block of outcomes to the log of each outcome's chance."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from loglin.contests.outcomes import Outcomes
from loglin.data.table import listing, suggest
from loglin.engine.links import LINKS
from loglin.engine.part import LOG_OF_NOTHING
from loglin.formula.arithmetic import written
from loglin.formula.calculus import log_of, log_of_complement, log_of_gap
from loglin.formula.conditions import label_key
from loglin.formula.equations import Datum, Equations, Scope, has_unknowns
from loglin.formula.expressions import ONE, ZERO, Expr, apply, number, symbol
from loglin.formula.statements import Statement

# The logs of a distribution function and of its complement.
TAILS = {
    "logit": ("log_expit(x)", "log_expit(-x)"),
    "probit": ("log_Phi(x)", "log_Phi(-x)"),
    "cloglog": ("log(-expm1(-exp(x)))", "-exp(x)"),
    "cauchit": ("log(arctan2(1, -x) / pi)", "log(arctan2(1, x) / pi)"),
}


@dataclass(frozen=True)
class Own:
    """A symbol's key for an attribute, a count or a number of a block."""

    block: str
    name: str


def attributes(block: Outcomes) -> dict[str, list[float]]:
    """Those that are single numbers, for each outcome."""
    outcomes = block.outcomes.values()
    names = (name for own in outcomes for name, v in own.attributes.items() if not np.ndim(v))
    return {name: [own.attributes.get(name, 0.0) for own in outcomes] for name in names}  # type: ignore[misc]


def stacked(pieces: Sequence[Expr], heights: Sequence[int] | None = None) -> Expr:
    if len(pieces) == 1:
        return pieces[0]
    return apply("stack", *pieces, value=tuple(heights or [1] * len(pieces)))


class Chances:
    """One block's equations.

    Attributes:
        logs: The log chances, or the log weights, as outcomes by rows.
        needs_sum: Whether only the data can show that the chances add up to 1.
        has_gaps: Whether some outcome may be impossible in some match.
    """

    def __init__(
        self, block: Outcomes, lines: Sequence[Statement], equations: Equations, prefix: str
    ) -> None:
        self._block, self._equations, self._prefix = block, equations, prefix
        self._cuts: dict[bool, list[Expr]] = {}
        by_label, self.line = _by_label(block, lines), lines[0]
        self.needs_sum, self.has_gaps = self.line.scale == "P", False
        self._barred = [
            ONE - equations.symbol(Datum("condition", own.only_if), self.line)
            if own.only_if
            else ZERO
            for own in block.outcomes.values()
        ]
        if by_label.keys() == {None} and by_label[None].right != "rest":
            own = {name: symbol(Own(block.name, name)) for name in attributes(block)}
            self.logs = self._log(self._value(by_label[None], own, None), stacked(self._barred))
            is_ordered = self.line.tree.op == "call" and self.line.tree.value[0] == "ordered"
            self.needs_sum &= self.has_gaps or not is_ordered
        else:
            self.logs = self._one_by_one(
                [by_label.get(k) or by_label[None] for k in block.outcomes]
            )

    def _value(self, line: Statement, own: dict[str, Expr], position: int | None) -> Expr:
        observed = frozenset([self._block.name, *self._block.columns])
        return self._equations.of(line, Scope(own, partial(self._ordered, position), observed))

    def _log(self, value: Expr, barred: Expr) -> Expr:
        barred = barred + _is_nothing(value)
        self.has_gaps |= barred is not ZERO
        return apply("where", barred, LOG_OF_NOTHING, log_of(value))

    def _one_by_one(self, lines: list[Statement]) -> Expr:
        numbers, logs, complements = attributes(self._block), {}, []
        rests = [at for at, line in enumerate(lines) if line.right == "rest"]
        if rests and (len(rests) > 1 or not self.needs_sum):
            lines[rests[-1]].refuse("rest is for one outcome, beside P(...) for all the others.")
        for at, line in enumerate(lines):
            if at not in rests:
                value = self._value(line, {k: number(v[at]) for k, v in numbers.items()}, at)
                logs[at] = self._log(value, self._barred[at])
                barred = self._barred[at] + _is_nothing(value)
                complements.append(apply("where", barred, 0, log_of_complement(value)))
        for at in rests:
            left = _rest(list(logs.values()), complements)
            logs[at] = apply("where", self._barred[at], LOG_OF_NOTHING, left)
            self.needs_sum = self._barred[at] is not ZERO
            self.has_gaps |= self.needs_sum
        first, second, *others = (logs[at] for at in range(len(lines)))
        if not others and first.op == second.op == "log_expit" and -first.args[0] is second.args[0]:
            # These have the same odds, and may be linear.
            self.needs_sum = False
            return stacked([first.args[0], ZERO])
        return stacked([first, second, *others])

    def _ordered(
        self, position: int | None, line: Statement, lead: Expr, options: dict[str, Any]
    ) -> Expr:
        link, symmetric = options.pop("link", "logit"), options.pop("symmetric", True)
        spread = options.pop("spread", ONE)
        if options or link not in TAILS or symmetric not in (True, False):
            line.refuse(
                "write ordered(lead, link='logit', symmetric=True, spread=1), with a link from "
                f"{listing(TAILS)}."
            )
        gaps = [np.subtract(*own.points) for own in self._block.outcomes.values()]
        if len(set(gaps)) < len(gaps):
            line.refuse(
                "ordered sorts the outcomes by the first side's lead in points, and two have the "
                "same. Give each its own points."
            )
        ends = [cut * spread - lead for cut in self._thresholds(line, link, bool(symmetric))]
        below, above = ([written(text, x=end) for end in ends] for text in TAILS[link])
        logs = [below[0]]
        for low, high in pairwise(range(len(ends))):
            tails = log_of_gap(above[low], above[high]), log_of_gap(below[high], below[low])
            logs.append(apply("where", apply("exceeds", ends[low] + ends[high], 0), *tails))
        logs = [[*logs, above[-1]][rank] for rank in np.argsort(np.argsort(gaps))]
        return apply("exp", stacked(logs) if position is None else logs[position])

    def _thresholds(self, line: Statement, link: str, symmetric: bool) -> list[Expr]:
        """From the lowest up. They start where all outcomes are about equally likely."""
        if symmetric not in self._cuts:
            size = len(self._block.outcomes)
            starts = LINKS["logit" if symmetric else link].link(np.arange(1, size) / size)
            starts = starts[size // 2 :] / (1.7 if link == "probit" else 1) if symmetric else starts
            own = [
                self._equations.own_parameter(f"{self._prefix}threshold[{at}]", start, line)
                for at, start in enumerate(starts, start=1)
            ]
            lower = [-cut for cut in reversed(own)] + [ZERO] * (size % 2 == 0)
            self._cuts[symmetric] = lower * symmetric + own
        return self._cuts[symmetric]


def _by_label(block: Outcomes, lines: Sequence[Statement]) -> dict[Hashable, Statement]:
    """With None for a line that serves every other outcome."""
    labels = {label_key(label): label for label in block.outcomes}
    found: dict[Hashable, Statement] = {}
    for line in lines:
        if line.word and label_key(line.word[0]) not in labels:
            line.refuse(
                f"{block.name} has no outcome {line.word[0]!r}.{suggest(line.word[0], labels)} Its "
                f"outcomes are {listing(block.outcomes)}."
            )
        label = labels[label_key(line.word[0])] if line.word else None
        if label in found:
            line.refuse(f"line {found[label].line} gives {line.left} already. Keep one.")
        if line.scale != lines[0].scale:
            line.refuse(f"line {lines[0].line} has {lines[0].scale}. Use one kind for the block.")
        found[label] = line
    if None not in found and (lacking := [own for own in block.outcomes if own not in found]):
        own = f"{lines[0].scale}({block.name} = {lacking[0]!r})"
        cure = " = rest, for what the others leave" if lines[0].scale == "P" else " = ..."
        lines[-1].refuse(f"the block ends with no line for {listing(lacking)}. Add {own}{cure}.")
    if None in found and len(found) > len(labels):
        found[None].refuse("every outcome has a line of its own too. Remove this one.")
    return found


def _rest(logs: list[Expr], complements: list[Expr]) -> Expr:
    """The complement of the likeliest, less the others: that keeps its digits in the tails."""
    top, left, others = logs[0], complements[0], None
    for log, complement in zip(logs[1:], complements[1:], strict=True):
        pick: Callable[..., Expr] = partial(apply, "where", apply("exceeds", log, top))
        lesser = pick(top, log)
        others = lesser if others is None else apply("logaddexp", others, lesser)
        top, left = pick(log, top), pick(complement, left)
    return left if others is None else log_of_gap(left, others)


@lru_cache(maxsize=4096)
def _is_nothing(node: Expr) -> Expr:
    """Not 0 where the data alone make the node 0."""
    if not has_unknowns(node):
        return apply("==", node, 0)
    match node.op:
        case "*":
            return _is_nothing(node.args[0]) + _is_nothing(node.args[1])
        case "+" | "-":
            return _is_nothing(node.args[0]) * _is_nothing(node.args[1])
        case "/" | "neg":
            return _is_nothing(node.args[0])
        case "where" if not has_unknowns(node.args[0]):
            return apply("where", node.args[0], *map(_is_nothing, node.args[1:]))
    return ZERO
