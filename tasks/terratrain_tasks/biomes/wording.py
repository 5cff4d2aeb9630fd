"""A biome in plain words."""

import calendar
import re
from bisect import bisect
from typing import Any

import numpy as np

from terratrain_tasks.biomes.legend import Legend
from terratrain_tasks.biomes.units import CELSIUS, MAXIMUM, MEAN, MILLIMETRES, MINIMUM

_WETNESS = ("arid", "semi-arid", "subhumid", "humid", "very wet"), (250, 500, 1000, 2000)
_WARMTH = ("frigid", "cold", "cool", "mild", "warm", "hot"), (-5, 5, 11, 17, 23)
# What is said of each kind of air temperature, and how far it lies above the day's mean.
_TIMES_OF_DAY = {MINIMUM: (" nights", -6), MAXIMUM: (" days", 6), MEAN: ("", 0)}


def _phrases(legend: Legend, facts: dict[str, Any], biome: int) -> list[tuple[str, str]]:
    """For each variable, a few words and the figures behind them."""
    phrases, months = [], [calendar.month_name[season + 1] for season in facts["seasons"]]
    for variable, (year, rank) in enumerate(
        zip(legend.normals(biome), legend.decode(biome), strict=True)
    ):
        name, kind, units = (facts[key][variable] for key in ("variables", "kinds", "units"))
        lowest, highest, mean = months[year.argmin()], months[year.argmax()], year.mean()
        if units == MILLIMETRES:
            words = _WETNESS[0][bisect(_WETNESS[1], 12 * mean)]
            figures = [f"{12 * mean:.0f} mm a year", f"most in {highest} and least in {lowest}"]
        elif units == CELSIUS and kind:
            noun, above = _TIMES_OF_DAY[kind]
            words = _WARMTH[0][bisect(_WARMTH[1], mean - above)] + noun
            ends = f"from {round(year.min())} in {lowest} to {round(year.max())} in {highest}"
            figures = [f"{mean:.1f} degC", ends]
        else:
            k = legend.k[variable]
            words = f"{('low', 'medium', 'high')[round(2 * rank / (k - 1)) if k > 1 else 1]} {name}"
            ends = f"from {year.min():.3g} in {lowest} to {year.max():.3g} in {highest}"
            figures = [f"{mean:.3g} {units}".strip(), ends]
        phrases.append((words, ", ".join(figures[: 1 + bool(np.ptp(year))])))
    return phrases


def name(legend: Legend, facts: dict[str, Any], biome: int) -> str:
    return ", ".join(words for words, _ in _phrases(legend, facts, biome))


def description(legend: Legend, facts: dict[str, Any], biome: int) -> str:
    text = "; ".join(f"{words} ({figures})" for words, figures in _phrases(legend, facts, biome))
    return f"{text[0].upper()}{text[1:]}."


def flag_meaning(legend: Legend, facts: dict[str, Any], biome: int) -> str:
    """One word in the letters that CF allows. The number keeps like biomes apart."""
    return re.sub(r"[^\w.-]+", "_", f"{biome} {name(legend, facts, biome)}", flags=re.ASCII)
