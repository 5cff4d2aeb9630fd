"""A field as it was known at one of its frames: its history, its ground and its drift."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from terratrain.errors import UserError
from terratrain_tasks.dunes.drift import shifts
from terratrain_tasks.dunes.field import Field, Window
from terratrain_tasks.dunes.ground import Ground, filled
from terratrain_tasks.dunes.scene import Scene

if TYPE_CHECKING:
    from terratrain_tasks.dunes.model import Forecaster

_DRIFT_SIDE, _DRIFT_WINDOWS = 512, 8
_FEWEST_SHARED_CELLS = 16
_AMPLE_SHARE = 0.6  # of the last frame; an earlier one that shows less would mislead


class NoOverlap(UserError):
    """Fatal to a forecast, though scoring may pass over such a corner of a raster."""


class Origin:
    """Forecasts and hindcasts both start here, so neither can see a later frame."""

    def __init__(self, field: Field, frame: int, model: Forecaster, history: int) -> None:
        self.field, self.device = field, next(model.parameters()).device
        days, self.takes_any_frames = field.days[: frame + 1], not model.settings.interval
        self.observe(latest := model.frames_to_read(days, history))
        wider = model.frames_to_read(days, history, model.speed(self.drift, field.cell))
        if not np.array_equal(wider, latest):
            self.observe(wider)
        model.check(field.cell, self.drift)

    def observe(self, frames: np.ndarray) -> None:
        field, self.frames, self.ground = self.field, frames, Ground(self.field, frames)
        self.days = field.days[frames] - field.days[frames[-1]]
        given = np.isfinite(self.ground.sample)
        shared = (given & given[-1]).sum(axis=(1, 2))
        is_ample = shared > _AMPLE_SHARE * shared[-1]
        if self.takes_any_frames and shared.all() and 1 < is_ample.sum() < len(frames):
            return self.observe(frames[is_ample])
        if given.all(axis=0).sum() < min(_FEWEST_SHARED_CELLS, given[0].size):
            raise NoOverlap(
                f"The last {len(frames)} frames do not overlap: almost no cell has a height in all "
                "of them. Drop the frame that is empty, or that shows another place."
            )
        self.drift = np.zeros(2)
        if len(frames) > 1:
            windows = self._liveliest_windows()
            sands = [self.read(window)[0] for window in windows]
            self.drift = track(sands, field.wraps_in(windows[0]))[-1] / -self.days[0]

    def _liveliest_windows(self) -> list[Window]:
        field, sample, every = self.field, self.ground.sample, self.ground.every
        if max(field.shape) <= 2 * _DRIFT_SIDE:
            return [field.whole]
        change = np.nan_to_num(np.abs(sample[-1] - sample[0]))
        rows, columns = (
            [range(min(start, n - side), min(start + side, n)) for start in range(0, n, side)]
            for n in field.shape
            for side in [min(n, _DRIFT_SIDE)]
        )

        def liveliness(window: Window) -> float:
            return change[tuple(slice(s.start // every, s.stop // every) for s in window)].sum()

        return sorted(((y, x) for y in rows for x in columns), key=liveliness)[-_DRIFT_WINDOWS:]

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | float]:
        """The history's sand, with gaps, and the ground that was estimated under it."""
        return self.ground.parted(self.field.read(self.frames, window), window)

    def scene(self, sand: np.ndarray, window: Window) -> Scene:
        return Scene(
            torch.from_numpy(filled(sand)).to(self.device),
            self.days,
            self.drift,
            self.field.cell,
            self.field.wraps_in(window),
            (window[0].start, window[1].start),
            self.field.shape,
        )


def track(sands: list[np.ndarray], wraps: tuple[bool, bool]) -> np.ndarray:
    """How far the dunes have come at each frame since the first, in cells."""

    def alike(sand: np.ndarray) -> np.ndarray:
        """The same gaps in every frame, or a survey's changing outline would look like motion."""
        total = sand.sum(axis=0)
        return filled(sand + 0 * total) if np.isnan(total).any() else sand

    moves = shifts([alike(sand) for sand in sands], wraps)
    return np.concatenate([np.zeros((1, 2)), moves.cumsum(axis=0)])
