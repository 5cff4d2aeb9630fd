"""The published method as a plain PyWavelets and scikit-learn script: our yardstick.

Usage: biomes_script.py FILE TIME_LEVEL [STARTS ...]. It prints the processor seconds and the
inertias of a scan over k, for each number of starts. It reads a slab at a time, in float32.
"""

import json
import sys
import time

import numpy as np
import pywt
import xarray as xr
from scipy.ndimage import distance_transform_edt
from sklearn.cluster import KMeans
from sklearn.metrics import calinski_harabasz_score, silhouette_score

KS, SLAB_STEPS = range(2, 9), 16


def coefficients(variable, time_level):
    """Points[coarse cell, coefficient] at level 1 in space, and the cells' areas."""
    valid = variable[0].notnull().values
    area = valid * np.cos(np.radians(variable["lat"].values))[:, None]
    area = np.pad(area, [(0, size % 2) for size in area.shape])
    weight = pywt.dwt2(area, "haar")[0].ravel()
    rows, columns = distance_transform_edt(~valid, return_distances=False, return_indices=True)
    nearest, kept = rows * valid.shape[1] + columns, np.flatnonzero(weight)
    points = np.empty((len(kept), len(variable)), np.float32)
    for first in range(0, len(variable), SLAB_STEPS):
        maps = variable[first : first + SLAB_STEPS].values.astype(np.float32, copy=False)
        maps = maps.reshape(len(maps), -1).take(nearest, axis=1)
        for axis in (2, 1):
            maps = pywt.dwt(maps, "haar", "periodization", axis)[0]
        points[:, first : first + SLAB_STEPS] = maps.reshape(len(maps), -1).take(kept, axis=1).T
    if variable.attrs["units"] == "mm/day":
        points *= variable["time"].dt.days_in_month.values.astype(np.float32)
    for _ in range(time_level):
        points = pywt.dwt(points, "db2", "periodization")[0]
    return points, weight[kept] / weight[kept].mean()


def scan(points, weight, starts):
    """Each k's labels and scores."""
    for k in KS:
        labels = KMeans(k, n_init=starts, random_state=0).fit(points, sample_weight=weight).labels_
        silhouette = silhouette_score(points, labels, sample_size=1024, random_state=0)
        yield labels, silhouette, calinski_harabasz_score(points, labels)


def inertia(points, weight, labels):
    """In float64, for a unit of weight."""
    total = 0.0
    for own in (labels == label for label in np.unique(labels)):
        some = points[own].astype(float)
        total += weight[own] @ np.square(some - np.average(some, 0, weight[own])).sum(axis=1)
    return total / weight.sum()


if __name__ == "__main__":
    path, level, *counts = sys.argv[1:]
    data = [coefficients(v, int(level)) for v in xr.open_dataset(path, cache=False).values()]
    reading = time.process_time()
    for starts in map(int, counts):
        started = time.process_time()
        scans = [list(scan(*one, starts)) for one in data]
        seconds = reading + time.process_time() - started
        inertias = [
            inertia(*one, labels)
            for one, found in zip(data, scans, strict=True)
            for labels, *_ in found
        ]
        result = {"starts": starts, "cpu_seconds": seconds, "of_which_reading": reading}
        print(json.dumps(result | {"inertias": inertias}), flush=True)
