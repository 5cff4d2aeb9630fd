"""Synthetic files in the layouts of real products, each against the values that went into it."""

import json
from pathlib import Path

import fsspec
import netCDF4
import numpy as np
import pandas as pd
import psutil
import pytest
import rasterio
import rasterio.warp
import xarray as xr
import zarr

import terratrain
from terratrain import UserError
from terratrain.data.cube import Cube
from terratrain.data.dates import date_in
from terratrain.data.source import open_source
from terratrain.data.table import read_table
from terratrain.data.units import conversion

TIME = pd.date_range("2001", periods=14, freq="MS")
LAT, LON = np.array([40.5, 41.5, 42.5]), np.array([-1.5, -0.5, 0.5, 1.5])
VALUES = np.random.default_rng(0).integers(0, 5, (14, 3, 4)).astype("f4") / 4
VALUES[3, 1, 2] = np.nan
GRID = rasterio.Affine(1, 0, -2, 0, -1, 43)
LAYOUTS = {}


def layout(write):
    LAYOUTS[write.__name__] = write
    return write


def plain():
    dataset = xr.Dataset({"v": (("time", "lat", "lon"), VALUES.copy(), {"units": "mm"})})
    return dataset.assign_coords(time=TIME, lat=LAT, lon=LON)


def saved(dataset, name="x.nc", **options):
    dataset.to_netcdf(name, **options)
    return name


def with_time(values, **attributes):
    return saved(plain().assign_coords(time=("time", values, attributes)), format="NETCDF3_CLASSIC")


def stations():
    return plain().stack(station=["lat", "lon"]).reset_index("station")


def raster(name, maps, descriptions=(), scale=1, **profile):
    profile = {"crs": "EPSG:4326", "transform": GRID, "dtype": "float32"} | profile
    with rasterio.open(name, "w", "GTiff", 4, 3, len(maps), **profile) as file:
        file.write(np.nan_to_num(maps[:, ::-1] / scale, nan=profile.get("nodata", np.nan)))
        file.scales = [scale] * len(maps)
        for number, text in enumerate(descriptions, 1):
            file.set_band_description(number, text)
    return name


@layout
def months_since():
    return with_time(np.arange(14) + 492, units="months since 1960-01")


@layout
def years_since():
    return with_time(np.float32(np.arange(14) / 12), units="years since 2001-1-1 00:00:00")


@layout
def decimal_years():
    return with_time((2001 + np.arange(14) / 12).round(3), units="year")


@layout
def ncep_hours_since_year_one():
    hours = [24.0 * (date.toordinal() + 1) for date in TIME]  # the Julian calendar's two days
    return with_time(hours, units="hours since 1-1-1 00:00:0.0")


@layout
def cdo_absolute_time():
    return with_time(TIME.strftime("%Y%m%d").astype(float), units="day as %Y%m%d.%f")


@layout
def dates_as_numbers():
    return with_time(TIME.strftime("%Y%m").astype("i4"))


@layout
def from_year_zero():
    return with_time([d.toordinal() + 365.0 for d in TIME], units="days since 0000-01-01")


@layout
def weeks_since():
    return with_time((TIME - TIME[0]).days / 7, units="weeks since 2001-01-01")


@layout
def pop_with_a_staggered_grid():
    data = plain().rename(lat="j", lon="i")
    lat, lon = (v.variable for v in xr.broadcast(data.j, data.i))
    for grid, shift in (("U", 0.5), ("T", 0)):
        data[f"{grid}LAT"] = (lat.dims, lat.values + shift, {"units": "Degrees_North"})
        data[f"{grid}LONG"] = (lon.dims, lon.values + shift, {"units": "Degrees_East"})
    data["u"] = data.v.assign_attrs(coordinates="ULONG ULAT")
    data.v.attrs["coordinates"] = "TLONG TLAT"
    return saved(data.drop_vars(["j", "i"]))


