"""The stream as this worker's batches on its device."""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from terratrain.data.records import Arrays
from terratrain.data.stream import Stream
from terratrain.task import Batch
from terratrain.training.backend import World

_PAGE_BYTES = 32 * 2**20
_PAGE_STEPS = 128


def to_device(arrays: Arrays, device: torch.device) -> Batch:
    return {
        name: _host(array, device).to(device, non_blocking=True) for name, array in arrays.items()
    }


def _host(array: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    tensor = torch.as_tensor(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor


class Feed:
    """Training batches. A page of steps is cut in bulk, while the one before it trains.

    Workers get equally many samples: where the batch does not divide, copies of weight 0 fill in.
    """

    def __init__(
        self,
        stream: Stream,
        seed: int,
        batch_size: int,
        accumulation: int,
        world: World,
        end: int = sys.maxsize,
    ) -> None:
        """Nothing is cut ahead from step `end` on."""
        self.waited = 0.0  # seconds
        self._stream, self._seed, self._batch_size, self._world = stream, seed, batch_size, world
        self._end, self.micro_batch = end, -(-batch_size // (world.size * accumulation))
        self._lanes = world.rank + world.size * np.arange(self.micro_batch * accumulation)
        self._cutter = ThreadPoolExecutor(1, "feed")
        self._steps = range(0)
        self._page: Batch = {}
        self._next: Future[Batch] | None = None

    def batch(self, step: int) -> Batch:
        """Its weights sum to 1 over all workers."""
        if step not in self._steps:
            self._turn_page(step)
        return {name: tensor[step - self._steps.start] for name, tensor in self._page.items()}

    def _turn_page(self, step: int) -> None:
        started = time.perf_counter()
        if self._next is None or step != self._steps.stop:
            self._next = self._cutter.submit(self._cut, step, 1)
        page = self._next.result()
        self.waited += time.perf_counter() - started
        self._page = {k: v.to(self._world.device, non_blocking=True) for k, v in page.items()}
        weights = self._page["weight"]
        totals = self._world.sum(weights.sum(1, keepdim=True, dtype=torch.float64))
        self._page["weight"] = (weights / totals.clamp(min=1e-30)).float()
        self._steps = range(step, step + len(weights))
        fitting = _PAGE_BYTES * len(weights) // sum(tensor.nbytes for tensor in page.values())
        count = min(max(fitting, 1), _PAGE_STEPS, 8 * len(weights), self._end - self._steps.stop)
        self._next = self._cutter.submit(self._cut, self._steps.stop, count) if count else None

    def _cut(self, first: int, count: int) -> Batch:
        steps, lanes = np.arange(first, first + count), self._lanes % self._batch_size
        arrays = self._stream.shuffled(self._seed, self._batch_size, steps, lanes)
        arrays["weight"] *= self._lanes < self._batch_size
        return {name: _host(array, self._world.device) for name, array in arrays.items()}

    def close(self) -> None:
        self._cutter.shutdown(cancel_futures=True)


def one_pass(stream: Stream, size: int, world: World, padded: bool = True) -> Iterator[Batch]:
    """This worker's part of every sample, once. Padded, all workers get equally many batches."""
    share = -(-stream.size // world.size)
    for first in range(0, share, size):
        places = world.rank * share + np.arange(first, min(first + size, share))
        real = places < stream.size
        if padded or real.any():
            arrays = stream.ordered(places % stream.size if padded else places[real])
            arrays["weight"] *= real if padded else 1
            yield to_device(arrays, world.device)
