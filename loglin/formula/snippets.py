"""Python expressions in formulas and conditions, whose names may be any column's."""

import ast
import keyword
import re
from collections.abc import Container
from dataclasses import dataclass

from loglin.errors import FormulaError
from loglin.formula.text import QUOTED

# Keywords that no expression needs, so that columns called `class` or `yield` just work.
SPARE_KEYWORDS = set(keyword.kwlist) - {
    *("True", "False", "None", "and", "or", "not", "in", "is", "if", "else", "for", "lambda")
}
LONGEST = 2000


@dataclass(frozen=True)
class Snippet:
    """Valid Python, and the columns that its names stand for."""

    source: str
    columns: dict[str, str]
    unknown: tuple[str, ...]

    @classmethod
    def of(cls, code: str, known: Container[str]) -> "Snippet":
        tree, quoted = parse_python(code)
        finder = _ColumnFinder(quoted, known)
        source = ast.unparse(finder.visit(tree))
        return cls(source, finder.columns, tuple(finder.unknown))


def parse_python(code: str) -> tuple[ast.Expression, dict[str, str]]:
    """The syntax tree, and what each stand-in for a quoted name was written as."""
    quoted: dict[str, str] = {}

    def stand_in(found: re.Match[str]) -> str:
        token = found.group()
        if not (token.startswith("`") or token in SPARE_KEYWORDS):
            return token
        name = f"_quoted{len(quoted)}_"
        quoted[name] = token
        return name

    if len(code) > LONGEST:
        raise FormulaError(
            f"An expression is over {LONGEST} characters long. Shorten it, or make it a column."
        )
    if conversion := re.search(r"(?<![\w.])as\.\w+(?=\()", re.sub(QUOTED, "_", code)):
        raise FormulaError(
            f"{conversion.group()} is R's. Write C(x) for a factor; for numbers, convert the "
            "column first."
        )
    source = re.sub(rf"{QUOTED}|[^\W\d]\w*", stand_in, code)
    try:
        tree = ast.parse(f"({source.strip() or '!'}\n)", mode="eval")
        ast.unparse(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise FormulaError(
            f"{code!r} is not a valid expression. Write it as Python, with backticks around a "
            "column name that has spaces or symbols."
        ) from None
    if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
        raise FormulaError(f"In {code!r}, ^ is not a power. Write {code.replace('^', '**')}.")
    return tree, quoted


def normalise(code: str) -> str:
    """One spelling for an expression, as formulaic names it."""
    tree, quoted = parse_python(code)
    return _restored(ast.unparse(tree), quoted)


def _restored(source: str, quoted: dict[str, str]) -> str:
    return re.sub(r"_quoted\d+_", lambda m: quoted.get(m.group(), m.group()), source)


class _ColumnFinder(ast.NodeTransformer):
    def __init__(self, quoted: dict[str, str], known: Container[str]) -> None:
        self._quoted, self._known = quoted, known
        self.columns: dict[str, str] = {}
        self.unknown: list[str] = []

    def _column(self, name: str) -> ast.Name:
        alias = next((a for a, column in self.columns.items() if column == name), None)
        alias = alias or f"_column{len(self.columns)}_"
        self.columns[alias] = name
        return ast.Name(alias, ast.Load())

    def visit_Name(self, node: ast.Name) -> ast.AST:
        name = self._quoted.get(node.id, node.id).strip("`")
        if name in self._known or node.id in self._quoted:
            return self._column(name)
        self.unknown.append(name)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        # R's dotted names, such as home.wins or yield.scaled.
        dotted = _restored(ast.unparse(node), self._quoted)
        return self._column(dotted) if dotted in self._known else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = node.func
        if not isinstance(function, ast.Name):
            return self.generic_visit(node)
        if function.id == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self._column(str(node.args[0].value))
        # A column called `scale` must not hide the function.
        node.func = ast.Constant(None)
        self.generic_visit(node)
        node.func = function
        return node
