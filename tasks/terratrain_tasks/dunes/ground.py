"""The ground under the sand, and the sand on it with its gaps filled."""

import numpy as np
from scipy import ndimage

from terratrain_tasks.dunes.field import Field, Window

_SAMPLES_A_DUNE = 16
_MOST_SAMPLES = 2**22
_BARE_SHARE = 0.01  # so many heights of exactly 0 mean that the file holds sand alone
_LEAST_OFFSET = 0.2  # metres
_FILL_CELLS = 3


class Ground:
    """Zero, or the smooth surface that the frames rest on. It is the same for every window."""

    def __init__(self, field: Field, frames: np.ndarray) -> None:
        self.field, self.level = field, None
        span = field.data.dune_width / field.cell
        fine = min(span.min() / _SAMPLES_A_DUNE, min(field.shape) / 8)
        self.every = max(int(fine), int(np.sqrt(np.prod(field.shape) / _MOST_SAMPLES)), 1)
        self.sample = field.thinned(frames, self.every)
        self.offsets, choice = np.zeros((len(frames), 1, 1), np.float32), field.data.ground
        is_known = field.ground or _holds_sand_alone(self.sample)
        if choice == "estimate" or (choice == "auto" and not is_known):
            self.offsets[:, 0, 0] = _offsets(self.sample)
            lowest = np.fmin.reduce(self.sample - self.offsets)
            self.level = _lower_envelope(lowest, span / self.every)

    def parted(self, surface: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray | float]:
        """The sand in a window of the frames, and the ground under it."""
        if self.level is None:
            return surface, 0
        surface = surface - self.offsets
        ground = np.fmin(self._level_in(window, self.level), np.fmin.reduce(surface))
        return surface - ground, ground

    def covered_share(self) -> float:
        sand = self.sample[-1] - (0 if self.level is None else self.level)
        return float((sand > self.field.data.cover).sum() / max(np.isfinite(sand).sum(), 1))

    def _level_in(self, window: Window, level: np.ndarray) -> np.ndarray:
        for axis, (span, length) in enumerate(zip(window, self.field.shape, strict=True)):
            at = np.array(span) % length / self.every
            below = np.minimum(at.astype(int), level.shape[axis] - 2)
            share = np.expand_dims(at - below, 1 - axis).astype(np.float32)
            level = level.take(below, axis) * (1 - share) + level.take(below + 1, axis) * share
        return level


def _holds_sand_alone(sample: np.ndarray) -> bool:
    """Many heights of exactly 0, and not only along the foot of a slope."""
    given, (_, *places) = np.isfinite(sample).sum(), np.nonzero(sample == 0)
    is_common = len(places[0]) > _BARE_SHARE * given + (sample < 0).sum() / 2
    spreads = (np.ptp(at) / n for at, n in zip(places, sample.shape[1:], strict=True))
    return not given or (is_common and min(spreads) > 0.1)


def _offsets(sample: np.ndarray) -> np.ndarray:
    """How far each frame's low ground lies above the last's, as when surveys differ in datum."""
    above, offsets = sample - _trend_beneath(np.fmin.reduce(sample)), np.zeros(len(sample))
    for number, frame in enumerate(above):
        if (shared := np.isfinite(frame + above[-1])).any():
            low = np.percentile([frame[shared], above[-1][shared]], 20, axis=1)
            offsets[number] = low[0] - low[1]
    return offsets * (np.abs(offsets) > _LEAST_OFFSET)


def _lower_envelope(lowest: np.ndarray, span: np.ndarray) -> np.ndarray:
    """What is left when bumps narrower than `span` are cut off, along the local slope."""
    level, size = _trend_beneath(lowest), np.maximum(span.astype(int) | 1, 3)
    above = lowest - level
    above = above[tuple(ndimage.distance_transform_edt(np.isnan(above), None, False, True))]
    for _ in range(3):
        opened = ndimage.uniform_filter(ndimage.grey_opening(above, size), size // 2 | 1)
        level, above = level + opened, above - opened
    return level.astype(np.float32)


def _trend_beneath(heights: np.ndarray) -> np.ndarray:
    """A quadratic, by least squares again and again on the lower half of the points."""
    y, x = np.indices(heights.shape, np.float32) / max(heights.shape)
    places = np.stack([np.ones_like(y), y, x, y * y, x * y, x * x], axis=-1)
    given = np.isfinite(heights)
    thin = slice(None, None, given.sum() // 20_000 + 1)
    points, values = places[given][thin].astype(float), heights[given][thin]
    low = np.ones(len(values), bool)
    for _ in range(8):
        trend = np.linalg.lstsq(points[low], values[low])[0]
        low = (misses := values - points @ trend) <= np.median(misses)
    return places @ trend


def filled(sand: np.ndarray) -> np.ndarray:
    """A gap takes a later frame's sand or an earlier one's, or else fades out from its rim."""
    sand = np.maximum(sand, 0)
    if not np.isnan(sand.sum()):
        return sand
    count = len(sand)
    for frame, other in [
        *((i, i + 1) for i in reversed(range(count - 1))),
        *((i, i - 1) for i in range(1, count)),
    ]:
        np.copyto(sand[frame], sand[other], where=np.isnan(sand[frame]))
    if (never := np.isnan(sand[0])).any():
        sand[:, never] = 0
        seen = ndimage.gaussian_filter((~never).astype(np.float32), _FILL_CELLS)
        for frame in sand:
            frame[never] = (ndimage.gaussian_filter(frame, _FILL_CELLS) / (seen + 0.02))[never]
    return sand
