"""`terratrain inspect`: how a file is understood."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from terratrain.console import warn
from terratrain.data.axes import (
    find_coordinate,
    series_variables,
    static_variables,
    time_dimension,
    under_names,
    variable_along_time,
    wrap_longitude,
)
from terratrain.data.cadence import Composite, describe_length
from terratrain.data.cube import BLOCK_BYTES, Cube
from terratrain.data.dates import calendar_of
from terratrain.data.gaps import USUAL_FILLS, is_valid
from terratrain.data.source import open_source
from terratrain.data.timeline import to_dates
from terratrain.errors import UserError


def inspect(source: str | Path, variable: str | None = None) -> dict[str, Any]:
    with open_source(source) as dataset:
        return _describe(under_names(dataset, [variable]), variable)


def _describe(dataset: xr.Dataset, variable: str | None) -> dict[str, Any]:
    variables = series_variables(dataset)
    data = variable_along_time(dataset, variable or variables[0])
    time = str(time_dimension(data))
    if not (dates := sorted(to_dates(data[time]))):
        raise UserError(f"{data.name!r} has no time steps. Check how the file was written.")
    lat, lon = (find_coordinate(dataset, kind, data) for kind in ("latitude", "longitude"))
    horizontal = set(data.dims) - {time} if lat is None or lon is None else {*lat.dims, *lon.dims}
    locations, mean = _valid_values(data.reset_coords(drop=True), horizontal)
    return {
        "variable": data.name,
        "units": data.attrs.get("units"),
        "variables": variables,
        "static": static_variables(dataset, data.dims),
        "dimensions": dict(data.sizes),
        "steps": len(dates),
        "step": _describe_step(dataset, str(data.name)),
        "first": dates[0].isoformat(),
        "last": dates[-1].isoformat(),
        "calendar": calendar_of(data[time]),
        "locations": locations,
        "lat_range": None if lat is None else _range(lat),
        "lon_range": None if lon is None else _range(wrap_longitude(lon.astype(float))),
        "mean": mean,
    }


def _range(degrees: xr.DataArray) -> list[float]:
    return [float(degrees.min()), float(degrees.max())]


def _describe_step(dataset: xr.Dataset, variable: str) -> str:
    try:
        cadence = Cube(dataset, [variable]).timeline.cadence
    except UserError as error:
        return str(error)
    restarts = ", starting again each 1 January" if isinstance(cadence, Composite) else ""
    return describe_length(cadence.length) + restarts


def _valid_values(data: xr.DataArray, horizontal: set) -> tuple[int, float | None]:
    """The number of locations with any valid value, and the mean of those values."""
    import dask

    stored_as = data.variable
    if data.chunks is None:
        with dask.config.set({"array.chunk-size": BLOCK_BYTES}):
            stored = data.encoding.get("preferred_chunks", {})
            data = data.chunk(stored or "auto").chunk("auto")
    valid = is_valid(data, stored_as)
    total, count, locations, *ends = dask.compute(
        data.where(valid).sum(dtype=np.float64).data,
        valid.sum().data,
        valid.any(set(data.dims) - horizontal).sum().data,
        *(end(data.where(valid, 0)).data for end in (np.min, np.max)),
    )
    for fill in np.intersect1d(np.array(ends, "f4"), USUAL_FILLS):
        warn(f"{fill:g} counts as a value here, and looks like a fill that is not declared.")
    return int(locations), float(total) / int(count) if count else None
