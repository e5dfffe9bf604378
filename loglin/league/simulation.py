"""The rest of a season, simulated many times over."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.responses import draw_outcomes
from loglin.contests.settings import matching_rows
from loglin.engine.arrays import Array, Sparse, ratio, unit_rows
from loglin.errors import DataError, LimitError, ModelError
from loglin.formula.factors import Inputs
from loglin.inference.prediction import draw_responses, mean_of
from loglin.league.association import Association
from loglin.league.coming import coming
from loglin.league.table import TOP, slam_in_reach, totals, whole_if_possible, without_lone_group
from loglin.progress import run_all
from loglin.strengths.fitted import Fitted, Maximised
from loglin.summary import Report, Summary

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
    fitted: Fitted,
    fixtures: Any,
    draws: int,
    uncertainty: bool,
    per_match: bool,
    seed: int,
    at: Mapping[str, Any] | None,
    executor: Any,
) -> Simulation:
    matches, rng = fitted.matches, np.random.default_rng(seed)
    if executor is not None:
        fitted.cells.require_matches("An executor")
    inputs, forecasts = _forecast_fixtures(fitted, fixtures, at)
    count = len(matches.items)
    _check_size(draws, forecasts.size, count, np.bincount(fitted.groups).max())
    played, points, _ = totals(fitted, at)
    # Items by the first sides of the fixtures, and then the second sides.
    takes_part = unit_rows(Lineups.of(inputs).stacked().ravel(), count).T
    remaining = takes_part.sum(axis=1).astype(np.int64)
    slam: Array = np.zeros(count)
    if matches.model.grand_slam:
        slam = matches.model.grand_slam * slam_in_reach(matches, matching_rows(matches, at), inputs)

    slopes = matches.predictor(inputs).at(fitted.values)[1].rows()
    root, drawn, df = np.zeros((0, 0)), slopes[:, :0], np.inf
    if uncertainty:
        # Random effects may be very many, and the fixtures need few of them.
        is_random = bool(matches.compiled.tree.effects)
        used = np.unique(slopes.indices) if is_random else np.arange(matches.compiled.size)
        root, drawn = _covariance_root(fitted, used), slopes[:, used]
        if is_random and matches.compiled.tree.nonlinear and matches.layout.blocks:
            forecasts = _recentred(fitted, inputs, forecasts, drawn @ root)
        if isinstance(fitted, Maximised):
            df = _fewest_degrees_of_freedom(fitted, forecasts, slopes)
    step = max(1, BATCH_CELLS // max(forecasts.size, count))
    sizes = np.diff([*range(0, draws, step), draws])
    # Each batch has its own stream of random numbers, so no executor changes the answer.
    batches = list(zip(sizes, rng.spawn(len(sizes)), strict=True))
    tasks = [batches[k::TASKS] for k in range(min(TASKS, len(batches)))]
    association = Association.of(fitted)
    gains = partial(_gains, fitted, association, forecasts, drawn, root, df, takes_part, slam)
    final = points + np.vstack(run_all(gains, tasks, executor, "Seasons"))

    members = np.flatnonzero(played + remaining > 0)
    names, groups, final = matches.items.names[members], fitted.groups, final[:, members]
    columns = {
        "played": played,
        "points": whole_if_possible(points),
        "remaining": remaining,
        "group": groups + 1,
    }
    start = pd.DataFrame(columns, matches.items.names).iloc[members]
    scores = final / (played + remaining)[members] if per_match else final
    shares = _position_shares(scores, groups[members], rng)
    places = pd.RangeIndex(1, shares.shape[1] + 1, name="position")
    by_draw = pd.DataFrame(final, columns=names).rename_axis("draw")
    return Simulation(start, by_draw, pd.DataFrame(shares, names, places))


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


def _gains(
    fitted: Fitted,
    association: Association | None,
    forecasts: Array,
    slopes: Sparse,
    root: Array,
    df: float,
    takes_part: Sparse,
    slam: Array,
    batches: list[tuple[int, np.random.Generator]],
) -> Array:
    """Draws by items: the points that the remaining fixtures bring."""
    remaining, gains = takes_part.sum(axis=1)[:, None], []
    for size, rng in batches:
        errors = rng.standard_normal((root.shape[1], size))
        if np.isfinite(df):
            errors /= np.sqrt(rng.chisquare(df, size) / df)
        changes = (slopes @ (root @ errors)).reshape(*forecasts.shape, size)
        earned, won = _play(fitted, association, forecasts, changes, rng)
        gains.append((takes_part @ earned.reshape(-1, size)).T)
        if slam.any():
            gains[-1] = gains[-1] + slam * (takes_part @ won.reshape(-1, size) == remaining).T
    return np.vstack(gains)


def _forecast_fixtures(
    fitted: Fitted, fixtures: Any, at: Mapping[str, Any] | None
) -> tuple[Inputs, Array]:
    table, inputs = coming(fitted.matches, fixtures, at)
    if not len(table):
        raise DataError(
            "There is no fixture to come. Pass fixtures=, or fit data that list them with blank "
            "results."
        )
    first, second = fitted.groups[Lineups.of(inputs).stacked()]
    table.forbid(
        first != second,
        "No chain of matches links the two sides",
        "Leave that fixture out, or add earlier matches that link them.",
    )
    forecasts = fitted.forecast(inputs)
    table.forbid(
        ~np.isfinite(fitted.matches.response.expected_points(forecasts).sum(axis=0)),
        "Infinite or aliased estimates leave the forecast undetermined",
        "Fit with a prior, such as prior=2, and fix any infinite structural parameter.",
    )
    return inputs, forecasts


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


def _play(
    fitted: Fitted,
    association: Association | None,
    forecasts: Array,
    changes: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Each side's points and whether it won, given changes as outcomes by fixtures by draws."""
    matches, layout = fitted.matches, fitted.matches.layout
    if not layout.blocks:
        points = _play_numbers(matches, forecasts, changes, fitted.dispersion, rng)
        return points, points > points[::-1]
    with np.errstate(divide="ignore"):
        changes += np.log(forecasts)[:, :, None]
    weights = changes.reshape(layout.size, -1)
    for block in layout.slices.values():
        weights[block] -= weights[block].max(axis=0)
    np.exp(weights, out=weights)
    drawn = (association.draw if association else draw_outcomes)(layout, weights, rng)
    points = np.pad(layout.points.T, ((0, 0), (0, 1))).take(drawn, axis=1).sum(axis=1)
    return points, (layout.winners == [[1], [-1]]).take(drawn[0], axis=1)