@layout
def rotated_axes_labelled_as_true_ones():
    data = plain().rename(lat="rlat", lon="rlon")
    rlat = ("rlat", LAT - 40, {"units": "degrees_north"})
    lat, lon = (v.variable.to_base_variable() for v in xr.broadcast(data.rlat, data.rlon))
    return saved(data.assign_coords(lat=lat, lon=lon, rlat=rlat))


@layout
def a_second_coordinate_of_dates_in_a_model_calendar():
    data = plain().convert_calendar("noleap")
    return saved(data.assign_coords(forecast_reference_time=("time", data.time.values)))


@layout
def doubles_with_a_single_missing_value():
    filled = plain().v.astype("f8").fillna(-99.9).assign_attrs(missing_value=np.float32(-99.9))
    return saved(filled, encoding={"v": {"_FillValue": None}})


@layout
def unsigned_bytes_with_a_missing_value():
    packed = (plain().v * 200).fillna(255).astype("u1").astype("i1")
    about = {"_Unsigned": "true", "missing_value": np.int8(-1), "scale_factor": 0.005}
    return saved(packed.assign_attrs(about, valid_range=np.int8([0, -6])))


@layout
def a_folder_a_year_in_another_order_and_direction():
    for year, part in plain().groupby("time.year"):
        Path(str(year)).mkdir()
        saved(part if year == 2001 else part.transpose().sortby("lat", False), f"{year}/v.nc")
    return "."


@layout
def wrf():
    lat, lon = (np.broadcast_to(v, VALUES.shape).astype("f4") for v in (LAT[:, None], LON))
    dims = ("Time", "south_north", "west_east")
    staggered = (("Time", "south_north", "west_east_stag"), np.ones((14, 3, 5)))
    variables = {
        "Times": ("Time", np.array(TIME.strftime("%Y-%m-%d_%H:%M:%S"), "S19")),
        "XLAT_U": (*staggered, {"units": "degree_north"}),
        "XLAT": (dims, lat, {"units": "degree_north"}),
        "XLONG": (dims, lon, {"units": "degree_east"}),
        "v": (dims, VALUES, {"units": "K", "coordinates": "XLONG XLAT XTIME"}),
    }
    return saved(xr.Dataset(variables), "wrfout_d01_2001-01-01_00:00:00")


@layout
def orca():
    data = plain().expand_dims(deptht=[0.5], axis=1)
    nav_lat, nav_lon = (v.variable for v in xr.broadcast(data.lat, data.lon))
    data = data.assign(nav_lat=nav_lat, nav_lon=nav_lon).drop_vars(["lat", "lon"])
    data = data.assign_coords(time_centered=("time", TIME.values))
    return saved(data.rename(lat="y", lon="x", time="time_counter"))


@layout
def icon_in_radians():
    data = stations()
    for short, kind in (("lat", "latitude"), ("lon", "longitude")):
        about = {"standard_name": kind, "units": "radian"}
        data[f"c{short}"] = ("station", np.radians(data[short].values), about)
    return saved(data.drop_vars(["lat", "lon"]))


@layout
def era5_with_two_versions():
    data = plain()
    both = xr.concat(
        [data.isel(time=slice(11)), data.isel(time=slice(11, None))], "expver", join="outer"
    )
    packed = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 1.0, "_FillValue": -32767}
    return saved(both.assign_coords(expver=[1, 5]), encoding={"v": packed})


@layout
def era5_valid_time():
    data = plain().assign_coords(number=0, expver=("time", ["0001"] * 14), lon=LON % 360)
    return saved(data.rename(time="valid_time", lat="latitude").sortby("lon"))


@layout
def forecast_steps():
    data = plain().rename(time="step").assign_coords(step=np.arange(14), time=TIME[0])
    return saved(data.assign_coords(valid_time=("step", TIME.values, {"standard_name": "time"})))


@layout
def missing_value_of_another_type():
    with netCDF4.Dataset(
        saved(plain().fillna(1e20), encoding={"v": {"_FillValue": None}}), "a"
    ) as file:
        file["v"].setncattr("missing_value", np.float64(1e20))
    return "x.nc"


@layout
def repeated_and_shuffled_steps():
    return saved(plain().isel(time=[5, 4, 4, *range(13, 4, -1), 0, 1, 2, 3]))


