"""The biomes beside the Koppen-Geiger classes, latitude bands and plain k-means."""

from typing import Any

import numpy as np
import pandas as pd

from terratrain.data.random import hashed
from terratrain.task import Arrays
from terratrain_tasks.biomes.model import nearest
from terratrain_tasks.biomes.starts import class_means, gram_matrix, search

_COUNTED_CELLS, _SAMPLE, _TRIES, _MOST_CLASSES = 10_000, 1024, 10, 256


def contingency(first: np.ndarray, second: np.ndarray, area: np.ndarray) -> pd.DataFrame:
    """The area that each class of one map shares with each of another."""
    return pd.Series(area).groupby([first, second]).sum().unstack(fill_value=0)


def adjusted_mutual_information(first: np.ndarray, second: np.ndarray, area: np.ndarray) -> float:
    """By area: cells are counted in proportion to it."""
    from sklearn.metrics import adjusted_mutual_info_score

    shared = contingency(first, second, area).to_numpy()
    counts = np.round(shared / shared.sum() * min(len(area), _COUNTED_CELLS)).astype(int)
    rows, columns = np.indices(shared.shape).reshape(2, -1).repeat(counts.ravel(), axis=1)
    return float(adjusted_mutual_info_score(rows, columns))


def _standardised(normals: np.ndarray, area: np.ndarray) -> np.ndarray:
    """[cell, variable and season], with a variance of 1 for each variable."""
    share = (area / area.sum()).astype(np.float32)
    centred = normals - normals[0]  # first, so that a large offset costs no digits
    centred -= np.tensordot(share, centred, 1)
    variance = share @ np.einsum("cvs,cvs->cv", centred, centred)
    centred /= np.sqrt(variance.clip(min=1e-30))[:, None]
    return np.asfortranarray(centred.reshape(len(area), -1))


def _latitude_bands(lat: np.ndarray, area: np.ndarray, count: int) -> np.ndarray:
    shares = np.arange(1, count) / count
    return np.searchsorted(np.quantile(lat, shares, weights=area, method="inverted_cdf"), lat)


def _plain_kmeans(points: np.ndarray, area: np.ndarray, k: int) -> np.ndarray:
    some = hashed(np.arange(len(area))).argsort()[:_SAMPLE]
    (labels,) = search(gram_matrix(points[some]), area[some], k, _TRIES, 0)
    centroids = class_means(points[some], labels, area[some], k).astype(np.float32)
    return np.concatenate(
        [nearest(part, centroids) for part in np.array_split(points, len(area) // 2**14 + 1)]
    )


def comparison(maps: Arrays, cells: Arrays, facts: dict[str, Any]) -> pd.DataFrame:
    """From valid cells. Variance is that of the monthly normals, each variable counting equally."""
    area, points = cells["area"], _standardised(cells["normals"][:, 0], cells["area"])
    count = min(len(np.unique(maps["biome"])), _MOST_CLASSES)
    schemes = {"biomes": maps["biome"]} | ({"koppen": maps["koppen"]} if facts["koppen"] else {})
    schemes["latitude_bands"] = _latitude_bands(cells["lat"], area, count)
    schemes["plain_kmeans"] = _plain_kmeans(points, area, count)
    rows = []
    for scheme, labels in schemes.items():
        classes, members = np.unique(labels, return_inverse=True)
        squares = np.square(class_means(points, members, area, len(classes)))
        explained = np.bincount(members, area) @ squares / area.sum()
        by_variable = explained.reshape(len(facts["variables"]), -1).sum(axis=1)
        row = {"scheme": scheme, "classes": len(classes), "variance_explained": by_variable.mean()}
        row |= {f"of_{name}": v for name, v in zip(facts["variables"], by_variable, strict=True)}
        if facts["koppen"]:
            row["ami_koppen"] = adjusted_mutual_information(labels, maps["koppen"], area)
        rows.append(row)
    return pd.DataFrame(rows)
