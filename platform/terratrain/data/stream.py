"""Samples in an order that depends on the seed and the step, and on nothing else.

Each epoch shuffles the records, and the samples within each, into one sequence. That is cut
into as many lanes as a global batch has samples, and step s takes the next sample of every
lane. So an epoch holds each sample once, a batch mixes many records, a lane reads a record
once, and workers only have to agree on who takes which lanes.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING

import numpy as np

from terratrain.data.random import SampleRandom, hashed
from terratrain.data.records import Arrays
from terratrain.data.shards import Shards

if TYPE_CHECKING:
    from terratrain.task import Task

CACHE_BYTES = 512 * 2**20
# Multiplying by a prime above n permutes 0..n-1, modulo n.
_PRIMES = np.array([2147483647, 2038074743, 1982451701, 1610612741, 1500450271, 1073741827])


class Stream:
    def __init__(self, task: Task, shards: Shards, split: str) -> None:
        self._task, self._shards, self._split = task, shards, split
        self._records = shards.splits[split]
        self._counts = np.asarray(task.samples(shards.rows[self._records], split))
        self._cache: OrderedDict[int, Arrays] = OrderedDict()
        self._cached_bytes = 0
        self.size = int(self._counts.sum())

    def shuffled(self, seed: int, batch_size: int, steps: np.ndarray, lanes: np.ndarray) -> Arrays:
        """These lanes of these steps' batches, shaped (steps, lanes, ...)."""
        step, lane = (grid.ravel() for grid in np.meshgrid(steps, lanes, indexing="ij"))
        lane_length = -(-self.size // batch_size)
        epochs, along = np.divmod(step, lane_length)
        place = (lane * lane_length + along) % self.size
        record, sample = np.empty_like(place), np.empty_like(place)
        for epoch in np.unique(epochs):
            order = hashed(seed, epoch, np.arange(len(self._records))).argsort()
            chosen = epochs == epoch
            record[chosen], sample[chosen] = self._locate(place[chosen], order)
        mix = (hashed(seed, epochs, record, 1) >> np.uint64(2)).astype(np.int64)
        sample = (sample * _PRIMES[mix % len(_PRIMES)] + (mix >> 8)) % self._counts[record]
        arrays = self._cut(record, sample, hashed(seed, step, lane, 2))
        return {k: v.reshape(len(steps), len(lanes), *v.shape[1:]) for k, v in arrays.items()}

    def ordered(self, places: np.ndarray) -> Arrays:
        """The samples at these places in one plain pass, the same for every seed."""
        return self._cut(*self._locate(places, np.arange(len(self._records))), hashed(places))

    def _locate(self, places: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ends = np.cumsum(self._counts[order])
        found = np.searchsorted(ends, places, side="right")
        return order[found], places - ends[found] + self._counts[order[found]]

    def _cut(self, records: np.ndarray, samples: np.ndarray, keys: np.ndarray) -> Arrays:
        by_record = np.argsort(records, kind="stable")
        groups = np.split(by_record, np.flatnonzero(np.diff(records[by_record])) + 1)
        # Cached records first: loading the others may push them out.
        groups.sort(key=lambda places: records[places[0]] not in self._cache)
        arrays: Arrays = {}
        for places in groups:
            record = self._unpacked(int(records[places[0]]))
            part = self._task.cut(record, samples[places], self._split, SampleRandom(keys[places]))
            for name, array in part.items():
                if name not in arrays:
                    arrays[name] = np.empty((len(records), *array.shape[1:]), array.dtype)
                arrays[name][places] = array
        arrays["weight"] = arrays.get("weight", np.ones(len(records))).astype(np.float32)
        return arrays

    def _unpacked(self, record: int) -> Arrays:
        if record not in self._cache:
            while self._cached_bytes > CACHE_BYTES:
                self._cached_bytes -= size_of(self._cache.popitem(last=False)[1])
            self._cache[record] = self._task.unpack(self._shards.read(self._records[record]))
            self._cached_bytes += size_of(self._cache[record])
        self._cache.move_to_end(record)
        return self._cache[record]


def size_of(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())
