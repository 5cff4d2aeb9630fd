"""A box of coordinates, and evenly spread points in it."""

import numpy as np

from terratrain.task import Arrays

Bounds = dict[str, tuple[float, float]]  # by coordinate


def scatter(bounds: Bounds, count: int, **fixed: float) -> Arrays:
    """Points of a low-discrepancy sequence, with any coordinates held at a value."""
    free = [name for name in bounds if name not in fixed]
    ratio = max(np.roots([1, *[0] * (len(free) - 1), -1, -1]).real)  # the golden one, in 1-D
    points = {name: np.full(count, float(value)) for name, value in fixed.items()}
    for power, name in enumerate(free, 1):
        shares = (0.5 + np.arange(count) / ratio**power) % 1
        points[name] = np.interp(shares, (0, 1), bounds[name])
    return points


def clustered(count: int) -> np.ndarray:
    """Chebyshev points of (0, 1): a smooth fit is loosest at the ends."""
    return (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2


def joined(*parts: Arrays) -> Arrays:
    """One table of points. A column that a part lacks is 0 there."""
    sizes = [len(next(iter(part.values()))) for part in parts]
    return {
        name: np.concatenate(
            [part.get(name, np.zeros(n)) for part, n in zip(parts, sizes, strict=True)]
        )
        for name in dict.fromkeys(name for part in parts for name in part)
    }
