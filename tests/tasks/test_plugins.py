import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import xarray as xr

import terratrain
from helpers import ROOT, carry_on, cli, cli_json, new_run, same_weights, trained, weights
from terratrain import UserError


@pytest.mark.slow
@pytest.mark.parametrize("task", ["gan", "staged", "decay", "kmeans"])
def test_example_tasks_keep_the_contract(task):
    terratrain.check_task(task)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("own_randomness", "Use its `random` only"),
        ("batch_statistics", "depends on its batch"),
        ("hidden_state", "A resumed run differs"),
    ],
)
def test_the_check_catches_a_broken_contract(fault, reason):
    with pytest.raises(AssertionError, match=reason):
        terratrain.check_task("cheat", [f"model.fault={fault}"])


@pytest.mark.slow
def test_a_strangers_package_gets_everything(cube, tmp_path, monkeypatch):
    plugin = ROOT / "examples/plugin"
    assert len((plugin / "terratrain_regression.py").read_text().splitlines()) <= 60
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, plugin], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    data = [f"data.source={cube}", "data.target=ndvi", "data.variables=[temperature,precipitation]"]
    check = f"import terratrain; terratrain.check_task('regression', {data})"
    subprocess.run([sys.executable, "-c", check], check=True)
    sweep = cli_json("sweep", "search", "task=regression", *data, "+sweep.grid.seed=[1,2]")
    assert sweep["best"]["metrics"]["val_loss"] < 0.6
    cli("register", sweep["sweep_id"], "--name", "theirs")
    cli("predict", "models:/theirs@champion", cube, "-o", "estimate.nc")
    assert xr.corr(xr.load_dataset("estimate.nc").ndvi, xr.load_dataset(cube).ndvi) > 0.6


def test_a_users_network_resumes_registers_and_loads_without_its_file(small, cube):
    shutil.copy(ROOT / "examples/lstm.py", "mine.py")
    unbroken = trained("vegetation", *small, "model.network=mine.py:LSTM")
    run = new_run("vegetation", *small, "model.network=mine.py", "trainer.checkpoint_every=1")
    carry_on(run, stop_at=4)
    Path("mine.py").unlink()
    result = terratrain.resume(run.run_id)
    assert same_weights(run, unbroken) and result.metrics["rmse_climatology"] > 0
    uri = terratrain.register(run.run_id, "lstm")["model_uri"]
    expected = terratrain.load(run.model_uri).predict(cube, 14)
    shutil.rmtree(run.folder)
    model = terratrain.load(uri)
    assert type(model.task.forecaster.network).__name__ == "LSTM"
    xr.testing.assert_identical(model.predict(cube, 14), expected)
    assert trained("vegetation", *small, f"init_from={uri}").step == 12


NETWORK = """
from torch import nn
class Net(nn.Module):
    def __init__(self, inputs, outputs, {}):
        super().__init__()
        self.layer = nn.Linear(inputs, outputs)
    def forward(self, x):
        return {}
"""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def broken(:", "SyntaxError"),
        ("x = 1", "0 nn.Module classes"),
        (NETWORK.format("hidden", "self.layer(x)"), "missing a required argument: 'hidden'"),
        (NETWORK.format("", "self.layer(x)[:, -1]"), "must give the shape"),
        (NETWORK.format("", "self.layer(x - x.mean(1, keepdim=True))"), "sees later steps"),
    ],
)
def test_a_network_that_cannot_forecast_is_refused(small, source, cause):
    Path("net.py").write_text(source)
    with pytest.raises(UserError, match=cause):
        new_run("vegetation", *small, "model.network=net.py")


def test_fine_tuning_keeps_frozen_parts_and_records_the_parent(small, cube):
    parent = trained("vegetation", *small, "model.layers=1")
    settings = [f"data.source={cube}", "trainer.steps=5", f"init_from={parent.run_id}"]
    child = trained(
        "vegetation", *settings, "data.variables=[ndvi]", "freeze=[*.blocks.*]", "trainer.zero=2"
    )
    assert child.spec["init_from"]["run_id"] == parent.run_id
    assert (child.config["model"]["width"], child.config["model"]["layers"]) == (16, 1)
    before, after = weights(parent), weights(child)
    for name in filter(lambda name: name.startswith("forecaster."), after):
        assert torch.equal(before[name], after[name]) == (".blocks." in name), name
    with pytest.raises(UserError, match="No layer of init_from fits"):
        new_run("vegetation", *settings, "model.width=8")
    with pytest.raises(UserError, match="Do not freeze it"):
        new_run("vegetation", *settings, "model.layers=2", "freeze=[*.blocks.*]")
