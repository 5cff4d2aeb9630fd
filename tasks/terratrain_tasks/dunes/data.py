"""Fields as records, and records as the clips that models cut their samples from."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from terratrain.data.records import Arrays, Facts, Plan, Record, Splits
from terratrain.data.split import hold_out
from terratrain.errors import UserError
from terratrain_tasks.dunes.field import Field, Window, inner
from terratrain_tasks.dunes.ground import Ground, filled
from terratrain_tasks.dunes.origin import track
from terratrain_tasks.dunes.settings import DuneData
from terratrain_tasks.dunes.source import Source, all_sources

TILE = 32  # the GAN's, and so the narrowest strip that is held out
MOST_FRAMES = 2000
_BLOCK, _HALO = 640, 96
_LATTICE = 16
_MOVING_SHARE = 0.3  # of the mean change; less is stray grains on bare ground


def plan(data: DuneData) -> Plan:
    sources = all_sources(data)
    counts = [math.prod(source.places) for source in sources]
    for source in sources:
        check_frames(source)
    is_alone = sum(counts) == 1
    pieces = [
        partial(_records_of, source, number, place, is_alone)
        for number, source in enumerate(sources)
        for place in range(counts[number])
    ]
    facts = {
        "cells": np.unique([source.cell for source in sources], axis=0).tolist(),
        "days": [list(days) for days in dict.fromkeys(tuple(s.days.tolist()) for s in sources)],
        "sequences": sum(counts),
        "synthetic": any(source.is_synthetic for source in sources),
    }
    return Plan(pieces, facts, partial(_split, data.validation_share))


def check_frames(source: Source) -> None:
    if not 3 <= len(source.days) <= MOST_FRAMES:
        raise UserError(
            f"The data has {len(source.days)} frames. Training and scoring take 3 to "
            f"{MOST_FRAMES:,}, and by default at least 5. Add frames, or change data.period."
        )


def _split(share: float, rows: Mapping[str, int]) -> tuple[Splits, Facts]:
    """Whole sequences or, of a single one, a strip."""
    if set(rows) <= {"train", "validation"}:
        return {side: [side] for side in rows}, {}
    return hold_out(rows, share), {}


def _records_of(source: Source, number: int, place: int, is_alone: bool) -> Iterator[Record]:
    field = source.field(place)
    parts = _strips(field) if is_alone else {f"{number}-{place}": field.whole}
    for group, part in parts.items():
        yield from records(field, part, group)


def _strips(field: Field) -> dict[str, Window]:
    """The held-out strip runs with the wind if it can, so that no dune crosses into it."""
    frames = np.unique(np.linspace(0, len(field.days) - 1, 8).astype(int))
    every = max(field.shape) // 1024 + 1
    sample = field.thinned(frames, every)
    change = np.nansum(np.abs(np.diff(sample, axis=0)), axis=0)
    moved = np.abs(track([sample - np.nanmin(sample)], field.wraps)[-1])
    axis = int(moved.argmin())
    if field.shape[axis] < 3 * TILE:
        axis = int(np.argmax(field.shape))
    length, busy = field.shape[axis], change.sum(axis=1 - axis)[::-1].cumsum()
    width = every * (int(np.searchsorted(busy, field.data.validation_share * busy[-1])) + 1)
    narrowest = min(TILE, length // 3)
    edge = length - int(np.clip(width, narrowest, length - narrowest))
    spans = {"train": range(edge), "validation": range(edge, length)}
    rows, columns = field.whole
    return {side: (rows, span) if axis else (span, columns) for side, span in spans.items()}


def records(field: Field, part: Window, group: str = "") -> Iterator[Record]:
    """Blocks of the field. Each is scored on its `core`, and the rest is only context."""
    frames = np.arange(len(field.days))
    for tile, window in field.tiles(_BLOCK, _HALO):
        y, x = (
            range(max(t.start, p.start), min(t.stop, p.stop))
            for t, p in zip(tile, part, strict=True)
        )
        if not (y and x):
            continue
        core = inner((y, x), window)
        arrays = {
            "surface": field.read(frames, window),
            "days": field.days,
            "cell": field.cell,
            "wraps": np.array(field.wraps_in(window)),
            "core": np.array([[span.start, span.stop] for span in core]),
            "has_ground": np.array(field.ground is not None),
        }
        if np.isfinite(arrays["surface"][:, *core]).sum(axis=0).max() < 3:
            continue
        arrays |= _beneath(field_of(arrays, field.data), arrays["surface"])
        sand = _sand(arrays)
        moved = track([sand], field.wraps_in(window))
        anchors = _anchors(sand[:, *core]) + np.array([0, core[0].start, core[1].start])
        own, drift = sand[:, *core].clip(0), moved[-1] / field.days[-1]
        sums = {
            "records": np.array(1),
            "drift": drift,
            "speed": np.linalg.norm(drift),
            "travel": np.linalg.norm(moved[-1] * field.cell),
            "sand": np.nansum(own, dtype=np.float64),
            "sand_squared": np.nansum(own**2, dtype=np.float64),
        }
        yield Record({"anchors": anchors.astype(np.int32), "track": moved, **arrays}, group, sums)


def _anchors(sand: np.ndarray) -> np.ndarray:
    """Frame, row and column of the patches that contain motion."""
    change = np.nan_to_num(np.abs(np.diff(sand, axis=0)))
    for axis in (1, 2):
        change = np.add.reduceat(change, np.arange(0, change.shape[axis], _LATTICE), axis)
    moving = np.argwhere(change >= _MOVING_SHARE * change.mean())
    return moving * (1, _LATTICE, _LATTICE)


def field_of(record: Arrays, data: DuneData) -> Field:
    height = xr.Variable(("time", "y", "x"), record["surface"])
    wraps = bool(record["wraps"][0]), bool(record["wraps"][1])
    field = Field(height, record["days"], record["cell"], wraps, data)
    if record["has_ground"]:
        field.ground = xr.Variable(("y", "x"), np.zeros(field.shape, np.float32)), 1
    return field


def _beneath(block: Field, surface: np.ndarray) -> Arrays:
    """The ground under the sand and each frame's offset, unless the heights are of sand alone."""
    ground = Ground(block, np.arange(len(block.days)))
    if ground.level is None:
        return {}
    return {"ground": np.asarray(ground.parted(surface, block.whole)[1]), "offsets": ground.offsets}


