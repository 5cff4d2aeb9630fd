"""The model's variables from a source's: as they are, or greenness from what it is made of."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

import numpy as np
import xarray as xr

from terratrain.data.axes import series_variables, variable_along_time
from terratrain.data.cube import Cube, Tile
from terratrain.data.timeline import Period
from terratrain.errors import UserError
from terratrain_tasks.vegetation.settings import VegetationData

_LONG_NAMES = {
    "kndvi": "kernel normalized difference vegetation index",
    "ndvi": "normalized difference vegetation index",
}
_LARGEST_NDVI = 1.2  # products overshoot 1 a little; stored integers reach thousands


def _named(dataset: xr.Dataset, name: str) -> str | None:
    return next((str(key) for key in dataset if str(key).lower() == name), None)


def ingredients(dataset: xr.Dataset, target: str, data: VegetationData) -> list[str]:
    """The target itself, NDVI, or red and near-infrared: the first that the source has."""
    if _named(dataset, target.lower()) or target.lower() not in _LONG_NAMES:
        return [target]
    red, nir = data.red or _named(dataset, "red"), data.nir or _named(dataset, "nir")
    has_bands = red in dataset and nir in dataset
    index = _named(dataset, "ndvi")
    if index and not (has_bands and data.red):
        return [index]
    return [str(red), str(nir)] if has_bands else [target]


def choose_variables(dataset: xr.Dataset, data: VegetationData) -> list[str]:
    """The target, then its drivers: by default, all else on the same grid."""
    named = {data.red, data.nir, *(data.variables or ())} - {data.target}
    for name in sorted(filter(None, named)):
        variable_along_time(dataset, name)
    names = data.variables or series_variables(dataset)
    greenness = [name for name in names if name.lower() in _LONG_NAMES]
    from_bands = ["kndvi"] * (len(ingredients(dataset, "kndvi", data)) == 2)
    target = data.target or (from_bands if data.red else greenness or from_bands or names)[0]
    made_of = ingredients(dataset, target, data)
    if not _named(dataset, made_of[0].lower()) and target.lower() in _LONG_NAMES:
        raise UserError(
            f"The data has no {target!r}, no NDVI and no bands named red and nir. Name the bands "
            f"with data.red and data.nir, or choose data.target from: {', '.join(names)}."
        )
    grid = set(variable_along_time(dataset, made_of[0]).dims)
    drivers = data.variables
    if drivers is None:
        drivers = [n for n in names if set(dataset[n].dims) == grid and n not in made_of]
    return list(dict.fromkeys([target, *drivers]))


def ndvi(red: np.ndarray, nir: np.ndarray) -> np.ndarray:
    index = (nir - red) / np.where(nir + red > 0, nir + red, np.nan)
    return np.where(np.abs(index) <= 1, index, np.nan)


def kndvi(index: np.ndarray) -> np.ndarray:
    """Water becomes a gap: squaring would turn its negative NDVI into green."""
    return np.where(index >= 0, np.tanh(np.square(index)), np.nan)


def interpolated(series: np.ndarray, following: np.ndarray | None) -> np.ndarray:
    """Which of series[cell, step] lie on the line through their neighbours, to rounding.

    Without the values `following` them, the last ones count if they carry on a line.
    """
    whole = series if following is None else np.column_stack([series, following])
    before, value, after = whole[:, :-2], whole[:, 1:-1], whole[:, 2:]
    rounding = np.finfo(np.float32).eps * (np.abs(before) + 2 * np.abs(value) + np.abs(after))
    straight = np.pad(np.abs(before - 2 * value + after) <= rounding, [(0, 0), (1, 0)])
    return np.hstack([straight, straight[:, -1:]]) if following is None else straight


class Source:
    def __init__(
        self,
        dataset: xr.Dataset,
        variables: Sequence[str],
        data: VegetationData,
        period: Period | None = None,
    ) -> None:
        self.variables, self._drops_fills = list(variables), data.drop_interpolated
        target, *drivers = variables
        self._made_of = ingredients(dataset, target, data)
        self._is_derived = self._made_of[0].lower() != target.lower()
        if missing := [name for name in (*self._made_of, *drivers) if name not in dataset]:
            raise UserError(
                f"The input lacks {', '.join(missing)}. The model needs all of: "
                f"{', '.join(variables)}. Add or rename the variables."
            )
        self.cube = Cube(dataset, [*self._made_of, *drivers], period)
        self.timeline = self.cube.timeline
        self.units = [dataset[n].attrs.get("units") for n in (self._made_of[0], *drivers)]
        if self._is_derived:
            self.units[0] = "1"

    @property
    def year(self) -> int:
        """The fewest steps between a season and its return."""
        cadence = self.timeline.cadence
        if cadence.steps_a_year % 1 == 0 and cadence.length > timedelta(days=1):
            return int(cadence.steps_a_year)
        return max(1, int(min(cadence.steps_a_year, timedelta(days=365) / cadence.length)))

    def seasons(self, ahead: int = 0) -> np.ndarray:
        """For each step: its year, its slot in the year, and the share of the year gone by."""
        years_and_slots = self.timeline.seasons(ahead)
        gone = years_and_slots[:, 1:] / self.timeline.cadence.per_year
        return np.hstack([years_and_slots, gone]).astype(np.float32)

    def read(self, tile: Tile, cells: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """As `Cube.read`, less the cells that have no value of the target."""
        following = self.cube.after_period(self._made_of[0], tile) if self._drops_fills else None
        for band, values in self.cube.read(tile, cells):
            if self._drops_fills:
                after = None if following is None else following[band]
                values[interpolated(values[..., 0], after), 0] = np.nan
            if self._is_derived:
                target = self._derive(values)
                values = values[..., len(self._made_of) - 1 :]
                values[..., 0] = target
            observed = ~np.isnan(values[..., 0]).all(axis=1)
            yield (band, values) if observed.all() else (band[observed], values[observed])

    def _derive(self, values: np.ndarray) -> np.ndarray:
        index = ndvi(values[..., 0], values[..., 1]) if len(self._made_of) == 2 else values[..., 0]
        if (largest := np.fmax.reduce(index, axis=None, initial=0)) > _LARGEST_NDVI:
            raise UserError(
                f"{self._made_of[0]!r} reaches {largest:g}, and kNDVI needs NDVI within -1 to 1. "
                "Give the variable its scale_factor, or its _FillValue."
            )
        return kndvi(index) if self.variables[0].lower() == "kndvi" else index

    def labelled(self, name: str, values: np.ndarray, *leading: str) -> xr.Variable:
        is_target = name == self.variables[0]
        variable = self.cube.labelled(self._made_of[0] if is_target else name, values, *leading)
        if is_target and self._is_derived:
            variable.attrs = {"long_name": _LONG_NAMES[name.lower()], "units": "1"}
        return variable
