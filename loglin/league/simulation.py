"""The rest of a season, simulated many times over."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from loglin.contests.matches import Matches
from loglin.contests.responses import draw_outcomes
from loglin.engine.arrays import Array, Sparse, ratio
from loglin.errors import DataError, LimitError, ModelError
from loglin.formula.factors import Inputs
from loglin.inference.prediction import draw_responses, mean_of
from loglin.league.association import Association
from loglin.league.season import Season
from loglin.league.standings import Games, Tiebreak, positions
from loglin.league.table import TOP, whole_if_possible, without_lone_group
from loglin.progress import run_all
from loglin.reports.summary import Report, Summary
from loglin.strengths.fitted import Fitted, Maximised

MOST_CELLS = 2_000_000_000
MOST_STORED = 50_000_000
MOST_UNCERTAIN_PARAMETERS = 3000
BATCH_CELLS = 1_000_000
TASKS = 50
MOST_CONTRASTS = 500
MOST_SHOWN = 30


class Simulation(NamedTuple):
    """Simulated ends of a season.

    Attributes:
        start: By item: `played`, `points`, `remaining` and `group` before the simulated matches.
        points: Final points, as draws by items.
        positions: Items by positions within their group: the share of the draws.
    """

    start: pd.DataFrame
    points: pd.DataFrame
    positions: pd.DataFrame


def simulate_rest(
    season: Season, fitted: Fitted, draws: int, uncertainty: bool, seed: int, executor: Any
) -> Simulation:
    """`fitted` forecasts the fixtures."""
    matches, rng, inputs = fitted.matches, np.random.default_rng(seed), season.inputs
    if executor is not None:
        fitted.cells.require_matches("An executor")
    if not inputs.rows:
        raise DataError(
            "There is no fixture to come. Pass fixtures=, or fit data that list them with blank "
            "results."
        )
    forecasts, count = season.forecasts(fitted), len(matches.items)
    _check_size(draws, forecasts.size, count, np.bincount(fitted.groups).max())

    slopes = matches.predictor(inputs).at(fitted.values)[1].rows()
    root, drawn, df = np.zeros((0, 0)), slopes[:, :0], np.inf
    if uncertainty:
        if fitted.is_limit and matches.layout.blocks:
            _refuse_foregone_results(season, fitted)
        # Random effects may be very many, and the fixtures need few of them.
        is_random = bool(matches.compiled.tree.effects)
        used = np.unique(slopes.indices) if is_random else np.arange(matches.compiled.size)
        root, drawn = _covariance_root(fitted, used), slopes[:, used]
        if is_random and matches.compiled.tree.nonlinear and matches.layout.blocks:
            forecasts = season.given_assumed(_recentred(fitted, inputs, forecasts, drawn @ root))
        if isinstance(fitted, Maximised):
            df = _fewest_degrees_of_freedom(fitted, forecasts, slopes)
    pairs = min(count**2, matches.inputs.rows) * bool(season.standings.tiebreaks)
    step = max(1, BATCH_CELLS // max(forecasts.size, count, pairs))
    sizes = np.diff([*range(0, draws, step), draws])
    # Each batch has its own stream of random numbers, so no executor changes the answer.
    batches = list(zip(sizes, rng.spawn(len(sizes)), strict=True))
    tasks = [batches[k::TASKS] for k in range(min(TASKS, len(batches)))]
    (played, points), remaining = season.so_far, season.remaining
    members = np.flatnonzero(played + remaining > 0)
    groups = np.where(played + remaining > 0, fitted.groups, count)
    association = Association.of(season.fitted)
    play = _Play(season, groups, association, forecasts, drawn, root, df, fitted.dispersion)
    finals, places = (
        np.hstack(own)[members]
        for own in zip(*run_all(play, tasks, executor, "Seasons"), strict=True)
    )

    columns = {
        "played": played,
        "points": whole_if_possible(points),
        "remaining": remaining,
        "group": groups + 1,
    }
    start, most = pd.DataFrame(columns, matches.items.names).iloc[members], int(places.max())
    counts = np.bincount(
        (np.arange(len(members))[:, None] * most + places - 1).ravel(),
        minlength=len(members) * most,
    )
    labels = pd.RangeIndex(1, most + 1, name="position")
    by_draw = pd.DataFrame(finals.T, columns=start.index).rename_axis("draw")
    return Simulation(
        start, by_draw, pd.DataFrame(counts.reshape(-1, most) / draws, start.index, labels)
    )


def _recentred(fitted: Fitted, inputs: Inputs, forecasts: Array, moves: Array) -> Array:
    """Chances whose tangents, under these moves, average to what the equations themselves do."""
    response, wanted = fitted.matches.response, fitted.averaged(inputs)
    half = np.random.default_rng(0).normal(size=(moves.shape[1], 500))
    changes = (moves @ np.c_[half, -half]).reshape(*forecasts.shape, -1)
    for _ in range(8):
        with np.errstate(divide="ignore"):
            means = response.means(np.log(forecasts)[..., None] + changes).mean(axis=2)
        forecasts = forecasts * ratio(wanted, means)
    return forecasts


@dataclass(frozen=True, eq=False)
class _Play:
    """Plays batches of seasons, each with its own parameters: `root` times normal or t draws."""

    season: Season
    groups: Array
    association: Association | None
    forecasts: Array
    slopes: Sparse
    root: Array
    df: float
    dispersion: float

    def __call__(self, batches: list[tuple[int, np.random.Generator]]) -> tuple[Array, Array]:
        """Items by draws: the final points and positions."""
        finals, places = zip(*(self._batch(*own) for own in batches), strict=True)
        return np.hstack(finals), np.hstack(places)

    def _batch(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        season, errors = self.season, rng.standard_normal((self.root.shape[1], size))
        if np.isfinite(self.df):
            errors /= np.sqrt(rng.chisquare(self.df, size) / self.df)
        changes = (self.slopes @ (self.root @ errors)).reshape(*self.forecasts.shape, size)
        points, winners, outcomes = self._results(changes, rng)
        totals = {"points": points, "wins": winners == np.array([[1], [-1]])}
        totals |= season.standings.borrowed(outcomes, winners, rng)
        rest = Games(season.sides, {k: v.reshape(2, -1, size) * 1.0 for k, v in totals.items()})
        (played, final), remaining = season.so_far, season.remaining
        final = final[:, None] + Tiebreak("points", False, False).totals(rest, final)
        if season.slam.any():
            wins = Tiebreak("wins", False, False).totals(rest, final)
            final += season.slam[:, None] * (wins == remaining[:, None])
        scores = ratio(final, (played + remaining)[:, None]) if season.per_match else final
        return final, positions(
            season.standings.levels(scores, self.groups, rest), self.groups, rng
        )

    def _results(self, changes: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """The sides' points, the winner and the outcomes, by fixture and then draw."""
        matches, layout = self.season.fitted.matches, self.season.fitted.matches.layout
        if not layout.blocks:
            numbers = _numbers(matches, self.forecasts, changes, self.dispersion, rng)
            for row, number in self.season.assumed.items():
                numbers[row] = number
            points = matches.response.points(numbers.reshape(1, -1))
            return points, np.sign(points[0] - points[1]), np.zeros((0, numbers.size))
        with np.errstate(divide="ignore"):
            changes += np.log(self.forecasts)[:, :, None]
        weights = changes.reshape(layout.size, -1)
        for block in layout.slices.values():
            weights[block] -= weights[block].max(axis=0)
        np.exp(weights, out=weights)
        drawn = (self.association.draw if self.association else draw_outcomes)(layout, weights, rng)
        points = np.pad(layout.points.T, ((0, 0), (0, 1))).take(drawn, axis=1).sum(axis=1)
        return points, layout.winners.take(drawn[0]), drawn


