"""A formula means the same on new rows and in any kind of frame, or is refused."""

import io
import pickle
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import close, games

import loglin as ll

RNG = np.random.default_rng(1)
ROWS = 48
DATA = pd.DataFrame(
    {
        "x": RNG.uniform(1, 3, ROWS).round(3),
        "z": RNG.normal(size=ROWS).round(3),
        "n": RNG.integers(1, 5, ROWS),
        "g": RNG.choice(["mid", "lo", "it's"], ROWS),
        "t": RNG.random(ROWS) < 0.5,
        "u": RNG.random(ROWS) < 0.5,
        "y": RNG.normal(size=ROWS),
    }
)
CONTEXT = {
    "cube": lambda v: np.asarray(v) ** 3,
    "demean": lambda v: v - v.mean(),
    "trim": lambda v: np.minimum(v, np.quantile(v, 0.97)),
    "qcut": pd.qcut,
    "cut": pd.cut,
    "noise": RNG.normal(size=ROWS),
    "k": 2.5,
}
x, z, n, g, t, u = (DATA[name].to_numpy() for name in "xzngtu")


def dummies(values):
    return (values[:, None] == np.unique(values)[1:]) * 1.0


# Each term beside its columns, worked out here with NumPy.
REMEMBERED = {
    "x + g + t": np.c_[x, dummies(g), t],
    "I((x - x.mean()) ** 2)": (x - x.mean()) ** 2,
    "I(center(x) * center(x))": (x - x.mean()) ** 2,
    "exp(scale(z))": np.exp((z - z.mean()) / z.std(ddof=1)),
    "exp(x / max(x))": np.exp(x / x.max()),
    "exp(x / len(x))": np.exp(x / ROWS),
    "exp(x / x.shape[0] / x.iloc[0])": np.exp(x / ROWS / x[0]),
    "C(x > np.median(x))": x > np.median(x),
    "C(np.digitize(x, np.quantile(x, [0.3, 0.6])))": dummies(
        (x >= np.quantile(x, 0.3)) * 1 + (x >= np.quantile(x, 0.6))
    ),
    "C(cut(x, [0, x.median(), 9]))": x > np.median(x),
    "I(x - g.map(x.groupby(g).mean()))": x - [x[g == level].mean() for level in g],
    "I(x * np.ones(len(x)))": x,
    "cube(x - k)": (x - 2.5) ** 3,
    "I([v * k for v in x])": x,
    "poly(x, 2)": np.c_[x, x**2],
    "bs(x, degree=2, include_intercept=True)": np.c_[x, x**2],
    "te(poly(log(x), 1), poly(z, 1))": (np.log(x) - np.log(x).mean()) * (z - z.mean()),
    "I(t + u)": t * 1 + u * 1,
    "I((x > 2) + (z > 0) - t)": (x > 2) * 1 + (z > 0) * 1 - t * 1,
    "I(~t & u)": ~t & u,
    "I(~(t * u))": ~(t & u),
    "exp(t) : x": np.where(t, np.e, 1) * x,
    "exp10(x)": 10**x,
    "I(n * n - x)": n * n - x,
    "C(n)": dummies(n),
    "C(n % 2 + t)": dummies(n % 2 + t),
    'Relative(g, "it\'s")': dummies(g),
    "I(g == 'lo')": g == "lo",
}
FRAMES = {
    "pandas": lambda d: d,
    "nullable": lambda d: d.convert_dtypes(),
    "arrow types": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "decimals": lambda d: d.assign(x=[Decimal(str(v)) for v in d.x]),
    "truth as text": lambda d: d.astype({"t": str, "u": str}),
    "narrow": lambda d: d.astype({"n": np.uint8}),
    "arrow": lambda d: pa.table(d.to_dict("list")),
    "polars": lambda d: pl.DataFrame(d.to_dict("list")).cast({"x": pl.Decimal(9, 3)}),
    "dict": lambda d: d.to_dict("list"),
}


@cache
def fitted(term, kind):
    return ll.gnm(f"y ~ {term}", FRAMES[kind](DATA), context=CONTEXT)


def least_squares(columns):
    design = np.column_stack([np.ones(ROWS), columns]).astype(float)
    return design @ np.linalg.lstsq(design, DATA.y, rcond=None)[0]


