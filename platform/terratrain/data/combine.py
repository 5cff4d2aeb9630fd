"""Several files as one dataset: one for each year, or one for each variable."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from terratrain.data.axes import find_coordinate, time_dimension
from terratrain.data.gaps import RANGE_ATTRIBUTES, is_valid
from terratrain.errors import UserError

_CHUNK_BYTES = 16 * 2**20


def combine(parts: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """By the files' names, which are for messages."""
    _check_alike(parts)
    combined = xr.combine_by_coords(
        [_lazy(part) for part in parts.values()],
        data_vars="minimal",
        coords="minimal",
        compat="override",
        join="exact",
        combine_attrs="drop_conflicts",
    )
    assert isinstance(combined, xr.Dataset)
    return combined


def _check_alike(parts: Mapping[str, xr.Dataset]) -> None:
    """xarray would join them anyway, under the first file's places and units."""
    first_seen: dict[str, tuple[str, np.ndarray]] = {}
    for file, part in parts.items():
        traits = {
            f"units of {name!r}": np.array(part[name].attrs.get("units", "")) for name in part
        }
        for kind in ("latitude", "longitude"):
            if (coordinate := find_coordinate(part, kind)) is not None:
                traits[f"{kind}s"] = np.nan_to_num(coordinate.values)
        for trait, value in traits.items():
            other, expected = first_seen.setdefault(trait, (file, value))
            if not np.array_equal(value, expected):
                raise UserError(
                    f"The {trait} differ between {other} and {file}. Files of one source may "
                    "differ in their times or their variables only: merge these into one first."
                )


def _lazy(part: xr.Dataset) -> xr.Dataset:
    """In the file's own chunks or, where it has none, in bounded ones."""
    import dask

    time, lazy = time_dimension(part), part.copy()
    for name in part:
        variable = part.variables[name]
        if time in variable.dims and variable.dtype.kind in "fiu":
            bounded = {dim: -1 if dim == time else "auto" for dim in variable.dims}
            with dask.config.set({"array.chunk-size": _CHUNK_BYTES}):
                chunked = variable.chunk(variable.encoding.get("preferred_chunks") or bounded)
            # Each file has its own packing, so find its gaps before that is forgotten.
            kept = {k: v for k, v in variable.attrs.items() if k not in RANGE_ATTRIBUTES}
            mapping = {k: v for k, v in variable.encoding.items() if k == "grid_mapping"}
            values = chunked.where(is_valid(chunked, variable)).data
            lazy[name] = xr.Variable(variable.dims, values, kept, mapping)
    return lazy