def _sand(record: Arrays) -> np.ndarray:
    surface = record["surface"]
    return surface - record["offsets"] - record["ground"] if "ground" in record else surface


def unpack(record: Arrays) -> Arrays:
    scored = np.zeros(record["surface"].shape, bool)
    core = [slice(*ends) for ends in record["core"]]
    scored[:, *core] = np.isfinite(record["surface"][:, *core])
    return record | {"sand": filled(_sand(record)), "scored": scored}


@dataclass
class Clip:
    """An unpacked record, seen from one of its anchors."""

    record: Arrays
    frame: int
    place: np.ndarray  # row and column

    @classmethod
    def at(cls, record: Arrays, anchor: int, offset: np.ndarray) -> "Clip":
        frame, *corner = record["anchors"][anchor]
        return cls(record, int(frame), corner + _LATTICE * offset)

    def patch(
        self, name: str, frames: np.ndarray, corner: np.ndarray, size: np.ndarray
    ) -> np.ndarray:
        """Past an open edge the sand goes on as it is there, and nothing is scored."""
        maps, wraps = self.record[name], self.record["wraps"]
        cells = [corner[axis] + np.arange(size[axis]) for axis in (0, 1)]
        y, x = (
            at % length if wrap else at.clip(0, length - 1)
            for at, length, wrap in zip(cells, maps.shape[1:], wraps, strict=True)
        )
        patch = maps[frames[:, None], y].take(x, axis=2)
        if name == "scored":
            patch &= np.outer(wraps[0] | (y == cells[0]), wraps[1] | (x == cells[1]))
        return patch
