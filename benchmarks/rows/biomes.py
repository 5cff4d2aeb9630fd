"""Biomes on a synthetic daily cube with LOCA's grid, of 8 years and 16.5 GB: memory, and the scan
over k beside a plain script. Times are of whole commands on one core."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from common import temporary_home
from harness import Contest, Cost, Result, command, python
from terratrain.data.shards import Shards
from terratrain.plugins import task_class
from terratrain.tracking.run import Run

LOCA = ["rows=490", "columns=960", "step=day", "years=8"]
PERIODS = ["data.period=[1981,1984]", "data.compare_period=[1985,1988]"]
SCRIPT = Path(__file__).parents[1] / "biomes_script.py"


def typical(inertias):
    return float(np.exp(np.log(inertias).mean()))


def contests(folder, smoke):
    source, time_levels = folder / "synthetic.nc", []
    task_class("biomes").synthesize(source, ["rows=12", "columns=12", "years=8"] if smoke else LOCA)
    train = partial(command, "train", "biomes", f"data.source={source}", "cluster.cpus=1", "--json")

    @cache
    def two_periods():
        return train(*PERIODS)

    def predict():
        return command("predict", two_periods().json["run_id"], source, "-o", folder / "biomes.tif")

    def scan():
        with temporary_home():
            done = train("model.k=auto")
            run = Run.find(done.json["run_id"])
            time_levels.append(Shards(run.spec["shards"]).facts["time_level"])
            inertias = pd.read_csv(run.folder / "tables" / "scan.csv")["inertia"]
        return done.result(inertia=typical(inertias))

    def script(starts):
        """Its own clock stops before it works out the inertias, which only the comparison needs."""
        done = python(SCRIPT, source, time_levels[0], starts)
        seconds = done.json["cpu_seconds"]
        cost = Cost(done.cost.wall * seconds / done.cost.cpu, seconds)
        return Result(cost, quality={"inertia": typical(done.json["inertias"])})

    entrants = {"train": lambda: two_periods().result(), "predict": lambda: predict().result()}
    yield Contest("biomes of two periods", entrants, repeats=1)
    for starts in (1,) if smoke else (1, 3, 10):
        peers = {f"scikit-learn, {starts} starts": partial(script, starts)}
        name = f"biomes' scan, beside {starts} starts"
        yield Contest(name, {"terratrain": scan}, peers, repeats=1, loss="inertia", tolerance=1e-4)
