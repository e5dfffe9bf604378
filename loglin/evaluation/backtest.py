"""Forecasting matches from fits to others, each by the model's own estimator."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from loglin.contests.declaration import Declaration
from loglin.contests.lineups import Lineups, covariates_of
from loglin.contests.matches import Matches
from loglin.data.table import Table
from loglin.data.times import read_times
from loglin.engine.arrays import Array
from loglin.errors import DataError, ModelError
from loglin.evaluation.seasons import levels_of
from loglin.fitting.options import Options
from loglin.fitting.parameters import read_constraints
from loglin.progress import progress
from loglin.ratings.estimation import estimate, limit_refits
from loglin.ratings.rules import ScheduleError
from loglin.strengths.fitted import Fitted, overall_strengths

Fold = tuple[Array, Array]
SAMPLE = 1000
COPIES = "(copies)"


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
            fitted = estimate(
                model, _as_of_then(model, table, fitting), Options(), fitted, tracks=True
            )
            found[:, testing] = forecast(fitted, table.take(testing))
        except ScheduleError as error:
            refusal = error  # Too few matches may have been played to rate from.
    if refusal and not fitted:
        raise ScheduleError(f"The {model.estimator} estimator can rate no fold. {refusal}")
    return found


def _as_of_then(model: Declaration, table: Table, rows: Array) -> Table:
    """Some rows, without the decay since the last of them, which would favour any prior."""
    past = table.take(rows)
    if model.influence is None or model.step is not None:
        return past
    influence = past.weights(model.influence)
    top = min(np.nanmax(table.weights(model.influence)), 1)
    if not 0 < influence.max() < top:
        return past
    lifted = {table.source(model.influence): influence * top / influence.max()}
    return replace(past, frame=past.frame.assign(**lifted))


def chances(fitted: Fitted, fixtures: Table) -> Array:
    """Outcomes by fixtures; NaN for one with an item or a level that the fit has not seen."""
    matches = fitted.matches
    found, known = (
        np.full((matches.layout.size, len(fixtures)), np.nan),
        matches.are_known(fixtures),
    )
    with suppress(DataError):
        if known.all():
            return fitted.predict(fixtures)
    # Halving finds the fixtures that an unseen level spoils.
    for rows in np.array_split(np.flatnonzero(known), 1 + known.all()):
        if 0 < len(rows) < len(fixtures):
            found[:, rows] = chances(fitted, fixtures.take(rows))
    return found


def leads(fitted: Fitted, fixtures: Table) -> Array:
    """The first side's strength less the second's; NaN for an unseen item, and between groups."""
    fitted.matches.lineups.require_single()
    at = fitted.matches.positions(fixtures)
    strength, group = (np.append(v, np.nan)[at] for v in (overall_strengths(fitted), fitted.groups))
    with np.errstate(invalid="ignore"):
        return np.where(group[0] == group[1], strength[0] - strength[1], np.nan)


def winless_side(matches: Matches) -> str | None:
    """The side that never wins, if there is one, as in a list of winners and losers."""
    never_won = ~np.any(matches.observed.wins() > 0, axis=1)
    return str(matches.model.sides[int(never_won.argmax())]) if never_won.sum() == 1 else None


def refuse_hindsight(matches: Matches, name: object, values: Array | None = None) -> None:
    """In a list of winners and losers, a model that tells the sides apart is told the result."""
    if (side := winless_side(matches)) and not _is_even_handed(matches, values):
        raise DataError(
            f"The {side!r} side never wins, so the order "
            f"of the sides gives the result away, and {name!r} depends on that order. Drop its "
            "advantage or other one-sided terms, or list the sides as they were before the match."
        )


def _is_even_handed(matches: Matches, values: Array | None) -> bool:
    """Whether swapping the sides, perhaps with the signs of covariates, swaps their points."""
    if values is None:
        fixed = read_constraints(matches.compiled.names, matches.model.constrain)[0]
        arbitrary = np.random.default_rng(0).uniform(0.1, 0.5, len(fixed))
        values = np.where(np.isnan(fixed), arbitrary, fixed)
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


@dataclass(frozen=True, eq=False)
class Pieces:
    """Rows of like matches, which a fold holds out together.

    Attributes:
        table: With a column `COPIES` of how many matches each piece has, if not one.
        row: The row of the data that each came from.
        fold: Each one's fold, if matches were dealt to folds singly.
    """

    table: Table
    row: Array
    fold: Array | None = None

    @classmethod
    def of(cls, table: Table, models: Sequence[Declaration]) -> "Pieces":
        """A piece for each row or, if the rows count their outcomes, for each outcome of a row."""
        weights = models[0].weights
        copies = np.ones(len(table)) if weights is None else table.weights(weights)
        names, *others = (_count_columns(model) for model in models)
        if not names or any(set(other) != set(names) for other in others):
            rows = cls(table, np.arange(len(table)))
            return rows if weights is None else rows._with({COPIES: copies})
        counts = np.column_stack([table.numbers(name) for name in names])
        row, outcome = np.nonzero(counts)
        marks = {table.source(name): 1.0 * (outcome == k) for k, name in enumerate(names)}
        return cls(table.take(row), row)._with(marks | {COPIES: copies[row] * counts[row, outcome]})

    @property
    def copies(self) -> Array:
        return self.table.numbers(COPIES) if COPIES in self.table else np.ones(len(self.row))

    def _with(self, columns: dict[str, Array]) -> "Pieces":
        return replace(self, table=replace(self.table, frame=self.table.frame.assign(**columns)))

    def dealt(self, folds: int, rng: np.random.Generator) -> "Pieces":
        """Each match to a random fold: without all its wins, a pairing would look one-sided."""
        if (self.copies <= 1).all():
            return self
        limit_refits(folds, len(self.row), "Use fewer folds.")
        left, part = np.divmod(self.copies, 1)
        takes_part, found = rng.integers(folds, size=len(left)), []
        for k in range(folds):
            drawn = rng.binomial(left.astype(np.int64), 1 / (folds - k))
            left, amount = left - drawn, drawn + part * (takes_part == k)
            own = np.flatnonzero(amount)
            found.append((own, np.full(len(own), k), amount[own]))
        piece, fold, amount = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(piece, kind="stable")
        pieces = Pieces(self.table.take(piece[order]), self.row[piece[order]], fold[order])
        return pieces._with({COPIES: amount[order]})


def _count_columns(model: Declaration) -> list[str]:
    blocks = model.layout.blocks
    return list(blocks[0].columns) if len(blocks) == 1 and blocks[0].is_counted else []


@dataclass(frozen=True)
class Folding:
    """The options of `cross_validate` that say what is held out."""

    folds: int
    rolling: bool | str
    burn_in: float
    by: str | None
    seed: int
    dayfirst: bool | None

    def __post_init__(self) -> None:
        least = 1 if self.rolling else 2
        if not isinstance(self.folds, Integral) or self.folds < least:
            raise ModelError(
                f"folds is {self.folds!r}, but must be a whole number from {least} up."
            )
        if not isinstance(self.burn_in, Real) or not 0 < float(self.burn_in) < 1:
            raise ModelError(f"burn_in is {self.burn_in!r}, but must be a share between 0 and 1.")

    def divide(self, pieces: Pieces) -> tuple[Pieces, list[Fold]]:
        """The pieces to fit and those to forecast, for each fold of each level of `by`."""
        rng = np.random.default_rng(self.seed)
        if not self.rolling:
            pieces = pieces.dealt(min(self.folds, int(np.ceil(pieces.copies.sum()))), rng)
        limit_refits(min(self.folds, len(pieces.row)), len(pieces.row), "Use fewer folds.")
        return pieces, list(self._splits(pieces, rng))

    def _splits(self, pieces: Pieces, rng: np.random.Generator) -> Iterator[Fold]:
        table, times = pieces.table, pieces.row
        if isinstance(self.rolling, str):
            times = read_times(table, self.rolling, self.dayfirst)
        level = np.zeros(len(table), int) if self.by is None else levels_of(table, self.by)[0]
        for code in range(level.max() + 1):
            rows = np.flatnonzero(level == code)
            if self.rolling:
                rows = rows[np.argsort(times[rows], kind="stable")]
                fold = self._by_time(times[rows], pieces.copies[rows])
            elif pieces.fold is None:
                fold = rng.permutation(len(rows)) % self.folds
            else:
                fold = pieces.fold[rows]
            for k in np.unique(fold[fold >= 0]):
                known = fold < k if self.rolling else fold != k
                if known.any():
                    yield rows[known], rows[fold == k]

    def _by_time(self, times: Array, copies: Array) -> Array:
        """Matches at one time share a fold, so none is forecast from another."""
        counts = np.r_[0, np.cumsum(np.maximum(copies, 1))]
        earlier, total = counts[np.searchsorted(times, times)], counts[-1]
        start = np.ceil(self.burn_in * total)
        return (earlier - start) * min(self.folds, total) // max(total - start, 1)