@pytest.mark.parametrize("term", REMEMBERED)
@given(
    st.sampled_from(list(FRAMES)),
    st.sampled_from(list(FRAMES)),
    st.lists(st.integers(0, ROWS - 1), min_size=1, max_size=5),
)
@settings(max_examples=8)
def test_some_fitted_rows_predict_their_fitted_values(term, kind, new_kind, rows):
    fit, expected = fitted(term, kind), least_squares(REMEMBERED[term])
    close(fit.fittedvalues, expected)
    close(fit.predict(FRAMES[new_kind](DATA.iloc[rows])), expected[rows])


def test_a_summary_outlives_a_pickle():
    fit = pickle.loads(pickle.dumps(ll.gnm("y ~ 0 + offset(x - x.mean()) + z", DATA)))
    close(fit.predict({"x": 10, "z": 0}), [10 - x.mean()])


@pytest.mark.parametrize(
    "term",
    [
        "I(x.rank())",
        "np.cumsum(z)",
        "np.sort(z)",
        "I(x.shift(1).fillna(0))",
        "np.nan_to_num(lag(x))",
        "I(np.r_[0, np.diff(x)])",
        "np.arange(len(x))",
        "I(x.groupby(g).transform('mean'))",
        "demean(x)",
        "trim(x)",
        "C(qcut(x, 3, labels=False))",
        "offset(demean(x))",
        "Mult(Const(demean(x)), z)",
        "I(x * noise)",
        "noise",
    ],
)
def test_what_cannot_be_remembered_fits_but_refuses_new_rows(term):
    fit = ll.gnm(f"y ~ {term}", DATA, context=CONTEXT)
    close(fit.predict(DATA), fit.fittedvalues)
    for rows in (DATA[:1], DATA[::-1].reset_index(drop=True)):
        with pytest.raises(ll.FormulaError, match=r"depends on the other rows.*as a column"):
            fit.predict(rows)


def test_dependence_that_the_fitted_rows_hide_shows_on_new_ones():
    fit = ll.gnm("y ~ z + offset(demean(x))", DATA.assign(x=1.0), context=CONTEXT)
    with pytest.raises(ll.FormulaError, match="depends on the other rows"):
        fit.predict({"x": 5, "z": 0})


def paired(right, **options):
    return ll.models.davidson(**options).replace(formula=f"result ~ {right}", context=CONTEXT)


SEASON = ll.datasets.simulate_season(4, 96, sport="football").assign(x=np.r_[x, z])
TRAITS = pd.DataFrame({"b": [4, 1, 2, 9.0]}, sorted(set(SEASON.home)))


def test_strengths_are_read_at_the_fitted_mean():
    matches = games("A-B 3-1", "A-B 1-3", age=[20] * 4 + [40] * 4)
    right = "strength(home, away) + strength(home, away):I(age - age.mean())"
    fit = ll.models.bradley_terry().replace(formula=f"result ~ {right}").fit(matches)
    close(fit.contrast("A", "B", at={"age": 20}).estimate, np.log(3))


def test_cells_and_traits_remember():
    right = "trait(home, away, '(b - b.mean()) ** 2') + draw + I(draw * (x > x.mean()))"
    fit = paired(right, items=TRAITS).fit(SEASON)
    by_hand = paired("trait(home, away, 'c') + draw + draw:w", items=TRAITS.assign(c=[0, 9, 4, 25]))
    expected = by_hand.fit(SEASON.assign(w=SEASON.x > SEASON.x.mean()))
    fixture = {"home": "New", "away": "Team 1", "x": 2.0, "w": True}
    new = pd.DataFrame({"b": [7.0], "c": [9]}, ["New"])
    close(fit.predict(fixture, items=new), expected.predict(fixture, items=new))


def test_cells_and_traits_refuse():
    fit = paired("trait(home, away, 'b.rank()') + draw", items=TRAITS).fit(SEASON)
    with pytest.raises(ll.FormulaError, match="depends on the other rows"):
        fit.predict({"home": "New", "away": "Team 1"}, items=pd.DataFrame({"b": [7]}, ["New"]))
    fit = paired("strength(home, away) + I(draw * x.rank())").fit(SEASON)
    assert "Matches" in fit.summary()
    with pytest.raises(ll.FormulaError, match="depends on the other rows"):
        fit.predict(SEASON[:2])
    with pytest.raises(ll.FormulaError, match=r"draw:center\(x\)"):
        paired("strength(home, away) + center(draw * x)").fit(SEASON)


