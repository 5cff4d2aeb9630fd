"""A dataset's variables over one or two periods, in the model's units and on one mask."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from terratrain.data.axes import series_variables, variable_along_time
from terratrain.data.timeline import Period
from terratrain.data.units import conversion
from terratrain.errors import UserError
from terratrain_tasks.biomes.grid import Grid
from terratrain_tasks.biomes.series import Series
from terratrain_tasks.biomes.units import Conversion, kind_of
from terratrain_tasks.biomes.years import Years

_TROPIC = 23.44


class Source:
    """Nothing but coordinates is read before `read`."""

    def __init__(
        self,
        dataset: xr.Dataset,
        variables: Sequence[str],
        periods: Sequence[Period | None],
        units: Sequence[str],
    ) -> None:
        self.dataset, self.variables = dataset, list(variables)
        self.periods = [Years(dataset, variables, period) for period in periods]
        first = self.periods[0]
        self.grid = Grid(first.cube)
        if any(years.seasons != first.seasons for years in self.periods):
            raise UserError("The two periods have different time steps. Resample one of them.")
        self.conversions = [
            Conversion.of(dataset[name], given, first.step_days)
            for name, given in zip(variables, units, strict=True)
        ]

    @classmethod
    def like(cls, facts: dict[str, Any], dataset: xr.Dataset, period: Period | None) -> "Source":
        """A model's variables in other data, under whatever names and units it has them."""
        variables, units = [], []
        for name, kind, (in_file, meant) in zip(
            facts["variables"], facts["kinds"], facts["source_units"], strict=True
        ):
            variables.append(_find(dataset, name, kind))
            given = units_of(dataset, variables[-1])
            units.append(meant if given == in_file else given)
        source = cls(dataset, variables, [period], units)
        source.periods[0].require(1, "a climatology")
        if len(source.periods[0].seasons) != len(facts["seasons"]):
            raise UserError(
                f"The model knows {len(facts['seasons'])} seasons a year, and the input has "
                f"{len(source.periods[0].seasons)}. Resample the input."
            )
        for index, (own, known) in enumerate(zip(source.conversions, facts["units"], strict=True)):
            more = conversion(own.units, known, variables[index])
            source.conversions[index] = replace(
                own, units=known, scale=own.scale * more.scale, offset=more(own.offset)
            )
        return source

    def hemisphere_to_turn(self, align: bool | None) -> int:
        """The sign of the latitudes whose years are turned by half, or 0 for none.

        One hemisphere's data stays as it is, and its model can classify the other's.
        """
        south, north = np.nanmin(self.grid.lat), np.nanmax(self.grid.lat)
        if align is None:
            align = south >= 0 or north <= 0 or min(-south, north) > _TROPIC
        if not align or len(self.periods[0].seasons) % 2:
            return 0
        return 1 if north <= 0 else -1

    def read(
        self, turned: int, transforms: Sequence[sparse.csc_array | None]
    ) -> tuple[list[list[Series]], np.ndarray]:
        """Series[period][variable], and which of the source's cells are valid in all of them."""
        is_turned = turned * self.periods[0].cube.positions()[0] > 0
        valid, found = np.ones(len(is_turned), bool), []
        for years, transform in zip(self.periods, transforms, strict=True):
            row = []
            for name, convert in zip(self.variables, self.conversions, strict=True):
                row.append(series := Series(years, name, convert, is_turned, transform))
                valid &= series.is_valid
                if not valid.any():
                    raise UserError(_why_no_cells(name, years, series))
            found.append(row)
        return found, valid


def _why_no_cells(name: str, years: Years, series: Series) -> str:
    fix = "Choose other data.variables, or another period."
    if series.is_empty:
        return f"{name!r} is empty: it has no values in {years.label}. {fix}"
    if not series.is_valid.any():
        return (
            f"{name!r} has too many gaps in {years.label}: no cell has every calendar month in "
            f"a third of the years. {fix}"
        )
    return f"{name!r} in {years.label} has no valid cell in common with the rest. {fix}"


def units_of(dataset: xr.Dataset, name: str) -> str:
    return str(variable_along_time(dataset, name).attrs.get("units", ""))


def _find(dataset: xr.Dataset, name: str, kind: str) -> str:
    names = series_variables(dataset)
    matches = (
        [other for other in names if other == name]
        or [other for other in names if other.lower() == name.lower()]
        or [other for other in names if kind and kind_of(dataset[other]) == kind]
    )
    if len(matches) != 1:
        raise UserError(
            f"The model needs {name!r}, and the input has {', '.join(matches or names)}. "
            f"Add it, or rename the right variable to {name!r}."
        )
    return matches[0]
