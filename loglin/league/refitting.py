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


def fit_table(model: Declaration, table: Table) -> Fitted:
    return Fitted.of(Cells.of(compile_matches(model, table)), Search())


def refit(fitted: Fitted, matches: Matches) -> Fitted:
    """Search as the first fit did. A nonlinear model starts there, to find the same optimum."""
    solution, start = fitted.result.solution, None
    is_finite = not (solution.has_dropped_cells or solution.faded.any())
    if is_finite and not solution.problem.is_linear:
        earlier = dict(zip(fitted.estimates.names, solution.coefficients, strict=True))
        start = {name: earlier[name] for name in matches.compiled.names if name in earlier}
    search = replace(fitted.result.task.search, start=start, cov=None, cluster=None)
    return Fitted.of(Cells.of(matches), search)


def limit_refits(fits: int, matches: int, cure: str) -> None:
    if fits > MOST_REFITS or fits * matches > MOST_REFITTED_MATCHES:
        raise LimitError(
            f"This needs {fits:,} fits of {matches:,} matches; the limits are {MOST_REFITS:,} fits "
            f"and {MOST_REFITTED_MATCHES:,} matches in all. {cure}"
        )
