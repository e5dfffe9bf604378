"""Forecasting matches from fits to others, each by the model's own estimator."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from loglin.contests.declaration import Declaration
from loglin.contests.items import side_names
from loglin.contests.lineups import Lineups, covariates_of
from loglin.contests.matches import Matches
from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.errors import DataError
from loglin.fitting.options import Options
from loglin.fitting.parameters import read_constraints
from loglin.progress import progress
from loglin.ratings.estimation import estimate
from loglin.ratings.rules import ScheduleError
from loglin.strengths.fitted import Fitted, overall_strengths

Fold = tuple[Array, Array]
SAMPLE = 1000


def backtest(
    model: Declaration,
    table: Table,
    folds: Sequence[Fold],
    forecast: Callable[[Fitted, Table], Array],
    width: int,
) -> Array:
    """`width` numbers for each row, from the fit of the fold that holds it out; or else NaN.

    Args:
        folds: The rows to fit, in order of time, and the rows to forecast.
    """
    found, fitted, refusal = np.full((width, len(table)), np.nan), None, None
    for fitting, testing in progress(folds, "Refitting"):
        try:
            fitted = estimate(model, table.take(fitting), Options(), fitted, tracks=True)
            found[:, testing] = forecast(fitted, table.take(testing))
        except ScheduleError as error:
            refusal = error  # Too few matches may have been played to rate from.
    if refusal and not fitted:
        raise ScheduleError(f"The {model.estimator} estimator can rate no fold. {refusal}")
    return found


def chances(fitted: Fitted, fixtures: Table) -> Array:
    """Outcomes by fixtures; NaN for one with an item or a level that the fit has not seen."""
    with suppress(DataError):
        return fitted.predict(fixtures)
    matches = fitted.matches
    found = np.full((matches.layout.size, len(fixtures)), np.nan)
    known = np.all(_positions(matches, fixtures) >= 0, axis=0) | matches.knows_newcomers
    # Halving finds the fixtures that an unseen level spoils.
    for rows in np.array_split(np.flatnonzero(known), 1 + known.all()):
        if 0 < len(rows) < len(fixtures):
            found[:, rows] = chances(fitted, fixtures.take(rows))
    return found


def leads(fitted: Fitted, fixtures: Table) -> Array:
    """The first side's strength less the second's; NaN for an unseen item, and between groups."""
    at = _positions(fitted.matches, fixtures)
    strength, group = (np.append(v, np.nan)[at] for v in (overall_strengths(fitted), fitted.groups))
    with np.errstate(invalid="ignore"):
        return np.where(group[0] == group[1], strength[0] - strength[1], np.nan)


def _positions(matches: Matches, fixtures: Table) -> Array:
    coded = (side_names(fixtures, side) for side in matches.model.sides)
    return np.array([matches.items.positions(names)[at] for at, names in coded])


def refuse_hindsight(matches: Matches, name: object, values: Array | None = None) -> None:
    """In a list of winners and losers, a model that tells the sides apart is told the result."""
    never_won = ~np.any(matches.observed.wins() > 0, axis=1)
    if never_won.sum() == 1 and not _is_even_handed(matches, values):
        raise DataError(
            f"The {matches.model.sides[int(never_won.argmax())]!r} side never wins, so the order "
            f"of the sides gives the result away, and {name!r} depends on that order. Drop its "
            "advantage or other one-sided terms, or list the sides as they were before the match."
        )


def _is_even_handed(matches: Matches, values: Array | None) -> bool:
    """Whether swapping the sides, perhaps with the signs of covariates, swaps their points."""
    if values is None:
        fixed = read_constraints(matches.compiled.names, matches.model.constrain)[0]
        values = np.where(
            np.isnan(fixed), np.random.default_rng(0).uniform(0.1, 0.5, len(fixed)), fixed
        )
    inputs = matches.inputs.take(slice(None, None, matches.inputs.rows // SAMPLE + 1))
    lineups, covariates = Lineups.of(inputs), covariates_of(inputs)
    negated = {key: -v if v.min() < 0 < v.max() else v for key, v in covariates.items()}

    def points(sides: Lineups, columns: dict[str, Array]) -> Array:
        with np.errstate(all="ignore"):
            eta = matches.predictor(sides.seated(inputs, columns)).at(values)[0]
            return matches.response.expected_points(matches.response.means(eta))

    listed = points(lineups, covariates)
    mirrors = (points(lineups.swapped(), columns)[::-1] for columns in (covariates, negated))
    return any(np.allclose(listed, mirror, equal_nan=True) for mirror in mirrors)
