"""From what the user named, a path, folder, glob or URL, to its files."""

import glob
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from terratrain.environment import folder_in_home
from terratrain.errors import UserError
from terratrain.files import atomic, digest, without_credentials

NETCDF = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")
RASTERS = (".tif", ".tiff")
TABLES = (".csv", ".tsv", ".txt", ".dat", ".tab")
_STORE_MARKS = ("zarr.json", ".zgroup", ".zmetadata")


def suffix_of(name: str | Path) -> str:
    path = str(name).partition("?")[0] if "://" in str(name) else name
    return PurePosixPath(path).suffix.lower()


def is_store(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in _STORE_MARKS)


def is_zarr(name: str | Path) -> bool:
    return suffix_of(name) == ".zarr" or ("://" not in str(name) and is_store(Path(name)))


def local_paths(source: str) -> list[Path]:
    path = Path(source).expanduser()
    found = [path] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    if not found:
        raise UserError(f"{source} does not exist. Check the path.")
    return sorted(map(Path, found))


def files_of(source: str | Path) -> list[str]:
    """Among several files, side files such as checksums and notes are passed over."""
    source = str(source)
    if "://" not in source:
        names = [str(file) for path in local_paths(source) for file in _inside(path)]
    elif "*" in source and not source.startswith("http"):
        files, pattern = fsspec.url_to_fs(source)
        names = [files.unstrip_protocol(name) for name in files.glob(pattern)]
    else:
        return [source]
    if not names:
        raise UserError(f"{without_credentials(source)} holds no files. Check the path.")
    cubes = [name for name in names if suffix_of(name) in NETCDF + RASTERS or is_zarr(name)]
    tables = ([name for name in names if suffix_of(name) == suffix] for suffix in TABLES)
    return sorted(set(cubes or next(filter(None, tables), names)))


def _inside(path: Path) -> list[Path]:
    """A folder's files or, where it has only folders, as one for each year, theirs."""
    if not path.is_dir() or is_zarr(path):
        return [path]
    inside = [file for file in path.iterdir() if not file.name.startswith(".")]
    own = [file for file in inside if file.is_file() or is_zarr(file)]
    return own or [file for folder in inside if folder.is_dir() for file in _inside(folder)]


def downloaded(name: str) -> Path:
    """A file on this machine, under its own name, which may hold its date."""
    if "://" not in name:
        return Path(name)
    files, remote = fsspec.url_to_fs(name)
    folder = folder_in_home("downloads") / digest([name, files.info(remote)])
    path = folder / (PurePosixPath(remote.partition("?")[0]).name or "download")
    if not path.exists():
        folder.mkdir(exist_ok=True)
        with atomic(path) as draft:
            files.get_file(remote, str(draft))
    return path


def source_signature(source: str) -> Any:
    """Something cheap that changes when the source does."""
    if "://" in source:
        # A remote store can have millions of chunks and no listing; its plan's facts stand in.
        remote = (fsspec.url_to_fs(name) for name in files_of(source) if not is_zarr(name))
        return [files.info(path) for files, path in remote]
    stats = (
        (str(file), file.stat())
        for path in local_paths(source)
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
    )
    return digest([(name, stat.st_size, stat.st_ctime_ns) for name, stat in stats])
