"""From files as users have them to the coefficients in the shards."""

import numpy as np
import pytest
import pywt
import xarray as xr

import terratrain
from helpers import new_run
from terratrain.data import cube, output
from terratrain.errors import UserError


def prepared(dataset, *overrides, name="source.nc", **options):
    dataset.to_netcdf(name, **options)
    shards = terratrain.prepare("biomes", [f"data.source={name}", *overrides])
    records = list(shards.records("train"))
    return [np.concatenate([record[key] for record in records]) for key in ("series", "weight")]


def noise(time, rows=5, columns=7, lat=40, lon=10):
    values = np.random.default_rng(0).normal(size=(len(time), rows, columns)).astype("f4")
    axes = {"time": time, "lat": lat + np.arange(rows), "lon": lon + np.arange(columns)}
    return xr.DataArray(values, axes, name="wind")


def by_pywavelets(values, space, time):
    for _ in range(space):
        values = pywt.dwt2(values, "haar", "periodization")[0]
    for _ in range(time):
        values = pywt.dwt(values, "db2", "periodization", axis=0)[0]
    return values.reshape(len(values), -1).T


MONTHS = xr.date_range("2001", periods=48, freq="MS")
DAYS = xr.date_range("2001", "2003-12-31")


@pytest.mark.parametrize(("time", "levels"), [(MONTHS, (0, 0)), (MONTHS, (2, 1)), (DAYS, (1, 5))])
def test_shards_hold_the_coefficients_of_pywavelets(time, levels):
    wind = noise(time)
    series, _ = prepared(wind, f"data.space_level={levels[0]}", f"data.time_level={levels[1]}")
    np.testing.assert_allclose(series[:, 0], by_pywavelets(wind.values, *levels), atol=1e-5)


