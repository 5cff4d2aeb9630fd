"""The Koppen-Geiger classes, by the rules of Peel et al. (2007) and Beck et al. (2018)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from terratrain.errors import UserError
from terratrain_tasks.biomes.units import (
    CELSIUS,
    MAXIMUM,
    MEAN,
    MILLIMETRES,
    MINIMUM,
    PRECIPITATION,
)

CLASSES = (  # coded from 1
    *("Af", "Am", "Aw", "BWh", "BWk", "BSh", "BSk"),
    *(f"C{rain}{heat}" for rain in "swf" for heat in "abc"),
    *(f"D{rain}{heat}" for rain in "swf" for heat in "abcd"),
    *("ET", "EF"),
)
_PLAUSIBLE_MEANS = {CELSIUS: (-80, 60), MILLIMETRES: (0.01, 2000)}


def classify(temperature: np.ndarray, rain: np.ndarray, cold: float = 0) -> np.ndarray:
    """From [cell, month] in degrees Celsius and millimetres a month, January first.

    Class D has a month as `cold` as this. Some maps take -3.
    """
    mean, hottest, coldest = temperature.mean(1), temperature.max(1), temperature.min(1)
    total, driest = rain.sum(1), rain.min(1)
    halves = np.roll(np.arange(12), -3).reshape(2, 6)  # from April, and from October
    warmer = temperature[:, halves].mean(2).argmax(1)
    summer, winter = (np.take_along_axis(rain, halves[half], 1) for half in (warmer, 1 - warmer))
    seasonal = [winter.sum(1) > 0.7 * total, summer.sum(1) > 0.7 * total]
    threshold = 2 * mean + np.select(seasonal, [0, 28], 14)

    dry_summer = (summer.min(1) < 40) & (summer.min(1) < winter.max(1) / 3)
    dry_winter = winter.min(1) < summer.max(1) / 10
    dry_winter &= ~dry_summer | (summer.sum(1) > winter.sum(1))
    second = np.select([dry_winter, dry_summer], [1, 0], 2)
    third = np.select([hottest >= 22, (temperature > 10).sum(1) >= 4, coldest < -38], [0, 1, 3], 2)

    def after(name: str, steps: np.ndarray) -> np.ndarray:
        return CLASSES.index(name) + 1 + steps

    return np.select(
        [total < 10 * threshold, coldest >= 18, hottest <= 10, coldest > cold],
        [
            after("BWh", 2 * (total >= 5 * threshold) + (mean < 18)),
            after("Af", np.select([driest >= 60, driest >= 100 - total / 25], [0, 1], 2)),
            after("ET", hottest <= 0),
            after("Csa", 3 * second + third),
        ],
        after("Dsa", 4 * second + third),
    )


def _inputs(kinds: list[str]) -> list[int]:
    """The places of precipitation and then of the temperatures to average, if all are there."""
    needed = [PRECIPITATION, *([MEAN] if MEAN in kinds else [MINIMUM, MAXIMUM])]
    return [kinds.index(kind) for kind in needed] if set(needed) <= set(kinds) else []


def of_normals(normals: np.ndarray, kinds: list[str]) -> np.ndarray:
    """From [cell, variable, month]."""
    rain, *temperatures = _inputs(kinds)
    return classify(normals[:, temperatures].mean(axis=1), normals[:, rain])


def is_possible(facts: dict[str, Any]) -> bool:
    inputs = _inputs(facts["kinds"]) if len(facts["seasons"]) == 12 else []
    for index in inputs:
        name, units = facts["variables"][index], facts["units"][index]
        if units != (MILLIMETRES if index == inputs[0] else CELSIUS):
            problem = f"its units, {units!r}, are unknown" if units else "it has no units"
            raise _units_error(name, problem, "mm/day" if index == inputs[0] else "K")
    return bool(inputs)


def check_plausible(normals: Sequence[np.ndarray], facts: dict[str, Any]) -> None:
    """Kelvin that is labelled as Celsius would make the whole map a desert."""
    for index in _inputs(facts["kinds"]):
        units, mean = facts["units"][index], float(normals[index].mean())
        low, high = _PLAUSIBLE_MEANS[units]
        if not low <= mean <= high and np.ptp(normals[index]):
            problem = f"its units give a mean of {mean:.3g} {units}"
            raise _units_error(facts["variables"][index], problem, "UNITS")


def _units_error(name: str, problem: str, example: str) -> UserError:
    return UserError(
        f"The Koppen classes need {name!r}, and {problem}. Correct its units attribute, or train "
        f"with data.units.{name}={example} or data.koppen=false."
    )
