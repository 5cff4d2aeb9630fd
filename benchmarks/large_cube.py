"""Time and memory of `prepare`, `train` and `predict` on synthetic Zarr cubes of 1 and 10 GB.

Usage: large_cube.py [series|maps] [GIGABYTES ...], for chunks of 256 x 128 x 128 or of one
map. Ten gigabytes need 45 GB of disk.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress

import dask.array
import numpy as np
import pandas as pd
import psutil
import xarray as xr

from common import temporary_home
from terratrain.tracking.run import Run

STEPS, ROWS, COLUMNS_A_GB = 1024, 512, 512
CHUNKS = {"series": (256, 128, 128), "maps": (1, -1, -1)}


def write_cube(path, gigabytes, chunks):
    shape = (STEPS, ROWS, COLUMNS_A_GB * gigabytes)
    noise = dask.array.random.default_rng(0).random(shape, np.float32, chunks=chunks)
    season = np.sin(np.arange(STEPS, dtype=np.float32) * 2 * np.pi / 12)[:, None, None]
    coordinates = {
        "time": pd.date_range("1930", periods=STEPS, freq="MS"),
        "lat": 0.05 * np.arange(shape[1]),
        "lon": 0.05 * np.arange(shape[2]),
    }
    ndvi = (tuple(coordinates), 0.4 + 0.2 * season + 0.1 * noise)
    xr.Dataset({"ndvi": ndvi}, coordinates, {"synthetic": "true"}).to_zarr(path, consolidated=False)


def measure(*arguments):
    """Seconds, and the highest resident memory of any one process in GB."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "terratrain", *arguments], stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            for member in [process, *process.children(recursive=True)]:
                with open(f"/proc/{member.pid}/status") as status:  # noqa: PTH123
                    peak = max(peak, int(status.read().split("VmHWM:")[1].split()[0]))
        time.sleep(0.2)
    assert process.returncode == 0
    return {"seconds": round(time.perf_counter() - started, 1), "gb": round(peak / 2**20, 2)}


if __name__ == "__main__":
    layout = sys.argv[1] if sys.argv[1:] else "series"
    for gigabytes in map(int, sys.argv[2:] or (1, 10)):
        with temporary_home() as folder:
            write_cube(folder / "cube.zarr", gigabytes, CHUNKS[layout])
            settings = ["vegetation", f"data.source={folder / 'cube.zarr'}"]
            figures = {"prepare": measure("prepare", *settings)}
            figures["train"] = measure("train", *settings, "model.size=30k", "trainer.steps=500")
            files = [folder / "cube.zarr", "-o", folder / "forecast.nc", "--horizon", "2Y"]
            figures["predict"] = measure("predict", Run.all()[0].run_id, *files)
            print(json.dumps({"chunks": layout, "gigabytes": gigabytes, **figures}), flush=True)
