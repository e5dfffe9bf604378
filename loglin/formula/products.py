"""Products of two predictors, whether they are written as `Mult` or in equations."""

from collections.abc import Iterator
from dataclasses import replace

from loglin.formula.calculus import affine_nodes
from loglin.formula.expressions import Expr, nodes_of, substitute, symbol
from loglin.formula.nonlinear import Product
from loglin.formula.tree import Linear, Nonlinear, Sum
from loglin.formula.written import LABEL, Written


def is_plain_product(term: Nonlinear) -> bool:
    """Whether it has two factors, each of which stays within the span of its own design."""
    is_pair = isinstance(term.function, Product) and len(term.arguments) == 2
    return is_pair and all(not own.nonlinear or _is_by_level(own) for own in term.arguments)


def _is_by_level(tree: Sum) -> bool:
    first, *others = (term for term in tree.walk() if not isinstance(term, Nonlinear))
    if others or not isinstance(first, Linear):
        return False
    return not any(own.is_numeric for own, _ in first.factors)


def nonlinear_parts(tree: Sum) -> Iterator[Nonlinear]:
    """Its nonlinear terms. Equations give their plain products, and then the other arguments."""
    for term in tree.nonlinear:
        if not isinstance(written := term.function, Written):
            yield term
            continue
        arguments = dict(zip(written.keys, term.arguments, strict=True))
        for factors in _products(written, arguments):
            keys = [[key for key in written.roles if key in own.leaves] for own in factors]
            sides = (Sum(tuple(t for key in own for t in arguments[key].terms)) for own in keys)
            yield Nonlinear(LABEL, Product(), tuple(sides))
            arguments = {key: own for key, own in arguments.items() if key not in keys[0] + keys[1]}
        yield replace(term, arguments=tuple(arguments.values()))


def _products(written: Written, arguments: dict[object, Sum]) -> list[tuple[Expr, ...]]:
    """The factors of those whose parameters have no other use."""
    unknowns = frozenset(written.roles)
    affine = affine_nodes(written.root, unknowns)

    def names(node: Expr) -> set[str]:
        return {written.roles[key].name for key in node.leaves & unknowns}

    def is_plain(node: Expr) -> bool:
        if node.op == "exp" and names(node) and node.args[0].op == "symbol":
            return _is_by_level(arguments[node.args[0].value])
        return node in affine and bool(names(node))

    return [
        node.args
        for node in nodes_of(written.root)
        if node.op == "*"
        and all(map(is_plain, node.args))
        and not names(node) & names(substitute(written.root, {node: symbol(LABEL)}))
    ]
