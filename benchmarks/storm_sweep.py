"""The default ablation sweep on synthetic data, beside its variants from scratch.

From scratch is one `terratrain train` with an empty home. The cheapest variant of each kind runs
that way, and its time counts for every trial of its kind.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from common import temporary_home
from terratrain.plugins import task_class

KINDS = {  # by how a trial's name starts
    "resnet": ["model.baseline=resnet", "model.sensors=[ir069]"],
    "vit": ["model.baseline=vit", "model.sensors=[ir069]"],
    "no_autoencoders": ["model.autoencoders=false"],
    "": ["model.date=false"],
}


def timed(home, *arguments):
    """The result, and the seconds of wall and of CPU. Nobody waits for Ray's processes, so their
    CPU time is sampled."""
    command = [sys.executable, "-m", "terratrain", *arguments, "--json"]
    output, started, seconds = home.with_suffix(".json"), time.monotonic(), {}
    with output.open("w") as file:
        child = psutil.Popen(
            command,
            stdout=file,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"TERRATRAIN_HOME": str(home)},
        )
        while child.poll() is None:
            with suppress(psutil.Error):
                for process in [child, *child.children(recursive=True)]:
                    seconds[process.pid] = sum(process.cpu_times()[:2])
            time.sleep(0.5)
    assert child.returncode == 0, command
    return json.loads(output.read_text()), time.monotonic() - started, sum(seconds.values())


def from_scratch(folder, data):
    """On one thread, as a trial has: a second one would add its waiting to the CPU time."""
    command = ["train", "storms", *data, "cluster.cpus=1"]
    return {kind: timed(folder / f"home-{kind}", *command, *own)[2] for kind, own in KINDS.items()}


if __name__ == "__main__":
    with temporary_home() as folder:
        task_class("storms").synthesize(folder / "sevir", [])
        data = [f"data.source={folder / 'sevir'}", "model=tiny"]
        sweep, wall, cpu = timed(folder / "home", "sweep", "storm_ablations", *data)
        print(sweep["summary"])
        print(json.dumps({"trials": len(sweep["trials"]), "wall": wall, "cpu": cpu}), flush=True)
        seconds = from_scratch(folder, data)
        names = [trial["name"] for trial in sweep["trials"]]
        scratch = sum(seconds[next(filter(name.startswith, KINDS))] for name in names)
        print(json.dumps({"each": seconds, "cpu_from_scratch": scratch, "share": cpu / scratch}))
