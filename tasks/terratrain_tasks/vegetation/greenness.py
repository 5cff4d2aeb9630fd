"""Greenness from what it is made of: kNDVI from NDVI, and NDVI from red and near-infrared."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from terratrain.errors import UserError
from terratrain_tasks.vegetation.settings import VegetationData

LONG_NAMES = {
    "kndvi": "kernel normalized difference vegetation index",
    "ndvi": "normalized difference vegetation index",
}
_LARGEST_NDVI = 1.2  # products overshoot 1 a little; stored integers reach thousands


def _named(dataset: xr.Dataset, name: str) -> str | None:
    return next((str(key) for key in dataset if str(key).lower() == name), None)


def ingredients(dataset: xr.Dataset, target: str, data: VegetationData) -> list[str]:
    """The target itself, NDVI, or red and near-infrared: the first that the source has."""
    if target in dataset or target.lower() not in LONG_NAMES:
        return [target]
    red, nir = data.red or _named(dataset, "red"), data.nir or _named(dataset, "nir")
    has_bands = red in dataset and nir in dataset
    index = _named(dataset, "ndvi")
    if index and not (has_bands and data.red):
        return [index]
    return [str(red), str(nir)] if has_bands else [target]


def choose_target(dataset: xr.Dataset, names: Sequence[str], data: VegetationData) -> str:
    """By default greenness, where the data has it or its bands, and else the first of `names`."""
    ready = [name for name in names if name.lower() in LONG_NAMES]
    from_bands = ["kndvi"] * (len(ingredients(dataset, "kndvi", data)) == 2)
    target = data.target or (from_bands if data.red else ready or from_bands or names)[0]
    if ingredients(dataset, target, data)[0] not in dataset and target.lower() in LONG_NAMES:
        raise UserError(
            f"The data has no {target!r}, no NDVI and no bands named red and nir. Name the bands "
            f"with data.red and data.nir, or choose data.target from: {', '.join(names)}."
        )
    return target


def ndvi(red: np.ndarray, nir: np.ndarray) -> np.ndarray:
    index = (nir - red) / np.where(nir + red > 0, nir + red, np.nan)
    return np.where(np.abs(index) <= 1, index, np.nan)


def kndvi(index: np.ndarray) -> np.ndarray:
    """Water becomes a gap: squaring would turn its negative NDVI into green."""
    return np.where(index >= 0, np.tanh(np.square(index)), np.nan)


def derive(target: str, made_of: Sequence[str], values: np.ndarray) -> np.ndarray:
    """From values[..., variable] that begin with its `ingredients`."""
    index = ndvi(values[..., 0], values[..., 1]) if len(made_of) == 2 else values[..., 0]
    if (largest := np.fmax.reduce(index, axis=None, initial=0)) > _LARGEST_NDVI:
        raise UserError(
            f"{made_of[0]!r} reaches {largest:g}, and kNDVI needs NDVI within -1 to 1. "
            "Give the variable its scale_factor, or its _FillValue."
        )
    return kndvi(index) if target.lower() == "kndvi" else index
