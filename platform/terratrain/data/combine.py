"""Several files as one dataset: one for each date, year, variable or station."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import xarray as xr

from terratrain.data.axes import USUAL_NAMES, stored_coordinate, time_dimension, wrap_longitude
from terratrain.data.dates import at_date, calendar_of, date_in
from terratrain.data.gaps import RANGE_ATTRIBUTES, is_valid
from terratrain.data.units import conversion
from terratrain.errors import UserError

_CHUNK_BYTES = 16 * 2**20
_SAME_DEGREES = 1e-4
_LINKS = ("grid_mapping", "coordinates")
_AS_THE_FIRST: dict[str, Any] = {"compat": "override", "combine_attrs": "override"}

Parts = Mapping[str, xr.Dataset]  # by the files' names


def combine(parts: Parts) -> xr.Dataset:
    if not any(map(time_dimension, parts.values())):
        parts = {file: _dated_by_name(file, part) for file, part in parts.items()}
    parts = _in_like_units({file: lazy(part) for file, part in parts.items()})
    parts, calendar = _on_like_time_axes(parts)
    sites: dict[Any, dict[str, xr.Dataset]] = defaultdict(dict)
    for file, part in parts.items():
        sites[_lone_position(part)][file] = part
    if len(sites) > 1 and None not in sites:
        combined = _along_sites([_of_one_place(files) for files in sites.values()])
    else:
        combined = _of_one_place(parts)
    if time := time_dimension(combined):
        combined[time].encoding["calendar"] = calendar
    return combined


def _dated_by_name(file: str, part: xr.Dataset) -> xr.Dataset:
    date, _ = date_in(Path(file).stem)
    return at_date(part, xr.Variable((), np.datetime64(date, "s"))) if date else part


def _in_like_units(parts: Parts) -> Parts:
    first_units: dict[Any, Any] = {}
    for file, part in parts.items():
        for name in part:
            variable = part.variables[name]
            if variable.chunks and (units := variable.attrs.get("units")):
                wanted = variable.attrs["units"] = first_units.setdefault(name, units)
                variable.data = conversion(units, wanted, f"{name} of {file}")(variable.data)
    return parts


def _on_like_time_axes(parts: Parts) -> tuple[Parts, str]:
    """Of one name, calendar and type."""
    axes = {file: part[time] for file, part in parts.items() if (time := time_dimension(part))}
    if not axes:
        return parts, ""
    (first_file, first), alike = next(iter(axes.items())), dict(parts)
    calendar, are_mixed = calendar_of(first), len({a.dtype.kind for a in axes.values()}) > 1
    for file, axis in axes.items():
        calendars = {calendar, calendar_of(axis)}
        if len(calendars) > 1 and calendars != {"standard", "proleptic_gregorian"}:
            raise _mismatch("calendars", first_file, file)
        alike[file] = parts[file].rename({axis.name: first.name} if axis.name != first.name else {})
        if are_mixed:  # numpy's dates end in 2262
            alike[file] = alike[file].convert_calendar(
                cast(Any, calendar), str(first.name), use_cftime=True
            )
    return alike, calendar


def _lone_position(part: xr.Dataset) -> tuple[float, ...] | None:
    found = [stored_coordinate(part, kind) for kind in USUAL_NAMES]
    position = tuple(float(v.item()) for v in found if v is not None and v.size == 1)
    return position if len(position) == 2 else None


def _along_sites(sites: Sequence[xr.Dataset]) -> xr.Dataset:
    time = time_dimension(sites[0])
    lone = [[dim for dim, n in site.sizes.items() if n == 1 and dim != time] for site in sites]
    points = [site.squeeze(dims) for site, dims in zip(sites, lone, strict=True)]
    return xr.concat(points, "site", data_vars="all", coords="all", join="outer", **_AS_THE_FIRST)


def _of_one_place(parts: Parts) -> xr.Dataset:
    """Each variable joined along time, in the order of the files, then all side by side."""
    parts = _in_like_directions(parts)
    _check_same_places(parts)
    time = next(filter(None, map(time_dimension, parts.values())), None)
    runs: dict[Any, list[xr.Dataset]] = defaultdict(list)
    first_over: dict[tuple, xr.Dataset] = {}
    for part in parts.values():
        span = tuple(part.variables[time].values[[0, -1]]) if part.sizes.get(time) else ()
        for name in (name for name in part if time in part.variables[name].dims):
            # Files of different variables over one span may each carry the same bookkeeping.
            first = set(first_over.setdefault((name, *span), part))
            if first <= set(part) or first >= set(part):
                runs[name].append(part)
    series = [_joined(name, run, str(time)) for name, run in runs.items()]
    # Such as ERA5's file of orography, which has one date.
    fixed = [one.isel({time: 0}, drop=True) for one in series if one.sizes[time] == 1]
    series = [one for one in series if one.sizes[time] > 1]
    for other in series[1:]:
        _check_alignable(series[0], other, str(time))
    statics = [part.drop_dims([time], errors="ignore") for part in parts.values()]
    static = xr.merge(statics, join="override", **_AS_THE_FIRST)
    aligned = xr.align(*series, join="outer")
    merged = xr.Dataset({one.name: one for one in (*aligned, *fixed)}, attrs=static.attrs)
    return merged.merge(static, join="exact", **_AS_THE_FIRST)


def _in_like_directions(parts: Parts) -> Parts:
    """A product's latitudes may descend in some files and ascend in others."""
    ascends: dict[Any, bool] = {}

    def turned(part: xr.Dataset) -> xr.Dataset:
        axes = {d: i for d, i in part.indexes.items() if d in part.dims and i.dtype.kind in "fiu"}
        own = {dim: axis.is_monotonic_increasing for dim, axis in axes.items()}
        against = [dim for dim in own if ascends.setdefault(dim, own[dim]) != own[dim]]
        return part.isel(dict.fromkeys(against, slice(None, None, -1)))

    return {file: turned(part) for file, part in parts.items()}


