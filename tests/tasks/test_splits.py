import numpy as np
import pandas as pd
import pytest
import xarray as xr

import terratrain
from terratrain import UserError
from terratrain.data import cube as cube_module


def grid(lat, lon):
    time = pd.date_range("2000", periods=60, freq="MS")
    values = np.random.default_rng(0).random((60, len(lat), len(lon)), "f4")
    return xr.Dataset(
        {"x": (("time", "lat", "lon"), values)}, {"time": time, "lat": lat, "lon": lon}
    )


def positions(shards, split):
    return np.concatenate([record["position"] for record in shards.records(split)])


def least_km(first, second):
    (lat, lon), (other_lat, other_lon) = np.radians(first).T[:, :, None], np.radians(second).T
    half = np.sin((lat - other_lat) / 2) ** 2
    half += np.cos(lat) * np.cos(other_lat) * np.sin((lon - other_lon) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(half.min()))


@pytest.mark.parametrize("in_tiles", [False, True])
@pytest.mark.parametrize("corner", [(40, 5), (65, 172)])
def test_no_training_cell_lies_within_the_buffer_of_a_held_out_one(corner, in_tiles, monkeypatch):
    grid(corner[0] + np.arange(40) / 4, corner[1] + np.arange(60) / 4).to_netcdf("grid.nc")
    if in_tiles:
        monkeypatch.setattr(cube_module, "BLOCK_BYTES", 150_000)
    settings = ["data.source=grid.nc", "data.hexagon_level=2"]
    without, shards = (
        terratrain.prepare("vegetation", [*settings, f"data.buffer_km={km}"]) for km in (0, 70)
    )
    assert least_km(positions(without, "train"), positions(without, "validation")) < 30
    train, held_out = positions(shards, "train"), positions(shards, "validation")
    assert 70 <= least_km(train, held_out) < 90
    assert shards.facts["buffer_share"] == pytest.approx(1 - (len(train) + len(held_out)) / 2400)
    with pytest.raises(UserError, match=r"Lower data\.buffer_km"):
        terratrain.prepare("vegetation", [*settings, "data.buffer_km=900"])


def test_a_site_that_ends_early_is_never_the_one_held_out():
    sites = grid(np.array([0.0, 20, 40]), np.array([0.0, 40])).stack(site=["lat", "lon"])
    for lasting in range(6):
        ended = (sites.time.dt.year == 2004) & xr.DataArray(np.arange(6) != lasting, dims="site")
        sites.where(~ended).reset_index("site").to_netcdf(f"{lasting}.nc")
        shards = terratrain.prepare("vegetation", [f"data.source={lasting}.nc"])
        assert shards.facts["sums"]["validation"]["held_out_count"] == 12


def test_a_random_split_draws_single_cells():
    grid(np.arange(40) / 4, np.arange(60) / 4).to_netcdf("grid.nc")
    shards = terratrain.prepare("vegetation", ["data.source=grid.nc", "data.split=random"])
    train, held_out = positions(shards, "train"), positions(shards, "validation")
    assert len(train) + len(held_out) == 2400 and len(held_out) == pytest.approx(360, rel=0.15)
    assert np.mean([least_km(cell[None], train) < 30 for cell in held_out]) > 0.98


def test_grid_cells_weigh_by_their_area_and_sites_equally():
    data = grid(np.array([0.0, 60.0]), np.array([0.0, 40.0]))
    data.to_netcdf("grid.nc")
    data.stack(site=["lat", "lon"]).reset_index("site").to_netcdf("sites.nc")
    for name, northern in (("grid.nc", 0.5), ("sites.nc", 1)):
        for record in terratrain.prepare("vegetation", [f"data.source={name}"]).records("train"):
            np.testing.assert_allclose(record["area"], northern if record["position"][0, 0] else 1)
