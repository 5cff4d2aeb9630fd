"""One sequence of height maps, of any size, read a window at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from terratrain_tasks.dunes.heights import without_fills
from terratrain_tasks.dunes.settings import DuneData

_STRIP_CELLS = 2**24

Window = tuple[range, range]  # rows and columns; on a periodic axis they may pass its ends


@dataclass
class Field:
    height: xr.Variable
    days: np.ndarray  # of the frames, ascending from 0
    cell: np.ndarray  # metres along y and x
    wraps: tuple[bool, bool]
    data: DuneData
    dims: tuple[str, str, str] = ("time", "y", "x")
    frames: np.ndarray | None = None  # where each of `days` is in `height`
    metres: float = 1  # in a unit of height
    ground: tuple[xr.Variable, float] | None = None  # if the file gives it, with its `metres`

    @property
    def shape(self) -> tuple[int, int]:
        return self.height.sizes[self.dims[1]], self.height.sizes[self.dims[2]]

    @property
    def whole(self) -> Window:
        return range(self.shape[0]), range(self.shape[1])

    @property
    def step(self) -> float:
        """The usual days from a frame to the next."""
        return float(np.median(np.diff(self.days)))

    def read(self, frames: np.ndarray, window: Window) -> np.ndarray:
        """Metres as (frames, y, x), above the file's ground if it has one. Gaps are NaN."""
        stored = frames if self.frames is None else self.frames[frames]
        surface = self._read(self.height.isel({self.dims[0]: stored}), window)
        surface *= self.metres
        for frame in surface:
            without_fills(frame)
        return surface - self.known_ground(window) if self.ground else surface

    def known_ground(self, window: Window) -> np.ndarray | float:
        return self._read(self.ground[0], window) * self.ground[1] if self.ground else 0

    def _read(self, variable: xr.Variable, window: Window) -> np.ndarray:
        _, y, x = self.dims
        order = [variable.dims.index(dim) for dim in self.dims if dim in variable.dims]
        blocks = [
            [
                variable.isel({y: rows, x: columns}).values.transpose(order).astype(np.float32)
                for columns in _slices(window[1], self.shape[1])
            ]
            for rows in _slices(window[0], self.shape[0])
        ]
        return np.block(blocks) if len(blocks) + len(blocks[0]) > 2 else blocks[0][0]

    def thinned(self, frames: np.ndarray, every: int) -> np.ndarray:
        """Every so many rows and columns of the whole field."""
        rows, columns = self.shape
        strip = max(_STRIP_CELLS // (columns * every), 1) * every
        strips = [(range(r, min(r + strip, rows)), range(columns)) for r in range(0, rows, strip)]
        return np.block(
            [
                [[self.read(frame[None], part)[:, ::every, ::every].copy()] for part in strips]
                for frame in frames
            ]
        )

    def tiles(self, side: int, halo: int) -> Iterator[tuple[Window, Window]]:
        """Each tile, and the window that holds it with its surroundings."""

        def along(length: int, wraps: bool) -> list[tuple[range, range]]:
            if length <= side:
                return [(range(length), range(length))]
            low, high = (-halo, length + halo) if wraps else (0, length)
            cores = (range(start, min(start + side, length)) for start in range(0, length, side))
            return [(c, range(max(c.start - halo, low), min(c.stop + halo, high))) for c in cores]

        for rows, rows_around in along(self.shape[0], self.wraps[0]):
            for columns, columns_around in along(self.shape[1], self.wraps[1]):
                yield (rows, columns), (rows_around, columns_around)

    def wraps_in(self, window: Window) -> tuple[bool, bool]:
        y, x = (self.wraps[axis] and window[axis] == self.whole[axis] for axis in (0, 1))
        return y, x


def inner(tile: Window, window: Window) -> tuple[slice, slice]:
    """Where a tile lies in an array of the window."""
    y, x = (slice(t.start - w.start, t.stop - w.start) for t, w in zip(tile, window, strict=True))
    return y, x


def _slices(span: range, length: int) -> Iterator[slice]:
    start = span.start
    while start < span.stop:
        count = min(span.stop - start, length - start % length)
        yield slice(start % length, start % length + count)
        start += count
