"""DeepSpeed's steps are plain torch's, however the work is divided."""

import json

import numpy as np
import pytest
import torch

import plain_torch
import terratrain
from helpers import fit_together, losses, new_run, task_and_batches, trained, weights
from terratrain import UserError

CASES = [
    *(
        ("line", f"zero={zero} optimizer={optimizer} clip=0.3 accumulation={1 + zero % 2}")
        for zero in range(4)
        for optimizer in ("adamw", "muon", "sgd")
    ),
    *(("line", f"zero={zero} offload=true accumulation=2 clip=0.3") for zero in (1, 2, 3)),
    ("line", "zero=2 offload=true optimizer=muon accumulation=3"),
    ("line", "zero=0 accumulation=3 clip=0 schedule=cosine warmup=0.3"),
    ("line", "zero=2 batch_size=1 schedule=constant"),
    *(("gan", f"zero={zero} accumulation=2") for zero in range(4)),
]


def overrides(text):
    return [f"trainer.{setting}" for setting in text.split()]


def assert_equals_plain_torch(run, tolerance=1e-5, weight_tolerance=2e-5):
    task, batch_at = task_and_batches(run)
    expected = plain_torch.train(task, task.stages()[0].updates, batch_at, run.spec["steps"])
    for name, values in expected.items():
        np.testing.assert_allclose(
            losses(run, name), values, atol=tolerance, err_msg=str(run.config)
        )
    stepped = {name: weights(run)[name] for name, _ in task.named_parameters()}
    torch.testing.assert_close(
        stepped, dict(task.named_parameters()), atol=weight_tolerance, rtol=0
    )


@pytest.mark.parametrize(("task", "settings"), CASES)
def test_one_worker(task, settings):
    assert_equals_plain_torch(trained(task, *overrides(settings)))


@pytest.mark.parametrize("workers", [2, 3])
def test_several_workers(workers):
    runs = [new_run(task, *overrides(settings)) for task, settings in CASES]
    fit_together(runs, workers)
    for run in runs:
        assert_equals_plain_torch(run)


@pytest.mark.parametrize(
    "settings",
    [
        "zero=0",
        "zero=0 optimizer=adamw",
        "zero=2 recompute=true",
        "zero=3 recompute=true accumulation=2",
    ],
)
def test_gpt(small, settings):
    # Attention ignores its keys' bias, whose gradient is only rounding that Adam then scales up.
    run = trained("vegetation", *small, "trainer.keep_best=false", *overrides(settings))
    assert_equals_plain_torch(run, weight_tolerance=2e-3)


def test_float64_on_two_workers():
    run = new_run("line", "model.double=true", "trainer.workers=2", "trainer.accumulation=2")
    fit_together([run], 2)
    assert {tensor.dtype for tensor in weights(run).values()} == {torch.float64}
    assert_equals_plain_torch(run, 1e-6, 1e-6)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("zero", range(4))
def test_low_precision_follows_float32(precision, zero):
    # SGD with clipping, since Adam would hide a gradient of the wrong scale.
    settings = overrides(f"zero={zero} optimizer=sgd clip=0.5 accumulation=2")
    exact = trained("line", *settings)
    low = trained("line", *settings, f"trainer.precision={precision}")
    gap = np.abs(losses(low) - losses(exact)).max()
    assert 1e-6 < gap < (0.03 if precision == "bf16" else 0.004)


@pytest.mark.parametrize("zero", [0, 2, 3])
def test_fp16_skips_overflows_and_recovers(zero, monkeypatch):
    monkeypatch.setattr("terratrain.training.descend._FP16_FIRST_SCALE", 2.0**24)
    settings = overrides(f"zero={zero} precision=fp16 steps=60")
    found = losses(trained("line", *settings))
    assert found[-10:].mean() < found[:10].mean() / 3


def test_stages_train_in_turn_and_leave_other_networks_alone():
    runs = [new_run("staged", f"trainer.zero={zero}") for zero in range(4)]
    fit_together(runs, 2)
    task, first_batches = task_and_batches(runs[0], 0, 10)
    _, second_batches = task_and_batches(runs[0], 6, 7)
    pretrain, head = task.stages()
    first = plain_torch.train(task, pretrain.updates, first_batches, 6)["loss"]
    second = plain_torch.train(task, head.updates, second_batches, 6)["loss"]
    for run in runs:
        np.testing.assert_allclose(losses(run, "pretrain/loss"), first, atol=1e-5)
        np.testing.assert_allclose(losses(run), second, atol=1e-5)
        stepped = {name: weights(run)[name] for name, _ in task.named_parameters()}
    torch.testing.assert_close(stepped, dict(task.named_parameters()), atol=2e-5, rtol=0)


def test_own_deepspeed_file_is_merged(tmp_path):
    file = {
        "train_batch_size": 6,
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_clipping": 0.2,
        "optimizer": {"type": "AdamW", "params": {"lr": 0.005}},
        "fp16": {"enabled": False},
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 16, "overlap_comm": False},
    }
    (tmp_path / "ds.json").write_text(json.dumps(file))
    run = trained("line", "trainer.deepspeed=ds.json", "trainer.lr=0.01")
    trainer = run.config["trainer"]
    assert [trainer[key] for key in ("batch_size", "clip", "zero", "lr")] == [6, 0.2, 2, 0.01]
    assert trainer["deepspeed"]["zero_optimization"]["reduce_bucket_size"] == 16
    assert_equals_plain_torch(run)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (["trainer.zero=0", "trainer.offload=true"], "Set trainer.zero to 1, 2 or 3"),
        (["trainer.zero=1", "model.double=true"], "float64"),
        (["trainer.precision=bf16", "model.double=true"], "float64"),
        (["trainer.zero=3", "trainer.compile=true"], "cannot be compiled"),
        (["model.fault=complex"], "real pairs"),
        (["trainer.recompute=true"], "ModuleList"),
        (["trainer.workers=5000"], "Lower trainer.workers"),
        (["freeze=[network]"], "frozen"),
        (["freeze=[netwrok]"], "nothing matches"),
        (["trainer.deepspeed=nvme.json"], "offload_optimizer.device=nvme is not supported"),
        (["trainer.deepspeed=absent.json"], "not a DeepSpeed JSON"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_exists(settings, reason, tmp_path, home):
    nvme = {"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "nvme"}}}
    (tmp_path / "nvme.json").write_text(json.dumps(nvme))
    with pytest.raises(UserError, match=reason):
        terratrain.train("line", settings)
    assert not (home / "runs").exists()
