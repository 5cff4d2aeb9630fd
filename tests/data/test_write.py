import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

from terratrain.data.write import write_dataset
from terratrain.errors import UserError


def places(lat, lon):
    """Each value says where its cell is."""
    grid = xr.Dataset(coords={"lat": lat, "lon": lon})
    return grid.assign(place=1000 * grid["lat"] + grid["lon"] % 360)


@pytest.mark.parametrize("lat", [[10.5, 11.5, 12.5], [12.5, 11.5, 10.5]])
@pytest.mark.parametrize(
    "lon", [[1.5, 0.5, -0.5], [179.5, -179.5, -178.5], [358.5, 359.5, 0.5], [-179.5, -178.5, 179.5]]
)
@pytest.mark.parametrize("order", [("lat", "lon"), ("lon", "lat")])
def test_gdal_finds_each_cell_in_its_place(tmp_path, lat, lon, order):
    write_dataset(places(lat, lon).transpose(*order), tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as file:
        x, y = np.array(file.xy(*np.indices(file.shape).reshape(2, -1)))
        np.testing.assert_allclose(file.read(1).ravel(), 1000 * y + x % 360)
        assert file.crs == "EPSG:4326" and file.transform.e < 0 < file.transform.a


def test_a_grid_that_a_geotiff_cannot_place_is_refused_and_the_old_file_kept(tmp_path):
    pole = {"grid_north_pole_latitude": 42.5, "grid_north_pole_longitude": 83}
    mapping = ((), 0, {"grid_mapping_name": "rotated_latitude_longitude"} | pole)
    rotated = places([0, 1], [0, 1]).assign_coords(pole=mapping)
    rotated["place"].attrs["grid_mapping"] = "pole"
    (tmp_path / "map.tif").write_text("old")
    for dataset in (rotated, places([0, 1, 5], [0, 1])):
        with pytest.raises(UserError, match=r"Write a \.nc"):
            write_dataset(dataset, tmp_path / "map.tif")
        assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_text_in_a_csv_is_no_formula(tmp_path):
    table = xr.Dataset({"depth": ("name", [-1.5, 2.0])}, {"name": ["=1+1", "well"]})
    write_dataset(table, tmp_path / "table.csv")
    found = pd.read_csv(tmp_path / "table.csv").to_dict("list")
    assert found == {"name": ["'=1+1", "well"], "depth": [-1.5, 2]}


def test_a_single_point_is_a_row(tmp_path):
    write_dataset(places([1], [2]).squeeze(), tmp_path / "point.csv")
    assert pd.read_csv(tmp_path / "point.csv").to_dict("records") == [
        {"place": 1002, "lat": 1, "lon": 2}
    ]
