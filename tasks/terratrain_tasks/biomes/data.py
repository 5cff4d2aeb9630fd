"""From a source to records: wavelet coefficients to cluster, and climatologies to judge them by.

| group | a row is | arrays |
|---|---|---|
| series | a coarse cell | `weight`, `rank` in the sample's order, `series[variable, coefficient]` |
| climate | a coarse cell | those, `climate[period, variable, season]`, `months[variable, month]` |
| cells | a cell of the grid | `parent`, `lat`, `lon`, `area`, `normals[period, variable, season]` |

Along coefficients and months, the compared period follows the first.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from terratrain.data.axes import series_variables
from terratrain.data.output import Output
from terratrain.data.random import hashed
from terratrain.data.region import crop
from terratrain.data.source import open_source
from terratrain.errors import UserError, unknown
from terratrain.task import Arrays, Plan, Record
from terratrain_tasks.biomes import koppen
from terratrain_tasks.biomes.grid import Coarsening, Grid
from terratrain_tasks.biomes.noise import FEWEST_BLOCKS
from terratrain_tasks.biomes.series import Series
from terratrain_tasks.biomes.settings import BiomeData
from terratrain_tasks.biomes.source import Source, units_of
from terratrain_tasks.biomes.units import kind_of
from terratrain_tasks.biomes.wavelets import approximation

_FEWEST_YEARS, _MOST_VARIABLES = 3, 12
_RECORD_VALUES = 2**20

Facts = dict[str, Any]


def plan(data: BiomeData) -> Plan:
    dataset = crop(open_source(data.source), data.region)
    variables = _choose_variables(dataset, data)
    if data.compare_period and not data.period:
        raise UserError("data.compare_period needs a period to be compared with. Add data.period.")
    units = [(units_of(dataset, n), data.units.get(n, units_of(dataset, n))) for n in variables]
    periods = [data.period, *filter(None, [data.compare_period])]
    source = Source(dataset, variables, periods, [meant for _, meant in units])
    for years in source.periods:
        if data.compare_period:
            years.require(FEWEST_BLOCKS, "a test against noise")
        years.require(_FEWEST_YEARS, "a climate")
    space_level, time_level = _levels(source, data)
    facts = {
        "variables": variables,
        "kinds": [kind_of(dataset[name]) for name in variables],
        "source_units": units,
        "units": [conversion.units for conversion in source.conversions],
        "sqrt": [name in data.sqrt for name in variables],
        "periods": [years.label for years in source.periods],
        "years": [years.count for years in source.periods],
        "seasons": source.periods[0].seasons,
        "step_days": source.periods[0].step_days,
        # For each period, the year in which each of its coefficients lies.
        "year_of": [years.year_of[:: 2**time_level].tolist() for years in source.periods],
        "space_level": space_level,
        "time_level": time_level,
        "turned": source.hemisphere_to_turn(data.align_hemispheres),
        "shape": source.grid.index.shape,
        "corner": source.grid.corner,
        "steps": source.grid.steps,
        "synthetic": bool(dataset.attrs.get("synthetic")),
    }
    facts["has_turned"] = bool((facts["turned"] * source.grid.lat > 0).any())
    facts["koppen"] = data.koppen and koppen.is_possible(facts)
    splits = {"train": ["series"], "evaluation": ["climate", "cells"]}
    return Plan([partial(_records, source, data, facts)], facts, lambda rows: (splits, {}))


def _choose_variables(dataset: xr.Dataset, data: BiomeData) -> list[str]:
    """By default, all that share the first one's grid."""
    found = series_variables(dataset)
    alike = [name for name in found if set(dataset[name].dims) == set(dataset[found[0]].dims)]
    named = [*filter(None, [data.target]), *(data.variables or ())]
    variables = list(dict.fromkeys(named or alike))
    for name in {*data.sqrt, *data.units} - set(variables):
        raise unknown("variable", name, variables)
    if len(variables) > _MOST_VARIABLES:
        raise UserError(
            f"{len(variables)} variables make too many biomes. Name up to {_MOST_VARIABLES} in "
            "data.variables."
        )
    return variables


def _levels(source: Source, data: BiomeData) -> tuple[int, int]:
    grid, steps = source.grid, min(len(years.steps) for years in source.periods)
    widest = max(grid.index.shape) if grid.is_map else 1
    in_a_month = max(0, int(math.log2(32 / source.periods[0].step_days)))
    space = min(1, widest - 1) if data.space_level is None else data.space_level
    time = in_a_month if data.time_level is None else data.time_level
    for key, level, length in (("space", space, widest), ("time", time, steps)):
        approximation(1, getattr(data, f"{key}_wavelet"), 0)  # checks the name
        if 2**level > length:
            raise UserError(
                f"data.{key}_level={level} joins {2**level} neighbours, and the data has only "
                f"{length} in a row. Lower it to {int(math.log2(length))} or less."
            )
    return space, time


def _read(
    source: Source, facts: Facts, transforms: Sequence[Any]
) -> tuple[list[list[Series]], np.ndarray]:
    series, valid = source.read(facts["turned"], transforms)
    if facts["koppen"]:
        koppen.check_plausible([one.normals[:, valid] for one in series[0]], facts)
    return series, valid


