"""The plots of regression fits draw the right numbers."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import optimize, stats
from scipy.special import xlogy
from support import close

import loglin as ll

Z = stats.norm.ppf(0.975)
HEALTH = ll.datasets.mental_health()
ASSOCIATION = ll.gnm("count ~ SES + MHS + Mult(SES, MHS)", HEALTH, family="poisson")
# As mathtext, these names would fail to draw.
COUNTS = pd.DataFrame(
    {r"$\g{$": [r"$\a{$", "b", "c"] * 2, "n": [3, 10, 20, 6, 6, 29]},
    [*"uvwxy", r"$\z{$"],
)
TERM, TOTALS = r"$\g{$", np.array([9, 16, 49])


def one_way(table=COUNTS):
    return ll.gnm(f"n ~ `{TERM}`", table, family="poisson")


def drawn_intervals(ax):
    ax.figure.draw_without_rendering()
    points, _, (bars,) = ax.containers[0]
    ends = np.array(bars.get_segments())[:, :, 0]
    return points.get_xdata(), (ends[:, 1] - ends[:, 0]) / 2


def test_residuals_are_standardised_against_fitted_means():
    ax = ll.plot.residuals(one_way(), kind="pearson")
    means = np.tile(TOTALS / 2, 2)
    # Each of a level's two rows has leverage 1/2.
    close(ax.collections[0].get_offsets().T, [means, (COUNTS.n - means) / np.sqrt(means / 2)])
    assert ax.get_ylabel() == "Standardised Pearson residual"
    assert {text.get_text() for text in ax.texts} >= {"w", r"\$\z{\$"}
    raw = ll.plot.residuals(one_way(), kind="response")
    close(raw.collections[0].get_offsets()[:, 1], COUNTS.n - means)


def test_rows_that_are_fitted_exactly_are_counted():
    table = ll.datasets.occupational_status()
    fit = ll.gnm(
        "count ~ origin + destination + Diag(origin, destination)", table, family="poisson"
    )
    ax = ll.plot.residuals(fit)
    assert len(ax.collections[0].get_offsets()) == 56
    assert ax.get_title("right").endswith(": 8")
    assert ax.get_xscale() == "log"
    with pytest.raises(ll.ModelError, match="every row exactly"):
        ll.plot.residuals(one_way(COUNTS[:3]))


def test_profile_of_a_poisson_mean():
    def root(value):
        deviance = 2 * (xlogy(3, 3 / np.exp(value)) - 3 + np.exp(value))
        return np.sign(value - np.log(3)) * np.sqrt(np.abs(deviance))

    ax = ll.plot.profile(ll.gnm("n ~ 1", {"n": [3]}, family="poisson"), "Intercept")
    curve, wald, ends = ax.lines[:3]
    close(curve.get_ydata(), root(curve.get_xdata()), 1e-6)
    close(wald.get_ydata(), (wald.get_xdata() - np.log(3)) * np.sqrt(3), 1e-6)
    bounds = [optimize.brentq(lambda v, z=z: root(v) - z, -5, 5) for z in (-Z, Z)]
    close(ends.get_xydata().T, [bounds, [-Z, Z]], 1e-6)


def test_profile_of_an_infinite_estimate_has_one_end():
    fit = ll.gnm("n ~ 0 + g", {"g": [*"ab"], "n": [0, 4]}, family="poisson")
    curve, end = ll.plot.profile(fit, "g[a]", values=[1, -3, -1]).lines[:2]
    close(curve.get_ydata(), np.sqrt(2 * np.exp([-3, -1, 1])), 1e-6)
    close(end.get_xydata(), [[np.log(Z**2 / 2), Z]], 1e-6)


def test_a_factors_comparison_intervals():
    # The log totals are independent, so their variances are exact quasi-variances.
    ax = ll.plot.scores(one_way(), TERM)
    close(drawn_intervals(ax), [np.log(TOTALS / 9), Z / np.sqrt(TOTALS)], 1e-6)
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"\$\a{\$", "b", "c"]
    assert "95% comparison intervals" in ax.get_xlabel()
    moved = ll.plot.scores(one_way(), TERM, reference="last", alpha=0.5)
    close(drawn_intervals(moved), [np.log(TOTALS / 49), stats.norm.ppf(0.75) / TOTALS**0.5], 1e-6)


def test_an_infinite_level_is_an_arrow_beside_ordinary_intervals():
    ax = ll.plot.scores(one_way(COUNTS.assign(n=COUNTS.n * ([1, 0, 1] * 2))), TERM)
    close(drawn_intervals(ax), [[0, np.log(49 / 9)], [0, Z * np.sqrt(1 / 9 + 1 / 49)]], 1e-6)
    assert [line.get_ydata()[0] for line in ax.lines if line.get_marker() == "<"] == [1]
    assert ax.get_xlabel().endswith("95% intervals; arrows are infinite")


def test_a_products_scores_are_scaled():
    term = "Mult(., MHS).SES"
    ax = ll.plot.scores(ASSOCIATION, term)
    value, reach = drawn_intervals(ax)
    # From getContrasts in R's gnm, up to the sign.
    expected = [0.437796579, 0.441250865, 0.156615506, 0.005601648, -0.367406888, -0.673857709]
    close(value * np.sign(value[0]), expected, 1e-6)
    close(reach, Z * ASSOCIATION.quasi_variances(term, "mean", "unit").table["quasi_se"])
    assert "err by" in ax.get_title("right")
    weights = HEALTH.groupby("SES", observed=True)["count"].sum()
    value = drawn_intervals(ll.plot.scores(ASSOCIATION, term, weights=weights))[0]
    close(np.average([value, value**2], 1, weights), [0, 1])


def test_what_has_no_contrasts_is_refused():
    with pytest.raises(ll.ModelError, match="even up to a scale"):
        ll.plot.scores(ASSOCIATION, "SES")
    with pytest.raises(ll.ModelError, match="not a DataFrame"):
        ll.plot.residuals(HEALTH)


@pytest.mark.parametrize("levels", [2, 250])
def test_labels_of_levels_never_collide(levels):
    table = {"g": [f"level {k:03}" for k in range(levels)], "n": np.arange(levels) + 5}
    ax = ll.plot.scores(ll.gnm("n ~ g", table, family="poisson"), "g")
    assert len(drawn_intervals(ax)[0]) == levels
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_each_plot_draws_on_the_axes_given_for_a_paired_fit_too():
    fit = ll.models.league().fit(ll.datasets.simulate_season(6, 90, sport="football"))
    figure, (first, second, third) = plt.subplots(3)
    assert ll.plot.residuals(fit, first) is first
    assert ll.plot.profile(fit, "advantage", second) is second
    assert ll.plot.scores(fit, "strength", third) is third
    assert plt.get_fignums() == [figure.number]
