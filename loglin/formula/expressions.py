"""Arithmetic as a tree, in which equal parts are one node, and its value on arrays."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from threading import RLock
from typing import Any, ClassVar, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from loglin.engine.arrays import Array
from loglin.errors import LimitError
from loglin.formula.functions import COMPARISONS, FUNCTIONS, LOGIC

MOST_SUMMED, MOST_SUMMED_VALUES = 10_000, 50_000_000
# The axes of rows, outcomes and counts come last, and each sum has one of its own before them.
FIRST_SUM_AXIS = 5
TRUTHS = COMPARISONS.keys() | LOGIC.keys()


class Expr:
    """An operation on other expressions, or a leaf: a `number`, a `text`, a `name` or a `symbol`.

    Besides those of `FUNCTIONS`, the operations are `opaque`, whose value is a function of arrays;
    `stack`, which joins runs of outcomes; and `sum` and `logsum` over a `counter`.
    Its arithmetic simplifies as it goes, and the constructor doesn't.
    """

    __slots__ = ("__weakref__", "args", "depth", "leaves", "op", "value")
    _known: ClassVar[WeakValueDictionary[Any, "Expr"]] = WeakValueDictionary()
    _lock: ClassVar = RLock()
    op: str
    args: tuple["Expr", ...]
    value: Any
    depth: int
    leaves: frozenset[Any]

    def __new__(cls, op: str, args: tuple["Expr", ...] = (), value: Any = None) -> "Expr":
        with cls._lock:
            if (node := cls._known.get((op, args, value))) is None:
                node = cls._known[op, args, value] = object.__new__(cls)
                node.op, node.args, node.value = op, args, value
                node.depth = 1 + max((arg.depth for arg in args), default=0)
                own = frozenset([value] if op == "symbol" else [])
                node.leaves = own.union(*(arg.leaves for arg in args))
            return node

    def __reduce__(self) -> Any:
        """Flat, since pickle would run out of stack on a deep tree."""
        place = {node: at for at, node in enumerate(nodes_of(self))}
        return _rebuilt, ([(n.op, [place[arg] for arg in n.args], n.value) for n in place],)

    def __add__(self, other: "Operand") -> "Expr":
        return apply("+", self, other)

    def __sub__(self, other: "Operand") -> "Expr":
        return apply("-", self, other)

    def __mul__(self, other: "Operand") -> "Expr":
        return apply("*", self, other)

    def __truediv__(self, other: "Operand") -> "Expr":
        return apply("/", self, other)

    def __neg__(self) -> "Expr":
        return apply("neg", self)


Operand: TypeAlias = Expr | float
Known: TypeAlias = dict[Expr, Any]


def _rebuilt(flat: list[tuple[str, list[int], Any]]) -> Expr:
    nodes: list[Expr] = []
    for op, args, value in flat:
        nodes.append(Expr(op, tuple(nodes[at] for at in args), value))
    return nodes[-1]


def number(value: float) -> Expr:
    return Expr("number", (), float(value))


def symbol(key: Hashable) -> Expr:
    """What stands for an array: a predictor, or data."""
    return Expr("symbol", (), key)


ZERO, ONE, MINUS_ONE = number(0), number(1), number(-1)


def nodes_of(*roots: Expr) -> list[Expr]:
    """Every distinct node, after its arguments and from left to right."""
    seen: dict[Expr, None] = {}
    waiting = [(root, False) for root in reversed(roots)]
    while waiting:
        node, is_ready = waiting.pop()
        if is_ready or not node.args:
            seen[node] = None
        elif node not in seen:
            waiting += [(node, True), *((arg, False) for arg in reversed(node.args))]
    return list(seen)


def apply(op: str, *operands: Operand, value: Any = None) -> Expr:
    """A node, or something simpler with the same value."""
    args = tuple(x if isinstance(x, Expr) else number(x) for x in operands)
    if op in FUNCTIONS and all(arg.op == "number" for arg in args):
        with np.errstate(all="ignore"):
            folded = float(FUNCTIONS[op].evaluate(*(np.float64(arg.value) for arg in args)))
        if not np.isnan(folded):
            return number(folded)
    if op in ("stack", "sum") and set(args if op == "stack" else args[:1]) == {ZERO}:
        return ZERO
    if op == "where" and (args[0].op == "number" or args[1] is args[2]):
        return args[1] if args[0].value else args[2]
    simpler = _of_one(op, *args) if len(args) == 1 else len(args) == 2 and _of_two(op, *args)
    return simpler or Expr(op, args, value)


def _of_one(op: str, x: Expr) -> Expr | None:
    if (op, x.op) in (("neg", "neg"), ("log", "exp"), ("logit", "expit"), ("probit", "Phi")):
        return x.args[0]
    if op == "log" and x.op in ("expit", "Phi"):
        return apply(f"log_{x.op}", *x.args)
    return None


def _of_two(op: str, x: Expr, y: Expr) -> Expr | None:
    if op in "*/" and (x.op == "neg" or y.op == "neg"):
        return -apply(op, -x, y) if x.op == "neg" else -apply(op, x, -y)
    match op:
        case "+" if ZERO in (x, y):
            return x if y is ZERO else y
        case "+" if "neg" in (x.op, y.op):
            return x - -y if y.op == "neg" else y - -x
        case "-" if ZERO in (x, y) or x is y:
            return x if y is ZERO else -y if x is ZERO else ZERO
        case "-" if y.op == "neg":
            return x + -y
        case "-" if x is ONE and y.op in ("expit", "Phi"):
            return apply(y.op, -y.args[0])
        case "*" if {x, y} & {ZERO, ONE, MINUS_ONE}:
            unit, other = (x, y) if x in (ZERO, ONE, MINUS_ONE) else (y, x)
            return ZERO if unit is ZERO else other if unit is ONE else -other
        case "/" | "^" if y is ONE or (x is ZERO and op == "/"):
            return x
        case "^" if y is ZERO:
            return ONE
        case "^" if x.op == "exp":
            return apply("exp", x.args[0] * y)
        case "xlogy" if y.op == "exp" or x is ZERO:
            return x * apply("log", y)
    return None


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    done = dict(replacements)
    for node in nodes_of(root):
        if node not in done:
            args = [done[arg] for arg in node.args]
            done[node] = apply(node.op, *args, value=node.value) if args else node
    return done[root]


def evaluate(roots: Sequence[Expr], known: Known, zero_wins: bool = False) -> list[Any]:
    """Their values, given those of the symbols. `known` keeps every node's.

    With `zero_wins`, 0 times anything is 0, and so is 0 over anything.
    """
    for node, function in _steps(tuple(roots), zero_wins):
        if node not in known:
            known[node] = function(*[known[arg] for arg in node.args])
    return [known[root] for root in roots]


@lru_cache(maxsize=1024)
def _steps(roots: tuple[Expr, ...], zero_wins: bool) -> list[tuple[Expr, Callable[..., Any]]]:
    return [(node, _function(node, zero_wins)) for node in nodes_of(*roots) if node.op != "symbol"]


def _function(node: Expr, zero_wins: bool) -> Callable[..., Any]:
    if node.op == "number":
        return partial(np.float64, node.value)
    function: Callable[..., Any]
    if node.op in STRUCTURES:
        function = partial(STRUCTURES[node.op], node.value)
    else:
        function = node.value if node.op == "opaque" else FUNCTIONS[node.op].evaluate
    if zero_wins and node.op in ("*", "/"):
        function = partial(_zero_wins, function)
    # NumPy's True + True is True.
    numbers = {"where": node.args[1:], "sum": node.args[:1], "logsum": node.args[:1]}
    if node.op not in TRUTHS and any(arg.op in TRUTHS for arg in numbers.get(node.op, node.args)):
        return lambda *args: function(*(np.asarray(arg, dtype=float) for arg in args))
    return function


def _zero_wins(function: Any, x: Array, y: Array) -> Array:
    return np.where((x == 0) | (y == 0) & (function is np.multiply), 0.0, function(x, y))


def _stack(heights: tuple[int, ...], *pieces: Array) -> Array:
    width = max(np.shape(piece)[-1] if np.ndim(piece) else 1 for piece in pieces)
    stacked, start = np.empty((sum(heights), width * all(map(np.size, pieces)))), 0
    for height, piece in zip(heights, pieces, strict=True):
        stacked[start : start + height] = piece
        start += height
    return stacked


def _counter(depth: int, first: Array, last: Array) -> Array:
    """Every whole number that any cell's sum runs over."""
    ends = np.ceil(np.min(first, initial=np.inf)), np.floor(np.max(last, initial=-np.inf))
    count = max(ends[1] - ends[0] + 1, 1)
    if not (count <= MOST_SUMMED and count * np.broadcast(first, last).size <= MOST_SUMMED_VALUES):
        raise LimitError(
            f"A sum runs over {count:,.0f} values; the limit is {MOST_SUMMED:,}, and "
            f"{MOST_SUMMED_VALUES:,} for all rows together. End it where its terms are negligible."
        )
    return (ends[0] + np.arange(count)).reshape(-1, *[1] * (FIRST_SUM_AXIS + depth - 1))


def _sum(depth: int, terms: Array, within: Array) -> Array:
    return _lean(np.where(within, terms, 0.0).sum(axis=-FIRST_SUM_AXIS - depth, keepdims=True))


def _logsum(depth: int, logs: Array, within: Array) -> Array:
    axis, logs = -FIRST_SUM_AXIS - depth, np.where(within, logs, -np.inf)
    top = np.nan_to_num(logs.max(axis=axis, keepdims=True), neginf=0)
    logs -= top
    return _lean(np.log(np.exp(logs, out=logs).sum(axis=axis, keepdims=True)) + top)


def _lean(values: Array) -> Array:
    """Without the leading axes of length 1."""
    while values.ndim > 2 and len(values) == 1:
        values = values[0]
    return values


STRUCTURES: dict[str, Callable[..., Any]] = {
    "stack": _stack,
    "counter": _counter,
    "sum": _sum,
    "logsum": _logsum,
}


def total(terms: Iterable[Expr]) -> Expr:
    """A sum as a balanced tree, so that many terms are not deep."""
    level = list(terms) or [ZERO]
    while level[1:]:
        pairs = zip(level[::2], [*level[1::2], ZERO], strict=False)
        level = [one + other for one, other in pairs]
    return level[0]
