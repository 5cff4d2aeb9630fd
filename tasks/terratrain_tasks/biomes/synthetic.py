"""A synthetic continent with seasons, mountains and weather, written a few maps at a time."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import dask.array
import numpy as np
import xarray as xr
from pydantic import Field
from scipy.ndimage import gaussian_filter

from terratrain.data.write import write_dataset
from terratrain.errors import UserError

_KNOTS, _BLOCK_VALUES, _MOST_GIGABYTES = 24, 2**22, 500
_UNITS = {"pr": "mm/day", "tmin": "degC", "tmax": "degC"}


@dataclass(frozen=True)
class SyntheticClimate:
    """LOCA's grid is rows=490 columns=960, with the default region."""

    rows: Annotated[int, Field(ge=2, le=5000)] = 40
    columns: Annotated[int, Field(ge=2, le=10_000)] = 72
    region: tuple[float, float, float, float] = (-126, 23.375, -66, 54)  # west, south, east, north
    first_year: Annotated[int, Field(ge=1700, le=2100)] = 1981
    years: Annotated[int, Field(ge=1, le=150)] = 20
    step: Literal["month", "day"] = "month"
    warming: float = 4  # degrees, in the south-west, in the second half of the years
    seed: Annotated[int, Field(ge=0)] = 0


class _Continent:
    def __init__(self, settings: SyntheticClimate) -> None:
        self.settings, (west, south, east, north) = settings, settings.region
        self._down, self._across = _spreading(settings.rows), _spreading(settings.columns)
        y, x = ((np.arange(size) + 0.5) / size for size in (settings.rows, settings.columns))
        self.lat, self.lon = south + (north - south) * y, west + ((east - west) % 360 or 360) * x
        self.x, self.y = np.meshgrid(x.astype("f4"), y.astype("f4"))
        coast, height, self.wetness, self.rainy_season = self._fields(4, 1.2, 0)
        self.height = np.maximum(height, 0) ** 2
        self.sea = np.where(np.hypot(self.x - 0.5, self.y - 0.5) > 0.5 + 0.04 * coast, np.nan, 0)

    def _fields(self, count: int, smoothing: float, *key: int) -> np.ndarray:
        knots = np.random.default_rng([self.settings.seed, *key]).normal(
            size=(count, _KNOTS, _KNOTS)
        )
        smooth = gaussian_filter(knots, smoothing, axes=(1, 2), mode="wrap") * 3.5 * smoothing
        return self._down @ smooth.astype("f4") @ self._across.T

    def maps(self, name: str, years: np.ndarray, first: int) -> np.ndarray:
        """At these times, in years since the start. `first` is the first one's step."""
        phase = (2 * np.pi * (years % 1 - 0.04)).astype("f4")[:, None, None]
        lat = self.lat.astype("f4")[:, None]
        weather = self._fields(len(years), 2, 1 + (name == "pr"), first)
        is_daily = self.settings.step == "day"
        if name == "pr":
            seasonal = 0.5 * self.rainy_season * np.cos(phase) * np.sign(lat)
            usual = 0.35 * self.wetness + 1.6 * self.x - 0.5
            values = np.exp(usual + seasonal + (0.9 if is_daily else 0.3) * weather)
        else:
            mean = 28 - 0.0095 * lat**2 - 2 * self.height
            mean += (6 - np.tanh(self.wetness)) * (1 if name == "tmax" else -1)
            swing = 0.3 * lat * (1.1 - np.abs(self.x - 0.5))
            values = mean - swing * np.cos(phase) + (4 if is_daily else 1.5) * weather
            is_later = years >= self.settings.years // 2
            values[is_later] += self.settings.warming * ((self.x < 0.45) & (self.y < 0.5))
        return values + self.sea.astype("f4")


def _spreading(size: int) -> np.ndarray:
    """Linear interpolation from the knots."""
    distance = np.linspace(0, _KNOTS - 1, size)[:, None] - np.arange(_KNOTS)
    return np.maximum(1 - np.abs(distance), 0).astype("f4")


def synthetic_climate(settings: SyntheticClimate) -> xr.Dataset:
    """Lazy, in chunks of whole maps."""
    first, shape = settings.first_year, (settings.rows, settings.columns)
    frequency = "D" if settings.step == "day" else "MS"
    time = xr.date_range(str(first), f"{first + settings.years - 1}-12-31", freq=frequency)
    if (gigabytes := 12e-9 * len(time) * shape[0] * shape[1]) > _MOST_GIGABYTES:
        raise UserError(f"That is {gigabytes:,.0f} GB, over {_MOST_GIGABYTES}. Ask for less.")
    if not -90 <= settings.region[1] < settings.region[3] <= 90:
        raise UserError("The region must be [west,south,east,north], in degrees.")
    years = np.array(time.year - first + (time.day_of_year + 14 * (frequency == "MS")) / 367)
    continent, size = _Continent(settings), max(1, _BLOCK_VALUES // (shape[0] * shape[1]))

    def variable(name: str) -> xr.Variable:
        steps = dask.array.arange(len(time), chunks=size)
        values = steps.map_blocks(
            lambda some: continent.maps(name, years[some], some[0]),
            new_axis=[1, 2],
            chunks=(steps.chunks[0], *shape),
            meta=np.empty((0, 0, 0), "f4"),
        )
        attributes = {"long_name": f"synthetic {name}", "units": _UNITS[name]}
        return xr.Variable(("time", "lat", "lon"), values, attributes)

    return xr.Dataset(
        {name: variable(name) for name in _UNITS},
        {
            "time": time,
            "lat": ("lat", continent.lat, {"units": "degrees_north"}),
            "lon": ("lon", continent.lon, {"units": "degrees_east"}),
        },
        {"Conventions": "CF-1.8", "title": "Synthetic climate", "synthetic": "true"},
    )


def write_synthetic(path: Path, settings: SyntheticClimate) -> None:
    write_dataset(synthetic_climate(settings), path)
