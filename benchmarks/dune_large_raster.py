"""Time and memory of `terratrain predict` on four GeoTIFFs of a Rescal field, laid side by side.

python benchmarks/dune_large_raster.py MODEL FIELD.nc [CELLS_A_SIDE]
"""

import json
import resource
import subprocess
import sys
import time

import numpy as np
import rasterio
import xarray as xr
from rasterio.transform import from_origin

from common import temporary_home


def write_survey(path, frame, side, cell):
    grid = {"height": side, "width": side, "count": 1, "dtype": "float32", "crs": "EPSG:32612"}
    place = from_origin(500_000, 4_000_000, cell, cell)
    with rasterio.open(path, "w", transform=place, tiled=True, compress="lzw", **grid) as file:
        for top in range(0, side, 1024):
            rows = np.arange(top, min(top + 1024, side))
            strip = frame.take(rows, 0, mode="wrap").take(np.arange(side), 1, mode="wrap")
            file.write(strip, 1, ((top, top + len(rows)), (0, side)))


if __name__ == "__main__":
    field, side = xr.load_dataset(sys.argv[2]), int([*sys.argv, 20_000][3])
    with temporary_home() as folder:
        (folder / "surveys").mkdir()
        for frame in field["height"][37:41].astype("f4"):
            name = f"{frame['time'].dt.strftime('%Y%m%dT%H%M').item()}.tif"
            write_survey(folder / "surveys" / name, frame.values, side, field.l0_m)
        started = time.monotonic()
        command = ["predict", sys.argv[1], folder / "surveys", "-o", folder / "forecast.tif"]
        subprocess.run([sys.executable, "-m", "terratrain", *command, "--horizon=370D"], check=True)
        seconds, used = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        with rasterio.open(folder / "forecast.tif") as file:
            last = max(n for n, name in enumerate(file.descriptions, 1) if "height" in name)
            across_a_seam = file.read(last, window=((1950, 2100), (1800, 2100)))
    figures = {"seconds": round(seconds), "cpu_seconds": round(used.ru_utime + used.ru_stime)}
    figures["peak_gb"] = round(used.ru_maxrss / 2**20, 2)
    figures["rmse"] = float(np.sqrt(np.mean((across_a_seam - field["height"].values[49]) ** 2)))
    print(json.dumps({"side": side} | figures))
