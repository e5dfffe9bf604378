"""Arithmetic as text: reading it into a tree as it was written, and writing it out again."""

import ast
import re
from collections.abc import Callable
from functools import lru_cache, reduce
from itertools import pairwise
from math import pi

from loglin.errors import FormulaError, LimitError
from loglin.formula.expressions import Expr, Operand, apply, number
from loglin.formula.functions import COMPARISONS, SHORTHAND
from loglin.formula.snippets import parse_python
from loglin.formula.text import QUOTED, depths

DEEPEST = 150
SIGNS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"},
    **{ast.FloorDiv: "//", ast.Mod: "%", ast.And: "and", ast.Or: "or"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
}
# As in R and pandas.eval, the logical ones bind less tightly than comparisons.
RESPELT = {"&&": " and ", "&": " and ", "||": " or ", "|": " or ", "~": " not ", "!": " not "}
RESPELT |= {"^": "**", "lambda": "`lambda`", "−": "-", "×": "*", "·": "*"}  # noqa: RUF001
RESPELT |= {"≤": "<=", "≥": ">=", "≠": "!="}
BINDING = {"or": 1, "and": 2, "not": 3, "+": 5, "-": 5, "neg": 7, "^": 8}
BINDING |= dict.fromkeys(COMPARISONS, 4) | dict.fromkeys(("*", "/", "//", "%"), 6)
TIGHTEST = 9


@lru_cache(maxsize=4096)
def parse_arithmetic(text: str) -> Expr:
    """Names are left as `name`, `index` and `call` nodes, for the reader of the text to settle.

    Raises:
        FormulaError: With the end of a sentence that the caller begins.
    """
    list(depths(text))
    pattern = rf"{QUOTED}|&&?|\|\|?|!(?!=)|\blambda\b|[~^−×·≤≥≠]"  # noqa: RUF001
    try:
        tree, quoted = parse_python(re.sub(pattern, lambda m: RESPELT.get(m[0], m[0]), text))
    except FormulaError as error:
        if "characters long" in str(error):
            raise LimitError(str(error)) from None
        raise FormulaError(f"is malformed.{_hint(text)}") from None
    return _Reader(quoted).read(tree.body, 0)


def _hint(text: str) -> str:
    bare = re.sub(QUOTED, "_", text)
    if re.search(r"(?<![=!<>])=(?!=)", re.sub(r"[,(]\s*\w+\s*=", "", bare)):
        return " Write == for equality."
    if gap := re.search(r"(?<![\w.])\d+\.?\d*(?![eE][-+]?\d)[^\W\d]\w*|[\w)\]]+ +[\w(]+", bare):
        return f" Is a * missing in {gap[0]!r}? Put backticks around a name that has spaces."
    return " Check its operators and commas."


