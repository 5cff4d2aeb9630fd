"""A map that does not change, such as elevation or a mask, on the cells of a cube."""

import re

import numpy as np
import xarray as xr

from terratrain.data.axes import USUAL_NAMES, find_coordinate, static_variables, time_dimension
from terratrain.data.cube import Cube
from terratrain.data.gaps import with_gaps
from terratrain.data.source import open_source
from terratrain.data.split import unit_vectors
from terratrain.errors import UserError, unknown

MOST_CELLS = 20_000_000  # of a map in a file of its own
_IN_A_FILE = re.compile(r"(.+\.(?:nc4?|zarr|tiff?))/?(?::([^/:]+))?", re.IGNORECASE)
_SAME_PLACE = 2e-5  # radians, or 130 m


def static_map(cube: Cube, reference: str) -> xr.DataArray:
    """From a variable of the cube's dataset, or from FILE or FILE:VARIABLE on any grid."""
    if reference not in cube.dataset.variables and (parts := _IN_A_FILE.fullmatch(reference)):
        with open_source(parts[1]) as dataset:
            return _nearest(dataset, _only_map(dataset, *parts.groups()), cube)
    maps = static_variables(cube.dataset, cube.space)
    if reference not in cube.dataset.variables:
        raise unknown("static map", reference, maps)
    variable = cube.dataset.variables[reference]
    if variable.ndim and reference not in maps:
        raise UserError(
            f"{reference!r} must be a number for each place, and it runs along "
            f"{', '.join(map(str, variable.dims))}. Give one map."
        )
    values = variable.copy(data=with_gaps(variable.values.astype("f4"), variable))
    return xr.DataArray(values.set_dims(cube.space), name=reference)


def _only_map(dataset: xr.Dataset, file: str, name: str | None) -> xr.DataArray:
    names = [str(key) for key in dataset if dataset[key].ndim and dataset[key].dtype.kind in "fiub"]
    if name is None and len(names) != 1:
        raise UserError(f"{file} holds {', '.join(names) or 'no map'}. Name one as FILE:VARIABLE.")
    if name and name not in names:
        raise unknown("static map", name, names)
    found = dataset[name or names[0]].squeeze()
    if time_dimension(found):
        raise UserError(f"{found.name!r} in {file} changes with time. Give one map.")
    if found.size > MOST_CELLS:
        raise UserError(f"{file} has over {MOST_CELLS:,} cells, the limit. Coarsen or crop it.")
    return found


def _nearest(dataset: xr.Dataset, found: xr.DataArray, cube: Cube) -> xr.DataArray:
    """Each cell takes the value nearest its centre, and NaN outside the map."""
    from scipy.spatial import KDTree  # slow to import, and a forecast seldom needs it

    lat, lon = (find_coordinate(dataset, kind, found) for kind in USUAL_NAMES)
    if lat is None or lon is None or {*lat.dims, *lon.dims} != set(found.dims):
        raise UserError(f"{found.name!r} must be one map, with coordinates or a projection.")
    points = unit_vectors(
        *(v.variable.set_dims(found.sizes).values.astype(float) for v in (lat, lon))
    )
    reach = _SAME_PLACE
    if found.ndim == 2:  # half a cell's diagonal, and a little
        sides = (np.nanmax(np.linalg.norm(np.diff(points, axis=a), axis=-1)) for a in (0, 1))
        reach = 0.51 * np.hypot(*sides)
    placed = np.isfinite(points).all(axis=-1)
    tree = KDTree(points[placed], balanced_tree=False)
    nearest = tree.query(
        np.nan_to_num(unit_vectors(*cube.positions())), distance_upper_bound=reach
    )[1]
    values = np.append(with_gaps(found.values.astype("f4"), found.variable)[placed], np.nan)[
        nearest
    ]
    if np.isnan(values).all():
        raise UserError(
            f"{found.name!r} has no value at any of the data's places. Check its extent."
        )
    shape = tuple(cube.space.values())
    return xr.DataArray(
        values.astype("f4").reshape(shape),
        dims=list(cube.space),
        name=found.name,
        attrs=found.attrs,
    )


def meanings(variable: xr.DataArray) -> dict[str, float]:
    """The value of each of its CF flags."""
    words = str(variable.attrs.get("flag_meanings", "")).split()
    values = variable.attrs.get("flag_values", [])
    values = re.findall(r"-?\d+", values) if isinstance(values, str) else np.ravel(values)
    return dict(zip(words, map(float, values), strict=True)) if len(words) == len(values) else {}
