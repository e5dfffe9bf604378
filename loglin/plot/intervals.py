"""Estimates with intervals, one to a row."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from loglin.plot.labels import ACCENT, FAINT, INK, row_font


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
    ax.grid(color=FAINT, linewidth=0.4, alpha=0.6)


def shortfall(low: float, high: float) -> str:
    """How far out comparison intervals are, if by enough to mention."""
    note = f"Standard errors of differences are out by {low:+.0%} to {high:+.0%}"
    return note if max(-low, high) >= 0.01 else ""


def add_note(ax: Axes, text: str) -> None:
    if text:
        ax.set_title(text, loc="right", fontsize=8)
