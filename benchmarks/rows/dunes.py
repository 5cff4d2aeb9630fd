"""A year's forecast of a Rescal field beside the simulator, whose CPU time the file records, and of
four GeoTIFFs of 20,000 x 20,000 cells, in which that field is laid side by side."""

from functools import partial

import numpy as np
import rasterio
import xarray as xr
from rasterio.transform import from_origin

import terratrain
from common import SHARED_DATA
from dune_forecasts import ORIGINS, YEAR, history, viewed
from harness import Contest, Cost, Result, command, timed


def write_survey(path, frame, side, cell):
    grid = {"height": side, "width": side, "count": 1, "dtype": "float32", "crs": "EPSG:32612"}
    place = from_origin(500_000, 4_000_000, cell, cell)
    with rasterio.open(path, "w", transform=place, tiled=True, compress="lzw", **grid) as file:
        for top in range(0, side, 1024):
            rows = np.arange(top, min(top + 1024, side))
            strip = frame.take(rows, 0, mode="wrap").take(np.arange(side), 1, mode="wrap")
            file.write(strip, 1, ((top, top + len(rows)), (0, side)))


def rmse(forecast, field):
    truth = field["height"].values[ORIGINS[0] + YEAR]
    return float(np.square(forecast - truth).mean() ** 0.5)


def in_python(model, field, repeat, **options):
    frames = viewed(history(field, ORIGINS[0]), lambda heights: np.tile(heights, repeat))
    with timed() as cost:
        forecast = model.predict(frames, YEAR, **options)["height"].values[-1]
    error = rmse(forecast[: field.sizes["y"], : field.sizes["x"]], field)
    return Result(cost, work=int(np.prod(repeat)), quality={"rmse": error})


def from_geotiffs(run_id, field, side, folder):
    (folder / "surveys").mkdir(exist_ok=True)
    for frame in history(field, ORIGINS[0])["height"].astype("f4"):
        name = f"{frame['time'].dt.strftime('%Y%m%dT%H%M').item()}.tif"
        write_survey(folder / "surveys" / name, frame.values, side, field.l0_m)
    output = folder / "forecast.tif"
    done = command("predict", run_id, folder / "surveys", "-o", output, "--horizon=370D")
    with rasterio.open(output) as file:
        last = max(n for n, name in enumerate(file.descriptions, 1) if "height" in name)
        across_a_seam = file.read(last, window=((1950, 2100), (1800, 2100)))
    return done.result(rmse=rmse(across_a_seam, field))


def contests(folder, smoke):
    source = f"data.source={SHARED_DATA / 'dunes' / 'rescal_field_1.nc'}"
    run_id = terratrain.train("dunes", [source, *["trainer.steps=2"] * smoke]).run_id
    model, field = terratrain.load(run_id), xr.load_dataset(SHARED_DATA / "dunes/rescal_field_2.nc")
    seconds = YEAR * field.attrs["simulator_cpu_seconds_per_frame"]
    rescal = {"Rescal, as recorded": lambda: Result(Cost(seconds, seconds))}
    for rows, columns in ((1, 1), (12, 6)):
        forecast = partial(in_python, model, field, (rows, columns))
        ours = {"every map": forecast, "the last map": partial(forecast, maps=1)}
        yield Contest(f"dunes, {rows} x {columns} fields", ours, rescal, unit="fields", repeats=9)
    side = 2100 if smoke else 20_000
    ours = {"terratrain": partial(from_geotiffs, run_id, field, side, folder)}
    yield Contest(f"dunes, GeoTIFFs of {side} x {side}", ours, repeats=1)
