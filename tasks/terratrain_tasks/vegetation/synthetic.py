"""Synthetic cubes: one that looks like a region, and one with ever more to learn."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, PositiveInt
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

from terratrain.data.write import write_dataset

_FIRST_YEAR, _STEP_DAYS, _STEPS_A_YEAR = 2004, 16, 23
_WAVES = 512

Variables = dict[str, tuple[np.ndarray, str]]  # values and units


@dataclass
class SyntheticCube:
    kind: Literal["region", "scaling"] = "region"
    rows: PositiveInt = 24
    columns: PositiveInt = 32
    years: Annotated[int, Field(ge=1, le=200)] = 16
    noise: Annotated[float, Field(ge=0)] = 0.01  # the sensor's, in NDVI
    gaps: Annotated[float, Field(ge=0, lt=1)] = 0.03  # the share of values lost to cloud
    seed: Annotated[int, Field(ge=0)] = 0


def _remembered(forcing: np.ndarray, memory: float) -> np.ndarray:
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], forcing, axis=0)


def _region(shape: tuple[int, int, int], random: np.random.Generator) -> Variables:
    """Rain and warmth drive greenness, with a delay and a limit. Neighbours share their weather."""

    def field(shape: tuple[int, ...], smoothing: float) -> np.ndarray:
        noise = gaussian_filter(
            random.standard_normal(shape), smoothing, axes=(-2, -1), mode="wrap"
        )
        return noise / (noise.std() or 1)

    phase = 2 * np.pi * np.arange(shape[0])[:, None, None] / _STEPS_A_YEAR
    season = -np.cos(phase + 0.4 * field(shape[1:], 4))
    fertility = np.tanh(field(shape[1:], 3))
    wetness, warmth = _remembered(field(shape, 1), 0.3), _remembered(field(shape, 1), 0.6)
    soil = np.roll(_remembered(np.tanh(wetness), 0.8), 1, axis=0)
    heat_stress = np.roll(np.maximum(warmth, 0) * (1 + season), 2, axis=0)
    growth = 1.2 * season + 0.6 * fertility + 0.5 * soil * (1.2 + season) - 0.4 * heat_stress
    return {
        "ndvi": (0.1 + 0.75 / (1 + np.exp(-growth)), "1"),
        "temperature": (12 + 9 * season + 2 * warmth, "degC"),
        "precipitation": (2 * np.exp(0.6 * wetness - 0.3 * season), "mm d-1"),
    }


def _scaling(shape: tuple[int, int, int], random: np.random.Generator) -> Variables:
    """Greenness is a rugged function of the last step's weather, and each cell has its own weather.

    The function sums waves, the finer the weaker, so each larger model has some more to resolve.
    """
    weather = _remembered(random.standard_normal((*shape, 4)), 0.9).astype(np.float32)
    fineness = np.geomspace(0.5, 24, _WAVES)
    directions = random.standard_normal((4, _WAVES))
    waves = (directions / np.linalg.norm(directions, axis=0) * fineness).astype(np.float32)
    phases = random.uniform(0, 2 * np.pi, _WAVES).astype(np.float32)
    heights = fineness**-0.3
    heights = (heights / np.sqrt(np.square(heights).sum() / 2)).astype(np.float32)
    response = np.stack([np.sin(step @ waves + phases) @ heights for step in weather])
    season = -np.cos(2 * np.pi * np.arange(shape[0])[:, None, None] / _STEPS_A_YEAR)
    return {
        "ndvi": (0.5 + 0.05 * season + 0.08 * np.roll(response, 1, axis=0), "1"),
        "temperature": (12 + 2 * weather[..., 0], "degC"),
        "soil_moisture": (0.3 + 0.04 * weather[..., 1], "1"),
        "radiation": (170 + 25 * weather[..., 2], "W m-2"),
        "evaporation": (2 + 0.3 * weather[..., 3], "mm d-1"),
    }


def synthetic_cube(settings: SyntheticCube) -> xr.Dataset:
    random = np.random.default_rng(settings.seed)
    shape = (settings.years * _STEPS_A_YEAR, settings.rows, settings.columns)
    variables = (_region if settings.kind == "region" else _scaling)(shape, random)
    ndvi = variables["ndvi"][0]
    ndvi += settings.noise * random.standard_normal(shape)
    ndvi[random.random(shape) < settings.gaps] = np.nan
    years = range(_FIRST_YEAR, _FIRST_YEAR + settings.years)
    time = np.concatenate(
        [pd.date_range(str(year), periods=_STEPS_A_YEAR, freq=f"{_STEP_DAYS}D") for year in years]
    )
    spacing = min(0.5, 40 / max(shape[1:]))
    return xr.Dataset(
        {
            name: (
                ("time", "lat", "lon"),
                values.astype(np.float32),
                {"long_name": f"synthetic {name}", "units": units},
            )
            for name, (values, units) in variables.items()
        },
        {
            "time": time,
            "lat": ("lat", 40 + spacing * np.arange(shape[1]), {"units": "degrees_north"}),
            "lon": ("lon", 5 + spacing * np.arange(shape[2]), {"units": "degrees_east"}),
        },
        {"Conventions": "CF-1.8", "title": "Synthetic vegetation cube", "synthetic": "true"},
    )


def write_synthetic(path: Path, settings: SyntheticCube) -> None:
    write_dataset(synthetic_cube(settings), path)
