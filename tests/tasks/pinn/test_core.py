"""What the physics-informed tasks share."""

import sys
from importlib.metadata import EntryPoint

import pytest
import torch

import terratrain
from helpers import ROOT, losses, new_run, task_and_batches, trained
from terratrain import UserError
from terratrain.cli.demo import run_demo
from terratrain.plugins import installed
from terratrain.tracking import forwarder
from terratrain.training.solve import solve_batch
from terratrain_sweeps.search import Search

TASKS = ("lorenz", "riemann", "square")


@pytest.fixture
def burgers(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/burgers")
    point = EntryPoint("burgers", "terratrain_burgers:Burgers", "terratrain.tasks")
    monkeypatch.setitem(installed("task"), "burgers", point)


@pytest.mark.parametrize("form", ["tailored", "plain"])
@pytest.mark.parametrize("name", TASKS)
def test_jacobians_equal_finite_differences(name, form):
    task, batch_at = task_and_batches(new_run(name, f"model.form={form}"), batch_size=300)
    batch, weights = solve_batch(batch_at(0), 20), list(task.parameters())
    start = torch.nn.utils.parameters_to_vector(weights).detach()
    direction = torch.randn(len(start), dtype=start.dtype, generator=torch.manual_seed(0))
    start += 0.02 * direction.flip(0)

    def rows(distance):
        torch.nn.utils.vector_to_parameters(start + distance * direction, weights)
        return task.residuals(batch).detach()

    expected, _ = (rows(1e-6) - rows(-1e-6)) / 2e-6, rows(0)
    found = task.jacobian(batch).to_dense() @ direction
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-6 * expected.abs().max())


@pytest.mark.parametrize("name", TASKS)
def test_the_published_recipe_learns_and_a_short_run_of_it_fails_its_check(name):
    small = "model.width=16", "model.layers=2", "model.points=400", "trainer.batch_size=1024"
    run = trained(name, "model=paper", *small, "trainer.steps=20", "trainer.lr=0.003")
    assert losses(run)[-1] < 0.9 * losses(run)[0]
    assert run.failure and run.metrics["passed"] == 0


def test_a_network_of_ones_own_and_lbfgs(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "class Mine(nn.Sequential):\n"
        "    def __init__(self, inputs, outputs):\n"
        "        super().__init__(nn.Linear(inputs, 5), nn.SiLU(), nn.Linear(5, outputs))\n"
    )
    for method in ("levenberg-marquardt", "lbfgs"):
        run = trained(
            "riemann", "model.network=mine.py", f"model.method={method}", "trainer.steps=6"
        )
        assert run.spec["parameters"] == 33 and losses(run)[-1] < losses(run)[0] / 2


def test_no_reference_is_even_imported_until_training_is_over(monkeypatch):
    references = (
        "lorenz.shooting",
        "riemann.exact",
        "riemann.finite_volume",
        "square.potential_flow",
    )
    for module in references:
        monkeypatch.setitem(sys.modules, f"terratrain_tasks.pinn.{module}", None)
    monkeypatch.setattr("terratrain.training.fit._score", lambda *arguments: None)
    assert [trained(name, "trainer.steps=3").step for name in TASKS] == [3, 3, 3]


def test_burgers_is_solved_from_its_residual_and_conditions(burgers, monkeypatch, run_cli):
    monkeypatch.setattr("terratrain_burgers.VISCOSITY", 0.05)  # a softer front takes fewer steps
    run = trained(
        "burgers", "model.width=8", "model.layers=2", "model.points=400", "trainer.steps=50"
    )
    assert run.metrics["u_l2"] < 0.01 and not run.failure
    assert terratrain.load(run.model_uri).predict("grid")["u"].dims == ("t", "x")
    assert run_cli("predict", run.run_id, "-o", "own_grid.nc")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lorenz", "riemann"])
def test_contract_which_includes_resuming_and_two_workers(name):
    """With a sparse Jacobian and a dense one. benchmarks/pinn_accuracy.py checks all three."""
    terratrain.check_task(name)


@pytest.mark.slow
def test_a_failed_run_says_so_and_is_registered_only_by_force(capfd, monkeypatch, pictures):
    run = terratrain.train("riemann", ["trainer.steps=1"])
    assert run.status == "FINISHED" and "density_l2 is" in run.failure
    assert "WARNING: the model failed its check" in capfd.readouterr().err
    assert terratrain.sync() == 0
    with pytest.raises(UserError, match=r"failed its check.*--force"):
        terratrain.register(run.run_id, "gas")
    model = terratrain.load(terratrain.register(run.run_id, "gas", force=True)["model_uri"])
    assert "WARNING: this model failed its check" in capfd.readouterr().err
    assert (model.predict(None)[["density", "pressure"]].to_dataarray() > 0).all()

    monkeypatch.setattr(forwarder, "has_mlflow", lambda: False)
    monkeypatch.setattr(type(model.task), "demo_overrides", ["trainer.steps=15"])
    demo = run_demo("riemann")
    assert demo["data"] == "none" and len(demo["pictures"]) == 2


def test_a_sweep_ranks_by_the_training_loss_since_nothing_is_held_out():
    sweep = Search.from_overrides("search", {"task": "riemann", "sweep.grid.seed": "[0,1]"})
    assert sweep.spec()["config"]["sweep"]["metric"] == "loss"
