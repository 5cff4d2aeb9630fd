"""Files of format 1, which `write_samples.py` wrote, must go on opening and meaning the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import webdataset
import xarray as xr

import terratrain
from helpers import series
from terratrain.data.shards import Shards
from terratrain.tracking.run import Run
from terratrain.tracking.store import connect

SAMPLES = Path(__file__).with_name("version-1")


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    """They are the home and the working directory. Only `sync` and `register` open MLflow."""
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("TERRATRAIN_HOME", str(tmp_path))
    monkeypatch.setattr("terratrain.tracking.forwarder.has_mlflow", lambda: False)


def id_of(kind):
    (folder,) = (SAMPLES / kind).iterdir()
    return folder.name


def resume():
    return terratrain.resume(id_of("runs"), ["data.shards=shards"])  # they have moved


def assert_is_the_stored_forecast(forecast):
    xr.testing.assert_allclose(forecast, xr.load_dataset("forecast.nc"), atol=1e-5)


def test_shards_hold_what_the_stock_library_reads():
    shards, tars = Shards("shards"), sorted(map(str, Path("shards").glob("*.tar")))
    stock = list(webdataset.WebDataset(tars, shardshuffle=False).decode())
    assert len(stock) == len(shards.rows) > 1
    for number, sample in enumerate(stock):
        for name, array in shards.read(number).items():
            np.testing.assert_array_equal(array, sample[f"{name}.npy"])


def test_the_checkpoint_resumes_to_the_losses_of_the_unbroken_run_in_the_bundle():
    unbroken = Run.find(terratrain.import_run("bundle.zip")["run_id"])
    result = resume()
    assert (result.status, result.resumed_from, result.steps) == ("FINISHED", 4, 8)
    for name in ("loss", "val_loss"):
        found = series(Run.find(result.run_id), name)
        np.testing.assert_allclose(found, series(unbroken, name), rtol=1e-4)


def test_journals_reach_mlflow_and_the_bundles_model_registers():
    imported = terratrain.import_run("bundle.zip")["run_id"]
    assert terratrain.sync() == 2
    client = connect()
    tracked = client.search_runs([client.get_experiment_by_name("vegetation").experiment_id])
    assert sorted(run.info.status for run in tracked) == ["FINISHED", "KILLED"]
    for run in tracked:
        points = [(p.step, p.value) for p in client.get_metric_history(run.info.run_id, "loss")]
        assert sorted(points) == series(Run.find(run.data.tags["terratrain.run_id"])) != []
    model = terratrain.load(terratrain.register(imported, "sample")["model_uri"])
    assert_is_the_stored_forecast(model.predict("cube.nc", horizon=3))


def test_the_registered_model_predicts_as_it_did_here_and_in_mlflow():
    import mlflow.pyfunc

    assert_is_the_stored_forecast(terratrain.load("model").predict("cube.nc", horizon=3))
    served = mlflow.pyfunc.load_model("model").predict(Path("cube.nc").read_bytes(), {"horizon": 3})
    assert_is_the_stored_forecast(xr.load_dataset(served))


def test_the_job_can_be_queued_again(monkeypatch):
    monkeypatch.setattr("terratrain.jobs.slurm.state", lambda job: None)  # asks no real Slurm
    job = id_of("jobs")
    script = terratrain.submit("slurm", ["resume", job, "cluster.nodes=3"], dry_run=True)["script"]
    assert "--nodes=3" in script and job in script


@pytest.mark.parametrize(
    ("pattern", "use"),
    [
        ("shards/manifest.json", lambda: Shards("shards")),
        ("runs/*/run.json", resume),
        ("runs/*/checkpoints/*/checkpoint.json", resume),
        ("model/terratrain.json", lambda: terratrain.load("model")),
        ("jobs/*/job.json", lambda: terratrain.status(id_of("jobs"))),
    ],
)
def test_a_newer_format_is_refused(pattern, use):
    (path,) = Path().glob(pattern)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(terratrain.UserError, match=r"has format 2.*Upgrade terratrain"):
        use()
