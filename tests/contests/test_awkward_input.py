import pickle

import numpy as np
import pandas as pd
import pytest
from support import close, games

import loglin as ll

BT = ll.models.bradley_terry()
WINS = {"H": (1, 0), "A": (0, 1)}
LABELLED = pd.DataFrame({"home": "Bath", "away": "Sale", "result": [*"HHHA"]}, [10, 11, 12, 13])


def test_an_unknown_label():
    with pytest.raises(ll.DataError, match=r"'void' in row 12.*'H', 'A'"):
        ll.paired(
            "result ~ strength(home, away)", LABELLED.assign(result=[*"HA", "void", "H"]), WINS
        )


@pytest.mark.parametrize(
    "labels", [[1, 1, 1, 0], [1.0, 1.0, 1.0, 0.0], ["1", " 1", "1.0", "0"], [True] * 3 + [False]]
)
def test_numeric_labels_in_any_form(labels):
    fit = ll.paired("r ~ strength(home, away)", LABELLED.assign(r=labels), {1: (1, 0), 0: (0, 1)})
    close(fit.contrast("Bath", "Sale").estimate, np.log(3))


def test_an_unseen_team():
    fit = ll.paired("result ~ strength(home, away)", LABELLED, WINS)
    with pytest.raises(ll.DataError, match=r"'Baht' in row 0.*Did you mean 'Bath'"):
        fit.predict({"home": ["Baht"], "away": ["Sale"]})
    with pytest.raises(ll.DataError, match=r"'Sal' .*Did you mean 'Sale'"):
        fit.contrast("Bath", "Sal")


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("away", "A", "'A' plays itself"),
        ("away", None, "'away' is blank"),
        ("home", " ", "'home' is blank"),
        ("n", -1, "weight 'n' is negative"),
        ("n", np.nan, "weight is missing"),
        ("x", np.inf, "x is infinite"),
        ("x", np.nan, "x is missing"),
        ("home_score", np.inf, "'home_score' is infinite"),
        ("home_score", "W/O", "'home_score' holds 'W/O', not a number,"),
        ("away_score", 1, "No outcome of result .* home_score=1, away_score=1"),
    ],
)
def test_a_bad_row_is_named(column, value, message):
    matches = games("A-B 3-1", n=1, x=0.5).set_axis([*"pqrs"])
    matches[column] = [value if row == "q" else old for row, old in matches[column].items()]
    with pytest.raises(ll.DataError, match=f"{message}.* in row 'q'"):
        ll.models.bradley_terry(advantage="x", weights="n").fit(matches)


@pytest.mark.parametrize("count", [-1, np.nan])
def test_a_bad_count(count):
    outcomes = {
        "H": ll.Outcome(count="w", points=(1, 0)),
        "A": ll.Outcome(count="l", points=(0, 1)),
    }
    with pytest.raises(ll.DataError, match=r"count 'l'.* row 11"):
        BT.replace(outcomes=outcomes).fit(LABELLED.assign(w=2, l=[1, count, 1, 1]))


def test_overlapping_outcomes_show_the_match():
    outcomes = {
        "H": ll.Outcome("home_score >= away_score", points=(1, 0)),
        "A": ll.Outcome("home_score <= away_score", points=(0, 1)),
    }
    with pytest.raises(
        ll.DataError, match=r"\('H', 'A'\) fits home_score=1, away_score=1 in row 2"
    ):
        BT.replace(outcomes=outcomes).fit(games("A-B 1-1-1"))


@pytest.mark.parametrize(
    "names", [["Bath", "Bath ", " Bath", "Bath\xa0"], ["B\xe9th", "Be\u0301th"] * 2]
)
def test_one_team_however_it_is_typed(names):
    assert len(BT.fit(games("A-B 3-1", home=names)).strengths()) == 2


def test_case_is_never_silently_two_teams():
    matches = games("A-B 2-2", home=["Bath", "bath"] * 2)
    with pytest.raises(ll.DataError, match=r"'Bath' and 'bath'.*case_sensitive=True"):
        BT.fit(matches)
    assert len(BT.replace(case_sensitive=True).fit(matches).strengths()) == 3


def test_other_factors_keep_their_case():
    matches = games("A-B 2-2", venue=["N", "n"] * 2)
    assert "advantage[venue[n]]" in ll.models.bradley_terry("venue").fit(matches).params


def test_numbers_as_ids():
    fit = BT.fit(games("A-B 3-1", home=7, away=10.0))
    assert list(fit.params.index) == ["strength[7]", "strength[10]"]
    close(fit.predict({"home": [10], "away": [7]}), [[0.25, 0.75]])


@pytest.mark.parametrize("blank", [np.nan, None, pd.NA, "", "  "])
def test_a_missing_score_is_a_fixture_to_come(blank):
    played = games("A-B 3-1-1")
    fixture = pd.DataFrame([["A", "New", blank, blank]], columns=played.columns)
    fit = ll.models.davidson().fit(pd.concat([played.astype(object), fixture.astype(object)]))
    close(fit.params, ll.models.davidson().fit(played).params)
    assert "1 fixture to come" in fit.summary()


@pytest.mark.parametrize("blank", ["home_score", "away_score"])
@pytest.mark.parametrize(
    "use",
    [
        ll.models.davidson().fit,
        ll.models.maher().fit,
        ll.models.elo().track,
        ll.Model("I(home_score - away_score) ~ strength(home, away)", family="gaussian").fit,
        lambda rows: ll.compare_ratings({"elo": ll.models.elo()}, rows),
    ],
)
def test_one_score_without_the_other_is_refused(use, blank):
    rows = games("A-B 3-1-1")
    with pytest.raises(ll.DataError, match=f"'{blank}' is blank beside .* in row 2. Fill"):
        use(rows.assign(**{blank: rows[blank].drop(2)}))


