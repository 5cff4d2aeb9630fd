"""Forecasts that learn nothing. They see the same frames as the model."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from terratrain_tasks.dunes.scene import Scene, look_up, slide

BLURS = (1, 2, 4, 6, 9, 13, 20)  # cells
_WINDOW, _SMOOTHING, _FINISH = 9, 2.5, 1.6  # cells: Gaussian deviations
_RIDGE = 0.3  # of the mean squared slope


def blurred(maps: np.ndarray, cells: float, scene: Scene) -> np.ndarray:
    modes = ["wrap" if wraps else "nearest" for wraps in scene.wraps]
    return ndimage.gaussian_filter(maps, cells, mode=modes, axes=(-2, -1))


def baselines(scene: Scene) -> dict[str, Callable[[float], Tensor]]:
    """Each gives the sand so many days ahead."""
    last = scene.sand[-1].cpu()
    return {
        "persistence": lambda days: last,
        "slide": lambda days: slide(last, scene.drift * days, scene.wraps),
        "optical_flow": _optical_flow(scene),
    }


def _optical_flow(scene: Scene) -> Callable[[float], Tensor]:
    """Lucas and Kanade's local velocity, found on top of the whole field's drift."""
    frames = zip(scene.sand.cpu(), scene.days, strict=True)
    aligned = np.stack([slide(sand, -day * scene.drift, scene.wraps) for sand, day in frames])
    smooth, days = blurred(aligned, _SMOOTHING, scene), scene.days - scene.days.mean()
    change = np.tensordot(days / (days @ days), smooth, 1)
    y, x = np.gradient(smooth.mean(axis=0))
    yy, xx, xy, yt, xt = blurred(
        np.stack([y * y, x * x, x * y, y * change, x * change]), _WINDOW, scene
    )
    yy, xx = (part + _RIDGE * (yy + xx).mean() + 1e-12 for part in (yy, xx))
    extra = np.stack([xy * xt - xx * yt, xy * yt - yy * xt]) / (yy * xx - xy**2)
    cells, last = np.indices(y.shape), torch.from_numpy(blurred(aligned[-1], _FINISH, scene))

    def at(days: float) -> Tensor:
        rows, columns = torch.from_numpy(cells - extra * days).float()[:, None]
        carried = look_up(last[None, None], rows, columns, scene.wraps)[0, 0]
        return slide(carried, scene.drift * days, scene.wraps)

    return at