def _refuse_foregone_results(season: Season, fitted: Fitted) -> None:
    """No draw can move an infinite estimate, so a few wins would make a title certain."""
    winners = fitted.matches.layout.winners
    chances = fitted.forecast(season.inputs)[: len(winners)]
    season.fixtures.forbid(
        np.any([chances[winners == side].sum(axis=0) == 0 for side in set(winners) - {0}], axis=0),
        "An infinite estimate, whose uncertainty can't be drawn, gives one side no chance",
        "Fit with a prior, such as prior=2, and fix an infinite advantage with constrain=.",
    )


def _check_size(draws: int, cells: int, items: int, positions: int) -> None:
    if not isinstance(draws, Integral) or draws < 1:
        raise ModelError(f"draws is {draws!r}, but must be a whole number from 1 up.")
    if draws * cells > MOST_CELLS or max(draws, int(positions)) * items > MOST_STORED:
        raise LimitError(
            f"{draws:,} draws of {cells:,} cells among {items:,} items are past the limits of "
            f"{MOST_CELLS:,} cells and {MOST_STORED:,} totals or positions. Ask for fewer draws, "
            "or fit fewer items."
        )


def _covariance_root(fitted: Fitted, used: Array) -> Array:
    """R such that R z, for standard normal z, varies as the finite estimates do."""
    if len(used) > MOST_UNCERTAIN_PARAMETERS:
        raise LimitError(
            f"Drawing {len(used):,} parameters is past the limit of "
            f"{MOST_UNCERTAIN_PARAMETERS:,}. Pass uncertainty=False."
        )
    covariance = fitted.covariance_of(used)
    # Scaling keeps a covariate's units from costing the other parameters their accuracy.
    scale = np.sqrt(covariance.diagonal().clip(1e-300))
    scale[scale < 1e-100] = np.inf
    variances, axes = linalg.eigh(covariance / scale / scale[:, None])
    # The symmetric root is unique, so a seed gives the same draws whatever signs the axes have.
    return np.nan_to_num(scale, posinf=0)[:, None] * (axes * np.sqrt(variances.clip(0))) @ axes.T


