"""Every tool that takes a column of times reads it alike."""

import numpy as np
import pandas as pd
import pytest
from support import close

import loglin as ll

BT = ll.models.bradley_terry()
STEPS = np.random.default_rng(0).permutation(120) // 10
MATCHES = ll.datasets.simulate_season(4, 120, sport="win_loss")[
    ["home", "away", "home_score", "away_score"]
]
DAYS = pd.Series(pd.Timestamp("2023-12-25") + pd.to_timedelta(STEPS, "D"))
FORMS = {
    "datetimes": DAYS,
    "zoned": DAYS.dt.tz_localize("Asia/Tokyo"),
    "dates": DAYS.dt.date,
    "periods": DAYS.dt.to_period("D"),
    "day first": DAYS.dt.strftime("%d/%m/%Y"),
    "month first": DAYS.dt.strftime("%m/%d/%y"),
    "named months": DAYS.dt.strftime("%d %b %Y - 15:00"),
    "compact": DAYS.dt.strftime("%Y%m%d"),
    "categories": DAYS.dt.strftime("%d/%m/%Y").astype("category"),
    "ordered dates": pd.Categorical(DAYS, ordered=True),
    "digits": STEPS.astype(str),
    "ordered labels": pd.Categorical.from_codes(STEPS, list("qwertyuiopas"), ordered=True),
    "a season's months": pd.Categorical.from_codes(STEPS, np.roll(range(1, 13), 5), ordered=True),
}


def results(times):
    matches = MATCHES.assign(when=times)
    return [
        ll.models.elo().track(matches, time="when").ratings.sort_index(),
        ll.cross_validate(BT, matches, 2, rolling="when").table.select_dtypes("number"),
        ll.compare_ratings({"elo": ll.models.elo()}, matches, time="when").forecasts,
    ]


@pytest.mark.parametrize("form", FORMS)
def test_tools_agree(form):
    close(ll.decay_weights(FORMS[form], 2), 0.5 ** ((11 - STEPS) / 2))
    for found, expected in zip(results(FORMS[form]), results(STEPS), strict=True):
        assert found.equals(expected)


def test_months():
    close(ll.decay_weights(["2024-02", "2024-03"], 29), [0.5, 1])


@pytest.mark.parametrize(("last", "message"), [("soon", "not a date"), (None, "blank in row 119")])
def test_tools_refuse_alike(last, message):
    matches = MATCHES.assign(when=[*FORMS["day first"][:-1], last])
    for tool in (
        lambda: ll.models.elo().track(matches, time="when"),
        lambda: ll.cross_validate(BT, matches, rolling="when"),
        lambda: ll.compare_ratings({"elo": ll.models.elo()}, matches, time="when"),
    ):
        with pytest.raises(ll.DataError, match=message):
            tool()
