"""Plots of any fit's residuals, profiles and scores."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from loglin.api.fit import Fit
from loglin.api.types import Residual
from loglin.errors import ModelError
from loglin.inference.wald import critical_value
from loglin.plot import drawing
from loglin.plot.drawing import ACCENT, INK, axes, literal, require

MOST_NAMED = 5
# Labels go beside the largest residuals, so only the next largest can be in their way.
MOST_AVOIDED = 500
# Parameters' names are longer than items', and differ in the middle.
LONGEST_NAME = 70


def residuals(
    fit: Fit,
    ax: Axes | None = None,
    *,
    kind: Residual = "deviance",
    standardised: bool | None = None,
) -> Axes:
    """Residuals against fitted means, naming the rows of the five largest.

    Args:
        kind: As for `fit.residuals`.
        standardised: By default, deviance and Pearson residuals are.
    """
    require(fit, Fit, "ll.gnm")
    if standardised is None:
        standardised = kind in ("deviance", "pearson")
    found = fit.residuals(kind, standardised)
    points = np.column_stack([fit.fittedvalues, found])
    shown = np.isfinite(points).all(axis=1)
    points, rows = points[shown], found.index[shown]
    if not len(points):
        raise ModelError("The model fits every row exactly, so it has no residuals to plot.")
    ax, crowd = axes(ax), max(1, len(points) / 500)
    size, opacity = 18 / crowd**0.4, max(crowd**-0.3, 0.25)
    ax.scatter(points[:, 0], points[:, 1], s=size, color=INK, alpha=opacity, linewidths=0)
    ax.axhline(0, color="black", linewidth=0.8)
    if fit.family.link.name == "log" and 0 < 30 * points[:, 0].min() < points[:, 0].max():
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
    label = f"{'standardised ' * standardised}{kind.replace('pearson', 'Pearson')} residual"
    ax.set(xlabel="Fitted mean", ylabel=label[0].upper() + label[1:])
    if not shown.all():
        drawing.add_note(ax, f"Not shown, having no residual: {np.count_nonzero(~shown)}")
    ax.margins(0.08)
    drawing.grid(ax)
    largest = np.argsort(-np.abs(points[:, 1]), kind="stable")[:MOST_AVOIDED]
    names = [", ".join(map(str, r)) if isinstance(r, tuple) else r for r in rows[largest]]
    drawing.label_points(ax, points[largest], names, MOST_NAMED)
    return ax


def profile(
    fit: Fit,
    parameter: str,
    ax: Axes | None = None,
    *,
    values: Sequence[float] | None = None,
    alpha: float = 0.05,
) -> Axes:
    """The signed root of the likelihood-ratio statistic, beside the line that Wald's test assumes.

    Args:
        parameter: A parameter, or a linear function of parameters.
        values: As for `fit.profile`. An infinite estimate needs them.
        alpha: 0.05 marks the ends of the 95% profile interval.
    """
    require(fit, Fit, "ll.gnm")
    curve, wald = fit.profile(parameter, values).sort_values("value"), fit.estimate(parameter)
    ends = fit.profile_intervals(parameter, alpha).to_numpy()[0]
    ax, heights = axes(ax), critical_value(alpha, fit._estimates.df) * np.array([-1, 1])
    ax.plot(curve["value"], curve["z"], color=INK, label="profile")
    if wald.se > 0:
        line = (curve["value"] - wald.estimate) / wald.se
        ax.plot(curve["value"], line, "--", color="grey", linewidth=1, label="Wald")
    finite, label = np.isfinite(ends), f"{100 * (1 - alpha):g}% interval"
    label += f": {ends[0]:.3g} to {ends[1]:.3g}"
    ax.plot(ends[finite], heights[finite], "o", color=ACCENT, label=label)
    for height in heights[finite]:
        ax.axhline(height, color=ACCENT, linestyle=":", linewidth=0.8)
    ax.set(xlabel=literal(parameter, LONGEST_NAME), ylabel="Signed root of the likelihood ratio")
    drawing.grid(ax)
    drawing.legend_above(ax)
    return ax


def scores(
    fit: Fit,
    term: str | Sequence[str],
    ax: Axes | None = None,
    *,
    reference: Any = None,
    scale: Any = None,
    weights: Any = None,
    alpha: float = 0.05,
) -> Axes:
    """A factor's effects or a product's scores, with comparison intervals from quasi-variances.

    By default effects are against the first level, and scores whose scale the data leave open are
    centred with a sum of squares of 1. Where there are no quasi standard errors, the intervals are
    the ordinary ones, and the axis says so.

    Args:
        term: As for `fit.contrasts`, like `reference`, `scale` and `weights`.
        alpha: 0.05 gives 95% intervals.
    """
    require(fit, Fit, "ll.gnm")
    if scale is None and not _has_spread(fit.contrasts(term, "mean")):
        scale = "unit" if weights is None else "sd"
    if reference is None:
        reference = "mean" if scale in ("unit", "sd") else "first"
    table = fit.contrasts(term, reference, scale, weights, alpha)
    if not _has_spread(table):
        raise ModelError(
            f"The data don't determine the contrasts of {term}, even up to a scale. "
            "Identify them with constrain=, or plot another term."
        )
    kind, note = "intervals", ""
    with suppress(ModelError):
        quasi = fit.quasi_variances(term, reference, scale, weights)
        if quasi.table["quasi_se"].notna().all():
            table = table.assign(**quasi.conf_int(alpha))
            kind, note = "comparison intervals", drawing.shortfall(*quasi.simple_errors)
    ax = axes(ax, len(table))
    drawing.draw_intervals(ax, table)
    drawing.label_rows(ax, table.index)
    name = literal(term, LONGEST_NAME) if isinstance(term, str) else "Estimate"
    ax.set_xlabel(
        f"{name}{', scaled' * (scale is not None)}\n{drawing.caption(table, kind, alpha)}"
    )
    drawing.add_note(ax, note)
    return ax


def _has_spread(contrasts: pd.DataFrame) -> bool:
    """Whether the data say anything of how the levels differ."""
    return bool((contrasts["estimate"].abs() > 0).any())