@layout
def ragged_stations():
    data = stations()
    rows = data.v.transpose("station", "time").reset_coords(drop=True).to_series().dropna()
    counts = ("station", rows.groupby("station").size().values, {"sample_dimension": "obs"})
    ragged = {
        "v": ("obs", rows.values),
        "time": ("obs", rows.index.get_level_values("time").values),
    }
    return saved(data.drop_dims("time").assign(row_size=counts, **ragged))


@layout
def a_file_a_station():
    for number in range(12):
        saved(stations().isel(station=number).dropna("time"), f"US{number}.nc")
    return "US*.nc"


@layout
def a_file_a_date_in_a_folder():
    Path("days").mkdir()
    Path("days/checksums.md5").write_text("none")
    for step in range(14):
        saved(plain().isel(time=step), f"days/{step}.nc")
    return "days"


@layout
def dates_in_file_names_only():
    for step, date in enumerate(TIME):
        saved(plain().isel(time=step, drop=True), f"v_{date:%Y%m%d}.nc")
    return "v_*.nc"


@layout
def years_and_variables_in_other_units():
    for year, part in plain().groupby("time.year"):
        saved(
            part if year == 2001 else part.assign(v=(part.v / 10).assign_attrs(units="cm")),
            f"{year}.nc",
        )
    saved(plain().rename(v="w").isel(time=slice(2, None)), "w.nc")
    saved(plain().rename(v="elevation").isel(time=0, drop=True), "static.nc")
    saved(
        plain().rename(v="lsm").isel(time=[0]).assign_coords(time=[pd.Timestamp("1940")]), "lsm.nc"
    )
    return "*.nc"


@layout
def zarr_2_with_its_default_fill_value():
    group = zarr.open_group("store", mode="w", zarr_format=2)
    data = plain().assign_coords(
        time=("time", (TIME - TIME[0]).days, {"units": "days since 2001-01-01"})
    )
    for name, variable in data.variables.items():
        array = group.create_array(name, data=variable.values, fill_value=0)
        array.attrs.update(variable.attrs | {"_ARRAY_DIMENSIONS": variable.dims})
    return "store"


@layout
def geotiff_bands():
    return raster("x.tif", VALUES, TIME.strftime("%Y_%m_%d_v"))


@layout
def geotiff_files_of_packed_integers():
    for step, date in enumerate(TIME):
        name = f"MOD13A3.061__v_doy{date:%Y%j}_aid0001_{2020041152322 + step}.tif"
        raster(name, VALUES[step, None], scale=0.25, dtype="int16", nodata=-3000)
    return "MOD*"


@layout
def geotiff_files_of_named_bands():
    for step, date in enumerate(TIME):
        raster(
            f"S2{'AB'[step % 2]}_{date:%Y-%m}.tif", VALUES[[step, 0]], ["v", "B08"], nodata=-9999
        )
    return "."


@layout
def long_table():
    plain().to_dataframe().rename(columns={"v": "v (mm)"}).sample(frac=1, random_state=0).to_csv(
        "x.csv"
    )
    return "x.csv"


@layout
def european_table_by_year_and_month():
    rows = plain().to_dataframe().reset_index()
    rows = rows.assign(Year=rows.time.dt.year, Month=rows.time.dt.month).drop(columns="time")
    rows.to_csv("x.csv", sep=";", decimal=",", index=False, na_rep="NA", encoding="utf-16")
    return "x.csv"


@layout
def logger_table_with_dates_and_clock_times():
    rows = plain().to_dataframe().reset_index().rename(columns={"lat": "Latitude (deg)"})
    rows = rows.assign(Date=rows.time.dt.strftime("%d.%m.%Y"), time="00:00")
    return table(rows.to_csv(sep="\t"))


@layout
def erddap_table_with_a_row_of_units():
    header, rows = plain().to_dataframe().to_csv(date_format="%FT%TZ").split("\n", 1)
    return table(f"{header}\nUTC,degrees_north,degrees_east,mm\n{rows}")