@pytest.mark.parametrize("chunks", [None, (1, 5, 7), (50, 2, 4)])
def test_any_chunks_and_any_units_give_the_same_in_little_memory(chunks, monkeypatch):
    monkeypatch.setattr(cube, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(output, "MEMORY_BYTES", 0)
    celsius = noise(DAYS)
    kelvin = (celsius + 273.15).rename("tas").assign_attrs(units="K")
    series, _ = prepared(kelvin, encoding={"tas": {"chunksizes": chunks}})
    np.testing.assert_allclose(series[:, 0], by_pywavelets(celsius.values, 1, 5), atol=2e-3)


def test_the_order_of_axes_and_the_date_line_do_not_matter():
    wind = noise(MONTHS, lon=177)
    expected = prepared(wind)
    turned = wind.assign_coords(lon=(wind["lon"] + 180) % 360 - 180).sortby("lon")
    turned = turned[::-1, ::-1].transpose("lon", "time", "lat").rename(lat="Latitude")
    for found, same in zip(prepared(turned, name="turned.nc"), expected, strict=True):
        np.testing.assert_allclose(found, same, rtol=1e-5, atol=1e-6)


def test_gaps_are_filled_from_the_month_the_normal_and_the_nearest_cell():
    wind = noise(DAYS, rows=2, columns=4)
    filled = wind.values.copy()
    wind[:, :, 3], filled[:, :, 3] = np.nan, filled[:, :, 2]
    wind[3:6, 0, 0] = np.nan
    filled[3:6, 0, 0] = wind[:31, 0, 0].mean()
    wind[:20, 1, 1] = np.nan
    filled[:31, 1, 1] = wind[365:, 1, 1].sel(time=DAYS[365:].month == 1).mean()
    series, weight = prepared(wind)
    np.testing.assert_allclose(series[:, 0], by_pywavelets(filled, 1, 5), atol=1e-5)
    assert weight[1] / weight[0] == pytest.approx(0.5)


def test_epsilon_keeps_a_border_and_weights_are_areas():
    wind = noise(MONTHS, rows=7, lat=57)
    island = wind.where((wind["lat"] == 60) & (abs(wind["lon"] - 12.5) < 1))
    _, alone = prepared(island, "data.space_level=0")
    _, bordered = prepared(island, "data.space_level=0", "data.epsilon=1", name="again.nc")
    np.testing.assert_allclose(alone, [111.195**2 / 2] * 2, rtol=1e-5)
    assert len(bordered) == 8


def test_a_climate_does_not_split_by_hemisphere(maps_of):
    lat = xr.DataArray(np.arange(-55.0, 60, 10), dims="lat")
    grid = noise(MONTHS, rows=12, columns=4).assign_coords(lat=lat)
    season = np.cos(2 * np.pi * (grid["time"].dt.month - 1) / 12)
    sst = (0.01 * grid + 28 - 0.1 * abs(lat) - 0.3 * lat * season).rename("sst")
    biome = maps_of(sst, "model.k=3")["biome"].to_numpy()
    assert np.array_equal(biome, biome[::-1]) and len(np.unique(biome)) == 3


def test_k_is_chosen_by_the_scores(maps_of):
    groups = np.arange(30).reshape(5, 6) % 5
    signals = 20 * np.random.default_rng(1).normal(size=(48, 5))
    wind = noise(MONTHS, columns=6) + signals[:, groups]
    maps = maps_of(wind, "data.space_level=0")
    assert len(set(zip(groups.ravel(), maps["biome"].values.ravel(), strict=True))) == 5
    assert maps["biome"].max() == 5 and "koppen" not in maps


@pytest.mark.parametrize("wavelet", ["db2", "db4", "coif2"])
def test_a_lopsided_wavelet_leaves_the_map_in_place(wavelet):
    grid = noise(MONTHS, rows=40, columns=40, lat=0, lon=0)
    overrides = f"data.space_wavelet={wavelet}", "data.space_level=2"
    series, _ = prepared(0 * grid + grid["lat"] + grid["lon"], *overrides)
    # The middle block spans 20 to 23 degrees each way, and each level doubles the values.
    # Whole values can miss by half of one a level, which is 1.5 degrees each way.
    assert series[55, 0, 0] / 4 == pytest.approx(2 * 21.5, abs=3.001)


def test_a_variable_may_have_one_class_beside_a_scan(climate, maps_of):
    maps = maps_of(climate, "model.k=[1,2,3]", "model.scan=[2,3]")
    assert [maps[f"{name}_class"].max() for name in ("pr", "tmin", "tmax")] == [1, 2, 3]


def test_stations_get_biomes_too(climate, maps_of):
    stations = climate.stack(site=("lat", "lon")).dropna("site").reset_index("site")
    maps = maps_of(stations.isel(site=slice(None, None, 5)))
    assert maps["biome"].dims == ("site",) and maps["biome"].notnull().all()
    assert set(maps["tmax_class"].values) == {1, 2, 3, 4}


def with_units(name, units):
    return lambda data: data.assign({name: data[name].assign_attrs(units=units)})


@pytest.mark.parametrize(
    ("change", "overrides", "message"),
    [
        (None, "data.period=[1950,1970]", "holds none of the data"),
        (None, "data.period=[1975,1990]", "reaches outside the data"),
        (None, "data.period=[1981,1982]", "too few years"),
        (None, "data.period=[1981,1990] data.compare_period=[1998,2000]", "too few years"),
        (None, "data.compare_period=[1991,2000]", "Add data.period"),
        (
            None,
            "data.period=[1981,1990] data.compare_period=[1991,2000] model.block_years=3",
            "2 or",
        ),
        (None, "data.space_level=4 model.k=5", "above the number of cells"),
        (None, "data.space_level=9", "Lower it to 4"),
        (None, "model.k=[3,4]", "2 values for 3 variables"),
        (None, "data.time_wavelet=dbb2", "db2"),
        (None, "data.sqrt=[rain]", "rain"),
        (lambda data: data.assign(tmin=data["tmin"] * 0 + 3), "", "'tmin' is constant"),
        (lambda data: data.assign(pr=data["pr"] * np.nan), "", "'pr' is empty"),
        (lambda data: data.expand_dims(depth=[0, 10]), "", "Select one depth"),
        (lambda data: data.rename(tmin="sss").drop_attrs()[["sss"]].fillna(-999), "", "missing_v"),
        (lambda data: data.fillna({"tmin": -32768}), "", "'tmin' has a monthly mean of -32768"),
        (lambda data: data.fillna(1e20), "", "Scale it down"),
        (with_units("pr", "buckets"), "", "data.units.pr=mm/day"),
        (with_units("tmax", ""), "", "it has no units"),
        (with_units("tmax", "K"), "", "give a mean of -2"),
    ],
)
def test_bad_input_is_refused_with_its_cause(climate, change, overrides, message):
    (change(climate) if change else climate).to_netcdf("bad.nc")
    with pytest.raises(UserError, match=message):
        new_run("biomes", "data.source=bad.nc", *overrides.split())
