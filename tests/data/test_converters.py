import io

import numpy as np
import pandas as pd
import pytest
from support import close

import loglin as ll


def contrast(matches, **options):
    found = ll.models.bradley_terry(**options).fit(matches).contrast("A", "B")
    return [found.estimate, found.se]


THREE_TO_ONE = [np.log(3), np.sqrt(4 / 3)]


def test_winners_pair_by_position():
    winners = pd.Series(list("AAAB"), index=[3, 2, 1, 0])
    close(contrast(ll.from_winners(winners, pd.Series(list("BBBA")))), THREE_TO_ONE, 1e-6)


@pytest.mark.parametrize(("winners", "message"), [(["A"], "1 winners"), ("AB", "not str")])
def test_bad_lists(winners, message):
    with pytest.raises(ll.DataError, match=message):
        ll.from_winners(winners, ["B", "A"])


def test_matrices():
    array = np.array([[9, 3], [1, 9]])
    reordered = pd.DataFrame({"B": [3, None], "A ": [None, 1]}, index=["A", "B"])
    typed = ll.read_matches(io.StringIO(",A,B\nA,-,3\nB,1,-"))
    for arguments in [(array, ["A", "B"]), (reordered,), (typed,)]:
        close(contrast(ll.from_win_matrix(*arguments)), THREE_TO_ONE, 1e-6)
        pooled = ll.from_win_matrix(*arguments, pooled=True)
        close(contrast(pooled, weights="count"), THREE_TO_ONE, 1e-6)
    assert array[0, 0] == 9


def test_a_typed_matrix_with_pairs_that_never_met():
    typed = ll.read_matches(io.StringIO(",A,B,C,D\nA,,2,,\nB,1,,,\nC,,,,\nD,,,,"))
    assert ll.from_win_matrix(typed).home.tolist() == ["A", "A", "B"]


@pytest.mark.parametrize(
    ("wins", "message"),
    [
        ([[0, 1, 2], [1, 0, 2]], "square"),
        ([[0, -1], [1, 0]], "0 over 1 are -1"),
        ([[0, 1], [None, 0]], "1 over 0 are blank"),
        ([[0, "x"], [1, 0]], "'x', not a number"),
        ([[0, 1.5], [1, 0]], "pooled=True"),
        (pd.DataFrame(1, ["A", "B"], ["A", "C"]), "'B', 'C'"),
        (pd.DataFrame(1, ["A", "A"], ["A", "A"]), "twice"),
        (pd.DataFrame(1, ["A", "Total"], ["A", "Total"]), "totals"),
    ],
)
def test_bad_matrices(wins, message):
    with pytest.raises(ll.DataError, match=message):
        ll.from_win_matrix(wins)


def test_scores():
    given = pd.DataFrame({"Score": ["24-17", " 2 \u2013 1", "0:3", None, "-"]}, index=list("aabcd"))
    split = ll.split_score(given)
    close(split.home_score, [24, 2, 0, np.nan, np.nan])
    close(split.away_score, [17, 1, 3, np.nan, np.nan])
    assert list(given) == ["Score"]
    with pytest.raises(ll.DataError, match="into="):
        ll.split_score(split)


def test_chess_scores():
    split = ll.split_score({"score": ["1/2-1/2", "½-½", "0-1"]})
    assert split.away_score.tolist() == [0.5, 0.5, 1]


@pytest.mark.parametrize(
    ("score", "message"),
    [("2-1 (aet)", "not a score"), (45293, "not a score"), ("02-Jan", "turned into a date")],
)
def test_bad_scores(score, message):
    with pytest.raises(ll.DataError, match=f"row 1.*{message}"):
        ll.split_score({"score": ["1-0", score]})
