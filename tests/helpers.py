"""Ways to run things that several tests share."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

from terratrain.config.compose import restore
from terratrain.config.overrides import split
from terratrain.data.prepare import prepare
from terratrain.data.shards import Shards
from terratrain.data.stream import Stream
from terratrain.environment import home
from terratrain.launch.local import launch
from terratrain.launch.spec import create_run, run_spec, settings_for
from terratrain.models.build import build_task
from terratrain.tracking import journal
from terratrain.tracking.run import Run
from terratrain.training.loop import stage_seed

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "terratrain"]


def new_run(task, *overrides):
    settings = settings_for(task, {"trainer.precision": "fp32"} | split(overrides))
    return create_run(run_spec(settings, prepare(settings)))


def carry_on(run, stop_at=None, **trainer):
    """Train in this process, without MLflow. To stop at a step needs checkpoint_every=1."""

    def watch():
        if stop_at and run.refresh().step >= stop_at - 1:
            run.request_stop("The test stopped it.")

    launch(run, Shards(run.spec["shards"]), {"trainer": trainer}, watch=watch)
    return run


def trained(task, *overrides):
    return carry_on(new_run(task, *overrides))


def fit_together(runs, workers):
    """Train runs one after another on one set of workers, which then start only once.

    A run may be given as (run, step to stop at).
    """
    pairs = (run if isinstance(run, tuple) else (run, None) for run in runs)
    jobs = json.dumps([(str(run.folder), stop_at) for run, stop_at in pairs])
    meeting = mkdtemp(dir=home())
    children = [
        subprocess.Popen(
            [
                sys.executable,
                Path(__file__).with_name("many_fits.py"),
                jobs,
                meeting,
                str(rank),
                str(workers),
            ],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )
        for rank in range(workers)
    ]
    try:
        wait_until(
            lambda: all(c.poll() == 0 for c in children) or any(c.poll() for c in children), 400
        )
        assert [child.poll() for child in children] == [0] * workers
    finally:
        for child in children:
            child.kill()


def series(run, name="loss"):
    """Every (step, value) of a metric in the journal."""
    events = (event for event, _ in journal.read(run.journal) if event["event"] == "metrics")
    return [tuple(point) for event in events for point in event["points"].get(name, [])]


def losses(run, name="loss"):
    return np.array([value for _, value in series(run, name)])


def weights(run):
    return load_file(run.model_folder / "weights.safetensors")


def same_weights(first, second):
    expected, found = weights(first), weights(second)
    return expected.keys() == found.keys() and all(
        torch.equal(expected[k], found[k]) for k in found
    )


def task_and_batches(run, first_step=0, batch_size=None):
    """A run's untrained task, and its global batch at each step, for plain torch to train on."""
    shards = Shards(run.spec["shards"])
    task = build_task(restore(run.config), shards.facts, run.folder)
    stream, seed = Stream(task, shards, "train"), stage_seed(run.config["seed"], first_step)
    size = batch_size or run.config["trainer"]["batch_size"]

    def batch(step):
        arrays = stream.shuffled(seed, size, np.array([step]), np.arange(size))
        return {name: torch.as_tensor(array[0]) for name, array in arrays.items()}

    return task, batch


def cli(*arguments, code=0, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **pipes, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def run_past(step):
    """Wait for a run in this home to pass a step."""
    runs = lambda: [run for run in Run.all() if not run.is_sweep and run.refresh().step >= step]  # noqa: E731
    return wait_until(runs)[0]


def leftovers():
    """Live processes, other than this one, that were started with this home."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            ours = process.environ().get("TERRATRAIN_HOME") == str(home())
            if ours and process.pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def namespace_or_skip(kind, set_up, needs=()):
    """The start of a command line that runs the rest in a new namespace, after `set_up`."""
    as_root = [] if os.geteuid() == 0 else ["-r"]
    prefix = ["unshare", *as_root, kind, "sh", "-c", f'{set_up} && exec "$@"', "sh"]
    missing = [tool for tool in ("unshare", *needs) if not shutil.which(tool)]
    if missing or subprocess.call([*prefix, "true"]):
        assert not os.getenv("CI"), f"CI must be able to run this; missing: {missing}"
        pytest.skip(f"needs Linux namespaces and {', '.join(needs) or 'unshare'}")
    return prefix
