"""What must hold of any fit, on small random problems that are often separated or on an edge."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import optimize, special
from small_problems import matches, regression
from support import close, examples

import loglin as ll

PROBABILITY_LINKS = ["logit", "probit", "cloglog", "cauchit", "log", "identity"]
LINKS = {
    "gaussian": ["identity", "log", "inverse", "sqrt"],
    "binomial": PROBABILITY_LINKS,
    "poisson": ["log", "sqrt", "identity"],
    "gamma": ["inverse", "log", "identity", "sqrt"],
    "inverse_gaussian": ["inverse_squared", "inverse", "log", "identity"],
    "quasipoisson": ["log"],
    "quasibinomial": ["logit"],
    "wedderburn": ["logit"],
}
PAIRS = [(family, link) for family, links in LINKS.items() for link in links]
CATALOGUE = {
    "rao_kupper": (ll.models.rao_kupper(advantage=True), ll.models.rao_kupper()),
    "generalised_davidson": (ll.models.generalised_davidson(), ll.models.davidson()),
    "judge_discrimination": (ll.models.judge_discrimination(), ll.models.bradley_terry()),
}
SEEDS = st.integers(0, 2**32)
# A smaller seed is no simpler a problem.
UNSHRUNK = [Phase.generate]


def at_least_as_good(fit, other):
    assert fit.deviance <= other.deviance + 1e-5 * (1 + other.deviance)


@pytest.mark.parametrize(("family", "link"), PAIRS)
@settings(max_examples=examples(2), phases=UNSHRUNK)
@given(seed=SEEDS)
def test_no_restriction_of_a_regression_fits_better(family, link, seed):
    table, rng = regression(family, seed)
    fit = ll.gnm("y ~ g + x", table, family=family, link=link, weights="w")
    at_least_as_good(fit, fit.update("y ~ g"))
    at_least_as_good(fit, fit.update("y ~ x"))
    name = rng.choice(fit.params.index[1:])
    value = np.nan_to_num(fit.params[name], posinf=8, neginf=-8) * rng.uniform(0, 1.1)
    try:
        held = fit.update(constrain={name: value})
    except ll.ConvergenceError as error:
        assert "outside the family's range" in str(error)
    else:
        at_least_as_good(fit, held)


@pytest.mark.parametrize(("family", "link"), PAIRS)
@settings(max_examples=examples(2), phases=UNSHRUNK)
@given(seed=SEEDS)
def test_fitted_values_depend_on_no_accident_of_the_data(family, link, seed):
    table, rng = regression(family, seed)
    fit = ll.gnm("y ~ g + x", table, family=family, link=link, weights="w")
    unit, weight = 10.0 ** rng.integers(-8, 9, 2)
    origin = 10.0 ** rng.integers(0, 8)
    others = [
        fit.update(data=table.assign(g=table.g.map(dict(zip("abcd", "zyxw", strict=True))))),
        fit.update(data=table.sample(frac=1, random_state=0)),
        fit.update(data=table.assign(w=table.w * weight)),
        fit.update(data=table.assign(x=(table.x + origin) * unit)),
        fit.update("y ~ x", eliminate="g"),
    ]
    for other in others:
        close(other.fittedvalues.sort_index(), fit.fittedvalues, 1e-5, 1e-5)
    some = table.iloc[::3]
    for each in (fit, others[-1]):
        close(each.predict(some), each.fittedvalues[some.index], 1e-7, 1e-7)


@pytest.mark.parametrize("name", CATALOGUE)
@settings(max_examples=examples(2), phases=UNSHRUNK)
@given(seed=SEEDS)
def test_no_restriction_of_a_catalogue_model_fits_better(name, seed):
    (model, nested), (table, rng) = CATALOGUE[name], matches(name, seed)
    fit = model.fit(table)
    assert fit.llf >= nested.fit(table).llf - 1e-5
    if name != "judge_discrimination":
        held = {rng.choice(fit.params.index): rng.normal(0, 2)}
        assert fit.llf >= model.replace(constrain=held).fit(table).llf - 1e-3


@pytest.mark.parametrize("name", CATALOGUE)
@settings(max_examples=examples(2), phases=UNSHRUNK)
@given(seed=SEEDS)
def test_forecasts_depend_on_no_accident_of_the_data(name, seed):
    model, (table, rng) = CATALOGUE[name][0], matches(name, seed)
    fit = model.fit(table)
    chances = fit.predict()
    result = np.sign(table.home_score - table.away_score).map({1: "H", 0: "D", -1: "A"})
    if fit.random_sd.empty:
        close(np.log([chances.at[row] for row in result.items()]).sum(), fit.llf, 1e-4)
    close(fit.predict(table[::3]), chances[::3], 1e-7)
    renamed = table.assign(home=9 - table.home, away=9 - table.away)
    renamed["judge"] = table.judge.map(dict(zip("pqrs", "dcba", strict=True)))
    other = model.fit(renamed.sample(frac=1, random_state=0))
    close(other.predict(renamed), chances, 1e-3)
    both = pd.concat([fit.params, other.params], axis=1).filter(regex=r"^\w+$", axis=0).dropna()
    np.testing.assert_array_equal(*np.isinf(both).to_numpy().T)
    if name != "judge_discrimination":
        weighted = table.assign(w=10.0 ** rng.integers(-8, 9))
        close(model.replace(weights="w").fit(weighted).predict(), chances, 1e-3)


@pytest.mark.parametrize("seed", [114, 124])
def test_walls_beside_vanishing_cells_and_heavy_weights(seed):
    test_fitted_values_depend_on_no_accident_of_the_data.hypothesis.inner_test(
        "binomial", "log", seed
    )


def test_a_maximum_beside_a_pole_is_reached_from_far_along_its_valley():
    test_no_restriction_of_a_regression_fits_better.hypothesis.inner_test(
        "gaussian", "inverse", 2_000_000
    )


def best_davidson_llf(table, start):
    """The generalised model's nearest maximum, from its definition. The last strength is 0."""

    def loss(values):
        strength, (draw, scale, mode) = np.r_[values[:-3], 0], values[-3:]
        lead, m = strength[table.home] - strength[table.away], special.expit(mode)
        p, q = special.log_expit(lead), special.log_expit(-lead)
        closeness = m * (p - np.log(m)) + (1 - m) * (q - np.log1p(-m))
        logs = special.log_softmax([q, draw + np.exp(scale) * closeness, p], axis=0)
        return -logs[1 + table.home_score - table.away_score, table.index].sum()

    return -optimize.minimize(loss, start).fun


