"""A dataset's maps as the bands of one GeoTIFF, north up, written a strip at a time."""

from pathlib import Path

import numpy as np
import rasterio
import rioxarray  # noqa: F401  (registers the .rio accessor)
import xarray as xr
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from terratrain.data.axes import map_dimensions, order_eastwards
from terratrain.errors import UserError

_STRIP_ROWS = 512
_CACHE_MEGABYTES = 128  # GDAL's default is a share of the machine's memory


def write_geotiff(dataset: xr.Dataset, path: Path) -> None:
    y, x = map_dimensions(dataset)
    maps = dataset[[name for name in dataset if {y, x} <= set(dataset[name].dims)]]
    is_in_degrees = str(maps[y].attrs.get("units", y)).lower().startswith(("degree", "lat"))
    if is_in_degrees:  # across the date line
        maps = maps.isel({x: order_eastwards(maps[x].to_numpy())[0]})
        maps[x] = maps[x].copy(data=np.unwrap(maps[x].to_numpy(), period=360))
    maps = maps.isel({y: _order(maps[y], -1), x: _order(maps[x], 1)})
    bands = {
        " ".join([str(name), *(f"{dim}={_label(band[dim])}" for dim in others)]): band
        for name, variable in maps.items()
        for others in [[dim for dim in variable.dims if dim not in (y, x)]]
        for index in np.ndindex(*(variable.sizes[dim] for dim in others))
        for band in [variable.isel(dict(zip(others, index, strict=True))).transpose(y, x)]
    }
    rows, columns = maps.sizes[y], maps.sizes[x]
    (top, down), (left, across) = _edge_and_step(maps[y]), _edge_and_step(maps[x])
    profile = {
        "driver": "GTiff",
        "height": rows,
        "width": columns,
        "count": len(bands),
        "dtype": "float32",
        "nodata": np.nan,
        "crs": dataset.rio.crs or ("EPSG:4326" if is_in_degrees else None),
        "transform": rasterio.Affine(across, 0, left, 0, down, top),
        "tiled": True,
        "interleave": "band",
        "compress": "deflate",
        "zlevel": 1,
        "bigtiff": "if_safer",
    }
    # A side file would be left behind when the draft is renamed.
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_MEGABYTES, GDAL_PAM_ENABLED=False):
        rasterio.open(path, "w", sparse_ok=True, **profile).close()
        with rasterio.open(path, "r+") as file:
            if profile["crs"] and not file.crs:
                raise UserError("A GeoTIFF cannot hold this grid's projection. Write a .nc.")
            file.update_tags(**_tags(dataset))
            for number, (name, band) in enumerate(bands.items(), 1):
                _write_band(file, number, name, band)


def _write_band(file: DatasetWriter, number: int, name: str, band: xr.DataArray) -> None:
    file.set_band_description(number, name)
    file.set_band_unit(number, band.attrs.get("units", ""))
    file.update_tags(number, **_tags(band))
    for row in range(0, file.height, _STRIP_ROWS):
        strip = band[row : row + _STRIP_ROWS].to_numpy().astype(np.float32)
        file.write(strip, number, Window(0, row, file.width, len(strip)))


def _order(axis: xr.DataArray, sign: int) -> slice:
    return slice(None, None, sign if axis[-1] > axis[0] else -sign)


def _edge_and_step(axis: xr.DataArray) -> tuple[float, float]:
    centres = axis.to_numpy().astype(float)
    step = (centres[-1] - centres[0]) / max(len(centres) - 1, 1)
    astray = np.abs(centres - centres[0] - step * np.arange(len(centres))).max()
    if not step or astray > abs(step / 10):
        raise UserError(f"A GeoTIFF needs even steps, and {axis.name!r} has none. Write a .nc.")
    return centres[0] - step / 2, step


def _label(coordinate: xr.DataArray) -> str:
    value = coordinate.to_numpy()
    return str(value.astype("M8[s]") if value.dtype.kind == "M" else value)


def _tags(data: xr.Dataset | xr.DataArray) -> dict[str, str]:
    return {str(k): " ".join(map(str, np.atleast_1d(v))) for k, v in data.attrs.items()}
