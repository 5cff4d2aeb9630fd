"""From a file as it is stored to CF data with a time axis, mending what writers get wrong."""

from contextlib import suppress

import numpy as np
import xarray as xr

from terratrain.data.axes import is_position, time_dimension
from terratrain.data.combine import lazy
from terratrain.data.dates import decode_dates, with_time_axis
from terratrain.data.gaps import RANGE_ATTRIBUTES
from terratrain.data.sites import unragged


def decode(stored: xr.Dataset) -> xr.Dataset:
    for variable in stored.variables.values():
        if variable.dtype.kind in "fiu":
            _mend_packing(variable)
        if " since " in str(variable.attrs.get("units")):
            _mend_calendar(variable, stored.attrs)
    dataset = xr.decode_cf(stored, decode_times=False, decode_timedelta=False, decode_coords="all")
    return decode_dates(dataset)


def _mend_calendar(time: xr.Variable, of_the_file: dict) -> None:
    """GFDL's models wrote `calendar_type`, and some writers give the file the calendar."""
    if calendar := time.attrs.get("calendar_type", of_the_file.get("calendar")):
        time.attrs.setdefault("calendar", calendar)


def _mend_packing(variable: xr.Variable) -> None:
    attributes = variable.attrs
    if "nodata" in attributes:
        attributes.setdefault("missing_value", attributes.pop("nodata"))
    for name in ("scale_factor", "add_offset", "missing_value"):
        if isinstance(attributes.get(name), str):
            with suppress(ValueError):
                attributes[name] = float(attributes.pop(name).rstrip("f"))
    if "missing_value" in attributes and variable.dtype.kind == "f":
        # 1e20 as a double is not 1e20 as a float32, and writers mix the two.
        given = np.ravel(attributes["missing_value"])
        meant = np.union1d(given.astype(variable.dtype), given.astype(str).astype(variable.dtype))
        attributes["missing_value"] = meant.squeeze()[()]
    if str(attributes.get("_Unsigned")).lower() == "true":  # xarray sees to `_FillValue` only
        for name in attributes.keys() & {"missing_value", *RANGE_ATTRIBUTES}:
            if (given := np.asarray(attributes[name])).dtype.kind == "i":
                attributes[name] = given.astype(f"u{variable.dtype.itemsize}")[()]


def as_series(dataset: xr.Dataset) -> xr.Dataset:
    """With one time axis for all places, and positions that do not run along it."""
    dataset = with_time_axis(unragged(decode_dates(dataset)))
    mappings = {variable.attrs.get("grid_mapping") for variable in dataset.values()}
    dataset = dataset.set_coords(mappings & set(dataset.data_vars))
    time = time_dimension(dataset)
    for name in [name for name, v in dataset.variables.items() if time in v.dims and v.size]:
        if is_position(dataset[name]):  # WRF repeats them at each step
            first, last = (dataset.variables[name].isel({time: end}) for end in (0, -1))
            dataset = dataset.assign_coords({name: first}) if first.equals(last) else dataset
    if "expver" in dataset.dims:  # ERA5's final and preliminary values, of which a step has one
        dataset = lazy(dataset)
        final, preliminary = (dataset.isel(expver=end, drop=True) for end in (0, -1))
        split = [name for name in dataset if "expver" in dataset[name].dims]
        dataset = final.assign({name: final[name].fillna(preliminary[name]) for name in split})
    return dataset
