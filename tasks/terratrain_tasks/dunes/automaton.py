"""The cellular-automaton CNN, after Gilpin (2018): one look at the neighbours, then a rule.

Variant 1's state is the height, 2's is grain or air in 3-D, and in 3's the air holds the wind.
Variants 4 to 6 are the same, trained with noise of a cell on the heights that they read.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from terratrain.errors import UserError
from terratrain.task import Arrays, Batch, Descend, Stage
from terratrain_tasks.dunes.data import TILE, Clip
from terratrain_tasks.dunes.model import Stepper, masked_mean
from terratrain_tasks.dunes.scene import Scene, Wraps, padded, slide
from terratrain_tasks.dunes.settings import DuneModel

_SHADOW_SLOPE = math.tan(math.radians(15))
_MOST_LEVELS = 256
_STRIP_CELLS = 2**15  # stepped at once, so that their channels stay in the processor's cache


class Rule(nn.Module):
    """The next state of all but a state's outermost cells."""

    def __init__(self, dims: int, width: int, layers: int) -> None:
        super().__init__()
        self.neighbours = (nn.Conv2d if dims == 2 else nn.Conv3d)(1, width, 3)
        # A 1 x 1 convolution is a linear layer on each cell's channels.
        self.rule = nn.ModuleList(nn.Linear(i, o) for i, o in pairwise([width] * (layers + 1)))

    def forward(self, state: Tensor) -> Tensor:
        x = self.neighbours(state[:, None]).movedim(1, -1)
        for layer in self.rule:
            x = layer(x.relu())
        return x.float().sum(-1) / math.sqrt(x.shape[-1])


class Automaton(Stepper):
    cells_a_step = 1
    draws = TILE * TILE

    def __init__(self, settings: DuneModel, facts: dict[str, Any]) -> None:
        super().__init__(settings, facts, history=1)
        self.is_noisy, kind = divmod(settings.variant - 1, 3)
        self.is_flat, self.has_wind = kind == 0, kind == 2
        self.levels = math.ceil(self.tallest / self.cell)
        if not self.is_flat and self.levels > _MOST_LEVELS:
            raise UserError(
                f"The dunes are {self.levels} cells high, and a 3-D state holds {_MOST_LEVELS}. "
                "Use coarser cells, or model.variant=1."
            )
        settings.width = settings.width or (32 if self.is_flat else 16)
        self.network = Rule(2 if self.is_flat else 3, settings.width, settings.layers)

    def state(self, sand: Tensor, wraps: Wraps = (False, False)) -> Tensor:
        """In 3-D, each column is filled to its height. Air in a dune's lee, where the wind blows
        back, is between 0 and -1."""
        if self.is_flat:
            return sand / self.tallest
        cells = (sand / self.cell).round()
        levels = torch.arange(self.levels, device=sand.device)[:, None, None]
        grains = (cells[..., None, :, :] > levels).float()
        if not self.has_wind:
            return grains
        shadow, downwind = cells, self.known_drift / (np.linalg.norm(self.known_drift) + 1e-12)
        for doubling in range(math.ceil(math.log2(self.levels / _SHADOW_SLOPE))):
            far = 2**doubling
            shadow = shadow.maximum(slide(shadow, far * downwind, wraps) - far * _SHADOW_SLOPE)
        return grains - (1 - grains) * (shadow[..., None, :, :] - levels).clamp(0, 1)

    def _stepped(self, state: Tensor) -> Tensor:
        if not self.is_flat:  # the floor is solid, and above is air
            state = functional.pad(
                functional.pad(state, (0,) * 4 + (1, 0), value=1), (0,) * 5 + (1,)
            )
        return self.network(state)

    def cut(self, clip: Clip, draws: np.ndarray, training: bool) -> Arrays:
        (now, then), scored = self.tile(clip)
        if self.is_noisy and training:
            now = np.maximum(now + self.cell * (2 * draws.reshape(now.shape) - 1), 0)
        inside = scored[1:-1, 1:-1]
        sand = np.stack([now, then]).astype(np.float32)
        return {"sand": sand, "scored": inside, "weight": inside.mean()}

    def loss(self, batch: Batch) -> Tensor:
        now, then = self.state(batch["sand"]).unbind(1)
        squares = (self._stepped(now) - then[..., 1:-1, 1:-1]).square()
        return masked_mean(squares if self.is_flat else squares.mean(1), batch)

    def stages(self) -> list[Stage]:
        update = Descend(self.network, self.loss, 5e-3, weight_decay=0)
        return [Stage([update], 1500, 8) if self.is_flat else Stage([update], 600, 4)]

    def halo(self, cell: np.ndarray, drift: np.ndarray, days: float) -> int:
        return super().halo(cell, drift, days) + self.has_wind * 10 * self.levels

    def states(self, scene: Scene) -> Iterator[Tensor]:
        state = self.state(scene.sand[-1], scene.wraps)
        while True:
            around = padded(state, [(1, 1), (1, 1)], scene.wraps)[None]
            rows = max(_STRIP_CELLS * state.shape[-2] // state.numel(), 1)
            strips = (around[..., r : r + rows + 2, :] for r in range(0, state.shape[-2], rows))
            state = torch.cat([self._stepped(strip)[0] for strip in strips], dim=-2)
            if self.is_flat:
                state = state.clamp(0, 4)
                yield state * self.tallest
            else:
                state = state.clamp(-1, 1) if self.has_wind else (state > 0.5).float()
                yield state.relu().sum(0) * self.cell
