"""Plots show the fit's numbers, and their labels don't collide."""

from functools import cache

import numpy as np
import pytest
from matplotlib import pyplot as plt
from scipy import stats
from support import close, games

import loglin as ll

PLOTS = ["strengths", "outcomes", "rank_by_prior", "rule", "rank_differences", "positions"]


@cache
def subjects(teams):
    matches = ll.datasets.simulate_season(teams, 5 * teams)
    # As mathtext, this name would fail to draw.
    matches = matches.replace({matches.home[0]: r"$\oops{ RFC$"})
    fit = ll.models.rugby(prior=2).fit(matches)
    assessment, outlook = (
        fit.assess(),
        fit.simulate_table(matches[["home", "away"]][: 2 * teams], 300),
    )
    shown = fit, fit, fit.rank_by_prior([1, 8]), assessment, assessment, outlook
    return dict(zip(PLOTS, shown, strict=True))


@pytest.mark.parametrize("name", PLOTS)
@pytest.mark.parametrize(("teams", "own_axes"), [(12, False), (100, False), (100, True)])
def test_labels_do_not_collide(name, teams, own_axes):
    given = plt.subplots()[1] if own_axes else None
    ax = getattr(ll.plot, name)(subjects(teams)[name], given)
    assert given in (None, ax)
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in [*ax.get_yticklabels(), *ax.texts]]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    if not own_axes and name not in ("outcomes", "rule"):
        assert len(boxes) >= teams


def test_strengths_have_comparison_intervals_and_arrows():
    fit = ll.models.bradley_terry().fit(games("A-B 3-1", "B-C 2-1", "C-A 1-2", "Top-A 1-0"))
    ax, table = ll.plot.strengths(fit), fit.strengths().loc[["A", "B", "C"]]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["Top", "A", "B", "C"]
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    close(ends.T, stats.norm.interval(0.95, table["estimate"], table["quasi_se"]))
    assert [line.get_ydata()[0] for line in ax.lines if line.get_marker() == ">"] == [0]


def test_the_other_plots_show_their_tables():
    shown = subjects(12)
    ax, counts = (
        ll.plot.outcomes(shown["outcomes"], block="bonus"),
        shown["outcomes"].outcome_counts(),
    )
    close([bar.get_width() for bar in ax.patches], counts.loc["bonus", "observed"])
    close(ax.lines[0].get_xdata(), counts.loc["bonus", "expected"])
    table = shown["rule"].table
    bars = ll.plot.rank_differences(shown["rule"]).patches
    close([bar.get_width() for bar in bars], table["rank_difference"])
    points = ll.plot.rule(shown["rule"]).collections[0].get_offsets()
    close(sorted(points.tolist()), sorted(table[["projected", "rule"]].to_numpy().tolist()))
    close(ll.plot.positions(shown["positions"]).images[0].get_array(), shown["positions"].positions)


def test_the_wrong_subject_is_refused():
    with pytest.raises(ll.ModelError, match=r"fit\.simulate_table\(\)"):
        ll.plot.positions(subjects(12)["strengths"])


def test_projected_points_have_their_intervals():
    fit = ll.models.rugby(prior=1).fit(ll.datasets.simulate_season(8, 40))
    ax, expected = ll.plot.projected(fit), fit.projected_intervals()
    ends = np.array(ax.containers[0][2][0].get_segments())[:, :, 0]
    close(ends, expected[["lower", "upper"]])
    close(ax.lines[-1].get_xdata(), fit.table().points_per_match)
