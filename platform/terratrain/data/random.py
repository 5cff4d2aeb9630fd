"""Random numbers that belong to a sample, whichever worker or batch it falls in."""

import math

import numpy as np
from numpy.typing import ArrayLike

_SMALL_DRAW = 16  # numbers a sample, below which calling numpy costs more than its work


def hashed(*parts: ArrayLike) -> np.ndarray:
    """SplitMix64 over integers that broadcast. Unlike numpy's generators, it never changes."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = state + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return state


def _uniform(keys: np.ndarray, draws: range) -> np.ndarray:
    bits = hashed(keys + np.arange(draws.start, draws.stop, dtype=np.uint64))
    return (bits >> np.uint64(11)) * 2.0**-53


class SampleRandom:
    """Each call gives fresh draws of shape (samples, *shape)."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys[:, None]
        self._drawn = 0
        self._samples = np.arange(len(keys))
        self._draws: dict[range, np.ndarray] = {}

    def of(self, samples: np.ndarray) -> "SampleRandom":
        """For some of the samples. Small draws are made once for all such parts."""
        part = object.__new__(SampleRandom)
        vars(part).update(vars(self), _samples=self._samples[samples])
        return part

    def uniform(self, *shape: int) -> np.ndarray:
        draws = range(self._drawn, self._drawn + math.prod(shape))
        self._drawn = draws.stop
        if len(draws) > _SMALL_DRAW:
            return _uniform(self._keys[self._samples], draws).reshape(-1, *shape)
        if draws not in self._draws:
            self._draws[draws] = _uniform(self._keys, draws)
        return self._draws[draws].take(self._samples, 0).reshape(-1, *shape)

    def integers(self, below: int, *shape: int) -> np.ndarray:
        return (self.uniform(*shape) * below).astype(np.int64)

    def normal(self, *shape: int) -> np.ndarray:
        radius = np.sqrt(-2 * np.log1p(-self.uniform(*shape)))
        return radius * np.cos(2 * np.pi * self.uniform(*shape))
