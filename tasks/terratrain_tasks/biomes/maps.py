"""Maps as CF data on the source's own coordinates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from terratrain.data.cube import Cube
from terratrain.task import Arrays
from terratrain_tasks.biomes import koppen, wording
from terratrain_tasks.biomes.grid import Grid
from terratrain_tasks.biomes.legend import Legend

NOVELTY = ("known", "new_combination", "beyond_training")

_OF_ONE_PERIOD = {
    "biome": "climate biome",
    "fixed_biome": "biome by the nearest climatologies",
    "reseed_noise": "share of other seeds that give another biome",
    "koppen": "Koppen-Geiger class",
}
_OF_TWO_PERIODS = {
    "compare_biome": "biome in the compared period, clustered anew and matched",
    "shift": "the matched biome differs",
    "significant_shift": "the matched biome differs by more than noise",
    "compare_fixed_biome": "biome in the compared period, under fixed centroids",
    "fixed_shift": "the biome under fixed centroids differs",
    "significant_fixed_shift": "the biome under fixed centroids differs by more than noise",
    "novel": "whether training knew such a climate",
    "significant_change": "the climate differs by more than noise, whether or not the biome does",
    "p_value": "chance that dealt years change any cell's climate as much",
    "year_noise": "share of the dealings of years in which the biome differs",
    "compare_koppen": "Koppen-Geiger class in the compared period",
}


def of_a_run(facts: dict[str, Any]) -> list[str]:
    names = [*_OF_ONE_PERIOD, *(_OF_TWO_PERIODS if len(facts["periods"]) == 2 else ())]
    return [name for name in names if facts["koppen"] or not name.endswith("koppen")]


def biomes_in(*maps: Any) -> list[int]:
    numbers = np.unique(np.concatenate([np.unique(one) for one in maps]))
    return numbers[numbers > 0].astype(int).tolist()


def dataset(
    maps: Arrays, cube: Cube, grid: Grid, legend: Legend, facts: dict[str, Any], known: np.ndarray
) -> xr.Dataset:
    """`maps` are in the grid's order. Flags list the `known` biomes and any new ones."""
    biomes = biomes_in(known, *(one for name, one in maps.items() if name.endswith("biome")))
    flags: dict[str, tuple[Sequence[int], Sequence[str]]] = {
        "biome": (biomes, [wording.flag_meaning(legend, facts, biome) for biome in biomes]),
        "koppen": (range(1, len(koppen.CLASSES) + 1), koppen.CLASSES),
        **dict.fromkeys(("shift", "change"), (range(2), ("no", "yes"))),
        "novel": (range(len(NOVELTY)), NOVELTY),
    }
    source = cube.dataset[cube.variables[0]]

    def variable(values: np.ndarray, long_name: str, flagged: Any) -> xr.Variable:
        in_source = np.empty(grid.index.size, np.float32)
        in_source[grid.index.ravel()] = values
        attributes = {k: v for k, v in source.attrs.items() if k == "grid_mapping"}
        encoding = {k: v for k, v in source.encoding.items() if k == "grid_mapping"}
        if flagged:
            dtype = np.dtype("int16" if flagged[0][-1] < 2**15 else "int32")
            attributes["flag_values"] = np.array(flagged[0], dtype)
            attributes["flag_meanings"] = " ".join(flagged[1])
            encoding |= {"dtype": dtype, "_FillValue": -1}
        else:
            attributes["units"] = "1"
        shaped = in_source.reshape(tuple(cube.space.values()))
        return xr.Variable(cube.space, shaped, {"long_name": long_name} | attributes, encoding)

    long_names = _OF_ONE_PERIOD | _OF_TWO_PERIODS | {"area": "area that the cell counts for"}
    variables = {
        name: variable(values, long_names[name], flags.get(name.rpartition("_")[2]))
        for name, values in maps.items()
    }
    if "area" in variables and grid.has_areas:
        variables["area"].attrs |= {"standard_name": "cell_area", "units": "km2"}
    classes = 1 + legend.decode(np.nan_to_num(maps["biome"], nan=1))
    for name, k, own in zip(facts["variables"], legend.k, classes.T, strict=True):
        numbers = range(1, k + 1)
        variables[f"{name}_class"] = variable(
            np.where(np.isnan(maps["biome"]), np.nan, own),
            f"class of {name}, from the lowest mean",
            (numbers, [f"class_{number}" for number in numbers]),
        )
    found = cube.on_grid(variables)
    found.attrs.pop("featureType", None)  # the source's is a kind of time series
    return found.assign_attrs({"synthetic": "true"} if facts["synthetic"] else {})
