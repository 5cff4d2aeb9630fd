"""From ALTI files and GeoTIFF surveys to a GeoTIFF and a list of warnings."""

import json

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from rasterio.transform import from_origin
from rasterio.warp import transform, transform_geom

import terratrain
from helpers import new_run, task_and_batches, trained
from terratrain.cli.predict import predict_to_file
from terratrain.data.shards import Shards
from terratrain.errors import UserError
from terratrain_tasks.dunes import data as dune_data
from terratrain_tasks.dunes.ground import Ground
from terratrain_tasks.dunes.settings import DuneData
from terratrain_tasks.dunes.source import Source, all_sources, open_heights

CRS, WEST, NORTH, CELL = "EPSG:32612", 500_000, 4_000_000, 0.5
DAYS = {"20240101": 0, "2024-02-05": 35, "2024_03_25": 84, "20240501": 121}
EAST_A_DAY = 0.02  # metres


def surface(x, y, day):
    """A cone 4 m high and 20 m wide, on a slope. x and y are metres from the north-west corner."""
    cone = (4 - 0.4 * np.hypot(x - 25 - EAST_A_DAY * day, y - 20)).clip(0)
    return 1400 + 0.02 * x + 0.01 * y + cone


def survey(path, day=0, inset=0, crs=CRS, west=WEST):
    y, x = CELL * (np.indices((80 - 2 * inset, 160 - inset)) + inset + 0.5)
    heights = surface(x, y, day).astype("f4")
    heights[:3, :10] = -9999  # a fill that the file does not declare
    grid = {"height": len(y), "width": y.shape[1], "count": 1, "dtype": "float32", "crs": crs}
    place = from_origin(west + CELL * inset, NORTH - CELL * inset, CELL, CELL)
    with rasterio.open(path, "w", "GTiff", transform=place, **grid) as file:
        file.write(heights, 1)


@pytest.fixture
def surveys(tmp_path):
    (tmp_path / "surveys").mkdir()
    for (date, day), inset in zip(DAYS.items(), (4, 0, 7, 0), strict=True):
        survey(tmp_path / "surveys" / f"site_{date}.TIF", day, inset)
    return tmp_path / "surveys"


def test_surveys_of_other_extents_meet_on_one_grid(surveys):
    found = open_heights(surveys, DuneData())["height"]
    assert list((found["time"] - found["time"][0]).dt.days) == list(DAYS.values())
    x, y = np.meshgrid(found["x"] - WEST, NORTH - found["y"])
    for frame, day, inset in zip(found.values, DAYS.values(), (4, 0, 7, 0), strict=True):
        given = np.isfinite(frame)
        assert given.sum() == (80 - 2 * inset) * (160 - inset) - 30
        np.testing.assert_allclose(frame[given], surface(x, y, day)[given], atol=1e-3)


def test_gdal_finds_the_dune_where_it_will_be(flow_run, surveys, tmp_path):
    predict_to_file(str(flow_run.model_folder), str(surveys), tmp_path / "out.tif", "365D")
    with rasterio.open(tmp_path / "out.tif") as file:
        assert file.crs == CRS and file.transform == from_origin(WEST, NORTH, CELL, CELL)
        last = file.descriptions.index("cover_probability time=2025-05-01T00:00:00")
        probability, arrival = file.read(last + 1), file.read(file.count)
        assert file.descriptions[-1] == "arrival_time" and file.units[-1] == "days"
        centre = np.mean(file.xy(*np.nonzero(probability > 0.5)), axis=1)
    expected = WEST + 25 + EAST_A_DAY * (121 + 365), NORTH - 20
    assert np.hypot(*(centre - expected)) < 2.5
    assert np.isnan(probability).sum() == 30 and np.isnan(arrival[:3, :10]).all()


def feature(name, kind, points):
    points = [(WEST + x, NORTH - y) for x, y in points]
    coordinates = {"Point": points[0], "LineString": points, "Polygon": [[*points, points[0]]]}
    shape = transform_geom(CRS, "OGC:CRS84", {"type": kind, "coordinates": coordinates[kind]})
    return {"type": "Feature", "properties": {"Name": name}, "geometry": shape}


