"""How the blocks of a match go together, which the fit leaves out and joint forecasts need.

An ending's probability is its factor, which all matches share, times a multiplier for each of its
outcomes, which iterative proportional fitting sets to keep the match's own block probabilities.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, linear_sum_assignment, minimize
from scipy.spatial.distance import cdist

from loglin.contests.cells import BATCH_CELLS, Cells
from loglin.contests.layout import Layout
from loglin.contests.lineups import Lineups, covariates_of
from loglin.contests.responses import draw_outcomes
from loglin.engine.arrays import Array, ratio, unit_rows
from loglin.errors import LimitError, ModelError
from loglin.league.endings import Endings
from loglin.strengths.fitted import Fitted

MOST_LOG_FACTOR = 12
MOST_ENDINGS = 1000
MOST_FITTED_CELLS = 100_000
MOST_SWEEPS = 500
TOLERANCE, CALIBRATION_TOLERANCE = 1e-12, 1e-7
# Stopping early costs a draw about this share of the association, and nothing of the margins.
DRAW_TOLERANCE, MOST_DRAW_SWEEPS = 0.005, 30
TINY = 1e-100
PROBES = 200
_FOUND: WeakKeyDictionary[Fitted, "Association | None"] = WeakKeyDictionary()


def ending_probabilities(fitted: Fitted, endings: Endings, forecasts: Array) -> Array:
    """Endings by fixtures, with each block's own probabilities and the fitted association."""
    association = Association.of(fitted)
    return association.probabilities(forecasts) if association else endings.probabilities(forecasts)


def draw_endings(fitted: Fitted, forecasts: Array, rng: np.random.Generator) -> Array:
    """As `draw_outcomes`, but with the blocks associated as they were in the fitted matches."""
    draw = association.draw if (association := Association.of(fitted)) else draw_outcomes
    return draw(fitted.matches.layout, forecasts, rng)


