"""The gaps that xarray leaves in: values outside `valid_range`, and ones never written."""

from typing import Any

import numpy as np
import xarray as xr

from terratrain.console import warn

RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")

# What netCDF stores where nothing was written, if the variable declares no fill value.
_UNWRITTEN_INTEGERS = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
_UNWRITTEN_FLOAT = 9.9e36
USUAL_FILLS = np.array([-999, -999.9, -9999, -9999.9, -10000, -32768, -99999, 1e20], "f4")


def drop_usual_fills(values: np.ndarray) -> None:
    """Make gaps of fill values that a file does not declare. Real values are hardly ever these."""
    low, high = (end.reduce(values, axis=None, initial=0) for end in (np.fmin, np.fmax))
    for fill in USUAL_FILLS[(low <= USUAL_FILLS) & (high >= USUAL_FILLS)]:
        if (is_fill := values == fill).any():
            warn(f"{fill:g} is taken as a gap, though the data does not declare it as its fill.")
            values[is_fill] = np.nan


def with_gaps(values: np.ndarray, variable: xr.Variable) -> np.ndarray:
    """Decoded values, with NaN for those that are no data."""
    if values.size and np.dtype(variable.encoding.get("dtype", values.dtype)).kind == "f":
        # Floats are valid within limits, so their extremes can spare a test of each.
        extremes = np.array([end.reduce(values, axis=None) for end in (np.fmin, np.fmax)])
        if is_valid(extremes, variable).all():
            return values
    valid = is_valid(values, variable)
    return values if valid.all() else np.where(valid, values, np.float32(np.nan))


def is_valid(values: Any, variable: xr.Variable) -> Any:
    """Which decoded values of a variable are data. They may be a numpy or an xarray object."""
    attributes, encoding = variable.attrs, variable.encoding
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    scale, offset = float(encoding.get("scale_factor", 1)), float(encoding.get("add_offset", 0))
    valid = abs(values) < np.float32(_UNWRITTEN_FLOAT)
    unwritten = _UNWRITTEN_INTEGERS.get(stored.str[1:])
    if unwritten and "dtype" in encoding and not {"_FillValue", "missing_value"} & set(encoding):
        valid &= abs((values - offset) / scale - unwritten) > 0.5
    limits = attributes.get("valid_range", [attributes.get(name) for name in RANGE_ATTRIBUTES[1:]])
    if np.shape(limits) != (2,):
        return valid
    for sign, limit in zip((-1, 1), limits, strict=True):
        if np.asarray(limit).dtype.kind in "iu" and stored.kind in "iu":
            valid &= sign * ((values - offset) / scale - limit) < 0.5  # a limit of packed values
        elif np.asarray(limit).dtype.kind in "iuf":
            valid &= sign * (values - float(limit)) <= 1e-6 * abs(float(limit))
    return valid
