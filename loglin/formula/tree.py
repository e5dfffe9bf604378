"""A compiled predictor: a sum of linear terms, fixed terms and nonlinear terms of further sums."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.designs import build_design
from loglin.engine.effects import RandomEffects
from loglin.engine.part import LinearPredictor, Predictor
from loglin.engine.slots import Slot
from loglin.formula.curves import Curve, Line
from loglin.formula.expressions import ZERO, Expr, nodes_of, substitute, symbol, total
from loglin.formula.factors import Coded, Factor, Inputs, product_slots
from loglin.formula.functions import KINKED
from loglin.formula.nonlinear import Term, placeholders
from loglin.formula.random_terms import RandomTerm


@dataclass(frozen=True, eq=False)
class Linear:
    """A product of factors, and the run of parameters that are its coefficients.

    Attributes:
        owner: In equations, the name that it is a part of.
    """

    label: str
    factors: tuple[Coded, ...]
    span: range
    prefix: str = ""
    random: RandomTerm | None = None
    owner: str = ""

    @property
    def is_shared(self) -> bool:
        return any(factor.is_shared for factor, _ in self.factors)

    def parameters(self) -> Array:
        return np.arange(self.span.start, self.span.stop)

    @property
    def keys(self) -> set[str]:
        """Those of the variables that it reads."""
        own = {factor.variable.key for factor, _ in self.factors if hasattr(factor, "variable")}
        return own | (self.random.keys if self.random else set())

    def slots(self, inputs: Inputs) -> list[Slot]:
        if self.random:
            return self.random.slots(self.factors, inputs)
        return product_slots(self.factors, inputs, self.span.start)


@dataclass(frozen=True, eq=False)
class Fixed:
    """A numeric factor with no coefficient: `Const` or `offset`."""

    label: str
    factor: Factor

    def parameters(self) -> Array:
        return np.arange(0)


@dataclass(frozen=True, eq=False)
class Nonlinear:
    label: str
    function: Term
    arguments: tuple["Sum", ...]
    instance: int = 1

    @cached_property
    def _expression(self) -> Expr:
        return self.function.expression(placeholders(len(self.arguments)))

    def of(self, arguments: list[Expr]) -> Expr:
        own = placeholders(len(arguments))
        return substitute(self._expression, dict(zip(own, arguments, strict=True)))

    def parameters(self) -> Array:
        return np.unique(np.concatenate([argument.parameters() for argument in self.arguments]))


Node = Linear | Fixed | Nonlinear


@dataclass(frozen=True, eq=False)
class Sum:
    terms: tuple[Node, ...] = ()

    @property
    def linear(self) -> list[Linear]:
        return [term for term in self.terms if isinstance(term, Linear)]

    @property
    def nonlinear(self) -> list[Nonlinear]:
        return [term for term in self.terms if isinstance(term, Nonlinear)]

    def parameters(self) -> Array:
        return np.unique(np.concatenate([np.arange(0), *(t.parameters() for t in self.terms)]))

    @property
    def effects(self) -> tuple[RandomEffects, ...]:
        """The distributions of its random terms' coefficients."""
        return tuple({t.span: t.random.effects for t in self.every_linear if t.random}.values())

    def mapped(self, change: Callable[[Linear], Linear]) -> "Sum":
        """With each linear term changed, at any depth."""

        def changed(term: Node) -> Node:
            if isinstance(term, Nonlinear):
                return replace(term, arguments=tuple(a.mapped(change) for a in term.arguments))
            return change(term) if isinstance(term, Linear) else term

        return Sum(tuple(map(changed, self.terms)))

    @property
    def every_linear(self) -> list[Linear]:
        """At any depth."""
        return [term for term in self.walk() if isinstance(term, Linear)]

    def walk(self) -> Iterator[Node]:
        """Every term, at any depth."""
        for term in self.terms:
            yield term
            for argument in term.arguments if isinstance(term, Nonlinear) else ():
                yield from argument.walk()

    def line(self, inputs: Inputs, offset: Array | None = None) -> Line:
        """Its linear and fixed terms, read off particular rows."""
        line = Line(offset=offset)
        for term in self.terms:
            if isinstance(term, Linear):
                line.slots += term.slots(inputs)
            elif isinstance(term, Fixed):
                fixed = [slot.entries() for slot in term.factor.slots(inputs, False)]
                line.offset = sum(fixed, np.zeros((1, 1)) if line.offset is None else line.offset)
        return line

    @cached_property
    def _flattened(self) -> tuple[Expr, list["Sum"]]:
        """One expression, whose symbols stand for the lines of the sums at every depth."""
        sums: list[Sum] = []

        def flatten(tree: Sum) -> Expr:
            sums.append(tree)
            own = symbol(len(sums) - 1) if len(tree.terms) > len(tree.nonlinear) else ZERO
            inner = (t.of([flatten(argument) for argument in t.arguments]) for t in tree.nonlinear)
            return total([own, *inner])

        return flatten(self), sums

    @property
    def has_kinks(self) -> bool:
        """Whether its slope in some parameter can jump, as at the knee of a broken stick."""
        root, sums = self._flattened
        unknowns = {key for key in root.leaves if sums[key].linear}
        return any(node.op in KINKED and node.leaves & unknowns for node in nodes_of(root))

    @property
    def divisors(self) -> tuple[int, ...]:
        """The parameters of single terms that are factors of some denominator."""
        root, sums = self._flattened
        factors, found = [node.args[1] for node in nodes_of(root) if node.op == "/"], set[int]()
        while factors:
            if (node := factors.pop()).op in ("*", "^"):
                factors += node.args[: 1 + (node.op == "*")]
            elif node.op == "symbol" and len(sums[node.value].terms) == 1:
                found.update(sums[node.value].parameters().tolist())
        return tuple(sorted(found))

    def curve(self, inputs: Inputs, offset: Array | None = None) -> Curve:
        root, sums = self._flattened
        lines = {key: sums[key].line(inputs) for key in root.leaves}
        if offset is not None:
            root, lines[-1] = root + symbol(-1), Line([], offset)
        return Curve.of(root, lines, inputs.shape)

    def bind(
        self, inputs: Inputs, size: int, form: str = "auto", offset: Array | None = None
    ) -> Predictor:
        """The predictor on some rows, as a function of `size` coefficients."""
        if self.nonlinear:
            return self.curve(inputs, offset).predictor(size, form)
        line = self.line(inputs, offset)
        design = build_design(line.slots, inputs.shape, size, form)
        return LinearPredictor(design, line.offset, line.has_remote_covariate)


def with_effects(effects: tuple[RandomEffects, ...]) -> Callable[[Linear], Linear]:
    """For `mapped`: random terms take these distributions, on which forecasts depend."""
    by_start = {int(each.members[0]): each for each in effects}

    def change(term: Linear) -> Linear:
        if not (term.random and term.span.start in by_start):
            return term
        return replace(term, random=replace(term.random, effects=by_start[term.span.start]))

    return change
