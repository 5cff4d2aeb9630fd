"""How much a map changes by chance: with other seeds, and with the years dealt at random."""

import numpy as np

from terratrain.data.random import hashed
from terratrain.errors import UserError
from terratrain_tasks.biomes.matching import renumbering
from terratrain_tasks.biomes.starts import gram_matrix, search

RESEEDS = 3
CELL_DRAWS = 999  # the cells' test needs no refits, so it can afford more
_TRIES_A_DRAW = 12
FEWEST_BLOCKS = 4  # in a period: 3 and 3 can be dealt in only 10 ways, so p is 0.1 at least
_CELLS_AT_ONCE = 32  # whose differences under all dealings stay in the processor's cache


def check_blocks(block: int | None, years: list[int]) -> None:
    """With too few ways to deal the years, no change could be significant."""
    if block and len(years) == 2 and min(years) // block < FEWEST_BLOCKS:
        raise UserError(
            f"model.block_years={block} leaves fewer than {FEWEST_BLOCKS} blocks in a period of "
            f"{min(years)} years. Lower it to {min(years) // FEWEST_BLOCKS} or less."
        )


def block_years(annual: list[np.ndarray], weight: np.ndarray) -> int:
    """How many years to deal together, from each period's annual means [cell, variable, year]."""
    anomalies = [means - means.mean(axis=2, keepdims=True) for means in annual]
    lagged = sum((one[..., 1:] * one[..., :-1]).sum(axis=2) for one in anomalies)
    squares = np.sum([np.square(one).sum(axis=2) for one in anomalies], axis=0)
    shortest = min(one.shape[2] for one in annual)
    memory = np.average(lagged / squares.clip(min=1e-30), 0, weight).max() + 1 / shortest
    return int(np.clip(round(8 * memory), 1, max(1, shortest // (FEWEST_BLOCKS + 1))))


def dealings(years: list[int], block: int, seed: int) -> np.ndarray:
    """[dealing, year]: whether it falls in the first set. Dealing 0 is the true one."""
    first, second = (np.arange(count) // block for count in years)
    blocks = np.concatenate([first, first[-1] + 1 + second])
    keys = hashed(seed, np.arange(CELL_DRAWS + 1)[:, None], blocks)
    keys[0] = blocks
    return keys.argsort(axis=1, kind="stable").argsort(axis=1) < years[0]


def _centroids(sample: np.ndarray, weight: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    members = (labels == np.arange(k)[:, None]) * weight.astype(float)
    return members @ sample / members.sum(axis=1, keepdims=True)


def reseeded(sample: np.ndarray, weight: np.ndarray, k: int, tries: int, seed: int) -> np.ndarray:
    """Centroids[seed, class, feature] of this seed and of others, numbered alike."""
    gram = gram_matrix(sample)
    seeds = [seed, *hashed(seed, np.arange(RESEEDS))]
    found = [search(gram, weight, k, tries, one)[0] for one in seeds]
    matched = (renumbering(found[0], labels, weight, k)[labels] for labels in found)
    return np.array([_centroids(sample, weight, labels, k) for labels in matched])


def redealt(
    sample: np.ndarray, weight: np.ndarray, k: int, is_first: np.ndarray, seed: int
) -> np.ndarray:
    """Cluster and match both sets anew, for each row of is_first[dealing, feature].

    Gives centroids[dealing, set, class, feature], which are 0 in the other set's features.
    """
    centred, whole = sample - sample.mean(axis=0), gram_matrix(sample)
    found = np.zeros((len(is_first), 2, k, sample.shape[1]))
    for dealing, own in enumerate(is_first):
        part, key = centred[:, own], int(hashed(seed, dealing)[0])
        gram = part @ part.T
        old, new = (search(one, weight, k, _TRIES_A_DRAW, key)[0] for one in (gram, whole - gram))
        new = renumbering(old, new, weight, k)[new]
        found[dealing, 0] = _centroids(sample, weight, old, k) * own
        found[dealing, 1] = _centroids(sample, weight, new, k) * ~own
    return found


class ChangeTest:
    """Whether a cell's climate differs between the periods by more than dealt years' do.

    The statistic is the variance between the two sets over that within them, of the annual mean
    and of the whole annual cycle. Each cell is held against the largest of all cells and
    variables in each dealing (Westfall and Young), so a p-value is the chance of any such cell.
    """

    def __init__(self, is_first: np.ndarray, variables: int) -> None:
        contrast = is_first - is_first.mean(axis=1, keepdims=True)
        self._contrast = (contrast / np.linalg.norm(contrast[0])).astype(np.float32)
        self._largest = np.zeros((len(is_first), variables, 2))

    def add(self, months: np.ndarray) -> np.ndarray:
        """Take months[cell, variable, month], and give their statistics for `p_values`."""
        years = self._contrast.shape[1]
        values = months.reshape(*months.shape[:2], years, -1).transpose(2, 3, 1, 0)
        values = values - values.mean(axis=0, dtype=np.float64)
        rounding = np.square(1e-6 * np.abs(months).max(axis=2).T.astype(float)) + 1e-300
        observed = np.zeros((*months.shape[:2], 2))
        for kind, part in enumerate((values.mean(axis=1, keepdims=True), values)):
            unit = part / np.sqrt(np.square(part).sum(axis=(0, 1)) + rounding)
            for first in range(0, len(months), _CELLS_AT_ONCE):
                cells = slice(first, first + _CELLS_AT_ONCE)
                differences = np.tensordot(self._contrast, unit[..., cells].astype(np.float32), 1)
                between = np.einsum("dsvc,dsvc->dvc", differences, differences)
                observed[cells, :, kind] = between[0].T
                self._largest[..., kind] = np.maximum(self._largest[..., kind], between.max(2))
        return observed

    def p_values(self, observed: np.ndarray) -> np.ndarray:
        """[cell, variable], once all cells are added."""
        largest, ratios = (part / (1 - part).clip(min=1e-4) for part in (self._largest, observed))
        usual = np.quantile(largest, 0.9, axis=0).clip(min=1e-3)  # puts the statistics on one scale
        null = np.sort((largest / usual).max(axis=(1, 2)))
        return 1 - np.searchsorted(null, 0.99 * (ratios / usual).max(axis=2)) / len(null)
