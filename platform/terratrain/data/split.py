"""Which records validate. Neighbours share their weather, so whole hexagons are held out."""

from collections.abc import Mapping

import numpy as np
from h3.api import basic_int as h3

from terratrain.data.records import Splits
from terratrain.files import digest

_LEVELS = range(2, 16)  # edges from 183 km down to a metre
_ENOUGH_HEXAGONS = 40
_PROBE_POINTS = 5000


def hexagons(lat: np.ndarray, lon: np.ndarray, level: int) -> np.ndarray:
    """The H3 cell of each point, as an integer."""
    points = zip(lat.tolist(), lon.tolist(), strict=True)
    return np.array([h3.latlng_to_cell(*point, level) for point in points], dtype=np.uint64)


def hexagon_level(lat: np.ndarray, lon: np.ndarray) -> int:
    """The coarsest H3 level with enough hexagons to hold some out."""
    points = np.stack([lat, lon], axis=1)
    if len(points) > _PROBE_POINTS:
        points = points[np.linspace(0, len(points) - 1, _PROBE_POINTS).astype(int)]
    points = np.unique(points[np.isfinite(points).all(axis=1)], axis=0)
    wanted = min(_ENOUGH_HEXAGONS, len(points) / 2)
    for level in _LEVELS:
        if len(np.unique(hexagons(points[:, 0], points[:, 1], level))) >= wanted:
            break
    return level


def hold_out(rows_by_group: Mapping[str, int], share: float, seed: int = 0) -> Splits:
    """Hold out whole groups, in the order of a stable hash, until they near `share` of the rows.

    Both sides get at least one group. A single group leaves no validation split.
    """
    groups = sorted(rows_by_group, key=lambda group: digest([seed, group]))
    if len(groups) < 2:
        return {"train": groups}
    held = np.cumsum([rows_by_group[group] for group in groups])
    count = int(np.abs(held[:-1] - share * held[-1]).argmin()) + 1
    return {"train": sorted(groups[count:]), "validation": sorted(groups[:count])}
