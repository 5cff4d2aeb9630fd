"""Weather that a user gives for the steps to come."""

from pathlib import Path

import numpy as np
import xarray as xr

from terratrain.data.axes import find_coordinate, time_dimension, wrap_longitude
from terratrain.data.gaps import with_gaps
from terratrain.data.region import REGION, crop
from terratrain.data.source import open_source
from terratrain.data.timeline import to_dates
from terratrain.errors import UserError
from terratrain_tasks.vegetation.source import Source

PREDICTED, CLIMATOLOGY = "predicted", "climatology"


class Scenario:
    """Any of the drivers, on the input's grid or as one series for every cell."""

    def __init__(self, weather: str | Path | xr.Dataset, source: Source, steps: int) -> None:
        if isinstance(weather, str) and not ("/" in weather or Path(weather).suffix):
            raise UserError(
                f"weather cannot be {weather!r}. Give {PREDICTED}, {CLIMATOLOGY} or a file."
            )
        self.source, self.steps, self.has_values = source, steps, False
        dataset, drivers = open_source(weather), source.series[1:]
        if set(dataset.dims) & set(source.cube.space) and source.cube.dataset.encoding.get(REGION):
            dataset = crop(dataset, source.cube.dataset.encoding[REGION])
        self.given = {name: self._aligned(dataset[name]) for name in drivers if name in dataset}
        if not self.given:
            raise UserError(
                f"The weather has none of the drivers. Give any of: {', '.join(drivers)}."
            )

    def _aligned(self, driver: xr.DataArray) -> xr.Variable:
        cube, name, time = self.source.cube, str(driver.name), time_dimension(driver)
        given = [date.isoformat() for date in to_dates(driver[time])] if time else []
        places = {date: place for place, date in enumerate(given)}
        wanted = [date.isoformat() for date in cube.timeline.dates(self.steps)[-self.steps :]]
        if lacking := [date for date in wanted if date not in places]:
            raise UserError(
                f"The weather has no {name!r} for {lacking[0][:10]}. Give it at the input's "
                f"steps from {wanted[0][:10]} to {wanted[-1][:10]}, or shorten the horizon."
            )
        positions = [places[date] for date in wanted]
        if len(places) < len(given) or max(positions) - min(positions) >= self.steps:
            raise UserError(
                "The weather has more steps than the input. Resample it to the input's."
            )
        driver = driver.isel({str(time): positions})
        space = [dim for dim in driver.dims if dim != time]
        try:
            driver = driver.sel({d: cube.dataset[d].values for d in space if d in driver.indexes})
        except KeyError:
            space = ["not the input's"]
        fits = all(driver.sizes.get(dim, 0) == cube.space.get(str(dim)) for dim in space)
        if not fits or (space and not _same_places(driver.to_dataset(), cube.dataset)):
            raise UserError(
                f"The weather's {name!r} is not on the input's grid. Regrid it, or give one series "
                "along time alone."
            )
        return driver.variable.transpose(time, ...)

    def read(self, where: list[np.ndarray]) -> np.ndarray:
        """[cell, step, variable] at these indices of each dimension. NaN where none is given."""
        cells = {
            d: xr.Variable("cell", i) for d, i in zip(self.source.cube.space, where, strict=True)
        }
        shape = (len(where[0]) if where else 1, self.steps, len(self.source.variables))
        values = np.full(shape, np.nan, np.float32)
        for name, driver in self.given.items():
            part = driver.isel(cells, missing_dims="ignore").values.T
            index = self.source.variables.index(name)
            units = driver.attrs.get("units") or self.source.cube.dataset[name].attrs.get("units")
            convert = self.source.conversion(name, units, self.source.units[name])
            values[..., index] = convert(with_gaps(part, driver))
        self.has_values |= not np.isnan(values).all()
        return values


def _same_places(weather: xr.Dataset, dataset: xr.Dataset) -> bool:
    """Sites and curvilinear cells may have no index to be aligned by."""
    for kind in ("latitude", "longitude"):
        given, known = (find_coordinate(data, kind) for data in (weather, dataset))
        if given is None or known is None:
            continue
        if (abs(wrap_longitude((given.variable - known.variable).values)) > 1e-3).any():
            return False
    return True
