"""A dune model on Rescal fields, scored through `predict` alone.

    python benchmarks/dune_forecasts.py MODEL FIELD.nc [FIELD.nc ...]

Each forecast sees the four frames up to frame 40, 50, 60, 70 or 80.
"""

import json
import sys

import numpy as np
import xarray as xr

import terratrain
from terratrain_tasks.dunes.baselines import baselines
from terratrain_tasks.dunes.origin import Origin
from terratrain_tasks.dunes.source import Source

ORIGINS, YEAR = (40, 50, 60, 70, 80), 9
VIEWS = {
    "as given": lambda h: h,
    "mirrored": lambda h: h[:, :, ::-1],
    "turned": lambda h: np.rot90(h, axes=(1, 2)),
}


def viewed(field, view):
    height = np.ascontiguousarray(view(field["height"].values))
    cell = float(field["x"][1] - field["x"][0])
    axes = {name: cell * np.arange(n) for name, n in zip("yx", height.shape[1:], strict=True)}
    data = {"height": (("time", "y", "x"), height)}
    return xr.Dataset(data, {"time": field["time"]} | axes, field.attrs)


def history(field, origin):
    return field.isel(time=slice(origin - 3, origin + 1))


def optical_flow(model, frames, days):
    """The baseline's sand at each of these days."""
    (field,) = Source(frames, model.task.settings.data).fields()
    origin = Origin(field, 3, model.task.model, 4)
    at = baselines(origin.scene(origin.read(field.whole)[0], field.whole))["optical_flow"]
    return np.stack([at(day).numpy() for day in days])


def scores(forecasts, truths):
    said, came = np.array(forecasts) > 1, np.array(truths) > 1
    each = {
        "rmse": np.sqrt(np.square(np.subtract(forecasts, truths)).mean(axis=(1, 2))),
        "accuracy": (said == came).mean(axis=(1, 2)),
        "iou": (said & came).sum(axis=(1, 2)) / (said | came).sum(axis=(1, 2)),
    }
    return {name: round(float(values.mean()), 4) for name, values in each.items()}


def accuracy(model, field, lead):
    days = lead * field.attrs["frame_interval_days"]
    truths = [field["height"].values[origin + lead] for origin in ORIGINS]
    ours = [model.predict(history(field, o), lead)["height"].values[-1] for o in ORIGINS]
    flow = [optical_flow(model, history(field, o), [days])[0] for o in ORIGINS]
    return {"model": scores(ours, truths), "optical_flow": scores(flow, truths)}


if __name__ == "__main__":
    model = terratrain.load(sys.argv[1])
    for path in sys.argv[2:]:
        field = xr.load_dataset(path)
        for name, view in VIEWS.items():
            for lead in (YEAR, 2 * YEAR):
                figures = accuracy(model, viewed(field, view), lead)
                print(json.dumps({"file": path, "view": name, "frames": lead} | figures))
