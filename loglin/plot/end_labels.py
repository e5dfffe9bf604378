"""Labels at the ends of lines, which keep apart at whatever size the figure is drawn."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.text import Annotation
from scipy.optimize import isotonic_regression

from loglin.engine.arrays import Array
from loglin.plot.drawing import LINE_SPACING, size_in_points

FONT_POINTS = 8.5
GAP_POINTS = 14


def room_for_labels(ax: Axes) -> int:
    return int(size_in_points(ax)[1] / (FONT_POINTS * LINE_SPACING))


def label_ends(ax: Axes, lines: Mapping[str, Line2D]) -> None:
    """Label each line in the right margin, with a leader to its last point."""
    ends = np.array([np.asarray(line.get_xydata())[-1] for line in lines.values()]).reshape(-1, 2)
    for position, (text, line) in enumerate(lines.items()):
        ax.add_artist(_EndLabel(ax, text, ends, position, line.get_color()))


def spread_out(wanted: Array, gap: float, height: float) -> Array:
    """The heights nearest to those wanted that are `gap` apart, and in the same order."""
    order, floors = np.argsort(wanted, kind="stable"), gap * np.arange(len(wanted))
    lowest = isotonic_regression(wanted[order] - floors).x
    lowest = lowest.clip(gap / 2, height - floors[-1] - gap / 2)
    return (lowest + floors)[np.argsort(order)]


class _EndLabel(Annotation):
    """It finds its place when drawn, after any layout engine has sized the axes."""

    def __init__(self, ax: Axes, text: str, ends: Array, position: int, colour: Any) -> None:
        leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.5, "alpha": 0.6}
        super().__init__(
            text,
            tuple(ends[position]),
            (0, 0),
            textcoords="axes points",
            arrowprops=leader | {"relpos": (0, 0.5), "shrinkB": 0, "patchA": None},
            color=colour,
            verticalalignment="center",
            parse_math=False,
            clip_on=False,
        )
        self._ax, self._ends, self._position = ax, ends, position

    def update_positions(self, renderer: Any) -> None:
        ax, (width, height) = self._ax, size_in_points(self._ax)
        wanted = (ax.transData + ax.transAxes.inverted()).transform(self._ends)[:, 1] * height
        gap = min(FONT_POINTS * LINE_SPACING, height / len(wanted))
        self.set_fontsize(gap / LINE_SPACING)
        self.xyann = width + GAP_POINTS, spread_out(wanted, gap, height)[self._position]
        super().update_positions(renderer)
