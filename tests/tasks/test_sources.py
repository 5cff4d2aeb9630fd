"""Greenness from what it is made of, and the Earth System Data Cube's layout."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import terratrain
from helpers import trained
from terratrain import UserError
from terratrain.data.cube import Cube
from terratrain.data.region import crop
from terratrain.data.shards import Shards
from terratrain.data.source import open_source
from terratrain_tasks.vegetation.greenness import kndvi, ndvi


def test_kndvi_has_the_published_values_and_masks_water():
    found = kndvi(np.array([0.2, 0.5, 0.8, 1, ndvi(np.array(0.1), np.array(0.4)), -0.4]))
    expected = [0.0399787, 0.2449187, 0.5648996, 0.7615942, 0.3452140, np.nan]
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_kndvi_from_ndvi_or_from_bands_is_kndvi(small, data):
    rest = data.drop_vars("ndvi")
    sources = {
        "ready": rest.assign(kndvi=np.tanh(data.ndvi**2).assign_attrs(units="1")),
        "index": data,
        "bands": rest.assign(B4=1000 * (1 - data.ndvi), B8=1000 * (1 + data.ndvi)),
    }
    sources["bands"].to_netcdf("bands.nc")
    run = trained("vegetation", *small, "data.source=bands.nc", "data.red=B4", "data.nir=B8")
    model = terratrain.load(run.model_uri)
    assert model.task.facts["variables"] == ["kndvi", "precipitation", "temperature"]
    ready, *derived = (model.predict(source, 3) for source in sources.values())
    for forecast in derived:
        xr.testing.assert_allclose(forecast, ready, atol=1e-5)
        assert forecast.kndvi.attrs["units"] == "1"
    with pytest.raises(UserError, match="scale_factor"):
        model.predict(data.assign(ndvi=data.ndvi * 10_000))
    rest.to_netcdf("weather.nc")
    with pytest.raises(UserError, match=r"Name the bands with data\.red"):
        terratrain.prepare("vegetation", ["data.source=weather.nc", "data.target=kndvi"])


@pytest.mark.parametrize(("origin", "cut"), [(100, False), (101, False), (101, True)])
def test_a_fill_at_the_origin_does_not_pass_on_the_next_value(small, data, origin, cut):
    model = terratrain.load(trained("vegetation", *small, "data.drop_interpolated=true").model_uri)
    forecasts = []
    for coming in (0.2, 0.9):
        data.ndvi[99:103] = np.linspace(0.5, coming, 4)[:, None, None]
        given = data.isel(time=slice(origin + 1 if cut else None))
        forecasts.append(model.predict(given, 2, origin=data.time.values[origin]))
    xr.testing.assert_identical(*forecasts)


def test_a_region_may_cross_the_date_line_in_either_convention():
    for lon in (np.arange(0, 360, 10), np.arange(-180, 180, 10)):
        world = xr.Dataset(coords={"lat": np.arange(80, -90, -10), "lon": lon})
        pacific, europe = crop(world, [170, -10, -160, 10]), crop(world, [-10, 40, 10, 50])
        assert sorted(pacific.lon.values % 360) == [170, 180, 190, 200]
        assert sorted(europe.lon.values % 360) == [0, 10, 350] and list(europe.lat) == [50, 40]
        assert crop(world, [-180, -90, 180, 90]).sizes == world.sizes
    for region, cause in (([1, 1, 2, 2], "holds none"), ([0, 50, 9, 40], "west,south")):
        with pytest.raises(UserError, match=cause):
            crop(world, region)


UNITS = {
    "kndvi": "1",
    "air_temperature_2m": "°C",
    "precipitation_era5": "mm d^-1",
    "radiation_era5": "J m^-2",
    "evaporation": "mm d^-1",
    "evaporation_era5": "mm d^-1",
}
LAND = {"lat": slice(512, 518), "lon": slice(768, 776)}  # the rest of the globe is missing
FILLED = [1500, 1501, 1502]


def write_synthetic_esdc(path):
    """The real store's names, axes, chunks, late starts and fills."""
    starts = (pd.date_range(f"{year}-01-05", periods=46, freq="8D") for year in range(1979, 2022))
    time = np.concatenate(list(starts))
    coords = {
        "time": time,
        "lat": np.arange(-89.875, 90, 0.25),
        "lon": np.arange(-179.875, 180, 0.25),
    }
    empty = dask.array.empty((1978, 720, 1440), chunks=(256, 128, 128), dtype="f4")
    variables = {name: (list(coords), empty, {"units": units}) for name, units in UNITS.items()}
    xr.Dataset(variables, coords, {"synthetic": "true"}).to_zarr(path, compute=False, zarr_format=2)
    random, land = np.random.default_rng(0), {}
    for name in UNITS:
        values = 0.4 + 0.2 * np.sin(np.arange(1978) * np.pi / 23)[:, None, None]
        values = (values + 0.03 * random.normal(size=(1978, 6, 8))).astype("f4")
        values[: {"kndvi": 973, "evaporation": 46}.get(name, 0)] = np.nan
        land[name] = (list(coords), values)
    green = land["kndvi"][1]
    green[FILLED] = np.linspace(green[FILLED[0] - 1], green[FILLED[-1] + 1], 5)[1:-1]
    green[:, 0, 0] = np.nan  # water
    xr.Dataset(land).to_zarr(path, region={"time": slice(None), **LAND}, zarr_format=2)
    return green