@pytest.mark.parametrize("response", ["x - y", "x + line - y", "log((1 + x) / (1 + y))", "x + y"])
def test_a_fixture_lacks_both_scores_whatever_their_names(response):
    rows = pd.DataFrame({"p": "A", "q": "B", "x": [2, 0, 3, None], "y": [0, 2, 0, None], "line": 1})
    model = ll.Model(f"I({response}) ~ strength(p, q)", family="gaussian")
    assert "1 fixture to come" in model.fit(rows).summary()
    with pytest.raises(ll.DataError, match=r"'x' is blank beside .*'y'.* in row 3"):
        model.fit(rows.fillna({"y": 1}))


def test_blank_tries_leave_the_result_in():
    season = ll.datasets.simulate_season(6)
    blanked = season.assign(home_tries=season.home_tries.where(season.index > 2))
    fit = ll.models.rugby().fit(blanked)
    assert fit.cells.groupby("block")["count"].sum().to_dict() == {"result": 30, "bonus": 27}
    assert "3 with bonus unknown" in fit.summary()


@pytest.mark.parametrize(
    "kind", ["uint8", "UInt8", "Int64", "str", "string", "category", "float32"]
)
def test_scores_of_any_type(kind):
    season = ll.datasets.simulate_season(6)
    typed = season.astype(dict.fromkeys(season.columns[2:], kind))
    close(ll.models.rugby().fit(typed).params, ll.models.rugby().fit(season).params, 0)


def test_unsigned_scores_do_not_wrap_in_a_formula():
    season = ll.datasets.simulate_season(6)
    model = ll.Model("I(home_score - away_score) ~ strength(home, away)", family="gaussian")
    narrow = season.astype({"home_score": "uint8", "away_score": "uint8"})
    close(model.fit(narrow).params, model.fit(season).params, 0)


@pytest.mark.parametrize(
    ("formula", "cure"),
    [
        ("home_score - away_score ~ strength(home, away)", r"I\(home_score - away_score\)"),
        ("home_score ~ C(home) - C(away)", r"strength\(home, away\)"),
    ],
)
def test_arithmetic_in_a_formula_says_what_to_write(formula, cure):
    for fit in (ll.gnm, ll.paired):
        with pytest.raises(ll.FormulaError, match=cure):
            fit(formula, games("A-B 3-1"), family="gaussian")


def test_a_missing_column_names_the_cure():
    with pytest.raises(ll.DataError, match=r"no column 'home'.*columns=\{'home'"):
        BT.fit(games("A-B 3-1").rename(columns={"home": "host"}))


def test_a_fit_is_independent_of_its_data_and_its_results():
    matches = games("A-B 3-1", "B-C 2-1", x=[1.0, 0] * 3 + [1])
    before = matches.copy()
    fit = ll.models.bradley_terry("x").fit(matches)
    pd.testing.assert_frame_equal(matches, before)
    expected = ll.models.bradley_terry("x").fit(before)
    matches.loc[:, "x"] = 9.0
    params = fit.params
    params[:] = 0
    for copy in (fit, pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(copy.cells, expected.cells)
        pd.testing.assert_frame_equal(copy.tidy(), expected.tidy())
    with pytest.raises(AttributeError):
        fit.formula = "y ~ 1"


def test_names_stay_text():
    names = ["<script>alert(1)</script>", "R&D_50% $x$"]
    summary = BT.fit(games("A-B 3-1", home=names[0], away=names[1])).summary()
    assert "<script>" not in summary._repr_html_()
    assert "&lt;script&gt;" in summary._repr_html_()
    assert r"R\&D\_50\% \$x\$" in summary.to_latex()


def test_a_match_is_no_fixture_for_lack_of_what_it_did_not_need():
    rows = games("A-B 3-1-1")
    rows[["home_extra", "away_extra", "home_kicks", "away_kicks"]] = np.nan
    rows.loc[rows["home_score"] == rows["away_score"], "home_extra":] = 0, 0, 5, 4
    lead = "home_score + home_extra + home_kicks - away_score - away_extra - away_kicks"
    wins = {"H": ll.Outcome(f"{lead} > 0", (1, 0)), "A": ll.Outcome(f"{lead} < 0", (0, 1))}
    with pytest.raises(ll.DataError, match="is blank beside 'home_score', 'away_score'"):
        ll.paired("result ~ strength(home, away)", rows, wins)


def test_one_score_is_refused_where_the_result_needs_tries_too():
    season = ll.datasets.simulate_season(4)
    season.loc[3, ["away_score", "home_tries", "away_tries"]] = np.nan
    with pytest.raises(ll.DataError, match="is blank beside 'home_score' in row 3"):
        ll.models.rugby("top14").fit(season)


@pytest.mark.parametrize(("a", "b"), ["AB", (1, 2)])
def test_a_fixture_has_sides_but_no_winner(a, b):
    rows = pd.DataFrame({"home": a, "away": b, "winner": [a, b, a, None]})
    wins = {"H": ll.Outcome("winner == home", (1, 0)), "A": ll.Outcome("winner == away", (0, 1))}
    close(ll.paired("result ~ strength(home, away)", rows, wins).contrast(a, b).estimate, np.log(2))
