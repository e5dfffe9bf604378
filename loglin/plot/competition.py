"""Plots of strengths, tables and their prospects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter

from loglin.api.paired_fit import PairedFit
from loglin.api.rated import Rated
from loglin.api.track import FilterTrack
from loglin.data.table import suggest
from loglin.errors import ModelError
from loglin.inference.wald import intervals
from loglin.league.rules import Assessment
from loglin.league.simulation import Outlook
from loglin.plot import drawing
from loglin.plot.drawing import ACCENT, FAINT, INK, axes, literal, require

MOST_NAMED, LEADERS = 20, 3
MOST_NUMBERED = 24


def strengths(
    fit: PairedFit | FilterTrack, ax: Axes | None = None, *, alpha: float = 0.05, **which: Any
) -> Axes:
    """Log strengths, best first, with comparison intervals from their quasi standard errors.

    An infinite strength is an arrow at the edge, and a line separates groups. A filter has
    ordinary intervals, from its `se`.

    Args:
        alpha: 0.05 gives 95% intervals.
        **which: `name`, `at` or `items`, as for `fit.strengths`.

    Examples:
        >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
        >>> ll.plot.strengths(fit).figure.savefig("strengths.pdf")
    """
    if isinstance(fit, FilterTrack):
        items, kind = which.pop("items", None), "intervals"
        table = fit.strengths(**which)
        table = table if items is None else table.iloc[fit._fitted.matches.items.find(list(items))]
        table = table.assign(**intervals(table["estimate"], table["se"], np.inf, alpha))
    else:
        _require_errors(fit)
        table, kind = fit.comparison_intervals(alpha=alpha, **which), "comparison intervals"
    table = table.sort_values(["group", "estimate"], ascending=[True, False])
    ax = axes(ax, len(table))
    drawing.draw_intervals(ax, table)
    drawing.label_rows(ax, table.index, table["group"])
    name = literal(which.get("name") or "strength")
    ax.set_xlabel(f"Log {name}, {drawing.caption(table, kind, alpha)}")
    drawing.add_note(ax, drawing.shortfall(*table.attrs.get("simple_errors", (0, 0))))
    return ax


def projected(
    fit: PairedFit, ax: Axes | None = None, *, level: float = 0.95, at: Any = None
) -> Axes:
    """Projected points per match with their intervals, beside the actual points per match."""
    _require_errors(fit)
    table = fit.table(at).join(fit.projected_intervals(level, at=at)[["lower", "upper"]])
    ax = axes(ax, len(table))
    drawing.draw_intervals(ax, table[["projected", "lower", "upper"]])
    ax.plot(table["points_per_match"], range(len(table)), "x", color=ACCENT, ms=4, label="actual")
    drawing.label_rows(ax, table.index, table["group"])
    drawing.legend_above(ax)
    ax.set_xlabel(f"Projected points per match, with {100 * level:g}% intervals")
    return ax


def outcomes(fit: PairedFit, ax: Axes | None = None, *, block: str | None = None) -> Axes:
    """How often each outcome happened, against how often the model expects it.

    Args:
        block: One block's name; all blocks by default.
    """
    _require_errors(fit)
    counts = fit.outcome_counts()
    if block is not None:
        counts = counts.loc[[fit.model.layout.block(block).name]]
    blocks = pd.factorize(counts.index.get_level_values("block"))[0]
    names = [f"{name}: {label}" if blocks.any() else label for name, label in counts.index]
    ax, rows = axes(ax, len(counts)), np.arange(len(counts))
    ax.barh(rows, counts["observed"], 0.7, color=FAINT, label="observed")
    ax.plot(counts["expected"], rows, "D", color=INK, ms=5, label="fitted", clip_on=False)
    drawing.label_rows(ax, names, blocks)
    ax.set_xlabel("Matches")
    drawing.legend_above(ax)
    return ax


def rank_by_prior(
    ranks: pd.DataFrame, ax: Axes | None = None, *, highlight: Sequence[Any] | None = None
) -> Axes:
    """Each item's rank as the prior's weight grows.

    Args:
        ranks: From `fit.rank_by_prior()`, or some of its rows, such as one group's.
        highlight: The items to colour; by default, the five whose ranks move most.
    """
    require(ranks, pd.DataFrame, "fit.rank_by_prior()")
    ranks = ranks.astype(float).sort_index(axis=1).dropna(how="all")
    if ranks.empty:
        raise ModelError("No item has a rank to plot. Try a prior with some weight.")
    movement = ranks.max(axis=1) - ranks.min(axis=1)
    chosen = list(movement[movement > 0].nlargest(5).index if highlight is None else highlight)
    if unknown := [name for name in chosen if name not in ranks.index]:
        raise ModelError(f"{unknown[0]!r} has no rank.{suggest(unknown[0], ranks.index)}")
    last = ranks.ffill(axis=1).iloc[:, -1].sort_values(kind="stable")
    # Tied labels move down to free rows.
    turns = np.arange(len(last))
    heights = np.maximum.accumulate(last.to_numpy() - turns) + turns
    rows = int(max(ranks.max(axis=None), heights[-1]))
    ax, steps = axes(ax, rows), np.arange(ranks.shape[1])
    size, step = drawing.row_font(ax, rows)
    end = steps[-1] + 0.03 * len(steps)
    for turn, (name, height) in enumerate(zip(last.index, heights, strict=True)):
        marked = name in chosen
        colour = f"C{chosen.index(name) % 10}" if marked else FAINT
        ax.plot(steps, ranks.loc[name], ".-", color=colour, lw=1 + marked, zorder=2 + marked)
        if turn % step == 0:
            ink, edge = colour if marked else "black", ax.get_yaxis_transform()
            ax.text(1.01, height, literal(name), transform=edge, va="center", size=size, color=ink)
            if height != last[name]:
                ax.plot([steps[-1], end], [last[name], height], ":", color=colour, lw=1)
    ax.set_xticks(steps, [f"{weight:g}" for weight in ranks.columns])
    ax.yaxis.set_major_locator(MaxNLocator(12, integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel="Weight of the prior", ylabel="Rank", ylim=(rows + 0.5, 0.5))
    ax.set_xlim(steps[-1] - end, end)
    return ax


def rule(assessment: Assessment, ax: Axes | None = None, *, adjustments: bool = False) -> Axes:
    """A rule's ratings against projected points per match, naming leaders and those at odds.

    Args:
        assessment: From `fit.assess(rule)`.
        adjustments: Whether to plot what each adds to points per match, in place of the ratings.
    """
    require(assessment, Assessment, "fit.assess(rule)")
    columns = ["schedule", "rule_schedule"] if adjustments else ["projected", "rule"]
    distance = assessment.table["rank_difference"].astype(float).abs()
    leads = (assessment.table[["rank", "rule_rank"]].astype(float) <= LEADERS).any(axis=1)
    table = assessment.table.iloc[np.lexsort((-distance, ~leads))]
    table = table[np.isfinite(table[columns]).all(axis=1)]
    ax, points = axes(ax), table[columns].to_numpy()
    ax.scatter(points[:, 0], points[:, 1], s=18, color=INK)
    labels = "Projected points per match", literal(assessment.name)
    if adjustments:
        labels = "Schedule adjustment of the projection", f"Schedule adjustment of {labels[1]}"
    ax.set(xlabel=labels[0], ylabel=labels[1])
    if left_out := len(assessment.table) - len(table):
        drawing.add_note(ax, f"Not shown, having no finite value: {left_out}")
    ax.margins(0.1)
    drawing.grid(ax)
    drawing.label_points(ax, points, table.index, MOST_NAMED, int(leads[table.index].sum()))
    return ax


def rank_differences(assessment: Assessment, ax: Axes | None = None) -> Axes:
    """The places by which a rule favours each item, in the order of the projection.

    Args:
        assessment: From `fit.assess(rule)`.
    """
    require(assessment, Assessment, "fit.assess(rule)")
    table = assessment.table
    ax, places = axes(ax, len(table)), table["rank_difference"].astype(float).to_numpy()
    ax.barh(np.arange(len(table)), places, 0.7, color=np.where(places > 0, ACCENT, INK))
    ax.axvline(0, color="black", linewidth=0.8)
    drawing.grid(ax)
    drawing.label_rows(ax, table.index, table["group"])
    reach = 1.05 * np.nanmax(np.abs(places), initial=1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set_xlim(-reach, reach)
    ax.set_xlabel(f"Places higher by {literal(assessment.name)} than by the projection")
    return ax


def positions(outlook: Outlook, ax: Axes | None = None) -> Axes:
    """Each item's chance of each final position.

    Args:
        outlook: From `fit.simulate_table()`.
    """
    require(outlook, Outlook, "fit.simulate_table()")
    chances = outlook.positions.to_numpy()
    rows, places = chances.shape
    ax = axes(ax, rows, width=7 if places <= 14 else 10)
    extent, norm = (0.5, places + 0.5, rows - 0.5, -0.5), PowerNorm(0.5, 0, chances.max())
    image = ax.imshow(chances, "Blues", norm, aspect="auto", extent=extent, interpolation="nearest")
    drawing.label_rows(ax, outlook.positions.index, outlook.table["group"])
    size, step = drawing.row_font(ax, rows)
    width = drawing.size_in_points(ax)[0] / places
    if places <= MOST_NUMBERED and step == 1 and width >= 18:
        for row, place in zip(*np.nonzero(chances > 0.005), strict=True):
            chance = chances[row, place]
            ink = "white" if norm(chance) > 0.6 else "black"
            text = ">99" if 0.995 <= chance < 1 else f"{100 * chance:.0f}"
            ax.text(place + 1, row, text, ha="center", va="center", size=min(size, 8), color=ink)
        ax.set_xticks(range(1, places + 1))
        ax.set_xlabel("Final position, with its chance in per cent")
    else:
        shape: Any = {"aspect": 40, "shrink": min(1, 40 / rows), "pad": 0.02}
        ax.figure.colorbar(image, ax=ax, format=PercentFormatter(1), label="Chance", **shape)
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        ax.set_xlabel("Final position")
    return ax


def _require_errors(fit: object) -> None:
    if isinstance(fit, Rated):
        fit._fitted.likelihood("This plot", "Plot the columns of strengths() or table().")
    require(fit, PairedFit, "model.fit(matches)")
