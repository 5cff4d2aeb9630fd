"""Whole runs: their clusters, their shifts, and the model that they leave."""

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from sklearn.cluster import KMeans

import terratrain
from helpers import carry_on, fit_together, new_run, same_weights, trained, weights
from terratrain.cli.predict import predict_to_file
from terratrain.data.shards import Shards
from terratrain.errors import UserError

# A sample this small leaves work for the passes over all cells.
FROM_A_SAMPLE = ["model.sample=16", "model.tolerance=0", "model.scan=null", "trainer.steps=40"]


def table(run, name):
    return pd.read_csv(run.folder / "tables" / f"{name}.csv")


def test_a_run_gives_every_map_and_table(run):
    pictures = "biomes classes climographs koppen matching noise scan shift"
    assert sorted(path.stem for path in run.folder.glob("plots/*.png")) == pictures.split()
    cells, metrics = table(run, "cells"), run.metrics
    moved = np.average(cells["biome"] != cells["compare_biome"], weights=cells["area"])
    assert metrics["shift_fraction"] == pytest.approx(moved)
    assert table(run, "moves")["share"].sum() == pytest.approx(moved)
    assert 0 < metrics["significant_shift_fraction"] < metrics["shift_fraction"]
    assert [metrics[f"k_{name}"] for name in ("pr", "tmin", "tmax")] == [3, 4, 4]
    assert table(run, "contingency").set_index("biome").sum(axis=None) == pytest.approx(1)
    assert table(run, "biomes")["description"].str.contains("mm a year").all()
    assert metrics["converged"] and not run.failure


def test_variance_explained_and_correlations_equal_plain_formulas(run, model, climate):
    maps = model.predict(climate, fitted=True)
    area = maps["area"].where(maps["biome"].notnull(), 0)
    normals = climate["tmax"][:120].groupby("time.month").mean()
    within = 0
    for biome in np.unique(maps["biome"].fillna(0))[1:]:
        own = area.where(maps["biome"] == biome, 0)
        within += (normals.weighted(own).var(("lat", "lon")) * own.sum() / area.sum()).sum()
    explained = 1 - within / normals.weighted(area).var(("lat", "lon")).sum()
    assert table(run, "comparison")["of_tmax"][0] == pytest.approx(explained.item(), abs=1e-4)
    row = table(run, "correlations").query("of == 'biomes'").iloc[0]
    both = (1.0 * (maps["biome"] == row["old"]), 1.0 * (maps["compare_biome"] == row["new"]))
    assert row["correlation"] == pytest.approx(xr.corr(*both, weights=area).item(), abs=1e-5)


def test_any_workers_and_a_resumed_run_equal_scikit_learn(climate_file, without_pictures):
    settings = ["biomes", f"data.source={climate_file}", "data.variables=[tmax]", *FROM_A_SAMPLE]
    settings += ["data.space_level=0", "trainer.batch_size=50", "trainer.checkpoint_every=1"]
    alone, resumed, *together = trained(*settings), *(new_run(*settings) for _ in range(3))
    records = list(Shards(alone.spec["shards"]).records("train"))
    points, area = (np.concatenate([one[key] for one in records]) for key in ("series", "weight"))
    starts, centroids = (weights(alone)[f"kmeans.0.{key}"][1:5] for key in ("starts", "centroids"))
    expected = KMeans(4, init=starts.numpy(), tol=0).fit(points[:, 0].astype(float), None, area)
    assert expected.n_iter_ > 2
    np.testing.assert_allclose(centroids, expected.cluster_centers_, atol=1e-9)

    assert carry_on(resumed, stop_at=2).step == 2
    assert same_weights(alone, carry_on(resumed))
    for workers, run in enumerate(together, 2):
        fit_together([run], workers)
        assert weights(run)["fitted"].equal(weights(alone)["fitted"])


def test_a_planted_shift_is_found_and_nothing_else(model, climate):
    maps = model.predict(climate, fitted=True)
    row, column = np.indices(maps["biome"].shape)
    land = maps["biome"].notnull().to_numpy()
    warmed, far = land & (row < 6) & (column < 12), land & ((row > 7) | (column > 11))
    changed = maps["significant_change"].to_numpy()
    assert changed[warmed].all() and not changed[far].any()
    can_move = warmed & (maps["tmin_class"] + maps["tmax_class"] < 8).values
    assert can_move.sum() > 8 and maps["significant_fixed_shift"].values[can_move].mean() >= 0.9
    assert maps["shift"].values[far].any() and not maps["significant_shift"].values[far].any()


def test_a_transplanted_climate_is_found_by_clustering_anew(climate, maps_of, periods):
    climate = climate.isel(time=dealt_months(0))
    for variable in climate.values():
        variable[120:, 10:12, 8:18] = variable[120:, 2:4, 8:18].values
    climate["time"] = np.sort(climate["time"])
    found = maps_of(climate, *periods)["significant_shift"]
    assert found[10:12, 8:18].mean() >= 0.9 and found.sum() <= 20


def dealt_months(seed):
    return np.random.default_rng(seed).permutation(np.arange(240).reshape(20, 12)).ravel()