def test_a_track_goes_on_with_the_summaries_of_its_first_matches():
    def track(response, covariate):
        formula = f"I({response}) ~ strength(home, away) + offset({covariate})"
        model = ll.Model(formula, family="gaussian", step=0.1)
        return model.track(SEASON[:40]).update(SEASON[40:]).forecasts

    goals, mean = SEASON.home_score[:40].mean(), SEASON.x[:40].mean()
    learned = track("home_score - home_score.mean()", "x - x.mean()")
    close(learned, track(f"home_score - {goals}", f"x - {mean}"))


@pytest.mark.parametrize(
    "term",
    [
        "bs(x, df=5, include_intercept=True)",
        "cr(x, df=4)",
        "cc(x, df=4)",
        "te(cr(x, df=3), cr(z, df=3))",
    ],
)
def test_a_basis_that_adds_to_one_leaves_room_for_the_intercept(term):
    fit, basis = ll.gnm(f"y ~ {term}", DATA), np.asarray(patsy.dmatrix(f"0 + {term}", DATA))
    assert len(fit.params) == basis.shape[1] and fit.bse.notna().all()
    close(fit.fittedvalues, least_squares(basis))
    close(ll.gnm(f"y ~ 0 + {term}", DATA).params, np.linalg.lstsq(basis, DATA.y, rcond=None)[0])


def test_hashed_levels_take_their_contrasts():
    fit = ll.gnm("y ~ hashed(g, 1000, contr.sum)", DATA)
    close(fit.params["Intercept"], DATA.groupby("g").y.mean().mean())


def test_patsy_reads_a_true_response_as_success():
    fit = ll.gnm(patsy.dmatrices("t ~ 1", DATA), family="binomial")
    close(fit.params, [np.log(t.sum() / (~t).sum())])
    with pytest.raises(ll.DataError, match="The response is a factor"):
        ll.gnm(patsy.dmatrices("g ~ 1", DATA[g != "lo"]), family="binomial")


def test_patsy_designs_on_new_rows():
    fit = ll.gnm(patsy.dmatrices("y ~ center(x) + C(n) + np.log(x)", DATA))
    expected = least_squares(np.c_[x, dummies(n), np.log(x)])
    close(fit.predict(DATA[:2].assign(x=[np.nan, x[1]])), [np.nan, expected[1]])
    for term in ("I(x - x.mean())", "I(x.rank())", "C(x > x.median())"):
        with pytest.raises(ll.FormulaError, match="depends on the other rows"):
            ll.gnm(patsy.dmatrices(f"y ~ {term}", DATA)).predict(DATA[:1])


def test_digits_are_numbers_in_arithmetic_and_labels_elsewhere():
    digits = DATA.assign(a=(n * 4).astype(str), b=(t * 10).astype(str))
    for term, columns in {
        "I(a + b)": n * 4 + t * 10,
        "I(a > b)": n * 4 > t * 10,
        "log(a)": np.log(n),
        "a": dummies(n),
        "I(a == '8')": n == 2,
        "C(a + b)": dummies(n * 2 + t),
        "I(a + '-' + b)": dummies(n * 2 + t),
    }.items():
        close(ll.gnm(f"y ~ {term}", digits).fittedvalues, least_squares(columns))
    with pytest.raises(ll.DataError, match="holds '1O', not a number, in row 3"):
        ll.gnm("y ~ I(a + b)", digits.assign(b=digits.b.mask(digits.index == 3, "1O")))


def test_margins_from_scores_typed_as_text():
    scores = {"home_score": ["10", "2", "9", ""], "away_score": ["9", "10", "10", ""]}
    fit = ll.models.least_squares().fit({"home": ["A"] * 4, "away": ["B"] * 4} | scores)
    close(fit.contrast("A", "B").estimate, (1 - 8 - 1) / 3)


