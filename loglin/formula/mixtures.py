"""Probabilities that mix others, as a lapse rate does, and so keep to their range by their form."""

from loglin.formula.calculus import affine_nodes, is_positive, log_of
from loglin.formula.equations import Datum
from loglin.formula.expressions import ONE, ZERO, Expr, apply, nodes_of, substitute, symbol

MOST_CHANCES = 6


def with_expits(mean: Expr) -> Expr:
    """With each share such as a / (a + b) or 1 / (1 + b) written as the chance that it is."""
    shares = {}
    for node in nodes_of(mean):
        if node.op == "/" and node.args[1].op == "+" and all(map(_has_log, node.args[1].args)):
            top, parts = node.args[0], node.args[1].args
            if (own := top if top in parts else ONE) in parts:
                odds = _log_of_size(own) - _log_of_size(parts[parts[0] is own])
                shares[node] = apply("expit", odds) * (ONE if own is top else top)
    return substitute(mean, shares) if shares else mean


def _has_log(node: Expr) -> bool:
    """Wherever it has a value, as a power that is estimated needs a base of at least 0."""
    if node.op in ("*", "/"):
        return all(map(_has_log, node.args))
    return is_positive(node) or (node.op == "^" and node.args[1].op != "number")


def _log_of_size(node: Expr) -> Expr:
    return node.args[1] * log_of(node.args[0]) if node.op == "^" else log_of(node)


def logit_of(mean: Expr) -> Expr | None:
    """With every digit of both tails, if it is a mixture of chances and of numbers from 0 to 1."""
    chances = _outermost_chances(mean)
    if not 0 < len(chances) <= MOST_CHANCES:
        return None
    marks = {chance: symbol(("chance", k)) for k, chance in enumerate(chances)}
    opposites = {ONE - own: ONE - mark for own, mark in marks.items()}
    mixture = substitute(mean, opposites | marks)
    if not all(mixture in affine_nodes(mixture, mark.leaves) for mark in marks.values()):
        return None
    sides = _expanded(mixture, [(mark, chance) for chance, mark in marks.items()])
    return sides and log_of(sides[0]) - log_of(sides[1])


def _expanded(mixture: Expr, chances: list[tuple[Expr, Expr]]) -> tuple[Expr, Expr] | None:
    """It and its complement as sums in which nothing cancels, by each chance's two cases."""
    if not chances:
        return (
            (mixture, ONE - mixture) if mixture.op == "number" and 0 <= mixture.value <= 1 else None
        )
    (mark, chance), *others = chances
    then, otherwise = (_expanded(substitute(mixture, {mark: own}), others) for own in (ONE, ZERO))
    if then is None or otherwise is None or then == otherwise:
        return then and otherwise
    rest = -apply("expm1", log_of(chance)) if chance.op in ("exp", "^") else ONE - chance
    return then[0] * chance + otherwise[0] * rest, then[1] * chance + otherwise[1] * rest


def _outermost_chances(mean: Expr) -> list[Expr]:
    chances = [node for node in nodes_of(mean) if _is_chance(node)]
    inside = set(nodes_of(*(arg for chance in chances for arg in chance.args)))
    kept: list[Expr] = []
    for chance in chances:
        kept += [chance] * (chance not in inside and ONE - chance not in kept)
    return kept


def _is_chance(node: Expr) -> bool:
    if node.op == "^" and node.args[0].op == "+" and ONE in node.args[0].args:
        return is_positive(node.args[0]) and _is_falling(node.args[1])
    return node.op in ("expit", "Phi") or (node.op == "exp" and _is_falling(node.args[0]))


def _is_falling(node: Expr) -> bool:
    """Whether it is at most 0, given data such as doses and times, which are not."""
    if node.op in ("*", "/"):
        return any(_is_falling(x) and _is_size(y) for x, y in (node.args, node.args[::-1]))
    return node.value < 0 if node.op == "number" else node.op == "neg" and _is_size(node.args[0])


def _is_size(node: Expr) -> bool:
    if node.op in ("*", "/"):
        return all(map(_is_size, node.args))
    return _has_log(node) or (node.op == "symbol" and isinstance(node.value, Datum))
