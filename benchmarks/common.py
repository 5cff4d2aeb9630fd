import os
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from terratrain.plugins import task_class

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@contextmanager
def temporary_home():
    with TemporaryDirectory() as folder, patch.dict(os.environ):
        os.environ["TERRATRAIN_HOME"] = str(Path(folder, "home"))
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        yield Path(folder)


def synthetic_cube(folder, *settings):
    task_class("vegetation").synthesize(folder / "synthetic.zarr", settings)
    return folder / "synthetic.zarr"


def scaling_cube(folder, seed=0):
    return synthetic_cube(
        folder, "kind=scaling", "rows=128", "columns=128", "years=20", "noise=0.02", f"seed={seed}"
    )


def quick_cube(rows, columns, years, seed=0):
    """Synthetic 16-day seasons, lasting anomalies and noise, made about as fast as it is stored."""
    import numpy as np
    import pandas as pd
    import xarray as xr

    random = np.random.default_rng(seed)
    days = [pd.date_range(str(1980 + year), periods=23, freq="16D") for year in range(years)]
    grid = {"lat": 40 + 0.05 * np.arange(rows), "lon": 0.05 * np.arange(columns)}
    coordinates = {"time": np.concatenate(days), **grid}
    season = np.sin(np.arange(23 * years, dtype="f4") * np.float32(2 * np.pi / 23))[:, None, None]

    def variable(mean, spread):
        anomaly = random.random((23 * years, rows, columns), "f4") - 0.5
        for step in range(1, len(anomaly)):
            anomaly[step] += 0.7 * anomaly[step - 1]
        return tuple(coordinates), mean + spread * (season + anomaly)

    levels = {"ndvi": (0.5, 0.15), "precipitation": (3, 1), "temperature": (285, 8)}
    variables = {name: variable(*level) for name, level in levels.items()}
    return xr.Dataset(variables, coordinates, {"synthetic": "true"})
