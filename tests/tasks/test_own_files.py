"""Users' own files through training and forecasts: any layout, units, static maps and masks."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray  # noqa: F401  (registers the .rio accessor)
import xarray as xr

import terratrain
from helpers import trained
from terratrain import UserError
from terratrain.cli.predict import predict_to_file
from terratrain.data.shards import Shards
from terratrain_tasks.vegetation.settings import VegetationModel
from terratrain_tasks.vegetation.sizes import settle

QUICK = ["model.width=8", "trainer.steps=6"]


@pytest.fixture(scope="module")
def model(cube, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TERRATRAIN_HOME", str(tmp_path_factory.mktemp("home")))
        return terratrain.load(trained("vegetation", f"data.source={cube}", *QUICK).model_uri)


def prepared(dataset, *overrides):
    dataset.to_netcdf("cube.nc")
    return terratrain.prepare("vegetation", ["data.source=cube.nc", *overrides])


def cells_of(shards, split):
    return {tuple(place) for record in shards.records(split) for place in record["position"]}


def in_disguise(data, random):
    """The same cube, stored another way."""
    data = data.isel({dim: slice(None, None, random.choice([1, -1])) for dim in data.dims})
    data = data.assign_coords(lon=data.lon.copy(data=data.lon.values - 360 * random.integers(2)))
    data = data.roll(lon=random.integers(8), roll_coords=True).transpose(
        *random.permutation(list(data.dims))
    )
    chunks = {"chunksizes": [random.integers(n // 4, n) for n in data.ndvi.shape]}
    by_variable, cut = random.integers(2), random.integers(60, 120)
    parts = [data[[name]] for name in data] if by_variable else [data]
    data.lat.attrs["units"], data.lon.attrs["units"] = "degrees_north", "degrees_east"
    for number, part in enumerate(parts):
        part = part.rename(lat="j", lon="i", time="when")
        for half, steps in enumerate((slice(cut), slice(cut, None))):
            some = part.isel(when=steps)
            sizes = np.minimum(chunks["chunksizes"], next(iter(some.values())).shape)
            encoding = {name: {"chunksizes": sizes} for name in some}
            some.to_netcdf(f"part{number}{half}.nc", encoding=encoding)
    return "part*.nc"


@pytest.mark.parametrize("seed", range(4))
def test_how_a_cube_is_stored_changes_neither_its_shards_nor_its_forecast(model, data, seed):
    source = in_disguise(data, np.random.default_rng(seed))
    shards = terratrain.prepare("vegetation", [f"data.source={source}"])
    assert shards.fingerprint == prepared(data).fingerprint
    found = model.predict(source, 3).rename(j="lat", i="lon")
    found = found.assign_coords(lon=found.lon % 360).sortby(["lat", "lon"])
    xr.testing.assert_allclose(found, model.predict(data, 3))


def test_other_units_are_converted_there_and_back(model, data):
    other = data.assign(
        ndvi=(100 * data.ndvi).assign_attrs(units="%"),
        temperature=(data.temperature + 273.15).assign_attrs(units="K"),
        precipitation=(data.precipitation / 86400).assign_attrs(units="kg m-2 s-1"),
    )
    expected, found = model.predict(data, 3), model.predict(other, 3)
    assert [found[name].units for name in other] == [other[name].units for name in other]
    assert "warning" not in found.attrs
    xr.testing.assert_allclose(found.ndvi_quantile / 100, expected.ndvi_quantile, atol=1e-5)
    xr.testing.assert_allclose(found.temperature - 273.15, expected.temperature, atol=1e-3)
    xr.testing.assert_allclose(found.precipitation * 86400, expected.precipitation, atol=1e-3)
    told = [model.predict(data, 3, origin="2009", weather=weather) for weather in (data, other)]
    xr.testing.assert_allclose(*told, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data.assign(temperature=data.temperature + 273.15), "'temperature' is"),
        (lambda data: data.assign(temperature=data.temperature * 1.8 + 32), "'temperature' is"),
        (lambda data: data.assign(precipitation=data.precipitation / 1000), "'precipitation' is"),
        (lambda data: data.assign(ndvi=data.ndvi * 100), "'ndvi' is"),
        (lambda data: data.coarsen(lat=2, lon=2).mean(), "cells are 111 km"),
    ],
)
def test_unlabelled_units_and_other_cells_never_pass_quietly(model, data, change, cause):
    with pytest.raises(UserError, match=cause):
        model.predict(change(data), 2)
    assert cause in model.predict(change(data), 2, force=True).attrs["warning"]


def test_an_undeclared_fill_value_is_a_gap(data):
    assert prepared(data.fillna(-9999)).fingerprint == prepared(data).fingerprint


def test_a_quality_mask_makes_gaps_of_the_target(data):
    flags = xr.zeros_like(data.ndvi, "i1").drop_attrs(deep=False)
    flags.values[:] = np.random.default_rng(0).integers(0, 4, flags.shape)
    clean = prepared(data.assign(ndvi=data.ndvi.where(flags < 2))).fingerprint
    cloudy = data.assign(ndvi=data.ndvi.where(flags < 2, 0), qa=flags, clear=flags < 2)
    assert prepared(cloudy, "data.quality=qa", "data.quality_keep=[0,1]").fingerprint == clean
    assert prepared(cloudy.drop_vars("qa"), "data.quality=clear").fingerprint == clean
    with pytest.raises(UserError, match=r"data\.quality_keep"):
        prepared(cloudy, "data.quality=qa")


def test_a_split_mask_decides_each_cell(data):
    mask = xr.zeros_like(data.ndvi[0].drop_vars("time")).drop_attrs(deep=False)
    mask[:2], mask[2] = 1, np.nan
    data.ndvi[-30:, 0, 0] = np.nan  # a held-out cell stays out though it cannot be scored
    mask[::-1].rio.set_spatial_dims("lon", "lat").rio.write_crs(4326).rio.to_raster("mask.tif")
    for reference in ("mine", "mask.tif"):
        shards = prepared(data.assign(mine=mask), f"data.split_mask={reference}")
        for split, rows in (("validation", data.lat[:2]), ("train", data.lat[3:])):
            assert cells_of(shards, split) == {(y, x) for y in rows.values for x in data.lon.values}
    with pytest.raises(UserError, match="needs cells of 0"):
        prepared(data.assign(mine=mask + 5), "data.split_mask=mine")


def test_static_maps_reach_the_model_from_the_cube_or_from_a_file(data):
    heights = (100 * data.lat + data.lon).assign_attrs(units="m")
    cover = (10 + 10 * (data.lon > 6) + 0 * data.lat).astype("i2")
    fine = heights.interp(lat=np.arange(40, 42.6, 0.25), lon=np.arange(5, 8.6, 0.25))
    fine.to_dataset(name="elevation").to_netcdf("dem.nc")
    data.assign(land_cover=cover).to_netcdf("cube.nc")
    run = trained("vegetation", "data.source=cube.nc", "data.static=[dem.nc,land_cover]", *QUICK)
    shards, model = Shards(run.spec["shards"]), terratrain.load(run.model_uri)
    assert shards.facts["variables"][3:] == ["elevation", "land_cover=10", "land_cover=20"]
    for record in shards.records("train"):
        lat, lon = record["position"].T
        expected = np.column_stack([100 * lat + lon, lon <= 6, lon > 6])
        np.testing.assert_allclose(record["values"][:, 17, 3:], expected)

    forecast, whole = model.predict("cube.nc", 2), data.assign(land_cover=cover)
    assert list(forecast) == ["ndvi", "ndvi_quantile", "precipitation", "temperature"]
    in_km = whole.assign(elevation=(heights / 1000).assign_attrs(units="km"))
    xr.testing.assert_allclose(model.predict(in_km, 2), forecast)
    for other in (whole.assign(elevation=heights + 100), data.assign(land_cover=30 - cover)):
        assert abs(model.predict(other, 2) - forecast).ndvi.max() > 1e-6
    with pytest.raises(UserError, match="lacks land_cover"):
        model.predict(data)


def test_a_table_is_forecast_as_its_cube_is(model, data):
    rows = data.isel(lat=[1, 4], lon=2).to_dataframe().reset_index()
    rows.rename(columns=str.upper).to_csv("sites.csv", index=False)
    predict_to_file(str(model.folder), "sites.csv", Path("out.csv"), "2")
    found = pd.read_csv("out.csv").sort_values(["time", "lat"])
    expected = model.predict(data, 2).isel(lat=[1, 4], lon=2)
    np.testing.assert_allclose(found["ndvi"], expected.ndvi.values.ravel(), 1e-5)
    low = expected.ndvi_quantile.sel(quantile=0.1).values.ravel()
    np.testing.assert_allclose(found["ndvi_quantile_0.1"], low, 1e-5)
    with pytest.raises(UserError, match="would replace the input"):
        predict_to_file(str(model.folder), "*.csv", Path("sites.csv"))


@pytest.mark.parametrize("name", ["out.nc", "out.tif"])
def test_outputs_keep_the_calendar_and_the_projection_for_gdal_and_ncdump(model, data, name):
    axes = {"y": 4.6e6 - 5e4 * np.arange(6), "x": 3e5 + 5e4 * np.arange(8)}
    data = data.rename(lat="y", lon="x").assign_coords(axes).rio.write_crs(32631)
    data = data.rio.write_coordinate_system().convert_calendar("noleap")
    data["time"] = [
        t.replace(month=1, day=1) + (n % 23) * pd.Timedelta(days=16).to_pytimedelta()
        for n, t in enumerate(data.time.values)
    ]
    data.transpose("x", "time", "y").to_netcdf("utm.nc")
    predict_to_file(str(model.folder), "utm.nc", Path(name), "2")
    layer = name if name == "out.tif" else f"NETCDF:{name}:ndvi"
    with rasterio.open(layer) as file:
        assert file.crs == "EPSG:32631" and file.transform == data.rio.transform()
        np.testing.assert_allclose(file.read(2), model.predict(data, 2).ndvi[1], 1e-5)
    if name == "out.nc":
        assert xr.load_dataset(name).time.dt.calendar == "noleap"
        if shutil.which("ncdump"):
            assert '"2012-01-17"' in subprocess.check_output(
                ["ncdump", "-t", "-v", "time", name], text=True
            )
    if shutil.which("gdalinfo"):
        about = json.loads(subprocess.check_output(["gdalinfo", "-json", layer]))
        assert about["geoTransform"] == [275_000, 50_000, 0, 4_625_000, 0, -50_000]


def test_a_single_site_needs_no_position(data):
    data.isel(lat=1, lon=1, drop=True).to_dataframe().to_csv("site.csv")
    facts = terratrain.prepare("vegetation", ["data.source=site.csv"]).facts
    assert facts["rows"] == {"train": 1, "validation": 1} and facts["variables"] == list(data)


def test_the_default_context_fits_a_short_daily_series():
    model = VegetationModel()
    settle(model, {"year": 365, "train_steps": 85, "sums": {"train": {"value_count": [850]}}})
    assert 24 <= model.context < 85
