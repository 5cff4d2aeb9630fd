"""The slab simulator, against what was measured on Rescal."""

import numpy as np
import pytest
import xarray as xr

from terratrain.errors import UserError
from terratrain_tasks.dunes.drift import shifts
from terratrain_tasks.dunes.synthetic import STEP_DAYS
from terratrain_tasks.dunes.task import Dunes
from terratrain_tasks.dunes.werner import SLAB, Series, simulate

T0_DAYS = 0.411
ROWS, COLUMNS = np.indices((100, 200))


@pytest.fixture(scope="module")
def barchans():
    """Heights in cells, 10 steps apart, from cones as high as those run on Rescal."""
    distance = np.hypot(ROWS - 50, COLUMNS - 40)
    cones = [np.round((high - 0.62 * distance).clip(0) / SLAB) for high in (10, 15, 20)]
    series = Series(ROWS.shape, 0, 0, spin_up=60, steps_a_frame=10, frames=7, seed=(0,))
    return [SLAB * simulate(series, cone) for cone in cones]


def test_taller_dunes_are_slower_as_on_rescal(barchans):
    for frames in barchans:
        body = (frames - 1).clip(0)
        centres = (body * COLUMNS).sum((1, 2)) / body.sum((1, 2))
        cells_a_t0 = (centres[-1] - centres[0]) / (60 * STEP_DAYS / T0_DAYS)
        assert cells_a_t0 == pytest.approx(0.126 / (frames.max((1, 2)).mean() + 1.74), rel=0.1)


def test_the_lee_is_at_the_angle_of_repose_and_the_windward_side_gentler(barchans):
    for frames in barchans[1:]:
        profiles = frames[:, 47:54].mean(axis=1)
        slopes = np.degrees(np.arctan((profiles[:, 3:] - profiles[:, :-3]) / 3))
        lee, windward = -slopes.min(axis=1).mean(), slopes.max(axis=1).mean()
        assert 33 <= lee <= 38
        assert windward < lee - 1


def test_a_pile_grows_horns_that_point_downwind(barchans):
    last = barchans[1][-1]
    crests = last.argmax(axis=1)
    assert min(crests[30], crests[70]) > crests[50] + 10


def test_dunes_coarsen_from_a_flat_bed_and_no_slab_is_lost():
    slabs, steps, wavelengths = np.full((32, 1024), 4), 10 * 2 ** np.arange(7), []
    for more in np.diff([0, *steps]):
        slabs = simulate(Series(slabs.shape, 0, 0, more, 0, 1, (more,)), slabs)[0]
        power = (np.abs(np.fft.rfft(slabs - 4)) ** 2).mean(axis=0) ** 2
        wavelengths.append(power.sum() / (power @ np.fft.rfftfreq(1024)))
        assert slabs.sum() == 4 * slabs.size and slabs.min() >= 0
    assert np.polyfit(np.log(steps), np.log(wavelengths), 1)[0] == pytest.approx(0.3, abs=0.06)


def synthesized(path, *settings):
    Dunes.synthesize(path, ["rows=96", "columns=96", "frames=4", "spin_up_days=900", *settings])
    return xr.load_dataset(path)


@pytest.mark.parametrize("degrees", [0, 90, 215])
def test_dunes_go_with_the_wind_and_faster_in_a_stronger_one(tmp_path, degrees):
    moves = []
    for speed in (10, 12):
        wind = [f"wind_direction={degrees}", f"wind_speed={speed}", "sand_supply=0.25"]
        data = synthesized(tmp_path / "dunes.nc", "series=1", *wind)
        assert data["height"].mean() == pytest.approx(0.25, rel=1e-3)
        y, x = shifts([data["height"].values[0].astype("f4")], (True, True)).mean(axis=0)
        moves.append((x + 1j * y) / np.exp(1j * np.radians(degrees)))
    assert np.abs(np.angle(moves, deg=True)).max() < 15
    assert abs(moves[1]) > 1.4 * abs(moves[0])


@pytest.mark.slow
def test_ray_gives_the_same_series_and_the_states_add_up_to_the_heights(tmp_path):
    alone = synthesized(tmp_path / "alone.nc", "series=5")
    shared = synthesized(tmp_path / "shared.zarr", "series=5", "cpus=2", "states=true")
    xr.testing.assert_allclose(alone["height"], shared["height"])
    assert not alone["height"][0].equals(alone["height"][1])
    np.testing.assert_allclose(shared["grain"].sum("z") * SLAB * 0.444, shared["height"])
    assert "Synthetic" in shared.attrs["title"]


def test_a_set_that_would_take_weeks_is_refused(tmp_path):
    with pytest.raises(UserError, match="fewer series"):
        Dunes.synthesize(tmp_path / "dunes.nc", ["series=100000000"])