@pytest.fixture
def served(tmp_path):
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}", asked
    server.shutdown()
    server.server_close()


def test_esdc_reads_only_the_chunks_of_its_region_and_period(served):
    green, (address, asked) = write_synthetic_esdc("esdc.zarr"), served
    settings = ["data=esdc", "data.region=[12,38,16,42]", "data.period=[2010,2021]"]
    quick = ["model.width=8", "trainer.steps=3"]
    run = trained("vegetation", *settings, *quick, f"data.source={address}/esdc.zarr")
    chunks = [path for path in asked if path.endswith(".4.6")]
    assert sorted(chunks) == sorted(
        f"/esdc.zarr/{v}/{t}.4.6" for v in [*UNITS][:5] for t in (5, 6, 7)
    )
    assert not [path for path in asked if path.count(".") == 3 and path not in chunks]

    shards = Shards(run.spec["shards"])
    assert (shards.facts["year"], shards.facts["logged"]) == (
        46,
        [False, False, True, False, False],
    )
    green[FILLED] = np.nan
    for record in shards.records("train"):
        rows, columns = ((record["position"] - [38.125, 12.125]) * 4).astype(int).T
        np.testing.assert_array_equal(record["values"][..., 0], green[31 * 46 :, rows, columns].T)
    local = terratrain.prepare("vegetation", [*settings, "data.source=esdc.zarr"])
    assert local.fingerprint == shards.fingerprint

    forecast = terratrain.load(run.model_uri).predict("esdc.zarr", "2Y", region=[12, 38, 16, 42])
    assert str(forecast.time.values[46])[:10] == "2023-01-05"
    assert forecast.kndvi.notnull().all("time").sum() == 47


def test_tiles_of_a_region_keep_to_the_chunks_of_the_source():
    values = dask.array.empty((1000, 720, 1440), chunks=(256, 128, 128), dtype="f4")
    coords = {
        "time": pd.date_range("2000", periods=1000),
        "lat": np.arange(720) / 8,
        "lon": np.arange(1440) / 8,
    }
    xr.Dataset({"x": (list(coords), values)}, coords).to_zarr(
        "x.zarr", compute=False, zarr_format=2
    )
    tiles = Cube(crop(open_source("x.zarr"), [12.5, 12.5, 45, 45]), ["x"]).tiles()
    assert sorted({100 + tile["lon"].start for tile in tiles}) == [100, 128, 256]