@pytest.mark.parametrize(
    ("seed", "start"),
    [
        (26, [-0.2, 0.3, 0.6, 0.4, 0.3, 0, 4, 0.1]),
        (141, [0, 0.1, 0.2, -0.2, 5.7, 0]),
        (51330, [0, 0.15, 0.03, -0.06, 0.1, 0, 6.4, 0]),
        (385, [-1.04, 0.49, -0.4, 0.28, -1.5, -0.06, 2.6, 0.05]),
        (318, [-0.3, 0.2, -0.3, 3.4, 0.1]),
    ],
)
def test_a_maximum_that_few_random_starts_reach(seed, start):
    table = matches("generalised_davidson", seed)[0]
    close(ll.models.generalised_davidson().fit(table).llf, best_davidson_llf(table, start), 1e-5)


def test_rounding_error_far_along_a_curve_is_not_a_better_fit():
    table = matches("generalised_davidson", 141)[0]
    fit = ll.models.generalised_davidson(constrain={"draw": 0.83}).fit(table)
    assert ll.models.davidson(constrain={"draw": 0.83}).fit(table).llf < fit.llf
    assert fit.llf < best_davidson_llf(table, [0, 0.1, 0.2, -0.2, 5.7, 0])


@pytest.mark.parametrize("seed", [29, 71])
def test_what_settles_along_a_curve_is_finite(seed):
    # Draws become impossible beyond a certain lead. That takes no infinite strength.
    table = matches("generalised_davidson", seed)[0]
    fit = ll.models.generalised_davidson().fit(table)
    assert list(fit.params.index[~np.isfinite(fit.params)]) == ["draw", "tie_scale"]
    chances = fit.predict()[["A", "D", "H"]].to_numpy()
    close(
        np.log(chances[table.index, 1 + table.home_score - table.away_score]).sum(), fit.llf, 1e-4
    )


@pytest.mark.parametrize(
    "seed", [113, 171, 1050, 13596817], ids=["two maxima", "circling", "swinging mode", "bound"]
)
def test_judges_whose_likelihood_is_awkward(seed):
    test_no_restriction_of_a_catalogue_model_fits_better.hypothesis.inner_test(
        "judge_discrimination", seed
    )


def test_what_is_carried_along_a_curve_but_slows_down_is_finite():
    table = matches("generalised_davidson", 230)[0]
    assert np.isfinite(ll.models.generalised_davidson().fit(table).params[:5]).all()


@pytest.mark.parametrize(
    ("seed", "infinite"),
    [
        # Draws become impossible beyond a lead, and the teams within it close up.
        (484, ["draw", "tie_scale"]),
        # A team that never wins or never loses still draws, so draws must ignore its lead.
        (155, ["strength[2]", "tie_scale"]),
        (2574, ["strength[1]", "strength[2]", "tie_scale"]),
        (3042, [*(f"strength[{k}]" for k in range(1, 5)), "tie_scale"]),
        (3329, ["strength[1]", "strength[3]", "strength[5]", "tie_scale"]),
        (406, ["strength[5]", "tie_scale", "tie_mode"]),
        # Some start leaps to where the mode has no effect.
        (343, ["tie_mode"]),
    ],
)
@pytest.mark.slow
def test_all_that_runs_off_together_is_infinite_and_nothing_else(seed, infinite):
    params = ll.models.generalised_davidson().fit(matches("generalised_davidson", seed)[0]).params
    # Where draws come to ignore the lead, their mode may be anywhere.
    params = params if "tie_mode" in infinite else params.drop("tie_mode")
    assert list(params.index[np.isinf(params)]) == infinite and params.notna().all()


def test_a_summary_names_a_bound_that_is_reached_and_rival_maxima():
    def notes(name, seed, **options):
        fit = getattr(ll.models, name)(**options).fit(matches(name, seed)[0])
        return " ".join(str(fit.summary()).split())

    assert "At its bound" in notes("judge_discrimination", 1050)
    assert "several maxima" in notes("generalised_davidson", 318)
    assert "At its bound" not in notes("judge_discrimination", 1050, sd=1)


def test_what_diverges_as_the_log_of_a_log_is_not_finite():
    # A team draws away and never at home, which takes a mode of 0 as its strength runs off.
    fit = ll.models.generalised_davidson().fit(matches("generalised_davidson", 721)[0])
    assert list(fit.params.index[~np.isfinite(fit.params)]) == [
        "strength[3]",
        "tie_scale",
        "tie_mode",
    ]


@pytest.mark.slow
def test_a_maximum_far_along_a_flat_valley_is_no_limit():
    table = matches("generalised_davidson", 475)[0]
    fit = ll.models.generalised_davidson().fit(table)
    assert not np.isinf(fit.params[["draw", "tie_scale"]]).any()
    # The side that always loses still draws, in 1 of its 14 away matches.
    close(fit.predict({"home": [1], "away": [0]}), [[13 / 14, 1 / 14, 0]], 1e-4)
