"""Which records validate. Neighbours share their weather, so whole hexagons are held out."""

from collections.abc import Iterator, Mapping

import numpy as np
from h3.api import basic_int as h3

from terratrain.data.random import hashed
from terratrain.data.records import Splits
from terratrain.files import digest

_LEVELS = range(2, 16)  # edges from 183 km down to a metre
_ENOUGH_HEXAGONS = 40
_PROBE_POINTS = 5000
EARTH_RADIUS_KM = 6371.0


def hexagons(lat: np.ndarray, lon: np.ndarray, level: int) -> np.ndarray:
    """The H3 cell of each point, as an integer."""
    points = zip(lat.tolist(), lon.tolist(), strict=True)
    return np.array([h3.latlng_to_cell(*point, level) for point in points], dtype=np.uint64)


def hexagon_level(lat: np.ndarray, lon: np.ndarray) -> int:
    """The coarsest H3 level with enough hexagons to hold some out."""
    points = np.stack([lat, lon], axis=1)
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) > _PROBE_POINTS:  # chosen by place, so that their order does not matter
        draws = hashed(*np.round(points.T * 1e4).astype(np.int64))
        points = points[draws <= np.partition(draws, _PROBE_POINTS)[_PROBE_POINTS]]
    points = np.unique(points, axis=0)
    wanted = min(_ENOUGH_HEXAGONS, len(points) / 2)
    for level in _LEVELS:
        if len(np.unique(hexagons(points[:, 0], points[:, 1], level))) >= wanted:
            break
    return level


def edge_km(level: int) -> float:
    return h3.average_hexagon_edge_length(level)


def outline(hexagon: int) -> np.ndarray:
    """The corners, as rows of latitude and longitude."""
    return np.array(h3.cell_to_boundary(hexagon))


def near_edge(lat: np.ndarray, lon: np.ndarray, hexagon: np.ndarray, km: float) -> np.ndarray:
    """Which points lie within `km` of their hexagon's outline."""
    points, near = unit_vectors(lat, lon), np.zeros(len(lat), bool)
    for name, members in _members(hexagon):
        corners = unit_vectors(*outline(name).T)
        normals = np.cross(corners, np.roll(corners, 1, axis=0))
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        sines = np.abs(points[members] @ normals.T).min(axis=1)
        near[members] = np.arcsin(sines) * EARTH_RADIUS_KM < km
    return near


def near_others(lat: np.ndarray, lon: np.ndarray, hexagon: np.ndarray, km: float) -> np.ndarray:
    """Which points lie within `km` of a point of another hexagon."""
    from scipy.spatial import KDTree  # slow to import, and a forecast seldom needs it

    points, near = unit_vectors(lat, lon), np.zeros(len(lat), bool)
    chord = 2 * np.sin(min(km / EARTH_RADIUS_KM, np.pi) / 2)
    labels = np.unique(hexagon, return_inverse=True)[1]
    # Two hexagons differ in some bit of their labels, so a few trees serve all pairs.
    for bit in range(int(labels.max(initial=0)).bit_length()):
        is_set = labels >> bit & 1 == 1
        for side in (is_set, ~is_set):
            distance = KDTree(points[~side]).query(points[side], distance_upper_bound=chord)[0]
            near[side] |= distance < chord
    return near


def _members(hexagon: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    order = np.argsort(hexagon, kind="stable")
    names, starts = np.unique(hexagon[order], return_index=True)
    return zip(names.tolist(), np.split(order, starts[1:]), strict=False)


def unit_vectors(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    lat, lon = np.radians(lat), np.radians(lon)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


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
