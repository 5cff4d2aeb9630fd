"""One variable over one period: read once, a month at a time, with its gaps in time filled."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from terratrain.data.cube import Tile
from terratrain.data.output import Output
from terratrain.errors import UserError
from terratrain_tasks.biomes.units import CELSIUS, MILLIMETRES, Conversion
from terratrain_tasks.biomes.years import Years

_FILL_VALUES = (-999, -9999)
_LOWEST = {CELSIUS: -300, MILLIMETRES: -900}  # of a month, even for an anomaly
_LARGEST = 1e16  # beyond it, sums of squares overflow a float32


class Series:
    """Maps are flat, in the source's order. Those of many steps stay on the disk if large.

    A missing day takes its month's mean. A month that lacks more than half its days takes the
    cell's mean for that calendar month. Cells that are `turned` have their years turned by half.
    """

    def __init__(
        self,
        years: Years,
        name: str,
        conversion: Conversion,
        turned: np.ndarray,
        transform: sparse.csc_array | None,
    ) -> None:
        self._years, self._transform, cube = years, transform, years.cube
        self._seasons, space = len(years.seasons), tuple(cube.space.values())
        self._turned = turned.reshape(space)
        self._half_a_year_on = years.half_a_year_on()
        self._means = Output(years.count * self._seasons, *space)
        self._coefficients = Output(0 if transform is None else transform.shape[0], *space)
        for tile in cube.map_tiles(steps=int(31 / years.step_days) + 1):
            for month, values in self._months(name, tile):
                days = years.days_in[month] if conversion.is_daily_rate else 1
                scale, offset = conversion.scale * days, conversion.offset
                values, means = _filled(values)
                _check_values(name, means, scale, offset, conversion.units)
                self._means[month, *tile.values()] = means * scale + offset
                self._add(month, tuple(tile.values()), values, scale, offset)

        sums, counts = np.zeros((2, self._seasons, turned.size))
        for year in range(years.count):
            means = self._year(year)
            sums += np.where(seen := ~np.isnan(means), means, 0)
            counts += seen
        self.is_valid = (counts >= years.given / 3).all(axis=0)
        self.is_empty = not counts.any()
        normals = np.where(self.is_valid, sums / np.maximum(counts, 1), np.nan).astype(np.float32)
        if transform is not None and (counts[:, self.is_valid] < years.count).any():
            self._fill_months(normals)
        self.normals = self._aligned(normals)

    def _months(self, name: str, tile: Tile) -> Iterator[tuple[int, np.ndarray]]:
        """Each month's values[step, *space], as soon as all that the file has of it is read."""
        month_of, cube = self._years.month_of, self._years.cube
        unread = np.bincount(month_of[cube.timeline.steps] + 1)[1:]
        begun: dict[int, np.ndarray] = {}
        for steps, maps in cube.maps(name, tile, month_of):
            for month in np.unique(month_of[steps][month_of[steps] >= 0]):
                own, rows = (np.flatnonzero(of == month) for of in (month_of, month_of[steps]))
                if np.array_equal(steps[rows[0] : rows[-1] + 1], own):
                    yield month, maps[rows[0] : rows[-1] + 1].astype(np.float32, copy=False)
                    continue
                if month not in begun:
                    begun[month] = np.full((len(own), *maps.shape[1:]), np.nan, np.float32)
                begun[month][steps[rows] - own[0]] = maps[rows]
                unread[month] -= len(rows)
                if not unread[month]:
                    yield month, begun.pop(month)

    def _add(
        self,
        month: int,
        where: tuple[slice, ...],
        values: np.ndarray,
        scale: float = 1,
        offset: float = 0,
    ) -> None:
        """A month's part of the coefficients. A cell that lacks the month adds nothing."""
        if self._transform is None:
            return
        steps = np.flatnonzero(self._years.month_of[self._years.steps] == month)
        turned = self._turned[where]
        for columns, cells in ((steps, ~turned), (self._half_a_year_on[steps], turned)):
            if cells.any():
                block = self._transform[:, columns]
                rows = np.unique(block.indices)
                taps = block[rows].toarray().astype(np.float32)
                # The transform is linear, so the few coefficients change units in the days' place.
                part = np.tensordot(taps * scale, values, 1)
                part += offset * taps.sum(axis=1).reshape(-1, *[1] * turned.ndim)
                total = self._coefficients[rows, *where]
                np.copyto(total, 0, where=np.isnan(total))
                np.add(total, part, out=total, where=cells & ~np.isnan(part[0]))
                self._coefficients[rows, *where] = total

    def _fill_months(self, normals: np.ndarray) -> None:
        for month, count in enumerate(np.bincount(self._years.month_of[self._years.steps])):
            lacking = np.isnan(self._means[month]).ravel() & self.is_valid
            if count and lacking.any():
                fill = np.where(lacking, normals[month % self._seasons], np.float32(np.nan))
                self._add(month, (), np.repeat(fill.reshape(1, *self._turned.shape), count, 0))

    def _year(self, year: int) -> np.ndarray:
        months = slice(year * self._seasons, (year + 1) * self._seasons)
        return self._means[months].reshape(self._seasons, -1)

    def _aligned(self, year: np.ndarray) -> np.ndarray:
        turned = self._turned.ravel()
        year[:, turned] = np.roll(year[:, turned], self._seasons // 2, axis=0)
        return year

    def monthly(self, fill: np.ndarray) -> Iterator[np.ndarray]:
        """Each month's map of means, with fill[season, cell] in its gaps."""
        for year in range(self._years.count):
            means = self._aligned(self._year(year))
            yield from np.where(np.isnan(means), fill, means)

    def coefficients(self) -> Iterator[np.ndarray]:
        return (self._coefficients[row].ravel() for row in range(self._coefficients.shape[0]))


def _check_values(name: str, means: np.ndarray, scale: float, offset: float, units: str) -> None:
    """A fill value that the file does not declare would become a biome of its own."""
    low, high = (float(end.reduce(means, axis=None)) for end in (np.fmin, np.fmax))
    if low in _FILL_VALUES or low * scale + offset < _LOWEST.get(units, -np.inf):
        raise UserError(
            f"{name!r} has a monthly mean of {low:g}, which looks like missing data. Declare the "
            "value that marks it in the variable's missing_value attribute."
        )
    if max(-low, high) > _LARGEST:
        raise UserError(
            f"{name!r} reaches {max(low, high, key=abs):.3g}, and the limit is {_LARGEST:g}. Scale "
            "it down or, if that marks missing data, declare it in the missing_value attribute."
        )


def _filled(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A month's values[step, *space] with its missing days filled, and their means."""
    means = values.mean(axis=0)
    patchy = np.isnan(means) & ~np.isnan(np.fmax.reduce(values))
    if patchy.any():
        some, values = values[:, patchy], values.copy()  # they may be the caller's own data
        is_enough = np.isnan(some).mean(axis=0) <= 0.5
        means[patchy] = np.where(is_enough, np.nanmean(some, axis=0), np.nan)
        values[:, patchy] = np.where(np.isnan(some) | ~is_enough, means[patchy], some)
    return values, means