def _fewest_degrees_of_freedom(fitted: Maximised, forecasts: Array, slopes: Sparse) -> float:
    """Among the fixtures' log odds against each block's likeliest outcome, or their predictors."""
    cells = np.arange(forecasts.size).reshape(forecasts.shape)
    likeliest, blocks = cells.copy(), fitted.matches.layout.slices.values()
    for block in blocks:
        likeliest[block] = cells[block][forecasts[block].argmax(axis=0), cells[0]]
    rows = np.flatnonzero((cells != likeliest) | (not blocks))
    if len(rows) > MOST_CONTRASTS:
        rows = np.random.default_rng(0).choice(rows, MOST_CONTRASTS, replace=False)
    gradients = slopes[rows] - slopes[likeliest.flat[rows]] if blocks else slopes[rows]
    df = np.asarray(fitted.estimates.degrees_of_freedom(gradients), dtype=float)
    return float(df.min(where=df > 0, initial=np.inf))


def _numbers(
    matches: Matches, means: Array, changes: Array, dispersion: float, rng: np.random.Generator
) -> Array:
    family = matches.model.distribution
    with np.errstate(divide="ignore"):
        means = mean_of(family, family.link.link(means)[:, :, None] + changes).ravel()
    try:
        responses = draw_responses(family, means, np.full(len(means), dispersion), 1, rng)
    except ModelError:
        raise
    except ValueError:
        # The tails of t on very few degrees of freedom reach means that no sampler takes.
        responses = np.array(np.nan)
    if np.isnan(responses).any():
        raise ModelError("Some drawn means are impossible under this link. Pass uncertainty=False.")
    return responses.reshape(changes.shape[1:])


def chances(simulation: Simulation, top: Any, bottom: Any) -> dict[str, Array]:
    """By item: those of finishing among the first k of its group, or the last, for each k."""
    shares, groups, found = simulation.positions.to_numpy(), simulation.start["group"], {}
    places, sizes = np.arange(shares.shape[1]), groups.groupby(groups).transform("size").to_numpy()
    for name, given in (("top", top), ("bottom", bottom)):
        for k in () if given is None else np.ravel(given).tolist():
            if not (isinstance(k, int) and 1 <= k <= len(places)):
                raise ModelError(f"{name} is {k!r}, but counts places, from 1 to {len(places)}.")
            is_within = places < k if name == "top" else places >= sizes[:, None] - k
            found[f"{name}_{k}"] = (shares * is_within).sum(axis=1).round(12)
    return found


@dataclass(frozen=True, eq=False, repr=False)
class Outlook(Report):
    """The rest of a season, simulated.

    Attributes:
        table: By item, best first: `points` so far, matches `remaining`, the mean `final` points
            with the `lower` and `upper` ends of their central 95%, the mean `position`, and the
            chances of being `first` and `last` of its `group`, and any such as `top_4`.
        positions: The chance of each position, with a row for each item.
        points: The final points, with a row for each draw.
        notes: What the simulation leaves out.
    """

    table: pd.DataFrame
    positions: pd.DataFrame
    points: pd.DataFrame
    notes: list[str]

    @classmethod
    def of(cls, simulation: Simulation, top: Any, bottom: Any, notes: list[str]) -> "Outlook":
        start, points, shares = simulation
        lower, upper = np.quantile(points, [0.025, 0.975], axis=0, method="inverted_cdf")
        first, last = chances(simulation, 1, 1).values()
        table = start[["points", "remaining"]].assign(
            final=points.mean(),
            lower=whole_if_possible(lower),
            upper=whole_if_possible(upper),
            position=shares.to_numpy() @ shares.columns.to_numpy(),
            first=first,
            last=last,
            **chances(simulation, top, bottom),
            group=start["group"],
        )
        table = table.sort_values(["group", "position"], kind="stable")
        return cls(table, shares.loc[table.index], points[table.index], notes)

    def summary(self) -> Summary:
        """The table, or its head if it is long."""
        facts = {"Fixtures": f"{self.table['remaining'].sum() // 2:,}"}
        facts["Draws"] = f"{len(self.points):,}"
        long = len(self.table) > MOST_SHOWN
        caption = "Final points" + f", the first {TOP} of {len(self.table):,}" * long
        shown = without_lone_group(self.table).head(TOP if long else MOST_SHOWN)
        return Summary("The rest of the season, simulated", facts, {caption: shown}, self.notes)
