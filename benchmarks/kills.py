"""SIGKILL a run at seeded random moments, resume it each time, and compare with an unbroken one."""

import json
import random
import subprocess
import sys
import time
from pathlib import Path

import terratrain
from common import synthetic_cube, temporary_home
from terratrain.tracking.forward import read_cursor
from terratrain.tracking.run import Run
from terratrain.tracking.store import connect

MOMENTS = ("in a checkpoint", "in training", "in start-up", "in training")


def start(*arguments):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, "-m", "terratrain", *arguments], **quiet)


def wait(process, condition):
    while not (found := condition()):
        assert process.poll() is None, f"the run ended by itself, with {process.returncode}"
        time.sleep(0.0003)
    return found


def drafts(run):
    return set(run.folder.glob("checkpoints/.*.draft"))


def kill(process, run, moment, chance):
    """Say whether it left a checkpoint half written."""
    step, before = run.refresh().checkpointed, drafts(run)
    if moment == "in start-up":
        time.sleep(chance.uniform(0, 4))
    else:
        wait(process, lambda: run.refresh().checkpointed > step)
        time.sleep(chance.uniform(0, 0.15))
        if moment == "in a checkpoint":
            wait(process, lambda: drafts(run))
    process.kill()
    process.wait()
    return bool(drafts(run) - before)


def kill_and_resume(source, kills, steps, seed=0):
    settings = [f"data.source={source}", f"trainer.steps={steps}", "trainer.accumulation=2"]
    chance, torn = random.Random(seed), 0
    process = start("train", "vegetation", *settings, "trainer.checkpoint_every=7")
    (run,) = wait(process, Run.all)
    for number in range(kills):
        torn += kill(process, run, MOMENTS[number % len(MOMENTS)], chance)
        process = start("resume", run.run_id)
    assert process.wait() == 0
    unbroken = Run.find(terratrain.train("vegetation", settings).run_id)

    def weights(run):
        return Path(run.model_uri, "weights.safetensors").read_bytes()

    def history(run, name):
        points = connect().get_metric_history(read_cursor(run)["run"], name)
        return sorted((point.step, point.value) for point in points)

    return {
        "kills": kills,
        "kills_in_mid_checkpoint": torn,
        "weights_identical": weights(run) == weights(unbroken),
        "each_step_once_in_mlflow": len(history(run, "loss")) == steps
        and all(history(run, n) == history(unbroken, n) for n in ("loss", "val_loss", "rmse")),
    }


if __name__ == "__main__":
    with temporary_home() as folder:
        print(json.dumps(kill_and_resume(synthetic_cube(folder), kills=50, steps=1500), indent=1))
