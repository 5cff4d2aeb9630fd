"""Find time, latitude, longitude and the data variables in a dataset, whatever their names."""

import warnings
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import xarray as xr
from cf_xarray.criteria import coordinate_criteria

from terratrain.errors import UserError, unknown

USUAL_NAMES = {
    "latitude": ("lat", "latitude", "lats", "nav_lat", "xlat"),
    "longitude": ("lon", "long", "longitude", "lons", "lng", "nav_lon", "xlong"),
}
POSITION_UNITS = ("degrees_north", "degrees_east")
NAMED_AFTER_FILES = "named_after_files"  # in a dataset's encoding: the variables that had no name
_MAP_NAMES = {"y": ("northing", "row", "rlat"), "x": ("easting", "col", "column", "rlon")}


def time_dimension(data: xr.Dataset | xr.DataArray) -> str | None:
    """The longest dimension of dates: a file may also have a reference time."""
    lengths = {
        str(name): len(index)
        for name, index in data.indexes.items()
        if name in data.dims and (isinstance(index, xr.CFTimeIndex) or index.dtype.kind == "M")
    }
    return max(lengths, key=lengths.__getitem__, default=None)


def series_variables(dataset: xr.Dataset) -> list[str]:
    """The numeric variables that run along time, less quality flags. Bookkeeping comes last."""
    time = time_dimension(dataset)
    if time is None:
        raise UserError(
            f"The data has no time axis: its dimensions are {', '.join(map(str, dataset.dims))}. "
            "One must have a coordinate of dates, with units such as 'days since 2000-01-01'."
        )
    ancillary = " ".join(v.attrs.get("ancillary_variables", "") for v in dataset.values()).split()
    series = {
        str(name): variable
        for name, variable in dataset.items()
        if time in variable.dims
        and variable.dtype.kind in "fiu"
        and name not in ancillary
        and not {"flag_values", "flag_masks"} & set(variable.attrs)
        and not is_position(variable)
    }
    if not series:
        raise UserError(f"No numeric variable runs along {time!r}. Give a file of time series.")

    def unlikeliness(name: str) -> tuple[bool, bool, int]:
        is_described = {"units", "standard_name"} & set(series[name].attrs)
        return (
            series[name].ndim == 1 or name.endswith(("bnds", "bounds")),
            not is_described,
            -min(series[name].ndim, 3),
        )

    return sorted(series, key=unlikeliness)


def static_variables(dataset: xr.Dataset, dims: Iterable[Hashable]) -> list[str]:
    """The maps that lie on the places of a variable along `dims`."""
    space = set(dims) - {time_dimension(dataset)}
    maps = (dataset[name] for name in dataset.variables if name not in dataset.dims)
    numeric = (v for v in maps if v.dtype.kind in "fiub" and not is_position(v))
    return [str(v.name) for v in numeric if v.ndim and set(v.dims) <= space]


def under_names(dataset: xr.Dataset, names: Iterable[str | None]) -> xr.Dataset:
    """With variables renamed to these, where they differ only in letter case.

    A raster that is named after its files, as MOD13Q1_250m_NDVI, also answers to words of that
    name and, if it is the only variable, to any name that shares one.
    """
    renamed: dict[Hashable, str] = {}
    for name in (name for name in names if name and name not in dataset.variables):
        words = set(name.lower().split("_"))
        shared = {
            other: words & set(other.lower().split("_"))
            for other in dataset.encoding.get(NAMED_AFTER_FILES, ())
        }
        least = 1 if len(dataset) == 1 else len(words)
        matches = [other for other in dataset if str(other).lower() == name.lower()]
        matches = matches or [other for other in shared if len(shared[other]) >= least]
        if len(matches) == 1 and matches[0] in dataset:
            renamed.setdefault(matches[0], name)
    return dataset.rename_vars(renamed)


def variable_along_time(dataset: xr.Dataset, name: str) -> xr.DataArray:
    series = series_variables(dataset)
    if name not in dataset.data_vars:
        raise unknown("variable", name, series)
    if time_dimension(dataset[name]) is None or dataset[name].dtype.kind not in "fiu":
        raise UserError(f"{name!r} is not a numeric time series. Choose from: {', '.join(series)}.")
    return dataset[name]


