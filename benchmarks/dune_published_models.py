"""The GAN and the six automata with their defaults, scored on runs of Rescal that they never saw.

python benchmarks/dune_published_models.py FOLDER_OF_THE_DUNE_DATA [gan] [automata]
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import xarray as xr

import terratrain
from common import temporary_home

SHOWN = ("rmse", "iou", "rmse_persistence", "rmse_best_blur", "rmse_optical_flow")


def scored(folder, learned, unseen, *settings):
    started = time.process_time()
    run = terratrain.train("dunes", [f"data.source={folder / learned}", *settings])
    figures = {"settings": settings, "cpu_seconds": round(time.process_time() - started)}
    model = terratrain.load(run.model_uri)
    report = model.evaluate(folder / unseen)
    step = report.tables["scores"].query("lead == 'step' and dunes == 'all'").set_index("method")
    figures |= {name: round(report.metrics[name], 3) for name in SHOWN}
    return model, figures | {"one_step": step["rmse"][["model", "persistence"]].round(3).tolist()}


def shape_of(sand):
    """The crest's height, and how far the flanks lie downwind of the middle, in cells."""
    middle = np.abs(np.arange(len(sand)) - sand.sum(axis=1).argmax()) < 8
    columns = np.arange(sand.shape[1])
    flanks, body = (
        (part @ columns).sum() / max(part.sum(), 1e-9)
        for part in ((sand[rows] - 0.5).clip(0) for rows in (~middle, middle))
    )
    return {"crest": round(float(sand.max()), 1), "horns": round(float(flanks - body), 1)}


if __name__ == "__main__":
    folder, parts = Path(sys.argv[1]), sys.argv[2:] or ["gan", "automata"]
    with temporary_home():
        if "gan" in parts:
            print(
                json.dumps(scored(folder, "rescal_field_1.nc", "rescal_field_2.nc", "model=gan")[1])
            )
        if "automata" in parts:
            pile = xr.load_dataset(folder / "rescal_cones.nc").isel(case=0)
            print(json.dumps({"a pile after a year": shape_of(pile["height"].values[9])}))
            for variant in range(1, 7):
                settings = ["model=automaton", f"model.variant={variant}", "data.origins=1"]
                model, figures = scored(folder, "rescal_3day.nc", "rescal_3day_2.nc", *settings)
                grown = model.predict(pile.isel(time=[0]), "370D", maps=1)["height"].values[0]
                print(json.dumps(figures | shape_of(grown)), flush=True)
