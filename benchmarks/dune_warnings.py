"""Warnings for buildings planted on a Rescal field, beside optical flow's, and their calibration.

    python benchmarks/dune_warnings.py MODEL FIELD.nc

At each origin, 4,000 buildings of 2 x 2 m stand at random on ground that is not covered. One is hit
when any cell that it touches is under more than 1 m of sand within a year.
"""

import json
import sys

import numpy as np
import shapely
import xarray as xr

import terratrain
from dune_forecasts import ORIGINS, YEAR, history, optical_flow

BUILDINGS, SIDE = 4000, 4  # cells


def arrivals(frames, corners, days):
    """When each building's deepest sand passes 1 m, between frames; NaN if it never does."""
    deepest = np.array([frames[:, y : y + SIDE, x : x + SIDE].max((1, 2)) for y, x in corners])
    first = (deepest > 1).argmax(axis=1)
    before, after = np.take_along_axis(deepest, np.stack([first - 1, first], 1), 1).T
    share = (1 - before) / np.maximum(after - before, 1e-9)
    return np.where(first > 0, days[first - 1] + share * days[1], np.nan)


def geojson(corners, cell):
    boxes = (shapely.box(x, y, x + SIDE - 1, y + SIDE - 1) for y, x in corners)
    scaled = (shapely.transform(box, lambda points: points * cell) for box in boxes)
    return {"features": [{"geometry": shapely.geometry.mapping(box)} for box in scaled]}


def verdict(said, came):
    warned, hit = np.isfinite(said), np.isfinite(came)
    return {
        "hits": int((warned & hit).sum()),
        "misses": int((~warned & hit).sum()),
        "false_alarms": int((warned & ~hit).sum()),
        "arrival_error_days": round(float(np.nanmean(np.abs(said - came))), 1),
    }


def calibration_error(probability, happened):
    """The largest gap between forecast and observed share, over tenths of probability."""
    tenth = np.minimum(10 * np.ravel(probability), 9).astype(int)
    gaps = np.bincount(tenth, np.ravel(probability) - np.ravel(happened))
    return round(float(np.abs(gaps / np.bincount(tenth).clip(1)).max()), 3)


if __name__ == "__main__":
    model, field = terratrain.load(sys.argv[1]), xr.load_dataset(sys.argv[2])
    days, random = np.arange(YEAR + 1) * field.frame_interval_days, np.random.default_rng(0)
    rows = []
    for origin in ORIGINS:
        truth, seen = field["height"].values[origin : origin + YEAR + 1], history(field, origin)
        bare = np.lib.stride_tricks.sliding_window_view(truth[0], (SIDE, SIDE)).max((2, 3)) <= 1
        corners = random.choice(np.argwhere(bare), BUILDINGS, replace=False)
        found = model.predict(seen, YEAR, assets=geojson(corners, field.l0_m))
        flow = np.concatenate([truth[:1], optical_flow(model, seen, days[1:])])
        times = [found["asset_arrival_time"], *(arrivals(f, corners, days) for f in (flow, truth))]
        rows.append([*times, found["asset_probability"], found["cover_probability"], truth[1:] > 1])
    ours, flow, came, of_assets, of_cells, covered = map(np.array, zip(*rows, strict=True))
    print(json.dumps({"model": verdict(ours, came), "optical_flow": verdict(flow, came)}))
    likeliest = np.argsort(-of_assets, None)[: np.isfinite(flow).sum()]
    hits = int(np.isfinite(came).ravel()[likeliest].sum())
    print(
        json.dumps(
            {"as_many_as_optical_flow": {"hits": hits, "false_alarms": len(likeliest) - hits}}
        )
    )
    errors = {
        "cells": calibration_error(of_cells, covered),
        "cells_at_a_year": calibration_error(of_cells[:, -1], covered[:, -1]),
        "buildings": calibration_error(of_assets, np.isfinite(came)),
    }
    print(json.dumps({"calibration_error": errors}))
