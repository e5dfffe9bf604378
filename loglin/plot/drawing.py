"""Axes, labels and intervals that stay legible with a dozen items or with hundreds."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from loglin.engine.arrays import Array
from loglin.errors import ModelError

INK, ACCENT, FAINT = "#1f5f99", "#d1600f", "#c4c4c4"
LARGEST_FONT, SMALLEST_FONT, LINE_SPACING = 10, 6, 1.25
LONGEST_LABEL = 32
# Where to try a point's label, in points from it.
OFFSETS = [(5, 0), (-5, 0), (4, 7), (-4, 7), (4, -7), (-4, -7)]
FAR_OFFSETS = [
    (s * x, t * y)
    for x, y in [(14, 14), (22, 25), (45, 9), (30, 37), (55, 50)]
    for s in (1, -1)
    for t in (1, -1)
]


def require(given: Any, kind: type, source: str) -> None:
    if not isinstance(given, kind):
        raise ModelError(f"This plots what {source} returns, not a {type(given).__name__}.")


def literal(value: Any, longest: int = LONGEST_LABEL) -> str:
    """A user's value as text that matplotlib won't read as mathematics."""
    text = " ".join(str(value).split())
    if len(text) > longest:
        text = f"{text[: longest - 11]}…{text[-10:]}"
    return text.replace("$", r"\$")


def axes(ax: Axes | None, rows: int | None = None, width: float = 7) -> Axes:
    """The caller's Axes, or new ones tall enough for a label on each row."""
    if ax is not None:
        return ax
    height = 5.5 if rows is None else min(1.3 + min(0.3 * rows, 2.5 + 0.125 * rows), 24)
    ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def grid(ax: Axes) -> None:
    ax.grid(color=FAINT, linewidth=0.4, alpha=0.6)
    ax.set_axisbelow(True)


def legend_above(ax: Axes, *entries: Any) -> None:
    """Outside the axes, where it can cover no data."""
    where: Any = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    for text in ax.legend(*entries, ncols=3, frameon=False, **where).texts:
        text.set_parse_math(False)


def size_in_points(ax: Axes) -> Array:
    """Width and height."""
    return np.array(ax.bbox.size) * 72 / ax.figure.dpi


def row_font(ax: Axes, rows: int) -> tuple[float, int]:
    """The font size for a label on each row, and the step between rows that can have one."""
    room = size_in_points(ax)[1] / rows / LINE_SPACING
    return float(np.clip(room, SMALLEST_FONT, LARGEST_FONT)), ceil(SMALLEST_FONT / room)


def label_rows(ax: Axes, names: Sequence[Any], groups: Any = None) -> None:
    """Name the rows 0, 1, ... from the top, and rule a line between groups."""
    size, step = row_font(ax, len(names))
    ax.set_yticks(range(0, len(names), step), map(literal, names[::step]), fontsize=size)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    for row in [] if groups is None else np.flatnonzero(np.diff(groups)):
        ax.axhline(row + 0.5, color="black", linewidth=0.8)


def label_points(ax: Axes, points: Array, names: Sequence[Any], most: int, sure: int = 0) -> None:
    """Name points in the order given, passing over any whose label would cover something.

    The first `sure` are never passed over: their labels move away, on a line.
    """
    # The layout must be settled before labels can be measured against it.
    ax.figure.canvas.figure.draw_without_rendering()
    centres, reach = ax.transData.transform(points), 2.5 * ax.figure.dpi / 72
    taken = [Bbox([centre - reach, centre + reach]) for centre in centres]
    line = {"arrowstyle": "-", "color": "0.5", "linewidth": 0.5, "shrinkA": 0}
    for turn, (point, name) in enumerate(zip(points[:most], names[:most], strict=True)):
        offsets = OFFSETS + FAR_OFFSETS * (turn < sure)
        for offset in offsets:
            label = ax.annotate(
                literal(name),
                point,
                offset,
                textcoords="offset points",
                ha="left" if offset[0] > 0 else "right",
                va="center",
                fontsize=8,
                in_layout=False,
                arrowprops=line if offset in FAR_OFFSETS else None,
            )
            label.get_window_extent()
            box = Text.get_window_extent(label).padded(1)
            is_free = ax.bbox.count_contains(box.corners()) == 4 and not box.count_overlaps(taken)
            if is_free or (turn < sure and offset == offsets[-1]):
                taken.append(box)
                break
            label.remove()


def draw_intervals(ax: Axes, table: pd.DataFrame) -> None:
    """An infinite value is an arrow at the edge, and a missing one is called undetermined.

    The table's columns are the value, and then among others `lower` and `upper`.
    """
    value = table.iloc[:, 0].to_numpy()
    reach = table[["lower", "upper"]].sub(table.iloc[:, 0], axis=0).abs().to_numpy().T
    rows, finite, edge = np.arange(len(value)), np.isfinite(value), ax.get_yaxis_transform()
    ax.errorbar(
        value[finite], rows[finite], xerr=reach[..., finite], fmt="o", color=INK, ms=4, lw=1.2
    )
    for limit, place, marker in ((np.inf, 0.985, ">"), (-np.inf, 0.015, "<")):
        for row in rows[value == limit]:
            ax.plot(place, row, marker, color=ACCENT, transform=edge, scalex=False)
    size, step = row_font(ax, len(value))
    for row in rows[np.isnan(value) & (rows % step == 0)]:
        ax.text(0.5, row, "undetermined", transform=edge, ha="center", va="center", fontsize=size)
    ax.margins(x=0.08)
    grid(ax)


def caption(table: pd.DataFrame, kind: str, alpha: float) -> str:
    """What `draw_intervals` drew, for an axis's label."""
    arrows = "; arrows are infinite" if np.isinf(table.iloc[:, 0]).any() else ""
    return f"with {100 * (1 - alpha):g}% {kind}{arrows}"


def shortfall(low: float, high: float) -> str:
    """How far out comparison intervals are, if by enough to mention."""
    note = f"Approximate: SEs of differences read from these err by {low:+.0%} to {high:+.0%}"
    return note if max(-low, high) >= 0.01 else ""


def add_note(ax: Axes, text: str) -> None:
    if text:
        ax.set_title(text, loc="right", fontsize=8)
