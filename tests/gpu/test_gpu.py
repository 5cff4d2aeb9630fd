"""What only a GPU can show. `make gpu-check` runs these, and they need neither Ray nor MLflow."""

import numpy as np
import pytest
import torch
import xarray as xr

import plain_torch
import terratrain
from helpers import carry_on, fit_together, losses, new_run, task_and_batches, trained
from terratrain.tracking import journal
from terratrain.training.descend import Descender

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def setup_of(run):
    events = [event for event, _ in journal.read(run.journal) if "setup" in event]
    return {key: value for event in events for key, value in event["setup"].items()}


def cpu_losses(run):
    task, batch_at = task_and_batches(run)
    return plain_torch.train(task, task.stages()[0].updates, batch_at, run.spec["steps"])["loss"]


def test_defaults_are_nccl_and_bf16(small):
    run = trained("vegetation", *small, "trainer.precision=auto")
    assert (setup_of(run)["backend"], setup_of(run)["precision"]) == ("nccl", "bf16")
    assert run.metrics["gpu_memory_gb"] > 0 and 0 < run.metrics["mfu"] < 1


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 2e-5), ("bf16", 5e-3), ("fp16", 2e-3)]
)
@pytest.mark.parametrize(
    "settings",
    [
        "zero=0",
        "zero=0 optimizer=adamw",
        "zero=1 optimizer=muon",
        "zero=2 accumulation=2",
        "zero=2 offload=true",
        "zero=3 recompute=true",
        "zero=3 offload=true optimizer=muon",
    ],
)
def test_steps_and_resuming_equal_plain_torch_on_the_cpu(small, settings, precision, tolerance):
    overrides = [f"trainer.{one}" for one in f"{settings} precision={precision}".split()]
    run = new_run("vegetation", *small, *overrides, "trainer.checkpoint_every=1")
    carry_on(run, stop_at=5)
    carry_on(run, zero=2, offload=False)
    np.testing.assert_allclose(losses(run), cpu_losses(run), atol=tolerance)


@pytest.mark.parametrize(
    ("setting", "mode"),
    [("accumulation=2", "default"), ("zero=0", "reduce-overhead"), ("zero=2", "reduce-overhead")],
)
def test_compiled_steps_equal_eager_ones(small, setting, mode):
    run = trained("vegetation", *small, "trainer.compile=true", f"trainer.{setting}")
    assert setup_of(run)["compile"] == mode
    np.testing.assert_allclose(losses(run), cpu_losses(run), atol=1e-4)


def test_no_step_waits_for_the_device(small, monkeypatch):
    step = Descender.step

    def strict_step(self, number):
        torch.cuda.set_sync_debug_mode("error" if number > 0 else "default")
        try:
            return step(self, number)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Descender, "step", strict_step)
    assert trained("vegetation", *small, "trainer.precision=auto", "trainer.steps=200").step == 200


def test_forecasts_equal_the_cpus(small, cube):
    model, data = terratrain.load(trained("vegetation", *small).model_uri), xr.load_dataset(cube)
    assert next(model.task.parameters()).is_cuda
    on_gpu = model.predict(data, 20)
    model.task.cpu()
    xr.testing.assert_allclose(on_gpu, model.predict(data, 20), atol=1e-5)


@pytest.mark.parametrize("task", ["gan", "staged", "decay", "kmeans"])
def test_every_kind_of_update(task):
    terratrain.check_task(task)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_equal_one(small):
    runs = [new_run("vegetation", *small, f"trainer.zero={zero}") for zero in range(4)]
    fit_together(runs, 2)
    for run in runs:
        np.testing.assert_allclose(losses(run), cpu_losses(run), atol=2e-5)
