"""Open what the user named: a NetCDF file or Zarr store, a glob of them, or a URL."""

import glob
import warnings
from pathlib import Path
from typing import Any

import fsspec
import xarray as xr

from terratrain.data.combine import combine
from terratrain.environment import folder_in_home
from terratrain.errors import UserError, is_disk_full
from terratrain.files import atomic, digest, without_credentials


def open_source(source: str | Path | xr.Dataset | xr.DataArray | None) -> xr.Dataset:
    """Open lazily: no values are read but the coordinates. Data that is open passes through."""
    if source is None:
        raise UserError("No data was named. Add data.source=FILE (NetCDF or Zarr).")
    if isinstance(source, xr.Dataset):
        return source
    if isinstance(source, xr.DataArray):
        if source.name is None:
            raise UserError("The DataArray has no name. Give it its variable's with .rename(NAME).")
        return source.to_dataset()
    source = str(source)
    try:
        with warnings.catch_warnings(action="ignore"):
            names = [source] if "://" in source else [str(path) for path in local_paths(source)]
            parts = {name: _open(name) for name in names}
            return combine(parts) if len(parts) > 1 else parts[names[0]]
    except UserError:
        raise
    except Exception as error:  # each backend and file system has error types of its own
        if is_disk_full(error):
            raise
        cause = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        raise UserError(
            without_credentials(f"Cannot open {source} ({cause}). ")
            + "Give a NetCDF file or Zarr store that follows the CF conventions."
        ) from None


def _is_zarr(name: str) -> bool:
    return name.partition("?")[0].rstrip("/").endswith(".zarr") or Path(name).is_dir()


def _open(name: str) -> xr.Dataset:
    options: dict[str, Any] = {"chunks": None, "cache": False, "decode_timedelta": False}
    if _is_zarr(name):
        return xr.open_dataset(name, engine="zarr", decode_coords="all", **options)
    path = _download(name) if "://" in name else name
    return xr.open_dataset(path, engine="netcdf4", decode_coords="all", **options)


def _download(url: str) -> Path:
    path = folder_in_home("downloads") / f"{digest([url, source_signature(url)])}.nc"
    if not path.exists():
        files, remote = fsspec.url_to_fs(url)
        with atomic(path) as draft:
            files.get_file(remote, str(draft))
    return path


def local_paths(source: str) -> list[Path]:
    path = Path(source).expanduser()
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if not matches:
        raise UserError(f"{source} does not exist. Check the path.")
    return matches


def source_signature(source: str) -> Any:
    """Something cheap that changes when the source does."""
    if "://" in source:
        # A remote store can have millions of chunks and no listing; its plan's facts stand in.
        files, path = fsspec.url_to_fs(source)
        return None if _is_zarr(source) else files.info(path)
    stats = (
        (str(file), file.stat())
        for path in local_paths(source)
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
    )
    return digest([(name, stat.st_size, stat.st_ctime_ns) for name, stat in stats])