def test_buildings_and_roads_are_listed_with_their_dates(flow_run, surveys, tmp_path):
    features = [
        feature("=barn()", "Polygon", [(70, 30), (74, 30), (74, 34), (70, 34)]),
        feature("road", "LineString", [(39, 0), (39, 40)]),
        feature("well", "Point", [(27, 20)]),
        feature("highway", "LineString", [(60, 35), (900, 35)]),
        feature("school", "Point", [(900, 20)]),
        {"geometry": {"type": "Point", "coordinates": [-20, 0]}, "properties": {"fid": 7}},
        {"geometry": None},
    ]
    (tmp_path / "a.geojson").write_text(json.dumps({"features": features}))
    model, options = str(flow_run.model_folder), [f"assets={tmp_path / 'a.geojson'}"]
    predict_to_file(model, str(surveys), tmp_path / "out.nc", "365D", options=options)
    table = pd.read_csv(tmp_path / "out.risk.csv", index_col="name")
    expected = {"well": "covered", "road": "at risk", "'=barn()": "clear", "school": "not surveyed"}
    expected |= {"highway": "partly surveyed", "7": "not surveyed", "asset 7": "not surveyed"}
    assert table["status"].to_dict() == expected and list(table.index[:2]) == ["well", "road"]
    front = 25 + EAST_A_DAY * 121 + 7.5
    assert table["arrival_days"]["road"] == pytest.approx((39 - front) / EAST_A_DAY, abs=80)
    assert (tmp_path / "out.map.png").stat().st_size > 10_000
    assert xr.load_dataset(tmp_path / "out.nc", decode_coords="all").rio.crs == CRS


def rewritten(path, change, units="m", mask=None, **profile):
    with rasterio.open(path) as file:
        profile, heights = file.profile | profile, file.read(1)
    with rasterio.open(path, "w", **profile) as file:
        file.write(np.where(heights == -9999, heights, change(heights)), 1)
        file.units = [units]
        if mask:
            file.write_mask(mask(heights))


def corner(heights):
    return np.indices(heights.shape).max(axis=0) < 16


HABITS = {
    "feet": {"change": lambda h: h / 0.3048, "units": "ft"},
    "another datum": {"change": lambda h: h - 22},
    "a spike": {"change": lambda h: np.where(h == h[33, 120], -999, h)},
    "a collar of zeros": {"change": lambda h: h * ~corner(h), "nodata": -9999},
    "a mask": {"change": lambda h: h - 3 * corner(h), "mask": lambda h: ~corner(h)},
}


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("name", ["site_20240101.TIF", "site_2024-02-05.TIF"])  # warped, and not
def test_a_survey_saved_another_way_gives_the_same_forecast(flow, surveys, name, habit):
    expected = flow.predict(surveys, maps=1)["height"]
    rewritten(surveys / name, **HABITS[habit])
    assert np.abs(flow.predict(surveys, maps=1)["height"] - expected).max() < 0.05


def test_a_survey_of_a_sliver_is_passed_over(flow, surveys):
    expected = flow.predict(surveys, maps=1, history=3)["height"]
    rewritten(surveys / "site_20240101.TIF", lambda h: np.where(corner(h), h, -9999))
    xr.testing.assert_allclose(flow.predict(surveys, maps=1)["height"], expected)


@pytest.mark.parametrize(
    "ground", [lambda x, y: 0.02 * x, lambda x, y: 900 + ((x - 30) ** 2 + (y - 20) ** 2) / 1000]
)
def test_a_slope_from_zero_and_a_bowl_are_no_sand(flow, unseen, ground):
    history, _ = unseen
    uneven = history.assign(height=history["height"] + ground(history["x"], history["y"]))
    expected, found = (flow.predict(one, 1)["cover_probability"] for one in (history, uneven))
    assert np.abs(found - expected).mean() < 0.01


def test_a_dataset_in_python_keeps_its_projection(flow, surveys, tmp_path):
    open_heights(surveys, DuneData()).to_netcdf(tmp_path / "surveys.nc")
    assert flow.predict(xr.load_dataset(tmp_path / "surveys.nc"), 1).rio.crs == CRS


def test_evaluate_takes_settings_for_scoring_alone(flow, real_data):
    folder, settings = real_data / "dunes" / "rescal_raw", ["data.frame_days=41.1"]
    assert flow.evaluate(folder, [*settings, "data.horizon=41D"]).metrics["horizon_days"] < 42
    assert flow.task.settings.data.frame_days is None
    with pytest.raises(UserError, match="setting for scoring"):
        flow.evaluate(folder, [*settings, "model.width=4"])


