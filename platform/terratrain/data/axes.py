"""Find time, latitude, longitude and the data variables in a dataset, whatever their names."""

import warnings

import cf_xarray  # noqa: F401  (registers the .cf accessor)
import numpy as np
import xarray as xr

from terratrain.errors import UserError, unknown

_USUAL_NAMES = {"latitude": ("lat", "latitude"), "longitude": ("lon", "long", "longitude")}
_MAP_NAMES = {"y": ("northing", "row"), "x": ("easting", "col", "column")}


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
    }
    if not series:
        raise UserError(f"No numeric variable runs along {time!r}. Give a file of time series.")

    def unlikeliness(name: str) -> tuple[bool, bool, int]:
        is_described = {"units", "standard_name"} & set(series[name].attrs)
        return series[name].ndim == 1, not is_described, -min(series[name].ndim, 3)

    return sorted(series, key=unlikeliness)


def variable_along_time(dataset: xr.Dataset, name: str) -> xr.DataArray:
    series = series_variables(dataset)
    if name not in dataset.data_vars:
        raise unknown("variable", name, series)
    if time_dimension(dataset[name]) is None or dataset[name].dtype.kind not in "fiu":
        raise UserError(f"{name!r} is not a numeric time series. Choose from: {', '.join(series)}.")
    return dataset[name]


def find_coordinate(dataset: xr.Dataset, kind: str) -> xr.DataArray | None:
    """The "latitude" or "longitude", by its CF attributes or else by its name."""
    # Station files often hold their positions as data variables.
    with warnings.catch_warnings(action="ignore"):
        names = dataset.set_coords(list(dataset.data_vars)).cf.coordinates.get(kind, [])
    names = [*names, *(n for n in dataset.variables if str(n).lower() in _USUAL_NAMES[kind])]
    time = time_dimension(dataset)
    static = [name for name in names if time not in dataset[name].dims]
    return dataset[min(static, key=lambda name: dataset[name].ndim)] if static else None


def map_dimensions(dataset: xr.Dataset | xr.DataArray) -> tuple[str, str]:
    """The dimensions along which a map's rows and columns run, by name or by CF attributes."""

    def along(axis: str, kind: str) -> str:
        usual = (axis, *_USUAL_NAMES[kind], *_MAP_NAMES[axis])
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


def wrap_longitude(lon: np.ndarray) -> np.ndarray:
    return np.where((lon < -180) | (lon >= 180), (lon + 180) % 360 - 180, lon)
