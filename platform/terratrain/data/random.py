"""Random numbers that belong to a sample, whichever worker or batch it falls in."""

import math

import numpy as np
from numpy.typing import ArrayLike


def hashed(*parts: ArrayLike) -> np.ndarray:
    """SplitMix64 over integers that broadcast. Unlike numpy's generators, it never changes."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = state + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return state


class SampleRandom:
    """Each call gives fresh draws of shape (samples, *shape)."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys[:, None]
        self._drawn = 0

    def uniform(self, *shape: int) -> np.ndarray:
        first, self._drawn = self._drawn, self._drawn + math.prod(shape)
        bits = hashed(self._keys + np.arange(first, self._drawn, dtype=np.uint64))
        return ((bits >> np.uint64(11)) * 2.0**-53).reshape(-1, *shape)

    def integers(self, below: int, *shape: int) -> np.ndarray:
        return (self.uniform(*shape) * below).astype(np.int64)

    def normal(self, *shape: int) -> np.ndarray:
        radius = np.sqrt(-2 * np.log1p(-self.uniform(*shape)))
        return radius * np.cos(2 * np.pi * self.uniform(*shape))
