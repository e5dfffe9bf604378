"""Plots of ratings over time, and of how well forecasts are calibrated."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from loglin.api.paired_fit import PairedFit
from loglin.api.track import Track
from loglin.data.table import listing
from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.evaluation.comparison import RatingComparison
from loglin.formula.random_terms import Times
from loglin.inference.wald import intervals
from loglin.plot.drawing import legend_above
from loglin.plot.end_labels import label_ends, room_for_labels
from loglin.ratings.tracking import Plan

MOST_LABELLED, MOST_GREY = 20, 60
LABELLED_AT_EACH_END = 5
MARKERS = "osD^v<>P"


def rating_paths(
    track: Track | PairedFit, items: Sequence[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Each item's rating over time, labelled at its end. A fit or a filter has 95% bands.

    Args:
        items: The items to colour and label; up to 60 others are grey. By default all of them, or
            the best and worst five where there are too many.
    """
    ax = ax or plt.subplots(figsize=(8, 5), layout="constrained")[1]
    history = track.history
    key = "parameter" if "parameter" in history else "item"
    ends = history.groupby(key).last().sort_values("rating", ascending=False, kind="stable")
    room = room_for_labels(ax)
    if items is not None:
        known = track._fitted.matches.items
        names = known.names[known.find([items] if isinstance(items, str) else list(items))]
        chosen = ends.index[ends.get("item", ends.index).isin(names)]
    elif len(ends) > min(MOST_LABELLED, room):
        count = max(min(LABELLED_AT_EACH_END, room // 2), 1)
        chosen = ends.index[:count].append(ends.index[-count:])
    else:
        chosen = ends.index

    if items is not None and len(ends) - len(chosen) > MOST_GREY:
        history = history[history[key].isin(chosen)]
    palette = plt.colormaps["tab10"](np.arange(10))
    lines = {}
    for name, path in history.groupby(key):
        style: dict[str, Any] = {"color": "0.85", "linewidth": 0.6, "zorder": 1}
        if name in chosen:
            lap, place = divmod(chosen.get_loc(name), len(palette))
            dashes = ("-", "--", ":")[lap % 3]
            style = {"color": palette[place], "linewidth": 1.3, "linestyle": dashes}
        times, ratings = path["time"].to_numpy(), path["rating"].to_numpy()
        first = path.get("before", path["rating"]).iloc[0]
        (lines[name],) = ax.plot(np.r_[times[:1], times], np.r_[first, ratings], **style)
        if name in chosen and "se" in path:
            band = intervals(ratings, path["se"].to_numpy(), np.inf, 0.05).values()
            ax.fill_between(times, *band, color=style["color"], alpha=0.12, linewidth=0)
    plan = track._runs[-1].plan if isinstance(track, Track) else Plan()
    clocks = (
        v.name for v in track._fitted.matches.compiled.variables.values() if isinstance(v, Times)
    )
    if history["time"].dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.set_xlabel(plan.time or next(clocks, "Match"), parse_math=False)
    ax.set_ylabel("Rating" if plan.scale == "log" else f"Rating ({plan.scale} scale)")
    ax.margins(x=0)
    ax.spines[["top", "right"]].set_visible(False)
    label_ends(ax, {str(name): lines[name] for name in chosen})
    return ax


def forecast_calibration(
    source: Track | RatingComparison, outcome: Any = None, bins: int = 10, ax: Axes | None = None
) -> Axes:
    """How often outcomes happened against their forecast probability, with 95% Wilson intervals.

    Args:
        source: A track, for a curve for each result; or a comparison, for one for each system.
        outcome: The one result to show. For a comparison it is "H" by default.
        bins: The number of groups of forecasts, which are of about equal size.
    """
    if not isinstance(bins, int) or bins < 1:
        raise ModelError(f"bins is {bins!r}, but must be a count from 1 up.")
    curves = _curves(source, outcome)
    ax = ax or plt.subplots(figsize=(5.5, 5.5), layout="constrained")[1]
    ax.plot([0, 1], [0, 1], color="0.7", linewidth=0.8, zorder=1)
    drawn = []
    for position, curve in enumerate(curves.values()):
        forecast, share, low, high = _binned(*curve, bins)
        bars = np.array([share - low, high - share]).clip(0)
        marker = MARKERS[position % len(MARKERS)]
        drawn.append(ax.errorbar(forecast, share, bars, marker=marker, ms=4, elinewidth=0.6))
    legend_above(ax, drawn, list(map(str, curves)))
    of = f" of {outcome or 'H'}" if isinstance(source, RatingComparison) else ""
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    ax.set(xlabel=f"Forecast probability{of}", ylabel="Observed frequency")
    return ax


def _curves(source: Any, outcome: Any) -> dict[Any, tuple[Array, Array, Array]]:
    """For each curve and match: the forecast, how often the outcome came, and how often any did."""
    if isinstance(source, RatingComparison):
        forecasts, label = source.forecasts, outcome or "H"
        _require(label, forecasts.columns.unique("result"))
        happened = (source.results == label).to_numpy() * source._copies
        columns = forecasts.xs(label, axis=1, level="result").items()
        return {name: (own.to_numpy(), happened, source._copies) for name, own in columns}
    if not isinstance(source, Track) or not source.model.layout.blocks:
        raise ModelError(
            "Calibration needs probabilities: a track of a model with outcomes, or the result of "
            "compare_ratings."
        )
    forecasts = source.forecasts
    if outcome is not None:
        _require(outcome, forecasts.columns)
    seen = [run.matches for run in source._runs]
    each = [matches.observed.values() * matches.per_row(matches.copies) for matches in seen]
    counts = np.hstack(each)[: forecasts.shape[1]]
    return {
        label: (forecasts[label].to_numpy(), own, counts.sum(axis=0))
        for label, own in zip(forecasts, counts, strict=True)
        if outcome in (None, label)
    }


def _require(outcome: Any, known: pd.Index) -> None:
    if outcome not in known:
        raise ModelError(f"There is no outcome {outcome!r}. The outcomes are {listing(known)}.")


def _binned(forecast: Array, happened: Array, sizes: Array, bins: int) -> tuple[Array, ...]:
    edges = np.quantile(forecast, np.linspace(0, 1, min(bins, len(forecast)) + 1)[1:-1])
    group = np.unique(np.searchsorted(edges, forecast), return_inverse=True)[1]
    count = np.bincount(group, sizes)
    share, spread = np.bincount(group, happened) / count, 1.96**2 / count
    centre = (share + spread / 2) / (1 + spread)
    reach = np.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return np.bincount(group, forecast * sizes) / count, share, centre - reach, centre + reach
