"""A part of a dataset, by latitude and longitude, without reading any values."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
import xarray as xr

from terratrain.data.axes import find_coordinate, wrap_longitude
from terratrain.errors import UserError

# In a crop's encoding: its bounds, and where in the source it begins.
REGION, FIRST_INDICES = "region", "first_indices"


def crop(dataset: xr.Dataset, region: Sequence[float] | None) -> xr.Dataset:
    """`region` is west, south, east and north. A west beyond east crosses the date line.

    Of a curvilinear grid it keeps the rows and columns that reach into the region.
    """
    if region is None:
        return dataset
    if len(region) != 4 or not all(isinstance(bound, Real) for bound in region):
        raise UserError(f"The region cannot be {region!r}. Write [west,south,east,north].")
    west, south, east, north = region
    if not -90 <= south <= north <= 90:
        raise UserError(
            f"The region's latitudes run from {south:g} to {north:g}. Write "
            "[west,south,east,north], in degrees."
        )
    lat, lon = (find_coordinate(dataset, kind) for kind in ("latitude", "longitude"))
    if lat is None or lon is None:
        raise UserError("A region needs coordinates. Add `lat` and `lon`, in degrees.")
    width = 360 if east - west >= 360 else (east - west) % 360
    inside = ((lon.variable - west) % 360 <= width) & (lat.variable >= south)
    inside = inside & (lat.variable <= north)
    if not inside.any():
        east_of = wrap_longitude(lon.values)
        raise UserError(
            f"The region holds none of the data, which lies within [{np.nanmin(east_of):g},"
            f"{lat.min():g},{np.nanmax(east_of):g},{lat.max():g}]. Write [west,south,east,north]."
        )
    kept = {d: np.flatnonzero(inside.any(set(inside.dims) - {d})) for d in inside.dims}
    runs = {d: slice(k[0], k[-1] + 1) for d, k in kept.items() if k[-1] - k[0] == len(k) - 1}
    cropped = dataset.isel(kept | runs)
    cropped.encoding = dataset.encoding | {
        REGION: region,
        FIRST_INDICES: {d: int(k[0]) for d, k in kept.items()},
    }
    return cropped
