"""A predictor on particular rows: linear, or an expression of a few that are."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from loglin.engine.arrays import Array, Sparse
from loglin.engine.chained import add_products, by_loading
from loglin.engine.designs import DenseDesign, Design, build_design
from loglin.engine.information import Information
from loglin.engine.part import LinearPredictor, Predictor
from loglin.engine.slots import EVERY_OUTCOME, Shape, Slot
from loglin.engine.strata import Strata
from loglin.formula.calculus import affine_nodes, derivative, steadied
from loglin.formula.expressions import ZERO, Expr, Known, evaluate, nodes_of, substitute, symbol


@dataclass(eq=False)
class Line:
    """An offset, plus each slot times its coefficient."""

    slots: list[Slot] = field(default_factory=list)
    offset: Array | None = None

    def at(self, coefficients: Array) -> Array:
        """With an axis of length 1 where it is the same for every outcome, or in every row."""
        terms = [
            coefficients[slot.index]
            if slot.is_plain()
            else coefficients[slot.index] * slot.entries()
            for slot in self.slots
        ]
        first, *others = terms + [self.offset] * (self.offset is not None) or [0.0]
        return np.atleast_2d(sum(others, first))

    @property
    def has_remote_covariate(self) -> bool:
        return any(map(Slot.is_remote, self.slots))


@lru_cache(maxsize=1024)
def linear_parts(
    root: Expr, unknowns: frozenset[Any], apart: frozenset[Any]
) -> tuple[Expr, dict[Expr, Expr]]:
    """The root in as few symbols as may be, each of which is linear in the unknown ones.

    A part gets a symbol if nothing else uses what is in it, and no datum in it must stay `apart`.
    """
    root = steadied(root, unknowns)
    affine, users = affine_nodes(root, unknowns), defaultdict(set)
    for node in nodes_of(root):
        for arg in node.args:
            users[arg].add(node)
    parts: dict[Expr, Expr] = {}
    waiting, seen = [root], set()
    while waiting:
        if (node := waiting.pop()) in seen or not node.leaves & unknowns:
            continue
        seen.add(node)
        inside = set(nodes_of(node)) if node in affine else set()
        is_sealed = all(users[n] <= inside for n in inside - {node} if n.leaves & unknowns)
        is_flat = not {n.op for n in inside} & {"stack", "counter"}
        if inside and is_sealed and is_flat and not node.leaves & apart:
            parts[node] = symbol(("part", len(parts)))
        else:
            waiting += reversed(node.args)
    return substitute(root, parts), {own: node for node, own in parts.items()}


@lru_cache(maxsize=1024)
def _constant_parts(root: Expr, unknowns: frozenset[Any]) -> tuple[Expr, ...]:
    moving = [node for node in nodes_of(root) if node.leaves & unknowns]
    parts = [arg for node in moving for arg in node.args] or [root]
    return tuple(dict.fromkeys(part for part in parts if not part.leaves & unknowns))


def _under_infinities(root: Expr, unknowns: frozenset[Any], data: Known) -> frozenset[Any]:
    """The data in any part that is infinite in some row, as log(dose) is, and so in no design."""
    parts = [part for part in _constant_parts(root, unknowns) if part.args]
    with np.errstate(all="ignore"):
        pairs = zip(parts, evaluate(parts, dict(data)), strict=True)
    return frozenset(key for part, value in pairs if np.isinf(value).any() for key in part.leaves)


@lru_cache(maxsize=1024)
def _is_affine(root: Expr, unknowns: frozenset[Any]) -> bool:
    return root in affine_nodes(root, unknowns)


@dataclass(frozen=True, eq=False)
class Curve:
    """An expression of linear predictors.

    Attributes:
        constants: The data, and the values of the parts that depend on nothing else.
        is_finite: Whether those are.
    """

    root: Expr
    lines: dict[Expr, Line]
    constants: Known
    shape: Shape
    is_finite: bool = True

    @classmethod
    def of(cls, root: Expr, lines: Mapping[Any, Line], shape: Shape) -> "Curve":
        """From what each symbol stands for, by key."""
        unknowns = frozenset(key for key, line in lines.items() if line.slots)
        data = {symbol(k): line.at(np.zeros(0)) for k, line in lines.items() if not line.slots}
        by_outcome = frozenset(key.value for key, values in data.items() if len(values) > 1)
        infinite = _under_infinities(root, unknowns, data)
        root, parts = linear_parts(root, unknowns, by_outcome | infinite)
        offsets = {symbol(k): Line([], lines[k].offset).at(np.zeros(0)) for k in unknowns}
        merged: dict[Expr, Line] = {}
        with np.errstate(all="ignore"):
            for own, part in parts.items():
                keys = [n for n in nodes_of(part) if n.op == "symbol" and n.value in unknowns]
                offset, *slopes = evaluate(
                    [part, *(derivative(part, key) for key in keys)], data | offsets
                )
                slots = [
                    slot.lean(shape[1]).times(slope, shape[1])
                    for key, slope in zip(keys, slopes, strict=True)
                    for slot in lines[key.value].slots
                ]
                merged[own] = Line(slots, offset if np.any(offset) else None)
            fixed = _constant_parts(root, frozenset(own.value for own in parts))
            constants = dict(zip(fixed, evaluate(fixed, dict(data)), strict=True))
        return cls(root, merged, data | constants, shape, not infinite)

    def is_linear_in(self, predictors: Iterable[Expr]) -> bool:
        return _is_affine(self.root, frozenset(own.value for own in predictors))

    @cached_property
    def has_remote_covariate(self) -> bool:
        return any(line.has_remote_covariate for line in self.lines.values())

    def at(self, coefficients: Array) -> "Point":
        predictors = {own: line.at(coefficients) for own, line in self.lines.items()}
        return Point(self, self.constants | predictors)

    def predictor(self, size: int, form: str = "auto") -> Predictor:
        if not (self.is_finite and self.is_linear_in(self.lines)):
            return CurvedPredictor(self, size, form)
        with np.errstate(all="ignore"):
            origin = self.at(np.zeros(size))
            design = build_design(origin.slots, self.shape, size, form)
            return LinearPredictor(design, origin.value(), self.has_remote_covariate)

    def reindexed(self, index_of: Callable[[Slot], Any]) -> "Curve":
        lines = {
            own: replace(line, slots=[slot._replace(index=index_of(slot)) for slot in line.slots])
            for own, line in self.lines.items()
        }
        return replace(self, lines=lines)


class Point:
    """A curve at some coefficients. Its derivatives are found when they are asked for."""

    def __init__(self, curve: Curve, known: Known) -> None:
        self._curve, self._known = curve, known
        evaluate([curve.root], known)
        self._values = dict(known)

    def value(self) -> Array:
        """As a new array of outcomes by rows."""
        return np.array(np.broadcast_to(self._known[self._curve.root], self._curve.shape), float)

    def slope(self, slope: Expr) -> Array:
        with np.errstate(all="ignore"):
            found = np.atleast_2d(slope_at(slope, self._known, self._values))
            if np.isfinite(found.sum()):
                return found
        # No finite change moves an infinite value, such as the logit at a dose of 0.
        return np.where(np.isinf(self._known[self._curve.root]), 0, found)

    @cached_property
    def slots(self) -> list[Slot]:
        """The Jacobian."""
        curve, found = self._curve, list[Slot]()
        for own, line in curve.lines.items():
            slope = self.slope(derivative(curve.root, own))
            found += [slot.times(slope, curve.shape[1]) for slot in line.slots]
        return found

    def bend(self, information: Information, score: Array) -> None:
        """Take from the information the second derivatives, summed with the cells' scores."""
        curve = self._curve
        groups = [(own, *g) for own, line in curve.lines.items() for g in by_loading(line.slots)]
        for (t, one, left), (u, other, right) in combinations_with_replacement(groups, 2):
            if (second := derivative(derivative(curve.root, t), u)) is not ZERO:
                slope = self.slope(second)
                slope = slope if one is other is EVERY_OUTCOME else slope * one * other
                moment = np.einsum("kr,kr->r", np.broadcast_to(slope, score.shape), score)
                add_products(information, left, right, -moment)


