"""Which k to try for each variable, and which to choose."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from terratrain.errors import UserError
from terratrain_tasks.biomes.model import KMeans, nearest
from terratrain_tasks.biomes.settings import MOST_CLASSES, BiomeModel
from terratrain_tasks.biomes.starts import gram_matrix
from terratrain_tasks.biomes.units import MAXIMUM, MEAN, MINIMUM, PRECIPITATION

_PUBLISHED = {PRECIPITATION: 3, MINIMUM: 4, MAXIMUM: 4, MEAN: 4}


def candidates(model: BiomeModel, facts: dict[str, Any]) -> list[tuple[list[int], list[int]]]:
    """For each variable: the k that may be chosen, and those that are only scored beside them."""
    variables = facts["variables"]
    given: Sequence[int | str]
    if isinstance(model.k, list):
        given = model.k
    else:
        given = [model.k or _PUBLISHED.get(kind, "auto") for kind in facts["kinds"]]
    if len(given) != len(variables):
        raise UserError(
            f"model.k has {len(given)} values for {len(variables)} variables. Give one for all, "
            f"or one for each of: {', '.join(variables)}."
        )
    first, last = model.scan or (2, 8)
    if first > last:
        raise UserError(f"model.scan runs from {first} down to {last}. Write [{last},{first}].")
    found = []
    for name, k, distinct in zip(variables, given, facts["sums"]["train"]["distinct"], strict=True):
        least = first if k == "auto" else int(k)
        if least > distinct:
            raise UserError(
                f"k = {least} is above the number of cells: {name!r} has {distinct} distinct ones "
                f"at space level {facts['space_level']}. Lower model.k or data.space_level."
            )
        if least > (most := min(MOST_CLASSES, model.sample)):
            raise UserError(f"k = {least} is above the limit of {most} classes. Lower model.k.")
        # With nearly a class for each cell, the scores mean nothing.
        scanned = list(range(first, min(last, max(first, distinct // 2), distinct, most) + 1))
        eligible = scanned if k == "auto" else [least]
        found.append((eligible, [n for n in scanned if model.scan and n not in eligible]))
    return found


def silhouette(distances: np.ndarray, labels: np.ndarray, weight: np.ndarray) -> float:
    members = (labels[:, None] == np.unique(labels)) * weight[:, None]
    if members.shape[1] < 2:
        return 0.0
    is_own, others = members > 0, members.sum(axis=0) - members
    means = distances @ members / others.clip(min=1e-300)
    within, outside = means[is_own], np.where(is_own, np.inf, means).min(axis=1)
    scores = (outside - within) / np.maximum(within, outside).clip(min=1e-300)
    return float(np.average(scores * (others[is_own] > 0), weights=weight))


def calinski_harabasz(total: float, within: float, cells: int, k: int) -> float:
    return (total - within) * (cells - k) / max(within * (k - 1), 1e-12 * total, 1e-300)


def scores(
    kmeans: KMeans, ks: Sequence[int], sample: np.ndarray, weight: np.ndarray, cells: int
) -> pd.DataFrame:
    """By k. The silhouette is the sample's, and the rest is of all cells."""
    gram, total = gram_matrix(sample).astype(float), kmeans.best(1)[1]
    distances = np.sqrt((np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram).clip(min=0))
    rows = {}
    for k in sorted(ks):
        centroids, inertia = kmeans.best(k)
        rows[k] = {
            "inertia": inertia,
            "variance_explained": 1 - inertia / (total or 1),
            "silhouette": silhouette(distances, nearest(sample, centroids), weight.astype(float)),
            "calinski_harabasz": calinski_harabasz(total, inertia, cells, k),
        }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("k")


def choose(table: pd.DataFrame, eligible: list[int]) -> int:
    """The k whose two scores, each as a share of its highest, have the highest sum."""
    if len(eligible) == 1:
        return eligible[0]
    both = table.loc[eligible, ["silhouette", "calinski_harabasz"]]
    return int((both / both.abs().max()).sum(axis=1).idxmax())
