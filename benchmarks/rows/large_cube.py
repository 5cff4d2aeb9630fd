"""Time and memory of `prepare`, `train` and `predict` on synthetic Zarr cubes of 1 and 10 GB, in
chunks of series or of one map. Ten gigabytes need 45 GB of disk."""

from itertools import product

import dask.array
import numpy as np
import pandas as pd
import xarray as xr

from common import temporary_home
from harness import Contest, command
from terratrain.tracking.run import Run

STEPS, ROWS, COLUMNS_A_GB = 1024, 512, 512
CHUNKS = {"series": (256, 128, 128), "maps": (1, -1, -1)}


def write_cube(path, gigabytes, chunks):
    shape = (STEPS, ROWS, round(COLUMNS_A_GB * gigabytes))
    noise = dask.array.random.default_rng(0).random(shape, np.float32, chunks=chunks)
    season = np.sin(np.arange(STEPS, dtype=np.float32) * 2 * np.pi / 12)[:, None, None]
    coordinates = {
        "time": pd.date_range("1930", periods=STEPS, freq="MS"),
        "lat": 0.05 * np.arange(shape[1]),
        "lon": 0.05 * np.arange(shape[2]),
    }
    ndvi = (tuple(coordinates), 0.4 + 0.2 * season + 0.1 * noise)
    xr.Dataset({"ndvi": ndvi}, coordinates, {"synthetic": "true"}).to_zarr(path, consolidated=False)


def commands(source):
    settings = ["vegetation", f"data.source={source}"]
    brief, files = (
        ["model.size=30k", "trainer.steps=500"],
        [source, "-o", source.with_suffix(".nc")],
    )
    return {
        "prepare": lambda: command("prepare", *settings).result(),
        "train": lambda: command("train", *settings, *brief).result(),
        "predict": lambda: command("predict", Run.all()[0].run_id, *files, "--horizon=2Y").result(),
    }


def contests(folder, smoke):
    for layout, gigabytes in [("series", 0.004)] if smoke else product(CHUNKS, (1, 10)):
        with temporary_home() as own:
            write_cube(own / "cube.zarr", gigabytes, CHUNKS[layout])
            yield Contest(f"{gigabytes} GB of {layout}", commands(own / "cube.zarr"), repeats=1)
