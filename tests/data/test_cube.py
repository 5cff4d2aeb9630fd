from collections import Counter

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import terratrain
from terratrain.data.cube import Cube
from terratrain.data.source import open_source
from terratrain.data.split import hexagon_level, hexagons, hold_out


class CountingStore(zarr.storage.WrapperStore):
    reads = Counter()  # noqa: RUF012

    async def get(self, key, *arguments, **options):
        self.reads[key] += 1
        return await super().get(key, *arguments, **options)


def read_whole(cube):
    whole = np.full((*cube.space.values(), cube.timeline.length, len(cube.variables)), -1.0)
    for tile in cube.tiles():
        shape = tuple(cube.shape(tile).values())
        order = np.random.default_rng(0).permutation(np.prod(shape))
        for cells, values in cube.read(tile, order):
            whole[*tile.values()][np.unravel_index(cells, shape)] = values
    return whole


@pytest.mark.parametrize("block_bytes", [3000, 20_000, 2**26])
@pytest.mark.parametrize("chunks", [(184, 2, 3), (1, 6, 8), (10, 4, 4), (50, 6, 1)])
def test_each_chunk_is_read_once_whatever_the_chunks_and_the_memory(
    cube, chunks, block_bytes, monkeypatch
):
    monkeypatch.setattr("terratrain.data.cube.BLOCK_BYTES", block_bytes)
    data = xr.load_dataset(cube).drop_encoding()
    store = CountingStore(zarr.storage.MemoryStore())
    data.to_zarr(store, encoding={name: {"chunks": chunks} for name in data})
    store.reads.clear()
    names = ["ndvi", "temperature"]
    found = read_whole(
        Cube(xr.open_dataset(store, engine="zarr", chunks=None), names, [2005, 2010])
    )
    expected = data[names].sel(time=slice("2005", "2010")).to_dataarray()
    np.testing.assert_array_equal(found, expected.transpose("lat", "lon", "time", "variable"))
    assert {n for key, n in store.reads.items() if key.startswith("ndvi/c")} == {1}


def test_order_names_gaps_and_files_change_no_series(cube):
    data = xr.load_dataset(cube)[["ndvi"]].drop_encoding()
    kept = np.random.default_rng(1).permutation(np.delete(np.arange(184), [7, 50, 51]))
    awkward = (
        data.isel(time=kept).transpose("lat", "time", "lon").rename(time="T", lat="Y", lon="X")
    )
    expected = data.ndvi.transpose("lat", "lon", "time").values.copy()
    expected[..., [7, 50, 51]] = np.nan
    np.testing.assert_array_equal(read_whole(Cube(awkward, ["ndvi"]))[..., 0], expected)
    np.testing.assert_array_equal(
        Cube(awkward, ["ndvi"]).positions(), Cube(data, ["ndvi"]).positions()
    )
    for year, part in data.isel(time=np.sort(kept)).groupby("time.year"):
        part.to_netcdf(f"ndvi_{year}.nc")
    np.testing.assert_array_equal(
        read_whole(Cube(open_source("ndvi_*.nc"), ["ndvi"]))[..., 0], expected
    )


@pytest.mark.parametrize(
    ("kind", "attributes", "planted"),
    [
        ("f4", {}, np.ma.masked),
        ("i2", {"scale_factor": 1e-4}, np.ma.masked),
        ("f4", {"valid_range": np.float32([-0.2, 0.9])}, -3),
        ("f8", {"valid_max": 0.9}, 0.91),
        ("i2", {"scale_factor": 1e-4, "valid_range": np.int16([-2000, 9000])}, 0.9001),
        ("i2", {"scale_factor": 1e-3, "add_offset": 5.0, "valid_min": np.int16(-5200)}, -0.201),
    ],
)
@pytest.mark.parametrize("source", ["0.nc", "*.nc"])
def test_gaps_are_those_that_netcdf4_sees(kind, attributes, planted, source):
    expected = []
    for year in range(2 if "*" in source else 1):
        with netCDF4.Dataset(f"{year}.nc", "w") as file:
            file.createDimension("time", 4)
            file.createVariable("time", "i4", ["time"]).units = "days since 2000-01-01"
            file["time"][:] = 4 * year + np.arange(4)
            file.createVariable("v", kind, ["time"]).setncatts(attributes)
            file["v"][:] = [-0.2, 0, 0.5, 0.9]
            file["v"][1] = planted
            expected += file["v"][:].filled(np.nan).tolist()
    assert np.isnan(expected).tolist()[:4] == [False, True, False, False]
    ((_, found),) = Cube(open_source(source), ["v"]).read({}, np.arange(1))
    np.testing.assert_allclose(found[0, :, 0], expected, 1e-5)
    assert terratrain.inspect(source)["mean"] == pytest.approx(np.nanmean(expected))


@pytest.mark.parametrize(
    ("change", "trait"),
    [
        (
            lambda data: data.isel(site=slice(None, None, -1)),
            "longitudes differ between a.nc and b.nc",
        ),
        (lambda data: data.assign(ndvi=data.ndvi.assign_attrs(units="K")), "ndvi of b.nc. is in K"),
    ],
)
def test_files_that_do_not_match_are_not_joined(cube, change, trait):
    sites = xr.load_dataset(cube).isel(lat=0).rename_dims(lon="site").drop_indexes("lon")
    sites.sel(time="2004").to_netcdf("a.nc")
    change(sites.sel(time="2005")).to_netcdf("b.nc")
    with pytest.raises(terratrain.UserError, match=trait):
        open_source("*.nc")


def test_files_without_chunks_are_still_read_in_parts(cube, monkeypatch):
    monkeypatch.setattr("terratrain.data.combine._CHUNK_BYTES", 500)
    for year, part in xr.load_dataset(cube).drop_encoding().groupby("time.year"):
        part.to_netcdf(f"{year}.nc", format="NETCDF3_64BIT")
    assert np.prod(open_source("*.nc").ndvi.data.chunksize) * 4 <= 500


def test_hexagons_match_published_cells():
    found = [hexagons(np.array([51.375]), np.array([12.375]), level)[0] for level in (1, 2, 3)]
    assert [f"{cell:x}" for cell in found] == [
        "811f3ffffffffff",
        "821f1ffffffffff",
        "831f1afffffffff",
    ]


@pytest.mark.parametrize(("degrees", "level"), [(80, 2), (3, 4), (0.15, 7)])
def test_hexagons_suit_the_extent(degrees, level):
    lat, lon = np.meshgrid(np.linspace(0, degrees, 100), np.linspace(0, degrees, 100))
    assert hexagon_level(lat.ravel(), lon.ravel()) == level


def test_the_split_takes_whole_groups_near_the_share_and_never_all():
    random = np.random.default_rng(0)
    for count in (2, 3, 10, 200):
        rows = {f"group {n}": int(random.integers(1, 50)) for n in range(count)}
        split = hold_out(rows, 0.2)
        assert split["train"] and split["validation"]
        assert sorted(split["train"] + split["validation"]) == sorted(rows)
        assert abs(sum(rows[name] for name in split["validation"]) - 0.2 * sum(rows.values())) < 50
        assert split == hold_out(dict(reversed(rows.items())), 0.2)
