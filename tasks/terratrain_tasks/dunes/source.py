"""From whatever the user named to fields: sequences of height maps on one grid."""

import math
import re
from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from terratrain.data.axes import map_dimensions, time_dimension, variable_along_time
from terratrain.data.paths import NETCDF, RASTERS, local_paths
from terratrain.data.source import open_source
from terratrain.data.timeline import to_dates, within
from terratrain.errors import UserError
from terratrain_tasks.dunes import rescal
from terratrain_tasks.dunes.field import Field
from terratrain_tasks.dunes.heights import metres_in
from terratrain_tasks.dunes.settings import DuneData

_METRES_A_DEGREE = 111_195


def open_heights(source: Any, data: DuneData) -> xr.Dataset:
    files = _files(source)
    if tiffs := [file for file in files if file.suffix.lower() in RASTERS]:
        from terratrain_tasks.dunes.surveys import open_surveys

        return open_surveys(tiffs)
    if frames := [file for file in files if rescal.NAME.fullmatch(file.name)]:
        return rescal.open_alti(frames, data)
    if not files and isinstance(source, str | Path) and Path(source).is_dir():
        raise UserError(f"{source} is empty. Name the folder of the GeoTIFF or ALTI files.")
    return open_source(source)


def _files(source: Any) -> list[Path]:
    if not isinstance(source, str | Path) or "://" in str(source):
        return []
    paths = local_paths(str(source))
    files = (file for path in paths for file in (path.iterdir() if path.is_dir() else [path]))
    return [file for file in files if not file.name.startswith(".")]


def all_sources(data: DuneData) -> list["Source"]:
    """Files whose dates overlap are separate runs, and not parts of one."""
    names = [file for file in _files(data.source) if file.suffix in NETCDF]
    parts = [open_source(name) for name in sorted(names)]
    spans = sorted(_span(part) for part in parts)
    if len(parts) > 1 and not any(after[0] <= before[1] for before, after in pairwise(spans)):
        parts = []
    return [Source(part, data) for part in parts or [open_heights(data.source, data)]]


def _span(dataset: xr.Dataset) -> tuple[str, str]:
    time = time_dimension(dataset)
    dates = [date.isoformat() for date in to_dates(dataset[time])] if time else [""]
    return min(dates), max(dates)


class Source:
    """A dataset's heights. Each place along any further dimension is a field of its own."""

    def __init__(self, dataset: xr.Dataset, data: DuneData) -> None:
        self.dataset, self.data = rescal.dated(dataset, data.frame_days), data
        self.name = data.target or "height"
        try:
            self.height = variable_along_time(self.dataset, self.name)
        except UserError as error:
            raise UserError(f"{error} data.target names the heights in training.") from None
        self.time = str(time_dimension(self.height))
        self.y, self.x = map_dimensions(self.height)
        self.others = [str(d) for d in self.height.dims if d not in (self.time, self.y, self.x)]
        self.metres = _metres(self.height)
        self.cell = np.array([self._cell_size(self.y), self._cell_size(self.x)])
        self.wraps = self._wraps()
        dates = to_dates(self.height[self.time])
        if not dates:
            raise UserError("The data has no frames. Check how it was cut.")
        days = np.array([(date - dates[0]) / timedelta(days=1) for date in dates])
        order = np.argsort(days)
        self.frames = order[within(dates, data.period)[order]] if data.period else order
        self.days = days[self.frames] - days[self.frames[0]]
        if (twins := np.diff(self.days) == 0).any():
            date = dates[self.frames[twins.argmax()]]
            raise UserError(f"Two frames are dated {date.isoformat()}. Drop one of them.")

    @property
    def is_synthetic(self) -> bool:
        return bool(self.dataset.attrs.get("synthetic"))

    @property
    def places(self) -> tuple[int, ...]:
        return tuple(self.height.sizes[dim] for dim in self.others)

    def fields(self) -> Iterator[Field]:
        return map(self.field, range(math.prod(self.places)))

    def field(self, number: int) -> Field:
        index = np.unravel_index(number, self.places)
        place, ground = dict(zip(self.others, index, strict=True)), None
        if "ground" in self.dataset and self.data.ground == "auto":
            known = self.dataset["ground"].isel(place, missing_dims="ignore")
            if set(known.dims) != {self.y, self.x}:
                raise UserError("`ground` must be one map. Drop it, or set data.ground.")
            ground = known.variable, _metres(known)
        height, dims = self.height.variable.isel(place), (self.time, self.y, self.x)
        return Field(
            height,
            self.days,
            self.cell,
            self.wraps,
            self.data,
            dims,
            self.frames,
            self.metres,
            ground,
        )

    def _cell_size(self, dim: str) -> float:
        if self.height.sizes[dim] < 8:
            raise UserError(f"{dim!r} has {self.height.sizes[dim]} cells. Give at least 8.")
        if dim not in self.height.coords:
            if not self.data.cell_size:
                raise UserError(f"{dim!r} has no coordinate. Give one, or data.cell_size=METRES.")
            return self.data.cell_size
        axis = self.height[dim]
        centres = axis.values.astype(float)
        step = (centres[-1] - centres[0]) / (len(centres) - 1)
        slack = abs(step) / 4 + np.spacing(np.abs(axis.values).max())
        if not step or np.abs(centres - centres[0] - step * np.arange(len(centres))).max() > slack:
            raise UserError(f"The steps along {dim!r} are uneven. Resample to a regular grid.")
        if not str(axis.attrs.get("units", dim)).lower().startswith(("degree", "lat", "lon")):
            return abs(step) * _metres(axis)
        latitude = np.radians(self.height[self.y].values.mean())
        return abs(step) * _METRES_A_DEGREE * (np.cos(latitude) if dim == self.x else 1)

    def _wraps(self) -> tuple[bool, bool]:
        """From such as "periodic", "periodic in x, open in y" or "open (not periodic)"."""
        text = str(self.height.attrs.get("boundary", self.dataset.attrs.get("boundary", "")))
        axes: set[str] = set()
        for clause in re.split(r"[,;]| and (?=open|closed|no|periodic)", text.lower()):
            if re.search(r"\bperiodic", clause) and not re.search(r"\b(not|non|no)\b", clause):
                axes |= set(re.findall(r"\b[xy]\b", clause)) or {"x", "y"}
        return "y" in axes, "x" in axes


def _metres(variable: xr.DataArray) -> float:
    return metres_in(variable.attrs.get("units"), variable.name)
