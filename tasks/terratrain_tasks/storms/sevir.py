"""SEVIR's files as one lazy xarray.Dataset: each sensor is (id, lead, y, x), in physical units."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fsspec
import h5py
import numpy as np
import pandas as pd
import xarray as xr
from fsspec.implementations.local import LocalFileSystem
from xarray.backends import BackendArray
from xarray.core import indexing

from terratrain.data.paths import NETCDF, RASTERS, is_zarr, suffix_of
from terratrain.errors import UserError, unknown
from terratrain.files import digest, without_credentials
from terratrain_tasks.storms.catalog import SENSORS, read_catalog
from terratrain_tasks.storms.split import in_period

CATALOG = "CATALOG.csv"
UNITS = {"ir069": "degC", "ir107": "degC", "vil": "kg m-2", "vis": "1"}
SCALES = {"ir069": 1e-2, "ir107": 1e-2, "vis": 1e-4}
VIL_MISSING = 255
_POSSIBLE = {"ir069": (-130, 80), "ir107": (-130, 80), "vis": (-0.1, 2)}
_NOMINAL_OFFSETS = np.arange(-120, 121, 5)
_FRAME_WITHIN_MINUTES = 3
_REMOTE_BLOCK_BYTES = 2**22

_counts = np.arange(256.0)
VIL = np.select(
    [_counts <= 5, _counts <= 18, _counts < VIL_MISSING],
    [0, (_counts - 2) / 90.66, np.exp((_counts - 83.9) / 38.9)],
    np.nan,
).astype(np.float32)


def decode(sensor: str, stored: np.ndarray) -> np.ndarray:
    """In physical units, with NaN for what is missing or impossible."""
    if sensor == "vil":
        return VIL[stored]
    values, (low, high) = stored * np.float32(SCALES[sensor]), _POSSIBLE[sensor]
    return np.where((values < low) | (values > high), np.float32(np.nan), values)


def is_sevir(source: Any) -> bool:
    """Whether the source names a catalog or its folder, and not a dataset."""
    if not isinstance(source, str | Path):
        return False
    path, suffix = Path(source).expanduser(), suffix_of(source)
    if suffix in NETCDF + RASTERS or suffix == ".zarr" or is_zarr(path):
        return False
    return "://" in str(source) or suffix == ".csv" or path.is_dir()


class Folder:
    """The catalog's folder. The images are in it or, as in the public bucket, in its `data`."""

    def __init__(self, source: str) -> None:
        self.name = without_credentials(source)
        try:
            self.files, path = fsspec.url_to_fs(source)
            named = path.lower().endswith(".csv")
            self.catalog = path if named else f"{path.rstrip('/')}/{CATALOG}"
            self._content = self.files.cat_file(self.catalog)
        except Exception as error:  # each file system has error types of its own
            cause = "it is absent" if isinstance(error, FileNotFoundError) else str(error)
            raise UserError(
                without_credentials(f"Cannot read the {CATALOG} of {source} ({cause}). ")
                + "Give SEVIR's folder, or a NetCDF file or Zarr store."
            ) from None

    def rows(self, sensors: Sequence[str]) -> pd.DataFrame:
        with TemporaryDirectory() as folder:
            copy = Path(folder, Path(self.catalog).name)
            copy.write_bytes(self._content)
            return read_catalog(copy, sensors)

    def find(self, file_name: str, event: str) -> str:
        root = self.catalog.rpartition("/")[0]
        for path in (f"{root}/{file_name}", f"{root}/data/{file_name}"):
            if self.files.exists(path):
                return path
        raise UserError(
            f"Event {event}: its file {file_name} is absent from {self.name}. Download it, delete "
            "its rows from the catalog, or train with a data.period or data.sensors without it."
        )

    def state(self, path: str) -> list[Any]:
        about = self.files.info(path)
        return [about.get(key) for key in ("size", "mtime", "ETag", "LastModified")]


