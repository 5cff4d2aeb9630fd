"""The compiled loops, against pandas and plain indexing."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from terratrain.data.random import SampleRandom, hashed
from terratrain_tasks.layers.gpt import GPT
from terratrain_tasks.vegetation import series
from terratrain_tasks.vegetation.linear import Linear
from terratrain_tasks.vegetation.loops import fill_sums
from terratrain_tasks.vegetation.settings import VegetationData
from terratrain_tasks.vegetation.source import Source
from terratrain_tasks.vegetation.windows import Windows


@pytest.fixture(params=["D", "7D", "MS", "QS", "YS"])
def cells(request):
    """Values with gaps, their seasons and the length of their year."""
    time = pd.date_range(
        "2003-03-05", freq=request.param, periods=1200 if "D" in request.param else 70
    )
    dataset = xr.Dataset({"x": ("time", np.zeros(len(time)))}, {"time": time})
    source, random = Source(dataset, ["x"], VegetationData()), np.random.default_rng(0)
    values = random.normal(size=(3, len(time), 2)).astype("f4")
    values[random.random(values.shape) < 0.3] = values[0, :9] = np.nan
    return values, source.seasons(series.BEND_REACH), source.year


def test_normals_are_the_means_of_earlier_years(cells):
    values, seasons, year = cells
    found = series.outlook(values, seasons, year)
    for own, outlook in zip(values, found, strict=True):
        table = pd.DataFrame(own).reindex(range(len(seasons)))
        totals, counts = (
            part.groupby(seasons[:, 1]).cumsum() - part for part in (table.fillna(0), table.notna())
        )
        normals = totals / counts.where(counts > 0)
        np.testing.assert_allclose(outlook[:, series.NORMALS], normals.fillna(0), atol=1e-5)
        np.testing.assert_allclose(outlook[:, series.DOUBTS], 1 / (1 + counts), atol=1e-6)
        for gap, bends in enumerate(outlook[:, series.BENDS].T, 1):
            expected = (normals[0].shift(gap) + normals[0].shift(-gap)) / 2 - normals[0]
            np.testing.assert_allclose(bends, expected.fillna(0) * (year >= 12), atol=1e-5)
    np.testing.assert_array_equal(series.outlook(values, seasons, year, first=41), found[:, 41:])


@pytest.mark.parametrize(("context", "end"), [(2, 60), (24, 25), (50, 51)])
def test_windows_are_slices_of_the_whole_series(cells, context, end):
    values, seasons, year = cells
    steps, shares = values.shape[1], np.array([0.8, 0.2], "f4")
    outlook, area = series.outlook(values, seasons, year)[:, :steps], np.array([1, 2, 3], "f4")
    windows = Windows(context, year, max(2 * year, 12), shares)
    record = {"values": values, "area": area} | series.calendar(seasons)

    def check(cut, cell, origins, is_scored):
        later = origins[:, None] + cut["leads"][..., None]
        known = origins[:, None] + series.known_lead(cut["leads"], year)[..., None]
        truth = values[cell[:, None, None], later.clip(0, steps - 1)]
        truth[~is_scored(later)] = np.nan
        expected = {
            "values": values[cell[:, None], origins.clip(0)],
            "outlook": outlook[cell[:, None], origins.clip(0)],
            "ahead": outlook[cell[:, None, None], known.clip(0, steps - 1)],
            "truth": truth,
            "weight": area[cell] * (~np.isnan(truth[:, 0]) @ shares).sum(axis=1),
        }
        for name, array in expected.items():
            np.testing.assert_allclose(cut[name], array, rtol=1e-5, err_msg=name)

    samples = np.arange(300)
    for last in (end, steps - 1):
        keys, record["first_scored"] = hashed(samples), np.array(last)
        origins = SampleRandom(keys).integers(last - context, 1) + np.arange(context)
        cut = windows.training(record, samples, SampleRandom(keys))
        check(cut, samples % 3, origins, lambda later, last=last: later < last)
    samples, record["first_scored"] = np.arange(3 * -(-(steps - 5) // windows.stride)), np.array(5)
    stops = steps - samples[:, None] // 3 * windows.stride
    firsts = np.maximum(stops - windows.stride, 5)[..., None]
    origins = stops + np.arange(-1 - context, -1)
    check(windows.validation(record, samples), samples % 3, origins, lambda later: later >= firsts)


def test_a_cells_history_is_what_pandas_makes_of_it(cells):
    values, seasons, year = cells
    linear = Linear(values, series.outlook(values, seasons, year), year)
    table = pd.DataFrame(values[..., 0].T)
    level = table.expanding().mean()
    anomaly = table - pd.DataFrame(linear.normal.T[: len(table)]).fillna(level)
    usual = anomaly.abs().expanding().mean().fillna(0) + 1e-6
    total, count = (
        part.ewm(alpha=1 / max(year, 24)).sum()
        for part in (anomaly.abs().fillna(0), anomaly.notna())
    )
    unrest = ((total + usual) / (count + 1) / usual).clip(1 / 3, 3)
    expected = {"last": table.ffill(), "level": level, "anomaly": anomaly, "unrest": unrest}
    for name, frame in expected.items():
        np.testing.assert_allclose(getattr(linear, name), frame.T, atol=1e-4, err_msg=name)


def test_sums_skip_gaps(cells):
    values, _, year = cells
    by_variable, sums = values.transpose(2, 0, 1).copy(), np.empty((2, 6))
    fill_sums(by_variable, year, sums)
    exact = by_variable.astype(float)
    changes = exact[..., year:] - exact[..., :-year]
    terms = exact < 0, np.isfinite(exact), exact, exact**2, np.isfinite(changes), changes**2
    np.testing.assert_allclose(sums.T, [np.nansum(term, axis=(1, 2)) for term in terms], rtol=1e-10)


def test_logs_keep_their_precision_for_rain_in_any_unit():
    values = np.append(np.logspace(-12, 6, 200), [0, -1, np.nan]).astype("f4")[:, None]
    expected = np.log1p(values.astype(float).clip(min=0))
    series.take_logs(values, [True])
    np.testing.assert_allclose(values, expected, rtol=5e-7)


def test_the_last_position_alone_is_that_of_the_whole():
    gpt, x = GPT(16, 2, 9), torch.randn(3, 9, 16)
    torch.testing.assert_close(gpt(x, last=True), gpt(x)[:, -1:])