@dataclass(frozen=True, eq=False)
class Association:
    """A factor for each ending.

    Margins and multipliers are lists with an array for each block, as outcomes by fixtures. That
    of a conditional block has a last row for its not arising.
    """

    endings: Endings
    factors: Array

    @classmethod
    def of(cls, fitted: Fitted) -> "Association | None":
        """None where blocks have no room for association, or the matches don't show it."""
        if fitted not in _FOUND:
            _FOUND[fitted] = cls._estimated(fitted)
        return _FOUND[fitted]

    @classmethod
    def _estimated(cls, fitted: Fitted) -> "Association | None":
        matches, cells, blocks = fitted.matches, fitted.cells, fitted.matches.layout.blocks
        if len(blocks) < 2 or any(block.is_counted for block in blocks):
            return None
        try:
            cells.require_matches("Association")
            endings = Endings.of(matches.layout)
        except (LimitError, ModelError):
            return None
        if len(endings) > MOST_ENDINGS or np.linalg.matrix_rank(endings.includes) == len(endings):
            return None
        chosen, most = np.arange(cells.inputs.rows), max(MOST_FITTED_CELLS // len(endings), 1000)
        if len(chosen) > most:
            chosen = np.sort(np.random.default_rng(0).choice(chosen, most, replace=False))
        forecasts = fitted.forecast(cells.inputs.take(chosen))
        chances = endings.probabilities(forecasts)
        counts = _count_endings(cells, endings, chosen) * (chances > 0)
        usable = counts.any(axis=0) & np.isfinite(chances).all(axis=0)
        if not usable.any():
            return None
        counts, mirror = counts[:, usable], mirror_endings(fitted, endings)
        forecasts = _calibrated(endings, counts, forecasts[:, usable], mirror)
        return cls._likeliest(endings, counts, forecasts, mirror)

    @classmethod
    def _likeliest(
        cls, endings: Endings, counts: Array, forecasts: Array, mirror: Array
    ) -> "Association":
        """By penalised likelihood, from endings by pairings, with equal factors for mirror images.

        Each factor has Jeffreys's prior for an odds, half a win and half a loss, which keeps an
        unseen ending possible and has no scale to choose.

        Matching expected counts to observed ones would be simpler. But margins that fit badly can
        put those out of reach, and the factors then run off to 0 and infinity.
        """
        margins, includes = _margins(endings.layout, forecasts), endings.includes
        multipliers, totals = list(margins), counts.T @ includes
        # In these units the optimiser sees about the same curvature in every direction.
        unit = (counts.sum(axis=1) + counts[mirror].sum(axis=1) + 1) ** -0.5

        def loss(point: Array) -> tuple[float, Array]:
            logs = unit * (point + point[mirror]) / 2
            association = cls(endings, np.exp(logs))
            association._scale(multipliers, margins, TOLERANCE, MOST_SWEEPS)
            table = association._table(multipliers)
            # The multipliers move to hold the margins, which takes their part out of the score.
            gram = includes.T * table.T[:, None] @ includes
            gram += np.eye(len(includes.T)) * (1e-10 * gram + TINY)
            held = table * (includes @ np.linalg.solve(gram, totals[:, :, None])[:, :, 0].T)
            slope = np.tanh(logs / 2) / 2 - (counts - held).sum(axis=1)
            value = np.log(np.cosh(logs / 2)).sum() - (counts * np.log(table + TINY)).sum()
            return value, unit * (slope + slope[mirror]) / 2

        bounds = Bounds(-MOST_LOG_FACTOR / unit, MOST_LOG_FACTOR / unit)
        options = {"ftol": 1e-11, "maxfun": 200, "maxcor": 30}
        best = minimize(
            loss, 0 * unit, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
        return cls(endings, np.exp(unit * (best + best[mirror]) / 2))

    def probabilities(self, forecasts: Array) -> Array:
        """Endings by fixtures. Where a block is undetermined, they are those of independence."""
        table = self._table(self._within(forecasts, TOLERANCE, MOST_SWEEPS)[0])
        rest = self.endings.probabilities(self._unplaced(table, forecasts))
        table += rest * (1 - table.sum(axis=0)).clip(0)
        return np.where(np.isnan(table), self.endings.probabilities(forecasts), table)

    def draw(self, layout: Layout, weights: Array, rng: np.random.Generator) -> Array:
        """As `draw_outcomes`: the weights of a block need not add up to 1."""
        parts = np.array_split(weights, weights.size // BATCH_CELLS + 1, axis=1)
        return np.hstack([self._draw(_by_block(self.endings, part), rng) for part in parts])

    def _draw(self, forecasts: Array, rng: np.random.Generator) -> Array:
        """The first block and then the others together, which spares a table of all endings."""
        multipliers, placed = self._within(forecasts, DRAW_TOLERANCE, MOST_DRAW_SWEEPS, PROBES)
        (others, ending), factors = self.endings.two_way[0], self._two_way[0]
        first = _category(placed, rng.random(placed.shape[1:]))
        given = factors.take(first, axis=1, mode="clip") * _product(multipliers[1:], others)
        second = _category(given, rng.random(len(first)) * given.sum(axis=0))
        drawn = ending.take(first * len(others) + second, mode="clip")
        rows, rest = self.endings.rows.T.take(drawn, axis=1), np.flatnonzero(first == len(placed))
        table = self._table([own[:, rest] for own in multipliers])
        unplaced = self._unplaced(table, forecasts[:, rest])
        rows[:, rest] = draw_outcomes(self.endings.layout, unplaced, rng)
        return rows

    def _within(
        self, forecasts: Array, tolerance: float, sweeps: int, probes: int | None = None
    ) -> tuple[list[Array], Array]:
        """The multipliers and first margin of a table close to the margins, and nowhere above.

        Sharing out the rest independently then makes them exact, however far the sweeps got.
        """
        margins = _margins(self.endings.layout, forecasts)
        multipliers = list(margins)
        self._scale(multipliers, margins, tolerance, sweeps, probes)
        for k in reversed(range(len(margins) - 1)):
            per_unit = self._per_unit(k, multipliers)
            multipliers[k] = np.minimum(multipliers[k], margins[k] / per_unit)
        return multipliers, multipliers[0] * per_unit

    def _unplaced(self, table: Array, forecasts: Array) -> Array:
        """Each block's probabilities within what the table leaves over."""
        rest = self.endings.layout.unconditional(forecasts) - self.endings.includes.T @ table
        # Where only rounding error is left, or a block is undetermined, the forecasts decide.
        return _by_block(self.endings, np.fmax(rest, 0) + TINY * forecasts)

    def _scale(
        self,
        multipliers: list[Array],
        margins: list[Array],
        tolerance: float,
        sweeps: int,
        probes: int | None = None,
    ) -> None:
        """Meet each block's margin in turn, until that hardly moves the fixtures probed, or all."""
        seen = np.s_[:, :: margins[0].shape[1] // probes + 1 if probes else 1]
        for _ in range(sweeps):
            moved = 0.0
            for k, margin in enumerate(margins):
                per_unit = self._per_unit(k, multipliers)
                if k:
                    gaps = np.abs(multipliers[k][seen] * per_unit[seen] - margin[seen])
                    moved += np.fmax(gaps, 0).sum() / 2
                multipliers[k] = np.divide(margin, per_unit, out=per_unit)
            if moved <= tolerance * gaps.shape[1]:
                break

    def _per_unit(self, block: int, multipliers: list[Array]) -> Array:
        """The margin of a block, for multipliers of 1 in it."""
        rest = multipliers[:block] + multipliers[block + 1 :]
        margin = self._two_way[block].T @ _product(rest, self.endings.two_way[block][0])
        margin += TINY
        return margin

    def _table(self, multipliers: list[Array]) -> Array:
        return self.factors[:, None] * _product(multipliers, self.endings.positions)

    @cached_property
    def _two_way(self) -> list[Array]:
        """For each block, the factors as the other blocks' combinations by its outcomes."""
        return [np.append(self.factors, 0)[ending.T] for _, ending in self.endings.two_way]


def _category(chances: Array, points: Array) -> Array:
    """In whose chance each point falls; one past the last if in none, or if they are NaN."""
    found, reached = np.full(len(points), len(chances), np.int16), np.zeros(len(points))
    for row in chances:
        reached += row
        found -= points < reached
    return found.astype(np.intp)


def _calibrated(endings: Endings, counts: Array, forecasts: Array, mirror: Array) -> Array:
    """Tilted to expect each outcome's total, since a fit's shortfall there is not association."""

    def shares(by_pairing: Array) -> Array:
        totals = by_pairing.sum(axis=1, keepdims=True)
        return _by_block(endings, endings.includes.T @ (totals + totals[mirror]))

    observed, sizes = shares(counts), counts.sum(axis=0)
    for _ in range(MOST_SWEEPS):
        expected = shares(endings.probabilities(forecasts) * sizes)
        if np.abs(expected - observed).max() < CALIBRATION_TOLERANCE:
            break
        forecasts = _by_block(endings, forecasts * ratio(observed, expected))
    return forecasts


def _margins(layout: Layout, forecasts: Array) -> list[Array]:
    chances, margins = layout.unconditional(forecasts), dict[str, Array]()
    for block in layout.blocks:
        own = chances[layout.slices[block.name]]
        for name, labels in block.given.items():
            follows = np.subtract(layout.rows(name, labels), layout.slices[name].start)
            own = np.vstack([own, np.delete(margins[name], follows, axis=0).sum(axis=0)])
        margins[block.name] = own
    return list(margins.values())


def _product(multipliers: list[Array], positions: Array) -> Array:
    if len(multipliers) == 1 and len(positions) == len(multipliers[0]):
        return multipliers[0]
    return reduce(np.multiply, (own[at] for own, at in zip(multipliers, positions.T, strict=True)))


def _by_block(endings: Endings, amounts: Array) -> Array:
    """Scaled to add up to 1 in each block."""
    shares = np.empty(amounts.shape)
    for rows in endings.layout.slices.values():
        np.multiply(amounts[rows], ratio(np.ones(1), amounts[rows].sum(axis=0)), out=shares[rows])
    return shares


def _count_endings(cells: Cells, endings: Endings, chosen: Array) -> Array:
    """Endings by the chosen pairings. A match with an unknown block has no share in any ending."""
    matches = cells.matches
    rows = np.flatnonzero(np.isin(cells.pairing, chosen))
    columns = [cells.pairing[rows], *(tally.pattern[rows] for tally in matches.tallies)]
    kinds = pd.Series(matches.per_row(matches.weights)[rows]).groupby(columns).sum()
    pairing, *patterns = kinds.index.to_frame().to_numpy().T
    shares = [
        np.pad(tally.shares, ((0, 1), (0, 0)))[pattern].T
        for tally, pattern in zip(matches.tallies, patterns, strict=True)
    ]
    counts = endings.probabilities(np.vstack(shares)) * kinds.to_numpy()
    return counts @ unit_rows(np.searchsorted(chosen, pairing), len(chosen))


def mirror_endings(fitted: Fitted, endings: Endings) -> Array:
    """Each ending's image, by position; or itself, if the model tells the sides apart."""
    unchanged, images = np.arange(len(endings)), _mirror_outcomes(fitted)
    if images is None:
        return unchanged
    positions = {row.tobytes(): k for k, row in enumerate(endings.includes)}
    mirror = np.array([positions.get(row.tobytes(), -1) for row in endings.includes[:, images]])
    return mirror if (mirror >= 0).all() and (mirror[mirror] == unchanged).all() else unchanged


def _mirror_outcomes(fitted: Fitted) -> Array | None:
    """Forecasts find the images, which may lie in another block, as one side's own bonus does."""
    layout, inputs = fitted.matches.layout, fitted.cells.inputs
    inputs = inputs.take(slice(None, None, inputs.rows // PROBES + 1))
    # Covariates may belong to a side, and would have to swap too. At 0 they favour neither.
    neutral = {key: np.zeros_like(values) for key, values in covariates_of(inputs).items()}
    listed, swapped = (
        layout.unconditional(fitted.forecast(lineups.seated(inputs, neutral)))
        for lineups in (Lineups.of(inputs), Lineups.of(inputs).swapped())
    )
    fits = cdist(np.nan_to_num(listed), np.nan_to_num(swapped), "chebyshev") < 1e-7
    for row, ((block, _), outcome) in enumerate(zip(layout.labels, layout.outcomes, strict=True)):
        if outcome.mirror is not None:
            declared = np.arange(layout.size) == layout.rows(block, [outcome.mirror])
            fits[row] &= declared
            fits[:, row] &= declared
    # Among outcomes that are equally likely, prefer reversed points, and then the outcome itself.
    cost = 4 * (cdist(layout.points, layout.points[:, ::-1]) > 0) - np.eye(layout.size)
    rows, images = linear_sum_assignment(np.where(fits, cost, 10 * layout.size))
    return images if fits[rows, images].all() else None