@layout
def a_table_a_site():
    for number in range(12):
        rows = stations().isel(station=number).to_dataframe().fillna(-9999)
        rows.set_axis(TIME.strftime("%Y%m").rename("TIMESTAMP")).to_csv(f"FLX_{number}.csv")
    return "FLX_*.csv"


def by_place(cube):
    lat, lon = cube.positions()
    ((_, values),) = cube.read({}, np.arange(len(lat)))
    order = np.lexsort([lon, lat.round(3)])
    return lat[order], lon[order], values[order, :, 0]


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_values_dates_and_places_that_were_written(name):
    source = LAYOUTS[name]()
    found = terratrain.inspect(source)
    assert (found["first"], found["last"]) == ("2001-01-01T00:00:00", "2002-02-01T00:00:00")
    assert found["locations"] == 12
    assert found["lat_range"] + found["lon_range"] == pytest.approx([40.5, 42.5, -1.5, 1.5])
    assert "repeated" in name or found["mean"] == pytest.approx(np.nanmean(VALUES))
    with open_source(source) as dataset:
        cube = Cube(dataset, [found["variable"]])
        for given, written in zip(by_place(cube), by_place(Cube(plain(), ["v"])), strict=True):
            np.testing.assert_allclose(given, written, 1e-6)
    assert not [
        file for file in psutil.Process().open_files() if Path(file.path).is_relative_to(Path.cwd())
    ]


@pytest.mark.parametrize(
    ("values", "attributes", "last"),
    [
        (
            np.arange(14) + 20010217.5,
            {"units": "day as %Y%m%d.%f", "calendar": "360"},
            "2001-02-30",
        ),
        (
            np.arange(14) + 46,
            {"units": "days since 2001-1-1", "calendar_type": "360"},
            "2001-02-30",
        ),
        (np.arange(14) + 850, {"units": "year A.D."}, "0863-01-01"),
    ],
)
def test_dates_that_numpy_lacks(values, attributes, last):
    assert terratrain.inspect(with_time(values, **attributes))["last"].startswith(last)


def test_a_projection_in_kilometres_has_its_origin_where_cf_says():
    mapping = {"longitude_of_central_meridian": 10.0, "false_easting": 500.0, "false_northing": 0}
    axes = {"y": np.arange(3), "x": 500 + np.arange(4)}
    data = plain().rename(lat="y", lon="x")
    data = data.assign_coords({name: (name, km, {"units": "km"}) for name, km in axes.items()})
    data["crs"] = (), 0, mapping | {"grid_mapping_name": "sinusoidal"}
    found = terratrain.inspect(saved(data))["lon_range"]
    assert found == pytest.approx([10, 10 + 3 / 111.3], abs=1e-4)


@pytest.mark.parametrize(
    ("calendar", "named", "last"),
    [
        ("360", "360_day", "1961-02-16T00"),
        ("NOLEAP", "noleap", "1961-02-15T00"),
        ("gregorian", "standard", "1961-02-15T00"),
    ],
)
def test_months_since_may_mark_the_middle_of_a_month(calendar, named, last):
    found = terratrain.inspect(
        with_time(np.arange(14) + 0.5, units="months since 1960-01-01", calendar=calendar)
    )
    assert (found["calendar"], found["last"][:13], found["step"]) == (named, last, "30.4 days")


def test_files_may_run_past_the_end_of_numpy_dates():
    for year in (2250, 2270):
        time = ("time", 360.0 * np.arange(14), {"units": f"days since {year}-01-01"})
        saved(plain().assign_coords(time=time), f"{year}.nc")
    found = terratrain.inspect("*.nc")
    assert (found["steps"], found["calendar"], found["last"][:4]) == (28, "standard", "2282")


@pytest.mark.parametrize("crs", ["EPSG:32630", "EPSG:2263", "+proj=sinu +R=6371007.181"])
def test_a_projected_raster_lies_where_gdal_puts_it(crs):
    grid = rasterio.Affine(500, 0, 500_000, 0, -500, 4_400_000)
    raster("x.tif", VALUES, TIME.strftime("X%Y.%m.%d"), crs=crs, transform=grid)
    centres = rasterio.transform.xy(grid, *np.indices((3, 4)).reshape(2, -1))
    lon, lat = rasterio.warp.transform(crs, "EPSG:4326", *centres)
    np.testing.assert_allclose(
        Cube(open_source("x.tif"), ["value"]).positions(), [lat, lon], atol=1e-6
    )


