"""The default model and `predict`. All dunes here are synthetic."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import terratrain
from helpers import trained
from terratrain.errors import UserError
from terratrain.testing import check_task
from terratrain_tasks.dunes import forecast
from terratrain_tasks.dunes.drift import shifts


def rmse(first, second):
    return float(np.sqrt(np.nanmean(np.square(np.asarray(first) - np.asarray(second)))))


def with_heights(like, heights):
    axes = {dim: 0.444 * np.arange(n) for dim, n in zip("yx", heights.shape[1:], strict=True)}
    data = {"height": (("time", "y", "x"), heights)}
    return xr.Dataset(data, {"time": like["time"]} | axes, like.attrs)


def test_a_run_reports_every_score_beside_the_baselines(flow_run):
    metrics = flow_run.refresh().metrics
    for score in ("rmse", "accuracy", "iou", "new_cover_iou"):
        for of in ("", "_small", "_large", "_persistence", "_slide", "_optical_flow"):
            assert 0 <= metrics[score + of] < 2
    assert metrics["rmse"] < metrics["rmse_slide"] < metrics["rmse_persistence"]
    (animation,) = flow_run.folder.rglob("forecast.gif")
    assert Image.open(animation).n_frames == 10


def test_evaluate_agrees_with_scoring_predict_by_hand(flow, unseen):
    history, truth = unseen
    said = flow.predict(history, 9)["height"].values[-1]
    times = history["time"].values[0] + np.diff(history["time"])[0] * np.arange(13)
    whole = with_heights(history.reindex(time=times), np.concatenate([history["height"], truth]))
    metrics = flow.evaluate(whole).metrics
    ours, theirs, bare = said > 1, truth[-1] > 1, history["height"].values[-1] <= 1
    assert metrics["rmse"] == pytest.approx(rmse(said, truth[-1]), rel=1e-4)
    assert metrics["rmse_persistence"] == pytest.approx(rmse(history["height"][-1], truth[-1]))
    assert metrics["iou"] == pytest.approx((ours & theirs).sum() / (ours | theirs).sum(), abs=1e-3)
    new = (ours & theirs & bare).sum() / ((ours | theirs) & bare).sum()
    assert metrics["new_cover_iou"] == pytest.approx(new, abs=1e-3)


@pytest.mark.parametrize("horizon", [1, 9, "2D", "365D", "6Y"])
def test_sand_is_conserved_and_never_negative(flow, unseen, horizon):
    history, _ = unseen
    height = flow.predict(history, horizon)["height"]
    assert height.min() >= 0
    np.testing.assert_allclose(height.sum(("y", "x")), history["height"][-1].sum(), rtol=1e-4)


def test_times_are_the_valid_ones_and_a_lead_does_not_depend_on_the_horizon(flow, unseen):
    history, _ = unseen
    near, far = flow.predict(history, 3), flow.predict(history, 30)
    xr.testing.assert_allclose(near["height"], far["height"][:3], atol=1e-5)
    assert near["time"][0] - history["time"][-1] == history["time"][1] - history["time"][0]
    year = flow.predict(history, "365D", maps=2)
    assert list(year["time"] - history["time"][-1]) == list(pd.to_timedelta([182.5, 365], "D"))


@pytest.mark.parametrize("turns", [1, 2, 3])
@pytest.mark.parametrize("mirror", [1, -1])
def test_the_wind_may_come_from_any_side(flow, unseen, turns, mirror):
    history, truth = unseen
    view = lambda maps: np.rot90(maps, turns, (1, 2))[:, :, ::mirror]  # noqa: E731
    turned = flow.predict(with_heights(history, view(history["height"].values)), 9)["height"]
    plain = flow.predict(history, 9)["height"]
    assert rmse(turned, view(truth)) == pytest.approx(rmse(plain, truth), rel=0.05)


def test_only_the_distance_travelled_matters_and_not_the_dates(flow, unseen):
    history, _ = unseen
    since = history["time"] - history["time"][0]
    faster = history.assign_coords(time=history["time"][0] + since / 6)
    expected = flow.predict(history, 9)["height"].values
    np.testing.assert_allclose(flow.predict(faster, 9)["height"], expected, atol=1e-3)


def test_the_order_of_axes_and_frames_and_the_units_do_not_matter(flow, unseen):
    history, _ = unseen
    other = history.isel(time=[2, 0, 3, 1]).transpose("x", "time", "y")
    other["height"] = (100 * other["height"]).assign_attrs(units="cm")
    found = flow.predict(other, 2)["height"]
    assert found.dims == ("x", "time", "y") and found.attrs["units"] == "cm"
    expected = flow.predict(history, 2)["height"]
    np.testing.assert_allclose(found.transpose(*expected.dims) / 100, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("boundary", "wraps"),
    [
        ("periodic in x and y", True),
        ("Periodic", True),
        ("periodic in x, open in y", True),
        ("periodic in y", False),
        ("open (not periodic)", False),
        ("non-periodic", False),
        (None, False),
    ],
)
def test_sand_comes_round_only_at_a_periodic_edge(flow, unseen, boundary, wraps):
    y, x = np.indices((64, 96))
    piles = [(3 - np.hypot(y - 32, x - 80 - 2 * frame) / 3).clip(0) for frame in range(4)]
    history = with_heights(unseen[0], np.array(piles)).drop_attrs()
    history.attrs = {"boundary": boundary} if boundary else {}
    upwind = flow.predict(history, 9)["height"][-1, :, :40].sum() / piles[-1].sum()
    assert upwind > 0.8 if wraps else upwind < 0.01


def test_nothing_is_called_safe_from_sand_beyond_an_open_edge(flow, unseen):
    history, truth = unseen
    found = flow.predict(history.drop_attrs(), 9)
    for probability in (found["cover_probability"][-1], found["arrival_probability"]):
        assert probability[:, :6].min() > 0.7 * (truth[0] > 1).mean()
        assert probability[:, 40:].min() < 0.01


def test_sloping_ground_stays_where_it_is(flow, unseen):
    history, _ = unseen
    ground = (1500 + 0.1 * history["x"] - 0.05 * history["y"]).transpose("y", "x")
    surface = history.assign(height=history["height"] + ground)
    flat = flow.predict(history, 9)
    for given, slack in ((surface.assign(ground=ground), 1e-3), (surface, 0.03)):
        found = flow.predict(given, 9)
        assert (found["height"] >= ground - slack).all()
        assert rmse(found["height"] - ground, flat["height"]) < slack
        assert rmse(found["cover_probability"], flat["cover_probability"]) < slack


@pytest.mark.parametrize("boundary", ["periodic", "open"])
def test_tiles_leave_no_seams(flow, unseen, monkeypatch, boundary):
    history, _ = unseen
    long = np.tile(history["height"].values, 14) * np.linspace(0.8, 1.2, 14 * 128)
    history = with_heights(history, long).assign_attrs(boundary=boundary)
    whole = flow.predict(history, 9, maps=1)
    monkeypatch.setattr(forecast, "TILE_SIDE", 500)
    tiled = flow.predict(history, 9, maps=1)
    inside = {"x": slice(300, -300) if boundary == "periodic" else slice(None)}
    xr.testing.assert_allclose(tiled["height"][inside], whole["height"][inside], atol=2e-3)
    # Sand that comes round a periodic edge falls differently on the network's coarser grid.
    assert rmse(tiled["height"], whole["height"]) < 0.005


def test_arrival_is_when_the_forecast_first_passes_the_depth_of_cover(flow, unseen):
    history, _ = unseen
    found = flow.predict(history, 9)
    covered = np.concatenate([history["height"][-1:], found["height"]]) > 1
    first, ever, arrival = 41.1 * covered.argmax(0), covered.any(0), found["arrival_time"].values
    assert (arrival[covered[0]] == 0).all() and np.isnan(arrival[~ever]).mean() > 0.99
    assert ((first - arrival)[ever] > -0.01).all() and (
        (first - arrival)[ever] < 41.2
    ).mean() > 0.99
    chance = found["arrival_probability"].values
    assert (chance[covered[0]] == 1).all() and chance[ever].min() >= chance[np.isnan(arrival)].max()


def test_drift_is_found_to_a_tenth_of_a_cell(unseen):
    spectrum = np.fft.fft2(unseen[1][0])
    y, x = np.meshgrid(*map(np.fft.fftfreq, spectrum.shape), indexing="ij")
    for shift in np.random.default_rng(0).uniform(-8, 8, (20, 2)):
        moved = np.fft.ifft2(spectrum * np.exp(-2j * np.pi * (y * shift[0] + x * shift[1]))).real
        found = shifts([np.float32([unseen[1][0], moved])], (True, True))[0]
        np.testing.assert_allclose(found, shift, atol=0.1)


def test_bare_ground_and_still_sand_stay_as_they_are(flow, unseen):
    history, _ = unseen
    for frame in (np.zeros((96, 128)), history["height"].values[0]):
        found = flow.predict(with_heights(history, np.array([frame] * 4)), "1Y")
        np.testing.assert_allclose(found["height"][-1], frame, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "horizon", "message"),
    [
        (lambda d: d.isel(time=slice(3)), 9, "reads 4 frames"),
        (lambda d: d.assign_coords(x=30 * d["x"], y=30 * d["y"]), 9, "times apart"),
        (lambda d: d.where(d["time"] != d["time"][1]), 9, "do not overlap"),
        (lambda d: d.isel(time=[0, 1, 2, 2]), 9, "Two frames are dated"),
        (
            lambda d: d.assign(height=d["height"].assign_attrs(units="K")),
            9,
            "cannot be converted to m",
        ),
        (lambda d: d, "soon", "horizon cannot be"),
        (lambda d: d, 10**9, "horizon cannot be"),
    ],
)
def test_bad_input_is_named(flow, unseen, change, horizon, message):
    with pytest.raises(UserError, match=message):
        flow.predict(change(unseen[0]), horizon)


def test_fine_tuning_starts_from_the_model(flow_run, flow, unseen, simulated):
    start = [f"init_from={flow_run.model_folder}", "trainer.steps=1", "trainer.lr=1e-9"]
    run = trained("dunes", f"data.source={simulated}", "data.origins=1", *start)
    tuned = terratrain.load(str(run.model_folder))
    xr.testing.assert_allclose(*(m.predict(unseen[0])["height"] for m in (tuned, flow)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["flow", "gan", "automaton"])
def test_the_contract_holds(simulated, model):
    quick = ["model.width=4", "trainer.batch_size=4", "data.origins=1", "data.horizon=41D"]
    check_task("dunes", [f"data.source={simulated}", f"model={model}", *quick])