class _Reader:
    def __init__(self, quoted: dict[str, str]) -> None:
        self._quoted = quoted

    def _name(self, node: ast.expr) -> str | None:
        """R's dotted names are single names."""
        if isinstance(node, ast.Name):
            return self._quoted.get(node.id, node.id).strip("`")
        if isinstance(node, ast.Attribute) and (owner := self._name(node.value)):
            return f"{owner}.{self._quoted.get(node.attr, node.attr)}"
        return None

    def read(self, node: ast.expr, depth: int) -> Expr:
        if depth > DEEPEST:
            raise too_deep()

        def inner(*nodes: ast.expr) -> tuple[Expr, ...]:
            return tuple([self.read(each, depth + 1) for each in nodes])

        if name := self._name(node):
            return Expr("name", (), name)
        match node:
            case ast.Constant(value=str() as text):
                return Expr("text", (), text)
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e300:
                return number(value)
            case ast.BinOp(left, op, right) if type(op) in SIGNS:
                return Expr(SIGNS[type(op)], inner(left, right))
            case ast.UnaryOp(ast.UAdd(), operand):
                return inner(operand)[0]
            case ast.UnaryOp(op, operand):
                return Expr("not" if isinstance(op, ast.Not) else "neg", inner(operand))
            case ast.BoolOp(op, values):
                return _joined(SIGNS[type(op)], list(inner(*values)))
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [options]):
                if isinstance(options, ast.List | ast.Tuple | ast.Set) and options.elts:
                    among = _joined("or", [Expr("==", inner(left, o)) for o in options.elts])
                    return among if isinstance(op, ast.In) else Expr("not", (among,))
            case ast.Compare(left, ops, rest) if all(type(op) in SIGNS for op in ops):
                pairs = zip(ops, pairwise(inner(left, *rest)), strict=True)
                return _joined("and", [Expr(SIGNS[type(op)], pair) for op, pair in pairs])
            case ast.Subscript(owner, index) if self._name(owner) and self._name(index):
                return Expr("index", (), (self._name(owner), self._name(index)))
            case ast.Call(function, arguments, options) if self._name(function):
                if all(option.arg for option in options):
                    keys = tuple(option.arg for option in options)
                    given = inner(*arguments, *(option.value for option in options))
                    return Expr("call", given, (self._name(function), keys))
        shown = re.sub(r"_quoted\d+_", lambda m: self._quoted.get(m[0], m[0]), ast.unparse(node))
        cures = {
            ast.Subscript: " An index is one column, as in strength[home].",
            ast.Call: " Is a * missing before the bracket?",
            ast.IfExp: " Write where(condition, a, b).",
        }
        raise FormulaError(f"can't use {shown}.{cures.get(type(node), '')}")


def too_deep() -> LimitError:
    return LimitError(
        f"An expression nests more than {DEEPEST} operations deep, counting those of the names "
        "that it uses. Simplify it, or compute a part of it as a column."
    )


def _joined(op: str, parts: list[Expr]) -> Expr:
    """Balanced if it is long, so that a list of hundreds is not deep."""
    if len(parts) < 20:
        return reduce(lambda left, right: Expr(op, (left, right)), parts)
    middle = len(parts) // 2
    return Expr(op, (_joined(op, parts[:middle]), _joined(op, parts[middle:])))


def call(name: str, *args: Operand) -> Expr:
    """One of the language's functions."""
    if name in SHORTHAND:
        return written(SHORTHAND[name][1], **dict(zip("xyz", args, strict=False)))
    return apply(name, *args)


def written(text: str, **names: Operand) -> Expr:
    """Arithmetic of our own, with expressions in place of its names."""

    def settle(node: Expr) -> Expr:
        if node.op == "name":
            found = pi if node.value == "pi" else names[node.value]
            return found if isinstance(found, Expr) else number(found)
        if node.op == "call":
            return call(node.value[0], *map(settle, node.args))
        return apply(node.op, *map(settle, node.args)) if node.args else node

    return settle(parse_arithmetic(text))


def spelt(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"


def operands(node: Expr, show: Callable[[Expr], str], brackets: str = "({})") -> list[str]:
    """An operator's arguments, in brackets where they need them."""
    binding, shown = BINDING[node.op], []
    for at, arg in enumerate(node.args):
        is_strict = binding == 4 or (len(node.args) == 2 and at == (node.op != "^"))
        is_loose = BINDING.get(arg.op, TIGHTEST) < binding + is_strict
        shown.append(brackets.format(show(arg)) if is_loose else show(arg))
    return shown


def as_text(node: Expr) -> str:
    """A tree as `parse_arithmetic` gives it, as text that reads the same."""
    match node.op:
        case "number":
            return repr(node.value).removesuffix(".0")
        case "text":
            return repr(node.value)
        case "name":
            return spelt(node.value)
        case "index":
            return "{}[{}]".format(*map(spelt, node.value))
        case "call":
            name, keys = node.value
            labels = [""] * (len(node.args) - len(keys)) + [f"{key}=" for key in keys]
            pairs = zip(labels, node.args, strict=True)
            return f"{name}({', '.join(label + as_text(arg) for label, arg in pairs)})"
        case "neg" | "not":
            return ("-" if node.op == "neg" else "not ") + operands(node, as_text)[0]
    return (node.op if node.op == "^" else f" {node.op} ").join(operands(node, as_text))
