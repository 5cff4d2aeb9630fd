"""Each fault gives the right recovery or one clear error, soon, and leaves no process."""

import json
import os
import signal
import subprocess
import time
from socket import gethostname

import numpy as np
import pytest

from helpers import (
    COMMAND,
    carry_on,
    cli,
    cli_json,
    leftovers,
    losses,
    namespace_or_skip,
    new_run,
    run_past,
    same_weights,
    start,
    trained,
    wait_until,
)
from kills import kill_and_resume
from terratrain import RunError
from terratrain.tracking.run import Run
from terratrain.training.checkpoints import load_newest


def test_two_workers_give_the_losses_of_one(small):
    two = cli_json(
        "train", "vegetation", *small, "trainer.workers=2", "trainer.zero=2", "trainer.steps=40"
    )
    one = trained("vegetation", *small, "trainer.steps=40")
    np.testing.assert_allclose(losses(Run.find(two["run_id"])), losses(one), atol=1e-5, rtol=0)
    assert two["metrics"]["val_loss"] == pytest.approx(one.metrics["val_loss"], abs=1e-5)


@pytest.mark.parametrize("zero", [0, 2, 3])
@pytest.mark.parametrize("fault", ["nan", "nan_gradient"])
def test_divergence_fails_the_run_and_spoils_no_checkpoint(fault, zero):
    run = new_run(
        "line",
        f"model.fault={fault}",
        f"trainer.zero={zero}",
        "trainer.steps=40",
        "trainer.checkpoint_every=1",
        "trainer.validate_every=99",
    )
    with pytest.raises(RunError, match=r"diverged.* step 12"):
        carry_on(run)
    assert run.status == "FAILED" and run.model_uri is None
    assert load_newest(run).step == 11


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("kill", f"Worker 1 on {gethostname()} was killed by SIGKILL"),
        ("raise", "ZeroDivisionError: planted"),
    ],
)
def test_a_worker_that_dies_ends_the_run_which_then_resumes(fault, message, tmp_path):
    settings = ["trainer.steps=30", "trainer.checkpoint_every=5", "trainer.precision=fp32"]
    started = time.monotonic()
    done = cli(
        "train",
        "line",
        *settings,
        "trainer.workers=2",
        f"model.fault={fault}",
        f"model.marker={tmp_path}/once",
        code=1,
    )
    assert time.monotonic() - started < 60 and not leftovers()
    assert message in done.stderr and "Traceback" not in done.stderr
    (run,) = Run.all()
    assert run.refresh().status == "FAILED" and f"terratrain resume {run.run_id}" in done.stderr
    assert cli_json("resume", run.run_id, "trainer.workers=1")["resumed_from"] > 0
    np.testing.assert_allclose(losses(run), losses(trained("line", *settings)), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "workers"),
    [(signal.SIGINT, 1), (signal.SIGUSR1, 1), (signal.SIGTERM, 1), (signal.SIGTERM, 2)],
)
def test_signals_save_and_stop(number, workers):
    settings = ["trainer.steps=300", "trainer.precision=fp32"]
    process = start(
        "train",
        "line",
        *settings,
        "model.pause=0.02",
        f"trainer.workers={workers}",
        "--json",
        process_group=0,
    )
    run = run_past(20)
    os.killpg(process.pid, number)
    stopped = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, stopped["status"]) == (128 + number, "KILLED")
    assert not leftovers() and run.refresh().checkpointed == stopped["steps"] < 300
    if number == signal.SIGINT:
        assert cli_json("resume", run.run_id)["resumed_from"] == stopped["steps"]
        assert same_weights(run, trained("line", *settings))


@pytest.mark.slow
def test_workers_follow_a_killed_launcher():
    process = start("train", "line", "trainer.steps=9999", "model.pause=0.02", "trainer.workers=2")
    run_past(5)
    process.kill()
    wait_until(lambda: not leftovers(), 20)


@pytest.mark.slow
def test_sigkill_at_random_moments_changes_no_bit(cube):
    outcome = kill_and_resume(cube, kills=4, steps=200)
    assert outcome["kills"] == 4 and outcome["kills_in_mid_checkpoint"] >= 1
    assert outcome["weights_identical"] and outcome["each_step_once_in_mlflow"]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_full_disk_is_one_error_and_the_run_resumes(home, workers):
    home.mkdir()
    on_small_disk = namespace_or_skip("-m", f"mount -t tmpfs -o size=20m none {home}")
    terratrain = " ".join(COMMAND)
    script = f"""
        (until ls {home}/runs/*/checkpoints/step-*50 2>&1 | grep -q json; do sleep 0.05; done
         cat /dev/zero > {home}/filler) 2>/dev/null &
        {terratrain} train line trainer.steps=400 model.pause=0.01 trainer.checkpoint_every=25 \
            trainer.workers={workers} 2>error
        echo $? > code
        rm {home}/filler
        {terratrain} resume $(ls {home}/runs) trainer.workers=1 --json
    """
    done = subprocess.run(
        [*on_small_disk, "sh", "-c", script], capture_output=True, text=True, timeout=120
    )
    error = (home.parent / "error").read_text()
    assert (home.parent / "code").read_text() == "1\n"
    assert "The disk is full" in error and "Traceback" not in error
    resumed = json.loads(done.stdout)
    assert resumed["status"] == "FINISHED" and resumed["resumed_from"] >= 50
    assert "sync" not in done.stderr and not leftovers()
