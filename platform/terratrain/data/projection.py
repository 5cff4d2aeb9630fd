"""Latitudes and longitudes of a rotated or projected grid that stores none."""

import json
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from terratrain.data.axes import is_of_a_projection, map_dimensions
from terratrain.data.units import conversion
from terratrain.errors import UserError

_AS_TEXT = ("crs_wkt", "spatial_ref", "crs", "proj4", "proj4_params", "proj4text", "epsg_code")
_CHUNK = 1024


def unprojected(dataset: xr.Dataset, kind: str) -> xr.DataArray | None:
    """Lazy, since a raster may have more cells than memory holds."""
    try:
        y, x = (dataset.coords[dim] for dim in map_dimensions(dataset) if dim in dataset.indexes)
    except (UserError, ValueError):
        return None
    mapping = _mapping(dataset)
    if mapping is None:
        axis = y if kind == "latitude" else x
        in_degrees = str(axis.attrs.get("units")).startswith("degree")
        return axis if in_degrees and not is_of_a_projection(axis) else None
    for name, axis in (("false_northing", y), ("false_easting", x)):
        if name in mapping and str(axis.attrs.get("units")).lower().startswith(("km", "kilom")):
            mapping = mapping | {name: 1000 * mapping[name]}  # CF has them in the axes' units
    text = json.dumps(mapping, default=lambda value: value.tolist(), sort_keys=True)
    axes = (xr.Variable(a.dims, _in_own_units(a, text)).chunk(_CHUNK) for a in (y, x))
    degrees = xr.apply_ufunc(
        _degrees,
        *axes,
        kwargs={"mapping": text, "kind": kind},
        dask="parallelized",
        output_dtypes=[float],
    )
    return xr.DataArray(degrees, {y.name: y.variable, x.name: x.variable}, name=kind)


def _mapping(dataset: xr.Dataset) -> dict[str, Any] | None:
    """CF's grid mapping, or else a projection that some attribute spells out."""
    holders = [variable.attrs for variable in dataset.variables.values()] + [dataset.attrs]
    if mapping := next((attrs for attrs in holders if "grid_mapping_name" in attrs), None):
        # CF has named the sinusoidal's meridian in both ways, and pyproj knows one.
        meridian = mapping.get("longitude_of_central_meridian")
        return ({"longitude_of_projection_origin": meridian} if meridian else {}) | mapping
    texts = (attrs.get(key) for attrs in holders for key in _AS_TEXT)
    return next(({"crs_wkt": text} for text in texts if text and isinstance(text, str)), None)


@cache
def _transformer(mapping: str) -> Any:
    from pyproj import CRS, Transformer
    from pyproj.exceptions import ProjError

    try:
        # Named, or pyproj takes most of a second to look the meridian up.
        attributes = {"longitude_of_prime_meridian": 0, "prime_meridian_name": "Greenwich"}
        crs = CRS.from_cf(attributes | json.loads(mapping))
        return Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    except (ProjError, KeyError) as error:
        raise UserError(
            f"The grid's projection cannot be read ({error}). Correct it, or add `lat` and `lon`."
        ) from None


def _in_own_units(axis: xr.DataArray, mapping: str) -> np.ndarray:
    crs, units = _transformer(mapping).source_crs, str(axis.attrs.get("units", ""))
    values = axis.values.astype(float)
    if crs.is_geographic or not units:
        return values
    if units.startswith("rad"):  # a geostationary satellite's scanning angles
        return values * json.loads(mapping).get("perspective_point_height", np.nan)
    metres = conversion(units, "m", axis.name).scale
    return values * metres / crs.axis_info[0].unit_conversion_factor


def _degrees(y: np.ndarray, x: np.ndarray, mapping: str, kind: str) -> np.ndarray:
    lon, lat = _transformer(mapping).transform(*(a.copy() for a in np.broadcast_arrays(x, y)))
    return np.where(np.isfinite(lon + lat), lat if kind == "latitude" else lon, np.nan)
