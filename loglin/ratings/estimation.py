"""The one road from a model and its matches to a result."""

from dataclasses import replace

from loglin.contests.cells import Cells
from loglin.contests.declaration import Declaration
from loglin.contests.matches import compile_matches
from loglin.data.table import Table
from loglin.errors import LimitError
from loglin.fitting.options import Options
from loglin.ratings.markov import markov
from loglin.ratings.one_step import one_step
from loglin.ratings.rules import ByRule
from loglin.ratings.tracked import Tracked
from loglin.strengths.fitted import Estimator, Fitted, Maximised

MOST_REFITS = 5000
MOST_REFITTED_MATCHES = 200_000_000
ESTIMATORS: dict[str, Estimator] = {
    "likelihood": Maximised.of,
    "one_step": ByRule(one_step),
    "markov": ByRule(markov),
}


def estimate(
    model: Declaration,
    data: Table | Cells,
    search: Options | None = None,
    like: Fitted | None = None,
    tracks: bool = False,
) -> Fitted:
    """Fit by the model's own estimator.

    Args:
        like: An earlier result. Nothing leaks from it: it only starts a linear model, whose
            optimum is unique.
        tracks: Whether a model that declares a step is tracked, as it is to forecast.
    """
    cells = data if isinstance(data, Cells) else Cells.of(compile_matches(model, data))
    search = search or Options.of(**default_options(model))
    if like and not cells.compiled.tree.nonlinear:
        search = replace(search, start=like.start_for(cells.matches))
    if model.estimator != "likelihood":
        cells.matches.lineups.require_single()
    estimator = Tracked.of if tracks and model.step is not None else ESTIMATORS[model.estimator]
    return estimator(cells, search).after(like) if like else estimator(cells, search)


def default_options(model: Declaration) -> dict[str, str]:
    """The likelihood's own errors would take a match of twice the influence for two matches."""
    has_errors = model.estimator == "likelihood"
    return {"cov": "robust"} if model.influence is not None and has_errors else {}


def limit_refits(fits: int, matches: int, cure: str) -> None:
    if fits > MOST_REFITS or fits * matches > MOST_REFITTED_MATCHES:
        raise LimitError(
            f"This needs {fits:,} fits of {matches:,} matches; the limits are {MOST_REFITS:,} fits "
            f"and {MOST_REFITTED_MATCHES:,} matches in all. {cure}"
        )
