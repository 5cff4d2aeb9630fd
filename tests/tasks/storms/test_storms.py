"""The task from end to end."""

import os
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from sklearn.metrics import f1_score

import terratrain
from helpers import carry_on, new_run, same_weights, trained
from sevir_files import write_sevir
from terratrain import UserError
from terratrain.cli.predict import predict_to_file
from terratrain.data.shards import Shards
from terratrain.review.intervals import scores_by_part
from terratrain_tasks.storms.sevir import open_sevir

ONE_THREAD = "cluster.cpus=1"


@pytest.fixture(scope="module")
def run(small_sevir, tmp_path_factory):
    steps = ["model.autoencoder_steps=15", "model.date_steps=10", "model.classifier_steps=150"]
    with patch.dict(os.environ, TERRATRAIN_HOME=str(tmp_path_factory.mktemp("home"))):
        return trained("storms", f"data.source={small_sevir}", "model=tiny", *steps, ONE_THREAD)


@pytest.fixture(scope="module")
def model(run):
    return terratrain.load(run.model_folder)


@pytest.fixture(scope="module")
def events(small_sevir):
    """The last 40 whole events, as a user's own dataset might hold them."""
    dataset = open_sevir(small_sevir).sel(lead=0, drop=True)
    return dataset.isel(id=dataset["problem"] == "").sortby("time").tail(id=40).load()


@pytest.fixture
def layout(tmp_path):
    write_sevir(tmp_path / "sevir")
    return [f"data.source={tmp_path / 'sevir'}", "data.scored_leads=[0]", ONE_THREAD]


def test_a_run_finds_storms_and_needs_every_cue(run):
    metrics = run.metrics
    assert metrics["storm_f1"] > 0.85 and metrics["brier"] < 0.05
    assert metrics["always_normal_f1"] == 0 and metrics["date_only_f1"] < 0.45
    assert metrics["storm_f1_lead_120"] < 0.45 and metrics["storm_f1_without_vil"] < 0.8
    assert metrics["reconstruction_skill_vis"] > 0.1 and metrics["type_accuracy"] > 0.6
    pictures = {"reconstructions", "confusion", "reliability", "precision_recall", "leads"}
    assert {path.stem for path in run.folder.glob("plots/*.png")} == pictures
    assert "lacking a sensor" in run.spec["about"] and "synthetic" in run.spec["about"]


def test_predictions_and_evaluate_give_the_runs_own_score(run, model, small_sevir, tmp_path):
    predict_to_file(str(run.model_folder), str(small_sevir), tmp_path / "said.csv")
    said = pd.read_csv(tmp_path / "said.csv")
    assert list(said)[:4] == ["id", "storm_probability", "storm", "flash_flood"]
    np.testing.assert_allclose(said.iloc[:, 3:].sum(axis=1), 1, atol=1e-5)
    catalog = pd.read_csv(small_sevir / "CATALOG.csv")
    assert set(said["id"]) == set(catalog["id"])
    by_id = catalog[catalog["time_utc"] >= model.task.facts["test_from"]].groupby("id")
    whole = (by_id.size() == 4) & (by_id["img_type"].nunique() == 4)
    truth = by_id["event_type"].first().notna()[whole]
    score = f1_score(truth, said.set_index("id")["storm"][truth.index])
    assert score == pytest.approx(run.metrics["storm_f1"])
    assert model.evaluate(small_sevir).metrics["brier"] == pytest.approx(run.metrics["brier"])


def test_a_prediction_ignores_names_labels_order_and_the_way_up(model, events):
    other = events.drop_vars(["event_type", "episode"]).isel(id=slice(None, None, -1))
    other = other.assign_coords(id=np.arange(40), y_vil=np.arange(16)).sortby("y_vil", False)
    served = xr.open_dataset(bytes(other.to_netcdf(engine="netcdf4")), engine="netcdf4")
    first, second = (model.predict(one)["storm_probability"] for one in (events, served))
    np.testing.assert_allclose(first, second[::-1], atol=1e-4)
    assert first.std() > 0.2


def test_a_sensor_may_be_missing(model, events):
    absent = model.predict(events.drop_vars("ir107"))
    blank = model.predict(events.assign(ir107=events["ir107"] * np.nan))
    xr.testing.assert_equal(absent, blank)
    assert not absent.equals(model.predict(events))
    assert f1_score(events["event_type"] != "", absent["storm"]) > 0.7


def test_other_images_at_the_training_times_are_scored_and_a_copy_is_not(model, small_sevir):
    dataset = open_sevir(small_sevir).sel(lead=0, drop=True)
    copy = dataset.isel(id=dataset["problem"] == "").sortby("time").head(id=40).load()
    with pytest.raises(UserError, match="40 from before the model's test"):
        model.evaluate(copy)
    assert model.evaluate(copy.roll(id=1)).metrics["test_events"] == 40


def test_scores_that_the_input_cannot_have_are_left_out(model, events):
    metrics = model.evaluate(events.isel(id=events["event_type"] == "").drop_vars("vis")).metrics
    assert not {"roc_auc", "pr_auc", "reconstruction_skill_vis"} & metrics.keys()
    assert metrics["test_storms"] == 0 and metrics["reconstruction_skill_vil"] != 0


