"""GeoTIFFs as one lazy dataset: a band for each date, a file for each date, or both."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import rasterio
import rioxarray  # noqa: F401  (registers the .rio accessor)
import xarray as xr
from rasterio.coords import disjoint_bounds
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform_bounds

from terratrain.console import warn
from terratrain.data.axes import NAMED_AFTER_FILES
from terratrain.data.dates import date_in, decode_dates
from terratrain.errors import UserError

_CHUNK_BYTES = 16 * 2**20, 512 * 2**20  # the usual, and the most


@dataclass
class Band:
    path: Path
    number: int
    date: datetime | None
    words: list[str]  # of its description, or else of its file's name
    is_described: bool
    units: str | None
    warp: dict[str, Any] | None  # to the common grid, where its own is another


def open_rasters(paths: Sequence[Path]) -> xr.Dataset:
    """On the grid of the newest file. Bands without a date are static maps."""
    newest = max(paths, key=lambda path: date_in(path.stem)[0] or datetime.min)
    with rasterio.open(newest) as grid:
        bands = [band for path in paths for band in _bands(path, grid)]
        groups = list(_by_variable(bands))
        variables = {name: _stacked(name, some, grid) for name, some in groups}
        dataset = _on_axes(xr.Dataset(variables), grid)
    if len(variables) < len(groups):
        raise UserError("Rasters with and without dates share a name. Rename the undated one.")
    dataset.encoding[NAMED_AFTER_FILES] = [
        name for name, some in groups if not some[0].is_described
    ]
    if moved := {band.path for band in bands if band.warp}:
        warn(f"{len(moved)} of the files are resampled to the grid of {newest.name}.")
    return dataset


def _on_axes(dataset: xr.Dataset, grid: rasterio.DatasetReader) -> xr.Dataset:
    """With the centres and the projection of a raster's cells."""
    x = grid.transform.c + grid.transform.a * (np.arange(grid.width) + 0.5)
    y = grid.transform.f + grid.transform.e * (np.arange(grid.height) + 0.5)
    dataset = dataset.assign_coords(y=y, x=x)
    return dataset.rio.write_crs(grid.crs).rio.write_coordinate_system() if grid.crs else dataset


def _bands(path: Path, grid: rasterio.DatasetReader) -> Iterator[Band]:
    with rasterio.open(path) as file:
        warp, (file_date, file_text) = warp_to(file, grid), date_in(path.stem)
        numbers = [n for n in file.indexes if file.colorinterp[n - 1].name != "alpha"]
        descriptions, units = file.descriptions, file.units
        for number, tagged in zip(numbers, _tagged_dates(file, numbers), strict=True):
            date, text = date_in(descriptions[number - 1] or "")
            words = _words(re.sub(r"^(band|layer|lyr)[ _.]?\d*$", "", text, flags=re.I))
            if not (date or tagged or words) and len(numbers) > 1:
                raise UserError(
                    f"The {len(numbers)} bands of {path.name} have no dates and no names. Describe "
                    "each as 2020-06-15 or as its variable, or give a file for each date."
                )
            named, unit = (
                words or _words(file_text),
                units[number - 1] or file.tags(number).get("units"),
            )
            yield Band(path, number, date or tagged or file_date, named, bool(words), unit, warp)


def _tagged_dates(file: rasterio.DatasetReader, numbers: list[int]) -> list[datetime | None]:
    """As GDAL notes them when it converts NetCDF, or as a band's `time` or `date`."""
    tags = [{key.lower(): text for key, text in file.tags(n).items()} for n in numbers]
    counts, units = [band.get("netcdf_dim_time") for band in tags], file.tags().get("time#units")
    if units and all(counts):
        time = (
            "time",
            np.array(counts, float),
            {"units": units, "calendar": file.tags().get("time#calendar", "standard")},
        )
        stamps = decode_dates(xr.Dataset({"time": time})).indexes["time"]
        return [datetime.fromisoformat(stamp.isoformat()) for stamp in stamps]
    return [date_in(band.get("time") or band.get("date") or "")[0] for band in tags]


def _words(text: str) -> list[str]:
    """Less numbers that only count or stamp the files."""
    return [word for word in re.findall(r"[^\W_]+", text) if not re.search(r"\d{5}|^\d+$", word)]


def _by_variable(bands: Sequence[Band]) -> Iterator[tuple[str, list[Band]]]:
    """Words with digits, as in S2A and B04, tell variables apart only where dates repeat."""
    groups = defaultdict(list)
    for band in bands:
        groups[bool(band.date), *filter(str.isalpha, band.words)].append(band)
    for group in groups.values():
        repeats = len({band.date for band in group}) < len(group)
        variables = defaultdict(list)
        for band in group:
            variables[tuple(band.words) if repeats else ()].append(band)
        for some in variables.values():
            shared = [word for word in some[0].words if all(word in band.words for band in some)]
            name = "value" if shared in ([], ["x"], ["y"], ["time"]) else "_".join(shared)
            yield name, sorted(some, key=lambda band: band.date or 0)


