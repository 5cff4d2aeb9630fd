"""`terratrain synth dunes`: series from the slab simulator, in the layout of Rescal's."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from terratrain.console import progress_bar
from terratrain.data.output import Output
from terratrain.data.write import CUBES, check_output, write_dataset
from terratrain.environment import core_count
from terratrain.errors import UserError
from terratrain.plugins import load_plugin
from terratrain_tasks.dunes.werner import SLAB, Series, simulate

Side = Annotated[int, Field(ge=16, le=10_000)]

# A step has no length of its own. This one gives Rescal's dune speeds at 0.444 m and 10 m/s.
STEP_DAYS, _STEP_CELL, _STEP_WIND = 14.4, 0.444, 10
_THRESHOLD_WIND = 6  # m/s, below which no sand moves
_DRAWS_WORTH_RAY = 3e8
_MOST_DRAWS, _MOST_VALUES = 1e13, 2e10


@dataclass
class SyntheticDunes:
    series: PositiveInt = 4
    frames: PositiveInt = 24
    rows: Side = 96
    columns: Side = 160
    frame_days: PositiveFloat = 41.1
    cell_size: PositiveFloat = 0.444  # metres
    wind_direction: float = 0  # degrees from +x to +y, toward which it blows
    wind_speed: Annotated[float, Field(gt=_THRESHOLD_WIND, le=60)] = 10  # m/s
    sand_supply: Annotated[float, Field(gt=0, le=100)] = 0.6  # metres, if spread evenly
    spin_up_days: NonNegativeFloat = 2400
    states: bool = False  # also write `grain`, the 3-D state
    cpus: PositiveInt | None = None  # above 1 starts Ray; by default all, for a large job
    seed: NonNegativeInt = 0


def steps_a_day(wind_speed: float, cell_size: float) -> float:
    """The sand's flux goes as u (u^2 - threshold^2), and a step's with the cell's area."""
    flux, usual = (u * (u**2 - _THRESHOLD_WIND**2) for u in (wind_speed, _STEP_WIND))
    return flux / usual * (_STEP_CELL / cell_size) ** 2 / STEP_DAYS


def write_synthetic(path: Path, settings: SyntheticDunes) -> None:
    check_output(path, CUBES)
    write_dataset(synthetic_dunes(settings), path)


def synthetic_dunes(settings: SyntheticDunes) -> xr.Dataset:
    shape, slab = (settings.rows, settings.columns), SLAB * settings.cell_size
    rate, cells = (
        steps_a_day(settings.wind_speed, settings.cell_size),
        settings.series * math.prod(shape),
    )
    draws = cells * rate * (settings.spin_up_days + settings.frames * settings.frame_days)
    if draws > _MOST_DRAWS or cells * settings.frames > _MOST_VALUES:
        raise UserError("That is more than weeks of simulation, or 80 GB. Ask for fewer series.")
    jobs = [
        Series(
            shape,
            settings.sand_supply / slab,
            math.radians(settings.wind_direction),
            rate * settings.spin_up_days,
            rate * settings.frame_days,
            settings.frames,
            (settings.seed, number),
        )
        for number in range(settings.series)
    ]
    cpus = min(settings.cpus or (core_count() if draws > _DRAWS_WORTH_RAY else 1), len(jobs))
    results = (
        load_plugin("tool", "in_parallel")(simulate, jobs, cpus)
        if cpus > 1
        else map(simulate, jobs)
    )
    height, tallest = Output(settings.series, settings.frames, *shape), 0
    with progress_bar("Simulating dunes", len(jobs)) as advance:
        for number, slabs in enumerate(results):
            height[number], tallest = slabs * slab, max(tallest, int(slabs.max()))
            advance()
    return _labelled(height, tallest, settings)


def _labelled(height: Output, tallest: int, settings: SyntheticDunes) -> xr.Dataset:
    slab, (_, frames, rows, columns) = SLAB * settings.cell_size, height.shape
    since = np.round(np.arange(frames) * settings.frame_days * 86400).astype("m8[s]")
    described = {"units": "m", "long_name": "synthetic sand height above the bare floor"}
    dataset = xr.Dataset(
        {"height": (("series", "time", "y", "x"), height.array(), described)},
        {"time": np.datetime64("2000-01-01T00:00:00") + since}
        | {
            name: (name, settings.cell_size * np.arange(n), {"units": "m", "axis": name.upper()})
            for name, n in (("y", rows), ("x", columns))
        },
        {
            "Conventions": "CF-1.8",
            "title": "Synthetic dunes from Werner's slab automaton",
            "synthetic": "true",
            "boundary": "periodic in x and y",
        }
        | {k: v for k, v in vars(settings).items() if k.startswith(("wind", "sand", "seed"))},
    )
    if settings.states or dataset.chunks:
        dataset = dataset.chunk(series=1, time=8, y=-1, x=-1)
    packed = {"zlib": True, "complevel": 1}
    dataset["height"].encoding = packed | {"dtype": "int16", "scale_factor": slab, "_FillValue": -1}
    if settings.states:
        dataset["z"] = ("z", slab * (np.arange(tallest) + 0.5), {"units": "m", "positive": "up"})
        grain = (dataset["height"] > dataset["z"]).astype("i1").transpose(..., "z", "y", "x")
        dataset["grain"] = grain.drop_attrs(deep=False).assign_attrs(
            flag_values=np.array([0, 1], np.int8), flag_meanings="air sand"
        )
        dataset["grain"].encoding = packed
    return dataset
