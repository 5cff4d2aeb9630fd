"""The default ablation sweep on synthetic data, and each of its variants from scratch.

From scratch is one `terratrain train` with an empty home. Only seed 0 runs that way, and its
time is counted once for each of the sweep's seeds.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from common import temporary_home
from terratrain.config.overrides import text_of
from terratrain.plugins import task_class
from terratrain.tracking.run import Run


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


if __name__ == "__main__":
    with temporary_home() as folder:
        task_class("storms").synthesize(folder / "sevir", [])
        data = [f"data.source={folder / 'sevir'}", "model=tiny"]
        sweep, wall, cpu = timed(folder / "home", "sweep", "storm_ablations", *data)
        print(sweep["summary"])
        for path in sys.argv[1:]:  # where to keep the picture
            shutil.copy(Path(sweep["folder"], "plots", "ablations.png"), path)
        print(json.dumps({"trials": len(sweep["trials"]), "wall": wall, "cpu": cpu}), flush=True)
        scratch = 0
        firsts = [trial for trial in sweep["trials"] if trial["config"]["seed"] == 0]
        for trial in firsts:
            overrides = Run.find(trial["run_id"]).spec["overrides"]
            own = [f"{key}={text_of(value)}" for key, value in overrides.items()]
            # One thread, as a trial has: a second one would add its waiting to the CPU time.
            own += ["cluster.cpus=1"]
            run, wall, seconds = timed(folder / trial["run_id"], "train", "storms", *data, *own)
            scratch += seconds * len(sweep["trials"]) / len(firsts)
            same = run["metrics"]["brier"] == trial["metrics"]["brier"]
            figures = {"name": trial["name"], "wall": wall, "cpu": seconds, "same_score": same}
            print(json.dumps(figures), flush=True)
        print(json.dumps({"cpu_from_scratch": scratch, "share": cpu / scratch}))
