"""Gridded or station data as one series a cell, read in bounded memory, each chunk once."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import xarray as xr

from terratrain.data.axes import (
    POSITION_UNITS,
    USUAL_NAMES,
    find_coordinate,
    is_position,
    map_dimensions,
    time_dimension,
    variable_along_time,
    wrap_longitude,
)
from terratrain.data.gaps import with_gaps
from terratrain.data.region import FIRST_INDICES
from terratrain.data.split import EARTH_RADIUS_KM, unit_vectors
from terratrain.data.timeline import Period, Timeline
from terratrain.environment import folder_in_home
from terratrain.errors import UserError

BLOCK_BYTES = 64 * 2**20

Tile = dict[str, slice]


class Cube:
    """Every dimension but time counts as space. A tile's cells are numbered in C order."""

    def __init__(
        self, dataset: xr.Dataset, variables: Sequence[str], period: Period | None = None
    ) -> None:
        self.dataset = dataset
        self.variables = list(variables)
        first, *others = (variable_along_time(dataset, name) for name in variables)
        for other in others:
            if set(other.dims) != set(first.dims):
                raise UserError(
                    f"{other.name!r} has dimensions {other.dims}, and {first.name!r} has "
                    f"{first.dims}. Put them on one grid, or leave one out of data.variables."
                )
        self.time = str(time_dimension(first))
        self.space = {str(dim): size for dim, size in first.sizes.items() if dim != self.time}
        self.timeline = Timeline(dataset[self.time], period, self._same_at)
        self._cell_bytes = self.timeline.length * len(variables) * 4

    def _same_at(self, one: int, other: int) -> bool:
        def at(name: str, position: int) -> np.ndarray:
            return self._load(name, {self.time: slice(position, position + 1)})

        return all(np.array_equal(at(v, one), at(v, other), equal_nan=True) for v in self.variables)

    def make_room(self, variables: int) -> None:
        """Keep tiles and bands small enough for so many more variables, which the reader adds."""
        self._cell_bytes += self.timeline.length * variables * 4

    @property
    def is_one_block(self) -> bool:
        """Whether it is a single tile that `read` gives in a single band."""
        return math.prod(self.space.values()) * self._cell_bytes <= BLOCK_BYTES

    @cached_property
    def _coordinates(self) -> list[xr.DataArray]:
        """The latitude and longitude, or neither."""
        first = self.dataset[self.variables[0]]
        found = (find_coordinate(self.dataset, kind, first) for kind in USUAL_NAMES)
        on_cells = [v for v in found if v is not None and set(v.dims) <= set(self.space)]
        return on_cells if len(on_cells) == 2 else []

    @property
    def has_positions(self) -> bool:
        return bool(self._coordinates)

    def positions(self, tile: Tile | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The latitude and longitude of each cell."""
        if not self.has_positions:
            raise UserError(
                f"The data has no latitude and longitude for {self.variables[0]!r}. Add "
                "coordinates named `lat` and `lon`, in degrees, or the grid's projection."
            )
        parts = (v.variable.isel(tile, missing_dims="ignore").compute() for v in self._coordinates)
        lat, lon = (
            part.set_dims(self.shape(tile or {})).values.astype(float).ravel() for part in parts
        )
        if (np.abs(lat) > 90).any():
            raise UserError("The latitudes are not in degrees: some pass 90. Convert them.")
        return lat, wrap_longitude(lon)

    def cell_km(self) -> float | None:
        """A grid's spacing: from north to south, or else around its middle. Sites have none."""
        dims = list({str(dim) for coordinate in self._coordinates for dim in coordinate.dims})
        if len(dims) != 2 or min(self.space[dim] for dim in dims) < 2:
            return None
        if (lat := self._coordinates[0]).ndim == 1:
            return EARTH_RADIUS_KM * float(np.radians(np.median(abs(np.diff(np.sort(lat))))))
        middle = {dim: slice(size // 2 - 1, (size + 3) // 2) for dim, size in self.space.items()}
        tile = {dim: middle[dim] if dim in dims else slice(1) for dim in self.space}
        shape = [size for dim, size in self.shape(tile).items() if dim in dims]
        points = unit_vectors(*self.positions(tile)).reshape(*shape, 3)
        sides = [np.linalg.norm(np.diff(points, axis=axis), axis=-1).mean() for axis in (0, 1)]
        return float(np.nan_to_num(EARTH_RADIUS_KM * np.sqrt(np.prod(sides)))) or None

    def areas(self, lat: np.ndarray) -> np.ndarray:
        """Relative areas of cells at these latitudes. Sites and projected cells count equally."""
        dims = {axis.dims for axis in self._coordinates if axis.ndim == 1}
        return (np.cos(np.radians(lat)) if len(dims) == 2 else np.ones(len(lat))).astype("f4")

    def shape(self, tile: Tile) -> dict[str, int]:
        return {d: len(range(size)[tile.get(d, slice(None))]) for d, size in self.space.items()}

    def _chunk(self, dim: str) -> int:
        def of(variable: xr.DataArray) -> int:
            if variable.chunks:
                return variable.chunksizes[dim][0]
            return variable.encoding.get("preferred_chunks", {}).get(dim, 1)

        return max(of(self.dataset[name]) for name in self.variables)

    def tiles(self) -> list[Tile]:
        """Whole chunks, joined until their series fill a block."""
        return self._tiles(self._cell_bytes)

    def map_tiles(self, steps: int) -> list[Tile]:
        """The larger tiles that suit `maps`, for a reader that holds so many steps at once."""
        return self._tiles(4 * max(steps, self._chunk(self.time)))

    def _tiles(self, cell_bytes: int) -> list[Tile]:
        edges = {dim: min(self._chunk(dim), size) for dim, size in self.space.items()}
        all_fit = math.prod(self.space.values()) * cell_bytes <= BLOCK_BYTES
        for dim in reversed(self.space):
            room = BLOCK_BYTES // (math.prod(edges.values()) * cell_bytes)
            grown = self.space[dim] if all_fit else edges[dim] * max(room, 1)
            edges[dim] = min(grown, self.space[dim])
        slices = []
        for dim, size in self.space.items():
            # A crop begins in the middle of a chunk.
            first = self.dataset.encoding.get(FIRST_INDICES, {}).get(dim, 0)
            before = first % self._chunk(dim) if edges[dim] < size else 0
            starts = range(-before, size, edges[dim])
            slices.append([slice(max(start, 0), start + edges[dim]) for start in starts])
        return [dict(zip(self.space, tile, strict=True)) for tile in itertools.product(*slices)]

    def read(self, tile: Tile, cells: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """These cells of a tile, in order and in bands: (cells, values[cell, step, variable]).

        Gaps are NaN. A tile too large for memory, as when each chunk is a whole map, is turned
        from maps into series on the disk.
        """
        band = max(1, 2 * BLOCK_BYTES // self._cell_bytes)
        if len(cells) <= band:
            yield cells, self._assemble(len(cells), self._slabs(tile, cells))
            return
        with TemporaryFile(dir=folder_in_home("scratch")) as scratch:
            places = []
            for steps, values in self._slabs(tile, cells):
                places.append((steps, scratch.tell(), values[0].nbytes))
                scratch.write(np.ascontiguousarray(values).data)

            def parts(first: int, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
                for steps, start, row_bytes in places:
                    scratch.seek(start + first * row_bytes)
                    part = np.frombuffer(scratch.read(count * row_bytes), np.float32)
                    yield steps, part.reshape(count, len(steps), -1)

            for first in range(0, len(cells), band):
                some = cells[first : first + band]
                yield some, self._assemble(len(some), parts(first, len(some)))

    def after_period(self, name: str, tile: Tile) -> np.ndarray | None:
        """A tile's cells at the first step past the period, if the source has one."""
        times = self.dataset[self.time].values
        later = np.flatnonzero(times > times[self.timeline.selected].max())
        if not len(later):
            return None
        first = later[times[later].argmin()]
        return self._load(name, {self.time: slice(first, first + 1), **tile}).ravel().astype("f4")

    def maps(
        self, name: str, tile: Tile, groups: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """One variable in runs: (steps, values[step, *space]).

        Where the file's chunks allow it, the steps of one `groups[step]` come in one run.
        """
        for steps, positions in self._runs(tile, groups):
            yield steps, self._maps_at(name, tile, positions)

    def _slabs(self, tile: Tile, cells: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """(steps, values[cell, step, variable])."""
        for steps, positions in self._runs(tile):
            values = np.empty((len(cells), len(positions), len(self.variables)), np.float32)
            for index, name in enumerate(self.variables):
                maps = self._maps_at(name, tile, positions).reshape(len(positions), -1)
                size = max(32, 2**16 // max(len(cells), 1))  # steps that turn within the cache
                for first in range(0, len(maps), size):
                    some = slice(first, first + size)
                    values[:, some, index] = maps[some].take(cells, axis=1).T
            yield steps, values

    def _runs(
        self, tile: Tile, groups: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Whole time chunks that fill a block: their steps, and their positions in the file."""
        chunk = self._chunk(self.time)
        step_bytes = math.prod(self.shape(tile).values()) * len(self.variables) * 4
        length = chunk * max(1, BLOCK_BYTES // (chunk * step_bytes))
        run_of = self.timeline.selected // length
        if groups is not None and chunk == 1 and (np.diff(self.timeline.steps) > 0).all():
            begins = np.diff(groups[self.timeline.steps], prepend=groups[0]) != 0
            run_of = begins.cumsum() // max(1, length // np.bincount(begins.cumsum()).max())
        for run in np.unique(run_of):
            yield self.timeline.steps[run_of == run], self.timeline.selected[run_of == run]

    def _maps_at(self, name: str, tile: Tile, positions: np.ndarray) -> np.ndarray:
        maps = self._load(name, {self.time: slice(positions[0], positions[-1] + 1), **tile})
        return maps[positions - positions[0]] if len(maps) > len(positions) else maps

    def _load(self, name: str, window: Tile) -> np.ndarray:
        variable = self.dataset.variables[name]
        try:
            values = variable.isel(window).compute().transpose(self.time, *self.space).values
        except (OSError, RuntimeError, ValueError) as error:
            raise UserError(f"Cannot read {name!r} ({error}). Copy the source again.") from None
        return with_gaps(values, variable)

    def _assemble(self, count: int, slabs: Iterator[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        series = np.empty((count, self.timeline.length, len(self.variables)), np.float32)
        series[:, np.setdiff1d(np.arange(self.timeline.length), self.timeline.steps)] = np.nan
        for steps, values in slabs:
            in_order = (np.diff(steps) == 1).all()
            if in_order and len(steps) == self.timeline.length and values.flags.writeable:
                return values
            series[:, slice(steps[0], steps[-1] + 1) if in_order else steps] = values
        return series

    def labelled(self, name: str, values: Any, *leading: str) -> xr.Variable:
        """Values[*leading, step, *space], described as this variable of the source is."""
        source = self.dataset[name]
        described = {k: v for k, v in source.attrs.items() if k in _DESCRIPTIVE_ATTRIBUTES}
        mapping = {k: v for k, v in source.encoding.items() if k == "grid_mapping"}
        return xr.Variable((*leading, "time", *self.space), values, described, mapping)

    def on_grid(self, variables: Mapping[str, xr.Variable], **times: xr.Variable) -> xr.Dataset:
        """CF data on the source's coordinates in space, and on any that are given for time."""
        units = zip(self._coordinates, POSITION_UNITS, strict=False)
        positions = {v.name: unit for v, unit in units if v.name in self.dataset.variables}
        on_cells = [key for key, v in self.dataset.coords.items() if set(v.dims) <= set(self.space)]
        if positions:  # those of a staggered grid would be taken for them
            on_cells = [k for k in on_cells if k in self.space or not is_position(self.dataset[k])]
        static = {
            str(key): self._y_and_x_last(_to_write(self.dataset.variables[key], positions.get(key)))
            for key in (*positions, *on_cells)
            if key != "time"
        }
        for bounds in [variable.encoding.get("bounds", "") for variable in static.values()]:
            if bounds in self.dataset.variables:
                static[bounds] = _to_write(self.dataset.variables[bounds])
        return xr.Dataset(
            {name: self._y_and_x_last(variable) for name, variable in variables.items()},
            static | times,
            {"Conventions": "CF-1.8"}
            | {k: v for k, v in self.dataset.attrs.items() if k in ("featureType", "synthetic")},
        )

    def _y_and_x_last(self, variable: xr.Variable) -> xr.Variable:
        """Where GDAL looks for them."""
        with suppress(UserError):
            if variable.ndim > 1 and set(last := map_dimensions(self.dataset)) <= set(
                variable.dims
            ):
                return variable.transpose(..., *last)
        return variable

    def forecast(self, variables: Mapping[str, xr.Variable], steps: int) -> xr.Dataset:
        """Labelled values for the steps after the last, as CF data on these coordinates."""
        origin = self.dataset[self.time].values[
            self.timeline.selected[self.timeline.steps.argmax()]
        ]
        time = self.timeline.future(steps)
        reference = {"standard_name": "forecast_reference_time"}
        made_at = xr.Variable((), origin, reference, time.encoding)
        return self.on_grid(variables, time=time, forecast_reference_time=made_at)


def _to_write(coordinate: xr.Variable, default_units: str | None = None) -> xr.Variable:
    """How the input stored a coordinate need not suit the output's format."""
    kept = coordinate.compute()
    meaning = {k: v for k, v in kept.encoding.items() if k in ("bounds", "calendar")}
    kept.encoding = meaning | {"_FillValue": None}
    kept.attrs.pop("actual_range", None)  # often stale, and GDAL trusts it
    if default_units:
        kept.attrs.setdefault("units", default_units)
    if "grid_mapping_name" in kept.attrs:  # as a character it would gain a dimension
        kept.data = np.zeros(kept.shape, "i4")
    return kept


_DESCRIPTIVE_ATTRIBUTES = ("standard_name", "long_name", "units", "cell_methods", "grid_mapping")
