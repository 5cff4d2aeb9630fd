from pathlib import Path

import h3
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import terratrain
from helpers import losses, new_run, task_and_batches, trained, weights
from terratrain import UserError
from terratrain.cli.predict import predict_to_file
from terratrain.data.shards import Shards
from terratrain.data.stream import Stream
from terratrain_tasks.vegetation import baselines
from terratrain_tasks.vegetation.synthetic import SyntheticCube, synthetic_cube


def test_it_keeps_the_contract(cube):
    terratrain.check_task("vegetation", [f"data.source={cube}", "model.width=8"])


def test_held_out_places_and_years_never_reach_training(small, data):
    run = trained("vegetation", *small, "trainer.keep_best=false")
    shards = Shards(run.spec["shards"])
    level = h3.get_resolution(shards.facts["hexagons"][0])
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
    changed = trained("vegetation", *small, "data.source=changed.nc", "trainer.keep_best=false")
    before, after = weights(run), weights(changed)
    assert all(torch.equal(before[k], after[k]) for k in before if k.startswith("forecaster."))
    assert changed.metrics["val_loss"] != run.metrics["val_loss"]


@pytest.mark.parametrize("context", [2, 7, 46, 160])
def test_validation_scores_each_held_out_value_once(small, context):
    run = new_run("vegetation", *small, f"model.context={context}")
    task, shards = task_and_batches(run)[0], Shards(run.spec["shards"])
    stream = Stream(task, shards, "validation")
    held_out = sum(np.isfinite(r["values"][:, -23:]).sum() for r in shards.records("validation"))
    assert np.isfinite(stream.ordered(np.arange(stream.size))["truth"]).sum() == held_out


def test_it_learns_to_beat_the_baselines_on_synthetic_data(small):
    metrics = trained("vegetation", *small, "trainer.steps=200").metrics
    assert metrics["rmse"] < 0.8 * min(metrics[f"rmse_{name}"] for name in baselines.NAMES)
    assert metrics["skill_new_places"] > 0 and metrics["skill_new_years"] > 0


def test_units_do_not_matter(small, data):
    data["ndvi"] = data.ndvi * 1e4 + 500
    data.to_netcdf("scaled.nc")
    plain, scaled = (
        trained("vegetation", *small),
        trained("vegetation", *small, "data.source=scaled.nc"),
    )
    np.testing.assert_allclose(losses(plain), losses(scaled), rtol=1e-4)
    assert scaled.metrics["rmse"] == pytest.approx(1e4 * plain.metrics["rmse"], rel=1e-3)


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
    whole = terratrain.prepare(
        "vegetation", [*small, "data.buffer_km=0", "data.validation_share=0.5"]
    )
    thin = terratrain.prepare(
        "vegetation",
        [*small, "data.buffer_km=0", "data.validation_share=0.5", "data.validation_cells=8"],
    )
    assert set(thin.splits["validation"]) < set(whole.splits["validation"])
    assert 5 <= thin.facts["rows"]["validation"] <= 11 and whole.facts["rows"]["validation"] >= 22
    np.testing.assert_array_equal(thin.splits["train"], whole.splits["train"])


def test_the_size_dial_and_the_defaults_follow_the_data(small, data):
    for size in ("2k", "30000", "1.5M", "86M"):
        wanted = float(size.replace("k", "e3").replace("M", "e6"))
        run = new_run("vegetation", small[0], f"model.size={size}")
        assert run.spec["parameters"] == pytest.approx(wanted, rel=0.25)
    assert (run.config["model"]["layers"], run.config["model"]["width"]) == (12, 768)
    with pytest.raises(UserError, match="Leave one or the other out"):
        new_run("vegetation", *small, "model.size=1M")
    synthetic_cube(SyntheticCube(rows=40, columns=40)).to_netcdf("large.nc")
    few, many = (
        new_run("vegetation", source).spec for source in (small[0], "data.source=large.nc")
    )
    assert 2 * few["parameters"] < many["parameters"] and 2 * few["steps"] < many["steps"]


def test_fine_tuning_keeps_the_weights_of_the_variables_that_two_cubes_share(small, data):
    parent = trained("vegetation", *small, "model.context=30")
    other = data.rename(ndvi="evi").assign(wind=data.precipitation[::-1].variable)
    other[["evi", "wind", "temperature"]].to_netcdf("other.nc")
    child = new_run("vegetation", "data.source=other.nc", f"init_from={parent.run_id}")
    both = [
        "task=vegetation",
        "data.source=other.nc",
        f"sweep.grid.init_from=[null,{parent.run_id}]",
    ]
    trials = terratrain.sweep("search", [*both, "model.layers=2"], dry_run=True)["trials"]
    assert [trial["config"]["model"]["context"] for trial in trials] == [24, 30]
    inherited = child.spec["init_from"]
    assert inherited["fresh"] == [f"forecaster.drivers.of_wind.{way}" for way in ("read", "write")]
    assert {"forecaster.read.weight", "forecaster.drivers.of_temperature.read"} < {
        *inherited["taken"]
    }


def test_a_single_site_validates_on_its_last_years(small, data):
    data.isel(lat=1, lon=1).to_netcdf("site.nc")
    assert trained("vegetation", *small, "data.source=site.nc").metrics["val_loss"] > 0


def test_evaluate_scores_the_years_after_training(small, data):
    model = terratrain.load(trained("vegetation", *small, "data.period=[2004,2010]").model_uri)
    area = np.cos(np.radians(data.lat))
    normal = data.ndvi.sel(time=slice("2010")).groupby("time.dayofyear").mean()
    errors = data.ndvi.sel(time="2011").groupby("time.dayofyear") - normal
    errors = errors.where(data.ndvi.shift(time=1).notnull())
    found = model.evaluate(data).metrics["rmse_climatology"]
    assert found == pytest.approx(float(np.sqrt((errors**2).weighted(area).mean())), rel=1e-4)


@pytest.mark.slow
def test_real_regions_beat_the_best_baseline_at_each_lead_with_honest_intervals(real_data):
    data = xr.load_dataset(real_data / "vegetation/ndvi_spain_8day.nc")
    run = trained("vegetation", f"data.source={data.encoding['source']}", "data.period=[2001,2019]")
    scores = terratrain.load(run.model_uri).evaluate(data).tables["scores"].set_index("lead")
    best = pd.Series({1: 0.0345, 3: 0.0410, 6: 0.0464, 12: 0.0502})  # of those with the data
    ratios = scores["rmse"][best.index] / best
    assert ratios.mean() < 1 and ratios.max() < 1.02
    assert scores["coverage_80"][best.index].between(0.75, 0.85).all()


def test_real_towers_with_their_gaps_beat_climatology(real_data):
    run = trained("vegetation", f"data.source={real_data}/vegetation/ozflux_kndvi_monthly.nc")
    assert run.metrics["rmse"] < run.metrics["rmse_climatology"]


@pytest.mark.slow
def test_real_modis_forecasts_beat_the_baselines(real_data):
    source = real_data / "vegetation/ndvi_mohinora_16day.nc"
    run = trained(
        "vegetation", f"data.source={source}", "data.period=[2000,2020]", "trainer.steps=400"
    )
    model, data = terratrain.load(run.model_uri), xr.load_dataset(source)
    data = data.isel(lat=slice(None, None, 3), lon=slice(None, None, 3))
    origins = range(data.sizes["time"] - 92, data.sizes["time"])
    errors = [
        model.predict(data.isel(time=slice(n)), 1, force=True).ndvi - data.ndvi for n in origins
    ]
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
