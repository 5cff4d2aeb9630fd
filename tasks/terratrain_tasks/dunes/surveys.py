"""Dated GeoTIFF surveys as one lazy dataset, on the newest survey's grid."""

import os
import re
import statistics
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
import rasterio
import rioxarray
import xarray as xr
from rasterio.coords import disjoint_bounds
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform_bounds

from terratrain.errors import UserError
from terratrain_tasks.dunes.heights import metres_in, real_range

_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)(?:[T_-]?(\d\d)(\d\d)|(?!\d))")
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
    for year, _, *rest in _DATE.findall(path.stem):
        for fields in (rest, rest[:2]):
            with suppress(ValueError):
                return datetime(int(year), *map(int, fields))  # type: ignore[arg-type]
    raise UserError(f"{path.name} has no date in its name. Rename it as in site_2024-06-01.tif.")


def _on_grid(path: Path, newest: rasterio.DatasetReader) -> xr.DataArray:
    """In the newest survey's unit of height."""
    with rasterio.open(path) as survey:
        _check_aligns(survey, newest)
        unit = metres_in(survey.units[0] or newest.units[0], path.name)
        scale, offset = unit * survey.scales[0], unit * survey.offsets[0]
        sample = _sample(survey)
        low, high = real_range(sample * scale + offset)
        grid = {name: getattr(newest, name) for name in ("crs", "transform", "width", "height")}
        source = survey
        if any(getattr(survey, name) != value for name, value in grid.items()):
            # Without a projection, any will do, so long as both sides have the same.
            anywhere = {} if newest.crs else {"crs": "EPSG:3857", "src_crs": "EPSG:3857"}
            fills = sample[(sample * scale + offset <= low) | (sample * scale + offset >= high)]
            fill = statistics.mode(fills) if survey.nodata is None and len(fills) else survey.nodata
            options = {"src_nodata": fill, "nodata": np.nan, "dtype": "float32"}
            # A second fill value must not be blended into its neighbours.
            blend = "nearest" if (fills != fill).any() else "bilinear"
            source = WarpedVRT(survey, resampling=Resampling[blend], **grid | anywhere | options)
        frame = rioxarray.open_rasterio(source, chunks=_CHUNK, lock=False, cache=False, masked=True)
        assert isinstance(frame, xr.DataArray)
        metres = frame.isel(band=0, drop=True).astype(np.float32) * scale + offset
        heights = metres.where((metres > low) & (metres < high)) / metres_in(
            newest.units[0], path.name
        )
        return heights.drop_attrs(deep=False).assign_attrs(units=newest.units[0])


def _check_aligns(survey: rasterio.DatasetReader, newest: rasterio.DatasetReader) -> None:
    names = f"{Path(survey.name).name} and {Path(newest.name).name}"
    if survey.count > 1 + (survey.colorinterp[-1].name == "alpha"):
        raise UserError(f"{survey.name} has {survey.count} bands. Give one band of heights a date.")
    if not newest.transform.is_rectilinear:
        raise UserError(f"The grid of {newest.name} is turned. Make it north-up with gdalwarp.")
    bounds = survey.bounds
    if survey.crs != newest.crs:
        if not all(c and (c.is_projected or c.is_geographic) for c in (survey.crs, newest.crs)):
            raise UserError(
                f"The projections of {names} cannot be aligned: one is missing, or local. "
                "Assign it with gdal_edit -a_srs."
            )
        bounds = transform_bounds(survey.crs, newest.crs, *bounds)
    if not np.isfinite(bounds).all() or disjoint_bounds(_upright(bounds), _upright(newest.bounds)):
        raise UserError(f"{names} do not overlap. Check their projections, or drop one.")


def _upright(bounds: Sequence[float]) -> tuple[float, ...]:
    return tuple(np.sort(np.reshape(bounds, (2, 2)), axis=0).ravel())


def _sample(survey: rasterio.DatasetReader) -> np.ndarray:
    """Some rows as they are stored, with NaN for the gaps that the file declares."""
    rows = np.unique(np.linspace(0, survey.height - 1, 64).astype(int))
    strips = [survey.read(1, window=((r, r + 1), (0, survey.width)), masked=True) for r in rows]
    return np.ma.concatenate(strips).astype(float).filled(np.nan)