@pytest.mark.parametrize(
    ("mapping", "axes", "units", "origin"),
    [
        (
            {
                "grid_mapping_name": "rotated_latitude_longitude",
                "grid_north_pole_latitude": 39.25,
                "grid_north_pole_longitude": -162,
            },
            ("grid_latitude", "grid_longitude"),
            "degrees",
            (50.75, 18),
        ),
        (
            {
                "grid_mapping_name": "lambert_conformal_conic",
                "standard_parallel": [63.0, 63.0],
                "longitude_of_central_meridian": 15,
                "latitude_of_projection_origin": 63,
                "earth_radius": 6371000,
            },
            ("projection_y_coordinate", "projection_x_coordinate"),
            "km",
            (63, 15),
        ),
    ],
)
def test_a_grid_mapping_places_cells_that_have_no_latitudes(mapping, axes, units, origin):
    y, x = (
        (dim, np.arange(n), {"standard_name": name, "units": units})
        for dim, n, name in zip(("lat", "lon"), (3, 4), axes, strict=True)
    )
    data = plain().assign_coords(lat=y, lon=x).assign(crs=((), 0, mapping))
    data.v.attrs["grid_mapping"] = "crs"
    cube = Cube(open_source(saved(data)), ["v"])
    assert [degrees[0] for degrees in cube.positions()] == pytest.approx(origin)
    assert cube.cell_km() == pytest.approx(111.2 if units == "degrees" else 1, rel=0.01)


def test_chunks_that_read_as_zero_are_reported(capsys):
    data = plain().fillna(1)
    data.v[7:] = 0
    data.to_zarr(
        "x.zarr", encoding={"v": {"chunks": (7, 3, 4), "fill_value": 0}}, consolidated=False
    )
    assert terratrain.inspect("x.zarr")["mean"] == pytest.approx(float(data.v.mean()))
    assert "1 of the 2 chunks of 'v' are not in the store" in capsys.readouterr().err


def test_tables_and_rasters_come_from_urls_and_globs():
    files = fsspec.filesystem("memory")
    for name in sorted(Path().glob(geotiff_files_of_packed_integers())):
        files.put_file(str(name), f"/rasters/{name}")
    assert terratrain.inspect("memory://rasters/*.tif", "v")["mean"] == pytest.approx(
        np.nanmean(VALUES)
    )
    files.pipe({"/tables/1.csv": b"t;x\n1;2,5\n", "/tables/2.csv": b"A title\nt;x\n2;3,5\n"})
    found = read_table("memory://tables/*.csv", {"x": ["x"]}, 10)
    assert found.numbers(["x"])["x"].tolist() == [2.5, 3.5]


def contradicting():
    saved(plain(), "a.nc"), saved(plain().isel(time=slice(12, None)) + 1, "b.nc")
    return "*.nc"


def other_stamps():
    saved(plain(), "a.nc")
    saved(plain().rename(v="w").assign_coords(time=TIME + pd.Timedelta(days=14)), "b.nc")
    return "*.nc"