def _stacked(name: str, bands: list[Band], grid: rasterio.DatasetReader) -> xr.DataArray:
    for one, other in pairwise(bands):
        if one.date == other.date and one.path == other.path:
            raise UserError(
                f"Bands {one.number} and {other.number} of {one.path.name} have no dates that "
                "tell them apart. Describe each with its own, year first, as 2020-06-15."
            )
        if one.date == other.date:
            raise UserError(
                f"{one.path.name} and {other.path.name} hold {name!r} for one date, {one.date}. "
                "Drop one, or merge them with gdal_merge."
            )
        if one.units != other.units and one.units and other.units:
            raise UserError(f"The units differ between {one.path.name} and {other.path.name}.")
    shape, runs = (len(bands), *grid.shape), groupby(bands, lambda band: band.path)
    by_file = tuple(len(list(run)) for _, run in runs)
    stored = (max(by_file), *grid.block_shapes[0])
    limit = int(np.clip(4 * np.prod(stored), *_CHUNK_BYTES))  # so that a block is decoded once
    chunks = dask.array.core.normalize_chunks(
        (by_file, "auto", "auto"), shape, limit, np.float32, stored
    )
    values = dask.array.from_array(
        _Stack(bands, shape), chunks, name=False, meta=np.empty((0, 0, 0), "f4")
    )
    attributes = {"units": bands[0].units} if bands[0].units else {}
    if not bands[0].date:
        return xr.DataArray(values[0], dims=("y", "x"), attrs=attributes)
    dates = np.array([band.date for band in bands], "M8[s]")
    return xr.DataArray(values, {"time": dates}, ("time", "y", "x"), attrs=attributes)


@dataclass
class _Stack:
    """Opens a file for each read, so that it keeps none open and can go to another process."""

    bands: list[Band]
    shape: tuple[int, ...]
    ndim, dtype = 3, np.dtype(np.float32)

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        steps, rows, columns = (np.arange(n)[k] for n, k in zip(self.shape, key, strict=True))
        values = np.empty((steps.size, rows.size, columns.size), np.float32)
        if values.size:
            window = (rows.min(), rows.max() + 1), (columns.min(), columns.max() + 1)
            runs = groupby((self.bands[step] for step in steps.ravel()), lambda band: band.path)
            maps = np.concatenate([_read(list(run), window) for _, run in runs])
            values[:] = maps[:, rows.ravel() - rows.min()][..., columns.ravel() - columns.min()]
        return values.reshape(steps.shape + rows.shape + columns.shape)


def _read(bands: list[Band], window: Any) -> np.ndarray:
    numbers, warp = [band.number for band in bands], bands[0].warp
    with rasterio.open(bands[0].path) as file:
        source = WarpedVRT(file, **warp, nodata=np.nan, dtype="float32") if warp else file
        stored = source.read(numbers, window=window)
        scale, offset = np.array([file.scales, file.offsets])[
            :, np.subtract(numbers, 1), None, None
        ]
        # Far quicker than GDAL's masks, which read each band of a stack again.
        gaps = stored == (np.nan if source.nodata is None else source.nodata)
        if rasterio.enums.MaskFlags.per_dataset in source.mask_flag_enums[0]:
            gaps |= source.read_masks(1, window=window) == 0
    return np.where(gaps, np.nan, stored * scale + offset).astype(np.float32)


def warp_to(file: rasterio.DatasetReader, grid: rasterio.DatasetReader) -> dict[str, Any] | None:
    """WarpedVRT's options to bring a raster onto another's grid, or None if it lies on it."""
    names = f"{Path(file.name).name} and {Path(grid.name).name}"
    if grid.transform.b or grid.transform.d:
        raise UserError(f"The grid of {grid.name} is turned. Make it north-up with gdalwarp.")
    wanted = {name: getattr(grid, name) for name in ("crs", "transform", "width", "height")}
    if all(getattr(file, name) == value for name, value in wanted.items()):
        return None
    bounds = file.bounds
    if file.crs != grid.crs:
        if not all(c and (c.is_projected or c.is_geographic) for c in (file.crs, grid.crs)):
            raise UserError(
                f"The projections of {names} cannot be aligned: one is missing, or local. "
                "Assign it with gdal_edit -a_srs."
            )
        bounds = transform_bounds(file.crs, grid.crs, *bounds)
    if not np.isfinite(bounds).all() or disjoint_bounds(_upright(bounds), _upright(grid.bounds)):
        raise UserError(f"{names} do not overlap. Check their projections, or drop one.")
    # Without a projection, any will do, so long as both sides have the same.
    return wanted | ({} if grid.crs else {"crs": "EPSG:3857", "src_crs": "EPSG:3857"})


def _upright(bounds: Sequence[float]) -> tuple[float, ...]:
    return tuple(np.sort(np.reshape(bounds, (2, 2)), axis=0).ravel())
