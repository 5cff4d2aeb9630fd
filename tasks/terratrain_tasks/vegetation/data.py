"""From a cube to records: each holds the whole series of some cells of one hexagon."""

import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import partial

import numpy as np
import xarray as xr

from terratrain.data.axes import series_variables, variable_along_time
from terratrain.data.cube import Cube, Tile
from terratrain.data.records import Arrays, Plan, Record, Splits
from terratrain.data.source import open_source
from terratrain.data.split import hexagon_level, hexagons, hold_out
from terratrain.errors import UserError
from terratrain_tasks.vegetation.settings import VegetationData

_RECORD_BYTES, _RECORD_CELLS = 2**18, 64
_PRECIPITATION = re.compile(r"precip|rainfall|^(pr|prcp|ppt|tp|rain)\b", re.IGNORECASE)


def choose_variables(dataset: xr.Dataset, data: VegetationData) -> list[str]:
    """The target, then its drivers: by default, all else on the same grid."""
    names = data.variables or series_variables(dataset)
    greenness = [name for name in names if name.lower() in ("kndvi", "ndvi")]
    target = data.target or (greenness or names)[0]
    grid = set(variable_along_time(dataset, target).dims)
    drivers = (
        names if data.variables is not None else [n for n in names if set(dataset[n].dims) == grid]
    )
    return list(dict.fromkeys([target, *(drivers if data.variables != [] else [])]))


def held_out_steps(cube: Cube, share: float) -> int:
    """The last `share` of the steps, as whole years where there are three or more."""
    steps, year = cube.timeline.length, cube.timeline.cadence.steps_a_year
    if steps >= 3 * year:
        return min(round(max(1, round(share * steps / year)) * year), steps - 1)
    return max(1, round(share * steps))


def plan(data: VegetationData) -> Plan:
    dataset = open_source(data.source)
    cube = Cube(dataset, choose_variables(dataset, data), data.period)
    timeline, tiles, level = cube.timeline, cube.tiles(), data.hexagon_level
    train_steps = timeline.length - held_out_steps(cube, data.validation_share)
    if level is None and not cube.is_one_block:
        level = hexagon_level(*cube.positions())
    # Rain is too skewed to standardise as it is. A target stays linear, so that its mean is right.
    logged = [
        index > 0
        and bool(_PRECIPITATION.search(f"{name} {dataset[name].attrs.get('standard_name')}"))
        for index, name in enumerate(cube.variables)
    ]
    dates = timeline.dates()
    facts = {
        "variables": cube.variables,
        "units": [dataset[name].attrs.get("units") for name in cube.variables],
        "logged": logged,
        "step_days": timeline.cadence.length / timedelta(days=1),
        "steps": timeline.length,
        "train_steps": train_steps,
        "first": dates[0].isoformat(),
        "first_held_out": dates[train_steps].isoformat(),
        "last": dates[-1].isoformat(),
        "synthetic": "synthetic" in dataset.attrs,
    }
    seasons = season_table(cube)
    pieces = [partial(records, cube, t, seasons, train_steps, level, logged) for t in tiles]
    split = partial(_split, data.validation_share, cube.variables[0])
    return Plan(pieces, facts, split, data.validation_cells)


def _split(share: float, target: str, rows_by_hexagon: Mapping[str, int]) -> Splits:
    if not rows_by_hexagon:
        raise UserError(f"Every value of {target!r} is missing. Check data.target and data.period.")
    splits = hold_out(rows_by_hexagon, share)
    return {"validation": splits["train"]} | splits  # one hexagon validates on its last years


def season_table(cube: Cube, ahead: int = 0) -> np.ndarray:
    """For each step: its year, its slot in the year, and the share of the year gone by."""
    years_and_slots = cube.timeline.seasons(ahead)
    gone = years_and_slots[:, 1:] / cube.timeline.cadence.per_year
    return np.hstack([years_and_slots, gone]).astype(np.float32)


def records(
    cube: Cube,
    tile: Tile,
    seasons: np.ndarray,
    train_steps: int,
    level: int | None,
    logged: list[bool],
) -> Iterator[Record]:
    """Without a `level`, the tile is the whole cube, and its cells with data decide it."""
    lat, lon = cube.positions(tile)
    placed = np.flatnonzero(np.isfinite(lat) & np.isfinite(lon))
    hexagon = np.zeros(len(lat), np.uint64)
    if level is not None:
        hexagon[placed] = hexagons(lat[placed], lon[placed], level)
    size = int(np.clip(_RECORD_BYTES // (4 * len(seasons) * len(logged)), 1, _RECORD_CELLS))
    year = max(1, round(cube.timeline.cadence.steps_a_year))
    for cells, values in cube.read(tile, placed[np.argsort(hexagon[placed], kind="stable")]):
        observed = np.flatnonzero(~np.isnan(values[..., 0]).all(axis=1))
        if level is None:
            points = lat[cells[observed]], lon[cells[observed]]
            hexagon[cells[observed]] = hexagons(*points, hexagon_level(*points))
            observed = observed[np.argsort(hexagon[cells[observed]], kind="stable")]
        edges = np.flatnonzero(np.diff(hexagon[cells[observed]])) + 1
        for members in np.split(observed, edges) if len(observed) else ():
            for rows in np.array_split(members, -(-len(members) // size)):
                block, where = values[rows], cells[rows]
                arrays = {
                    "values": block,
                    "position": np.stack([lat[where], lon[where]], axis=1),
                    "seasons": seasons,
                    "first_scored": np.array(train_steps),
                }
                sums = _sums(transform(block[:, :train_steps], logged), year)
                sums["held_out_count"] = np.isfinite(block[:, train_steps:, 0]).sum()
                yield Record(arrays, f"{int(hexagon[where[0]]):x}", sums)


def transform(values: np.ndarray, logged: list[bool]) -> np.ndarray:
    values = values.copy() if any(logged) else values
    for variable in np.flatnonzero(logged):
        values[..., variable] = np.log1p(np.maximum(values[..., variable], 0))
    return values


def _sums(values: np.ndarray, year: int) -> Arrays:
    """By variable. The change over a year gives the size of anomalies without a climatology."""
    values = np.ascontiguousarray(values.transpose(2, 0, 1), dtype=np.float64)
    changes = values[..., year:] - values[..., :-year]
    sums = {"negatives": (values < 0).sum(axis=(1, 2))}
    for name, array in (("value", values), ("change", changes)):
        flat = array.reshape(len(values), -1)
        missing = np.isnan(flat)
        flat[missing] = 0
        sums[f"{name}_count"] = flat.shape[1] - missing.sum(axis=1)
        sums[f"{name}_sum"] = flat.sum(axis=1)
        sums[f"{name}_squares"] = np.einsum("ij,ij->i", flat, flat)
    return sums
