import shutil

import numpy as np
import pytest
import xarray as xr

import terratrain
from helpers import carry_on, fit_together, losses, new_run, same_weights, series, trained
from terratrain import UserError
from terratrain.tracking.run import Run

EVERY_STEP = "trainer.checkpoint_every=1"


@pytest.mark.parametrize(
    "case",
    [
        *(("line", f"trainer.zero={zero}", "trainer.accumulation=2") for zero in range(4)),
        *(("line", f"trainer.zero={zero}", "trainer.optimizer=muon") for zero in (0, 2, 3)),
        *(("line", f"trainer.zero={zero}", "trainer.precision=bf16") for zero in (0, 2)),
        *(("line", f"trainer.zero={zero}", "trainer.precision=fp16") for zero in (0, 3)),
        *(("line", f"trainer.zero={zero}", "trainer.offload=true") for zero in (2, 3)),
        ("line", "trainer.zero=1", "trainer.optimizer=sgd"),
        ("line", "model.dropout=0.3"),
        ("line", "trainer.zero=3", "freeze=[network.0.0]"),
        ("gan", "trainer.zero=3"),
        ("staged", "trainer.zero=3"),
        ("decay", "trainer.steps=12"),
        ("decay", "trainer.steps=12", "model.method=lbfgs"),
        ("kmeans",),
    ],
    ids=" ".join,
)
def test_resuming_is_bit_identical(case):
    unbroken, broken = trained(*case), new_run(*case, EVERY_STEP)
    for step in (3, 6):  # the second is the end of the first stage of "staged"
        assert carry_on(broken, stop_at=step).step == step
        assert broken.status == "KILLED"
    assert carry_on(broken).resumed_from == 6
    assert same_weights(unbroken, broken)
    assert series(unbroken) == series(broken)


def test_resuming_on_other_workers_and_stages(small):
    cases = [
        (*small, "trainer.steps=30", "trainer.accumulation=2", *optimizer)
        for optimizer in ([], ["trainer.optimizer=adamw"], ["trainer.optimizer=muon"])
    ]
    runs = [new_run("vegetation", *case, EVERY_STEP, "trainer.zero=2") for case in cases]
    fit_together([(run, 10) for run in runs], workers=2)
    for run in runs:
        assert carry_on(run, stop_at=20, zero=0).resumed_from == 10
        with run.active({"trainer": {"zero": 3}}):
            pass
    fit_together(runs, workers=3)
    for run, case in zip(runs, cases, strict=True):
        assert run.refresh().resumed_from == 20
        unbroken = trained("vegetation", *case)
        np.testing.assert_allclose(losses(run), losses(unbroken), atol=1e-5, rtol=0)
        assert run.metrics["val_loss"] == pytest.approx(unbroken.metrics["val_loss"], abs=1e-5)


def checkpoints(run):
    return sorted(run.folder.glob("checkpoints/step-*"))


def test_only_the_newest_checkpoints_are_kept():
    run = trained("line", "trainer.checkpoint_every=5", "trainer.keep_checkpoints=2")
    assert [folder.name for folder in checkpoints(run)] == ["step-000000010", "step-000000012"]


@pytest.mark.parametrize("damage", ["truncated", "altered", "description", "missing"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage):
    run = carry_on(new_run("line", EVERY_STEP), stop_at=6)
    file = checkpoints(run)[-1] / (
        "checkpoint.json" if damage == "description" else "state.safetensors"
    )
    content = file.read_bytes()
    file.write_bytes(
        content[:-1] + bytes([content[-1] ^ 1]) if damage == "altered" else content[:20]
    )
    if damage == "missing":
        file.unlink()
    assert carry_on(run).resumed_from == 5
    assert "step-000000006 is damaged" in run.notes[-1]
    assert same_weights(run, trained("line"))
    assert [step for step, _ in series(run)] == list(range(1, 13))


@pytest.mark.parametrize("loss", ["damaged", "deleted"])
def test_losing_every_checkpoint_never_restarts_from_zero(loss):
    run = carry_on(new_run("line", EVERY_STEP), stop_at=6)
    for folder in checkpoints(run):
        shutil.rmtree(folder) if loss == "deleted" else (folder / "state.safetensors").write_text(
            ""
        )
    for _ in range(2):
        with pytest.raises(UserError, match="Every checkpoint"):
            carry_on(run)


def test_changed_data_is_refused_and_moved_data_is_not(small, cube, tmp_path):
    data = xr.load_dataset(cube)
    data.to_netcdf("cube.nc")
    run = carry_on(new_run("vegetation", *small, "data.source=cube.nc", EVERY_STEP), stop_at=4)
    shutil.copy("cube.nc", "copy.nc")
    data.ndvi[5, 2, 2] += 0.01
    data.to_netcdf("other.nc")
    shutil.move("other.nc", "cube.nc")
    with pytest.raises(UserError, match="data has changed"):
        terratrain.resume(run.run_id)
    with pytest.raises(UserError, match="does not exist"):
        terratrain.resume(run.run_id, ["data.source=mistyped.nc"])
    with pytest.raises(UserError, match=r"trainer\.lr is fixed"):
        terratrain.resume(run.run_id, ["data.source=copy.nc", "trainer.lr=0.1"])
    result = terratrain.resume(run.run_id, ["data.source=copy.nc", "trainer.accumulation=2"])
    assert (result.status, result.resumed_from, result.steps) == ("FINISHED", 4, 12)


def test_a_run_resumes_on_its_own_shards_once_the_source_is_gone(small, cube):
    shutil.copytree(cube, "cube.zarr")
    run = new_run("vegetation", *small, "data.source=cube.zarr", EVERY_STEP)
    carry_on(run, stop_at=4)
    shutil.rmtree("cube.zarr")
    assert terratrain.resume(run.run_id).status == "FINISHED"


def test_a_stopped_sweeps_trial_can_be_resumed_alone():
    sweep, template = Run.create({"sweep": "search"}), new_run("line", EVERY_STEP)
    trial = Run.create(template.spec | {"parent": sweep.run_id})
    with sweep.active():
        sweep.request_stop("The test stopped it.")
        assert carry_on(trial).step == 1
    assert carry_on(trial).status == "FINISHED"


def test_the_time_limit_only_stops_and_saves():
    run = trained("line", "trainer.steps=400", "model.pause=0.005", "trainer.max_minutes=0.01")
    assert run.status == "KILLED" and 0 < run.step < 400
    assert run.model_uri and run.metric_steps["val_loss"] == run.step
    carry_on(run, max_minutes=None)
    assert same_weights(run, trained("line", "trainer.steps=400"))