@pytest.mark.parametrize("kind", [int, str, "category"])
def test_a_known_level_is_known_however_it_is_typed(kind):
    fit = ll.gnm("t ~ Random(n, sd=1)", DATA.astype({"n": kind}), family="binomial")
    for level in (n[0], float(n[0]), str(n[0])):
        close(fit.predict({"n": [level]}, scale="link"), fit.predict(scale="link")[:1])


def test_new_rows_take_the_fitted_order_of_categories():
    ordered = DATA.assign(g=pd.Categorical(g, ["lo", "mid", "it's"], ordered=True))
    fit = ll.gnm("y ~ I(g.cat.codes) + I(g > 'lo')", ordered)
    close(fit.predict(DATA[:4]), least_squares(dummies(g))[:4])


def test_unordered_levels_are_sorted_and_ordered_ones_kept():
    def levels(data):
        return [name[2:-1] for name in ll.gnm("y ~ 0 + g", data).params.index]

    own, words = ["mid", "lo", "it's"], ["mid", "it's", "lo"] * 2
    frame = pl.DataFrame({"g": words, "y": range(6)})
    table = pa.table({"g": pa.array(words).dictionary_encode(), "y": range(6)})
    for data in (
        frame.cast({"g": pl.Categorical}),
        table,
        table.to_pandas(types_mapper=pd.ArrowDtype),
    ):
        assert levels(data) == sorted(own)
    assert levels(frame.cast({"g": pl.Enum(own)})) == own
    assert levels(pa.Table.from_pandas(DATA.assign(g=pd.Categorical(g, own)))) == own


def test_arrow_dates_are_dates():
    text = "date,home,away,home_score,away_score\n2024-01-03,A,B,1,0\n2024-01-01,B,A,1,0\n"
    arrow = pd.read_csv(io.BytesIO(text.encode()), engine="pyarrow", dtype_backend="pyarrow")
    close(ll.decay_weights(arrow.date, 2, now="2024-01-05"), [0.5, 0.25])
    # B wins first, and gains half of the step of 0.1 from A.
    close(ll.models.elo().track(arrow, time="date").forecasts.H, [1 / (1 + np.exp(0.1)), 0.5])
    for data in (arrow, pa.table(arrow.to_dict("list")), pl.DataFrame(arrow.to_dict("list"))):
        with pytest.raises(ll.DataError, match="date holds times"):
            ll.gnm("home_score ~ date", data)


def test_decimals_are_numbers_in_a_paired_model():
    model = paired("strength(home, away) + draw + advantage(x)")
    decimals = SEASON.assign(x=[Decimal(str(v)) for v in SEASON.x])
    pd.testing.assert_frame_equal(model.fit(decimals).table(), model.fit(SEASON).table())
    close(ll.decay_weights([Decimal(1), Decimal(3)], 2), [0.5, 1])


def test_truth_values_in_quotes_are_still_text():
    fit = ll.gnm("y ~ I(t == 'True')", DATA.astype({"t": str}))
    close(fit.fittedvalues, least_squares(t))


def test_a_blank_is_not_quietly_below_a_threshold():
    fixture = {"home": "Team 1", "away": "Team 2", "x": np.nan}
    with pytest.raises(ll.DataError, match="x is missing in row 0"):
        paired("strength(home, away) + draw:I(x > 1)").fit(SEASON).predict(fixture)
    fit = paired("strength(home, away) + draw:np.where(x > 1, x, 0)").fit(SEASON)
    close(fit.predict(fixture), fit.predict(fixture | {"x": 0}))


@pytest.mark.parametrize("kind", [object, "string", pd.ArrowDtype(pa.string())])
def test_blank_text_equals_no_word(kind):
    venue = pd.Series(["own", None, "shared"] * 32, dtype=kind)
    fit = paired("strength(home, away) + advantage(v == 'own')").fit(SEASON.assign(v=venue))
    by_hand = paired("strength(home, away) + advantage(v)").fit(SEASON.assign(v=[1, 0, 0] * 32))
    close(fit.params, by_hand.params.to_numpy())


def test_a_function_that_writes_to_its_argument_changes_no_data():
    def merged(values):
        values[values == "lo"] = "mid"
        return values

    data = DATA.copy()
    fit = ll.gnm("y ~ merged(g)", data, context={"merged": merged})
    close(fit.predict(data.iloc[:9]), least_squares(g == "it's")[:9])
    pd.testing.assert_frame_equal(data, DATA)
