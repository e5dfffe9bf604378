from datetime import date

import pandas as pd
import pytest

import loglin as ll
from loglin.data.columns import Column
from loglin.data.times import read_dates


def dates(*cells, dayfirst=None, date_origin=None):
    return read_dates(Column.of(pd.Series(cells, name="date")), dayfirst, date_origin).tolist()


def test_spellings_mix():
    spellings = ["2005-08-13", "2005/8/13", 20050813, "13/08/05", "13-08-2005", "13.8.2005"]
    spellings += ["13 Aug 2005", "13-Aug-05", "Sat 13th August 2005", "Aug 13, 2005"]
    assert set(dates(*spellings, date(2005, 8, 13))) == {pd.Timestamp("2005-08-13")}


def test_the_order_is_shown_or_given():
    assert dates("01/02/2024", "13/02/2024")[0].month == 2
    assert dates("01/02/2024", "02/13/2024")[0].month == 1
    assert dates("01/02/2024", "2024-03-04", dayfirst=True)[1].month == 3
    assert dates("01/02/2024", dayfirst=False)[0].month == 1


def test_times_blanks_and_centuries():
    assert dates("13/02/2024 3:05 PM", None, "") == [
        pd.Timestamp("2024-02-13 15:05"),
        pd.NaT,
        pd.NaT,
    ]
    assert dates("2024-02-01T10:00+01:00") == [pd.Timestamp("2024-02-01 09:00Z")]
    assert dates("30/07/66") == [pd.Timestamp("1966-07-30")]
    assert dates(40789, date_origin="1899-12-30") == [pd.Timestamp("2011-09-03")]


@pytest.mark.parametrize(
    "time", [" - 19:00", " \u2013 7:00pm", " at 7:00 p.m.", ", 07:00:00 PM", "T19:00:00.000"]
)
@pytest.mark.parametrize("day", ["13 Jul 1990", "Jul 13 1990", "1990-07-13", "13/07/90"])
def test_times_of_day(day, time):
    assert dates(day + time) == [pd.Timestamp("1990-07-13 19:00")]


@pytest.mark.parametrize(
    ("zone", "utc"),
    [
        (" GMT+1", "09:00"),
        (" GMT-5", "15:00"),
        (" utc+05:30", "04:30"),
        (" GMT+0100 (Central European Time)", "09:00"),
        ("-0500", "15:00"),
        (" GMT", "10:00"),
    ],
)
@pytest.mark.parametrize("time", ["2024/03/15 10:00:00 AM", "2024-03-15 10:00"])
def test_zones(time, zone, utc):
    assert dates(time + zone) == [pd.Timestamp(f"2024-03-15 {utc}Z")]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["01/02/2024"], {}, "'01/02/2024' in row 0.*dayfirst=True"),
        (["13/02/2024", "02/13/2024"], {}, "row 1, month first.*row 0, day first"),
        (["02/13/2024"], {"dayfirst": True}, "not a date with dayfirst=True"),
        (["2024-02-30"], {}, "not a date"),
        (["2024-13-01 3:00 PM"], {}, "not a date"),
        (["2024-02-01 25:00"], {}, "not a date"),
        (["2024-02-01 15:00 EST"], {}, "not a date.*15:00\\+01:00"),
        (["2024-02-01 15:00-17:00"], {}, "not a date"),
        (["3 Sep"], {}, "not a date"),
        (["Aug 2005"], {}, "not a date"),
        ([40789], {}, "date_origin="),
        (["2024-02-01T10:00Z", "2024-02-02"], {}, "no time zone"),
    ],
)
def test_refusals(cells, options, message):
    with pytest.raises(ll.DataError, match=message):
        dates(*cells, **options)
