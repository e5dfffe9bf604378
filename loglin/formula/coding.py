"""Which factors of each term lose a level, so that no term repeats one of lower order.

The rule is that of patsy and formulaic: a term is the union of pieces, in each of which some of
its factors appear reduced and the others not at all, and it keeps the pieces not yet spanned.
"""

from collections.abc import Sequence
from itertools import combinations

from loglin.errors import LimitError
from loglin.formula.factors import Coded, Factor

HIGHEST_ORDER = 10
Piece = dict[Factor, bool]


def code_term(factors: Sequence[Factor], spanned: set[frozenset[Factor]]) -> list[list[Coded]]:
    """The products that make up what the term adds to `spanned`, which is updated."""
    optional = [factor for factor in factors if factor.spans_intercept]
    if len(optional) > HIGHEST_ORDER:
        raise LimitError(f"An interaction has over {HIGHEST_ORDER} factors. Combine them first.")
    always = dict.fromkeys((f for f in factors if not f.spans_intercept), False)
    pieces: list[Piece] = []
    for size in range(len(optional) + 1):
        for chosen in combinations(optional, size):
            piece = always | dict.fromkeys(chosen, True)
            if frozenset(piece) not in spanned:
                spanned.add(frozenset(piece))
                _absorb(piece, pieces)
    return [[(f, piece[f]) for f in factors if f in piece] for piece in pieces]


def _absorb(piece: Piece, pieces: list[Piece]) -> None:
    """A piece with a reduced factor, and the same piece without it, make one with it in full."""
    for other in pieces:
        extra = piece.items() - other.items()
        if len(piece) == len(other) + 1 and len(extra) == 1:
            factor, reduced = extra.pop()
            if reduced:
                pieces.remove(other)
                return _absorb(piece | {factor: False}, pieces)
    pieces.append(piece)
