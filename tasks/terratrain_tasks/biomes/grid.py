"""The source's cells as a map that runs north and east, and that map coarsened by a wavelet."""

import math
from typing import Any

import numpy as np
import pywt
from scipy.ndimage import distance_transform_edt

from terratrain.data.axes import find_coordinate, order_eastwards, wrap_longitude
from terratrain.data.cube import Cube
from terratrain.errors import UserError
from terratrain_tasks.biomes.wavelets import approximation

MOST_CELLS = 10_000_000
_KM_A_DEGREE = 111.195


class Grid:
    """Arrays are [row, column], and `index` has each cell's number in the source.

    Stations make a single row, and count equally. Other areas are in square kilometres.
    """

    def __init__(self, cube: Cube) -> None:
        if (cells := math.prod(cube.space.values())) > MOST_CELLS:
            raise UserError(
                f"The grid has {cells:,} cells, and the limit is {MOST_CELLS:,}. Choose a region."
            )
        lat, lon = cube.positions()
        axes = [find_coordinate(cube.dataset, kind) for kind in ("latitude", "longitude")]
        dims = list(dict.fromkeys(str(d) for axis in axes if axis is not None for d in axis.dims))
        if others := [d for d, size in cube.space.items() if size > 1 and d not in dims[:2]]:
            raise UserError(
                f"{cube.variables[0]!r} also runs along {others[0]!r}. Select one {others[0]}, "
                "or make each a variable of its own."
            )
        index = np.arange(cells).reshape(*cube.space.values(), 1)
        index = np.moveaxis(index, [list(cube.space).index(d) for d in dims], range(len(dims)))
        self.is_map = len(dims) == 2
        self.is_regular = self.is_map and all(axis is not None and axis.ndim == 1 for axis in axes)
        index, self.wraps = index.reshape(len(index) if self.is_map else 1, -1), False
        if self.is_regular:
            eastwards, self.wraps = order_eastwards(lon[index[0]])
            index = index[lat[index[:, 0]].argsort()][:, eastwards]
        self.index, self.lat, self.lon = index, lat[index], lon[index]
        self.steps = [1.0, 1.0]  # in degrees, between rows and between columns
        self.has_areas = self.is_regular or min(index.shape) > 1
        self.area = np.nan_to_num(self._areas()).clip(min=1e-6)

    def _areas(self) -> np.ndarray:
        if self.is_regular:
            axes = self.lat[:, 0], np.unwrap(self.lon[0], period=360)
            widths = [np.gradient(axis) if len(axis) > 1 else np.ones(1) for axis in axes]
            self.steps = [float(np.median(width)) for width in widths]
            return _KM_A_DEGREE**2 * np.outer(*widths) * np.cos(np.radians(self.lat))
        if not self.has_areas:
            return np.ones(self.index.shape)
        lat, lon = np.radians(self.lat), np.radians(self.lon)
        points = np.dstack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        square_degrees = np.linalg.norm(np.cross(*np.gradient(points, axis=(0, 1))), axis=2)
        square_degrees *= np.degrees(1) ** 2
        self.steps = [float(np.sqrt(np.nanmedian(square_degrees)))] * 2
        return _KM_A_DEGREE**2 * square_degrees

    @property
    def corner(self) -> list[float]:
        return np.nan_to_num([self.lat[0, 0], self.lon[0, 0]]).tolist()

    def is_like(self, facts: dict[str, Any]) -> bool:
        own = [*self.index.shape, *self.corner, *self.steps]
        return np.allclose(own, [*facts["shape"], *facts["corner"], *facts["steps"]], 0, 1e-3)

    def cells_from(self, corner: list[float]) -> tuple[int, int]:
        """How many rows and columns a regular grid begins beyond a corner."""
        north, east = wrap_longitude(np.subtract(self.corner, corner)) * self.is_regular
        return round(north / self.steps[0]), round(east / self.steps[1])


class Coarsening:
    """Fill a map from its nearest valid cells, transform it, and keep the coarse cells that touch
    a valid cell or the border of `epsilon` cells round them.

    `parent` gives each cell of the grid its coarse cell's number, or -1 if it is not valid.
    """

    def __init__(
        self,
        grid: Grid,
        is_valid: np.ndarray,
        wavelet: str,
        level: int,
        epsilon: int = 0,
        offset: tuple[int, int] = (0, 0),
    ) -> None:
        """With an `offset`, blocks lie as if the grid began so many rows and columns sooner."""
        top, left = (cells % 2**level for cells in offset)
        index, area, valid = (
            np.pad(array, [(top, 0), (left, 0)])
            for array in (grid.index, grid.area, is_valid[grid.index])
        )
        rows, columns = valid.shape
        wraps = grid.wraps and not left
        self._down = approximation(rows, wavelet, level, periodic=False, centred=True).tocsr()
        self._across = approximation(columns, wavelet, level, periodic=wraps, centred=True).tocsr()
        self.gain = 2**level

        margin = wraps * min(columns, 2**level * pywt.Wavelet(wavelet).dec_len + epsilon)
        around = np.pad(valid, [(0, 0), (margin, margin)], "wrap")
        distance, nearest = distance_transform_edt(~around, return_indices=True)
        own = np.s_[..., margin : margin + columns]
        self._filled_from = index[nearest[own][0], (nearest[own][1] - margin) % columns]

        row, column = np.indices(valid.shape) >> level
        block = row * self._across.shape[0] + column
        weight = np.bincount(block.ravel(), (area * (distance[own] <= epsilon)).ravel())
        self._kept = np.flatnonzero(weight)
        self.weight = weight[self._kept].astype(np.float32)
        self.parent = np.where(valid, np.searchsorted(self._kept, block), -1)[top:, left:]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """From a flat map in the source's order to the kept cells' coefficients."""
        coarse = self._across @ (self._down @ values[self._filled_from]).T
        return coarse.T.ravel()[self._kept]
