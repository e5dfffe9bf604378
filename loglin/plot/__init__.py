"""Plots, which need the `plot` extra. Each takes an optional Axes, and returns it."""

from loglin.plot.competition import *  # noqa: F403
from loglin.plot.ratings import *  # noqa: F403
