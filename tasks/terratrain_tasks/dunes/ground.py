"""The ground under the sand, and the sand on it with its gaps filled."""

import numpy as np
from scipy import ndimage

from terratrain_tasks.dunes.field import Field, Window

_SAMPLES_A_DUNE = 16
_MOST_SAMPLES = 2**22
_BARE_SHARE = 0.01  # so many heights of exactly 0 mean that the file holds sand alone
_FILL_CELLS = 3


class Ground:
    """Zero, or the smooth surface that the frames rest on. It is the same for every window."""

    def __init__(self, field: Field, frames: np.ndarray) -> None:
        self.field, self.level = field, None
        span = field.data.dune_width / field.cell
        fine = min(span.min() / _SAMPLES_A_DUNE, min(field.shape) / 8)
        self.every = max(int(fine), int(np.sqrt(np.prod(field.shape) / _MOST_SAMPLES)), 1)
        self.sample = field.thinned(frames, self.every)
        given = self.sample[np.isfinite(self.sample)]
        is_flat = not len(given) or (given == 0).mean() > _BARE_SHARE + (given < 0).mean() / 2
        choice = field.data.ground
        if choice == "estimate" or (choice == "auto" and not field.ground and not is_flat):
            self.level = _lower_envelope(np.fmin.reduce(self.sample), span / self.every)

    def under(self, surface: np.ndarray, window: Window) -> np.ndarray | float:
        if self.level is None:
            return 0
        level = self.level
        for axis, (span, length) in enumerate(zip(window, self.field.shape, strict=True)):
            at = np.array(span) % length / self.every
            below = np.minimum(at.astype(int), level.shape[axis] - 2)
            share = np.expand_dims(at - below, 1 - axis).astype(np.float32)
            level = level.take(below, axis) * (1 - share) + level.take(below + 1, axis) * share
        return np.fmin(level, np.fmin.reduce(surface))


def _lower_envelope(lowest: np.ndarray, span: np.ndarray) -> np.ndarray:
    """What is left when bumps narrower than `span` are cut off, along the local slope."""
    level, size = _plane_beneath(lowest), np.maximum(span.astype(int) | 1, 3)
    above = lowest - level
    above = above[tuple(ndimage.distance_transform_edt(np.isnan(above), None, False, True))]
    for _ in range(3):
        opened = ndimage.uniform_filter(ndimage.grey_opening(above, size), size // 2 | 1)
        level, above = level + opened, above - opened
    return level.astype(np.float32)


def _plane_beneath(heights: np.ndarray) -> np.ndarray:
    """Least squares, again and again on the lower half of the points."""
    places = np.stack([*np.indices(heights.shape), np.ones(heights.shape)], axis=-1)
    given = np.isfinite(heights)
    thin = slice(None, None, given.sum() // 20_000 + 1)
    points, values = places[given][thin], heights[given][thin]
    low = np.ones(len(values), bool)
    for _ in range(8):
        plane = np.linalg.lstsq(points[low], values[low])[0]
        low = (misses := values - points @ plane) <= np.median(misses)
    return places @ plane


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
