"""A model's lines, typeset."""

import re

from loglin.formula.arithmetic import BINDING, TIGHTEST, operands, parse_arithmetic
from loglin.formula.expressions import TRUTHS, Expr
from loglin.formula.statements import CHANCES, Statement, parse_statements
from loglin.reports.latex import latex_text

GREEK = [
    "alpha",
    "beta",
    "gamma",
    "delta",
    "epsilon",
    "zeta",
    "eta",
    "theta",
    "iota",
    "kappa",
    "lambda",
    "mu",
    "nu",
    "xi",
    "pi",
    "rho",
    "sigma",
    "tau",
    "phi",
    "chi",
    "psi",
    "omega",
    "Gamma",
    "Delta",
    "Theta",
    "Lambda",
    "Pi",
    "Sigma",
    "Phi",
    "Psi",
    "Omega",
]
SIGNS = {"*": r"\,", "==": "=", "!=": r"\ne", "<=": r"\le", ">=": r"\ge", "%": r"\bmod"}
SIGNS |= {"and": r"\text{ and }", "or": r"\text{ or }"}
SHAPES = {
    "sqrt": r"\sqrt{{{}}}",
    "abs": r"\left|{}\right|",
    "floor": r"\left\lfloor {}\right\rfloor",
    "choose": r"\binom{{{}}}{{{}}}",
    "sum": r"\sum_{{{1} = {2}}}^{{{3}}} {0}",
    "where": r"\begin{{cases}} {1} & \text{{if }} {0} \\ {2} & \text{{otherwise}} \end{{cases}}",
}
BRACKETS = r"\left({}\right)"


def typeset(text: str) -> str:
    lines: dict[tuple[int, str], list[Statement]] = {}
    for statement in parse_statements(text):
        lines.setdefault((statement.line, statement.text), []).append(statement)
    rows = [", ".join(map(_left, own)) + _right(own[0]) for own in lines.values()]
    return "\\begin{align*}\n" + " \\\\\n".join(rows) + "\n\\end{align*}"


def _left(statement: Statement) -> str:
    if statement.scale in CHANCES:
        label = rf" = \text{{{latex_text(str(statement.word[0]))}}}" if statement.word else ""
        return f"P({_name(str(statement.name))}{label})"
    if statement.name is None and statement.sign == "~":
        return rf"\text{{{latex_text(statement.left)}}}"
    return _shown(parse_arithmetic(statement.left))


def _right(statement: Statement) -> str:
    if statement.sign == "~":
        return rf" &\sim \text{{{latex_text(statement.right)}}}"
    if statement.right == "rest":
        return r" &= 1 - \text{the others}"
    sign = r"\propto" if statement.scale == "weight" else "="
    return f" &{sign} {_number(statement.tree)}"


def _name(name: str, command: str = "mathrm") -> str:
    """As papers set them: `lam` is lambda, and `b1` and `tau_2` have subscripts."""
    if (found := re.fullmatch(r"([A-Za-z]+)_?(\d+)", name)) and _name(found[1])[1:5] != "math":
        return f"{{{_name(found[1])}_{{{found[2]}}}}}"
    if name in (*GREEK, "lam"):
        return r"\lambda" if name == "lam" else f"\\{name}"
    if re.fullmatch("[A-Za-z]", name):
        return name
    return (
        f"\\{command}{{{name}}}"
        if re.fullmatch("[A-Za-z0-9]+", name)
        else rf"\text{{{latex_text(name)}}}"
    )


def _number(node: Expr) -> str:
    """A comparison that stands for 0 or 1 is an indicator."""
    return rf"\mathbf{{1}}\left[{_shown(node)}\right]" if node.op in TRUTHS else _shown(node)


def _shown(node: Expr) -> str:
    match node.op:
        case "number":
            return re.sub(
                r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", repr(node.value).removesuffix(".0")
            )
        case "text":
            return rf"\text{{{latex_text(node.value)}}}"
        case "name":
            return _name(node.value)
        case "index":
            return "{}_{{{}}}".format(*map(_name, node.value))
        case "call":
            return _call(node)
        case "/" | "//":
            fraction = r"\frac{{{}}}{{{}}}".format(*map(_number, node.args))
            return fraction if node.op == "/" else SHAPES["floor"].format(fraction)
        case "^":
            base = _number(node.args[0])
            is_loose = BINDING.get(node.args[0].op, TIGHTEST) < TIGHTEST or " " in base
            return f"{BRACKETS.format(base) if is_loose else base}^{{{_number(node.args[1])}}}"
    if node.op in ("and", "or", "not"):
        parts = operands(node, _shown, BRACKETS)
    else:
        # An indicator needs no brackets, and a sum or a case does.
        args = (Expr("name", (), (a,)) if a.op in TRUTHS else a for a in node.args)
        parts = operands(Expr(node.op, tuple(args)), _operand, BRACKETS)
    if len(parts) == 1:
        return ("-" if node.op == "neg" else r"\text{not }") + parts[0]
    sign = r"\times" if node.op == "*" and parts[1][0].isdigit() else SIGNS.get(node.op, node.op)
    return f" {sign} ".join(parts)


def _operand(node: Expr) -> str:
    if node.op == "name" and isinstance(node.value, tuple):
        return _number(node.value[0])
    is_open = node.op == "call" and node.value[0] in ("sum", "where")
    return BRACKETS.format(_shown(node)) if is_open else _shown(node)


def _call(node: Expr) -> str:
    (name, keys), args = node.value, list(map(_number, node.args))
    if name in SHAPES:
        if name == "where":
            args[0] = _shown(node.args[0])
        if name == "sum" and node.args[0].op in ("+", "-"):
            args[0] = BRACKETS.format(args[0])
        return SHAPES[name].format(*args)
    for at, key in enumerate(keys, start=len(args) - len(keys)):
        args[at] = f"{_name(key)} = {args[at]}"
    return _name({"mean": "E"}.get(name, name), "operatorname") + BRACKETS.format(", ".join(args))
