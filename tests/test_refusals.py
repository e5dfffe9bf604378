"""Sizes past a limit and ill-formed input get our own error, before any memory is spent."""

import io
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from support import close, partial_derivative

import loglin as ll
from loglin.datasets import simulate_schools, simulate_season
from loglin.ratings import kernels

HUGE, ROWS = 10**10, 60_000
WIDE = pd.DataFrame({"x": np.linspace(0, 1, ROWS), "y": 0.0, "c": np.arange(ROWS) // 2})
SEASON = simulate_season(4, 40, sport="win_loss")
BT = ll.models.bradley_terry()


@pytest.mark.parametrize(
    "term",
    [
        "C(c, contr.sum)",
        "C(c, contr.helmert)",
        "C(c, contr.diff)",
        "C(c % 100, contr.poly)",
        "C(c, levels=range(10**10))",
        "poly(x, 10**6)",
        "poly(x, 10**6, raw=True)",
        "bs(x, df=10**6)",
        "cr(x, knots=np.linspace(0, 1, 10**5))",
        "te(cr(x, df=13), cr(x, df=13), cr(x, df=13))",
        "poly(x, 95, raw=True):poly(1 - x, 95, raw=True)",
    ],
)
def test_a_term_too_wide_to_hold(term):
    with pytest.raises(ll.LimitError):
        ll.gnm(f"y ~ {term}", WIDE)


def traits_of_many_levels():
    matches = {"home": range(30_000), "away": range(1, 30_001), "home_score": 1, "away_score": 0}
    items = pd.DataFrame({"b": np.arange(30_001) + 0.5})
    BT.replace(formula="result ~ trait(home, away, 'C(b)')", items=items).fit(matches)


def many_matches():
    return simulate_season(4, 12_000, sport="win_loss").assign(t=range(12_000))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ll.models.preference(HUGE),
        lambda: ll.models.preference(range(HUGE**3)),
        lambda: simulate_season(100_000),
        lambda: simulate_season(10, HUGE),
        lambda: simulate_season(HUGE, 10),
        lambda: simulate_season(100_000, 10, schedule="round_robin"),
        lambda: BT.track(SEASON, passes=HUGE),
        lambda: BT.track(many_matches(), season="t", shrink=0.1),
        lambda: BT.fit(SEASON).rank_by_prior(range(HUGE)),
        lambda: (
            ll.models.least_squares().fit(SEASON).what_if("Team 1", "Team 2", responses=range(HUGE))
        ),
        lambda: ll.compare_ratings({"a": BT}, many_matches(), refits=HUGE),
        traits_of_many_levels,
    ],
)
def test_a_request_too_large(call):
    with pytest.raises(ll.LimitError):
        call()


def by_traits():
    items = pd.DataFrame({"b": [4, 1, 2, 9]}, sorted(set(SEASON.home)))
    return BT.replace(formula="result ~ trait(home, away, 'b')", items=items).fit(SEASON)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: ll.block_information(by_traits()), r"Add strength\(home, away\)"),
        (lambda: simulate_season(4.5), "teams is 4.5"),
        (lambda: simulate_season(4, spread=-1), "spread"),
        (lambda: simulate_season(4, spread=1e6), "Lower spread"),
        (lambda: simulate_schools(seed=-1), "seed is -1"),
        (lambda: ll.models.preference(2.5), "levels is 2.5"),
        (lambda: ll.gnm("y ~ x", {"x": [[1], [2]], "y": [1, 2]}), "'x' holds lists"),
        (lambda: ll.gnm("y ~ x", {"x": [1j, 2], "y": [1, 2]}), "holds 1j, not a number"),
        (lambda: ll.gnm("y ~ np.ones((2, 2, 2))", WIDE[:2]), "3 axes"),
        (lambda: ll.gnm("y ~ x", WIDE[:3], context=3), "context maps names"),
        (lambda: ll.decay_weights([[1], [1, 2]], 1), "holds lists"),
        (lambda: ll.decay_weights(["2024-01-01"], 1, now=[1]), "one date"),
    ],
)
def test_ill_formed_input(call, advice):
    with pytest.raises(ll.LoglinError, match=advice):
        call()


def test_skipping_to_the_end_of_any_file():
    text = io.StringIO("home,away\nA,B\nTotal,1\n")
    assert list(ll.read_matches(text, skip=range(3, HUGE)).home) == ["A"]


def test_a_numba_that_will_not_import_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "numba.py").write_text("raise ImportError('needs an older NumPy')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "numba", raising=False)
    monkeypatch.setattr(kernels, "FEWEST_CELLS_COMPILED", 0)
    close(BT.track(SEASON).forecasts, BT.track(SEASON, compiled=False).forecasts, 0)
    with pytest.raises(ll.ModelError, match="needs an older NumPy"):
        BT.track(SEASON, compiled=True)


@pytest.mark.parametrize(
    ("function", "tolerance"),
    [
        (np.tanh, 1e-15),
        (lambda v: np.where(v > 0, 1 - 2 / (np.exp(2 * v) + 1), 0), 1e-15),
        (lambda v: np.tanh(np.asarray(v, dtype=float)), 1e-10),
    ],
)
def test_derivatives_leave_the_warning_filters_alone(function, tolerance):
    at, seen = np.array([0.5, 2.0]), []

    def watched(values):
        seen.append(list(warnings.filters))
        return function(values)

    close(partial_derivative(watched, [at], 0), np.cosh(at) ** -2, tolerance)
    assert all(filters == warnings.filters for filters in seen)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.update(starts=10**10), "10,000"),
        (lambda fit: fit.profile("x", range(10**7)), "coarser"),
        (lambda fit: fit.update(eliminate=3), "name of a column"),
        (lambda fit: ll.to_latex(fit.tidy(), digits=10**10), "0 to 17"),
        (lambda fit: ll.gnm((1, 2)), r"\(y, X\)"),
    ],
)
def test_absurd_options_of_a_regression(call, message):
    with pytest.raises(ll.LoglinError, match=message):
        call(ll.gnm("y ~ x", {"y": [1, 3, 2], "x": [1, 2, 3]}))
