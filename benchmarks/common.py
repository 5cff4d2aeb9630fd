import os
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from terratrain.plugins import task_class


@contextmanager
def temporary_home():
    with TemporaryDirectory() as folder:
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
