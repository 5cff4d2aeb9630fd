"""From a cube to records: each holds the whole series of some cells of one hexagon."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from terratrain.data.cube import Tile
from terratrain.data.records import Arrays, Facts, Plan, Record
from terratrain.data.region import crop
from terratrain.data.source import open_source
from terratrain.data.split import hexagon_level, hexagons
from terratrain_tasks.vegetation import split
from terratrain_tasks.vegetation.loops import fill_sums
from terratrain_tasks.vegetation.series import BEND_REACH, take_logs
from terratrain_tasks.vegetation.settings import VegetationData
from terratrain_tasks.vegetation.source import Source

_RECORD_BYTES, _RECORD_CELLS = 2**18, 64
_SUMS = ["negatives", "value_count", "value_sum", "value_squares", "change_count", "change_squares"]


def held_out_steps(source: Source, share: float) -> int:
    """The last `share` of the steps, as whole years where there are three or more."""
    steps, year = source.timeline.length, source.timeline.cadence.steps_a_year
    if steps >= 3 * year:
        return min(round(max(1, round(share * steps / year)) * year), steps - 1)
    return max(1, round(share * steps))


def plan(data: VegetationData) -> Plan:
    dataset = crop(open_source(data.source), data.region)
    source = Source.for_training(dataset, data)
    timeline, level = source.timeline, data.hexagon_level
    train_steps = timeline.length - held_out_steps(source, data.validation_share)
    if level is None and not source.cube.is_one_block:
        level = hexagon_level(*source.positions())
    dates = timeline.dates()
    facts: Facts = source.facts() | {
        "steps": timeline.length,
        "train_steps": train_steps,
        "first": dates[0].isoformat(),
        "first_held_out": dates[train_steps].isoformat(),
        "last": dates[-1].isoformat(),
        "synthetic": "synthetic" in dataset.attrs,
    }
    recipe = Recipe(source, data, train_steps, level, facts["logged"])
    pieces = [partial(recipe.records, tile) for tile in source.cube.tiles()]
    return Plan(
        pieces, facts, partial(split.split, data, source.variables[0]), data.validation_cells
    )


@dataclass
class Recipe:
    source: Source
    data: VegetationData
    first_scored: int
    level: int | None  # None for a cube of one block, whose cells with data decide it
    logged: list[bool]

    def __post_init__(self) -> None:
        self.seasons = self.source.seasons(BEND_REACH)

    def records(self, tile: Tile) -> Iterator[Record]:
        cube = self.source.cube
        lat, lon = self.source.positions(tile)
        wanted = np.flatnonzero(np.isfinite(lat) & np.isfinite(lon))
        known = np.zeros(len(lat), np.uint64)
        if self.level is not None:  # so that a band holds whole hexagons
            known[wanted] = hexagons(lat[wanted], lon[wanted], self.level)
            wanted = wanted[known[wanted].argsort(kind="stable")]
        cell_bytes = 4 * len(self.seasons) * len(self.logged)
        size = int(np.clip(_RECORD_BYTES // cell_bytes, 1, _RECORD_CELLS))
        for cells, values in self.source.read(tile, wanted):
            points = lat[cells], lon[cells]
            level = hexagon_level(*points) if self.level is None else self.level
            hexagon = hexagons(*points, level) if self.level is None else known[cells]
            part = split.parts(*points, hexagon, level, self.data, cube.is_one_block)
            part[np.isnan(values[:, self.first_scored :, 0]).all(axis=1)] = split.ENDED
            if (sides := self.source.sides(tile, cells)) is not None:
                part = sides
            position, area = np.stack(points, axis=1), cube.areas(points[0])
            order = np.lexsort([*points[::-1], part, hexagon])  # not by the file's order
            edges = np.flatnonzero(np.diff(hexagon[order]) | (np.diff(part[order]) != 0)) + 1
            for members in np.split(order, edges) if len(order) else ():
                group = split.group(int(hexagon[members[0]]), int(part[members[0]]))
                for rows in np.array_split(members, -(-len(members) // size)):
                    arrays = {
                        "values": values[rows],
                        "position": position[rows],
                        "area": area[rows],
                        "seasons": self.seasons,
                        "first_scored": np.array(self.first_scored),
                        "group": np.array(group),
                    }
                    yield Record(arrays, group, self._sums(arrays["values"]))

    def _sums(self, block: np.ndarray) -> Arrays:
        """By variable. The change over a year gives the size of anomalies without a climatology."""
        series = block[:, : self.first_scored].transpose(2, 0, 1).copy()
        take_logs(series.transpose(1, 2, 0), self.logged)
        sums = np.empty((len(series), len(_SUMS)))
        fill_sums(series, self.source.year, sums)
        held_out = np.count_nonzero(np.isfinite(block[:, self.first_scored :, 0]))
        return dict(zip(_SUMS, sums.T, strict=True), held_out_count=np.array(held_out))
