"""Reduce updates: statistics summed over the stream and the workers, then one change."""

import numpy as np
import torch
from torch import Tensor

from terratrain.data.stream import Stream
from terratrain.task import Reduce
from terratrain.training.backend import World
from terratrain.training.feed import one_pass, to_device


class Reducer:
    """Has no state of its own: `apply` keeps what it learns in the task's buffers."""

    def __init__(self, update: Reduce, stream: Stream, batch_size: int, world: World) -> None:
        self.update, self.stream, self.batch_size, self.world = update, stream, batch_size, world
        # One sample gives the shapes, which a worker with no samples needs too.
        self.first = to_device(stream.ordered(np.arange(1)), world.device)

    @torch.no_grad()
    def step(self, step: int) -> Tensor:
        if (loss := self.update.settled()) is not None:
            return loss / self.world.size
        shapes = self.update.statistics(self.first)
        totals = {name: torch.zeros_like(v, dtype=torch.float64) for name, v in shapes.items()}
        for batch in one_pass(self.stream, self.batch_size, self.world, padded=False):
            for name, value in self.update.statistics(batch).items():
                totals[name] += value
        for total in totals.values():
            self.world.sum(total)
        return self.update.apply(totals) / self.world.size

    def state(self) -> dict[str, Tensor]:
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:
        pass

    def close(self) -> None:
        pass