@pytest.mark.parametrize("seed", range(3))
def test_dealt_years_shift_cells_but_not_significantly(climate, maps_of, periods, seed):
    dealt = climate.isel(time=dealt_months(seed)).assign_coords(time=climate["time"])
    maps = maps_of(dealt, *periods)
    assert maps["shift"].mean() > 0.01
    assert maps["significant_shift"].mean() <= 0.05 >= maps["significant_fixed_shift"].mean()


def test_a_climate_model_is_classified_whatever_its_names_units_and_axes(model, climate):
    expected = model.predict(climate, period=[1991, 2000])
    fitted = model.predict(climate, fitted=True)
    assert np.array_equal(expected["biome"], fitted["compare_fixed_biome"], equal_nan=True)
    later = climate.isel(time=slice(120, None))
    other = xr.Dataset(
        {
            "tasmax": (later["tmax"] + 273.15).assign_attrs(units="K"),
            "tasmin": (later["tmin"] * 1.8 + 32).assign_attrs(units="degF"),
            "PRECIP": (later["pr"] / 86400).assign_attrs(units="kg m-2 s-1"),
        }
    ).isel(lat=slice(None, None, -1))
    time = xr.date_range("2091", periods=120, freq="MS", calendar="noleap", use_cftime=True)
    other = other.assign_coords(time=time, lon=other["lon"] % 360)
    untouched, found = other.copy(deep=True), model.predict(other)
    assert found["lat"].equals(other["lat"]) and other.identical(untouched)
    assert np.array_equal(found["biome"][::-1], expected["biome"], equal_nan=True)
    part = model.predict(climate.isel(lat=slice(3, None)), period=[1991, 2000])
    assert np.array_equal(part["biome"][1:], expected["biome"][4:], equal_nan=True)


def test_a_climate_beyond_training_is_novel(model, climate):
    first = climate.isel(time=slice(120))
    assert model.predict(first)["novel"].max() == 0
    first["tmax"] += 40
    assert model.predict(first)["novel"].min() == 2
    assert model.evaluate(first).metrics["novel_fraction"] == pytest.approx(1)


def test_predictions_are_written_with_their_flags(run, climate_file, tmp_path):
    for name, plot in (("biomes.nc", tmp_path / "biomes.png"), ("biomes.tif", None)):
        made = predict_to_file(run.model_uri, str(climate_file), tmp_path / name, plot=plot)
    biome = xr.load_dataset("biomes.nc")["biome"]
    assert biome.encoding["dtype"] == biome.flag_values.dtype == np.int16
    assert len(biome.flag_meanings.split()) == len(biome.flag_values)
    listed = {row["biome"] for row in made["tables"]["biomes"]["rows"]}
    assert set(biome.to_series().dropna()) == listed <= set(biome.flag_values)
    with rasterio.open("biomes.tif") as file:
        assert (file.descriptions[0], file.crs.to_epsg()) == ("biome", 4326)
        assert file.bounds == pytest.approx((-126, 23.375, -66, 54))
        assert np.array_equal(file.read(1)[::-1], biome, equal_nan=True)
    assert (tmp_path / "biomes.png").stat().st_size > 10_000


def test_three_stations_are_classified_and_drawn(model, climate):
    sites = {"lat": ("site", [4, 7, 10]), "lon": ("site", [9, 12, 15])}
    stations = climate.isel({name: xr.Variable(*places) for name, places in sites.items()})
    found = model.predict(stations)
    assert found["biome"].equals(model.predict(climate, space_level=0)["biome"].sel(found.coords))
    assert len(model.task.plot(stations, found).axes[0].collections[0].get_offsets()) == 3
    assert model.predict(stations.isel(site=1))["biome"].item() == found["biome"][1]


def test_input_that_does_not_suit_the_model_is_refused(model, climate):
    odd = climate.assign(pr=climate["pr"].assign_attrs(units="buckets"))
    for data, options, message in [
        (climate.drop_vars("pr"), {}, "needs 'pr'"),
        (odd, {}, "buckets"),
        (climate.assign(tmin=climate["tmin"].assign_attrs(units="K")), {}, "give a mean of -2"),
        (climate.isel(time=slice(7)), {}, "too few years"),
        (climate, {"horizon": 3}, "no horizon"),
        (climate.isel(lat=slice(9)), {"fitted": True}, "training grid"),
    ]:
        with pytest.raises(UserError, match=message):
            model.predict(data, **options)


def test_real_climate_gives_one_map_for_two_seeds(real_data, without_pictures):
    source = real_data / "climate" / "conus_monthly_1895-1997.nc"
    settings = ["biomes", f"data.source={source}", "data.period=[1950,1970]", "model.scan=null"]
    first, second = (
        terratrain.load(trained(*settings, f"seed={seed}").model_uri).predict(source, fitted=True)
        for seed in (1, 2)
    )
    assert (first["biome"] == second["biome"]).sum() >= 0.98 * 3354
    for lat, lon, name in [(33.7, -84.4, "Cfa"), (33.4, -112.1, "BWh"), (46.8, -92.1, "Dfb")]:
        code = first["koppen"].sel(lat=lat, lon=lon, method="nearest")
        assert code.flag_meanings.split()[int(code) - 1] == name
