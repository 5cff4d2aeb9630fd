import pandas as pd
import pytest
from scipy import stats

import terratrain
from helpers import carry_on, same_weights
from sevir_files import write_sevir
from terratrain import UserError
from terratrain.config.overrides import split
from terratrain.launch.spec import create_run
from terratrain.tracking import journal
from terratrain.tracking.run import Run
from terratrain.tracking.store import connect
from terratrain_sweeps.queue import TrialQueue
from terratrain_sweeps.storm_ablations import StormAblations
from terratrain_sweeps.storm_table import interval
from terratrain_tasks.storms.task import Storms


@pytest.fixture
def planned(tmp_path):
    write_sevir(tmp_path / "sevir")
    common = [f"data.source={tmp_path / 'sevir'}", "data.scored_leads=[0]", "cluster.cpus=1"]
    return lambda *more: StormAblations.from_overrides("storm_ablations", split([*common, *more]))


def test_the_grid_has_every_published_variant_and_each_is_another_model(planned):
    pytest.importorskip("transformers")
    sweep = planned("sweep.seeds=2")
    ablations = ["no_autoencoders", "no_date", "no_content", "no_autoencoder_content", "positions"]
    inputs = ["ir069", "ir107", "vil", "vis", "all"]
    baselines = [f"{kind}_{sensor}" for kind in ("resnet", "vit") for sensor in inputs]
    others = ["no_statistics", "window_7", "window_28"]
    assert list(sweep.variants) == ["full", *ablations, *others, *baselines]
    assert len(sweep.grid()) == 2 * 19 and sweep.grid()[:2] == [{"seed": 0}, {"seed": 1}]
    sizes = {sweep.trial(sweep.variants[n]).spec["parameters"] for n in ["full", *ablations]}
    assert len(sizes) == 6


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("model.date=false", "the variant no_date is the full model"),
        ("sweep.variants=[no_dates]", "no_date"),
        ("sweep.grid.model.width=[8,16]", "has its own grid"),
    ],
)
def test_a_table_that_would_mislead_is_refused(planned, setting, cause):
    with pytest.raises(UserError, match=cause):
        planned(setting).grid()


def test_a_shared_stage_gives_what_training_it_again_gives(planned):
    sweep = planned("model.autoencoder_steps=2", "model.date_steps=2", "model.classifier_steps=2")
    parent = Run.create(sweep.trial({}).spec)

    def trial(overrides, shares):
        spec = sweep.trial(overrides).spec | {"parent": parent.run_id, "shares_stages": shares}
        return carry_on(create_run(spec))

    full = trial({}, True)
    shared, alone = (trial({"model.autoencoder_content": False}, one) for one in (True, False))
    notes = [event["text"] for event, _ in journal.read(shared.journal) if "text" in event]
    taken = ("autoencoder_8", "autoencoder_16", "dates")
    assert notes == [f"The stage {name} is that of run {full.run_id}." for name in taken]
    assert same_weights(shared, alone) and shared.metrics["val_loss"] != full.metrics["val_loss"]


def test_intervals_are_students():
    values = pd.Series([0.71, 0.74, 0.69])
    found = interval("f1", values)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (found["f1_low"], found["f1_high"]) == pytest.approx(expected)


def run_here(sweep, run):
    """The sweep's own queue, without the half minute that Ray takes to start."""
    queue = TrialQueue(sweep, run)
    while queue.has_work:
        point, (link,) = queue.take()
        carry_on(create_run(link.spec, link.folder.name))
        queue.ended(point, [link])


@pytest.mark.slow
def test_without_the_date_a_seasonal_cue_is_lost_and_the_table_is_in_mlflow(tmp_path, monkeypatch):
    monkeypatch.setattr("terratrain_sweeps.runner.run_trials", run_here)
    monkeypatch.setattr("terratrain.tracking.forwarder.has_mlflow", lambda: False)  # see `sync`
    Storms.synthesize(tmp_path / "sevir", ["events=800", "frames=9", "seasonal=true"])
    settings = [f"data.source={tmp_path / 'sevir'}", "data.scored_leads=[0]", "cluster.cpus=1"]
    settings += ["model.autoencoder_steps=2", "model.classifier_steps=200"]
    sweep = terratrain.sweep(
        "storm_ablations", [*settings, "sweep.seeds=1", "sweep.variants=[no_date]"]
    )
    terratrain.sync()
    client = connect()
    experiment = client.get_experiment_by_name("storms").experiment_id
    (logged,) = client.search_runs([experiment], "metrics.no_date_storm_f1 > 0")
    path = client.download_artifacts(logged.info.run_id, "tables/ablations.csv", str(tmp_path))
    table = pd.read_csv(path, index_col="variant")
    assert table.loc["no_date", "f1_change"] < -0.1 and table["synthetic"].all()
    assert table.loc["full", "storm_f1"] == pytest.approx(sweep.best.metrics["storm_f1"])
    assert {"always_normal", "date_only"} < set(table.index)
