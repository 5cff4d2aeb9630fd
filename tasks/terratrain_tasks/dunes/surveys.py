"""Dated GeoTIFF surveys as one lazy dataset, on the newest survey's grid."""

import os
import statistics
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import rasterio
import rioxarray
import xarray as xr
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

from terratrain.data.dates import date_in
from terratrain.data.rasters import warp_to
from terratrain.errors import UserError
from terratrain_tasks.dunes.heights import metres_in, real_range

_CHUNK = 1024


def open_surveys(paths: Sequence[Path]) -> xr.Dataset:
    os.environ.setdefault("GDAL_CACHEMAX", "256")  # megabytes, in place of a share of the machine
    by_date: dict[datetime, Path] = {}
    for path in paths:
        if (twin := by_date.setdefault(_date(path), path)) != path:
            raise UserError(f"{twin.name} and {path.name} have one date. Merge them, or drop one.")
    dates = sorted(by_date)
    try:
        with rasterio.open(by_date[dates[-1]]) as newest:
            frames = [_on_grid(by_date[date], newest) for date in dates]
    except rasterio.RasterioIOError as error:
        raise UserError(f"Cannot read a survey: {error} Replace it, or drop it.") from None
    height = xr.concat(frames, "time", join="override", coords="minimal", compat="override")
    height.attrs = {"units": frames[-1].attrs.get("units") or "m", "grid_mapping": "spatial_ref"}
    crs = frames[-1].rio.crs
    units = "degrees" if crs and crs.is_geographic else crs.linear_units if crs else "m"
    for axis in "xy":
        height[axis].attrs = {"units": units, "axis": axis.upper()}
    return height.assign_coords(time=dates).drop_encoding().to_dataset(name="height")


def _date(path: Path) -> datetime:
    if date := date_in(path.stem)[0]:
        return date
    raise UserError(f"{path.name} has no date in its name. Rename it as in site_2024-06-01.tif.")


def _on_grid(path: Path, newest: rasterio.DatasetReader) -> xr.DataArray:
    """In the newest survey's unit of height."""
    with rasterio.open(path) as survey:
        if survey.count > 1 + (survey.colorinterp[-1].name == "alpha"):
            raise UserError(f"{path} has {survey.count} bands. Give one band of heights a date.")
        unit = metres_in(survey.units[0] or newest.units[0], path.name)
        scale, offset = unit * survey.scales[0], unit * survey.offsets[0]
        sample = _sample(survey)
        low, high = real_range(sample * scale + offset)
        source = survey
        if warp := warp_to(survey, newest):
            fills = sample[(sample * scale + offset <= low) | (sample * scale + offset >= high)]
            fill = statistics.mode(fills) if survey.nodata is None and len(fills) else survey.nodata
            options = {"src_nodata": fill, "nodata": np.nan, "dtype": "float32"}
            # A second fill value must not be blended into its neighbours.
            blend = "nearest" if (fills != fill).any() else "bilinear"
            source = WarpedVRT(survey, resampling=Resampling[blend], **warp | options)
        frame = rioxarray.open_rasterio(source, chunks=_CHUNK, lock=False, cache=False, masked=True)
        assert isinstance(frame, xr.DataArray)
        metres = frame.isel(band=0, drop=True).astype(np.float32) * scale + offset
        heights = metres.where((metres > low) & (metres < high)) / metres_in(
            newest.units[0], path.name
        )
        return heights.drop_attrs(deep=False).assign_attrs(units=newest.units[0])


def _sample(survey: rasterio.DatasetReader) -> np.ndarray:
    """Some rows as they are stored, with NaN for the gaps that the file declares."""
    rows = np.unique(np.linspace(0, survey.height - 1, 64).astype(int))
    strips = [survey.read(1, window=((r, r + 1), (0, survey.width)), masked=True) for r in rows]
    return np.ma.concatenate(strips).astype(float).filled(np.nan)
