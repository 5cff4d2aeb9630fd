from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import terratrain
from helpers import trained
from terratrain import UserError
from terratrain.cli.predict import predict_to_file
from terratrain.data import cube as cube_module
from terratrain.data import output
from terratrain_tasks.vegetation import series
from terratrain_tasks.vegetation.baselines import Baselines
from terratrain_tasks.vegetation.hindcast import hindcasts
from terratrain_tasks.vegetation.linear import Linear
from terratrain_tasks.vegetation.settings import VegetationData
from terratrain_tasks.vegetation.source import Source

ORIGIN = "2009-11-30"


@pytest.fixture(scope="module")
def model(cube, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TERRATRAIN_HOME", str(tmp_path_factory.mktemp("home")))
        run = trained("vegetation", f"data.source={cube}", "model.width=16", "trainer.steps=120")
        return terratrain.load(run.model_uri)


@pytest.mark.parametrize("weather", ["predicted", "climatology"])
def test_changing_everything_after_the_origin_changes_no_forecast(model, data, weather):
    forecast = model.predict(data, "2Y", origin=ORIGIN, weather=weather)
    changed = data.where(data.time <= np.datetime64(ORIGIN), 7 - data)
    for other in (changed, data.sel(time=slice(ORIGIN))):
        xr.testing.assert_identical(
            model.predict(other, 46, origin=ORIGIN, weather=weather), forecast
        )
    assert not model.predict(data * 0.9, 46, origin=ORIGIN, weather=weather).equals(forecast)


def test_scored_forecasts_see_nothing_after_their_origins(model, data):
    """Scoring has the whole series at hand, for the network, the regression and the normals."""
    task, origin = model.task, 136

    def forecasts(dataset):
        record = next(iter(task.test_records(VegetationData(source=dataset))))
        (cells,) = task._some_cells([task.unpack(record)])
        linear = Linear(cells["values"], cells["outlook"], task.year)
        peers = Baselines(linear, task.blend.leads, 100)
        for raw in hindcasts(task.forecaster, cells, range(100, 184), task.blend.leads, task.year):
            found = task.blend(linear, raw)
            parts = [found.mean, *found.offsets.transpose(2, 0, 1), *peers(raw.origins, raw.lead)]
            yield np.stack(parts)[..., raw.origins <= origin + 1]

    changed = data.where(data.time <= data.time[origin], data + 1)
    for before, after in zip(forecasts(data), forecasts(changed), strict=True):
        np.testing.assert_array_equal(before[..., :-1], after[..., :-1])
        assert not np.array_equal(before[..., -1], after[..., -1])


@pytest.mark.parametrize("step", ["12h", "D", "7D", "10D", "MS", "QS", "YS"])
def test_the_outlook_of_any_lead_holds_nothing_from_after_the_origin(step):
    time = pd.date_range("2001-03-05", "2009", freq=step)
    dataset = xr.Dataset({"x": ("time", np.zeros(len(time)))}, {"time": time})
    source, random = Source(dataset, ["x"], VegetationData()), np.random.default_rng(0)
    values = random.normal(size=(1, len(time), 1)).astype("f4")
    for origin in random.integers(len(time) // 4, 3 * len(time) // 4, 12):
        hidden = np.where(np.arange(len(time))[:, None] > origin, np.nan, values)
        known = origin + series.known_lead(np.arange(1, 3 * source.year), source.year)
        whole, past = (series.outlook(v, source.seasons(), source.year) for v in (values, hidden))
        np.testing.assert_array_equal(whole[:, known], past[:, known])


def test_evaluate_scores_what_predict_gives(model, data):
    data = data.isel(time=slice(162))  # one step into the held-out year
    scores = model.evaluate(data).tables["scores"].set_index("lead")
    forecast, came = model.predict(data.isel(time=slice(161)), 1), data.ndvi[-1]
    came = came.where(data.ndvi[-2].notnull().variable)
    low, high = forecast.ndvi_quantile.sel(quantile=[0.1, 0.9])
    area = np.cos(np.radians(data.lat))
    found = [(forecast.ndvi - came) ** 2, ((low <= came) & (came <= high)).where(came.notnull())]
    square, coverage = (float(part.weighted(area).mean()) for part in found)
    assert (square**0.5, coverage) == pytest.approx(
        scores.loc[1, ["rmse", "coverage_80"]], rel=1e-4
    )


def test_forecasts_are_labelled_like_the_input(model, data):
    data.ndvi[:, 0, 0] = np.nan
    past = data.sel(time=slice(None, "2010-11-30"))
    forecast = model.predict(past, horizon=25)
    assert list(forecast) == ["ndvi", "ndvi_quantile", "precipitation", "temperature"]
    assert forecast.ndvi_quantile.attrs["units"] == "1" and forecast.attrs["weather"] == "predicted"
    np.testing.assert_array_equal(forecast.time, data.time[-25:])
    xr.testing.assert_identical(forecast.lat.variable, data.lat.variable)
    assert forecast.ndvi[:, 0, 0].isnull().all() and int(forecast.ndvi.isnull().sum()) == 25
    errors = abs(forecast - data).mean()
    assert errors.ndvi < 0.12 and errors.temperature < 2.5 and errors.precipitation < 1.5
    assert forecast.ndvi_quantile.diff("quantile").min() >= 0
    xr.testing.assert_allclose(model.predict(past, horizon=3), forecast.isel(time=slice(3)))

    backwards = slice(None, None, -1)
    turned = past.transpose("lon", "time", "lat").isel(lat=backwards, time=backwards)
    found = model.predict(turned, 25).transpose(*forecast.ndvi_quantile.dims).sortby("lat")
    xr.testing.assert_allclose(found, forecast)
    one_cell = model.predict(past.isel(lat=2, lon=3), 25)
    xr.testing.assert_allclose(one_cell, forecast.isel(lat=2, lon=3))
    part = model.predict(past, 25, region=[6, 41, 7, 42])
    xr.testing.assert_allclose(part, forecast.sel(lon=slice(6, 7), lat=slice(41, 42)))


def test_a_forecast_in_tiles_and_through_the_disk_is_the_same(model, data, monkeypatch):
    data.ndvi[:, :2] = np.nan
    expected = model.predict(data, 30)
    data.to_zarr(
        "tiled.zarr", encoding={name: {"chunks": (50, 2, 3)} for name in data}, zarr_format=2
    )
    monkeypatch.setattr(cube_module, "BLOCK_BYTES", 5000)
    monkeypatch.setattr(output, "MEMORY_BYTES", 4000)
    assert model.predict("tiled.zarr", 30).ndvi_quantile.chunks
    for name in ("out.nc", "out.zarr"):
        predict_to_file(str(model.folder), "tiled.zarr", Path(name), "30")
        xr.testing.assert_allclose(xr.load_dataset(name), expected)


def test_given_weather_makes_a_scenario_that_follows_it(model, data):
    plain, told = (model.predict(data, 12, origin=ORIGIN, weather=w) for w in ("climatology", data))
    assert told.attrs["weather"] == "scenario" and "not a forecast" in told.attrs["title"]
    assert ((told - data) ** 2).ndvi.mean() < 0.8 * ((plain - data) ** 2).ndvi.mean()
    # Of the scenario's file, only the drivers count.
    blind = data.assign(ndvi=data.ndvi * 0).isel(lat=slice(None, None, -1))
    xr.testing.assert_identical(model.predict(data, 12, origin=ORIGIN, weather=blind), told)

    (data[["precipitation"]].mean(["lat", "lon"]) / 4).to_netcdf("drought.nc")
    data.to_netcdf("cube.nc")
    options = ["weather=drought.nc", f"origin={ORIGIN}", "region=[5,40,7,42]"]
    predict_to_file(str(model.folder), "cube.nc", Path("dry.nc"), "12", Path("dry.png"), options)
    assert (xr.load_dataset("dry.nc").ndvi - plain.ndvi).mean() < -0.01


@pytest.mark.parametrize(
    ("weather", "cause"),
    [
        (lambda data: "climate", "Give predicted, climatology or a file"),
        (lambda data: data * np.nan, "missing at every cell"),
        (
            lambda data: data.drop_indexes("lat").isel(lat=slice(None, None, -1)),
            "not on the input's",
        ),
        (lambda data: data[["ndvi"]], "none of the drivers"),
        (lambda data: data.sel(time=slice("2010-02")), "no 'precipitation' for 2010-03-06"),
        (lambda data: data.resample(time="D").ffill(), "Resample it"),
        (lambda data: data.assign_coords(lat=data.lat + 0.1), "not on the input's grid"),
        (lambda data: data.assign(temperature=data.temperature.assign_attrs(units="m")), "is in m"),
    ],
)
def test_weather_that_does_not_fit_is_refused(model, data, weather, cause):
    with pytest.raises(UserError, match=cause):
        model.predict(data, 12, origin=ORIGIN, weather=weather(data))


def test_a_mistyped_option_is_named(model, data):
    with pytest.raises(UserError, match="Did you mean 'weather'"):
        model.predict(data, wether="climatology")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data.drop_vars("temperature"), "lacks temperature"),
        (lambda data: data.assign(temperature=data.temperature.assign_attrs(units="m")), "is in m"),
        (lambda data: data.assign(ndvi=data.ndvi * 1e4), "far outside"),
        (lambda data: data.resample(time="MS").mean(), "steps are 30.4 days"),
        (lambda data: data.isel(time=slice(20)), "fewer than the model's context"),
        (lambda data: data.assign(ndvi=data.ndvi * np.nan), "Every value of 'ndvi' is missing"),
    ],
)
def test_input_that_the_model_does_not_know_is_refused(model, data, change, cause):
    with pytest.raises(UserError, match=cause):
        model.predict(change(data))
