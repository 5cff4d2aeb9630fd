"""A synthetic cube: rain and warmth drive greenness, with a delay and a limit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, PositiveInt
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

from terratrain.data.source import write_dataset

_FIRST_YEAR, _STEP_DAYS, _STEPS_A_YEAR = 2004, 16, 23


@dataclass
class SyntheticCube:
    rows: PositiveInt = 24
    columns: PositiveInt = 32
    years: Annotated[int, Field(ge=1, le=200)] = 16
    noise: Annotated[float, Field(ge=0)] = 0.01  # the sensor's, in NDVI
    gaps: Annotated[float, Field(ge=0, lt=1)] = 0.03  # the share of values lost to cloud
    seed: Annotated[int, Field(ge=0)] = 0


def synthetic_cube(settings: SyntheticCube) -> xr.Dataset:
    random = np.random.default_rng(settings.seed)
    shape = (settings.years * _STEPS_A_YEAR, settings.rows, settings.columns)

    def field(shape: tuple[int, ...], smoothing: float) -> np.ndarray:
        noise = gaussian_filter(
            random.standard_normal(shape), smoothing, axes=(-2, -1), mode="wrap"
        )
        return noise / (noise.std() or 1)

    def remembered(forcing: np.ndarray, memory: float) -> np.ndarray:
        return lfilter([np.sqrt(1 - memory**2)], [1, -memory], forcing, axis=0)

    phase = 2 * np.pi * np.arange(shape[0])[:, None, None] / _STEPS_A_YEAR
    season = -np.cos(phase + 0.4 * field(shape[1:], 4))
    fertility = np.tanh(field(shape[1:], 3))
    wetness, warmth = remembered(field(shape, 1), 0.3), remembered(field(shape, 1), 0.6)
    soil = np.roll(remembered(np.tanh(wetness), 0.8), 1, axis=0)
    heat_stress = np.roll(np.maximum(warmth, 0) * (1 + season), 2, axis=0)
    growth = 1.2 * season + 0.6 * fertility + 0.5 * soil * (1.2 + season) - 0.4 * heat_stress
    ndvi = 0.1 + 0.75 / (1 + np.exp(-growth)) + settings.noise * random.standard_normal(shape)
    ndvi[random.random(shape) < settings.gaps] = np.nan

    years = range(_FIRST_YEAR, _FIRST_YEAR + settings.years)
    time = np.concatenate(
        [pd.date_range(str(year), periods=_STEPS_A_YEAR, freq=f"{_STEP_DAYS}D") for year in years]
    )
    variables = {
        "ndvi": (ndvi, "1"),
        "temperature": (12 + 9 * season + 2 * warmth, "degC"),
        "precipitation": (2 * np.exp(0.6 * wetness - 0.3 * season), "mm d-1"),
    }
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
