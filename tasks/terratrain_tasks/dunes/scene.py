"""What a forecast starts from, and the ways to move a map."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Wraps = tuple[bool, bool]
_FADE = 16  # cells


@dataclass
class Scene:
    """The last frames of a window of a field. Pairs are along y and x."""

    sand: Tensor  # (frames, y, x) in metres, without gaps
    days: np.ndarray  # of the frames; the last is 0
    drift: np.ndarray  # cells a day
    cell: np.ndarray  # metres
    wraps: Wraps
    corner: tuple[int, int]  # of the window in the field, so that tiles agree where they overlap
    extent: tuple[int, int]  # of the field


def slide(maps: Tensor, shift: np.ndarray, wraps: Wraps, fade: float = _FADE) -> Tensor:
    """By any fraction of a cell. What lies on an open edge goes on entering, less and less."""
    for dim, cells, wrap in zip((-2, -1), shift.tolist(), wraps, strict=True):
        whole = math.floor(cells)
        near, far = (_rolled(maps, step, dim, wrap, fade) for step in (whole, whole + 1))
        maps = near.lerp(far, cells - whole)
    return maps


def _rolled(maps: Tensor, step: int, dim: int, wrap: bool, fade: float) -> Tensor:
    if not step:
        return maps
    rolled, length = maps.roll(step, dim), maps.shape[dim]
    if not wrap:
        count = min(abs(step), length)
        first, edge = (0, 0) if step > 0 else (length - count, length - 1)
        outside = (torch.arange(first, first + count, device=maps.device) - step - edge).abs()
        share = (-outside / fade).exp().view(count, *[1] * (-dim - 1))
        rolled.narrow(dim, first, count).copy_(maps.narrow(dim, edge, 1) * share)
    return rolled


def look_up(maps: Tensor, y: Tensor, x: Tensor, wraps: Wraps = (False, False)) -> Tensor:
    """(batch, channels, y, x) at places (batch, rows, columns), in cells. Open edges go on."""
    maps, places = padded(maps, [(0, int(wrap)) for wrap in wraps], wraps), []
    for dim, at, wrap in zip((-2, -1), (y, x), wraps, strict=True):
        span = maps.shape[dim] - 1
        share = at / span
        places.append((share.sub_(share.floor()) if wrap else share).mul_(2).sub_(1))
    grid = torch.stack(places[::-1], -1)
    return functional.grid_sample(maps, grid, padding_mode="border", align_corners=True)


def resample(
    maps: Tensor, axes: np.ndarray, starts: np.ndarray, shape: tuple[int, int], wraps: Wraps
) -> Tensor:
    """On a grid whose cell (i, j) lies at `start + axes @ (i, j)`. Each map has a start, or one
    for each of its rows."""
    i, j = (torch.arange(n, device=maps.device, dtype=torch.float32) for n in shape)
    start = torch.tensor(starts, device=maps.device, dtype=torch.float32).view(len(maps), -1, 2)
    y, x = (
        (start[..., axis] + down * i)[..., None] + across * j
        for axis, (down, across) in enumerate(axes.tolist())
    )
    return look_up(maps, y, x, wraps)


def box_mean(maps: Tensor, sides: np.ndarray, wraps: Wraps) -> Tensor:
    """Each cell becomes the mean of the box that ends at it."""
    wider = padded(maps, [(side - 1, 0) for side in sides.tolist()], wraps)
    for dim, side in zip((-2, -1), sides.tolist(), strict=True):
        wider = reduce(torch.add, (wider.narrow(dim, n, maps.shape[dim]) for n in range(side)))
    return wider / int(sides.prod())


def padded(maps: Tensor, around: list[tuple[int, int]], wraps: Wraps) -> Tensor:
    """With so many cells before and after along y and x: the far side's, or the edge's again."""
    for dim, (before, after), wrap in zip((-2, -1), around, wraps, strict=True):
        if not before + after:
            continue
        length = maps.shape[dim]
        cells = torch.arange(-before, length + after, device=maps.device)
        cells = cells % length if wrap else cells.clamp(0, length - 1)
        ends = (maps.index_select(dim, end) for end in (cells[:before], cells[before + length :]))
        maps = torch.cat([next(ends), maps, next(ends)], dim)
    return maps