def _joined(name: Any, run: Sequence[xr.Dataset], time: str) -> xr.DataArray:
    dims = run[0].variables[name].dims
    alike = [part.variables[name].transpose(*dims) for part in run]
    values = xr.Variable.concat(alike, time, combine_attrs="override")
    dates = np.concatenate([part.variables[time].values for part in run])
    joined = xr.DataArray(values, {time: dates}, name=name)
    joined.encoding = run[0].variables[name].encoding
    return joined


def _check_alignable(first: xr.DataArray, other: xr.DataArray, time: str) -> None:
    dates, others = first.indexes[time], other.indexes[time]
    if not dates.isin(others).any():
        raise UserError(
            f"{first.name!r} and {other.name!r} share no time stamp. Give both the same stamps, "
            "or name the files of one only."
        )
    for one, index in ((first, dates), (other, others)):
        if index.has_duplicates and not dates.equals(others):
            date = index[index.duplicated()][0]
            raise UserError(f"Two files hold {one.name!r} for {date}. Leave one out.")


def _check_same_places(parts: Parts) -> None:
    """xarray would join them anyway, under the first file's places."""
    first_seen: dict[str, tuple[str, np.ndarray]] = {}
    for file, part in parts.items():
        traits = {
            f"{kind}s": wrap_longitude(found.values.astype(float))
            for kind in USUAL_NAMES
            if (found := stored_coordinate(part, kind)) is not None
        }
        indexed = set(part.indexes) - {time_dimension(part)}
        traits |= {f"values of {name!r}": part[name].values for name in indexed}
        for trait, values in traits.items():
            other, known = first_seen.setdefault(trait, (file, values))
            if values.shape != known.shape or not (
                np.allclose(values, known, 1e-7, _SAME_DEGREES, equal_nan=True)
                if values.dtype.kind == "f"
                else (values == known).all()
            ):
                raise _mismatch(trait, other, file)


def _mismatch(trait: str, one: str, other: str) -> UserError:
    return UserError(
        f"The {trait} differ between {one} and {other}. Files of one source may differ in their "
        "times, their variables or their single station: merge these into one first."
    )


def lazy(part: xr.Dataset) -> xr.Dataset:
    """In the file's own chunks or, where it has none, in bounded ones."""
    import dask

    time, chunked_part = time_dimension(part), part.copy()
    for name in part:
        variable = part.variables[name]
        if time in variable.dims and variable.dtype.kind in "fiu":
            bounded = {dim: -1 if dim == time else "auto" for dim in variable.dims}
            with dask.config.set({"array.chunk-size": _CHUNK_BYTES}):
                chunked = variable.chunk(variable.encoding.get("preferred_chunks") or bounded)
            # Each file has its own packing, so find its gaps before that is forgotten.
            kept = {k: v for k, v in variable.attrs.items() if k not in RANGE_ATTRIBUTES}
            links = {k: v for k, v in variable.encoding.items() if k in _LINKS}
            values = chunked.where(is_valid(chunked, variable)).data
            chunked_part[name] = xr.Variable(variable.dims, values, kept, links)
    return chunked_part
