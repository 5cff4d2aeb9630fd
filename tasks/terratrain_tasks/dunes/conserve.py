"""Make a forecast hold exactly the sand that it began with, neighbourhood by neighbourhood."""

import numpy as np
import torch
from torch import Tensor

from terratrain_tasks.dunes.scene import Scene

_DUST = 1e-6  # metres, so that sand has somewhere to go where a forecast has none


class Conserver:
    """Neighbourhoods are overlapping tents whose weights sum to 1 at every cell.

    Each tent's sand is shared out in proportion to the forecast under it. So none is made or lost,
    no depth is negative, and none moves further than a tent is wide.
    """

    def __init__(self, scene: Scene, spacing: np.ndarray) -> None:
        last = scene.sand[-1]
        self.rows, self.columns = (
            last.new_tensor(_tents(*along))
            for along in zip(
                scene.corner, last.shape, scene.extent, spacing, scene.wraps, strict=True
            )
        )
        self.sand = self._under_tents(last)

    def _under_tents(self, depth: Tensor) -> Tensor:
        return self.rows @ depth @ self.columns.T

    def rescale(self, forecast: Tensor) -> Tensor:
        forecast = forecast.clamp(min=_DUST)
        ratios = self.sand / self._under_tents(forecast).clamp(min=torch.finfo().tiny)
        return forecast.mul_(self.rows.T @ (ratios @ self.columns))


def _tents(first: int, length: int, extent: int, spacing: float, wraps: bool) -> np.ndarray:
    """(tents, cells) along one axis of a window. They stand at the same places for any window."""
    count = max(round(extent / spacing), 1)
    at = (first + np.arange(length) + 0.5) * count / extent
    distance = at - np.arange(np.floor(at[0]), np.floor(at[-1]) + 2)[:, None]
    tents = np.maximum(1 - np.abs(distance), 0)
    if wraps:
        tents[0] += tents[-1]
    return tents[:-1] if wraps else tents