@contextmanager
def _opened(files: fsspec.AbstractFileSystem, path: str, event: str) -> Iterator[h5py.File]:
    try:
        with ExitStack() as stack:
            options = {"block_size": _REMOTE_BLOCK_BYTES, "cache_type": "blockcache"}
            is_local = isinstance(files, LocalFileSystem)
            file = path if is_local else stack.enter_context(files.open(path, **options))
            yield stack.enter_context(h5py.File(file, "r"))
    except (OSError, ValueError) as error:
        raise UserError(
            without_credentials(f"Event {event}: cannot read {path} ({error}). ")
            + "Download it again."
        ) from None


class Frames(BackendArray):
    """One sensor's images. An event that has none, or none at a lead, reads as NaN."""

    dtype = np.dtype(np.float32)

    def __init__(
        self,
        folder: Folder,
        sensor: str,
        rows: pd.DataFrame,
        leads: np.ndarray,
        size: tuple[int, ...],
    ) -> None:
        """`rows` are the catalog's, by id, in the order of the dataset."""
        self.files, self.sensor, self.rows, self.leads = folder.files, sensor, rows, leads
        self.shape = (len(rows), len(leads), *size)

    def __getitem__(self, key: Any) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        events, leads, ys, xs = (
            np.atleast_1d(np.arange(size)[part]) for size, part in zip(self.shape, key, strict=True)
        )
        images = np.full((len(events), len(leads), *self.shape[2:]), np.nan, np.float32)
        for path, rows in self.rows.iloc[events].reset_index().groupby("path"):
            with _opened(self.files, str(path), rows["id"].iloc[0]) as file:
                array = file[self.sensor]
                for row in rows.itertuples():
                    gaps = np.abs(row.offsets + self.leads[leads, None])
                    found = gaps.min(axis=1) <= _FRAME_WITHIN_MINUTES
                    if found.any():
                        stored = _frames(array, int(row.file_index), gaps.argmin(axis=1)[found])
                        images[row.Index, found] = decode(self.sensor, stored)
        if key[2:] != (slice(None),) * 2:
            images = images[:, :, ys][:, :, :, xs]
        return images.squeeze(tuple(axis for axis, part in enumerate(key) if np.isscalar(part)))


def _frames(array: h5py.Dataset, index: int, frames: np.ndarray) -> np.ndarray:
    """In one strided read: with time last, each read passes over the whole event."""
    first = frames.min()
    step = max(np.gcd.reduce(frames - first), 1)
    return np.moveaxis(array[index, :, :, first : frames.max() + 1 : step], -1, 0)[
        (frames - first) // step
    ]


def open_sevir(
    source: str | Path,
    sensors: Sequence[str] | None = None,
    period: tuple[int | str, int | str] | None = None,
) -> xr.Dataset:
    """Every event of the catalog, with the files checked against it. No image is read yet.

    `problem` says which events lack a sensor, or have several rows for one. Either reads as NaN.
    """
    for sensor in set(sensors or ()) - set(SENSORS):
        raise unknown("SEVIR sensor", sensor, SENSORS)
    folder = Folder(str(source))
    rows = folder.rows(sensors or SENSORS)
    rows = rows[in_period(rows.groupby("id")["time"].transform("min"), period)]
    sensors = [name for name in sensors or SENSORS if name in set(rows["sensor"])]
    events = _events(rows, sensors)
    rows = rows[~rows.duplicated(["id", "sensor"], keep=False)]
    if rows.empty:
        raise UserError(
            f"Event {events.index[0]}: its id repeats within a sensor, as does every other in "
            f"{folder.name}. Keep one row for each event and sensor."
        )
    rows["offsets"] = [_NOMINAL_OFFSETS if one is None else one for one in rows["offsets"]]
    named_by = rows.groupby("file_name")["id"].first()
    paths = {name: folder.find(str(name), event) for name, event in named_by.items()}
    rows["path"] = rows["file_name"].map(paths)
    offsets = np.concatenate([[0], *rows["offsets"]])
    leads = np.unique(-5 * np.round(offsets / 5).astype(int))
    variables, synthetic = {}, False
    for sensor, own in rows.groupby("sensor"):
        size, is_made_up = _check_files(folder, str(sensor), own)
        synthetic |= is_made_up
        frames = Frames(folder, str(sensor), own.set_index("id").reindex(events.index), leads, size)
        variables[sensor] = xr.Variable(
            ("id", "lead", f"y_{sensor}", f"x_{sensor}"),
            indexing.LazilyIndexedArray(frames),
            {"units": UNITS[str(sensor)]},
        )
    coords: dict[str, Any] = {"id": events.index.to_numpy(str), "lead": leads}
    coords |= {str(name): ("id", column.to_numpy()) for name, column in events.items()}
    attrs = {"synthetic": "true"} if synthetic else {}
    dataset = xr.Dataset({s: variables[s] for s in sensors if s in variables}, coords, attrs)
    if not Path(source).is_dir():  # the platform notices by itself what changes in a folder
        dataset.encoding["state"] = digest([folder.state(path) for path in paths.values()])
    return dataset


