"""How far one match moves a rating."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from loglin.engine.arrays import Array
from loglin.errors import ModelError


class Step:
    """A rule for the step of `Model.track` that depends on the two sides' experience.

    For a rule of your own, pass `step=` a function of two arrays: the numbers of matches of the
    side that moves and of its opponent, this one included.
    """

    @staticmethod
    def shrinking(first: float, last: float = 0, halfway: float = 10) -> "Step":
        """From `first` in a side's first match towards `last`; halfway after `halfway` matches."""
        return Shrinking(first, last, halfway)

    @staticmethod
    def exact(window: float | None = None) -> "Step":
        """Least squares for the two sides with all others held: (m - 1) / (nm - 1).

        Args:
            window: The most matches that n, the side's own, and m, its opponent's, can count.
        """
        return Exact(window)

    @staticmethod
    def simplified(window: float | None = None) -> "Step":
        """The step 1 / (n + 1) in a side's nth match, with n at most `window`."""
        return Simplified(window)

    def sizes(self, own: Array, other: Array, weight: Array) -> Any:
        """The step for each unit of a match's weight. Experience is a sum of weights."""
        raise NotImplementedError


@dataclass(frozen=True)
class Constant(Step):
    size: float

    def __post_init__(self) -> None:
        require_number("step", self.size)

    def sizes(self, own: Array, other: Array, weight: Array) -> float:
        return self.size

    def __repr__(self) -> str:
        return f"{self.size:.6g}"


@dataclass(frozen=True)
class Shrinking(Step):
    first: float
    last: float
    halfway: float

    def __post_init__(self) -> None:
        require_number("first", self.first)
        require_number("last", self.last)
        require_number("halfway", self.halfway, 1)

    def sizes(self, own: Array, other: Array, weight: Array) -> Array:
        return self.last + (self.first - self.last) / (1 + (own - weight) / self.halfway)


@dataclass(frozen=True)
class Windowed(Step):
    window: float | None

    def __post_init__(self) -> None:
        if self.window is not None:
            require_number("window", self.window, 1)

    def capped(self, experience: Array, weight: Array) -> Array:
        return np.maximum(np.minimum(experience, self.window or np.inf), weight)


class Exact(Windowed):
    def sizes(self, own: Array, other: Array, weight: Array) -> Array:
        own, other = self.capped(own, weight), self.capped(other, weight)
        determinant = own * other - weight**2
        # Two sides with no past share the surprise.
        return np.divide(other - weight, determinant, out=0.5 / weight, where=determinant > 0)


class Simplified(Windowed):
    def sizes(self, own: Array, other: Array, weight: Array) -> Array:
        return 1 / (self.capped(own, weight) + weight)


@dataclass(frozen=True)
class UsersRule(Step):
    function: Callable[[Array, Array], Any]

    def sizes(self, own: Array, other: Array, weight: Array) -> Array:
        sizes = np.asarray(self.function(own, other), dtype=float)
        if sizes.shape not in ((), own.shape) or not (np.isfinite(sizes) & (sizes >= 0)).all():
            raise ModelError("A step rule must give a finite number from 0 up for each match.")
        return sizes


NAMED = {"exact": Exact(None), "simplified": Simplified(None)}


def as_step(given: Any) -> Step:
    if isinstance(given, Step):
        return given
    if isinstance(given, str):
        if given not in NAMED:
            raise ModelError(f"step is {given!r}. Use a number, 'exact', 'simplified' or a Step.")
        return NAMED[given]
    return UsersRule(given) if callable(given) else Constant(given)


def require_number(name: str, value: Any, least: float = 0, most: float = np.inf) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and np.isfinite(value) and least <= value <= most):
        limits = "" if least == -np.inf else f" from {least:g} up"
        limits = limits if most == np.inf else f" from {least:g} to {most:g}"
        raise ModelError(f"{name} is {value!r}, but must be a finite number{limits}.")
