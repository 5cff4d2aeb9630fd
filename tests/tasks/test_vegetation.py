from pathlib import Path

import h3
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import terratrain
from helpers import losses, same_weights, task_and_batches, trained
from terratrain import UserError
from terratrain.cli.predict import predict_to_file
from terratrain.data.shards import Shards
from terratrain.data.stream import Stream
from terratrain_tasks.vegetation.series import DOUBT, NORMAL, with_normals


@pytest.fixture
def data(cube):
    return xr.load_dataset(cube).drop_encoding()


def test_it_keeps_the_contract(cube):
    terratrain.check_task("vegetation", [f"data.source={cube}", "model.width=8"])


def test_normals_are_means_of_earlier_years():
    values = np.random.default_rng(0).normal(size=(1, 50, 1)).astype("f4")
    values[0, [3, 15, 16], 0] = np.nan
    steps = pd.Series(np.arange(5, 55))
    by_month = pd.Series(values[0, :, 0]).groupby(steps % 12)
    expected = by_month.transform(lambda month: month.shift().expanding().mean())
    series = with_normals(values, np.stack([steps // 12, steps % 12], axis=1))[0, ..., 0]
    np.testing.assert_allclose(series[NORMAL], expected.fillna(0), atol=1e-6)
    np.testing.assert_array_equal(series[DOUBT] == 1, expected.isna())


def test_held_out_places_and_years_never_reach_training(small, data):
    run = trained("vegetation", *small)
    shards = Shards(run.spec["shards"])
    level = h3.get_resolution(shards._index["group"][0])
    cells = {
        split: {
            h3.latlng_to_cell(*at, level) for r in shards.records(split) for at in r["position"]
        }
        for split in ("train", "validation")
    }
    assert cells["validation"] and not cells["train"] & cells["validation"]
    assert shards.facts["first_held_out"].startswith("2011-01-01")
    for name in data:
        data[name].loc["2011":] += 3
        for record in shards.records("validation"):
            for lat, lon in record["position"]:
                data[name].loc[:, lat, lon] *= 2
    data.to_netcdf("changed.nc")
    changed = trained("vegetation", *small, "data.source=changed.nc")
    assert same_weights(run, changed)
    assert changed.metrics["val_loss"] != run.metrics["val_loss"]


@pytest.mark.parametrize("context", [2, 7, 46, 160])
def test_validation_scores_each_held_out_value_once(small, context):
    run = trained("vegetation", *small, f"model.context={context}", "trainer.steps=1")
    task, shards = task_and_batches(run)[0], Shards(run.spec["shards"])
    stream = Stream(task, shards, "validation")
    held_out = sum(np.isfinite(r["values"][:, -23:]).sum() for r in shards.records("validation"))
    assert stream.ordered(np.arange(stream.size))["weight"].sum() == held_out


def test_a_forecast_never_sees_the_value_that_it_predicts(small):
    task, batch_at = task_and_batches(trained("vegetation", *small))
    batch = batch_at(0)
    changed = batch["series"].clone()
    changed[:, 0, 20:] = 5
    before, after = (task.forecaster(s, batch["season"]) for s in (batch["series"], changed))
    assert torch.equal(before[:, :20], after[:, :20]) and not torch.equal(
        before[:, 20], after[:, 20]
    )


def test_it_learns_to_beat_the_baselines_on_synthetic_data(small):
    run = trained("vegetation", *small, "trainer.steps=300", "trainer.lr=0.01")
    baselines = [value for name, value in run.metrics.items() if name.startswith("rmse_")]
    assert len(baselines) == 3 and run.metrics["rmse"] < 0.8 * min(baselines)


def test_forecasts_are_labelled_like_the_input(small, data):
    model = terratrain.load(trained("vegetation", *small).model_uri)
    data.ndvi[:, 0, 0] = np.nan
    past = data.sel(time=slice(None, "2010-11-30"))
    forecast = model.predict(past, horizon=25)
    assert list(forecast) == ["ndvi"] and forecast.ndvi.attrs["units"] == "1"
    np.testing.assert_array_equal(forecast.time, data.time[-25:])
    xr.testing.assert_identical(forecast.lat.variable, data.lat.variable)
    assert forecast.ndvi[:, 0, 0].isnull().all() and int(forecast.ndvi.isnull().sum()) == 25
    assert abs(forecast.ndvi - data.ndvi).mean() < 0.12
    xr.testing.assert_identical(model.predict(past, horizon=3), forecast.isel(time=slice(3)))

    turned = past.transpose("lon", "time", "lat").isel(
        lat=slice(None, None, -1), time=slice(None, None, -1)
    )
    xr.testing.assert_allclose(
        model.predict(turned, 25).transpose(*forecast.ndvi.dims).sortby("lat"), forecast
    )
    one_cell = model.predict(past.isel(lat=2, lon=3), 25)
    xr.testing.assert_allclose(one_cell, forecast.isel(lat=2, lon=3))


def test_units_do_not_matter(small, data):
    data["ndvi"] = data.ndvi * 1e4 + 500
    data.to_netcdf("scaled.nc")
    plain, scaled = (
        trained("vegetation", *small),
        trained("vegetation", *small, "data.source=scaled.nc"),
    )
    np.testing.assert_allclose(losses(plain), losses(scaled), rtol=1e-4)
    assert scaled.metrics["rmse"] == pytest.approx(1e4 * plain.metrics["rmse"], rel=1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data.drop_vars("temperature"), "lacks temperature"),
        (lambda data: data.assign(temperature=data.temperature.assign_attrs(units="K")), "is in K"),
        (lambda data: data.resample(time="MS").mean(), "steps are 30.4 days"),
        (lambda data: data.isel(time=slice(20)), "fewer than the model's context"),
        (lambda data: data.assign(ndvi=data.ndvi * np.nan), "Every value of 'ndvi' is missing"),
    ],
)
def test_input_that_the_model_does_not_know_is_refused(small, data, change, cause):
    with pytest.raises(UserError, match=cause):
        terratrain.load(trained("vegetation", *small).model_uri).predict(change(data))


def test_hexagons_suit_the_cells_that_have_data(small, data):
    wide = data.reindex(lat=40 + np.arange(60) / 2, lon=5 + np.arange(60) / 2)
    wide.to_zarr("wide.zarr", zarr_format=2)
    tight, padded = (
        terratrain.prepare("vegetation", [*small, *more])
        for more in ([], ["data.source=wide.zarr"])
    )
    assert padded.fingerprint == tight.fingerprint
    predict_to_file(trained("vegetation", *small).model_uri, "wide.zarr", Path("out.zarr"))
    assert xr.load_dataset("out.zarr").ndvi.notnull().sum() == 12 * 6 * 8


def test_a_large_validation_split_is_thinned_and_training_gains_nothing(small):
    whole = terratrain.prepare("vegetation", [*small, "data.validation_share=0.5"])
    thin = terratrain.prepare(
        "vegetation", [*small, "data.validation_share=0.5", "data.validation_cells=8"]
    )
    assert set(thin.splits["validation"]) < set(whole.splits["validation"])
    assert 5 <= thin.facts["rows"]["validation"] <= 11 and whole.facts["rows"]["validation"] >= 22
    np.testing.assert_array_equal(thin.splits["train"], whole.splits["train"])


def test_a_single_site_validates_on_its_last_years(small, data):
    data.isel(lat=1, lon=1).to_netcdf("site.nc")
    assert trained("vegetation", *small, "data.source=site.nc").metrics["val_loss"] > 0


def test_evaluate_scores_the_years_after_training(small, data):
    model = terratrain.load(trained("vegetation", *small, "data.period=[2004,2010]").model_uri)
    normal = data.ndvi.sel(time=slice("2010")).groupby("time.dayofyear").mean()
    errors = data.ndvi.sel(time="2011").groupby("time.dayofyear") - normal
    found = model.evaluate(data).metrics["rmse_climatology"]
    assert found == pytest.approx(float(np.sqrt((errors**2).mean())), rel=1e-4)


@pytest.mark.slow
def test_real_modis_forecasts_beat_the_baselines(real_data):
    source = real_data / "vegetation/ndvi_mohinora_16day.nc"
    run = trained("vegetation", f"data.source={source}", "data.period=[2000,2020]")
    model, data = terratrain.load(run.model_uri), xr.load_dataset(source)
    data = data.isel(lat=slice(None, None, 3), lon=slice(None, None, 3))
    origins = range(data.sizes["time"] - 92, data.sizes["time"])
    errors = [model.predict(data.isel(time=slice(n)), 1).ndvi - data.ndvi for n in origins]
    assert errors[0].time.dt.year == 2021
    assert np.sqrt((xr.concat(errors, "time") ** 2).mean()) < 0.0425  # damped anomaly persistence


@pytest.mark.parametrize(
    ("file", "variables"),
    [
        ("vegetation/ndvi_spain_8day.nc", 1),
        ("vegetation/ozflux_kndvi_monthly.nc", 6),
        ("climate/conus_monthly_1895-1997.nc", 3),
        ("awkward/cordex_nam22_pr.nc", 1),
        ("awkward/ahccd_stations.nc", 2),
    ],
)
def test_real_files_train_and_forecast(real_data, file, variables):
    run = trained(
        "vegetation", f"data.source={real_data / file}", "model.width=8", "trainer.steps=3"
    )
    facts = Shards(run.spec["shards"]).facts
    assert len(facts["variables"]) == variables
    predict_to_file(run.model_uri, str(real_data / file), Path("out.nc"), "4", Path("out.png"))
    given, forecast = xr.open_dataset(real_data / file), xr.open_dataset("out.nc")
    target = facts["variables"][0]
    assert forecast.time[0] > given.time[-1] and forecast.time.dt.calendar == given.time.dt.calendar
    assert (forecast[target].notnull().all("time") == given[target].notnull().any("time")).all()
