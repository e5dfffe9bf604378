"""Fitting a model again to slightly different matches."""

from dataclasses import replace

from loglin.comparison.cells import Cells
from loglin.comparison.declaration import Declaration
from loglin.comparison.fitted import Fitted
from loglin.comparison.matches import Matches, compile_matches
from loglin.errors import LimitError
from loglin.formula.search import Search
from loglin.formula.table import Table

MOST_REFITS = 5000
MOST_REFITTED_MATCHES = 200_000_000


def fit_table(model: Declaration, table: Table, like: Fitted | None = None) -> Fitted:
    """Nothing leaks from `like`: it only starts a linear model, whose optimum is unique."""
    matches = compile_matches(model, table)
    start = _start(like, matches) if like and like.result.solution.problem.is_linear else None
    return Fitted.of(Cells.of(matches), Search(start=start))


def refit(fitted: Fitted, matches: Matches) -> Fitted:
    """Search as the first fit did, and from its estimates, so as to find the same optimum."""
    start = _start(fitted, matches)
    search = replace(fitted.result.task.search, start=start, cov=None, cluster=None)
    return Fitted.of(Cells.of(matches), search)


def _start(fitted: Fitted, matches: Matches) -> list[float | None] | None:
    solution = fitted.result.solution
    if not solution.is_a_good_start:
        return None
    earlier = dict(zip(fitted.estimates.names, solution.coefficients, strict=True))
    return [earlier.get(name) for name in matches.compiled.names]


def limit_refits(fits: int, matches: int, cure: str) -> None:
    if fits > MOST_REFITS or fits * matches > MOST_REFITTED_MATCHES:
        raise LimitError(
            f"This needs {fits:,} fits of {matches:,} matches; the limits are {MOST_REFITS:,} fits "
            f"and {MOST_REFITTED_MATCHES:,} matches in all. {cure}"
        )
