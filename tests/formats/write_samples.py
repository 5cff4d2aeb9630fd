"""Write a tiny synthetic sample of each stored format: python tests/formats/write_samples.py FOLDER

Samples stand for the files that users have, so those of a released version are never written again.
"""

import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import xarray as xr

import terratrain
from terratrain.api import train_request
from terratrain.config.overrides import split
from terratrain.jobs.submit import new_job
from terratrain.tracking.run import Run
from terratrain_tasks.vegetation.synthetic import SyntheticCube, write_synthetic

sys.path.append(str(Path(__file__).parents[1]))
from helpers import carry_on, new_run, trained

SETTINGS = [
    *("data.shards=shards", "model.width=8", "model.layers=1", "model.context=8"),
    *("trainer.steps=8", "trainer.batch_size=8"),
]


def write_data():
    write_synthetic(Path("whole.nc"), SyntheticCube(rows=2, columns=2, years=4))
    xr.load_dataset("whole.nc")[["ndvi"]].to_netcdf("cube.nc")
    shutil.copytree(terratrain.prepare("vegetation", ["data.source=cube.nc"]).location, "shards")


def write_runs():
    stopped = carry_on(new_run("vegetation", *SETTINGS, "trainer.checkpoint_every=1"), stop_at=4)
    needless = shutil.ignore_patterns("lock", "step-*[0-3]")
    shutil.copytree(stopped.folder, f"runs/{stopped.run_id}", ignore=needless)
    finished = trained("vegetation", *SETTINGS)
    terratrain.export(finished.run_id, "bundle.zip")
    model = terratrain.load(terratrain.register(finished.run_id, "sample")["model_uri"])
    shutil.copytree(model.folder, "model")
    model.predict("cube.nc", horizon=3).to_netcdf("forecast.nc")


def write_job():
    job = new_job(train_request("vegetation", split([*SETTINGS, "cluster=slurm"])))
    (folder := Path("jobs", job.run_id)).mkdir(parents=True)
    job.write(folder)


def main(output):
    with (
        TemporaryDirectory() as scratch,
        chdir(scratch),
        patch.dict(os.environ, TERRATRAIN_HOME=f"{scratch}/home", SLURMD_NODENAME="sample"),
        patch("terratrain.tracking.provenance._git", return_value=""),
        patch.object(Run, "log_figure"),  # one picture would outweigh all the rest
    ):
        write_data()
        write_runs()
        write_job()
        shutil.copytree(".", output, ignore=shutil.ignore_patterns("home", "whole.nc"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