def _events(rows: pd.DataFrame, sensors: Sequence[str]) -> pd.DataFrame:
    """A row for each id. Nothing here depends on the order of the catalog."""
    by_id = rows.groupby("id")
    events = by_id[["time", "lat", "lon"]].min()
    counts = rows.groupby(["id", "sensor"]).size().unstack(fill_value=0)[list(sensors)]
    repeats = (counts > 1).any(axis=1)
    events["problem"] = np.select(
        [repeats, (counts == 0).any(axis=1)], ["repeated id", "lacking a sensor"], ""
    )
    for column in [name for name in ("episode", "event_type") if name in rows]:
        events[column] = rows.sort_values(column).groupby("id")[column].last()
    if "event_type" in rows:
        for event in events.index[(by_id["event_type"].nunique() > 1) & ~repeats][:1]:
            raise UserError(f"Event {event}: its rows differ in event_type. Make them agree.")
    return events


def _check_files(folder: Folder, sensor: str, rows: pd.DataFrame) -> tuple[tuple[int, ...], bool]:
    """The size of the sensor's images, and whether any of its files is synthetic."""
    size, synthetic = None, False
    for path, own in rows.groupby("path"):
        event, name = own["id"].iloc[0], own["file_name"].iloc[0]
        with _opened(folder.files, str(path), event) as file:
            array, stored_as = file.get(sensor), np.dtype("uint8" if sensor == "vil" else "int16")
            if getattr(array, "ndim", 0) != 4 or array.dtype.newbyteorder("=") != stored_as:
                raise UserError(
                    f"Event {event}: {name} has no {stored_as} array {sensor!r} of (event, y, x, "
                    "frame). Give SEVIR's own file, or other imagery as NetCDF."
                )
            shape = array.shape
            ids = _ids(file["id"][()]) if "id" in file else None
            synthetic |= "synthetic" in file.attrs
        size = size or shape[1:3]
        for row in own.itertuples():
            if problem := _disagreement(row, shape, ids, size):
                raise UserError(
                    f"Event {row.id}: {problem} ({name}, catalog row {row.Index}). Use the "
                    "catalog that came with these files."
                )
    return size or (), synthetic


def _ids(stored: np.ndarray) -> list[str]:
    return [one.decode(errors="replace").strip() for one in np.ravel(stored).astype("S")]


def _disagreement(
    row: Any, shape: tuple[int, ...], ids: list[str] | None, usual: tuple[int, ...]
) -> str | None:
    count, height, width, frames = shape
    stated = getattr(row, "size_y", height), getattr(row, "size_x", width)
    if not 0 <= row.file_index < count:
        return f"file_index {row.file_index} is out of range, since the file has {count} events"
    for size, origin in ((stated, "the catalog says"), (usual, "other files have")):
        if size != (height, width):
            return (
                f"the size of its {row.sensor} images is {width} x {height}, and {origin} "
                f"{size[1]} x {size[0]}"
            )
    if frames != len(row.offsets):
        return f"the file has {frames} frames, and minute_offsets has {len(row.offsets)}"
    if ids is not None and (found := ids[row.file_index : row.file_index + 1]) != [row.id]:
        return f"file_index {row.file_index} holds another event, {''.join(found)}"
    return None
