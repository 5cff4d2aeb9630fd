"""The points at which a user wants the fields: a grid or a list, in a dataset or a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from terratrain.data.paths import NETCDF, is_zarr, suffix_of
from terratrain.data.source import open_source
from terratrain.data.table import read_table
from terratrain.errors import UserError
from terratrain.task import Arrays
from terratrain_tasks.pinn.domain import Bounds

_MOST_ROWS, _MOST_POINTS = 1_000_000, 50_000_000
_GRID_POINTS = 40_000
_SLACK = 1e-6  # of a coordinate's size, for values that were stored as float32


def spellings(name: str) -> tuple[str, ...]:
    return (name, "time") if name == "t" else (name,)


def means_grid(source: Any) -> bool:
    """The word `grid`, or nothing, stands for a task's own grid."""
    return source is None or (isinstance(source, str) and source == "grid")


def is_table(source: Any) -> bool:
    if isinstance(source, str | Path):
        return suffix_of(source) not in NETCDF and not is_zarr(source)
    return isinstance(source, pd.DataFrame)


def grid(bounds: Bounds, counts: Sequence[int] = ()) -> xr.Dataset:
    """With so many intervals along each coordinate."""
    counts = counts or [min(round(_GRID_POINTS ** (1 / len(bounds))), 1000)] * len(bounds)
    pairs = zip(bounds.items(), counts, strict=True)
    return xr.Dataset({}, {name: np.linspace(*ends, count + 1) for (name, ends), count in pairs})


def open_points(source: Any, names: Sequence[str]) -> xr.Dataset:
    if not is_table(source):
        return open_source(source, along_time=False)
    table = read_table(source, {name: spellings(name) for name in names}, _MOST_ROWS)
    numbers = table.numbers([name for name in names if name in table])
    along = names[0] if len(names) == 1 else "point"
    return xr.Dataset({}, {name: (along, numbers[name].to_numpy()) for name in numbers})


def variable(dataset: xr.Dataset, name: str) -> xr.DataArray | None:
    """Under any of its spellings, in any letter case."""
    by_lower_case = {str(key).lower(): key for key in dataset.variables}
    for spelling in spellings(name):
        key = spelling if spelling in dataset.variables else by_lower_case.get(spelling.lower())
        if key is not None:
            if dataset[key].dtype.kind not in "iuf":
                raise UserError(
                    f"{key} must hold plain numbers, not {dataset[key].dtype}. Convert it."
                )
            return dataset[key]
    return None


def coordinates(dataset: xr.Dataset, limits: Bounds) -> dict[str, xr.DataArray]:
    """Each coordinate at every point, all of one shape."""
    found = []
    for name, (low, high) in limits.items():
        values = variable(dataset, name)
        if values is None or not values.size:
            raise UserError(f"The input has no {name}. Give it {' and '.join(limits)}.")
        if not np.isfinite(values.values).all():
            raise UserError(f"Some values of {name} are missing. Fill or drop them.")
        slack = _SLACK * np.abs(values.values).max()
        is_inside = (low - slack <= values.values) & (values.values <= high + slack)
        if not is_inside.all():
            raise UserError(
                f"The solution holds for {name} from {low:g} to {high:g}, and the input has "
                f"{values.values[~is_inside].flat[0]:g}. Keep to that range."
            )
        found.append(values)
    sizes = {dim: size for values in found for dim, size in values.sizes.items()}
    if np.prod(list(sizes.values()), dtype=float) > _MOST_POINTS:
        raise UserError(f"The input has over {_MOST_POINTS:,} points. Predict it in parts.")
    given = {values.name: values.variable for values in found}
    spread = {
        n: v.variable.set_dims(sizes).astype(float) for n, v in zip(limits, found, strict=True)
    }
    labels = {name: label.variable for values in found for name, label in values.coords.items()}
    whole = xr.Dataset(dict(enumerate(spread.values())), labels | given)
    return {name: whole[place] for place, name in enumerate(spread)}


def labelled(fields: Arrays, where: dict[str, xr.DataArray]) -> xr.Dataset:
    like = next(iter(where.values()))
    return xr.Dataset({name: (like.dims, values) for name, values in fields.items()}, like.coords)
