"""A model's variables from a dataset's: in its units, with bad values as gaps."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np
import xarray as xr

from terratrain.console import warn
from terratrain.data.axes import series_variables, time_dimension, under_names, variable_along_time
from terratrain.data.cube import Cube, Tile
from terratrain.data.gaps import drop_usual_fills
from terratrain.data.static import static_map
from terratrain.data.timeline import Period
from terratrain.data.units import Conversion, conversion, find_conversion
from terratrain.errors import UserError, unknown
from terratrain_tasks.vegetation import covariates, greenness
from terratrain_tasks.vegetation.familiar import Familiarity
from terratrain_tasks.vegetation.quality import good_values, interpolated
from terratrain_tasks.vegetation.settings import VegetationData
from terratrain_tasks.vegetation.split import sides

_PRECIPITATION = re.compile(r"precip|rainfall|^(pr|prcp|ppt|tp|rain)\b", re.IGNORECASE)


def choose_variables(dataset: xr.Dataset, data: VegetationData) -> list[str]:
    """The target, then the drivers that change: by default, all else on the same grid."""
    for name in filter(None, (data.red, data.nir)):
        variable_along_time(dataset, name)
    listed = [name for name in data.variables or () if not _is_static(dataset, name)]
    for name in listed:
        if name != data.target:
            variable_along_time(dataset, name)
    names = listed or [name for name in series_variables(dataset) if name != data.quality]
    target = greenness.choose_target(dataset, names, data)
    made_of = greenness.ingredients(dataset, target, data)
    grid = set(variable_along_time(dataset, made_of[0]).dims)
    if data.variables is None:
        listed = [n for n in names if set(dataset[n].dims) == grid and n not in made_of]
    return list(dict.fromkeys([target, *listed]))


def _is_static(dataset: xr.Dataset, name: str) -> bool:
    return name in dataset.variables and not time_dimension(dataset[name])


class Source:
    """`variables` are the `series`, led by the target, and then the static drivers."""

    def __init__(
        self,
        dataset: xr.Dataset,
        series: Sequence[str],
        data: VegetationData,
        period: Period | None = None,
    ) -> None:
        self.series, self.variables, self._data = list(series), list(series), data
        target, *drivers = series
        self._made_of = greenness.ingredients(dataset, target, data)
        self._is_derived = self._made_of != [target]
        names = [*self._made_of, *drivers]
        if missing := [name for name in names if name not in dataset]:
            raise UserError(
                f"The input lacks {', '.join(missing)}. The model needs all of: "
                f"{', '.join(series)}. Add or rename the variables."
            )
        self._quality = data.quality if data.quality in dataset.variables else None
        if self._quality:
            flags = dataset[self._quality]
            self._good = good_values(flags, data)
            if time_dimension(flags):
                numbers = flags.variable.astype("u1") if flags.dtype == bool else flags.variable
                dataset = dataset.drop_vars(self._quality).assign({self._quality: numbers})
                names.append(self._quality)
        self.cube = Cube(dataset, names, period)
        self.timeline = self.cube.timeline
        self.units = {name: dataset[name].attrs.get("units") for name in drivers}
        self.units[target] = "1" if self._is_derived else dataset[target].attrs.get("units")
        self._conversions = dict.fromkeys(series, Conversion())
        self._static: dict[str, dict] = {}
        self._paths: dict[str, str] = {}
        self._maps: list[np.ndarray] = []
        self._sides: np.ndarray | None = None
        self.familiarity: Familiarity | None = None

    @classmethod
    def for_training(cls, dataset: xr.Dataset, data: VegetationData) -> "Source":
        dataset = under_names(dataset, [data.target, data.quality, *(data.variables or ())])
        if data.quality and data.quality not in dataset.variables:
            raise unknown("quality mask", data.quality, map(str, dataset))
        source = cls(dataset, choose_variables(dataset, data), data, data.period)
        listed = [name for name in data.variables or () if _is_static(dataset, name)]
        source._add_static(*covariates.chosen(source.cube, [*listed, *data.static]))
        if data.split_mask:
            source._sides = sides(static_map(source.cube, data.split_mask))
        return source

    @classmethod
    def for_model(
        cls,
        dataset: xr.Dataset,
        data: VegetationData,
        known: Familiarity,
        period: Period | None = None,
    ) -> "Source":
        facts = known.facts
        series = [name for name in facts["variables"] if name not in facts["static"]]
        source = cls(under_names(dataset, [*series, data.quality]), series, data, period)
        known.check_axes(source.cube)
        if data.quality and not source._quality:
            warn(f"The input has no quality mask {data.quality!r}, so all its values count.")
        for name, units in zip(series, facts["units"], strict=False):
            source._conversions[name] = source.conversion(name, source.units[name], units)
            source.units[name] = units
        source._add_static(facts["static"], facts.get("paths", {}))
        source.familiarity = known
        return source

    def _add_static(self, drivers: dict[str, dict], paths: dict[str, str]) -> None:
        self._static, self._paths = drivers, paths
        self._maps = covariates.maps(self.cube, drivers, paths)
        self.variables += drivers
        self.cube.make_room(len(drivers))

    def conversion(self, name: str, given: str | None, wanted: str | None) -> Conversion:
        if self.timeline.cadence.length == timedelta(days=1) and given and wanted:
            # A day's total is also its rate.
            pairs = ((given, wanted), (f"{given} / day", wanted), (given, f"{wanted} / day"))
            given, wanted = next((pair for pair in pairs if find_conversion(*pair)), pairs[0])
        found = conversion(given, wanted, name)
        about = f"{name} {self.cube.dataset[name].attrs}" if name in self.cube.dataset else name
        return Conversion(found.scale) if "anomal" in about.lower() else found

    def facts(self) -> dict[str, Any]:
        def is_rain(name: str) -> bool:
            standard_name = self.cube.dataset[name].attrs.get("standard_name")
            return bool(_PRECIPITATION.search(f"{name} {standard_name}"))

        maps = [*self._maps, *([] if self._sides is None else [self._sides])]
        cell_km = self.cube.cell_km()
        return {
            "variables": self.variables,
            "units": [self.units.get(name) for name in self.variables],
            # Rain is too skewed to standardise as it is. A target stays linear, for a right mean.
            "logged": [name in self.series[1:] and is_rain(name) for name in self.variables],
            "static": self._static,
            "paths": self._paths,
            "maps_crc32": [crc32(values.tobytes()) for values in maps],
            "step_days": self.timeline.cadence.length / timedelta(days=1),
            "cell_km": cell_km and float(f"{cell_km:.3g}"),
            "year": self.year,
        }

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

    def positions(self, tile: Tile | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Sites that have none all count as one place."""
        if self.cube.has_positions or len(self.cube.space) > 1:
            return self.cube.positions(tile)
        warn("The sites have no latitudes and longitudes, so no hexagons are held out.")
        nowhere = np.zeros(tuple(self.cube.shape(tile or {}).values())).ravel()
        return nowhere, nowhere

    def sides(self, tile: Tile, cells: np.ndarray) -> np.ndarray | None:
        """Where the user's split mask puts these cells."""
        return None if self._sides is None else self._at(self._sides, tile, cells)

    def _at(self, values: np.ndarray, tile: Tile, cells: np.ndarray) -> np.ndarray:
        return np.ravel(values[*(tile.get(dim, slice(None)) for dim in self.cube.space)])[cells]

    def read(self, tile: Tile, cells: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """As `Cube.read`, less the cells that have no value of the target."""
        drops_lines = self._data.drop_interpolated
        following = self.cube.after_period(self._made_of[0], tile) if drops_lines else None
        for band, values in self.cube.read(tile, cells):
            drop_usual_fills(values)
            if drops_lines:
                after = None if following is None else following[band]
                values[interpolated(values[..., 0], after), 0] = np.nan
            values = self._as_series(self._masked(values, tile, band))
            observed = ~np.isnan(values[..., 0]).all(axis=1)
            if not observed.all():
                band, values = band[observed], values[observed]
            if self.familiarity:
                self.familiarity.add(values)
            yield band, self._with_static(values, tile, band)

    @cached_property
    def _static_quality(self) -> np.ndarray:
        return static_map(self.cube, str(self._quality)).values

    def _masked(self, values: np.ndarray, tile: Tile, cells: np.ndarray) -> np.ndarray:
        if self._quality in self.cube.variables:
            values[~np.isin(values[..., -1], self._good), 0] = np.nan
            return values[..., :-1]
        if self._quality:
            values[~np.isin(self._at(self._static_quality, tile, cells), self._good), :, 0] = np.nan
        return values

    def _as_series(self, values: np.ndarray) -> np.ndarray:
        if self._is_derived:
            target = greenness.derive(self.series[0], self._made_of, values)
            values = values[..., len(self._made_of) - 1 :]
            values[..., 0] = target
        for index, convert in enumerate(self._conversions.values()):
            if convert != Conversion():
                values[..., index] = convert(values[..., index].astype(float))
        return values

    def _with_static(self, values: np.ndarray, tile: Tile, cells: np.ndarray) -> np.ndarray:
        if not self._maps:
            return values
        static = np.stack([self._at(one, tile, cells) for one in self._maps], axis=1)[:, None]
        return np.dstack([values, np.repeat(static, values.shape[1], axis=1)])

    def labelled(self, name: str, values: Any, *leading: str) -> xr.Variable:
        """Back in the input's units."""
        is_derived = self._is_derived and name == self.series[0]
        values = self._conversions[name].inverse()(values)
        variable = self.cube.labelled(self._made_of[0] if is_derived else name, values, *leading)
        if is_derived:
            variable.attrs = {"long_name": greenness.LONG_NAMES[name.lower()], "units": "1"}
        return variable
