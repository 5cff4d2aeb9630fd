"""Biomes on a synthetic daily cube with LOCA's grid: memory, and speed beside a plain script.

Usage: biomes_large.py [memory] [speed] [source=FILE]. The cube has 8 years and 16.5 GB. Both
sides get one core, and times are the processor's, of whole commands from start to end.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from common import temporary_home
from terratrain.data.shards import Shards
from terratrain.plugins import task_class
from terratrain.tracking.run import Run

LOCA = ["rows=490", "columns=960", "step=day", "years=8"]
ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def measure(*arguments):
    """A command's result, its seconds, and the most memory that its processes held together."""
    before, started, peak = os.times(), time.perf_counter(), 0
    command = [sys.executable, "-m", "terratrain", *map(str, arguments), "--json"]
    process = psutil.Popen(command, stdout=subprocess.PIPE, env=os.environ | ONE_CORE)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.1)
    assert process.returncode == 0
    return json.load(process.stdout), {
        "cpu_seconds": round(sum(os.times()[2:4]) - sum(before[2:4]), 1),
        "seconds": round(time.perf_counter() - started, 1),
        "peak_gb": round(peak / 1e9, 2),
    }


def memory(source, folder):
    periods = ["data.period=[1981,1984]", "data.compare_period=[1985,1988]"]
    run, cost = measure("train", "biomes", f"data.source={source}", *periods, "cluster.cpus=1")
    shifts = {name: value for name, value in run["metrics"].items() if name.endswith("_fraction")}
    print(json.dumps({"train": cost | shifts}), flush=True)
    _, cost = measure("predict", run["run_id"], source, "-o", folder / "biomes.tif")
    print(json.dumps({"predict": cost}), flush=True)


def speed(source, folder):
    settings = [f"data.source={source}", "model.k=auto", "cluster.cpus=1"]
    result, cost = measure("train", "biomes", *settings)
    print(json.dumps({"ours": cost}), flush=True)
    run = Run.find(result["run_id"])
    ours = pd.read_csv(run.folder / "tables" / "scan.csv")["inertia"].to_numpy()
    level = Shards(run.spec["shards"]).facts["time_level"]
    script = [Path(__file__).with_name("biomes_script.py"), source, str(level), "1", "3", "10"]
    printed = subprocess.check_output([sys.executable, *script], env=os.environ | ONE_CORE)
    for theirs in map(json.loads, printed.splitlines()):
        excess = 100 * (np.array(theirs.pop("inertias")) / ours - 1)
        theirs["times_ours"] = theirs["cpu_seconds"] / cost["cpu_seconds"]
        theirs["percent_more_inertia"] = [excess.min(), excess.mean(), excess.max()]
        print(json.dumps({"script": {k: np.round(v, 3).tolist() for k, v in theirs.items()}}))


if __name__ == "__main__":
    given = [word.removeprefix("source=") for word in sys.argv if word.startswith("source=")]
    with temporary_home() as folder:
        source = Path(given[0]) if given else folder / "synthetic.nc"
        if not given:
            task_class("biomes").synthesize(source, LOCA)
        print(json.dumps({"gigabytes": round(source.stat().st_size / 1e9, 2)}))
        for part in [part for part in (memory, speed) if part.__name__ in sys.argv] or [
            memory,
            speed,
        ]:
            part(source, folder)
