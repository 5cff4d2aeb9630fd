"""Samples in an order that depends on the seed and the step, and on nothing else.

A record's samples are shuffled and dealt into visits of a few dozen. Each epoch shuffles the
visits into one sequence, which is cut into as many lanes as a global batch has samples, and step s
takes the next sample of every lane. So an epoch holds each sample once, even a short run meets
many records, a record is read once a visit, and workers need only agree on who takes which lanes.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.array_utils import byte_bounds

from terratrain.data.random import SampleRandom, hashed
from terratrain.data.records import Arrays
from terratrain.data.shards import Shards

if TYPE_CHECKING:
    from terratrain.task import Task

CACHE_BYTES = 512 * 2**20
_VISIT_SAMPLES = 64
# Small data gets shorter visits, and huge data longer ones, so that their table stays small.
_FEWEST_VISITS, _MOST_VISITS = 2**12, 2**21
# Multiplying by a prime above n permutes 0..n-1, modulo n.
_PRIMES = np.array([2147483647, 2038074743, 1982451701, 1610612741, 1500450271, 1073741827])


class Stream:
    def __init__(self, task: Task, shards: Shards, split: str) -> None:
        self._task, self._shards, self._split = task, shards, split
        self._records = shards.splits[split]
        self._counts = np.asarray(task.samples(shards.rows[self._records], split))
        self._cache: OrderedDict[int, Arrays] = OrderedDict()
        self._cached_bytes = 0
        self._ends = np.cumsum(self._counts)
        self.size = int(self._ends[-1])
        shortest = int(np.clip(self.size // _FEWEST_VISITS, 1, _VISIT_SAMPLES))
        self._visit = max(shortest, self.size // _MOST_VISITS)
        self._epoch: tuple[int, int] | None = None

    def shuffled(self, seed: int, batch_size: int, steps: np.ndarray, lanes: np.ndarray) -> Arrays:
        """These lanes of these steps' batches, shaped (steps, lanes, ...)."""
        step, lane = (grid.ravel() for grid in np.meshgrid(steps, lanes, indexing="ij"))
        lane_length = -(-self.size // batch_size)
        epochs, along = np.divmod(step, lane_length)
        place = (lane * lane_length + along) % self.size
        for epoch in np.unique(epochs):
            place[epochs == epoch] = self._visited(seed, epoch, place[epochs == epoch])
        record, sample = self._locate(place)
        mix = (hashed(seed, epochs, record, 1) >> np.uint64(2)).astype(np.int64)
        sample = (sample * _PRIMES[mix % len(_PRIMES)] + (mix >> 8)) % self._counts[record]
        arrays = self._cut(record, sample, hashed(seed, step, lane, 2))
        return {k: v.reshape(len(steps), len(lanes), *v.shape[1:]) for k, v in arrays.items()}

    def ordered(self, places: np.ndarray) -> Arrays:
        """The samples at these places in one plain pass, the same for every seed."""
        return self._cut(*self._locate(places), hashed(places))

    def _visited(self, seed: int, epoch: int, places: np.ndarray) -> np.ndarray:
        """From places in an epoch's sequence to places in the plain pass."""
        whole_visits = self.size // self._visit
        if self._epoch != (seed, epoch):
            self._epoch = seed, epoch
            self._order = hashed(seed, epoch, np.arange(whole_visits)).argsort()
            self._turn = int(hashed(seed, epoch)[0]) % self.size  # moves the visits' edges
        visit, within = np.divmod(places, self._visit)
        is_whole = visit < whole_visits
        visit[is_whole] = self._order[visit[is_whole]]
        return (visit * self._visit + within + self._turn) % self.size

    def _locate(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From places in the plain pass to records, and samples within them."""
        records = np.searchsorted(self._ends, places, side="right")
        return records, places - self._ends[records] + self._counts[records]

    def _cut(self, records: np.ndarray, samples: np.ndarray, keys: np.ndarray) -> Arrays:
        by_record = np.argsort(records, kind="stable")
        groups = np.split(by_record, np.flatnonzero(np.diff(records[by_record])) + 1)
        # Cached records first: loading the others may push them out.
        groups.sort(key=lambda places: records[places[0]] not in self._cache)
        arrays: Arrays = {}
        random = SampleRandom(keys)
        for places in groups:
            record = self._unpacked(int(records[places[0]]))
            part = self._task.cut(record, samples[places], self._split, random.of(places))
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
    """In bytes. A view that repeats memory, as sliding windows do, counts it once."""
    return sum(high - low for low, high in set(map(byte_bounds, arrays.values())))
