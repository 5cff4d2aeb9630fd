"""Twelve leads for every cell of a synthetic cube, from its Zarr store to values in memory.

The peer feeds the same network its own forecast, a lead at a time, in batches that suit the cache.
It reads with xarray and borrows our normals, and gives no quantiles. The RMSE is over all leads.
"""

from functools import partial

import numpy as np
import torch
import xarray as xr

import terratrain
from common import quick_cube
from harness import Contest, Result, timed
from terratrain_tasks.vegetation import series
from terratrain_tasks.vegetation.source import Source

LEADS, TOKENS_A_BATCH = 12, 6144


def ours(model, store):
    return model.predict(store, LEADS)["ndvi"].values


@torch.inference_mode()
def autoregressive(model, store):
    task, cube = model.task, xr.load_dataset(store)
    names, network, context = task.facts["variables"], task.forecaster, task.context
    seasons = Source(cube, names, task.settings.data).seasons(LEADS + series.BEND_REACH)
    maps = [cube[name].values.reshape(cube.sizes["time"], -1) for name in names]
    size, steps, forecasts = TOKENS_A_BATCH // context, cube.sizes["time"], []
    for first in range(0, maps[0].shape[1], size):
        past = np.stack([one[:, first : first + size].T for one in maps], axis=-1)
        past = task.scales.standardize(past)
        outlook = torch.from_numpy(series.outlook(past, seasons, task.year))
        window = torch.from_numpy(past[:, -context:])
        for step in range(steps, steps + LEADS):
            origin = network(window, outlook[:, step - context : step])[:, -1:]
            mean, _ = network.decode(origin, outlook[:, None, step, None], torch.ones(1, 1))
            window = torch.cat([window[:, 1:], mean[:, 0]], dim=1)
        forecasts.append(window[:, -LEADS:, 0].numpy())
    return task.scales.restore(np.concatenate(forecasts).T).reshape(LEADS, *cube["ndvi"].shape[1:])


def measured(forecast, model, store, truth):
    with timed() as cost:
        found = forecast(model, store)
    return Result(
        cost, work=truth[0].size, quality={"rmse": float(np.square(found - truth).mean() ** 0.5)}
    )


def contests(folder, smoke):
    edge, years, steps = (8, 8, 20) if smoke else (64, 20, 300)
    quick_cube(min(edge, 24), min(edge, 24), years, seed=1).to_zarr(folder / "training.zarr")
    cube, store = quick_cube(edge, edge, years), folder / "cube.zarr"
    cube.isel(time=slice(-LEADS)).to_zarr(store)
    truth = cube["ndvi"].values[-LEADS:]
    settings = [f"data.source={folder / 'training.zarr'}", "model.size=28k", "cluster.cpus=1"]
    run = terratrain.train("vegetation", [*settings, f"trainer.steps={steps}"])
    entry = partial(measured, model=terratrain.load(run.model_uri), store=store, truth=truth)
    entry(ours)  # so that nothing is left to import or compile
    yield Contest(
        "forecast",
        {"terratrain": partial(entry, ours)},
        {"autoregressive loop": partial(entry, autoregressive)},
        unit="cells",
        goal="5x, aim 12x",
        repeats=3,
        loss="rmse",
    )
