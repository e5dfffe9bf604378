"""A compiled predictor: a sum of linear terms, fixed terms and nonlinear terms of further sums."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.designs import Design, build_design
from loglin.engine.part import LinearPredictor, Predictor
from loglin.engine.penalties import RandomEffects
from loglin.engine.slots import Slot
from loglin.formula.factors import Coded, Factor, Inputs, product_slots
from loglin.formula.nonlinear import Expit, Log, LogExpit, Term


@dataclass(frozen=True, eq=False)
class Linear:
    """A product of factors, and the run of parameters that are its coefficients."""

    label: str
    factors: tuple[Coded, ...]
    span: range
    prefix: str = ""
    components: tuple[RandomEffects, ...] = ()

    @property
    def is_shared(self) -> bool:
        return any(factor.is_shared for factor, _ in self.factors)

    def parameters(self) -> Array:
        return np.arange(self.span.start, self.span.stop)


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
    def components(self) -> list[RandomEffects]:
        """The distributions of its random terms' coefficients."""
        return [c for term in self.walk() if isinstance(term, Linear) for c in term.components]

    def walk(self) -> Iterator[Node]:
        """Every term, at any depth."""
        for term in self.terms:
            yield term
            for argument in term.arguments if isinstance(term, Nonlinear) else ():
                yield from argument.walk()

    def bind(
        self, inputs: Inputs, size: int, form: str = "auto", offset: Array | None = None
    ) -> Predictor:
        """The predictor on some rows, as a function of `size` coefficients."""
        bound = BoundSum.of(self, inputs, offset)
        if bound.nonlinear:
            return NonlinearPredictor(bound, inputs.shape, size, form)
        design = build_design(bound.slots, inputs.shape, size, form)
        return LinearPredictor(design, bound.offset, bound.has_remote_covariate)


@dataclass(eq=False)
class BoundSum:
    """A sum with its factors read off particular rows."""

    slots: list[Slot] = field(default_factory=list)
    offset: Array | None = None
    nonlinear: list[tuple[Term, list["BoundSum"]]] = field(default_factory=list)

    @classmethod
    def of(cls, tree: Sum, inputs: Inputs, offset: Array | None = None) -> "BoundSum":
        bound = cls(offset=offset)
        for term in tree.terms:
            if isinstance(term, Linear):
                bound.slots += product_slots(term.factors, inputs, term.span.start)
            elif isinstance(term, Fixed):
                fixed = [slot.entries() for slot in term.factor.slots(inputs, False)]
                bound.offset = sum(
                    fixed, np.zeros((1, 1)) if bound.offset is None else bound.offset
                )
            elif inner := _expit_within_log(term):
                bound.nonlinear.append((LogExpit, [cls.of(inner, inputs)]))
            else:
                bound.nonlinear.append((term.function, [cls.of(a, inputs) for a in term.arguments]))
        return bound

    @cached_property
    def has_remote_covariate(self) -> bool:
        inner = (argument for _, arguments in self.nonlinear for argument in arguments)
        return any(map(Slot.is_remote, self.slots)) or any(a.has_remote_covariate for a in inner)

    def at(self, coefficients: Array, shape: tuple[int, int]) -> tuple[Array, list[Slot]]:
        """The value, and the Jacobian by the chain rule."""
        value = np.zeros(shape) + (0 if self.offset is None else self.offset)
        for slot in self.slots:
            value += coefficients[slot.index] * slot.entries()
        jacobian = list(self.slots)
        for function, arguments in self.nonlinear:
            values, inner = zip(*(a.at(coefficients, shape) for a in arguments), strict=True)
            value += function.value(*values)
            for partial, slots in zip(function.partials(values), inner, strict=True):
                for slot in slots:
                    jacobian.append(slot._replace(loading=slot.loading * partial))
        return value, jacobian


def _expit_within_log(term: Nonlinear) -> Sum | None:
    """The x of `Log(Expit(x))`, which would underflow if it were taken in two steps."""
    inner = term.arguments[0].terms
    if term.function is Log and len(inner) == 1 and isinstance(inner[0], Nonlinear):
        return inner[0].arguments[0] if inner[0].function is Expit else None
    return None


@dataclass(frozen=True, eq=False)
class NonlinearPredictor:
    bound: BoundSum
    shape: tuple[int, int]
    size: int
    form: str
    is_linear = False

    @property
    def has_remote_covariate(self) -> bool:
        return self.bound.has_remote_covariate

    def at(self, coefficients: Array) -> tuple[Array, Design]:
        value, slots = self.bound.at(coefficients, self.shape)
        return value, build_design(slots, self.shape, self.size, self.form)
