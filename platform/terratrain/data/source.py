"""The one reader: NetCDF, Zarr, GeoTIFF or tables, as a file, a folder, a glob or a URL."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from terratrain.console import warn
from terratrain.data.combine import combine
from terratrain.data.decode import as_series, decode
from terratrain.data.paths import RASTERS, TABLES, downloaded, files_of, is_zarr, suffix_of
from terratrain.data.sites import open_sites
from terratrain.errors import UserError, is_disk_full
from terratrain.files import without_credentials

_AS_STORED: dict[str, Any] = {"chunks": None, "cache": False, "decode_cf": False}


def open_source(
    source: str | Path | bytes | xr.Dataset | xr.DataArray | pd.DataFrame | None,
    along_time: bool = True,
) -> xr.Dataset:
    """Open lazily: no values are read but the coordinates. Closing the result closes its files.

    `along_time` makes the dates a dimension's index. Turn it off for events or other records.
    """
    if source is None:
        raise UserError("No data was named. Add data.source=FILE (NetCDF, Zarr, GeoTIFF or CSV).")
    if isinstance(source, pd.DataFrame):
        return open_sites([source])
    if isinstance(source, xr.DataArray):
        if source.name is None:
            raise UserError("The DataArray has no name. Give it its variable's with .rename(NAME).")
        source = source.to_dataset()
    if isinstance(source, xr.Dataset):
        return as_series(source) if along_time else source
    try:
        with warnings.catch_warnings(action="ignore"):
            return _open_files(
                [source] if isinstance(source, bytes) else files_of(source), along_time
            )
    except UserError:
        raise
    except Exception as error:  # each backend and file system has error types of its own
        if is_disk_full(error):
            raise
        cause = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        name = "the bytes" if isinstance(source, bytes) else source
        raise UserError(
            without_credentials(f"Cannot open {name} ({cause}). ")
            + "Give NetCDF or Zarr that follows the CF conventions, GeoTIFF or CSV."
        ) from None


def _open_files(names: Sequence[Any], along_time: bool) -> xr.Dataset:
    suffixes = ["" if isinstance(name, bytes) else suffix_of(name) for name in names]
    if suffixes[0] in TABLES:
        return open_sites(names)
    parts, rasters = {}, []
    with ExitStack() as files:
        for name, suffix in zip(names, suffixes, strict=True):
            if suffix in RASTERS:
                rasters.append(downloaded(name))
            else:
                part = decode(files.enter_context(_stored(name)))
                if not part.variables:
                    raise ValueError("its root group has no variables, and others are not read")
                label = "" if isinstance(name, bytes) else without_credentials(name)
                parts[label] = as_series(part) if along_time else part
        if rasters:
            from terratrain.data.rasters import open_rasters

            parts[str(rasters[0])] = open_rasters(rasters)
        dataset = combine(parts) if len(parts) > 1 else parts.popitem()[1]
        dataset.set_close(None)
        dataset.set_close(files.pop_all().close)
    return dataset


def _stored(name: str | bytes) -> xr.Dataset:
    if isinstance(name, bytes):
        return xr.open_dataset(name, engine="netcdf4", **_AS_STORED)
    if not is_zarr(name):
        return xr.open_dataset(downloaded(name), engine="netcdf4", **_AS_STORED)
    store = xr.backends.ZarrStore.open_group(name, mode="r", consolidated=None)
    stored = xr.open_dataset(store, **_AS_STORED)
    for key, variable in stored.variables.items():
        array = store.members[key]
        if variable.dtype.kind not in "fiu" or array.fill_value != 0:
            continue
        # Zarr 2 has one value for unwritten chunks and for gaps, and its default is 0.
        if variable.attrs.get("_FillValue") == 0:
            if array.metadata.zarr_format == 3 or "scale_factor" in variable.attrs:
                continue
            del variable.attrs["_FillValue"]
        if variable.ndim > 1 and "://" not in name:
            _report_absent_chunks(str(key), array)
    return stored


def _report_absent_chunks(name: str, array: Any) -> None:
    """Zarr leaves out chunks that are all 0, so they cannot be told from ones never written."""
    if absent := array.nchunks - array.nchunks_initialized:
        warn(
            f"{absent:,} of the {array.nchunks:,} chunks of {name!r} are not in the store, and "
            "read as 0. If they are gaps, write it with a fill value of NaN."
        )