def table(text):
    Path("x.csv").write_text(text)
    return "x.csv"


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (contradicting, "2002-01-01 00:00:00 appears twice"),
        (other_stamps, "share no time stamp"),
        (
            lambda: with_time([0, *range(1, 157, 12)], units="months since 1958-1-1"),
            "1958-01-01 .* is off",
        ),
        (
            lambda: with_time(np.arange(14), units="days since 2001-1-1", calendar="mars"),
            "calendar 'mars'",
        ),
        (lambda: raster("v_2001.tif", VALUES), "14 bands of v_2001.tif have no dates"),
        (lambda: table("time,v\n2001-01-01,1\n2001-01-01,2\n"), "row 3: 2001-01-01 .* twice"),
        (lambda: table("time,v\n01/02/2001,1\n01/03/2001,2\n"), "day or the month first"),
        (lambda: table("time,v\n2001-01,1\n2001-02,2\n2001-03,2..5\n"), "row 4: v '2..5'"),
        (lambda: raster("v.tif", VALUES, TIME.strftime("%d.%m.%Y")), "Bands 1 and 2 .* year first"),
        (lambda: table("site,time,v\nAb,2001,1\nAb,2002,2\nAB,2003,3\n"), "'Ab' and 'AB' differ"),
        (lambda: saved(plain(), group="data"), "root group has no variables"),
        (lambda: table("when,v\n2001-01,1\n"), "no column of dates"),
    ],
)
def test_what_is_ambiguous_is_named(write, cause):
    with pytest.raises(UserError, match=cause):
        Cube(open_source(write()), ["v"])


@pytest.mark.parametrize(
    ("text", "date"),
    [
        ("LC08_L2SP_042034_20200101_20200113_02_T1", "2020-01-01"),
        ("MOD13Q1.A2000049.h08v06.061.2020041152322", "2000-02-18"),
        ("S2A_MSIL2A_20200615T103031_N0214", "2020-06-15 10:30:31"),
        ("chirps-v2.0.1981.02", "1981-02"),
        ("ndvi_250m_2019", "2019"),
        ("ndvi time=2021-03-06T12:00:00", "2021-03-06 12:00"),
        ("rain_2020061518", "2020-06-15 18:00"),
        ("ndvi_2020-06-15_30m", "2020-06-15"),
        ("ndvi_2020_06_15_01", "2020-06-15"),
        ("ndvi_2020-06-15_1000m", "2020-06-15"),
        ("X2020.6.5", "2020-06-05"),
        ("ndvi 5 Jun 2020", "2020-06-05"),
        ("Jun.2020", "2020-06"),
        ("ndvi_2020_jun", "2020-06"),
        ("landmar_2020", "2020"),
        ("ndvi_2020-02-31", None),
        ("dem_1000m", None),
    ],
)
def test_dates_in_names(text, date):
    assert date_in(text)[0] == (date and pd.Timestamp(date))


@pytest.mark.parametrize(
    ("value", "given", "wanted", "expected"),
    [
        (300, "K", "°C", 26.85),
        (50, "degrees F", "Kelvin", 283.15),
        (1, "kg m-2 s-1", "mm/day", 86400),
        (1, "mm d^-1", "kg/m/m/s", 1 / 86400),
        (1, "m of water equivalent", "kg m^-2", 1000),
        (30.4375, "mm/m", "mm per day", 1),
        (1, "m s**-1", "km/h", 3.6),
        (1, "MJ m-2 day-1", "W m-2", 1e6 / 86400),
        (1013, "millibars", "Pa", 101300),
        (25, "0.1 degC", "K", 275.65),
        (55, "%", "1", 0.55),
        (1, "US survey foot", "m", 1200 / 3937),
        (1, "Meters", "cm", 100),
        (2, "gC m-2 d-1", "gC m-2 d-1", 2),
    ],
)
def test_units(value, given, wanted, expected):
    assert conversion(given, wanted, "v")(value) == pytest.approx(expected)
    with pytest.raises(UserError, match="cannot be converted to volt"):
        conversion(given, "volt", "v")


def test_inspect_agrees_with_values_computed_without_xarray(real_data):
    same = {"steps": "n_time", "first": "first_date", "last": "last_date", "calendar": "calendar"}
    same["locations"] = "n_valid_locations"
    files = json.loads((real_data / "awkward/expected.json").read_text())["files"]
    for name, expected in files.items():
        found = terratrain.inspect(real_data / "awkward" / name)
        assert expected["variable"] in (found["variable"], None), name
        assert [found[key] for key in same] == [expected[key] for key in same.values()], name
        assert found["mean"] == pytest.approx(expected["mean"], rel=1e-5), name
        for key in ("lat_range", "lon_range"):
            assert found[key] == pytest.approx(expected[key], abs=1e-3), name
