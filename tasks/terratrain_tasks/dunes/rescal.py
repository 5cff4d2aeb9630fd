"""A folder of Rescal-snow's ALTI files as a dataset."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from terratrain.errors import UserError
from terratrain_tasks.dunes.settings import DuneData

NAME = re.compile(r"ALTI(\d+).*\.log", re.IGNORECASE)
_FLOOR = 2
_USUAL_CELL = 0.444  # Rescal's length scale for fine quartz sand


def open_alti(paths: Sequence[Path], data: DuneData) -> xr.Dataset:
    """Its `time` is the files' counter, until `dated` is told what a count lasts."""
    by_count = {int(NAME.findall(path.name)[0]): path for path in paths}
    if len(by_count) < len(paths):
        raise UserError("Several ALTI files have the same number. Name the folder of one run.")
    counts = sorted(by_count)
    grids = {by_count[count].name: _read(by_count[count]) for count in counts}
    rows, columns = min(grid.shape for grid in grids.values())
    for name, grid in grids.items():
        if grid.shape[1] != columns or len(grid) % rows:
            raise UserError(
                f"{name} is {grid.shape[0]} x {grid.shape[1]}, and another ALTI file is {rows} x "
                f"{columns}. Remove the one that was cut short."
            )
        if len(grid) > rows and not data.rerun:
            raise UserError(
                f"{name} holds {len(grid) // rows} frames, as Rescal appends when it runs into a "
                "used folder. Run it into an empty one, or set data.rerun to first or last."
            )
    part = slice(-rows, None) if data.rerun == "last" else slice(rows)
    cell = data.cell_size or _USUAL_CELL
    height = (np.stack([grid[part] for grid in grids.values()]) - _FLOOR) * cell
    axes = {"y": rows, "x": columns}
    return xr.Dataset(
        {"height": (("time", "y", "x"), height, {"units": "m"})},
        {"time": ("time", np.array(counts) - counts[0], {"units": "ALTI files"})}
        | {name: (name, cell * np.arange(n), {"units": "m"}) for name, n in axes.items()},
        {"boundary": "periodic in x and y"},
    )


def dated(dataset: xr.Dataset, frame_days: float | None) -> xr.Dataset:
    if "time" not in dataset.coords or dataset["time"].attrs.get("units") != "ALTI files":
        return dataset
    if not frame_days:
        raise UserError(
            "ALTI files carry no time. Give the days from one to the next: data.frame_days=41.1 "
            "to train or evaluate, or frame_days=41.1 to predict."
        )
    since = pd.to_timedelta(dataset["time"].values * frame_days, "D").round("s")
    return dataset.assign_coords(time=pd.Timestamp("2000-01-01") + since)


def _read(path: Path) -> np.ndarray:
    try:
        return np.loadtxt(path, np.int32, ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        cause = str(error).partition(";")[0]
        raise UserError(f"{path} is no table of whole numbers ({cause}). Remove it.") from None
