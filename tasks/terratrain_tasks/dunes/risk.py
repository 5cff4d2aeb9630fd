"""Which buildings and roads the sand will reach, and when."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rioxarray  # noqa: F401  (registers the .rio accessor)
import shapely
import xarray as xr
from pyproj import Transformer
from pyproj.exceptions import ProjError
from rasterio import features
from rasterio.transform import Affine

from terratrain.data.axes import map_dimensions
from terratrain.errors import UserError

MOST_ASSETS = 200_000
_BLOCK = 1024
_POSSIBLE = 0.1  # the probability from which an asset is worth watching
_MOSTLY = 0.9  # of an asset's cells, which must have heights for it to be called clear
_NAME_KEYS = ("name", "id", "ref", "osm_id", "fid", "objectid")


class Assets:
    """A GeoJSON's features, in a map's coordinates."""

    def __init__(self, source: str | Path | dict[str, Any], heights: xr.DataArray) -> None:
        self.dims = map_dimensions(heights)
        try:
            content = source if isinstance(source, dict) else json.loads(Path(source).read_bytes())
            items = content.get("features", [content])
            if not 0 < len(items) <= MOST_ASSETS:
                raise ValueError(f"it has {len(items):,} shapes, and 1 to {MOST_ASSETS:,} will do")
            shapes = np.array([_shape(item.get("geometry", item)) for item in items])
            self.shapes = _projected(shapes, content.get("crs"), heights.rio.crs)
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            ProjError,
            shapely.errors.ShapelyError,
        ) as error:
            raise UserError(f"Cannot read the assets ({error}). Give a GeoJSON file.") from None
        self.names = [_name(item, number) for number, item in enumerate(items, 1)]
        centres = [heights[dim].values.astype(float) for dim in self.dims[::-1]]
        step = np.array([(axis[-1] - axis[0]) / (len(axis) - 1) for axis in centres])
        edge = np.array([axis[0] for axis in centres]) - step / 2
        self.in_cells = shapely.transform(self.shapes, lambda points: (points - edge) / step)
        self.size = len(centres[0]), len(centres[1])
        if not shapely.intersects(self.in_cells, shapely.box(0, 0, *self.size)).any():
            raise UserError(
                "None of the assets lies on the map. Give them in longitude and latitude or, if "
                "the map has no projection, in its own coordinates."
            )

    def at_risk(self, prediction: xr.Dataset) -> xr.Dataset:
        """The prediction, with each asset's earliest arrival and highest probability."""
        maps = [prediction[name] for name in ("arrival_time", "arrival_probability")]
        if maps[0].ndim > 2:
            raise UserError("Assets lie on one field, and the input has several. Give one of them.")
        found, cells = np.full((2, len(self.shapes)), np.nan), np.zeros((2, len(self.shapes)))
        for window, touched in self._cells():
            arrival, chance = (one.transpose(*self.dims)[window].values for one in maps)
            for number, where, mask in touched:
                found[0, number] = np.fmin.reduce(arrival[where][mask], initial=found[0, number])
                found[1, number] = np.fmax.reduce(chance[where][mask], initial=found[1, number])
                cells[:, number] += np.isfinite(chance[where][mask]).sum(), mask.sum()
        is_inside = shapely.covered_by(self.in_cells, shapely.box(0, 0, *self.size))
        return prediction.assign(
            asset_is_surveyed=("asset", is_inside & (cells[0] > _MOSTLY * cells[1])),
            asset_name=("asset", np.array(self.names, object)),
            asset_arrival_time=("asset", found[0], maps[0].attrs),
            asset_probability=("asset", found[1], maps[1].attrs),
            asset_outline=(
                "asset",
                shapely.to_wkt(self.shapes, 8),
                {"long_name": "outline as WKT"},
            ),
        )

    def _cells(self) -> Iterator[tuple[tuple[slice, slice], list]]:
        """A block of the map at a time, with the cells in it that each asset touches."""
        tree = shapely.STRtree(self.in_cells)
        for top in range(0, self.size[1], _BLOCK):
            for left in range(0, self.size[0], _BLOCK):
                corner = np.array([left, top])
                far, touched = np.minimum(corner + _BLOCK, self.size), []
                for number in tree.query(shapely.box(*corner, *far), "intersects"):
                    shape = self.in_cells[number]
                    low, high = np.floor(shape.bounds).astype(int).reshape(2, 2)
                    low, high = low.clip(corner, far - 1), np.minimum(high + 1, far)
                    size, placed = tuple((high - low)[::-1]), Affine.translation(*low)
                    mask = features.geometry_mask([shape], size, placed, True, invert=True)
                    where = tuple(map(slice, (low - corner)[::-1], (high - corner)[::-1]))
                    touched.append((number, where, mask))
                if touched:
                    yield (slice(top, far[1]), slice(left, far[0])), touched


def _projected(shapes: np.ndarray, named: dict[str, Any] | None, target: Any) -> np.ndarray:
    """GeoJSON is in degrees unless it names a projection. Larger numbers are the map's own."""
    is_degrees = (np.abs(shapely.get_coordinates(shapes)) <= (360, 90)).all()
    if not target or not (named or is_degrees):
        return shapes
    own = named["properties"]["name"] if named else "OGC:CRS84"
    move = Transformer.from_crs(own, target.to_wkt(), always_xy=True).transform
    # A place outside the projection's reach comes back infinite.
    return shapely.transform(shapes, lambda xy: np.transpose(move(*xy.T)).clip(-1e9, 1e9))


def _shape(geometry: dict[str, Any] | None) -> shapely.Geometry:
    return shapely.geometry.shape(geometry) if geometry else shapely.Polygon()


def _name(item: dict[str, Any], number: int) -> str:
    given = {key.lower(): value for key, value in (item.get("properties") or {}).items()}
    names = (*(given.get(key) for key in _NAME_KEYS), item.get("id"), f"asset {number}")
    return next(str(name) for name in names if name not in (None, ""))


def warnings_table(prediction: xr.Dataset) -> pd.DataFrame:
    """The soonest first."""
    days, probability = (
        prediction[f"asset_{name}"].values for name in ("arrival_time", "probability")
    )
    cases = {
        "covered": days == 0,
        "at risk": days > 0,
        "possible": probability >= _POSSIBLE,
        "clear": prediction["asset_is_surveyed"].values,
        "partly surveyed": probability >= 0,
    }
    start = pd.Timestamp(str(prediction["forecast_reference_time"].values)[:10])
    table = pd.DataFrame(
        {
            "name": prediction["asset_name"].values,
            "status": np.select(list(cases.values()), list(cases), "not surveyed"),
            "probability": probability.round(3),
            "arrival_days": days.round(1),
            "arrival_date": (start + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d"),
        }
    )
    return table.sort_values(["arrival_days", "probability"], ascending=[True, False])
