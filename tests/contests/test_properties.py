"""What must hold for any outcome table on any schedule, infinite estimates included."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from support import close

import loglin as ll


@st.composite
def leagues(draw, most_matches=60):
    """A model with mirrored outcomes in one or two blocks, and matches drawn at random."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    teams, count = draw(st.integers(2, 7)), draw(st.integers(2, most_matches))
    home = rng.integers(teams, size=count)
    away = (home + rng.integers(1, teams, count)) % teams
    matches = pd.DataFrame({"home": [f"T{k}" for k in home], "away": [f"T{k}" for k in away]})
    blocks = []
    for name in ["result", "bonus"][: draw(st.integers(1, 2))]:
        gaps = draw(st.lists(st.integers(1, 4), min_size=1, max_size=2, unique=True))
        points = [
            p
            for gap in gaps
            for low in [rng.integers(2)]
            for p in ((low + gap, low), (low, low + gap))
        ]
        points += [(1, 1)] * draw(st.booleans())
        blocks.append(ll.Outcomes(name, {f"{name}{k}": p for k, p in enumerate(points)}))
        matches[name] = rng.choice(list(blocks[-1].outcomes), count)
    terms = "strength(home, away) + propensity()" + " + advantage()" * draw(st.booleans())
    return ll.Model(f"{' + '.join(block.name for block in blocks)} ~ {terms}", blocks), matches


def assert_same(one, other, matches, other_matches=None):
    close([one.llf, one.aic, one.bic], [other.llf, other.aic, other.bic], 1e-7)
    close(
        one.predict(matches),
        other.predict(matches if other_matches is None else other_matches),
        1e-7,
    )


@given(leagues())
def test_expected_points_equal_actual_points(league):
    table = league[0].fit(league[1]).table()
    close(table["expected_points"], table["points"], 1e-7)


@given(leagues())
def test_the_likelihood_is_that_of_the_forecasts(league):
    model, matches = league
    fit = model.fit(matches)
    observed = [
        fit.predict(block=block.name).at[row, label]
        for block in model.outcomes
        for row, label in matches[block.name].head(60).items()
    ]
    close(fit.llf, np.log(observed).sum(), 1e-7)


@given(leagues())
def test_relabelling_row_order_and_pooling_change_nothing(league):
    model, matches = league
    fit = model.fit(matches)
    names = {f"T{k}": f"U{9 - k}" for k in range(7)}
    relabelled = matches.replace(names)
    other = model.fit(relabelled.sample(frac=1, random_state=0))
    assert_same(fit, other, matches, relabelled)
    close(other.table()["projected"], fit.table()["projected"].rename(names).to_dict(), 1e-7)
    pooled = model.replace(weights="count").fit(matches.value_counts().reset_index())
    assert_same(fit, pooled, matches)
    close(pooled.bse, fit.bse, 1e-7)


@pytest.mark.parametrize(
    "how", [{"design": "dense"}, {"design": "sparse"}, {"solver": "cg"}, {"solver": "direct"}]
)
@given(league=leagues(), prior=st.sampled_from([0, 2]))
def test_all_design_forms_and_solvers_agree(how, league, prior):
    model, matches = league[0].replace(prior=prior), league[1]
    fit, other = model.fit(matches), model.fit(matches, **how)
    assert_same(fit, other, matches)
    close(other.strengths(), fit.strengths(), 1e-6)


def long_design(fit):
    cells = fit.cells
    columns = [
        cells.home_points * (cells.home == team) + cells.away_points * (cells.away == team)
        for team in fit.strengths().index
    ]
    pair = cells.block + cells[["home_points", "away_points"]].apply(
        lambda p: str(sorted(p)), axis=1
    )
    columns += [cells.advantage] * ("advantage" in fit.params)
    return np.column_stack([*columns, pd.get_dummies(pair), pd.get_dummies(cells.stratum)]).astype(
        float
    )


@given(leagues(most_matches=14))
def test_exactly_the_cells_that_can_vanish_are_fitted_as_zero(league):
    """A cell's fitted count is positive just when some table with the same totals has it so."""
    fit = league[0].fit(league[1])
    cells, design = fit.cells, long_design(fit)
    for cell in np.flatnonzero(cells["count"] == 0):
        cost = -np.eye(len(cells))[cell]
        most = -linprog(cost, A_eq=design.T, b_eq=design.T @ cells["count"]).fun
        assert (cells["fitted"][cell] > 0) == (most > 1e-9)
    close(design.T @ cells["fitted"], design.T @ cells["count"], 1e-7)


@given(leagues(most_matches=14))
def test_a_contrast_is_infinite_just_when_every_direction_of_recession_agrees(league):
    fit = league[0].fit(league[1])
    design, seen = long_design(fit), fit.cells["count"].to_numpy() > 0
    groups = fit.strengths()["group"]
    for other in np.flatnonzero(groups == groups.iloc[0])[1:]:
        contrast = np.eye(design.shape[1])[0] - np.eye(design.shape[1])[other]
        bounds = {"A_ub": design, "b_ub": 0 * seen, "A_eq": design[seen], "b_eq": 0 * seen[seen]}
        falls, rises = (
            linprog(s * contrast, **bounds, bounds=(-1, 1)).fun < -1e-9 for s in (1, -1)
        )
        estimate = fit.contrast(groups.index[0], groups.index[other]).estimate
        if falls or rises:
            close(estimate, np.nan if falls and rises else np.inf if rises else -np.inf)
        else:
            assert np.isfinite(estimate)