def slope_at(slope: Expr, known: Known, values: Known) -> Array:
    """A derivative's value. Where 0 meets infinity, as for x^b at x = 0, the 0 is what counts.

    Args:
        values: What was known before any derivative was.
    """
    (found,) = evaluate([slope], known)
    if np.isnan(np.sum(found)):
        (found,) = evaluate([slope], dict(values), zero_wins=True)
    return np.asarray(found, dtype=float)


@dataclass(frozen=True, eq=False)
class CurvedPredictor:
    curve: Curve
    size: int
    form: str
    is_linear = False

    @property
    def has_remote_covariate(self) -> bool:
        return self.curve.has_remote_covariate

    def at(self, coefficients: Array) -> tuple[Array, Design]:
        point = self.curve.at(coefficients)
        return point.value(), CurvedDesign(point, self)

    def at_each(self, points: Array) -> tuple[Array, Array]:
        """For `swarm.at_each`. The rows are repeated for each point, so the curve is run once."""
        curve, count, (outcomes, rows) = self.curve, len(points), self.curve.shape
        known = {
            own: np.tile(value, count) if np.shape(value)[-1:] > (1,) else value
            for own, value in curve.constants.items()
        }
        for own, (offset, used, columns) in self._dense_lines.items():
            values = (points[:, used] @ columns.swapaxes(0, 1)) + offset[:, None]
            known[own] = values.reshape(len(values), -1)
        point = Point(replace(curve, shape=(outcomes, count * rows)), known)

        def by_point(cells: Array) -> Array:
            cells = np.broadcast_to(cells, (outcomes, count * rows))
            return cells.reshape(outcomes, count, rows).swapaxes(0, 1)

        jacobian = np.zeros((count, self.size, outcomes, rows))
        for own, (_, used, columns) in self._dense_lines.items():
            jacobian[:, used] += (
                by_point(point.slope(derivative(curve.root, own)))[:, None] * columns
            )
        return by_point(point.value()).reshape(count, -1), jacobian.reshape(count, self.size, -1)

    @cached_property
    def _dense_lines(self) -> dict[Expr, tuple[Array, Array, Array]]:
        """Each line's offset, its coefficients, and their columns as outcomes by rows."""
        found, origin = {}, np.zeros(self.size)
        for own, line in self.curve.lines.items():
            shape = len(offset := line.at(origin)), self.curve.shape[1]
            columns = DenseDesign.of(line.slots, shape, self.size).columns
            used = np.flatnonzero(columns.any(axis=1))
            found[own] = offset, used, columns[used].reshape(len(used), *shape)
        return found


@dataclass(frozen=True, eq=False)
class CurvedDesign:
    """Built on first use, since forecasts and rejected steps have none."""

    point: Point
    predictor: CurvedPredictor

    @cached_property
    def _design(self) -> Design:
        own = self.predictor
        return build_design(self.point.slots, own.curve.shape, own.size, own.form)

    def apply(self, coefficients: Array) -> Array:
        return self._design.apply(coefficients)

    def transpose_apply(self, cells: Array) -> Array:
        return self._design.transpose_apply(cells)

    def inform(self, information: Information, weight: Array, strata: Strata | None) -> None:
        self._design.inform(information, weight, strata)

    def rows(self, cells: Array | None = None) -> Sparse:
        return self._design.rows(cells)

    def bend(self, information: Information, score: Array) -> None:
        self.point.bend(information, score)
