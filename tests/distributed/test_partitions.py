"""A formula means on a Dask frame what it does in memory, whatever each partition holds."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import close

import loglin as ll

# Sorted, so that the first partition shows one value of k and never the level "c".
SEASON = ll.datasets.simulate_season(4, 240, sport="win_loss").assign(
    k=np.repeat([0, 1, 3], 80), g=[*"ab" * 40, *"bc" * 80]
)
CONTEXT = {"demean": lambda v: v - v.mean(), "twice": lambda v: 2 * v}


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def model(term, **options):
    formula = f"result ~ strength(home, away) + {term}"
    return ll.models.bradley_terry(context=CONTEXT, **options).replace(formula=formula)


@pytest.mark.parametrize(
    "covariate",
    [
        "center(k)",
        "scale(k)",
        "k - k.mean()",
        "k / len(k)",
        "C(k > k.median())",
        "demean(k)",
        "k.cumsum()",
    ],
)
def test_what_needs_all_the_rows_is_refused(covariate):
    with pytest.raises(ll.ModelError, match="depends on all the rows at once"):
        model(f"advantage({covariate})").fit(dd.from_pandas(SEASON, 3))


@pytest.mark.parametrize("response", ["center(k)", "demean(k)"])
def test_nor_may_the_response_need_them(response):
    margin = ll.Model(f"{response} ~ strength(home, away)", family="gaussian", context=CONTEXT)
    with pytest.raises(ll.ModelError, match="depends on all the rows at once"):
        margin.fit(dd.from_pandas(SEASON, 3))


@pytest.mark.parametrize(
    "term",
    [
        "advantage(twice(k))",
        "advantage(scale(k, center=1, scale=2))",
        "advantage(poly(k, 2, raw=True))",
        "advantage(bs(k, degree=1, knots=[1], lower_bound=0, upper_bound=3))",
        "advantage() + advantage():Relative(g, 'c')",
        "advantage() + advantage():C(g, Treatment('c'))",
        "trait(home, away, 'center(b)'):k",
    ],
)
def test_what_needs_only_its_own_row_is_fitted(term):
    declared = model(term, items=pd.DataFrame({"b": [4, 1, 2, 9]}, sorted(set(SEASON.home))))
    close(declared.fit(dd.from_pandas(SEASON, 3)).params, declared.fit(SEASON).params.to_dict())


@pytest.mark.parametrize("term", ["advantage(venue)", "advantage(~venue)", "advantage(venue + 1)"])
def test_truth_values_survive_being_made_text(term):
    season = SEASON.assign(venue=pd.Series(SEASON.index % 3 > 0, dtype=object))
    spread, whole = model(term).fit(dd.from_pandas(season, 2)), model(term).fit(season)
    close(spread.params, whole.params.to_dict())
    at = {"venue": False}
    pd.testing.assert_frame_equal(spread.table(at=at), whole.table(at=at))


def test_numbers_made_text_are_not_taken_for_a_factor():
    frame = dd.from_pandas(SEASON.astype({"k": object}), 2)
    with pytest.raises(ll.DataError, match=r"Write C\(k\) for a factor"):
        model("advantage(k)").fit(frame)
    close(model("advantage(1 * k)").fit(frame).params, model("advantage(k)").fit(SEASON).params)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", {"weights": "w", "cluster": "c"}),
        ("n ~ x * g", {"family": "poisson", "eliminate": "c", "offset": "w"}),
        ("cbind(n, w) ~ I(x**2) + C(c)", {"family": "binomial", "cov": "robust"}),
    ],
)
def test_a_regression_is_the_one_in_memory(formula, options):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(600, 2)), columns=["x", "y"]).assign(
        g=np.repeat([*"abc"], 200),
        c=rng.integers(6, size=600),
        n=rng.poisson(2, 600),
        w=rng.integers(3, size=600),
    )
    rows.loc[[3, 400], "x"] = np.nan
    with dask.config.set(scheduler="synchronous"):
        spread, whole = (ll.gnm(formula, own, **options) for own in (dd.from_pandas(rows, 3), rows))
        close(spread.tidy(), whole.tidy(), 1e-6)
        for name in ("nobs", "llf", "aic", "df_resid", "null_deviance", "dropped"):
            close(getattr(spread, name), getattr(whole, name), 1e-6)
        close(
            pickle.loads(pickle.dumps(spread)).predict(rows, se=True),
            whole.predict(rows, se=True),
            1e-6,
        )
        assert spread.summary().facts == whole.summary().facts
        for ask in (spread.predict, spread.residuals, spread.bootstrap, spread.simulate):
            with pytest.raises(ll.ModelError, match="rows in memory"):
                ask()
