"""Which class of one map is which of another."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def overlap(old: np.ndarray, new: np.ndarray, area: np.ndarray, k: int = 0) -> np.ndarray:
    """The area that each old class shares with each new one. Square, of at least k classes."""
    k = max(k, int(old.max()) + 1, int(new.max()) + 1)
    return np.bincount(old.astype(np.int64) * k + new, area, k * k).reshape(k, k)


def renumbering(old: np.ndarray, new: np.ndarray, area: np.ndarray, k: int = 0) -> np.ndarray:
    """For each new class, the old number under which the most area stays as it was."""
    return linear_sum_assignment(overlap(old, new, area, k).T, maximize=True)[1]


def shifted_share(old: np.ndarray, new: np.ndarray, area: np.ndarray) -> float:
    return float(np.average(renumbering(old, new, area)[new] != old, weights=area))


def correlation(shared: np.ndarray) -> np.ndarray:
    """From an overlap: the area-weighted correlation of being in one class and in the other."""
    both = shared / shared.sum()
    old, new = both.sum(axis=1, keepdims=True), both.sum(axis=0, keepdims=True)
    return (both - old * new) / np.sqrt((old * (1 - old) * new * (1 - new)).clip(min=1e-24))
