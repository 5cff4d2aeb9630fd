"""Werner's (1995) slab automaton on a periodic grid, with no erosion in a dune's shadow."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

SLAB = 1 / 3  # of a cell's width
_HOP = 5  # cells
_DROP_ON_SAND, _DROP_ON_FLOOR = 0.6, 0.4
_SHADOW = math.tan(math.radians(15)) / SLAB  # slabs a cell
_REPOSE = 2.2  # slabs a cell: 2 to a side neighbour, and 3 to a corner's


@dataclass(frozen=True)
class Series:
    shape: tuple[int, int]
    supply: float  # slabs a cell
    direction: float  # radians from +x to +y, toward which the wind blows
    spin_up: float  # steps, each of as many draws as there are cells
    steps_a_frame: float
    frames: int
    seed: tuple[int, ...]


def simulate(series: Series, start: np.ndarray | None = None) -> np.ndarray:
    """Slab counts as (frames, y, x), by default from sand that lies at random."""
    random, cells = np.random.default_rng(series.seed), math.prod(series.shape)
    if start is None:
        start = random.multinomial(round(series.supply * cells), np.full(cells, 1 / cells))
    slabs = start.reshape(series.shape).astype(np.int32)
    wind = math.sin(series.direction), math.cos(series.direction)
    frames = np.empty((series.frames, *series.shape), np.int16)
    for frame in range(series.frames):
        steps = series.steps_a_frame if frame else series.spin_up
        _blow(slabs, round(steps * cells), *wind, int(random.integers(2**31)))
        frames[frame] = slabs
    return frames


@njit(cache=True)
def _blow(slabs: np.ndarray, draws: int, wind_y: float, wind_x: float, seed: int) -> None:
    np.random.seed(seed)
    rows, columns = slabs.shape
    tallest = slabs.max()
    for _ in range(draws):
        y, x = int(np.random.random() * rows), int(np.random.random() * columns)
        if slabs[y, x] == 0 or _in_shadow(slabs, y, x, wind_y, wind_x, tallest):
            continue
        _settle(slabs, y, x, -1)
        while True:
            # Rounded at random, so that a slanting wind keeps its direction.
            y = (y + math.floor(_HOP * wind_y + np.random.random())) % rows
            x = (x + math.floor(_HOP * wind_x + np.random.random())) % columns
            chance = _DROP_ON_SAND if slabs[y, x] else _DROP_ON_FLOOR
            if np.random.random() < chance or _in_shadow(slabs, y, x, wind_y, wind_x, tallest):
                break
        tallest = max(tallest, _settle(slabs, y, x, 1))


@njit(cache=True)
def _in_shadow(
    slabs: np.ndarray, y: int, x: int, wind_y: float, wind_x: float, tallest: int
) -> bool:
    rows, columns = slabs.shape
    for far in range(1, int((tallest - slabs[y, x]) / _SHADOW) + 1):
        upwind = slabs[(y - round(far * wind_y)) % rows, (x - round(far * wind_x)) % columns]
        if upwind - slabs[y, x] > far * _SHADOW:
            return True
    return False


@njit(cache=True)
def _settle(slabs: np.ndarray, y: int, x: int, change: int) -> int:
    """A dropped slab rolls down, and the hole of a lifted one climbs. Gives its last height."""
    rows, columns = slabs.shape
    while True:
        steepest, ties, to_y, to_x = _REPOSE, 0, y, x
        for down in range(-1, 2):
            for across in range(-1, 2):
                near_y, near_x = (y + down) % rows, (x + across) % columns
                slope = (change * (slabs[y, x] - slabs[near_y, near_x]) + 1) * (
                    math.sqrt(0.5) if down and across else 1.0
                )
                if slope >= steepest:
                    ties = ties + 1 if slope == steepest else 1
                    if np.random.random() * ties < 1:
                        steepest, to_y, to_x = slope, near_y, near_x
        if not ties:
            slabs[y, x] += change
            return slabs[y, x]
        y, x = to_y, to_x