def test_input_that_the_model_does_not_know_is_refused(model, events):
    cases = {
        r"Event \w+: the size of its vis image is 16 x 32": events.isel(x_vis=slice(16)),
        "'ir107' is in K": events.assign(ir107=events["ir107"].assign_attrs(units="K")),
        "none of the model's sensors": events[["vil"]].rename(vil="rain"),
        "no dates": events.drop_vars("time"),
    }
    for cause, dataset in cases.items():
        with pytest.raises(UserError, match=cause):
            model.predict(dataset)
    with pytest.raises(UserError, match="calibrated for 0, 30, 60, 90, 120 minutes"):
        model.predict(events, horizon="45min")


def test_shuffled_labels_keep_their_counts_and_lose_their_images(run, small_sevir):
    shuffled = terratrain.prepare("storms", [f"data.source={small_sevir}", "data.shuffle_labels=1"])
    true, other = (
        next(shards.records("train")) for shards in (Shards(run.spec["shards"]), shuffled)
    )
    assert np.array_equal(true["image3"], other["image3"])
    assert sum(shuffled.facts["storms"]) == pytest.approx(100, abs=6)
    assert abs(np.corrcoef(true["storm"], other["storm"])[0, 1]) < 0.15


def test_a_run_resumes_exactly_within_and_between_stages(layout, home):
    steps = ["model.autoencoder_steps=3", "model.date_steps=2", "model.classifier_steps=4"]
    settings = [*layout, *steps, "trainer.checkpoint_every=1", "model.sensors=[ir069,ir107,vil]"]
    whole, broken = trained("storms", *settings), new_run("storms", *settings)
    derived = {path: path.stat().st_mtime_ns for path in home.glob("shards/*derived*/*.tar")}
    for step in (3, 5, 10, 12):  # the stages end at 3, 6, 8, 12 and 13
        assert carry_on(broken, stop_at=step).refresh().step == step
    assert same_weights(whole, carry_on(broken)) and broken.resumed_from == 12
    after = {path: path.stat().st_mtime_ns for path in home.glob("shards/*derived*/*.tar")}
    assert len(derived) == 3 and after == derived


def test_other_imagery_pretrains_without_labels_and_then_takes_a_table_of_them(tmp_path):
    times = pd.date_range("2021-06-13", periods=60, freq="10min")
    rain = np.random.default_rng(0).random((60, 20, 30)) + (np.arange(60) % 3 == 0)[:, None, None]
    xr.Dataset({"rain": (("time", "y", "x"), rain)}, {"time": times}).to_netcdf("radar.nc")
    settings = ["data.source=radar.nc", "model.autoencoder_steps=2", "model.date=false", ONE_THREAD]
    parent = trained("storms", *settings)
    with pytest.raises(UserError, match="saw no labels"):
        terratrain.load(parent.model_folder).predict("radar.nc")

    rows = [
        f"{time:%d.%m.%Y %H:%M};{'Yes' if n % 3 == 0 else 'no'}" for n, time in enumerate(times)
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["My storms", "", "Time;Storm", *rows[::-1]]))
    settings += ["data.labels=labels.csv", "model.classifier_steps=20"]
    child = trained("storms", *settings, f"init_from={parent.model_folder}")
    assert child.metrics["storm_f1"] == 1 and "storm_f1_lead_30" in child.metrics
    assert not [name for name in child.spec["init_from"]["fresh"] if "autoencoders" in name]

    (tmp_path / "labels.csv").write_text("time,storm\n2021-06-13 00:10,maybe")
    with pytest.raises(UserError, match="Event 2021-06-13T00:10:00: its label is 'maybe'"):
        new_run("storms", *settings)


@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_a_baseline_starts_from_its_folder_and_sees_sensors_as_a_grey_image(kind, layout, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32}
    if kind == "resnet":
        sizes = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    published = transformers.AutoModelForImageClassification.from_config(config).eval()
    published.save_pretrained("published")
    settings = [f"model.baseline={kind}", f"model.{kind}=published", "model.pretrained_lr=1e-12"]
    run = trained("storms", *layout, *settings, "trainer.steps=2")
    (tmp_path / "published").rename("gone")
    ours, grey = terratrain.load(run.model_folder).task.cpu(), torch.randn(2, 1, 32, 32)
    torch.testing.assert_close(
        ours.classifier.backbone(grey.repeat(1, 4, 1, 1)).last_hidden_state,
        published.base_model(grey.repeat(1, 3, 1, 1)).last_hidden_state,
    )
    with pytest.raises(UserError, match="is not a"):
        other = "vit" if kind == "resnet" else "resnet"
        new_run("storms", *layout, f"model.baseline={other}", f"model.{other}=gone")


@pytest.mark.slow
def test_the_contract_holds_under_zero_3(layout):
    terratrain.check_task("storms", [*layout, "trainer.zero=3", "model.sensors=[ir069,ir107]"])


@pytest.mark.slow
def test_real_radar_is_rebuilt_better_than_by_the_visible_mean(real_data):
    source = f"data.source={real_data / 'storms' / 'radar_sequence.nc'}"
    stormy = "data.period=[2020-10-31T00:00,2020-10-31T11:10]"
    run = trained("storms", source, stormy, ONE_THREAD)
    assert run.metrics["reconstruction_skill_precipitation"] > 0.02


def test_the_parts_that_compare_scores_hold_each_event_once(run):
    parts = scores_by_part(run, Shards(run.spec["shards"]))
    assert len(parts) > 2
    assert all(parts[name].sum() == run.metrics[name] for name in ("test_events", "test_storms"))