def is_of_a_projection(axis: xr.DataArray) -> bool:
    """A rotated pole's axes are often labelled as degrees north and east."""
    is_marked = str(axis.attrs.get("standard_name")).startswith(("grid_", "projection_"))
    return is_marked or str(axis.name).lower() in ("rlat", "rlon")


def _is_coordinate(variable: xr.DataArray, kind: str) -> bool:
    if is_of_a_projection(variable):
        return False
    attributes = {key: value for key, value in variable.attrs.items() if isinstance(value, str)}
    marks = coordinate_criteria[kind].items()
    return variable.dtype.kind in "fiu" and (
        any(attributes.get(key) in values for key, values in marks)
        or attributes.get("units", "").lower() in coordinate_criteria[kind]["units"]
        or str(variable.name).lower() in USUAL_NAMES[kind]
    )


def is_position(variable: xr.DataArray) -> bool:
    return any(_is_coordinate(variable, kind) for kind in USUAL_NAMES)


def stored_coordinate(
    dataset: xr.Dataset, kind: str, of: xr.DataArray | None = None
) -> xr.DataArray | None:
    """The "latitude" or "longitude" of a variable or of most, by CF attributes or by name.

    A file may hold several: of cells' edges, or of a staggered grid.
    """
    time = time_dimension(dataset)
    everything = [dataset[name] for name in dataset.variables]
    found = [v for v in everything if time not in v.dims and _is_coordinate(v, kind)]
    if of is not None:
        found = [v for v in found if set(v.dims) <= set(of.dims)]
        named = str(of.encoding.get("coordinates", of.attrs.get("coordinates"))).split()
        found = [v for v in found if v.name in named and v.ndim] or found

    def fitness(coordinate: xr.DataArray) -> tuple[int, bool, int]:
        users = sum(set(coordinate.dims) <= set(other.dims) for other in dataset.values())
        return users if coordinate.ndim else 0, coordinate.name in dataset.coords, -coordinate.ndim

    return max(found, key=fitness, default=None)


def find_coordinate(
    dataset: xr.Dataset, kind: str, of: xr.DataArray | None = None
) -> xr.DataArray | None:
    """In degrees: as stored, or else from the grid's projection."""
    found = stored_coordinate(dataset, kind, of)
    if found is None:
        from terratrain.data.projection import unprojected

        return unprojected(dataset, kind)
    if str(found.attrs.get("units")).startswith("rad"):
        return found.copy(data=np.degrees(found.values))
    return found


def map_dimensions(dataset: xr.Dataset | xr.DataArray) -> tuple[str, str]:
    """The dimensions along which a map's rows and columns run, by name or by CF attributes."""

    def along(axis: str, kind: str) -> str:
        usual = (axis, *USUAL_NAMES[kind], *_MAP_NAMES[axis])
        found = [dim for dim in dataset.dims if str(dim).lower() in usual]
        if not found:  # asked second, because it takes milliseconds
            with warnings.catch_warnings(action="ignore"):
                marked = dataset.cf.axes.get(axis.upper(), []) + dataset.cf.coordinates.get(
                    kind, []
                )
            found = [name for name in marked if name in dataset.dims]
        if found:
            return str(found[0])
        raise UserError(
            f"The data is no map: its dimensions are {', '.join(map(str, dataset.dims))}. "
            "Two must be x and y, or longitude and latitude."
        )

    return along("y", "latitude"), along("x", "longitude")


def order_eastwards(lon: np.ndarray) -> tuple[np.ndarray, bool]:
    """The columns in order from the widest gap, and whether they go round the globe."""
    order = lon.argsort()
    gaps = np.diff(lon[order], prepend=lon.max() - 360)
    wraps = len(lon) > 2 and bool(gaps.max() < 1.5 * np.median(gaps))
    return (order if wraps else np.roll(order, -gaps.argmax())), wraps


def wrap_longitude(lon: Any) -> Any:
    return xr.where((lon < -180) | (lon >= 180), (lon + 180) % 360 - 180, lon)