def test_a_survey_in_another_projection_is_aligned(surveys):
    plain = open_heights(surveys, DuneData())["height"].load()
    first = plain[0].rio.write_nodata(np.nan).rio.reproject("EPSG:32613", resampling=1)
    first.rio.to_raster(surveys / "site_20240101.TIF")
    assert abs(first.x.mean() - transform(CRS, "EPSG:32613", [WEST + 40], [NORTH])[0][0]) < 10
    assert np.abs(open_heights(surveys, DuneData())["height"][0] - plain[0]).mean() < 0.01


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("far_20230101.tif", {"west": WEST + 5000}, "do not overlap"),
        ("bare_20230101.tif", {"crs": None}, "cannot be aligned"),
        ("final.tif", {}, "no date in its name"),
        ("again_2024-01-01.tif", {}, "have one date"),
    ],
)
def test_a_survey_that_does_not_belong_is_named(surveys, name, options, message):
    survey(surveys / name, **options)
    with pytest.raises(UserError, match=message) as error:
        open_heights(surveys, DuneData())
    assert name in str(error.value)


def test_too_few_surveys_to_train_on_are_refused_with_the_way_out(surveys):
    with pytest.raises(UserError, match=r"model\.history=3"):
        new_run("dunes", f"data.source={surveys}")


@pytest.mark.parametrize("series", [0, slice(None)])
def test_no_held_out_cell_is_a_target_in_training(simulated, tmp_path, series):
    xr.load_dataset(simulated).isel(series=series).to_netcdf(tmp_path / "dunes.nc")
    run = new_run("dunes", f"data.source={tmp_path / 'dunes.nc'}")
    task, shards = task_and_batches(run, batch_size=1)[0], Shards(run.spec["shards"])
    cells = {"train": set(), "validation": set()}
    for split, seen in cells.items():
        for record in map(task.unpack, shards.records(split)):
            sequence = record["surface"].tobytes()
            seen |= {(sequence, cell) for cell in np.flatnonzero(record["scored"][0])}
    assert all(cells.values()) and not cells["train"] & cells["validation"]


def test_alti_files_equal_their_conversion(real_data):
    data = DuneData(frame_days=41.1)
    found = Source(open_heights(real_data / "dunes" / "rescal_raw", data), data).height
    expected = xr.load_dataset(real_data / "dunes" / "rescal_raw_expected.nc")["height"]
    xr.testing.assert_allclose(found, expected, atol=1e-5)


def test_alti_files_need_their_interval_and_a_choice_among_stacked_frames(tmp_path):
    for count in (9, 10, 11):
        (tmp_path / f"ALTI{count:05}_t0.log").write_text((f"{count} " * 8 + "\n") * 8)
    with pytest.raises(UserError, match="frame_days"):
        Source(open_heights(tmp_path, DuneData()), DuneData())
    with (tmp_path / "ALTI00009_t0.log").open("a") as file:
        file.write(("2 " * 8 + "\n") * 8)
    with pytest.raises(UserError, match="holds 2 frames"):
        open_heights(tmp_path, DuneData())
    last = open_heights(tmp_path, DuneData(rerun="last", cell_size=1))["height"]
    assert list(last.mean(("y", "x"))) == [0, 8, 9]


def test_the_beach_goes_through_train_evaluate_and_predict(real_data, tmp_path):
    folder = real_data / "dunes" / "survey"
    run = trained("dunes", f"data.source={folder}", "trainer.steps=10", "data.origins=1")
    metrics = terratrain.load(str(run.model_folder)).evaluate(folder).metrics
    assert metrics["rmse"] < 1.2 * metrics["rmse_persistence"] < 3
    predict_to_file(str(run.model_folder), str(folder), tmp_path / "out.tif", "30D")
    with rasterio.open(tmp_path / "out.tif") as found, rasterio.open(max(folder.iterdir())) as last:
        assert found.crs == last.crs and found.transform.almost_equals(last.transform)
        heights, given = found.read(1), last.read(1)
    np.testing.assert_array_equal(np.isnan(heights), given == -10000)
    assert np.nanmedian(np.abs(heights - given)) < 0.2


def test_records_carry_the_ground_that_a_forecast_estimates(simulated):
    field = all_sources(DuneData(str(simulated), ground="estimate"))[0].field(0)
    (record,) = dune_data.records(field, field.whole)
    ground = Ground(field, np.arange(len(field.days)))
    sand = ground.parted(record.arrays["surface"], field.whole)[0]
    assert np.array_equal(dune_data.unpack(record.arrays)["sand"], sand.clip(0))
