"""Repairs to self-reported results."""

import numpy as np
import pandas as pd
import pytest

import loglin as ll

COLUMNS = ["home_score", "away_score", "home_tries", "away_tries"]
nan = np.nan


@pytest.mark.parametrize(
    ("declared", "before", "after", "reasons"),
    [
        ("H", [22, 5, 3, 1], [22, 5, 3, 1], []),
        ("H", [22, 5, 1, 3], [22, 5, 3, 1], ["tries swapped"] * 2),
        ("H", [12, 5, 4, 1], [12, 5, 2, 1], ["too many tries for the score"]),
        ("L", [0, 0, nan, nan], [0, 3, 0, 0], ["declared win at 0-0"] * 3),
        ("D", [0, 0, 0, 0], [0, 0, 0, 0], []),
        ("W", [24, 13, 3, nan], [24, 13, 3, 2], ["one try count blank"]),
        ("W", [24, 13, nan, nan], [24, 13, nan, nan], []),
        ("won", [5, 22, 3, 1], [22, 5, 3, 1], ["score contradicts result and tries"] * 2),
        ("H", [5, 22, 1, 3], [5, 22, 1, 3], ["result contradicts score; left as it is"]),
        (None, [nan, nan, nan, nan], [nan, nan, nan, nan], []),
    ],
)
def test_each_rule(declared, before, after, reasons):
    matches = pd.DataFrame([before], ["m1"], COLUMNS).assign(said=declared)
    original = matches.copy()
    repaired, report = ll.repair_results(matches, "said")
    np.testing.assert_array_equal(repaired.loc["m1", COLUMNS].astype(float), after)
    assert list(report["reason"]) == reasons and set(report.index) <= {"m1"}
    pd.testing.assert_frame_equal(matches, original)
    pd.testing.assert_frame_equal(ll.repair_results(repaired, "said").data, repaired)


def test_the_report_uses_the_datas_own_names_and_types_are_kept():
    matches = pd.DataFrame([[12, 5, 4, 1]], [7], ["home_score", "away_score", "HT", "away_tries"])
    repaired, report = ll.repair_results(matches.astype("UInt8"), columns={"home_tries": "HT"})
    assert report.loc[7].tolist() == ["HT", 4, 2, "too many tries for the score"]
    assert (repaired.dtypes == "UInt8").all()


def test_refusals():
    matches = pd.DataFrame([[12, 5, 2, 1]], columns=COLUMNS)
    with pytest.raises(ll.DataError, match="'said' has an unknown result in row 0"):
        ll.repair_results(matches.assign(said="void"), "said")
    with pytest.raises(ll.DataError, match="'home_tries' is negative"):
        ll.repair_results(matches.assign(home_tries=-1))
