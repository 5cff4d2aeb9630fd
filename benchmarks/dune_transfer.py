"""A model of Rescal's field 1 on other dunes, before and after fine-tuning.

    python benchmarks/dune_transfer.py MODEL FOLDER_OF_THE_DUNE_DATA

Each case is fine-tuned on its early frames, and scored on forecasts of its later ones.
"""

import json
import sys
from pathlib import Path

import numpy as np
import xarray as xr

import terratrain
from common import temporary_home
from terratrain_tasks.dunes.settings import DuneData
from terratrain_tasks.dunes.source import open_heights

# Frames to tune on, then the forecasts: (first frame read, origin, frame scored).
CASES = {
    "rescal_sparse.nc": (37, [(o - 3, o, o + 9) for o in (40, 50, 60, 70, 80)]),
    "rhine_bed.nc": (3, [(0, 2, 3)]),
    "survey": (6, [(o - 3, o, o + 1) for o in (5, 6, 7)]),
}


def rmse(model, data, forecasts):
    """Of the model and of persistence, over the cells that both the origin and the truth have."""
    errors = []
    for first, origin, scored in forecasts:
        history, truth = data.isel(time=slice(first, origin + 1)), data["height"][scored].values
        days = float((data["time"][scored] - data["time"][origin]) / np.timedelta64(1, "D"))
        found = model.predict(history, f"{days:.6f}D", history=origin + 1 - first)["height"]
        misses = [found[-1].values - truth, history["height"][-1].values - truth]
        errors.append(np.sqrt(np.nanmean(np.square(misses), axis=(1, 2))))
    return np.mean(errors, axis=0, dtype=float).round(4).tolist()


if __name__ == "__main__":
    parent = terratrain.load(sys.argv[1])
    with temporary_home() as folder:
        for name, (early, forecasts) in CASES.items():
            data: xr.Dataset = open_heights(Path(sys.argv[2], name), DuneData()).load()
            data.isel(time=slice(early)).to_netcdf(folder / "early.nc")
            settings = [f"data.source={folder / 'early.nc'}", f"model.history={min(early - 1, 4)}"]
            settings += [f"init_from={parent.folder}", "trainer.steps=300", "trainer.lr=1e-3"]
            tuned = terratrain.load(terratrain.train("dunes", settings).model_uri)
            before, persistence = rmse(parent, data, forecasts)
            figures = {"before": before, "after": rmse(tuned, data, forecasts)[0]}
            print(json.dumps({"case": name, "persistence": persistence} | figures), flush=True)