def _play_numbers(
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
    return matches.response.points(responses.T)


def _position_shares(scores: Array, groups: Array, rng: np.random.Generator) -> Array:
    """Ties are broken by lot."""
    shares = np.zeros((len(groups), np.bincount(groups).max()))
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        own, size = scores[:, members].round(9), len(members)
        order = np.lexsort((rng.random(own.shape), -own), axis=1)
        counts = np.bincount((order * size + np.arange(size)).ravel(), minlength=size**2)
        shares[members, :size] = counts.reshape(size, size) / len(scores)
    return shares


@dataclass(frozen=True, eq=False, repr=False)
class Outlook(Report):
    """The rest of a season, simulated.

    Attributes:
        table: By item, best first: `points` so far, matches `remaining`, the mean `final` points
            with the `lower` and `upper` ends of their central 95%, the mean `position`, and the
            chances of being `first` and `last` of its `group`.
        positions: The chance of each position, with a row for each item.
        points: The final points, with a row for each draw.
        notes: What the simulation leaves out.
    """

    table: pd.DataFrame
    positions: pd.DataFrame
    points: pd.DataFrame
    notes: list[str]

    @classmethod
    def of(cls, simulation: Simulation, notes: list[str]) -> "Outlook":
        start, points, positions = simulation
        lower, upper = np.quantile(points, [0.025, 0.975], axis=0, method="inverted_cdf")
        sizes = start.groupby("group")["group"].transform("size").to_numpy()
        table = start[["points", "remaining"]].assign(
            final=points.mean(),
            lower=lower,
            upper=upper,
            position=positions.to_numpy() @ positions.columns.to_numpy(),
            first=positions[1],
            last=positions.to_numpy()[np.arange(len(start)), sizes - 1],
            group=start["group"],
        )
        table = table.sort_values(["group", "position"], kind="stable")
        return cls(table, positions.loc[table.index], points[table.index], notes)

    def summary(self) -> Summary:
        """The table, or its head if it is long."""
        facts = {"Fixtures": f"{self.table['remaining'].sum() // 2:,}"}
        facts["Draws"] = f"{len(self.points):,}"
        long = len(self.table) > MOST_SHOWN
        caption = "Final points" + f", the first {TOP} of {len(self.table):,}" * long
        shown = without_lone_group(self.table).head(TOP if long else MOST_SHOWN)
        return Summary("The rest of the season, simulated", facts, {caption: shown}, self.notes)
