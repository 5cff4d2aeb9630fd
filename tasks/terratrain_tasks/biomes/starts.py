"""Good starts for k-means: many k-means++ draws, each improved on a sample of the cells.

All work is on the sample's Gram matrix, so a draw costs the same however long the series are.
"""

import numpy as np
from numba import njit

from terratrain.data.random import SampleRandom, hashed
from terratrain_tasks.biomes.matching import shifted_share

_NEAR_THE_BEST = 1.03  # on all cells, a start with more inertia than this hardly ever wins
_DISTINCT = 0.05  # the share of the area in which two starts must differ


def gram_matrix(points: np.ndarray) -> np.ndarray:
    centred = points - points.mean(axis=0, dtype=np.float64)
    return (centred @ centred.T).astype(np.float32)


def search(
    gram: np.ndarray, weight: np.ndarray, k: int, tries: int, seed: int, keep: int = 1
) -> list[np.ndarray]:
    """The labels of the best try, and of up to `keep` - 1 rivals that differ from it."""
    chances = SampleRandom(hashed(seed, k, np.arange(tries))).uniform(k)
    labels, weight = np.zeros((tries, len(gram)), np.int64), weight.astype(np.float64)
    inertia = np.array([_try(gram, weight, *one) for one in zip(chances, labels, strict=True)])
    kept: list[np.ndarray] = []
    for index in np.unique(inertia.astype(np.float32), return_index=True)[1]:
        if len(kept) == keep or (kept and inertia[index] > _NEAR_THE_BEST * inertia.min()):
            break
        if all(shifted_share(other, labels[index], weight) > _DISTINCT for other in kept):
            kept.append(labels[index])
    return kept


def class_means(points: np.ndarray, labels: np.ndarray, weight: np.ndarray, k: int) -> np.ndarray:
    """Of points[cell, feature]. A class with no cells gets zeros."""
    mass = np.bincount(labels, weight, k).clip(min=1e-300)
    sums = [np.bincount(labels, weight * feature.astype(float), k) for feature in points.T]
    return np.transpose(sums) / mass[:, None]


@njit(cache=True, error_model="numpy")
def _try(gram: np.ndarray, weight: np.ndarray, chances: np.ndarray, labels: np.ndarray) -> float:
    """One k-means++ draw, then Hartigan's moves: a cell changes class whenever that lowers the
    inertia. They escape many optima in which Lloyd's passes stop. Gives the inertia."""
    cells, k = len(gram), len(chances)
    square, nearest = np.zeros(cells), np.zeros(cells)
    for i in range(cells):
        square[i], nearest[i] = gram[i, i], 1.0
    for c in range(k):
        left, pick = 0.0, 0
        for i in range(cells):
            left += chances[c] * weight[i] * nearest[i]
        for i in range(cells):
            if nearest[i] > 0 and left >= 0:
                left, pick = left - weight[i] * nearest[i], i
        for i in range(cells):
            distance = max(square[i] + square[pick] - 2 * gram[pick, i], 1e-200) * (i != pick)
            if c == 0 or distance < nearest[i]:
                nearest[i], labels[i] = distance, c

    # With s a class's weighted sum: its products with each cell, its square, and its weight.
    products, norm, mass = np.zeros((k, cells)), np.zeros(k), np.zeros(k)
    for i in range(cells):
        w, row, own = weight[i], gram[i], products[labels[i]]
        for j in range(cells):
            own[j] += w * row[j]
    for i in range(cells):
        norm[labels[i]] += weight[i] * products[labels[i], i]
        mass[labels[i]] += weight[i]

    for _ in range(100):
        moved = False
        for i in range(cells):
            w, old = weight[i], labels[i]
            if mass[old] - w < 1e-9 * mass[old]:
                continue
            new, lowest = old, np.inf
            for c in range(k):
                spread = (square[i] * mass[c] - 2 * products[c, i]) * mass[c] + norm[c]
                cost = spread / (mass[c] * (mass[c] - w * 0.999999 if c == old else mass[c] + w))
                if cost < lowest:
                    new, lowest = c, cost
            if new != old:
                norm[old] += w * (w * square[i] - 2 * products[old, i])
                norm[new] += w * (w * square[i] + 2 * products[new, i])
                mass[old], mass[new], labels[i], moved = mass[old] - w, mass[new] + w, new, True
                row, loser, gainer = gram[i], products[old], products[new]
                for j in range(cells):
                    loser[j] -= w * row[j]
                    gainer[j] += w * row[j]
        if not moved:
            break
    inertia = 0.0
    for i in range(cells):
        inertia += weight[i] * (square[i] - products[labels[i], i] / mass[labels[i]])
    return inertia
