"""A dataset to a file, in the format that the name asks for."""

import warnings
from pathlib import Path

import pandas as pd
import xarray as xr

from terratrain.data.paths import RASTERS, is_store
from terratrain.errors import UserError
from terratrain.files import atomic

CUBES = (".nc", ".nc4", ".zarr")
_MOST_COLUMNS = 20


def check_output(path: Path, formats: tuple[str, ...] = (*CUBES, *RASTERS, ".csv")) -> None:
    if path.suffix.lower() not in formats:
        raise UserError(f"Cannot tell the format of {path}. End its name in {', '.join(formats)}.")
    if path.is_dir() and not is_store(path):
        raise UserError(f"{path} is a folder that is not a Zarr store. Choose another name.")


def write_dataset(dataset: xr.Dataset, path: Path) -> None:
    """NetCDF, Zarr, GeoTIFF or CSV. What was there stays until the new one is whole."""
    check_output(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = path.suffix.lower()
    with atomic(path) as draft, warnings.catch_warnings(action="ignore"):
        if suffix == ".zarr":
            dataset.to_zarr(draft)
        elif suffix in RASTERS:
            from terratrain.data.geotiff import write_geotiff

            write_geotiff(dataset, draft)
        elif suffix == ".csv":
            draft.write_text(csv_text(as_table(dataset)), encoding="utf-8")
        else:
            dataset.to_netcdf(draft, engine="netcdf4")


def as_table(dataset: xr.Dataset) -> pd.DataFrame:
    """A dimension that only some variables have, such as quantiles, turns into columns."""
    shared = set.intersection(*(set(variable.dims) for variable in dataset.values()))
    columns: dict[str, xr.DataArray] = {}
    for name, variable in dataset.items():
        match [dim for dim in variable.dims if dim not in shared]:
            case []:
                columns[str(name)] = variable
            case [dim] if variable.sizes[dim] <= _MOST_COLUMNS and shared:
                parts = variable.assign_coords({dim: variable[dim]}).to_dataset(dim)
                columns |= {f"{name}_{label}": part for label, part in parts.items()}
            case _:
                raise UserError(
                    "These variables differ in shape, so they make no table. Write a .nc."
                )
    table = xr.Dataset(columns)
    table = table.drop_vars(
        [name for name in table.coords if "grid_mapping_name" in table[name].attrs]
    )
    if not table.dims:  # a single point
        return table.expand_dims("row").to_dataframe().reset_index(drop=True)
    return table.to_dataframe().reset_index()


def csv_text(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, and so stays text."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    safe = table.apply(lambda column: column.map(as_text) if column.dtype.kind == "O" else column)
    return safe.rename(columns=as_text).to_csv(index=False, float_format="%.10g")