def _records(source: Source, data: BiomeData, facts: Facts) -> Iterator[Record]:
    transforms = [
        approximation(len(years.steps), data.time_wavelet, facts["time_level"])
        for years in source.periods
    ]
    series, valid = _read(source, facts, transforms)
    coarsen = Coarsening(source.grid, valid, data.space_wavelet, facts["space_level"], data.epsilon)
    count, variables = len(coarsen.weight), len(source.variables)
    coefficients = Output(variables, sum(map(len, facts["year_of"])), count)
    months = Output(variables, sum(facts["years"]) * len(facts["seasons"]), count)
    for variable, by_period in enumerate(zip(*series, strict=True)):
        feature = _feature(facts, variable, coarsen)
        for row, values in enumerate(v for one in by_period for v in one.coefficients()):
            coefficients[variable, row] = feature(values)
        if data.compare_period:
            # Gaps filled from each period's own years would set the periods apart.
            pooled = np.mean([one.normals for one in by_period], axis=0)
            for row, values in enumerate(v for one in by_period for v in one.monthly(pooled)):
                months[variable, row] = feature(values)
    distinct = _distinct_cells(coefficients, facts)

    climate, rank = _climate(series, coarsen, facts), hashed(np.arange(count)).argsort().argsort()
    for rows in _slices(count, variables * coefficients.shape[1]):
        arrays: Arrays = {"weight": coarsen.weight[rows], "rank": rank[rows]}
        arrays["series"] = np.moveaxis(coefficients[..., rows], 2, 0).copy()
        yield Record(arrays, "series", {"distinct": distinct * (rows.start == 0)})
        arrays = arrays | {"climate": climate[rows]}
        if data.compare_period:
            arrays["months"] = np.moveaxis(months[..., rows], 2, 0).copy()
        yield Record(arrays, "climate")
    for arrays in _cells(source.grid, series, coarsen):
        yield Record(arrays, "cells")


def other_records(
    source: Source, data: BiomeData, facts: Facts, level: int | None = None
) -> Iterator[Arrays]:
    """The climatologies of other data, in blocks that lie as the model's do.

    By default a grid that is coarser than the model's is coarsened less.
    """
    grid = source.grid
    if level is None:
        coarser = round(math.log2(grid.steps[0] / facts["steps"][0]))
        level = grid.is_map * int(np.clip(facts["space_level"] - coarser, 0, facts["space_level"]))
    series, valid = _read(source, facts, [None])
    offset = grid.cells_from(facts["corner"])
    coarsen = Coarsening(grid, valid, data.space_wavelet, level, offset=offset)
    yield {"climate": _climate(series, coarsen, facts)}
    yield from _cells(grid, series, coarsen)


def _feature(facts: Facts, variable: int, coarsen: Coarsening) -> Callable[..., np.ndarray]:
    if facts["sqrt"][variable]:
        return lambda values: coarsen(np.sign(values) * np.sqrt(np.abs(values)))
    return coarsen


def _climate(series: Sequence[Sequence[Series]], coarsen: Coarsening, facts: Facts) -> np.ndarray:
    """Without the transform's gain, so that any level gives the same scale."""
    climate = [
        [
            list(map(_feature(facts, variable, coarsen), one.normals))
            for variable, one in enumerate(row)
        ]
        for row in series
    ]
    return np.moveaxis(np.array(climate, np.float32) / coarsen.gain, 3, 0).copy()


def _cells(grid: Grid, series: Sequence[Sequence[Series]], coarsen: Coarsening) -> Iterator[Arrays]:
    flat = {"parent": coarsen.parent, "lat": grid.lat, "lon": grid.lon, "area": grid.area}
    for rows in _slices(grid.index.size, 12 * len(series) * len(series[0])):
        cells = grid.index.ravel()[rows]
        normals = np.array([[one.normals[:, cells] for one in row] for row in series])
        arrays = {name: array.ravel()[rows] for name, array in flat.items()}
        yield arrays | {"normals": np.moveaxis(normals, 3, 0).copy()}


def _slices(rows: int, values_a_row: int) -> Iterable[slice]:
    size = max(1, _RECORD_VALUES // values_a_row)
    return (slice(first, first + size) for first in range(0, rows, size))


def _distinct_cells(coefficients: Output, facts: Facts) -> np.ndarray:
    """For each variable, about how many coarse cells differ by more than rounding."""
    counts = np.zeros((len(facts["periods"]), len(facts["variables"])), int)
    ends = np.cumsum([len(years) for years in facts["year_of"]])
    for period, variable in np.ndindex(counts.shape):
        signature, size = np.zeros(coefficients.shape[2]), 0.0
        for row in range(ends[period] - len(facts["year_of"][period]), ends[period]):
            values = coefficients[variable, row]
            signature += values * (2 + math.sin(row))
            size += float(np.abs(values).max())
        steps = np.round((signature - signature.min()) / (1e-5 * size or 1))
        counts[period, variable] = len(np.unique(steps))
        if counts[period, variable] == 1 < len(signature):
            raise UserError(
                f"{facts['variables'][variable]!r} is constant: in {facts['periods'][period]} "
                "every cell has the same values. Leave it out of data.variables."
            )
    return counts.min(axis=0)
