import numpy as np
import pandas as pd
import pytest
import xarray as xr

from terratrain import UserError
from terratrain.data.timeline import Timeline


def composites(days, first_day=0, years=range(2018, 2023)):
    starts = (pd.Timestamp(year, 1, 1) + pd.Timedelta(days=first_day) for year in years)
    return np.concatenate([pd.date_range(s, f"{s.year}-12-31", freq=f"{days}D") for s in starts])


def days_of_months(*days):
    return pd.to_datetime(
        [f"{y}-{m}-{d}" for y in range(2018, 2022) for m in range(1, 13) for d in days]
    )


AXES = {
    "8-day": composites(8),
    "16-day": composites(16),
    "16-day from 9 January": composites(16, 8),
    "8-day stamped on day 5": composites(8, 4),
    "dekads": days_of_months(1, 11, 21),
    "dekad ends": days_of_months(1, 11, 21) - pd.Timedelta(days=1),
    "half-months": days_of_months(1, 16),
    "mid-month": days_of_months(15),
    "month starts": pd.date_range("2018", periods=60, freq="MS"),
    "month ends": pd.date_range("2018", periods=60, freq="ME"),
    "quarters": pd.date_range("2018-02", periods=40, freq="3MS"),
    "years": pd.date_range("1950", periods=60, freq="YS"),
    "weeks": pd.date_range("2018", periods=200, freq="7D"),
    "unbroken 16 days": pd.date_range("2018-01-03", periods=90, freq="16D"),
    "30 days": pd.date_range("2018", periods=60, freq="30D"),
    "noon": pd.date_range("2019-06-01 12:00", periods=600, freq="D"),
    "hours": pd.date_range("2019-12-20", periods=600, freq="h"),
    "360-day": xr.date_range("2095", periods=900, calendar="360_day"),
    "no-leap months": xr.date_range("0004", periods=60, freq="MS", calendar="noleap"),
}


def timeline(dates, period=None):
    return Timeline(xr.DataArray(np.asarray(dates), dims="time", name="time"), period)


@pytest.mark.parametrize("name", AXES)
def test_future_dates_continue_the_axis_despite_gaps_and_disorder(name):
    dates, random = np.asarray(AXES[name]), np.random.default_rng(0)
    for _ in range(5):
        known = int(random.integers(len(dates) // 2, len(dates) - 1))
        kept = np.flatnonzero(random.random(known) > 0.15)
        kept = random.permutation(np.union1d(kept, [0, known - 1]))
        line = timeline(dates[kept])
        np.testing.assert_array_equal(line.steps, kept)
        np.testing.assert_array_equal(line.future(len(dates) - known).values, dates[known:])
        assert line.future(1).encoding["calendar"] == getattr(dates[0], "calendar", "standard")
        assert len({tuple(season) for season in line.seasons()}) == known


@pytest.mark.parametrize(
    ("name", "minutes"), [("hours", 3), ("noon", 200), ("unbroken 16 days", 0)]
)
def test_wandering_stamps_and_a_stray_date_shift_no_step(name, minutes, capsys):
    dates, random = AXES[name], np.random.default_rng(0)
    given = dates + pd.to_timedelta(random.integers(-minutes, minutes + 1, len(dates)), "min")
    strays = [] if minutes else [dates[0] - pd.Timedelta(days=3), dates[9] + pd.Timedelta(days=5)]
    line = timeline(given.append(pd.DatetimeIndex(strays)))
    np.testing.assert_array_equal(line.selected, np.arange(len(dates)))
    np.testing.assert_array_equal(line.steps, line.selected)
    assert "WARNING" in capsys.readouterr().err


def test_composites_within_one_year_restart_too():
    future = timeline(composites(16, years=[2021])).future(2).values
    assert [str(date)[:10] for date in future] == ["2022-01-01", "2022-01-17"]


@pytest.mark.parametrize(
    ("period", "steps"),
    [([2019, 2020], 24), (["2019-03", "2019-04"], 2), (["2019-03-02", "2019-05-01"], 2)],
)
def test_a_period_includes_both_ends(period, steps):
    assert timeline(AXES["month starts"], period).length == steps


@pytest.mark.parametrize(
    ("horizon", "steps"), [(3, 3), ("12", 12), ("365D", 23), ("6m", 11), ("2 years", 46)]
)
def test_horizons(horizon, steps):
    assert timeline(AXES["16-day"]).steps_in(horizon) == steps


@pytest.mark.parametrize("horizon", [0, -1, "-40D", "1h", "6 s", "soon", 10**9, "nan", 2.5])
def test_bad_horizons(horizon):
    with pytest.raises(UserError, match="horizon"):
        timeline(AXES["16-day"]).steps_in(horizon)


@pytest.mark.parametrize(
    ("dates", "period", "cause"),
    [
        (["2020-01-01", "2020-01-02", "2020-01-02"], None, "2020-01-02 00:00:00 appears twice"),
        (["2020-01-01", "2020-01-08", "2020-01-15", "2020-01-19"], None, "2020-01-19 .* is off"),
        (["2020-01-01"], None, "single time step"),
        (["1900-01-01", "2020-01-01", "2020-01-02", "2020-01-03"], None, "Only 4 of"),
        (["2020-01-01", "2020-01-02"], [1990, 1995], "holds none of the data"),
        (["2020-01-01", "2020-01-02"], ["1/2/2020", 2021], "not a year or a date"),
    ],
)
def test_bad_axes(dates, period, cause):
    with pytest.raises(UserError, match=cause):
        timeline(pd.to_datetime(dates), period)
