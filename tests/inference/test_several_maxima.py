"""Profile intervals where the likelihood has several maxima, against least squares on a grid."""

import numpy as np
import pytest
from scipy import stats

import loglin as ll


def accepted(fit, y, designs):
    """For each design, the ends of each coefficient's accepted values; NaN where it has none."""
    level = fit.deviance + stats.t.ppf(0.975, fit.df_resid) ** 2 * fit.dispersion
    inverse = np.linalg.pinv(designs)
    best = inverse @ y
    room = level - ((y - np.einsum("gij,gj->gi", designs, best)) ** 2).sum(axis=1)
    reach = np.sqrt(np.where(room > 0, room, np.nan)[:, None] * (inverse**2).sum(axis=2))
    return best - reach, best + reach


def sample(seed, size, curve, sd):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, size))
    return x, curve(x) + rng.normal(0, sd, size)


@pytest.mark.parametrize(("seed", "name"), [(3, "k"), (4, "b"), (4, "a")])
def test_an_interval_allows_for_every_place_of_a_knee(seed, name):
    x, y = sample(seed, 30, lambda x: 1 + 0.2 * x + 0.6 * np.maximum(x - 5, 0), 0.8)
    fit = ll.gnm("y = a + c * x + b * max(x - k, 0); a, b, c, k ~ 1", {"x": x, "y": y})
    knees = np.union1d(np.linspace(x[1], x[-2], 4000), x[1:-1])
    designs = np.stack(np.broadcast_arrays(1, np.maximum(x - knees[:, None], 0), x), axis=2)
    lower, upper = accepted(fit, y, designs)
    ends = {own: (np.nanmin(lower[:, j]), np.nanmax(upper[:, j])) for j, own in enumerate("ab")}
    ends["k"] = knees[np.isfinite(lower[:, 0])][[0, -1]]
    assert fit.profile_intervals(name).iloc[0].tolist() == pytest.approx(ends[name], abs=3e-3)


@pytest.mark.parametrize("seed", [5, 6])
def test_an_interval_spans_a_second_peak_that_fits_nearly_as_well(seed):
    x, y = sample(seed, 25, lambda x: np.exp(-((x - 3) ** 2)) + 0.8 * np.exp(-((x - 7) ** 2)), 0.3)
    fit = ll.gnm("y = a + b * exp(-(x - m)^2); a, b, m ~ 1", {"x": x, "y": y})
    places = np.linspace(-1, 11, 4000)
    designs = np.stack(np.broadcast_arrays(1, np.exp(-((x - places[:, None]) ** 2))), axis=2)
    is_accepted = np.isfinite(accepted(fit, y, designs)[0][:, 0])
    assert np.diff(is_accepted).sum() > 2
    ends = places[is_accepted][[0, -1]]
    assert fit.profile_intervals("m").iloc[0].tolist() == pytest.approx(ends, abs=3e-3)


def test_two_knees_do_not_swap_places():
    x, y = sample(5, 60, lambda x: 1.5 * np.maximum(x - 3, 0) - 2 * np.maximum(x - 7, 0), 0.6)
    lines = "y = a + b * max(x - k, 0) + c * max(x - m, 0); a, b, c, k, m ~ 1"
    lower, upper = ll.gnm(lines, {"x": x, "y": y}).profile_intervals("k").iloc[0]
    assert (lower < 3 < upper < 4) or (6 < lower < 7 < upper)


def test_a_second_peak_may_be_either_of_two_others():
    x = np.linspace(0, 10, 30)
    bumps = np.exp(-((x[:, None] - [2, 5, 8]) ** 2))
    y = (bumps @ [3, 1.5, 1.4] + np.random.default_rng(10).normal(0, 0.3, 30)).round(2)
    lines = "y = a * exp(-(x - k)^2) + b * exp(-(x - m)^2); a, b, k, m ~ 1"
    ends = ll.gnm(lines, {"x": x, "y": y}).profile_intervals(["k", "m"]).sort_values("lower")
    assert ends.round().to_numpy().tolist() == [[2, 2], [5, 8]]


@pytest.mark.parametrize("declared", ["k ~ 1", "log(k) ~ 1", "k = 2 * pi / p; log(p) ~ 1"])
def test_the_stronger_of_two_frequencies_is_found(declared):
    x = np.sort(np.random.default_rng(9).uniform(0, 10, 30)).round(2)
    y = (np.sin(x) + np.sin(3 * x) + np.random.default_rng(27).normal(0, 0.4, 30)).round(2)
    fit = ll.gnm(
        f"y = a + b * sin(k * x) + c * cos(k * x); a, b, c ~ 1; {declared}", {"x": x, "y": y}
    )
    phases = np.arange(0.1, 9, 0.002)[:, None] * x
    designs = np.stack(np.broadcast_arrays(1, np.sin(phases), np.cos(phases)), axis=2)
    least = ((y - designs @ np.linalg.pinv(designs) @ y) ** 2).sum(axis=1).min()
    assert least - 0.01 < fit.deviance <= least
